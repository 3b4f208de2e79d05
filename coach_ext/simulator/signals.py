"""Where lights and signs are mounted. A map may put one on a lane, so its pole goes to the nearest verge."""

import functools
from typing import NamedTuple

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import build_ground, nearest_off_road
from coach_ext.driving.roads.town import Town


class Signals(NamedTuple):
    """Places are (n, 2). A pole that found no room is NaN."""

    light_poles: np.ndarray
    #: For each light, its heads: one on its pole, or one above each of its lanes.
    heads: list[np.ndarray]
    #: The lanes that have a sign beside them, and its pole.
    signed_lanes: np.ndarray
    sign_poles: np.ndarray


@functools.lru_cache(maxsize=16)
def signals_of(town: Town, shift_m: float) -> Signals:
    """`shift_m` moves the lights at the roadside towards the traffic."""
    ground, ends, heads = build_ground(town), town.points[town.lanes["last"]], []
    declared = np.column_stack([town.lights["x"], town.lights["y"]])
    shifts_m = shift_m * ~town.lights["is_overhead"]
    declared -= shifts_m[:, None] * np.column_stack([np.cos(town.lights["yaw"]), np.sin(town.lights["yaw"])])
    poles = np.reshape([nearest_off_road(ground, item) for item in declared], (-1, 2))
    for index, (light, place) in enumerate(zip(town.lights, np.where(np.isnan(poles), declared, poles), strict=True)):
        right = polylines.rightward(float(light["yaw"]))
        asides_m = (ends[town.lanes["light"] == index, :2] - place) @ right if light["is_overhead"] else np.zeros(1)
        heads.append(place + asides_m[:, None] * right)
    lanes = np.flatnonzero((town.lanes["sign"] > 0) & (town.neighbours[town.lanes["last"], 1] < 0))
    beside = ends[lanes, :2] + 2.8 * polylines.rightward(ends[lanes, 2])
    return Signals(poles, heads, lanes, np.reshape([nearest_off_road(ground, item) for item in beside], (-1, 2)))
