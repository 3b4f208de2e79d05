"""Reads from an OpenDRIVE map what lies beside a lane: its painted lines and its paved shoulders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from coach_ext.driving.roads.lanes import BorderStretch, Marking

if TYPE_CHECKING:
    import carla

#: A lane's borders are looked at once in so many waypoints.
_WAYPOINTS_PER_SAMPLE = 4
#: CARLA's types of lane that are paved, but not for driving along.
_SHOULDER_TYPES = ("Shoulder", "Parking", "Stop", "Biking", "Bidirectional")


def read_borders(
    waypoints: Sequence["carla.Waypoint"], along_m: np.ndarray, map_has_markings: bool
) -> list[BorderStretch]:
    """Return the borders of a lane whose waypoints are at these distances along it. A stretch begins at each change."""
    stretches: list[BorderStretch] = []
    for index in range(0, len(waypoints), _WAYPOINTS_PER_SAMPLE):
        waypoint = waypoints[index]
        stretch = BorderStretch(
            from_m=round(along_m.item(index), 1),
            left_marking=int(_left_marking(waypoint, map_has_markings)),
            right_marking=int(_marking_of(waypoint.right_lane_marking)),
            left_shoulder_m=_shoulder_m(waypoint, "left"),
            right_shoulder_m=_shoulder_m(waypoint, "right"),
        )
        continues_last = bool(stretches) and stretches[-1]._replace(from_m=stretch.from_m) == stretch
        if not continues_last:
            stretches.append(stretch)
    return stretches


def _left_marking(waypoint: "carla.Waypoint", map_has_markings: bool) -> Marking:
    """Return the line to the left of a waypoint. The streets of a map that declares none at all get dashed ones."""
    if map_has_markings or waypoint.is_junction:
        return _marking_of(waypoint.left_lane_marking)
    is_beside_centre_line = abs(waypoint.lane_id) == 1
    return Marking.DASHED_YELLOW if is_beside_centre_line else Marking.DASHED_WHITE


def _marking_of(mark: "carla.LaneMarking | None") -> Marking:
    """Return the nearest of our markings to one of CARLA's, which also has double ones such as "SolidBroken"."""
    if not mark:
        return Marking.NONE
    kind = str(mark.type)
    is_yellow = str(mark.color) == "Yellow"
    if "Solid" in kind:
        if not is_yellow:
            return Marking.SOLID_WHITE
        return Marking.SOLID_YELLOW if kind == "Solid" else Marking.DOUBLE_YELLOW
    if "Broken" in kind or kind == "BottsDots":
        return Marking.DASHED_YELLOW if is_yellow else Marking.DASHED_WHITE
    return Marking.NONE


def _shoulder_m(waypoint: "carla.Waypoint", side: Literal["left", "right"]) -> float:
    """Return the paved width on one side of a waypoint's lane, up to the kerb or the next driving lane."""
    width_m = 0.0
    seen_lanes = {waypoint.lane_id}
    beside = waypoint
    while True:
        beside = beside.get_left_lane() if side == "left" else beside.get_right_lane()
        if not beside or str(beside.lane_type) not in _SHOULDER_TYPES or beside.lane_id in seen_lanes:
            break
        width_m += beside.lane_width
        is_beyond_centre_line = beside.lane_id * waypoint.lane_id < 0
        if is_beyond_centre_line:  # Left and right are swapped there, so a further step would lead back.
            break
        seen_lanes.add(beside.lane_id)
    return round(width_m, 1)
