"""Reads JSON objects from other people's files."""

import ast
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coach_ext.core.stored import lfs_cause
from coach_ext.core.text_tables import LARGEST_TEXT_BYTES, decode, read_text
from coach_ext.data.formats.common.recording import UnusableError

_NOT_JSON = "it is cut off, or is not JSON"
#: Python's parser needs far more memory than JSON's.
_LONGEST_PYTHON_TEXT = 2**20
_NOT_AN_OBJECT = "it is not a JSON object"
#: A line from its first visible character. A tub that lost power is padded with zero bytes.
_LINE = re.compile(r"[^\0 \t\r\n][^\r\n]*")
#: The first lines of a value that is indented over several lines.
_OPENING_LINES = ("[", "{", "[{")


def _read_text(path: Path) -> str:
    if path.suffix == ".gz":
        with gzip.open(path) as file:
            return decode(file.read(LARGEST_TEXT_BYTES))
    return read_text(path)


def _parsed(text: str) -> object:
    """Parse JSON, or a dict as Python prints it, which some recorders write instead. Neither runs any code."""
    is_pythons = text.lstrip().startswith("{'") and len(text) <= _LONGEST_PYTHON_TEXT
    return ast.literal_eval(text.strip()) if is_pythons else json.loads(text)


def read_record(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, which may be compressed by gzip. Raise UnusableError if it holds none."""
    try:
        record = _parsed(_read_text(path))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error):
        raise UnusableError(lfs_cause(path) or _NOT_JSON) from None
    except OSError as error:
        raise UnusableError(f"cannot be opened: {error.strerror}") from None
    if not isinstance(record, dict):
        raise UnusableError(_NOT_AN_OBJECT)
    return record


def _value_at(text: str, line: re.Match[str]) -> tuple[object, int]:
    """Return the JSON value that begins on this line of the text, or an UnusableError, and the position of its end."""
    content = line[0].rstrip("\0 \t")
    if content not in _OPENING_LINES:
        try:
            return json.loads(content), line.end()
        except (ValueError, RecursionError):
            return UnusableError(_NOT_JSON), line.end()
    try:
        return json.JSONDecoder().raw_decode(text, line.start())
    except (ValueError, RecursionError):
        # The rest of a damaged, indented object is passed over, so that it is not counted line by line.
        next_object = text.find("\n{", line.end())
        end = next_object if next_object >= 0 else len(text)
        return UnusableError(_NOT_JSON), end


def numbered_records(path: Path) -> Iterator[tuple[int, dict[str, Any] | UnusableError]]:
    """Yield for each JSON object in a file the number of its first line, and the object or what is wrong with it.

    The objects may have a line each, be indented, or form a list. Those of a list all have the list's first line.
    """
    pointer = lfs_cause(path)
    if pointer:
        yield 1, UnusableError(pointer)
        return
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    position = 0
    line_number = 1
    while True:
        line = _LINE.search(text, position)
        if not line:
            return
        line_number += text.count("\n", position, line.start())
        value, position = _value_at(text, line)
        records = value if isinstance(value, list) and value else [value]
        for record in records:
            if isinstance(record, dict | UnusableError):
                yield line_number, record
            else:
                yield line_number, UnusableError(_NOT_AN_OBJECT)
        line_number += text.count("\n", line.start(), position)
