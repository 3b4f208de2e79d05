"""Cuts a driving log into rows and cells, and finds its header, however it was saved."""

import itertools
import re
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import TextRow, plain_name
from coach_ext.data.formats.common.picture_paths import PICTURE_SUFFIX, is_picture_path
from coach_ext.data.formats.driving_logs.log_columns import NO_COLUMN, cell_at, likely_role, role_of, unit_in
from coach_ext.data.formats.driving_logs.log_roles import find_roles

#: The simulator of Udacity's course writes no header.
UDACITY_ROLES = ("image", "left_image", "right_image", "steer", "throttle", "brake", "speed")
_OPTIONAL_UDACITY_ROLES = ("left_image", "right_image", "throttle", "brake", "speed")
_UDACITY_CAMERAS = 3
#: The least and the most that its steering, throttle, brake and speed can be.
_UDACITY_BOUNDS = ((-1.0, 1.0), (0.0, 1.0), (0.0, 1.0), (0.0, 50.0))
#: A number as programs write it: no needless zero, and one digit before the point where there is an exponent.
_PLAIN_NUMBER = r"-?((0|[1-9][0-9]*)(\.[0-9]*[1-9])?|[1-9](\.[0-9]*[1-9])?[eE][-+]?[0-9]{1,2})"
#: Anything that looks like a number, however it is written.
_NUMBER = re.compile(r"\W?\d[-+\d.,eE%]*")
_SNIFFED_ROWS = 60
#: A comma is tried late, since the others leave decimal commas inside their cells.
_SEPARATORS = ";\t|, "
#: A picture, a space, and then a comma or a semicolon that cannot be a decimal comma.
_TWO_SEPARATORS = re.compile(
    rf"{PICTURE_SUFFIX}[ \t]+[-+]?(?:\d*\.\d+(?:e[-+]?\d+)? ?([,;])|\d+([,;])(?:[ \t]|\d*[-:.,;/a-df-z]))",
    re.IGNORECASE,
)
#: A line's first cell, which is a picture's path or a header's word, and the spaces that alone end it.
_FIRST_CELL_AND_SPACES = re.compile(
    rf"^([^,;\r\n]*?{PICTURE_SUFFIX}|\w+(?![^,;\r\n]*{PICTURE_SUFFIX}))[ \t]+(?![ \t,;])",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Log:
    """A driving log as cells of text, with the roles of its columns."""

    path: Path
    #: By role, the index of its column.
    role_columns: dict[str, int]
    rows: list[TextRow]
    #: What is wrong with some of the rows, by line. Every other row has a cell for each role.
    flaws: dict[int, str]
    decimal_comma: bool
    #: The unit of its speeds, unless the user gives another.
    usual_speed_unit: str
    is_udacity: bool
    #: Empty if it has none.
    header: list[str]
    #: The roles whose column is a guess.
    guessed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def flawless_rows(self) -> dict[int, list[str]]:
        """Return by line the cells of each row that has no flaw."""
        return {line: cells for line, cells in self.rows if line not in self.flaws}

    def rows_with_picture(self) -> dict[int, list[str]]:
        """Return by line the cells of each row that has no flaw, and names a picture of the forward camera."""
        image_column = self.role_columns["image"]
        return {line: cells for line, cells in self.flawless_rows().items() if is_picture_path(cells[image_column])}

    def free_columns(self, rows: Mapping[int, list[str]]) -> dict[int, str]:
        """Return by index the plain header of each column that all of `rows` have, and that has no role."""
        width = min(map(len, rows.values()), default=0)
        taken = self.role_columns.values()
        return {index: plain_name(cell_at(self.header, index)) for index in range(width) if index not in taken}


def names_picture(cells: Sequence[str]) -> bool:
    """Return whether any cell of a row is a picture's path."""
    return any(map(is_picture_path, cells))


def with_one_separator(text: str) -> str:
    """Return a log's text with the same separator between all cells.

    Some logs have a space after the picture, and commas between their other cells.
    """
    match = _TWO_SEPARATORS.search(text[: tables.SNIFFED_BYTES])
    if not match:
        return text
    separator = match[1] or match[2]
    return _FIRST_CELL_AND_SPACES.sub(rf"\1{separator}", text)


def _is_frame(cells: list[str], separator: str) -> bool:
    """Return whether a row has a picture's path and a number, each in a cell of its own."""
    other_cells = [cell for cell in cells if not is_picture_path(cell)]
    words = [cell for cell in other_cells if not _NUMBER.fullmatch(cell.strip())]
    has_picture = len(other_cells) < len(cells)
    has_number = len(words) < len(other_cells)
    is_sentence = separator == " " and len(words) > 1
    return has_picture and has_number and not is_sentence


def _count_frames(path: Path, text: str, separator: str) -> int:
    """Return how many of a text's first rows look like frames when they are cut at this separator."""
    try:
        rows = tables.text_rows(path, text[: tables.SNIFFED_BYTES], separator)
        return sum(_is_frame(cells, separator) for _, cells in itertools.islice(rows, _SNIFFED_ROWS))
    except InputError:
        return 0


def separator_of(path: Path, text: str) -> str | None:
    """Return the separator of a log's cells, or None if the text is no driving log.

    It is the first of _SEPARATORS that finds more than half as many frames as the best one does.
    """
    frame_counts = {separator: _count_frames(path, text, separator) for separator in _SEPARATORS}
    most_frames = max(frame_counts.values())
    for separator, count in frame_counts.items():
        if count > most_frames / 2:
            return separator
    return None


def _count_known_names(cells: list[str], user_names: Collection[str]) -> int:
    """Return how many of a row's cells are a header of some role, or one that the user names in --columns."""
    names = [plain_name(cell) for cell in cells if not cell.isdecimal()]
    return sum(1 for name in names if likely_role(name) or name in user_names)


def _find_header(rows: list[list[str]], user_names: Collection[str]) -> tuple[list[str], int]:
    """Return the header, which is empty if there is none, and the index of the first row of data.

    The header is the row of words above the first picture that has the most known names, and the lowest of equals.
    """

    def has_several_words(index: int) -> bool:
        return sum(cell[:1].isalpha() for cell in rows[index]) > 1

    def known_names(index: int) -> int:
        return _count_known_names(rows[index], user_names)

    first_frame = next((index for index, cells in enumerate(rows) if names_picture(cells)), len(rows))
    candidates = [index for index in range(first_frame) if has_several_words(index)]
    if not candidates:
        return [], first_frame
    best = max(reversed(candidates), key=known_names)
    has_other_width = first_frame < len(rows) and len(rows[best]) != len(rows[first_frame])
    is_title = known_names(best) == 0 and has_other_width
    if is_title:
        return [], first_frame
    # A row between the header and the first picture is data that has lost its picture.
    return rows[best], best + 1


def _meanings(header: list[str]) -> list[str]:
    """Return a header in a form that is the same for every spelling of its roles."""
    return [role_of(cell) or plain_name(cell) for cell in header]


def _header_and_rows(
    path: Path, text: str, separator: str, columns: Mapping[str, str]
) -> tuple[list[str], list[TextRow]]:
    """Return a log's header and its rows of data. Where joined files repeat the header, that is left out."""
    user_names = {plain_name(name) for name in columns.values()}
    if text.startswith("# "):  # NumPy writes its header as a comment.
        comment = text[2 : text.find("\n")]
        if _count_known_names(comment.split(separator), user_names) > 1:
            text = text.removeprefix("# ")
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in tables.text_rows(path, text, separator)]
    header, start = _find_header([cells for _, cells in rows], user_names)
    expected_meanings = _meanings(header) or list(UDACITY_ROLES)
    data_rows = []
    for line, cells in rows[start:]:
        is_header = not names_picture(cells) and (cells == header or _count_known_names(cells, user_names) > 1)
        if not is_header:
            data_rows.append((line, cells))
        elif _meanings(cells) != expected_meanings:
            raise InputError(f"{path}, line {line}, is a header with other columns. Split the file there.")
    return header, data_rows


def _is_udacity_header(header: Sequence[str]) -> bool:
    """Return whether a header names the columns of Udacity's simulator, in their order.

    Many of its users call the brake's column "reverse", which in any other log is a gear.
    """
    roles = ["brake" if plain_name(cell) == "reverse" else role_of(cell) for cell in header if cell]
    return tuple(roles) == UDACITY_ROLES


def rejoined_numbers(pieces: Sequence[str], bounds: Sequence[tuple[float, float]]) -> list[list[str]]:
    """Return every way to read numbers that their decimal commas have split, as one number within each of `bounds`.

    Udacity's simulator writes such rows on a computer that is set to German, among others.
    """
    if not bounds and not pieces:
        return [[]]
    if not bounds or not pieces:
        return []
    low, high = bounds[0]
    readings = []
    for piece_count in (1, 2):  # The first number is whole, or has decimals.
        text = ".".join(pieces[:piece_count])
        if len(pieces) >= piece_count and re.fullmatch(_PLAIN_NUMBER, text) and low <= float(text) <= high:
            for rest in rejoined_numbers(pieces[piece_count:], bounds[1:]):
                readings.append([text, *rest])
    return readings


def _without_empty_columns(header: list[str], rows: list[TextRow]) -> tuple[list[str], list[TextRow]]:
    """Return the header and the rows without the columns in which no row has a value.

    In a log without a header, the two after the first picture's stay: they are those of absent side cameras.
    """
    used = {index for _, cells in rows for index, cell in enumerate(cells) if cell}
    if rows and not header:
        _, first_row = rows[0]
        first_picture = next(index for index, cell in enumerate(first_row) if is_picture_path(cell))
        used.update(range(first_picture, first_picture + _UDACITY_CAMERAS))

    def used_cells(cells: list[str]) -> list[str]:
        return [cell for index, cell in enumerate(cells) if index in used]

    return used_cells(header), [(line, used_cells(cells)) for line, cells in rows]


def _udacity_readings(cells: list[str], separator: str) -> list[list[str]]:
    """Return the ways to read a row as Udacity's pictures and numbers. Only decimal commas can leave more than one."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    picture_indices = [index for index, cell in enumerate(cells) if is_picture_path(cell)]
    if not picture_indices:
        return [cells]
    if len(picture_indices) == _UDACITY_CAMERAS:  # A comma in a folder's name splits the paths; their ends are enough.
        pictures = [cells[index] for index in picture_indices]
        numbers = cells[picture_indices[-1] + 1 :]
    else:
        from_first_picture = cells[picture_indices[0] :]
        pictures = from_first_picture[:_UDACITY_CAMERAS]
        numbers = from_first_picture[_UDACITY_CAMERAS:]
    if separator == "," and len(numbers) > len(_UDACITY_BOUNDS):
        readings = rejoined_numbers(numbers, _UDACITY_BOUNDS)
        if readings:
            return [pictures + reading for reading in readings]
    return [pictures + numbers]


def _fits_udacity(cells: list[str]) -> bool:
    """Return whether a row has Udacity's seven cells, with no number where the side cameras belong."""
    side_cameras = cells[1:_UDACITY_CAMERAS]
    return len(cells) == len(UDACITY_ROLES) and not any(map(_NUMBER.fullmatch, side_cameras))


def _as_udacity(header: list[str], rows: list[TextRow], separator: str) -> tuple[list[TextRow], dict[int, str]] | None:
    """Return the rows in Udacity's layout and their flaws by line, or None if the log does not have that layout."""
    header, rows = _without_empty_columns(header, rows)
    udacity_rows = []
    flaws = {}
    for line, cells in rows:
        readings = _udacity_readings(cells, separator)
        udacity_rows.append((line, readings[0]))
        if len(readings) > 1:
            flaws[line] = "its decimal commas can be read two ways"
    if header:
        has_layout = _is_udacity_header(header)
    else:
        fitting_count = sum(_fits_udacity(cells) for _, cells in udacity_rows)
        has_layout = fitting_count >= max(len(rows) // 2, 1)
    return (udacity_rows, flaws) if has_layout else None


def _speed_unit(header: list[str], role_columns: Mapping[str, int], is_udacity: bool) -> str:
    """Return the unit of speed that the header states, or else mph if the log looks like Udacity's, or else m/s."""
    if header and "speed" in role_columns:
        speed_title = header[-1] if is_udacity else header[role_columns["speed"]]
        stated_unit = unit_in(speed_title)
        if stated_unit:
            return stated_unit
    has_centre = any(plain_name(cell) in ("center", "centre") for cell in header)
    return "mph" if is_udacity or has_centre else "m/s"


def _short_row_flaws(rows: list[TextRow], width: int, last_needed: int, ends_in_number: bool) -> dict[int, str]:
    """Return by line the flaws of the rows that lack the column `last_needed`, and of a last row that is cut off.

    `ends_in_number` says that the text stops in the middle of a number.
    """
    flaws = {line: "it has too few cells" for line, cells in rows if len(cells) <= last_needed}
    if rows:
        last_line, last_cells = rows[-1]
        is_shorter = len(rows) > 1 and len(last_cells) < min(width, len(rows[-2][1]))
        if ends_in_number or is_shorter:
            flaws[last_line] = "it is cut off"
    return flaws


def _long_row_flaws(path: Path, rows: list[TextRow], width: int, flawed_lines: Collection[int]) -> dict[int, str]:
    """Return by line the flaws of the rows that have too many cells and no picture.

    Raise InputError for such a row that would be read as a frame, since its values may be in the wrong columns.
    """
    flaws = {}
    for line, cells in rows:
        if not any(cells[width:]):
            continue
        if not names_picture(cells):
            flaws[line] = "it names no picture"
        elif line not in flawed_lines:
            raise InputError(
                f"{path}, line {line}, has more than {width} cells. Mend or remove it; "
                "if its numbers have decimal commas, save the file with semicolons between the cells."
            )
    return flaws


def read_log(path: Path, columns: Mapping[str, str]) -> Log:
    """Read a log's table, and find the roles of its columns. `columns` is what --columns says."""
    text = with_one_separator(tables.read_text(path))
    separator = separator_of(path, text) or ","
    header, rows = _header_and_rows(path, text, separator, columns)
    ends_in_number = tables.is_cut_off(path, text, rows)

    # --columns may leave roles out of Udacity's layout. If it says anything else, the log is read as any other.
    left_out = {role for role in _OPTIONAL_UDACITY_ROLES if columns.get(role, "").lower() == NO_COLUMN}
    udacity = _as_udacity(header, rows, separator) if columns.keys() <= left_out else None
    is_udacity = udacity is not None
    if udacity:
        rows, flaws = udacity
        header = [cell for cell in header if cell]
        role_columns = {role: index for index, role in enumerate(UDACITY_ROLES) if role not in left_out}
        guessed: list[str] = []
        width = len(UDACITY_ROLES)
    else:
        flaws = {}
        role_columns, guessed = find_roles(path, header, [cells for _, cells in rows], columns)
        row_widths = [len(cells) for _, cells in rows]
        width = len(header) or statistics.median_high(row_widths or [0])

    last_needed = max(role_columns.values())
    if last_needed >= width:
        raise InputError(f"{path} has {width} columns, so there is no column {last_needed + 1}. Check --columns.")
    flaws |= _short_row_flaws(rows, width, last_needed, ends_in_number)
    flaws |= _long_row_flaws(path, rows, width, flawed_lines=flaws)
    all_cells = (cell for _, cells in rows for cell in cells)
    return Log(
        path=path,
        role_columns=role_columns,
        rows=rows,
        flaws=flaws,
        decimal_comma=tables.has_decimal_commas(all_cells, separator),
        usual_speed_unit=_speed_unit(header, role_columns, is_udacity),
        is_udacity=is_udacity,
        header=header,
        guessed=guessed,
    )
