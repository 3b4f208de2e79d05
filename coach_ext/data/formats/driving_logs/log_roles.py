"""Gives the columns of a driving log their roles. What neither --columns nor a header settles is asked."""

import re
from collections import defaultdict
from collections.abc import Mapping

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import Table, plain_name
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.common.questions import Questions

#: By role, its headers without their underscores. A word before and a word or a unit after leave the meaning as it is.
_HEADERS = {
    "steer": "steer(ing)?(wheel)?(angle)?",
    "throttle": "throttle|gas|accelerator",
    "brake": "brake",
    "speed": "speed|velocity",
    "command": "(highlevel)?command|directions",
    "episode": "(episode|session|run|lap|route|trajectory)(id|idx|index|number)?",
    "episode_end": "done|terminal|terminated|islast|episodeend",
    "time": "t|(date)?time(stamp)?|stamp|(milli)?seconds",
    "x": "(location)?x",
    "y": "(location)?y",
    "yaw": "(rotation)?(yaw|heading|theta)(angle)?",
}
_BEFORE = "(user|driver|expert|ego|car|vehicle|forward|control|cmd|pos|position|pose|sim)*"
_AFTER = (
    "(pedal|cmd|command|input|value|pos|position|deg|degrees|rad|radians|percent|[ckm]?m|ft|[mun]?s|mps|k[mp]h|mph)*"
)
#: The first view whose words a text has counts, so "front_left" is the left one.
_VIEWS = {
    "other": "rear|back|depth|seg|mask|sem|lidar|bev|top",
    "left_image": "left",
    "right_image": "(?<!b)right",
    "image": "cent(er|re)|front|forward|middle|main",
}
#: A doubt about these roles costs only them, and does not stop a conversion.
_DISPENSABLE = ("left_image", "right_image", "x", "y", "yaw", "time")
PICTURE_ROLES = ("image", "left_image", "right_image")
ROLES = (*PICTURE_ROLES, *_HEADERS, "yaw_deg", "camera")


def role_of(header_cell: str) -> str | None:
    """Return the role that a header such as SteeringAngle or gas_pedal stands for, if any."""
    name = plain_name(header_cell).replace("_", "")[:40]
    return next((role for role, stem in _HEADERS.items() if re.fullmatch(f"{_BEFORE}({stem}){_AFTER}", name)), None)


def view_in(text: str) -> str | None:
    """Return the view that a camera's name or the end of a picture's path tells, if it tells one."""
    end = "/".join(re.split(r"[/\\]", text.lower())[-2:])  # The folders above may hold any word.
    return next((view for view, words in _VIEWS.items() if re.search(words, end)), None)


def column_name(table: Table, index: int) -> str:
    """Return how --columns can name a column: by its header if that is unambiguous, and else by its number."""
    names = [plain_name(cell) for cell in table.header]
    return names[index] if names[index] and names.count(names[index]) == 1 else str(index + 1)


def _index_of(table: Table, column: str) -> int:
    names = [column_name(table, index) for index in range(len(table.header))]
    if plain_name(column) in names:
        return names.index(plain_name(column))
    if column.isdecimal() and 0 < int(column) <= len(names):
        return int(column) - 1
    raise InputError(f"{table.path}: {unknown_name('column', column, names)}")


def _candidates(table: Table, columns: Mapping[int, list[str]]) -> dict[str, list[int]]:
    """Return by role those of the `columns`, which are their filled cells by index, that may have it."""
    found: dict[str, list[int]] = defaultdict(list)
    for index, cells in columns.items():
        picture = next(filter(is_picture_path, cells), None)
        title = table.header[index]
        role = (view_in(title) or view_in(picture) or "image") if picture else role_of(title)
        if role:
            found[role].append(index)
    other_views = found.pop("other", [])
    if not found["image"]:  # A word in a path may have misled, as "top" does in "Desktop".
        found["image"] = found.pop("left_image", []) + found.pop("right_image", []) + other_views
    found["steer"] = found["steer"] or [i for i in columns if plain_name(table.header[i]) in ("angle", "user_angle")]
    return found


def _may_steer(cells: list[str]) -> bool:
    """Say whether a column holds numbers that are neither those of the frames nor times."""
    is_rising = all(map(str.isdecimal, cells)) and sorted(set(map(int, cells))) == list(map(int, cells))
    return not (is_rising and len(cells) > 2) and bool(re.fullmatch(r"[-+]?\d{0,6}([.,]\d*)?([eE][-+]?\d+)?", cells[0]))


def find_roles(table: Table, named: Mapping[str, str], questions: Questions) -> dict[str, int]:
    """Return by role the index of its column. `named` is what --columns says. A guess is added to the `questions`."""
    roles = {}
    for role, column in named.items():
        if role not in ROLES:
            raise InputError(f"--columns: {unknown_name('role', role, ROLES)}")
        if column.lower() != "none":
            roles[role] = _index_of(table, column.partition(":")[0])
    columns = dict(enumerate(zip(*table.rows.values(), strict=True)))
    free = {index: list(filter(None, cells)) for index, cells in columns.items() if index not in roles.values()}
    free = {index: cells for index, cells in free.items() if cells}
    candidates = _candidates(table, free)
    is_steering_a_guess = not candidates["steer"] and any(table.header)
    if not candidates["steer"]:
        numbers = [index for index, cells in free.items() if _may_steer(cells) and not role_of(table.header[index])]
        candidates["steer"] = sorted(numbers, key=lambda index: not any(cell[0] == "-" for cell in free[index]))
    for role, indices in candidates.items():
        is_guess = len(indices) > 1 or (role == "steer" and is_steering_a_guess)
        if role in named or not indices or (is_guess and role in _DISPENSABLE):
            continue
        roles[role] = indices[0]
        if is_guess:
            shown = ", ".join(f"{column_name(table, index)}={cells[0][-30:]}" for index, cells in free.items())[:400]
            doubt = f"{table.path}: it is not clear which column holds {role}. It begins with {shown}."
            questions.ask(f"{doubt} Check the guess in --columns.", columns={role: column_name(table, indices[0])})
    for role in ("image", "steer"):
        if role not in roles:
            raise InputError(
                f"{table.path} has no column for {role}. A log needs a picture and the steering in each row."
            )
    return roles
