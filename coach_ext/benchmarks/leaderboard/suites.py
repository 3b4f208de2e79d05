"""Turns a `LeaderboardSuite` into episodes."""

import copy
import hashlib
import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from coach_ext.benchmarks.backends import BackendChoice, backends_that
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.leaderboard import route_files
from coach_ext.benchmarks.leaderboard.criteria import RouteTimeLimit, TickLimit
from coach_ext.benchmarks.leaderboard.protocols import LEADERBOARD
from coach_ext.benchmarks.leaderboard.route_files import ListedRoute
from coach_ext.benchmarks.record import Listing
from coach_ext.benchmarks.suite_plan import SuitePlan, seed_from, suite_town
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.fingerprint import fingerprint_of_code
from coach_ext.driving.roads.loading import CARLA_TOWNS, load_town, town_of_scene
from coach_ext.driving.roads.route import official_plan, route_through
from coach_ext.driving.roads.town import BAKED_TOWNS, Town
from coach_ext.driving.scenarios.catalogue import check_spec, own_types
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.world import Scene
from coach_ext.parameters.driving import LeaderboardSuite
from coach_ext.simulator.facts import check_traffic, room_for_cars

#: Leaderboard 1.0's background traffic, where it is not the usual number of cars.
_CARS = {"Town02": 100, "Town04": 200, "Town06": 150, "Town07": 110}
_USUAL_CARS = 120
#: These limit one benchmark. Bench2Drive has 220 routes, and the Leaderboard's longest has under 15 km.
_MOST_ROUTES = 1000
_LONGEST_ROUTE_KM = 50
_LONGEST_SUITE_KM = 2500
#: A keypoint that is farther from every lane is worth a note.
_OFF_ROAD_M = 4.0
#: A longer number would not survive the official files, which hold it as a float.
_MOST_ID_DIGITS = 15


def _is_own_map(town: str) -> bool:
    return bool(Path(town).suffix)


def _in_chosen_town(suite: LeaderboardSuite, routes: list[ListedRoute]) -> list[ListedRoute]:
    if not suite.town:
        return routes
    chosen = Path(suite.town).name.removesuffix("_Opt")
    if not any(_is_own_map(route.town) or route.town in CARLA_TOWNS for route in routes):
        # Some files hold a placeholder, and their evaluators are told the town.
        town = str(Path(suite.town).expanduser().resolve()) if _is_own_map(chosen) else chosen
        return [replace(route, town=town) for route in routes]
    towns = sorted({Path(route.town).name for route in routes})
    if chosen not in towns:
        raise suite.error("town", f"{suite.name} has routes in {', '.join(towns)}, and none in {suite.town}.")
    return [route for route in routes if Path(route.town).name == chosen]


def _ids_meant(word: str, ids: list[str]) -> list[str]:
    """Return the ids that a word names. As in the official evaluator, "3-7" is a range in the file's order."""
    first, _, last = word.partition("-")
    is_range = word not in ids and first in ids and last in ids and ids.index(first) <= ids.index(last)
    return ids[ids.index(first) : ids.index(last) + 1] if is_range else [word]


def _with_chosen_ids(suite: LeaderboardSuite, routes: list[ListedRoute]) -> list[ListedRoute]:
    if suite.only_routes is None:
        return routes
    ids = [route.id for route in routes]
    chosen = dict.fromkeys(name for word in suite.only_routes for name in _ids_meant(str(word), ids))
    for name in chosen:
        if name not in ids:
            raise suite.error("only_routes", unknown_name("route id", name, ids))
    return [route for route in routes if route.id in chosen]


def _require_within_limits(suite: LeaderboardSuite, routes: list[ListedRoute]) -> None:
    """Lengths are taken straight from waypoint to waypoint, so that nothing has to be planned to know them."""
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


def _require_known_towns(suite: LeaderboardSuite, routes: list[ListedRoute]) -> None:
    towns = {route.town for route in routes}
    lacking = sorted(town for town in towns if not _is_own_map(town) and town not in CARLA_TOWNS)
    if not lacking:
        return
    others = sorted(towns.difference(lacking))
    if others:
        remedy = f"Choose one of its other towns with --town: {', '.join(others)}"
    else:
        remedy = f"Say with --town where they lie: {', '.join(CARLA_TOWNS)}, or a .xodr file"
    raise suite.error("routes", f"{suite.name} has routes in {', '.join(lacking)}, which we do not know. {remedy}.")


def _with_map_path(suite: LeaderboardSuite, route: ListedRoute) -> ListedRoute:
    """A map of one's own is named by its path from the route file."""
    if not _is_own_map(route.town):
        return route
    return replace(route, town=str(Path(suite.routes).expanduser().parent / route.town))


def _with_scenario_file(suite: LeaderboardSuite, routes: list[ListedRoute], path: Path) -> list[ListedRoute]:
    scenarios = route_files.read_scenarios(path)
    if any(route.spec.scenarios for route in routes):
        raise suite.error("scenarios", f"{suite.name} has scenarios of its own. Leave this file out.")
    completed = []
    for route in routes:
        keypoints = route.spec.keypoints
        town = load_town(_with_map_path(suite, route).town).along(keypoints)
        planned = route_through(town, keypoints)
        spec = route_files.with_scenarios(route.spec, town, planned, scenarios.get(route.town, ()))
        completed.append(replace(route, spec=spec))
    return completed


def _require_known_scenarios(suite: LeaderboardSuite, routes: list[ListedRoute]) -> None:
    for route in routes:
        for scenario in route.spec.scenarios:
            try:
                check_spec(scenario)
            except InputError as error:
                raise suite.error("routes", f"route {route.id} of {suite.name}: {error}") from None


def chosen_routes(suite: LeaderboardSuite) -> list[ListedRoute]:
    """Return the routes that a suite has chosen, as its file lists them."""
    routes = _with_chosen_ids(suite, _in_chosen_town(suite, route_files.read_routes(suite.routes)))
    _require_within_limits(suite, routes)
    return routes


def listed_routes(suite: LeaderboardSuite) -> list[ListedRoute]:
    """Return the routes that a suite has chosen, with their scenarios and rules."""
    routes = chosen_routes(suite)
    _require_known_towns(suite, routes)
    if suite.scenarios:
        routes = _with_scenario_file(suite, routes, Path(suite.scenarios).expanduser())
    _require_known_scenarios(suite, routes)
    return [replace(_with_map_path(suite, route), rules=suite.rules or route.rules) for route in routes]


class LeaderboardPlan(SuitePlan):
    suite: LeaderboardSuite

    def by_town(self) -> Sequence[LeaderboardSuite]:
        routes = listed_routes(self.suite)
        suites = []
        for town in sorted({route.town for route in routes}):
            part = copy.deepcopy(self.suite)
            part.town = town
            part.only_routes = [route.id for route in routes if route.town == town]
            suites.append(part)
        return suites

    def settings(self) -> dict[str, object]:
        routes = listed_routes(self.suite)
        described = repr([(route.id, route.spec, route.rules) for route in routes])
        named = {scenario.type for route in routes for scenario in route.spec.scenarios}
        own = {name: fingerprint_of_code(found) for name, found in own_types().items() if name in named}
        return {
            "scenario_types": own,
            "suite": {"name": self.suite.name, "town": self.town_key, "test_weathers": [], "cars": self.suite.cars},
            "rules": routes[0].rules,
            "routes_sha256": hashlib.sha256(described.encode()).hexdigest(),
        }

    def notes(self) -> list[str]:
        notes = []
        town = suite_town(self.suite)
        if self.suite.scenarios and not route_files.read_scenarios(Path(self.suite.scenarios).expanduser()).get(
            town.name
        ):
            notes.append(f"{self.suite.scenarios} has no scenarios for {town.name}, so its routes are driven without.")
        for route in listed_routes(self.suite):
            keypoints = route.spec.keypoints
            misses_m = official_plan(town.along(keypoints), keypoints).misses_m
            if max(misses_m) > _OFF_ROAD_M:
                x, y, _ = keypoints[misses_m.index(max(misses_m))]
                notes.append(
                    f"Route {route.id} has a keypoint {max(misses_m):.0f} m from any lane, at ({x:.0f}, {y:.0f}). "
                    "As the official planner does, it takes the nearest lane, and may run on to the end of that."
                )
            for missing in staged_route(town.along(keypoints), route.spec).faults:
                notes.append(
                    f"Route {route.id} does not count as driven, and scores 0. Its {missing.type} cannot be staged, "
                    f"since {missing.reason}."
                )
        return notes

    def check(self, backend: BackendChoice) -> None:
        if not backend.can.starts_anywhere:
            remedy = f"Use the backend {backends_that('starts_anywhere')}."
            raise self.suite.error("", f"{backend.kind.title} cannot run the Leaderboard's routes. {remedy}")
        if not backend.can.stages_scenarios and any(route.spec.scenarios for route in listed_routes(self.suite)):
            raise self.suite.error(
                "",
                f"{self.suite.name} has scenarios, which the {backend.name} backend cannot stage. Let CARLA's own "
                "evaluator drive its route file on that server, with --evaluator DIR.",
            )
        town = suite_town(self.suite)
        backend.check(town, [])
        for episode in self.episodes(0):
            check_traffic(town_of_scene(episode.scene, town), self.suite.cars or 0, 0)

    def episodes(self, seed: int) -> list[Episode]:
        town = suite_town(self.suite)
        return [self._episode(town, listed, seed, number) for number, listed in enumerate(listed_routes(self.suite))]

    def _car_count(self, town: Town) -> int:
        if self.suite.cars is not None:
            return self.suite.cars
        usual = _CARS.get(town.name, _USUAL_CARS)
        return usual if town.name in BAKED_TOWNS else min(usual, room_for_cars(town) // 4)

    def _episode(self, town: Town, listed: ListedRoute, seed: int, number: int) -> Episode:
        try:
            town = town.along(listed.spec.keypoints)
            staged = staged_route(town, listed.spec)
        except InputError as error:
            raise self.suite.error("routes", f"route {listed.id} of {self.suite.name}: {error}") from None
        protocol = LEADERBOARD[listed.rules]
        has_numeric_id = listed.id.isdecimal() and len(listed.id) <= _MOST_ID_DIGITS
        index = int(listed.id) if has_numeric_id else zlib.crc32(listed.id.encode())
        repetition = "" if listed.rules == "1.0" else "_rep0"
        types = [scenario.type for scenario in listed.spec.scenarios]
        only_type = types[0] if len(types) == 1 else None
        listing = Listing(town.name, 0, index, f"RouteScenario_{listed.id}{repetition}", index, index, only_type)
        scene = Scene(
            staged.start,
            cars=self._car_count(town),
            seed=seed_from([seed, index]),
            route=listed.spec,
            has_bubble=protocol.has_bubble and self.suite.cars is None,
        )
        route = staged.route
        limits_s = [item.limits_s(town, route)[-1] for item in protocol.criteria if isinstance(item, RouteTimeLimit)]
        limits_s += [item.limit_s for item in protocol.criteria if isinstance(item, TickLimit)]
        goal = route.pose_at(route.length_m)
        return Episode(protocol, scene, goal, float(min(limits_s)), number=number, listing=listing)
