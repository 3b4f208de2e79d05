"""JSON objects from other people's files."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coach_ext.core.text_tables import LARGEST_TEXT_BYTES, decode, read_text
from coach_ext.data.formats.common.recording import UnusableError

_NOT_JSON = "it is cut off, or is not JSON"
#: A tub that lost power is padded with zero bytes.
_LINE = re.compile(r"[^\0 \t\r\n][^\r\n]*")


def _record(value: Any) -> dict[str, Any] | UnusableError:
    return value if isinstance(value, dict) else UnusableError("it is not a JSON object")


def read_record(path: Path) -> dict[str, Any]:
    """The file may be compressed by gzip."""
    try:
        if path.suffix == ".gz":
            with gzip.open(path) as file:
                text = decode(file.read(LARGEST_TEXT_BYTES))
        else:
            text = read_text(path)
        record = _record(json.loads(text))
    except (json.JSONDecodeError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error):
        raise UnusableError(_NOT_JSON) from None
    except OSError as error:
        raise UnusableError(f"cannot be opened: {error.strerror}") from None
    if isinstance(record, UnusableError):
        raise record
    return record


def numbered_records(path: Path) -> Iterator[tuple[int, dict[str, Any] | UnusableError]]:
    """Each object, or what is wrong with it, with its first line. They may have a line each, be indented, or a list."""
    text, position, line = read_text(path).replace("\r\n", "\n").replace("\r", "\n"), 0, 1
    while found := _LINE.search(text, position):
        line, own, end = line + text.count("\n", position, found.start()), found[0].rstrip("\0 \t"), found.end()
        try:
            value, end = json.JSONDecoder().raw_decode(text, found.start()) if own in "[{" else (json.loads(own), end)
            records = list(map(_record, value if isinstance(value, list) and value else [value]))
        except (ValueError, RecursionError):
            records = [UnusableError(_NOT_JSON)]
            if own in "[{":  # The rest of an indented object is not counted line by line.
                end = start if (start := text.find("\n{", end)) >= 0 else len(text)
        yield from ((line, record) for record in records)
        line, position = line + text.count("\n", found.start(), end), end
