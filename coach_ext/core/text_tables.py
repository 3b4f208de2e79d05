"""Reads tables as people and spreadsheets save them. `charset_normalizer` decodes them, and `csv` cuts them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError

#: A comma is tried late, since the others leave decimal commas inside their cells.
SEPARATORS = ";\t|,"
LARGEST_TEXT_BYTES = 256 * 2**20
SNIFFED_BYTES = 2**16
#: Among all encodings, a table's few words are too little to go by: most Cyrillic logs pass for Thai or Hebrew.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "gb2312", "shift_jis"]
#: A number whose comma cannot group thousands, such as "0,125" or "12,5".
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|[\d.]+,(\d{1,2}|\d{4,}))")
#: What groups thousands beyond doubt: a space, or a mark that is followed by the other one.
_GROUPING = re.compile(r"(?<=\d)([ ']|,(?=[\d,]+\.)|\.(?=[\d.]+,))(?=\d{3})")
#: By the number of its first line, the cells of each row.
Rows = dict[int, list[str]]


def decode(content: bytes) -> str:
    """Return bytes as text, in the encoding that fits them best. What is no text gives an empty string."""
    return str(charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best() or "")


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_TEXT_BYTES:
        raise InputError(f"{path} is larger than {LARGEST_TEXT_BYTES >> 20} MB, the limit for text. Split it.")
    return decode(path.read_bytes())


def first_lines(path: Path) -> str:
    """Return the ASCII characters of a file's beginning, which are enough to tell what kind of file it is."""
    with path.open("rb") as file:
        return file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def plain_name(name: str) -> str:
    """Return a name in the form in which names are compared: "Speed (m/s)" becomes "speed_m_s"."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_")


def rows_of(text: str, separator: str) -> Rows:
    """Return the rows of a table, without blank ones and comments."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = {reader.line_num - "".join(cells).count("\n"): cells for cells in reader}
    except csv.Error:  # A stray quotation mark must not swallow the rows below it.
        rows = {number: line.split(separator) for number, line in enumerate(io.StringIO(text, newline=None), 1)}
    stripped = {line: [cell.strip().strip('"') for cell in cells] for line, cells in rows.items()}
    return {line: cells for line, cells in stripped.items() if any(cells) and not cells[0].startswith("# ")}


def parse_number(cell: str, decimal_comma: bool) -> float:
    """Return the number in a cell, where "true" is 1 and "50%" is 0.5. Raises ValueError unless it is a finite one."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\N{MINUS SIGN}", "-")
    if text in ("true", "false"):
        return float(text == "true")
    digits = _GROUPING.sub("", text.removesuffix("%"))
    value = float(digits.replace(",", ".") if decimal_comma else digits)
    if not math.isfinite(value) or "_" in text:  # Python would read "1_000" as a number.
        raise ValueError(cell)
    return value / 100 if text.endswith("%") else value


@dataclass
class Table:
    path: Path
    header: list[str]
    rows: Rows
    separator: str = ","

    def __post_init__(self) -> None:
        cells = (cell for row in self.rows.values() for cell in row if "," in cell)
        #: Where commas separate cells, one inside a number could also group thousands.
        self.decimal_comma = self.separator != "," or any(map(_DECIMAL_COMMA.fullmatch, cells))

    def cut_off_line(self, text: str) -> int | None:
        """Return the last line if it is narrower than the row above, or if the `text` may stop inside its number."""
        if len(self.rows) < 2:
            return None
        *above, last = list(self.rows.values())[-10:]
        decimals = [len(re.sub(r"^[^.,]*|[eE].*", "", cells[-1])) for cells in (*above, last)]
        has_fewer_decimals = len(above) > 2 and len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0]
        has_open_end = re.fullmatch(r"-|[-\d.,]+[eE][-+]?0?|", last[-1]) and above[-1][-1]
        stops_in_number = not text.endswith(("\n", "\r")) and (has_fewer_decimals or has_open_end)
        is_narrower = len(last) < min(len(self.header), len(above[-1]))
        return max(self.rows) if is_narrower or stops_in_number else None

    def numbers(self, name: str, *, blanks: bool = False) -> np.ndarray:
        """Return the numbers of the column that has this header. An empty cell is NaN if `blanks` allows it."""
        index, *others = (index for index, title in enumerate(self.header) if plain_name(title) == plain_name(name))
        if others:
            raise InputError(f"{self.path} has the column {name} twice. Remove one.")
        values = []
        for line, cells in self.rows.items():
            if any(cells[len(self.header) :]):
                raise InputError(f"{self.path}, line {line}, has more cells than the header. Mend or remove the line.")
            cell = cells[index] if index < len(cells) else ""
            try:
                values.append(math.nan if blanks and not cell else parse_number(cell, self.decimal_comma))
            except ValueError:
                problem = f"{name} is {cell[:40]!r}, not a number"
                raise InputError(f"{self.path}, line {line}: {problem}. Mend or remove the line.") from None
        return np.array(values, float)


def table_with(path: Path, text: str, required: Sequence[str]) -> Table:
    """Return the table below the first row that has the `required` columns. Joined files may repeat that row."""
    fewest_missing = list(required)
    for separator in SEPARATORS:
        for line, header in rows_of(text[:SNIFFED_BYTES], separator).items():
            missing = [name for name in required if plain_name(name) not in map(plain_name, header)]
            if not missing:
                rows = {key: cells for key, cells in rows_of(text, separator).items() if key > line and cells != header}
                return Table(path, header, rows, separator)
            fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(
        f"{path} has no header with the columns {', '.join(fewest_missing)}. Check that it is the right file."
    )


def read_numbers(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, blanks: bool = False
) -> dict[str, np.ndarray]:
    """Return the wanted columns of a file, by name. A last line that was cut off is left out, with a warning."""
    text = read_text(path)
    table = table_with(path, text, required)
    cut_off = table.cut_off_line(text)
    if cut_off:
        del table.rows[cut_off]
        console.warn(f"{path}, line {cut_off}, is cut off and is left out.")
    present = [name for name in optional if plain_name(name) in map(plain_name, table.header)]
    return {name: table.numbers(name, blanks=blanks) for name in (*required, *present)}
