"""How a texture is stored: as a ripmap, which holds it at every halving of its width and of its height.

A distant face reads a halving that is already blurred, and so does not shimmer. Since width and height are halved
separately, a wall that is seen edge-on blurs only along itself. A "level" is a number of halvings. On a texture, `u`
runs to the right and `v` downward.

A ripmap has a band of texels for each level of `v`. Each band has a piece for each level of `u`, which is stored row by
row, so that a distant face reads few lines of the cache. The atlas is the ripmaps of all textures, one after the other.
"""

import functools

import cv2
import numpy as np

from coach_ext.driving.compiled import helper, uint64
from coach_ext.simulator.rendering.simd import Floats, Ints, floor_log2, ints

#: The width and height of a texture at level 0, in texels.
TEXTURE_SIZE = 128
#: At this level, a texture is one texel wide or high.
LAST_LEVEL = TEXTURE_SIZE.bit_length() - 1
#: The sizes of all levels, with the last one twice, add up to this.
_SIDE = 2 * TEXTURE_SIZE
#: Without it, the same place of every texture would fall into one set of the processor's cache.
_PADDING_TEXELS = 16 * 67
#: The room that one texture takes in the atlas.
RIPMAP_TEXELS = _SIDE**2 + _PADDING_TEXELS
#: A factor on the texels per pixel, before a level is chosen. Below 1, it makes textures a little sharper.
_LEVEL_BIAS = 0.9
#: It keeps a share of a face's edge below 1, at which the texture would wrap round.
_ALMOST_ONE = 0.9999

#: The floor of the logarithm to base 2 of each index.
_FLOOR_LOG2 = np.array([max(size, 1).bit_length() - 1 for size in range(TEXTURE_SIZE + 1)])
_NO_SMOOTHING = np.ones(1)
_SMOOTHING = np.array([0.25, 0.5, 0.25])


def _row_halvings(pixels: np.ndarray) -> np.ndarray:
    """Return a picture at half its rows, then at a quarter, and so on, one below the other. The last comes twice."""
    levels = []
    while len(pixels) > 1:
        pixels = (pixels[::2] + pixels[1::2]) / 2
        # It is smoothed, so that reading the nearest texel is as steady as interpolating a level half the size.
        levels.append(cv2.sepFilter2D(pixels, -1, _NO_SMOOTHING, _SMOOTHING, borderType=cv2.BORDER_REPLICATE))
    return np.concatenate([*levels, pixels])


@functools.cache
def _stored_order() -> np.ndarray:
    """Return for each texel of a ripmap its flat index in a square of all levels, whose first axis is `u`."""
    indices = np.arange(_SIDE**2).reshape(_SIDE, _SIDE).T
    level_ends = _SIDE - (_SIDE >> np.arange(1, LAST_LEVEL + 2))
    bands = np.split(indices, level_ends)
    return np.concatenate([piece.ravel() for band in bands for piece in np.split(band, level_ends, axis=1)])


def ripmap_of(pixels: np.ndarray) -> np.ndarray:
    """Return the (RIPMAP_TEXELS, 4) uint8 ripmap of an RGBA picture in float32, with twice TEXTURE_SIZE on a side."""
    all_levels = _row_halvings(cv2.transpose(_row_halvings(pixels)))
    texels = np.rint(all_levels, out=all_levels).clip(0, 255, out=all_levels).astype(np.uint8).reshape(-1, 4)
    ripmap = np.zeros((RIPMAP_TEXELS, 4), np.uint8)
    texels.take(_stored_order(), axis=0, out=ripmap[: _SIDE**2])
    return ripmap


@helper
def level_for(texels_per_pixel: float) -> int:
    """Return the level at which a pixel spans one or two texels, given how many it spans at level 0."""
    span = texels_per_pixel * _LEVEL_BIAS
    index = uint64(int(span)) if 0 <= span < TEXTURE_SIZE else uint64(TEXTURE_SIZE)
    return _FLOOR_LOG2[index]


@helper
def level_and_texel(share: Floats, share_per_pixel: Floats, texels: float) -> tuple[Ints, Ints]:
    """Return the level to read, and the texel in that, at a share of a face's edge that is so many texels long.

    The level is that of `level_for`. The texture repeats, but does not wrap round the ends of the edge.
    """
    level = min(max(floor_log2(abs(share_per_pixel * texels * _LEVEL_BIAS)), 0), LAST_LEVEL)
    finest_texel = ints(min(max(share, 0), _ALMOST_ONE) * texels) & (TEXTURE_SIZE - 1)
    return level, finest_texel >> level


@helper
def texel_index(level_u: Ints, level_v: Ints, column: Ints, row: Ints) -> Ints:
    """Return the indices within a ripmap of the texels in these columns and rows of the pieces with these levels."""
    band_start = (_SIDE - (_SIDE >> level_v)) * _SIDE
    # A shift by LAST_LEVEL - level multiplies by that level's size.
    piece_start = (_SIDE - (_SIDE >> level_u)) << (LAST_LEVEL - level_v)
    row_start = row << (LAST_LEVEL - level_u)
    return band_start + piece_start + row_start + column
