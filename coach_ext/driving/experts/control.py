"""How an expert follows its path: the steering, the speed that bends and obstacles allow, and the pedals.

In each function, `points` is the path as (n, 3) of x, y and heading, and `index` is the point nearest to the car.
"""

import math

import numpy as np

from coach_ext.core.driving_spaces import ROUTE_SPACING_M
from coach_ext.driving.car import CarModel
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.traffic_rules import LOOK_AHEAD_M, TURN_SPEED_MPS, speed_to_stop_in

LOOK_AHEAD_POINTS = int(LOOK_AHEAD_M / POINT_SPACING_M)
_FULL_LOCK_CURVATURE = CarModel().full_lock_curvature_per_m
#: The path bends where its heading changes so much within this many points that the cosine is below this.
_BEND_POINTS = 8
_BEND_COSINE = 0.98
#: With less room than this, the car brakes fully.
_LEAST_ROOM_M = 0.5
_MOST_THROTTLE = 0.85


@helper
def point_on(points: np.ndarray, index: int) -> tuple[float, float]:
    """Return the x and y of a path's point. Past its end, the path runs straight on."""
    last = min(index, len(points) - 1)
    beyond_m = (index - last) * POINT_SPACING_M
    yaw = points[last, 2]
    return points[last, 0] + beyond_m * math.cos(yaw), points[last, 1] + beyond_m * math.sin(yaw)


@helper
def lead_m(points: np.ndarray, index: int, car: np.void) -> float:
    """Return how far the car is past its nearest point. Distances that count from the car itself change smoothly."""
    ahead, _ = to_local(car["x"], car["y"], points[index, 0], points[index, 1], points[index, 2])
    return ahead


@helper
def _steer(points: np.ndarray, index: int, car: np.void) -> float:
    """Return the steering of pure pursuit, from -1 to 1."""
    aim_m = 3.0 + 0.3 * car["speed"]
    x, y = point_on(points, index + int(aim_m / POINT_SPACING_M))
    ahead, right = to_local(x, y, car["x"], car["y"], car["yaw"])
    if ahead < 0:
        return math.copysign(1.0, right)
    curvature = 2 * right / (ahead**2 + right**2)
    return min(max(curvature / _FULL_LOCK_CURVATURE, -1.0), 1.0)


@helper
def _speed_for_bends(points: np.ndarray, index: int) -> float:
    """Return the speed from which the car slows gently to the turning speed by the next bend, or infinity."""
    for ahead in range(index, min(index + LOOK_AHEAD_POINTS, len(points) - _BEND_POINTS), 2):
        if math.cos(points[ahead + _BEND_POINTS, 2] - points[ahead, 2]) < _BEND_COSINE:
            return math.sqrt(TURN_SPEED_MPS**2 + 3.0 * (ahead - index) * POINT_SPACING_M)
    return math.inf


@kernel
def control(
    points: np.ndarray, index: int, car: np.void, room_m: float, cruise_mps: float
) -> tuple[float, float, float, float]:
    """Return steer, throttle, brake and the speed that they aim at, for a car that must stand after `room_m`."""
    steer = _steer(points, index, car)
    if room_m < _LEAST_ROOM_M:
        return steer, 0.0, 1.0, 0.0
    target = min(cruise_mps, _speed_for_bends(points, index), speed_to_stop_in(min(room_m, 100.0)))
    shortfall = target - car["speed"]
    holding_throttle = 0.2 + 0.058 * target
    throttle = min(max(holding_throttle + 0.3 * shortfall, 0.0), _MOST_THROTTLE)
    brake = min(max(-0.4 * shortfall - 0.5, 0.0), 1.0) if throttle == 0 else 0.0
    return steer, throttle, brake, target


@kernel
def fill_route_ahead(points: np.ndarray, index: int, car: np.void, route: np.ndarray) -> None:
    """Fill (n, 2) `route` with evenly spaced points of the path, in metres ahead of the car and to its right."""
    lead_points = lead_m(points, index, car) / POINT_SPACING_M
    for row in range(len(route)):
        position = max(index + lead_points + (row + 1) * ROUTE_SPACING_M / POINT_SPACING_M, 0.0)
        before_x, before_y = point_on(points, int(position))
        after_x, after_y = point_on(points, int(position) + 1)
        share = position % 1
        x = before_x + share * (after_x - before_x)
        y = before_y + share * (after_y - before_y)
        route[row, 0], route[row, 1] = to_local(x, y, car["x"], car["y"], car["yaw"])
