"""How an expert crosses or joins a stream of vehicles that have priority. It tries several speeds in its mind.

`points` is its path as (n, 3) of x, y and heading, `index` is the point nearest to `ego`, and `line` is the stream's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.cars import Car, CarModel, Tuning
from coach_ext.driving.car import DRIVETRAIN_FIELDS, move
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.experts.control import STOPPING_DASH_MPS, Pace, controls_for, cruising_mps
from coach_ext.driving.experts.paths import Path
from coach_ext.driving.geometry import distance_to_box, overlap, to_local
from coach_ext.driving.roads.lanes import POINT_SPACING_M, USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.world import ACTOR, SCRIPT, STEP_SECONDS, VEHICLE

#: It looks so many steps ahead. The traffic on a lane that it changes to will brake for it after the second.
_HORIZON_STEPS = 90
_HEEDED_AFTER_STEPS = 35
#: A car on that lane whose centre is farther ahead than this is an obstacle like any other.
_ABREAST_M = 4.0
#: It minds a stream that its path meets within this distance.
_NOTICE_M = 70.0
#: A car is in a stream's way if it is this near to the line, and a vehicle belongs to the stream if it is.
_CORRIDOR_M = 1.35
#: It waits this far before that, which gives it a run-up, and takes this braking in m/s² to be possible.
_RUN_UP_M = 7.5
_HARDEST_BRAKING = 6.5
#: It goes if it then misses every vehicle by this much. Once it is under way, the second is enough.
_MARGIN_M = 0.6
_LEAST_MARGIN_M = 0.25
#: A stream whose vehicles all follow within this time may never have such a gap, so there it takes this share of both.
_DENSE_HEADWAY_S = 2.0
_DENSE_SHARE = 0.2
#: A vehicle that has just set off is expected to gain speed at this rate, in m/s².
_SETTING_OFF = 3.0
_DASH_MPS = 12.0
#: It takes on the speed of a stream that it joins, unless that is a crawl, or this much below its own.
_CRAWL_MPS = 3.0
_DRIVETRAIN = np.dtype(DRIVETRAIN_FIELDS, align=True)


class Gap(NamedTuple):
    """What a stream asks of a car."""

    #: How far ahead it must stand.
    halt_m: float = math.inf
    #: The speed at which it dashes, or 0 if it drives as usual.
    dash_mps: float = 0.0


@kernel
def _find_on_line(line: np.ndarray, others: np.ndarray, places: np.ndarray) -> None:
    """Fill in for each of the others its place on a line, in points, or -1 if it is none of that line's vehicles."""
    for row in range(len(others)):
        other = others[row]
        places[row] = -1.0
        least_square = _CORRIDOR_M**2
        if other["kind"] != VEHICLE:
            continue
        for index in range(len(line)):
            square = (line[index, 0] - other["x"]) ** 2 + (line[index, 1] - other["y"]) ** 2
            if square < least_square and math.cos(line[index, 2] - other["yaw"]) > 0.8:
                least_square = square
                ahead_m, _ = to_local(other["x"], other["y"], line[index, 0], line[index, 1], line[index, 2])
                places[row] = max(index + ahead_m / POINT_SPACING_M, 0.0)


@helper
def _line_point_beside(line: np.ndarray, box: np.void) -> int:
    """Return a point of a line whose corridor a box reaches into, or -1."""
    reach_m = box["half_length"] + box["half_width"] + _CORRIDOR_M
    for index in range(0, len(line), 2):
        is_near = abs(line[index, 0] - box["x"]) < reach_m and abs(line[index, 1] - box["y"]) < reach_m
        if is_near and distance_to_box(line[index, 0], line[index, 1], box) < _CORRIDOR_M:
            return index
    return -1


@kernel
def _meeting(points: np.ndarray, index: int, line: np.ndarray, box: np.void) -> tuple[float, bool]:
    """Return how far ahead a car first gets in a stream's way, and whether it then joins it.

    `box` is a copy of the car, and is overwritten.
    """
    is_inside = _line_point_beside(line, box) >= 0
    enter_m = math.inf
    aligned_m = 0.0
    for ahead in range(index, min(index + int(_NOTICE_M / POINT_SPACING_M), len(points)), 2):
        box["x"], box["y"], box["yaw"] = points[ahead, 0], points[ahead, 1], points[ahead, 2]
        beside = _line_point_beside(line, box)
        if beside >= 0:
            enter_m = min(enter_m, (ahead - index) * POINT_SPACING_M)
            aligned_m += 2 * POINT_SPACING_M if math.cos(line[beside, 2] - box["yaw"]) > 0.97 else 0.0
    return enter_m if is_inside else max(enter_m, 1.0), aligned_m > 2


@kernel
def _foresee(
    model: CarModel,
    tuning: Tuning,
    points: np.ndarray,
    index: int,
    limits_mps: np.ndarray,
    pace: Pace,
    dash_mps: float,
    drivetrain: np.void,
    future: np.ndarray,
) -> None:
    """Fill in the array of ACTOR `future`, whose first is the car now, with the car at each further step."""
    drivetrain["throttle_s"] = 1.0
    for step in range(1, len(future)):
        future[step] = future[step - 1]
        car = future[step]
        while index + 1 < len(points):
            ahead_m, _ = to_local(car["x"], car["y"], points[index, 0], points[index, 1], points[index, 2])
            if ahead_m < POINT_SPACING_M / 2:
                break
            index += 1
        steer, throttle, brake, _ = controls_for(tuning, points, index, car, math.inf, limits_mps, pace, dash_mps)
        drivetrain["steer"] = steer
        drivetrain["throttle"] = throttle
        drivetrain["brake"] = brake
        if step == 1:  # The world does not say what the wheels and the engine have reached.
            drivetrain["wheels"] = steer
            drivetrain["engine"] = min(tuning.idle_throttle * car["speed"], max(throttle, tuning.idle_throttle))
        moved = move(model, drivetrain, car["x"], car["y"], car["yaw"], car["speed"], STEP_SECONDS)
        car["x"], car["y"], car["yaw"], car["speed"] = moved


@helper
def _miss_m(future: np.ndarray, line: np.ndarray, place: float, speed: float, top_speed: float, box: np.void) -> float:
    """Return by how much a car's `future` misses a box that drives along a line from a place, in points."""
    least_m = math.inf
    for step in range(1, len(future)):
        speed = min(speed + _SETTING_OFF * STEP_SECONDS, top_speed)
        place += speed * STEP_SECONDS / POINT_SPACING_M
        index = int(place + 0.5)
        if index >= len(line):
            break
        box["x"], box["y"], box["yaw"] = line[index, 0], line[index, 1], line[index, 2]
        if abs(box["x"] - future[step]["x"]) + abs(box["y"] - future[step]["y"]) < 14:
            least_m = min(least_m, -overlap(future[step], box))
    return least_m


@kernel
def _clearance_m(
    future: np.ndarray, line: np.ndarray, others: np.ndarray, places: np.ndarray, limit_mps: float, box: np.void
) -> float:
    """Return by how much a car's `future` misses the vehicles at these places on a line. `box` is overwritten.

    Background traffic may keep its speed, or gain up to `limit_mps`, and so counts as being anywhere between.
    """
    least_m = math.inf
    for row in range(len(others)):
        place = places[row]
        if place < 0:
            continue
        speed = others[row]["speed"]
        top_speed = USUAL_SPEED_LIMIT_MPS if 0.2 < speed < 0.7 * USUAL_SPEED_LIMIT_MPS else speed
        box["half_length"] = others[row]["half_length"]
        box["half_width"] = others[row]["half_width"]
        least_m = min(least_m, _miss_m(future, line, place, speed, top_speed, box))
        if others[row]["mover"] != SCRIPT and 0.2 < speed < limit_mps:
            least_m = min(least_m, _miss_m(future, line, place, speed, limit_mps, box))
    return least_m


class Streams:
    """The streams of one moment, and which of the others are their vehicles."""

    def __init__(
        self, lines: Sequence[np.ndarray], lanes: Sequence[np.ndarray], ego: np.void, others: np.ndarray
    ) -> None:
        """The vehicles on `lines` may brake for nothing. `lanes` are the lines of the lanes that the car changes to."""
        self._lines = [*lines, *lanes]
        self._steps = [_HORIZON_STEPS] * len(lines) + [_HEEDED_AFTER_STEPS] * len(lanes)
        self._others = others
        self._places = np.empty((len(self._lines), len(others)))
        for line, places in zip(self._lines, self._places, strict=True):
            _find_on_line(line, others, places)
        ahead_m = (others["x"] - ego["x"]) * math.cos(ego["yaw"]) + (others["y"] - ego["y"]) * math.sin(ego["yaw"])
        self._places[len(lines) :, ahead_m > _ABREAST_M] = -1.0
        #: For each of the others, whether it is in a stream.
        self.has = (self._places >= 0).any(axis=0)
        self._is_dense = any(map(self._has_no_wide_gap, self._places[: len(lines)]))

    def _has_no_wide_gap(self, places: np.ndarray) -> bool:
        is_on_line = places >= 0
        gaps_m = np.diff(np.sort(places[is_on_line])) * POINT_SPACING_M
        return len(gaps_m) > 1 and gaps_m.max() < _DENSE_HEADWAY_S * self._others["speed"][is_on_line].max()

    def gap(self, car: Car, path: Path, ego: np.void, pace: Pace) -> Gap:
        points = path.points
        index = path.nearest
        limit_mps = cruising_mps(pace, path.limits_mps.item(index))
        future = np.zeros(_HORIZON_STEPS, ACTOR)
        future[0] = ego
        box = future[:1].copy()[0]
        meetings = [_meeting(points, index, line, future[:1].copy()[0]) for line in self._lines]
        enter_m = min(meeting[0] for meeting in meetings)
        if math.isinf(enter_m) or not self.has.any():
            return Gap()

        def clearance_m(dash_mps: float) -> float:
            drivetrain = np.zeros(1, _DRIVETRAIN)[0]
            _foresee(car.model, car.tuning, points, index, path.limits_mps, pace, dash_mps, drivetrain, future)
            return min(
                _clearance_m(future[:steps], line, self._others, places, limit_mps, box)
                for line, steps, places in zip(self._lines, self._steps, self._places, strict=True)
            )

        speed = float(ego["speed"])
        stream_mps = max(self._others["speed"][self.has].max(), _CRAWL_MPS)
        is_joined = any(joins for _, joins in meetings) and stream_mps > max(speed - _CRAWL_MPS, _CRAWL_MPS)
        dashes_mps = [stream_mps if is_joined else 0.0, max(stream_mps + 2, _DASH_MPS)]
        can_wait = speed**2 / (2 * _HARDEST_BRAKING) < enter_m - 0.5
        is_under_way = speed > 0.5 and enter_m < _RUN_UP_M + 1
        if not can_wait:
            dashes_mps += [0.8 * stream_mps, 0.5 * stream_mps, STOPPING_DASH_MPS]
        margin_m = _LEAST_MARGIN_M if is_under_way and can_wait else _MARGIN_M
        if self._is_dense:
            margin_m *= _DENSE_SHARE
        clearances_m = []
        for dash_mps in dashes_mps:
            clearances_m.append(clearance_m(dash_mps))
            if clearances_m[-1] > margin_m:
                return Gap(dash_mps=dash_mps)
        if can_wait:
            return Gap(halt_m=enter_m - _RUN_UP_M)
        return Gap(dash_mps=dashes_mps[int(np.argmax(clearances_m))])
