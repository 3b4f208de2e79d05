"""Reads from an OpenDRIVE map what CARLA's route planner knows of each section of a lane."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from coach_ext.driving.roads.lanes import PlanSection
from coach_ext.driving.roads.opendrive_file import MapFile
from coach_ext.driving.roads.opendrive_sections import PLAN_STEP_M, SectionId, id_of, position_of

if TYPE_CHECKING:
    import carla

#: CARLA's index of lanes begins a new segment once a lane has turned or run on this far, and ends this short.
_SEGMENT_COSINE = math.cos(math.pi / 100)
_LONGEST_SEGMENT_M = 100.0
_SHORT_OF_END_M = 1e-6


class PlanReader:
    def __init__(self, file: MapFile, place_of: Mapping[SectionId, tuple[int, int]]) -> None:
        """`place_of` has for each section its lane, and its index in that."""
        self._file = file
        self._place_of = place_of

    def section(self, steps: Sequence["carla.Waypoint"], from_m: float, end: np.ndarray) -> PlanSection:
        """Return a section, given its waypoints PLAN_STEP_M apart, and the x, y and height at which the next begins."""
        places = np.array([position_of(waypoint) for waypoint in steps])
        # The planner takes steps until it is within one of the end, and counts that as a further one.
        arrivals = np.flatnonzero(np.linalg.norm(places - end, axis=1) <= PLAN_STEP_M)
        step_count = int(arrivals[0]) if len(arrivals) else len(steps)
        x, y, height = np.round(places[0]).astype(int).tolist()
        return PlanSection(
            from_m=round(from_m, 2),
            node=(x, y, height),
            cost=step_count or 2,
            left=self._change_from(steps[1:step_count], "Left"),
            right=self._change_from(steps[1:step_count], "Right"),
            index_line=[_as_float32(position_of(waypoint)) for waypoint in self._index_corners(steps)],
        )

    def _change_from(
        self, waypoints: Sequence["carla.Waypoint"], side: Literal["Left", "Right"]
    ) -> tuple[int, int] | None:
        """Return the section to which a car may change anywhere along these waypoints."""
        if not waypoints or waypoints[0].is_junction:
            return None
        for waypoint in waypoints:
            beside = waypoint.get_left_lane() if side == "Left" else waypoint.get_right_lane()
            if not beside or str(beside.lane_type) != "Driving" or beside.lane_id * waypoint.lane_id < 0:
                return None  # The lanes are the same throughout a section.
            marking = waypoint.left_lane_marking if side == "Left" else waypoint.right_lane_marking
            if marking and str(marking.lane_change) in (side, "Both"):
                # Where a lane opens, the one that is nearest to its place may be another.
                return self._place_of.get(id_of(self._file.road_map.get_waypoint(beside.transform.location)))
        return None

    def _index_corners(self, steps: Sequence["carla.Waypoint"]) -> list["carla.Waypoint"]:
        """Return the waypoints between which CARLA's index of lanes has its segments."""
        left_m = self._file.rest_of_section_m(steps[-1]) - _SHORT_OF_END_M
        ends = steps[-1].next(left_m) if left_m >= _SHORT_OF_END_M else []
        corners = [steps[0]]
        forward = steps[0].transform.get_forward_vector()
        for waypoint in steps[1:]:
            ahead = waypoint.transform.get_forward_vector()
            if forward.dot(ahead) < _SEGMENT_COSINE or abs(waypoint.s - corners[-1].s) > _LONGEST_SEGMENT_M:
                corners.append(waypoint)
                forward = ahead
        return [*corners, ends[0] if len(ends) == 1 else steps[-1]]


def _as_float32(place: Sequence[float]) -> tuple[float, float, float]:
    """Return the shortest decimals that give back the same numbers in float32."""
    x, y, height = (float(str(np.float32(value))) for value in place)
    return x, y, height
