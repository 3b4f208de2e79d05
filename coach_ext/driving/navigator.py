"""Follows a car along its route, and gives its high-level command and its target point."""

import math

import numpy as np

from coach_ext.core.command_timing import HOLD_RADIUS_M, TARGET_REACHED_M, CommandTiming
from coach_ext.core.driving_spaces import FOLLOW
from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import STOPPED_MPS
from coach_ext.driving.roads.route import Crossing, LaneChange, Route, plan_route, shortest_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.stop_signs import trigger_setbacks_m
from coach_ext.driving.world import Pose, WorldRules

#: A car that is farther from a route which it need not keep to gets a new one.
_OFF_ROUTE_M = 6.0
#: The nearest point is sought among this many, of which a few lie behind the last one.
_SEARCH_POINTS = 60
_POINTS_BEHIND = 4
#: A car has obeyed a stop sign by standing this near to the middle of its box, and has missed it this far beyond.
_AT_SIGN_M = 3.0
_PAST_SIGN_M = 1.5
_FARTHEST_SIGN_M = 40.0


@kernel
def _nearest(points: np.ndarray, first: int, count: int, x: float, y: float, yaw: float) -> tuple[int, float]:
    """Return the nearest of `count` points from `first`, and its distance. That is infinite if all face the car."""
    best = first
    best_square = math.inf
    for index in range(max(first, 0), min(first + count, len(points))):
        square = (points[index, 0] - x) ** 2 + (points[index, 1] - y) ** 2
        if square < best_square and math.cos(points[index, 2] - yaw) > 0:
            best = index
            best_square = square
    return best, math.sqrt(best_square)


@kernel
def _least_distance_m(places: np.ndarray, x: float, y: float) -> float:
    square = math.inf
    for index in range(len(places)):
        square = min(square, (places[index, 0] - x) ** 2 + (places[index, 1] - y) ** 2)
    return math.sqrt(square)


def follow(points: np.ndarray, index: int, x: float, y: float, yaw: float) -> tuple[int, float]:
    """Return the nearest of a route's points and its distance, given the `index` of the nearest a step ago."""
    nearest, distance_m = _nearest(points, index - _POINTS_BEHIND, _SEARCH_POINTS, x, y, yaw)
    if distance_m == math.inf:
        return index, math.dist((x, y), points[index, :2])
    return nearest, distance_m


class Navigator:
    """One car's place on its route.

    A `route` that is given must be kept to. Otherwise one is planned, and replaced whenever the car leaves it.
    """

    def __init__(
        self,
        town: Town,
        start: Pose,
        goal: Pose,
        timing: CommandTiming,
        route: Route | None = None,
        *,
        is_tail_judged: bool = False,
        rules: WorldRules | None = None,
        limits_mps: np.ndarray | None = None,
    ) -> None:
        """`limits_mps` has a speed limit for each point of the given `route`, in place of the town's."""
        self._given_limits_mps = limits_mps
        #: They say which car it is, and how fast that may go.
        self.rules = rules or WorldRules()
        #: Whether the car's tail, and not only its nose, has to be over a stop line before its light turns red.
        self.is_tail_judged = is_tail_judged
        self.town = town
        self.goal = goal
        self.timing = timing
        self.keeps_route = route is not None
        #: One of the four commands that have no change of lane.
        self.command = FOLLOW
        #: How far the car is from a route that it must keep to.
        self.off_route_m = 0.0
        self._replanned_at = (math.inf, math.inf)
        self._junction_centres = np.column_stack([town.junctions["x"], town.junctions["y"]])
        self._take(route or plan_route(town, start, goal))

    def _take(self, route: Route) -> None:
        self.route = route
        self._move_to(0)
        self.path = route.path
        limits_mps = self._given_limits_mps
        if limits_mps is None:
            limits_mps = self.town.speed_limits_mps[route.town_points]
        #: The speed limit at each of the route's points.
        self.limits_mps = limits_mps.clip(max=self.rules.top_speed_kmh / 3.6)
        widths_m = self.town.lanes["width"][self.town.lane_of_point[route.town_points]]
        #: (points, 6): the path's x, y and heading, the distance along the route, the speed limit and the lane's width.
        self.route_table = np.column_stack([self.path, route.along_m, self.limits_mps, widths_m])
        self._targets_m = route.sparse_m(self.timing.plan_gap_m)
        #: Where along the route the car stood last.
        self.stood_m = -math.inf

    def _move_to(self, index: int) -> None:
        #: The route's point that is nearest to the car, and how far along the route that is.
        self.index = index
        self.along_m: float = self.route.along_m.item(index)

    @property
    def command_with_changes(self) -> int:
        """One of all six commands."""
        along_m = self.along_m
        released_m = along_m + self.timing.release_m
        upcoming = next((item for item in self.route.manoeuvres if item.leave_m > released_m), None)
        if not isinstance(upcoming, LaneChange):
            return self.command
        return upcoming.turn if upcoming.enter_m - along_m <= self.timing.change_notice_m else FOLLOW

    def update(self, x: float, y: float, yaw: float, speed: float = math.inf) -> None:
        """Take the car's next pose, and its speed in m/s if that is known."""
        if self.keeps_route:
            index, self.off_route_m = follow(self.path, self.index, x, y, yaw)
            self._move_to(index)
        else:
            self._follow_or_replan(x, y, yaw)
        if abs(speed) < STOPPED_MPS:
            self.stood_m = self.along_m
        if self.timing.measured_by == "centre":
            self.command = self._command_by_centre(x, y)
        else:
            self.command = self._command_by_route()

    def _sign_m(self, crossing: Crossing) -> float | None:
        """Return where along the route a junction's stop sign is, or None if it has none that is not yet passed."""
        setback_m = trigger_setbacks_m(self.town).get(crossing.street)
        if setback_m is None:
            return None
        sign_m = crossing.enter_m - setback_m
        return sign_m if self.along_m < sign_m + _PAST_SIGN_M else None

    def due_sign_m(self, crossing: Crossing) -> float | None:
        """Return where along the route the car has yet to stand for a junction's stop sign, or None."""
        sign_m = self._sign_m(crossing)
        is_due = sign_m is not None and self.stood_m < sign_m - _AT_SIGN_M
        return sign_m if is_due else None

    @property
    def stop_sign_distance_m(self) -> float:
        """How far ahead the next stop sign is, up to a limit. It is negative just past the sign."""
        for crossing in self.route.crossings:
            sign_m = self._sign_m(crossing)
            if sign_m is not None:
                return min(sign_m - self.along_m, _FARTHEST_SIGN_M)
        return _FARTHEST_SIGN_M

    def target_point(self, x: float, y: float, yaw: float) -> tuple[float, float]:
        """Return the next point of the sparse plan, in metres ahead of the car and to its right."""
        route = self.route
        upcoming = np.searchsorted(self._targets_m, self.along_m + TARGET_REACHED_M)
        along_m = self._targets_m.take(upcoming, mode="clip")
        target_x, target_y = route.points[np.searchsorted(route.along_m, along_m), :2].tolist()
        return to_local(target_x, target_y, x, y, yaw)

    def _follow_or_replan(self, x: float, y: float, yaw: float) -> None:
        points = self.path
        index, distance_m = _nearest(points, self.index - _POINTS_BEHIND, _SEARCH_POINTS, x, y, yaw)
        is_past_goal = index == len(points) - 1 and distance_m > _OFF_ROUTE_M / 2
        if distance_m <= _OFF_ROUTE_M and not is_past_goal:
            self._move_to(index)
            return
        is_in_junction = _least_distance_m(self._junction_centres, x, y) <= HOLD_RADIUS_M
        has_moved_on = math.dist((x, y), self._replanned_at) > 1
        if has_moved_on and not is_in_junction:
            self._replan(x, y, yaw)

    def _replan(self, x: float, y: float, yaw: float) -> None:
        """Go on from a later part of the route if the car is on one, and otherwise take the shortest way."""
        self._replanned_at = (x, y)
        index, distance_m = _nearest(self.route.points, self.index, len(self.route.points), x, y, yaw)
        if distance_m <= _OFF_ROUTE_M / 2:
            self._move_to(index)
            return
        route = shortest_route(self.town, Pose(x, y, yaw), self.goal)
        if route:
            self._take(route)

    def _command_by_route(self) -> int:
        along_m = self.along_m
        for crossing in self.route.crossings:
            if crossing.leave_m > along_m + self.timing.release_m:
                return crossing.turn if crossing.enter_m - along_m <= self.timing.turn_notice_m else FOLLOW
        return FOLLOW

    def _command_by_centre(self, x: float, y: float) -> int:
        """Near any junction, give the turn of the first junction of the route that the car has not left behind."""
        if _least_distance_m(self._junction_centres, x, y) > self.timing.turn_notice_m:
            return FOLLOW
        along_m = self.along_m
        for crossing in self.route.crossings:
            beyond_m = along_m - crossing.leave_m
            if beyond_m > HOLD_RADIUS_M:
                continue
            if beyond_m < 0 or math.dist(crossing.centre, (x, y)) <= HOLD_RADIUS_M:
                return crossing.turn
        return FOLLOW
