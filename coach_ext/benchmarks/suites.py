"""Turns a declared suite, of either kind, into episodes.

Each function's own body is for a `DrivingSuite`. Those for a `LeaderboardSuite` are registered below them.
"""

import copy
import functools
import hashlib
import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.episode import Episode
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.plain import to_json
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.route import plan_route, route_through
from coach_ext.driving.roads.town import BUILT_IN_TOWNS, Town
from coach_ext.driving.world import Pose, Scene
from coach_ext.parameters.driving import DrivingSuite, DrivingTask, LeaderboardSuite, Suite
from coach_ext.simulator.facts import check_traffic, room_for_cars

if TYPE_CHECKING:
    from coach_ext.benchmarks.leaderboard.route_files import ListedRoute

#: Leaderboard 1.0's background traffic. Other towns have the usual number.
_CARS, _USUAL_CARS = {"Town02": 100, "Town04": 200, "Town06": 150, "Town07": 110}, 120


#: Of one benchmark. Bench2Drive has 220 routes, and the Leaderboard's longest has under 15 km.
_MOST_ROUTES, _LONGEST_ROUTE_KM, _LONGEST_SUITE_KM = 1000, 50, 2500
#: A longer number would not survive the official files, which hold it as a float.
_MOST_ID_DIGITS = 15


@dataclass(frozen=True)
class SuiteEpisode:
    """An episode of a suite, with the labels that the official files give it. A place without a spot's index is -1."""

    episode: Episode
    task: str
    task_index: int
    route_index: int
    start_spot: int
    goal_spot: int
    #: A Leaderboard route's, in its file.
    route_id: str = ""


def suite_town(suite: Suite) -> Town:
    """Of one of `by_town`."""
    try:
        return load_town(str(suite.town))
    except InputError as error:
        raise suite.error("town", str(error)) from None


@functools.singledispatch
def by_town(suite: Suite) -> Sequence[Suite]:
    """The suite as one for each of its towns."""
    return [suite]


@functools.singledispatch
def suite_settings(suite: Any) -> dict[str, Any]:
    """All about one of `by_town` that can change an outcome."""
    declared = to_json(suite)
    tasks, weathers = declared.pop("only_tasks"), declared.pop("only_weathers")
    return {
        "suite": declared | {"town": _town_key(suite)},
        "tasks": [task.name for task in suite.tasks if task.name in (tasks or [task.name])],
        "weathers": sorted(set(weathers or [*suite.weathers, *suite.test_weathers])),
    }


def _town_key(suite: Suite) -> str:
    return str(path.resolve()) if (path := Path(str(suite.town))).suffix else path.name


@functools.singledispatch
def check_suite(suite: Any, backend: BackendChoice) -> None:
    """Raise InputError unless every episode of one of `by_town` can begin. The suite is valid in itself."""
    town = suite_town(suite)
    for task in suite.tasks:
        starts = [start for start, *_ in task_routes(town, task)]
        try:
            backend.check(town, starts)
            check_traffic(town, task.cars, task.walkers)
        except InputError as error:
            raise task.error("", str(error)) from None


@functools.singledispatch
def suite_episodes(suite: Any, seed: int) -> list[SuiteEpisode]:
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


def _route_ids(word: str, places: dict[str, int]) -> list[str]:
    """As in the official evaluator, "3-7" is the routes from the one to the other in the file's order."""
    first, _, last = word.partition("-")
    is_range = word not in places and first in places and places.get(last, -1) >= places[first]
    return list(places)[places[first] : places[last] + 1] if is_range else [word]


def _chosen_routes(suite: LeaderboardSuite, routes: "list[ListedRoute]") -> "list[ListedRoute]":
    if suite.only_routes is None:
        return list(routes)
    places = {route.id: place for place, route in enumerate(routes)}
    ids = dict.fromkeys(name for item in suite.only_routes for name in _route_ids(str(item), places))
    for wanted in ids:
        if wanted not in places:
            raise suite.error("only_routes", unknown_name("route id", wanted, places))
    return [route for route in routes if route.id in ids]


def _require_within_limits(suite: LeaderboardSuite, routes: "list[ListedRoute]") -> None:
    """Lengths are straight from waypoint to waypoint, so that nothing has to be planned to know them."""
    remedy = "Choose a part of it with --routes or --town"
    if len(routes) > _MOST_ROUTES:
        raise suite.error("routes", f"it has {len(routes):,} routes, and the limit is {_MOST_ROUTES:,}. {remedy}.")
    total_km = 0.0
    for route in routes:
        length_km = sum(itertools.starmap(math.dist, itertools.pairwise(route.spec.keypoints))) / 1000
        if length_km > _LONGEST_ROUTE_KM:
            limit = f"the limit is {_LONGEST_ROUTE_KM} km"
            raise suite.error("routes", f"route {route.id} has at least {length_km:,.0f} km, and {limit}. Split it.")
        total_km += length_km
    if total_km > _LONGEST_SUITE_KM:
        raise suite.error("routes", f"it has {total_km:,.0f} km, and the limit is {_LONGEST_SUITE_KM:,} km. {remedy}.")


def listed_routes(suite: LeaderboardSuite) -> "list[ListedRoute]":
    """The chosen ones, with their scenarios and rules."""
    from coach_ext.benchmarks.leaderboard import route_files

    routes = route_files.read_routes(suite.routes)
    if suite.town:
        if (chosen := Path(suite.town).name.removesuffix("_Opt")) not in (
            towns := sorted({Path(route.town).name for route in routes})
        ):
            raise suite.error("town", f"{suite.name} has routes in {', '.join(towns)}, and none in {suite.town}.")
        routes = [route for route in routes if Path(route.town).name == chosen]
    routes = _chosen_routes(suite, routes)
    _require_within_limits(suite, routes)
    if lacking := sorted({route.town for route in routes if not Path(route.town).suffix} - set(BUILT_IN_TOWNS)):
        others = sorted({route.town for route in routes} - set(lacking))
        remedy = (
            f"Choose one of its other towns with --town: {', '.join(others)}"
            if others
            else f"Use routes in {', '.join(BUILT_IN_TOWNS)}"
        )
        raise suite.error(
            "routes", f"{suite.name} has routes in {', '.join(lacking)}, which are not built in. {remedy}."
        )
    scenarios = route_files.read_scenarios(Path(suite.scenarios).expanduser()) if suite.scenarios else {}
    if suite.scenarios and any(route.spec.scenarios for route in routes):
        raise suite.error("scenarios", f"{suite.name} has scenarios of its own. Leave this file out.")
    if suite.scenarios and (bare := sorted({route.town for route in routes} - scenarios.keys())):
        raise suite.error("scenarios", f"the file has none for {bare[0]}. Give another, or leave it out for that town.")
    for index, route in enumerate(routes):
        # A map of one's own is named by its path from the route file.
        town = str(Path(suite.routes).expanduser().parent / route.town) if Path(route.town).suffix else route.town
        spec = replace(route.spec, rules=suite.rules or route.spec.rules)
        if route.town in scenarios:
            spec = route_files.with_scenarios(
                spec, route_through(load_town(town), spec.keypoints), scenarios[route.town]
            )
        routes[index] = replace(route, town=town, spec=spec)
    return routes


@by_town.register
def _leaderboard_towns(suite: LeaderboardSuite) -> Sequence[Suite]:
    routes, suites = listed_routes(suite), []
    for town in sorted({route.town for route in routes}):
        suites.append(part := copy.deepcopy(suite))
        part.town, part.only_routes = town, [route.id for route in routes if route.town == town]
    return suites


@suite_settings.register
def _leaderboard_settings(suite: LeaderboardSuite) -> dict[str, Any]:
    routes = listed_routes(suite)
    return {
        "suite": {"name": suite.name, "town": _town_key(suite), "test_weathers": [], "cars": suite.cars},
        "rules": routes[0].spec.rules,
        "routes_sha256": hashlib.sha256(repr([(route.id, route.spec) for route in routes]).encode()).hexdigest(),
    }


@check_suite.register
def _check_leaderboard(suite: LeaderboardSuite, backend: BackendChoice) -> None:
    if backend.starts_at_spots_only:
        raise suite.error("", "CARLA 0.8 cannot run the Leaderboard's routes. Use the backend builtin or carla09.")
    backend.check(town := suite_town(suite), [])
    check_traffic(town, suite.cars or 0, 0)
    suite_episodes(suite, 0)


@suite_episodes.register
def _leaderboard_episodes(suite: LeaderboardSuite, seed: int) -> list[SuiteEpisode]:
    from coach_ext.benchmarks.leaderboard.referee import time_limits_s
    from coach_ext.driving.scenarios.staging import staged_route

    town, found = suite_town(suite), list[SuiteEpisode]()
    cars = _CARS.get(town.name, _USUAL_CARS) if suite.cars is None else suite.cars
    if town.name not in BUILT_IN_TOWNS and suite.cars is None:
        cars = min(cars, room_for_cars(town) // 4)
    for listed in listed_routes(suite):
        try:
            route = staged_route(town, listed.spec).route
        except InputError as error:
            raise suite.error("routes", f"route {listed.id} of {suite.name}: {error}") from None
        is_number = listed.id.isdecimal() and len(listed.id) <= _MOST_ID_DIGITS
        index = int(listed.id) if is_number else zlib.crc32(listed.id.encode())
        scene = Scene(route.pose_at(0), cars=cars, seed=_seed_from([seed, index]), route=listed.spec)
        limit_s = float(time_limits_s(town, route, listed.spec.rules)[-1])
        episode = Episode(scene, route.pose_at(route.length_m), limit_s, number=len(found))
        found.append(SuiteEpisode(episode, town.name, 0, index, index, index, listed.id))
    return found


def at_rate(entries: list[SuiteEpisode], step_s: float | None) -> list[SuiteEpisode]:
    """For a driver that acts at a rate of its own."""
    return [
        replace(entry, episode=replace(entry.episode, scene=replace(entry.episode.scene, step_s=step_s)))
        if step_s
        else entry
        for entry in entries
    ]
