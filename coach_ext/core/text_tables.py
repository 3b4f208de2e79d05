"""Reads tables of numbers as people and spreadsheets save them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError

_SEPARATORS = ",;\t|"
#: Titles and notes may stand above the header.
_HEADER_WITHIN_LINES = 20
_TRUTH = {"true": 1.0, "false": 0.0}


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark; anything else is taken as Windows-1252."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without blank rows and comments."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row) and not row[0].startswith("# "):
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as a plain CSV file.") from None


def _number(cell: str, decimal_comma: bool) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    value = _TRUTH[text.lower()] if text.lower() in _TRUTH else float(text.replace(",", ".") if decimal_comma else text)
    if not math.isfinite(value):
        raise ValueError(cell)
    return value


def read_numbers(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, blanks: bool = False
) -> dict[str, np.ndarray]:
    """The wanted columns, in any order and spelt in any case. An empty cell is NaN if `blanks`, and else an error.

    A last line that was cut off is left out, with a warning.
    """
    text = read_text(path)
    wanted = {_plain(name): name for name in (*required, *optional)}
    nearest: list[str] = list(required)
    for separator in _SEPARATORS:
        rows = _rows(path, text, separator)
        for _, (_, header) in zip(range(_HEADER_WITHIN_LINES), rows, strict=False):
            names = [wanted.get(_plain(cell)) for cell in header]
            missing = [name for name in required if name not in names]
            if not missing:
                return _read_body(path, header, names, list(rows), separator, blanks)
            nearest = min(nearest, missing, key=len)
    raise InputError(f"{path} has no header with the columns {', '.join(nearest)}. Check that it is the right file.")


def _read_body(
    path: Path,
    header: list[str],
    names: list[str | None],
    rows: list[tuple[int, list[str]]],
    separator: str,
    blanks: bool,
) -> dict[str, np.ndarray]:
    places = {name: index for index, name in enumerate(names) if name}
    if twice := [name for name in places if names.count(name) > 1]:
        raise InputError(f"{path} has the column {twice[0]} twice. Remove one.")
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    rows = [(line, row) for line, row in rows if row != header]  # Joined files repeat it.
    if rows and not blanks and (len(rows[-1][1]) < width or not rows[-1][1][width - 1].strip()):
        console.warn(f"{path}, line {rows.pop()[0]}, is cut off and is left out.")
    # Where commas separate cells, one inside a number could also group thousands; "0,5" cannot.
    decimal_comma = separator != "," or any(
        re.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))", cell.strip()) for _, row in rows for cell in row if "," in cell
    )
    columns = {name: np.full(len(rows), np.nan) for name in places}
    for position, (line, row) in enumerate(rows):
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{path}, line {line}, has more cells than the header. Mend or remove the line.")
        for name, index in places.items():
            cell = row[index] if index < len(row) else ""
            try:
                if cell.strip() or not blanks:
                    columns[name][position] = _number(cell, decimal_comma)
            except ValueError:
                raise InputError(
                    f"{path}, line {line}: {name} is {cell!r}, not a number. Mend or remove the line."
                ) from None
    return columns
