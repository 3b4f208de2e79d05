"""A town's surface as smooth maps. Distances interpolate exactly along straight edges, so coarse cells stay sharp."""

import functools
import io
import itertools
from typing import NamedTuple

import contourpy
import lz4.frame
import numpy as np
from scipy.spatial import KDTree

from coach_ext.core.user_state import cached_bytes
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.map_files import cache_of_map
from coach_ext.driving.roads.road_shapes import Grid, edge_distances, lane_lines, road_outlines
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
FARTHEST_EDGE_M = _BORDER_CELLS * CELL_M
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
    #: The height of the nearest lane, which is NaN far from any. Nothing is drawn at that height.
    heights_m: np.ndarray

    def covers(self, places: np.ndarray) -> np.ndarray:
        """Say for each of (..., 2) places whether it lies on this ground, which knows nothing of what is beyond."""
        far_corner = self.corner + CELL_M * np.array(self.flow.shape[::-1])
        return np.asarray(((self.corner <= places) & (places <= far_corner)).all(axis=-1))

    def part(self, top: int, left: int, size: int) -> "Ground":
        """Return a square of so many cells. Its maps are views, so painting it paints this ground."""
        cells = np.s_[top : top + size, left : left + size]
        corner = self.corner + CELL_M * np.array([left, top])
        return Ground(corner, *(values[cells] for values in self[1:]))


def build_ground(town: Town, level: int = 0) -> Ground:
    """Return the ground of a town that is small enough to have it in one piece. It is built once and shared.

    The ground is flat, so that of level -1 or 1 lacks the other level's road at each overpass. Level 0 has all roads.
    """
    return _kept_ground(town, level)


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
    """Return the lines that run `offset_m` outside the road, with the road on their left.

    Each is (points, 3) of x, y and heading. It is a loop without its last point, unless a road leaves the ground.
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
def _kept_ground(town: Town, level: int) -> Ground:
    def make() -> bytes:
        stored = io.BytesIO()
        ground = _ground_of_level(town, level) if level else _whole_ground(town)
        np.savez(stored, **ground._asdict())
        return bytes(lz4.frame.compress(stored.getbuffer()))

    return cached_bytes(cache_of_map(town.digest) / f"ground-{level}.npz.lz4", make, _decoded_ground)


def _decoded_ground(stored: bytes) -> Ground:
    try:
        content = lz4.frame.decompress(stored)
    except RuntimeError as error:
        raise ValueError("it is damaged") from error
    with np.load(io.BytesIO(content)) as arrays:
        return Ground(**arrays)


def _whole_ground(town: Town) -> Ground:
    corner = np.floor(town.points[:, :2].min(axis=0) - _MARGIN_M)
    far_corner = town.points[:, :2].max(axis=0) + _MARGIN_M
    columns, rows = np.ceil((far_corner - corner) / CELL_M).astype(int)
    ground = bare_ground(corner, rows, columns)
    all_points = np.ones(len(town.points), bool)
    Painter(town, is_shown=all_points).paint_near(ground, town.points[:, :2])
    return ground


def _ground_of_level(town: Town, level: int) -> Ground:
    """Return a copy of the whole ground in which the overpasses are painted anew, without the other level's road."""
    ground = Ground(*(values.copy() for values in build_ground(town)))
    is_hidden = town.roads.overpass_levels == -level
    Painter(town, is_shown=~is_hidden).paint_near(ground, town.points[is_hidden, :2])
    return ground


def bare_ground(corner: np.ndarray, rows: int, columns: int, noise_cells: int | None = None) -> Ground:
    """Return a ground that has no roads yet. Its patches repeat after `noise_cells`, if that is given."""
    surface = np.zeros((rows, columns, 4), np.float32)
    surface[..., EDGE] = FARTHEST_EDGE_M
    surface[..., LINE_OFFSET] = NO_LINE
    noise = smooth_noise(np.random.default_rng(0), noise_cells or rows, noise_cells or columns, _PATCH_CELLS)
    surface[..., PATCHES] = np.pad(noise, [(0, rows - noise.shape[0]), (0, columns - noise.shape[1])], mode="wrap")
    flow = np.full((rows, columns), np.nan, np.float32)
    markings = np.zeros((rows, columns), np.uint8)
    return Ground(corner, surface, flow, markings, heights_m=flow.copy())


def _tiles_of(ground: Ground) -> list[Ground]:
    rows, columns = ground.flow.shape
    corners = itertools.product(range(0, rows, _TILE_CELLS), range(0, columns, _TILE_CELLS))
    return [ground.part(top, left, _TILE_CELLS) for top, left in corners]


def _places_of(ground: Ground, is_chosen: np.ndarray) -> np.ndarray:
    """Return (n, 2) of x and y for the cells that a (rows, columns) mask chooses."""
    columns_and_rows = np.argwhere(is_chosen)[:, ::-1]
    return columns_and_rows * CELL_M + ground.corner


class Painter:
    """Paints on a ground the roads of those points of a town that a mask shows."""

    def __init__(self, town: Town, is_shown: np.ndarray) -> None:
        self._town = town
        self._outlines = road_outlines(town, is_shown)
        self._shown_points = np.flatnonzero(is_shown)
        self._point_tree = KDTree(town.points[self._shown_points, :2])
        self._lines = lane_lines(town, is_shown)
        self._line_tree = KDTree(self._lines.places)

    def paint_near(self, ground: Ground, places: np.ndarray) -> None:
        """Paint each tile on which a road at one of these (n, 2) places has a bearing."""
        for tile in _tiles_of(ground):
            half_tile_m = max(tile.flow.shape) * CELL_M / 2
            from_centre_m = np.abs(places - tile.corner - half_tile_m).max(axis=1)
            if (from_centre_m < half_tile_m + 2 * FARTHEST_EDGE_M).any():
                self._paint_edges(tile)  # It comes first, as the other two read the edges.
                self._paint_lanes(tile)
                self._paint_lines(tile)

    def _paint_edges(self, tile: Ground) -> None:
        rows, columns = tile.flow.shape
        with_border = Grid(
            corner=tile.corner - _BORDER_CELLS * CELL_M,
            rows=rows + 2 * _BORDER_CELLS,
            columns=columns + 2 * _BORDER_CELLS,
            cell_m=CELL_M,
        )
        distances_m = edge_distances(self._outlines, with_border)
        inner = slice(_BORDER_CELLS, -_BORDER_CELLS)
        tile.surface[..., EDGE] = distances_m[inner, inner].clip(max=FARTHEST_EDGE_M)

    def _paint_lanes(self, tile: Ground) -> None:
        town = self._town
        is_near_road = tile.surface[..., EDGE] < _LINES_KNOWN_M
        is_on_road = tile.surface[is_near_road, EDGE] < CELL_M
        _, nearest = self._point_tree.query(_places_of(tile, is_near_road))
        points = self._shown_points[nearest]
        tile.flow[:] = np.nan
        tile.flow[is_near_road] = np.where(is_on_road & town.is_on_street[points], town.points[points, 2], np.nan)
        tile.heights_m[:] = np.nan
        tile.heights_m[is_near_road] = town.places[points, 2]

    def _paint_lines(self, tile: Ground) -> None:
        lines = self._lines
        is_near_road = tile.surface[..., EDGE] < _LINES_KNOWN_M
        places = _places_of(tile, is_near_road)
        _, nearest = self._line_tree.query(places)
        ahead_m, right_m = polylines.ahead_and_right(places - lines.places[nearest], lines.yaws[nearest])
        tile.surface[is_near_road, LINE_OFFSET] = np.where(np.abs(ahead_m) < _BEYOND_LINE_M, right_m, NO_LINE)
        tile.surface[is_near_road, ALONG] = lines.along_m[nearest] + ahead_m
        tile.markings[is_near_road] = lines.markings[nearest]
