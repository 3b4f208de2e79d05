"""Makes the faces of the white bars on the road: stop lines, zebra crossings, and stand-ins for arrows and letters.

The lines between lanes are not faces. `paving.py` draws those.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.rendering import models
from coach_ext.simulator.rendering.faces import NO_FLAGS, Face, plain_face
from coach_ext.simulator.styles import Style

#: Paint lies above the shadows of cars, which are faces too.
_PAINT_HEIGHT_M = 0.004
_STOP_LINE_M = 0.5
#: The chance that an arm of a junction has a zebra crossing. Arms are told apart by the nearest point of the compass.
_CROSSING_CHANCE = 0.6
_ARMS = 4
#: The middles of a crossing's stripes in one lane, as shares of the lane's width from its middle.
_STRIPE_PLACES = (-1 / 3, 0, 1 / 3)
#: A symbol is a few random bars, which pass for an arrow or for letters. A lane has one in about this distance.
_SYMBOL_SPACING_M = 50
_BARS_PER_SYMBOL = 3


class _Crossings(NamedTuple):
    """The zebra crossings of a town."""

    #: Whether each arm of each junction has one, as (junctions, arms).
    is_at_arm: np.ndarray
    stripe_width_m: float
    #: How far into the junction the stripes begin.
    inset_m: float
    stripe_length_m: float


def _bar(pose: np.ndarray, *, ahead_m: float, right_m: float, length_m: float, width_m: float) -> Face:
    """Return a white bar whose middle is so far from a pose of x, y and yaw. Its length runs along that yaw."""
    yaw = pose[2]
    ahead = np.array([math.cos(yaw), math.sin(yaw)])
    right = polylines.rightward(yaw)
    far_left = pose[:2] + (ahead_m + length_m / 2) * ahead + (right_m - width_m / 2) * right
    corner = (far_left[0], far_left[1], _PAINT_HEIGHT_M)
    across = (width_m * right[0], width_m * right[1], 0)
    down = (-length_m * ahead[0], -length_m * ahead[1], 0)
    return plain_face(corner, across, down, models.ROAD_PAINT, labels.ROAD_LINE, NO_FLAGS)


def _stop_line(town: Town, lane: np.void) -> Face:
    end = town.points[lane["last"]]
    return _bar(end, ahead_m=-_STOP_LINE_M / 2, right_m=0, length_m=_STOP_LINE_M, width_m=lane["width"])


def _random_crossings(town: Town, random: np.random.Generator) -> _Crossings:
    return _Crossings(
        is_at_arm=random.random((len(town.junctions) + 1, _ARMS)) < _CROSSING_CHANCE,
        stripe_width_m=random.uniform(0.3, 0.6),
        inset_m=random.uniform(0.5, 4),
        stripe_length_m=random.uniform(2, 3.5),
    )


def _crossing_stripes(town: Town, lane: np.void, crossings: _Crossings) -> Iterator[Face]:
    """Yield a lane's stripes of any crossings in the junctions behind its start and ahead of its end."""
    if not len(town.junctions):
        return
    for point, towards_junction in ((lane["first"], -1), (lane["last"], 1)):
        pose = town.points[point]
        x, y, yaw = pose
        junction = np.hypot(town.junctions["x"] - x, town.junctions["y"] - y).argmin()
        # A lane that leaves the junction is turned by two quarters, to find the arm of those that enter beside it.
        arm = round(yaw / (math.pi / 2) + 1 - towards_junction) % _ARMS
        if not crossings.is_at_arm[junction, arm]:
            continue
        for share in _STRIPE_PLACES:
            yield _bar(
                pose,
                ahead_m=towards_junction * (crossings.inset_m + crossings.stripe_length_m / 2),
                right_m=share * lane["width"],
                length_m=crossings.stripe_length_m,
                width_m=crossings.stripe_width_m,
            )


def _symbol_bars(town: Town, lane: np.void, random: np.random.Generator) -> Iterator[Face]:
    """Yield the bars of the symbols at random places in a lane."""
    symbol_count = random.poisson(lane["length"] / _SYMBOL_SPACING_M)
    for _ in range(symbol_count):
        pose = town.points[random.integers(lane["first"], lane["last"])]
        for _ in range(_BARS_PER_SYMBOL):
            yield _bar(
                pose,
                ahead_m=random.uniform(-1, 1),
                right_m=random.uniform(-0.6, 0.6),
                length_m=random.uniform(0.4, 3),
                width_m=random.uniform(0.15, 0.7),
            )


def paint_faces(town: Town, style: Style) -> Iterator[Face]:
    """Yield the lines at which cars stop. Domain randomisation adds zebra crossings, and symbols in the lanes."""
    random = np.random.default_rng(style.seed)
    crossings = _random_crossings(town, random)
    streets = town.lanes[town.lanes["junction"] < 0]
    for lane in streets:
        must_stop = lane["light"] >= 0 or lane["sign"] == STOP_SIGN
        if must_stop and style.has_stop_lines:
            yield _stop_line(town, lane)
        if style.is_randomised:
            yield from _crossing_stripes(town, lane, crossings)
            yield from _symbol_bars(town, lane, random)
