import functools
import math

import numpy as np
import pytest

from coach_ext import CoRL2017, NoCrash
from coach_ext.driving.drivers.expert import Expert, ForwardDriver
from coach_ext.driving.episode import count_infractions
from coach_ext.driving.roads.route import plan_route
from coach_ext.driving.roads.town import BUILT_IN_TOWNS, baked_town
from coach_ext.driving.suites import suite_episodes
from tests.support import drive


def official_episodes(town):
    suites = (
        CoRL2017(town, tasks=["straight", "one_turn", "navigation"], weathers=[1]),
        NoCrash(town, tasks=["empty"], weathers=[1]),
    )
    return [trial.episode for suite in suites for trial in suite_episodes(suite, 0)]


def turns_taken(town, trace):
    """From the path alone: how the heading changed between entering and leaving each junction."""
    path = np.column_stack([trace["pos_x"], trace["pos_y"]])
    distances = np.hypot(path[:, :1] - town.junctions["x"], path[:, 1:] - town.junctions["y"]).min(axis=1)
    turns = []
    for enter, leave in np.flatnonzero(np.diff(distances < 11, prepend=False, append=False)).reshape(-1, 2):
        if distances[enter:leave].min() < 7:
            before, after = (complex(*(path[index] - path[index - 2])) for index in (enter + 1, leave - 1))
            angle = np.angle(after / before)
            turns.append("straight" if abs(angle) < 0.7 else "right" if angle > 0 else "left")
    return turns


@pytest.mark.parametrize("name", BUILT_IN_TOWNS)
def test_the_expert_drives_every_official_route_cleanly_by_its_turns(name):
    town = baked_town(name)
    results = drive(town, official_episodes(name))
    assert len(results) == 100
    for result in results:
        assert (result.outcome, result.reward, result.red_lights) == ("arrived", 1, 0)
        assert (
            turns_taken(town, result.trace) == plan_route(town, result.episode.scene.start, result.episode.goal).turns
        )
    assert sum(result.green_lights for result in results) > 200


@pytest.mark.parametrize("name", BUILT_IN_TOWNS)
def test_forward_completes_no_route_that_needs_a_turn(name):
    town = baked_town(name)
    arrived = [
        result.episode
        for result in drive(town, official_episodes(name)[:75], lambda _: ForwardDriver())
        if result.outcome == "arrived"
    ]
    assert len(arrived) >= 20
    for episode in arrived:
        route = plan_route(town, episode.scene.start, episode.goal)
        assert set(route.turns) <= {"straight"}
        # One of Town02's straight routes ends in the first metres of a bend.
        assert np.cos(route.points[:, 2] - episode.scene.start.yaw).min() > math.cos(math.radians(20))


def test_in_dense_traffic_the_expert_yields_and_a_blind_one_crashes():
    town, episodes = (
        baked_town("Town02"),
        [trial.episode for trial in suite_episodes(NoCrash("Town02", tasks=["dense"], weathers=[1]), 0)],
    )
    seeing, blind = drive(town, episodes), drive(town, episodes, functools.partial(Expert, blind=True))
    assert np.mean([result.outcome == "arrived" for result in seeing]) >= 0.75
    assert not any(any(count_infractions(result.trace).values()) or result.red_lights for result in seeing)
    assert np.mean([result.outcome == "arrived" for result in blind]) < 0.3
    assert {"collided_vehicle"} <= {result.outcome for result in blind}
