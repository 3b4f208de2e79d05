"""Searches a town's points for the shortest path: to a goal, or through keypoints.

A path is a list of points. Each is the next on its lane, the first of a lane that follows, or the end of a change of
lane.
"""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.relations import CLEARANCE_M, SIDE_SIGNS
from coach_ext.driving.roads.town import Town

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The x, the y and the height of a place that a route must pass.
Keypoint = tuple[float, float, float]

#: A lane ends where the next begins. The step still needs a cost, since a sparse matrix may take 0 for no edge.
_NEXT_LANE_COST_M = 1e-3
#: By its length in metres, what a change of lane costs, as metres of detour.
_CHANGE_COSTS_M = {24: 5.0, 14: 12.0, 8: 25.0, 4: 45.0}
#: A change is best begun early in a street, though not straight out of a junction. Each metre from there costs a bit.
_BEST_CHANGE_AT_M = 6
_COST_PER_METRE_FROM_BEST = 0.01
#: Solid lines are dear but not forbidden, since the official routes cross them to reach a turning lane.
_SOLID_LINE_COST_M = 80.0

#: A keypoint may lie this far from a lane.
_FARTHEST_KEYPOINT_M = 15.0
#: Any point may stand for a keypoint that is at most this much farther from it than the nearest.
_CANDIDATE_MARGIN_M = 0.7
_COST_PER_METRE_MISSED = 5
#: The official planner changes lanes at once, so two keypoints can be too close together for a car to pass both.
#: A leg may therefore end up to so many points beyond its keypoint, each of which costs a metre.
_KEYPOINT_SLACK_POINTS = 30
#: To save time, a leg is first sought only among paths of at most twice the straight distance, plus this.
_USUAL_DETOUR_M = 100
#: A path that has fewer points, and also spans less than this, goes nowhere.
_FEWEST_PATH_POINTS = 10
_LEAST_PATH_SPAN_M = 5


class _Edges(NamedTuple):
    """Steps from one point to another. Each array has a value for each step."""

    sources: np.ndarray
    targets: np.ndarray
    costs_m: np.ndarray


class _Goals(NamedTuple):
    """Points at any of which a path may end, and what it costs to end at each."""

    points: np.ndarray
    costs_m: np.ndarray

    @property
    def best(self) -> int:
        return int(self.points[self.costs_m.argmin()])


def shortest_path(town: Town, start_point: int, goal_point: int) -> list[int]:
    """Return the shortest path between two points. It is empty if there is none."""
    return _cheapest_path(town, np.array([start_point]), _Goals(np.array([goal_point]), np.zeros(1)))


def path_through(town: Town, keypoints: Sequence[Keypoint]) -> list[int]:
    """Return the shortest path from each keypoint to the next. Raises InputError if they make no route."""
    starts = _best_of_each_lane(town, _candidates_for(town, keypoints[0]))
    path: list[int] = []
    for index in range(1, len(keypoints)):
        candidates = _candidates_for(town, keypoints[index])
        is_last = index == len(keypoints) - 1
        if not is_last and _is_ambiguous(town, candidates):
            continue  # Only the next keypoint tells which of the junction's ways is meant.
        leg = _leg_to(town, starts, keypoints[index], candidates)
        path = path[:-1] + leg
        starts = np.array(leg[-1:])
    if _goes_nowhere(town, path):
        raise InputError("Its keypoints are all in one place. Give at least two that are some metres apart.")
    return path


def _candidates_for(town: Town, keypoint: Keypoint) -> _Goals:
    """Return the points that may stand for a keypoint. There are several, as lanes overlap in a junction."""
    x, y, _ = keypoint
    nearest_m, nearest = town.place_tree.query(keypoint)
    if nearest_m > CLEARANCE_M:  # Route files often give a height of 0 for any road, so the height is ignored.
        nearest = np.hypot(*(town.places[:, :2] - (x, y)).T).argmin()
    nearest_place = town.places[nearest]
    if math.dist(nearest_place[:2], (x, y)) > _FARTHEST_KEYPOINT_M:
        raise InputError(f"({x:.0f}, {y:.0f}) is on no lane of {town.name}. Move that keypoint.")
    at_road_height = (x, y, nearest_place[2])
    radius_m = math.dist(at_road_height, nearest_place) + _CANDIDATE_MARGIN_M
    points = np.array(town.place_tree.query_ball_point(at_road_height, radius_m))
    misses_m = np.hypot(*(town.places[points, :2] - (x, y)).T)
    return _Goals(points, _COST_PER_METRE_MISSED * misses_m)


def _best_of_each_lane(town: Town, candidates: _Goals) -> np.ndarray:
    """Return the cheapest of the candidates on each lane that has any."""
    cheapest_first = candidates.points[candidates.costs_m.argsort()]
    _, first_of_each_lane = np.unique(town.lane_of_point[cheapest_first], return_index=True)
    return cheapest_first[first_of_each_lane]


def _is_ambiguous(town: Town, candidates: _Goals) -> bool:
    """Say whether a keypoint's candidates are on several lanes, of which one is in a junction."""
    lanes = town.lane_of_point[candidates.points]
    are_on_several_lanes = lanes.min() != lanes.max()
    return bool(are_on_several_lanes and not town.is_on_street[candidates.points].all())


def _leg_to(town: Town, starts: np.ndarray, keypoint: Keypoint, candidates: _Goals) -> list[int]:
    """Return the cheapest path from any of the `starts` to a keypoint. Raises InputError if there is none."""
    x, y, _ = keypoint
    goals = _with_slack(town, candidates)
    straight_m = math.dist(town.places[starts[0], :2], (x, y))
    leg = _cheapest_path(town, starts, goals, limit_m=2 * straight_m + _USUAL_DETOUR_M)
    if not leg:
        leg = _cheapest_path(town, starts, goals)
    if not leg:
        raise InputError(f"No lanes of {town.name} lead on to ({x:.0f}, {y:.0f}). Move that keypoint.")
    return leg


def _with_slack(town: Town, candidates: _Goals) -> _Goals:
    """Return the candidates, and with them the points that follow the best one on its lane."""
    best = candidates.best
    lane_end = town.lanes["last"][town.lane_of_point[best]]
    later = np.arange(best, min(best + _KEYPOINT_SLACK_POINTS, lane_end) + 1)
    later_costs_m = candidates.costs_m.min() + later - best
    return _Goals(np.concatenate([candidates.points, later]), np.concatenate([candidates.costs_m, later_costs_m]))


def _goes_nowhere(town: Town, path: list[int]) -> bool:
    if not path:
        return True
    if len(path) >= _FEWEST_PATH_POINTS:
        return False
    # A path of few points may still be long, since a change of lane is one step.
    span_m = np.ptp(town.points[path, :2], axis=0).max()
    return bool(span_m < _LEAST_PATH_SPAN_M)


def _cheapest_path(town: Town, starts: np.ndarray, goals: _Goals, limit_m: float = math.inf) -> list[int]:
    """Return the cheapest path from any start to any goal. It is empty if no goal is within `limit_m`."""
    from scipy.sparse.csgraph import dijkstra  # SciPy is slow to load, and many commands search for no path.

    costs_m, predecessors, _ = dijkstra(
        _graph(town), indices=starts, return_predecessors=True, limit=limit_m, min_only=True
    )
    point = int(goals.points[np.argmin(costs_m[goals.points] + goals.costs_m)])
    if not np.isfinite(costs_m[point]):
        return []
    backwards = []
    while point >= 0:
        backwards.append(point)
        point = predecessors.item(point)
    return backwards[::-1]


@functools.cache
def _graph(town: Town) -> "csr_array":
    """Return a sparse (points, points) matrix of the costs, in metres, from each point to those that can follow it."""
    from scipy.sparse import csr_array

    groups = [_edges_along_lanes(town), _edges_to_next_lanes(town)]
    for length_m in _CHANGE_COSTS_M:
        for side in range(len(SIDE_SIGNS)):
            groups.append(_edges_that_change_lanes(town, length_m, side))
    sources = np.concatenate([edges.sources for edges in groups]).astype(np.int32)
    targets = np.concatenate([edges.targets for edges in groups]).astype(np.int32)
    costs_m = np.concatenate([edges.costs_m for edges in groups])
    return csr_array((costs_m, (sources, targets)), shape=(len(town.points), len(town.points)))


def _edges_along_lanes(town: Town) -> _Edges:
    is_lane_end = town.lanes["last"][town.lane_of_point] == np.arange(len(town.points))
    sources = np.flatnonzero(~is_lane_end)
    return _Edges(sources, sources + 1, np.diff(town.along_m)[sources])


def _edges_to_next_lanes(town: Town) -> _Edges:
    pairs = [(lane, next_lane) for lane in range(len(town.lanes)) for next_lane in town.exits(lane)]
    lanes, next_lanes = np.array(pairs, int).reshape(-1, 2).T
    return _Edges(town.lanes["last"][lanes], town.lanes["first"][next_lanes], np.full(len(pairs), _NEXT_LANE_COST_M))


def _edges_that_change_lanes(town: Town, length_m: int, side: int) -> _Edges:
    """Return the changes of lane that have this length. The side is 0 for the left and 1 for the right."""
    lane_of_point = town.lane_of_point
    length_points = round(length_m / POINT_SPACING_M)
    abreast = town.neighbours[:, side]
    is_beside_street = (abreast >= 0) & town.is_on_street & town.is_on_street[abreast]
    has_room = np.arange(len(town.points)) + length_points < town.lanes["last"][lane_of_point]
    begins = np.flatnonzero(is_beside_street & has_room)
    ends = begins + length_points

    gaps_so_far = np.cumsum(~is_beside_street)
    has_no_gap = gaps_so_far[ends] == gaps_so_far[begins]
    is_beside_one_lane = lane_of_point[abreast[begins]] == lane_of_point[abreast[ends]]
    begins = begins[has_no_gap & is_beside_one_lane]

    from_best_m = np.abs(town.along_m[begins] - _BEST_CHANGE_AT_M)
    costs_m = length_m + _CHANGE_COSTS_M[length_m] + _COST_PER_METRE_FROM_BEST * from_best_m
    crosses_solid_line = town.changes[begins + length_points // 2, side] < 0
    costs_m[crosses_solid_line] += _SOLID_LINE_COST_M
    return _Edges(begins, abreast[begins + length_points], costs_m)
