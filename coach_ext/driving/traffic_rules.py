"""The rules of the road that the expert and the simulator's traffic share."""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import distance_to_box, to_local
from coach_ext.driving.world import GREEN, HALF_WIDTH_M, YELLOW

LOOK_AHEAD_M = 20.0
TURN_SPEED_MPS = 4.5
_COMFORTABLE_BRAKING = 2.5
_HARD_BRAKING = 4.5
_SIDE_MARGIN_M = 0.5
_WALKER_FORECAST_S = 2.0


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
