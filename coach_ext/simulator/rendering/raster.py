"""Decides which face each sample of a frame shows.

Take a face's corner from the camera. The ray of any sample is then a * corner + b * across + c * down, and the three
factors are linear in the sample's column and row. The ray meets the face's plane at a depth of 1 / a, and at the shares
u = b / a and v = c / a of its edges. So the factors are called `inverse_depth`, `u_over_depth` and `v_over_depth`. A
face covers the samples at which b, c, a - b and a - c are not negative, and nothing needs clipping.

Rows and columns here are those of samples, and not of pixels. A face is drawn in bands of SIMD_WIDTH columns, each from
top to bottom. Most faces are narrow and upright, so their outline is worked out once or twice, and not for every row.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import float32, helper, uint64
from coach_ext.simulator.rendering.faces import BILLBOARD, CUTOUT, GLOWS, ONE_SIDED, Face
from coach_ext.simulator.rendering.lens import Eye
from coach_ext.simulator.rendering.pixels import alpha_of
from coach_ext.simulator.rendering.ripmaps import RIPMAP_TEXELS, TEXTURE_SIZE, level_and_texel, texel_index
from coach_ext.simulator.rendering.simd import (
    SIMD_WIDTH,
    Floats,
    Ints,
    Mask,
    aligned_zeros,
    any_of,
    floats,
    floor,
    gather,
    ints,
    largest,
    load,
    padded,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.vectors import Vector, cross, dot, minus, plus_scaled, vector_of

#: A face as one frame sees it.
DRAWN_FACE = np.dtype(
    [
        ("inverse_depth", "f4", 3),  # Each of these three has the fields of a `_Linear`.
        ("u_over_depth", "f4", 3),
        ("v_over_depth", "f4", 3),
        ("light", "f4", 3),  # The factors on a texel's red, green and blue.
        ("haze", "f4", 3),  # The colour that is then added.
        ("texels_across", "f4"),  # The face's size in texels of level 0.
        ("texels_down", "f4"),
        ("texture", "i4"),
        ("label", "i4"),
        ("flags", "i4"),
    ],
    align=True,
)
#: The owner of a sample that shows the ground or the sky. No face has this index.
NO_FACE = 0
#: Any further faces of a frame are left out.
_MOST_DRAWN_FACES = 8000
#: A point at a smaller depth counts as behind the camera.
_NEAREST_M = 0.01
#: A pixel's centre may lie beyond the horizon of a face that shows in it. This keeps its depth positive.
_LEAST_INVERSE_DEPTH = 1e-3
#: An edge that is exactly upright is given this slope, so that every column crosses it somewhere.
_LEAST_SLOPE = 1e-20


class Canvas(NamedTuple):
    """The nearest face at each sample so far. Its rows are longer than a frame's, so that SIMD may run past the end."""

    #: The depth buffer, in 1 / m, as (rows, row length) of float32. It is 0 where there is no face.
    inverse_depths: np.ndarray
    #: The index into `faces` of each sample's face, as int32 of the same shape.
    owners: np.ndarray
    #: An array of DRAWN_FACE.
    faces: np.ndarray
    #: The index that the next face gets. It is an array of one, since a kernel cannot change a tuple.
    next_face: np.ndarray
    #: Whether any face has reached each row.
    is_row_touched: np.ndarray
    #: How many of a row's samples belong to the frame.
    columns: int


class Shot(NamedTuple):
    """One frame in the making: its canvas, and what drawing any face on that needs."""

    canvas: Canvas
    #: The ripmaps of all textures, as a flat array of packed pixels.
    atlas: np.ndarray
    eye: Eye
    #: A LIGHTING.
    lighting: np.void


class _Linear(NamedTuple):
    """A value that is linear in a sample's column and row."""

    at_first_sample: float
    per_column: float
    per_row: float


class _Shape(NamedTuple):
    """A face's parallelogram, with its corner taken from the camera."""

    corner: Vector
    across: Vector
    down: Vector


class _Projection(NamedTuple):
    """The three factors that this module's docstring explains."""

    inverse_depth: _Linear
    u_over_depth: _Linear
    v_over_depth: _Linear


class _Box(NamedTuple):
    """A rectangle of samples, from its first row and column up to those after its last."""

    top: int
    bottom: int
    left: int
    right: int


class _Band(NamedTuple):
    """A face's part of SIMD_WIDTH neighbouring columns."""

    first_column: int
    #: For each column, the face's first row and the one after its last. Where it misses a column, the second is 0.
    tops: Ints
    bottoms: Ints


def new_canvas(rows: int, columns: int) -> Canvas:
    """Return an empty canvas for frames of this many samples."""
    # With rows of an odd number of SIMD values, those of a band do not compete for a few sets of the cache.
    shape = (rows, 2 * padded(math.ceil(columns / 2)) + SIMD_WIDTH)
    return Canvas(
        inverse_depths=aligned_zeros(shape, np.float32),
        owners=aligned_zeros(shape, np.int32),
        faces=np.empty(_MOST_DRAWN_FACES, DRAWN_FACE),
        next_face=np.array([NO_FACE + 1]),
        is_row_touched=np.zeros(rows, bool),
        columns=columns,
    )


@helper
def clear(canvas: Canvas) -> None:
    """Take all faces off a canvas."""
    canvas.next_face[0] = NO_FACE + 1
    for row in range(len(canvas.is_row_touched)):
        if canvas.is_row_touched[row]:
            row_start = row * canvas.owners.shape[1]
            for column in range(0, canvas.columns, SIMD_WIDTH):
                store(canvas.inverse_depths, row_start + column, 0)
                store(canvas.owners, row_start + column, NO_FACE)
            canvas.is_row_touched[row] = False


@helper
def _linear_of(stored: np.ndarray) -> _Linear:
    """Return one of the factors of a DRAWN_FACE, still in float32."""
    return _Linear(stored[0], stored[1], stored[2])


@helper
def _value_at(linear: _Linear, row: float, columns: Floats) -> Floats:
    """Return the values of a `_Linear` at these columns of one row."""
    return linear.at_first_sample + linear.per_column * columns + linear.per_row * row


@helper
def texel_indices(drawn: np.void, samples: int, shows: Mask, row: float, columns: Floats) -> Ints:
    """Return where in the atlas a DRAWN_FACE's texels at these columns of one row are, for those where it `shows`."""
    inverse_depth = _linear_of(drawn["inverse_depth"])
    u_over_depth = _linear_of(drawn["u_over_depth"])
    v_over_depth = _linear_of(drawn["v_over_depth"])
    depth_m = 1 / max(_value_at(inverse_depth, row, columns), _LEAST_INVERSE_DEPTH)
    u = _value_at(u_over_depth, row, columns) * depth_m
    v = _value_at(v_over_depth, row, columns) * depth_m
    u_per_pixel = (u_over_depth.per_column - u * inverse_depth.per_column) * depth_m * samples
    v_per_pixel = (v_over_depth.per_row - v * inverse_depth.per_row) * depth_m * samples

    level_u, texel_columns = level_and_texel(u, u_per_pixel, drawn["texels_across"])
    level_v, texel_rows = level_and_texel(v, v_per_pixel, drawn["texels_down"])
    # Where the face does not show, its texels would only miss the cache.
    return where(shows, texel_index(level_u, level_v, texel_columns, texel_rows) + drawn["texture"] * RIPMAP_TEXELS, 0)


@helper
def _shape_from(eye: Eye, face: Face) -> _Shape:
    """Return a face's shape as the camera finds it. A billboard is turned to face that."""
    corner = minus(face.corner, eye.position)
    if not face.flags & BILLBOARD:
        return _Shape(corner, face.across, face.down)
    middle = plus_scaled(corner, face.across, 0.5)
    squared_distance = max(middle[0] ** 2 + middle[1] ** 2, 1e-6)
    width_per_distance = math.sqrt(dot(face.across, face.across) / squared_distance)
    across = (-middle[1] * width_per_distance, middle[0] * width_per_distance, 0.0)
    return _Shape(plus_scaled(middle, across, -0.5), across, face.down)


@helper
def _box_round(eye: Eye, shape: _Shape, rows: int, columns: int) -> _Box:
    """Return the samples that a face may touch.

    Those are none if it lies outside the picture, and all if it reaches behind the camera.
    """
    top = left = math.inf
    bottom = right = -math.inf
    corners_behind = 0
    corners_to_left = 0
    corners_to_right = 0
    for index in range(4):
        point = plus_scaled(plus_scaled(shape.corner, shape.across, index % 2), shape.down, index // 2)
        depth_m = dot(point, eye.forward)
        from_first_ray = plus_scaled(point, eye.first_ray, -depth_m)
        column_times_depth = dot(from_first_ray, eye.per_column) / dot(eye.per_column, eye.per_column)
        row_times_depth = dot(from_first_ray, eye.per_row) / dot(eye.per_row, eye.per_row)
        corners_behind += depth_m < _NEAREST_M
        corners_to_left += column_times_depth < 0
        corners_to_right += column_times_depth > columns * depth_m
        inverse_depth = 1 / max(depth_m, _NEAREST_M)
        top = min(top, row_times_depth * inverse_depth)
        bottom = max(bottom, row_times_depth * inverse_depth)
        left = min(left, column_times_depth * inverse_depth)
        right = max(right, column_times_depth * inverse_depth)
    if max(corners_behind, corners_to_left, corners_to_right) == 4:
        return _Box(0, 0, 0, 0)
    if corners_behind:
        return _Box(0, rows, 0, columns)
    return _Box(
        top=math.ceil(max(top, 0.0)),
        bottom=int(min(bottom + 1, rows)),
        left=math.ceil(max(left, 0.0)),
        right=int(min(right + 1, columns)),
    )


@helper
def _dot_with_rays(eye: Eye, vector: Vector, scale: float) -> _Linear:
    """Return the dot product of a vector with each sample's ray, times `scale`."""
    return _Linear(
        at_first_sample=dot(vector, eye.first_ray) * scale,
        per_column=dot(vector, eye.per_column) * scale,
        per_row=dot(vector, eye.per_row) * scale,
    )


@helper
def _project(eye: Eye, shape: _Shape, normal: Vector, volume: float) -> _Projection:
    """Solve for a face's three factors by Cramer's rule. `volume` is the determinant, which is dot(corner, normal)."""
    return _Projection(
        inverse_depth=_dot_with_rays(eye, normal, 1 / volume),
        u_over_depth=_dot_with_rays(eye, cross(shape.down, shape.corner), 1 / volume),
        v_over_depth=_dot_with_rays(eye, cross(shape.corner, shape.across), 1 / volume),
    )


@helper
def _describe(drawn: np.void, face: Face, projection: _Projection) -> None:
    """Fill in all of a DRAWN_FACE but its light and haze."""
    for index in range(3):
        drawn["inverse_depth"][index] = projection.inverse_depth[index]
        drawn["u_over_depth"][index] = projection.u_over_depth[index]
        drawn["v_over_depth"][index] = projection.v_over_depth[index]
    drawn["texels_across"] = face.repeats[0] * TEXTURE_SIZE
    drawn["texels_down"] = face.repeats[1] * TEXTURE_SIZE
    drawn["texture"] = face.texture
    drawn["label"] = face.label
    drawn["flags"] = face.flags


@helper
def _illuminate(drawn: np.void, lighting: np.void, shape: _Shape, normal: Vector, volume: float) -> None:
    """Fill in the light and haze of a DRAWN_FACE, for the side of it that the camera sees."""
    front_to_sun_cos = dot(normal, vector_of(lighting["to_sun"])) / math.sqrt(dot(normal, normal))
    to_sun_cos = front_to_sun_cos * -np.sign(volume)
    # A billboard stands for something round, of which some part is always in the sun.
    sun_share = 0.4 + 0.3 * to_sun_cos if drawn["flags"] & BILLBOARD else max(to_sun_cos, 0.0)
    top_middle = plus_scaled(shape.corner, shape.across, 0.5)
    distance_m = math.sqrt(dot(top_middle, top_middle))
    haze_share = 1 / (1 + lighting["visibility_m"] / distance_m)
    for channel in range(3):
        light = 1.0 if drawn["flags"] & GLOWS else lighting["ambient"][channel] + lighting["sun"][channel] * sun_share
        drawn["light"][channel] = light * (1 - haze_share)
        drawn["haze"][channel] = lighting["haze"][channel] * haze_share


@helper
def _difference(first: _Linear, second: _Linear) -> _Linear:
    return _Linear(
        at_first_sample=first.at_first_sample - second.at_first_sample,
        per_column=first.per_column - second.per_column,
        per_row=first.per_row - second.per_row,
    )


@helper
def _narrowed(tops: Floats, bottoms: Floats, edge: _Linear, columns: Floats) -> tuple[Floats, Floats]:
    """Return the part of each column's rows from `tops` to `bottoms` at which `edge` is not negative."""
    at_first_row = edge.at_first_sample + edge.per_column * columns
    rows_away = at_first_row * (1 / max(abs(edge.per_row), _LEAST_SLOPE))
    is_lower_edge = floats(edge.per_row) < 0
    return where(is_lower_edge, tops, max(0 - rows_away, tops)), where(is_lower_edge, min(rows_away, bottoms), bottoms)


@helper
def _band_of(projection: _Projection, box: _Box, first_column: int) -> _Band:
    """Return a face's part of the columns from this one on."""
    columns = floats(ramp() + first_column)
    inverse_depth, u_over_depth, v_over_depth = projection
    tops, bottoms = _narrowed(floats(box.top), floats(box.bottom - 1), u_over_depth, columns)
    tops, bottoms = _narrowed(tops, bottoms, v_over_depth, columns)
    tops, bottoms = _narrowed(tops, bottoms, _difference(inverse_depth, u_over_depth), columns)
    tops, bottoms = _narrowed(tops, bottoms, _difference(inverse_depth, v_over_depth), columns)
    first_rows = 0 - floor(0 - tops)
    end_rows = floor(bottoms) + 1
    is_met = (first_rows < end_rows) & (columns < box.right)
    return _Band(first_column, ints(where(is_met, first_rows, box.bottom)), ints(where(is_met, end_rows, 0)))


@helper
def _alpha_thresholds(samples: int, row: int) -> Ints:
    """Return the alpha above which a cutout covers each of a band's samples, in the upper (0) or lower row of a pixel.

    A pixel's four samples have four thresholds. So a partly clear texel covers that share of the pixel, and far
    railings fade and do not flicker.
    """
    if samples == 1:
        return ints(128)
    is_odd_column = (ramp() & 1) == 1
    if row:
        return where(is_odd_column, 96, 224)
    return where(is_odd_column, 160, 32)


@helper
def _shows_in(canvas: Canvas, drawn: np.void, band: _Band, row: int) -> tuple[Mask, Floats]:
    """Return the samples in a row of its band at which a DRAWN_FACE is the nearest so far, and its inverse depths."""
    inverse_depths = _value_at(_linear_of(drawn["inverse_depth"]), float32(row), floats(ramp() + band.first_column))
    nearest = load(canvas.inverse_depths, row * canvas.owners.shape[1] + band.first_column)
    return (band.tops < row + 1) & (band.bottoms > row) & (inverse_depths > nearest), inverse_depths


@helper
def _claim(canvas: Canvas, band: _Band, row: int, shows: Mask, inverse_depths: Floats) -> None:
    """Give the latest face the samples at which it `shows` in a row of its band."""
    start = row * canvas.owners.shape[1] + band.first_column
    # Both buffers only grow. A choice in the place of `max` would compile to masked stores, which are slow on AMD.
    store(canvas.inverse_depths, start, max(where(shows, inverse_depths, 0), load(canvas.inverse_depths, start)))
    store(canvas.owners, start, max(where(shows, canvas.next_face[0], 0), load(canvas.owners, start)))
    canvas.is_row_touched[uint64(row)] = True


@helper
def _fill(shot: Shot, drawn: np.void, band: _Band) -> bool:
    """Give the latest face, which is `drawn`, the samples of its band at which it is nearest. Say if there are any.

    It takes a row of pixels at a time, whose samples share their texels. With one sample, both its rows are the same.
    """
    canvas = shot.canvas
    samples = shot.eye.samples
    top = -largest(0 - band.tops)
    has_shown = False
    for upper_row in range(top & -samples, largest(band.bottoms), samples):
        lower_row = upper_row + samples - 1
        shows_above, upper_depths = _shows_in(canvas, drawn, band, upper_row)
        shows_below, lower_depths = _shows_in(canvas, drawn, band, lower_row)
        shows = shows_above | shows_below
        if not any_of(shows):
            continue
        if drawn["flags"] & CUTOUT:
            middle_row = float32(upper_row + lower_row) * float32(0.5)
            texels = texel_indices(drawn, samples, shows, middle_row, floats(ramp() + band.first_column))
            alphas = alpha_of(gather(shot.atlas, texels, 0))
            shows_above = shows_above & (alphas > _alpha_thresholds(samples, 0))
            shows_below = shows_below & (alphas > _alpha_thresholds(samples, 1))
        _claim(canvas, band, upper_row, shows_above, upper_depths)
        if samples > 1:
            _claim(canvas, band, lower_row, shows_below, lower_depths)
        has_shown = True
    return has_shown


@helper
def draw_face(shot: Shot, face: Face) -> None:
    """Give a face the samples of the canvas at which it is nearer than all that were drawn before it."""
    canvas = shot.canvas
    shape = _shape_from(shot.eye, face)
    normal = cross(shape.across, shape.down)  # It points out of the front.
    volume = dot(shape.corner, normal)
    is_edge_on = abs(volume) < 1e-9
    is_seen_from_behind = volume > 0
    if is_edge_on or (face.flags & ONE_SIDED and is_seen_from_behind) or canvas.next_face[0] == _MOST_DRAWN_FACES:
        return
    box = _box_round(shot.eye, shape, len(canvas.owners), canvas.columns)
    if box.top >= box.bottom or box.left >= box.right:
        return

    projection = _project(shot.eye, shape, normal, volume)
    drawn = canvas.faces[canvas.next_face[0]]
    _describe(drawn, face, projection)
    has_shown = False
    for first_column in range(box.left - box.left % SIMD_WIDTH, box.right, SIMD_WIDTH):
        has_shown |= _fill(shot, drawn, _band_of(projection, box, first_column))
    if has_shown:
        _illuminate(drawn, shot.lighting, shape, normal, volume)
        canvas.next_face[0] += 1
