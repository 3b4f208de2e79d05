"""A town's surface as smooth maps. Distances interpolate exactly along straight edges, so coarse cells stay sharp."""

import functools
import itertools
from typing import NamedTuple

import contourpy
import cv2
import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import Marking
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
#: A large town is painted in tiles, each with a border. No distance is known beyond that border's width.
_TILE_CELLS, _BORDER_CELLS = 500, 44


class Ground(NamedTuple):
    """Maps of (rows, columns) whose first cell lies at `corner`.

    `surface` has four channels: metres outside the road's edge (negative on the road); metres to the right of the
    nearest lane line; metres along that line; and smooth noise of deviation 1, for stains and puddles.
    `flow` is the heading of the lane at each cell, or NaN in junctions and off the road. `markings` is the nearest
    line's Marking.
    """

    corner: np.ndarray
    surface: np.ndarray
    flow: np.ndarray
    markings: np.ndarray


def smooth_noise(random: np.random.Generator, rows: int, columns: int, feature_cells: float) -> np.ndarray:
    """Noise of deviation 1 that tiles, with features of about the given size and finer detail on them."""
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) * feature_cells
    noise = np.fft.irfft2(np.fft.rfft2(random.normal(size=(rows, columns))) / (1 + frequency**3), (rows, columns))
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def build_ground(town: Town, level: int = 0) -> Ground:
    """The ground is flat, so that of level -1 or 1 lacks the other's road at each overpass. Level 0 has all roads."""
    return _ground(town, level)


@functools.cache
def _ground(town: Town, level: int) -> Ground:
    if level:
        ground = Ground(*(values.copy() for values in build_ground(town)))
        hidden = town.roads.overpass_levels == -level
        _paint(ground, town, ~hidden, town.points[hidden, :2])
        return ground
    corner = np.floor(town.points[:, :2].min(axis=0) - _MARGIN_M)
    columns, rows = np.ceil((town.points[:, :2].max(axis=0) + _MARGIN_M - corner) / CELL_M).astype(int)
    surface, flow = np.zeros((rows, columns, 4), np.float32), np.full((rows, columns), np.nan, np.float32)
    surface[..., EDGE], surface[..., LINE_OFFSET] = _BORDER_CELLS * CELL_M, NO_LINE
    surface[..., PATCHES] = smooth_noise(np.random.default_rng(0), rows, columns, 9)
    ground = Ground(corner, surface, flow, np.zeros((rows, columns), np.uint8))
    _paint(ground, town, np.ones(len(town.points), bool), town.points[:, :2])
    return ground


def _paint(ground: Ground, town: Town, shown: np.ndarray, changed: np.ndarray) -> None:
    """The roads of the points that are `shown`, in each tile that is near one of the `changed` places."""
    (rows, columns), lines, points = ground.flow.shape, _lane_lines(town, shown), np.flatnonzero(shown)
    line_tree, point_tree = KDTree(lines[:, :2]), KDTree(town.points[points, :2])
    size, border = _TILE_CELLS, _BORDER_CELLS
    for top, left in itertools.product(range(0, rows, size), range(0, columns, size)):
        corner = ground.corner + CELL_M * np.array([left, top])
        if not (np.abs(changed - corner - size * CELL_M / 2).max(axis=1) < (size / 2 + 2 * border) * CELL_M).any():
            continue
        surface, flow, markings = (values[top : top + size, left : left + size] for values in ground[1:])
        edge = _edge_distance(town, shown, corner - border * CELL_M, *np.add(flow.shape, 2 * border))
        surface[..., EDGE] = edge[border:-border, border:-border].clip(max=border * CELL_M)
        on_road, flow[:] = surface[..., EDGE] < CELL_M, np.nan
        nearest = points[point_tree.query(np.argwhere(on_road)[:, ::-1] * CELL_M + corner)[1]]
        flow[on_road] = np.where(
            town.lanes["junction"][town.lane_of_point[nearest]] < 0, town.points[nearest, 2], np.nan
        )

        near = surface[..., EDGE] < PAVEMENT_WIDTH_M + 1
        places = np.argwhere(near)[:, ::-1] * CELL_M + corner
        x, y, yaw, along_m, markings[near] = lines[line_tree.query(places)[1]].T
        ahead = (places[:, 0] - x) * np.cos(yaw) + (places[:, 1] - y) * np.sin(yaw)
        right = (places[:, 1] - y) * np.cos(yaw) - (places[:, 0] - x) * np.sin(yaw)
        surface[near, LINE_OFFSET] = np.where(np.abs(ahead) < 1, right, NO_LINE)
        surface[near, ALONG] = along_m + ahead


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


def nearest_off_road(ground: Ground, place: np.ndarray) -> np.ndarray:
    """The place itself if a pole may stand there, or else the nearest such. NaN if there is none within 30 m."""
    offsets = np.mgrid[-60:61, -60:61].reshape(2, -1).T * CELL_M
    costs = np.where(edge_distance_at(ground, place + offsets) > 0.6, np.hypot(*offsets.T), np.inf)
    return np.asarray(place + offsets[costs.argmin()] + (0 if np.isfinite(costs.min()) else np.nan))


def _edge_distance(town: Town, shown: np.ndarray, corner: np.ndarray, rows: int, columns: int) -> np.ndarray:
    fine_m = CELL_M / _FINE_CELLS
    road = np.zeros((rows * _FINE_CELLS, columns * _FINE_CELLS), np.uint8)
    reach_m = (
        town.lanes["width"][town.lane_of_point, None] / 2 + np.maximum(town.borders[:, 2:], _SHOULDER_M) - fine_m / 2
    )
    left, right = (
        town.points[:, :2] + polylines.rightward(town.points[:, 2]) * side[:, None] for side in (reach_m * [-1, 1]).T
    )
    for piece in np.split(np.arange(len(shown)), np.flatnonzero(np.diff(3 * town.lane_of_point + shown)) + 1):
        if shown[piece[0]]:
            outline = np.concatenate([right[piece], left[piece[::-1]]])
            cv2.fillPoly(road, [np.rint((outline - corner) / fine_m * 16).astype(np.int32)], 1, shift=4)
    # Closing fills the slivers that turning lanes leave between them.
    road = cv2.morphologyEx(road, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    mask = cv2.DIST_MASK_5  # Within 2%, and several times as fast.
    distance = cv2.distanceTransform(1 - road, cv2.DIST_L2, mask).clip(max=1e4)
    distance -= cv2.distanceTransform(road, cv2.DIST_L2, mask) - (road - np.float32(0.5))
    return cv2.GaussianBlur(distance, (9, 9), 2)[::_FINE_CELLS, ::_FINE_CELLS] * fine_m


def _lane_lines(town: Town, shown: np.ndarray) -> np.ndarray:
    """(points, 5) of x, y, heading, distance along and Marking of each painted border, shared borders once."""
    lines = [np.array([[-1e6, -1e6, 0, 0, Marking.DASHED_YELLOW]])]  # For a map without any.
    for lane, (column, side) in itertools.product(town.lanes, enumerate((-1, 1))):
        own = slice(lane["first"], lane["last"] + 1)
        border = town.points[own, :2] + side * polylines.rightward(town.points[own, 2]) * lane["width"] / 2
        line = np.column_stack([border, town.points[own, 2], polylines.distances(border), town.borders[own, column]])
        lines.append(line[shown[own] & (line[:, 4] != Marking.NONE)])
    points, owners = np.concatenate(lines), np.repeat(np.arange(len(lines)), list(map(len, lines)))
    pairs = KDTree(points[:, :2]).query_pairs(0.45, output_type="ndarray")
    return np.delete(points, pairs[owners[pairs[:, 0]] != owners[pairs[:, 1]], 1], axis=0)
