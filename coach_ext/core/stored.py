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
        is_worded = isinstance(error, RunError) or (isinstance(error, InputError) and str(path) in str(error))
        if path is None or is_worded or (isinstance(error, OSError) and error.errno not in _DAMAGE_CODES):
            raise
        if isinstance(error, MemoryError):
            raise InputError(f"{path} needs more memory than is free. Free some, or check the file.") from None
        cause = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or str(error)
        raise damaged(path, cause or type(error).__name__, remedy) from None


def require(holds: object, cause: str) -> None:
    """For use inside `reading`."""
    if not holds:
        raise ValueError(cause)


def require_size(size: int, limit: int, what: str = "it") -> None:
    require(size <= limit, f"{what} would take {size / 2**20:,.0f} MB, and the limit is {limit >> 20:,} MB")


def is_plain_name(name: str) -> bool:
    """Whether it can only name something directly inside a folder."""
    return bool(name.strip(". ")) and "\0" not in name and PureWindowsPath(name).name == name


def parse_json(text: str | bytes) -> Any:
    """With a limit on nesting, since whatever later copies or prints the content recurses through it."""
    too_deep = f"it is nested more than {DEEPEST_JSON} deep"
    try:
        level = [content := json.loads(text)]
    except RecursionError:
        raise ValueError(too_deep) from None
    for _ in range(DEEPEST_JSON):
        groups = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for group in groups for child in group]
    require(not level, too_deep)
    return content
