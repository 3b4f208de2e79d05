"""The criteria that both CARLA 0.8's benchmarks and the Leaderboard have."""

import math
from dataclasses import dataclass
from typing import Literal

from coach_ext.benchmarks.criterion import Criterion, Drive
from coach_ext.benchmarks.events import DEVIATION, GREEN_LIGHT, RED_LIGHT
from coach_ext.benchmarks.record import ARRIVED
from coach_ext.driving.world import RED, Pose, World

#: A car's tail begins at this share of the way from its centre to its end, and reaches this far beyond that end.
_TAIL_FROM_SHARE = 0.8
_TAIL_BEYOND_M = 1.0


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
class RedLights(Criterion):
    """It reports each light that the car passes, as run at red or as passed in time."""

    kinds = (RED_LIGHT, GREEN_LIGHT)
    #: The end of the car that counts. The nose is a point, and the tail the stretch that scenario_runner takes for it.
    judged_at: Literal["nose", "tail"]

    def begin(self, drive: Drive) -> None:
        from coach_ext.driving.stop_lines import StopLines  # It loads kernels, which checking a preset should not.

        self._lines = StopLines(drive.navigator.town)
        #: The light on whose line the car's tail is, and where the car was when that began.
        self._on_line: tuple[int, Pose] | None = None

    def watch(self, drive: Drive, world: World) -> None:
        half_length_m = float(world.ego["half_length"])
        is_nose = self.judged_at == "nose"
        if drive.pose != drive.previous_pose:
            ahead_m = half_length_m if is_nose else -_TAIL_FROM_SHARE * half_length_m
            light = self._lines.crossed(drive.previous_pose, drive.pose, ahead_m, drive.seconds)
            if light is not None:
                self._on_line = (light, drive.previous_pose)
        if not self._on_line:
            return
        light, since = self._on_line
        tail_m = (1 - _TAIL_FROM_SHARE) * half_length_m + _TAIL_BEYOND_M
        is_red = world.lights[light] == RED
        if is_red or is_nose or drive.pose.distance_m(since) > tail_m:
            drive.report(RED_LIGHT if is_red else GREEN_LIGHT, light)
            self._on_line = None
