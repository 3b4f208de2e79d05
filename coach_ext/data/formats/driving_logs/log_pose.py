"""Finds the car's place and heading among a driving log's columns, and their units."""

import math
import re
from typing import NamedTuple

from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.driving_logs.log_table import Log

_OWNER = "((ego|car|vehicle|player|world|global)_)?"
_PLACE, _TURN = "(pos|position|loc|location|pose)", "(rot|rotation|pose)"
_LENGTH_UNITS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048}
_DEGREE = math.pi / 180
_ANGLE_UNITS = {"rad": 1.0, "radians": 1.0, "deg": _DEGREE, "degrees": _DEGREE}
_HEADERS = {
    **{axis: f"{_OWNER}({_PLACE}_?)?{axis}(_?{_PLACE})?(_({'|'.join(_LENGTH_UNITS)}))?" for axis in "xy"},
    "yaw": f"{_OWNER}({_TURN}_?)?(yaw|heading|theta)(_angle)?(_?({'|'.join(_ANGLE_UNITS)}))?",
}
#: No map is so large, and float32 overflows not far beyond.
_LARGEST = 1e9


class Poses(NamedTuple):
    #: The indices of the cells of x, y and yaw. Empty if the log has no pose.
    places: list[int]
    #: In metres and radians, for the lines that have all three.
    by_line: dict[int, list[float]]
    notes: list[str]


def _value(log: Log, cells: list[str], index: int) -> float:
    try:
        return tables.parse_number(cells[index], log.decimal_comma)
    except (ValueError, IndexError):
        return math.nan


def _factor(log: Log, index: int, units: dict[str, float]) -> float | None:
    """Of the unit that the column's header ends in."""
    name = tables.plain_name(log.header[index].replace("\N{DEGREE SIGN}", " deg")) if log.header else ""
    return next((factor for unit, factor in units.items() if re.search(f"(_|yaw|heading){unit}$", name)), None)


def read_poses(log: Log) -> Poses:
    """Columns that are only recognised cost no frame: unless every row has its pose, none is kept."""
    named = {role.removesuffix("_deg"): index for role, index in log.places.items() if role in (*_HEADERS, "yaw_deg")}
    free = {index: tables.plain_name(cell) for index, cell in enumerate(log.header) if index not in log.places.values()}
    found = {
        role: [named[role]] if role in named else [index for index in free if re.fullmatch(pattern, free[index])]
        for role, pattern in _HEADERS.items()
    }
    if {"yaw", "yaw_deg"} <= log.places.keys():
        raise InputError("--columns names both yaw and yaw_deg. Keep one.")
    if unclear := [role for role, indices in found.items() if len(indices) != 1]:
        cause = f"it is not clear which columns hold {' and '.join(unclear)}"
        if named:
            raise InputError(f"{log.path}: a pose needs x, y and yaw, and {cause}. Name them with --columns.")
        notes = [f"no pose is kept, as {cause} (see --columns)"] if any(found.values()) else []
        return Poses([], {}, notes)
    places = [index for (index,) in found.values()]
    sound = {line: cells for line, cells in log.rows if line not in log.flaws and any(map(is_picture_path, cells))}
    rows = {line: [_value(log, cells, index) for index in places] for line, cells in sound.items()}
    whole = {line: values for line, values in rows.items() if all(abs(value) < _LARGEST for value in values)}
    if not named and (gaps := rows.keys() - whole.keys()):
        remedy = "to skip such rows instead, name x, y and yaw with --columns"
        return Poses([], {}, [f"no pose is kept, as line {min(gaps)} has no plain numbers for it ({remedy})"])
    stated = _DEGREE if "yaw_deg" in log.places else _factor(log, places[2], _ANGLE_UNITS)
    turn = stated or (_DEGREE if any(abs(yaw) > math.tau + 0.01 for *_, yaw in whole.values()) else 1.0)
    factors = [*(_factor(log, index, _LENGTH_UNITS) or 1.0 for index in places[:2]), turn]
    note = f"the pose is columns {', '.join(str(index + 1) for index in places)}, with yaw in "
    note += "degrees, stored as radians" if turn == _DEGREE else "radians"
    note += "" if stated else " (if not, end its header in _deg or _rad)"
    scaled = {line: [value * unit for value, unit in zip(row, factors, strict=True)] for line, row in whole.items()}
    return Poses(places, scaled, [note])
