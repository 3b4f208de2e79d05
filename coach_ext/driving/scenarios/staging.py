"""The scripted hazards. Distances, speeds and warning times are the defaults of CARLA's scenario_runner.

Each class finds its place on a route when it is made, and its `play` yields once for each step that it lasts.
"""

import abc
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from coach_ext.core.driving_spaces import LEFT, RIGHT, STRAIGHT
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.route import Crossing, Detour, Route, route_through
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import HALF_LENGTH_M, Pose, RouteSpec, Scenario

ActorKind = Literal["car", "walker", "cyclist", "kiosk"]
#: What is to stand by the road is put there while the car is this far away.
_IN_ADVANCE_M = 70.0
_FARTHEST_JUNCTION_M = 60.0
#: After a crash an actor stands this long, and is then taken away.
_WRECK_S = 2.0


class Stage(Protocol):
    """The world, as a scenario sees it."""

    player: np.void
    #: The player's, on the route.
    along_m: float
    step_s: float
    random: np.random.Generator
    #: Added to the player's steering and throttle.
    noise: tuple[float, float]

    def add(self, kind: ActorKind, pose: Pose) -> int: ...

    def move(self, actor: int, pose: Pose, speed: float) -> bool:
        """False if it would run into the player, and so has stopped."""

    def remove(self, *actors: int) -> None: ...

    def clear(self, points: np.ndarray) -> None:
        """Take the background traffic off this line."""

    def hold_lights(self, junction: int, green_lanes: Sequence[int]) -> None:
        """The junction's other lights are red. With no lane, all go back to their cycle."""

    def kerb_m(self, pose: Pose, side: int) -> float:
        """How far the road reaches to the left (-1) or the right (1)."""


class _NoPlaceError(Exception):
    """The road there does not allow the scenario."""


def _beside(pose: Pose, right_m: float, turn: float = 0.0) -> Pose:
    return Pose(pose.x - math.sin(pose.yaw) * right_m, pose.y + math.cos(pose.yaw) * right_m, pose.yaw + turn)


def _wait(stage: Stage, seconds: float) -> Iterator[None]:
    return itertools.repeat(None, round(seconds / stage.step_s))


def _until(stage: Stage, along_m: float, warning_s: float = 0.0, warning_m: float = 0.0) -> Iterator[None]:
    """Until the car is there, or within either warning of it."""
    while along_m - stage.along_m > max(warning_s * stage.player["speed"], warning_m):
        yield


class Hazard(abc.ABC):
    #: Where along the route its script begins, and where the car has left it behind.
    begin_m: float
    end_m: float
    #: The way round it, if the route is blocked.
    detour: Detour | None = None

    def __init__(self, town: Town, route: Route, trigger_m: float, parameters: Mapping[str, str]) -> None:
        self._town, self._route, self._parameters = town, route, parameters
        self.trigger_m = self.begin_m = self.end_m = trigger_m
        self._place()

    @abc.abstractmethod
    def _place(self) -> None:
        """Raises _NoPlaceError."""

    @abc.abstractmethod
    def play(self, stage: Stage) -> Iterator[None]: ...

    def _number(self, name: str, default: float, least: float, most: float) -> float:
        try:
            if least <= (value := float(self._parameters.get(name, default))) <= most:
                return value
        except ValueError:
            pass
        raise InputError(
            f"A scenario's {name} is {self._parameters[name]!r:.40}. Give a number from {least} to {most}."
        )

    def _side(self) -> int:
        return -1 if self._parameters.get("direction") == "left" else 1

    def _next_crossing(self) -> Crossing:
        for crossing in self._route.crossings:
            if crossing.leave_m > self.trigger_m > crossing.enter_m - _FARTHEST_JUNCTION_M:
                return crossing
        raise _NoPlaceError

    def _stretch(self, from_m: float, to_m: float) -> np.ndarray:
        return self._route.points[self._route.index_at(from_m) : self._route.index_at(to_m)]


class ControlLoss(Hazard):
    """Three patches of debris, each of which pulls the wheel and the throttle aside until the next."""

    def _place(self) -> None:
        self.end_m += 110

    def play(self, stage: Stage) -> Iterator[None]:
        yield from _until(stage, self.trigger_m + 14)
        for end_m in (self.trigger_m + 48, self.trigger_m + 74, self.end_m):
            noise = tuple(stage.random.normal((0.055, 0.03), (0.015, 0.01)) * stage.random.choice((-1, 1), 2))
            for _ in _until(stage, end_m):
                stage.noise = noise  # In each step, since an earlier scenario may end meanwhile.
                yield
        stage.noise = (0.0, 0.0)


class DynamicObjectCrossing(Hazard):
    """A pedestrian steps out from behind a kiosk."""

    _kind: ActorKind = "walker"
    _speed_mps, _warning_s = 2.0, 2.1

    def _place(self) -> None:
        self._cross_at(self.trigger_m + self._number("distance", 12, 0, 1000))

    def _cross_at(self, along_m: float) -> None:
        for crossing in self._route.crossings:
            along_m = crossing.leave_m + 3 if crossing.enter_m - 3 < along_m < crossing.leave_m + 3 else along_m
        if along_m > self._route.length_m:
            raise _NoPlaceError
        self._angle = math.radians(self._number("crossing_angle", 0, -89, 89))
        self.begin_m, self.end_m = along_m - _IN_ADVANCE_M, along_m

    def play(self, stage: Stage) -> Iterator[None]:
        side, place = self._side(), self._route.pose_at(self.end_m)
        aside_m = max(stage.kerb_m(place, side) + 1.2, 3.5)
        x, y, yaw = _beside(place, side * aside_m, side * (self._angle - math.pi / 2))
        actor = stage.add(self._kind, Pose(x, y, yaw))
        hides = _beside(self._route.pose_at(self.end_m - 1.5), side * aside_m)
        kiosk = stage.add("kiosk", hides) if self._kind == "walker" else -1
        warning_s = self._warning_s + (aside_m - 3.5) / self._speed_mps  # Further lanes take time to cross.
        yield from _until(stage, self.end_m, warning_s, 6 + HALF_LENGTH_M)
        for step in range(1, round((aside_m + 7) / self._speed_mps / stage.step_s)):
            gone_m = step * stage.step_s * self._speed_mps
            if not stage.move(
                actor, Pose(x + gone_m * math.cos(yaw), y + gone_m * math.sin(yaw), yaw), self._speed_mps
            ):
                yield from _wait(stage, _WRECK_S)
                break
            yield
        stage.remove(actor)
        yield from _until(stage, self.end_m + 10)
        stage.remove(kiosk)


class VehicleTurningRoute(DynamicObjectCrossing):
    """A cyclist crosses just after a junction."""

    _kind = "cyclist"
    _speed_mps, _warning_s = 1.8, 1.8

    def _place(self) -> None:
        self._cross_at(self._next_crossing().leave_m + 8)


class _CrossingTraffic(Hazard):
    """Cars that go straight through the next junction, and brake for nothing."""

    def _find_way(self, turns: Sequence[float], run_up_m: float) -> None:
        """`turns` are the angles from the car's heading to theirs, in the order of preference."""
        town, self._crossing = self._town, (crossing := self._next_crossing())
        lanes, conflicts = town.lanes, town.roads.conflicts[crossing.lane]
        apart = town.points[lanes["first"], 2] - self._route.pose_at(crossing.enter_m).yaw
        is_through = (lanes["turn"] == STRAIGHT) & (lanes["junction"] == lanes["junction"][crossing.lane])
        ways = [int(way) for turn in turns for way in np.flatnonzero(is_through & (np.cos(apart - turn) > 0.7))]
        # As in the official suite, the cars come even if the route does not cross their way.
        if not (ways := sorted(ways, key=lambda way: bool(conflicts[way, 1] < 0))):
            raise _NoPlaceError
        self._way, chain = ways[0], [ways[0], *town.exits(ways[0])[:1]]
        while lanes["length"][chain[: chain.index(self._way)]].sum() < run_up_m and lanes["approach"][chain[0]] not in (
            -1,
            *chain,
        ):
            chain.insert(0, lanes["approach"][chain[0]])
        path = np.concatenate([np.arange(lane["first"], lane["last"] + 1) for lane in lanes[chain]])
        enter, leave = np.flatnonzero(town.lane_of_point[path] == self._way)[[0, -1]]
        self._path = Route(town, path[max(enter - round(2 * run_up_m), 0) : leave + 60])
        self._meet_m, self.end_m = (
            min(crossing.enter_m + float(conflicts[self._way, 0]), crossing.leave_m),
            crossing.leave_m,
        )

    def _hold_lights(self, stage: Stage, *green_lanes: int) -> None:
        stage.hold_lights(self._town.lanes["junction"][self._way], green_lanes)

    def _stream(self, stage: Stage, speed: float, starts_m: Sequence[float]) -> Iterator[None]:
        """One car from each of these places on the path. Those below 0 appear later."""
        actors, gone_m = dict[float, int](), 0.0
        while min(starts_m) + gone_m < self._path.length_m and stage.along_m < self.end_m + 30:
            stage.clear(self._path.points)
            for start_m in starts_m:
                pose = self._path.pose_at(max(along_m := start_m + gone_m, 0))
                if not 0 <= along_m < self._path.length_m:
                    stage.remove(actors.pop(start_m, -1))
                elif start_m not in actors:
                    actors[start_m] = stage.add("car", pose)
                elif not stage.move(actors[start_m], pose, speed):
                    yield from _wait(stage, _WRECK_S)
                    gone_m = math.inf
                    break
            gone_m += speed * stage.step_s
            yield
        stage.remove(*actors.values())
        yield from _until(stage, self.end_m)
        self._hold_lights(stage)


class OppositeVehicleRunningRedLight(_CrossingTraffic):
    """While the car has green, another comes from the side at 60 km/h."""

    def _place(self) -> None:
        self._find_way([-self._side() * math.pi / 2, self._side() * math.pi / 2], 30)

    def play(self, stage: Stage) -> Iterator[None]:
        self._hold_lights(stage, self._crossing.street)
        yield from _until(stage, self._meet_m + HALF_LENGTH_M, 2.2, 12)
        yield from self._stream(stage, 60 / 3.6, [0.0])


class SignalizedJunctionLeftTurn(_CrossingTraffic):
    """Oncoming traffic has green too."""

    _turn = math.pi
    #: The official stream never ends, and its gaps are too short for this simulator's car to cross from a stand.
    _STREAM_S = 12.0

    def _place(self) -> None:
        self._find_way([self._turn], 60)
        self._speed_mps = self._number("flow_speed", 20, 1, 50)
        self._gaps_m = sorted(
            self._number(f"source_dist_interval {end}", value, 5, 500) for end, value in (("from", 25), ("to", 50))
        )

    def play(self, stage: Stage) -> Iterator[None]:
        self._hold_lights(stage, self._crossing.street, self._town.lanes["approach"][self._way])
        stage.clear(self._stretch(stage.along_m, self.end_m))
        starts_m = -np.cumsum([0, *stage.random.uniform(self._gaps_m[0], self._gaps_m[1], 120)])
        yield from self._stream(stage, self._speed_mps, starts_m[starts_m > -self._STREAM_S * self._speed_mps].tolist())


class SignalizedJunctionRightTurn(SignalizedJunctionLeftTurn):
    """Traffic from the left has green too."""

    _turn = math.pi / 2


class HardBreakRoute(Hazard):
    """The car ahead brakes hard, and stands for 10 s."""

    def _place(self) -> None:
        if (end_m := self.trigger_m + 35) > self._route.length_m:
            raise _NoPlaceError
        self.end_m = end_m

    def play(self, stage: Stage) -> Iterator[None]:
        stage.clear(self._stretch(stage.along_m, self.end_m + 10))
        along_m, speed = stage.along_m + 20, 6.0
        actor = stage.add("car", self._route.pose_at(along_m))
        for seconds, acceleration in ((1.0, 0.0), (10.75, -8.0), (5.0, 2.0)):
            for _ in _wait(stage, seconds):
                along_m += (speed := max(speed + acceleration * stage.step_s, 0)) * stage.step_s
                stage.move(actor, self._route.pose_at(along_m), speed)
                yield
        stage.remove(actor)


class ParkedObstacle(Hazard):
    """A car is parked half on the lane, and is passed on the next."""

    _is_oncoming = False

    def _place(self) -> None:
        self._parked_m = along_m = self.trigger_m + self._number("distance", 120, 0, 1000)
        point, side = self._route.town_points[self._route.index_at(along_m)], self._side()
        self._width_m = float(self._town.lanes["width"][self._town.lane_of_point[point]])
        self.detour = detour = Detour(along_m - 19, along_m + 18, -side * self._width_m)
        passing = _beside(self._route.pose_at(along_m), detour.right_m, math.pi * self._is_oncoming)
        x, y, yaw = self._town.points[self._town.nearest_point(passing)]
        has_lane = math.dist((x, y), passing[:2]) < 1 and math.cos(yaw - passing.yaw) > 0.9
        is_plain = all(
            item.leave_m < detour.enter_m or item.enter_m > detour.leave_m for item in self._route.manoeuvres
        )
        if not (has_lane and is_plain and detour.enter_m > 0 and detour.leave_m < self._route.length_m):
            raise _NoPlaceError
        self.begin_m, self.end_m = along_m - _IN_ADVANCE_M, detour.leave_m

    def play(self, stage: Stage) -> Iterator[None]:
        actor = stage.add("car", _beside(self._route.pose_at(self._parked_m), self._side() * 0.35 * self._width_m))
        for _ in _until(stage, self.end_m):
            stage.clear(self._stretch(stage.along_m, self._parked_m + 5))  # The traffic would queue behind it for ever.
            yield
        stage.remove(actor)


class ParkedObstacleTwoWays(ParkedObstacle):
    """The next lane is the oncoming one."""

    _is_oncoming = True


HAZARDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        ControlLoss, DynamicObjectCrossing, VehicleTurningRoute, OppositeVehicleRunningRedLight,
        SignalizedJunctionLeftTurn, SignalizedJunctionRightTurn, HardBreakRoute, ParkedObstacle, ParkedObstacleTwoWays,
    )
}  # fmt: skip
#: The types that belong to a junction, by the turn that the route takes there.
AT_JUNCTIONS = {
    LEFT: ("SignalizedJunctionLeftTurn", "VehicleTurningRoute"),
    RIGHT: ("SignalizedJunctionRightTurn", "VehicleTurningRoute"),
    STRAIGHT: ("OppositeVehicleRunningRedLight",),
}


def trigger_along_m(route: Route, trigger: Pose, reach_m: float = 2.0, reach_deg: float = 10.0) -> float | None:
    """Where a route first passes a trigger, if it does. The defaults are the Leaderboard's."""
    distances_m = np.hypot(*(route.points[:, :2] - trigger[:2]).T)
    is_near = (distances_m < reach_m) & (np.cos(route.points[:, 2] - trigger.yaw) > math.cos(math.radians(reach_deg)))
    first = np.flatnonzero(is_near)[: round(4 * reach_m)]
    return float(route.along_m[first[distances_m[first].argmin()]]) if len(first) else None


class StagedRoute(NamedTuple):
    route: Route
    hazards: list[Hazard]
    #: By type, how many scenarios are of one that we lack, and how many found no place on the route.
    lacking: Counter[str]
    unplaced: Counter[str]


@functools.lru_cache(maxsize=256)
def staged_route(town: Town, spec: RouteSpec) -> StagedRoute:
    staged = StagedRoute(route := route_through(town, spec.keypoints), [], Counter(), Counter())
    for name, trigger, parameters in spec.scenarios:
        try:
            if name not in HAZARDS:
                staged.lacking[name] += 1
            # Our routes change lanes in other places than the official planner's, so a trigger may be a lane aside.
            elif (along_m := trigger_along_m(route, trigger, 4.5, 35)) is None:
                raise _NoPlaceError
            else:
                staged.hazards.append(HAZARDS[name](town, route, along_m, dict(parameters)))
        except _NoPlaceError:
            staged.unplaced[name] += 1
    return staged


def random_scenarios(route: Route, per_km: float, random: np.random.Generator) -> tuple[Scenario, ...]:
    """For recordings. Some will find no place."""
    scenarios, crossings = [], list(route.crossings)
    on_streets = ["DynamicObjectCrossing"] * 4 + [
        "ControlLoss",
        "HardBreakRoute",
        "ParkedObstacle",
        "ParkedObstacleTwoWays",
    ]
    for _ in range(random.poisson(per_km * route.length_m / 1000)):
        if crossings and random.random() < 0.5:
            crossing = crossings.pop(random.integers(len(crossings)))
            name, along_m = str(random.choice(AT_JUNCTIONS[crossing.turn])), crossing.enter_m - random.uniform(10, 25)
        else:
            name, along_m = str(random.choice(on_streets)), random.uniform(0, route.length_m)
        scenarios.append(Scenario(name, route.pose_at(max(along_m, 0)), (("distance", "25"),)))
    return tuple(scenarios)
