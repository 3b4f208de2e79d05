"""Scenarios between junctions in which another vehicle, or the road itself, does something sudden."""

from collections.abc import Iterator
from typing import Literal

from coach_ext.driving.line import Line
from coach_ext.driving.scenarios.actor import Actor
from coach_ext.driving.scenarios.official.common import AGENT_ACCELERATION, side_of
from coach_ext.driving.scenarios.parameters import Direction, KilometresPerHour, Metres, Place
from coach_ext.driving.scenarios.scenario import USUAL_TIME_LIMIT_S, NoPlaceError, Scenario
from coach_ext.driving.scenarios.stage import Stage
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE, Waypoint
from coach_ext.driving.world import Pose

#: A car that pulls out leaves this much room to what is ahead.
_AGENT_GAP_M = 2.0
#: A narrower strip beside the lane has no room for a car.
_NARROWEST_PARKING_M = 1.8


def _beside(waypoint: Waypoint, side: int, *, is_parked: bool = False) -> Pose:
    """Return the middle of the next lane, of whatever type. A parked car stands a little farther out."""
    aside_m = waypoint.next_lane_m(side)
    width_m = 2 * aside_m - waypoint.width_m
    has_oncoming_there = side == LEFT_SIDE and not waypoint.beside(side) and not waypoint.roadside(side).next_lane_m
    if width_m < _NARROWEST_PARKING_M or has_oncoming_there:
        raise NoPlaceError("the road has no lane on that side in which a car could stand")
    if is_parked:
        aside_m += (width_m - 1) / 4
    return waypoint.pose.moved(right_m=side * aside_m)


class ControlLoss(Scenario):
    """On each of three patches of debris, the steering and the throttle are disturbed for 4 m."""

    ignored_parameters = ("distance", "direction", "speed")

    def prepare(self, stage: Stage) -> None:
        self.patches = [self.trigger.on_street(distance_m).pose for distance_m in (14, 48, 74)]
        for patch in self.patches:
            stage.add("static.prop.dirtdebris01", patch)

    def play(self, stage: Stage) -> Iterator[None]:
        stage.meanwhile(self._disturb(stage))
        yield from stage.until_past(self.trigger_m + 110)

    def _disturb(self, stage: Stage) -> Iterator[None]:
        for patch in self.patches:
            yield from stage.until_near(patch, metres=2)
            means = stage.random.choice((-1, 1), 2) * (0.055, 0.03)
            while stage.ego.pose.distance_m(patch) < 2:
                steering, throttle = stage.random.normal(means, (0.015, 0.01)).tolist()
                stage.noise = (steering, throttle)
                yield


class HardBreakRoute(Scenario):
    """The cars ahead brake hard, and stand for 10 s."""

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.stops_ahead = True
        yield from stage.wait(10)
        stage.traffic.stops_ahead = False
        yield from stage.until_past(stage.ego.along_m + 15)


class ParkingCutIn(Scenario):
    """A parked car pulls out from behind another, 2.35 s before the ego vehicle arrives."""

    #: One official route says "40", which its evaluator takes for the right.
    direction: Literal["left", "right", "40"] = "right"

    def place(self) -> None:
        side = side_of(self.direction)
        self.places = [_beside(self.ahead(distance_m), side, is_parked=True) for distance_m in (28, 35)]

    def prepare(self, stage: Stage) -> None:
        _, self.car = [stage.add("car", place) for place in self.places]

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clear_until_m = self.trigger_m + 45
        site = self.ahead(35)
        yield from stage.until_near(site.pose, metres=10, seconds=2.35)
        stage.traffic.extra_room_m = 20
        line = site.line(30, self.route_lanes).joined_from(self.car.pose, within_m=7)
        self.car.follow(line, 20 / 3.6, acceleration_mps2=AGENT_ACCELERATION, gap_m=_AGENT_GAP_M)
        yield from stage.until(lambda: self.car.has_arrived)


class StaticCutIn(Scenario):
    """Of six cars that queue in the next lane, the third pulls out, 2.7 s before the ego vehicle arrives."""

    distance: Metres = 100.0
    direction: Direction = "right"
    ignored_parameters = ("speed",)

    def place(self) -> None:
        self.side = side_of(self.direction)
        self.places = [_beside(self.ahead(self.distance + 11 * number), self.side) for number in range(6)]

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clear_until_m = self.trigger_m + self.distance + 66
        car = [stage.add("car", place) for place in self.places][2]
        site = self.ahead(self.distance + 22)
        yield from stage.until_near(site.pose, metres=15, seconds=2.7)
        stage.traffic.extra_room_m = 30
        queue_lane = site.beside(self.side)
        if queue_lane:
            stage.traffic.closed_lanes.add(queue_lane.lane)
        line = site.line(70, self.route_lanes).joined_from(car.pose, within_m=8)
        car.follow(line, 60 / 3.6, acceleration_mps2=AGENT_ACCELERATION, gap_m=_AGENT_GAP_M)
        for _ in stage.wait(30):
            if car.has_arrived:
                return
            yield


class HighwayCutIn(Scenario):
    """A car comes up a ramp abreast of the ego vehicle, and cuts in just ahead of it at 80% of its speed."""

    other_actor_location: Place
    ignored_parameters = ("end_location",)

    def place(self) -> None:
        crossing = self.next_crossing()
        self.exit = Waypoint.at_end_of(self.town, crossing.lane)
        self.source = Waypoint.nearest(self.town, self.other_actor_location)
        self.ramp = self.source.line(self.source.pose.distance_m(self.exit.pose) + 200)
        #: Where on the ramp the car is to be when the ego vehicle leaves the junction.
        self.target_m = self.ramp.along_m(self.exit.pose) + 10
        if self.ramp.pose_at(self.target_m - 10).distance_m(self.exit.pose) > 12:
            raise NoPlaceError("its other_actor_location does not lead to the junction's exit")

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.empties_junction = True
        stage.traffic.closed_lanes.add(self.source.lane)
        stage.traffic.exit_room_m = 170
        car = stage.add("car", self.source.pose)
        car.follow(self.ramp, 0.0)
        while car.along_m < self.target_m - 5:
            to_exit_m = max(stage.ego.pose.distance_m(self.exit.pose), 1.0)
            car.set_speed(min((self.target_m - car.along_m) * abs(stage.ego.speed_mps) / to_exit_m, 50.0))
            yield
        speed_mps = max(0.8 * stage.ego.speed_mps, 2.0)
        lane = self.exit.line(15 + 5.3 * car.speed_mps, self.route_lanes)
        line = lane.joined_from(car.pose, within_m=max(2.3 * car.speed_mps, 8))
        car.follow(line, speed_mps, acceleration_mps2=AGENT_ACCELERATION, gap_m=_AGENT_GAP_M)
        yield from stage.until(lambda: car.has_arrived)


class ParkingExit(Scenario):
    """The ego vehicle starts between two parked cars, and has to pull out into the traffic."""

    time_limit_s = USUAL_TIME_LIMIT_S
    direction: Direction = "right"
    front_vehicle_distance: Metres = 20.0
    behind_vehicle_distance: Metres = 10.0
    flow_distance: Metres = 25.0
    ignored_parameters = ("speed",)

    def place(self) -> None:
        if self.trigger_m > 10:
            raise NoPlaceError("it is not at the start of its route")
        side = side_of(self.direction)
        self.start = _beside(self.trigger, side, is_parked=True)
        aside_m = self.trigger.right_m(self.start)
        neighbours = [self.ahead(self.front_vehicle_distance), self.trigger.behind(self.behind_vehicle_distance)]
        self.places = [waypoint.pose.moved(right_m=aside_m) for waypoint in neighbours]

    def prepare(self, stage: Stage) -> None:
        for place in self.places:
            stage.add("car", place)
        self.abreast = stage.add("car", self.trigger.pose)

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.road_gap_m = self.flow_distance
        stage.meanwhile(self._drive_off(stage, self.abreast, self.trigger.line(50, self.route_lanes)))
        yield from stage.until_past(self.trigger_m + self.front_vehicle_distance + 15)

    def _drive_off(self, stage: Stage, car: Actor, line: Line) -> Iterator[None]:
        car.follow(line, stage.ego.speed_limit_mps, acceleration_mps2=4.0, gap_m=2.5)
        yield from stage.until(lambda: car.has_arrived)
        car.remove()


class YieldToEmergencyVehicle(Scenario):
    """An emergency vehicle comes from `distance` behind, and must be past 10 s after it is within 50 m."""

    distance: Metres = 140.0
    #: How much faster than the ego vehicle it goes while it can.
    _FASTER: KilometresPerHour = 90.0

    def place(self) -> None:
        sides = [side for side in (LEFT_SIDE, RIGHT_SIDE) if self.ahead(20).beside(side)]
        if not sides:
            raise NoPlaceError("the road has no second lane")
        self.aside_m = sides[0] * self.ahead(20).next_lane_m(sides[0])
        self.line = self.trigger.behind(self.distance).line(self.distance + 600, self.route_lanes)

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.closed_lanes.add(self.trigger.lane)
        vehicle = stage.add("emergency", self.line.pose_at(0))
        vehicle.follow(self.line, 0.0, gap_m=5.0)
        near_s = 0.0
        passed_at_m = None
        while near_s < 10 and (passed_at_m is None or vehicle.along_m < passed_at_m + 50):
            vehicle.set_speed(max(stage.ego.speed_mps, 0) + self._FASTER / 3.6)
            stage.hinders_emergency = vehicle.pose.has_ahead(stage.ego.pose)
            if near_s or vehicle.pose.distance_m(stage.ego.pose) < 50:
                near_s += stage.step_s
            if stage.hinders_emergency and near_s:
                stage.pass_beside(vehicle, stage.ego.along_m, stage.ego.along_m + 30, self.aside_m)
            elif passed_at_m is None and near_s:
                passed_at_m = vehicle.along_m
            yield
        vehicle.remove()
        stage.hinders_emergency = None
        stage.traffic.closed_lanes.clear()
        # The experts need the detour to its end, to come back gently.
        yield from stage.until_past(stage.detour.leave_m if stage.detour else 0.0)


class SequentialLaneChange(Scenario):
    """The route changes several lanes. Nothing is added to the traffic."""

    time_limit_s = USUAL_TIME_LIMIT_S

    def play(self, stage: Stage) -> Iterator[None]:
        yield from stage.until_past(self.trigger_m + 200)
