"""Fills a new world with its ego vehicle, its traffic and the phases of its lights."""

import functools
from typing import NamedTuple

import numpy as np

from coach_ext.core.cars import CARS as EGO_CARS
from coach_ext.core.cars import Car
from coach_ext.driving.car import MASS_KG
from coach_ext.driving.compiled import kernel
from coach_ext.driving.roads.footprint import measure_footprint, take_height
from coach_ext.driving.roads.ground import Ground
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.world import (
    ACTOR,
    CONTROLS,
    PEDESTRIAN,
    TRAFFIC,
    VEHICLE,
    Pose,
    Scene,
)
from coach_ext.simulator import lights, randomisation, traffic, walkers
from coach_ext.simulator.facts import MOST_TRAFFIC, spawn_points_of
from coach_ext.simulator.lane_keeping import place_car
from coach_ext.simulator.setting import Setting
from coach_ext.simulator.state import CARS, INTENT, OWN_CAR, WALKERS, Worlds, one_world
from coach_ext.simulator.table import ActorTable

_CLEAR_OF_EGO_M = 12.0
#: Traffic that gathers round the start uses as many spawn points and points of pavement as Town01 has, to be as dense.
_NEAR_SPAWN_POINTS = 620
_NEAR_PAVEMENT_POINTS = 2900
#: Every junction's cycle divides this many turns.
_LONGEST_CYCLE_TURNS = 12


class _SpawnPoints(NamedTuple):
    """Where a town's cars can start."""

    #: Each is a lane and a distance along it.
    on_lanes: np.ndarray
    #: The x and y of each.
    places: np.ndarray


@functools.lru_cache(maxsize=16)
def _spawn_points(town: Town) -> _SpawnPoints:
    on_lanes = spawn_points_of(town)
    lanes = town.lanes[on_lanes[:, 0].astype(int)]
    nearest = lanes["first"] + on_lanes[:, 1] / lanes["length"] * (lanes["last"] - lanes["first"])
    return _SpawnPoints(on_lanes, town.points[nearest.astype(int), :2])


def add_driven_car(table: ActorTable, slot: int, pose: Pose, kind: Car) -> int:
    """Add a standing car that its controls will move, and return its id."""
    car = np.zeros(1, ACTOR)
    car["x"], car["y"], car["yaw"] = pose
    car["half_length"] = kind.half_length_m
    car["half_width"] = kind.half_width_m
    car["kind"] = VEHICLE
    car["mover"] = CONTROLS
    intent = np.zeros(1, INTENT)
    intent["model"] = OWN_CAR
    intent["height_m"] = kind.height_m
    return table.add(slot, car, intent)[0]


def _free_places(setting: Setting, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Return the spawn points at which a scene's cars may start, and the pavement's points for its walkers."""
    pavements = setting.pavements
    if scene.has_bubble and not scene.is_confined:
        return np.empty((0, 2)), np.arange(len(pavements))
    spawn_points = _spawn_points(setting.town)
    distances_m = np.hypot(*(spawn_points.places - scene.start[:2]).T)
    is_free = distances_m > _CLEAR_OF_EGO_M
    if not scene.is_confined:
        return spawn_points.on_lanes[is_free], np.arange(len(pavements))
    is_free[distances_m.argsort()[_NEAR_SPAWN_POINTS:]] = False
    pavement_distances_m = np.hypot(pavements["x"] - scene.start.x, pavements["y"] - scene.start.y)
    return spawn_points.on_lanes[is_free], pavement_distances_m.argsort()[:_NEAR_PAVEMENT_POINTS]


def _draw_traffic(
    scene: Scene, car_count: int, pavement_points: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the actors and the intents of a scene's cars and then its walkers. They have no places yet."""
    count = min(car_count + scene.walkers, MOST_TRAFFIC)
    is_walker = np.arange(count) >= car_count
    actors = np.zeros(count, ACTOR)
    actors["kind"] = np.where(is_walker, PEDESTRIAN, VEHICLE)
    actors["mover"] = TRAFFIC
    actors["half_length"] = np.where(is_walker, 0.25, random.uniform(1.9, 2.35, count))
    actors["half_width"] = np.where(is_walker, 0.25, random.uniform(0.85, 0.98, count))
    intents = np.zeros(count, INTENT)
    intents["pace"] = np.where(is_walker, random.uniform(1.0, 1.7, count), random.uniform(6, 8.3, count))
    intents["look"] = random.integers(2**16, size=count)
    intents["mass_kg"] = MASS_KG
    if len(pavement_points):
        intents["target"] = pavement_points[random.integers(len(pavement_points), size=count)]
    intents["origin"] = -1
    intents["forwards"] = random.random(count) < 0.5
    intents["offset"] = random.uniform(-0.5, 1.2, count)
    intents["crossing_factor"] = scene.crossing_factor
    if scene.is_randomised:
        randomisation.vary_traffic(actors, intents, random)
    return actors, intents


@kernel
def _take_places(
    roads: Roads, ground: Ground, pavements: np.ndarray, worlds: Worlds, slot: int, spawn_points: np.ndarray
) -> None:
    world = one_world(worlds, slot)
    for index in range(len(world.cars)):
        place_car(roads, world, index, int(spawn_points[index, 0]), spawn_points[index, 1])
    for row in range(world.status["ends"][CARS], world.status["ends"][WALKERS]):
        walker = world.actors[row]
        walker["x"], walker["y"] = walkers.target_of(pavements, world.intents[row])
        take_height(ground, walker)
    traffic.hide_other_level(roads, world)
    lights.update_lights(roads, world.status, worlds.light_offsets_s[slot], worlds.held_lights[slot], world.lights)
    take_height(ground, world.actors[0])
    measure_footprint(ground, world.actors[0], worlds.footprints[slot])


def populate(table: ActorTable, slot: int, setting: Setting, scene: Scene) -> None:
    """Begin a scene in a slot."""
    random = np.random.default_rng(scene.seed)
    town = setting.town
    table.clear(slot, len(town.lights), len(town.junctions))
    offsets_s = random.uniform(0, _LONGEST_CYCLE_TURNS * sum(scene.rules.light_timing), len(town.junctions))
    # The official evaluator resets all lights at the start of a route.
    table.worlds.light_offsets_s[slot, : len(offsets_s)] = 0.0 if scene.has_bubble else offsets_s
    table.worlds.held_lights[slot] = -1
    free_spawn_points, pavement_points = _free_places(setting, scene)
    spawn_points = random.permutation(free_spawn_points)[: 0 if scene.has_bubble else scene.cars]

    status = table.worlds.statuses[slot]
    status["random"] = random.integers(2**63)
    status["step_s"] = scene.step_s
    status["level"] = setting.level
    status["light_timing"] = scene.rules.light_timing
    status["top_speed_mps"] = scene.rules.top_speed_kmh / 3.6
    status["clears_jams"] = scene.rules.clears_jams
    status["bodies_give_way"] = scene.rules.bodies_give_way

    add_driven_car(table, slot, scene.start, EGO_CARS[scene.rules.car])
    car_count = len(spawn_points)
    actors, intents = _draw_traffic(scene, car_count, pavement_points, random)
    table.add(slot, actors[:car_count], intents[:car_count])
    table.add(slot, actors[car_count:], intents[car_count:])
    _take_places(town.roads, setting.ground, setting.pavements, table.worlds, slot, spawn_points)
