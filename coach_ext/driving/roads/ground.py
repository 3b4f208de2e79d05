"""A town's surface as smooth maps. Distances interpolate exactly along straight edges, so coarse cells stay sharp."""

import functools
import itertools
from typing import NamedTuple

import contourpy
import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.road_shapes import Grid, edge_distances, lane_lines
from coach_ext.driving.roads.town import Town

CELL_M = 0.5
PAVEMENT_WIDTH_M = 4.0
#: The channels of `Ground.surface`.
EDGE, LINE_OFFSET, ALONG, PATCHES = range(4)
#: The LINE_OFFSET of a place with no line near it.
NO_LINE = 50.0

#: The maps reach this far beyond the outermost lanes.
_MARGIN_M = 45.0
#: A large town is painted in square tiles, each with a border. No distance is known beyond that border's width.
_TILE_CELLS = 500
_BORDER_CELLS = 44
_FARTHEST_EDGE_M = _BORDER_CELLS * CELL_M
_PATCH_CELLS = 9
#: Cells know their nearest line up to this far outside the road.
_LINES_KNOWN_M = PAVEMENT_WIDTH_M + 1
#: A cell that is this far ahead of or behind the nearest point of a line is beyond the line's end.
_BEYOND_LINE_M = 1
#: An outline of fewer points is a speck, and is left out.
_FEWEST_OUTLINE_POINTS = 5
#: A pole stands at least this far outside the road, and at most so many cells from where the map has it.
_POLE_CLEARANCE_M = 0.6
_POLE_SEARCH_CELLS = 60


class Ground(NamedTuple):
    """Maps of (rows, columns) cells. Columns run along x, and rows along y."""

    #: The x and y of the first cell.
    corner: np.ndarray
    #: It has four channels:
    #: EDGE is the metres outside the road's edge, which are negative on the road.
    #: LINE_OFFSET is the metres to the right of the nearest lane line.
    #: ALONG is the metres along that line.
    #: PATCHES is smooth noise of deviation 1, for stains and puddles.
    surface: np.ndarray
    #: The heading of the lane at each cell. It is NaN in junctions and off the road.
    flow: np.ndarray
    #: The Marking of the nearest lane line.
    markings: np.ndarray


def build_ground(town: Town, level: int = 0) -> Ground:
    """Return a town's ground, which is built once and shared.

    The ground is flat, so that of level -1 or 1 lacks the other level's road at each overpass. Level 0 has all roads.
    """
    return _ground_of_level(town, level) if level else _whole_ground(town)


def smooth_noise(random: np.random.Generator, rows: int, columns: int, feature_cells: float) -> np.ndarray:
    """Return (rows, columns) noise of deviation 1 that tiles. It has features of about this size, and finer detail."""
    cycles_per_cell = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns))
    cycles_per_feature = cycles_per_cell * feature_cells
    white_spectrum = np.fft.rfft2(random.normal(size=(rows, columns)))
    noise = np.fft.irfft2(white_spectrum / (1 + cycles_per_feature**3), (rows, columns))
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def edge_distance_at(ground: Ground, places: np.ndarray) -> np.ndarray:
    """Return how many metres each of (..., 2) places is outside the road, as its nearest cell has it."""
    row_count, column_count = ground.flow.shape
    cells = np.rint((places - ground.corner) / CELL_M).astype(int)
    rows = cells[..., 1].clip(0, row_count - 1)
    columns = cells[..., 0].clip(0, column_count - 1)
    return ground.surface[rows, columns, EDGE]


def outlines(ground: Ground, offset_m: float, spacing_m: float) -> list[np.ndarray]:
    """Return the closed loops that run `offset_m` outside the road, with the road on their left.

    Each is (points, 3) of x, y and heading, and does not repeat its first point.
    """
    loops = []
    for cells in contourpy.contour_generator(z=ground.surface[..., EDGE]).lines(offset_m):
        line = polylines.resample(np.asarray(cells) * CELL_M + ground.corner, spacing_m)
        if len(line) < _FEWEST_OUTLINE_POINTS:
            continue
        loop = polylines.with_headings(line)[:-1]
        one_metre_right = loop[:, :2] + polylines.rightward(loop[:, 2])
        is_road_on_right = np.mean(edge_distance_at(ground, one_metre_right)) < offset_m
        if is_road_on_right:
            loop = loop[::-1] + np.array([0, 0, np.pi])
        loops.append(loop)
    return loops


def nearest_off_road(ground: Ground, place: np.ndarray) -> np.ndarray:
    """Return the nearest x and y to a place at which a pole may stand. Both are NaN if there is none within 30 m."""
    steps = slice(-_POLE_SEARCH_CELLS, _POLE_SEARCH_CELLS + 1)
    offsets = np.mgrid[steps, steps].reshape(2, -1).T * CELL_M
    is_off_road = edge_distance_at(ground, place + offsets) > _POLE_CLEARANCE_M
    if not is_off_road.any():
        return np.full(2, np.nan)
    distances_m = np.where(is_off_road, np.hypot(*offsets.T), np.inf)
    return np.asarray(place + offsets[distances_m.argmin()])


@functools.cache
def _whole_ground(town: Town) -> Ground:
    ground = _bare_ground(town)
    all_points = np.ones(len(town.points), bool)
    _Painter(town, is_shown=all_points).paint_near(ground, town.points[:, :2])
    return ground


@functools.cache
def _ground_of_level(town: Town, level: int) -> Ground:
    """Return a copy of the whole ground in which the overpasses are painted anew, without the other level's road."""
    ground = Ground(*(values.copy() for values in _whole_ground(town)))
    is_hidden = town.roads.overpass_levels == -level
    _Painter(town, is_shown=~is_hidden).paint_near(ground, town.points[is_hidden, :2])
    return ground


def _bare_ground(town: Town) -> Ground:
    """Return a ground that is large enough for a town, but has no roads yet."""
    corner = np.floor(town.points[:, :2].min(axis=0) - _MARGIN_M)
    far_corner = town.points[:, :2].max(axis=0) + _MARGIN_M
    columns, rows = np.ceil((far_corner - corner) / CELL_M).astype(int)
    surface = np.zeros((rows, columns, 4), np.float32)
    surface[..., EDGE] = _FARTHEST_EDGE_M
    surface[..., LINE_OFFSET] = NO_LINE
    surface[..., PATCHES] = smooth_noise(np.random.default_rng(0), rows, columns, _PATCH_CELLS)
    flow = np.full((rows, columns), np.nan, np.float32)
    markings = np.zeros((rows, columns), np.uint8)
    return Ground(corner, surface, flow, markings)


def _tiles_of(ground: Ground) -> list[Ground]:
    """Return the tiles of a ground. Their maps are views, so painting a tile paints the ground."""
    rows, columns = ground.flow.shape
    tiles = []
    for top, left in itertools.product(range(0, rows, _TILE_CELLS), range(0, columns, _TILE_CELLS)):
        corner = ground.corner + CELL_M * np.array([left, top])
        cells = np.s_[top : top + _TILE_CELLS, left : left + _TILE_CELLS]
        tiles.append(Ground(corner, ground.surface[cells], ground.flow[cells], ground.markings[cells]))
    return tiles


def _places_of(ground: Ground, is_chosen: np.ndarray) -> np.ndarray:
    """Return (n, 2) of x and y for the cells that a (rows, columns) mask chooses."""
    columns_and_rows = np.argwhere(is_chosen)[:, ::-1]
    return columns_and_rows * CELL_M + ground.corner


class _Painter:
    """Paints on a ground the roads of those points of a town that a mask shows."""

    def __init__(self, town: Town, is_shown: np.ndarray) -> None:
        self._town = town
        self._is_shown = is_shown
        self._shown_points = np.flatnonzero(is_shown)
        self._point_tree = KDTree(town.points[self._shown_points, :2])
        self._lines = lane_lines(town, is_shown)
        self._line_tree = KDTree(self._lines.places)

    def paint_near(self, ground: Ground, places: np.ndarray) -> None:
        """Paint each tile on which a road at one of these (n, 2) places has a bearing."""
        half_tile_m = _TILE_CELLS * CELL_M / 2
        reach_m = half_tile_m + 2 * _FARTHEST_EDGE_M
        for tile in _tiles_of(ground):
            from_centre_m = np.abs(places - tile.corner - half_tile_m).max(axis=1)
            if (from_centre_m < reach_m).any():
                self._paint_edges(tile)  # It comes first, as the other two read the edges.
                self._paint_flow(tile)
                self._paint_lines(tile)

    def _paint_edges(self, tile: Ground) -> None:
        rows, columns = tile.flow.shape
        with_border = Grid(
            corner=tile.corner - _BORDER_CELLS * CELL_M,
            rows=rows + 2 * _BORDER_CELLS,
            columns=columns + 2 * _BORDER_CELLS,
            cell_m=CELL_M,
        )
        distances_m = edge_distances(self._town, self._is_shown, with_border)
        inner = slice(_BORDER_CELLS, -_BORDER_CELLS)
        tile.surface[..., EDGE] = distances_m[inner, inner].clip(max=_FARTHEST_EDGE_M)

    def _paint_flow(self, tile: Ground) -> None:
        is_on_road = tile.surface[..., EDGE] < CELL_M
        _, nearest = self._point_tree.query(_places_of(tile, is_on_road))
        points = self._shown_points[nearest]
        tile.flow[:] = np.nan
        tile.flow[is_on_road] = np.where(self._town.is_on_street[points], self._town.points[points, 2], np.nan)

    def _paint_lines(self, tile: Ground) -> None:
        lines = self._lines
        is_near_road = tile.surface[..., EDGE] < _LINES_KNOWN_M
        places = _places_of(tile, is_near_road)
        _, nearest = self._line_tree.query(places)
        ahead_m, right_m = polylines.ahead_and_right(places - lines.places[nearest], lines.yaws[nearest])
        tile.surface[is_near_road, LINE_OFFSET] = np.where(np.abs(ahead_m) < _BEYOND_LINE_M, right_m, NO_LINE)
        tile.surface[is_near_road, ALONG] = lines.along_m[nearest] + ahead_m
        tile.markings[is_near_road] = lines.markings[nearest]
