"""The colour of a pixel on a face or in the sky, averaged over the pixel's footprint."""

import math

import numpy as np

from coach_ext.driving.backends.builtin.camera import textures
from coach_ext.driving.backends.builtin.camera.raster import Vector, level_for, level_start, texel_index
from coach_ext.driving.backends.builtin.camera.weather import SKY_TOP_DEG
from coach_ext.driving.compiled import float32, helper, int32, uint64


@helper
def packed(red: float, green: float, blue: float) -> int:
    """One 32-bit pixel, red in the lowest byte."""
    half, full = float32(0.5), float32(255)
    return int32(min(red + half, full)) | int32(min(green + half, full)) << 8 | int32(min(blue + half, full)) << 16


@helper
def unpacked(texel: int) -> Vector:
    return float32(texel & 0xFF), float32(texel >> 8 & 0xFF), float32(texel >> 16 & 0xFF)


@helper
def _texel(share: float, texels: float, per_pixel: float) -> int:
    """One axis of a look-up. The pattern repeats, but does not wrap round the face's edge."""
    level = level_for(per_pixel * texels)
    position = int(min(max(share, float32(0)), float32(0.9999)) * texels)
    return level_start(level) + ((position & (textures.SIZE - 1)) >> level)


@helper
def shade_face(atlas: np.ndarray, face: np.void, samples: int, sample_column: float, sample_row: float) -> Vector:
    a, b, c, column, row = face["a"], face["b"], face["c"], float32(sample_column), float32(sample_row)
    depth = float32(1) / max(a[0] + a[1] * column + a[2] * row, float32(1e-3))
    u, v = (b[0] + b[1] * column + b[2] * row) * depth, (c[0] + c[1] * column + c[2] * row) * depth
    pixel = depth * float32(samples)
    across = _texel(u, face["texels"][0], abs(b[1] - u * a[1]) * pixel)
    down = _texel(v, face["texels"][1], abs(c[2] - v * a[2]) * pixel)
    red, green, blue = unpacked(atlas[uint64(texel_index(face["texture"], down, across))])
    light, veil = face["light"], face["veil"]
    return red * light[0] + veil[0], green * light[1] + veil[1], blue * light[2] + veil[2]


@helper
def shade_sky(sky: np.ndarray, azimuth: float, elevation: float) -> Vector:
    """`azimuth` is not negative."""
    row = min(max(elevation / math.radians(SKY_TOP_DEG), 0.0), 0.999) * sky.shape[0]
    column = int(azimuth * sky.shape[1] / (2 * math.pi)) & (sky.shape[1] - 1)
    return unpacked(sky[uint64(int(row)), uint64(column)])
