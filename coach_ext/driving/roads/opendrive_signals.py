"""Finds the lanes that the lights and signs of an OpenDRIVE map govern."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import POINT_SPACING_M, STOP_SIGN, YIELD_SIGN, LaneRecord, SpeedSign
from coach_ext.driving.roads.opendrive_file import MapFile
from coach_ext.driving.roads.opendrive_sections import PLAN_STEP_M, SectionId, position_of

if TYPE_CHECKING:
    import carla

#: OpenDRIVE's codes for the types of signal.
_TRAFFIC_LIGHT_TYPE = "1000001"
_SPEED_SIGN_TYPE = "274"
_SIGNS_BY_TYPE = {"205": YIELD_SIGN, "206": STOP_SIGN}
#: A light that is mounted higher hangs over the road.
_HIGHEST_POLE_M = 4.0
#: CARLA makes the box by which a sign acts this far before the sign's place on the lane.
_TRIGGER_SETBACK_M = 3.0
_KMH_PER_UNIT = {"mph": 1.609344, "m/s": 3.6}


class _RoadLane(NamedTuple):
    """OpenDRIVE's ids of a road and of one of its lanes. A signal governs that lane in all of the road's sections."""

    road: int
    lane: int


def to_millimetres(x: float, y: float) -> tuple[float, float]:
    """Return a place in metres, rounded to whole millimetres."""
    return round(x, 3), round(y, 3)


def _signals_of_type(road_map: "carla.Map", signal_type: str) -> dict[_RoadLane, list["carla.Landmark"]]:
    """Return the signals of one type, by the lanes that they govern."""
    signals = defaultdict(list)
    for signal in road_map.get_all_landmarks_of_type(signal_type):
        for bounds in signal.get_lane_validities():
            for lane in range(min(bounds), max(bounds) + 1):
                signals[_RoadLane(signal.road_id, lane)].append(signal)
    return dict(signals)


def limit_kmh(signal: "carla.Landmark") -> float:
    """CARLA makes signs of objects with such names as "Speed_30". It says mph of those, but drives them as km/h."""
    is_object = signal.name.lower().startswith("speed_")
    return float(signal.value if is_object else round(signal.value * _KMH_PER_UNIT.get(signal.unit, 1.0), 1))


class Signals:
    def __init__(self, file: MapFile) -> None:
        self._road_map = file.road_map
        self._phases = file.light_phases
        self._lights = _signals_of_type(file.road_map, _TRAFFIC_LIGHT_TYPE)
        self._speed_signs = _signals_of_type(file.road_map, _SPEED_SIGN_TYPE)
        self._signs: dict[_RoadLane, list[carla.Landmark]] = {}
        for signal_type in _SIGNS_BY_TYPE:
            self._signs |= _signals_of_type(file.road_map, signal_type)

    def _with_sign(self, street: LaneRecord, road_lane: _RoadLane) -> LaneRecord:
        signal = self._signs[road_lane][-1]
        sign = _SIGNS_BY_TYPE[signal.type]
        if sign != STOP_SIGN:
            return dataclasses.replace(street, sign=sign)
        line = polylines.resample(np.array(street.points), POINT_SPACING_M)
        waypoint = self._road_map.get_waypoint_xodr(road_lane.road, road_lane.lane, signal.s)
        at_sign = np.hypot(*(line - position_of(waypoint)[:2]).T).argmin() if waypoint else len(line) - 1
        x, y = line[max(at_sign - round(_TRIGGER_SETBACK_M / POINT_SPACING_M), 0)].tolist()
        return dataclasses.replace(street, sign=sign, stop_trigger=to_millimetres(x, y))

    def governing(self, street: LaneRecord, sections: Sequence[SectionId]) -> LaneRecord:
        """Return a street with the first sign and the first light that govern any of these sections."""
        road_lanes = [_RoadLane(section_id.road, section_id.lane) for section_id in sections]
        signed = [road_lane for road_lane in road_lanes if road_lane in self._signs]
        lights = [self._lights[road_lane][-1] for road_lane in road_lanes if road_lane in self._lights]

        if signed:
            street = self._with_sign(street, signed[0])
        if not lights:
            return street
        x, y, _ = position_of(lights[0])
        return dataclasses.replace(
            street,
            light=to_millimetres(x, y),
            is_light_overhead=lights[0].z_offset > _HIGHEST_POLE_M,
            light_phase=self._phases.get(lights[0].id),
        )

    def speed_signs(self, by_section: Sequence[Sequence["carla.Waypoint"]], along_m: np.ndarray) -> list[SpeedSign]:
        """Return a lane's signs in their order, given its sections' waypoints and how far along it each of those is."""
        signs = {}
        first = 0
        for waypoints in by_section:
            for signal in self._speed_signs.get(_RoadLane(waypoints[0].road_id, waypoints[0].lane_id), ()):
                misses_m = np.abs([waypoint.s - signal.s for waypoint in waypoints])
                if misses_m.min() <= PLAN_STEP_M and signal.value > 0:
                    x, y, _ = position_of(signal)
                    at_m = round(along_m.item(first + misses_m.argmin()), 1)
                    signs[x, y] = SpeedSign(at_m, limit_kmh(signal), *to_millimetres(x, y))
            first += len(waypoints)
        return sorted(signs.values())
