"""Works out what the columns of a driving log mean."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from coach_ext.core.driving_spaces import CARLA_COMMANDS, COMMAND_NAMES
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import plain_name

#: The headers that are recognised for each role.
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
}
#: The simulator of Udacity's course writes no header.
UDACITY_ROLES = ("image", "left_image", "right_image", "steer", "throttle", "brake", "speed")
_UNIT_ENDINGS = {"m/s": ("m_s", "mps"), "km/h": ("km_h", "kmh", "kph", "kmph"), "mph": ("mph",)}
#: As programs write them: no needless zero, and one digit before the point where there is an exponent.
_PLAIN_NUMBER = r"-?((0|[1-9][0-9]*)(\.[0-9]*[1-9])?|[1-9](\.[0-9]*[1-9])?[eE][-+]?[0-9]{1,2})"
_EXAMPLE = 'Name them by header or by number, for example --columns "image=frame,steer=3"'


def unclear_columns(path: Path, roles: Sequence[str]) -> InputError:
    return InputError(f"{path}: it is not clear which columns hold {' and '.join(roles)}. {_EXAMPLE}.")


def is_udacity_header(header: Sequence[str]) -> bool:
    """Many of its users call the brake's column "reverse", which in any other log is a gear."""
    return (
        tuple("brake" if plain_name(cell) == "reverse" else role_of(cell) for cell in header if cell) == UDACITY_ROLES
    )


def unit_in(header_cell: str) -> str | None:
    name = plain_name(header_cell)
    return next((unit for unit, ends in _UNIT_ENDINGS.items() if name.endswith(tuple(f"_{end}" for end in ends))), None)


def role_of(header_cell: str) -> str | None:
    name = plain_name(header_cell)
    if unit_in(name) and re.match(f"({ROLES['speed'].replace(' ', '|')})_", name):
        return "speed"
    return next((role for role, names in ROLES.items() if name in names.split()), None)


def places_of_roles(path: Path, header: Sequence[str], columns: Mapping[str, str]) -> dict[str, int]:
    """By role, the column's index. `columns` overrides what the header suggests."""
    places, names = {}, [plain_name(cell) for cell in header]
    for role, column in columns.items():
        if role not in ROLES:
            raise InputError(f"--columns: {unknown_name('role', role, ROLES)}")
        if names.count(plain_name(column)) == 1:
            places[role] = names.index(plain_name(column))
        elif column.isdecimal() and int(column) > 0:
            places[role] = int(column) - 1
        elif header and plain_name(column) not in names:
            raise InputError(f"{path}: {unknown_name('column', column, [cell.strip() for cell in header])}")
        else:
            raise InputError(f"{path} has no single column headed {column!r}. Give its number, counted from 1.")
    mapped = set(places.values())
    for index, cell in enumerate(header):
        if (found := role_of(cell)) and found not in columns and index not in mapped:
            if found in places:
                raise InputError(f"{path}: {header[places[found]]!r} and {cell!r} could both be {found}. {_EXAMPLE}.")
            places[found] = index
    if missing := [role for role in ("image", "steer") if role not in places]:
        raise unclear_columns(path, missing)
    return places


def command_codes(path: Path, cells: Mapping[str, int]) -> dict[str, int]:
    """From each known spelling in the column to our index. `cells` gives the first line of each spelling."""
    codes = {cell: COMMAND_NAMES.index(cell.lower()) for cell in cells if cell.lower() in COMMAND_NAMES}
    numbers = {cell: int(match[1]) for cell in cells if (match := re.fullmatch(r"(-?[0-9])([.,]0+)?", cell))}
    found = set(numbers.values())
    ours, carlas = 1 in found, bool(found & {4, 5})
    if (ours == carlas and found - {0}) or min(found, default=0) < 0:
        line = min(cells[cell] for cell, value in numbers.items() if value)
        raise InputError(
            f"{path}, line {line}: the commands {sorted(found)} do not clearly count from 0, or from 2 as CARLA's do. "
            f"Write their names instead: {', '.join(COMMAND_NAMES)}."
        )
    meanings = CARLA_COMMANDS if carlas else dict(enumerate(range(len(COMMAND_NAMES))))
    return codes | {cell: meanings[value] for cell, value in numbers.items() if value in meanings}


def rejoined_numbers(pieces: Sequence[str], bounds: Sequence[tuple[float, float]]) -> list[list[str]]:
    """Every way to read a row whose decimal commas have split its numbers, as one number within each of `bounds`.

    Udacity's simulator writes such rows on a computer that is set to German, among others.
    """
    if not bounds or not pieces:
        return [] if bounds or pieces else [[]]
    readings = []
    for count in (1, 2):
        text = ".".join(pieces[:count])
        written_so = re.fullmatch(_PLAIN_NUMBER, text)
        if len(pieces) >= count and written_so and bounds[0][0] <= float(text) <= bounds[0][1]:
            readings += [[text, *rest] for rest in rejoined_numbers(pieces[count:], bounds[1:])]
    return readings
