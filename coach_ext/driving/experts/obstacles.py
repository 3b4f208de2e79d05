"""What is in an expert's way: on its path, in a junction, or on the lane that it is to change to.

`points` is the path as (n, 3) of x, y and heading, `index` is the point nearest to `ego`, and `others` is an array of
ACTOR. Where nothing is in the way, a distance is infinite.
"""

import math

import numpy as np

from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.experts.control import lead_m, look_ahead_m, point_on
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.traffic_rules import LOOK_AHEAD_M, TURN_SPEED_MPS, blocks, conflict_m, hard_stop_m
from coach_ext.driving.world import PEDESTRIAN

#: An expert stands this far behind an obstacle.
STANDING_GAP_M = 1.0
#: The cautious expert waits for a walker this near its lane's middle, which is a step from the kerb, and this far back.
_WALKER_ASIDE_M = 3.2
_WALKER_GAP_M = 4.0
#: The benchmarks' camera: how far ahead of the car's centre it is, and the tangent of half its field of view.
_CAMERA_AHEAD_M = 2.0
_VIEW_SLOPE = math.tan(math.radians(50))
_FARTHEST_SEEN_M = 2 * LOOK_AHEAD_M
#: A leader that is faster than the town's traffic needs room to stop too, even at this braking in m/s².
_TOWN_SPEED_MPS = 8.5
_LEADERS_BRAKING = 8.0
_STANDING_MPS = 0.3
#: A standing car whose centre is farther behind than this is not in the way of a change of lane.
_ABREAST_M = 2.0


@helper
def _blocks_point(other: np.void, point: np.ndarray) -> bool:
    if blocks(other, other["kind"] == PEDESTRIAN, point[0], point[1]):
        return True
    # A cyclist who crosses is as sudden as a walker, and is foreseen as one.
    rides_across = other["half_width"] < 0.5 and abs(math.cos(other["yaw"] - point[2])) < 0.5
    return rides_across and blocks(other, True, point[0], point[1])


@kernel
def room_on_path_m(points: np.ndarray, index: int, ego: np.void, others: np.ndarray) -> float:
    """Return how far the car can drive before it must stand for one of the others."""
    reach_m = look_ahead_m(ego["speed"])
    end = min(index + int(reach_m / POINT_SPACING_M), len(points))
    past_point_m = lead_m(points, index, ego)
    room_m = math.inf
    for other in others:
        if (other["x"] - ego["x"]) ** 2 + (other["y"] - ego["y"]) ** 2 > (reach_m + 4) ** 2:
            continue
        for ahead in range(index + 4, end):
            if _blocks_point(other, points[ahead]):
                distance_m = (ahead - index) * POINT_SPACING_M - past_point_m
                their_speed = max(other["speed"] * math.cos(other["yaw"] - points[ahead, 2]), _TOWN_SPEED_MPS)
                their_braking_m = (their_speed**2 - _TOWN_SPEED_MPS**2) / (2 * _LEADERS_BRAKING)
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
            ahead, right = to_local(other["x"], other["y"], x, y, yaw)
            if other["kind"] == PEDESTRIAN and abs(ahead) < POINT_SPACING_M and abs(right) < _WALKER_ASIDE_M:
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
        if is_near and other["speed"] > 0.3 and other["kind"] != PEDESTRIAN:
            first_m = min(first_m, conflict_m(roads, lights, way, from_m, other))
    return first_m


@kernel
def lane_is_taken(
    x: float, y: float, yaw: float, right_m: float, length_m: float, speed: float, others: np.ndarray
) -> bool:
    """Say whether the lane `right_m` beside a pose has a car abreast, catching up, or coming the other way.

    The ego vehicle goes at `speed`, and needs that lane for `length_m`.
    """
    for other in others:
        ahead, right = to_local(other["x"], other["y"], x, y, yaw)
        is_on_lane = abs(right - right_m) <= 2.2 + 0.03 * abs(ahead)
        if other["kind"] == PEDESTRIAN or not is_on_lane:
            continue
        heading_cosine = math.cos(other["yaw"] - yaw)
        covered_meanwhile_m = other["speed"] * length_m / TURN_SPEED_MPS
        if heading_cosine < -0.5 and -5 < ahead < length_m + 8 + covered_meanwhile_m:
            return True
        gap_behind_m = 5.5 + 0.5 * other["speed"] + 2.5 * max(other["speed"] - speed, 0.0)
        if other["speed"] < _STANDING_MPS:  # It may be waiting for the ego vehicle.
            gap_behind_m = _ABREAST_M
        gap_ahead_m = 7 + hard_stop_m(max(speed - other["speed"], 0.0))
        if heading_cosine > 0.5 and -gap_behind_m < ahead < gap_ahead_m:
            return True
    return False


@kernel
def mark_in_view(ego: np.void, others: np.ndarray, is_in_view: np.ndarray) -> None:
    """Fill in for each of the others whether a part of it is in the field of view of the benchmarks' camera."""
    for index in range(len(others)):
        other = others[index]
        ahead, right = to_local(other["x"], other["y"], ego["x"], ego["y"], ego["yaw"])
        depth_m = ahead + (other["half_length"] - _CAMERA_AHEAD_M)
        is_in_view[index] = 0 < depth_m < _FARTHEST_SEEN_M and abs(right) < depth_m * _VIEW_SLOPE + other["half_width"]
