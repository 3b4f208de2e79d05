"""The criteria that only the CARLA Leaderboard has. Their numbers are those of scenario_runner's criteria."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from coach_ext.benchmarks.criterion import Criterion, Drive
from coach_ext.benchmarks.events import COLLISIONS, STALL, TIME_OUT, Event, EventKind
from coach_ext.benchmarks.record import ARRIVED
from coach_ext.driving.roads.lanes import STOPPED_MPS
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.staging import passed_limits_mps
from coach_ext.driving.stop_signs import trigger_setbacks_m
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE, Waypoint
from coach_ext.driving.world import EGO_ID, TRAFFIC, VEHICLE, World

STOP_SIGN_RUN = EventKind("stop_sign", "stop sign")
#: Its metres are all that were covered outside the lanes, and its share is theirs of the completed route.
OUTSIDE_LANES = EventKind("outside_lanes", "outside the lanes")
#: Its share is the car's mean speed over that of the traffic round it.
TOO_SLOW = EventKind("too_slow", "too slow")
#: Its share is the same. Bench2Drive notes it whether or not the car was slower.
SPEED_CHECK = EventKind("speed_check", "speed checked", "note")
SCENARIO_BEGUN = EventKind("scenario_begun", "scenario begun", "note")
SCENARIO_TIME_OUT = EventKind("scenario_timeout", "scenario timed out")
NOT_YIELDING = EventKind("yield_emergency_vehicle", "emergency vehicle hindered")
NOT_STAGED = EventKind("not_staged", "scenario not staged", "failure")
TICK_LIMIT = EventKind("out_of_ticks", "out of ticks", "failure")

_SAME_ACTOR_S = 5.0
#: The traffic's speed is looked at this often.
_SAMPLE_S = 0.3
#: The official traffic is kept round the car. Of one that roams the town, only the cars this near count.
_TRAFFIC_RADIUS_M = 100.0
#: The last part of a route is judged once this share of the route is completed.
_NEARLY_COMPLETE = 0.95
#: A stop sign's box reaches this far beyond its middle. No car is faster than the second, in m/s.
_BEYOND_SIGN_M = 1.8
_FASTEST_MPS = 50.0


@dataclass
class Collisions(Criterion):
    """It reports each contact, however light, unless that only continues the last collision."""

    kinds = COLLISIONS
    #: A contact this near to the last collision belongs to it.
    same_place_m: float
    #: A contact at a lower speed of the ego vehicle is not held against it.
    least_speed_mps: float

    def begin(self, drive: Drive) -> None:
        self._last_place: tuple[float, float] | None = None
        #: By actor, when the last collision with it was.
        self._collided_s: dict[int, float] = {}

    def watch(self, drive: Drive, world: World) -> None:
        if self._last_place and math.dist(self._last_place, drive.place) > self.same_place_m:
            self._last_place = None
        if abs(drive.previous_speed) < self.least_speed_mps:
            return
        for contact in world.contacts:
            is_same_actor = drive.seconds - self._collided_s.get(contact.actor, -math.inf) <= _SAME_ACTOR_S
            if self._last_place or is_same_actor:
                continue
            drive.report(COLLISIONS[contact.kind], contact.actor)
            self._last_place = drive.place
            if contact.actor > EGO_ID:  # The official criterion tells parts of the scenery apart only by their places.
                self._collided_s[contact.actor] = drive.seconds


@dataclass
class StopSigns(Criterion):
    """It reports each stop sign whose zone the car leaves without having stood in it."""

    kinds = (STOP_SIGN_RUN,)
    #: The zone is for the car's centre, and begins this far before the middle of the sign's box.
    before_m: float

    def begin(self, drive: Drive) -> None:
        town = drive.navigator.town
        setbacks_m = trigger_setbacks_m(town)
        ends = [Waypoint.at_end_of(town, lane) for lane in setbacks_m]
        self._signs = [end.on_street(-setbacks_m[end.lane]) for end in ends]
        self._middles = [
            sign.pose.moved(end.along_m - setbacks_m[end.lane] - sign.along_m)
            for sign, end in zip(self._signs, ends, strict=True)
        ]
        self._places = np.reshape(self._middles, (-1, 3))[:, :2]
        #: The sign in whose zone the car is, and whether it has stood there.
        self._present: int | None = None
        self._has_stood = False
        self._next_look_s = 0.0 if ends else math.inf

    def _sign_at(self, drive: Drive) -> int | None:
        distances_m = np.hypot(*(self._places - drive.place).T)
        self._next_look_s = drive.seconds + (distances_m.min() - self.before_m - 3) / _FASTEST_MPS
        for sign in np.flatnonzero(distances_m < self.before_m + 3).tolist():
            middle = self._middles[sign]
            is_in_lane = abs(self._signs[sign].right_m(drive.pose)) < self._signs[sign].width_m / 2
            is_short_of_end = not middle.moved(_BEYOND_SIGN_M).has_ahead(drive.pose)
            is_near = middle.moved(-self.before_m).has_ahead(drive.pose)
            if is_in_lane and is_short_of_end and is_near and math.cos(drive.pose.yaw - middle.yaw) > 0.3:
                return int(sign)
        return None

    def watch(self, drive: Drive, world: World) -> None:
        if drive.seconds < self._next_look_s:
            return
        sign = self._sign_at(drive)
        if sign is None and self._present is not None:
            if not self._has_stood:
                drive.report(STOP_SIGN_RUN, self._signs[self._present].lane)
            self._has_stood = False
        self._present = sign
        self._has_stood |= sign is not None and abs(drive.speed) < STOPPED_MPS


@dataclass
class OutsideLanes(Criterion):
    """It reports once, where it began, how much of the route was covered on an opposing lane or beside the road."""

    kinds = (OUTSIDE_LANES,)
    #: How far the car's centre may be beyond the edge of a driving or a parking lane.
    margin_m: float

    def begin(self, drive: Drive) -> None:
        self._reached_m = 0.0
        self._outside_m = 0.0
        self._first: Event | None = None

    def watch(self, drive: Drive, world: World) -> None:
        gained_m = drive.navigator.along_m - self._reached_m
        if gained_m <= 0:
            return
        self._reached_m += gained_m
        if self._is_outside(drive, world):
            self._outside_m += gained_m
            self._first = self._first or drive.event(OUTSIDE_LANES)

    def _is_outside(self, drive: Drive, world: World) -> bool:
        navigator = drive.navigator
        if navigator.off_route_m < 1.2:
            return False
        town = navigator.town
        route_height_m = town.places.item(navigator.route.town_points[navigator.index], 2)
        nearest = Waypoint.nearest(town, (*drive.place, route_height_m))
        is_opposing = not nearest.is_in_junction and math.cos(nearest.pose.yaw - drive.pose.yaw) < -0.5
        if is_opposing and not world.scenarios.frees_oncoming_lane:
            return True
        side = RIGHT_SIDE if nearest.right_m(drive.pose) > 0 else LEFT_SIDE
        parking_m = 0.0 if nearest.is_in_junction else nearest.roadside(side).parking_m
        return nearest.pose.distance_m(drive.pose) > nearest.width_m / 2 + parking_m + self.margin_m

    def finish(self, drive: Drive) -> None:
        if self._first:
            completed_m = drive.completion * drive.navigator.route.length_m
            share = min(self._outside_m / completed_m, 1.0)
            drive.events.append(replace(self._first, metres=self._outside_m, share=share))


@dataclass
class MinimumSpeed(Criterion):
    """It reports each completed part of the route on which the car was slower than the traffic round it."""

    kinds: ClassVar[tuple[EventKind, ...]] = (TOO_SLOW,)
    parts: int = 4

    def begin(self, drive: Drive) -> None:
        #: For each part: the sums of the car's speeds and of the traffic's, and its last moment.
        self._own_speeds = [0.0] * self.parts
        self._traffic_speeds = [0.0] * self.parts
        self._last_moments = [Event(self.kinds[0])] * self.parts
        self._sample_steps = max(round(_SAMPLE_S / drive.step_s), 1)

    def watch(self, drive: Drive, world: World) -> None:
        if drive.steps % self._sample_steps:
            return
        others = world.others
        is_counted = (others["mover"] == TRAFFIC) & (others["kind"] == VEHICLE)
        if not drive.has_bubble:
            is_counted &= np.hypot(others["x"] - drive.pose.x, others["y"] - drive.pose.y) < _TRAFFIC_RADIUS_M
        speeds = others["speed"][is_counted].tolist()
        part = min(int(self.parts * drive.completion), self.parts - 1)
        self._last_moments[part] = drive.event(self.kinds[0])
        if speeds:
            self._own_speeds[part] += abs(drive.speed)
            self._traffic_speeds[part] += sum(speeds) / len(speeds)

    def is_reported(self, share: float) -> bool:
        return share < 1

    def finish(self, drive: Drive) -> None:
        completed = self.parts if drive.completion > _NEARLY_COMPLETE else int(self.parts * drive.completion)
        for part in range(completed):
            traffic_speed = self._traffic_speeds[part]
            share = self._own_speeds[part] / traffic_speed if traffic_speed else 1.0
            if self.is_reported(share):
                drive.events.append(replace(self._last_moments[part], share=share))


@dataclass
class SpeedChecks(MinimumSpeed):
    """It notes for each completed part of the route how fast the car was, as a share of the traffic round it."""

    kinds = (SPEED_CHECK,)

    def is_reported(self, share: float) -> bool:
        return True


@dataclass
class Scenarios(Criterion):
    """It notes each scenario as it begins. A route that lacks one which it needs ends at once, with no score."""

    kinds = (SCENARIO_BEGUN, NOT_STAGED)

    def watch(self, drive: Drive, world: World) -> None:
        if not drive.is_staged:
            drive.completion = 0.0
            drive.end(NOT_STAGED.name, NOT_STAGED)
        for name in world.scenarios.begun:
            drive.events.append(replace(drive.event(SCENARIO_BEGUN), scenario=name))


@dataclass
class ScenarioTimeouts(Criterion):
    """It reports each scenario that has run out of time. That scenario is then over, and the route goes on."""

    kinds = (SCENARIO_TIME_OUT,)

    def watch(self, drive: Drive, world: World) -> None:
        for name in world.scenarios.timed_out:
            drive.events.append(replace(drive.event(SCENARIO_TIME_OUT), scenario=name))


@dataclass
class Yielding(Criterion):
    """It reports each emergency vehicle that is still behind the car when its scenario or the route ends."""

    kinds = (NOT_YIELDING,)

    def begin(self, drive: Drive) -> None:
        self._hindering: Event | None = None

    def watch(self, drive: Drive, world: World) -> None:
        hinders = world.scenarios.hinders_emergency
        if hinders is None:
            self.finish(drive)
        self._hindering = drive.event(NOT_YIELDING) if hinders else None

    def finish(self, drive: Drive) -> None:
        if self._hindering:
            drive.events.append(self._hindering)


@dataclass
class Blocked(Criterion):
    """It ends the episode when the car has stood for too long, unless a scenario's own time limit is running."""

    kinds = (STALL,)
    limit_s: float

    def begin(self, drive: Drive) -> None:
        self._moved_s = 0.0

    def watch(self, drive: Drive, world: World) -> None:
        if abs(drive.speed) >= STOPPED_MPS or world.scenarios.has_time_limit:
            self._moved_s = drive.seconds
        elif drive.seconds - self._moved_s > self.limit_s:
            drive.end("stalled", STALL)


@dataclass
class RouteTimeLimit(Criterion):
    """It ends the episode when its time has run out."""

    kinds = (TIME_OUT,)
    #: The limit at the start is this, and so much for each metre of the route, in whole seconds.
    base_s: float
    per_metre_s: float = 0.0
    #: If it is given, each metre gained adds the time that it takes at this share of the speed limit.
    share_of_speed_limit: float | None = None

    def limits_s(self, town: Town, route: Route) -> np.ndarray:
        """Return for each point of a route the time limit of a car that has got so far."""
        limits_s = np.full(len(route.points), float(int(self.per_metre_s * route.length_m + self.base_s)))
        if self.share_of_speed_limit:
            speeds = self.share_of_speed_limit * passed_limits_mps(town, route)
            limits_s += np.cumsum(np.diff(route.along_m, prepend=0) / speeds)
        return limits_s

    def begin(self, drive: Drive) -> None:
        self._limits_s = self.limits_s(drive.navigator.town, drive.navigator.route)
        self._farthest_index = 0

    def watch(self, drive: Drive, world: World) -> None:
        self._farthest_index = max(self._farthest_index, drive.navigator.index)
        if drive.seconds > self._limits_s[self._farthest_index]:
            drive.end("timed_out", TIME_OUT)


@dataclass
class TickLimit(Criterion):
    """It ends the episode after a fixed time, as Bench2Drive's evaluator does after so many ticks."""

    kinds = (TICK_LIMIT,)
    limit_s: float

    def watch(self, drive: Drive, world: World) -> None:
        if drive.seconds > self.limit_s:
            drive.end("timed_out", TICK_LIMIT)


@dataclass
class WholeRoute(Criterion):
    """A car that has passed the route's end has completed it, even if it missed the goal and then failed.

    It must come after all criteria that end an episode. Their failure stays among the events.
    """

    def watch(self, drive: Drive, world: World) -> None:
        if drive.outcome and drive.completion >= 1:
            drive.outcome = ARRIVED
