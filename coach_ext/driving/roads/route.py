"""A way along the lanes, from one pose to another or through keypoints."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.command_timing import SPARSE_M
from coach_ext.core.driving_spaces import CHANGE_LEFT, CHANGE_RIGHT, COMMAND_NAMES
from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.search import Keypoint, path_through, shortest_path
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

#: The target point moves on to the sparse plan's next once it is this near along the route, as carla_garage's does.
TARGET_REACHED_M = 7.5
#: A detour takes this long to reach the next lane, and as long to come back.
_SWERVE_M = 13.0
#: The commands for a change of lane, by the column of `Town.neighbours`.
_CHANGE_COMMANDS = (CHANGE_LEFT, CHANGE_RIGHT)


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


class Detour(NamedTuple):
    """A stretch on which a route is left for the next lane, which lies `right_m` to the right."""

    enter_m: float
    leave_m: float
    right_m: float


class _Piece(NamedTuple):
    """A part of a route that either keeps to the lanes, or is one change of lane."""

    #: (n, 3) of x, y and heading.
    points: np.ndarray
    #: The town's point that each is, or is nearest to.
    town_points: np.ndarray
    #: The command that asks for it, if it is a change of lane.
    change: int | None = None


class Route:
    """A line for a car to follow, with the junctions and the changes of lane that are on it."""

    def __init__(self, town: Town, path: Sequence[int] | np.ndarray) -> None:
        """`path` lists points of the town. Each follows the one before it, or ends a change of lane."""
        pieces = _pieces_of(town, np.asarray(path))
        #: (n, 3) of x, y and heading, about 0.5 m apart.
        self.points = np.concatenate([piece.points for piece in pieces])
        #: The town's point that each is, or in a change of lane is nearest to.
        self.town_points = np.concatenate([piece.town_points for piece in pieces])
        #: How far along the route each point is.
        self.along_m = polylines.distances(self.points)
        self.length_m = float(self.along_m[-1])
        self.changes = _lane_changes(pieces, self.along_m)
        self.crossings = _crossings(town, self.town_points, self.along_m)
        #: The name of the command at each crossing.
        self.turns = [COMMAND_NAMES[crossing.turn] for crossing in self.crossings]

    @functools.cached_property
    def manoeuvres(self) -> list[Crossing | LaneChange]:
        """The crossings and the changes of lane, in their order along the route."""
        return sorted([*self.crossings, *self.changes], key=lambda manoeuvre: manoeuvre.enter_m)

    def sparse_m(self, gap_m: float = SPARSE_M) -> np.ndarray:
        """Return the distances to the target points: the ends of the route and its manoeuvres, and some between."""
        ends_m = [0.0]
        for manoeuvre in self.manoeuvres:
            ends_m += [manoeuvre.enter_m, manoeuvre.leave_m]
        ends_m.append(self.length_m)
        between_m = [np.arange(from_m, to_m, gap_m) for from_m, to_m in itertools.pairwise(ends_m)]
        return np.unique(np.concatenate([ends_m, *between_m]))

    def path(self, detours: Sequence[Detour]) -> np.ndarray:
        """Return `points`, moved aside on these detours. Where two overlap, the one that is listed first holds."""
        if not detours:
            return self.points
        right_m = np.zeros(len(self.points))
        for detour in detours:
            from_nearer_end_m = np.minimum(self.along_m - detour.enter_m, detour.leave_m - self.along_m)
            share = (from_nearer_end_m / _SWERVE_M).clip(0, 1)
            right_m = np.where(right_m == 0, _eased(detour.right_m, share), right_m)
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
def route_through(town: Town, keypoints: tuple[Keypoint, ...]) -> Route:
    """Return the shortest route from each x, y and height to the next. Raises InputError if they make none."""
    return Route(town, path_through(town, keypoints))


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


def _eased(offset: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    """Return the part of a sideways offset that an S-curve has covered at each share of its length, from 0 to 1."""
    return offset * share**2 * (3 - 2 * share)


def _pieces_of(town: Town, path: np.ndarray) -> list[_Piece]:
    """Cut a path wherever it jumps to the lane beside it, and join the parts with changes of lane."""
    is_lane_end = town.lanes["last"][town.lane_of_point[path]] == path
    is_jump = (np.diff(path) != 1) & ~is_lane_end[:-1]
    landings = np.flatnonzero(is_jump) + 1
    # A lane ends in the same place where the next begins, so only the route's own last point is needed.
    is_kept = ~is_lane_end
    is_kept[-1] = True

    pieces = []
    for first, end in itertools.pairwise([0, *landings.tolist(), len(path)]):
        if first > 0:
            pieces.append(_change_of_lane(town, path[first - 1], path[first]))
        town_points = path[first:end][is_kept[first:end]]
        pieces.append(_Piece(town.points[town_points], town_points))
    return pieces


def _change_of_lane(town: Town, begin: int, end: int) -> _Piece:
    """Return the S-curve that lies between a point and a later one on the lane beside it, without those two."""
    rest_of_lane = np.arange(begin, town.lanes["last"][town.lane_of_point[begin]] + 1)
    steps_until_abreast, sides = np.nonzero(town.neighbours[rest_of_lane] == end)
    side = sides[0]
    step_count = max(steps_until_abreast[0], 2)  # With fewer, no point would lie between the two ends.
    on_old_lane = rest_of_lane[: step_count + 1]
    on_new_lane = np.rint(np.linspace(town.neighbours[begin, side], end, len(on_old_lane))).astype(int)

    share = np.linspace(0, 1, len(on_old_lane))
    old_line = town.points[on_old_lane, :2]
    new_line = town.points[on_new_lane, :2]
    curve = polylines.with_headings(old_line + _eased(new_line - old_line, share[:, None]))
    nearest = np.where(share < 0.5, on_old_lane, on_new_lane)
    return _Piece(curve[1:-1], nearest[1:-1], change=_CHANGE_COMMANDS[side])


def _lane_changes(pieces: Sequence[_Piece], along_m: np.ndarray) -> list[LaneChange]:
    """Return a route's changes of lane. Each reaches from the point before its piece to the point after it."""
    changes = []
    first = 0
    for piece in pieces:
        end = first + len(piece.points)
        if piece.change is not None:
            enter_m = along_m.item(first - 1)
            leave_m = along_m.item(min(end, len(along_m) - 1))
            changes.append(LaneChange(enter_m, leave_m, piece.change))
        first = end
    return changes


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
        crossing = Crossing(
            lane=lane,
            enter_m=bounds_m[index],
            leave_m=bounds_m[index + 1],
            turn=int(town.lanes["turn"][lane]),
            centre=(town.junctions["x"].item(junction), town.junctions["y"].item(junction)),
            street=lanes[index - 1] if index > 0 else int(town.lanes["approach"][lane]),
        )
        crossings.append(crossing)
    return crossings
