"""The colours of pixels on a face or in the sky, averaged over each pixel's footprint."""

import math

import numpy as np

from coach_ext.driving.compiled import float32, helper
from coach_ext.simulator.rendering import textures
from coach_ext.simulator.rendering.lanes import Lanes, exponent, floats, floor, gather, ints, where
from coach_ext.simulator.rendering.raster import texel_index
from coach_ext.simulator.rendering.weather import SKY_TOP_DEG

Colours = tuple[Lanes, Lanes, Lanes]


@helper
def packed(colours: Colours) -> Lanes:
    """32-bit pixels, red in the lowest byte."""
    red, green, blue = colours
    return ints(min(red + 0.5, 255)) | ints(min(green + 0.5, 255)) << 8 | ints(min(blue + 0.5, 255)) << 16


@helper
def unpacked(texels: Lanes) -> Colours:
    return floats(texels & 0xFF), floats(texels >> 8 & 0xFF), floats(texels >> 16 & 0xFF)


@helper
def _texel(share: Lanes, texels: float, per_pixel: Lanes) -> tuple[Lanes, Lanes]:
    """On one axis, `level_for` and the texel there. The pattern repeats, but does not wrap round the face's edge."""
    level = min(max(exponent(abs(per_pixel * texels * 0.9)), 0), textures.LAST_LEVEL)
    return level, (ints(min(max(share, 0), 0.9999) * texels) & (textures.SIZE - 1)) >> level


@helper
def shade_face(
    atlas: np.ndarray, face: np.void, samples: int, shows: Lanes, columns: Lanes, sample_row: float
) -> Colours:
    """Of the pixels whose centres are at these columns of samples. It is right only where the face `shows`."""
    a, b, c, row = face["a"], face["b"], face["c"], float32(sample_row)
    depth = 1 / max(a[0] + a[1] * columns + a[2] * row, 1e-3)
    u, v = (b[0] + b[1] * columns + b[2] * row) * depth, (c[0] + c[1] * columns + c[2] * row) * depth
    level_u, across = _texel(u, face["texels"][0], (b[1] - u * a[1]) * depth * samples)
    level_v, down = _texel(v, face["texels"][1], (c[2] - v * a[2]) * depth * samples)
    places = where(shows, texel_index(level_u, level_v, across, down), 0)  # The others would miss the cache.
    red, green, blue = unpacked(gather(atlas, places, face["texture"] * textures.TEXELS))
    light, veil = face["light"], face["veil"]
    return red * light[0] + veil[0], green * light[1] + veil[1], blue * light[2] + veil[2]


@helper
def shade_sky(sky: np.ndarray, heading: float, azimuths: Lanes, elevations: Lanes) -> Colours:
    """`azimuths` are from the `heading`, which is not negative."""
    height, width = sky.shape
    rows = ints(min(max(elevations / math.radians(SKY_TOP_DEG), 0), 0.999) * height)
    middle = heading * width / (2 * math.pi)  # Its whole part stays out of float32.
    columns = ints(floor(azimuths * (width / (2 * math.pi)) + (middle - int(middle)))) + int(middle)
    return unpacked(gather(sky, rows * width + (columns & (width - 1)), 0))
