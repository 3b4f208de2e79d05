"""Plans a route through keypoints as CARLA's GlobalRoutePlanner does for the Leaderboard.

Scores compare only on the same route, so this keeps that planner's habits, also the odd ones:

- It puts each keypoint on the nearest lane, however far that is, and plans from each to the next by itself.
- It searches from the start of one keypoint's section to the start of the next one's. So a keypoint on a lane that
  cannot be changed to is reached by going round a block.
- A change of lane is free, begins at a keypoint or with a section, and takes about 5 m.
- Its search is A*, and as changes are free, the straight distance can mislead it into a route that is not the shortest.
- The route ends 2 m before the last keypoint. If it never comes that near, it runs on to the end of the section.

Where that planner steps back along a lane, which no car can follow, we leave the step out.
"""

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import LaneRecord, PlanSection

#: The x, the y and the height of a place that a route must pass.
Keypoint = tuple[float, float, float]
#: The x, the y and the height of a place where sections meet, in whole metres.
_Node = tuple[int, int, int]

_ARRIVAL_M = 2.0
_CHANGE_M = 5.0
#: A change lands on none of a section's ends, but at least this far within it.
_WITHIN_SECTION_M = 1.0
#: A lane's `index_line` lies within its bounding box, widened by this.
_INDEX_MARGIN_M = 1.0


class Stretch(NamedTuple):
    """A part of a route that keeps to one lane. The next begins where it ends, or after a change of lane."""

    lane: int
    from_m: float
    to_m: float


class Plan(NamedTuple):
    stretches: list[Stretch]
    #: How far from its lane each keypoint is on the map.
    misses_m: list[float]


class _Section(NamedTuple):
    lane: int
    from_m: float
    to_m: float
    start: _Node
    end: _Node


class _Edge(NamedTuple):
    cost: int
    #: The section that it runs along, or that it changes from.
    section: _Section
    changes_to: _Section | None = None


class _OnLane(NamedTuple):
    section: _Section
    along_m: float
    #: How far it is from the place that it stands for.
    miss_m: float


class _Leg(NamedTuple):
    """The way from one keypoint to the next."""

    origin: _OnLane
    goal: _OnLane
    edges: list[_Edge]


class _Line:
    """A lane's middle line, with its heights."""

    def __init__(self, record: LaneRecord) -> None:
        corners = np.array(record.points)
        corner_m = polylines.distances(corners)
        heights_m = record.heights_m or [0.0, 0.0]
        height_m = np.linspace(0, corner_m[-1], len(heights_m))
        self.along_m = np.union1d(corner_m, height_m)
        x, y = (np.interp(self.along_m, corner_m, column) for column in corners.T)
        self.places = np.column_stack([x, y, np.interp(self.along_m, height_m, heights_m)])

    def place_at(self, along_m: float) -> np.ndarray:
        return np.array([np.interp(along_m, self.along_m, column) for column in self.places.T])

    def nearest(self, place: np.ndarray, from_m: float = 0.0, to_m: float = math.inf) -> tuple[float, float]:
        """Return how far along the line its nearest point to a place is, between two distances, and how near."""
        from_corners_m = np.hypot(*(_nearest_on_segments(self.places, place) - self.places[:-1])[:, :2].T)
        along_m = (self.along_m[:-1] + from_corners_m).clip(from_m, to_m)
        nearest = np.column_stack([np.interp(along_m, self.along_m, column) for column in self.places.T])
        misses_m = np.linalg.norm(nearest - place, axis=1)
        return along_m.item(misses_m.argmin()), float(misses_m.min())


def _nearest_on_segments(corners: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Return the point nearest to a place on each segment between (n, 3) corners."""
    steps = np.diff(corners, axis=0)
    shares = ((place - corners[:-1]) * steps).sum(axis=1) / np.maximum((steps**2).sum(axis=1), 1e-30)
    return np.asarray(corners[:-1] + shares.clip(0, 1)[:, None] * steps)


def _node_at(point: Sequence[float], height_m: float) -> _Node:
    return round(point[0]), round(point[1]), round(height_m)


def _sections_of(record: LaneRecord) -> list[PlanSection]:
    if record.sections:
        return record.sections
    length_m = polylines.distances(np.array(record.points))[-1]
    return [PlanSection(0.0, _node_at(record.points[0], (record.heights_m or [0])[0]), max(int(length_m), 1))]


class OfficialPlanner:
    """Plans on the lanes of one map. It needs no `Town`, so a large map can be planned on whole."""

    def __init__(self, name: str, records: Sequence[LaneRecord]) -> None:
        self._name = name
        self._records = records
        self._lines: dict[int, _Line] = {}
        self._bounds = np.array([self._bounds_of(record) for record in records])
        self._sections = [self._bounded_sections(lane) for lane in range(len(records))]
        #: By the nodes at its two ends. Of several, the last counts, and a change goes before all.
        self._edges: dict[_Node, dict[_Node, _Edge]] = {}
        for lane in range(len(records)):
            self._link_onwards(lane)
        for lane in range(len(records)):
            self._link_aside(lane)

    @staticmethod
    def _bounds_of(record: LaneRecord) -> list[float]:
        """Return the least x, y and height of a lane, and then the greatest."""
        x, y = zip(*record.points, strict=True)
        heights_m = record.heights_m or [0.0]
        return [min(x), min(y), min(heights_m), max(x), max(y), max(heights_m)]

    def _bounded_sections(self, lane: int) -> list[_Section]:
        record = self._records[lane]
        sections = _sections_of(record)
        if record.exits:
            last_node = _sections_of(self._records[record.exits[-1]])[0].node
        else:
            last_node = _node_at(record.points[-1], (record.heights_m or [0])[-1])
        length_m = sum(itertools.starmap(math.dist, itertools.pairwise(record.points)))
        ends = [*((section.from_m, section.node) for section in sections[1:]), (length_m, last_node)]
        return [
            _Section(lane, section.from_m, to_m, section.node, end)
            for section, (to_m, end) in zip(sections, ends, strict=True)
        ]

    def _link_onwards(self, lane: int) -> None:
        record = self._records[lane]
        for listed, section in zip(_sections_of(record), self._sections[lane], strict=True):
            ends = [section.end]
            if section is self._sections[lane][-1]:
                ends += [self._sections[next_lane][0].start for next_lane in record.exits]
            for end in ends:
                self._edges.setdefault(section.start, {})[end] = _Edge(listed.cost, section)

    def _link_aside(self, lane: int) -> None:
        for listed, section in zip(_sections_of(self._records[lane]), self._sections[lane], strict=True):
            for other_lane, index in filter(None, (listed.right, listed.left)):
                other = self._sections[other_lane][index]
                self._edges[listed.node][other.start] = _Edge(0, section, changes_to=other)

    def _line(self, lane: int) -> _Line:
        if lane not in self._lines:
            self._lines[lane] = _Line(self._records[lane])
        return self._lines[lane]

    def lanes_near(self, places: np.ndarray, reach_m: float) -> np.ndarray:
        """Return the lanes whose bounding boxes are within a distance of any of (n, 2) places, along x and along y."""
        is_near = np.zeros(len(self._records), bool)
        for place in places:
            is_near |= ((self._bounds[:, :2] - reach_m <= place) & (place <= self._bounds[:, 3:5] + reach_m)).all(
                axis=1
            )
        return np.flatnonzero(is_near)

    def places_along(self, stretches: Sequence[Stretch], spacing_m: float) -> np.ndarray:
        """Return (n, 2) places on each stretch, from its start to its end, that are at most `spacing_m` apart."""
        return np.array(
            [
                self._line(lane).place_at(along_m)[:2]
                for lane, from_m, to_m in stretches
                for along_m in (*np.arange(from_m, to_m, spacing_m), to_m)
            ]
        )

    def _locate(self, keypoint: Keypoint) -> _OnLane:
        """Return where a keypoint is on its nearest lane."""
        place = np.array(keypoint, np.float32).astype(float)
        outside = np.maximum(self._bounds[:, :3] - place, place - self._bounds[:, 3:]).clip(min=0)
        to_bounds_m = np.linalg.norm(outside, axis=1) - _INDEX_MARGIN_M
        nearest = self._sections[0][0]
        least_m = math.inf
        for lane in np.argsort(to_bounds_m, kind="stable").tolist():
            if to_bounds_m[lane] > least_m:
                break
            for listed, section in zip(_sections_of(self._records[lane]), self._sections[lane], strict=True):
                corners = np.array(listed.index_line or self._line(lane).places, np.float32).astype(float)
                miss_m = np.linalg.norm(_nearest_on_segments(corners, place) - place, axis=1).min()
                if miss_m < least_m:
                    nearest = section
                    least_m = miss_m
        along_m, _ = self._line(nearest.lane).nearest(place, nearest.from_m, nearest.to_m)
        return _OnLane(nearest, along_m, least_m)

    def _search(self, origin: _OnLane, goal: _OnLane) -> _Leg:
        """Run A* between the starts of two sections, and return the way that it finds first."""
        target = goal.section.start
        order = itertools.count()
        # Each entry is the estimate, its age, a node, the cost so far, and the node from which it was reached.
        frontier: list[tuple[float, int, _Node, int, _Node | None]] = [(0, next(order), origin.section.start, 0, None)]
        least_costs: dict[_Node, int] = {origin.section.start: 0}
        parents: dict[_Node, _Node | None] = {}
        while frontier:
            _, _, node, cost, parent = heapq.heappop(frontier)
            if cost > least_costs[node] and node != target:
                continue
            parents[node] = parent
            if node == target:
                edges = [*self._edges_to(node, parents), _Edge(0, goal.section)]
                return _Leg(origin, goal, edges)
            for neighbour, edge in self._edges.get(node, {}).items():
                new_cost = cost + edge.cost
                if new_cost < least_costs.get(neighbour, math.inf):
                    least_costs[neighbour] = new_cost
                    estimate = new_cost + math.dist(neighbour, target)
                    heapq.heappush(frontier, (estimate, next(order), neighbour, new_cost, node))
        x, y, _ = self._line(goal.section.lane).place_at(goal.along_m)
        raise InputError(f"No lanes of {self._name} lead on to ({x:.0f}, {y:.0f}). Move that keypoint.")

    def _edges_to(self, node: _Node, parents: dict[_Node, _Node | None]) -> list[_Edge]:
        backwards = []
        parent = parents[node]
        while parent is not None:
            backwards.append(self._edges[parent][node])
            node = parent
            parent = parents[node]
        return backwards[::-1]

    def plan(self, keypoints: Sequence[Keypoint]) -> Plan:
        """Return the route through at least two keypoints. Raises InputError if no lanes lead from one to the next."""
        on_lanes = [self._locate(keypoint) for keypoint in keypoints]
        stretches: list[Stretch] = []
        for origin, goal in itertools.pairwise(on_lanes):
            self._add_leg(stretches, self._search(origin, goal))
        misses_m = [
            math.dist(self._line(item.section.lane).place_at(item.along_m)[:2], keypoint[:2])
            for item, keypoint in zip(on_lanes, keypoints, strict=True)
        ]
        return Plan(stretches, misses_m)

    def _add_leg(self, stretches: list[Stretch], leg: _Leg) -> None:
        """Continue the stretches along a leg, from its origin."""
        lane = leg.origin.section.lane
        along_m = leg.origin.along_m
        if stretches:  # The last leg has ended on this lane, a little before its keypoint or beyond it.
            along_m = max(along_m, stretches[-1].from_m)
            stretches[-1] = stretches[-1]._replace(to_m=along_m)
        else:
            stretches.append(Stretch(lane, along_m, along_m))
        for edge in leg.edges:
            from_m = self._abreast_m(stretches[-1], edge.section)
            if edge.changes_to:
                if stretches[-1].lane != edge.section.lane:
                    stretches.append(Stretch(edge.section.lane, from_m, from_m))
                stretches.append(self._landing(stretches[-1], edge.changes_to))
                continue
            to_m = self._arrival_m(leg.goal, from_m) if edge is leg.edges[-1] else edge.section.to_m
            self._run_along(stretches, Stretch(edge.section.lane, from_m, to_m))

    def _abreast_m(self, stretch: Stretch, section: _Section) -> float:
        """Return how far along its lane a section is nearest to the end of a stretch."""
        end = self._line(stretch.lane).place_at(stretch.to_m)
        along_m, _ = self._line(section.lane).nearest(end, section.from_m, section.to_m)
        return along_m

    def _landing(self, stretch: Stretch, section: _Section) -> Stretch:
        """Return the place on a section at which a change of lane ends that begins with the end of a stretch."""
        abreast_m = self._abreast_m(stretch, section)
        landing_m = max(abreast_m, section.from_m + _WITHIN_SECTION_M) + _CHANGE_M
        landing_m = max(min(landing_m, section.to_m - _WITHIN_SECTION_M), abreast_m)
        return Stretch(section.lane, landing_m, landing_m)

    def _arrival_m(self, goal: _OnLane, from_m: float) -> float:
        """Return where a leg ends, which has reached its last section at `from_m`."""
        if from_m > goal.along_m:
            return from_m
        if goal.miss_m >= _ARRIVAL_M:
            return goal.section.to_m
        # The planner stops at its first step within reach, which is half a step inside on average.
        return min(max(goal.along_m - math.sqrt(_ARRIVAL_M**2 - goal.miss_m**2) + 0.5, from_m), goal.section.to_m)

    def _run_along(self, stretches: list[Stretch], stretch: Stretch) -> None:
        last = stretches[-1]
        if stretch.lane == last.lane and stretch.from_m >= last.to_m - _WITHIN_SECTION_M:
            stretches[-1] = last._replace(to_m=max(stretch.to_m, last.to_m))
            return
        last_start = self._sections[last.lane][0].start
        if stretch.lane != last.lane and self._sections[stretch.lane][0].start == last_start:
            # A keypoint was put on another way out of the same street, which this one takes the place of.
            stretches[-1] = stretch._replace(from_m=min(last.from_m, stretch.from_m))
            return
        stretches.append(stretch)
