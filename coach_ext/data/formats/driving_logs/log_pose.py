"""Finds the car's place and heading among a driving log's columns, and their units."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.data.formats.driving_logs.log_table import Log, names_picture

_DEGREE = math.pi / 180
_METRES_PER_UNIT = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048}
_RADIANS_PER_UNIT = {"rad": 1.0, "radians": 1.0, "deg": _DEGREE, "degrees": _DEGREE}

# The pieces of headers such as ego_pos_x_m or heading_deg.
_OWNER = "((ego|car|vehicle|player|world|global)_)?"
_PLACE = "(pos|position|loc|location|pose)"
_TURN = "(rot|rotation|pose)"
_LENGTH_UNIT = "|".join(_METRES_PER_UNIT)
_ANGLE_UNIT = "|".join(_RADIANS_PER_UNIT)
_HEADERS = {
    "x": f"{_OWNER}({_PLACE}_?)?x(_?{_PLACE})?(_({_LENGTH_UNIT}))?",
    "y": f"{_OWNER}({_PLACE}_?)?y(_?{_PLACE})?(_({_LENGTH_UNIT}))?",
    "yaw": f"{_OWNER}({_TURN}_?)?(yaw|heading|theta)(_angle)?(_?({_ANGLE_UNIT}))?",
}
#: The roles by which --columns names the pose.
_POSE_ROLES = ("x", "y", "yaw", "yaw_deg")
#: No map is so large, and float32 overflows not far beyond.
_LARGEST_VALUE = 1e9
#: A full turn, with room for rounding. A yaw beyond it is in degrees.
_LARGEST_YAW_RAD = math.tau + 0.01


class Poses(NamedTuple):
    """The car's poses in a log, and notes on how they were read or why there are none."""

    #: The indices of the columns of x, y and yaw. Empty if the log has no pose.
    columns: list[int]
    #: In metres and radians, for the lines that have all three.
    by_line: dict[int, list[float]]
    notes: list[str]


def _candidate_columns(log: Log) -> dict[str, list[int]]:
    """Return the columns that may hold each of x, y and yaw: the one that the user names, or else those so headed."""
    named = {role.removesuffix("_deg"): index for role, index in log.role_columns.items() if role in _POSE_ROLES}
    taken = log.role_columns.values()
    free_titles = {index: tables.plain_name(cell) for index, cell in enumerate(log.header) if index not in taken}
    candidates = {}
    for role, pattern in _HEADERS.items():
        if role in named:
            candidates[role] = [named[role]]
        else:
            candidates[role] = [index for index, title in free_titles.items() if re.fullmatch(pattern, title)]
    return candidates


def _value(log: Log, cells: list[str], index: int) -> float:
    """Return the number in a row's cell, or NaN if there is none."""
    try:
        return tables.parse_number(cells[index], log.decimal_comma)
    except (ValueError, IndexError):
        return math.nan


def _recorded_poses(log: Log, columns: list[int]) -> tuple[dict[int, list[float]], list[int]]:
    """Return by line the frames' poses in the log's own units, and the lines of the frames that have none."""
    poses = {}
    lines_without = []
    for line, cells in log.flawless_rows().items():
        if not names_picture(cells):
            continue
        pose = [_value(log, cells, index) for index in columns]
        if all(abs(value) < _LARGEST_VALUE for value in pose):
            poses[line] = pose
        else:
            lines_without.append(line)
    return poses, lines_without


def _stated_factor(log: Log, index: int, factors: Mapping[str, float]) -> float | None:
    """Return the factor of the unit that a column's header ends in, or None if it ends in none of `factors`."""
    if not log.header:
        return None
    title = tables.plain_name(log.header[index].replace("\N{DEGREE SIGN}", " deg"))
    for unit, factor in factors.items():
        if re.search(f"(_|yaw|heading){unit}$", title):
            return factor
    return None


def _yaw_factor(log: Log, index: int, yaws: Iterable[float]) -> tuple[float, str]:
    """Return the factor that turns the recorded yaw into radians, and the words that say so in a note."""
    factor = _DEGREE if "yaw_deg" in log.role_columns else _stated_factor(log, index, _RADIANS_PER_UNIT)
    remedy = ""
    if factor is None:
        factor = _DEGREE if any(abs(yaw) > _LARGEST_YAW_RAD for yaw in yaws) else 1.0
        remedy = " (if not, end its header in _deg or _rad)"
    unit = "degrees, stored as radians" if factor == _DEGREE else "radians"
    return factor, f"yaw in {unit}{remedy}"


def _converted(log: Log, columns: list[int], recorded: Mapping[int, list[float]]) -> Poses:
    """Return the recorded poses in metres and radians."""
    x_column, y_column, yaw_column = columns
    x_factor = _stated_factor(log, x_column, _METRES_PER_UNIT) or 1.0
    y_factor = _stated_factor(log, y_column, _METRES_PER_UNIT) or 1.0
    yaw_factor, yaw_note = _yaw_factor(log, yaw_column, (yaw for _, _, yaw in recorded.values()))
    by_line = {line: [x * x_factor, y * y_factor, yaw * yaw_factor] for line, (x, y, yaw) in recorded.items()}
    note = f"the pose is columns {x_column + 1}, {y_column + 1}, {yaw_column + 1}, with {yaw_note}"
    return Poses(columns, by_line, [note])


def read_poses(log: Log) -> Poses:
    """Return a log's poses.

    Columns that the user has not named cost no frame: unless every row has its pose in them, no pose is kept.
    """
    if "yaw" in log.role_columns and "yaw_deg" in log.role_columns:
        raise InputError("--columns names both yaw and yaw_deg. Keep one.")
    is_named = any(role in log.role_columns for role in _POSE_ROLES)
    candidates = _candidate_columns(log)
    unclear = [role for role, indices in candidates.items() if len(indices) != 1]
    if unclear:
        cause = f"it is not clear which columns hold {' and '.join(unclear)}"
        if is_named:
            raise InputError(f"{log.path}: a pose needs x, y and yaw, and {cause}. Name them with --columns.")
        notes = [f"no pose is kept, as {cause} (see --columns)"] if any(candidates.values()) else []
        return Poses([], {}, notes)
    columns = [indices[0] for indices in candidates.values()]
    recorded, lines_without = _recorded_poses(log, columns)
    if lines_without and not is_named:
        remedy = "to skip such rows instead, name x, y and yaw with --columns"
        return Poses([], {}, [f"no pose is kept, as line {lines_without[0]} has no plain numbers for it ({remedy})"])
    return _converted(log, columns, recorded)
