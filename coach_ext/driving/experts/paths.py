"""An expert's path at one moment: its route, but round what a scenario has put in the way."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.route import eased
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE, Waypoint
from coach_ext.driving.world import Detour, Pose, World, pose_of

#: A path with detours has so many of the route's points behind the car, and ahead of it.
_POINTS_BEHIND = 10
_POINTS_AHEAD = 400
#: A car that is so far aside has begun a detour, and carries it through.
_BEGUN_M = 0.7
#: A car may overshoot its path by this much, so a detour that comes so near to the centre line counts as crossing it.
_LINE_MARGIN_M = 0.5
#: A car minds the lane that it is to change to from this far before, and until it is this near to its middle.
_LOOKING_M = 40.0
_ARRIVED_M = 0.8
#: The line of that lane reaches this far back and on, from a place that is rounded to so many points.
_LANE_REACH_M = 80.0
_LANE_GRID_POINTS = 40


class Path(NamedTuple):
    #: (n, 3) of x, y and heading.
    points: np.ndarray
    #: The point that is nearest to the car.
    nearest: int
    #: The speed limit at each point.
    limits_mps: np.ndarray
    #: How far ahead the car has to wait before it may take a detour.
    halt_m: float = math.inf
    #: The lines of the lanes that it is about to change to.
    lanes: Sequence[np.ndarray] = ()


@functools.lru_cache(maxsize=1024)
def _line_round(waypoint: Waypoint) -> np.ndarray:
    lanes_to_here = {waypoint.behind(distance_m).lane for distance_m in np.arange(0, _LANE_REACH_M, POINT_SPACING_M)}
    return waypoint.behind(_LANE_REACH_M).line(2 * _LANE_REACH_M, lanes_to_here).points


def _lane_to_mind(waypoint: Waypoint, ego: Pose) -> list[np.ndarray]:
    """Return a list of the line of a waypoint's lane, or an empty one if the car is on that lane already."""
    first = waypoint.town.lanes["first"].item(waypoint.lane)
    line = _line_round(Waypoint(waypoint.town, waypoint.point - (waypoint.point - first) % _LANE_GRID_POINTS))
    return [line] if np.hypot(line[:, 0] - ego.x, line[:, 1] - ego.y).min() > _ARRIVED_M else []


def _lanes_of_route(world: World, navigator: Navigator) -> list[np.ndarray]:
    """Return the lanes that a car is about to change to, or to pull out into, by its route."""
    town = navigator.town
    route = navigator.route
    along_m = navigator.along_m
    lanes = []
    if world.scenarios.running and navigator.off_route_m > _ARRIVED_M and along_m < 20 and not world.scenarios.detours:
        lanes += _lane_to_mind(Waypoint(town, route.town_points.item(navigator.index)), pose_of(world.ego))
    for merge in route.merges:
        if merge.enter_m - _LOOKING_M < along_m < merge.leave_m:
            joined = town.nearest_point(Pose(*route.path[route.index_at(merge.leave_m)].tolist()))
            lanes += _lane_to_mind(Waypoint(town, joined), pose_of(world.ego))
    return lanes


def path_of(world: World, others: np.ndarray, navigator: Navigator) -> Path:
    """Return the path of a car that knows of these others."""
    taken = []
    halt_m = math.inf
    lanes = _lanes_of_route(world, navigator)
    along_m = navigator.along_m
    for detour in world.scenarios.detours:
        ego = pose_of(world.ego)
        waypoint = Waypoint(navigator.town, navigator.route.town_points.item(navigator.index))
        side = RIGHT_SIDE if detour.right_m > 0 else LEFT_SIDE
        aside_m = side * waypoint.right_m(ego)
        has_begun = aside_m > min(_BEGUN_M, abs(detour.right_m) / 2) and along_m > detour.enter_m
        causes = others[others["id"] == detour.cause]
        if along_m > detour.leave_m or not (has_begun or len(causes)):
            continue
        next_lane = waypoint.beside(side)
        leaves_lane = detour.right_m < _LINE_MARGIN_M - waypoint.width_m / 2
        if next_lane and along_m < detour.leave_m - Detour.swerve_m(detour.right_m):
            lanes += _lane_to_mind(next_lane, ego)
        elif leaves_lane and not (next_lane or has_begun or world.scenarios.frees_oncoming_lane):
            halt_m = min(halt_m, detour.enter_m - along_m)
        is_chased = len(causes) and not ego.has_ahead(pose_of(causes[0])) and causes[0]["speed"] > 0
        share = max(aside_m, 0.0) / abs(detour.right_m)
        if is_chased and share < 0.8 and along_m < detour.leave_m - 2 * Detour.swerve_m(detour.right_m):
            # It makes way for what comes from behind, and can begin to do so anywhere.
            taken.append(detour._replace(enter_m=along_m - Detour.swerve_m(detour.right_m) * math.sqrt(share) * 0.7))
        else:
            taken.append(detour)
    path = _with_detours(navigator, taken) if taken else Path(navigator.path, navigator.index, navigator.limits_mps)
    return path._replace(halt_m=halt_m, lanes=lanes) if taken or lanes else path


def _with_detours(navigator: Navigator, detours: Sequence[Detour]) -> Path:
    """Where two detours overlap, the one that is listed first holds."""
    first = max(navigator.index - _POINTS_BEHIND, 0)
    near = slice(first, navigator.index + _POINTS_AHEAD)
    along_m = navigator.route.along_m[near]
    right_m = np.zeros(len(along_m))
    for detour in detours:
        from_nearer_end_m = np.minimum(along_m - detour.enter_m, detour.leave_m - along_m)
        share = (from_nearer_end_m / Detour.swerve_m(detour.right_m)).clip(0, 1)
        right_m = np.where(right_m == 0, eased(detour.right_m, share), right_m)
    points = navigator.path[near]
    # The headings stay those of the road, so that a swerve is not taken for a bend to slow down for.
    places = points[:, :2] + right_m[:, None] * polylines.rightward(points[:, 2])
    return Path(np.column_stack([places, points[:, 2]]), navigator.index - first, navigator.limits_mps[near])
