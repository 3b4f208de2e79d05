"""Decides which face each sample of a frame shows.

A ray through a sample is a * corner + b * across + c * down, with the corner taken from the camera. The three factors
are linear in the sample's column and row; a is 1 / depth, and (b / a, c / a) is the place on the face. So a face covers
the samples where b, c, a - b and a - c are not negative, and nothing needs clipping.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import float32, helper, uint64
from coach_ext.driving.world import PEDESTRIAN
from coach_ext.simulator.rendering import faces, models, textures
from coach_ext.simulator.rendering.lanes import WIDTH, Lanes, any_of, gather, ints, load, ramp, store, where
from coach_ext.simulator.state import KIOSK, TWO_WHEELER, VARIED
from coach_ext.simulator.styles import LOOKS

Vector = tuple[float, float, float]

#: A face as one frame sees it. Each factor is (at the first sample, per column, per row). A texel is
#: multiplied by `light`, and the haze adds `veil`.
SEEN = np.dtype(
    [
        *((name, "f4", 3) for name in ("a", "b", "c", "light", "veil")),
        ("texels", "f4", 2),
        *((name, "i4") for name in ("texture", "label", "flags")),
    ],
    align=True,
)
MOST_SEEN = 8000
_FARTHEST_BUILDING_M, _FARTHEST_PROP_M = 260.0, 110.0
_CAR_HEIGHT_M, _WALKER_HEIGHT_M, _WALKER_WIDTH_M, _RIDER_M, _KIOSK_M = 1.5, 1.78, 0.8, 1.7, 1.9
_CAR_PROFILES, _CAR_HEIGHTS_M = models.CAR_PROFILES, models.CAR_HEIGHTS_M
_CAR_COLOURS = len(textures.CAR_COLOURS)
_LEVELS = np.array([max(size, 1).bit_length() - 1 for size in range(textures.SIZE + 1)])
_HALVED = 0.5 ** np.arange(textures.LAST_LEVEL + 1, dtype=np.float32)


class Eye(NamedTuple):
    """The camera in the world. The ray of sample (column, row) is first + column * per_column + row * per_row."""

    position: Vector
    forward: Vector
    first: Vector
    per_column: Vector
    per_row: Vector
    #: Samples per pixel along each axis.
    samples: int
    #: The wedge of the map that the picture shows: its middle direction (x, y), and the cosine and sine of its half
    #: angle. Those are 0 if it is wider than half the map.
    wedge: tuple[float, float, float, float]


class Canvas(NamedTuple):
    """Per sample, 1 / depth and the index into `seen` (0 for none). `used[0]` is the number of items in `seen`."""

    nearness: np.ndarray
    owner: np.ndarray
    seen: np.ndarray
    used: np.ndarray
    #: Per row, whether any face has reached it.
    touched: np.ndarray
    #: Of the frame. The arrays are wider, so that lanes may run past a row's end.
    columns: int


def new_canvas(rows: int, columns: int) -> Canvas:
    nearness, owner = (np.zeros((rows, columns + 2 * WIDTH), kind) for kind in (np.float32, np.int32))
    return Canvas(nearness, owner, np.empty(MOST_SEEN, SEEN), np.ones(1, int), np.zeros(rows, bool), columns)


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
def scaled(values: Vector, times: float) -> Vector:
    return values[0] * times, values[1] * times, values[2] * times


@helper
def vector(values: np.ndarray) -> Vector:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@helper
def level_for(texels_per_pixel: float) -> int:
    """The halving of a texture at which a texel is about half a pixel. Levels are smooth at that scale."""
    size = texels_per_pixel * 0.9  # Negative or not a number for a face seen exactly edge-on.
    return _LEVELS[uint64(int(size)) if 0 <= size < textures.SIZE else uint64(textures.SIZE)]


@helper
def texel_index(level_u: Any, level_v: Any, u: Any, v: Any) -> Any:
    """Within a texture, of the texel in column `u` and row `v` of these halvings. They may be lanes."""
    side, last = 2 * textures.SIZE, textures.LAST_LEVEL
    start = (side - (side >> level_v)) * side + (side - (side >> level_u) << last - level_v)
    return start + (v << last - level_u) + u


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
def _rows(eye: Eye, corner: Vector, across: Vector, down: Vector, rows: int, columns: int) -> tuple[int, int]:
    """The rows that a face may touch: none if it is out of the picture, and all if it reaches behind the camera."""
    top, bottom, behind, to_left, to_right = math.inf, -math.inf, 0, 0, 0
    for index in range(4):
        point = plus(plus(corner, across, index & 1), down, index >> 1)
        depth = dot(point, eye.forward)
        from_first = plus(point, eye.first, -depth)
        column = dot(from_first, eye.per_column) / dot(eye.per_column, eye.per_column)  # Times the depth.
        row = dot(from_first, eye.per_row) / dot(eye.per_row, eye.per_row) / max(depth, 0.01)
        behind, to_left, to_right = (
            behind + (depth < 0.01),
            to_left + (column < 0),
            to_right + (column > columns * depth),
        )
        top, bottom = min(top, row), max(bottom, row)
    if max(behind, to_left, to_right) == 4:
        return 0, 0
    return (0, rows) if behind else (math.ceil(max(top, 0.0)), int(min(bottom + 1, rows)))


@helper
def _claim(canvas: Canvas, start: int, shows: Lanes, near: Lanes, index: int) -> None:
    """Both only grow. Written as a choice, it would compile to masked stores, which are slow on AMD's processors."""
    store(canvas.nearness, start, max(where(shows, near, 0), load(canvas.nearness, start)))
    store(canvas.owner, start, max(where(shows, index, 0), load(canvas.owner, start)))


@helper
def _fill_cutout(
    canvas: Canvas, atlas: np.ndarray, face: np.void, samples: int, row: int, start: int, end: int
) -> None:
    """A partly clear texel covers that share of a pixel's samples, so far railings fade and do not flicker."""
    a, b, c = face["a"], face["b"], face["c"]
    a_row, b_row, c_row = a[0] + a[2] * float32(row), b[0] + b[2] * float32(row), c[0] + c[2] * float32(row)
    middle = float32(start + end) / 2
    depth = 1 / (a_row + a[1] * middle)
    across, down = (b_row + b[1] * middle) * depth, (c_row + c[1] * middle) * depth
    level_u = level_for(abs(b[1] - across * a[1]) * depth * face["texels"][0] * samples)
    level_v = level_for(abs(c[2] - down * a[2]) * depth * face["texels"][1] * samples)
    scale_u, scale_v = face["texels"][0] * _HALVED[level_u], face["texels"][1] * _HALVED[level_v]
    mask_u, mask_v = (textures.SIZE >> level_u) - 1, (textures.SIZE >> level_v) - 1
    origin = face["texture"] * textures.TEXELS
    a_step, b_step, c_step, index, first = a[1], b[1], c[1], canvas.used[0], row * canvas.owner.shape[1]
    even, odd = (32 + 192 * (row & 1), 160 - 64 * (row & 1)) if samples > 1 else (128, 128)
    least_alpha = where((ramp() + start) & 1 == 1, odd, even)
    for column in range(start, end, WIDTH):
        columns, before = ramp() + column, load(canvas.nearness, first + column)
        near = a_row + a_step * columns
        shows = (near > before) & (columns < end)
        if any_of(shows):
            depths = 0.9999 / near
            u, v = (
                ints((b_row + b_step * columns) * depths * scale_u),
                ints((c_row + c_step * columns) * depths * scale_v),
            )
            texels = gather(atlas, where(shows, texel_index(level_u, level_v, u & mask_u, v & mask_v), 0), origin)
            _claim(canvas, first + column, shows & (texels >> 24 & 0xFF > least_alpha), near, index)


@helper
def _fill(canvas: Canvas, face: np.void, row: int, start: int, end: int) -> None:
    a_row, step, index = face["a"][0] + face["a"][2] * float32(row), face["a"][1], canvas.used[0]
    first = row * canvas.owner.shape[1]
    for column in range(start, end, WIDTH):
        columns = ramp() + column
        near = a_row + step * columns
        _claim(canvas, first + column, (near > load(canvas.nearness, first + column)) & (columns < end), near, index)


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
    if abs(volume) < 1e-9 or (flags & faces.ONE_SIDED and volume > 0) or canvas.used[0] == MOST_SEEN:
        return
    rows, columns = len(canvas.owner), canvas.columns
    top, bottom = _rows(eye, corner, across, down, rows, columns)
    if top >= bottom:
        return
    a = _factor(eye, outward, 1 / volume)
    b, c = _factor(eye, _cross(down, corner), 1 / volume), _factor(eye, _cross(corner, across), 1 / volume)
    facing_sun = dot(outward, vector(lighting["to_sun"])) / math.sqrt(dot(outward, outward)) * -np.sign(volume)
    sunlit = 0.4 + 0.3 * facing_sun if flags & faces.BILLBOARD else max(facing_sun, 0.0)
    middle = plus(corner, across, 0.5)
    haze = 1 / (1 + lighting["visibility_m"] / math.sqrt(dot(middle, middle)))
    face = canvas.seen[canvas.used[0]]
    for axis in range(3):
        face["a"][axis], face["b"][axis], face["c"][axis] = a[axis], b[axis], c[axis]
        light = 1.0 if flags & faces.GLOWS else lighting["ambient"][axis] + lighting["sun"][axis] * sunlit
        face["light"][axis], face["veil"][axis] = light * (1 - haze), lighting["haze"][axis] * haze
    face["texels"][0], face["texels"][1] = repeats[0] * textures.SIZE, repeats[1] * textures.SIZE
    face["texture"], face["label"], face["flags"] = texture, label, flags

    for row in range(top, bottom):
        low, high = _narrow(0.0, columns - 1.0, b, row)
        low, high = _narrow(low, high, c, row)
        low, high = _narrow(low, high, plus(a, b, -1.0), row)
        low, high = _narrow(low, high, plus(a, c, -1.0), row)
        if low > high:
            continue
        canvas.touched[row] = True
        if flags & faces.CUTOUT:
            _fill_cutout(canvas, atlas, face, eye.samples, row, math.ceil(low), int(high) + 1)
        else:
            _fill(canvas, face, row, math.ceil(low), int(high) + 1)
    canvas.used[0] += 1


@helper
def clear(canvas: Canvas) -> None:
    canvas.used[0] = 1
    for row in range(len(canvas.touched)):
        for column in range(0, canvas.columns if canvas.touched[row] else 0, WIDTH):
            store(canvas.nearness, row * canvas.owner.shape[1] + column, 0)
            store(canvas.owner, row * canvas.owner.shape[1] + column, 0)
        canvas.touched[row] = False


@helper
def _in_sight(eye: Eye, x: Any, y: Any, radius_m: Any, farthest_m: Any) -> Any:
    """Of one circle on the map, or of lanes of them."""
    x, y = x - eye.position[0], y - eye.position[1]
    cos, sin, edge_cos, edge_sin = eye.wedge
    ahead, aside = x * cos + y * sin, abs(y * cos - x * sin)
    return (aside * edge_cos - ahead * edge_sin < 1.5 * radius_m) & (x * x + y * y < farthest_m * farthest_m)


@helper
def _draw_car(canvas: Canvas, atlas: np.ndarray, eye: Eye, lighting: np.void, car: np.void, agent: np.void) -> None:
    look, shape, height_m = agent["look"], 0, _CAR_HEIGHT_M + 0.1 * (agent["look"] // _CAR_COLOURS % 3)
    first_texture, sides = textures.CAR + look % _CAR_COLOURS * textures.CAR_PANELS, textures.CAR_PANELS - 1
    if agent["model"] == VARIED:
        first_texture, shape = models.CAR + look % models.CARS * textures.CAR_PANELS, look % len(_CAR_HEIGHTS_M)
        height_m = _CAR_HEIGHTS_M[shape]
    profile, up = _CAR_PROFILES[shape], (0.0, 0.0, height_m)
    cos, sin = math.cos(car["yaw"]), math.sin(car["yaw"])
    length = (2 * car["half_length"] * cos, 2 * car["half_length"] * sin, 0.0)
    width = (-2 * car["half_width"] * sin, 2 * car["half_width"] * cos, 0.0)
    rear_left = plus(plus((car["x"], car["y"], 0.0), length, -0.5), width, -0.5)
    # A two-wheeler has no body, but a cross of two pictures in the place of the sides.
    for panel in range(sides if agent["model"] == TWO_WHEELER else 0, sides + 4):
        texture, label, flags = first_texture + min(panel, sides), labels.VEHICLE, faces.CUTOUT
        if panel < sides:
            upper, lower = (panel + 1, panel) if profile[panel + 1, 1] > profile[panel, 1] else (panel, panel + 1)
            corner = plus(plus(rear_left, length, profile[upper, 0]), up, profile[upper, 1])
            end = plus(plus(rear_left, length, profile[lower, 0]), up, profile[lower, 1])
            across, down, flags = width, plus(end, corner, -1.0), faces.CUTOUT if panel in (0, sides - 1) else 0
        elif panel < sides + 2 and agent["model"] == TWO_WHEELER:
            texture, down = models.TWO_WHEELER + look % models.TWO_WHEELERS * 2 + panel - sides, (0.0, 0.0, -_RIDER_M)
            foot, across = (
                (plus(rear_left, length, 0.3), width) if panel == sides else (plus(rear_left, width, 0.5), length)
            )
            corner = plus(foot, down, -1.0)
        elif panel < sides + 2:
            corner, across, down = plus(plus(rear_left, width, panel - sides), up, 1.0), length, (0.0, 0.0, -up[2])
        else:  # The shade under the car, and the shadow beside it.
            cast_m = (panel - sides - 2) * min(0.8 / lighting["to_sun"][2], 1.6)
            corner = (
                rear_left[0] - lighting["to_sun"][0] * cast_m,
                rear_left[1] - lighting["to_sun"][1] * cast_m,
                0.001,
            )
            across, down, flags = length, width, faces.SHADOW
            if agent["model"] == TWO_WHEELER:
                corner, down = plus(corner, width, 0.3), scaled(width, 0.4)
        _draw(canvas, atlas, eye, lighting, corner, across, down, (1.0, 1.0), texture, label, flags)


@helper
def draw_others(
    canvas: Canvas,
    atlas: np.ndarray,
    eye: Eye,
    lighting: np.void,
    others: np.ndarray,
    agents: np.ndarray,
    time_s: float,
) -> None:
    for index in range(len(others)):
        other, look = others[index], agents[index]["look"]
        if not _in_sight(eye, other["x"], other["y"], 3.0, _FARTHEST_PROP_M):
            continue
        if other["kind"] == PEDESTRIAN:
            stride = int(look + time_s * other["speed"] * 5) % textures.STRIDES if other["speed"] else 0
            corner = (other["x"] - _WALKER_WIDTH_M / 2, other["y"], _WALKER_HEIGHT_M)
            across, down = (_WALKER_WIDTH_M, 0.0, 0.0), (0.0, 0.0, -_WALKER_HEIGHT_M)
            texture, flags = textures.WALKER + look % LOOKS * textures.STRIDES + stride, faces.CUTOUT | faces.BILLBOARD
            if agents[index]["model"] == VARIED:
                texture = models.WALKER + look % models.WALKERS * textures.STRIDES + stride
            _draw(canvas, atlas, eye, lighting, corner, across, down, (1.0, 1.0), texture, labels.PEDESTRIAN, flags)
        elif agents[index]["model"] == KIOSK:
            corner, across, down = (other["x"] - 0.5, other["y"], _KIOSK_M), (1.0, 0.0, 0.0), (0.0, 0.0, -_KIOSK_M)
            _draw(
                canvas,
                atlas,
                eye,
                lighting,
                corner,
                across,
                down,
                (1.0, 1.0),
                models.KIOSK,
                labels.OTHER,
                faces.BILLBOARD,
            )
        else:
            _draw_car(canvas, atlas, eye, lighting, other, agents[index])


class Scenery(NamedTuple):
    """The faces that never move. Most are out of sight, so what decides that is kept apart, to be read quickly."""

    faces: np.ndarray
    #: (4, faces + WIDTH): x, y and the radius of a circle round each, and the distance up to which it is drawn.
    circles: np.ndarray


def scenery_of(listed: np.ndarray) -> Scenery:
    middles, radii = listed["corner"] + listed["across"] / 2, np.abs(listed["across"][:, :2]).sum(axis=1) / 2
    is_large = np.isin(listed["label"], (labels.BUILDING, labels.VEGETATION))
    circles = np.array([*middles.T[:2], radii, np.where(is_large, _FARTHEST_BUILDING_M, _FARTHEST_PROP_M)], np.float32)
    return Scenery(listed, np.pad(circles, [(0, 0), (0, WIDTH)]))


@helper
def draw_scenery(
    canvas: Canvas, atlas: np.ndarray, eye: Eye, lighting: np.void, scenery: Scenery, lights: np.ndarray
) -> None:
    circles, length = scenery.circles, scenery.circles.shape[1]
    for first in range(0, len(scenery.faces), WIDTH):
        x, y = load(circles, first), load(circles, length + first)
        seen = any_of(_in_sight(eye, x, y, load(circles, 2 * length + first), load(circles, 3 * length + first)))
        for lane in range(WIDTH if seen else 0):
            if seen >> lane & 1:
                face = scenery.faces[first + lane]
                corner, across, down = vector(face["corner"]), vector(face["across"]), vector(face["down"])
                texture = face["texture"] + (lights[face["signal"]] if face["signal"] >= 0 else 0)
                repeats = (face["repeats"][0], face["repeats"][1])
                _draw(
                    canvas, atlas, eye, lighting, corner, across, down, repeats, texture, face["label"], face["flags"]
                )
