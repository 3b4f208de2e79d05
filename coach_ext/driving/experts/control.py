"""How an expert follows its path: the steering, the speed that bends and obstacles allow, and the pedals.

In each function, `points` is the path as (n, 3) of x, y and heading, and `index` is the point nearest to the car.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.core.cars import Tuning
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.traffic_rules import LOOK_AHEAD_M, speed_to_stop_in

#: A bend is measured by how the heading changes within so many points. Below this cosine it is a turn.
_BEND_POINTS = 8
_TURN_COSINE = 0.98
#: In m/s²: how hard a car may be pushed aside in a bend that is no turn, and how gently it slows down for either.
_SIDEWAYS_ACCELERATION = 3.0
_GENTLE_BRAKING = 1.5
#: The same two in a dash through a gap.
_DASHING_SIDEWAYS = 10.0
_DASHING_BRAKING = 4.0
#: With less room than this, the car brakes fully.
_LEAST_ROOM_M = 0.5
#: A dash at this speed is a full stop.
STOPPING_DASH_MPS = 0.01


class Pace(NamedTuple):
    """How fast an expert drives where nothing is in its way."""

    #: On a straight road it stays so far below the limit, and never exceeds `top_mps`.
    below_limit_mps: float
    top_mps: float
    turn_mps: float


@helper
def cruising_mps(pace: Pace, limit_mps: float) -> float:
    """Return the speed on a straight and empty road with this limit."""
    return min(limit_mps - pace.below_limit_mps, pace.top_mps)


@helper
def look_ahead_m(speed: float) -> float:
    """Return how far an expert looks for what it must stop for. In town that is always the same."""
    return max(LOOK_AHEAD_M, speed**2 / (2 * _GENTLE_BRAKING))


@helper
def point_on(points: np.ndarray, index: int) -> tuple[float, float]:
    """Return the x and y of a path's point. Past its end, the path runs straight on."""
    if index < len(points):
        return points[index, 0], points[index, 1]
    last = len(points) - 1
    beyond_m = (index - last) * POINT_SPACING_M
    yaw = points[last, 2]
    return points[last, 0] + beyond_m * math.cos(yaw), points[last, 1] + beyond_m * math.sin(yaw)


@helper
def lead_m(points: np.ndarray, index: int, car: np.void) -> float:
    """Return how far the car is past its nearest point. Distances that count from the car itself change smoothly."""
    ahead, _ = to_local(car["x"], car["y"], points[index, 0], points[index, 1], points[index, 2])
    return ahead


@helper
def _steer(tuning: Tuning, points: np.ndarray, index: int, car: np.void) -> float:
    """Return the steering of pure pursuit, from -1 to 1."""
    aim_m = tuning.look_ahead_m + tuning.look_ahead_s * max(car["speed"], 0.0)
    x, y = point_on(points, index + int(aim_m / POINT_SPACING_M))
    ahead, right = to_local(x, y, car["x"], car["y"], car["yaw"])
    if ahead < 0:
        return math.copysign(1.0, right)
    curvature = 2 * right / (ahead**2 + right**2)
    return min(max(curvature / tuning.full_lock_curvature_per_m, -1.0), 1.0)


@helper
def _speed_in_bend(points: np.ndarray, index: int, turn_mps: float) -> float:
    turn = abs(points[index + _BEND_POINTS, 2] - points[index, 2])
    if math.cos(turn) < _TURN_COSINE:
        return turn_mps
    return math.sqrt(_SIDEWAYS_ACCELERATION * _BEND_POINTS * POINT_SPACING_M / max(abs(math.sin(turn)), 1e-6))


@helper
def _speed_for_road(points: np.ndarray, index: int, limits_mps: np.ndarray, pace: Pace) -> float:
    """Return the highest speed from which the car slows gently for each bend and each lower limit ahead."""
    speed = cruising_mps(pace, limits_mps[index])
    end = index + int(look_ahead_m(speed) / POINT_SPACING_M)
    for ahead in range(index, min(end, len(points) - _BEND_POINTS), 2):
        there_mps = min(_speed_in_bend(points, ahead, pace.turn_mps), cruising_mps(pace, limits_mps[ahead]))
        speed = min(speed, math.sqrt(there_mps**2 + 2 * _GENTLE_BRAKING * (ahead - index) * POINT_SPACING_M))
    return speed


@helper
def _speed_in_dash(points: np.ndarray, index: int, dash_mps: float) -> float:
    speed = dash_mps
    for ahead in range(index, min(index + int(LOOK_AHEAD_M / POINT_SPACING_M), len(points) - _BEND_POINTS), 2):
        turn = max(abs(math.sin(points[ahead + _BEND_POINTS, 2] - points[ahead, 2])), 1e-6)
        there_squared = _DASHING_SIDEWAYS * _BEND_POINTS * POINT_SPACING_M / turn
        speed = min(speed, math.sqrt(there_squared + 2 * _DASHING_BRAKING * (ahead - index) * POINT_SPACING_M))
    return speed


@helper
def controls_for(
    tuning: Tuning,
    points: np.ndarray,
    index: int,
    car: np.void,
    room_m: float,
    limits_mps: np.ndarray,
    pace: Pace,
    dash_mps: float,
) -> tuple[float, float, float, float]:
    """Return steer, throttle, brake and the speed that they aim at, for a car that must stand after `room_m`.

    `limits_mps` has the speed limit at each point. A `dash_mps` above 0 takes the place of the pace, and is reached
    with all that the engine has.
    """
    steer = _steer(tuning, points, index, car)
    if room_m < _LEAST_ROOM_M or dash_mps == STOPPING_DASH_MPS:
        return steer, 0.0, 1.0, 0.0
    wanted = _speed_in_dash(points, index, dash_mps) if dash_mps else _speed_for_road(points, index, limits_mps, pace)
    target = min(wanted, speed_to_stop_in(min(room_m, 1000.0)))
    shortfall = target - car["speed"]
    holding_throttle = tuning.idle_throttle + tuning.throttle_per_mps * target
    most_throttle = 1.0 if dash_mps else tuning.most_throttle
    gain = 2 * tuning.throttle_gain if dash_mps else tuning.throttle_gain
    throttle = min(max(holding_throttle + gain * shortfall, 0.0), most_throttle)
    brake = min(max(tuning.brake_gain * (-shortfall - tuning.coasting_mps), 0.0), 1.0) if throttle == 0 else 0.0
    return steer, throttle, brake, target


control = kernel(controls_for)
