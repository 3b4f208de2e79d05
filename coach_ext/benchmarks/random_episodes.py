"""Makes up episodes, for recordings and for evaluation. None of their routes is a suite's."""

import functools
import itertools
import math
import zlib
from collections.abc import Iterator

import numpy as np

from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.suites import usual_time_limit_s
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.route import Route, route_through, shortest_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose, RouteSpec, RouteWeather, Scene
from coach_ext.parameters.driving import RecordingParameters

_WANDERING_M, _SHORTEST_M, _TRIES = 330.0, 20.0, 1000
#: On each street that allows it, a car changes lanes with this chance, and does so within this many points.
_CHANGE_CHANCE, _CHANGE_POINTS = 0.45, 56
#: Each has a sky, which takes long to paint.
_ANY_WEATHERS = 36


@functools.cache
def _street_chances(town: Town) -> np.ndarray:
    """For each point. Every street is equally likely, however long: the lessons are near junctions."""
    lanes = town.lanes[town.lane_of_point]
    chances = ((lanes["junction"] < 0) & (town.along_m <= lanes["stop"])) / lanes["length"].clip(5)
    return np.asarray(chances / chances.sum())


def _wander(town: Town, point: int, changes_lanes: bool, random: np.random.Generator) -> list[int]:
    """Keypoints from this one, with a random turn at each junction."""
    points, length_m = [point], 0.0
    while length_m < _WANDERING_M:
        lane = town.lanes[index := town.lane_of_point[point]]
        room = lane["last"] - point - _CHANGE_POINTS - 10
        if changes_lanes and room > 0 and random.random() < _CHANGE_CHANCE:
            begin, side = point + int(random.integers(min(room, 200))), int(random.integers(2))
            if (targets := town.changes[[begin, begin + _CHANGE_POINTS], side]).min() >= 0:
                length_m += town.along_m[begin + _CHANGE_POINTS] - town.along_m[point]
                points += [begin, point := int(targets[1])]
                continue
        length_m += lane["length"] - town.along_m[point]
        spare = max(round(2 * (length_m - _WANDERING_M)), 0)
        if lane["junction"] < 0:
            points.append(max(lane["last"] - max(spare, 4), point))
        if not town.exits(index):
            break
        point = town.lanes["first"][random.choice(town.exits(index))]
    return points


def _any_weather(random: np.random.Generator) -> RouteWeather:
    number = int(random.integers(_ANY_WEATHERS))
    cloud, rain, puddles = (
        np.random.default_rng([number, 6]).uniform([0, -0.7, -0.2], [1, 0.8, 1.1]).clip(0, 1).tolist()
    )
    return RouteWeather(0, (-30, 0, 5, 13, 30, 75)[number % 6], max(cloud, rain), rain, max(puddles, rain))


def _kept_route(
    town: Town, start: int, conditions: RecordingParameters, changes_lanes: bool, random: np.random.Generator
) -> tuple[Route, RouteSpec] | None:
    from coach_ext.driving.scenarios.staging import random_scenarios

    keypoints = tuple(map(tuple, town.places[_wander(town, start, changes_lanes, random)].tolist()))
    try:
        route = route_through(town, keypoints)
    except InputError:
        return None
    if route.length_m < _SHORTEST_M or (route.changes and not changes_lanes):
        return None
    weathers = (_any_weather(random),) if conditions.any_weather else ()
    return route, RouteSpec(keypoints, random_scenarios(route, conditions.scenarios_per_km, random), weathers)


def random_episode(
    town: Town, conditions: RecordingParameters, seed: int, purpose: str, number: int, *,
    from_spots: bool = False, changes_lanes: bool = True,
) -> Episode:  # fmt: skip
    """A route between random places, in random traffic. Each purpose gets a series of its own."""
    random, spec = np.random.default_rng([seed, zlib.crc32(purpose.encode()), number]), None
    is_free = town.is_classic and not (conditions.scenarios_per_km or conditions.any_weather)
    for _ in range(_TRIES):
        points = random.choice(len(town.points), 2, p=_street_chances(town))
        if is_free or from_spots:
            start, goal = (Pose(*point) for point in town.points[points].tolist())
            start = town.spots[int(random.integers(len(town.spots)))] if from_spots else start
            if (route := shortest_route(town, start, goal)) and math.dist(start[:2], goal[:2]) > _SHORTEST_M:
                break
        elif found := _kept_route(town, int(points[0]), conditions, changes_lanes, random):
            route, spec = found
            start, goal = route.pose_at(0), route.pose_at(route.length_m)
            break
    else:
        raise InputError(f"{town.name} has no route of {_SHORTEST_M:g} m or more. Use a larger map.")
    density = random.random()
    cars, walkers = round(density * conditions.max_cars), round(density * conditions.max_walkers)
    weather = int(conditions.weathers[number % len(conditions.weathers)])
    scene = Scene(start, weather, cars, walkers, int(random.integers(2**32)), route=spec)
    return Episode(scene, goal, usual_time_limit_s(route.length_m) * (2 if spec else 1), number=number)


def random_episodes(
    town: Town, conditions: RecordingParameters, seed: int, purpose: str, **options: bool
) -> Iterator[Episode]:
    """Endless."""
    return (random_episode(town, conditions, seed, purpose, number, **options) for number in itertools.count())
