"""A suite's episodes as routes to learn on, and the digests by which a later score knows of that."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.parameters.driving import Suite

_DIGEST_DIGITS = 10


def episodes_in_their_towns(suites: Sequence[Suite], seed: int) -> list[Episode]:
    """Return the episodes of suites that have one town each. Their scenes name it, so one simulator plays them all."""
    episodes = []
    for suite in suites:
        plan = suite_plan(suite)
        for episode in plan.episodes(seed):
            episodes.append(replace(episode, scene=replace(episode.scene, town=plan.town_key)))
    return episodes


def _route_digest(town: str, start: Sequence[float], goal: Sequence[float]) -> str:
    """Return what tells a route from others, under whatever name, weather or traffic a suite lists it."""
    ends = [round(value) for value in (*start[:2], *goal[:2])]
    return hashlib.sha256(repr([town, ends]).encode()).hexdigest()[:_DIGEST_DIGITS]


def route_digests(town: str, episodes: Iterable[Episode]) -> set[str]:
    return {_route_digest(town, episode.scene.start, episode.goal) for episode in episodes}


def learnt_routes_remark(learnt: Collection[str], suites: Sequence[Suite]) -> str | None:
    """Return the words for the score of a driver that has learnt on some of these suites' routes, or None."""
    if not learnt:
        return None
    driven: set[str] = set()
    for suite in suites:
        driven |= route_digests(suite_town(suite).name, suite_plan(suite).episodes(0))
    shared = driven.intersection(learnt)
    return f"trained on {len(shared)} of these {len(driven)} routes" if shared else None
