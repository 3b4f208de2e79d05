"""Each type of scenario, drawn as a recording draws it: a driver that ignores it fails, and the expert does not."""

import contextlib
import functools
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.leaderboard import bench2drive
from coach_ext.benchmarks.leaderboard.criteria import SCENARIO_BEGUN, TickLimit
from coach_ext.benchmarks.leaderboard.protocols import BENCH2DRIVE
from coach_ext.core.cars import CARS
from coach_ext.core.errors import InputError
from coach_ext.driving.experts.control import Pace, control
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.route import route_through
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.scenarios.catalogue import OFFICIAL_TYPES
from coach_ext.driving.scenarios.drawing import drawn_types, random_scenarios
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.waypoint import Waypoint
from coach_ext.driving.world import Pose, RouteSpec, ScenarioSpec, Scene, pose_of
from coach_ext.simulator.backend import Simulator
from tests.support import Constant, drive, episode_of

TYPES = [name for name in drawn_types() if name in OFFICIAL_TYPES]
#: These add nothing that a driver could ignore.
HARMLESS = ("PriorityAtJunction", "SequentialLaneChange", "T_Junction", "VanillaNonSignalizedTurn")
#: How a driver fails in each of the others, if not by hitting a vehicle.
FAULTS = {
    "ConstructionObstacle": "collision_other",
    "ConstructionObstacleTwoWays": "collision_other",
    "DynamicObjectCrossing": "collision_pedestrians",
    "ParkingCrossingPedestrian": "collision_pedestrians",
    "PedestrianCrossing": "collision_pedestrians",
    "VanillaNonSignalizedTurnEncounterStopsign": "stop_sign",
    "VanillaSignalizedTurnEncounterGreenLight": "red_light",
    "VanillaSignalizedTurnEncounterRedLight": "red_light",
    "VehicleTurningRoutePedestrian": "collision_pedestrians",
    "YieldToEmergencyVehicle": "yield_emergency_vehicle",
}
#: These act on the background traffic. All others are driven without, so that only they can be the cause.
NEED_TRAFFIC = ("HardBreakRoute", "ParkingExit")
SPEEDS_MPS = (3.0, 6.0, 8.5, 13.0)
PLACES = 3
#: A driver that is stuck behind what it has hit need not be watched for long.
BRIEF = replace(BENCH2DRIVE, criteria=(*BENCH2DRIVE.criteria, TickLimit(limit_s=35.0)))
TOWNS = ("Town01", "Town10HD", "Town03", "Town07", "Town06", "Town05")
#: Only a narrow road leaves no room beside the invading cars.
NARROW_TOWNS = ("Town07",)


class Heedless:
    """It keeps to the route at one speed, whatever happens."""

    def __init__(self, environment):
        self.environment = environment

    def act(self, observations, slots):
        actions = []
        for slot in slots.tolist():
            navigator = self.environment.navigator(slot)
            speed = SPEEDS_MPS[self.environment.episode(slot).number % len(SPEEDS_MPS)]
            speeds = np.full(len(navigator.path), speed)
            ego = self.environment.world(slot).ego
            pace = Pace(0.0, speed, speed)
            controls = control(CARS["mkz"].tuning, navigator.path, navigator.index, ego, math.inf, speeds, pace, 0.0)
            actions.append(controls[:3])
        return np.array(actions, np.float32)


@functools.cache
def short_routes(name):
    """The keypoints of routes of about 180 m, which take random turns and end on a random lane."""
    town = baked_town(name)
    random = np.random.default_rng(0)
    found = []
    for point in random.integers(len(town.points), size=600).tolist():
        start = Waypoint(town, point)
        goal = start.ahead(180, set(np.flatnonzero(random.random(len(town.lanes)) < 0.5).tolist()))
        if not start.is_in_junction and not goal.is_in_junction and start.pose.distance_m(goal.pose) > 60:
            lanes = goal.abreast()
            ends = (start, lanes[random.integers(len(lanes))])
            keypoints = tuple(tuple(town.places[end.point].tolist()) for end in ends)
            with contextlib.suppress(InputError):  # The official planner finds no way to a goal just behind the start.
                if route_through(town, keypoints).length_m < 220:
                    found.append(keypoints)
    return found


def drawn_routes(town, name):
    for keypoints in short_routes(town.name):
        scenarios = random_scenarios(town, route_through(town, keypoints), 1, [name], np.random.default_rng(1))
        if scenarios:
            yield RouteSpec(keypoints, scenarios[:1])


def places(name):
    """The first town that has enough places for a type, and routes with it."""
    for town in map(baked_town, NARROW_TOWNS if name == "InvadingTurn" else TOWNS):
        specs = list(itertools.islice(drawn_routes(town, name), PLACES))
        if len(specs) == PLACES:
            return town, specs
    pytest.fail(f"No town has {PLACES} places for {name}.")


def episodes(town, specs, has_bubble=False, protocol=BENCH2DRIVE):
    made = []
    for number, spec in enumerate(specs):
        staged = staged_route(town, spec)
        scene = Scene(staged.start, seed=number, route=spec, has_bubble=has_bubble)
        made.append(episode_of(scene, staged.route.pose_at(math.inf), math.inf, protocol, number=number))
    return made


def test_every_type_of_bench2drive_is_drawn():
    of_abilities = {name for names in bench2drive._ABILITIES.values() for name in names.split()}
    assert len(of_abilities) == 44
    assert of_abilities <= set(TYPES)


@pytest.mark.parametrize("name", TYPES)
def test_the_expert_solves_a_type(name):
    town, specs = places(name)
    for record in drive(town, episodes(town, specs, name in NEED_TRAFFIC)):
        assert [event.scenario for event in record.events if event.kind == SCENARIO_BEGUN] == [name]
        assert [event.kind.name for event in record.events if event.kind.role != "note"] == []


@pytest.mark.parametrize("name", [name for name in TYPES if name not in (*HARMLESS, "ControlLoss")])
def test_a_driver_that_ignores_a_type_fails(name):
    town, specs = places(name)
    at_each_speed = [spec for spec in specs for _ in SPEEDS_MPS]
    records = drive(town, episodes(town, at_each_speed, name in NEED_TRAFFIC, BRIEF), Heedless)
    faults = [event.kind.name for record in records for event in record.events if event.scenario == name]
    assert FAULTS.get(name, "collision_vehicles") in faults


def test_a_driver_that_does_not_steer_against_a_loss_of_control_leaves_its_lane():
    town = baked_town("Town01")
    street = ((100, 133.5, 0), (320, 133.5, 0))
    specs = [RouteSpec(street), RouteSpec(street, (ScenarioSpec("ControlLoss", Pose(110, 133.5, 0)),))]
    records = drive(town, episodes(town, specs), lambda _: Constant(0, 0.5, 0))
    assert [record.score.success for record in records] == [True, False]


def test_the_expert_slows_down_for_a_hidden_walker_who_is_triggered_late():
    town = baked_town("Town01")
    fast_street = ((390, -2, 0), (200, -2, 0))
    spec = RouteSpec(fast_street, (ScenarioSpec("DynamicObjectCrossing", Pose(250, -2, math.pi)),))
    (record,) = drive(town, episodes(town, [spec]))
    assert record.scenarios["staged"] == {"DynamicObjectCrossing": 1}
    assert record.score.success


def test_a_scenario_that_is_triggered_inside_its_junction_gives_the_lights_back():
    town = baked_town("Town01")
    keypoints = ((334.8, 70, 0), (334.8, 185, 0))
    route = route_through(town, keypoints)
    inside = route.pose_at(route.crossings[0].leave_m - 3)
    (episode,) = episodes(town, [RouteSpec(keypoints, (ScenarioSpec("SignalJunctionCrossingRoute", inside),))])
    environment = DrivingEnvironment(town, Simulator(town, {}, 1))
    environment.begin(0, episode)
    expert = Expert(environment)
    slots = np.zeros(1, int)
    running = []
    while not environment.step(slots, expert.act({}, slots)):
        running.append(len(environment.world(0).scenarios.running))
    assert (max(running), running[-1]) == (1, 0)


@pytest.mark.parametrize(("direction", "side"), [("left", -1), ("right", 1)])
def test_the_cyclist_after_a_turn_waits_on_the_side_that_the_route_file_names(direction, side):
    town = baked_town("Town01")
    parameters = (("direction", direction), ("crossing_angle", "5"))
    cyclist = ScenarioSpec("VehicleTurningRoute", Pose(300, 133.5, 0), parameters)
    spec = RouteSpec(((250, 133.5, 0), (334.8, 185, 0)), (cyclist,))
    environment = DrivingEnvironment(town, Simulator(town, {}, 1))
    environment.begin(0, episodes(town, [spec])[0])
    (waiting,) = environment.world(0).others
    (placed,) = staged_route(town, spec).scenarios
    assert side * placed.site.right_m(pose_of(waiting)) > 2
