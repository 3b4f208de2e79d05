"""Cuts a driving log into rows and cells, and finds its header, however it was saved."""

import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core import text_tables as tables
from coach_ext.core.driving_spaces import CARLA_COMMANDS, COMMAND_NAMES
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import TextRow, plain_name
from coach_ext.data.importers.picture_paths import is_picture_path
from coach_ext.data.importers.recording import FlagNeededError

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
    # These are recognised apart, since a doubt about them must not stop a conversion.
    **dict.fromkeys(("x", "y", "yaw", "yaw_deg"), ""),
}
#: The simulator of Udacity's course writes no header.
UDACITY_ROLES = ("image", "left_image", "right_image", "steer", "throttle", "brake", "speed")
_UNIT_ENDINGS = {"m/s": ("m_s", "mps"), "km/h": ("km_h", "kmh", "kph", "kmph"), "mph": ("mph",)}
#: As programs write them: no needless zero, and one digit before the point where there is an exponent.
_PLAIN_NUMBER = r"-?((0|[1-9][0-9]*)(\.[0-9]*[1-9])?|[1-9](\.[0-9]*[1-9])?[eE][-+]?[0-9]{1,2})"
_EXAMPLE = 'Name them by header or by number, for example --columns "image=frame,steer=3"'
SNIFFED_BYTES, _SNIFFED_ROWS = 2**16, 60
#: A comma is tried late, since the others leave decimal commas inside their cells.
_SEPARATORS = ";\t|, "
_UDACITY_CAMERAS = 3
_UDACITY_BOUNDS = ((-1.0, 1.0), (0.0, 1.0), (0.0, 1.0), (0.0, 50.0))
_NUMBER = re.compile(r"\W?\d[-+\d.,eE%]*")


def unclear_columns(path: Path, roles: Sequence[str]) -> InputError:
    return FlagNeededError(f"{path}: it is not clear which columns hold {' and '.join(roles)}. {_EXAMPLE}.")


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
                raise FlagNeededError(
                    f"{path}: {header[places[found]]!r} and {cell!r} could both be {found}. {_EXAMPLE}."
                )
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


@dataclass(frozen=True)
class Log:
    path: Path
    #: By role, the index of its cell.
    places: dict[str, int]
    rows: list[TextRow]
    #: What is wrong with some of the rows, by line.
    flaws: dict[int, str]
    decimal_comma: bool
    usual_speed_unit: str
    is_udacity: bool
    #: Empty if it has none.
    header: list[str]


def separator_of(path: Path, text: str) -> str | None:
    """The one under which most rows have a picture's path and a number, each in a cell of its own."""

    def score(separator: str) -> int:
        try:
            rows = list(itertools.islice(tables.text_rows(path, text[:SNIFFED_BYTES], separator), _SNIFFED_ROWS))
        except InputError:
            return 0
        found = 0
        for _, cells in rows:
            others = [bool(_NUMBER.fullmatch(cell.strip())) for cell in cells if not is_picture_path(cell)]
            is_sentence = separator == " " and others.count(False) > 1
            found += len(others) < len(cells) and any(others) and not is_sentence
        return found

    scores = {separator: score(separator) for separator in _SEPARATORS}
    return next((separator for separator, found in scores.items() if found > max(scores.values()) / 2), None)


def _header_and_rows(
    path: Path, text: str, separator: str, columns: Mapping[str, str]
) -> tuple[list[str], list[TextRow]]:
    wanted = set(map(tables.plain_name, columns.values()))

    def known(cells: list[str]) -> int:
        names = [tables.plain_name(cell) for cell in cells if not cell.isdecimal()]
        return sum(bool(role_of(name)) or name in wanted for name in names)

    if text.startswith("# ") and known(text[2 : text.find("\n")].split(separator)) > 1:
        text = text[2:]  # NumPy writes its header as a comment.
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in tables.text_rows(path, text, separator)]
    first = next((index for index, (_, cells) in enumerate(rows) if any(map(is_picture_path, cells))), len(rows))
    above = [cells for _, cells in rows[:first] if sum(cell[:1].isalpha() for cell in cells) > 1]
    header = max(reversed(above), key=known, default=[])
    if not known(header) and rows[first:] and len(header) != len(rows[first][1]):
        header = []  # A title.
    # A row between the header and the first picture is data that has lost its picture.
    start = next((index + 1 for index, row in enumerate(rows[:first]) if row[1] is header), first)
    meanings, kept = [role_of(cell) or tables.plain_name(cell) for cell in header], []
    for line, cells in rows[start:]:
        if any(map(is_picture_path, cells)) or (cells != header and known(cells) < 2):
            kept.append((line, cells))
        elif [role_of(cell) or tables.plain_name(cell) for cell in cells] != (meanings or list(UDACITY_ROLES)):
            raise InputError(f"{path}, line {line}, is a header with other columns. Split the file there.")
    return header, kept


def _without_empty_columns(header: list[str], rows: list[TextRow]) -> tuple[list[str], list[TextRow]]:
    """Without a header, the two after the first picture's stay: they are those of absent side cameras."""
    used = {index for _, cells in rows for index, cell in enumerate(cells) if cell}
    for _, cells in [] if header else rows[:1]:
        first = next(index for index, cell in enumerate(cells) if is_picture_path(cell))
        used.update(range(first, first + _UDACITY_CAMERAS))

    def kept(cells: list[str]) -> list[str]:
        return [cell for index, cell in enumerate(cells) if index in used]

    return kept(header), [(line, kept(cells)) for line, cells in rows]


def _udacity_readings(cells: list[str], separator: str) -> list[list[str]]:
    """A row as the seven cells of Udacity's layout, if it has them. Decimal commas can leave several ways."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    at = [index for index, cell in enumerate(cells) if is_picture_path(cell)]
    if not at:
        return [cells]
    if len(at) == _UDACITY_CAMERAS:  # A comma in a folder's name splits the paths; their ends are enough.
        pictures, numbers = [cells[index] for index in at], cells[at[-1] + 1 :]
    else:
        pictures, numbers = cells[at[0] : at[0] + _UDACITY_CAMERAS], cells[at[0] + _UDACITY_CAMERAS :]
    is_split = separator == "," and len(numbers) > len(_UDACITY_BOUNDS)
    readings = rejoined_numbers(numbers, _UDACITY_BOUNDS) if is_split else []
    return [pictures + reading for reading in readings or [numbers]]


def _speed_unit(header: list[str], places: Mapping[str, int], is_udacity: bool) -> str:
    """The header's; or else that of Udacity's simulator, where the log looks like one of its own."""
    stated = header and "speed" in places and unit_in(header[-1 if is_udacity else places["speed"]])
    has_centre = not {"center", "centre"}.isdisjoint(map(tables.plain_name, header))
    return stated or ("mph" if is_udacity or has_centre else "m/s")


def read_log(path: Path, columns: Mapping[str, str]) -> Log:
    text = tables.read_text(path)
    separator = separator_of(path, text) or ","
    header, rows = _header_and_rows(path, text, separator, columns)
    cut_off, flaws = tables.ends_in_mid_number(text, rows), {}
    if not any(column.isdecimal() for column in columns.values()):
        header, rows = _without_empty_columns(header, rows)
    is_udacity = not columns and (not header or is_udacity_header(header))
    if is_udacity:
        readings = {line: _udacity_readings(cells, separator) for line, cells in rows}
        flaws = {line: "its decimal commas can be read two ways" for line, found in readings.items() if len(found) > 1}
        rows = [(line, found[0]) for line, found in readings.items()]
        places = {role: index for index, role in enumerate(UDACITY_ROLES)}
        if not header and sum(len(cells) == len(places) for _, cells in rows) < max(len(rows) // 2, 1):
            raise unclear_columns(path, ["image", "steer"])
        width = len(places)
    else:
        places = places_of_roles(path, header, columns)
        width = len(header) or statistics.median_high([len(cells) for _, cells in rows] or [0])
    if (last := max(places.values())) >= width:
        raise InputError(f"{path} has {width} columns, so there is no column {last + 1}. Check --columns.")
    flaws |= {line: "it has too few cells" for line, cells in rows if len(cells) <= last}
    if rows and (cut_off or len(rows[-1][1]) < min(width, len(rows[-2:][0][1]))):
        flaws[rows[-1][0]] = "it is cut off"
    for line, cells in rows:
        if any(cells[width:]) and line not in flaws:
            raise InputError(
                f"{path}, line {line}, has more than {width} cells. Mend or remove it; "
                "if its numbers have decimal commas, save the file with semicolons between the cells."
            )
    decimal_comma = tables.has_decimal_commas((cell for _, cells in rows for cell in cells), separator)
    return Log(path, places, rows, flaws, decimal_comma, _speed_unit(header, places, is_udacity), is_udacity, header)
