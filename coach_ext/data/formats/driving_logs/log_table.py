"""Cuts a driving log into a header and rows of one width, however it was saved."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import SEPARATORS, SNIFFED_BYTES, Table, plain_name, read_text, rows_of
from coach_ext.data.formats.common.picture_paths import PICTURE_SUFFIX, is_picture_path
from coach_ext.data.formats.driving_logs import udacity
from coach_ext.data.formats.driving_logs.log_roles import role_of

#: Some logs have only a space between the picture and the steering, and a comma after that.
_SPACE_FOR_COMMA = re.compile(rf"({PICTURE_SUFFIX})[ \t]+(?=-?\d+\.\d+,)", re.IGNORECASE)


@dataclass
class Log(Table):
    """A table whose every row names a picture, and has a cell for each of the header's, which may be empty."""

    #: By line, why any other row is skipped.
    flaws: dict[int, str] = field(default_factory=dict)
    is_udacity: bool = False
    #: By role, the index of its column.
    roles: dict[str, int] = field(default_factory=dict)
    #: By line, the file of a row that has one to itself.
    files: dict[int, Path] = field(default_factory=dict)
    #: By line, the number in the name of that file.
    frame_numbers: dict[int, int] = field(default_factory=dict)

    def cells(self, role: str) -> dict[int, str]:
        """Return by line the cells of a role's column. A role that the log lacks has none."""
        return {line: row[self.roles[role]] for line, row in self.rows.items()} if role in self.roles else {}

    def title(self, role: str) -> str:
        return plain_name(self.header[self.roles[role]].replace("\N{DEGREE SIGN}", " deg"))

    def name_of(self, column: int) -> str:
        return self.header[column] or f"column {column + 1}"

    def place(self, line: int) -> str:
        return str(self.files.get(line, f"{self.path}, line {line}"))


def _is_frame(cells: list[str], separator: str) -> bool:
    """Say whether a row has a picture's path and a number, each in a cell of its own, and is no sentence."""
    others = [cell for cell in cells if not is_picture_path(cell)]
    words = [cell for cell in others if not re.fullmatch(r"\W?\d[-+\d.,eE%]*", cell)]
    return len(words) < len(others) < len(cells) and not (separator == " " and len(words) > 1)


def separator_of(text: str) -> str | None:
    """Return the first separator that finds over half as many frames as the best, or None if the text is no log."""
    start = _SPACE_FOR_COMMA.sub(r"\1,", text[:SNIFFED_BYTES])
    counts = {mark: sum(_is_frame(row, mark) for row in rows_of(start, mark).values()) for mark in f"{SEPARATORS} "}
    return next((mark for mark, count in counts.items() if count > max(counts.values()) / 2), None)


def _known_names(cells: list[str]) -> int:
    return sum(bool(role_of(cell)) or plain_name(cell) in ("image", "filename") for cell in cells)


def read_log(path: Path) -> Log:
    """Read a log. Its header is the row above the first picture that has the most known names, if one has words."""
    text = _SPACE_FOR_COMMA.sub(r"\1,", read_text(path))
    separator = separator_of(text) or ","
    all_rows = rows_of(re.sub(rf"\A# (?!.*{PICTURE_SUFFIX})", "", text), separator)  # NumPy's header is a comment.
    rows = {line: cells for line, cells in all_rows.items() if any(map(is_picture_path, cells))}
    if not rows:
        raise InputError(f"{path} names no picture. A log needs a picture's path and the steering in each row.")
    width = sorted(map(len, rows.values()))[len(rows) // 2]
    above = {line: cells for line, cells in all_rows.items() if line < min(rows)}
    headers = [line for line, cells in above.items() if sum(cell[:1].isalpha() for cell in cells) > 1]
    headers = [line for line in headers if _known_names(above[line]) or len(above[line]) == width]
    start = max(reversed(headers), key=lambda line: _known_names(above[line]), default=0)
    header = above.get(start, [""] * width)
    if len(header) == width - 1 and separator == ",":  # Its first two words may have only a space between them too.
        header = header[0].split(" ", 1) + header[1:]

    flaws = {}
    for line, cells in all_rows.items():
        if line <= (start or min(rows)) or line in rows or cells == header:
            continue
        if _known_names(cells) < 2:
            flaws[line] = "it names no picture"
        elif list(map(role_of, cells)) != list(map(role_of, header if start else udacity.HEADER)):
            raise InputError(f"{path}, line {line}, is a header with other columns. Split the file there.")
    cut_off = Table(path, header, all_rows).cut_off_line(text)
    if cut_off in rows:
        flaws[cut_off] = "it is cut off"
        del rows[cut_off]
    as_udacity = udacity.in_seven_columns(header, rows, separator)
    if as_udacity:
        header, rows, ambiguous_lines = as_udacity
        flaws |= dict.fromkeys(ambiguous_lines, "its decimal commas can be read two ways")
    for line, cells in rows.items():
        if any(cells[len(header) :]):
            remedy = "Mend or remove it; if its numbers have decimal commas, save the file with semicolons."
            raise InputError(f"{path}, line {line}, has more than {len(header)} cells. {remedy}")
    padded = {line: (cells + [""] * len(header))[: len(header)] for line, cells in rows.items() if line not in flaws}
    return Log(path, header, padded, separator, flaws, is_udacity=bool(as_udacity))
