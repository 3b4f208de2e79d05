"""Searches a town's points for the shortest path to a goal.

A path is a list of points. Each is the next on its lane, the first of a lane that follows, or the end of a change of
lane.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.relations import SIDE_SIGNS
from coach_ext.driving.roads.town import Town

if TYPE_CHECKING:
    from scipy.sparse import csr_array


#: A lane ends where the next begins. The step still needs a cost, since a sparse matrix may take 0 for no edge.
_NEXT_LANE_COST_M = 1e-3
#: By its length in metres, what a change of lane costs, as metres of detour.
_CHANGE_COSTS_M = {24: 5.0, 14: 12.0, 8: 25.0, 4: 45.0}
#: A change is best begun early in a street, though not straight out of a junction. Each metre from there costs a bit.
_BEST_CHANGE_AT_M = 6
_COST_PER_METRE_FROM_BEST = 0.01
#: Solid lines are dear but not forbidden, since some turning lanes are reached in no other way.
_SOLID_LINE_COST_M = 80.0


class _Edges(NamedTuple):
    """Steps from one point to another. Each array has a value for each step."""

    sources: np.ndarray
    targets: np.ndarray
    costs_m: np.ndarray


def shortest_path(town: Town, start_point: int, goal_point: int) -> list[int]:
    """Return the shortest path between two points. It is empty if there is none."""
    from scipy.sparse.csgraph import dijkstra  # SciPy is slow to load, and many commands search for no path.

    costs_m, predecessors, _ = dijkstra(_graph(town), indices=[start_point], return_predecessors=True, min_only=True)
    if not np.isfinite(costs_m[goal_point]):
        return []
    point = goal_point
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
