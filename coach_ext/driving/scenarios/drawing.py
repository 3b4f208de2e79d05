"""Draws scenarios for the route of a recording, with parameters in the ranges that the official routes have."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from coach_ext.core.driving_spaces import LEFT, RIGHT, STRAIGHT
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.route import Crossing, LaneChange, Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.catalogue import own_types
from coach_ext.driving.scenarios.scenario import NoPlaceError
from coach_ext.driving.scenarios.staging import placed
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE, Waypoint, bend_of
from coach_ext.driving.world import ScenarioSpec

Item = TypeVar("Item")

_TRIES = 40
_JOINED_M = 50.0
#: From a wider parking lane, an open door does not reach a passing car.
_DOOR_REACH_M = 3.0
#: A road that bends more than this is a corner, where no official route has an obstacle or a ramp.
_CORNER_COSINE = 0.8
_ANY_TURN = (LEFT, RIGHT, STRAIGHT)


class _Site(NamedTuple):
    """Where a scenario is triggered and where it is over, along the route, and its parameters."""

    trigger_m: float
    end_m: float
    parameters: Mapping[str, object]


class _Drawer:
    """Each method draws a site for some types, and raises NoPlaceError if the draw does not fit the route."""

    def __init__(self, town: Town, route: Route, random: np.random.Generator) -> None:
        self._town = town
        self._route = route
        self._random = random

    def _waypoint(self, along_m: float) -> Waypoint:
        return Waypoint.on_route(self._town, self._route, along_m)

    def _any(self, items: Sequence[Item]) -> Item:
        if not items:
            raise NoPlaceError
        return items[int(self._random.integers(len(items)))]

    def _flow(self, lowest_mps: float, highest_mps: float) -> dict[str, object]:
        speed_mps = self._random.uniform(lowest_mps, highest_mps)
        low_m = speed_mps * self._random.uniform(1.7, 3.0)
        gaps = {"source_dist_interval from": low_m, "source_dist_interval to": low_m * self._random.uniform(1.3, 2.2)}
        return {"flow_speed": speed_mps, **gaps}

    def _place(self, name: str, waypoint: Waypoint, right_m: float = 0.0) -> dict[str, object]:
        x, y, _ = waypoint.pose.moved(right_m=right_m)
        return {f"{name} x": x, f"{name} y": y, f"{name} z": self._town.places[waypoint.point, 2]}

    def anywhere(self) -> _Site:
        """This serves for a user's own type, whose `place` says where it does not fit."""
        trigger_m = self._random.uniform(0, max(self._route.length_m - 40, 0))
        return _Site(trigger_m, trigger_m + 40, {})

    def street(self, length_m: float, **parameters: object) -> _Site:
        """Draw a stretch of the route that has no junction and no change of lane."""
        trigger_m = self._random.uniform(0, max(self._route.length_m - length_m, 0))
        end_m = trigger_m + length_m
        is_plain = all(item.leave_m < trigger_m or item.enter_m > end_m for item in self._route.manoeuvres)
        if not is_plain or end_m > self._route.length_m:
            raise NoPlaceError
        return _Site(trigger_m, end_m, parameters)

    def hidden_walker(self, is_behind_car: bool) -> _Site:
        distance_m = self._random.uniform(15, 40)
        site = self.street(distance_m + 8, distance=distance_m, crossing_angle=self._random.uniform(0, 12))
        if is_behind_car and not self._waypoint(site.trigger_m + distance_m).roadside(RIGHT_SIDE).parking_m:
            raise NoPlaceError
        return site

    def obstacle(self, length_m: float, has_two_ways: bool, **parameters: object) -> _Site:
        distance_m = self._random.uniform(35, 45)
        site = self.street(distance_m + length_m + 15, distance=distance_m, **parameters)
        waypoint = self._waypoint(site.trigger_m + distance_m)
        has_next_lane = waypoint.beside(LEFT_SIDE) is not None
        turn = self._route.pose_at(site.end_m).yaw - self._route.pose_at(site.trigger_m + distance_m - 15).yaw
        if waypoint.beside(RIGHT_SIDE) or has_next_lane == has_two_ways or math.cos(turn) < _CORNER_COSINE:
            raise NoPlaceError
        return site

    def two_ways(self, length_m: float) -> _Site:
        gaps = {"frequency from": self._random.uniform(30, 70), "frequency to": self._random.uniform(110, 200)}
        return self.obstacle(length_m, True, **gaps)

    def cyclists(self, has_two_ways: bool) -> _Site:
        return self.obstacle(50, has_two_ways, bicycle_drive_distance=40, bicycle_speed=9)

    def open_door(self) -> _Site:
        site = self.two_ways(0)
        if not 0 < self._waypoint(site.end_m - 15).roadside(RIGHT_SIDE).parking_m < _DOOR_REACH_M:
            raise NoPlaceError
        return site

    def parking_exit(self) -> _Site:
        if not self._waypoint(0).roadside(RIGHT_SIDE).parking_m or self._waypoint(0).along_m < 12:
            raise NoPlaceError
        if any(item.enter_m < 25 for item in self._route.manoeuvres):
            raise NoPlaceError
        return _Site(0, 25, {"front_vehicle_distance": 9, "behind_vehicle_distance": 9})

    def _crossing(self, turns: Sequence[int], has_lights: bool | None) -> Crossing:
        crossing = self._any([item for item in self._route.crossings if item.turn in turns and item.enter_m > 12])
        if has_lights not in (None, self._town.lanes["light"][crossing.street] >= 0):
            raise NoPlaceError
        return crossing

    def _before(self, crossing: Crossing, parameters: Mapping[str, object]) -> _Site:
        street_m = self._town.lanes["length"].item(crossing.street)
        trigger_m = crossing.enter_m - min(self._random.uniform(15, 30), street_m - 1)
        return _Site(max(trigger_m, 0), crossing.leave_m + 12, parameters)

    def junction(self, turns: Sequence[int] = _ANY_TURN, has_lights: bool | None = None) -> _Site:
        return self._before(self._crossing(turns, has_lights), {})

    def stop_sign(self) -> _Site:
        crossing = self._crossing(_ANY_TURN, has_lights=False)
        if self._town.lanes["sign"][crossing.street] != STOP_SIGN:
            raise NoPlaceError
        return self._before(crossing, {})

    def runner(self, has_lights: bool) -> _Site:
        crossing = self._crossing(_ANY_TURN, has_lights)
        way = self._straight_way(crossing, lambda way: self._meets(crossing, way) and not self._joins(crossing, way))
        sine = math.sin(self._angle_of(way, crossing))
        if abs(sine) < 0.5:
            raise NoPlaceError
        return self._before(crossing, {"direction": "left" if sine > 0 else "right"})

    def _require_room_after(self, crossing: Crossing) -> None:
        """A flow brakes for nothing, so a car that has joined one must not have to halt at the next junction."""
        if any(0 <= other.enter_m - crossing.leave_m < _JOINED_M for other in self._route.crossings):
            raise NoPlaceError

    def turn_through_flow(self, turn: int, has_lights: bool, is_joined: bool = True) -> _Site:
        crossing = self._crossing([turn], has_lights)
        if is_joined:
            self._require_room_after(crossing)
        else:
            self._oncoming_way(crossing)
        return self._before(crossing, self._flow(7, 13))

    def _straight_way(self, crossing: Crossing, fits: Callable[[int], bool]) -> int:
        """Draw another street's way straight through a crossing's junction."""
        lanes = self._town.lanes
        ways = np.flatnonzero(lanes["junction"] == lanes["junction"][crossing.lane]).tolist()
        others = [way for way in ways if lanes["approach"][way] not in (-1, crossing.street)]
        return self._any([way for way in others if abs(bend_of(self._town, way)) < 0.3 and fits(way)])

    def _angle_of(self, way: int, crossing: Crossing) -> float:
        """Return by how much a way's start is turned to the right of the route's."""
        return float(self._town.line(way)[0, 2] - self._route.pose_at(crossing.enter_m).yaw)

    def _oncoming_way(self, crossing: Crossing) -> int:
        """Draw an oncoming way that the route crosses."""
        return self._straight_way(
            crossing, lambda way: self._meets(crossing, way) and math.cos(self._angle_of(way, crossing)) < -0.8
        )

    def _meets(self, crossing: Crossing, way: int) -> bool:
        return bool(self._town.roads.conflicts[crossing.lane, way, 1] >= 0)

    def _joins(self, crossing: Crossing, way: int) -> bool:
        return self._town.exits(way) == self._town.exits(crossing.lane)

    def _flow_through(self, way: int) -> dict[str, object]:
        source = Waypoint.at_start_of(self._town, way).behind(1).on_street(-50)
        sink = Waypoint.at_end_of(self._town, way).ahead(40)
        return self._place("start_actor_flow", source) | self._place("end_actor_flow", sink) | self._flow(8, 16)

    def flow_at_junction(self, turns: Sequence[int], is_joined: bool) -> _Site:
        crossing = self._crossing(turns, has_lights=False)
        if is_joined:
            self._require_room_after(crossing)
        way = self._straight_way(
            crossing, lambda way: self._meets(crossing, way) and self._joins(crossing, way) == is_joined
        )
        site = self._before(crossing, self._flow_through(way))
        return site._replace(end_m=site.end_m + 30)

    def bicycles(self) -> _Site:
        crossing = self._crossing([LEFT], None)
        way = self._oncoming_way(crossing)
        source = Waypoint.at_start_of(self._town, way).behind(1).on_street(-40).abreast()[-1]
        start = self._place("start_actor_flow", source, source.width_m / 2 + 0.6)
        return self._before(crossing, start | self._flow(6, 11))

    def cut_in_from_ramp(self) -> _Site:
        crossing = self._crossing([STRAIGHT], has_lights=False)
        lanes = self._town.lanes
        ways = np.flatnonzero(lanes["junction"] == lanes["junction"][crossing.lane]).tolist()
        beside_exit = Waypoint.at_end_of(self._town, crossing.lane).ahead(1).beside(RIGHT_SIDE)
        ramps = [way for way in ways if beside_exit and beside_exit.lane in self._town.exits(way)]
        own_lanes = {waypoint.lane for waypoint in Waypoint.at_end_of(self._town, crossing.street).abreast()}
        ramps = [way for way in ramps if lanes["approach"][way] not in own_lanes]
        ramps = [way for way in ramps if math.cos(bend_of(self._town, way)) > _CORNER_COSINE]
        source = Waypoint.at_start_of(self._town, self._any(ramps)).behind(25)
        site = self._before(crossing, self._place("other_actor_location", source))
        return site._replace(end_m=site.end_m + 40)

    def _change(self) -> LaneChange:
        return self._any([change for change in self._route.changes if change.enter_m > 30])

    def lane_change(self) -> _Site:
        change = self._change()
        return _Site(change.enter_m - 20, change.leave_m, {})

    def flow_on_next_lane(self) -> _Site:
        change = self._change()
        joined = self._waypoint(change.leave_m + 1)
        source = self._place("start_actor_flow", joined.behind(80))
        sink = self._place("end_actor_flow", joined.ahead(35))
        passed_m = [crossing.leave_m for crossing in self._route.crossings if crossing.enter_m < change.enter_m]
        trigger_m = max([change.enter_m - 30, *passed_m]) + 1
        if trigger_m > change.enter_m - 15:
            raise NoPlaceError
        return _Site(trigger_m, change.leave_m + 35, source | sink | self._flow(8, 14))


def _street(length_m: float, **parameters: object) -> Callable[[_Drawer], _Site]:
    return lambda drawer: drawer.street(length_m, **parameters)


_given = functools.partial
_SITES: dict[str, Callable[[_Drawer], _Site]] = {
    "Accident": _given(_Drawer.obstacle, length_m=20, has_two_ways=False),
    "AccidentTwoWays": _given(_Drawer.two_ways, length_m=20),
    "BlockedIntersection": _Drawer.junction,
    "ConstructionObstacle": _given(_Drawer.obstacle, length_m=10, has_two_ways=False),
    "ConstructionObstacleTwoWays": _given(_Drawer.two_ways, length_m=10),
    "ControlLoss": _street(50),
    "CrossingBicycleFlow": _Drawer.bicycles,
    "DynamicObjectCrossing": _given(_Drawer.hidden_walker, is_behind_car=False),
    "EnterActorFlow": _given(_Drawer.flow_at_junction, turns=[RIGHT], is_joined=True),
    "EnterActorFlowV2": _Drawer.flow_on_next_lane,
    "HardBreakRoute": _street(30),
    "HazardAtSideLane": _given(_Drawer.cyclists, has_two_ways=False),
    "HazardAtSideLaneTwoWays": _given(_Drawer.cyclists, has_two_ways=True),
    "HighwayCutIn": _Drawer.cut_in_from_ramp,
    "HighwayExit": _Drawer.flow_on_next_lane,
    "InterurbanActorFlow": _given(_Drawer.flow_at_junction, turns=[LEFT], is_joined=False),
    "InterurbanAdvancedActorFlow": _given(_Drawer.flow_at_junction, turns=[LEFT], is_joined=False),
    "InvadingTurn": _street(80, distance=50, offset=0.34),
    "MergerIntoSlowTraffic": _given(_Drawer.flow_at_junction, turns=[RIGHT, STRAIGHT], is_joined=True),
    "MergerIntoSlowTrafficV2": _Drawer.flow_on_next_lane,
    "NonSignalizedJunctionLeftTurn": _given(_Drawer.turn_through_flow, turn=LEFT, has_lights=False, is_joined=False),
    "NonSignalizedJunctionLeftTurnEnterFlow": _given(_Drawer.turn_through_flow, turn=LEFT, has_lights=False),
    "NonSignalizedJunctionRightTurn": _given(_Drawer.turn_through_flow, turn=RIGHT, has_lights=False),
    "OppositeVehicleRunningRedLight": _given(_Drawer.runner, has_lights=True),
    "OppositeVehicleTakingPriority": _given(_Drawer.runner, has_lights=False),
    "ParkedObstacle": _given(_Drawer.obstacle, length_m=5, has_two_ways=False),
    "ParkedObstacleTwoWays": _given(_Drawer.two_ways, length_m=5),
    "ParkingCrossingPedestrian": _given(_Drawer.hidden_walker, is_behind_car=True),
    "ParkingCutIn": _street(50),
    "ParkingExit": _Drawer.parking_exit,
    "PedestrianCrossing": _Drawer.junction,
    "PriorityAtJunction": _given(_Drawer.junction, has_lights=True),
    "SequentialLaneChange": _Drawer.lane_change,
    "SignalizedJunctionLeftTurn": _given(_Drawer.turn_through_flow, turn=LEFT, has_lights=True, is_joined=False),
    "SignalizedJunctionLeftTurnEnterFlow": _given(_Drawer.turn_through_flow, turn=LEFT, has_lights=True),
    "SignalizedJunctionRightTurn": _given(_Drawer.turn_through_flow, turn=RIGHT, has_lights=True),
    "StaticCutIn": _street(90, distance=30),
    "T_Junction": _given(_Drawer.junction, turns=[LEFT, RIGHT]),
    "VanillaNonSignalizedTurn": _given(_Drawer.junction, has_lights=False),
    "VanillaNonSignalizedTurnEncounterStopsign": _Drawer.stop_sign,
    "VanillaSignalizedTurnEncounterGreenLight": _given(_Drawer.junction, has_lights=True),
    "VanillaSignalizedTurnEncounterRedLight": _given(_Drawer.junction, has_lights=True),
    "VehicleOpensDoorTwoWays": _Drawer.open_door,
    "VehicleTurningRoute": _given(_Drawer.junction, turns=[LEFT, RIGHT]),
    "VehicleTurningRoutePedestrian": _given(_Drawer.junction, turns=[LEFT, RIGHT]),
    "YieldToEmergencyVehicle": _street(90, distance=30),
}


#: The first type that fits is taken. Those that fit nearly everywhere would crowd the others out, so they are less
#: likely to be tried early.
_WEIGHTS = {
    **dict.fromkeys(
        (
            "BlockedIntersection",
            "ControlLoss",
            "DynamicObjectCrossing",
            "HardBreakRoute",
            "PedestrianCrossing",
            "PriorityAtJunction",
            "T_Junction",
            "VanillaNonSignalizedTurn",
            "VanillaSignalizedTurnEncounterGreenLight",
            "VanillaSignalizedTurnEncounterRedLight",
            "VehicleTurningRoute",
            "VehicleTurningRoutePedestrian",
        ),
        0.03,
    ),
    **dict.fromkeys(("InvadingTurn", "OppositeVehicleRunningRedLight", "ParkingCutIn", "SequentialLaneChange"), 0.2),
}


def drawn_types() -> list[str]:
    """Return the types of 2.x and Bench2Drive, and the user's own."""
    return [*_SITES, *own_types()]


def _text(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _in_random_order(types: Sequence[str], random: np.random.Generator) -> list[str]:
    weights = np.array([_WEIGHTS.get(name, 1.0) for name in types])
    # Sorting exponential waiting times draws by weight, without replacement.
    return [types[index] for index in np.argsort(random.exponential(1 / weights))]


class DrawnScenario(NamedTuple):
    spec: ScenarioSpec
    #: Where along its route it is triggered, and where it is over.
    trigger_m: float
    end_m: float


def draw_scenario(
    town: Town, route: Route, name: str, random: np.random.Generator, taken: Sequence[DrawnScenario] = ()
) -> DrawnScenario | None:
    """Try once to draw a scenario of a type. Returns None if it has no place, or overlaps one that is `taken`."""
    try:
        site = _SITES.get(name, _Drawer.anywhere)(_Drawer(town, route, random))
        if any(site.trigger_m < other.end_m and other.trigger_m < site.end_m for other in taken):
            return None
        parameters = tuple((key, _text(value)) for key, value in site.parameters.items())
        spec = ScenarioSpec(name, route.pose_at(site.trigger_m), parameters)
        placed(town, route, spec)
    except NoPlaceError:
        return None
    return DrawnScenario(spec, site.trigger_m, site.end_m)


def random_scenarios(
    town: Town,
    route: Route,
    count: int,
    types: Sequence[str],
    random: np.random.Generator,
    taken: Sequence[DrawnScenario] = (),
) -> tuple[ScenarioSpec, ...]:
    """Return those that are `taken`, and `count` more of these types. None overlap, so a full route gets fewer."""
    scenarios = list(taken)
    for _ in range(count):
        for name in itertools.islice(itertools.cycle(_in_random_order(types, random)), max(_TRIES, len(types))):
            drawn = draw_scenario(town, route, name, random, scenarios)
            if drawn:
                scenarios.append(drawn)
                break
    return tuple(scenario.spec for scenario in scenarios)
