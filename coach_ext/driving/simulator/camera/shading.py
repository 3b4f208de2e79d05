"""The colour of a pixel on a face, on the ground or in the sky. Each is averaged over the pixel's footprint."""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.simulator.camera import faces, textures
from coach_ext.driving.simulator.camera.raster import Eye, Vector, level_for, level_start, plus, vector
from coach_ext.driving.simulator.camera.weather import SKY_TOP_DEG
from coach_ext.driving.simulator.ground import ALONG, CELL_M, EDGE, LINE_OFFSET, NO_LINE, PATCHES, PAVEMENT_WIDTH_M

GRAIN_CELL_M, GRAIN_CELLS = 0.035, 256
_KERB_HEIGHT_M, _KERB_WIDTH_M = 0.13, 0.22
_LINE_HALF_WIDTH_M, _DASH_M, _DASH_PERIOD_M = 0.08, 3.0, 6.0
_SLAB_M, _JOINT_M = 1.0, 0.04
_LINE_COLOUR = (226.0, 184.0, 60.0)


class Paint(NamedTuple):
    """A town's surfaces. `colours` has the rows asphalt, pavement and verge; `grain` is (blur levels, cells, cells)."""

    corner: np.ndarray
    surface: np.ndarray
    colours: np.ndarray
    grain: np.ndarray
    atlas: np.ndarray
    faces: np.ndarray


class GroundRow(NamedTuple):
    """The ground under one row of pixels. The camera does not roll, so the whole row is at one depth."""

    depth_m: float
    #: Where the first pixel lands, and how far the next one along the row is.
    x: float
    y: float
    step_x: float
    step_y: float
    #: Moving one row changes the offset from the camera by this share.
    stretch: float
    grain_level: int
    shadow_level: int
    haze: float
    #: How much a wet surface mirrors, at this grazing angle.
    gloss: float


@helper
def mix(first: Vector, second: Vector, share: float) -> Vector:
    return plus(first, plus(second, first, -1.0), share)


@helper
def _scaled(colour: Vector, factor: float) -> Vector:
    return colour[0] * factor, colour[1] * factor, colour[2] * factor


@helper
def _unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@helper
def _blend(grid: np.ndarray, row: int, next_row: int, column: int, next_column: int, down: float, right: float) -> float:
    i, next_i, j, next_j = np.uint64(row), np.uint64(next_row), np.uint64(column), np.uint64(next_column)
    upper_left, lower_left = np.float32(grid[i, j]), np.float32(grid[next_i, j])
    upper = upper_left + (np.float32(grid[i, next_j]) - upper_left) * np.float32(right)
    lower = lower_left + (np.float32(grid[next_i, next_j]) - lower_left) * np.float32(right)
    return upper + (lower - upper) * np.float32(down)


@helper
def _blend_colour(image: np.ndarray, row: int, next_row: int, column: int, next_column: int, down: float, right: float) -> Vector:
    return (
        np.float64(_blend(image[:, :, 0], row, next_row, column, next_column, down, right)),
        np.float64(_blend(image[:, :, 1], row, next_row, column, next_column, down, right)),
        np.float64(_blend(image[:, :, 2], row, next_row, column, next_column, down, right)),
    )


@helper
def _texels(share: float, texels: float, level: int) -> tuple[int, int, float]:
    """The two neighbouring texels of one axis, and the share of the second. The pattern repeats but has an edge."""
    last = texels / (1 << level) - 1
    position = min(max(share * (last + 1) - 0.5, 0.0), max(last, 0.0))
    index, mask, start = int(position), (textures.SIZE >> level) - 1, level_start(level)
    return start + (index & mask), start + ((index + 1) & mask), position - index


@helper
def shade_face(atlas: np.ndarray, face: np.void, lighting: np.void, samples: int, column: float, row: float) -> Vector:
    a, b, c = face["a"], face["b"], face["c"]
    depth = 1 / max(a[0] + a[1] * column + a[2] * row, 1e-3)
    u, v = (b[0] + b[1] * column + b[2] * row) * depth, (c[0] + c[1] * column + c[2] * row) * depth
    width, height = face["texels"][0], face["texels"][1]
    level_u = level_for(max(abs(b[1] - u * a[1]), abs(b[2] - u * a[2])) * depth * samples * width)
    level_v = level_for(max(abs(c[1] - v * a[1]), abs(c[2] - v * a[2])) * depth * samples * height)
    left, right, across = _texels(u, width, level_u)
    top, bottom, down = _texels(v, height, level_v)
    red, green, blue = _blend_colour(atlas[face["texture"]], top, bottom, left, right, down, across)
    lit = (red * face["light"][0], green * face["light"][1], blue * face["light"][2])
    return mix(lit, vector(lighting["haze"]), depth / (depth + lighting["visibility_m"]))


@helper
def sky_position(sky: np.ndarray, azimuth: float, elevation: float) -> tuple[float, float]:
    """(row, column) in a picture of the sky, for an azimuth from 0 upward."""
    row = min(max(elevation / math.radians(SKY_TOP_DEG), 0.0), 0.999) * (sky.shape[0] - 1)
    return row, azimuth * sky.shape[1] / (2 * math.pi)


@helper
def shade_sky(sky: np.ndarray, azimuth: float, elevation: float) -> Vector:
    row, column = sky_position(sky, azimuth, elevation)
    i, j, mask = int(row), int(column), sky.shape[1] - 1
    return _blend_colour(sky, i, i + 1, j & mask, (j + 1) & mask, row - i, column - j)


@helper
def ground_row(eye: Eye, lighting: np.void, column: float, row: float) -> GroundRow:
    """For the row of pixels whose first centre is at this sample position. Above the horizon, the depth is infinite."""
    ray = plus(plus(eye.first, eye.per_column, column), eye.per_row, row)
    if ray[2] > -1e-3:
        return GroundRow(math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0, 0.0, 0.0)
    depth = eye.position[2] / -ray[2]
    step_x, step_y = eye.per_column[0] * depth * eye.samples, eye.per_column[1] * depth * eye.samples
    stretch = abs(eye.per_row[2] / ray[2]) * eye.samples
    footprint_m = max(math.hypot(step_x, step_y), 0.6 * stretch * depth)
    return GroundRow(
        depth,
        eye.position[0] + ray[0] * depth,
        eye.position[1] + ray[1] * depth,
        step_x,
        step_y,
        stretch,
        min(level_for(footprint_m / GRAIN_CELL_M), faces.BLUR_LEVELS - 1),
        min(level_for(footprint_m / faces.SHADOW_CELL_M), faces.BLUR_LEVELS - 1),
        depth / (depth + lighting["visibility_m"]),
        0.22 + 0.7 * (1 - min(-ray[2], 1.0)) ** 4,
    )


@helper
def _field(surface: np.ndarray, channel: int, i: int, j: int, down: float, right: float) -> Vector:
    """A channel's value, and its slopes per metre along x and y."""
    row, column, one = np.uint64(i), np.uint64(j), np.uint64(1)
    upper_left, lower_left = surface[row, column, channel], surface[row + one, column, channel]
    upper_rise = surface[row, column + one, channel] - upper_left
    lower_rise = surface[row + one, column + one, channel] - lower_left
    upper, lower = upper_left + upper_rise * right, lower_left + lower_rise * right
    return upper + (lower - upper) * down, (upper_rise + (lower_rise - upper_rise) * down) / CELL_M, (lower - upper) / CELL_M


@helper
def _spread(field: Vector, line: GroundRow, from_x: float, from_y: float) -> float:
    """How much a field changes within one pixel."""
    along_row = field[1] * line.step_x + field[2] * line.step_y
    return abs(along_row) + abs(field[1] * from_x + field[2] * from_y) * line.stretch + 1e-3


@helper
def _stripes(value: float, spread: float, width: float, period: float) -> float:
    """The share of value ± spread / 2 that lies in the first `width` of a period."""
    low, high = value - spread / 2, value + spread / 2
    whole_low, whole_high = math.floor(low / period), math.floor(high / period)
    covered = min(high - whole_high * period, width) - min(low - whole_low * period, width)
    return ((whole_high - whole_low) * width + covered) / spread


@helper
def ground_surface(paint: Paint, eye: Eye, line: GroundRow, x: float, y: float) -> tuple[Vector, float, float, int]:
    """The unlit colour at a place, the share of the pixel that is road, the patch noise there, and its label."""
    surface = paint.surface
    column = min(max((x - paint.corner[0]) / CELL_M, 0.0), surface.shape[1] - 1.001)
    row = min(max((y - paint.corner[1]) / CELL_M, 0.0), surface.shape[0] - 1.001)
    i, j = int(row), int(column)
    down, right, from_x, from_y = row - i, column - j, x - eye.position[0], y - eye.position[1]
    edge = _field(surface, EDGE, i, j, down, right)
    per_spread = 1 / _spread(edge, line, from_x, from_y)
    patches = _field(surface, PATCHES, i, j, down, right)[0] / (1 + 0.5 * line.stretch * line.depth_m)
    road = _unit(0.5 - edge[0] * per_spread)
    colour, label = _scaled(vector(paint.colours[0]), 1 + 0.025 * patches), faces.ROAD
    if road > 0:
        # Tyres polish the middle of each lane, and dirt gathers in the gutter.
        colour = _scaled(colour, 0.94 + 0.1 * _unit(abs(edge[0] + 2.3) - 0.5) - 0.16 * _unit(1 + edge[0] * 2.5))
        offset = _field(surface, LINE_OFFSET, i, j, down, right)
        if abs(offset[0]) < NO_LINE / 10 and abs(offset[1]) + abs(offset[2]) < 2:
            spread = _spread(offset, line, from_x, from_y)
            covered = min(offset[0] + spread / 2, _LINE_HALF_WIDTH_M) - max(offset[0] - spread / 2, -_LINE_HALF_WIDTH_M)
            if covered > 0:
                along = _field(surface, ALONG, i, j, down, right)
                share = covered / spread * _stripes(along[0], _spread(along, line, from_x, from_y), _DASH_M, _DASH_PERIOD_M)
                colour, label = mix(colour, _LINE_COLOUR, share), faces.ROAD_LINE if share > 0.5 else faces.ROAD
    if road < 1:
        # The ground is flat, but a ray that lands just behind the kerb would have met its upright face first.
        face_m = max(edge[1] * from_x + edge[2] * from_y, 0.0) * _KERB_HEIGHT_M / eye.position[2]
        face_m = min(face_m, 1.5) + 0.02
        pavement = vector(paint.colours[1])
        along = _field(surface, ALONG, i, j, down, right)
        joints = _stripes(along[0], _spread(along, line, from_x, from_y), _JOINT_M, _SLAB_M)
        joints += _stripes(edge[0] - face_m - _KERB_WIDTH_M, 1 / per_spread, _JOINT_M, _SLAB_M)
        beside = _scaled(pavement, 1 - 0.3 * joints + 0.02 * patches)
        beside = mix(_scaled(pavement, 1.15), beside, _unit(0.5 + (edge[0] - face_m - _KERB_WIDTH_M) * per_spread))
        verge = _unit(0.5 + (edge[0] - PAVEMENT_WIDTH_M - 0.2) * per_spread)
        beside = mix(beside, _scaled(vector(paint.colours[2]), 1 + 0.1 * patches), verge)
        face = _unit(0.5 - (edge[0] - face_m) * per_spread) - road
        colour = plus(plus(_scaled(colour, road), pavement, 0.48 * face), beside, 1 - road - face)
        label = label if road > 0.5 else faces.SIDEWALK if verge < 0.5 else faces.OTHER
    return colour, road, patches, label


@helper
def shade_ground(
    paint: Paint, shadows: np.ndarray, lighting: np.void, eye: Eye, line: GroundRow, column: int, under_car: bool,
    mirrored: Vector,
) -> Vector:  # fmt: skip
    x, y = line.x + line.step_x * column, line.y + line.step_y * column
    colour, road, patches, _ = ground_surface(paint, eye, line, x, y)

    u, v = abs(x - paint.corner[0]) / GRAIN_CELL_M, abs(y - paint.corner[1]) / GRAIN_CELL_M
    i, j, mask = int(v), int(u), GRAIN_CELLS - 1
    grain = _blend(paint.grain[line.grain_level], i & mask, (i + 1) & mask, j & mask, (j + 1) & mask, v - i, u - j)
    u = min(max((x - paint.corner[0]) / faces.SHADOW_CELL_M, 0.0), shadows.shape[2] - 1.001)
    v = min(max((y - paint.corner[1]) / faces.SHADOW_CELL_M, 0.0), shadows.shape[1] - 1.001)
    i, j = int(v), int(u)
    shade = 1.0 if under_car else _blend(shadows[line.shadow_level], i, i + 1, j, j + 1, v - i, u - j) / 255

    wet = _unit(2 * lighting["puddles"])
    puddle = wet * road * _unit(2.5 * (patches + 0.15 * grain - 1.5 + 1.5 * lighting["puddles"]))
    brightness = (1 + 0.05 * grain) * (1 - 0.24 * wet) * (0.6 if under_car else 1.0)
    sunlit, sun, ambient = (1 - shade) * math.sqrt(lighting["to_sun"][2]), lighting["sun"], lighting["ambient"]
    colour = (
        colour[0] * brightness * (ambient[0] + sun[0] * sunlit),
        colour[1] * brightness * (ambient[1] + sun[1] * sunlit),
        colour[2] * brightness * (ambient[2] + sun[2] * sunlit),
    )
    colour = mix(colour, mirrored, line.gloss * (0.2 * wet + 0.65 * puddle))
    return mix(colour, vector(lighting["haze"]), line.haze)
