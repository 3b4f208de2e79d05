"""Colours the faces on a canvas. A face is shaded once for each pixel that it shows in, however many samples it has."""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import float32, helper, uint64
from coach_ext.simulator.rendering.faces import SHADOW
from coach_ext.simulator.rendering.lens import centre_sample
from coach_ext.simulator.rendering.pixels import Colours, unpacked
from coach_ext.simulator.rendering.raster import ALMOST_ONE, NO_FACE, Canvas, Linear, Shot, linear_of
from coach_ext.simulator.rendering.ripmaps import LAST_LEVEL, LEVEL_BIAS, RIPMAP_TEXELS, TEXTURE_SIZE, texel_index
from coach_ext.simulator.rendering.simd import (
    Floats,
    Ints,
    Mask,
    any_of,
    floats,
    floor_log2,
    gather,
    ints,
    largest,
    load,
    load_pairs,
    ramp,
    where,
)
from coach_ext.simulator.rendering.vectors import plus_scaled

#: A pixel's centre may lie beyond the horizon of a face that shows in it. This keeps its depth positive.
_LEAST_INVERSE_DEPTH = 1e-3


class FaceCover(NamedTuple):
    """What the faces make of eight pixels."""

    #: The sum of their colours, each weighted by its share of the pixel.
    colours: Colours
    #: The share in which the ground or the sky shows.
    bare_share: Floats
    #: The share in which that ground lies in a vehicle's shadow.
    shadow_share: Floats


class _Owners(NamedTuple):
    """The faces at the four samples of each of eight pixels."""

    upper_left: Ints
    upper_right: Ints
    lower_left: Ints
    lower_right: Ints


@helper
def _owners_of(canvas: Canvas, samples: int, row: int, start: int) -> _Owners:
    """Return the owners of the pixels of a row from column `start` on. A pixel's only sample counts four times."""
    row_length = canvas.owners.shape[1]
    first_sample = (row * row_length + start) * samples
    if samples == 1:
        only = load(canvas.owners, first_sample)
        return _Owners(only, only, only, only)
    upper_left, upper_right = load_pairs(canvas.owners, first_sample)
    lower_left, lower_right = load_pairs(canvas.owners, first_sample + row_length)
    return _Owners(upper_left, upper_right, lower_left, lower_right)


@helper
def _has_any_face(owners: _Owners) -> bool:
    return any_of((owners.upper_left | owners.upper_right | owners.lower_left | owners.lower_right) > NO_FACE)


@helper
def _latest_face(owners: _Owners) -> int:
    return largest(max(max(owners.upper_left, owners.upper_right), max(owners.lower_left, owners.lower_right)))


@helper
def _share_of(owners: _Owners, owner: int) -> Floats:
    """Return the share of each pixel's samples that a face owns."""
    upper = where(owners.upper_left == owner, 0.25, 0) + where(owners.upper_right == owner, 0.25, 0)
    lower = where(owners.lower_left == owner, 0.25, 0) + where(owners.lower_right == owner, 0.25, 0)
    return upper + lower


@helper
def _without(owners: _Owners, owner: int) -> _Owners:
    return _Owners(
        where(owners.upper_left == owner, NO_FACE, owners.upper_left),
        where(owners.upper_right == owner, NO_FACE, owners.upper_right),
        where(owners.lower_left == owner, NO_FACE, owners.lower_left),
        where(owners.lower_right == owner, NO_FACE, owners.lower_right),
    )


@helper
def _value_at(linear: Linear, columns: Floats, row: float) -> Floats:
    return linear.at_first_sample + linear.per_column * columns + linear.per_row * row


@helper
def _level_and_texel(share: Floats, share_per_pixel: Floats, texels: float) -> tuple[Ints, Ints]:
    """Return the level to read, and the texel in that, at a share of a face's edge that is so many texels long.

    The level is that of `ripmaps.level_for`. The texture repeats, but does not wrap round the ends of the edge.
    """
    level = min(max(floor_log2(abs(share_per_pixel * texels * LEVEL_BIAS)), 0), LAST_LEVEL)
    finest_texel = ints(min(max(share, 0), ALMOST_ONE) * texels) & (TEXTURE_SIZE - 1)
    return level, finest_texel >> level


@helper
def _shade_face(atlas: np.ndarray, drawn: np.void, samples: int, shows: Mask, row: int, start: int) -> Colours:
    """Return a DRAWN_FACE's colours at the pixels of a row from column `start` on. They hold only where it `shows`."""
    sample_columns = centre_sample(ramp() + start, samples)
    sample_row = float32(centre_sample(row, samples))
    inverse_depth = linear_of(drawn["inverse_depth"])
    u_over_depth = linear_of(drawn["u_over_depth"])
    v_over_depth = linear_of(drawn["v_over_depth"])
    depth_m = 1 / max(_value_at(inverse_depth, sample_columns, sample_row), _LEAST_INVERSE_DEPTH)
    u = _value_at(u_over_depth, sample_columns, sample_row) * depth_m
    v = _value_at(v_over_depth, sample_columns, sample_row) * depth_m
    u_per_pixel = (u_over_depth.per_column - u * inverse_depth.per_column) * depth_m * samples
    v_per_pixel = (v_over_depth.per_row - v * inverse_depth.per_row) * depth_m * samples

    level_u, texel_columns = _level_and_texel(u, u_per_pixel, drawn["texels_across"])
    level_v, texel_rows = _level_and_texel(v, v_per_pixel, drawn["texels_down"])
    # Where the face does not show, its texels would only miss the cache.
    indices = where(shows, texel_index(level_u, level_v, texel_columns, texel_rows), 0)
    red, green, blue = unpacked(gather(atlas, indices, drawn["texture"] * RIPMAP_TEXELS))
    light = drawn["light"]
    haze = drawn["haze"]
    return red * light[0] + haze[0], green * light[1] + haze[1], blue * light[2] + haze[2]


@helper
def shade_faces(shot: Shot, row: int, start: int) -> FaceCover:
    """Return what the faces make of the eight pixels of a row from column `start` on."""
    canvas = shot.canvas
    samples = shot.eye.samples
    colours = (floats(0), floats(0), floats(0))
    bare_share = floats(1)
    shadow_share = floats(0)
    upper_row = uint64(row * samples)
    lower_row = uint64(row * samples + samples - 1)
    if not (canvas.is_row_touched[upper_row] or canvas.is_row_touched[lower_row]):
        return FaceCover(colours, bare_share, shadow_share)

    waiting = _owners_of(canvas, samples, row, start)
    while _has_any_face(waiting):
        owner = _latest_face(waiting)
        share = _share_of(waiting, owner)
        waiting = _without(waiting, owner)
        drawn = canvas.faces[uint64(owner)]
        if drawn["flags"] & SHADOW:
            shadow_share += share
        else:
            colours = plus_scaled(colours, _shade_face(shot.atlas, drawn, samples, share > 0, row, start), share)
            bare_share -= share
    return FaceCover(colours, bare_share, shadow_share)
