"""The outlines at which bodies collide, seen from above.

CARLA collides a vehicle at a hull round its bodywork, which does not reach the corners of its bounding box. So a
vehicle's outline is its box with rounded corners, and any other body's is its box.
"""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import overlap
from coach_ext.driving.world import VEHICLE

#: This is an estimate for a saloon's bumpers, since CARLA's hulls are not published apart from its server.
_CORNER_RADIUS_M = 0.4


@helper
def corner_radius_m(body: np.void) -> float:
    """Return the radius of the corners of a box that has a `kind`."""
    if body["kind"] != VEHICLE:
        return 0.0
    return min(_CORNER_RADIUS_M, body["half_width"], body["half_length"])


@helper
def _reach_along(box: np.void, radius_m: float, direction: float) -> float:
    turn = box["yaw"] - direction
    along_m = (box["half_length"] - radius_m) * abs(math.cos(turn))
    across_m = (box["half_width"] - radius_m) * abs(math.sin(turn))
    return along_m + across_m + radius_m


@helper
def way_out(first: np.void, first_radius_m: float, second: np.void, second_radius_m: float) -> tuple[float, float]:
    """Return the direction of the shortest move that takes one rounded box out of another, and its length.

    The length is not above 0 if they are apart. The directions tried are each box's axes and those halfway between.
    """
    best_direction = 0.0
    least_m = math.inf
    for yaw in (first["yaw"], second["yaw"]):
        for eighth in range(4):
            axis = yaw + eighth * math.pi / 4
            apart_m = (first["x"] - second["x"]) * math.cos(axis) + (first["y"] - second["y"]) * math.sin(axis)
            reach_m = _reach_along(first, first_radius_m, axis) + _reach_along(second, second_radius_m, axis)
            depth_m = reach_m - abs(apart_m)
            if depth_m < least_m:
                least_m = depth_m
                best_direction = axis if apart_m >= 0 else axis + math.pi
    return best_direction, least_m


@helper
def touch(first: np.void, second: np.void) -> bool:
    """Say whether the outlines of two boxes that have a `kind` reach into each other."""
    if overlap(first, second) <= 0:
        return False
    _, depth_m = way_out(first, corner_radius_m(first), second, corner_radius_m(second))
    return depth_m > 0
