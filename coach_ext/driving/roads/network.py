"""Builds the arrays of a town's points, lanes, junctions and lights from the records of its lanes."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import FOLLOW, LEFT, RIGHT, STRAIGHT
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import JUNCTION, LANE, LIGHT, POINT_SPACING_M, LaneRecord

#: A way through a junction that bends by less than this goes straight on.
_LEAST_TURN_RAD = 0.6
#: The centre of a waiting car is at least this far before the stop line.
_STOP_BEFORE_LINE_M = 3
#: From this far back, a waiting car's camera still shows a light at the roadside, and one that hangs overhead.
_STOP_BEFORE_POLE_M = 9.0
_STOP_BEFORE_OVERHEAD_M = 14.0
#: A pole that is farther beyond the stop line, or farther aside of a lane, is of no use to a waiting driver.
_FARTHEST_POLE_M = 7.5
#: Lanes that enter a junction at a smaller angle to each other share a light.
_SIDE_BY_SIDE_COSINE = math.cos(math.radians(35))
#: A light that its map puts in no phase gets one after all that the map has.
_OWN_PHASES_FROM = 1_000_000
#: Lines count as parallel if they fix a point less than this share as firmly along them as across them.
_PARALLEL_SHARE = 0.05


class Network(NamedTuple):
    """A town's roads as arrays, which refer to each other by index."""

    #: (points, 3) of x, y and heading: the middle lines of all lanes, one after the other.
    points: np.ndarray
    #: An array of LANE.
    lanes: np.ndarray
    #: (lanes, most exits): the lanes that each leads to, padded with -1.
    exits: np.ndarray
    #: An array of JUNCTION.
    junctions: np.ndarray
    #: An array of LIGHT.
    lights: np.ndarray


def build_network(records: Sequence[LaneRecord]) -> Network:
    """Return the network of these lanes. Each keeps its index."""
    lines = [_middle_line(record) for record in records]
    points = np.concatenate(lines)
    lanes = _build_lanes(records, lines)
    junctions = _build_junctions(lanes, lines)
    lights = _place_lights(records, points[lanes["last"]], lanes, junctions)
    return Network(points, lanes, _build_exits(records), junctions, lights)


def junction_ahead(records: Sequence[LaneRecord]) -> np.ndarray:
    """Return for each lane the junction at which it ends. It is -1 for all but the streets that end at one."""
    junctions = np.full(len(records), -1)
    for index, record in enumerate(records):
        if record.junction < 0 and record.exits:
            junctions[index] = records[record.exits[0]].junction
    return junctions


def _middle_line(record: LaneRecord) -> np.ndarray:
    """Return a lane's evenly spaced points, as (points, 3) of x, y and heading."""
    return polylines.with_headings(polylines.resample(np.array(record.points), POINT_SPACING_M))


def _build_lanes(records: Sequence[LaneRecord], lines: Sequence[np.ndarray]) -> np.ndarray:
    """Return an array of LANE, in which none has a light yet."""
    lanes = np.zeros(len(records), LANE)
    point_counts = np.array([len(line) for line in lines])
    lanes["last"] = np.cumsum(point_counts) - 1
    lanes["first"] = lanes["last"] - point_counts + 1
    lanes["approach"] = -1
    lanes["light"] = -1
    for index, (record, line) in enumerate(zip(records, lines, strict=True)):
        lane = lanes[index]
        steps = np.diff(line[:, :2], axis=0)
        lane["length"] = np.hypot(*steps.T).sum()
        lane["width"] = record.width_m
        lane["junction"] = record.junction
        lane["turn"] = FOLLOW if record.junction < 0 else _turn_of(line)
        lane["sign"] = record.sign
        lane["stop"] = max(lane["length"] - _STOP_BEFORE_LINE_M, 0)
        lane["exit_count"] = len(record.exits)
        lanes["approach"][record.exits] = index
    return lanes


def _turn_of(line: np.ndarray) -> int:
    """Return the command that asks for the way through a junction that has this middle line."""
    bend = line[-1, 2] - line[0, 2]
    if abs(bend) < _LEAST_TURN_RAD:
        return STRAIGHT
    return RIGHT if bend > 0 else LEFT


def _build_exits(records: Sequence[LaneRecord]) -> np.ndarray:
    most_exits = max(len(record.exits) for record in records)
    exits = np.full((len(records), max(most_exits, 1)), -1)  # Kernels read the first column of any lane.
    for index, record in enumerate(records):
        exits[index, : len(record.exits)] = record.exits
    return exits


def _build_junctions(lanes: np.ndarray, lines: Sequence[np.ndarray]) -> np.ndarray:
    """Return an array of JUNCTION, in which none has lights yet."""
    junctions = np.zeros(lanes["junction"].max() + 1, JUNCTION)
    for index, junction in enumerate(junctions):
        ways = itertools.compress(lines, lanes["junction"] == index)
        ends = np.concatenate([way[[0, -1]] for way in ways])
        centre = _meeting_point(ends)
        junction["x"], junction["y"] = centre
        junction["radius"] = np.hypot(*(ends[:, :2] - centre).T).max()
    return junctions


def _meeting_point(poses: np.ndarray) -> np.ndarray:
    """Return the point nearest to all lines through (n, 3) poses. If they are parallel, it is abreast of their mean."""
    mean = poses[:, :2].mean(axis=0)
    normals = polylines.rightward(poses[:, 2])
    right_of_mean_m = ((poses[:, :2] - mean) * normals).sum(axis=1)
    offset, *_ = np.linalg.lstsq(normals, right_of_mean_m, rcond=_PARALLEL_SHARE)
    return mean + offset


def _place_lights(
    records: Sequence[LaneRecord], ends: np.ndarray, lanes: np.ndarray, junctions: np.ndarray
) -> np.ndarray:
    """Return an array of LIGHT. `ends` is (lanes, 3), the pose at the end of each lane.

    It also writes to `lanes` the light and the stopping place of each, and to `junctions` their counts of phases.
    """
    leads_to = junction_ahead(records)
    lights: list[tuple[float, ...]] = []
    for index, record in enumerate(records):
        junction = leads_to[index]
        is_governed_already = lanes["light"][index] >= 0
        if not record.light or junction < 0 or is_governed_already:
            continue
        yaw = ends[index, 2]
        is_side_by_side = (leads_to == junction) & (np.cos(ends[:, 2] - yaw) > _SIDE_BY_SIDE_COSINE)
        governed = np.flatnonzero(is_side_by_side & (lanes["light"] < 0))
        ahead_m, right_m = polylines.ahead_and_right(record.light - ends[governed, :2], yaw)
        is_overhead = record.is_light_overhead or not _suits_a_pole(ahead_m, right_m, lanes["width"][governed])

        lanes["light"][governed] = len(lights)
        lanes["stop"][governed] = (lanes["length"][governed] - _setback_m(ahead_m, is_overhead)).clip(min=0)
        phase = _OWN_PHASES_FROM + index if record.light_phase is None else record.light_phase
        lights.append((*record.light, yaw, junction, phase, is_overhead))
    placed = np.array(lights, LIGHT)
    for junction in np.unique(placed["junction"]):
        is_here = placed["junction"] == junction
        phases, placed["phase"][is_here] = np.unique(placed["phase"][is_here], return_inverse=True)
        junctions["phase_count"][junction] = len(phases)
    return placed


def _suits_a_pole(ahead_m: np.ndarray, right_m: np.ndarray, widths_m: np.ndarray) -> bool:
    """Say whether a light can be on a pole, given where it is from the end of each lane that it governs."""
    stands_on_lane = (np.abs(right_m) < widths_m / 2).any()
    is_out_of_sight = max(ahead_m.max(), np.abs(right_m).max()) > _FARTHEST_POLE_M
    return not (stands_on_lane or is_out_of_sight)


def _setback_m(ahead_m: np.ndarray, is_overhead: bool) -> np.ndarray:
    """Return how far before each stop line a car must wait to see a light that is `ahead_m` beyond that line."""
    if is_overhead:
        return np.maximum(_STOP_BEFORE_OVERHEAD_M - ahead_m, _STOP_BEFORE_LINE_M)
    return _STOP_BEFORE_POLE_M - ahead_m.clip(max=0)
