"""Colours the ground, one row of pixels at a time. The camera does not roll, so a whole row lies at one depth.

The ground's maps are smooth, so they are read every few pixels and interpolated into a strip. Turning the strip into
colours then needs no look-up and no branch, and compiles to vector instructions. Every edge and line is averaged
over the pixel's footprint in closed form, which is why nothing shimmers in the distance.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.backends.builtin.camera import faces
from coach_ext.driving.backends.builtin.camera.raster import Eye, Vector, level_for, plus, vector
from coach_ext.driving.backends.builtin.ground import (
    ALONG,
    CELL_M,
    EDGE,
    LINE_OFFSET,
    NO_LINE,
    PATCHES,
    PAVEMENT_WIDTH_M,
)
from coach_ext.driving.compiled import float32, helper, int32, uint64
from coach_ext.driving.geometry import sample

GRAIN_CELL_M, GRAIN_CELLS, GRAIN_LEVELS, GRAIN_UNIT = 0.016, 512, 7, 24
_KERB_HEIGHT_M, _KERB_WIDTH_M = 0.13, 0.22
_LINE_HALF_WIDTH_M, _DASH_M, _DASH_PERIOD_M = 0.08, 3.0, 6.0
_SLAB_M, _JOINT_M = 1.0, 0.04
_LINE_COLOUR = (226.0, 184.0, 60.0)
_READING_SPACING_M, _LONGEST_RUN = 0.5, 32

# A "spread" is how much a value changes within one pixel.
_READINGS = (
    "edge",
    "edge_spread",
    "kerb_face",
    "offset",
    "offset_spread",
    "along",
    "along_spread",
    "painted",
    "patches",
    "shade",
)
#: One row of pixels, by quantity. The fixed length lets the compiler see that the quantities do not overlap.
#: `red`, `green` and `blue` hold what is drawn over the ground, and `bare` the share of the pixel that is left to it.
STRIP = np.dtype(
    [
        (name, "f4", 4096 + _LONGEST_RUN)
        for name in (
            *_READINGS,
            "grain",
            "under_car",
            "bare",
            "red",
            "green",
            "blue",
            "mirror_red",
            "mirror_green",
            "mirror_blue",
        )
    ]
)


class Paving(NamedTuple):
    """`colours` has the rows asphalt, pavement and verge. `grain` is (blur levels, cells, cells), in GRAIN_UNITs."""

    corner: np.ndarray
    surface: np.ndarray
    colours: np.ndarray
    grain: np.ndarray


class GroundRow(NamedTuple):
    depth_m: float
    #: Where the first pixel lands, and how far the next one along the row is.
    x: float
    y: float
    step_x: float
    step_y: float
    #: Moving one row changes the offset from the camera by this share.
    stretch: float
    #: How much a wet surface mirrors, at this grazing angle.
    gloss: float


@helper
def ground_row(eye: Eye, column: float, row: float) -> GroundRow:
    """For the row of pixels whose first centre is at this sample position. Above the horizon, the depth is infinite."""
    ray = plus(plus(eye.first, eye.per_column, column), eye.per_row, row)
    if ray[2] > -1e-3:
        return GroundRow(math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    depth = eye.position[2] / -ray[2]
    x, y, _ = plus(eye.position, ray, depth)
    step_x, step_y = eye.per_column[0] * depth * eye.samples, eye.per_column[1] * depth * eye.samples
    stretch, gloss = abs(eye.per_row[2] / ray[2]) * eye.samples, 0.22 + 0.7 * (1 - min(-ray[2], 1.0)) ** 4
    return GroundRow(depth, x, y, step_x, step_y, stretch, gloss)


@helper
def _field(surface: np.ndarray, channel: int, row: float, column: float) -> Vector:
    """A channel's value, and its slopes per metre along x and y."""
    i, j, one = uint64(int(row)), uint64(int(column)), uint64(1)
    down, right = row - int(row), column - int(column)
    upper_left, lower_left = surface[i, j, channel], surface[i + one, j, channel]
    upper_rise, lower_rise = surface[i, j + one, channel] - upper_left, surface[i + one, j + one, channel] - lower_left
    upper, lower = upper_left + upper_rise * right, lower_left + lower_rise * right
    slope_x = (upper_rise + (lower_rise - upper_rise) * down) / CELL_M
    return upper + (lower - upper) * down, slope_x, (lower - upper) / CELL_M


@helper
def _spread(field: Vector, line: GroundRow, from_x: float, from_y: float) -> float:
    along_row = field[1] * line.step_x + field[2] * line.step_y
    return abs(along_row) + abs(field[1] * from_x + field[2] * from_y) * line.stretch + 2e-3


@helper
def _read(paving: Paving, shadows: np.ndarray, eye: Eye, line: GroundRow, pixel: int) -> tuple:
    """The _READINGS at one pixel."""
    x, y, surface = line.x + line.step_x * pixel, line.y + line.step_y * pixel, paving.surface
    column = min(max((x - paving.corner[0]) / CELL_M, 0.0), surface.shape[1] - 1.001)
    row = min(max((y - paving.corner[1]) / CELL_M, 0.0), surface.shape[0] - 1.001)
    from_x, from_y = x - eye.position[0], y - eye.position[1]
    edge, offset = _field(surface, EDGE, row, column), _field(surface, LINE_OFFSET, row, column)
    along = _field(surface, ALONG, row, column)
    # The ground is flat, but a ray that lands just behind the kerb would have met its upright face first.
    kerb_face_m = max(edge[1] * from_x + edge[2] * from_y, 0.0) * _KERB_HEIGHT_M / eye.position[2]
    return (
        edge[0],
        _spread(edge, line, from_x, from_y),
        min(kerb_face_m, 1.5) + 0.02,
        offset[0],
        _spread(offset, line, from_x, from_y),
        along[0],
        _spread(along, line, from_x, from_y),
        # Where the nearest line changes, the offset jumps, and may pass through 0 with no line there.
        1.0 if abs(offset[0]) < NO_LINE / 10 and abs(offset[1]) + abs(offset[2]) < 2 else -9.0,
        _field(surface, PATCHES, row, column)[0] / (1 + 0.5 * line.stretch * line.depth_m),
        sample(shadows, paving.corner, faces.SHADOW_CELL_M, x, y) / 255,
    )


@helper
def _between(first: tuple, last: tuple, index: int, share: float) -> float:
    return float32(first[index]) + float32(last[index] - first[index]) * share


@helper
def read_ground(strip: np.void, paving: Paving, shadows: np.ndarray, eye: Eye, line: GroundRow, width: int) -> None:
    """Fill the strip's readings and grain."""
    step_m = math.hypot(line.step_x, line.step_y)
    footprint_m = max(step_m, 0.6 * line.stretch * line.depth_m)
    shade = shadows[min(level_for(1.7 * footprint_m / faces.SHADOW_CELL_M), len(shadows) - 1)]
    run = min(max(int(_READING_SPACING_M / step_m), 3), _LONGEST_RUN)
    run -= run % 8 if run > 8 else 0  # Whole vectors.
    last = _read(paving, shade, eye, line, 0)
    for start in range(0, width, run):
        first, last = last, _read(paving, shade, eye, line, start + run)
        for index in range(run):
            pixel, share = uint64(start + index), float32(int32(index)) / float32(run)
            strip["edge"][pixel] = _between(first, last, 0, share)
            strip["edge_spread"][pixel] = _between(first, last, 1, share)
            strip["kerb_face"][pixel] = _between(first, last, 2, share)
            strip["offset"][pixel] = _between(first, last, 3, share)
            strip["offset_spread"][pixel] = _between(first, last, 4, share)
            strip["along"][pixel] = _between(first, last, 5, share)
            strip["along_spread"][pixel] = _between(first, last, 6, share)
            strip["painted"][pixel] = _between(first, last, 7, share)
            strip["patches"][pixel] = _between(first, last, 8, share)
            strip["shade"][pixel] = _between(first, last, 9, share)
    grain, mask = paving.grain[min(level_for(1.7 * footprint_m / GRAIN_CELL_M), GRAIN_LEVELS - 1)], GRAIN_CELLS - 1
    scale = 65536 / GRAIN_CELL_M  # Fixed point, with 16 bits below the cell.
    x, y, step_x, step_y = int(line.x * scale), int(line.y * scale), int(line.step_x * scale), int(line.step_y * scale)
    for column in range(width):
        strip["grain"][column] = grain[uint64(y >> 16 & mask), uint64(x >> 16 & mask)]
        x, y = x + step_x, y + step_y


@helper
def _unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@helper
def _stripes(value: float, spread: float, width: float, period: float) -> float:
    """The share of value ± spread / 2 that lies in the first `width` of a period."""
    low, high = value - spread / 2, value + spread / 2
    whole_low, whole_high = np.floor(low / period), np.floor(high / period)
    covered = min(high - whole_high * period, width) - min(low - whole_low * period, width)
    return ((whole_high - whole_low) * width + covered) / spread


@helper
def _cover(strip: np.void, pixel: int) -> tuple[float, float, float]:
    """The shares of a pixel that are road, painted line and verge."""
    edge, per_spread = strip["edge"][pixel], 1 / strip["edge_spread"][pixel]
    offset, spread = strip["offset"][pixel], strip["offset_spread"][pixel]
    on_line = min(offset + spread / 2, _LINE_HALF_WIDTH_M) - max(offset - spread / 2, -_LINE_HALF_WIDTH_M)
    dashes = _stripes(strip["along"][pixel], strip["along_spread"][pixel], _DASH_M, _DASH_PERIOD_M)
    road = _unit(0.5 - edge * per_spread)
    line = _unit(on_line / spread) * dashes * _unit(strip["painted"][pixel]) * road
    return road, line, _unit(0.5 + (edge - PAVEMENT_WIDTH_M - 0.2) * per_spread)


@helper
def ground_label(strip: np.void, pixel: int) -> int:
    road, line, verge = _cover(strip, pixel)
    if road > 0.5:
        return faces.ROAD_LINE if line > 0.5 else faces.ROAD
    return faces.OTHER if verge > 0.5 else faces.SIDEWALK


@helper
def colour_ground(strip: np.void, paving: Paving, lighting: np.void, row: GroundRow, width: int) -> None:
    """Add the ground's part to the strip's red, green and blue."""
    asphalt_colour, slab_colour, verge_colour = (
        vector(paving.colours[0]),
        vector(paving.colours[1]),
        vector(paving.colours[2]),
    )
    ambient, haze_colour, black = vector(lighting["ambient"]), vector(lighting["haze"]), (0.0, 0.0, 0.0)
    sun = plus(black, vector(lighting["sun"]), math.sqrt(lighting["to_sun"][2]))
    haze, wet, water_level = (
        row.depth_m / (row.depth_m + lighting["visibility_m"]),
        _unit(2 * lighting["puddles"]),
        1.5 * lighting["puddles"] - 1.5,
    )
    for pixel in range(width):
        road, line, verge = _cover(strip, pixel)
        edge, spread, patches = strip["edge"][pixel], strip["edge_spread"][pixel], strip["patches"][pixel]
        grain, under_car = strip["grain"][pixel] / GRAIN_UNIT, strip["under_car"][pixel]
        # Tyres polish the middle of each lane, and dirt gathers in the gutter.
        asphalt = (road - line) * (
            0.94 + 0.025 * patches + 0.1 * _unit(abs(edge + 2.3) - 0.5) - 0.16 * _unit(1 + edge * 2.5)
        )
        behind_face = edge - strip["kerb_face"][pixel]
        past_face, past_kerb = _unit(0.5 + behind_face / spread), _unit(0.5 + (behind_face - _KERB_WIDTH_M) / spread)
        joints = _stripes(strip["along"][pixel], strip["along_spread"][pixel], _JOINT_M, _SLAB_M)
        joints += _stripes(behind_face - _KERB_WIDTH_M, spread, _JOINT_M, _SLAB_M)
        slabs = 0.48 * (1 - road - past_face) + 1.15 * (past_face - past_kerb)
        slabs += (past_kerb - verge) * (1 - 0.3 * joints + 0.02 * patches)
        colour = plus(plus(black, asphalt_colour, asphalt), _LINE_COLOUR, line)
        colour = plus(plus(colour, slab_colour, slabs), verge_colour, verge * (1 + 0.1 * patches))

        mirror = row.gloss * wet * (0.2 + 0.65 * road * _unit(2.5 * (patches + 0.15 * grain + water_level)))
        light = plus(ambient, sun, (1 - strip["shade"][pixel]) * (1 - under_car))
        clear, veil = strip["bare"][pixel] * (1 - haze), strip["bare"][pixel] * haze
        own = clear * (1 - mirror) * (1 + 0.05 * grain) * (1 - 0.24 * wet) * (1 - 0.4 * under_car)
        mirror *= clear
        strip["red"][pixel] += colour[0] * light[0] * own + strip["mirror_red"][pixel] * mirror + haze_colour[0] * veil
        strip["green"][pixel] += (
            colour[1] * light[1] * own + strip["mirror_green"][pixel] * mirror + haze_colour[1] * veil
        )
        strip["blue"][pixel] += (
            colour[2] * light[2] * own + strip["mirror_blue"][pixel] * mirror + haze_colour[2] * veil
        )
