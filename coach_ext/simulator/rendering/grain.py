"""The ground's fine noise: one small square of it, which repeats all over the map, at several levels of blur.

It is stored in tiles of 8 by 8 cells. A tile fills one line of the cache, whichever way a row of pixels runs over it.
A blurred level has larger cells, and so fills only a corner of its square.
"""

import functools

import numpy as np
from scipy import ndimage

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.ground import smooth_noise
from coach_ext.simulator.rendering.simd import SIMD_WIDTH, Floats, Ints, gather, prefetch, ramp, store
from coach_ext.simulator.rendering.strip import GroundRow, blur_level

_CELL_M = 0.016
#: The side of the square, and of a tile. Both are powers of two, so that masks take a cell's index apart.
_SIDE_CELLS = 512
_TILE_CELLS = 8
_TILE_START_MASK = _SIDE_CELLS - _TILE_CELLS
_WITHIN_TILE_MASK = _TILE_CELLS - 1
_LEVELS = 7
#: The noise is stored in int8, multiplied by this.
_STORED_UNIT = 24
#: Places are stepped along a row in fixed point, with so many bits below the cell.
_FRACTION_BITS = 16
_FIXED_POINT_PER_M = 2**_FRACTION_BITS / _CELL_M


@helper
def _halvings_at(level: int) -> int:
    """Return how many times the cells along each side of the square are halved in number at a level of blur."""
    return max(level - 1, 0)


@functools.cache
def paint_grain() -> np.ndarray:
    """Return the grain as int8 of (levels, rows of tiles, columns of tiles, rows, columns). The last level is flat."""
    random = np.random.default_rng(4)
    fine = smooth_noise(random, _SIDE_CELLS, _SIDE_CELLS, feature_cells=5)
    coarse = smooth_noise(random, _SIDE_CELLS, _SIDE_CELLS, feature_cells=50)
    noise = fine + 0.5 * coarse
    levels = np.zeros((_LEVELS, _SIDE_CELLS, _SIDE_CELLS))
    for level in range(_LEVELS - 1):
        blurred = ndimage.gaussian_filter(noise, 0.6 * (2**level - 1), mode="wrap")
        step = 2 ** _halvings_at(level)
        side = _SIDE_CELLS // step
        levels[level, :side, :side] = blurred[step // 2 :: step, step // 2 :: step]
    stored = np.rint(levels * _STORED_UNIT).clip(-127, 127).astype(np.int8)
    tiles = _SIDE_CELLS // _TILE_CELLS
    return np.ascontiguousarray(stored.reshape(_LEVELS, tiles, _TILE_CELLS, tiles, _TILE_CELLS).swapaxes(2, 3))


@helper
def _flat_index(level: int, x: Ints, y: Ints) -> Ints:
    """Return the indices into the grain of places anywhere on the map, which are in fixed point."""
    columns = ((x >> _FRACTION_BITS) & (_SIDE_CELLS - 1)) >> _halvings_at(level)
    rows = ((y >> _FRACTION_BITS) & (_SIDE_CELLS - 1)) >> _halvings_at(level)
    row_of_tiles_start = (level * _SIDE_CELLS + (rows & _TILE_START_MASK)) * _SIDE_CELLS
    tile_start = row_of_tiles_start + (columns & _TILE_START_MASK) * _TILE_CELLS
    return tile_start + (rows & _WITHIN_TILE_MASK) * _TILE_CELLS + (columns & _WITHIN_TILE_MASK)


@helper
def find_grain(indices: np.ndarray, grain: np.ndarray, ground_row: GroundRow) -> None:
    """Fill `indices` with the index into the grain of each of a row's pixels, and begin to fetch those cells."""
    level = blur_level(ground_row, _CELL_M, _LEVELS)
    step_x = int(ground_row.step_x * _FIXED_POINT_PER_M)
    step_y = int(ground_row.step_y * _FIXED_POINT_PER_M)
    # These may overflow, which does no harm, as only their lower bits count.
    x = int(ground_row.x * _FIXED_POINT_PER_M) + step_x * ramp()
    y = int(ground_row.y * _FIXED_POINT_PER_M) + step_y * ramp()
    for start in range(0, len(indices), SIMD_WIDTH):
        cells = _flat_index(level, x, y)
        prefetch(grain, cells, 0)
        store(indices, start, cells)
        x += SIMD_WIDTH * step_x
        y += SIMD_WIDTH * step_y


@helper
def read_grain(grain: np.ndarray, indices: Ints) -> Floats:
    """Return the noise at indices that `find_grain` gave. Its deviation is about 1 at the sharpest level."""
    return gather(grain, indices, 0) / _STORED_UNIT
