"""What a driving log's columns mean: by their headers, by what they hold, or as --columns says."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from coach_ext.core import console
from coach_ext.core.driving_spaces import CARLA_COMMANDS, COMMAND_NAMES, FOLLOW
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import parse_number, plain_name
from coach_ext.data.formats.common.picture_paths import is_picture_path

#: The headers that certainly stand for each role.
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
PICTURE_ROLES = ("image", "left_image", "right_image")
#: In --columns, for a role that no column is to have.
NO_COLUMN = "none"
#: Words that leave a header's meaning as it is. "noise", "limit" or "rate" would not.
_FILLERS = (
    "(user|driver|human|expert|ego|car|vehicle|current|forward|linear|wheel|pedal|control|ctrl|cmd|command|input|value"
    "|val|position|pos|label|norm|normali[sz]ed|degrees|deg|radians|rad|percent|pct|mps|ms|kmh|kph|mph)*"
)
_STEMS = {
    "steer": "(steer|steering|stearing|str)(wheel)?(angles?|ang)?|angles?",
    "throttle": "throttle|throtle|thr|gas|accelerator|accelpedal",
    "brake": "brakes?|braking|break",
    "speed": "speed|velocity|vel",
    "episode": "(episode|session|run|lap)(id|idx|index|no|num|number)?",
}
_UNIT_ENDINGS = {"m/s": "(_m_s|[_dly]mps)$", "km/h": "(_km_h|kmh|kph|kmph)$", "mph": "mph$"}
#: The members of CARLA 0.9's RoadOption, in the order of their codes from 1, and the command that each stands for.
_ROAD_OPTIONS = {"left": "left", "right": "right", "straight": "straight"}
_ROAD_OPTIONS |= dict.fromkeys(("lanefollow", "changelaneleft", "changelaneright"), "follow")
_COMMAND_WORDS = _ROAD_OPTIONS | dict.fromkeys(("follow", "followlane", "void", "reachgoal"), "follow")
_VIEWS = {
    "other": r"rear|back|depth|seg|mask|sem|lidar|bev|top",
    "left_image": r"left|^l$",
    "right_image": r"(?<!b)right|^r$",
    "image": r"cent(er|re)|front|forward|middle|main|^[cf]$",
}


def unit_in(header_cell: str) -> str | None:
    name = plain_name(header_cell)
    return next((unit for unit, ends in _UNIT_ENDINGS.items() if re.search(ends, name)), None)


def role_of(header_cell: str) -> str | None:
    name = plain_name(header_cell)
    if unit_in(name) and re.match(f"({ROLES['speed'].replace(' ', '|')})_", name):
        return "speed"
    return next((role for role, names in ROLES.items() if name in names.split()), None)


def likely_role(header_cell: str) -> str | None:
    """Also of a header such as SteeringWheelAngle or user/throttle."""
    name = plain_name(header_cell)[:60].replace("_", "")
    found = (role for role, stem in _STEMS.items() if re.fullmatch(f"{_FILLERS}({stem}){_FILLERS}", name))
    return role_of(header_cell) or next(found, None)


def view_in(text: str) -> str | None:
    """One of PICTURE_ROLES, or "other", if a camera's name or a picture's path tells."""
    return next((view for view, words in _VIEWS.items() if re.search(words, text.strip().lower())), None)


def path_end(cell: str) -> str:
    """The picture's name and its folder's, since those above them may hold any word."""
    return "/".join(re.split(r"[/\\]", cell)[-2:])


def index_of(path: Path, header: Sequence[str], column: str) -> int:
    """Of a column that is named by its header, or by its number from 1."""
    names = [plain_name(cell) for cell in header]
    if names.count(plain_name(column)) == 1:
        return names.index(plain_name(column))
    if column.isdecimal() and int(column) > 0:
        return int(column) - 1
    if header and plain_name(column) not in names:
        raise InputError(f"{path}: {unknown_name('column', column, [cell.strip() for cell in header])}")
    raise InputError(f"{path} has no single column headed {column!r}. Give its number, counted from 1.")


def column_name(header: Sequence[str], index: int) -> str:
    """The inverse of `index_of`."""
    name = "".join(map(plain_name, header[index : index + 1]))
    return name if [*map(plain_name, header)].count(name) == 1 and name not in ("", NO_COLUMN) else str(index + 1)


def _numbers(cells: Sequence[str]) -> list[float]:
    """Empty unless most are numbers."""
    found = []
    for cell in cells:
        with contextlib.suppress(ValueError):
            found.append(parse_number(cell.removesuffix("%"), decimal_comma=True))
    return found if 2 * len(found) > len(cells) else []


def _is_counter(values: Sequence[float]) -> bool:
    """As a frame's number or a time is."""
    rises = all(before < after for before, after in itertools.pairwise(values))
    return min(values) > 1e6 or (rises and len(values) > 2 and not any(value % 1 for value in values))


class Places(NamedTuple):
    #: By role, the column's index.
    indices: dict[str, int]
    #: The roles whose column is a guess, which the user must confirm.
    guessed: list[str]


def places_of_roles(
    path: Path, header: Sequence[str], rows: Sequence[Sequence[str]], columns: Mapping[str, str]
) -> Places:
    """`columns` overrides what the header and the rows suggest."""
    for role in (role for role in columns if role not in ROLES):
        raise InputError(f"--columns: {unknown_name('role', role, ROLES)}")
    given = {role: name for role, name in columns.items() if role != "camera" and name.lower() != NO_COLUMN}
    places, guessed = {role: index_of(path, header, name) for role, name in given.items()}, []
    everything = enumerate(itertools.zip_longest(*rows, fillvalue=""))
    filled = {index: kept for index, cells in everything if (kept := list(filter(None, cells)))}
    pictures = {index: found for index, cells in filled.items() if (found := next(filter(is_picture_path, cells), ""))}
    titles = {index: "".join(header[index : index + 1]) for index in filled}

    def take(role: str, candidates: Sequence[int], *, is_needed: bool = True) -> None:
        free = [index for index in candidates if index not in places.values()]
        if free and role not in places and role not in columns and (is_needed or not free[1:]):
            places[role] = free[0]
            if len(free) > 1:
                guessed.append(role)

    for index in filled:
        if (role := role_of(titles[index]) or "") and (role in PICTURE_ROLES) == (index in pictures):
            rivals = [
                other
                for other in filled
                if role_of(titles[other]) == role and (other in pictures) == (index in pictures)
            ]
            # Beside the steering, a plain "angle" is another one.
            likelier = [other for other in filled if likely_role(titles[other]) == role and other not in pictures]
            for group in (rivals, likelier):
                take(role, [other for other in group if plain_name(titles[other]) != "angle"])
            take(role, rivals)
    if "image" not in places:
        views = {index: view_in(titles[index]) or view_in(path_end(cell)) for index, cell in pictures.items()}
        take(
            "image",
            [index for index in views if views[index] == "image"]
            or [index for index in views if not views[index]]
            or list(views),
        )
        for role in PICTURE_ROLES[1:]:
            take(role, [index for index in views if views[index] == role], is_needed=False)
    numbers = {index: values for index, cells in filled.items() if (values := _numbers(cells))}
    for role in _STEMS:
        likely = [index for index in (filled if role == "episode" else numbers) if likely_role(titles[index]) == role]
        take(role, likely, is_needed=role == "steer")
    if "steer" not in places and (free := [index for index in numbers if index not in places.values()]):
        free = [index for index in free if not _is_counter(numbers[index])] or free
        places["steer"] = max(free, key=lambda index: min(numbers[index]) < 0)
        if header or len(free) > 1:
            guessed.append("steer")
    if missing := [role for role in ("image", "steer") if role not in places]:
        raise InputError(
            f"{path} has no column for {missing[0]}. A log needs a picture's path and the steering in each row."
        )
    return Places(places, guessed)


def command_codes(path: Path, cells: Mapping[int, str]) -> dict[str, int]:
    """From each known spelling in the column to our index. `cells` are the column's, by line."""
    counts = Counter(cells.values())
    words = {cell: re.sub(r"^(roadoption|turn|go)", "", plain_name(cell).replace("_", "")) for cell in counts}
    codes = {cell: COMMAND_NAMES.index(_COMMAND_WORDS[word]) for cell, word in words.items() if word in _COMMAND_WORDS}
    numbers = {cell: int(match[1]) for cell in counts if (match := re.fullmatch(r"(-?[0-9])([.,]0+)?", cell))}
    found = set(numbers.values())
    ours, carlas = 1 in found, bool(found & {4, 5})
    # Most frames follow the lane, which is 4 in CARLA 0.9.
    mostly_four = 0 not in found and 2 * sum(counts[cell] for cell in numbers if numbers[cell] == 4) > len(cells)
    if mostly_four and found & {-1, 1, 6}:
        meanings = dict(enumerate(map(COMMAND_NAMES.index, _ROAD_OPTIONS.values()), 1)) | {-1: FOLLOW}
        console.say(
            f"Note: the commands of {path} are taken to be CARLA 0.9's RoadOption, in which 4 follows the lane."
        )
    elif (ours == carlas and found - {0}) or min(found, default=0) < 0:
        line = min(line for line, cell in cells.items() if numbers.get(cell))
        raise InputError(
            f"{path}, line {line}: the commands {sorted(found)} do not clearly count from 0, or from 2 as CARLA's do. "
            f"Write their names instead: {', '.join(COMMAND_NAMES)}."
        )
    else:
        meanings = CARLA_COMMANDS if carlas else dict(enumerate(range(len(COMMAND_NAMES))))
        if mostly_four:
            console.warn(
                f"Most commands of {path} are 4, which is read as CARLA 0.8's right turn. If they are CARLA 0.9's, "
                f"write their names instead: {', '.join(COMMAND_NAMES)}."
            )
    return codes | {cell: meanings[value] for cell, value in numbers.items() if value in meanings}
