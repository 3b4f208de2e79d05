"""Reads tables as people and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import charset_normalizer
import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError

SEPARATORS = ",;\t|"
#: Titles and notes may stand above the header.
HEADER_WITHIN_LINES = 20
LARGEST_TEXT_BYTES = 256 * 2**20
SNIFFED_BYTES = 2**16
_MOST_LINES_PER_ROW = 100
#: Among all encodings, a table's few words are too little to go by: most Cyrillic logs pass for Thai or Hebrew.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "gb2312", "shift_jis"]
_TRUTH = {"true": 1.0, "false": 0.0}
#: A number whose comma cannot group thousands, such as "0,125", "12,5" or "1,2345".
_DECIMAL_COMMA_NUMBER = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))")
_NUMBER_CHARACTERS = re.compile(r"[-+\d.,eE]+")
#: The end of a number that may have been about to go on, such as "3.", "1e-", "1e-0" or "-".
_OPEN_END = re.compile(r"([.,]|[eE][-+]?0?|^-)$")
#: A table's last cell is compared with this many above it, to tell whether it was cut off.
_COMPARED_ROWS = 5
#: A row's line number, from 1, and its cells.
TextRow = tuple[int, list[str]]


def decode(content: bytes) -> str:
    """Return bytes as text, in the encoding that fits them best. What is no text gives an empty string."""
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)
    for reading in readings:
        if reading.encoding == "utf_8" and reading.multi_byte_usage:  # Valid UTF-8 is never a coincidence.
            return str(reading)
    best = readings.best()
    return "" if best is None else str(best)


def read_text(path: Path) -> str:
    """Return the text of a file in any usual encoding. Raises InputError if it is too large."""
    if path.stat().st_size > LARGEST_TEXT_BYTES:
        raise InputError(f"{path} is larger than {LARGEST_TEXT_BYTES >> 20} MB, the limit for text. Split it.")
    return decode(path.read_bytes())


def first_lines(path: Path) -> str:
    """Return the ASCII characters of a file's beginning, which are enough to tell what kind of table it is."""
    with path.open("rb") as file:
        return file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def plain_name(name: str) -> str:
    """Return a column's name in the form in which names are compared: "Speed (m/s)" becomes "speed_m_s"."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def text_rows(path: Path, text: str, separator: str) -> Iterator[TextRow]:
    """Yield the rows, without blank ones and comments. A stray quotation mark cannot swallow the rows below it."""
    lines = list(io.StringIO(text, newline=None))
    index = 0
    width = None
    while index < len(lines):
        line = lines[index]
        try:
            row = next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise InputError(f"{path}, line {index + 1}: {error}. Save it as a plain CSV file.") from None
        lines_taken = 1
        has_open_quote = line.count('"') % 2 == 1
        if has_open_quote:
            longer_row = _row_across_lines(lines, index, separator, width)
            if longer_row:
                row, lines_taken = longer_row
        if any(cell.strip() for cell in row) and not row[0].startswith("# "):
            width = len(row)
            yield index + 1, row
        index += lines_taken


def _row_across_lines(lines: list[str], first: int, separator: str, width: int | None) -> tuple[list[str], int] | None:
    """Return a row with a line break in a quoted cell, and how many lines it takes, or None for a stray mark.

    The marks are stray if they do not pair, or if a line that they enclose has as many cells as the row above.
    """
    following = lines[first : first + _MOST_LINES_PER_ROW]
    reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        row = next(reader)
    except csv.Error:
        return None
    taken = following[: reader.line_num]
    full_width = width or len(row)
    full_lines = sum(line.count(separator) + 1 >= full_width for line in taken)
    return (row, len(taken)) if full_lines < 2 else None


def has_decimal_commas(cells: Iterable[str], separator: str) -> bool:
    """Say whether a comma inside one of a table's numbers is a decimal mark.

    Where commas separate cells, it could also group thousands. Then it takes a number such as "0,5" to tell.
    """
    if separator != ",":
        return True
    return any(_DECIMAL_COMMA_NUMBER.fullmatch(cell.strip()) for cell in cells if "," in cell)


def parse_number(cell: str, decimal_comma: bool) -> float:
    """Return the number in a cell. "true" is 1 and "false" is 0. Raises ValueError for anything but a finite number."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if decimal_comma:
        text = text.replace(",", ".")
    value = float(text)
    if not math.isfinite(value) or "_" in text:  # Python would read "1_000" as a number.
        raise ValueError(cell)
    return value


def is_cut_off(path: Path, text: str, rows: Sequence[TextRow]) -> bool:
    """Say whether the text stops, without a line end, in what is only the beginning of a number.

    A number that is merely shorter than those above may be whole. It is kept, with a note if they are all as long.
    """
    stops_inside_cell = bool(text[-1:].strip())
    if not stops_inside_cell or len(rows) < 2:
        return False
    *above, last = (cells[-1].strip() for _, cells in rows[-_COMPARED_ROWS - 1 :])
    if not _NUMBER_CHARACTERS.fullmatch(last):
        return False
    if _OPEN_END.search(last):
        # Some programs write a whole number as "3.". Then the cells above end in the same way.
        final = last[-1]
        is_tables_style = final in ".," and any(cell.endswith(final) for cell in above)
        return not is_tables_style
    decimals_above = {_decimal_count(cell) for cell in above}
    are_all_as_long = len(above) > 2 and len(decimals_above) == 1
    if are_all_as_long and 0 < _decimal_count(last) < _decimal_count(above[0]):
        console.say(f"Note: {path} ends in {last}, with fewer decimals than above. If it was cut off, remove the line.")
    return False


def _decimal_count(cell: str) -> int:
    """Return how many characters follow the first point or comma in a cell."""
    _, _, decimals = cell.replace(",", ".").partition(".")
    return len(decimals)


def find_header(path: Path, text: str, required: Sequence[str]) -> tuple[list[str], list[TextRow], str]:
    """Return the first row that has the `required` columns, the rows below it, and their separator."""
    fewest_missing = list(required)
    for separator in SEPARATORS:
        rows = text_rows(path, text, separator)
        for _, header in itertools.islice(rows, HEADER_WITHIN_LINES):
            columns = {plain_name(cell) for cell in header}
            missing = [name for name in required if plain_name(name) not in columns]
            if not missing:
                below = [(line, cells) for line, cells in rows if cells != header]  # Joined files repeat the header.
                return header, below, separator
            fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(
        f"{path} has no header with the columns {', '.join(fewest_missing)}. Check that it is the right file."
    )


def read_numbers(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, blanks: bool = False
) -> dict[str, np.ndarray]:
    """Return the wanted columns of a file, by name. The file may have them in any order, and spelt in any case.

    With `blanks`, an empty cell is NaN. Without, it is an error, but a last line that was cut off is left out, with a
    warning.
    """
    header, rows, separator = find_header(path, read_text(path), required)
    if rows and not blanks:
        last_line, last_cells = rows[-1]
        if is_short(last_cells, header):
            rows.pop()
            console.warn(f"{path}, line {last_line}, is cut off and is left out.")
    return number_columns(path, header, rows, separator, (*required, *optional), blanks=blanks)


def is_short(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Say whether a row has nothing in the last column that the header names."""
    last_column = max(index for index, cell in enumerate(header) if cell.strip())
    return len(cells) <= last_column or not cells[last_column].strip()


def _column_indices(path: Path, header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """Return where in a header each wanted column is, if it is there. Raises InputError if one is there twice."""
    spellings = {plain_name(name): name for name in wanted}
    names = [spellings.get(plain_name(cell)) for cell in header]
    indices = {name: index for index, name in enumerate(names) if name}
    for name in indices:
        if names.count(name) > 1:
            raise InputError(f"{path} has the column {name} twice. Remove one.")
    return indices


def number_columns(
    path: Path, header: list[str], rows: Sequence[TextRow], separator: str, wanted: Sequence[str], *, blanks: bool
) -> dict[str, np.ndarray]:
    """Return the numbers of each `wanted` column that the header has. An empty cell is NaN if `blanks` allows it."""
    indices = _column_indices(path, header, wanted)
    all_cells = (cell for _, row in rows for cell in row)
    decimal_comma = has_decimal_commas(all_cells, separator)
    columns = {name: np.full(len(rows), np.nan) for name in indices}
    for position, (line, row) in enumerate(rows):
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{path}, line {line}, has more cells than the header. Mend or remove the line.")
        for name, index in indices.items():
            cell = row[index] if index < len(row) else ""
            if blanks and not cell.strip():
                continue
            try:
                columns[name][position] = parse_number(cell, decimal_comma)
            except ValueError:
                raise InputError(
                    f"{path}, line {line}: {name} is {cell[:40]!r}, not a number. Mend or remove the line."
                ) from None
    return columns
