"""Scenarios in which the lane is blocked, so that the ego vehicle has to use the next one, or the oncoming one."""

import abc
import math
from collections.abc import Iterator

from coach_ext.driving.bodies import DOOR, DOOR_ANGLE_DEG, FRONT_HINGE_SHARE
from coach_ext.driving.line import Line
from coach_ext.driving.scenarios.actor import Actor
from coach_ext.driving.scenarios.official.common import AGENT_ACCELERATION, heeding_gap_m, side_of
from coach_ext.driving.scenarios.parameters import Direction, Interval, KilometresPerHour, Metres
from coach_ext.driving.scenarios.scenario import USUAL_TIME_LIMIT_S, NoPlaceError, Scenario
from coach_ext.driving.scenarios.stage import Stage
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE, Waypoint

#: The traffic changes this long after the ego vehicle has come near, and the scenario ends this far behind the site.
_DELAY_S = 5.0
_END_M = 50.0
#: The experts pass with their centre this far beside an obstacle, and are aside this far before and behind it.
_PASSING_M = 1.9
_ASIDE_EARLY_M = 2.5
_CONE = "static.prop.constructioncone"


class _Obstacle(Scenario):
    """Something is in the way at `distance`, and is passed on the next lane, whose traffic slows down to `speed`."""

    time_limit_s = USUAL_TIME_LIMIT_S
    distance: Metres = 120.0
    direction: Direction = "right"
    speed: KilometresPerHour = 60.0
    _near_m = 50.0

    def place(self) -> None:
        self.side = side_of(self.direction)
        self.site, self.site_m = self.find_site()
        passing_lanes = [self.site.beside(-self.side), *self.site.oncoming()]
        if not any(passing_lanes):
            raise NoPlaceError("the road has no lane on which to pass")

    def find_site(self) -> tuple[Waypoint, float]:
        """Return the obstacle's place and its distance along the route. As officially, it stops short of a junction."""
        site = self.trigger.on_street(self.distance)
        ahead_m = site.along_m - self.trigger.along_m
        if ahead_m < min(self.distance, 15) - 1:
            raise NoPlaceError("its street ends too soon")
        return site, self.trigger_m + ahead_m

    def warn(self, stage: Stage, sign: str) -> None:
        """Put up a sign beside the road, at the trigger."""
        outermost = self.trigger.abreast()[0 if self.side == LEFT_SIDE else -1]
        roadside = outermost.roadside(self.side)
        aside_m = outermost.width_m / 2 + (roadside.parking_m or roadside.next_lane_m) + 1.0
        stage.add(sign, outermost.pose.moved(right_m=self.side * aside_m, turn=math.pi / 2))

    def park(self, stage: Stage, body: str, beyond_site_m: float, share: float) -> Actor:
        """Add a vehicle that stands this share of the way from the lane's middle to its edge."""
        waypoint = self.site.on_street(beyond_site_m)
        return stage.add(body, waypoint.pose.moved(right_m=self.side * share * waypoint.width_m / 2))

    def pass_by(self, stage: Stage, cause: Actor, from_m: float, to_m: float, edge_m: float) -> None:
        """Tell the experts of an obstacle between two distances, whose edge is `edge_m` to its side of the middle."""
        takes_next_lane = self.site.beside(-self.side) and edge_m < _PASSING_M - 1.2
        aside_m = self.site.next_lane_m(-self.side) if takes_next_lane else max(_PASSING_M - edge_m, 0.1)
        stage.pass_beside(cause, from_m - _ASIDE_EARLY_M, to_m + _ASIDE_EARLY_M, -self.side * aside_m)

    def play(self, stage: Stage) -> Iterator[None]:
        end_m = self.block(stage)
        stage.meanwhile(self.change_traffic(stage))
        yield from stage.until_past(end_m + _END_M)

    @abc.abstractmethod
    def block(self, stage: Stage) -> float:
        """Make room in the traffic, and tell the experts. Returns where along the route the obstacle ends."""

    def until_due(self, stage: Stage) -> Iterator[None]:
        yield from stage.until_near(self.site.pose, metres=self._near_m)
        yield from stage.wait(_DELAY_S)

    def change_traffic(self, stage: Stage) -> Iterator[None]:
        yield from self.until_due(stage)
        stage.traffic.top_speed_mps = self.speed / 3.6


class _TwoWays(_Obstacle):
    """It is passed on the oncoming lane, where cars come at the distances of `frequency`."""

    frequency: Interval = Interval(20, 100)
    ignored_parameters = ("front_vehicle_distance", "behind_vehicle_distance")

    def change_traffic(self, stage: Stage) -> Iterator[None]:
        line = _oncoming_line(self.site, 30 + 1.5 * 3.6 * stage.ego.speed_limit_mps)
        if line:
            stage.give_priority(line)
        yield from self.until_due(stage)
        stage.frees_oncoming_lane = True
        stage.traffic.oncoming_gap_m = math.inf
        if line:
            speed_mps = stage.ego.speed_limit_mps
            gap_m = heeding_gap_m(speed_mps)
            yield from stage.flow(line, speed_mps, self.frequency, acceleration_mps2=AGENT_ACCELERATION, gap_m=gap_m)


def _oncoming_line(site: Waypoint, reach_m: float) -> Line | None:
    """Return the nearest oncoming lane, from so far beyond a site to so far before it, and within its street."""
    oncoming = site.oncoming()
    if not oncoming:
        return None
    return oncoming[0].on_street(-reach_m).line_to(oncoming[0].on_street(reach_m))


class ParkedObstacle(_Obstacle):
    """A car is parked half on the lane."""

    def prepare(self, stage: Stage) -> None:
        self.warn(stage, "static.prop.warningaccident")
        self.car = self.park(stage, "car", 0, share=0.7)

    def block(self, stage: Stage) -> float:
        stage.traffic.clear_until_m = self.site_m + 20
        body = self.car.body
        edge_m = 0.35 * self.site.width_m - body.half_width_m
        self.pass_by(stage, self.car, self.site_m - body.half_length_m, self.site_m + body.half_length_m, edge_m)
        return self.site_m


class ParkedObstacleTwoWays(_TwoWays, ParkedObstacle):
    """A car is parked half on the lane, and cars come the other way."""


class Accident(_Obstacle):
    """A police car and two others stand half on the lane."""

    _near_m = 40.0

    def prepare(self, stage: Stage) -> None:
        self.warn(stage, "static.prop.warningaccident")
        self.police = self.park(stage, "vehicle.dodge.charger_police_2020", 0, share=0.6)
        self.park(stage, "car", 10, share=0.6)
        self.park(stage, "car", 16, share=0.6)

    def block(self, stage: Stage) -> float:
        stage.traffic.clear_until_m = self.site_m + 36
        self.pass_by(stage, self.police, self.site_m - 2.6, self.site_m + 18.6, 0.3 * self.site.width_m - 1.05)
        return self.site_m + 16


class AccidentTwoWays(_TwoWays, Accident):
    """A police car and two others stand half on the lane, and cars come the other way."""


class ConstructionObstacle(_Obstacle):
    """A warning trailer and cones close the lane."""

    distance: Metres = 100.0
    _near_m = 30.0

    def find_site(self) -> tuple[Waypoint, float]:
        return self.ahead(self.distance), self.trigger_m + self.distance

    def prepare(self, stage: Stage) -> None:
        self.warn(stage, "static.prop.warningconstruction")

    def block(self, stage: Stage) -> float:
        stage.traffic.closed_lanes.add(self.trigger.lane)
        site = self.site.pose
        trailer = stage.add("static.prop.trafficwarning", site.moved(-5, turn=-math.pi / 2), is_loose=True)
        stage.add("static.prop.dirtdebris02", site.moved(2))
        edge_m = -0.425 * self.site.width_m
        cones = [(ahead_m, edge_m) for ahead_m in (2, 4, 6, 8)] + [(8, edge_m + inward_m) for inward_m in (1, 2, 3)]
        for ahead_m, aside_m in cones:
            stage.add(_CONE, site.moved(ahead_m, self.side * aside_m), is_loose=True)
        self.pass_by(stage, trailer, self.site_m - 6.5, self.site_m + 8, edge_m)
        return self.site_m


class ConstructionObstacleTwoWays(_TwoWays, ConstructionObstacle):
    """A warning trailer and cones close the lane, and cars come the other way."""


class VehicleOpensDoorTwoWays(_TwoWays):
    """A parked car opens its door into the lane 3 s before the ego vehicle arrives, and cars come the other way."""

    distance: Metres = 50.0

    def prepare(self, stage: Stage) -> None:
        next_lane_m = self.site.next_lane_m(self.side)
        next_width_m = 2 * next_lane_m - self.site.width_m
        self.aside_m = next_lane_m - (next_width_m - 1) / 4
        self.car = stage.add("car", self.site.pose.moved(right_m=self.side * self.aside_m))

    def block(self, stage: Stage) -> float:
        stage.traffic.clear_until_m = self.site_m + 20
        return self.site_m

    def until_due(self, stage: Stage) -> Iterator[None]:
        yield from stage.until_near(self.site.pose, metres=10, seconds=3)
        body = self.car.body
        angle = math.radians(DOOR_ANGLE_DEG)
        hinge = self.car.pose.moved(FRONT_HINGE_SHARE * body.half_length_m, -self.side * body.half_width_m)
        stage.add(DOOR, hinge.moved(turn=self.side * angle).moved(-DOOR.half_length_m), is_loose=False)
        edge_m = self.aside_m - body.half_width_m - 2 * DOOR.half_length_m * math.sin(angle)
        self.pass_by(stage, self.car, self.site_m, self.site_m + 1, edge_m + 0.2)
        stage.traffic.stops_behind = True
        yield from stage.wait(_DELAY_S)


class HazardAtSideLane(_Obstacle):
    """Two cyclists ride at the lane's edge for `bicycle_drive_distance`, and then stand."""

    distance: Metres = 100.0
    bicycle_speed: KilometresPerHour = 10.0
    bicycle_drive_distance: Metres = 50.0
    _SHARE = 0.55
    #: The experts overtake about this much faster than the cyclists ride.
    _OVERTAKING_MPS = 6.0

    def prepare(self, stage: Stage) -> None:
        self.cyclists = {beyond_m: self.park(stage, "bicycle", beyond_m, self._SHARE) for beyond_m in (0, 9)}

    def block(self, stage: Stage) -> float:
        stage.traffic.clear_until_m = self.site_m + 29
        stage.traffic.extra_room_m = 30
        for beyond_m, cyclist in self.cyclists.items():
            line = self.site.on_street(beyond_m).line(self.bicycle_drive_distance, self.route_lanes)
            beside_edge = line.shifted(self.side * self._SHARE * self.site.width_m / 2)
            cyclist.follow(beside_edge, self.bicycle_speed / 3.6, acceleration_mps2=AGENT_ACCELERATION, gap_m=2.0)
        return self.site_m

    def play(self, stage: Stage) -> Iterator[None]:
        self.block(stage)
        stage.meanwhile(self.change_traffic(stage))
        last, first = self.cyclists.values()
        edge_m = self._SHARE * self.site.width_m / 2 - 0.5
        while True:
            last_m = self.site_m + last.along_m
            first_m = self.site_m + 9 + first.along_m
            overtaking_s = max(first_m - max(stage.ego.along_m, last_m - 12), 0) / self._OVERTAKING_MPS
            self.pass_by(stage, last, last_m - 1, first_m + 2 + first.speed_mps * (overtaking_s + 0.5), edge_m)
            if stage.ego.along_m > first_m + 3:
                break
            yield
        yield from stage.until_past(stage.ego.along_m + _END_M)


class HazardAtSideLaneTwoWays(HazardAtSideLane):
    """Two cyclists ride at the lane's edge, and the oncoming cars are `frequency` metres apart."""

    frequency: Metres = 100.0

    def change_traffic(self, stage: Stage) -> Iterator[None]:
        line = _oncoming_line(self.site, self.bicycle_drive_distance + 150)
        if line:
            stage.give_priority(line)
        yield from self.until_due(stage)
        stage.frees_oncoming_lane = True
        stage.traffic.oncoming_gap_m = self.frequency


class InvadingTurn(Scenario):
    """Cones push the oncoming cars `offset` metres into the ego vehicle's lane."""

    time_limit_s = USUAL_TIME_LIMIT_S
    distance: Metres = 100.0
    offset: Metres = 0.25

    def place(self) -> None:
        sources = self.ahead(self.distance + 30).oncoming()
        sinks = self.trigger.oncoming()
        if not sources or not sinks:
            raise NoPlaceError("the road has no oncoming lane")
        self.width_m = sinks[0].width_m
        self.oncoming = sources[0].line_to(sinks[0])

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.closed_lanes.add(self.trigger.lane)
        stage.traffic.oncoming_gap_m = math.inf
        cones = [
            stage.add(_CONE, self.oncoming.pose_at(along_m).moved(right_m=0.4 * self.width_m), is_loose=True)
            for along_m in range(15, 15 + max(math.ceil(self.distance / 2), 1), 5)
        ]
        invasion_m = self.offset + self.width_m / 2 - 0.7
        line = self.oncoming.shifted(LEFT_SIDE * invasion_m)
        speed_mps = stage.ego.speed_limit_mps
        gap_m = heeding_gap_m(speed_mps)
        stage.meanwhile(stage.flow(line, speed_mps, (40, 40), acceleration_mps2=AGENT_ACCELERATION, gap_m=gap_m))
        end_m = self.trigger_m + self.distance + 30
        aside_m = max(invasion_m + 1.05 + 1.6 - self.width_m, 0.3)
        stage.pass_beside(cones[-1], self.trigger_m + 8, end_m, RIGHT_SIDE * aside_m)
        yield from stage.until_past(end_m)
