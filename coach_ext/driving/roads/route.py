"""A way along the lanes, from one pose to another or through keypoints."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import CHANGE_LEFT, CHANGE_RIGHT, COMMAND_NAMES
from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.relations import CLEARANCE_M
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

#: The longest gap in a sparse plan, as in the CARLA Leaderboard's.
SPARSE_M = 50.0
#: The target point moves on to the sparse plan's next once it is this near along the route, as carla_garage's does.
TARGET_REACHED_M = 7.5
#: By its length in metres, what a change of lane costs, as metres of detour.
_CHANGE_COSTS_M = {24: 5.0, 14: 12.0, 8: 25.0, 4: 45.0}
_SWERVE_M = 13.0
#: The official routes cross solid lines, to reach a turning lane.
_SOLID_LINE_COST_M = 80.0
#: A keypoint may lie this far from a lane.
_FARTHEST_KEYPOINT_M = 15.0
#: The official planner changes lanes at once, so two keypoints can be too close together for a car to pass both.
_KEYPOINT_SLACK_POINTS = 30


class Crossing(NamedTuple):
    """A junction on a route. Distances are along the route."""

    lane: int
    enter_m: float
    leave_m: float
    #: The command that asks for it.
    turn: int
    centre: tuple[float, float]
    #: The lane from which the route enters it.
    street: int


class LaneChange(NamedTuple):
    enter_m: float
    leave_m: float
    #: The command that asks for it.
    turn: int


class Detour(NamedTuple):
    """A stretch on which a route is left for the next lane, which lies `right_m` to the right."""

    enter_m: float
    leave_m: float
    right_m: float


class Route:
    """`points` is (n, 3) of x, y and heading, about 0.5 m apart; `along_m` is the distance to each.

    `town_points` is the index of the town's point that each is, or in a change of lane is nearest.
    """

    def __init__(self, town: Town, path: Sequence[int] | np.ndarray) -> None:
        """`path` is indices of the town's points. Each follows the one before it, or ends a change of lane."""
        path = np.asarray(path)
        is_last = town.lanes["last"][town.lane_of_point[path]] == path
        jumps = np.flatnonzero((np.diff(path) != 1) & ~is_last[:-1]) + 1
        is_last[-1] = False  # Any other lane's last point is its successor's first, so it is left out.
        indices, points, changes = list[np.ndarray](), list[np.ndarray](), []
        for first, end in itertools.pairwise([0, *jumps.tolist(), len(path)]):
            if first:
                between, blended, turn = _change(town, path[first - 1], path[first])
                changes.append((begin := sum(map(len, indices)) - 1, begin + len(between) + 1, turn))
                indices, points = [*indices, between], [*points, blended]
            indices.append(path[first:end][~is_last[first:end]])
            points.append(town.points[indices[-1]])
        self.town_points, self.points = np.concatenate(indices), np.concatenate(points)
        self.along_m = polylines.distances(self.points)
        self.length_m = float(self.along_m[-1])
        self.changes = [
            LaneChange(self.along_m.item(begin), float(self.along_m.take(end, mode="clip")), turn)
            for begin, end, turn in changes
        ]
        lanes = town.lane_of_point[self.town_points]
        starts = np.flatnonzero(np.diff(lanes, prepend=-1))
        borders = [*self.along_m[starts].tolist(), self.length_m]
        self.crossings = [
            Crossing(
                lane, borders[index], borders[index + 1], int(town.lanes["turn"][lane]),
                town.junctions[junction].item()[:2],
                int(lanes[starts[index] - 1] if index else town.lanes["approach"][lane]),
            )
            for index, lane in enumerate(lanes[starts].tolist())
            if (junction := town.lanes["junction"][lane]) >= 0
        ]  # fmt: skip
        self.turns = [COMMAND_NAMES[crossing.turn] for crossing in self.crossings]

    @functools.cached_property
    def manoeuvres(self) -> list[Crossing | LaneChange]:
        """In their order along the route."""
        return sorted([*self.crossings, *self.changes], key=lambda item: item.enter_m)

    @functools.cached_property
    def sparse_m(self) -> np.ndarray:
        """The distances to the sparse plan's points: both ends of each manoeuvre, the goal, and some between."""
        ends = [0, *(place for item in self.manoeuvres for place in (item.enter_m, item.leave_m)), self.length_m]
        return np.unique([*ends, *(place for pair in itertools.pairwise(ends) for place in np.arange(*pair, SPARSE_M))])

    def path(self, detours: Sequence[Detour]) -> np.ndarray:
        """`points`, moved aside on these detours."""
        if not detours:
            return self.points
        right_m = np.zeros(len(self.points))
        for detour in detours:
            share = (np.minimum(self.along_m - detour.enter_m, detour.leave_m - self.along_m) / _SWERVE_M).clip(0, 1)
            right_m += detour.right_m * share**2 * (3 - 2 * share) * (right_m == 0)
        line = self.points[:, :2] + right_m[:, None] * polylines.rightward(self.points[:, 2])
        return np.column_stack([line, polylines.headings(line)])

    def index_at(self, along_m: float) -> int:
        return min(int(np.searchsorted(self.along_m, along_m)), len(self.points) - 1)

    def pose_at(self, along_m: float) -> Pose:
        return Pose(*self.points[self.index_at(along_m)].tolist())


def _change(town: Town, begin: int, end: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Between two points on neighbouring lanes: the town's nearest points, an S-curve, and the command."""
    own = np.arange(begin, town.lanes["last"][town.lane_of_point[begin]] + 1)
    rows, sides = np.nonzero(town.neighbours[own] == end)
    own, side = own[: max(rows[0], 2) + 1], sides[0]
    other = np.rint(np.linspace(town.neighbours[begin, side], end, len(own))).astype(int)
    share = np.linspace(0, 1, len(own))[:, None]
    line = town.points[own, :2] + (town.points[other, :2] - town.points[own, :2]) * share**2 * (3 - 2 * share)
    curve = np.column_stack([line, polylines.headings(line)])
    return np.where(share[:, 0] < 0.5, own, other)[1:-1], curve[1:-1], (CHANGE_LEFT, CHANGE_RIGHT)[side]


@functools.cache
def _graph(town: Town) -> Any:
    """A sparse matrix of the costs, in metres, from each point to those that can follow it."""
    from scipy.sparse import csr_array

    lanes, lane_of = town.lanes, town.lane_of_point
    inner = np.flatnonzero(lanes["last"][lane_of] != np.arange(len(lane_of)))
    ends = np.array([(lane, way) for lane in range(len(lanes)) for way in town.exits(lane)], int).reshape(-1, 2)
    edges = [
        (inner, inner + 1, np.diff(town.along_m)[inner]),
        (lanes["last"][ends[:, 0]], lanes["first"][ends[:, 1]], np.full(len(ends), 1e-3)),
    ]
    on_street = lanes["junction"][lane_of] < 0
    for (length_m, cost_m), side in itertools.product(_CHANGE_COSTS_M.items(), range(2)):
        target = np.where(on_street & on_street[town.neighbours[:, side]], town.neighbours[:, side], -1)
        count, forbidden = round(length_m / POINT_SPACING_M), np.cumsum(target < 0)
        begins = np.flatnonzero((target >= 0) & (np.arange(len(lane_of)) + count < lanes["last"][lane_of]))
        is_open = forbidden[begins + count] == forbidden[begins]
        begins = begins[is_open & (lane_of[target[begins]] == lane_of[target[begins + count]])]
        # Early is better, though not straight out of a junction.
        costs = length_m + cost_m + 0.01 * np.abs(town.along_m[begins] - 6)
        costs += _SOLID_LINE_COST_M * (town.changes[begins + count // 2, side] < 0)
        edges.append((begins, target[begins + count], costs))
    sources, targets, costs = map(np.concatenate, zip(*edges, strict=True))
    return csr_array((costs, (sources.astype(np.int32), targets.astype(np.int32))), shape=(len(lane_of),) * 2)


def _search(town: Town, starts: Any, goals: Any, extra_m: Any = 0.0, limit_m: float = math.inf) -> list[int]:
    """The points from any start to the cheapest goal, each of which costs `extra_m` more. Empty if there is no way."""
    from scipy.sparse.csgraph import dijkstra

    costs, before, _ = dijkstra(_graph(town), indices=starts, return_predecessors=True, limit=limit_m, min_only=True)
    path = [int(goals[np.argmin(costs[goals] + extra_m)])]
    while (point := before.item(path[-1])) >= 0:
        path.append(point)
    return path[::-1] if np.isfinite(costs[path[0]]) else []


def shortest_route(town: Town, start: Pose, goal: Pose) -> Route | None:
    path = _search(town, [town.nearest_point(start)], [town.nearest_point(goal)])
    return Route(town, path) if path else None


def _near_keypoint(town: Town, keypoint: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The points that may stand for it, as several lanes overlap in a junction, and what each costs."""
    nearest_m, nearest = town.place_tree.query(keypoint)
    if nearest_m > CLEARANCE_M:  # Route files often give a height of 0 for any road.
        nearest = np.hypot(*(town.places[:, :2] - keypoint[:2]).T).argmin()
    if math.dist(town.places[nearest, :2], keypoint[:2]) > _FARTHEST_KEYPOINT_M:
        raise InputError(f"({keypoint[0]:.0f}, {keypoint[1]:.0f}) is on no lane of {town.name}. Move that keypoint.")
    place = (*keypoint[:2], town.places[nearest, 2])
    found = np.array(town.place_tree.query_ball_point(place, math.dist(place, town.places[nearest]) + 0.7))
    return found, 5 * np.hypot(*(town.places[found, :2] - keypoint[:2]).T)


@functools.lru_cache(maxsize=256)
def route_through(town: Town, keypoints: tuple[tuple[float, float, float], ...]) -> Route:
    """The shortest way from each of these x, y and heights to the next."""
    found, misses_m = _near_keypoint(town, keypoints[0])
    by_miss, path = found[misses_m.argsort()], list[int]()
    starts = by_miss[np.unique(town.lane_of_point[by_miss], return_index=True)[1]]
    for number, keypoint in enumerate(keypoints[1:], 2):
        goals, misses_m = _near_keypoint(town, keypoint)
        goal, lanes = goals[misses_m.argmin()], town.lane_of_point[goals]
        later = np.arange(goal, min(goal + _KEYPOINT_SLACK_POINTS, town.lanes["last"][town.lane_of_point[goal]]) + 1)
        # Among a junction's ways, only the next keypoint tells which one is meant.
        if number < len(keypoints) and np.ptp(lanes) and (town.lanes["junction"][lanes] >= 0).any():
            continue
        ends = np.concatenate([goals, later]), np.concatenate([misses_m, misses_m.min() + later - goal])
        near_m = 2 * math.dist(town.places[starts[0], :2], keypoint[:2]) + 100
        if not (leg := _search(town, starts, *ends, near_m) or _search(town, starts, *ends)):
            raise InputError(
                f"No lanes of {town.name} lead on to ({keypoint[0]:.0f}, {keypoint[1]:.0f}). Move that keypoint."
            )
        path, starts = path[:-1] + leg, np.array(leg[-1:])
    if len(path) < 10 and np.ptp(town.points[path or [0], :2], axis=0).max() < 5:  # A change of lane is one long step.
        raise InputError("Its keypoints are all in one place. Give at least two that are some metres apart.")
    return Route(town, path)


def route_with_turns(town: Town, start: Pose, goal: Pose, turns: Sequence[str]) -> Route:
    """The route that takes these turns at its junctions, which need not be the shortest."""
    start_point, goal_point = town.nearest_point(start), town.nearest_point(goal)
    lanes = [int(town.lane_of_point[start_point])]
    for turn in turns:
        lanes += [lane for lane in town.exits(lanes[-1]) if COMMAND_NAMES[town.lanes["turn"][lane]] == turn]
        lanes += town.exits(lanes[-1])[:1]
    if lanes[-1] != town.lane_of_point[goal_point] or len(lanes) != 2 * len(turns) + 1:
        raise InputError(f"The turns {list(turns)} do not lead from {start} to {goal} in {town.name}.")
    firsts, lasts = town.lanes["first"][lanes], town.lanes["last"][lanes]
    firsts[0], lasts[-1] = start_point, goal_point
    return Route(town, np.concatenate(list(map(np.arange, firsts, lasts + 1))))


def plan_route(town: Town, start: Pose, goal: Pose) -> Route:
    """The official route if a benchmark lists one between these poses, and otherwise the shortest."""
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
