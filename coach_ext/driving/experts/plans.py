"""A driver's plan as labels: points that are evenly spaced along its path, and waypoints that are evenly timed."""

import math

import numpy as np

from coach_ext.core.driving_spaces import ROUTE_SPACING_M, WAYPOINT_COUNT, WAYPOINT_INTERVAL_S
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.experts.control import lead_m, point_on
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.traffic_rules import speed_to_stop_in

#: In m/s²: how fast a plan's speed rises and falls at most.
_ACCELERATION = 3.0
_BRAKING = 6.0


@helper
def _planned_speed(speed: float, target_mps: float, room_m: float) -> float:
    """Return the speed one interval later, of a car that must stand after `room_m`."""
    wanted_mps = min(target_mps, speed_to_stop_in(min(room_m, 1000.0)))
    return min(max(wanted_mps, speed - _BRAKING * WAYPOINT_INTERVAL_S), speed + _ACCELERATION * WAYPOINT_INTERVAL_S)


@helper
def _fill_distances(speed: float, target_mps: float, halt_m: float, distances_m: np.ndarray) -> None:
    """Fill in how far a car gets by the time of each waypoint."""
    speed = max(speed, 0.0)
    along_m = 0.0
    for index in range(len(distances_m)):
        next_speed = _planned_speed(speed, target_mps, halt_m - along_m - speed * WAYPOINT_INTERVAL_S)
        along_m += (speed + next_speed) / 2 * WAYPOINT_INTERVAL_S
        distances_m[index] = along_m
        speed = next_speed


@helper
def _place_on_path(points: np.ndarray, index: int, car: np.void, ahead_m: float, place: np.ndarray) -> None:
    position = max(index + (lead_m(points, index, car) + ahead_m) / POINT_SPACING_M, 0.0)
    before_x, before_y = point_on(points, int(position))
    after_x, after_y = point_on(points, int(position) + 1)
    share = position % 1
    x = before_x + share * (after_x - before_x)
    y = before_y + share * (after_y - before_y)
    place[0], place[1] = to_local(x, y, car["x"], car["y"], car["yaw"])


@kernel
def fill_plan(
    points: np.ndarray,
    index: int,
    car: np.void,
    target_mps: float,
    halt_m: float,
    route: np.ndarray,
    waypoints: np.ndarray,
) -> None:
    """Fill (n, 2) `route` and `waypoints` with points of a path, in metres ahead of the car and to its right."""
    for row in range(len(route)):
        _place_on_path(points, index, car, (row + 1) * ROUTE_SPACING_M, route[row])
    _fill_distances(car["speed"], target_mps, halt_m, waypoints[:, 0])
    for waypoint in waypoints:
        _place_on_path(points, index, car, waypoint[0], waypoint)


def waypoints_along(route: np.ndarray, speed_mps: float, target_mps: float) -> np.ndarray:
    """Return the waypoints of a plan that is known only by its `route`. At both ends, that runs straight on."""
    distances_m = np.empty(WAYPOINT_COUNT)
    _fill_distances(speed_mps, target_mps, math.inf, distances_m)
    positions = distances_m / ROUTE_SPACING_M - 1
    before = positions.astype(int).clip(0, len(route) - 2)
    return np.asarray(route[before] + (positions - before)[:, None] * (route[before + 1] - route[before]))
