"""Scenarios between junctions. Distances, speeds and warning times are the defaults of CARLA's scenario_runner."""

import math
from collections.abc import Iterator

from coach_ext.driving.roads.route import Detour
from coach_ext.driving.scenarios.scenario import (
    IN_ADVANCE_M,
    WRECK_S,
    Body,
    NoPlaceError,
    Scenario,
    Stage,
    beside,
    until,
    wait,
)
from coach_ext.driving.world import HALF_LENGTH_M, Pose

#: Whoever crosses the road starts at least this far from the middle of the ego vehicle's lane.
_NEAREST_START_M = 3.5


class ControlLoss(Scenario):
    """Three patches of debris, each of which pulls the wheel and the throttle aside until the next."""

    def place(self) -> None:
        self.end_m += 110

    def play(self, stage: Stage) -> Iterator[None]:
        yield from until(stage, self.trigger_m + 14)
        for patch_end_m in (self.trigger_m + 48, self.trigger_m + 74, self.end_m):
            sizes = stage.random.normal((0.055, 0.03), (0.015, 0.01))
            steering, throttle = sizes * stage.random.choice((-1, 1), 2)
            for _ in until(stage, patch_end_m):
                stage.noise = (steering, throttle)  # In each step, since an earlier scenario may end meanwhile.
                yield
        stage.noise = (0.0, 0.0)


class DynamicObjectCrossing(Scenario):
    """A pedestrian steps out from behind a kiosk."""

    body: Body = "walker"
    is_hidden = True
    speed_mps = 2.0
    warning_s = 2.1

    def place(self) -> None:
        self._cross_at(self.trigger_m + self.number("distance", 12, 0, 1000))

    def _cross_at(self, along_m: float) -> None:
        """Choose the place of the crossing. One in a junction is moved to just behind it."""
        for crossing in self.route.crossings:
            if crossing.enter_m - 3 < along_m < crossing.leave_m + 3:
                along_m = crossing.leave_m + 3
        if along_m > self.route.length_m:
            raise NoPlaceError
        self._angle = math.radians(self.number("crossing_angle", 0, -89, 89))
        self.begin_m = along_m - IN_ADVANCE_M
        self.end_m = along_m

    def play(self, stage: Stage) -> Iterator[None]:
        on_route = self.route.pose_at(self.end_m)
        aside_m = max(stage.kerb_m(on_route, self.side) + 1.2, _NEAREST_START_M)
        start = beside(on_route, self.side * aside_m, self.side * (self._angle - math.pi / 2))
        actor = stage.add(self.body, start)
        cover = []
        if self.is_hidden:
            cover.append(stage.add("kiosk", beside(self.route.pose_at(self.end_m - 1.5), self.side * aside_m)))
        further_lanes_s = (aside_m - _NEAREST_START_M) / self.speed_mps
        yield from until(stage, self.end_m, self.warning_s + further_lanes_s, 6 + HALF_LENGTH_M)
        yield from self._cross(stage, actor, start, aside_m + 7)
        stage.remove(actor)
        yield from until(stage, self.end_m + 10)
        stage.remove(*cover)

    def _cross(self, stage: Stage, actor: int, start: Pose, length_m: float) -> Iterator[None]:
        for step in range(1, round(length_m / self.speed_mps / stage.step_s)):
            gone_m = step * stage.step_s * self.speed_mps
            pose = Pose(start.x + gone_m * math.cos(start.yaw), start.y + gone_m * math.sin(start.yaw), start.yaw)
            if not stage.move(actor, pose, self.speed_mps):
                yield from wait(stage, WRECK_S)
                return
            yield


class VehicleTurningRoute(DynamicObjectCrossing):
    """A cyclist crosses just after a junction."""

    body = "cyclist"
    is_hidden = False
    speed_mps = 1.8
    warning_s = 1.8

    def place(self) -> None:
        self._cross_at(self.next_crossing().leave_m + 8)


class HardBreakRoute(Scenario):
    """The car ahead brakes hard, and stands for 10 s."""

    #: Each has its seconds and its acceleration in m/s².
    _PHASES = ((1.0, 0.0), (10.75, -8.0), (5.0, 2.0))

    def place(self) -> None:
        self.end_m = self.trigger_m + 35
        if self.end_m > self.route.length_m:
            raise NoPlaceError

    def play(self, stage: Stage) -> Iterator[None]:
        stage.clear(self.stretch(stage.along_m, self.end_m + 10))
        along_m = stage.along_m + 20
        speed = 6.0
        actor = stage.add("car", self.route.pose_at(along_m))
        for seconds, acceleration in self._PHASES:
            for _ in wait(stage, seconds):
                speed = max(speed + acceleration * stage.step_s, 0)
                along_m += speed * stage.step_s
                stage.move(actor, self.route.pose_at(along_m), speed)
                yield
        stage.remove(actor)


class ParkedObstacle(Scenario):
    """A car is parked half on the lane, and is passed on the next."""

    #: The angle between the route and the lane on which the car is passed.
    passing_lane_turn = 0.0

    def place(self) -> None:
        self._parked_m = self.trigger_m + self.number("distance", 120, 0, 1000)
        point = self.route.town_points[self.route.index_at(self._parked_m)]
        self._lane_width_m = float(self.town.lanes["width"][self.town.lane_of_point[point]])
        detour = Detour(self._parked_m - 19, self._parked_m + 18, -self.side * self._lane_width_m)
        if not (self._has_passing_lane(detour) and self._is_plain_road(detour)):
            raise NoPlaceError
        self.detour = detour
        self.begin_m = self._parked_m - IN_ADVANCE_M
        self.end_m = detour.leave_m

    def _has_passing_lane(self, detour: Detour) -> bool:
        passing = beside(self.route.pose_at(self._parked_m), detour.right_m, self.passing_lane_turn)
        x, y, yaw = self.town.points[self.town.nearest_point(passing)]
        return math.dist((x, y), passing[:2]) < 1 and math.cos(yaw - passing.yaw) > 0.9

    def _is_plain_road(self, detour: Detour) -> bool:
        """Say whether the detour lies within the route, and meets no junction and no change of lane."""
        is_within = detour.enter_m > 0 and detour.leave_m < self.route.length_m
        manoeuvres = self.route.manoeuvres
        return is_within and all(item.leave_m < detour.enter_m or item.enter_m > detour.leave_m for item in manoeuvres)

    def play(self, stage: Stage) -> Iterator[None]:
        actor = stage.add("car", beside(self.route.pose_at(self._parked_m), self.side * 0.35 * self._lane_width_m))
        for _ in until(stage, self.end_m):
            stage.clear(self.stretch(stage.along_m, self._parked_m + 5))  # The traffic would queue behind it for ever.
            yield
        stage.remove(actor)


class ParkedObstacleTwoWays(ParkedObstacle):
    """A car is parked half on the lane, and is passed on the oncoming one."""

    passing_lane_turn = math.pi
