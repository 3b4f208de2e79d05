"""Reads the episode folders of CARLA's data collector, which COiLTRAiNE and the CARLA100 dataset use."""

import contextlib
import functools
import math
from pathlib import Path
from typing import Any

from coach_ext.core import driving_spaces as driving
from coach_ext.core.spaces import Space
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, camera_recording, number
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree

_PREFIXES = dict(zip((driving.CAMERA, *driving.SIDE_CAMERAS), ("CentralRGB", "LeftRGB", "RightRGB"), strict=True))
_SAMPLED_RECORDS = 60


def _find(tree: Tree) -> list[Path]:
    return tree.named(r"measurements_[0-9]{1,18}\.json")


def _inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    return paths + tree.named(f"({'|'.join(_PREFIXES.values())})_.*")


def _speed(record: dict[str, Any]) -> float:
    if isinstance(player := record.get("playerMeasurements"), dict):
        return number(player, "forwardSpeed", 0)  # Protobuf leaves zeros out.
    if "velocity_x" not in record:
        raise UnusableError("it has neither playerMeasurements nor a velocity")
    pitch, yaw = (math.radians(number(record, f"rotation_{axis}")) for axis in ("pitch", "yaw"))
    x, y, z = (number(record, f"velocity_{axis}") for axis in "xyz")
    return math.cos(pitch) * (x * math.cos(yaw) + y * math.sin(yaw)) + z * math.sin(pitch)


def _pose(record: dict[str, Any]) -> list[float] | None:
    try:
        transform = record["playerMeasurements"]["transform"]
        place, turn = transform["location"], transform["rotation"]
        return [number(place, "x", 0), number(place, "y", 0), math.radians(number(turn, "yaw", 0))]
    except (KeyError, TypeError, AttributeError, UnusableError):
        return None


def _has_pose(paths: list[Path]) -> bool:
    """Judged by records from all over the recording."""
    found = []
    for path in paths[:: max(len(paths) // _SAMPLED_RECORDS, 1)]:
        with contextlib.suppress(UnusableError):
            found.append(_pose(read_record(path)))
    return bool(found) and all(found)


def _frame(path: Path, speed_factor: float, files: set[Path]) -> LogRow:
    record, index = read_record(path), path.stem.rpartition("_")[2]
    code = number(record, "directions")
    if code not in driving.CARLA_COMMANDS:
        raise UnusableError(f"unknown command code {code:g}")
    if record.keys().isdisjoint(driving.ACTION_SPACE.names):
        raise UnusableError("it has no controls")
    pictures = {}
    for camera, prefix in _PREFIXES.items():
        png, jpeg = (path.with_name(f"{prefix}_{index}{suffix}") for suffix in (".png", ".jpg"))
        pictures[camera] = jpeg if jpeg in files else png
    action = [number(record, name, 0) for name in driving.ACTION_SPACE.names]
    return LogRow(pictures, action, _speed(record) * speed_factor, driving.CARLA_COMMANDS[int(code)], _pose(record))


def _camera(name: str, height: int, width: int) -> Space:
    whole, cropped = driving.camera_space(name), driving.cropped_camera_space(name, driving.COILTRAINE_ROWS)
    known = [space for space in (whole, cropped) if space.shape[:2] == (height, width)]
    return known[0] if known else driving.foreign_camera_space(height, width)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    factor, note = options.speed_factor("m/s")
    rows, jpegs = [], set(tree.named(r".*\.jpg"))
    for position, path in enumerate(paths):
        # The difference stays the same along frames that are numbered without a gap.
        episode = f"{tree.name_of(path.parent)}, offset {int(path.stem.rpartition('_')[2]) - position}"
        rows.append(Row(path, "", functools.partial(_frame, path, factor, jpegs), episode))
    notes = [note, "pictures of 600x800 are the benchmark's cameras', and those of 88x200 their rows 90 to 485"]
    return camera_recording(
        tree, rows, LogFields(driving.ACTION_SPACE, True, notes, _camera, "carla08", _has_pose(paths))
    )


IMPORTER = Importer("COiLTRAiNE episodes", _find, _read, {"speed_unit"}, _inputs)
