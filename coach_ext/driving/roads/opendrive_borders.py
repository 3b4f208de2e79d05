"""Reads from an OpenDRIVE map what lies beside a lane: painted lines, shoulders, parking lanes and pavements."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from coach_ext.driving.roads.lanes import BorderStretch, Marking, Roadside, RoadsideStretch

if TYPE_CHECKING:
    import carla

#: A lane's borders are looked at once in so many waypoints.
_WAYPOINTS_PER_SAMPLE = 4
#: CARLA's types of lane that are paved, but not for driving along.
_SHOULDER_TYPES = ("Shoulder", "Parking", "Stop", "Biking", "Bidirectional")
#: CARLA's scenarios put a pedestrian about this far beyond the middle of the outermost lane, if that is no pavement.
_STEP_ASIDE_M = 1.3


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


def read_roadsides(waypoints: Sequence["carla.Waypoint"], along_m: np.ndarray) -> list[RoadsideStretch]:
    """Return the roadsides of a lane, as `read_borders` does its borders."""
    stretches: list[RoadsideStretch] = []
    for index in range(0, len(waypoints), _WAYPOINTS_PER_SAMPLE):
        waypoint = waypoints[index]
        sides = (_roadside(waypoint, "left"), _roadside(waypoint, "right"))
        if not stretches or stretches[-1][1:] != sides:
            stretches.append(RoadsideStretch(round(along_m.item(index), 1), *sides))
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


def _lanes_beside(waypoint: "carla.Waypoint", side: Literal["left", "right"]) -> Iterator["carla.Waypoint"]:
    """Yield the lanes on one side of a waypoint's, outwards, up to the first beyond the road's centre line."""
    seen_lanes = {waypoint.lane_id}
    beside = waypoint
    while True:
        beside = beside.get_left_lane() if side == "left" else beside.get_right_lane()
        if not beside or beside.lane_id in seen_lanes:
            return
        yield beside
        is_beyond_centre_line = beside.lane_id * waypoint.lane_id < 0
        if is_beyond_centre_line:  # Left and right are swapped there, so a further step would lead back.
            return
        seen_lanes.add(beside.lane_id)


def _shoulder_m(waypoint: "carla.Waypoint", side: Literal["left", "right"]) -> float:
    """Return the paved width on one side of a waypoint's lane, up to the kerb or the next driving lane."""
    paved = itertools.takewhile(lambda lane: str(lane.lane_type) in _SHOULDER_TYPES, _lanes_beside(waypoint, side))
    return round(sum((lane.lane_width for lane in paved), 0.0), 1)


def _roadside(waypoint: "carla.Waypoint", side: Literal["left", "right"]) -> Roadside:
    middles_m = []
    parking_m = 0.0
    edge_m = 0.0
    pavement_m = max(_STEP_ASIDE_M - waypoint.lane_width / 2, 0.1)
    for lane in _lanes_beside(waypoint, side):
        kind = str(lane.lane_type)
        if kind == "Driving":
            pavement_m = 0.0
            break
        middles_m.append(edge_m + lane.lane_width / 2)
        edge_m += lane.lane_width
        if kind == "Parking":
            parking_m = edge_m
        if kind == "Sidewalk":
            pavement_m = middles_m[-1]
            break
        pavement_m = middles_m[-1] + _STEP_ASIDE_M
    next_lane_m = middles_m[0] if middles_m else 0.0
    return Roadside(round(next_lane_m, 1), round(parking_m, 1), round(pavement_m, 1))
