"""The criteria that only the CARLA Leaderboard has. Their numbers are those of scenario_runner's criteria."""

import math
from dataclasses import dataclass, replace

import numpy as np

from coach_ext.benchmarks.criteria import StopLineCriterion
from coach_ext.benchmarks.criterion import Criterion, Drive
from coach_ext.benchmarks.events import COLLISIONS, STALL, TIME_OUT, Event, EventKind
from coach_ext.benchmarks.record import ARRIVED
from coach_ext.driving.roads.lanes import STOP_SIGN, STOP_ZONE_M, STOPPED_MPS
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import EGO_ID, TRAFFIC, VEHICLE, World

STOP_SIGN_RUN = EventKind("stop_sign", "stop sign")
#: Its metres are all that were covered outside the lanes, and its share is theirs of the completed route.
OUTSIDE_LANES = EventKind("outside_lanes", "outside the lanes")
#: Its share is the car's mean speed over that of the traffic round it.
TOO_SLOW = EventKind("too_slow", "too slow")
SCENARIO_TIME_OUT = EventKind("scenario_timeout", "scenario timed out")

_SAME_ACTOR_S = 5.0
#: What changes slowly is looked at once in so many steps.
_SAMPLE_STEPS = 10
#: The official traffic is kept round the car, so its speed is compared with that of the cars this near.
_TRAFFIC_RADIUS_M = 100.0
_ROUTE_PARTS = 4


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
class StopSigns(StopLineCriterion):
    """It reports each stop sign's line that the car crosses without having stood near it."""

    kinds = (STOP_SIGN_RUN,)

    def begin(self, drive: Drive) -> None:
        super().begin(drive)
        self._stood_at = (math.inf, math.inf)

    def watch(self, drive: Drive, world: World) -> None:
        lane = self.crossed_lane(drive, world)
        has_stood = math.dist(self._stood_at, drive.place) <= STOP_ZONE_M + 2
        if lane is not None and lane["sign"] == STOP_SIGN and not has_stood:
            drive.report(STOP_SIGN_RUN, int(lane["first"]))
        if abs(drive.speed) < STOPPED_MPS:
            self._stood_at = drive.place


@dataclass
class OutsideLanes(Criterion):
    """It reports once, where it began, how much of the route was covered on an opposing lane or beside the road."""

    kinds = (OUTSIDE_LANES,)
    #: How far the car's centre may be beyond a lane's edge.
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
        if self._is_outside(drive):
            self._outside_m += gained_m
            self._first = self._first or drive.event(OUTSIDE_LANES)

    def _is_outside(self, drive: Drive) -> bool:
        navigator = drive.navigator
        is_on_detour = any(detour.enter_m < navigator.along_m < detour.leave_m for detour in navigator.detours)
        if navigator.off_route_m < 1.5 or is_on_detour:
            return False
        town = navigator.town
        route_height_m = town.places[navigator.route.town_points[navigator.index], 2]
        _, point = town.place_tree.query((*drive.place, route_height_m))
        lane = town.lanes[town.lane_of_point[point]]
        is_opposing = lane["junction"] < 0 and math.cos(town.points[point, 2] - drive.pose.yaw) < -0.5
        is_beside = math.dist(town.points[point, :2], drive.place) > lane["width"] / 2 + self.margin_m
        return bool(is_opposing or is_beside)

    def finish(self, drive: Drive) -> None:
        if self._first:
            completed_m = drive.completion * drive.navigator.route.length_m
            share = min(self._outside_m / completed_m, 1.0)
            drive.events.append(replace(self._first, metres=self._outside_m, share=share))


@dataclass
class MinimumSpeed(Criterion):
    """It reports each completed quarter of the route on which the car was slower than the traffic round it."""

    kinds = (TOO_SLOW,)

    def begin(self, drive: Drive) -> None:
        #: For each quarter: the sums of the car's speeds and of the traffic's, and its last moment.
        self._own_speeds = [0.0] * _ROUTE_PARTS
        self._traffic_speeds = [0.0] * _ROUTE_PARTS
        self._last_moments = [Event(TOO_SLOW)] * _ROUTE_PARTS

    def watch(self, drive: Drive, world: World) -> None:
        if drive.steps % _SAMPLE_STEPS:
            return
        others = world.others
        is_near = np.hypot(others["x"] - drive.pose.x, others["y"] - drive.pose.y) < _TRAFFIC_RADIUS_M
        speeds = others["speed"][is_near & (others["mover"] == TRAFFIC) & (others["kind"] == VEHICLE)]
        if len(speeds):
            part = min(int(_ROUTE_PARTS * drive.completion), _ROUTE_PARTS - 1)
            self._own_speeds[part] += abs(drive.speed)
            self._traffic_speeds[part] += float(speeds.mean())
            self._last_moments[part] = drive.event(TOO_SLOW)

    def finish(self, drive: Drive) -> None:
        completed_parts = _ROUTE_PARTS if drive.outcome == ARRIVED else int(_ROUTE_PARTS * drive.completion)
        for part in range(completed_parts):
            if self._own_speeds[part] < self._traffic_speeds[part]:
                share = self._own_speeds[part] / self._traffic_speeds[part]
                drive.events.append(replace(self._last_moments[part], share=share))


@dataclass
class ScenarioTimeouts(Criterion):
    """It reports each scenario that the car has not left behind in time after triggering it."""

    kinds = (SCENARIO_TIME_OUT,)
    limit_s: float

    def begin(self, drive: Drive) -> None:
        #: The scenarios that have not been passed, each with the time at which it was triggered.
        self._triggered_s = dict.fromkeys(drive.scenarios, math.inf)

    def watch(self, drive: Drive, world: World) -> None:
        if drive.steps % _SAMPLE_STEPS:
            return
        along_m = drive.navigator.along_m
        for scenario, triggered_s in list(self._triggered_s.items()):
            is_late = drive.seconds - triggered_s > self.limit_s
            if is_late:
                drive.report(SCENARIO_TIME_OUT)
            if is_late or along_m > scenario.end_m:
                del self._triggered_s[scenario]
            elif along_m >= scenario.trigger_m:
                self._triggered_s[scenario] = min(triggered_s, drive.seconds)


@dataclass
class Blocked(Criterion):
    """It ends the episode when the car has stood for too long, for whatever reason."""

    kinds = (STALL,)
    limit_s: float

    def begin(self, drive: Drive) -> None:
        self._moved_s = 0.0

    def watch(self, drive: Drive, world: World) -> None:
        if abs(drive.speed) >= STOPPED_MPS:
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
            speeds = self.share_of_speed_limit * town.speed_limits_mps[route.town_points]
            limits_s += np.cumsum(np.diff(route.along_m, prepend=0) / speeds)
        return limits_s

    def begin(self, drive: Drive) -> None:
        self._limits_s = self.limits_s(drive.navigator.town, drive.navigator.route)
        self._farthest_index = 0

    def watch(self, drive: Drive, world: World) -> None:
        self._farthest_index = max(self._farthest_index, drive.navigator.index)
        if drive.seconds > self._limits_s[self._farthest_index]:
            drive.end("timed_out", TIME_OUT)
