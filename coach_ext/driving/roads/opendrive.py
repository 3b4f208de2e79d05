"""Reads an OpenDRIVE file into lanes, through CARLA's own parser, and opens towns by name or by file."""

import functools
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

from coach_ext.core.errors import InputError, missing_extra
from coach_ext.driving.roads.town import LaneRecord, Town, baked_town

_SAMPLE_SPACING_M = 0.5
_OUTLINE_TOLERANCE_M = 0.004
_TRAFFIC_LIGHT_TYPE = "1000001"
_LARGEST_EXTENT_M = 2000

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
    """The driving lanes, joined into streets, flattened to the plane."""
    road_map = _parse(path)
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
    chains = _chains(starts, successors)
    if not chains:
        raise InputError(f'{path} has no driving lanes. Check that its lanes have type="driving".')
    chain_index = {chain[0]: index for index, chain in enumerate(chains)}
    junction_ids = sorted({start.junction_id for start in starts.values() if start.is_junction})
    lights = _lights(road_map)
    records = []
    for chain in chains:
        start, exits = starts[chain[0]], sorted(set(successors[chain[-1]]))
        points = [point for key in chain for point in _walk(starts[key])]
        points += [_position(starts[key]) for key in exits[:1]]
        governed = [key for following in exits for key in chains[chain_index[following]]] + chain[-1:]
        light = next((lights[road, lane] for road, _, lane in governed if (road, lane) in lights), None)
        outline = cv2.approxPolyDP(np.array(points, np.float32), _OUTLINE_TOLERANCE_M, closed=False)[:, 0]
        records.append(
            LaneRecord(
                points=[(round(float(x), 3), round(float(y), 3)) for x, y in (outline if len(outline) > 1 else points)],
                width_m=round(float(np.median([starts[key].lane_width for key in chain])), 2),
                junction=junction_ids.index(start.junction_id) if start.is_junction else -1,
                exits=[chain_index[key] for key in exits],
                light=None if start.is_junction else light,
            )
        )
    extent_m = np.ptp(np.concatenate([record.points for record in records]), axis=0).max()
    if extent_m > _LARGEST_EXTENT_M:
        raise InputError(f"{path} spans {extent_m:.0f} m; the limit is {_LARGEST_EXTENT_M} m. Cut a part out of it.")
    return records


def _parse(path: Path) -> Any:
    try:
        import carla
    except ImportError:
        raise missing_extra("carla", "Reading an OpenDRIVE file") from None
    try:
        # CARLA's parser can crash the process on broken XML, and reads only UTF-8.
        root = ElementTree.fromstring(path.read_bytes().lstrip())
        if root.tag != "OpenDRIVE":
            raise ValueError(f"its root element is <{root.tag}>")
        return carla.Map(path.stem, ElementTree.tostring(root, encoding="unicode"))
    except (ElementTree.ParseError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable OpenDRIVE file ({error}). Export it again.") from None


def _key(waypoint: Any) -> _Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _position(thing: Any) -> tuple[float, float]:
    return thing.transform.location.x, thing.transform.location.y


def _walk(start: Any) -> list[tuple[float, float]]:
    """Points from the start of a lane section to near its end."""
    points, waypoint = [_position(start)], start
    while True:
        ahead = [other for other in waypoint.next(_SAMPLE_SPACING_M) if _key(other) == _key(start)]
        # A ring road leads back into itself, which shows as a jump in s.
        if not ahead or abs(ahead[0].s - waypoint.s) > 2 * _SAMPLE_SPACING_M:
            return points
        waypoint = ahead[0]
        points.append(_position(waypoint))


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


def _lights(road_map: Any) -> dict[tuple[int, int], tuple[float, float]]:
    """The position of the light that governs each (road, lane)."""
    return {
        (landmark.road_id, lane): (round(_position(landmark)[0], 3), round(_position(landmark)[1], 3))
        for landmark in road_map.get_all_landmarks_of_type(_TRAFFIC_LIGHT_TYPE)
        for low, high in landmark.get_lane_validities()
        for lane in range(min(low, high), max(low, high) + 1)
    }
