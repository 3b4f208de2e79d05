"""The types of scenario that we have, and how a route's are found their places."""

import functools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import LEFT, RIGHT, STRAIGHT
from coach_ext.driving.roads.route import Route, route_through
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios import at_junctions, on_streets
from coach_ext.driving.scenarios.scenario import NoPlaceError, Scenario
from coach_ext.driving.world import Pose, RouteSpec, ScenarioSpec

#: By the name that route files give it.
SCENARIO_TYPES: dict[str, type[Scenario]] = {
    "ControlLoss": on_streets.ControlLoss,
    "DynamicObjectCrossing": on_streets.DynamicObjectCrossing,
    "VehicleTurningRoute": on_streets.VehicleTurningRoute,
    "HardBreakRoute": on_streets.HardBreakRoute,
    "ParkedObstacle": on_streets.ParkedObstacle,
    "ParkedObstacleTwoWays": on_streets.ParkedObstacleTwoWays,
    "OppositeVehicleRunningRedLight": at_junctions.OppositeVehicleRunningRedLight,
    "SignalizedJunctionLeftTurn": at_junctions.SignalizedJunctionLeftTurn,
    "SignalizedJunctionRightTurn": at_junctions.SignalizedJunctionRightTurn,
}
#: The types that belong to a junction, by the turn that the route takes there.
AT_JUNCTIONS = {
    LEFT: ("SignalizedJunctionLeftTurn", "VehicleTurningRoute"),
    RIGHT: ("SignalizedJunctionRightTurn", "VehicleTurningRoute"),
    STRAIGHT: ("OppositeVehicleRunningRedLight",),
}
#: What a recording draws from between junctions. Half are pedestrians.
_ON_STREETS = (
    *["DynamicObjectCrossing"] * 4,
    "ControlLoss",
    "HardBreakRoute",
    "ParkedObstacle",
    "ParkedObstacleTwoWays",
)


def trigger_along_m(route: Route, trigger: Pose, reach_m: float = 2.0, reach_deg: float = 10.0) -> float | None:
    """Return where a route first passes a trigger, or None if it does not. The defaults are the Leaderboard's."""
    distances_m = np.hypot(*(route.points[:, :2] - trigger[:2]).T)
    runs_its_way = np.cos(route.points[:, 2] - trigger.yaw) > math.cos(math.radians(reach_deg))
    points_in_one_pass = round(4 * reach_m)
    first_pass = np.flatnonzero((distances_m < reach_m) & runs_its_way)[:points_in_one_pass]
    if not len(first_pass):
        return None
    return float(route.along_m[first_pass[distances_m[first_pass].argmin()]])


class StagedRoute(NamedTuple):
    route: Route
    scenarios: list[Scenario]
    #: By type, how many of the declared scenarios are of one that we lack.
    lacking: Counter[str]
    #: By type, how many found no place on the route.
    unplaced: Counter[str]


def _placed(town: Town, route: Route, spec: ScenarioSpec) -> Scenario:
    # Our routes change lanes in other places than the official planner's, so a trigger may be a lane aside.
    along_m = trigger_along_m(route, spec.trigger, reach_m=4.5, reach_deg=35)
    if along_m is None:
        raise NoPlaceError
    return SCENARIO_TYPES[spec.type](town, route, along_m, dict(spec.parameters))


@functools.lru_cache(maxsize=256)
def staged_route(town: Town, spec: RouteSpec) -> StagedRoute:
    """Plan a route, and find the places of its scenarios."""
    staged = StagedRoute(route_through(town, spec.keypoints), [], Counter(), Counter())
    for declared in spec.scenarios:
        if declared.type not in SCENARIO_TYPES:
            staged.lacking[declared.type] += 1
            continue
        try:
            staged.scenarios.append(_placed(town, staged.route, declared))
        except NoPlaceError:
            staged.unplaced[declared.type] += 1
    return staged


def random_scenarios(route: Route, per_km: float, random: np.random.Generator) -> tuple[ScenarioSpec, ...]:
    """Draw scenarios for a recording's route, with at most one for each junction. Some will find no place."""
    scenarios = []
    free_crossings = list(route.crossings)
    for _ in range(random.poisson(per_km * route.length_m / 1000)):
        if free_crossings and random.random() < 0.5:
            crossing = free_crossings.pop(random.integers(len(free_crossings)))
            name = str(random.choice(AT_JUNCTIONS[crossing.turn]))
            along_m = crossing.enter_m - random.uniform(10, 25)
        else:
            name = str(random.choice(_ON_STREETS))
            along_m = random.uniform(0, route.length_m)
        scenarios.append(ScenarioSpec(name, route.pose_at(max(along_m, 0)), (("distance", "25"),)))
    return tuple(scenarios)
