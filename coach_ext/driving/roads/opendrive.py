"""Reads an OpenDRIVE file into the records of its lanes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import LaneRecord, PlanSection
from coach_ext.driving.roads.opendrive_borders import read_borders, read_roadsides
from coach_ext.driving.roads.opendrive_file import MapFile
from coach_ext.driving.roads.opendrive_plan import PlanReader
from coach_ext.driving.roads.opendrive_sections import (
    PLAN_STEP_M,
    SectionId,
    find_chains,
    find_sections,
    position_of,
    walk,
)
from coach_ext.driving.roads.opendrive_signals import Signals, to_millimetres
from coach_ext.driving.roads.speed_limits import with_limits_carried_on

if TYPE_CHECKING:
    import carla

#: The waypoints of a map that is built whole are this far apart. Those of a large one are PLAN_STEP_M apart.
_FINE_SPACING_M = 0.5
#: The points of a shorter lane would not show its heading, so it is lengthened to this.
_SHORTEST_LANE_M = 0.2
#: A lane's stored corners give its middle line to within this.
_LINE_TOLERANCE_M = 0.004
#: A lane whose sections begin no wider than this is one that opens or closes.
_OPENING_WIDTH_M = 2.5
_HEIGHT_SPACING_M = 10.0
#: A lane that stays this near to a height of 0 is stored without heights.
_FLAT_M = 0.3


class MapContent(NamedTuple):
    lanes: list[LaneRecord]
    #: The latitude and the longitude at which x and y are 0.
    origin_deg: tuple[float, float]
    #: Whether it is too large to be built whole.
    is_large: bool


def read_map(path: Path) -> MapContent:
    """Return the driving lanes of an OpenDRIVE file. Raises InputError if it cannot be used."""
    file = MapFile(path)
    records = _LaneReader(file).read_all()
    if not records:
        raise InputError(f'{path} has no driving lanes. Check that its lanes have type="driving".')
    return MapContent(with_limits_carried_on(records), file.origin_deg, file.is_large)


class _LaneReader:
    """Makes a lane of each chain of a map's sections. A lane's number is its chain's."""

    def __init__(self, file: MapFile) -> None:
        self._file = file
        self._spacing_m = PLAN_STEP_M if file.is_large else _FINE_SPACING_M
        self._sections = find_sections(file.road_map, self._spacing_m)
        self._chains = find_chains(self._sections)
        #: For each section, its lane and its index in that.
        self._place_of = {
            section_id: (lane, index)
            for lane, chain in enumerate(self._chains)
            for index, section_id in enumerate(chain)
        }
        starts = [section.start for section in self._sections.values()]
        junction_ids = sorted({start.junction_id for start in starts if start.is_junction})
        #: Our number for each junction, by OpenDRIVE's id.
        self._junctions = {junction_id: number for number, junction_id in enumerate(junction_ids)}
        self._signals = Signals(file)
        self._plan = PlanReader(file, self._place_of)

    def read_all(self) -> list[LaneRecord]:
        return [self._read_lane(chain) for chain in self._chains]

    def _read_lane(self, chain: Sequence[SectionId]) -> LaneRecord:
        start = self._sections[chain[0]].start
        successors = sorted(self._sections[chain[-1]].successors)
        by_section = [walk(self._sections[section_id].start, self._spacing_m) for section_id in chain]
        waypoints = [waypoint for section in by_section for waypoint in section]
        # The places go on to where the next lane begins.
        next_starts = [self._sections[successor].start for successor in successors[:1]]
        places = np.array([position_of(waypoint) for waypoint in (*waypoints, *next_starts)])
        if not np.isfinite(places).all():
            raise InputError(f"Road {chain[0].road} of the map has a shape that CARLA cannot follow. Export it again.")
        along_m = polylines.distances(places)
        record = LaneRecord(
            points=_corners_of(_long_enough(places, start)),
            width_m=self._width_m(chain, waypoints),
            junction=self._junctions[start.junction_id] if start.is_junction else -1,
            exits=[self._place_of[successor][0] for successor in successors],
            borders=read_borders(waypoints, along_m, self._file.has_markings),
            heights_m=_evenly_spaced_heights_m(places[:, 2], along_m),
            speed_limit_mps=self._file.speed_limit_mps(waypoints[len(waypoints) // 2]),
            speed_signs=self._signals.speed_signs(by_section, along_m) or None,
            sections=self._plan_sections(by_section, places, along_m),
            roadsides=None if start.is_junction else read_roadsides(waypoints, along_m),
        )
        if start.is_junction:
            return record
        # A map puts a signal either on the ways through the junction, or on the street's last section.
        ways = [section_id for lane in record.exits for section_id in self._chains[lane]]
        ways = [section_id for section_id in ways if self._sections[section_id].start.is_junction]
        return self._signals.governing(record, [*ways, chain[-1]])

    def _width_m(self, chain: Sequence[SectionId], waypoints: Sequence["carla.Waypoint"]) -> float:
        """Return a lane's usual width. One that opens or closes counts with its full width."""
        width_m = float(np.median([self._sections[section_id].start.lane_width for section_id in chain]))
        if width_m <= _OPENING_WIDTH_M:
            width_m = max(waypoint.lane_width for waypoint in waypoints)
        return round(width_m, 2)

    def _plan_sections(
        self, by_section: Sequence[Sequence["carla.Waypoint"]], places: np.ndarray, along_m: np.ndarray
    ) -> list[PlanSection]:
        """`places` and `along_m` have a row for each waypoint, and one more if the lane leads on."""
        stride = round(PLAN_STEP_M / self._spacing_m)
        sections = []
        first = 0
        for waypoints in by_section:
            end = first + len(waypoints)
            next_start = places[min(end, len(places) - 1)]
            sections.append(self._plan.section(waypoints[::stride], along_m.item(first), next_start))
            first = end
        return sections


def _long_enough(places: np.ndarray, start: "carla.Waypoint") -> np.ndarray:
    """Return the x and y of a lane's places. A very short lane is made to begin earlier."""
    if polylines.distances(places)[-1] >= _SHORTEST_LANE_M:
        return places[:, :2]
    yaw = math.radians(start.transform.rotation.yaw)
    end = places[-1, :2]
    return np.array([end - _SHORTEST_LANE_M * np.array([math.cos(yaw), math.sin(yaw)]), end])


def _corners_of(line: np.ndarray) -> list[tuple[float, float]]:
    """Return only those points of a (points, 2) line that are needed to keep its shape."""
    parts = [line]
    is_closed = (line[0] == line[-1]).all()
    if is_closed:  # OpenCV would take it for a polygon, and start it anywhere.
        middle = len(line) // 2
        parts = [line[: middle + 1], line[middle:]]
    simplified = [cv2.approxPolyDP(part.astype(np.float32), _LINE_TOLERANCE_M, closed=False) for part in parts]
    corners = np.concatenate(simplified).reshape(-1, 2)
    if len(corners) < 2:
        corners = line
    return [to_millimetres(x, y) for x, y in corners.tolist()]


def _evenly_spaced_heights_m(heights_m: np.ndarray, along_m: np.ndarray) -> list[float] | None:
    """Return a lane's heights as `LaneRecord` has them, given those at these distances along it."""
    length_m = along_m[-1]
    wanted_m = np.linspace(0, length_m, int(length_m / _HEIGHT_SPACING_M) + 2)
    spaced_m = np.interp(wanted_m, along_m, heights_m)
    return spaced_m.round(2).tolist() if np.abs(spaced_m).max() > _FLAT_M else None
