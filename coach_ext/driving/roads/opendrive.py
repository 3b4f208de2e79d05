"""Opens a town by its name or by its OpenDRIVE file, and reads such a file into the records of its lanes."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import NO_SIGN, STOP_SIGN, YIELD_SIGN, LaneRecord
from coach_ext.driving.roads.opendrive_borders import read_borders
from coach_ext.driving.roads.opendrive_file import MapFile
from coach_ext.driving.roads.opendrive_sections import SectionId, find_chains, find_sections, position_of
from coach_ext.driving.roads.town import Town, baked_town

if TYPE_CHECKING:
    import carla

#: OpenDRIVE's codes for the types of signal.
_TRAFFIC_LIGHT_TYPE = "1000001"
_SIGNS_BY_TYPE = {"205": YIELD_SIGN, "206": STOP_SIGN}
#: A light that is mounted higher hangs over the road.
_HIGHEST_POLE_M = 4.0
#: The points of a shorter lane would not show its heading, so it is lengthened to this.
_SHORTEST_LANE_M = 0.2
#: A lane's stored corners give its middle line to within this.
_LINE_TOLERANCE_M = 0.004
#: A lane whose sections begin no wider than this is one that opens or closes.
_OPENING_WIDTH_M = 2.5
_HEIGHT_SPACING_M = 10.0
#: A lane that stays this near to a height of 0 is stored without heights.
_FLAT_M = 0.3
_LARGEST_EXTENT_M = 2000


class _RoadLane(NamedTuple):
    """OpenDRIVE's ids of a road and of one of its lanes. A signal governs that lane in all of the road's sections."""

    road: int
    lane: int


def load_town(name_or_path: str | Path) -> Town:
    """Return a built-in town, or that of a .xodr file. Raises InputError if there is none, or it cannot be used."""
    path = Path(name_or_path).expanduser()
    if path.suffix.lower() != ".xodr":
        return baked_town(str(name_or_path))
    if not path.is_file():
        raise InputError(f"There is no map at {path}. Check the path.")
    return _town_from_file(path.resolve(), path.stat().st_mtime_ns)


@functools.cache
def _town_from_file(path: Path, modified_ns: int) -> Town:
    """Return a file's town. `modified_ns` is only a key of the cache, so that a file which has changed is read anew."""
    return Town(path.stem, read_lanes(path))


def read_lanes(path: Path) -> list[LaneRecord]:
    """Return the driving lanes of an OpenDRIVE file. Raises InputError if it cannot be used."""
    records = _LaneReader(MapFile(path)).read_all()
    if not records:
        raise InputError(f'{path} has no driving lanes. Check that its lanes have type="driving".')
    extent_m = np.ptp(np.concatenate([record.points for record in records]), axis=0).max()
    if extent_m > _LARGEST_EXTENT_M:
        raise InputError(f"{path} spans {extent_m:.0f} m; the limit is {_LARGEST_EXTENT_M} m. Cut a part out of it.")
    _carry_limits_into_junctions(records)
    return records


class _LaneReader:
    """Makes a lane of each chain of a map's sections. A lane's number is its chain's."""

    def __init__(self, file: MapFile) -> None:
        self._file = file
        self._sections = find_sections(file.road_map)
        self._chains = find_chains(self._sections)
        self._lane_that_begins_with = {chain[0]: lane for lane, chain in enumerate(self._chains)}
        starts = [section.start for section in self._sections.values()]
        #: OpenDRIVE's id of each junction, by our number for it.
        self._junction_ids = sorted({start.junction_id for start in starts if start.is_junction})
        self._lights = _signals_of_type(file.road_map, _TRAFFIC_LIGHT_TYPE)
        self._signs: dict[_RoadLane, int] = {}
        for signal_type, sign in _SIGNS_BY_TYPE.items():
            self._signs |= dict.fromkeys(_signals_of_type(file.road_map, signal_type), sign)

    def read_all(self) -> list[LaneRecord]:
        return [self._read_lane(chain) for chain in self._chains]

    def _read_lane(self, chain: Sequence[SectionId]) -> LaneRecord:
        start = self._sections[chain[0]].start
        successors = sorted(self._sections[chain[-1]].successors)
        exits = [self._lane_that_begins_with[successor] for successor in successors]
        waypoints, places = self._middle_line(chain, successors)
        along_m = polylines.distances(places)
        record = LaneRecord(
            points=_corners_of(places[:, :2]),
            width_m=self._width_m(chain, waypoints),
            junction=self._junction_ids.index(start.junction_id) if start.is_junction else -1,
            exits=exits,
            borders=read_borders(waypoints, along_m, self._file.has_markings),
            heights_m=_evenly_spaced_heights_m(places[:, 2], along_m),
            speed_limit_mps=self._file.speed_limit_mps(waypoints[len(waypoints) // 2]),
        )
        return record if start.is_junction else self._with_signals(record, chain)

    def _middle_line(
        self, chain: Sequence[SectionId], successors: Sequence[SectionId]
    ) -> tuple[list["carla.Waypoint"], np.ndarray]:
        """Return a lane's waypoints, and (n, 3) of their x, y and height. Those go on to where the next lane begins."""
        waypoints = [waypoint for section_id in chain for waypoint in self._sections[section_id].waypoints]
        positions = [position_of(waypoint) for waypoint in waypoints]
        if successors:
            positions.append(position_of(self._sections[successors[0]].start))
        places = np.array(positions)
        if polylines.distances(places)[-1] >= _SHORTEST_LANE_M:
            return waypoints, places
        start = waypoints[0]
        forward = start.transform.get_forward_vector()
        end = places[-1]
        earlier_beginning = end - _SHORTEST_LANE_M * np.array([forward.x, forward.y, 0])
        return [start], np.array([earlier_beginning, end])

    def _width_m(self, chain: Sequence[SectionId], waypoints: Sequence["carla.Waypoint"]) -> float:
        """Return a lane's usual width. One that opens or closes counts with its full width."""
        width_m = float(np.median([self._sections[section_id].start.lane_width for section_id in chain]))
        if width_m <= _OPENING_WIDTH_M:
            width_m = max(waypoint.lane_width for waypoint in waypoints)
        return round(width_m, 2)

    def _with_signals(self, street: LaneRecord, chain: Sequence[SectionId]) -> LaneRecord:
        """Return a street with the sign and the light that govern its end."""
        # A map puts a signal either on the ways through the junction, or on the street's last section.
        sections = [section_id for lane in street.exits for section_id in self._chains[lane]]
        sections.append(chain[-1])
        road_lanes = [_RoadLane(section_id.road, section_id.lane) for section_id in sections]
        signs = [self._signs[road_lane] for road_lane in road_lanes if road_lane in self._signs]
        lights = [self._lights[road_lane] for road_lane in road_lanes if road_lane in self._lights]

        street = dataclasses.replace(street, sign=signs[0] if signs else NO_SIGN)
        if not lights:
            return street
        x, y, _ = position_of(lights[0])
        is_overhead = lights[0].z_offset > _HIGHEST_POLE_M
        return dataclasses.replace(street, light=_to_millimetres(x, y), is_light_overhead=is_overhead)


def _signals_of_type(road_map: "carla.Map", signal_type: str) -> dict[_RoadLane, "carla.Landmark"]:
    """Return the signals of one type, by the lanes that they govern."""
    signals = {}
    for signal in road_map.get_all_landmarks_of_type(signal_type):
        for bounds in signal.get_lane_validities():
            for lane in range(min(bounds), max(bounds) + 1):
                signals[_RoadLane(signal.road_id, lane)] = signal
    return signals


def _to_millimetres(x: float, y: float) -> tuple[float, float]:
    """Return a place in metres, rounded to whole millimetres."""
    return round(float(x), 3), round(float(y), 3)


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
    return [_to_millimetres(x, y) for x, y in corners]


def _evenly_spaced_heights_m(heights_m: np.ndarray, along_m: np.ndarray) -> list[float] | None:
    """Return a lane's heights as `LaneRecord` has them, given those at these distances along it."""
    length_m = along_m[-1]
    wanted_m = np.linspace(0, length_m, int(length_m / _HEIGHT_SPACING_M) + 2)
    spaced_m = np.interp(wanted_m, along_m, heights_m)
    return spaced_m.round(1).tolist() if np.abs(spaced_m).max() > _FLAT_M else None


def _carry_limits_into_junctions(records: list[LaneRecord]) -> None:
    """Give each way through a junction the speed limit of a lane that leads to it, as it seldom declares its own."""
    for record in records:
        for lane in record.exits:
            if records[lane].junction >= 0:
                records[lane] = dataclasses.replace(records[lane], speed_limit_mps=record.speed_limit_mps)
