"""Reads Bench2Drive's clips. The layout is from its tools/data_collect.py and docs/anno.md."""

import cmath
import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core import driving_spaces as driving
from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.carla import leaderboard_routes as routes
from coach_ext.data.formats.carla.episode_folders import survey, with_refusals
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, camera_recording, number
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import BENCH2DRIVE_FORMAT
from coach_ext.data.track import paths_ahead


class _Mount(NamedTuple):
    """One of the six cameras: the folder of its pictures, and what sets it apart from the others."""

    folder: str
    fov_deg: float
    forward_m: float
    right_m: float
    yaw_deg: float

    def camera(self) -> Camera:
        return Camera(
            fov_deg=self.fov_deg,
            forward_m=self.forward_m,
            right_m=self.right_m,
            up_m=1.6,
            pitch_deg=0.0,
            yaw_deg=self.yaw_deg,
        )


_RIG = {
    driving.CAMERA: _Mount("rgb_front", fov_deg=70.0, forward_m=0.8, right_m=0.0, yaw_deg=0.0),
    "left_camera": _Mount("rgb_front_left", fov_deg=70.0, forward_m=0.27, right_m=-0.55, yaw_deg=-55.0),
    "right_camera": _Mount("rgb_front_right", fov_deg=70.0, forward_m=0.27, right_m=0.55, yaw_deg=55.0),
    "rear_camera": _Mount("rgb_back", fov_deg=110.0, forward_m=-2.0, right_m=0.0, yaw_deg=180.0),
    "rear_left_camera": _Mount("rgb_back_left", fov_deg=70.0, forward_m=-0.32, right_m=-0.55, yaw_deg=-110.0),
    "rear_right_camera": _Mount("rgb_back_right", fov_deg=70.0, forward_m=-0.32, right_m=0.55, yaw_deg=110.0),
}
_RECORDS = "anno"
#: `command_near` is that of the dense plan's first point beyond 4 m, as in the planner of Bench2Drive's own agents.
_TIMING = CommandTiming("route", turn_notice_m=4.0, change_notice_m=4.0, release_m=4.0)
_OTHER_FIELDS = {
    driving.TARGET_POINT: driving.TARGET_POINT_SPACE,
    driving.ROUTE_AHEAD: driving.LABELS[driving.ROUTE_AHEAD],
}


def _find(tree: Tree) -> list[Path]:
    return routes.route_folders(tree, _RECORDS, f"camera/{_RIG[driving.CAMERA].folder}")


def _inputs(tree: Tree, paths: list[Path], options: Options) -> Iterator[Path]:
    for clip in paths:
        camera_folders = [clip / "camera" / mount.folder for mount in _RIG.values()]
        for folder in (clip / _RECORDS, *camera_folders):
            yield from (folder / name for name in tree.names_in(folder))


def _pose(record: dict[str, Any]) -> tuple[complex, float]:
    """Return the car's place as x + iy in metres, and its yaw in radians.

    The car's own bounding box is preferred, since x and y are from a noisy GNSS, and the compass is sometimes NaN.
    """
    with contextlib.suppress(UnusableError, LookupError, TypeError, AttributeError):
        box = record["bounding_boxes"][0]
        if box["class"] == "ego_vehicle":
            place = complex(routes.points(box, "location"))
            yaw_deg = number({"yaw": box["rotation"][2]}, "yaw")
            return place, math.radians(yaw_deg)
    gnss = {"x, y": [number(record, "x"), number(record, "y")]}
    place = complex(routes.points(gnss, "x, y"))
    compass = number(record, "theta")
    return place, math.remainder(compass - math.pi / 2, math.tau)


@functools.lru_cache(1)
def _driven_paths(rows: routes.RouteRows, folder: Path) -> dict[int, np.ndarray]:
    """Return where the car went next from each readable record of a clip, by the record's position in the clip."""
    poses = {}
    for position, name in enumerate(rows.names_in(folder)):
        with contextlib.suppress(UnusableError):
            poses[position] = _pose(read_record(folder / name))
    places = np.array([place for place, _ in poses.values()])
    yaws = np.array([yaw for _, yaw in poses.values()])
    return dict(zip(poses, paths_ahead(places, yaws), strict=True))


def _target_point(record: dict[str, Any]) -> list[float]:
    """Return the far target, in metres ahead of the car and to its right."""
    place, yaw = _pose(record)
    target_on_map = complex(number(record, "x_command_far"), number(record, "y_command_far"))
    target_from_car = (target_on_map - place) * cmath.exp(-1j * yaw)
    return [target_from_car.real, target_from_car.imag]


def _optional_fields(tree: Tree, clip: Path, record: dict[str, Any]) -> list[str]:
    """Return those of the fields that a recording can do without which a clip has, judged by one of its records."""
    cameras = [name for name, mount in _RIG.items() if tree.names_in(clip / "camera" / mount.folder)]
    fields = [name for name in cameras if name != driving.CAMERA]
    if "speed" in record:
        fields.append(driving.MEASUREMENTS)
    with contextlib.suppress(UnusableError):
        _pose(record)
        fields += [driving.POSE, driving.ROUTE_AHEAD]
        _target_point(record)
        fields.append(driving.TARGET_POINT)
    return fields


def _pictures(record_path: Path, fields: Collection[str]) -> dict[str, Path]:
    """Return a record's picture of the forward camera, and of each other camera that is among `fields`."""
    pictures = {}
    for name, mount in _RIG.items():
        if name in fields or name == driving.CAMERA:
            pictures[name] = routes.picture(record_path.parent.with_name("camera") / mount.folder, record_path)
    return pictures


def _has_successor(numbers: np.ndarray) -> np.ndarray:
    return np.isin(numbers + 1, numbers)


def _action(rows: routes.RouteRows, path: Path, position: int) -> list[float]:
    """Return the controls that the expert chose in a frame.

    A record holds the controls that led to its frame, so those that answer it are in the next record.
    """
    next_name = rows.names_in(path.parent)[position + 1]
    try:
        next_record = rows.record(path.with_name(next_name))
        return [number(next_record, name) for name in driving.ACTION_SPACE.names]
    except UnusableError as error:
        raise UnusableError(f"its action is in {next_name}: {error}") from None


def _frame(fields: Collection[str], rows: routes.RouteRows, path: Path, position: int) -> LogRow:
    record = rows.record(path)
    pose = None
    if driving.POSE in fields:
        place, yaw = _pose(record)
        pose = [place.real, place.imag, yaw]

    def others() -> dict[str, ArrayLike]:
        values: dict[str, ArrayLike] = {}
        if driving.TARGET_POINT in fields:
            values[driving.TARGET_POINT] = _target_point(record)
        if driving.ROUTE_AHEAD in fields:
            values[driving.ROUTE_AHEAD] = _driven_paths(rows, path.parent)[position]
        return values

    return LogRow(
        pictures=_pictures(path, fields),
        action=_action(rows, path, position),
        speed_mps=number(record, "speed") if driving.MEASUREMENTS in fields else 0.0,
        command=routes.command(record, "command_near"),
        pose=pose,
        others=others,
    )


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    def records_of(clip: Path) -> list[Path]:
        return [clip / _RECORDS / name for name in routes.record_names(tree, clip / _RECORDS)]

    shared = survey(paths, records_of, functools.partial(_optional_fields, tree))
    notes = [
        "a frame's action is in the next record, so each clip's last frame is left out",
        "the path is where the car went next",
        "of the sensors, only the colour cameras are kept",
    ]
    layout = LogFields(
        driving.ACTION_SPACE,
        has_speed=driving.MEASUREMENTS in shared.kept,
        notes=notes + shared.notes,
        simulator="carla09",
        has_pose=driving.POSE in shared.kept,
        others={name: space for name, space in _OTHER_FIELDS.items() if name in shared.kept},
        commands=driving.ALL_COMMANDS_SPACE,
    )
    folders = [clip / _RECORDS for clip in paths if clip not in shared.odd_episodes]
    rows = routes.RouteRows(tree, folders, functools.partial(_frame, shared.kept), choose=_has_successor)
    if not rows:
        raise InputError(
            f"{tree.root} has no two records whose numbers follow one another, and a frame's action is in the next "
            "record. Give clips that have not been thinned out."
        )
    recording = with_refusals(tree, camera_recording(tree, rows, layout), shared.odd_episodes)
    cameras = {name: mount.camera() for name, mount in _RIG.items() if name in recording.fields}
    return dataclasses.replace(recording, cameras=cameras, vehicle=Vehicle(fps=10), command_timing=_TIMING)


IMPORTER = Importer(BENCH2DRIVE_FORMAT, _find, _read, inputs=_inputs, revision=2)
