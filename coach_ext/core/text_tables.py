"""Reads tables as people and spreadsheets save them."""

import csv
import io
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
#: Its line number, and its cells.
TextRow = tuple[int, list[str]]


def decode(content: bytes) -> str:
    """Empty for what is no text. Of the readings, which come best first, valid UTF-8 is never a coincidence."""
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)
    return str(min(readings, key=lambda item: not (item.encoding == "utf_8" and item.multi_byte_usage), default=""))


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_TEXT_BYTES:
        raise InputError(f"{path} is larger than {LARGEST_TEXT_BYTES >> 20} MB, the limit for text. Split it.")
    return decode(path.read_bytes())


def first_lines(path: Path) -> str:
    """Only their ASCII characters, which are enough to tell what kind of table the file is."""
    with path.open("rb") as file:
        return file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def text_rows(path: Path, text: str, separator: str) -> Iterator[TextRow]:
    """Yield the rows, without blank ones and comments. A stray quotation mark cannot swallow the rows below it."""
    lines = list(io.StringIO(text, newline=None))
    index, width = 0, None
    while index < len(lines):
        try:
            row = next(csv.reader([lines[index].rstrip("\n")], delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise InputError(f"{path}, line {index + 1}: {error}. Save it as a plain CSV file.") from None
        is_open = lines[index].count('"') % 2 == 1
        row, count = (is_open and _row_across_lines(lines, index, separator, width)) or (row, 1)
        if any(cell.strip() for cell in row) and not row[0].startswith("# "):
            width = len(row)
            yield index + 1, row
        index += count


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
    full_lines = sum(line.count(separator) + 1 >= (width or len(row)) for line in taken)
    return (row, len(taken)) if full_lines < 2 else None


def has_decimal_commas(cells: Iterable[str], separator: str) -> bool:
    """Where commas separate cells, one inside a number could also group thousands; that of "0,5" cannot."""
    return separator != "," or any(
        re.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))", cell.strip()) for cell in cells if "," in cell
    )


def parse_number(cell: str, decimal_comma: bool) -> float:
    """Raises ValueError for anything but a finite number."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    value = _TRUTH[text.lower()] if text.lower() in _TRUTH else float(text.replace(",", ".") if decimal_comma else text)
    if not math.isfinite(value) or "_" in text:
        raise ValueError(cell)
    return value


def is_cut_off(path: Path, text: str, rows: Sequence[TextRow]) -> bool:
    """Whether the text stops, without a line end, in what is only the beginning of a number.

    A number that is merely shorter than those above may be whole. It is kept, with a note if they are all as long.
    """
    if not text[-1:].strip() or len(rows) < 2:
        return False
    *above, last = (cells[-1].strip() for _, cells in rows[-6:])
    if not re.fullmatch(r"[-+\d.,eE]+", last):
        return False
    if re.search(r"([.,]|[eE][-+]?0?|^-)$", last):
        return not any(cell.endswith(last[-1]) for cell in above) or last[-1] not in ".,"
    decimals = [len(re.sub(r"^[^.,]*[.,]?", "", cell)) for cell in (*above, last)]
    if len(above) > 2 and len(set(decimals[:-1])) == 1 and 0 < decimals[-1] < decimals[0]:
        console.say(f"Note: {path} ends in {last}, with fewer decimals than above. If it was cut off, remove the line.")
    return False


def find_header(path: Path, text: str, required: Sequence[str]) -> tuple[list[str], list[TextRow], str]:
    """The first row with these columns, the rows below it, and their separator."""
    nearest = list(required)
    for separator in SEPARATORS:
        rows = text_rows(path, text, separator)
        for _, (_, header) in zip(range(HEADER_WITHIN_LINES), rows, strict=False):
            missing = [name for name in required if plain_name(name) not in map(plain_name, header)]
            if not missing:
                return header, [row for row in rows if row[1] != header], separator  # Joined files repeat it.
            nearest = min(nearest, missing, key=len)
    raise InputError(f"{path} has no header with the columns {', '.join(nearest)}. Check that it is the right file.")


def read_numbers(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, blanks: bool = False
) -> dict[str, np.ndarray]:
    """The wanted columns, in any order and spelt in any case. An empty cell is NaN if `blanks`, and else an error.

    A last line that was cut off is left out, with a warning.
    """
    header, rows, separator = find_header(path, read_text(path), required)
    if rows and not blanks and is_short(rows[-1][1], header):
        console.warn(f"{path}, line {rows.pop()[0]}, is cut off and is left out.")
    return number_columns(path, header, rows, separator, (*required, *optional), blanks=blanks)


def is_short(cells: Sequence[str], header: Sequence[str]) -> bool:
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    return len(cells) < width or not cells[width - 1].strip()


def number_columns(
    path: Path, header: list[str], rows: Sequence[TextRow], separator: str, wanted: Sequence[str], *, blanks: bool
) -> dict[str, np.ndarray]:
    spellings = {plain_name(name): name for name in wanted}
    names = [spellings.get(plain_name(cell)) for cell in header]
    places = {name: index for index, name in enumerate(names) if name}
    if twice := [name for name in places if names.count(name) > 1]:
        raise InputError(f"{path} has the column {twice[0]} twice. Remove one.")
    decimal_comma = has_decimal_commas((cell for _, row in rows for cell in row), separator)
    columns = {name: np.full(len(rows), np.nan) for name in places}
    for position, (line, row) in enumerate(rows):
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{path}, line {line}, has more cells than the header. Mend or remove the line.")
        for name, index in places.items():
            cell = row[index] if index < len(row) else ""
            try:
                if cell.strip() or not blanks:
                    columns[name][position] = parse_number(cell, decimal_comma)
            except ValueError:
                raise InputError(
                    f"{path}, line {line}: {name} is {cell[:40]!r}, not a number. Mend or remove the line."
                ) from None
    return columns
