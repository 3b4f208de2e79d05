"""Cuts a driving log into rows and cells, and finds its header, however it was saved."""

import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import TextRow, plain_name
from coach_ext.data.formats.common.picture_paths import PICTURE_SUFFIX, is_picture_path
from coach_ext.data.formats.driving_logs.log_columns import NO_COLUMN, likely_role, places_of_roles, role_of, unit_in

#: The simulator of Udacity's course writes no header.
UDACITY_ROLES = ("image", "left_image", "right_image", "steer", "throttle", "brake", "speed")
#: As programs write them: no needless zero, and one digit before the point where there is an exponent.
_PLAIN_NUMBER = r"-?((0|[1-9][0-9]*)(\.[0-9]*[1-9])?|[1-9](\.[0-9]*[1-9])?[eE][-+]?[0-9]{1,2})"
_SNIFFED_ROWS = 60
#: A comma is tried late, since the others leave decimal commas inside their cells.
_SEPARATORS = ";\t|, "
_UDACITY_CAMERAS = 3
_UDACITY_BOUNDS = ((-1.0, 1.0), (0.0, 1.0), (0.0, 1.0), (0.0, 50.0))
_NUMBER = re.compile(r"\W?\d[-+\d.,eE%]*")
#: A picture, a space, and then a comma or a semicolon that cannot be a decimal comma.
_TWO_SEPARATORS = re.compile(
    rf"{PICTURE_SUFFIX}[ \t]+[-+]?(?:\d*\.\d+(?:e[-+]?\d+)? ?([,;])|\d+([,;])(?:[ \t]|\d*[-:.,;/a-df-z]))",
    re.IGNORECASE,
)


def is_udacity_header(header: Sequence[str]) -> bool:
    """Many of its users call the brake's column "reverse", which in any other log is a gear."""
    return (
        tuple("brake" if plain_name(cell) == "reverse" else role_of(cell) for cell in header if cell) == UDACITY_ROLES
    )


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
    #: The roles whose column is a guess.
    guessed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def with_one_separator(text: str) -> str:
    """Some logs have a space after the picture, and commas between their other cells."""
    if not (found := _TWO_SEPARATORS.search(text[: tables.SNIFFED_BYTES])):
        return text
    first_cell = rf"^([^,;\r\n]*?{PICTURE_SUFFIX}|\w+(?![^,;\r\n]*{PICTURE_SUFFIX}))[ \t]+(?![ \t,;])"
    return re.sub(first_cell, rf"\1{found[1] or found[2]}", text, flags=re.IGNORECASE | re.MULTILINE)


def separator_of(path: Path, text: str) -> str | None:
    """The one under which most rows have a picture's path and a number, each in a cell of its own."""

    def score(separator: str) -> int:
        try:
            rows = list(
                itertools.islice(tables.text_rows(path, text[: tables.SNIFFED_BYTES], separator), _SNIFFED_ROWS)
            )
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
        return sum(bool(likely_role(name)) or name in wanted for name in names)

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


def _as_udacity(header: list[str], rows: list[TextRow], separator: str) -> tuple[list[TextRow], dict[int, str]] | None:
    """The rows in Udacity's layout, and their flaws, if the log has that layout."""
    header, rows = _without_empty_columns(header, rows)
    readings = {line: _udacity_readings(cells, separator) for line, cells in rows}
    fitting = [
        len(cells) == len(UDACITY_ROLES) and not any(map(_NUMBER.fullmatch, cells[1:_UDACITY_CAMERAS]))
        for cells, *_ in readings.values()
    ]
    if not (is_udacity_header(header) if header else sum(fitting) >= max(len(rows) // 2, 1)):
        return None
    flaws = {line: "its decimal commas can be read two ways" for line, found in readings.items() if len(found) > 1}
    return [(line, found[0]) for line, found in readings.items()], flaws


def read_log(path: Path, columns: Mapping[str, str]) -> Log:
    text = with_one_separator(tables.read_text(path))
    separator = separator_of(path, text) or ","
    header, rows = _header_and_rows(path, text, separator, columns)
    cut_off, flaws, guessed = tables.is_cut_off(path, text, rows), dict[int, str](), list[str]()
    left_out = {role for role in UDACITY_ROLES[1:] if role != "steer" and columns.get(role, "").lower() == NO_COLUMN}
    if udacity := None if columns.keys() - left_out else _as_udacity(header, rows, separator):
        (rows, flaws), header = udacity, list(filter(None, header))
        places = {role: index for index, role in enumerate(UDACITY_ROLES) if role not in left_out}
        width = len(UDACITY_ROLES)
    else:
        places, guessed = places_of_roles(path, header, [cells for _, cells in rows], columns)
        width = len(header) or statistics.median_high([len(cells) for _, cells in rows] or [0])
    if (last := max(places.values())) >= width:
        raise InputError(f"{path} has {width} columns, so there is no column {last + 1}. Check --columns.")
    flaws |= {line: "it has too few cells" for line, cells in rows if len(cells) <= last}
    if rows and (cut_off or len(rows[-1][1]) < min(width, len(rows[-2:][0][1]))):
        flaws[rows[-1][0]] = "it is cut off"
    for line, cells in rows:
        if any(cells[width:]) and not any(map(is_picture_path, cells)):
            flaws[line] = "it names no picture"
        elif any(cells[width:]) and line not in flaws:
            raise InputError(
                f"{path}, line {line}, has more than {width} cells. Mend or remove it; "
                "if its numbers have decimal commas, save the file with semicolons between the cells."
            )
    decimal_comma = tables.has_decimal_commas((cell for _, cells in rows for cell in cells), separator)
    unit = _speed_unit(header, places, bool(udacity))
    return Log(path, places, rows, flaws, decimal_comma, unit, bool(udacity), header, guessed)
