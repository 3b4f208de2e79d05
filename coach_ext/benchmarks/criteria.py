"""The criteria that both CARLA 0.8's benchmarks and the Leaderboard have."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from coach_ext.benchmarks.criterion import Criterion, Drive
from coach_ext.benchmarks.events import DEVIATION, GREEN_LIGHT, RED_LIGHT
from coach_ext.benchmarks.record import ARRIVED
from coach_ext.driving.world import RED, World


@dataclass
class Arrival(Criterion):
    """It ends the episode when the car is at its goal."""

    radius_m: float
    #: A route that must be kept to may pass its own goal on the way, so this share of it has to be covered first.
    least_completion: float

    def watch(self, drive: Drive, world: World) -> None:
        is_due = drive.completion > self.least_completion or not drive.navigator.keeps_route
        if is_due and math.dist(drive.place, drive.goal[:2]) < self.radius_m:
            drive.end(ARRIVED)


@dataclass
class Deviation(Criterion):
    """It ends the episode when the car has left a route that it must keep to."""

    kinds = (DEVIATION,)
    farthest_m: float
    #: The car has also left the route once it has covered this share of it at over half that distance.
    most_astray_share: float = math.inf

    def begin(self, drive: Drive) -> None:
        self._reached_m = 0.0
        self._astray_m = 0.0

    def watch(self, drive: Drive, world: World) -> None:
        navigator = drive.navigator
        if not navigator.keeps_route:
            return
        gained_m = max(navigator.along_m - self._reached_m, 0.0)
        self._reached_m += gained_m
        if navigator.off_route_m > self.farthest_m / 2:
            self._astray_m += gained_m
        is_long_astray = self._astray_m > self.most_astray_share * navigator.route.length_m
        if navigator.off_route_m > self.farthest_m or is_long_astray:
            drive.end("deviated", DEVIATION)


@dataclass
class StopLineCriterion(Criterion):
    """The base of those that judge the moment at which the car crosses a stop line."""

    #: The end of the car that counts.
    judged_at: Literal["nose", "tail"]

    def begin(self, drive: Drive) -> None:
        from coach_ext.driving.stop_lines import StopLines  # It loads kernels, which checking a preset should not.

        self._lines = StopLines(drive.navigator.town)

    def crossed_lane(self, drive: Drive, world: World) -> np.void | None:
        """Return the lane whose stop line the car has crossed in this step. Call it once in each step."""
        if drive.pose == drive.previous_pose:
            return None
        half_length_m = float(world.ego["half_length"])
        ahead_m = half_length_m if self.judged_at == "nose" else -half_length_m
        return self._lines.crossed(drive.previous_pose, drive.pose, ahead_m, drive.seconds)


@dataclass
class RedLights(StopLineCriterion):
    """It reports each light that the car passes, as run at red or as passed in time."""

    kinds = (RED_LIGHT, GREEN_LIGHT)

    def watch(self, drive: Drive, world: World) -> None:
        lane = self.crossed_lane(drive, world)
        if lane is not None and lane["light"] >= 0:
            light = int(lane["light"])
            drive.report(RED_LIGHT if world.lights[light] == RED else GREEN_LIGHT, light)
