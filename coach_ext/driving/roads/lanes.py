"""A lane as it is baked, and the arrays that are built from a town's lanes."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import FOLLOW, LEFT, RIGHT, STRAIGHT
from coach_ext.driving.roads import polylines

POINT_SPACING_M = 0.5
#: CARLA's, wherever no sign says otherwise.
USUAL_SPEED_LIMIT_MPS = 30 / 3.6
NO_SIGN, YIELD_SIGN, STOP_SIGN = range(3)
#: A stop sign is obeyed by being this slow within this distance of its line.
STOPPED_MPS = 0.1
STOP_ZONE_M = 10.0
#: From this far back, a waiting car's camera still shows a light at the roadside, and one that hangs overhead.
_STOP_BEFORE_POLE_M, _STOP_BEFORE_OVERHEAD_M = 9.0, 14.0
#: A pole that is farther beyond the stop line, or farther aside of a lane, is of no use to a waiting driver.
_FARTHEST_POLE_M = 7.5
_SAME_STREET_COSINE = math.cos(math.radians(35))


class Marking(enum.IntEnum):
    DASHED_YELLOW = 0
    DASHED_WHITE = 1
    SOLID_WHITE = 2
    SOLID_YELLOW = 3
    DOUBLE_YELLOW = 4
    NONE = 5


LANE = np.dtype(
    [
        ("first", "i8"),  # Its points are points[first:last + 1].
        ("last", "i8"),
        ("length", "f8"),
        ("width", "f8"),
        ("junction", "i8"),  # The junction that it crosses, or -1 for a street.
        ("turn", "i8"),  # The command that asks for it.
        ("approach", "i8"),  # A lane that leads to it, or -1.
        ("light", "i8"),  # The light at its end, or -1.
        ("sign", "i8"),
        ("stop", "f8"),  # How far along it the centre of a waiting car stands. Its end is the stop line.
        ("speed_limit", "f8"),
        ("exit_count", "i8"),
    ],
    align=True,
)
JUNCTION = np.dtype([("x", "f8"), ("y", "f8"), ("radius", "f8"), ("light_count", "i8")], align=True)
#: One for each street. `turn` is its place in its junction's cycle; `yaw` is the heading of the traffic that obeys it.
LIGHT = np.dtype(
    [("x", "f8"), ("y", "f8"), ("yaw", "f8"), ("junction", "i8"), ("turn", "i8"), ("is_overhead", "?")], align=True
)


@dataclass(frozen=True)
class LaneRecord:
    """Streets run unbroken from one junction to the next. A map may give only the first five fields."""

    points: list[tuple[float, float]]
    width_m: float
    junction: int
    exits: list[int]
    light: tuple[float, float] | None = None
    #: From a distance along it on: the left and the right Marking, and the metres of paved shoulder on each side.
    borders: list[tuple[float, int, int, float, float]] | None = None
    #: Evenly spaced from its start to its end. None is 0.
    heights_m: list[float] | None = None
    is_light_overhead: bool = False
    sign: int = NO_SIGN
    speed_limit_mps: float = USUAL_SPEED_LIMIT_MPS


class Network(NamedTuple):
    """`points` is (n, 3): x, y, heading. `exits` is (lanes, most exits)."""

    points: np.ndarray
    lanes: np.ndarray
    exits: np.ndarray
    junctions: np.ndarray
    lights: np.ndarray


def build_network(records: Sequence[LaneRecord]) -> Network:
    outlines = [polylines.resample(np.array(record.points), POINT_SPACING_M) for record in records]
    lines = [np.column_stack([outline, polylines.headings(outline)]) for outline in outlines]
    lanes = np.zeros(len(records), LANE)
    lanes["last"] = np.cumsum([len(line) for line in lines]) - 1
    lanes["first"] = lanes["last"] - [len(line) - 1 for line in lines]
    lanes["approach"] = lanes["light"] = -1
    exits = np.full((len(records), max(1, *(len(record.exits) for record in records))), -1)
    junctions = np.zeros(max(record.junction for record in records) + 1, JUNCTION)
    for index, (record, line, lane) in enumerate(zip(records, lines, lanes, strict=True)):
        lane["length"] = np.hypot(*np.diff(line[:, :2], axis=0).T).sum()
        lane["width"], lane["junction"], lane["exit_count"] = record.width_m, record.junction, len(record.exits)
        lane["sign"], lane["speed_limit"] = record.sign, record.speed_limit_mps
        bend = line[-1, 2] - line[0, 2]
        lane["turn"] = FOLLOW if record.junction < 0 else STRAIGHT if abs(bend) < 0.6 else RIGHT if bend > 0 else LEFT
        exits[index, : len(record.exits)] = record.exits
        lanes["approach"][record.exits] = index
        lane["stop"] = max(lane["length"] - 3, 0)
    for index, crossing in enumerate(junctions):
        ends = np.concatenate([line[[0, -1]] for line in itertools.compress(lines, lanes["junction"] == index)])
        crossing["x"], crossing["y"] = centre = _meeting_point(ends)
        crossing["radius"] = np.hypot(*(ends[:, :2] - centre).T).max()
    points = np.concatenate(lines)
    return Network(points, lanes, exits, junctions, _place_lights(records, points[lanes["last"]], lanes, junctions))


def _place_lights(
    records: Sequence[LaneRecord], ends: np.ndarray, lanes: np.ndarray, junctions: np.ndarray
) -> np.ndarray:
    """An array of LIGHT. It also gives each lane its light and its stopping place, and each junction its count."""
    leads_to = np.array(
        [records[item.exits[0]].junction if item.exits and item.junction < 0 else -1 for item in records]
    )
    lights: list[tuple[float, ...]] = []
    for index, record in enumerate(records):
        if not record.light or (junction := leads_to[index]) < 0 or lanes["light"][index] >= 0:
            continue
        yaw = ends[index, 2]
        alike = (leads_to == junction) & (np.cos(ends[:, 2] - yaw) > _SAME_STREET_COSINE)
        street = np.flatnonzero(alike & (lanes["light"] < 0))
        x, y = (record.light - ends[street, :2]).T
        ahead, right = x * math.cos(yaw) + y * math.sin(yaw), y * math.cos(yaw) - x * math.sin(yaw)
        stands_on_lane = (np.abs(right) < lanes["width"][street] / 2).any()
        is_overhead = (
            record.is_light_overhead or stands_on_lane or np.abs([ahead.clip(0), right]).max() > _FARTHEST_POLE_M
        )
        setback_m = (
            np.maximum(_STOP_BEFORE_OVERHEAD_M - ahead, 3) if is_overhead else _STOP_BEFORE_POLE_M - ahead.clip(max=0)
        )
        lanes["light"][street], lanes["stop"][street] = len(lights), (lanes["length"][street] - setback_m).clip(0)
        lights.append((*record.light, yaw, junction, junctions["light_count"][junction], is_overhead))
        junctions["light_count"][junction] += 1
    return np.array(lights, LIGHT)


def _meeting_point(poses: np.ndarray) -> np.ndarray:
    """The point nearest to all the lines through (n, 3) poses; where they are parallel, the one nearest their mean."""
    mean, normals = poses[:, :2].mean(axis=0), polylines.rightward(poses[:, 2])
    return mean + np.linalg.lstsq(normals, ((poses[:, :2] - mean) * normals).sum(axis=1), rcond=0.05)[0]
