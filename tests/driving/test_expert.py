import dataclasses
import functools
import math

import numpy as np
import pytest

from coach_ext import CoRL2017, NoCrash
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT
from coach_ext.driving.experts.drivers import Expert, ForwardDriver
from coach_ext.driving.experts.pilots import CautiousPilot, LightAhead, Pilot
from coach_ext.driving.roads.ground import build_ground, edge_distance_at
from coach_ext.driving.roads.route import plan_route
from coach_ext.driving.roads.town import CARLA08_TOWNS, baked_town
from coach_ext.driving.traffic_rules import blocks, blocks_within_m
from coach_ext.driving.world import ACTOR, GREEN, RED, YELLOW
from coach_ext.simulator.backend import Simulator
from tests.support import drive, suite_episodes


def official_episodes(town):
    suites = (
        CoRL2017(town, tasks=["straight", "one_turn", "navigation"], weathers=[1]),
        NoCrash(town, tasks=["empty"], weathers=[1]),
    )
    return [trial for suite in suites for trial in suite_episodes(suite, 0)]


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


@pytest.mark.parametrize("name", CARLA08_TOWNS)
def test_the_expert_drives_every_official_route_cleanly_by_its_turns(name):
    town = baked_town(name)
    results = drive(town, official_episodes(name))
    assert len(results) == 100
    for result in results:
        assert (result.outcome, result.reward, result.count(RED_LIGHT)) == ("arrived", 1, 0)
        assert turns_taken(town, result.trace) == plan_route(town, result.setup.scene.start, result.setup.goal).turns
    assert sum(result.count(GREEN_LIGHT) for result in results) > 200


@pytest.mark.parametrize("name", CARLA08_TOWNS)
def test_forward_completes_no_route_that_needs_a_turn(name):
    town = baked_town(name)
    arrived = [
        result.setup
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
        suite_episodes(NoCrash("Town02", tasks=["dense"], weathers=[1]), 0),
    )
    seeing, blind = drive(town, episodes), drive(town, episodes, functools.partial(Expert, name="blind_expert"))
    assert np.mean([result.outcome == "arrived" for result in seeing]) >= 0.75
    assert not any(any(result.infractions.values()) for result in seeing)
    assert np.mean([result.outcome == "arrived" for result in blind]) < 0.3
    assert {"collided_vehicle"} <= {result.outcome for result in blind}


def at_the_start_of_a_straight(**scene):
    town = baked_town("Town01")
    episode = suite_episodes(CoRL2017(tasks=["straight"], weathers=[1]), 0)[0]
    environment = DrivingEnvironment(town, Simulator(town, {}, 1))
    environment.begin(0, dataclasses.replace(episode, scene=dataclasses.replace(episode.scene, **scene)))
    return environment, environment.backend.world(0)


def labels_of(environment, name):
    return {key: values[0] for key, values in Expert(environment, name).labels(np.array([0])).items()}


def speed_for_a_walker(name, ahead_m, right_m, heading):
    environment, world = at_the_start_of_a_straight(walkers=1)
    x, y, yaw = environment.navigator(0).route.points[environment.navigator(0).index]
    place = complex(x, y) + complex(ahead_m, right_m) * np.exp(1j * yaw)
    for field, value in {"x": place.real, "y": place.imag, "yaw": yaw + heading, "speed": 1.5}.items():
        world.others[field] = value
    return labels_of(environment, name)["target_speed"].item()


def test_only_the_cautious_expert_decides_without_a_walkers_heading_which_no_frame_shows():
    towards, away = -math.pi / 2, math.pi / 2
    assert speed_for_a_walker("expert", 6.5, 2.8, towards) < 4 < speed_for_a_walker("expert", 6.5, 2.8, away)
    assert [speed_for_a_walker("cautious_expert", 6.5, 2.8, heading) for heading in (towards, away)] == [0, 0]


@pytest.mark.parametrize(("ahead_m", "right_m"), [(6.5, 3.8), (1, 2.5)], ids=["on the pavement", "out of view"])
def test_the_cautious_expert_drives_past_a_walker(ahead_m, right_m):
    assert speed_for_a_walker("cautious_expert", ahead_m, right_m, -math.pi / 2) == 7.5


def test_the_cautious_expert_stops_only_for_a_lamp_that_is_in_its_picture():
    def halt(state, to_line_m, speed):
        return CautiousPilot().halt_for_light_m(LightAhead(state, to_line_m), to_line_m, speed, is_tail_judged=False)

    assert [halt(light, 10.0, 7.5) for light in (GREEN, YELLOW, RED)] == [math.inf, 8.5, 8.5]
    assert (halt(RED, -2.0, 0.0), halt(RED, -3.5, 0.0)) == (-3.5, math.inf)


def test_the_expert_waits_at_red_until_the_part_of_its_car_that_is_judged_is_over_the_line():
    def halt_m(to_stop_m, is_tail_judged):
        return Pilot().halt_for_light_m(LightAhead(RED, to_stop_m), to_stop_m + 9, 0.0, is_tail_judged)

    assert [halt_m(-6, False), halt_m(-8, False), halt_m(-8, True)] == [-6, math.inf, -8]


def test_a_teacher_does_not_wait_where_the_lamp_is_out_of_view():
    def halt_m(state, to_stop_m):
        return Pilot(teaches=True).halt_for_light_m(LightAhead(state, to_stop_m), to_stop_m + 9, 0.0, False)

    assert [halt_m(RED, -1), halt_m(YELLOW, -1)] == [-1, -1]
    assert [halt_m(RED, -2.5), halt_m(YELLOW, -2)] == [math.inf, math.inf]


def test_the_cautious_expert_completes_dense_traffic_and_obeys_the_lights_that_it_sees():
    episodes = suite_episodes(NoCrash("Town01", tasks=["dense"], weathers=[1]), 0)[:12]
    results = drive(baked_town("Town01"), episodes, functools.partial(Expert, name="cautious_expert"))
    assert [result.outcome for result in results] == ["arrived"] * 12
    # In a queue it may pass a lamp at green, and reach the line at red.
    assert sum(result.count(RED_LIGHT) for result in results) <= 1
    assert sum(result.count(GREEN_LIGHT) for result in results) > 40


def test_the_route_ahead_counts_from_the_car_and_not_from_its_nearest_point():
    environment, _ = at_the_start_of_a_straight()
    for _ in range(12):
        environment.step(np.array([0]), np.array([[0, 0.7, 0]]))
        assert labels_of(environment, "expert")["route_ahead"][:3, 0] == pytest.approx([2, 4, 6], abs=0.06)


def test_the_crossing_factor_puts_that_many_more_walkers_on_the_road():
    def on_the_road(factor):
        environment, world = at_the_start_of_a_straight(walkers=900, crossing_factor=factor)
        for _ in range(50):
            environment.backend.step(np.array([0]), np.zeros((1, 3)))
        places = np.column_stack([world.others["x"], world.others["y"]])
        return (edge_distance_at(build_ground(environment.town), places) < 0).sum()

    assert on_the_road(0) == 0
    assert on_the_road(12) / on_the_road(3) == pytest.approx(4, rel=0.4)


def test_an_actor_blocks_no_point_beyond_the_distance_at_which_it_is_passed_over():
    random = np.random.default_rng(0)
    blocked = 0
    for _ in range(3000):
        other = np.zeros(1, ACTOR)[0]
        other["yaw"], other["speed"], other["half_length"], other["half_width"] = random.uniform(0, [7, 3, 4, 1.5])
        x, y = random.uniform(-8, 8, 2)
        if blocks(other, random.random() < 0.5, x, y):
            blocked += 1
            assert np.hypot(x, y) < blocks_within_m(other)
    assert blocked > 100
