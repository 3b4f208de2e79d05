"""Tells from a column's header which role it has in a driving log, and finds a column by its name or number."""

import re
from collections.abc import Sequence
from pathlib import Path

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import plain_name

#: The headers that certainly stand for each role, between spaces.
ROLES = {
    "image": "image center centre center_image centre_image image_path img frame_path file filename file_name path",
    "left_image": "left left_image",
    "right_image": "right right_image",
    "steer": "steer steering steering_angle angle",
    "throttle": "throttle gas",
    "brake": "brake",
    "speed": "speed velocity forward_speed",
    "command": "command high_level_command directions",
    "episode": "episode episode_id",
    # These are recognised apart, since a doubt about them must not stop a conversion.
    **dict.fromkeys(("time", "camera", "x", "y", "yaw", "yaw_deg"), ""),
}
SIDE_PICTURE_ROLES = ("left_image", "right_image")
PICTURE_ROLES = ("image", *SIDE_PICTURE_ROLES)
#: In --columns, for a role that no column is to have.
NO_COLUMN = "none"
#: Words that leave a header's meaning as it is. "noise", "limit" or "rate" would not.
_FILLERS = (
    "(user|driver|human|expert|ego|car|vehicle|current|forward|linear|wheel|pedal|control|ctrl|cmd|command|input|value"
    "|val|position|pos|label|norm|normali[sz]ed|degrees|deg|radians|rad|percent|pct|mps|ms|kmh|kph|mph)*"
)
#: By role, the words that make it likely in a header that has only fillers beside them.
STEMS = {
    "steer": "(steer|steering|stearing|str)(wheel)?(angles?|ang)?|angles?",
    "throttle": "throttle|throtle|thr|gas|accelerator|accelpedal",
    "brake": "brakes?|braking|break",
    "speed": "speed|velocity|vel",
    "episode": "(episode|session|run|lap)(id|idx|index|no|num|number)?",
}
_SPEED_PREFIXES = tuple(f"{name}_" for name in ROLES["speed"].split())
_UNIT_ENDINGS = {"m/s": "(_m_s|[_dly]mps)$", "km/h": "(_km_h|kmh|kph|kmph)$", "mph": "mph$"}
#: The words that tell each view. The first view that matches counts, so "front_left" is the left one.
_VIEWS = {
    "other": r"rear|back|depth|seg|mask|sem|lidar|bev|top",
    "left_image": r"left|^l$",
    "right_image": r"(?<!b)right|^r$",
    "image": r"cent(er|re)|front|forward|middle|main|^[cf]$",
}


def cell_at(cells: Sequence[str], index: int) -> str:
    """Return a cell of a row or a header, or an empty text if that is too short to have it."""
    return cells[index] if index < len(cells) else ""


def unit_in(header_cell: str) -> str | None:
    """Return the unit of speed that a header ends in, if any."""
    name = plain_name(header_cell)
    for unit, ending in _UNIT_ENDINGS.items():
        if re.search(ending, name):
            return unit
    return None


def role_of(header_cell: str) -> str | None:
    """Return the role that a header certainly stands for, if any."""
    name = plain_name(header_cell)
    if name.startswith(_SPEED_PREFIXES) and unit_in(name):
        return "speed"
    for role, names in ROLES.items():
        if name in names.split():
            return role
    return None


def likely_role(header_cell: str) -> str | None:
    """Return a header's certain role, or else the likely one of a header like SteeringWheelAngle or user/throttle."""
    certain_role = role_of(header_cell)
    if certain_role:
        return certain_role
    name = plain_name(header_cell)[:60].replace("_", "")
    for role, stem in STEMS.items():
        if re.fullmatch(f"{_FILLERS}({stem}){_FILLERS}", name):
            return role
    return None


def view_in(text: str) -> str | None:
    """Return the view that a camera's name or a picture's path tells: one of PICTURE_ROLES, "other", or None."""
    name = text.strip().lower()
    for view, words in _VIEWS.items():
        if re.search(words, name):
            return view
    return None


def path_end(cell: str) -> str:
    """Return a picture's path from its own folder on, since the folders above that may hold any word."""
    parts = re.split(r"[/\\]", cell)
    return "/".join(parts[-2:])


def index_of(path: Path, header: Sequence[str], column: str) -> int:
    """Return the index of a column that the user names by its header, or by its number from 1."""
    names = [plain_name(cell) for cell in header]
    wanted = plain_name(column)
    if names.count(wanted) == 1:
        return names.index(wanted)
    if column.isdecimal() and int(column) > 0:
        return int(column) - 1
    if header and wanted not in names:
        raise InputError(f"{path}: {unknown_name('column', column, [cell.strip() for cell in header])}")
    raise InputError(f"{path} has no single column headed {column!r}. Give its number, counted from 1.")


def column_name(header: Sequence[str], index: int) -> str:
    """Return how --columns can name a column: by its header if that is unambiguous, and else by its number."""
    names = [plain_name(cell) for cell in header]
    name = cell_at(names, index)
    if names.count(name) == 1 and name not in ("", NO_COLUMN):
        return name
    return str(index + 1)
