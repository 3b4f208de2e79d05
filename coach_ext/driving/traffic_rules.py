"""The rules of the road that the experts and the simulator's traffic share. Speeds are in m/s."""

import math

import numpy as np

from coach_ext.core.driving_spaces import STRAIGHT
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import distance_to_box, to_local
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.world import GREEN, HALF_WIDTH_M, RED, YELLOW

LOOK_AHEAD_M = 20.0
TURN_SPEED_MPS = 4.5
#: Both are in m/s².
_COMFORTABLE_BRAKING = 2.5
_HARD_BRAKING = 4.5
#: A car keeps this much room beside it.
_SIDE_MARGIN_M = 0.5
#: A walker is expected to keep its course for this long.
_WALKER_FORECAST_S = 2.0
#: A car is on a lane if it is this near to its middle, and the cosine between their headings is above this.
_ON_LANE_M = 1.7
_ALONG_LANE_COSINE = 0.85
#: A car that is faster will go straight on.
_FASTEST_TURN_MPS = 13.0


@helper
def speed_to_stop_in(distance_m: float) -> float:
    """Return the speed from which a comfortable stop takes this far."""
    return math.sqrt(2 * _COMFORTABLE_BRAKING * max(distance_m, 0.0))


@helper
def hard_stop_m(speed: float) -> float:
    """Return how far a car goes when it brakes hard from this speed."""
    return speed**2 / (2 * _HARD_BRAKING)


@helper
def must_stop(light: int, to_stop_m: float, speed: float) -> bool:
    """Say whether a car this far before its stopping place obeys the light. One that is too late for it drives on."""
    if light == GREEN:
        return False
    allowed_overshoot_m = 1.5 if light == YELLOW else 4.0
    return hard_stop_m(speed) < to_stop_m + allowed_overshoot_m


@helper
def blocks_within_m(other: np.void) -> float:
    """Return a distance from an actor's centre beyond which it `blocks` no point. It spares that test's sines."""
    size_m = other["half_length"] + other["half_width"]
    return size_m + abs(other["speed"]) * _WALKER_FORECAST_S + HALF_WIDTH_M + _SIDE_MARGIN_M


@helper
def blocks(other: np.void, is_walker: bool, x: float, y: float) -> bool:
    """Say whether a car whose centre passes this point would touch `other`, or cut off a walker."""
    clearance_m = HALF_WIDTH_M + _SIDE_MARGIN_M
    if not is_walker:
        return distance_to_box(x, y, other) < clearance_m
    ahead, right = to_local(x, y, other["x"], other["y"], other["yaw"])
    nearest_on_its_walk = min(max(ahead, 0.0), other["speed"] * _WALKER_FORECAST_S)
    return math.hypot(ahead - nearest_on_its_walk, right) < clearance_m + other["half_width"]


@helper
def _along_lane_m(roads: Roads, lane_index: int, car: np.void) -> float:
    """Return how far along a lane a car is, or infinity if it is not on it."""
    lane = roads.lanes[lane_index]
    points = roads.points
    nearest = -1
    least_square = _ON_LANE_M**2
    for index in range(lane["first"], lane["last"] + 1):
        square = (points[index, 0] - car["x"]) ** 2 + (points[index, 1] - car["y"]) ** 2
        if square < least_square and math.cos(points[index, 2] - car["yaw"]) > _ALONG_LANE_COSINE:
            nearest = index
            least_square = square
    if nearest < 0:
        return math.inf
    return (nearest - lane["first"]) / (lane["last"] - lane["first"]) * lane["length"]


@helper
def _along_way_m(roads: Roads, way: int, car: np.void) -> float:
    """Return how far along a way through a junction a car is.

    That is negative for a car that is still heading for the way, and infinite for one that has nothing to do with it.
    """
    entry = roads.points[roads.lanes[way]["first"]]
    ahead, right = to_local(car["x"], car["y"], entry[0], entry[1], entry[2])
    if ahead >= 0:
        return _along_lane_m(roads, way, car) if ahead < roads.lanes[way]["length"] + 2 else math.inf
    if abs(right) < _ON_LANE_M and math.cos(car["yaw"] - entry[2]) > _ALONG_LANE_COSINE:
        return ahead
    # It may still be on the street that leads there, if that bends.
    street = roads.lanes[way]["approach"]
    if street >= 0 and abs(right) < -ahead < 25:
        return _along_lane_m(roads, street, car) - roads.lanes[street]["length"]
    return math.inf


@helper
def _claims_way(roads: Roads, lights: np.ndarray, way: int, along_m: float, car: np.void) -> bool:
    """Say whether a car that is `along_m` along a way through a junction has entered it, or is about to."""
    if along_m > -car["half_length"]:
        return True
    speed = car["speed"]
    light = roads.lanes[roads.lanes[way]["approach"]]["light"]
    can_stop = hard_stop_m(speed) < -along_m - car["half_length"]
    waits_for_light = light >= 0 and lights[light] == RED and can_stop
    is_close = -along_m < speed**2 / (2 * _COMFORTABLE_BRAKING) + speed + 4
    return speed > 1 and is_close and not waits_for_light


@helper
def conflict_m(roads: Roads, lights: np.ndarray, way: int, from_m: float, car: np.void) -> float:
    """Return how far along a way through a junction another car may first get in the way, from `from_m` on.

    That is infinite if it cannot. Nobody knows where the car will turn, so every way counts that it may be taking.
    """
    first_m = math.inf
    for their_way in range(len(roads.lanes)):
        meets_from_m = roads.conflicts[way, their_way, 0]
        ways_meet = roads.conflicts[way, their_way, 1] >= 0
        if not ways_meet or not from_m <= meets_from_m < first_m:
            continue
        if car["speed"] > _FASTEST_TURN_MPS and roads.lanes[their_way]["turn"] != STRAIGHT:
            continue
        along_m = _along_way_m(roads, their_way, car)
        has_cleared = along_m >= roads.conflicts[their_way, way, 1] + car["half_length"]
        if not has_cleared and _claims_way(roads, lights, their_way, along_m, car):
            first_m = meets_from_m
    return first_m
