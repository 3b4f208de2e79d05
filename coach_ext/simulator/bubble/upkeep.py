"""Keeps the bubble round the ego vehicle: cars appear at sources that move along with it, and vanish once they are far.

On a road, each lane has two cars ahead and two behind, and cars come the other way. Near a junction, those sources
stand still, most of the junction's other lanes get one too, and two cars wait on each lane by which the route leaves.
"""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from coach_ext.driving.roads.route import Crossing, Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.stage import Ego
from coach_ext.driving.scenarios.traffic_orders import TrafficOrders
from coach_ext.driving.waypoint import Waypoint
from coach_ext.simulator.bubble.driving import CROSSING, LEADING, ON_ROAD, ONCOMING, STANDING
from coach_ext.simulator.bubble.fleet import Fleet

_GAP_M = 15.0
_CARS_EACH_WAY = 2
#: No oncoming car appears nearer to the ego vehicle, and none of the bubble's is kept farther from it.
_NEAREST_ONCOMING_M = 20.0
_FARTHEST_M = 400.0
#: CARLA's traffic manager takes away a car that has stood for this long, which ends any deadlock.
_LONGEST_WAIT_S = 90.0
#: A junction gets its traffic when the ego vehicle is this far before it, and so many seconds more.
_JUNCTION_NOTICE_M = 30.0
_JUNCTION_NOTICE_S = 1.5
#: A junction's sources lie this far back, this share of them is in use, and each has at most so many cars.
_ENTRY_M = 40.0
_ACTIVE_SHARE = 0.8
_CARS_PER_ENTRY = 6
#: The cars beyond a junction wait this far from it.
_EXIT_M = 45.0
#: Where a scenario's actor crosses, the oncoming cars this near are taken away.
_CROSSING_ROOM_M = 20.0
#: A road with so many lanes is a highway.
_HIGHWAY_LANES = 4


@dataclass(eq=False)
class _Source:
    place: Waypoint
    role: int
    #: The ids of its cars, with the first ahead.
    cars: list[int] = field(default_factory=list)
    is_active: bool = True


@functools.lru_cache(maxsize=1024)
def _junction_lanes(town: Town, junction: int) -> tuple[list[int], list[int]]:
    """Return for each way through a junction the lane that leads to it, and the one that it leads to."""
    ways = np.flatnonzero(town.lanes["junction"] == junction)
    return town.lanes["approach"][ways].tolist(), town.roads.exits[ways, 0].tolist()


def _has_traffic(town: Town, crossing: Crossing) -> bool:
    """Say whether a junction gets traffic of its own. One in which no lanes fork or merge counts as a road."""
    entries, exits = _junction_lanes(town, town.records[crossing.lane].junction)
    has_forks = len(set(entries)) < len(entries) or len(set(exits)) < len(exits)
    return has_forks or len(Waypoint.at_end_of(town, crossing.street).abreast()) >= _HIGHWAY_LANES


class Bubble:
    def __init__(self, town: Town, route: Route, ego: Ego, fleet: Fleet, random: np.random.Generator) -> None:
        self._town = town
        self._route = route
        self._ego = ego
        self._fleet = fleet
        self._random = random
        #: The junctions that are still to come, and the one that has its traffic now.
        self._crossings = [item for item in route.crossings if item.enter_m > 0 and _has_traffic(town, item)]
        self._crossing: Crossing | None = None
        self._sources: list[_Source] = []
        #: By each lane that leaves the junction, its cars, with the first ahead.
        self._exits: dict[int, list[int]] = {}
        self._orders = TrafficOrders()
        #: The orders that are carried out once, as they were the last time.
        self._done = TrafficOrders()
        self._here = self._waypoint_at(0.0)
        #: Whether the cars on the junction's other roads stand. As officially, that has to be ordered in advance.
        self._stops_entries = False
        #: Where along the route it last looked for lanes that have begun or ended.
        self._covered_m = 0.0
        #: Whether the cars behind keep back, until the ego vehicle has left the junction.
        self.keeps_back = False
        for waypoint in self._here.abreast():
            self._fill_lane(waypoint)

    @property
    def is_at_junction(self) -> bool:
        return self._crossing is not None

    def _waypoint_at(self, along_m: float) -> Waypoint:
        return Waypoint.on_route(self._town, self._route, along_m)

    def _is_ahead(self, car: int) -> bool:
        return self._here.pose.has_ahead(self._fleet.cars[car].pose)

    def _fill_lane(self, waypoint: Waypoint) -> None:
        source = _Source(waypoint, ON_ROAD)
        for distance_m in (2 * _GAP_M, _GAP_M, -_GAP_M, -2 * _GAP_M):
            place = waypoint.on_street(distance_m)
            if not waypoint.is_in_junction and abs(place.along_m - waypoint.along_m - distance_m) < 1:
                source.cars += self._fleet.add(place, ON_ROAD)
                source.place = place if distance_m < 0 else source.place
        self._sources.append(source)

    def keep_up(self, orders: TrafficOrders) -> None:
        """Add and remove cars for the ego vehicle's present place, and by the orders of the running scenarios."""
        self._orders = orders
        self._here = self._waypoint_at(self._ego.along_m)
        self._fleet.look()
        if self._crossing and self._ego.along_m >= self._crossing.leave_m:
            self._leave_junction(self._crossing)
        notice_m = _JUNCTION_NOTICE_M + _JUNCTION_NOTICE_S * abs(self._ego.speed_mps)
        if not self._crossing and self._crossings and self._crossings[0].enter_m - self._ego.along_m < notice_m:
            self._reach_junction(self._crossings.pop(0))
        self._obey()
        self._remove_strays()
        if self._crossing:
            self._keep_up_junction(self._crossing)
        else:
            self._keep_up_road()

    def _forget_removed(self) -> None:
        for cars in (*(source.cars for source in self._sources), *self._exits.values()):
            cars[:] = [car for car in cars if car in self._fleet.cars]

    def _remove_strays(self) -> None:
        here = self._here.pose
        passed_m = 2 * min(self._orders.oncoming_gap_m, TrafficOrders().oncoming_gap_m)
        strays = []
        for car_id, car in self._fleet.cars.items():
            record = self._town.records[car.lane]
            distance_m = here.distance_m(car.pose)
            has_passed = car.role == ONCOMING and distance_m > passed_m and not here.has_ahead(car.pose)
            is_at_dead_end = not record.exits and car.along_m > self._town.lanes["length"][car.lane] - 3
            is_lost = has_passed or is_at_dead_end or distance_m > _FARTHEST_M
            if is_lost or car.waited_s > _LONGEST_WAIT_S or car.lane in self._orders.closed_lanes:
                strays.append(car_id)
        self._fleet.remove(strays)
        self._forget_removed()

    def _obey(self) -> None:
        """Carry out those of the orders that are new, and are carried out once."""
        orders = self._orders
        done = self._done
        cars = self._fleet.cars
        if orders.clears_entry and not done.clears_entry:
            self.keeps_back = True
            for source in self._sources:
                if source.role != ONCOMING:
                    self._fleet.remove([car for car in source.cars if car in cars and self._is_ahead(car)])
                    source.is_active &= self.is_at_junction
        if orders.crossing_place and orders.crossing_place != done.crossing_place:
            near = [car for car in cars if cars[car].pose.distance_m(orders.crossing_place) < _CROSSING_ROOM_M]
            self._fleet.remove([car for car in near if cars[car].role == ONCOMING])
        if orders.clear_until_m > done.clear_until_m and not self._crossing:
            self._make_room_ahead(orders.clear_until_m - self._ego.along_m)
        if orders.exit_room_m > done.exit_room_m and self._crossing:
            self._fill_exits(self._crossing)
        done.clears_entry = orders.clears_entry
        done.crossing_place = orders.crossing_place
        done.clear_until_m = orders.clear_until_m
        done.exit_room_m = orders.exit_room_m

    def _make_room_ahead(self, room_m: float) -> None:
        """Move the cars ahead in the ego vehicle's lane on, so that the nearest is this far away."""
        fleet = self._fleet
        for source in self._sources:
            ahead = [car for car in source.cars if car in fleet.cars and fleet.cars[car].lane == self._here.lane]
            ahead = [car for car in ahead if self._is_ahead(car)]
            distances_m = [fleet.cars[car].along_m - self._here.along_m for car in ahead]
            if ahead and min(distances_m) < room_m:
                speeds_mps = [fleet.cars[car].speed_mps for car in ahead]
                fleet.remove(ahead)
                places = [self._here.ahead(distance_m + room_m - min(distances_m)) for distance_m in distances_m]
                moved = [fleet.add(place, ON_ROAD, speed) for place, speed in zip(places, speeds_mps, strict=True)]
                source.cars[:0] = [car for added in moved for car in added]

    def _has_room(self, source: _Source, gap_m: float, from_ego_m: float) -> bool:
        """Say whether a source may add a car."""
        if not source.is_active or math.isinf(gap_m) or source.place.lane in self._orders.closed_lanes:
            return False
        pose = source.place.pose
        if source.cars and pose.distance_m(self._fleet.cars[source.cars[-1]].pose) <= gap_m:
            return False
        return pose.distance_m(self._ego.pose) > from_ego_m

    def _keep_up_road(self) -> None:
        on_road = [source for source in self._sources if source.role == ON_ROAD]
        for source in on_road:
            self._keep_up_lane(source)
        if self._ego.along_m > self._covered_m + _GAP_M:
            self._covered_m = self._ego.along_m
            self._cover_new_lanes(on_road)
        gap_m = self._orders.oncoming_gap_m
        if math.isfinite(gap_m):
            end_m = self._crossings[0].enter_m - 1 if self._crossings else self._route.length_m
            self._keep_up_oncoming(self._waypoint_at(min(self._ego.along_m + 2 * gap_m, end_m)))

    def _keep_up_lane(self, source: _Source) -> None:
        fleet = self._fleet
        here = self._here.pose
        gap_m = self._orders.road_gap_m
        if sum(map(self._is_ahead, source.cars)) > _CARS_EACH_WAY:
            fleet.remove([source.cars.pop(0)])
        pose = source.place.pose
        if here.has_ahead(pose):
            return
        last = fleet.cars[source.cars[-1]].pose if source.cars else here
        kept_m = gap_m if math.isfinite(gap_m) else _GAP_M
        lag_m = min(pose.distance_m(last) - kept_m - 1, pose.distance_m(here) - _CARS_EACH_WAY * kept_m)
        if lag_m > 0.5:
            source.place = source.place.ahead(lag_m)
        if len(source.cars) < 2 * _CARS_EACH_WAY and self._has_room(source, gap_m, gap_m):
            speeds_mps = [abs(self._ego.speed_mps), *(fleet.cars[car].speed_mps for car in source.cars[-1:])]
            source.cars += fleet.add(source.place, ON_ROAD, min(speeds_mps))

    def _cover_new_lanes(self, sources: list[_Source]) -> None:
        """Give a source to a lane that has begun beside the route, and drop that of one which has ended."""
        for source in sources:
            if not source.cars and source.place == Waypoint.at_end_of(self._town, source.place.lane):
                self._sources.remove(source)
        lanes = {source.place.lane for source in sources}
        if self._here.lane in lanes:
            new = [waypoint for waypoint in self._here.abreast() if waypoint.lane not in lanes]
            self._sources += [_Source(waypoint.on_street(-2 * _GAP_M), ON_ROAD) for waypoint in new]

    def _keep_up_oncoming(self, ahead: Waypoint) -> None:
        sources = [source for source in self._sources if source.role == ONCOMING]
        places = [] if ahead.is_in_junction else _oncoming(ahead)
        for number, place in enumerate(places):
            if number == len(sources):
                sources.append(_Source(place, ONCOMING))
                self._sources.append(sources[-1])
            source = sources[number]
            source.place = place
            if self._has_room(source, self._orders.oncoming_gap_m, _NEAREST_ONCOMING_M):
                source.cars += self._fleet.add(place, ONCOMING)

    def _reach_junction(self, crossing: Crossing) -> None:
        town = self._town
        self._crossing = crossing
        self._stops_entries = self._orders.stops_entries
        own_lanes = {waypoint.lane for waypoint in Waypoint.at_end_of(town, crossing.street).on_street(-1).abreast()}
        entries, exits = _junction_lanes(town, town.records[crossing.lane].junction)
        self._sources = [source for source in self._sources if source.role == ON_ROAD]
        for lane in sorted(set(entries) - own_lanes - {-1}):
            if town.records[lane].junction < 0 and town.lanes["length"][lane] >= _GAP_M:
                self._sources.append(_Source(Waypoint.at_end_of(town, lane).on_street(-_ENTRY_M), CROSSING))
        for source in self._sources:
            source.is_active &= self._random.random() < _ACTIVE_SHARE
        self._exits = {lane: [] for lane in sorted(set(exits) - {-1})}
        self._fill_exits(crossing)

    def _fill_exits(self, crossing: Crossing) -> None:
        for waypoint in _exits_of(self._town, crossing.lane):
            cars = self._exits.setdefault(waypoint.lane, [])
            self._fleet.remove(cars)
            farthest = waypoint.ahead(self._orders.exit_room_m + _EXIT_M)
            places = [waypoint.ahead(self._orders.exit_room_m + _EXIT_M - _GAP_M)]
            if not farthest.is_in_junction:
                places.insert(0, farthest)
            places = [place for place in places if place.pose.distance_m(self._ego.pose) > _GAP_M]
            cars[:] = [car for place in places for car in self._fleet.add(place, LEADING)]

    def _keep_up_junction(self, crossing: Crossing) -> None:
        fleet = self._fleet
        orders = self._orders
        junction = self._town.records[crossing.lane].junction
        for source in self._sources:
            gap_m = orders.road_gap_m if source.role == ON_ROAD else _GAP_M
            if len(source.cars) < _CARS_PER_ENTRY and self._has_room(source, gap_m, _GAP_M):
                source.cars += fleet.add(source.place, source.role)
        route_lanes = {waypoint.lane for waypoint in _exits_of(self._town, crossing.lane)}
        for car_id, car in list(fleet.cars.items()):
            if car_id not in fleet.cars or car.role in (ONCOMING, LEADING):
                continue
            if self._town.records[car.lane].junction == junction:
                if orders.empties_junction and not (car.role == ON_ROAD and self.keeps_back):
                    fleet.remove([car_id])
            elif car.lane in self._exits:
                self._take_exit(car_id, is_on_route=car.lane in route_lanes)
            elif self._stops_entries and car.role == CROSSING:
                fleet.set_role(car_id, STANDING)

    def _take_exit(self, car_id: int, is_on_route: bool) -> None:
        car = self._fleet.cars[car_id]
        cars = self._exits[car.lane]
        if car_id not in cars:
            if len(cars) >= _CARS_EACH_WAY:
                self._fleet.remove([cars.pop(0)])
            cars.append(car_id)
        if car.along_m > _EXIT_M and car.role != STANDING:
            self._fleet.set_role(car_id, LEADING if is_on_route else STANDING)

    def _leave_junction(self, crossing: Crossing) -> None:
        """Keep the cars ahead on the road by which the route leaves, and take all others away."""
        fleet = self._fleet
        exits = _exits_of(self._town, crossing.lane)
        self._sources = [_Source(waypoint, ON_ROAD) for waypoint in exits]
        for source in self._sources:
            source.cars = [car for car in self._exits.get(source.place.lane, []) if car in fleet.cars]
        roles = {car: ON_ROAD for source in self._sources for car in source.cars}
        oncoming_lanes = {waypoint.lane for waypoint in exits[0].oncoming()}
        roles |= {car_id: ONCOMING for car_id, car in fleet.cars.items() if car.lane in oncoming_lanes}
        fleet.remove([car for car in fleet.cars if car not in roles or not self._is_ahead(car)])
        for car in fleet.cars:
            fleet.set_role(car, roles[car])
        self._exits = {}
        self._crossing = None
        self.keeps_back = False


@functools.lru_cache(maxsize=4096)
def _oncoming(waypoint: Waypoint) -> list[Waypoint]:
    return waypoint.oncoming()


@functools.lru_cache(maxsize=256)
def _exits_of(town: Town, way: int) -> list[Waypoint]:
    """Return the starts of all lanes of the road to which a way through a junction leads."""
    return Waypoint.at_end_of(town, way).ahead(1).abreast()
