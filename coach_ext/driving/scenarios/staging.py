"""Plans a route, and finds its scenarios their places."""

import functools
import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.roads.route import Route, route_through
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.catalogue import type_named
from coach_ext.driving.scenarios.official.junctions import OppositeVehicleTakingPriority
from coach_ext.driving.scenarios.scenario import LackingRoadError, NoPlaceError, Scenario
from coach_ext.driving.waypoint import Waypoint
from coach_ext.driving.world import Pose, RouteSpec, ScenarioSpec


def trigger_along_m(route: Route, trigger: Pose, reach_m: float = 2.0, reach_deg: float = 10.0) -> float | None:
    """Return where a route first passes a trigger, or None if it does not. The defaults are the Leaderboard's."""
    distances_m = np.hypot(*(route.points[:, :2] - trigger[:2]).T)
    runs_its_way = np.cos(route.points[:, 2] - trigger.yaw) > math.cos(math.radians(reach_deg))
    points_in_one_pass = round(4 * reach_m)
    first_pass = np.flatnonzero((distances_m < reach_m) & runs_its_way)[: 2 * points_in_one_pass]
    if not len(first_pass):
        return None
    return float(route.along_m[first_pass[distances_m[first_pass].argmin()]])


def passed_limits_mps(town: Town, route: Route) -> np.ndarray:
    """Return for each point of a route the limit that CARLA gives a car there: that of the last sign it has passed."""
    signs_mps = town.signs_mps[route.town_points]
    last_sign = np.maximum.accumulate(np.where(signs_mps > 0, np.arange(len(signs_mps)), -1))
    return np.where(last_sign >= 0, signs_mps[last_sign], USUAL_SPEED_LIMIT_MPS)


class Unplaced(NamedTuple):
    """A scenario that has found no place."""

    type: str
    reason: str
    #: Whether the official evaluator skips it for the same reason, and drives on.
    is_skipped_officially: bool


class StagedRoute(NamedTuple):
    route: Route
    scenarios: list[Scenario]
    unplaced: list[Unplaced]

    @property
    def start(self) -> Pose:
        """Where the ego vehicle starts."""
        return next((scenario.start for scenario in self.scenarios if scenario.start), self.route.pose_at(0))

    @property
    def faults(self) -> list[Unplaced]:
        """The scenarios for want of which the route does not count as driven."""
        return [missing for missing in self.unplaced if not missing.is_skipped_officially or not self.scenarios]


def placed(town: Town, route: Route, spec: ScenarioSpec) -> Scenario:
    """Return a scenario in its place on a route. Raises NoPlaceError if it has none there."""
    # A change of lane is a straight line here, so a trigger on one may be a lane aside.
    along_m = trigger_along_m(route, spec.trigger, reach_m=4.5, reach_deg=35)
    if along_m is None:
        raise NoPlaceError("its trigger is not on the route")
    on_route = Waypoint.on_route(town, route, along_m)
    lanes = [on_route] if on_route.is_in_junction else on_route.abreast()
    trigger = min(lanes, key=lambda waypoint: waypoint.pose.distance_m(spec.trigger))
    scenario = type_named(spec.type)(route, trigger, along_m, dict(spec.parameters))
    scenario.place()
    return scenario


def _placed_alone(town: Town, route: Route, spec: ScenarioSpec) -> Scenario:
    """A route would be lost without its only scenario. So a vehicle whose road is not named takes one that exists."""
    if issubclass(type_named(spec.type), OppositeVehicleTakingPriority) and not spec.parameters:
        for direction in ("right", "left", "opposite"):
            try:
                return placed(town, route, spec._replace(parameters=(("direction", direction),)))
            except LackingRoadError:
                continue
    return placed(town, route, spec)


def staged_route(town: Town, spec: RouteSpec) -> StagedRoute:
    """Plan a route, and find the places of its scenarios. Raises InputError for a type that is not known."""
    return _staged(town, spec, tuple(map(type_named, {declared.type: None for declared in spec.scenarios})))


@functools.lru_cache(maxsize=256)
def _staged(town: Town, spec: RouteSpec, types: tuple[type[Scenario], ...]) -> StagedRoute:
    """`types` is only a key of the cache, so that a type which the user has defined anew is placed anew."""
    staged = StagedRoute(route_through(town, spec.keypoints), [], [])
    place = _placed_alone if len(spec.scenarios) == 1 else placed
    for declared in spec.scenarios:
        try:
            staged.scenarios.append(place(town, staged.route, declared))
        except NoPlaceError as error:
            staged.unplaced.append(Unplaced(declared.type, str(error), isinstance(error, LackingRoadError)))
    return staged
