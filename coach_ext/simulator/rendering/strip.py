"""Reads the ground's maps along one row of pixels. The camera does not roll, so a whole row lies at one depth.

The maps are smooth, so they are read only every few pixels, into a strip, and are interpolated between those readings.
A "run" is the pixels from one reading to the next. The "spread" of a quantity is how much it changes within one pixel.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import helper, int64, uint64
from coach_ext.driving.roads.ground import ALONG, CELL_M, EDGE, LINE_OFFSET, NO_LINE, PATCHES
from coach_ext.simulator.rendering.lens import Eye, centre_sample
from coach_ext.simulator.rendering.ripmaps import level_for
from coach_ext.simulator.rendering.shadows import FULL_SHADE, SHADOW_CELL_M
from coach_ext.simulator.rendering.simd import (
    SIMD_WIDTH,
    Floats,
    Ints,
    aligned_zeros,
    floats,
    floor,
    gather,
    gather_eight,
    ints,
    padded,
    prefetch,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.vectors import plus_scaled


class Quantity(enum.IntEnum):
    """What a strip holds. Lengths are in metres."""

    #: The distance outside the road's edge, which is negative on the road.
    EDGE = 0
    EDGE_SPREAD = 1
    #: The width of the ground behind the road's edge that the kerb's upright face hides.
    KERB_FACE = 2
    #: The distance to the right of the nearest lane line.
    LINE_OFFSET = 3
    LINE_OFFSET_SPREAD = 4
    #: The distance along that line.
    ALONG = 5
    ALONG_SPREAD = 6
    #: It is 1 where LINE_OFFSET can be trusted, and falls steeply below 0 where it cannot.
    HAS_LINE = 7
    #: Coarse noise of deviation 1, for stains and puddles. It fades with distance.
    PATCHES = 8
    #: The nearest line's Marking.
    MARKING = 9
    #: The share of the sun that the scenery keeps off.
    SHADE = 10


_SURFACE_CHANNELS = 4
_READING_SPACING_M = 0.5
_SHORTEST_RUN = 3
_LONGEST_RUN = 32
#: A longer run is a multiple of this.
_RUN_STEP = 8
#: The pixels of a SIMD value lie in at most so many runs.
_MOST_RUNS = math.ceil((SIMD_WIDTH - 1) / _SHORTEST_RUN) + 1
_WIDEST_FRAME = 4096
#: The room for one quantity's readings. It is fixed, so that the kernel finds each quantity without arithmetic.
_QUANTITY_STRIDE = padded(_WIDEST_FRAME // _SHORTEST_RUN) + 3 * SIMD_WIDTH

#: A ray that falls by less than this in a metre counts as above the horizon.
_LEAST_FALL = 1e-3
#: A spread is divided by, so it is never 0.
_LEAST_SPREAD_M = 2e-3
_WIDEST_KERB_FACE_M = 1.5
_NARROWEST_KERB_FACE_M = 0.02
#: The shadows and the grain are blurred over this many times a pixel's footprint.
_BLUR_FOOTPRINTS = 1.7


class GroundMaps(NamedTuple):
    """All that the ground's look is read from."""

    #: These three are those of a `Ground`.
    corner: np.ndarray
    surface: np.ndarray
    markings: np.ndarray
    #: The result of `shadows.cast_shadows`.
    shadows: tuple[np.ndarray, ...]
    #: The result of `grain.paint_grain`.
    grain: np.ndarray
    #: An array of one FINISH.
    finish: np.ndarray


class GroundRow(NamedTuple):
    """Where a row of pixels meets the ground."""

    #: It is infinite above the horizon, where the other fields mean nothing.
    depth_m: float
    #: The place on the map of the first pixel.
    x: float
    y: float
    #: The step on the map from one pixel to the next.
    step_x: float
    step_y: float
    #: In the next row, a pixel's offset from the camera differs by this share.
    stretch: float
    #: The share of light that water mirrors at the row's grazing angle.
    reflectance: float
    #: The size of a pixel on the ground.
    footprint_m: float
    #: The pixels from one reading to the next.
    run: int


class StripPlace(NamedTuple):
    """Where a group's pixels lie in a strip."""

    strip: np.ndarray
    #: The index of the last reading that is not after the first of them.
    reading: int
    #: How many runs each pixel is from that reading.
    runs: Floats


class _Cells(NamedTuple):
    """Where SIMD_WIDTH places lie in a map."""

    #: The flat index of the cell to the upper left of each.
    indices: Ints
    #: How far each is towards the next column and the next row, from 0 to 1.
    right_share: Floats
    down_share: Floats


class _Field(NamedTuple):
    """A map's value at SIMD_WIDTH places, and its slopes there."""

    value: Floats
    slope_x: Floats
    slope_y: Floats


class _Places(NamedTuple):
    """Where SIMD_WIDTH readings are taken."""

    #: From the camera, on the map.
    offset_x: Floats
    offset_y: Floats
    #: In the surface and the markings.
    cells: _Cells
    #: In the level of the shadows that suits their row.
    shadow_cells: _Cells


def new_strip() -> np.ndarray:
    """Return the memory for the readings of one row of pixels."""
    return aligned_zeros((len(Quantity) * _QUANTITY_STRIDE,), np.float32)


@helper
def _run_for(step_m: float) -> int:
    """Return the pixels between readings, in a row whose pixels are so far apart on the ground."""
    run = min(max(int(_READING_SPACING_M / step_m), _SHORTEST_RUN), _LONGEST_RUN)
    return run - run % _RUN_STEP if run > _RUN_STEP else run


@helper
def ground_row_of(eye: Eye, row: int) -> GroundRow:
    """Return where a row of pixels meets the ground."""
    ray = plus_scaled(eye.first_ray, eye.per_column, centre_sample(0, eye.samples))
    ray = plus_scaled(ray, eye.per_row, centre_sample(row, eye.samples))
    fall = -ray[2]
    if fall < _LEAST_FALL:
        return GroundRow(math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, _SHORTEST_RUN)
    depth_m = eye.position[2] / fall
    x, y, _ = plus_scaled(eye.position, ray, depth_m)
    step_x = eye.per_column[0] * depth_m * eye.samples
    step_y = eye.per_column[1] * depth_m * eye.samples
    step_m = math.sqrt(step_x**2 + step_y**2)
    stretch = abs(eye.per_row[2] / fall) * eye.samples
    return GroundRow(
        depth_m=depth_m,
        x=x,
        y=y,
        step_x=step_x,
        step_y=step_y,
        stretch=stretch,
        reflectance=0.22 + 0.7 * (1 - min(fall, 1.0)) ** 4,  # It has the form of Schlick's approximation.
        footprint_m=max(step_m, 0.6 * stretch * depth_m),
        run=_run_for(step_m),
    )


@helper
def blur_level(ground_row: GroundRow, cell_m: float, levels: int) -> int:
    """Return which of a map's levels of blur suits a row. Each is twice as blurred as the one before."""
    return min(level_for(_BLUR_FOOTPRINTS * ground_row.footprint_m / cell_m), levels - 1)


@helper
def _locate_on_axis(origin: float, offsets: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the cell before each origin + offset, and the share of the way to the next, on an axis of `count` cells.

    All are measured in cells. Beyond the map, its edge continues.
    """
    whole = int(origin)  # It stays out of float32, which would lose the fraction's precision.
    places = min(max(offsets + (origin - whole), -whole), count - 1.001 - whole)
    cells = min(floor(places), count - 2 - whole)
    return ints(cells) + whole, places - cells


@helper
def _locate(
    grid: np.ndarray, cell_m: float, camera_m: tuple[float, float], offset_x: Floats, offset_y: Floats
) -> _Cells:
    """Return where the places at these offsets from the camera lie in a map. `camera_m` is from the map's corner."""
    columns, right_share = _locate_on_axis(camera_m[0] / cell_m, offset_x / cell_m, grid.shape[1])
    rows, down_share = _locate_on_axis(camera_m[1] / cell_m, offset_y / cell_m, grid.shape[0])
    return _Cells(rows * grid.shape[1] + columns, right_share, down_share)


@helper
def _bilinear(
    upper_left: Floats, upper_right: Floats, lower_left: Floats, lower_right: Floats, cells: _Cells
) -> _Field:
    """Interpolate between the values of four cells. The slopes are per metre if the cells are CELL_M wide."""
    upper_rise = upper_right - upper_left
    lower_rise = lower_right - lower_left
    upper = upper_left + upper_rise * cells.right_share
    lower = lower_left + lower_rise * cells.right_share
    return _Field(
        value=upper + (lower - upper) * cells.down_share,
        slope_x=(upper_rise + (lower_rise - upper_rise) * cells.down_share) / CELL_M,
        slope_y=(lower - upper) / CELL_M,
    )


@helper
def _surface_field(upper: tuple[Floats, ...], lower: tuple[Floats, ...], channel: int, cells: _Cells) -> _Field:
    """Interpolate one channel of the surface. `upper` and `lower` each have all channels of two cells side by side."""
    to_right = channel + _SURFACE_CHANNELS
    return _bilinear(upper[channel], upper[to_right], lower[channel], lower[to_right], cells)


@helper
def _shade_at(shadows: np.ndarray, cells: _Cells) -> Floats:
    """Return Quantity.SHADE."""
    below = shadows.shape[1]
    upper_left = floats(gather(shadows, cells.indices, 0))
    upper_right = floats(gather(shadows, cells.indices, 1))
    lower_left = floats(gather(shadows, cells.indices, below))
    lower_right = floats(gather(shadows, cells.indices, below + 1))
    return _bilinear(upper_left, upper_right, lower_left, lower_right, cells).value / FULL_SHADE


@helper
def _spread(field: _Field, ground_row: GroundRow, offset_x: Floats, offset_y: Floats) -> Floats:
    """Return how much a field changes within each of the pixels that lie at these offsets from the camera."""
    per_column = field.slope_x * ground_row.step_x + field.slope_y * ground_row.step_y
    per_stretch = field.slope_x * offset_x + field.slope_y * offset_y
    return abs(per_column) + abs(per_stretch) * ground_row.stretch + _LEAST_SPREAD_M


@helper
def _kerb_face_m(edge: _Field, offset_x: Floats, offset_y: Floats, kerb_to_camera_height: float) -> Floats:
    """Return Quantity.KERB_FACE. The ground is flat, but a ray that lands just behind a kerb would have met it."""
    camera_to_kerb_m = max(edge.slope_x * offset_x + edge.slope_y * offset_y, 0)
    return min(camera_to_kerb_m * kerb_to_camera_height, _WIDEST_KERB_FACE_M) + _NARROWEST_KERB_FACE_M


@helper
def _has_line(line_offset: _Field) -> Floats:
    """Return Quantity.HAS_LINE. Where the nearest line changes, the offset jumps, and may pass 0 with no line there."""
    is_near_line = abs(line_offset.value) < NO_LINE / 10
    is_smooth = abs(line_offset.slope_x) + abs(line_offset.slope_y) < 2
    return where(is_near_line & is_smooth, 1.0, -9.0)


@helper
def _write(strip: np.ndarray, quantity: Quantity, first: int, readings: Floats) -> None:
    store(strip, quantity.value * _QUANTITY_STRIDE + first, readings)


@helper
def _shadow_level(maps: GroundMaps, ground_row: GroundRow) -> int:
    return blur_level(ground_row, SHADOW_CELL_M, len(maps.shadows))


@helper
def _places_of(maps: GroundMaps, shadow_level: int, eye: Eye, ground_row: GroundRow, first: int) -> _Places:
    """Return where a row's readings from `first` on are taken."""
    camera_m = (eye.position[0] - maps.corner[0], eye.position[1] - maps.corner[1])
    pixel_columns = (ramp() + first) * ground_row.run
    offset_x = ground_row.x - eye.position[0] + ground_row.step_x * pixel_columns
    offset_y = ground_row.y - eye.position[1] + ground_row.step_y * pixel_columns
    cells = _locate(maps.surface, CELL_M, camera_m, offset_x, offset_y)
    shadow_cell_m = SHADOW_CELL_M * (1 << shadow_level)
    shadow_cells = _locate(maps.shadows[shadow_level], shadow_cell_m, camera_m, offset_x, offset_y)
    return _Places(offset_x, offset_y, cells, shadow_cells)


@helper
def _take_readings(
    strip: np.ndarray, maps: GroundMaps, shadow_level: int, eye: Eye, ground_row: GroundRow, first: int
) -> None:
    """Write a strip's SIMD_WIDTH readings from `first` on."""
    kerb_to_camera_height = maps.finish[0]["kerb_height_m"] / eye.position[2]
    offset_x, offset_y, cells, shadow_cells = _places_of(maps, shadow_level, eye, ground_row, first)
    items = cells.indices * _SURFACE_CHANNELS
    upper = gather_eight(maps.surface, items, 0)
    lower = gather_eight(maps.surface, items, maps.surface.shape[1] * _SURFACE_CHANNELS)
    edge = _surface_field(upper, lower, EDGE, cells)
    line_offset = _surface_field(upper, lower, LINE_OFFSET, cells)
    along = _surface_field(upper, lower, ALONG, cells)
    patches = _surface_field(upper, lower, PATCHES, cells)
    marking = floats(gather(maps.markings, cells.indices, 0))
    shade = _shade_at(maps.shadows[shadow_level], shadow_cells)

    _write(strip, Quantity.EDGE, first, edge.value)
    _write(strip, Quantity.EDGE_SPREAD, first, _spread(edge, ground_row, offset_x, offset_y))
    _write(strip, Quantity.KERB_FACE, first, _kerb_face_m(edge, offset_x, offset_y, kerb_to_camera_height))
    _write(strip, Quantity.LINE_OFFSET, first, line_offset.value)
    _write(strip, Quantity.LINE_OFFSET_SPREAD, first, _spread(line_offset, ground_row, offset_x, offset_y))
    _write(strip, Quantity.ALONG, first, along.value)
    _write(strip, Quantity.ALONG_SPREAD, first, _spread(along, ground_row, offset_x, offset_y))
    _write(strip, Quantity.HAS_LINE, first, _has_line(line_offset))
    _write(strip, Quantity.PATCHES, first, patches.value / (1 + 0.5 * ground_row.stretch * ground_row.depth_m))
    _write(strip, Quantity.MARKING, first, marking)
    _write(strip, Quantity.SHADE, first, shade)


@helper
def _reading_count(ground_row: GroundRow, width: int) -> int:
    return (width - 1) // ground_row.run + 2


@helper
def prefetch_strip(maps: GroundMaps, eye: Eye, ground_row: GroundRow, width: int) -> None:
    """Begin to fetch into the cache what `fill_strip` will read, unless the row before has read about the same."""
    if ground_row.stretch * ground_row.depth_m < SHADOW_CELL_M:
        return
    shadow_level = _shadow_level(maps, ground_row)
    shadows = maps.shadows[shadow_level]
    for first in range(0, _reading_count(ground_row, width), SIMD_WIDTH):
        places = _places_of(maps, shadow_level, eye, ground_row, first)
        items = places.cells.indices * _SURFACE_CHANNELS
        prefetch(maps.surface, items, 0)
        prefetch(maps.surface, items, maps.surface.shape[1] * _SURFACE_CHANNELS)
        prefetch(maps.markings, places.cells.indices, 0)
        prefetch(shadows, places.shadow_cells.indices, 0)
        prefetch(shadows, places.shadow_cells.indices, shadows.shape[1])


@helper
def fill_strip(strip: np.ndarray, maps: GroundMaps, eye: Eye, ground_row: GroundRow, width: int) -> None:
    """Read the maps along a row of `width` pixels, which lies below the horizon."""
    shadow_level = _shadow_level(maps, ground_row)
    for first in range(0, _reading_count(ground_row, width), SIMD_WIDTH):
        _take_readings(strip, maps, shadow_level, eye, ground_row, first)


@helper
def place_in(strip: np.ndarray, ground_row: GroundRow, start: int) -> StripPlace:
    """Return where the group of pixels from column `start` on lie in the strip of their row."""
    reading = uint64(start) // uint64(ground_row.run)
    runs = (ramp() + (start - int64(reading) * ground_row.run)) * (1 / ground_row.run)
    return StripPlace(strip, reading, runs)


@helper
def interpolate(place: StripPlace, quantity: Quantity) -> Floats:
    """Return a quantity at the group of pixels of a place."""
    first = place.reading + uint64(quantity.value * _QUANTITY_STRIDE)
    value = floats(0)
    for reading in range(_MOST_RUNS + 1):
        weight = max(1 - abs(place.runs - reading), 0)
        value += place.strip[first + uint64(reading)] * weight
    return value
