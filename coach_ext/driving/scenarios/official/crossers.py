"""Scenarios in which a pedestrian or a cyclist crosses the road just before the ego vehicle."""

import math
from collections.abc import Iterator
from typing import Annotated

from coach_ext.core.annotations import Range
from coach_ext.driving.bodies import bodies_named
from coach_ext.driving.scenarios.actor import Actor
from coach_ext.driving.scenarios.official.common import side_of
from coach_ext.driving.scenarios.parameters import Direction, Metres
from coach_ext.driving.scenarios.scenario import Scenario
from coach_ext.driving.scenarios.stage import Stage
from coach_ext.driving.waypoint import LEFT_SIDE, RIGHT_SIDE, Waypoint, bend_of
from coach_ext.driving.world import Pose

#: Whoever crosses starts at the latest when the ego vehicle is this near, and the scenario ends this far after that.
_NEAREST_M = 6.0
_END_M = 40.0


def _facing_road(waypoint: Waypoint, side: int, aside_m: float, angle: float = 0.0) -> Pose:
    """Return a pose to one side of a waypoint that faces across the road, and by `angle` towards the ego vehicle."""
    return waypoint.pose.moved(right_m=side * aside_m, turn=-side * (math.pi / 2 + angle))


class _Crosser(Scenario):
    direction: Direction = "right"
    crossing_angle: Annotated[float, Range("from -90 to 90 degrees", -90, 90)] = 0.0


class _HiddenWalker(_Crosser):
    distance: Metres = 12.0

    def hide_walker(self, stage: Stage, cover: str, aside_m: float) -> None:
        side = side_of(self.direction)
        self.site = self.ahead(self.distance)
        turn = 0.0 if cover == "car" or cover.startswith("vehicle.") else side * math.pi / 2
        self.cover = stage.add(cover, self.site.pose.moved(right_m=side * aside_m, turn=turn))
        self.behind_cover = self.site.ahead(self.cover.body.half_length_m + 0.5, self.route_lanes)
        start = _facing_road(self.behind_cover, side, aside_m, math.radians(self.crossing_angle))
        self.walker = stage.add("walker", start)

    def warning_s(self, straight_across_s: float) -> float:
        return straight_across_s + 0.1 * (self.crossing_angle // 5)


class DynamicObjectCrossing(_HiddenWalker):
    """A pedestrian steps out from behind something on the pavement, 2.1 s before the ego vehicle arrives."""

    blocker_model: str = "static.prop.vendingmachine"

    def place(self) -> None:
        bodies_named(self.blocker_model)  # It refuses an unknown one before any route is driven.
        self.aside_m = self.ahead(self.distance).pavement_m(side_of(self.direction))

    def prepare(self, stage: Stage) -> None:
        self.hide_walker(stage, self.blocker_model, self.aside_m)

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clear_until_m = self.trigger_m + self.distance + 10
        yield from stage.until_near(self.site.pose, metres=_NEAREST_M, seconds=self.warning_s(2.1))
        stage.traffic.crossing_place = self.site.pose
        yield from stage.cross(self.walker, 2 * self.site.pose.distance_m(self.walker.pose), 2.0)
        self.cover.remove()
        yield from stage.until_past(stage.ego.along_m + _END_M)


class ParkingCrossingPedestrian(_HiddenWalker):
    """A pedestrian steps out from behind a parked car, 2.15 s before the ego vehicle arrives."""

    def prepare(self, stage: Stage) -> None:
        self.hide_walker(stage, "car", self.ahead(self.distance).width_m)

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clear_until_m = self.trigger_m + self.distance + 15
        yield from stage.until_near(self.behind_cover.pose, metres=_NEAREST_M, seconds=self.warning_s(2.15))
        yield from stage.cross(self.walker, 8.0, 2.0)
        self.cover.remove()
        yield from stage.until_past(stage.ego.along_m + _END_M)


class VehicleTurningRoute(_Crosser):
    """A cyclist crosses 11 m after the junction, and starts 1.8 s before the ego vehicle arrives."""

    def place(self) -> None:
        self.site = Waypoint.at_end_of(self.town, self.next_crossing().lane).ahead(11, self.route_lanes)
        self.aside_m = self.site.pavement_m(side_of(self.direction))

    def prepare(self, stage: Stage) -> None:
        start = _facing_road(self.site, side_of(self.direction), self.aside_m, math.radians(self.crossing_angle))
        self.cyclist = stage.add("vehicle.diamondback.century", start)

    def play(self, stage: Stage) -> Iterator[None]:
        yield from stage.until_near(self.site.pose, metres=_NEAREST_M, seconds=1.8)
        stage.traffic.crossing_place = self.site.pose
        yield from stage.cross(self.cyclist, 2 * self.aside_m, 1.8)
        yield from stage.until_past(stage.ego.along_m + _END_M)


class VehicleTurningRoutePedestrian(Scenario):
    """A pedestrian crosses the road into which the ego vehicle turns, from the outside of the turn."""

    def place(self) -> None:
        way = self.next_crossing().lane
        self.site = Waypoint.at_end_of(self.town, way).ahead(1, self.route_lanes)
        self.side = RIGHT_SIDE if bend_of(self.town, way) < 0 else LEFT_SIDE

    def prepare(self, stage: Stage) -> None:
        self.walker = stage.add("walker", _facing_road(self.site, self.side, self.site.pavement_m(self.side)))

    def play(self, stage: Stage) -> Iterator[None]:
        yield from stage.until_near(self.site.pose, metres=_NEAREST_M, seconds=2.2)
        stage.traffic.crossing_place = self.site.pose
        yield from stage.cross(self.walker, self.site.pavement_m(LEFT_SIDE) + self.site.pavement_m(RIGHT_SIDE), 1.8)
        yield from stage.until_past(stage.ego.along_m + _END_M)


class PedestrianCrossing(Scenario):
    """Three pedestrians cross at the entry of the junction, 3.5 s before the ego vehicle arrives."""

    #: For each, how far it waits beyond the street's end, and beyond the middle of the pavement.
    _PLACES_M = ((0.4, 1.5), (1.0, 2.5), (1.6, 0.5))

    def place(self) -> None:
        self.site = Waypoint.at_end_of(self.town, self.next_crossing().street).on_street(-0.5)

    def prepare(self, stage: Stage) -> None:
        pavement_m = self.site.pavement_m(RIGHT_SIDE)
        self.walkers = [
            stage.add("walker", self.site.pose.moved(ahead_m, pavement_m + aside_m, -math.pi / 2))
            for ahead_m, aside_m in self._PLACES_M
        ]

    def play(self, stage: Stage) -> Iterator[None]:
        stage.traffic.clears_entry = True
        yield from stage.until_near(self.site.pose, metres=12, seconds=3.5)
        for walker in self.walkers:
            stage.meanwhile(self._walk(stage, walker))
        yield from stage.until_past(stage.ego.along_m + _END_M)

    def _walk(self, stage: Stage, walker: Actor) -> Iterator[None]:
        yield from stage.wait(stage.random.uniform(0, 1.5))
        yield from stage.cross(walker, 2.3 * self.site.pose.distance_m(walker.pose), stage.random.uniform(1.3, 2.0))
