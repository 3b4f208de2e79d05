"""The records that describe lanes, junctions and lights: as a map gives them, and as kernels read them.

A lane runs one way. It is either a street, which runs unbroken from one junction to the next, or a way through a
junction.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

#: The points of a lane's middle line are about this far apart.
POINT_SPACING_M = 0.5
#: This is CARLA's limit wherever no sign says otherwise.
USUAL_SPEED_LIMIT_MPS = 30 / 3.6
#: The signs at the end of a lane. One that has a lower number has priority.
NO_SIGN, YIELD_SIGN, STOP_SIGN = range(3)
#: A stop sign is obeyed by being this slow within this distance of its line.
STOPPED_MPS = 0.1
STOP_ZONE_M = 10.0


class Marking(enum.IntEnum):
    """The line that is painted along one side of a lane."""

    DASHED_YELLOW = 0
    DASHED_WHITE = 1
    SOLID_WHITE = 2
    SOLID_YELLOW = 3
    DOUBLE_YELLOW = 4
    NONE = 5


#: Its lengths are in metres, and its speed limit is in m/s.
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
JUNCTION = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("radius", "f8"),  # The distance to the farthest end of a way through it.
        ("light_count", "i8"),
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
        ("turn", "i8"),  # Its place in its junction's cycle.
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
    speed_limit_mps: float = USUAL_SPEED_LIMIT_MPS
