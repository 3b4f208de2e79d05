"""JSON objects from other people's files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coach_ext.core.text_tables import read_text
from coach_ext.data.importers.recording import UnusableError


def parse_record(text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        raise UnusableError("it is cut off, or is not JSON") from None
    if not isinstance(record, dict):
        raise UnusableError("it is not a JSON object")
    return record


def read_record(path: Path) -> dict[str, Any]:
    try:
        return parse_record(read_text(path))
    except OSError as error:
        raise UnusableError(f"cannot be opened: {error.strerror}") from None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without blank ones. A tub that lost power is padded with zero bytes."""
    lines = read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return ((number, text) for number, line in enumerate(lines, 1) if (text := line.strip("\0 \t")))
