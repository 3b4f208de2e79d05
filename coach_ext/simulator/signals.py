"""Where traffic lights and signs are mounted. A map may put one on a lane, so its pole goes to the nearest verge."""

import functools
from typing import NamedTuple

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import Ground, nearest_off_road
from coach_ext.driving.roads.land import Window, land_of
from coach_ext.driving.roads.lanes import NO_SIGN, SpeedSign
from coach_ext.driving.roads.town import Town

#: A sign stands this far to the right of the middle of its lane, if that is off the road.
_SIGN_OFFSET_M = 2.8
#: The column of `Town.neighbours` that has the lane to the right.
_RIGHT_SIDE = 1


class Signals(NamedTuple):
    """The places of a town's lights and signs, as x and y. That of a pole which found no room is NaN."""

    #: The pole of each light, as (lights, 2).
    light_poles: np.ndarray
    #: The heads of each light, as (heads, 2). It has one on its pole, or one above each of its lanes.
    heads: list[np.ndarray]
    #: The indices of the lanes that have a sign beside them.
    signed_lanes: np.ndarray
    #: The pole of each of those signs, as (signs, 2).
    sign_poles: np.ndarray
    #: Each speed sign as (signs, 4): its pole's x and y, the heading of the traffic that reads it, and its km/h.
    speed_signs: np.ndarray


def _lane_ends(town: Town, lanes: np.ndarray) -> np.ndarray:
    """Return the (lanes, 3) x, y and yaw at which the lanes with these indices end."""
    return town.points[town.lanes["last"][lanes]]


def _poles_near(ground: Ground, places: np.ndarray) -> np.ndarray:
    """Return the nearest place off the road to each of these (places, 2). It is NaN for none, and beyond the ground."""
    poles = np.full(places.shape, np.nan)
    for row in np.flatnonzero(ground.covers(places)):
        poles[row] = nearest_off_road(ground, places[row])
    return poles


def _speed_signs(town: Town, ground: Ground) -> np.ndarray:
    """Return `Signals.speed_signs`. A sign that holds for several lanes is there once."""
    by_place: dict[tuple[float, float], tuple[int, SpeedSign]] = {}
    for lane, record in enumerate(town.records):
        by_place |= {(sign.x, sign.y): (lane, sign) for sign in record.speed_signs or ()}
    yaws = [town.points[town.point_at(lane, sign.along_m), 2] for lane, sign in by_place.values()]
    limits_kmh = [sign.limit_kmh for _, sign in by_place.values()]
    signs = np.column_stack([_poles_near(ground, np.reshape(list(by_place), (-1, 2))), yaws, limits_kmh])
    return signs[np.isfinite(signs[:, 0])]


def _wanted_light_places(town: Town, shift_m: float) -> np.ndarray:
    """Return the map's (lights, 2) places, with the lights at the roadside moved `shift_m` towards the traffic."""
    lights = town.lights
    places = np.column_stack([lights["x"], lights["y"]])
    ahead = np.column_stack([np.cos(lights["yaw"]), np.sin(lights["yaw"])])
    shifts_m = np.where(lights["is_overhead"], 0.0, shift_m)
    return places - shifts_m[:, None] * ahead


def _heads(town: Town, light_index: int, place: np.ndarray) -> np.ndarray:
    """Return the (heads, 2) places of the heads of a light that is mounted at `place`."""
    light = town.lights[light_index]
    if not light["is_overhead"]:
        return place[None]
    right = polylines.rightward(float(light["yaw"]))
    lane_ends = _lane_ends(town, np.flatnonzero(town.lanes["light"] == light_index))
    offsets_m = (lane_ends[:, :2] - place) @ right
    return place + offsets_m[:, None] * right


@functools.lru_cache(maxsize=16)
def signals_of(town: Town, window: Window, shift_m: float) -> Signals:
    """Return where a town's signals are mounted. `shift_m` moves the lights at the roadside towards the traffic."""
    ground = land_of(town).ground(window)
    wanted_places = _wanted_light_places(town, shift_m)
    light_poles = _poles_near(ground, wanted_places)
    light_places = np.where(np.isnan(light_poles), wanted_places, light_poles)
    heads = [_heads(town, index, place) for index, place in enumerate(light_places)]

    is_rightmost = town.neighbours[town.lanes["last"], _RIGHT_SIDE] < 0
    signed_lanes = np.flatnonzero((town.lanes["sign"] != NO_SIGN) & is_rightmost)
    lane_ends = _lane_ends(town, signed_lanes)
    sign_poles = _poles_near(ground, lane_ends[:, :2] + _SIGN_OFFSET_M * polylines.rightward(lane_ends[:, 2]))
    return Signals(light_poles, heads, signed_lanes, sign_poles, _speed_signs(town, ground))
