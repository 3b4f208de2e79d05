"""What is in an expert's way: on its path, or in a junction.

`points` is the path as (n, 3) of x, y and heading, `index` is the point nearest to `ego`, and `others` is an array of
ACTOR. Where nothing is in the way, a distance is infinite.
"""

import math

import numpy as np

from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.experts.control import lead_m, look_ahead_m, point_on
from coach_ext.driving.geometry import distance_to_box, to_local
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.traffic_rules import LOOK_AHEAD_M, blocks, blocks_within_m, conflict_m
from coach_ext.driving.world import DEBRIS, OBJECT, PEDESTRIAN, SCRIPT, VEHICLE

#: An expert stands this far behind an obstacle.
STANDING_GAP_M = 1.0
#: The cautious expert waits for a walker this near its lane's middle, which is a step from the kerb, and this far back.
_WALKER_ASIDE_M = 3.2
_WALKER_GAP_M = 4.0
#: It drives past a prop that is this near to its path, as it can foresee where that will be.
_PROP_CLEARANCE_M = 1.1
#: A scenario's car that pulls out is expected to keep its course for this long.
_CUT_IN_FORECAST_S = 1.2
#: Whoever is to cross comes from at most this far, and needs this much room on either side. Cyclists in a flow are
#: faster, and are left to `gaps`.
_CROSSING_M = 12.0
_BESIDE_CROSSING_M = 1.75
_FASTEST_CROSSER_MPS = 3.0
#: It comes up to one who still waits as if it had to stand this far beyond, and so can stop for a sudden step.
_WARY_ROOM_M = 1.0
#: A leader needs room to stop too, even at this braking in m/s².
_LEADERS_BRAKING = 8.0


@helper
def _blocks_point(other: np.void, point: tuple[float, float, float]) -> bool:
    if other["kind"] == DEBRIS:
        return False
    if other["kind"] == OBJECT or (other["mover"] == SCRIPT and other["kind"] == VEHICLE and not other["speed"]):
        return distance_to_box(point[0], point[1], other) < _PROP_CLEARANCE_M
    if blocks(other, other["kind"] == PEDESTRIAN, point[0], point[1]):
        return True
    if other["mover"] == SCRIPT and other["kind"] == VEHICLE and 0.8 < math.cos(other["yaw"] - point[2]) < 0.997:
        ahead_m = other["speed"] * _CUT_IN_FORECAST_S
        if blocks(
            other, False, point[0] - ahead_m * math.cos(other["yaw"]), point[1] - ahead_m * math.sin(other["yaw"])
        ):
            return True
    # A cyclist who crosses is as sudden as a walker, and is foreseen as one.
    rides_across = other["half_width"] < 0.5 and abs(math.cos(other["yaw"] - point[2])) < 0.5
    return rides_across and blocks(other, True, point[0], point[1])


@helper
def _is_to_cross(other: np.void, point: tuple[float, float, float]) -> bool:
    """Say whether a scenario's walker or cyclist faces across the path, towards this point of it."""
    is_slight = other["kind"] == PEDESTRIAN or (other["kind"] == VEHICLE and other["half_width"] < 0.5)
    if other["mover"] != SCRIPT or not is_slight or abs(math.cos(other["yaw"] - point[2])) > 0.5:
        return False
    ahead_m, right_m = to_local(point[0], point[1], other["x"], other["y"], other["yaw"])
    return 0 < ahead_m < _CROSSING_M and abs(right_m) < _BESIDE_CROSSING_M


@kernel
def room_on_path_m(points: np.ndarray, index: int, ego: np.void, others: np.ndarray, slowest_mps: float) -> float:
    """Return how far the car can drive before it must stand for one of the others. `slowest_mps` is as in `Car`."""
    reach_m = look_ahead_m(ego["speed"])
    # When the car's centre reaches the path's end, its nose is beyond that.
    end = min(index + int(reach_m / POINT_SPACING_M), len(points) + int(ego["half_length"] / POINT_SPACING_M))
    past_point_m = lead_m(points, index, ego)
    room_m = math.inf
    for other in others:
        if (other["x"] - ego["x"]) ** 2 + (other["y"] - ego["y"]) ** 2 > (reach_m + 4) ** 2:
            continue
        matters_within_m = blocks_within_m(other)
        if other["mover"] == SCRIPT:
            matters_within_m += _CROSSING_M
        for ahead in range(index + 4, end):
            x, y = point_on(points, ahead)
            if (other["x"] - x) ** 2 + (other["y"] - y) ** 2 > matters_within_m**2:
                continue
            yaw = points[min(ahead, len(points) - 1), 2]
            distance_m = (ahead - index) * POINT_SPACING_M - past_point_m
            is_to_cross = _is_to_cross(other, (x, y, yaw))
            if is_to_cross and not other["speed"]:
                room_m = min(room_m, distance_m + _WARY_ROOM_M)
            if (is_to_cross and 0 < other["speed"] < _FASTEST_CROSSER_MPS) or _blocks_point(other, (x, y, yaw)):
                their_speed = max(other["speed"] * math.cos(other["yaw"] - yaw), slowest_mps)
                their_braking_m = (their_speed**2 - slowest_mps**2) / (2 * _LEADERS_BRAKING)
                room_m = min(room_m, distance_m + their_braking_m - ego["half_length"] - STANDING_GAP_M)
                break
    return room_m


@kernel
def room_before_walkers_m(points: np.ndarray, index: int, ego: np.void, others: np.ndarray) -> float:
    """Return how far the car can drive before it must stand for any walker near its path, whichever way that goes."""
    past_point_m = lead_m(points, index, ego)
    for step in range(int(LOOK_AHEAD_M / POINT_SPACING_M)):
        x, y = point_on(points, index + step)
        yaw = points[min(index + step, len(points) - 1), 2]
        for other in others:
            if other["kind"] != PEDESTRIAN:
                continue
            ahead, right = to_local(other["x"], other["y"], x, y, yaw)
            if abs(ahead) < POINT_SPACING_M and abs(right) < _WALKER_ASIDE_M:
                return step * POINT_SPACING_M + ahead - past_point_m - ego["half_length"] - _WALKER_GAP_M
    return math.inf


@kernel
def first_conflict_m(
    roads: Roads, lights: np.ndarray, way: int, from_m: float, ego: np.void, others: np.ndarray
) -> float:
    """Return how far along a way through a junction a moving car may first get in the way, from `from_m` on.

    A car that stands is either on the path, where it is an obstacle, or it waits.
    """
    first_m = math.inf
    for other in others:
        is_near = abs(other["x"] - ego["x"]) + abs(other["y"] - ego["y"]) < 60 + 5 * other["speed"]
        if is_near and other["speed"] > 0.3 and other["kind"] == VEHICLE:
            first_m = min(first_m, conflict_m(roads, lights, way, from_m, other))
    return first_m
