"""Decides which face each sample of a frame shows.

A ray through a sample is a * corner + b * across + c * down, with the corner taken from the camera. The three factors
are linear in the sample's column and row; a is 1 / depth, and (b / a, c / a) is the place on the face. So a face covers
the samples where b, c, a - b and a - c are not negative, and nothing needs clipping.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.simulator.camera import faces, textures
from coach_ext.driving.simulator.scenery import LOOKS
from coach_ext.driving.world import STEP_SECONDS

Vector = tuple[float, float, float]

#: A face as one frame sees it. Each factor is (at the first sample, per column, per row).
SEEN = np.dtype(
    [
        *((name, "f4", 3) for name in ("a", "b", "c", "light")),
        ("texels", "f4", 2),
        *((name, "i4") for name in ("texture", "label", "flags")),
    ],
    align=True,
)
MOST_SEEN = 8000
_FARTHEST_BUILDING_M, _FARTHEST_PROP_M = 260.0, 110.0
_CAR_HEIGHT_M, _WALKER_HEIGHT_M, _WALKER_WIDTH_M = 1.5, 1.78, 0.8
_CAR_PROFILE = np.array(textures.CAR_PROFILE, np.float64)
_CAR_COLOURS = len(textures.CAR_COLOURS)
_LEVELS = np.array([max(size, 1).bit_length() - 1 for size in range(textures.SIZE + 1)])


class Eye(NamedTuple):
    """The camera in the world. The ray of sample (column, row) is first + column * per_column + row * per_row."""

    position: Vector
    forward: Vector
    first: Vector
    per_column: Vector
    per_row: Vector
    #: Samples per pixel along each axis.
    samples: int


class Canvas(NamedTuple):
    """Per sample, 1 / depth and the index into `seen` (0 for none). `count[0]` is the number of items in `seen`."""

    nearness: np.ndarray
    owner: np.ndarray
    seen: np.ndarray
    count: np.ndarray


@helper
def dot(first: Vector, second: Vector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@helper
def _cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@helper
def plus(first: Vector, second: Vector, times: float) -> Vector:
    return first[0] + second[0] * times, first[1] + second[1] * times, first[2] + second[2] * times


@helper
def vector(values: np.ndarray) -> Vector:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@helper
def level_for(texels_per_pixel: float) -> int:
    """The halving of a texture at which a texel is about a pixel."""
    return _LEVELS[int(min(texels_per_pixel * 1.5, textures.SIZE))]


@helper
def level_start(level: int) -> int:
    return 2 * textures.SIZE - (2 * textures.SIZE >> level)


@helper
def _factor(eye: Eye, normal: Vector, scale: float) -> Vector:
    return dot(normal, eye.first) * scale, dot(normal, eye.per_column) * scale, dot(normal, eye.per_row) * scale


@helper
def _narrow(low: float, high: float, edge: Vector, row: int) -> tuple[float, float]:
    """Shrink a span of columns to where a linear function is not negative."""
    value = edge[0] + edge[2] * row
    if edge[1] > 0:
        return max(low, -value / edge[1]), high
    if edge[1] < 0:
        return low, min(high, -value / edge[1])
    return (low, high) if value >= 0 else (high + 1, high)


@helper
def _rows(eye: Eye, corner: Vector, across: Vector, down: Vector, count: int) -> tuple[int, int]:
    """The rows that a face may touch: all of them if it reaches behind the camera, and none if it lies there."""
    top, bottom, behind = math.inf, -math.inf, 0
    for index in range(4):
        point = plus(plus(corner, across, index & 1), down, index >> 1)
        depth = dot(point, eye.forward)
        behind += depth < 0.01
        row = (dot(point, eye.per_row) / max(depth, 0.01) - dot(eye.first, eye.per_row)) / dot(eye.per_row, eye.per_row)
        top, bottom = min(top, row), max(bottom, row)
    if behind:
        return 0, 0 if behind == 4 else count
    return math.ceil(max(top, 0.0)), int(min(bottom + 1, count))


@helper
def _fill_cutout(canvas: Canvas, atlas: np.ndarray, face: np.void, samples: int, row: int, start: int, end: int) -> None:
    """A partly transparent texel covers that share of a pixel's samples, so distant railings fade and do not flicker."""
    a, b, c = face["a"], face["b"], face["c"]
    a_row, b_row, c_row = a[0] + a[2] * np.float32(row), b[0] + b[2] * np.float32(row), c[0] + c[2] * np.float32(row)
    middle = np.float32(start + end) / 2
    depth = 1 / (a_row + a[1] * middle)
    across, down = (b_row + b[1] * middle) * depth, (c_row + c[1] * middle) * depth
    level_u = level_for(abs(b[1] - across * a[1]) * depth * face["texels"][0] * samples)
    level_v = level_for(abs(c[2] - down * a[2]) * depth * face["texels"][1] * samples)
    scale_u, scale_v = face["texels"][0] / np.float32(1 << level_u), face["texels"][1] / np.float32(1 << level_v)
    mask_u, mask_v = (textures.SIZE >> level_u) - 1, (textures.SIZE >> level_v) - 1
    alpha = atlas[face["texture"], level_start(level_v) :, level_start(level_u) :, 3]
    nearness, owner = canvas.nearness[row], canvas.owner[row]
    for column in range(np.uint64(start), np.uint64(end)):
        near = a_row + a[1] * np.float32(column)
        if near > nearness[column]:
            depth = np.float32(0.9999) / near
            u = np.uint64(np.int32((b_row + b[1] * np.float32(column)) * depth * scale_u) & mask_u)
            v = np.uint64(np.int32((c_row + c[1] * np.float32(column)) * depth * scale_v) & mask_v)
            rank = 2 * ((np.int64(column) ^ row) & 1) + (row & 1)
            if alpha[v, u] > (32 + 64 * rank if samples > 1 else 128):
                nearness[column], owner[column] = near, canvas.count[0]


@helper
def _fill(canvas: Canvas, face: np.void, row: int, start: int, end: int) -> None:
    a_row, step, index = face["a"][0] + face["a"][2] * np.float32(row), face["a"][1], np.int32(canvas.count[0])
    nearness, owner = canvas.nearness[row], canvas.owner[row]
    for column in range(np.uint32(start), np.uint32(end)):
        near = a_row + step * np.float32(np.int32(column))
        wins = near > nearness[column]
        owner[column] = index if wins else owner[column]
        nearness[column] = near if wins else nearness[column]


@helper
def _draw(
    canvas: Canvas, atlas: np.ndarray, eye: Eye, lighting: np.void, corner: Vector, across: Vector, down: Vector,
    repeats: tuple[float, float], texture: int, label: int, flags: int,
) -> None:  # fmt: skip
    corner = plus(corner, eye.position, -1.0)
    if flags & faces.BILLBOARD:
        middle = plus(corner, across, 0.5)
        scale = math.sqrt(dot(across, across) / max(middle[0] ** 2 + middle[1] ** 2, 1e-6))
        across = (-middle[1] * scale, middle[0] * scale, 0.0)
        corner = plus(middle, across, -0.5)
    outward = _cross(across, down)
    volume = dot(corner, outward)
    if abs(volume) < 1e-9 or (flags & faces.ONE_SIDED and volume > 0) or canvas.count[0] == MOST_SEEN:
        return
    a = _factor(eye, outward, 1 / volume)
    b, c = _factor(eye, _cross(down, corner), 1 / volume), _factor(eye, _cross(corner, across), 1 / volume)
    facing_sun = dot(outward, vector(lighting["to_sun"])) / math.sqrt(dot(outward, outward)) * -np.sign(volume)
    sunlit = 0.4 + 0.3 * facing_sun if flags & faces.BILLBOARD else max(facing_sun, 0.0)
    face = canvas.seen[canvas.count[0]]
    for axis in range(3):
        face["a"][axis], face["b"][axis], face["c"][axis] = a[axis], b[axis], c[axis]
        face["light"][axis] = 1.0 if flags & faces.GLOWS else lighting["ambient"][axis] + lighting["sun"][axis] * sunlit
    face["texels"][0], face["texels"][1] = repeats[0] * textures.SIZE, repeats[1] * textures.SIZE
    face["texture"], face["label"], face["flags"] = texture, label, flags

    rows, columns = canvas.owner.shape
    top, bottom = _rows(eye, corner, across, down, rows)
    for row in range(top, bottom):
        low, high = _narrow(0.0, columns - 1.0, b, row)
        low, high = _narrow(low, high, c, row)
        low, high = _narrow(low, high, plus(a, b, -1.0), row)
        low, high = _narrow(low, high, plus(a, c, -1.0), row)
        if low <= high and flags & faces.CUTOUT:
            _fill_cutout(canvas, atlas, face, eye.samples, row, math.ceil(low), int(high) + 1)
        elif low <= high:
            _fill(canvas, face, row, math.ceil(low), int(high) + 1)
    canvas.count[0] += 1


@helper
def _in_sight(eye: Eye, x: float, y: float, radius_m: float, farthest_m: float) -> bool:
    x, y = x - eye.position[0], y - eye.position[1]
    ahead = x * eye.forward[0] + y * eye.forward[1]
    aside = abs(y * eye.forward[0] - x * eye.forward[1])
    # 1.5 is a little more than the tangent of half the field of view, as the pitched camera sees the horizon.
    return aside < 1.5 * ahead + 2 * radius_m + 2 and x * x + y * y < farthest_m**2


@helper
def _draw_car(canvas: Canvas, atlas: np.ndarray, eye: Eye, lighting: np.void, car: np.void, look: int) -> None:
    cos, sin = math.cos(car["yaw"]), math.sin(car["yaw"])
    length = (2 * car["half_length"] * cos, 2 * car["half_length"] * sin, 0.0)
    width = (-2 * car["half_width"] * sin, 2 * car["half_width"] * cos, 0.0)
    up = (0.0, 0.0, _CAR_HEIGHT_M + 0.1 * (look // _CAR_COLOURS % 3))
    rear_left = plus(plus((car["x"], car["y"], 0.0), length, -0.5), width, -0.5)
    first_texture, sides = textures.CAR + look % _CAR_COLOURS * textures.CAR_PANELS, textures.CAR_PANELS - 1
    for panel in range(sides + 4):
        texture, label, flags = first_texture + min(panel, sides), faces.VEHICLE, faces.CUTOUT
        if panel < sides:
            upper, lower = (panel + 1, panel) if _CAR_PROFILE[panel + 1, 1] > _CAR_PROFILE[panel, 1] else (panel, panel + 1)
            corner = plus(plus(rear_left, length, _CAR_PROFILE[upper, 0]), up, _CAR_PROFILE[upper, 1])
            end = plus(plus(rear_left, length, _CAR_PROFILE[lower, 0]), up, _CAR_PROFILE[lower, 1])
            across, down, flags = width, plus(end, corner, -1.0), faces.CUTOUT if panel in (0, sides - 1) else 0
        elif panel < sides + 2:
            corner, across, down = plus(plus(rear_left, width, panel - sides), up, 1.0), length, (0.0, 0.0, -up[2])
        else:  # The shade under the car, and the shadow beside it.
            cast_m = (panel - sides - 2) * min(0.8 / lighting["to_sun"][2], 1.6)
            corner = (rear_left[0] - lighting["to_sun"][0] * cast_m, rear_left[1] - lighting["to_sun"][1] * cast_m, 0.001)
            across, down, flags = length, width, faces.SHADOW
        _draw(canvas, atlas, eye, lighting, corner, across, down, (1.0, 1.0), texture, label, flags)


@helper
def draw_others(
    canvas: Canvas, atlas: np.ndarray, eye: Eye, lighting: np.void, others: np.ndarray, minds: np.ndarray, step: int
) -> None:
    for index in range(len(others)):
        other, look = others[index], minds[index]["look"]
        if not _in_sight(eye, other["x"], other["y"], 3.0, _FARTHEST_PROP_M):
            continue
        if other["is_walker"]:
            stride = int(look + step * STEP_SECONDS * other["speed"] * 5) % textures.STRIDES if other["speed"] else 0
            corner = (other["x"] - _WALKER_WIDTH_M / 2, other["y"], _WALKER_HEIGHT_M)
            across, down = (_WALKER_WIDTH_M, 0.0, 0.0), (0.0, 0.0, -_WALKER_HEIGHT_M)
            texture, flags = textures.WALKER + look % LOOKS * textures.STRIDES + stride, faces.CUTOUT | faces.BILLBOARD
            _draw(canvas, atlas, eye, lighting, corner, across, down, (1.0, 1.0), texture, faces.PEDESTRIAN, flags)
        else:
            _draw_car(canvas, atlas, eye, lighting, other, look)


@helper
def draw_scenery(
    canvas: Canvas, atlas: np.ndarray, eye: Eye, lighting: np.void, scenery: np.ndarray, lights: np.ndarray
) -> None:
    for face in scenery:
        corner, across = vector(face["corner"]), vector(face["across"])
        large = face["label"] == faces.BUILDING or face["label"] == faces.VEGETATION
        x, y, radius_m = corner[0] + across[0] / 2, corner[1] + across[1] / 2, (abs(across[0]) + abs(across[1])) / 2
        if _in_sight(eye, x, y, radius_m, _FARTHEST_BUILDING_M if large else _FARTHEST_PROP_M):
            texture = face["texture"] + (lights[face["signal"]] if face["signal"] >= 0 else 0)
            repeats, down = (face["repeats"][0], face["repeats"][1]), vector(face["down"])
            _draw(canvas, atlas, eye, lighting, corner, across, down, repeats, texture, face["label"], face["flags"])
