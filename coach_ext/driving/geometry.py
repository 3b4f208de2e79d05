"""Plane geometry in CARLA's coordinates: x east, y south, so a positive turn is to the right. Angles are radians.

A box is a record with the fields x, y, yaw, half_length and half_width, such as an ACTOR.
"""

import math

import numpy as np

from coach_ext.driving.compiled import helper

#: A place is kept this many cells before a map's end, so that a next row and a next column exist to blend with.
_END_MARGIN_CELLS = 1.001


@helper
def to_local(x: float, y: float, origin_x: float, origin_y: float, yaw: float) -> tuple[float, float]:
    """Return how far a point is ahead of a pose, and how far to its right."""
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    ahead_m = (x - origin_x) * cos + (y - origin_y) * sin
    right_m = (y - origin_y) * cos - (x - origin_x) * sin
    return ahead_m, right_m


@helper
def distance_to_box(x: float, y: float, box: np.void) -> float:
    """Return the distance from a point to a box. It is 0 inside the box."""
    ahead_m, right_m = to_local(x, y, box["x"], box["y"], box["yaw"])
    beyond_end_m = max(abs(ahead_m) - box["half_length"], 0.0)
    beyond_side_m = max(abs(right_m) - box["half_width"], 0.0)
    return math.hypot(beyond_end_m, beyond_side_m)


@helper
def are_near(first: np.void, second: np.void) -> bool:
    """Say whether two boxes may overlap. It is much cheaper than `overlap`."""
    reach_m = first["half_length"] + first["half_width"] + second["half_length"] + second["half_width"]
    return abs(first["x"] - second["x"]) < reach_m and abs(first["y"] - second["y"]) < reach_m


@helper
def overlap(first: np.void, second: np.void) -> float:
    """Return how many metres two boxes reach into each other. It is not above 0 when they are apart.

    This is the separating-axis test: the depth is the least by which their shadows overlap on any of their four axes.
    """
    ahead_m, right_m = to_local(second["x"], second["y"], first["x"], first["y"], first["yaw"])
    turn = second["yaw"] - first["yaw"]
    signed_cos = math.cos(turn)
    signed_sin = math.sin(turn)
    cos = abs(signed_cos)
    sin = abs(signed_sin)
    first_half_length = first["half_length"]
    first_half_width = first["half_width"]
    second_half_length = second["half_length"]
    second_half_width = second["half_width"]

    along_first_m = first_half_length + second_half_length * cos + second_half_width * sin - abs(ahead_m)
    across_first_m = first_half_width + second_half_length * sin + second_half_width * cos - abs(right_m)
    apart_along_second_m = abs(ahead_m * signed_cos + right_m * signed_sin)
    along_second_m = second_half_length + first_half_length * cos + first_half_width * sin - apart_along_second_m
    apart_across_second_m = abs(right_m * signed_cos - ahead_m * signed_sin)
    across_second_m = second_half_width + first_half_length * sin + first_half_width * cos - apart_across_second_m
    return min(along_first_m, across_first_m, along_second_m, across_second_m)


@helper
def sample(grid: np.ndarray, corner: np.ndarray, cell_m: float, x: float, y: float) -> float:
    """Interpolate a (rows, columns) map whose first value lies at `corner`. Beyond the map, its edge continues."""
    column = min(max((x - corner[0]) / cell_m, 0.0), grid.shape[1] - _END_MARGIN_CELLS)
    row = min(max((y - corner[1]) / cell_m, 0.0), grid.shape[0] - _END_MARGIN_CELLS)
    top = int(row)
    left = int(column)
    upper = grid[top, left] * (left + 1 - column) + grid[top, left + 1] * (column - left)
    lower = grid[top + 1, left] * (left + 1 - column) + grid[top + 1, left + 1] * (column - left)
    return upper + (lower - upper) * (row - top)
