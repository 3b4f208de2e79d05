"""Opens an OpenDRIVE file with CARLA's parser, and reads from its XML what that parser does not tell."""

import bisect
import itertools
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

from coach_ext.core.errors import InputError, missing_extra
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.roads.map_files import map_bytes

if TYPE_CHECKING:
    import carla

_METRES_PER_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
#: CARLA computes in float32, which would bend a road in UTM coordinates by decimetres.
_FARTHEST_FROM_ORIGIN_M = 50_000
#: A map that spans more is built only round its routes.
_LARGEST_WHOLE_M = 2000
#: CARLA takes an object for a speed sign only if it is named as in "Speed_30". Town06 has other spellings.
_SPEED_SIGN_NAME = re.compile(r"speedlimit(\d+)assembly", re.IGNORECASE)
#: For each kind of element that has an id, the attributes by which other elements refer to it.
_REFERENCES = {"road": ("incomingRoad", "connectingRoad", "linkedRoad"), "junction": ("junction",)}


class _SpeedLimit(NamedTuple):
    #: How far along its road it begins. OpenDRIVE calls this s.
    from_m: float
    limit_mps: float


class MapFile:
    """A parsed OpenDRIVE file. Opening one raises InputError if it cannot be used, or if `carla` is not installed."""

    def __init__(self, path: Path) -> None:
        self.road_map, root = _parse(path)
        #: Whether it declares any painted line at all.
        self.has_markings = any(mark.get("type") != "none" for mark in root.iter("roadMark"))
        #: The latitude and the longitude at which x and y are 0.
        self.origin_deg = _origin_of(root)
        #: By the id of a traffic light, its place in its junction's cycle.
        self.light_phases = _light_phases_of(root)
        self.is_large = _extent_m(root) > _LARGEST_WHOLE_M
        self._section_bounds_m = {road.get("id", ""): _section_bounds_of(road) for road in root.findall("road")}
        self._limits_by_road = {road.get("id", ""): _speed_limits_of(road) for road in root.findall("road")}

    def rest_of_section_m(self, waypoint: "carla.Waypoint") -> float:
        """Return how far a waypoint is from its section's end, along its road's reference line."""
        from_m, to_m = self._section_bounds_m[str(waypoint.road_id)][waypoint.section_id : waypoint.section_id + 2]
        return float(to_m - waypoint.s if waypoint.lane_id < 0 else waypoint.s - from_m)

    def speed_limit_mps(self, waypoint: "carla.Waypoint") -> float:
        """Return the limit at a waypoint. A road's first limit also holds before it begins."""
        limits = self._limits_by_road.get(str(waypoint.road_id))
        if not limits:
            return USUAL_SPEED_LIMIT_MPS
        begun_count = bisect.bisect(limits, _SpeedLimit(waypoint.s, math.inf))
        limit = limits[max(begun_count - 1, 0)]
        return round(limit.limit_mps, 2) or USUAL_SPEED_LIMIT_MPS


def _parse(path: Path) -> tuple["carla.Map", ElementTree.Element]:
    """Return CARLA's map of a file, and the XML from which it was made."""
    try:
        import carla
    except ImportError:
        raise missing_extra("carla", "Reading an OpenDRIVE file") from None
    try:
        # CARLA's parser can crash the process on broken XML, and reads only UTF-8. So Python's goes first.
        root = ElementTree.fromstring(map_bytes(path).lstrip())
        _drop_namespaces(root)
        if root.tag != "OpenDRIVE":
            raise ValueError(f"its root element is <{root.tag}>")
        _make_ids_numbers(root)
        _refuse_far_roads(path, root)
        _make_constant_spirals_arcs(root)
        for item in root.iter("object"):
            item.set("name", _SPEED_SIGN_NAME.sub(r"Speed_\1", item.get("name", "")))
        return carla.Map(path.stem, ElementTree.tostring(root, encoding="unicode")), root
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable OpenDRIVE file ({error}). Export it again.") from None


def _drop_namespaces(root: ElementTree.Element) -> None:
    """Turn each tag of the form {namespace}name into its name, since CARLA's parser knows no namespaces."""
    for element in root.iter():
        _, _, element.tag = element.tag.rpartition("}")


def _make_ids_numbers(root: ElementTree.Element) -> None:
    """Renumber the roads or the junctions where CARLA's parser could not take their ids.

    An id may be any text, but that parser needs numbers, and none that a road and a junction share.
    """
    taken: set[str] = set()
    for tag in _REFERENCES:
        ids = [element.get("id", "") for element in root.findall(tag)]
        if all(name.isdecimal() for name in ids) and taken.isdisjoint(ids):
            taken.update(ids)
            continue
        free_numbers = (str(number) for number in itertools.count(1) if str(number) not in taken)
        new_ids = dict(zip(ids, free_numbers, strict=False))
        taken.update(new_ids.values())
        _replace_ids(root, tag, new_ids)


def _replace_ids(root: ElementTree.Element, tag: str, new_ids: dict[str, str]) -> None:
    """Change the ids of the elements that have this tag, and all references to them. `new_ids` is by the old id."""
    for element in root.iter():
        attributes = list(_REFERENCES[tag])
        if element.tag == tag:
            attributes.append("id")
        if element.get("elementType") == tag:
            attributes.append("elementId")
        for attribute in attributes:
            old_id = element.get(attribute)
            if old_id in new_ids:
                element.set(attribute, new_ids[old_id])


def _refuse_far_roads(path: Path, root: ElementTree.Element) -> None:
    coordinates_m = [float(piece.get(axis, 0)) for piece in root.iter("geometry") for axis in ("x", "y")]
    farthest_m = max(map(abs, coordinates_m), default=0)
    if farthest_m > _FARTHEST_FROM_ORIGIN_M:
        raise InputError(
            f"{path} has a road {farthest_m / 1000:,.0f} km from its origin, and the limit is "
            f"{_FARTHEST_FROM_ORIGIN_M // 1000} km. Export it with the origin inside the map."
        )


def _make_constant_spirals_arcs(root: ElementTree.Element) -> None:
    """CARLA divides by the change of a spiral's curvature, and by an arc's curvature. So neither may be 0."""
    for piece in root.iter("geometry"):
        for shape in piece:
            if shape.tag == "spiral" and float(shape.get("curvStart", 0)) == float(shape.get("curvEnd", 0)):
                shape.tag = "arc"
                shape.set("curvature", shape.get("curvStart", "0"))
            if shape.tag == "arc" and float(shape.get("curvature", 0)) == 0:
                shape.tag = "line"


def _extent_m(root: ElementTree.Element) -> float:
    """Return the longer side of a box round the starts of a map's pieces of road, or their longest length."""
    pieces = [[float(piece.get(name, 0)) for name in ("x", "y", "length")] for piece in root.iter("geometry")]
    x, y, lengths_m = np.array(pieces or [[0.0, 0.0, 0.0]]).T
    return float(max(np.ptp(x), np.ptp(y), lengths_m.max()))


def _section_bounds_of(road: ElementTree.Element) -> list[float]:
    starts_m = sorted(float(section.get("s", 0)) for section in road.iter("laneSection"))
    return [*starts_m, float(road.get("length", 0))]


def _origin_of(root: ElementTree.Element) -> tuple[float, float]:
    projection = root.findtext("header/geoReference") or ""
    numbers = dict(re.findall(r"\+(lat_0|lon_0)=(-?[\d.]+(?:e[-+]?\d+)?)", projection))
    return float(numbers.get("lat_0", 42)), float(numbers.get("lon_0", 2))  # These defaults are CARLA's.


def _light_phases_of(root: ElementTree.Element) -> dict[str, int]:
    """CARLA gives each controller of a junction a turn. A controller may have several lights."""
    phases: dict[str, int] = {}
    for controller in root.findall("controller"):
        sequence = controller.get("sequence", "")
        if sequence.isdecimal():
            phases |= {control.get("signalId", ""): int(sequence) for control in controller.findall("control")}
    return phases


def _speed_limits_of(road: ElementTree.Element) -> list[_SpeedLimit]:
    """Return the limits that a road declares, in their order along it."""
    limits = []
    for road_type in road.findall("type"):
        for speed in road_type.findall("speed"):
            highest = speed.get("max", "")
            if not highest[:1].isdigit():  # It may also be "no limit".
                continue
            unit_mps = _METRES_PER_SECOND.get(speed.get("unit", ""), 1)
            limits.append(_SpeedLimit(float(road_type.get("s", 0)), float(highest) * unit_mps))
    return sorted(limits)
