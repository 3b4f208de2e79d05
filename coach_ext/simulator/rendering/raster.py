"""Decides which face each sample of a frame shows.

Take a face's corner from the camera. The ray of any sample is then a * corner + b * across + c * down, and the three
factors are linear in the sample's column and row. The ray meets the face's plane at a depth of 1 / a, and at the shares
u = b / a and v = c / a of its edges. So the factors are called `inverse_depth`, `u_over_depth` and `v_over_depth`. A
face covers the samples at which b, c, a - b and a - c are not negative, and nothing needs clipping.

Rows and columns here are those of samples, and not of pixels.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import float32, helper
from coach_ext.simulator.rendering.faces import BILLBOARD, CUTOUT, GLOWS, ONE_SIDED, Face
from coach_ext.simulator.rendering.lens import Eye
from coach_ext.simulator.rendering.pixels import alpha_of
from coach_ext.simulator.rendering.ripmaps import LAST_LEVEL, RIPMAP_TEXELS, TEXTURE_SIZE, level_for, texel_index
from coach_ext.simulator.rendering.simd import (
    SIMD_WIDTH,
    Floats,
    Ints,
    Mask,
    any_of,
    gather,
    ints,
    load,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.vectors import Vector, cross, dot, minus, plus_scaled, vector_of

#: A face as one frame sees it.
DRAWN_FACE = np.dtype(
    [
        ("inverse_depth", "f4", 3),  # Each of these three has the fields of a `Linear`.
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
#: It keeps a share of a face's edge below 1, at which the texture would wrap round.
ALMOST_ONE = 0.9999
#: A texture's size at each level, as a share of that at level 0.
_LEVEL_SCALES = 0.5 ** np.arange(LAST_LEVEL + 1, dtype=np.float32)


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


class Linear(NamedTuple):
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

    inverse_depth: Linear
    u_over_depth: Linear
    v_over_depth: Linear


def new_canvas(rows: int, columns: int) -> Canvas:
    """Return an empty canvas for frames of this many samples."""
    shape = (rows, columns + 2 * SIMD_WIDTH)
    return Canvas(
        inverse_depths=np.zeros(shape, np.float32),
        owners=np.zeros(shape, np.int32),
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
def linear_of(stored: np.ndarray) -> Linear:
    """Return one of the factors of a DRAWN_FACE, still in float32."""
    return Linear(stored[0], stored[1], stored[2])


@helper
def _along_row(linear: Linear, row: int, columns: Ints | float) -> Floats:
    """Return the values of a `Linear` in float32 at these columns of one row."""
    return linear.at_first_sample + linear.per_row * float32(row) + linear.per_column * columns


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
def _row_range(eye: Eye, shape: _Shape, rows: int, columns: int) -> tuple[int, int]:
    """Return the first row that a face may touch, and the one after its last.

    That is no row if it lies outside the picture, and all rows if it reaches behind the camera.
    """
    top = math.inf
    bottom = -math.inf
    corners_behind = 0
    corners_to_left = 0
    corners_to_right = 0
    for index in range(4):
        point = plus_scaled(plus_scaled(shape.corner, shape.across, index % 2), shape.down, index // 2)
        depth_m = dot(point, eye.forward)
        from_first_ray = plus_scaled(point, eye.first_ray, -depth_m)
        column_times_depth = dot(from_first_ray, eye.per_column) / dot(eye.per_column, eye.per_column)
        row = dot(from_first_ray, eye.per_row) / dot(eye.per_row, eye.per_row) / max(depth_m, _NEAREST_M)
        corners_behind += depth_m < _NEAREST_M
        corners_to_left += column_times_depth < 0
        corners_to_right += column_times_depth > columns * depth_m
        top = min(top, row)
        bottom = max(bottom, row)
    if max(corners_behind, corners_to_left, corners_to_right) == 4:
        return 0, 0
    if corners_behind:
        return 0, rows
    return math.ceil(max(top, 0.0)), int(min(bottom + 1, rows))


@helper
def _dot_with_rays(eye: Eye, vector: Vector, scale: float) -> Linear:
    """Return the dot product of a vector with each sample's ray, times `scale`."""
    return Linear(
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
def _difference(first: Linear, second: Linear) -> Linear:
    return Linear(
        at_first_sample=first.at_first_sample - second.at_first_sample,
        per_column=first.per_column - second.per_column,
        per_row=first.per_row - second.per_row,
    )


@helper
def _narrowed(left: float, right: float, edge: Linear, row: int) -> tuple[float, float]:
    """Return the part of a row's columns from `left` to `right` at which `edge` is not negative."""
    at_first_column = edge.at_first_sample + edge.per_row * row
    if edge.per_column > 0:
        return max(left, -at_first_column / edge.per_column), right
    if edge.per_column < 0:
        return left, min(right, -at_first_column / edge.per_column)
    return (left, right) if at_first_column >= 0 else (right + 1, right)


@helper
def _span(projection: _Projection, row: int, columns: int) -> tuple[float, float]:
    """Return the columns at which a face begins and ends in a row. If it misses the row, the first is the larger."""
    left, right = _narrowed(0.0, columns - 1.0, projection.u_over_depth, row)
    left, right = _narrowed(left, right, projection.v_over_depth, row)
    left, right = _narrowed(left, right, _difference(projection.inverse_depth, projection.u_over_depth), row)
    return _narrowed(left, right, _difference(projection.inverse_depth, projection.v_over_depth), row)


@helper
def _claim(canvas: Canvas, start: int, shows: Mask, inverse_depths: Floats, owner: int) -> None:
    """Give those of the eight samples from `start` on at which a face shows to that face, which is the latest one."""
    # Both buffers only grow. A choice in the place of `max` would compile to masked stores, which are slow on AMD.
    store(canvas.inverse_depths, start, max(where(shows, inverse_depths, 0), load(canvas.inverse_depths, start)))
    store(canvas.owners, start, max(where(shows, owner, 0), load(canvas.owners, start)))


@helper
def _fill_solid(canvas: Canvas, drawn: np.void, row: int, start: int, end: int) -> None:
    """Draw a face without holes on the columns from `start` up to `end` of a row."""
    inverse_depth = linear_of(drawn["inverse_depth"])
    owner = canvas.next_face[0]
    row_start = row * canvas.owners.shape[1]
    for first in range(start, end, SIMD_WIDTH):
        columns = ramp() + first
        inverse_depths = _along_row(inverse_depth, row, columns)
        is_nearest = inverse_depths > load(canvas.inverse_depths, row_start + first)
        _claim(canvas, row_start + first, is_nearest & (columns < end), inverse_depths, owner)


@helper
def _levels_at(drawn: np.void, samples: int, row: int, column: float) -> tuple[int, int]:
    """Return the levels of u and of v at which a face's texture is to be read at one sample."""
    inverse_depth = linear_of(drawn["inverse_depth"])
    u_over_depth = linear_of(drawn["u_over_depth"])
    v_over_depth = linear_of(drawn["v_over_depth"])
    depth_m = 1 / _along_row(inverse_depth, row, column)
    u = _along_row(u_over_depth, row, column) * depth_m
    v = _along_row(v_over_depth, row, column) * depth_m
    u_per_column = abs(u_over_depth.per_column - u * inverse_depth.per_column) * depth_m
    v_per_row = abs(v_over_depth.per_row - v * inverse_depth.per_row) * depth_m
    level_u = level_for(u_per_column * drawn["texels_across"] * samples)
    level_v = level_for(v_per_row * drawn["texels_down"] * samples)
    return level_u, level_v


@helper
def _alpha_thresholds(samples: int, row: int, start: int) -> Ints:
    """Return the alpha above which a cutout covers each of the eight samples from column `start` on.

    A pixel's four samples have four thresholds. So a partly clear texel covers that share of the pixel, and far
    railings fade and do not flicker.
    """
    if samples == 1:
        return ints(128)
    is_odd_column = ((ramp() + start) & 1) == 1
    if row & 1:
        return where(is_odd_column, 96, 224)
    return where(is_odd_column, 160, 32)


@helper
def _fill_cutout(shot: Shot, drawn: np.void, row: int, start: int, end: int) -> None:
    """Draw a face with holes on the columns from `start` up to `end` of a row. The whole span is read at one level."""
    canvas = shot.canvas
    inverse_depth = linear_of(drawn["inverse_depth"])
    u_over_depth = linear_of(drawn["u_over_depth"])
    v_over_depth = linear_of(drawn["v_over_depth"])
    level_u, level_v = _levels_at(drawn, shot.eye.samples, row, float32(start + end) / 2)
    texels_across = drawn["texels_across"] * _LEVEL_SCALES[level_u]
    texels_down = drawn["texels_down"] * _LEVEL_SCALES[level_v]
    # These masks make the texture repeat.
    column_mask = (TEXTURE_SIZE >> level_u) - 1
    row_mask = (TEXTURE_SIZE >> level_v) - 1
    ripmap_start = drawn["texture"] * RIPMAP_TEXELS
    alpha_thresholds = _alpha_thresholds(shot.eye.samples, row, start)
    owner = canvas.next_face[0]
    row_start = row * canvas.owners.shape[1]

    for first in range(start, end, SIMD_WIDTH):
        columns = ramp() + first
        inverse_depths = _along_row(inverse_depth, row, columns)
        may_show = (inverse_depths > load(canvas.inverse_depths, row_start + first)) & (columns < end)
        if not any_of(may_show):
            continue
        depths_m = ALMOST_ONE / inverse_depths
        texel_columns = ints(_along_row(u_over_depth, row, columns) * depths_m * texels_across) & column_mask
        texel_rows = ints(_along_row(v_over_depth, row, columns) * depths_m * texels_down) & row_mask
        indices = where(may_show, texel_index(level_u, level_v, texel_columns, texel_rows), 0)
        is_solid = alpha_of(gather(shot.atlas, indices, ripmap_start)) > alpha_thresholds
        _claim(canvas, row_start + first, may_show & is_solid, inverse_depths, owner)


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
    first_row, end_row = _row_range(shot.eye, shape, len(canvas.owners), canvas.columns)
    if first_row >= end_row:
        return

    projection = _project(shot.eye, shape, normal, volume)
    drawn = canvas.faces[canvas.next_face[0]]
    _describe(drawn, face, projection)
    _illuminate(drawn, shot.lighting, shape, normal, volume)
    for row in range(first_row, end_row):
        left, right = _span(projection, row, canvas.columns)
        if left > right:
            continue
        canvas.is_row_touched[row] = True
        if face.flags & CUTOUT:
            _fill_cutout(shot, drawn, row, math.ceil(left), int(right) + 1)
        else:
            _fill_solid(canvas, drawn, row, math.ceil(left), int(right) + 1)
    canvas.next_face[0] += 1
