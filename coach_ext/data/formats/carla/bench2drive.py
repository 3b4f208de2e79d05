"""Reads Bench2Drive's clips. The layout is from its tools/data_collect.py and docs/anno.md."""

import cmath
import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.camera import Camera
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.carla import leaderboard_routes as routes
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, camera_recording, number
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.track import paths_ahead

#: By field: its folder, its field of view, how far forward and to the right it is, and its yaw.
_RIG = {
    driving.CAMERA: ("rgb_front", 70.0, 0.8, 0.0, 0.0),
    "left_camera": ("rgb_front_left", 70.0, 0.27, -0.55, -55.0),
    "right_camera": ("rgb_front_right", 70.0, 0.27, 0.55, 55.0),
    "rear_camera": ("rgb_back", 110.0, -2.0, 0.0, 180.0),
    "rear_left_camera": ("rgb_back_left", 70.0, -0.32, -0.55, -110.0),
    "rear_right_camera": ("rgb_back_right", 70.0, -0.32, 0.55, 110.0),
}
_RECORDS = "anno"
_OTHERS = {driving.TARGET_POINT: driving.TARGET_POINT_SPACE, driving.ROUTE_AHEAD: driving.LABELS[driving.ROUTE_AHEAD]}


def _find(tree: Tree) -> list[Path]:
    return routes.route_folders(tree, _RECORDS, f"camera/{_RIG[driving.CAMERA][0]}")


def _inputs(tree: Tree, paths: list[Path], options: Options) -> Iterator[Path]:
    for folder in (
        clip / name for clip in paths for name in (_RECORDS, *(f"camera/{item[0]}" for item in _RIG.values()))
    ):
        yield from (folder / name for name in tree.names_in(folder))


def _pose(record: dict[str, Any]) -> tuple[complex, float]:
    """That of the car's own box, if it is there. x and y are from a noisy GNSS, and the compass is sometimes NaN."""
    with contextlib.suppress(UnusableError, LookupError, TypeError, AttributeError):
        if (box := record["bounding_boxes"][0])["class"] == "ego_vehicle":
            return complex(routes.points(box, "location")), math.radians(number({"yaw": box["rotation"][2]}, "yaw"))
    place = routes.points({"x, y": [number(record, "x"), number(record, "y")]}, "x, y")
    return complex(place), math.remainder(number(record, "theta") - math.pi / 2, math.tau)


@functools.lru_cache(1)
def _paths(rows: routes.RouteRows, folder: Path) -> dict[int, np.ndarray]:
    """By a record's position in the clip, where the car went next."""
    poses = {}
    for position, name in enumerate(rows.names_in(folder)):
        with contextlib.suppress(UnusableError):
            poses[position] = _pose(read_record(folder / name))
    return dict(zip(poses, paths_ahead(*map(np.array, zip(*poses.values(), strict=True))), strict=True))


def _frame(rows: routes.RouteRows, path: Path, position: int) -> LogRow:
    record, cameras = read_record(path), path.parent.with_name("camera")
    place, yaw = _pose(record)
    target = (complex(number(record, "x_command_far"), number(record, "y_command_far")) - place) * cmath.exp(-1j * yaw)
    return LogRow(
        {
            name: routes.picture(cameras / folder, path)
            for name, (folder, *_) in _RIG.items()
            if (cameras / folder).is_dir() or name == driving.CAMERA
        },
        [number(record, name) for name in driving.ACTION_SPACE.names],
        number(record, "speed"),
        routes.command(record, "command_near"),
        [place.real, place.imag, yaw],
        lambda: {
            driving.TARGET_POINT: [target.real, target.imag],
            driving.ROUTE_AHEAD: _paths(rows, path.parent)[position],
        },
    )


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    notes = [
        routes.COMMAND_NOTE,
        "the path is where the car went next",
        "of the sensors, only the colour cameras are kept",
    ]
    layout = LogFields(driving.ACTION_SPACE, True, notes, simulator="carla09", has_pose=True, others=_OTHERS)
    recording = camera_recording(tree, routes.RouteRows(tree, [clip / _RECORDS for clip in paths], _frame), layout)
    cameras = {
        name: Camera(fov_deg=fov, forward_m=forward, right_m=right, up_m=1.6, pitch_deg=0.0, yaw_deg=yaw)
        for name, (_, fov, forward, right, yaw) in _RIG.items()
        if name in recording.fields
    }
    return dataclasses.replace(recording, cameras=cameras, vehicle=Vehicle(fps=10))


IMPORTER = Importer("Bench2Drive clips", _find, _read, inputs=_inputs)
