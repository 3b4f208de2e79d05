"""Reads an OpenDRIVE file into lanes, through CARLA's own parser, and opens towns by name or by file."""

import bisect
import dataclasses
import functools
import itertools
import math
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

from coach_ext.core.errors import InputError, missing_extra
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import NO_SIGN, STOP_SIGN, USUAL_SPEED_LIMIT_MPS, YIELD_SIGN, LaneRecord, Marking
from coach_ext.driving.roads.town import Town, baked_town

_SAMPLE_SPACING_M, _SHORTEST_LANE_M = 0.5, 0.2
_OUTLINE_TOLERANCE_M = 0.004
_TRAFFIC_LIGHT_TYPE, _SIGN_TYPES = "1000001", {"205": YIELD_SIGN, "206": STOP_SIGN}
#: A light that is mounted higher hangs over the road.
_HIGHEST_POLE_M = 4.0
_SAMPLES_PER_BORDER, _HEIGHT_SPACING_M = 4, 10.0
_PAVED = ("Shoulder", "Parking", "Stop", "Biking", "Bidirectional")
_METRES_PER_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
_LARGEST_EXTENT_M = 2000
_FARTHEST_M = 50_000

#: OpenDRIVE's road, section and lane ids.
_Key = tuple[int, int, int]


def load_town(name_or_path: str | Path) -> Town:
    path = Path(name_or_path).expanduser()
    if path.suffix.lower() != ".xodr":
        return baked_town(str(name_or_path))
    if not path.is_file():
        raise InputError(f"There is no map at {path}. Check the path.")
    return _town_from_file(path.resolve(), path.stat().st_mtime_ns)


@functools.cache
def _town_from_file(path: Path, modified_ns: int) -> Town:
    return Town(path.stem, read_lanes(path))


def read_lanes(path: Path) -> list[LaneRecord]:
    """The driving lanes, joined into streets."""
    road_map, root = _parse(path)
    limits, is_marked = _speed_limits(root), any(mark.get("type") != "none" for mark in root.iter("roadMark"))
    starts: dict[_Key, Any] = {}
    successors: dict[_Key, list[_Key]] = {}
    for start, following in road_map.get_topology():
        for waypoint in (start, following):
            starts.setdefault(_key(waypoint), waypoint)
            successors.setdefault(_key(waypoint), [])
        if _key(following) != _key(start):
            successors[_key(start)].append(_key(following))
        starts[_key(start)] = start
    # The topology can leave out a lane that is linked to nothing.
    for waypoint in sorted(road_map.generate_waypoints(_SAMPLE_SPACING_M), key=lambda item: -item.s * item.lane_id):
        starts.setdefault(_key(waypoint), waypoint)
        successors.setdefault(_key(waypoint), [])
    walks = {key: _walk(start) for key, start in starts.items()}
    _close_rings(walks, successors)
    chains = _chains(starts, successors)
    if not chains:
        raise InputError(f'{path} has no driving lanes. Check that its lanes have type="driving".')
    chain_index = {chain[0]: index for index, chain in enumerate(chains)}
    junction_ids = sorted({start.junction_id for start in starts.values() if start.is_junction})
    lights = _landmarks(road_map, _TRAFFIC_LIGHT_TYPE)
    signs = {key: sign for kind, sign in _SIGN_TYPES.items() for key in _landmarks(road_map, kind)}
    records = []
    for chain in chains:
        start, exits = starts[chain[0]], sorted(set(successors[chain[-1]]))
        waypoints = [waypoint for key in chain for waypoint in walks[key]]
        places = np.array([_position(item) for item in waypoints + [starts[key] for key in exits[:1]]])
        if polylines.distances(places)[-1] < _SHORTEST_LANE_M:  # Its points would not show its heading.
            forward = start.transform.get_forward_vector()
            places, waypoints = (
                places[-1] - [(_SHORTEST_LANE_M * forward.x, _SHORTEST_LANE_M * forward.y, 0), (0, 0, 0)],
                [start],
            )
        along_m = polylines.distances(places)
        ahead = [key for following in exits for key in chains[chain_index[following]]] + chain[-1:]
        governed = [] if start.is_junction else [(road, lane) for road, _, lane in ahead]
        light = next((lights[key] for key in governed if key in lights), None)
        heights_m = np.interp(
            np.linspace(0, along_m[-1], int(along_m[-1] / _HEIGHT_SPACING_M) + 2), along_m, places[:, 2]
        )
        records.append(
            LaneRecord(
                points=_outline(places[:, :2]),
                width_m=_width_m([starts[key] for key in chain], waypoints),
                junction=junction_ids.index(start.junction_id) if start.is_junction else -1,
                exits=[chain_index[key] for key in exits],
                light=light and (round(_position(light)[0], 3), round(_position(light)[1], 3)),
                borders=_borders(waypoints, along_m, is_marked),
                heights_m=heights_m.round(1).tolist() if np.abs(heights_m).max() > 0.3 else None,
                is_light_overhead=bool(light and light.z_offset > _HIGHEST_POLE_M),
                sign=next((signs[key] for key in governed if key in signs), NO_SIGN),
                speed_limit_mps=_speed_limit(limits, waypoints[len(waypoints) // 2]),
            )
        )
    for record in records:  # A junction's roads seldom declare a limit.
        for way in (way for way in record.exits if records[way].junction >= 0):
            records[way] = dataclasses.replace(records[way], speed_limit_mps=record.speed_limit_mps)
    extent_m = np.ptp(np.concatenate([record.points for record in records]), axis=0).max()
    if extent_m > _LARGEST_EXTENT_M:
        raise InputError(f"{path} spans {extent_m:.0f} m; the limit is {_LARGEST_EXTENT_M} m. Cut a part out of it.")
    return records


def _number_roads(root: ElementTree.Element) -> None:
    """In place. An id may be any text, but CARLA's parser needs numbers, and none that a road and a junction share."""
    taken = set[str]()
    for tag, keys in (("road", ("incomingRoad", "connectingRoad", "linkedRoad")), ("junction", ("junction",))):
        ids = [item.get("id", "") for item in root.findall(tag)]
        if all(name.isdecimal() for name in ids) and taken.isdisjoint(ids):
            taken.update(ids)
            continue
        free = (number for number in map(str, itertools.count(1)) if number not in taken)
        numbers = dict(zip(ids, free, strict=False))
        taken.update(numbers.values())
        for element in root.iter():
            own_keys = list(keys)
            if element.tag == tag:
                own_keys.append("id")
            if element.get("elementType") == tag:
                own_keys.append("elementId")
            for key in own_keys:
                if element.get(key) in numbers:
                    element.set(key, numbers[element.attrib[key]])


def _refuse_far_places(path: Path, root: ElementTree.Element) -> None:
    """CARLA computes in float32, which would bend a road in UTM coordinates by decimetres."""
    farthest_m = max((abs(float(item.get(key, 0))) for item in root.iter("geometry") for key in "xy"), default=0)
    if farthest_m > _FARTHEST_M:
        raise InputError(
            f"{path} has a road {farthest_m / 1000:,.0f} km from its origin, and the limit is "
            f"{_FARTHEST_M // 1000} km. Export it with the origin inside the map."
        )


def _parse(path: Path) -> tuple[Any, ElementTree.Element]:
    try:
        import carla
    except ImportError:
        raise missing_extra("carla", "Reading an OpenDRIVE file") from None
    try:
        # CARLA's parser can crash the process on broken XML, and reads only UTF-8.
        root = ElementTree.fromstring(path.read_bytes().lstrip())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]  # CARLA's parser knows no namespaces.
        if root.tag != "OpenDRIVE":
            raise ValueError(f"its root element is <{root.tag}>")
        _number_roads(root)
        _refuse_far_places(path, root)
        return carla.Map(path.stem, ElementTree.tostring(root, encoding="unicode")), root
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable OpenDRIVE file ({error}). Export it again.") from None


def _key(waypoint: Any) -> _Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _position(thing: Any) -> tuple[float, float, float]:
    place = thing.transform.location
    return place.x, place.y, place.z


def _walk(start: Any) -> list[Any]:
    """Waypoints from the start of a lane section to near its end."""
    waypoints = [start]
    while True:
        ahead = [other for other in waypoints[-1].next(_SAMPLE_SPACING_M) if _key(other) == _key(start)]
        # A ring road leads back into itself, which shows as a jump in s.
        if not ahead or abs(ahead[0].s - waypoints[-1].s) > 2 * _SAMPLE_SPACING_M:
            return waypoints
        waypoints.append(ahead[0])


def _close_rings(walks: dict[_Key, list[Any]], successors: dict[_Key, list[_Key]]) -> None:
    """The topology gives a section that leads into itself just as it gives a dead end."""
    for key, walk in walks.items():
        if not successors[key] and len(walk) > 20 and math.dist(_position(walk[0]), _position(walk[-1])) < 1.5:
            successors[key].append(key)


def _outline(points: np.ndarray) -> list[tuple[float, float]]:
    # In halves, since OpenCV takes a line that ends where it began for a polygon, and starts it anywhere.
    halves = (
        (points[: len(points) // 2 + 1], points[len(points) // 2 :]) if (points[0] == points[-1]).all() else [points]
    )
    kept = np.concatenate(
        [cv2.approxPolyDP(half.astype(np.float32), _OUTLINE_TOLERANCE_M, closed=False)[:, 0] for half in halves]
    )
    return [(round(float(x), 3), round(float(y), 3)) for x, y in (kept if len(kept) > 1 else points)]


def _width_m(sections: list[Any], waypoints: list[Any]) -> float:
    """A lane that opens or closes counts with its full width."""
    usual_m = float(np.median([start.lane_width for start in sections]))
    return round(usual_m if usual_m > 2.5 else max(item.lane_width for item in waypoints), 2)


def _marking(mark: Any) -> Marking:
    kind, is_yellow = (str(mark.type), str(mark.color) == "Yellow") if mark else ("", False)
    if "Solid" in kind:
        return (
            Marking.SOLID_WHITE if not is_yellow else Marking.SOLID_YELLOW if kind == "Solid" else Marking.DOUBLE_YELLOW
        )
    if "Broken" in kind or kind == "BottsDots":
        return Marking.DASHED_YELLOW if is_yellow else Marking.DASHED_WHITE
    return Marking.NONE


def _shoulder_m(waypoint: Any, beside: str) -> float:
    """The paved width on one side, up to the kerb or the next driving lane."""
    width_m, seen = 0.0, {waypoint.lane_id}
    while (
        (waypoint := getattr(waypoint, beside)()) and str(waypoint.lane_type) in _PAVED and waypoint.lane_id not in seen
    ):
        width_m += waypoint.lane_width
        if waypoint.lane_id * next(iter(seen)) < 0:  # Beyond the centre line, left and right are swapped.
            break
        seen.add(waypoint.lane_id)
    return round(width_m, 1)


def _borders(waypoints: list[Any], along_m: np.ndarray, is_marked: bool) -> list[tuple[float, int, int, float, float]]:
    """As `LaneRecord` has them. A map that declares no marking at all gets dashed lines between its lanes."""
    runs: list[tuple[float, int, int, float, float]] = []
    for waypoint, from_m in list(zip(waypoints, along_m.tolist(), strict=False))[::_SAMPLES_PER_BORDER]:
        left, right = _marking(waypoint.left_lane_marking), _marking(waypoint.right_lane_marking)
        if not is_marked and not waypoint.is_junction:
            left = Marking.DASHED_YELLOW if abs(waypoint.lane_id) == 1 else Marking.DASHED_WHITE
        found = (int(left), int(right), _shoulder_m(waypoint, "get_left_lane"), _shoulder_m(waypoint, "get_right_lane"))
        if not runs or runs[-1][1:] != found:
            runs.append((round(from_m, 1), *found))
    return runs


def _speed_limits(root: ElementTree.Element) -> dict[str, list[tuple[float, float]]]:
    """By road, each s from which a limit holds, and that limit."""
    return {
        road.get("id", ""): sorted(
            (float(kind.get("s", 0)), float(speed.attrib["max"]) * _METRES_PER_SECOND.get(speed.get("unit", ""), 1))
            for kind in road.findall("type")
            for speed in kind.findall("speed")
            if speed.get("max", "")[:1].isdigit()  # It may also be "no limit".
        )
        for road in root.findall("road")
    }


def _speed_limit(limits: dict[str, list[tuple[float, float]]], waypoint: Any) -> float:
    own = limits.get(str(waypoint.road_id), [])
    limit_mps = own[max(bisect.bisect(own, (waypoint.s, math.inf)) - 1, 0)][1] if own else 0
    return round(limit_mps, 2) or USUAL_SPEED_LIMIT_MPS


def _chains(starts: dict[_Key, Any], successors: dict[_Key, list[_Key]]) -> list[list[_Key]]:
    """Runs of lane sections that traffic can neither leave nor join midway."""
    entries = Counter(key for keys in successors.values() for key in set(keys))
    joined = {
        key: keys[0]
        for key, keys in successors.items()
        if len(set(keys)) == 1 and entries[keys[0]] == 1 and starts[key].junction_id == starts[keys[0]].junction_id
    }
    inner = set(joined.values())
    chains, taken = [], set()
    # Inner sections come last: one that is still free by then lies on a closed ring.
    for first in sorted(starts, key=lambda key: (key in inner, key)):
        chain: list[_Key] = []
        key: _Key | None = first
        while key is not None and key not in taken:
            taken.add(key)
            chain.append(key)
            key = joined.get(key)
        if chain:
            chains.append(chain)
    return chains


def _landmarks(road_map: Any, kind: str) -> dict[tuple[int, int], Any]:
    """The signal of this type that governs each (road, lane)."""
    return {
        (landmark.road_id, lane): landmark
        for landmark in road_map.get_all_landmarks_of_type(kind)
        for low, high in landmark.get_lane_validities()
        for lane in range(min(low, high), max(low, high) + 1)
    }
