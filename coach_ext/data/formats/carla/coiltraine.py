"""Reads the episode folders of CARLA's data collector, which COiLTRAiNE and the CARLA100 dataset use."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from coach_ext.core import driving_spaces as driving
from coach_ext.core.spaces import Space
from coach_ext.data.formats.carla.episode_folders import survey, with_refusals
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, camera_recording, number
from coach_ext.data.formats.common.episode_fields import EpisodeFields
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import COILTRAINE_FORMAT

#: By camera, how the names of its pictures begin.
_PREFIXES = dict(zip((driving.CAMERA, *driving.SIDE_CAMERAS), ("CentralRGB", "LeftRGB", "RightRGB"), strict=True))


def _find(tree: Tree) -> list[Path]:
    return tree.named(r"measurements_[0-9]{1,18}\.json")


def _inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    any_prefix = "|".join(_PREFIXES.values())
    return paths + tree.named(f"({any_prefix})_.*")


def _frame_digits(record_path: Path) -> str:
    """Return the frame's number as the names of its files spell it, with leading zeros."""
    return record_path.stem.rpartition("_")[2]


def _speed(record: Mapping[str, object]) -> float:
    """Return the forward speed in the record's own unit: as it is stated, or else from the velocity and the heading."""
    player = record.get("playerMeasurements")
    if isinstance(player, dict):
        return number(player, "forwardSpeed", default=0)  # Protobuf leaves zeros out.
    if "velocity_x" not in record:
        raise UnusableError("it has neither playerMeasurements nor a velocity")
    pitch = math.radians(number(record, "rotation_pitch"))
    yaw = math.radians(number(record, "rotation_yaw"))
    x, y, z = (number(record, f"velocity_{axis}") for axis in "xyz")
    level_speed = x * math.cos(yaw) + y * math.sin(yaw)
    return math.cos(pitch) * level_speed + z * math.sin(pitch)


def _pose(record: dict[str, Any]) -> list[float] | None:
    """Return the car's x and y, and its yaw in radians, or None if the record lacks them."""
    try:
        transform = record["playerMeasurements"]["transform"]
        x = number(transform["location"], "x", default=0)
        y = number(transform["location"], "y", default=0)
        yaw_deg = number(transform["rotation"], "yaw", default=0)
    except (KeyError, TypeError, AttributeError, UnusableError):
        return None
    return [x, y, math.radians(yaw_deg)]


def _optional_fields(tree: Tree, episode: Path, record: dict[str, Any]) -> list[str]:
    """Return those of the fields that a recording can do without which an episode has, judged by one of its records."""
    fields = [camera for camera in driving.SIDE_CAMERAS if tree.names_in(episode, f"{_PREFIXES[camera]}_.*")]
    if _pose(record):
        fields.append(driving.POSE)
    with contextlib.suppress(UnusableError):
        _speed(record)
        fields.append(driving.MEASUREMENTS)
    return fields


def _pictures(record_path: Path, jpegs: set[Path], left_out: Collection[str]) -> dict[str, Path]:
    """Return a record's picture of each camera that is kept: the JPEG file if there is one, and else the PNG file."""
    digits = _frame_digits(record_path)
    pictures = {}
    for camera, prefix in _PREFIXES.items():
        if camera not in left_out:
            jpeg = record_path.with_name(f"{prefix}_{digits}.jpg")
            pictures[camera] = jpeg if jpeg in jpegs else jpeg.with_suffix(".png")
    return pictures


def _frame(path: Path, speed_factor: float, jpegs: set[Path], shared: EpisodeFields[Path]) -> LogRow:
    record = read_record(path)
    code = number(record, "directions")
    if code not in driving.CARLA_COMMANDS:
        raise UnusableError(f"unknown command code {code:g}")
    if record.keys().isdisjoint(driving.ACTION_SPACE.names):
        raise UnusableError("it has no controls")
    return LogRow(
        pictures=_pictures(path, jpegs, shared.left_out),
        action=[number(record, name, default=0) for name in driving.ACTION_SPACE.names],
        speed_mps=_speed(record) * speed_factor if driving.MEASUREMENTS in shared.kept else 0.0,
        command=driving.CARLA_COMMANDS[int(code)],
        pose=_pose(record),
    )


def _camera_space(name: str, height: int, width: int) -> Space:
    """Return the space of the benchmark's camera, whole or cropped, if it has this size, and else a foreign one."""
    whole = driving.camera_space(name)
    cropped = driving.cropped_camera_space(name, driving.COILTRAINE_ROWS)
    for space in (whole, cropped):
        if space.shape[:2] == (height, width):
            return space
    return driving.foreign_camera_space(height, width)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    speed_factor, speed_note = options.speed_factor("m/s")
    jpegs = set(tree.named(r".*\.jpg"))
    records = defaultdict(list)
    for path in paths:
        records[path.parent].append(path)
    shared = survey(records, records.__getitem__, functools.partial(_optional_fields, tree))
    rows = []
    for position, path in enumerate(paths):
        if path.parent in shared.odd_episodes:
            continue
        # The offset stays the same along frames that are numbered without a gap.
        offset = int(_frame_digits(path)) - position
        episode = f"{tree.name_of(path.parent)}, offset {offset}"
        rows.append(Row(path, "", functools.partial(_frame, path, speed_factor, jpegs, shared), episode))
    size_note = "pictures of 600x800 are the benchmark's cameras', and those of 88x200 their rows 90 to 485"
    layout = LogFields(
        driving.ACTION_SPACE,
        has_speed=driving.MEASUREMENTS in shared.kept,
        notes=[speed_note, size_note, *shared.notes],
        camera=_camera_space,
        simulator="carla08",
        has_pose=driving.POSE in shared.kept,
    )
    return with_refusals(tree, camera_recording(tree, rows, layout), shared.odd_episodes)


IMPORTER = Importer(COILTRAINE_FORMAT, _find, _read, options={"speed_unit"}, inputs=_inputs, revision=2)
