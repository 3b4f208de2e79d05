"""Plane geometry in CARLA's coordinates: x east, y south, so a positive turn is to the right. Angles are radians."""

import math

import numpy as np

from coach_ext.driving.compiled import helper


@helper
def to_local(x: float, y: float, origin_x: float, origin_y: float, yaw: float) -> tuple[float, float]:
    """(ahead, to the right) of a point, seen from a pose."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    return (x - origin_x) * cos + (y - origin_y) * sin, (y - origin_y) * cos - (x - origin_x) * sin


@helper
def distance_to_box(x: float, y: float, box: np.void) -> float:
    """From a point to a record with x, y, yaw, half_length and half_width. 0 inside."""
    ahead, right = to_local(x, y, box["x"], box["y"], box["yaw"])
    return math.hypot(max(abs(ahead) - box["half_length"], 0.0), max(abs(right) - box["half_width"], 0.0))


@helper
def overlap(first: np.void, second: np.void) -> float:
    """How deep two boxes reach into each other, by the separating-axis test. Not positive when they are apart."""
    ahead, right = to_local(second["x"], second["y"], first["x"], first["y"], first["yaw"])
    turn = second["yaw"] - first["yaw"]
    signed_cos, signed_sin = math.cos(turn), math.sin(turn)
    cos, sin = abs(signed_cos), abs(signed_sin)
    length, width = first["half_length"], first["half_width"]
    other_length, other_width = second["half_length"], second["half_width"]
    return min(
        length + other_length * cos + other_width * sin - abs(ahead),
        width + other_length * sin + other_width * cos - abs(right),
        other_length + length * cos + width * sin - abs(ahead * signed_cos + right * signed_sin),
        other_width + length * sin + width * cos - abs(right * signed_cos - ahead * signed_sin),
    )


@helper
def sample(grid: np.ndarray, corner: np.ndarray, cell_m: float, x: float, y: float) -> float:
    """Interpolate a (rows, columns) map whose first value lies at `corner`. Beyond the map, its edge continues."""
    column = min(max((x - corner[0]) / cell_m, 0.0), grid.shape[1] - 1.001)
    row = min(max((y - corner[1]) / cell_m, 0.0), grid.shape[0] - 1.001)
    i, j = int(row), int(column)
    upper = grid[i, j] * (j + 1 - column) + grid[i, j + 1] * (column - j)
    lower = grid[i + 1, j] * (j + 1 - column) + grid[i + 1, j + 1] * (column - j)
    return upper + (lower - upper) * (row - i)
