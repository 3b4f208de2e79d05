"""Packed pixels. Each is one int32 that has red in its lowest byte, and then green, blue and alpha."""

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.simulator.rendering.simd import SIMD_WIDTH, Floats, Ints, floats, ints, load, store_three_bytes

#: The red, green and blue of a group of pixels, in grey levels.
Colours = tuple[Floats, Floats, Floats]


def packed_image(image: np.ndarray) -> np.ndarray:
    """Return a view of (..., 4) uint8 as (...) packed pixels."""
    return image.view("<i4").reshape(image.shape[:-1])


@helper
def _rounded(channel: Floats) -> Ints:
    return ints(min(channel + 0.5, 255))


@helper
def packed(colours: Colours) -> Ints:
    """Return colours, which must not be negative, as packed pixels with an alpha of 0."""
    red, green, blue = colours
    return _rounded(red) | (_rounded(green) << 8) | (_rounded(blue) << 16)


@helper
def unpacked(pixels: Ints) -> Colours:
    return floats(pixels & 0xFF), floats((pixels >> 8) & 0xFF), floats((pixels >> 16) & 0xFF)


@helper
def alpha_of(pixels: Ints) -> Ints:
    return (pixels >> 24) & 0xFF


@helper
def unpack_row(target: np.ndarray, pixels: np.ndarray) -> None:
    """Fill a row of (width, 3) uint8 from packed pixels."""
    width = len(target)
    if width >= SIMD_WIDTH:
        for start in range(0, width, SIMD_WIDTH):
            first = min(start, width - SIMD_WIDTH)  # The last pixels overlap those before, and stay within the row.
            store_three_bytes(target, 3 * first, load(pixels, first))
        return
    for column in range(width):
        pixel = pixels[column]  # Each store keeps only the lowest byte.
        target[column, 0] = pixel
        target[column, 1] = pixel >> 8
        target[column, 2] = pixel >> 16
