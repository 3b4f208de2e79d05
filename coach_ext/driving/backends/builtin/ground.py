"""A town's surface as smooth maps. Distances interpolate exactly along straight edges, so coarse cells stay sharp."""

import functools
from typing import NamedTuple

import contourpy
import cv2
import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.town import Town

CELL_M = 0.5
PAVEMENT_WIDTH_M = 4.0
#: The channels of `Ground.surface`.
EDGE, LINE_OFFSET, ALONG, PATCHES = range(4)
#: The LINE_OFFSET of a place with no line near it.
NO_LINE = 50.0

_MARGIN_M = 45.0
_SHOULDER_M = 0.3
_FINE_CELLS = 4


class Ground(NamedTuple):
    """Maps of (rows, columns) whose first cell lies at `corner`.

    `surface` has four channels: metres outside the road's edge (negative on the road); metres to the right of the
    nearest lane line; metres along that line; and smooth noise of deviation 1, for stains and puddles.
    `flow` is the heading of the lane at each cell, or NaN in junctions and off the road.
    """

    corner: np.ndarray
    surface: np.ndarray
    flow: np.ndarray


def smooth_noise(random: np.random.Generator, rows: int, columns: int, feature_cells: float) -> np.ndarray:
    """Noise of deviation 1 that tiles, with features of about the given size and finer detail on them."""
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) * feature_cells
    noise = np.fft.irfft2(np.fft.rfft2(random.normal(size=(rows, columns))) / (1 + frequency**3), (rows, columns))
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


@functools.cache
def build_ground(town: Town) -> Ground:
    corner = np.floor(town.points[:, :2].min(axis=0) - _MARGIN_M)
    columns, rows = np.ceil((town.points[:, :2].max(axis=0) + _MARGIN_M - corner) / CELL_M).astype(int)
    surface = np.zeros((rows, columns, 4), np.float32)
    surface[..., EDGE] = _edge_distance(town, corner, rows, columns)
    surface[..., LINE_OFFSET] = NO_LINE
    surface[..., PATCHES] = smooth_noise(np.random.default_rng(0), rows, columns, 9)

    near = surface[..., EDGE] < PAVEMENT_WIDTH_M + 1
    places = np.argwhere(near)[:, ::-1] * CELL_M + corner
    nearest = KDTree(town.points[:, :2]).query(places)[1]
    on_street = town.lanes["junction"][town.lane_of_point[nearest]] < 0
    flow = np.full((rows, columns), np.nan, np.float32)
    flow[near] = np.where(on_street & (surface[near, EDGE] < CELL_M), town.points[nearest, 2], np.nan)

    lines = _lane_lines(town)
    x, y, yaw, along_m = lines[KDTree(lines[:, :2]).query(places)[1]].T
    ahead = (places[:, 0] - x) * np.cos(yaw) + (places[:, 1] - y) * np.sin(yaw)
    right = (places[:, 1] - y) * np.cos(yaw) - (places[:, 0] - x) * np.sin(yaw)
    surface[near, LINE_OFFSET] = np.where(np.abs(ahead) < 1, right, NO_LINE)
    surface[near, ALONG] = along_m + ahead
    return Ground(corner, surface, flow)


def edge_distance_at(ground: Ground, places: np.ndarray) -> np.ndarray:
    """Metres outside the road for (..., 2) places, to the nearest cell."""
    cells = np.rint((places - ground.corner) / CELL_M).astype(int)
    rows, columns = ground.flow.shape
    return ground.surface[cells[..., 1].clip(0, rows - 1), cells[..., 0].clip(0, columns - 1), EDGE]


def outlines(ground: Ground, offset_m: float, spacing_m: float) -> list[np.ndarray]:
    """Closed loops at a distance outside the road, as (points, 3) of x, y and heading, with the road on their left."""
    loops = []
    for cells in contourpy.contour_generator(z=ground.surface[..., EDGE]).lines(offset_m):
        line = polylines.resample(np.asarray(cells) * CELL_M + ground.corner, spacing_m)
        if len(line) > 4:
            loops.append(np.column_stack([line, polylines.headings(line)])[:-1])
    for loop in loops:
        if np.mean(edge_distance_at(ground, loop[:, :2] + polylines.rightward(loop[:, 2]))) < offset_m:
            loop[:] = loop[::-1] + np.array([0, 0, np.pi])
    return loops


def _edge_distance(town: Town, corner: np.ndarray, rows: int, columns: int) -> np.ndarray:
    fine_m = CELL_M / _FINE_CELLS
    road = np.zeros((rows * _FINE_CELLS, columns * _FINE_CELLS), np.uint8)
    for index, lane in enumerate(town.lanes):
        line = town.line(index)
        side = polylines.rightward(line[:, 2]) * (lane["width"] / 2 + _SHOULDER_M - fine_m / 2)
        outline = np.concatenate([line[:, :2] + side, (line[:, :2] - side)[::-1]])
        cv2.fillPoly(road, [np.rint((outline - corner) / fine_m * 16).astype(np.int32)], 1, shift=4)
    # Closing fills the slivers that turning lanes leave between them.
    road = cv2.morphologyEx(road, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    distance = cv2.distanceTransform(1 - road, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    distance -= cv2.distanceTransform(road, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) - (road - np.float32(0.5))
    return cv2.GaussianBlur(distance, (9, 9), 2)[::_FINE_CELLS, ::_FINE_CELLS] * fine_m


def _lane_lines(town: Town) -> np.ndarray:
    """(points, 4) of x, y, heading and distance along the left border of each street, shared borders once."""
    lines: list[np.ndarray] = []
    for index in np.flatnonzero(town.lanes["junction"] < 0).tolist():
        lane, centre = town.lanes[index], town.line(index)
        border = centre[:, :2] - polylines.rightward(centre[:, 2]) * lane["width"] / 2
        middle = border[len(border) // 2]
        if all(np.hypot(*(line[:, :2] - middle).T).min() > 1 for line in lines):
            along_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(border, axis=0).T))])
            lines.append(np.column_stack([border, centre[:, 2], along_m]))
    return np.concatenate(lines)
