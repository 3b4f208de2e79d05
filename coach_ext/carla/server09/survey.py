"""What the server must know of a whole map: its lanes' heights, its spawn points, and its signals with their triggers.

It is read with CARLA's own parser, so that it agrees with what the client finds in the same map, and is kept on disk.
"""

import hashlib
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.core.user_state import cache_folder, cached_bytes
from coach_ext.driving.roads.opendrive_file import MapFile
from coach_ext.driving.roads.opendrive_signals import limit_kmh
from coach_ext.driving.world import BOX_FIELDS

if TYPE_CHECKING:
    import carla

LIGHT, STOP, YIELD, SPEED = range(4)
#: By OpenDRIVE's code for a type of signal.
_KINDS = {"1000001": LIGHT, "206": STOP, "205": YIELD, "274": SPEED}
#: A light or a sign, at its pole. Lights with the same `junction` take turns, in the order of their `turn`.
SIGNAL = np.dtype(
    [("sign_id", "S31"), ("kind", "i8"), ("x", "f8"), ("y", "f8"), ("junction", "i8"), ("turn", "i8"), ("kmh", "f8")]
)
#: The box by which a signal, given by its index, acts on one lane.
LANE_BOX = np.dtype([*BOX_FIELDS, ("z", "f8"), ("signal", "i8")])

_POINT_SPACING_M = 2.0
_SPAWN_SPACING_M = 24.0
#: As in CARLA, the middle of a light's or a sign's box is this far before the line, and its length is the same.
_BOX_M = 3.0
#: A light that its map gives no turn gets one of its own, after those of the map.
_OWN_TURNS_FROM = 1_000_000


class Survey(NamedTuple):
    #: (n, 5) of x, y, z, yaw and pitch, along all lanes.
    lane_points: np.ndarray
    #: The same, for places on streets where a car has room.
    spawn_points: np.ndarray
    signals: np.ndarray
    boxes: np.ndarray
    #: The latitude and the longitude at which x and y are 0.
    origin_deg: np.ndarray


def cache_of(map_file: Path) -> Path:
    """Return the folder for what the server makes of a map. A change of the code that makes it gives another."""
    digest = hashlib.sha256(map_file.read_bytes())
    for name in ("survey.py", "navigation.py"):
        digest.update(Path(__file__).with_name(name).read_bytes())
    return cache_folder() / "server" / digest.hexdigest()[:24]


def survey_of(map_file: Path) -> Survey:
    """Raises InputError if the map cannot be read."""

    def make() -> bytes:
        stored = io.BytesIO()
        np.savez(stored, **_surveyed(MapFile(map_file))._asdict())
        return stored.getvalue()

    def decode(stored: bytes) -> Survey:
        with np.load(io.BytesIO(stored)) as arrays:
            return Survey(**arrays)

    return cached_bytes(cache_of(map_file) / "survey.npz", make, decode)


def _poses_of(waypoints: Sequence["carla.Waypoint"]) -> np.ndarray:
    poses = np.empty((len(waypoints), 5))
    for row, waypoint in enumerate(waypoints):
        transform = waypoint.transform
        location = transform.location
        rotation = transform.rotation
        poses[row] = location.x, location.y, location.z, rotation.yaw, rotation.pitch
    poses[:, 3:] = np.radians((poses[:, 3:] + 180) % 360 - 180)
    return poses


def _spawn_points(road_map: "carla.Map") -> np.ndarray:
    """Each lane's first waypoint is left out, since it would be too near to the last of the lane before."""
    waypoints = road_map.generate_waypoints(_SPAWN_SPACING_M / 2)
    on_streets = [point for point in waypoints if not point.is_junction and round(2 * point.s / _SPAWN_SPACING_M) % 2]
    return _poses_of(on_streets)


def _governed(road_map: "carla.Map", references: Sequence["carla.Landmark"]) -> list["carla.Waypoint"]:
    """Return a waypoint on each driving lane for which a signal holds, where it holds."""
    import carla

    waypoints = []
    for reference in references:
        for bounds in reference.get_lane_validities():
            lanes = [lane for lane in range(min(bounds), max(bounds) + 1) if lane]
            waypoints += [road_map.get_waypoint_xodr(reference.road_id, lane, reference.s) for lane in lanes]
    return [point for point in waypoints if point and point.lane_type == carla.LaneType.Driving]


def _before_line(waypoint: "carla.Waypoint") -> tuple["carla.Waypoint", int]:
    """Return where the box of a light or a sign lies, and the id of the junction that follows, or -1."""
    step_m = 0.25
    junction = waypoint.junction_id if waypoint.is_junction else -1
    for _ in range(1000):
        before = waypoint.previous(step_m) if waypoint.is_junction else []
        if not before:
            break
        waypoint = before[0]
    for ahead_m in range(1, 30):
        beyond = waypoint.next(ahead_m) if junction < 0 else []
        if beyond and beyond[0].is_junction:
            junction = beyond[0].junction_id
    return (waypoint.previous(_BOX_M) or [waypoint])[0], junction


def _lane_box(waypoint: "carla.Waypoint", signal: int) -> tuple[float, ...]:
    x, y, z, yaw, _ = _poses_of([waypoint])[0]
    return x, y, yaw, _BOX_M / 2, waypoint.lane_width / 4, z, signal


def _surveyed(file: MapFile) -> Survey:
    road_map = file.road_map
    by_id = defaultdict(list)
    for reference in road_map.get_all_landmarks():
        if reference.type in _KINDS:
            by_id[reference.id].append(reference)

    signals: list[tuple[object, ...]] = []
    boxes = []
    for sign_id, references in sorted(by_id.items()):
        first = references[0]
        kind = _KINDS[first.type]
        waypoints = _governed(road_map, references)
        junction = -1
        if not waypoints or (kind == SPEED and not 0 < first.value < math.inf):
            continue
        if kind != SPEED:
            lines = [_before_line(waypoint) for waypoint in waypoints]
            junction = max(junction for _, junction in lines)
            waypoints = [waypoint for waypoint, _ in lines]
        by_lane = {(waypoint.road_id, waypoint.lane_id): waypoint for waypoint in waypoints}
        boxes += [_lane_box(waypoint, len(signals)) for waypoint in by_lane.values()]
        pole = first.transform.location
        turn = file.light_phases.get(sign_id, _OWN_TURNS_FROM + len(signals))
        signals.append((sign_id.encode(), kind, pole.x, pole.y, junction, turn, limit_kmh(first)))
    return Survey(
        lane_points=_poses_of(road_map.generate_waypoints(_POINT_SPACING_M)),
        spawn_points=_spawn_points(road_map),
        signals=np.array(signals, SIGNAL),
        boxes=np.array(boxes, LANE_BOX),
        origin_deg=np.array(file.origin_deg),
    )
