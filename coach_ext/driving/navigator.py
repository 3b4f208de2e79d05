"""Follows a car along its route and gives the high-level command.

On the old benchmarks it is timed as CARLA 0.8's planner times it, and elsewhere by the distance along the route.
"""

import math
from collections.abc import Sequence

import numpy as np

from coach_ext.core.driving_spaces import CHANGE_LEFT, COMMAND_NAMES, FOLLOW
from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.route import Crossing, Detour, LaneChange, Route, plan_route, shortest_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

#: Within this distance of any junction's centre, the command is the route's next turn.
_COMMAND_RADIUS_M = 37.0
#: Within this distance of a junction's centre the official planner keeps its plan, and so its command.
_HOLD_RADIUS_M = 12.0
_OFF_ROUTE_M = 6.0
_SEARCH_POINTS = 60
#: The target point moves on once it is this near along the route, as carla_garage's does.
TARGET_REACHED_M = 7.5
#: How far ahead a junction's turn is commanded, and a change of lane.
TURN_NOTICE_M, CHANGE_NOTICE_M = 25.0, 8.0
#: A stop sign is obeyed by being this slow within this distance of its line.
STOPPED_MPS, STOP_ZONE_M = 0.1, 10.0


@kernel
def _nearest(points: np.ndarray, first: int, count: int, x: float, y: float, yaw: float) -> tuple[int, float]:
    """The nearest of `count` points from `first`, and its distance; infinite if the car faces against it."""
    best, best_square = first, math.inf
    for index in range(max(first, 0), min(first + count, len(points))):
        square = (points[index, 0] - x) ** 2 + (points[index, 1] - y) ** 2
        if square < best_square and math.cos(points[index, 2] - yaw) > 0:
            best, best_square = index, square
    return best, math.sqrt(best_square)


@kernel
def _locate(points: np.ndarray, first: int, junctions: np.ndarray, x: float, y: float, yaw: float) -> tuple:
    """`_nearest` among the next points, and the distance to the nearest of the (junctions, 2) centres."""
    square = math.inf
    for index in range(len(junctions)):
        square = min(square, (junctions[index, 0] - x) ** 2 + (junctions[index, 1] - y) ** 2)
    return *_nearest(points, first, _SEARCH_POINTS, x, y, yaw), math.sqrt(square)


def follow(points: np.ndarray, index: int, x: float, y: float, yaw: float) -> tuple[int, float]:
    """From the point that was nearest a step ago: the nearest now, and its distance."""
    found, distance_m = _nearest(points, index - 4, _SEARCH_POINTS, x, y, yaw)
    return (found, distance_m) if distance_m < math.inf else (index, math.dist((x, y), points[index, :2]))


class Navigator:
    """One car's place on its route. `index` is the nearest route point.

    A `route` that is given must be kept to. Otherwise one is planned, and replaced if the car leaves it.
    """

    def __init__(
        self, town: Town, start: Pose, goal: Pose, route: Route | None = None, detours: Sequence[Detour] = ()
    ) -> None:
        self.town, self.goal, self.detours, self._keeps_route = town, goal, detours, bool(route)
        #: Whether commands and lights are as in CARLA 0.8's benchmarks.
        self.is_classic = town.is_classic and not route
        self._take(route or plan_route(town, start, goal))
        self.command, self.off_route_m = FOLLOW, 0.0
        #: If it is set, a turn is commanded only this far before its junction.
        self.late_notice_m: float | None = None
        self._replanned_at = (math.inf, math.inf)
        self._centres = np.column_stack([town.junctions["x"], town.junctions["y"]])

    def _take(self, route: Route) -> None:
        self.route, self.index = route, 0
        #: Where to drive: the route's points, but round what blocks it.
        self.path = route.path(self.detours)
        #: Where along the route the car stood last.
        self.stood_m = -math.inf

    @property
    def along_m(self) -> float:
        return self.route.along_m.item(self.index)

    @property
    def command_with_changes(self) -> int:
        """One of all six."""
        return self._announced(self.route.manoeuvres) if self.route.changes else self.command

    def update(self, x: float, y: float, yaw: float, speed: float = math.inf) -> None:
        if self._keeps_route:
            self.index, self.off_route_m = follow(self.route.points, self.index, x, y, yaw)
        else:
            index, distance_m, to_junction_m = _locate(self.route.points, self.index - 4, self._centres, x, y, yaw)
            past_goal = index == len(self.route.points) - 1 and distance_m > _OFF_ROUTE_M / 2
            if distance_m <= _OFF_ROUTE_M and not past_goal:
                self.index = index
            elif to_junction_m > _HOLD_RADIUS_M and math.dist((x, y), self._replanned_at) > 1:
                self._replan(x, y, yaw)
        if self.is_classic and not self.late_notice_m:
            self.command = self._next_turn(x, y) if to_junction_m <= _COMMAND_RADIUS_M else FOLLOW
        else:
            self.command = self._announced(self.route.crossings)
        self.stood_m = self.along_m if abs(speed) < STOPPED_MPS else self.stood_m

    def _announced(self, manoeuvres: Sequence[Crossing | LaneChange]) -> int:
        along_m = self.along_m
        for item in manoeuvres:
            if item.leave_m > along_m:
                notice_m = CHANGE_NOTICE_M if item.turn >= CHANGE_LEFT else self.late_notice_m or TURN_NOTICE_M
                return item.turn if item.enter_m - along_m <= notice_m else FOLLOW
        return FOLLOW

    def target_point(self, x: float, y: float, yaw: float) -> tuple[float, float]:
        """The next point of the sparse plan, in metres ahead of the car and to its right."""
        route = self.route
        along_m = route.sparse_m.take(np.searchsorted(route.sparse_m, self.along_m + TARGET_REACHED_M), mode="clip")
        target_x, target_y = route.points[np.searchsorted(route.along_m, along_m), :2].tolist()
        return to_local(target_x, target_y, x, y, yaw)

    def _replan(self, x: float, y: float, yaw: float) -> None:
        self._replanned_at = (x, y)
        index, distance_m = _nearest(self.route.points, self.index, len(self.route.points), x, y, yaw)
        if distance_m <= _OFF_ROUTE_M / 2:
            self.index = index
        elif route := shortest_route(self.town, Pose(x, y, yaw), self.goal):
            self._take(route)

    def _next_turn(self, x: float, y: float) -> int:
        along_m = self.along_m
        for crossing in self.route.crossings:
            if along_m > crossing.leave_m + _HOLD_RADIUS_M:
                continue
            past_middle = along_m > (crossing.enter_m + crossing.leave_m) / 2
            if not past_middle or math.dist(crossing.centre, (x, y)) <= _HOLD_RADIUS_M:
                return crossing.turn
        return FOLLOW


class Planner:
    """Gives the high-level commands along one route of a town.

    Call `command` with the car's poses in order. It plans anew when the car leaves the route::

        coach.Planner("Town01", start=27, goal=130).command(x=92.1, y=150.0, yaw_deg=-90)

    Args:
        town: A built-in town, such as "Town01", or the path of an OpenDRIVE file.
        start: The index of one of CARLA 0.8's start spots, or (x, y, yaw) on a lane, in metres and degrees.
        goal: Where the route ends, in either form.
    """

    def __init__(
        self, town: str, start: int | tuple[float, float, float], goal: int | tuple[float, float, float]
    ) -> None:
        roads = load_town(town)
        self._navigator = Navigator(roads, roads.place(start), roads.place(goal))

    def command(self, x: float, y: float, yaw_deg: float) -> str:
        """Return "follow", "left", "right" or "straight" for the car's present pose.

        Args:
            x: The car's x in CARLA's coordinates, in metres.
            y: Its y, in metres.
            yaw_deg: Its heading, in degrees.
        """
        self._navigator.update(float(x), float(y), math.radians(yaw_deg))
        return COMMAND_NAMES[self._navigator.command]
