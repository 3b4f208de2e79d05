"""The rules of the road that the expert and the simulator's traffic share."""

import math

import numpy as np

from coach_ext.core.driving_spaces import STRAIGHT
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import distance_to_box, to_local
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.world import GREEN, HALF_LENGTH_M, HALF_WIDTH_M, RED, YELLOW

LOOK_AHEAD_M = 20.0
TURN_SPEED_MPS = 4.5
_COMFORTABLE_BRAKING = 2.5
_HARD_BRAKING = 4.5
_SIDE_MARGIN_M = 0.5
_WALKER_FORECAST_S = 2.0
_ON_LANE_M, _FASTEST_TURN_MPS = 1.7, 13.0


@helper
def speed_to_stop_in(distance_m: float) -> float:
    """The speed from which a comfortable stop takes this far."""
    return math.sqrt(2 * _COMFORTABLE_BRAKING * max(distance_m, 0.0))


@helper
def must_stop(light: int, to_stop_m: float, speed: float) -> bool:
    """Whether a car this far before its stopping place obeys the light. One that is too late for it drives on."""
    if light == GREEN:
        return False
    return speed**2 / (2 * _HARD_BRAKING) < to_stop_m + (1.5 if light == YELLOW else 4.0)


@helper
def blocks(other: np.void, is_walker: bool, x: float, y: float) -> bool:
    """Whether a car whose centre passes this point would touch `other`, or cut off a walker."""
    if not is_walker:
        return distance_to_box(x, y, other) < HALF_WIDTH_M + _SIDE_MARGIN_M
    ahead, right = to_local(x, y, other["x"], other["y"], other["yaw"])
    beyond_walk = ahead - min(max(ahead, 0.0), other["speed"] * _WALKER_FORECAST_S)
    return math.hypot(beyond_walk, right) < HALF_WIDTH_M + _SIDE_MARGIN_M + other["half_width"]


@helper
def _along_lane_m(roads: Roads, lane_index: int, car: np.void) -> float:
    """How far along a lane a car is. Infinite if it is not on it."""
    lane, points, nearest, least = roads.lanes[lane_index], roads.points, -1, _ON_LANE_M**2
    for index in range(lane["first"], lane["last"] + 1):
        square = (points[index, 0] - car["x"]) ** 2 + (points[index, 1] - car["y"]) ** 2
        if square < least and math.cos(points[index, 2] - car["yaw"]) > 0.85:
            nearest, least = index, square
    return math.inf if nearest < 0 else (nearest - lane["first"]) / (lane["last"] - lane["first"]) * lane["length"]


@helper
def _along_way_m(roads: Roads, way: int, car: np.void) -> float:
    """As `_along_lane_m` for a way through a junction, and negative for a car that is still heading for it."""
    first, street = roads.lanes[way]["first"], roads.lanes[way]["approach"]
    x, y, yaw = roads.points[first, 0], roads.points[first, 1], roads.points[first, 2]
    ahead, right = to_local(car["x"], car["y"], x, y, yaw)
    if ahead >= 0:
        return _along_lane_m(roads, way, car) if ahead < roads.lanes[way]["length"] + 2 else math.inf
    if abs(right) < _ON_LANE_M and math.cos(car["yaw"] - yaw) > 0.85:
        return ahead
    is_near = street >= 0 and abs(right) < -ahead < 25  # On a street that bends.
    return _along_lane_m(roads, street, car) - roads.lanes[street]["length"] if is_near else math.inf


@helper
def conflict_m(roads: Roads, lights: np.ndarray, way: int, from_m: float, car: np.void) -> float:
    """How far along a way through a junction another car may get in the way, from `from_m` on. Infinite if it cannot.

    Nobody knows where that car will turn, so every way counts that it is on, or is about to enter.
    """
    found, speed = math.inf, car["speed"]
    for theirs in range(len(roads.lanes)):
        if roads.conflicts[way, theirs, 1] < 0 or not from_m <= roads.conflicts[way, theirs, 0] < found:
            continue
        if speed > _FASTEST_TURN_MPS and roads.lanes[theirs]["turn"] != STRAIGHT:
            continue
        along_m, light = _along_way_m(roads, theirs, car), roads.lanes[roads.lanes[theirs]["approach"]]["light"]
        waits = light >= 0 and lights[light] == RED and speed**2 / (2 * _HARD_BRAKING) < -along_m - car["half_length"]
        comes = speed > 1 and not waits and -along_m < speed**2 / (2 * _COMFORTABLE_BRAKING) + speed + 4
        if (comes or along_m > -car["half_length"]) and along_m < roads.conflicts[theirs, way, 1] + car["half_length"]:
            found = roads.conflicts[way, theirs, 0]
    return found


def halt_for_stop_line_m(light: int, to_stop_m: float, to_line_m: float, speed: float) -> float:
    """How far ahead a car stops for a light that is judged when its tail crosses the line. Infinite if it drives on."""
    has_room = speed**2 / (2 * _HARD_BRAKING) < to_line_m - HALF_LENGTH_M
    return to_stop_m if light == RED or (light == YELLOW and (has_room or speed < 2)) else math.inf
