"""Makes up routes that take random turns, and finds them scenarios."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.route import Route, route_through
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.drawing import DrawnScenario, draw_scenario
from coach_ext.driving.scenarios.scenario import NoPlaceError
from coach_ext.driving.scenarios.staging import placed

WANDERING_M = 330.0
SHORTEST_M = 20.0
#: On each street that allows it, a car changes lanes with this chance, and does so within this many points.
_CHANGE_CHANCE = 0.45
_CHANGE_POINTS = 56
#: A place for a type of scenario is sought along so many routes of a town, which are always the same.
_SURVEY_ROUTES = 160
#: A route begins between these distances before the trigger of its first scenario.
_RUN_UP_M = (1.0, 20.0)


class Wandering(NamedTuple):
    #: The town's points through which the route is planned.
    points: Sequence[int]
    #: The x, y and height of each of them.
    keypoints: tuple[tuple[float, float, float], ...]
    route: Route


@functools.cache
def street_chances(town: Town) -> np.ndarray:
    """Return each point's chance to be drawn. Every street is equally likely, as the lessons are near junctions."""
    lanes = town.lanes[town.lane_of_point]
    is_before_stop = (lanes["junction"] < 0) & (town.along_m <= lanes["stop"])
    chances = is_before_stop / lanes["length"].clip(5)
    return np.asarray(chances / chances.sum())


def _lane_change(town: Town, point: int, random: np.random.Generator) -> tuple[int, int] | None:
    """Perhaps draw a change of lane after a point. Returns its first point, and its last on the other lane."""
    room = town.lanes["last"][town.lane_of_point[point]] - point - _CHANGE_POINTS - 10
    if room <= 0 or random.random() >= _CHANGE_CHANCE:
        return None
    begin = point + int(random.integers(min(room, 200)))
    side = int(random.integers(2))
    abreast = town.changes[[begin, begin + _CHANGE_POINTS], side]
    return (begin, int(abreast[1])) if abreast.min() >= 0 else None


def _wander(town: Town, point: int, wanted_m: float, changes_lanes: bool, random: np.random.Generator) -> list[int]:
    """Return the keypoints of a way of about this length from a point, with a random turn at each junction."""
    keypoints = [point]
    length_m = 0.0
    while length_m < wanted_m:
        change = _lane_change(town, point, random) if changes_lanes else None
        if change:
            begin, end = change
            length_m += town.along_m[begin + _CHANGE_POINTS] - town.along_m[point]
            keypoints += [begin, end]
            point = end
            continue
        lane_index = town.lane_of_point[point]
        lane = town.lanes[lane_index]
        length_m += lane["length"] - town.along_m[point]
        excess_points = round((length_m - wanted_m) / POINT_SPACING_M)
        if lane["junction"] < 0:
            keypoints.append(max(lane["last"] - max(excess_points, 4), point))
        if not town.exits(lane_index):
            break
        point = town.lanes["first"][random.choice(town.exits(lane_index))]
    return keypoints


def _through(town: Town, points: Sequence[int]) -> Wandering | None:
    keypoints = tuple((x, y, height) for x, y, height in town.places[list(points)].tolist())
    try:
        route = route_through(town, keypoints)
    except InputError:
        return None
    return Wandering(points, keypoints, route) if route.length_m >= SHORTEST_M else None


def wandering_from(town: Town, point: int, changes_lanes: bool, random: np.random.Generator) -> Wandering | None:
    """Draw a route from a point of a town. Returns None if that leads nowhere."""
    return _through(town, _wander(town, point, WANDERING_M, changes_lanes, random))


@functools.lru_cache(maxsize=12 * _SURVEY_ROUTES)
def _survey_route(town: Town, number: int, changes_lanes: bool) -> Wandering | None:
    random = np.random.default_rng(number)
    point = int(random.choice(len(town.points), p=street_chances(town)))
    return wandering_from(town, point, changes_lanes, random)


def _survey(town: Town, changes_lanes: bool, random: np.random.Generator) -> Iterator[Wandering]:
    for number in random.permutation(_SURVEY_ROUTES).tolist():
        wandering = _survey_route(town, number, changes_lanes)
        if wandering:
            yield wandering


def _points_round(wandering: Wandering, scenario: DrawnScenario, random: np.random.Generator) -> list[int]:
    """Return the keypoints of the part of a route from shortly before a scenario until it is over."""
    route = wandering.route
    start_m = scenario.trigger_m - random.uniform(*_RUN_UP_M)
    for manoeuvre in reversed(route.manoeuvres):
        if manoeuvre.enter_m - 1 < start_m < manoeuvre.leave_m + 1:
            start_m = manoeuvre.enter_m - 2
    index = route.index_at(start_m)
    points = [route.town_points.item(index)]
    for point in wandering.points:
        (passes,) = np.nonzero(route.town_points == point)
        if len(passes) and passes[0] > index:
            points.append(point)
            if route.along_m[passes[0]] > scenario.end_m:
                return points
    return [*points, wandering.points[-1]]  # A route ends a little short of its last keypoint.


def wandering_into_scenario(
    town: Town, types: Sequence[str], changes_lanes: bool, random: np.random.Generator
) -> tuple[Wandering, DrawnScenario] | None:
    """Draw a route that begins with a scenario. Returns None if the town has no place for any of these types.

    The type is drawn first, so that one which needs a rare kind of road is as frequent as any other.
    """
    for name in random.permutation(types).tolist():
        for surveyed in _survey(town, changes_lanes, random):
            scenario = draw_scenario(town, surveyed.route, name, random)
            if not scenario:
                continue
            *points, last = _points_round(surveyed, scenario, random)
            scenario_m = scenario.end_m - scenario.trigger_m
            onward = _wander(town, last, WANDERING_M - scenario_m, changes_lanes, random)
            wandering = _through(town, [*points, *onward])
            if not wandering or (wandering.route.changes and not changes_lanes):
                continue
            try:
                trigger_m = placed(town, wandering.route, scenario.spec).trigger_m
            except NoPlaceError:
                continue
            return wandering, DrawnScenario(scenario.spec, trigger_m, trigger_m + scenario_m)
    return None
