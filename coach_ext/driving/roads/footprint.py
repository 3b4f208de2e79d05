"""Measures how much of a car is off the road, and how much on a lane that runs the other way, and how high it is."""

import math

import numpy as np

from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.geometry import sample
from coach_ext.driving.roads.ground import CELL_M, EDGE, Ground
from coach_ext.driving.roads.land import land_of
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import FOOTPRINT

#: The car is sampled on a grid, with rows along its length.
_ROWS = 5
_COLUMNS = 4


@helper
def _cell_at(ground: Ground, x: float, y: float) -> tuple[int, int]:
    """Return the row and the column of the cell that is nearest to a place."""
    rows, columns = ground.flow.shape
    row = int((y - ground.corner[1]) / CELL_M + 0.5)
    column = int((x - ground.corner[0]) / CELL_M + 0.5)
    return min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)


@helper
def take_height(ground: Ground, actor: np.void) -> None:
    """Give an ACTOR the height of the road at its place. Far from any, it keeps the one that it has."""
    height_m = ground.heights_m[_cell_at(ground, actor["x"], actor["y"])]
    if not math.isnan(height_m):
        actor["z"] = height_m


@helper
def measure_footprint(ground: Ground, car: np.void, footprint: np.void) -> None:
    """Fill in the FOOTPRINT of an ACTOR."""
    cos = math.cos(car["yaw"])
    sin = math.sin(car["yaw"])
    offroad = 0
    other_lane = 0
    for row in range(_ROWS):
        for column in range(_COLUMNS):
            ahead = ((2 * row + 1) / _ROWS - 1) * car["half_length"]
            right = ((2 * column + 1) / _COLUMNS - 1) * car["half_width"]
            x = car["x"] + ahead * cos - right * sin
            y = car["y"] + ahead * sin + right * cos
            if sample(ground.surface[:, :, EDGE], ground.corner, CELL_M, x, y) > 0:
                offroad += 1
                continue
            cell_row, cell_column = _cell_at(ground, x, y)
            # A junction's flow is NaN, so no part of it is another lane.
            if math.cos(ground.flow[cell_row, cell_column] - car["yaw"]) < 0:
                other_lane += 1
    footprint["offroad"] = offroad / (_ROWS * _COLUMNS)
    footprint["other_lane"] = other_lane / (_ROWS * _COLUMNS)


@kernel
def _measure(ground: Ground, car: np.void, footprint: np.void) -> None:
    measure_footprint(ground, car, footprint)


def footprint_of(town: Town, car: np.void) -> np.void:
    """Return the FOOTPRINT of an ACTOR, for a backend that does not report one."""
    footprint: np.void = np.zeros(1, FOOTPRINT)[0]
    land = land_of(town)
    _measure(land.ground(land.window_at(car["x"], car["y"])), car, footprint)
    return footprint
