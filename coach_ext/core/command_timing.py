"""When a driver is told of the next turn. A policy learns one timing, and turns too early or too late under another."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

import numpy as np

from coach_ext.core.annotations import Positive, Range
from coach_ext.core.errors import InputError, unknown_name

TimingName = Literal["CoRL2017", "Leaderboard"]
#: Within this distance of a junction's centre, CARLA 0.8's planner keeps its plan, and so its command.
HOLD_RADIUS_M = 12.0
#: The usual longest gap in a sparse plan, as in the CARLA Leaderboard 1.0.
SPARSE_M = 50.0
#: The target point moves on to the sparse plan's next once it is this near along the route, as carla_garage's does.
TARGET_REACHED_M = 7.5


def sparse_plan_m(ends_m: Sequence[float], gap_m: float) -> np.ndarray:
    """Return the distances to a way's target points: the ends of the way and of its manoeuvres, and some between."""
    between_m = [np.arange(from_m, to_m, gap_m) for from_m, to_m in itertools.pairwise(ends_m)]
    return np.unique(np.concatenate([ends_m, *between_m]))


@dataclass(frozen=True)
class CommandTiming:
    #: "route" measures the way to where the route enters the junction. "centre" measures the straight line to the
    #: centre of any junction, so the next turn may already be commanded while the last junction is left.
    measured_by: Literal["route", "centre"]
    #: From this distance on, the command is the route's next turn.
    turn_notice_m: Positive
    #: How far along the route a change of lane is commanded before it begins.
    change_notice_m: Positive = 8.0
    #: How far before the end of a turn or a change of lane its command is withdrawn. "centre" holds turns longer.
    release_m: Annotated[float, Range("from 0 to 100 m", 0, 100)] = 0.0
    #: The longest gap between two target points.
    plan_gap_m: Annotated[float, Range("from 1 to 10,000 m", 1, 10_000)] = SPARSE_M

    def to_json(self) -> dict[str, object]:
        """Return the timing as plain data. Fields that earlier releases lack are left out while they have no effect.

        A policy's digest hashes this, and must stay the same in later releases.
        """
        content = asdict(self)
        for name in ("release_m", "plan_gap_m"):
            if content[name] == getattr(CommandTiming, name):
                del content[name]
        return content


COMMAND_TIMINGS: dict[str, CommandTiming] = {
    # This gives 99% of the commands of CARLA 0.8's planner.
    "CoRL2017": CommandTiming("centre", 37.0),
    "Leaderboard": CommandTiming("route", 25.0),
}


def timing_named(name: object) -> CommandTiming:
    """Return the timing that a user has named. Raises InputError if there is none of that name."""
    if not isinstance(name, str) or name not in COMMAND_TIMINGS:
        raise InputError(unknown_name("command timing", name, COMMAND_TIMINGS))
    return COMMAND_TIMINGS[name]
