"""The records that describe lanes, junctions and lights: as a map gives them, and as kernels read them.

A lane runs one way. It is either a street, which runs unbroken from one junction to the next, or a way through a
junction.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

#: The points of a lane's middle line are about this far apart.
POINT_SPACING_M = 0.5
#: This is CARLA's limit wherever no sign says otherwise.
USUAL_SPEED_LIMIT_MPS = 30 / 3.6
#: The signs at the end of a lane. One that has a lower number has priority.
NO_SIGN, YIELD_SIGN, STOP_SIGN = range(3)
#: A car that is slower stands.
STOPPED_MPS = 0.1


class Marking(enum.IntEnum):
    """The line that is painted along one side of a lane."""

    DASHED_YELLOW = 0
    DASHED_WHITE = 1
    SOLID_WHITE = 2
    SOLID_YELLOW = 3
    DOUBLE_YELLOW = 4
    NONE = 5


#: Its lengths are in metres.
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
        ("exit_count", "i8"),
    ],
    align=True,
)
JUNCTION = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("radius", "f8"),  # The distance to the farthest end of a way through it.
        ("phase_count", "i8"),  # How many groups of its lights take turns.
    ],
    align=True,
)
#: All the lanes that enter a junction side by side share one light.
LIGHT = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("yaw", "f8"),  # The heading of the traffic that obeys it.
        ("junction", "i8"),
        ("phase", "i8"),  # Its place in its junction's cycle.
        ("is_overhead", "?"),
    ],
    align=True,
)


class BorderStretch(NamedTuple):
    """What lies on both sides of a lane, from a distance along it until the next stretch begins."""

    from_m: float
    #: Each is a Marking.
    left_marking: int
    right_marking: int
    #: The width that is paved beside the lane.
    left_shoulder_m: float
    right_shoulder_m: float


class Roadside(NamedTuple):
    """Where things lie on one side of a lane, in metres beyond its edge. Each is 0 if a driving lane comes first."""

    #: The middle of the next lane, of whatever type.
    next_lane_m: float = 0.0
    #: The far edge of a parking lane, or 0 if there is none.
    parking_m: float = 0.0
    #: Where a pedestrian waits: the middle of the pavement, or without one a step from the outermost lane's middle.
    pavement_m: float = 0.0


class RoadsideStretch(NamedTuple):
    """Both sides of a lane, from a distance along it until the next stretch begins."""

    from_m: float
    left: Roadside
    right: Roadside


class SpeedSign(NamedTuple):
    """A sign that sets a lane's speed limit, from where it stands."""

    along_m: float
    limit_kmh: float
    #: Where its pole is.
    x: float
    y: float


class PlanSection(NamedTuple):
    """A piece of a lane, as CARLA's route planner knows it. It lasts until the next one begins."""

    from_m: float
    #: Its start's x, y and height, in whole metres. To that planner, sections that begin at one node are joined.
    node: tuple[int, int, int]
    #: Its length, as that planner counts it: in whole metres of its road's reference line.
    cost: int
    #: The lane, and the index of the section in that, to which a car may change on the left and on the right.
    left: tuple[int, int] | None = None
    right: tuple[int, int] | None = None
    #: The x, y and height of the corners by which CARLA finds the lane that is nearest to a place, exact in float32.
    #: Where the ways through a junction run together, their last digits decide that, and with it a whole route.
    index_line: Sequence[tuple[float, float, float]] = ()


@dataclass(frozen=True)
class LaneRecord:
    """A lane as a map gives it, and as a baked town's file stores it."""

    #: The x and y of the corners of its middle line, in the direction of travel.
    points: list[tuple[float, float]]
    width_m: float
    #: The junction that it crosses, or -1 for a street.
    junction: int
    #: The lanes that it leads to.
    exits: list[int]
    #: The x and y of the light that governs its end.
    light: tuple[float, float] | None = None
    #: None gives it no shoulders, and a street a dashed yellow line on its left.
    borders: list[BorderStretch] | None = None
    #: They are evenly spaced from its start to its end. None means that it lies at a height of 0.
    heights_m: list[float] | None = None
    is_light_overhead: bool = False
    sign: int = NO_SIGN
    #: It holds up to the first of `speed_signs`.
    speed_limit_mps: float = USUAL_SPEED_LIMIT_MPS
    speed_signs: list[SpeedSign] | None = None
    #: The lights of a junction take turns in the order of these numbers, and those with equal ones go together. None
    #: gives its light a turn of its own.
    light_phase: int | None = None
    #: The x and y of the middle of the box by which a server's stop sign acts.
    stop_trigger: tuple[float, float] | None = None
    #: None makes it one section, from which no car changes lanes.
    sections: list[PlanSection] | None = None
    #: Only a street has them.
    roadsides: list[RoadsideStretch] | None = None


def lanes_among(records: Sequence[LaneRecord], chosen: Sequence[int]) -> list[LaneRecord]:
    """Return the chosen lanes as a map of their own. They and their junctions are numbered anew, in the same order."""
    numbers = {lane: number for number, lane in enumerate(chosen)}
    junctions = sorted({records[lane].junction for lane in chosen} - {-1})
    junction_numbers = {junction: number for number, junction in enumerate(junctions)} | {-1: -1}

    def renumbered(link: tuple[int, int] | None) -> tuple[int, int] | None:
        return (numbers[link[0]], link[1]) if link and link[0] in numbers else None

    kept = []
    for lane in chosen:
        record = records[lane]
        sections = [
            section._replace(left=renumbered(section.left), right=renumbered(section.right))
            for section in record.sections or ()
        ]
        exits = [numbers[next_lane] for next_lane in record.exits if next_lane in numbers]
        kept.append(replace(record, junction=junction_numbers[record.junction], exits=exits, sections=sections or None))
    return kept
