"""Colours the ground, one row of pixels at a time. The camera does not roll, so a whole row lies at one depth.

The ground's maps are smooth, so they are read into a strip every few pixels, and interpolated between. Every edge and
line is averaged over the pixel's footprint in closed form, which is why nothing shimmers in the distance.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import float32, helper, int64, uint64
from coach_ext.driving.roads.ground import (
    ALONG,
    CELL_M,
    EDGE,
    LINE_OFFSET,
    NO_LINE,
    PATCHES,
)
from coach_ext.driving.roads.lanes import Marking
from coach_ext.simulator.rendering import faces
from coach_ext.simulator.rendering.lanes import (
    WIDTH,
    Lanes,
    any_of,
    floats,
    floor,
    gather,
    ints,
    load,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.raster import Eye, Vector, level_for, plus, scaled
from coach_ext.simulator.rendering.shading import Colours

GRAIN_CELL_M, GRAIN_CELLS, GRAIN_LEVELS, GRAIN_UNIT = 0.016, 512, 7, 24
_KERB_WIDTH_M, _SLAB_M, _JOINT_M = 0.22, 1.0, 0.04
_EDGE_LINE_INSET_M = 0.4
#: A run is the pixels from one reading to the next.
_READING_SPACING_M, _SHORTEST_RUN, _LONGEST_RUN = 0.5, 3, 32

# What is read. A "spread" is how much a value changes within one pixel.
(
    _EDGE,
    _EDGE_SPREAD,
    _KERB_FACE,
    _OFFSET,
    _OFFSET_SPREAD,
    _ALONG,
    _ALONG_SPREAD,
    _PAINTED,
    _PATCHES,
    _MARKING,
    _SHADE,
) = range(11)
_DASHED_WHITE, _SOLID_WHITE, _SOLID_YELLOW, _DOUBLE_YELLOW = (int(kind) - 0.5 for kind in list(Marking)[1:5])
_DOUBLE_LINE_M = 0.13
#: Room for the readings of the widest camera. It is fixed, so that the kernel finds each quantity without arithmetic.
_STRIP_LENGTH = 4096 // _SHORTEST_RUN + 3 * WIDTH


def new_strip() -> np.ndarray:
    """By quantity: the readings of one row, and then the rise from each to the next."""
    return np.zeros(2 * (_SHADE + 1) * _STRIP_LENGTH, np.float32)


class Paving(NamedTuple):
    """`finish` is one FINISH. `grain` has blur levels, `tiled` and in GRAIN_UNITs."""

    corner: np.ndarray
    surface: np.ndarray
    markings: np.ndarray
    finish: np.ndarray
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
    #: The size of a pixel on the ground.
    footprint_m: float
    run: int


@helper
def ground_row(eye: Eye, column: float, row: float) -> GroundRow:
    """For the row of pixels whose first centre is at this sample position. Above the horizon, the depth is infinite."""
    ray = plus(plus(eye.first, eye.per_column, column), eye.per_row, row)
    if ray[2] > -1e-3:
        return GroundRow(math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, _SHORTEST_RUN)
    depth = eye.position[2] / -ray[2]
    x, y, _ = plus(eye.position, ray, depth)
    step_x, step_y = eye.per_column[0] * depth * eye.samples, eye.per_column[1] * depth * eye.samples
    stretch, gloss = abs(eye.per_row[2] / ray[2]) * eye.samples, 0.22 + 0.7 * (1 - min(-ray[2], 1.0)) ** 4
    step_m = math.sqrt(step_x**2 + step_y**2)
    run = min(max(int(_READING_SPACING_M / step_m), _SHORTEST_RUN), _LONGEST_RUN)
    run -= run % WIDTH if run > WIDTH else 0
    return GroundRow(depth, x, y, step_x, step_y, stretch, gloss, max(step_m, 0.6 * stretch * depth), run)


@helper
def _cells(origin: float, offsets: Lanes, count: int) -> tuple[Lanes, Lanes]:
    """On one axis of a map, the cell that each place lies in, and how far. Beyond the map, its edge continues."""
    whole = int(origin)  # It stays out of float32.
    places = min(max(offsets + (origin - whole), -whole), count - 1.001 - whole)
    cells = min(floor(places), count - 2 - whole)
    return ints(cells) + whole, places - cells


@helper
def _field(grid: np.ndarray, channel: int, channels: int, cells: Lanes, down: Lanes, right: Lanes) -> tuple:
    """A channel's value, and its slopes per CELL_M along x and y. `cells` are the upper left ones' first items."""
    below = channel + grid.shape[1] * channels
    upper_left, lower_left = floats(gather(grid, cells, channel)), floats(gather(grid, cells, below))
    upper_rise = gather(grid, cells, channel + channels) - upper_left
    lower_rise = gather(grid, cells, below + channels) - lower_left
    upper, lower = upper_left + upper_rise * right, lower_left + lower_rise * right
    slope_x = (upper_rise + (lower_rise - upper_rise) * down) / CELL_M
    return upper + (lower - upper) * down, slope_x, (lower - upper) / CELL_M


@helper
def _spread(field: tuple, line: GroundRow, from_x: Lanes, from_y: Lanes) -> Lanes:
    along_row = field[1] * line.step_x + field[2] * line.step_y
    return abs(along_row) + abs(field[1] * from_x + field[2] * from_y) * line.stretch + 2e-3


@helper
def read_ground(strip: np.ndarray, paving: Paving, shadows: np.ndarray, eye: Eye, line: GroundRow, width: int) -> None:
    """Fill the strip."""
    surface, count = paving.surface, (width - 1) // line.run + 2
    shade = shadows[min(level_for(1.7 * line.footprint_m / faces.SHADOW_CELL_M), len(shadows) - 1)]
    x, y = eye.position[0] - paving.corner[0], eye.position[1] - paving.corner[1]
    for first in range(0, count, WIDTH):
        pixels = (ramp() + first) * line.run
        from_x, from_y = (
            line.x - eye.position[0] + line.step_x * pixels,
            line.y - eye.position[1] + line.step_y * pixels,
        )
        columns, right = _cells(x / CELL_M, from_x / CELL_M, surface.shape[1])
        rows, down = _cells(y / CELL_M, from_y / CELL_M, surface.shape[0])
        cells = (rows * surface.shape[1] + columns) * 4
        edge, offset = _field(surface, EDGE, 4, cells, down, right), _field(surface, LINE_OFFSET, 4, cells, down, right)
        along, patches = _field(surface, ALONG, 4, cells, down, right), _field(surface, PATCHES, 4, cells, down, right)
        marking = floats(gather(paving.markings, cells >> 2, 0))
        columns, right = _cells(x / faces.SHADOW_CELL_M, from_x / faces.SHADOW_CELL_M, shade.shape[1])
        rows, down = _cells(y / faces.SHADOW_CELL_M, from_y / faces.SHADOW_CELL_M, shade.shape[0])
        # The ground is flat, but a ray that lands just behind the kerb would have met its upright face first.
        kerb_face_m = max(edge[1] * from_x + edge[2] * from_y, 0) * (
            paving.finish[0]["kerb_height_m"] / eye.position[2]
        )
        readings = (
            edge[0],
            _spread(edge, line, from_x, from_y),
            min(kerb_face_m, 1.5) + 0.02,
            offset[0],
            _spread(offset, line, from_x, from_y),
            along[0],
            _spread(along, line, from_x, from_y),
            # Where the nearest line changes, the offset jumps, and may pass through 0 with no line there.
            where((abs(offset[0]) < NO_LINE / 10) & (abs(offset[1]) + abs(offset[2]) < 2), 1.0, -9.0),
            patches[0] / (1 + 0.5 * line.stretch * line.depth_m),
            marking,
            _field(shade, 0, 1, rows * shade.shape[1] + columns, down, right)[0] / 255,
        )
        for quantity in range(len(readings)):
            store(strip, 2 * quantity * _STRIP_LENGTH + first, readings[quantity])
    for first in range(0, count - 1, WIDTH):
        for start in range(first, 2 * (_SHADE + 1) * _STRIP_LENGTH, 2 * _STRIP_LENGTH):
            store(strip, start + _STRIP_LENGTH, load(strip, start + 1) - load(strip, start))


@helper
def _unit(value: Lanes) -> Lanes:
    return min(max(value, 0), 1)


class _Place(NamedTuple):
    """Of WIDTH pixels in a strip: the reading before them, and how far each is through the three runs from there."""

    first: int
    shares: tuple[Lanes, Lanes, Lanes]


@helper
def _place(line: GroundRow, start: int) -> _Place:
    first = uint64(start) // uint64(line.run)
    runs = (ramp() + (start - int64(first) * line.run)) * (1 / line.run)
    return _Place(first, (min(runs, 1), _unit(runs - 1), max(runs - 2, 0)))


@helper
def _at(strip: np.ndarray, quantity: int, place: _Place) -> Lanes:
    start, shares = place.first + uint64(2 * quantity * _STRIP_LENGTH), place.shares
    first, second, third = uint64(_STRIP_LENGTH), uint64(_STRIP_LENGTH + 1), uint64(_STRIP_LENGTH + 2)
    return strip[start] + (
        strip[start + first] * shares[0] + strip[start + second] * shares[1] + strip[start + third] * shares[2]
    )


@helper
def _stripes(value: Lanes, spread: Lanes, width: float, period: float) -> Lanes:
    """The share of value ± spread / 2 that lies in the first `width` of a period."""
    low = value - spread * 0.5
    low -= floor(low * (1 / period)) * period
    whole = floor((low + spread) * (1 / period))
    return (whole * width + min(low + spread - whole * period, width) - min(low, width)) / spread


@helper
def _band(offset: Lanes, spread: Lanes, half_width: float) -> Lanes:
    """How much of offset ± spread / 2 lies within `half_width` of 0. Negative if none does."""
    return min(offset + spread * 0.5, half_width) - max(offset - spread * 0.5, -half_width)


@helper
def _cover(
    strip: np.ndarray, finish: np.void, place: _Place, edge: Lanes, per_spread: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """The shares of each pixel that are road, painted line and verge."""
    offset, spread = _at(strip, _OFFSET, place), _at(strip, _OFFSET_SPREAD, place)
    marking, half_width = _at(strip, _MARKING, place), finish["line_half_width_m"]
    # The finish says how the usual line is drawn, which is the dashed yellow one.
    apart = where(marking < _DASHED_WHITE, finish["line_offset_m"], where(marking > _DOUBLE_YELLOW, _DOUBLE_LINE_M, 0))
    on_line = _band(offset - apart, spread, half_width)
    if any_of(apart > 0):
        on_line = max(on_line, 0) + where(apart > 0, max(_band(offset + apart, spread, half_width), 0), 0)
    road, line = _unit(0.5 - edge * per_spread), floats(0)
    if any_of(on_line > 0):
        along, along_spread = _at(strip, _ALONG, place), _at(strip, _ALONG_SPREAD, place)
        dashes = _stripes(along, along_spread, finish["dash_m"], finish["dash_period_m"])
        if any_of(marking > _DASHED_WHITE):
            white = _stripes(
                along, along_spread, min(finish["dash_m"], finish["dash_period_m"] / 2), finish["dash_period_m"]
            )
            dashes = where(marking > _SOLID_WHITE, 1, where(marking > _DASHED_WHITE, white, dashes))
        line = _unit(on_line / spread) * dashes * _unit(_at(strip, _PAINTED, place)) * road
    return road, line, _unit(0.5 + (edge - finish["verge_from_m"]) * per_spread)


@helper
def ground_labels(strip: np.ndarray, finish: np.void, row: GroundRow, start: int) -> Lanes:
    place = _place(row, start)
    road, line, verge = _cover(strip, finish, place, _at(strip, _EDGE, place), 1 / _at(strip, _EDGE_SPREAD, place))
    beside = where(verge > 0.5, labels.OTHER, labels.SIDEWALK)
    return where(road > 0.5, where(line > 0.5, labels.ROAD_LINE, labels.ROAD), beside)


class Look(NamedTuple):
    """What all the ground of one frame has in common, in float32."""

    asphalt: Vector
    slabs: Vector
    verge: Vector
    paint: Vector
    ambient: Vector
    sun: Vector
    haze: Vector
    wet: float
    water_level: float


@helper
def _single(values: np.ndarray, factor: float) -> Vector:
    return float32(values[0] * factor), float32(values[1] * factor), float32(values[2] * factor)


@helper
def look_of(paving: Paving, lighting: np.void) -> Look:
    finish, puddles = paving.finish[0], lighting["puddles"]
    return Look(
        _single(finish["asphalt"], 1.0), _single(finish["pavement"], 1.0), _single(finish["verge"], 1.0),
        _single(finish["paint"], 1.0), _single(lighting["ambient"], 1.0),
        _single(lighting["sun"], np.float64(math.sqrt(lighting["to_sun"][2]))), _single(lighting["haze"], 1.0),
        float32(min(2 * puddles, 1.0)), float32(1.5 * puddles - 1.5),
    )  # fmt: skip


def tiled(grain: np.ndarray) -> np.ndarray:
    """Each level in squares of 8 by 8 cells. One fills a line of the cache, whichever way a row of pixels runs."""
    return np.ascontiguousarray(grain.reshape(GRAIN_LEVELS, GRAIN_CELLS // 8, 8, GRAIN_CELLS // 8, 8).swapaxes(2, 3))


@helper
def find_grain(cells: np.ndarray, row: GroundRow, width: int) -> None:
    """Fill `cells` with the index into the grain of each pixel."""
    level = min(level_for(1.7 * row.footprint_m / GRAIN_CELL_M), GRAIN_LEVELS - 1)
    scale, tiles = 65536 / GRAIN_CELL_M, GRAIN_CELLS - 8  # Fixed point, with 16 bits below the cell.
    step_x, step_y = int(row.step_x * scale), int(row.step_y * scale)
    x, y = int(row.x * scale) + step_x * ramp(), int(row.y * scale) + step_y * ramp()
    for start in range(0, width, WIDTH):
        tile = (level * GRAIN_CELLS + (y >> 16 & tiles)) * GRAIN_CELLS + (x >> 16 & tiles) * 8
        store(cells, start, tile + (y >> 16 & 7) * 8 + (x >> 16 & 7))
        x, y = x + WIDTH * step_x, y + WIDTH * step_y


@helper
def _weathered(
    strip: np.ndarray, finish: np.void, row: GroundRow, place: _Place, road: Lanes, line: Lanes, grain: Lanes
) -> tuple[Lanes, Lanes]:
    """The paint, worn and with any line along the road's edge; and the factor by which repairs and cracks darken."""
    edge, spread, patches = _at(strip, _EDGE, place), _at(strip, _EDGE_SPREAD, place), _at(strip, _PATCHES, place)
    line += finish["edge_line"] * _unit(_band(edge + _EDGE_LINE_INSET_M, spread, 0.07) / spread)
    line = min(line, road) * (1 - finish["wear"] * _unit(0.6 + 0.5 * patches + 0.3 * grain))
    repairs = _stripes(_at(strip, _ALONG, place), _at(strip, _ALONG_SPREAD, place), 2.2, 11.0)
    repairs *= _stripes(edge, spread, 1.1, 2.9) * _unit(4 * patches)
    # A crack follows a contour of the stains.
    cracks = _unit(1 - 14 * abs(patches + 0.05 * grain - 0.5)) * (1 / (1 + 12 * row.footprint_m))
    return line, 1 - finish["repairs"] * repairs - finish["cracks"] * cracks


@helper
def shade_ground(
    strip: np.ndarray, finish: np.void, look: Look, row: GroundRow, start: int, grain: Lanes, under_car: Lanes
) -> tuple[Colours, Lanes, Lanes]:
    """Of WIDTH pixels from `start`, before the haze: the ground's colour, the share of light that it mirrors, and the
    share that is in the sun.
    """
    place = _place(row, start)
    edge, spread, patches = _at(strip, _EDGE, place), _at(strip, _EDGE_SPREAD, place), _at(strip, _PATCHES, place)
    per_spread = 1 / spread
    road, line, verge = _cover(strip, finish, place, edge, per_spread)
    # Tyres polish the middle of each lane, and dirt gathers in the gutter.
    asphalt = 0.94 + finish["stains"] * patches + finish["polish"] * _unit(abs(edge + 2.3) - 0.5)
    asphalt -= finish["gutter"] * _unit(1 + edge * 2.5)
    if finish["is_weathered"]:
        line, darkening = _weathered(strip, finish, row, place, road, line, grain)
        asphalt *= darkening
    marking = _at(strip, _MARKING, place)
    white = where((marking > _DASHED_WHITE) & (marking < _SOLID_YELLOW), line, 0)
    colour = plus(scaled(look.asphalt, (road - line) * asphalt), look.paint, line - white)
    colour = plus(colour, (look.paint[0], look.paint[0], look.paint[0]), white)
    if any_of(road < 1):
        behind_face = edge - _at(strip, _KERB_FACE, place)
        past_face, past_kerb = (
            _unit(0.5 + behind_face * per_spread),
            _unit(0.5 + (behind_face - _KERB_WIDTH_M) * per_spread),
        )
        joints = _stripes(_at(strip, _ALONG, place), _at(strip, _ALONG_SPREAD, place), _JOINT_M, _SLAB_M)
        joints += _stripes(behind_face - _KERB_WIDTH_M, spread, _JOINT_M, _SLAB_M)
        slabs = finish["kerb_face"] * (1 - road - past_face) + finish["kerb_top"] * (past_face - past_kerb)
        slabs += (past_kerb - verge) * (1 - finish["joints"] * joints + 0.8 * finish["stains"] * patches)
        colour = plus(plus(colour, look.slabs, slabs), look.verge, verge * (1 + 0.1 * patches))

    floodable = road + finish["pavement_puddles"] * (1 - road - verge)
    puddle = floodable * _unit(2.5 * (patches + 0.15 * grain + look.water_level))
    mirror = row.gloss * look.wet * (finish["sheen"] + (0.85 - finish["sheen"]) * puddle)
    sunlit = (1 - _at(strip, _SHADE, place)) * (1 - under_car)
    light = plus(look.ambient, look.sun, sunlit)
    own = (1 - mirror) * (1 + finish["grain"] * grain) * (1 - finish["soaking"] * look.wet) * (1 - 0.4 * under_car)
    return (colour[0] * light[0] * own, colour[1] * light[1] * own, colour[2] * light[2] * own), mirror, sunlit
