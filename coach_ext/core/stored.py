"""Reading stored files, which may be damaged or come from a stranger: one message, and a check of their content."""

import contextlib
import errno
import json
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from coach_ext.core.errors import InputError, RunError

RESTORE = "Restore it from a copy, or make it again."
DEEPEST_JSON = 100
_LONGEST_CAUSE = 300
#: What a missing file, or a wrong offset in one, gives. Other errors are the machine's, such as a full disk.
_DAMAGE_CODES = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP)


def damaged(path: Path, cause: object, remedy: str = RESTORE) -> InputError:
    """Return the error for a damaged file. The cause is put on one line, and cut if it is long."""
    text = " ".join(str(cause).split()).rstrip(".")
    if len(text) > _LONGEST_CAUSE:
        text = f"{text[:_LONGEST_CAUSE]}..."
    return InputError(f"{path} is damaged ({text}). {remedy}")


@contextlib.contextmanager
def reading(path: Path | None, remedy: str = RESTORE) -> Iterator[None]:
    """Turn what goes wrong with a file's content into an InputError that names it. Without a path it does nothing.

    Parsers raise errors of every kind for garbled bytes, so all are caught. Keep other work out of the block.
    """
    try:
        yield
    except Exception as error:
        names_the_file = isinstance(error, InputError) and str(path) in str(error)
        is_machines_fault = isinstance(error, OSError) and error.errno not in _DAMAGE_CODES
        if path is None or names_the_file or is_machines_fault or isinstance(error, RunError):
            raise
        if isinstance(error, MemoryError):
            raise InputError(f"{path} needs more memory than is free. Free some, or check the file.") from None
        raise damaged(path, _cause(error), remedy) from None


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def require(holds: object, cause: str) -> None:
    """Raise ValueError unless something holds. Use it inside `reading`, which makes a message of the clause `cause`."""
    if not holds:
        raise ValueError(cause)


def require_size(size: int, limit: int, what: str = "it") -> None:
    """Raise ValueError if a size is above a limit. Both are in bytes."""
    require(size <= limit, f"{what} would take {size / 2**20:,.0f} MB, and the limit is {limit >> 20:,} MB")


def is_plain_name(name: str) -> bool:
    """Say whether a name can only stand for something directly inside a folder, on any system."""
    return bool(name.strip(". ")) and "\0" not in name and PureWindowsPath(name).name == name


def parse_json(text: str | bytes) -> Any:
    """Parse JSON with a limit on nesting, since whatever later copies or prints the content recurses through it."""
    too_deep = f"it is nested more than {DEEPEST_JSON} deep"
    try:
        content = json.loads(text)
    except RecursionError:
        raise ValueError(too_deep) from None
    level = [content]
    for _ in range(DEEPEST_JSON):
        level = _children(level)
    require(not level, too_deep)
    return content


def _children(values: list[object]) -> list[object]:
    """Return all that lies directly inside the dicts and lists among these values."""
    children: list[object] = []
    for value in values:
        if isinstance(value, dict):
            children.extend(value.values())
        elif isinstance(value, list):
            children.extend(value)
    return children
