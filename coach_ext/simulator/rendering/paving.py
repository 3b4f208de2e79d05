"""Colours and labels the ground from the readings in a strip, a group of pixels at a time.

Every edge and line is averaged over the pixel's footprint in closed form, which is why nothing shimmers in the
distance. For that, a pixel stands for the interval of value ± spread / 2 of each quantity. `finish` is always a FINISH.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import float32, helper
from coach_ext.driving.roads.lanes import Marking
from coach_ext.simulator.rendering.pixels import Colours
from coach_ext.simulator.rendering.simd import Floats, Ints, any_of, clamp_to_unit, floats, floor, where
from coach_ext.simulator.rendering.strip import GroundRow, Quantity, StripPlace, interpolate
from coach_ext.simulator.rendering.vectors import Vector, plus_scaled, scaled

#: A Marking is interpolated like the other quantities. So it counts as each kind from half below that kind's number.
_FROM_DASHED_WHITE = Marking.DASHED_WHITE - 0.5
_FROM_SOLID_WHITE = Marking.SOLID_WHITE - 0.5
_FROM_SOLID_YELLOW = Marking.SOLID_YELLOW - 0.5
_FROM_DOUBLE_YELLOW = Marking.DOUBLE_YELLOW - 0.5
#: Each part of a double yellow line lies this far from the middle.
_DOUBLE_LINE_OFFSET_M = 0.13
_EDGE_LINE_INSET_M = 0.4
_EDGE_LINE_HALF_WIDTH_M = 0.07

#: The middle of the outer lane is this far inside the road's edge, and tyres polish a band round it.
_POLISHED_INSET_M = 2.3
_POLISHED_HALF_WIDTH_M = 0.5
_GUTTER_WIDTH_M = 0.4
#: Repairs are rectangles in a grid that follows the road.
_REPAIR_LENGTH_M = 2.2
_REPAIR_PERIOD_ALONG_M = 11.0
_REPAIR_WIDTH_M = 1.1
_REPAIR_PERIOD_ACROSS_M = 2.9

_KERB_WIDTH_M = 0.22
_SLAB_M = 1.0
_JOINT_M = 0.04
#: The `Finish.sheen` of a puddle.
_PUDDLE_SHEEN = 0.85
#: A vehicle keeps this share of the sky's light off the ground in its shadow, as well as all of the sun's.
_VEHICLE_OCCLUSION = 0.4


class Palette(NamedTuple):
    """What all the ground of one frame has in common, in float32."""

    asphalt: Vector
    pavement: Vector
    verge: Vector
    paint: Vector
    #: The sky's and the sun's light on level ground, as factors on red, green and blue.
    ambient: Vector
    sun: Vector
    haze: Vector
    #: It goes from 0 for dry ground to 1.
    wetness: float
    #: Puddles lie where this and the ground's noise add up to more than 0.
    water_level: float


class ShadedGround(NamedTuple):
    """The ground in a group of pixels, before reflections, glare and haze are added."""

    colours: Colours
    #: The share of light that it mirrors, which `colours` leave out.
    mirror_share: Floats
    sunlit_share: Floats


class _Cover(NamedTuple):
    """The shares of a group of pixels that each surface covers. The kerb and the pavement have the rest."""

    #: It includes the painted lines.
    road: Floats
    line: Floats
    verge: Floats


@helper
def _float32_colour(colour: np.ndarray, factor: float = 1.0) -> Vector:
    return float32(colour[0] * factor), float32(colour[1] * factor), float32(colour[2] * factor)


@helper
def palette_of(finish: np.void, lighting: np.void) -> Palette:
    """Return the palette of a FINISH in a LIGHTING."""
    # The square root keeps the ground brighter under a low sun than it would really be.
    sun_on_ground = np.float64(math.sqrt(lighting["to_sun"][2]))
    return Palette(
        asphalt=_float32_colour(finish["asphalt"]),
        pavement=_float32_colour(finish["pavement"]),
        verge=_float32_colour(finish["verge"]),
        paint=_float32_colour(finish["paint"]),
        ambient=_float32_colour(lighting["ambient"]),
        sun=_float32_colour(lighting["sun"], sun_on_ground),
        haze=_float32_colour(lighting["haze"]),
        wetness=float32(min(2 * lighting["puddles"], 1.0)),
        water_level=float32(1.5 * lighting["puddles"] - 1.5),
    )


@helper
def _share_above_zero(value: Floats, per_spread: Floats) -> Floats:
    """Return the share of value ± spread / 2 that is positive. `per_spread` is 1 / spread."""
    return clamp_to_unit(0.5 + value * per_spread)


@helper
def _share_in_stripes(value: Floats, spread: Floats, width: float, period: float) -> Floats:
    """Return the share of value ± spread / 2 that lies in the first `width` of any period."""
    low = value - spread * 0.5
    low -= floor(low * (1 / period)) * period
    high = low + spread
    whole_periods = floor(high * (1 / period))
    striped_up_to_high = whole_periods * width + min(high - whole_periods * period, width)
    return (striped_up_to_high - min(low, width)) / spread


@helper
def _length_in_band(value: Floats, spread: Floats, half_width: float) -> Floats:
    """Return the length of value ± spread / 2 that lies within `half_width` of 0. It is negative if none does."""
    return min(value + spread * 0.5, half_width) - max(value - spread * 0.5, -half_width)


@helper
def _share_in_stripes_along(place: StripPlace, length_m: float, period_m: float) -> Floats:
    """Return the share of each pixel that lies in the first `length_m` of any period along the road."""
    along_m = interpolate(place, Quantity.ALONG)
    return _share_in_stripes(along_m, interpolate(place, Quantity.ALONG_SPREAD), length_m, period_m)


@helper
def _width_on_line_m(place: StripPlace, finish: np.void, marking: Floats, spread_m: Floats) -> Floats:
    """Return how much of each pixel's spread lies on the nearest lane line, single or double, if it had no gaps."""
    offset_m = interpolate(place, Quantity.LINE_OFFSET)
    half_width_m = finish["line_half_width_m"]
    # The finish says whether the usual line, which is the dashed yellow one, is double.
    part_offset_m = where(marking > _FROM_DOUBLE_YELLOW, _DOUBLE_LINE_OFFSET_M, 0)
    part_offset_m = where(marking < _FROM_DASHED_WHITE, finish["line_offset_m"], part_offset_m)
    is_double = part_offset_m > 0
    on_right_part_m = _length_in_band(offset_m - part_offset_m, spread_m, half_width_m)
    if not any_of(is_double):
        return on_right_part_m
    on_left_part_m = _length_in_band(offset_m + part_offset_m, spread_m, half_width_m)
    return max(on_right_part_m, 0) + where(is_double, max(on_left_part_m, 0), 0)


@helper
def _dash_share(place: StripPlace, finish: np.void, marking: Floats) -> Floats:
    """Return the share of the nearest line's length within each pixel that is painted."""
    period_m = finish["dash_period_m"]
    dashed_yellow = _share_in_stripes_along(place, finish["dash_m"], period_m)
    if not any_of(marking > _FROM_DASHED_WHITE):
        return dashed_yellow
    # A finish may close the gaps of the yellow line, but a white one that may be crossed keeps them.
    dashed_white = _share_in_stripes_along(place, min(finish["dash_m"], period_m / 2), period_m)
    is_solid = marking > _FROM_SOLID_WHITE
    return where(is_solid, 1, where(marking > _FROM_DASHED_WHITE, dashed_white, dashed_yellow))


@helper
def _cover_of(place: StripPlace, finish: np.void) -> _Cover:
    edge_m = interpolate(place, Quantity.EDGE)
    per_edge_spread = 1 / interpolate(place, Quantity.EDGE_SPREAD)
    road = clamp_to_unit(0.5 - edge_m * per_edge_spread)

    marking = interpolate(place, Quantity.MARKING)
    line_spread_m = interpolate(place, Quantity.LINE_OFFSET_SPREAD)
    on_line_m = _width_on_line_m(place, finish, marking, line_spread_m)
    line = floats(0)
    if any_of(on_line_m > 0):
        dashes = _dash_share(place, finish, marking)
        has_line = clamp_to_unit(interpolate(place, Quantity.HAS_LINE))
        line = clamp_to_unit(on_line_m / line_spread_m) * dashes * has_line * road
    verge = _share_above_zero(edge_m - finish["verge_from_m"], per_edge_spread)
    return _Cover(road, line, verge)


@helper
def ground_labels(place: StripPlace, finish: np.void) -> Ints:
    """Return the semantic label of the surface that covers most of each pixel."""
    cover = _cover_of(place, finish)
    on_road = where(cover.line > 0.5, labels.ROAD_LINE, labels.ROAD)
    off_road = where(cover.verge > 0.5, labels.TERRAIN, labels.SIDEWALK)
    return where(cover.road > 0.5, on_road, off_road)


@helper
def _asphalt_brightness(place: StripPlace, finish: np.void) -> Floats:
    """Return the factor on the asphalt's colour. Tyres polish the middle of a lane, and dirt gathers in the gutter."""
    edge_m = interpolate(place, Quantity.EDGE)
    unpolished = clamp_to_unit(abs(edge_m + _POLISHED_INSET_M) - _POLISHED_HALF_WIDTH_M)
    in_gutter = clamp_to_unit(1 + edge_m * (1 / _GUTTER_WIDTH_M))
    stained = 0.94 + finish["stains"] * interpolate(place, Quantity.PATCHES)
    return stained + finish["polish"] * unpolished - finish["gutter"] * in_gutter


@helper
def _weathered_line(place: StripPlace, finish: np.void, cover: _Cover, grain: Floats) -> Floats:
    """Return the share of each pixel that is paint, once any line along the road's edge is added and all is worn."""
    spread_m = interpolate(place, Quantity.EDGE_SPREAD)
    from_edge_line_m = interpolate(place, Quantity.EDGE) + _EDGE_LINE_INSET_M
    on_edge_line = clamp_to_unit(_length_in_band(from_edge_line_m, spread_m, _EDGE_LINE_HALF_WIDTH_M) / spread_m)
    fresh = min(cover.line + finish["edge_line"] * on_edge_line, cover.road)
    worn = clamp_to_unit(0.6 + 0.5 * interpolate(place, Quantity.PATCHES) + 0.3 * grain)
    return fresh * (1 - finish["wear"] * worn)


@helper
def _damage_brightness(place: StripPlace, finish: np.void, footprint_m: float, grain: Floats) -> Floats:
    """Return the factor by which repairs and cracks darken the asphalt."""
    edge_m = interpolate(place, Quantity.EDGE)
    spread_m = interpolate(place, Quantity.EDGE_SPREAD)
    patches = interpolate(place, Quantity.PATCHES)
    in_repair_along = _share_in_stripes_along(place, _REPAIR_LENGTH_M, _REPAIR_PERIOD_ALONG_M)
    in_repair_across = _share_in_stripes(edge_m, spread_m, _REPAIR_WIDTH_M, _REPAIR_PERIOD_ACROSS_M)
    # The grid of repairs shows only where the coarse noise is positive.
    repairs = in_repair_along * (in_repair_across * clamp_to_unit(4 * patches))
    # A crack follows a contour of that noise, which the grain makes ragged. It fades as pixels grow.
    from_contour = abs(patches + 0.05 * grain - 0.5)
    cracks = clamp_to_unit(1 - 14 * from_contour) * (1 / (1 + 12 * footprint_m))
    return 1 - finish["repairs"] * repairs - finish["cracks"] * cracks


@helper
def _road_colours(
    place: StripPlace, finish: np.void, palette: Palette, cover: _Cover, footprint_m: float, grain: Floats
) -> Colours:
    """Return the unlit colours of the asphalt and its lines, weighted by their shares of each pixel."""
    line = cover.line
    brightness = _asphalt_brightness(place, finish)
    if finish["is_weathered"]:
        line = _weathered_line(place, finish, cover, grain)
        brightness *= _damage_brightness(place, finish, footprint_m, grain)
    marking = interpolate(place, Quantity.MARKING)
    white_line = where((marking > _FROM_DASHED_WHITE) & (marking < _FROM_SOLID_YELLOW), line, 0)
    white = (palette.paint[0], palette.paint[0], palette.paint[0])
    colours = scaled(palette.asphalt, (cover.road - line) * brightness)
    colours = plus_scaled(colours, palette.paint, line - white_line)
    return plus_scaled(colours, white, white_line)


@helper
def _pavement_weight(place: StripPlace, finish: np.void, cover: _Cover) -> Floats:
    """Return the factor on the pavement's colour: the shares of the kerb and the slabs, each times its brightness.

    Outward from the road come the kerb's upright face, its top, the slabs and the verge.
    """
    spread_m = interpolate(place, Quantity.EDGE_SPREAD)
    per_spread = 1 / spread_m
    past_face_m = interpolate(place, Quantity.EDGE) - interpolate(place, Quantity.KERB_FACE)
    past_kerb_m = past_face_m - _KERB_WIDTH_M
    past_face = _share_above_zero(past_face_m, per_spread)
    past_kerb = _share_above_zero(past_kerb_m, per_spread)
    kerb = finish["kerb_face"] * (1 - cover.road - past_face) + finish["kerb_top"] * (past_face - past_kerb)

    joints = _share_in_stripes_along(place, _JOINT_M, _SLAB_M)
    joints += _share_in_stripes(past_kerb_m, spread_m, _JOINT_M, _SLAB_M)
    slab_brightness = 1 - finish["joints"] * joints + 0.8 * finish["stains"] * interpolate(place, Quantity.PATCHES)
    return kerb + (past_kerb - cover.verge) * slab_brightness


@helper
def _sheen(place: StripPlace, finish: np.void, palette: Palette, cover: _Cover, grain: Floats) -> Floats:
    """Return how well each pixel mirrors once the ground is wet. That is most in a puddle."""
    floodable = cover.road + finish["pavement_puddles"] * (1 - cover.road - cover.verge)
    water_depth = interpolate(place, Quantity.PATCHES) + 0.15 * grain + palette.water_level
    puddle = floodable * clamp_to_unit(2.5 * water_depth)
    return finish["sheen"] + (_PUDDLE_SHEEN - finish["sheen"]) * puddle


@helper
def shade_ground(
    place: StripPlace, finish: np.void, palette: Palette, ground_row: GroundRow, grain: Floats, shadow_share: Floats
) -> ShadedGround:
    """Return the lit ground of a group of pixels, given their grain and the share of each in a vehicle's shadow."""
    cover = _cover_of(place, finish)
    unlit = _road_colours(place, finish, palette, cover, ground_row.footprint_m, grain)
    if any_of(cover.road < 1):
        verge_weight = cover.verge * (1 + 0.1 * interpolate(place, Quantity.PATCHES))
        unlit = plus_scaled(unlit, palette.pavement, _pavement_weight(place, finish, cover))
        unlit = plus_scaled(unlit, palette.verge, verge_weight)

    mirror_share = ground_row.reflectance * palette.wetness * _sheen(place, finish, palette, cover, grain)
    sunlit_share = (1 - interpolate(place, Quantity.SHADE)) * (1 - shadow_share)
    light = plus_scaled(palette.ambient, palette.sun, sunlit_share)
    brightness = (
        (1 - mirror_share)
        * (1 + finish["grain"] * grain)
        * (1 - finish["soaking"] * palette.wetness)
        * (1 - _VEHICLE_OCCLUSION * shadow_share)
    )
    lit = (unlit[0] * light[0], unlit[1] * light[1], unlit[2] * light[2])
    return ShadedGround(scaled(lit, brightness), mirror_share, sunlit_share)
