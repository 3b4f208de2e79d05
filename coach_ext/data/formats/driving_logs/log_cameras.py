"""Joins the rows of a driving log in which several cameras take turns, with a row for each picture."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.common.recording import FlagNeededError
from coach_ext.data.formats.driving_logs.log_columns import (
    NO_COLUMN,
    SIDE_PICTURE_ROLES,
    cell_at,
    column_name,
    index_of,
    path_end,
    view_in,
)
from coach_ext.data.formats.driving_logs.log_table import Log
from coach_ext.data.formats.driving_logs.log_times import stamps_of

_CAMERA_HEADER = re.compile(r"(cam|camera|sensor)(_?(id|name|index|idx|position|pos|type))?|frame_id|view|topic")
_MOST_CAMERAS = 8
#: Where cameras take turns, the rarest has at least this share of the commonest one's rows.
_LEAST_ROW_SHARE = 0.7
#: Where cameras take turns, at least this share of the rows has another camera than the row before.
_LEAST_CHANGE_SHARE = 0.9
_NO_PARTNER = -1


class _CameraColumn(NamedTuple):
    """The column that tells the cameras apart."""

    column: int
    #: The camera's name for each row with a picture.
    names: list[str]


def _takes_turns(views: list[str | None]) -> bool:
    """Return whether the rows' views alternate as cameras do.

    The words left and right do not alternate so where they stand for the steering.
    """
    counts = Counter(views)
    if "image" not in counts or None in counts:
        return False
    rarest = min(counts.values())
    is_even = rarest >= 2 and rarest >= _LEAST_ROW_SHARE * max(counts.values())
    changes = sum(before != after for before, after in itertools.pairwise(views))
    return is_even and changes >= _LEAST_CHANGE_SHARE * (len(views) - 1)


def _names_cameras(title: str, values: list[str]) -> bool:
    """Return whether a column holds the names of several cameras, judged by its plain header and its values."""
    distinct = set(values)
    if not 1 < len(distinct) <= _MOST_CAMERAS or any(map(is_picture_path, distinct)):
        return False
    # In ROS, frame_id names a sensor. Elsewhere it numbers the frames.
    numbers_frames = title == "frame_id" and all(value.isdecimal() for value in distinct)
    if _CAMERA_HEADER.fullmatch(title) and not numbers_frames:
        has_repeats = len(distinct) < len(values)
        if has_repeats or any(map(view_in, distinct)):
            return True
    return _takes_turns([view_in(value) for value in values])


def _camera_column(log: Log, rows: Mapping[int, list[str]], named_column: str) -> _CameraColumn | None:
    """Return the column that the user names, or else one that names cameras, which may be that of the pictures."""
    if named_column:
        index = index_of(log.path, log.header, named_column)
        return _CameraColumn(index, [cell_at(cells, index) for cells in rows.values()])
    for index, title in log.free_columns(rows).items():
        values = [cells[index] for cells in rows.values()]
        if _names_cameras(title, values):
            return _CameraColumn(index, values)
    image_column = log.role_columns["image"]
    views = [view_in(path_end(cells[image_column])) for cells in rows.values()]
    if not _takes_turns(views):
        return None
    return _CameraColumn(image_column, ["centre" if view == "image" else str(view) for view in views])


def _forward_camera(log: Log, cameras: _CameraColumn, named_camera: str, columns: Mapping[str, str]) -> str:
    """Return the camera that looks forward: the one that the user names, or else the only one whose name says so."""
    names = list(dict.fromkeys(cameras.names))
    if named_camera:
        if named_camera not in names:
            raise InputError(f"{log.path}: {unknown_name('camera', named_camera, names)}")
        return named_camera
    candidates = [name for name in names if view_in(name) == "image"]
    if len(candidates) == 1:
        return candidates[0]
    column = column_name(log.header, cameras.column)
    guess = candidates[0] if candidates else names[0]
    raise FlagNeededError(
        f"{log.path}: the column {column} names several cameras "
        f"({', '.join(names)[:200]}), and it is not clear which looks forward.",
        columns={**columns, "camera": f"{column}:{guess}"},
    )


def _side_cameras(log: Log, names: list[str]) -> dict[str, str]:
    """Return by role the one camera among `names` that has it, for each side that has no column of its own."""
    sides = {}
    for role in SIDE_PICTURE_ROLES:
        candidates = [name for name in names if view_in(name) == role]
        if len(candidates) == 1 and role not in log.role_columns:
            sides[role] = candidates[0]
    return sides


def _moments(log: Log, lines_by_camera: Mapping[str, list[int]]) -> dict[str, np.ndarray]:
    """Return when each camera took its pictures: their times if all are known and rise, and else their lines."""
    time_by_line = {line: stamp.value for line, stamp in stamps_of(log).items() if stamp}
    moments = {}
    for camera, lines in lines_by_camera.items():
        moments[camera] = np.array([time_by_line.get(line, np.nan) for line in lines])
    # NaN fails the comparison, even as a camera's only time.
    all_rise = all((np.diff(times, prepend=-np.inf) > 0).all() for times in moments.values())
    if all_rise:
        return moments
    return {camera: np.array(lines) for camera, lines in lines_by_camera.items()}


def _partners(forward: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return for each of the forward camera's moments the index of the side camera's that belongs to it.

    That is the nearest once both cameras begin together, or _NO_PARTNER if it is more than half a usual step away.
    """
    if len(forward) == len(side):
        return np.arange(len(forward))
    side = side - (side[0] - forward[0])
    nearest = np.rint(np.interp(forward, side, np.arange(len(side)))).astype(int)
    usual_step = np.median(np.diff(forward)) if len(forward) > 1 else 1
    is_near = np.abs(side[nearest] - forward) <= usual_step / 2
    return np.where(is_near, nearest, _NO_PARTNER)


def _joined(log: Log, lines_by_camera: Mapping[str, list[int]], forward: str, sides: Mapping[str, str]) -> Log:
    """Return the log with the forward camera's rows and the flawed ones, and a further column for each side camera."""
    rows = log.rows_with_picture()
    width = max(map(len, rows.values()))
    joined_rows = {}
    for line in lines_by_camera[forward]:
        padding = [""] * (width - len(rows[line]))
        joined_rows[line] = rows[line] + padding

    moments = _moments(log, lines_by_camera)
    role_columns = dict(log.role_columns)
    for index, (role, camera) in enumerate(sides.items(), start=width):
        role_columns[role] = index
        pictures = [rows[line][role_columns["image"]] for line in lines_by_camera[camera]]
        partners = _partners(moments[forward], moments[camera])
        for cells, partner in zip(joined_rows.values(), partners, strict=True):
            cells.append("" if partner == _NO_PARTNER else pictures[partner])

    kept_rows = []
    for line, cells in log.rows:
        if line in joined_rows:
            kept_rows.append((line, joined_rows[line]))
        elif line in log.flaws:
            kept_rows.append((line, cells))
    return dataclasses.replace(log, rows=kept_rows, role_columns=role_columns)


def with_cameras_joined(log: Log, columns: Mapping[str, str]) -> Log:
    """Return the log with one row for each forward picture, which also has the nearest pictures of the side cameras.

    A log whose cameras do not take turns is returned as it is. `columns` may give the camera as "COLUMN:FORWARD".
    """
    named_column, _, named_camera = columns.get("camera", "").partition(":")
    if log.is_udacity or named_column.lower() == NO_COLUMN:
        return log
    rows = log.rows_with_picture()
    cameras = _camera_column(log, rows, named_column)
    if cameras is None:
        return log
    lines_by_camera: dict[str, list[int]] = {}
    for line, name in zip(rows, cameras.names, strict=True):
        lines_by_camera.setdefault(name, []).append(line)
    forward = _forward_camera(log, cameras, named_camera, columns)
    others = [name for name in lines_by_camera if name != forward]
    sides = _side_cameras(log, others)

    note = f"the cameras in column {cameras.column + 1} take turns, and each row of {forward} is a frame"
    unused = [name for name in others if name not in sides.values()]
    if unused:
        note += f" (without {', '.join(unused)})"
    return dataclasses.replace(_joined(log, lines_by_camera, forward, sides), notes=[note])
