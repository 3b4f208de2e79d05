"""Applies the rule of `shared_fields` to a format that knows its episodes by name, and not yet by length."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from coach_ext.data.formats.common.shared_fields import Outline, affordable_fields

_Episode = TypeVar("_Episode")


@dataclass(frozen=True)
class EpisodeFields(Generic[_Episode]):
    """The fields that are kept, and what is given up for that."""

    kept: frozenset[str]
    #: The fields that some episodes have, and too many lack.
    left_out: frozenset[str]
    #: The episodes that lack a kept field, each with a clause that says so.
    odd_episodes: Mapping[_Episode, str]
    notes: list[str]


def episode_fields(fields: Mapping[_Episode, Collection[str]]) -> EpisodeFields[_Episode]:
    """Choose among the `fields` of each episode. Those that the fewest episodes lack are chosen first."""
    names = sorted({name for own in fields.values() for name in own})
    lacking = {name: sum(name not in own for own in fields.values()) for name in names}
    outlines = [Outline(own, frames=1) for own in fields.values()]
    kept = set(affordable_fields(sorted(names, key=lacking.__getitem__), outlines))
    notes = [
        f"{name} is left out, as {lacking[name]:,} of the {len(fields):,} episodes lack it"
        for name in names
        if name not in kept
    ]
    reasons = {
        episode: f"it lacks {' and '.join(sorted(kept.difference(own)))}, which the other episodes have"
        for episode, own in fields.items()
        if kept.difference(own)
    }
    return EpisodeFields(frozenset(kept), frozenset(names) - kept, reasons, notes)
