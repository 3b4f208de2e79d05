"""A way along the lanes, from one pose to another or through keypoints."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.command_timing import sparse_plan_m
from coach_ext.core.driving_spaces import CHANGE_LEFT, CHANGE_RIGHT, COMMAND_NAMES
from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.official_planner import Keypoint, Plan, Stretch
from coach_ext.driving.roads.search import shortest_path
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

#: The official planner changes lanes within 6 m. Where there is room, a car takes this far, or this long at the limit.
_GENTLE_CHANGE_M = 24.0
_GENTLE_CHANGE_S = 2.0
#: A path changes lanes where it steps farther aside than this.
_LEAST_CHANGE_M = 1.0
#: The official planner may hop straight aside, at the end of a section. We begin such a change so many points earlier.
_LEAST_CHANGE_POINTS = 2
#: A car is still in its old lane while it has covered less than this share of the way to the new one.
_IN_LANE_SHARE = 0.05
_LEAST_ROUTE_M = 1.0


class Crossing(NamedTuple):
    """A junction on a route. Its distances are along the route."""

    #: The way that the route takes through it.
    lane: int
    enter_m: float
    leave_m: float
    #: The command that asks for it.
    turn: int
    #: The junction's x and y.
    centre: tuple[float, float]
    #: The lane from which the route enters it.
    street: int


class LaneChange(NamedTuple):
    """A stretch on which a route moves over to the next lane. Its distances are along the route."""

    enter_m: float
    leave_m: float
    #: The command that asks for it.
    turn: int
    #: How far to the right the new lane lies.
    right_m: float


class Merge(NamedTuple):
    """A stretch on which a car that changes lanes gently moves into the new lane. Its distances are along the route."""

    enter_m: float
    leave_m: float
    #: The value of `Route.shifts_m` in the middle of that lane.
    shift_m: float


class _Piece(NamedTuple):
    """A part of a route that either keeps to the lanes, or is one change of lane."""

    #: (n, 3) of x, y and heading.
    points: np.ndarray
    #: The town's point that each is, or is nearest to.
    town_points: np.ndarray
    #: How far to the right it leads, if it is a change of lane.
    change_m: float = 0.0


class Route:
    """A line for a car to follow, with the junctions and the changes of lane that are on it."""

    def __init__(self, town: Town, path: Sequence[int] | np.ndarray) -> None:
        """`path` lists points of the town. Each follows the one before it, or ends a change of lane."""
        pieces = _pieces_of(town, np.asarray(path))
        #: (n, 3) of x, y and heading, about 0.5 m apart. In a change of lane, the heading is that of the lanes.
        self.points = np.concatenate([piece.points for piece in pieces])
        #: The town's point that each is, or in a change of lane is nearest to.
        self.town_points = np.concatenate([piece.town_points for piece in pieces])
        #: How far along the route each point is. What a change of lane moves aside does not count.
        self.along_m = _forward_distances(pieces)
        self.length_m = float(self.along_m[-1])
        self.crossings = _crossings(town, self.town_points, self.along_m)
        self.changes = _lane_changes(pieces, self.along_m)
        #: At each point, how far to the right all changes so far have taken a car that makes them gently.
        self.shifts_m = np.zeros(len(self.points))
        self._gentle_stretches_m = [self._gentle_stretch_m(town, change) for change in self.changes]
        for change, stretch_m in zip(self.changes, self._gentle_stretches_m, strict=True):
            share = np.interp(self.along_m, stretch_m, (0, 1))
            self.shifts_m += eased(change.right_m, share)
        #: The name of the command at each crossing.
        self.turns = [COMMAND_NAMES[crossing.turn] for crossing in self.crossings]

    def _gentle_stretch_m(self, town: Town, change: LaneChange) -> tuple[float, float]:
        """Return where a car begins and ends a change. It has room for as long as both lanes run side by side."""
        enter_m, leave_m, _, _ = change
        length_m = leave_m - enter_m
        points = self.town_points[[self.index_at(enter_m), self.index_at(leave_m)]]
        old_done_m, new_done_m = town.along_m[points]
        old_left_m, new_left_m = town.lanes["length"][town.lane_of_point[points]] - town.along_m[points]
        room_before_m = max(min(old_done_m, new_done_m - length_m, enter_m), 0)
        room_after_m = max(min(old_left_m - length_m, new_left_m, self.length_m - leave_m), 0)
        gentle_m = max(_GENTLE_CHANGE_M, _GENTLE_CHANGE_S * town.speed_limits_mps[points[0]])
        lacking_m = max(gentle_m - length_m, 0)
        earlier_m = min(max(lacking_m / 2, lacking_m - room_after_m), room_before_m)
        later_m = min(lacking_m - earlier_m, room_after_m)
        return enter_m - earlier_m, leave_m + later_m

    @functools.cached_property
    def merges(self) -> list[Merge]:
        """One for each change of lane. Several in a row make one sweep, which reaches each lane in its turn."""
        merges = []
        shift_m = 0.0
        for change, (from_m, to_m) in zip(self.changes, self._gentle_stretches_m, strict=True):
            shares = (self.shifts_m - shift_m) / change.right_m
            is_between_lanes = (shares > _IN_LANE_SHARE) & (shares < 1 - _IN_LANE_SHARE)
            between_m = self.along_m[is_between_lanes & (self.along_m >= from_m) & (self.along_m <= to_m)]
            shift_m += change.right_m
            if len(between_m):  # Otherwise a change back has cancelled it.
                merges.append(Merge(between_m.item(0), between_m.item(-1), shift_m))
        return merges

    @functools.cached_property
    def manoeuvres(self) -> list[Crossing | LaneChange]:
        """The crossings and the changes of lane, in their order along the route."""
        return sorted([*self.crossings, *self.changes], key=lambda manoeuvre: manoeuvre.enter_m)

    def sparse_m(self, gap_m: float) -> np.ndarray:
        """Return the distances to the target points, which are at most `gap_m` apart."""
        ends_m = [0.0]
        for manoeuvre in self.manoeuvres:
            ends_m += [manoeuvre.enter_m, manoeuvre.leave_m]
        ends_m.append(self.length_m)
        return sparse_plan_m(ends_m, gap_m)

    @functools.cached_property
    def path(self) -> np.ndarray:
        """Where to drive: `points`, with gentle changes of lane."""
        if not self.changes:
            return self.points
        right_m = self.shifts_m.copy()
        for change in self.changes:
            right_m -= np.interp(self.along_m, (change.enter_m, change.leave_m), (0, change.right_m))
        line = self.points[:, :2] + right_m[:, None] * polylines.rightward(self.points[:, 2])
        return polylines.with_headings(line)

    def index_at(self, along_m: float) -> int:
        """Return the index of the first point that is at least this far along the route, or else of the last."""
        return min(int(np.searchsorted(self.along_m, along_m)), len(self.points) - 1)

    def pose_at(self, along_m: float) -> Pose:
        """Return the pose of the point that `index_at` gives."""
        return Pose(*self.points[self.index_at(along_m)].tolist())


def shortest_route(town: Town, start: Pose, goal: Pose) -> Route | None:
    """Return the shortest route between two poses, or None if no lanes lead from the one to the other."""
    path = shortest_path(town, town.nearest_point(start), town.nearest_point(goal))
    return Route(town, path) if path else None


@functools.lru_cache(maxsize=256)
def official_plan(town: Town, keypoints: tuple[Keypoint, ...]) -> Plan:
    """Return the official planner's answer, which a benchmark asks for twice for each of its routes."""
    return town.planner.plan(keypoints)


@functools.lru_cache(maxsize=256)
def route_through(town: Town, keypoints: tuple[Keypoint, ...]) -> Route:
    """Return the official planner's route through each x, y and height. Raises InputError if they make none."""
    path = _path_along(town, official_plan(town, keypoints).stretches)
    if np.ptp(town.points[path, :2], axis=0).max() < _LEAST_ROUTE_M:
        raise InputError("Its keypoints lead nowhere. Give at least two that are some metres apart, in their order.")
    return Route(town, path)


def route_with_turns(town: Town, start: Pose, goal: Pose, turns: Sequence[str]) -> Route:
    """Return the route that takes these turns at its junctions, which need not be the shortest.

    Raises InputError if they do not lead to the goal.
    """
    start_point = town.nearest_point(start)
    goal_point = town.nearest_point(goal)
    lanes = [int(town.lane_of_point[start_point])]
    for turn in turns:
        ways = [way for way in town.exits(lanes[-1]) if COMMAND_NAMES[town.lanes["turn"][way]] == turn]
        lanes += ways
        street_beyond = town.exits(lanes[-1])[:1]
        lanes += street_beyond
    has_way_and_street_per_turn = len(lanes) == 1 + 2 * len(turns)
    if not has_way_and_street_per_turn or lanes[-1] != town.lane_of_point[goal_point]:
        raise InputError(f"The turns {list(turns)} do not lead from {start} to {goal} in {town.name}.")

    first_points = [start_point, *town.lanes["first"][lanes[1:]]]
    last_points = [*town.lanes["last"][lanes[:-1]], goal_point]
    by_lane = [np.arange(first, last + 1) for first, last in zip(first_points, last_points, strict=True)]
    return Route(town, np.concatenate(by_lane))


def plan_route(town: Town, start: Pose, goal: Pose) -> Route:
    """Return the official route if a benchmark lists one between these poses, and otherwise the shortest.

    Raises InputError if there is none.
    """
    for routes in town.route_sets.values():
        for official in routes:
            if town.spots[official.start] == start and town.spots[official.goal] == goal:
                return route_with_turns(town, start, goal, official.turns)
    route = shortest_route(town, start, goal)
    if route is None:
        raise InputError(
            f"No lanes of {town.name} lead from ({start.x:.0f}, {start.y:.0f}) to ({goal.x:.0f}, {goal.y:.0f}). "
            "Choose another start or goal."
        )
    return route


def _path_along(town: Town, stretches: Sequence[Stretch]) -> np.ndarray:
    """Return the town's points on a plan's stretches. They are taken from the last, as a change may have to move."""
    backwards: list[np.ndarray] = []
    for lane, from_m, to_m in reversed(stretches):
        last = town.point_at(lane, to_m)
        if backwards:
            to_next = town.points[backwards[-1][0], :2] - town.points[last, :2]
            ahead_m, right_m = polylines.ahead_and_right(to_next, town.points[last, 2])
            if abs(right_m) > _LEAST_CHANGE_M:
                lacking_points = max(_LEAST_CHANGE_POINTS - round(float(ahead_m) / POINT_SPACING_M), 0)
                last = max(last - lacking_points, town.lanes["first"][lane])
        backwards.append(np.arange(min(town.point_at(lane, from_m), last), last + 1))
    return np.concatenate(backwards[::-1])


def _forward_distances(pieces: Sequence[_Piece]) -> np.ndarray:
    points = np.concatenate([piece.points for piece in pieces])
    is_changing = np.concatenate([np.full(len(piece.points), bool(piece.change_m)) for piece in pieces])
    steps = np.diff(points[:, :2], axis=0)
    ahead_m, _ = polylines.ahead_and_right(steps, points[:-1, 2])
    # Even a hop aside gains a little, so that no two points have the same distance.
    lengths_m = np.where(is_changing[:-1] | is_changing[1:], ahead_m.clip(min=0.01), np.hypot(*steps.T))
    return np.concatenate([[0], np.cumsum(lengths_m)])


def _lane_changes(pieces: Sequence[_Piece], along_m: np.ndarray) -> list[LaneChange]:
    """Return a route's changes of lane. Each reaches from the point before its piece to the point after it."""
    changes = []
    first = 0
    for piece in pieces:
        end = first + len(piece.points)
        if piece.change_m:
            turn = CHANGE_RIGHT if piece.change_m > 0 else CHANGE_LEFT
            changes.append(LaneChange(along_m.item(first - 1), along_m.item(end), turn, piece.change_m))
        first = end
    return changes


def eased(offset: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    """Return the part of a sideways offset that an S-curve has covered at each share of its length, from 0 to 1."""
    return offset * share**2 * (3 - 2 * share)


def _pieces_of(town: Town, path: np.ndarray) -> list[_Piece]:
    """Cut a path wherever it jumps to the lane beside it, and join the parts with changes of lane."""
    steps = np.diff(town.points[path, :2], axis=0)
    _, right_m = polylines.ahead_and_right(steps, town.points[path[:-1], 2])
    is_change = np.abs(right_m) > _LEAST_CHANGE_M
    landings = np.flatnonzero(is_change) + 1
    # A lane ends in the same place where the next begins, so only one of the two points is needed.
    is_lane_end = town.lanes["last"][town.lane_of_point[path]] == path
    is_kept = np.append(~(is_lane_end[:-1] | (path[:-1] == path[1:])) | is_change, True)

    pieces = []
    for first, end in itertools.pairwise([0, *landings.tolist(), len(path)]):
        if first > 0:
            pieces.append(_change_of_lane(town, path[first - 1], path[first]))
        town_points = path[first:end][is_kept[first:end]]
        pieces.append(_Piece(town.points[town_points], town_points))
    return pieces


def _change_of_lane(town: Town, begin: int, end: int) -> _Piece:
    """Return the points between a point and a later one on the lane beside it, without those two."""
    old_lane, new_lane = town.lanes[town.lane_of_point[[begin, end]]]
    ahead_m, _ = polylines.ahead_and_right(town.points[end, :2] - town.points[begin, :2], town.points[begin, 2])
    step_count = max(round(float(ahead_m) / POINT_SPACING_M), 2)  # With fewer, no point would lie between the ends.
    on_old_lane = np.minimum(begin + np.arange(step_count + 1), old_lane["last"])
    on_new_lane = np.maximum(end - np.arange(step_count, -1, -1), new_lane["first"])

    share = np.linspace(0, 1, step_count + 1)
    old_line = town.points[on_old_lane]
    to_new_line = town.points[on_new_lane, :2] - old_line[:, :2]
    line = np.column_stack([old_line[:, :2] + share[:, None] * to_new_line, old_line[:, 2]])
    _, right_m = polylines.ahead_and_right(to_new_line, old_line[:, 2])
    nearest = np.where(share < 0.5, on_old_lane, on_new_lane)
    return _Piece(line[1:-1], nearest[1:-1], change_m=float(right_m.mean()))


def _crossings(town: Town, town_points: np.ndarray, along_m: np.ndarray) -> list[Crossing]:
    """Return the crossings of a route that passes these points of the town, at these distances along it."""
    lane_of_point = town.lane_of_point[town_points]
    entries = np.flatnonzero(np.diff(lane_of_point, prepend=-1))
    lanes = lane_of_point[entries].tolist()
    # The route is on each of `lanes` from one of these distances to the next.
    bounds_m = [*along_m[entries].tolist(), float(along_m[-1])]
    crossings = []
    for index, lane in enumerate(lanes):
        junction = town.lanes["junction"][lane]
        if junction < 0:
            continue
        # A plan may pass over a street that is shorter than its spacing, and that street may have a light.
        comes_from_street = index > 0 and lane in town.exits(lanes[index - 1])
        crossing = Crossing(
            lane=lane,
            enter_m=bounds_m[index],
            leave_m=bounds_m[index + 1],
            turn=int(town.lanes["turn"][lane]),
            centre=(town.junctions["x"].item(junction), town.junctions["y"].item(junction)),
            street=lanes[index - 1] if comes_from_street else int(town.lanes["approach"][lane]),
        )
        crossings.append(crossing)
    return crossings
