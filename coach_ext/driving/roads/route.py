"""A way along the lanes from one pose to another."""

import functools
import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import COMMAND_NAMES
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

#: The longest gap in a sparse plan, as in the CARLA Leaderboard's.
_SPARSE_M = 50.0


class Crossing(NamedTuple):
    """A junction on a route. Distances are along the route."""

    lane: int
    enter_m: float
    leave_m: float
    #: The command that asks for it.
    turn: int
    centre: tuple[float, float]


class Route:
    """`points` is (n, 3) of x, y and heading, about 0.5 m apart; `along_m` is the distance to each."""

    def __init__(self, town: Town, lanes: Sequence[int], start_point: int, goal_point: int) -> None:
        firsts, ends = town.lanes["first"][list(lanes)], town.lanes["last"][list(lanes)]
        # A lane's last point is its successor's first, so it is left out.
        firsts[0], ends[-1] = start_point, goal_point + 1
        self.points = town.points[np.concatenate(list(map(np.arange, firsts, ends)))]
        self.along_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(self.points[:, :2], axis=0).T))])
        self.length_m = float(self.along_m[-1])
        borders = self.along_m.take(np.cumsum([0, *(ends - firsts)]), mode="clip").tolist()
        self.crossings = [
            Crossing(
                lane,
                borders[index],
                borders[index + 1],
                int(town.lanes["turn"][lane]),
                town.junctions[junction].item()[:2],
            )
            for index, lane in enumerate(lanes)
            if (junction := town.lanes["junction"][lane]) >= 0
        ]
        self.turns = [COMMAND_NAMES[crossing.turn] for crossing in self.crossings]

    @functools.cached_property
    def sparse_m(self) -> np.ndarray:
        """The distances to the sparse plan's points: each junction's entry and exit, the goal, and some between."""
        ends = [0, *(place for item in self.crossings for place in (item.enter_m, item.leave_m)), self.length_m]
        return np.unique(
            [*ends, *(place for pair in itertools.pairwise(ends) for place in np.arange(*pair, _SPARSE_M))]
        )


def shortest_route(town: Town, start: Pose, goal: Pose) -> Route | None:
    start_point, goal_point = town.nearest_point(start), town.nearest_point(goal)
    start_lane, goal_lane = int(town.lane_of_point[start_point]), town.lane_of_point[goal_point]
    queue, settled = [(0.0, [start_lane])], set()
    while queue:
        length, lanes = heapq.heappop(queue)
        if lanes[-1] == goal_lane and (len(lanes) > 1 or goal_point >= start_point):
            return Route(town, lanes, start_point, goal_point)
        for lane in town.exits(lanes[-1]):
            if lane not in settled:
                settled.add(lane)
                heapq.heappush(queue, (length + town.lanes["length"][lane], [*lanes, lane]))
    return None


def route_with_turns(town: Town, start: Pose, goal: Pose, turns: Sequence[str]) -> Route:
    """The route that takes these turns at its junctions, which need not be the shortest."""
    start_point, goal_point = town.nearest_point(start), town.nearest_point(goal)
    lanes = [int(town.lane_of_point[start_point])]
    for turn in turns:
        lanes += [lane for lane in town.exits(lanes[-1]) if COMMAND_NAMES[town.lanes["turn"][lane]] == turn]
        lanes += town.exits(lanes[-1])[:1]
    if lanes[-1] != town.lane_of_point[goal_point] or len(lanes) != 2 * len(turns) + 1:
        raise InputError(f"The turns {list(turns)} do not lead from {start} to {goal} in {town.name}.")
    return Route(town, lanes, start_point, goal_point)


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
