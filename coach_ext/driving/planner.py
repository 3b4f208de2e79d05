"""The navigator as users call it."""

import math

from coach_ext.core.command_timing import TimingName, timing_named
from coach_ext.core.driving_spaces import COMMAND_NAMES
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.loading import load_town


class Planner:
    """Gives the high-level commands along one route of a town.

    Call `command` with the car's poses in order. It plans anew when the car leaves the route::

        coach.Planner("Town01", start=27, goal=130).command(x=92.1, y=150.0, yaw_deg=-90)

    Args:
        town: A built-in town, such as "Town01", or the path of an OpenDRIVE file.
        start: The index of one of CARLA 0.8's start spots, or (x, y, yaw) on a lane, in metres and degrees.
        goal: Where the route ends, in either form.
        command_timing: "CoRL2017" commands a turn within 37 m of a junction's centre, and "Leaderboard" from 25 m
            before the junction along the route.
    """

    def __init__(
        self,
        town: str,
        start: int | tuple[float, float, float],
        goal: int | tuple[float, float, float],
        command_timing: TimingName = "CoRL2017",
    ) -> None:
        roads = load_town(town)
        self._navigator = Navigator(roads, roads.place(start), roads.place(goal), timing_named(command_timing))

    def command(self, x: float, y: float, yaw_deg: float) -> str:
        """Return "follow", "left", "right" or "straight" for the car's present pose.

        Args:
            x: The car's x in CARLA's coordinates, in metres.
            y: Its y, in metres.
            yaw_deg: Its heading, in degrees.
        """
        self._navigator.update(float(x), float(y), math.radians(yaw_deg))
        return COMMAND_NAMES[self._navigator.command]
