"""Turns a declared suite into episodes, and makes up episodes for recording and exploration."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.backends.builtin.facts import check_traffic
from coach_ext.driving.backends.choice import BackendChoice
from coach_ext.driving.episode import Episode
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.route import plan_route, shortest_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose, Scene
from coach_ext.parameters.driving import DrivingSuite, DrivingTask, RecordingParameters


@dataclass(frozen=True)
class SuiteEpisode:
    """An episode of a suite, with the labels that the official files give it. A place without a spot's index is -1."""

    episode: Episode
    task: str
    task_index: int
    route_index: int
    start_spot: int
    goal_spot: int


def suite_town(suite: DrivingSuite) -> Town:
    try:
        return load_town(suite.town)
    except InputError as error:
        raise suite.error("town", str(error)) from None


def check_suite(suite: DrivingSuite, backend: BackendChoice) -> None:
    """Raise InputError unless every episode can begin. The suite is valid in itself."""
    town = suite_town(suite)
    for task in suite.tasks:
        starts = [start for start, *_ in task_routes(town, task)]
        try:
            backend.check(town, starts)
            check_traffic(town, task.cars, task.walkers)
        except InputError as error:
            raise task.error("", str(error)) from None


def suite_episodes(suite: DrivingSuite, seed: int) -> list[SuiteEpisode]:
    """In the official order: by weather, task and route. An episode's world does not depend on which others are run."""
    town = suite_town(suite)
    weathers = sorted({*suite.weathers, *suite.test_weathers} & set(suite.only_weathers or range(15)))
    tasks = [
        (index, task, task_routes(town, task))
        for index, task in enumerate(suite.tasks)
        if task.name in (suite.only_tasks or [task.name])
    ]
    found: list[SuiteEpisode] = []
    for weather, (task_index, task, routes) in itertools.product(weathers, tasks):
        for route_index, (start, goal, length_m, spots) in enumerate(routes):
            entropy = [seed, zlib.crc32(f"{suite.name}/{task.name}".encode()), route_index, weather]
            scene = Scene(start, int(weather), task.cars, task.walkers, _seed_from(entropy))
            time_limit_s = length_m / suite.time_limit_speed_mps + suite.extra_time_s
            episode = Episode(scene, goal, time_limit_s, suite.collision_ends_episode, number=len(found))
            found.append(SuiteEpisode(episode, task.name, task_index, route_index, *spots))
    return found


def task_routes(town: Town, task: DrivingTask) -> list[tuple[Pose, Pose, float, tuple[int, int]]]:
    """Start, goal, the length that sets the time limit, and the two spot indices."""
    if isinstance(task.routes, str):
        if task.routes not in town.route_sets:
            raise task.error("routes", unknown_name(f"route set of {town.name}", task.routes, town.route_sets))
        return [
            (town.spots[route.start], town.spots[route.goal], route.planner_distance_m, (route.start, route.goal))
            for route in town.route_sets[task.routes]
        ]
    routes = []
    for places in task.routes:
        try:
            start, goal = map(town.place, places)
            length_m = plan_route(town, start, goal).length_m
        except InputError as error:
            raise task.error("routes", str(error)) from None
        start_spot, goal_spot = (int(place) if isinstance(place, int | np.integer) else -1 for place in places)
        routes.append((start, goal, length_m, (start_spot, goal_spot)))
    return routes


def usual_time_limit_s(length_m: float) -> float:
    return length_m / DrivingSuite.time_limit_speed_mps + DrivingSuite.extra_time_s


def _seed_from(entropy: Sequence[int]) -> int:
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def random_episodes(
    town: Town, conditions: RecordingParameters, seed: int, purpose: str, *, from_spots: bool = False
) -> Iterator[Episode]:
    """Endless routes between random places, in random traffic. Each purpose gets a series of its own."""
    lanes = town.lanes[town.lane_of_point]
    along_m = (np.arange(len(lanes)) - lanes["first"]) / (lanes["last"] - lanes["first"]) * lanes["length"]
    usable = (lanes["junction"] < 0) & (along_m <= lanes["stop"])
    # Every street is equally likely, however long: the lessons are near junctions.
    chances = usable / lanes["length"]
    for number in itertools.count():
        random = np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])
        for _ in range(1000):
            start, goal = (Pose(*point) for point in random.choice(town.points, 2, p=chances / chances.sum()).tolist())
            start = town.spots[int(random.integers(len(town.spots)))] if from_spots else start
            route = shortest_route(town, start, goal)
            if route and math.dist(start[:2], goal[:2]) > 20:
                break
        else:
            raise InputError(f"{town.name} has no route of 20 m or more. Use a larger map.")
        density = random.random()
        cars, walkers = round(density * conditions.max_cars), round(density * conditions.max_walkers)
        weather = int(conditions.weathers[number % len(conditions.weathers)])
        scene = Scene(start, weather, cars, walkers, int(random.integers(2**32)))
        yield Episode(scene, goal, usual_time_limit_s(route.length_m), number=number)
