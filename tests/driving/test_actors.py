"""The one table of actors, and the contacts of any of them with the ego vehicle."""

import math

import numpy as np
import pytest

from coach_ext.benchmarks.corl2017.protocols import CORL2017, NOCRASH
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.events import COLLISIONS, PEDESTRIAN_COLLISION, VEHICLE_COLLISION
from coach_ext.benchmarks.leaderboard.protocols import LEADERBOARD
from coach_ext.core.cars import CARS
from coach_ext.driving.outlines import touch
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.scenarios.stage import Ego, Stage
from coach_ext.driving.world import ACTOR, CONTROLS, OBJECT, SCRIPT, TRAFFIC, VEHICLE, Pose, RouteSpec, Scene
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.cast import TableCast
from coach_ext.simulator.population import add_driven_car
from tests.support import episode_of

TOWN = baked_town("Town01")
#: A straight street that runs east.
STREET = RouteSpec(((100, 133.5, 0), (320, 133.5, 0)))
START = Pose(100, 133.5, 0)
SLOT = np.zeros(1, int)
BRAKE = np.array([[0, 0, 1]])


def begun(protocol=CORL2017, slots=1, **traffic):
    """An environment, and the stage from which a test plays the scenario's part."""
    scene = Scene(START, route=STREET, **traffic)
    environment = DrivingEnvironment(TOWN, Simulator(TOWN, {}, slots))
    for slot in range(slots):
        environment.begin(slot, episode_of(scene, Pose(320, 133.5, 0), 100, protocol))
    random = np.random.default_rng(0)
    return environment, Stage(TOWN, TableCast(environment.backend.table, 0, random), Ego(START), 0.1, random)


def collisions(environment):
    return [(event.kind, event.other) for event in environment.referees[0].drive.events if event.kind in COLLISIONS]


def run_script(environment, script, steps=30):
    """Call the script within each step, as the simulator calls a scenario's. Returns the record if there is one."""
    table = environment.backend.table
    forget = table.forget_contacts

    def forget_and_play(slots):
        forget(slots)
        script(environment.steps(0))

    table.forget_contacts = forget_and_play
    for _ in range(steps):
        finished = environment.step(SLOT, BRAKE)
        if finished:
            return finished[0]
    return None


def test_scripts_may_add_any_number_of_actors_and_leave_the_other_worlds_alone():
    environment, stage = begun(slots=2, cars=10, walkers=10)
    neighbour = environment.world(1).others.copy()
    walkers = [stage.add("walker", Pose(110 + index, 140, 0)) for index in range(200)]
    for walker in walkers[::2]:
        walker.remove()
    others = environment.world(0).others
    scripted = others[others["mover"] == SCRIPT]
    assert scripted["id"].tolist() == [walker.id for walker in walkers[1::2]]
    assert scripted["x"].tolist() == list(range(111, 310, 2))
    assert (others["mover"] == TRAFFIC).sum() == 20
    np.testing.assert_array_equal(environment.world(1).others, neighbour)


@pytest.mark.parametrize("protocol", [CORL2017, NOCRASH, LEADERBOARD["1.0"]], ids=lambda protocol: protocol.name)
def test_a_walker_who_runs_into_the_standing_car_is_a_collision(protocol):
    environment, stage = begun(protocol)
    walker = stage.add("walker", Pose(100, 136, -math.pi / 2))
    record = run_script(environment, lambda step: walker.put(Pose(100, 136 - 0.2 * step, -math.pi / 2), 2), 8)
    assert collisions(environment) == [(PEDESTRIAN_COLLISION, walker.id)]
    assert (record and record.outcome) == ("collided_pedestrian" if protocol is NOCRASH else None)


def test_two_cars_that_hit_at_once_are_two_collisions_and_each_counts_once():
    environment, stage = begun()
    ahead = stage.add("vehicle.ford.mustang", Pose(108, 133.5, math.pi))
    behind = stage.add("vehicle.ford.mustang", Pose(92, 133.5, 0))

    def close_in(step):
        gap_m = max(8 - 0.5 * step, 4)
        ahead.put(Pose(100 + gap_m, 133.5, math.pi), 5)
        behind.put(Pose(100 - gap_m, 133.5, 0), 5)

    run_script(environment, close_in)
    assert collisions(environment) == [(VEHICLE_COLLISION, ahead.id), (VEHICLE_COLLISION, behind.id)]


def test_a_second_car_is_moved_by_its_own_controls_until_it_hits_the_first():
    environment, _ = begun(walkers=3)
    table = environment.backend.table
    second = add_driven_car(table, 0, Pose(115, 133.5, math.pi), CARS["mustang"])
    table.worlds.intents[0, table.row_of(0, second)]["throttle"] = 0.8
    for _ in range(60):
        environment.step(SLOT, BRAKE)
    car = environment.world(0).others[0]
    assert (car["id"], car["mover"]) == (second, CONTROLS)
    assert car["x"] == pytest.approx(100 + 4.7, abs=0.05)
    assert collisions(environment) == [(VEHICLE_COLLISION, second)]


@pytest.mark.parametrize(("kind", "is_touching"), [(VEHICLE, False), (OBJECT, True)])
def test_a_vehicle_has_no_body_in_the_very_corners_of_its_box(kind, is_touching):
    first, second = np.zeros(2, ACTOR)
    for box in (first, second):
        box["half_length"], box["half_width"], box["kind"] = 2.4, 1.0, kind
    second["x"], second["y"] = 4.7, 1.9
    assert touch(first, second) == is_touching
    second["y"] = 1.0
    assert touch(first, second)
