"""A place on a lane, from which others are found by going along the lanes or across them."""

import bisect
import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from coach_ext.core.internal import internal
from coach_ext.driving.line import Line
from coach_ext.driving.roads.lanes import POINT_SPACING_M, Roadside
from coach_ext.driving.roads.relations import CLEARANCE_M
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

LEFT_SIDE = -1
RIGHT_SIDE = 1
#: No road has more lanes in one direction. It bounds the search where lanes overlap.
_MOST_LANES = 8
#: The oncoming lanes of the same road begin at most this far beyond the innermost lane's edge.
_WIDEST_MEDIAN_M = 8.0


@dataclass(frozen=True)
class Waypoint:
    """A place on the middle of a lane, as a scenario's `trigger` and its `ahead` give one.

    It has a `pose`, the lane's `width_m`, and `is_in_junction`. A side is -1 for the left and 1 for the right.
    """

    town: Town
    #: An index into the town's points.
    point: int

    @classmethod
    def at_start_of(cls, town: Town, lane: int) -> "Waypoint":
        return cls(town, town.lanes["first"].item(lane))

    @classmethod
    def at_end_of(cls, town: Town, lane: int) -> "Waypoint":
        return cls(town, town.lanes["last"].item(lane))

    @classmethod
    @internal
    def on_route(cls, town: Town, route: Route, along_m: float) -> "Waypoint":
        """Return the waypoint that lies so far along a route."""
        return cls(town, route.town_points.item(route.index_at(along_m)))

    @classmethod
    @internal
    def nearest(cls, town: Town, place: tuple[float, float, float]) -> "Waypoint":
        """Return the waypoint that is nearest to an x, y and height."""
        return cls(town, int(town.place_tree.query(place)[1]))

    @property
    def pose(self) -> Pose:
        return Pose(*self.town.points[self.point].tolist())

    @property
    def lane(self) -> int:
        """The index of its lane, which runs from one junction to the next, or through one."""
        return int(self.town.lane_of_point.item(self.point))

    @property
    def along_m(self) -> float:
        """How far along its lane it is."""
        return float(self.town.along_m.item(self.point))

    @property
    def width_m(self) -> float:
        return self.town.records[self.lane].width_m

    @property
    def is_in_junction(self) -> bool:
        return self.town.records[self.lane].junction >= 0

    def ahead(self, distance_m: float, preferred: Container[int] = ()) -> "Waypoint":
        """Return the waypoint so far on, or a dead end. At a fork it takes a `preferred` lane, or the straightest."""
        return Waypoint(self.town, self._stretches(distance_m, preferred)[-1][1])

    def behind(self, distance_m: float) -> "Waypoint":
        """Return the waypoint so far back, or that at which the lanes begin. At a merger it takes the straightest."""
        town = self.town
        point = self.point
        steps = round(distance_m / POINT_SPACING_M)
        while True:
            lane = town.lane_of_point.item(point)
            first = town.lanes["first"].item(lane)
            if point - steps >= first or town.lanes["approach"][lane] < 0:
                return Waypoint(town, max(point - steps, first))
            steps -= point - first
            before = np.flatnonzero((town.roads.exits == lane).any(axis=1)).tolist()
            point = town.lanes["last"].item(min(before, key=lambda lane: abs(bend_of(town, lane))))

    def on_street(self, distance_m: float) -> "Waypoint":
        """Return the waypoint so far on, or for a negative distance so far back, but not beyond its own lane's ends."""
        return Waypoint(self.town, self.town.point_at(self.lane, self.along_m + distance_m))

    def line(self, length_m: float, preferred: Container[int] = ()) -> Line:
        """Return the line to the waypoint that `ahead` gives."""
        stretches = self._stretches(length_m, preferred)
        points = np.concatenate([np.arange(first, last + 1) for first, last in stretches])
        if len(points) < 2:
            return Line.straight(self.pose, POINT_SPACING_M)
        return Line(self.town.points[points], np.unique(self.town.lane_of_point[points]).tolist())

    @internal
    def line_to(self, goal: "Waypoint") -> Line:
        """Return the line that changes no lane, and ends as near to another waypoint as it can."""
        town = self.town
        goal_lanes = {waypoint.lane for waypoint in goal.abreast()}
        ways = {self.lane: [self.lane]}
        frontier = [self.lane]
        for lane in frontier:  # The list grows meanwhile, which makes this a search by breadth.
            for onward in town.exits(lane):
                if onward not in ways:
                    ways[onward] = [*ways[lane], onward]
                    frontier.append(onward)
        lanes = min((ways[lane] for lane in goal_lanes & ways.keys()), key=len, default=[])
        long_enough = self.line(2 * self.pose.distance_m(goal.pose) + 50, lanes)
        return self.line(long_enough.along_m(goal.pose), lanes)

    def _stretches(self, distance_m: float, preferred: Container[int]) -> list[tuple[int, int]]:
        """Return the first and the last point on each lane that it passes in going so far on."""
        town = self.town
        stretches = []
        point = self.point
        steps = max(round(distance_m / POINT_SPACING_M), 0)
        while True:
            lane = town.lane_of_point.item(point)
            last = town.lanes["last"].item(lane)
            stretches.append((point, min(point + steps, last)))
            steps -= last - point
            if steps <= 0 or not town.exits(lane):
                return stretches
            onward = min(town.exits(lane), key=lambda lane: (lane not in preferred, abs(bend_of(town, lane))))
            point = town.lanes["first"].item(onward)

    def beside(self, side: int) -> "Waypoint | None":
        """Return the waypoint on the next lane that runs the same way, or None."""
        point = self.town.neighbours.item(self.point, _column(side))
        return Waypoint(self.town, point) if point >= 0 else None

    def abreast(self) -> list["Waypoint"]:
        """Return it and the waypoints beside it on all lanes that run its way, from left to right."""
        return [*reversed(self._outwards(LEFT_SIDE)), self, *self._outwards(RIGHT_SIDE)]

    def _outwards(self, side: int) -> list["Waypoint"]:
        found: list[Waypoint] = []
        waypoint = self.beside(side)
        while waypoint and len(found) < _MOST_LANES:
            found.append(waypoint)
            waypoint = waypoint.beside(side)
        return found

    def oncoming(self) -> list["Waypoint"]:
        """Return the waypoints beside it on the lanes that run the other way, with the nearest first."""
        town = self.town
        innermost = self.abreast()[0]
        height_m = town.places.item(innermost.point, 2)
        for median_m in np.arange(0, _WIDEST_MEDIAN_M, 2.0).tolist():
            sought = innermost.pose.moved(right_m=-innermost.width_m - median_m, turn=math.pi)
            found = Waypoint(town, town.nearest_point(sought))
            is_there = math.dist(found.pose[:2], sought[:2]) < 1.2 and math.cos(found.pose.yaw - sought.yaw) > 0.9
            if is_there and abs(town.places.item(found.point, 2) - height_m) < CLEARANCE_M:
                return [found, *found._outwards(RIGHT_SIDE)]
        return []

    def right_m(self, pose: Pose) -> float:
        """Return how far a pose is to its right."""
        x, y, yaw = self.pose
        return (pose.y - y) * math.cos(yaw) - (pose.x - x) * math.sin(yaw)

    @internal
    def roadside(self, side: int) -> Roadside:
        """Return what lies beside its own lane. Inside a junction, it is what lies at the end of the street before."""
        record = self.town.records[self.lane]
        if record.roadsides:
            stretch = record.roadsides[bisect.bisect(record.roadsides, self.along_m, key=lambda item: item.from_m) - 1]
            return stretch.right if side == RIGHT_SIDE else stretch.left
        approach = self.town.lanes["approach"].item(self.lane)
        if approach < 0 or not self.town.records[approach].roadsides:
            return Roadside()
        return Waypoint.at_end_of(self.town, approach).roadside(side)

    def next_lane_m(self, side: int) -> float:
        """Return how far to that side the middle of the next lane is, of whatever type and direction."""
        neighbour = self.beside(side)
        if neighbour:
            return abs(self.right_m(neighbour.pose))
        return self.width_m / 2 + (self.roadside(side).next_lane_m or self.width_m / 2)

    def pavement_m(self, side: int) -> float:
        """Return how far to that side the middle of the pavement is, beyond all other lanes."""
        oncoming = self.oncoming() if side == LEFT_SIDE else []
        outermost = oncoming[-1] if oncoming else [self, *self._outwards(side)][-1]
        beyond_edge_m = outermost.roadside(RIGHT_SIDE if oncoming else side).pavement_m or 1.5
        return abs(self.right_m(outermost.pose)) + outermost.width_m / 2 + beyond_edge_m


def _column(side: int) -> int:
    return 1 if side == RIGHT_SIDE else 0


def bend_of(town: Town, lane: int) -> float:
    """Return the angle by which a lane turns to the right, from its start to its end."""
    first_yaw, last_yaw = town.line(lane)[[0, -1], 2].tolist()
    return float(last_yaw - first_yaw)
