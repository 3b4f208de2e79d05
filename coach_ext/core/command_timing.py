"""When a driver is told of the next turn. A policy learns one timing, and turns too early or too late under another."""

from dataclasses import dataclass
from typing import Literal

from coach_ext.core.annotations import Positive
from coach_ext.core.errors import InputError, unknown_name

TimingName = Literal["CoRL2017", "Leaderboard"]
#: Within this distance of a junction's centre, CARLA 0.8's planner keeps its plan, and so its command.
HOLD_RADIUS_M = 12.0


@dataclass(frozen=True)
class CommandTiming:
    #: "route" measures the way to where the route enters the junction. "centre" measures the straight line to the
    #: centre of any junction, so the next turn may already be commanded while the last junction is left.
    measured_by: Literal["route", "centre"]
    #: From this distance on, the command is the route's next turn.
    turn_notice_m: Positive
    #: How far along the route a change of lane is commanded before it begins.
    change_notice_m: Positive = 8.0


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
