"""Reading stored files, which may be damaged or come from a stranger: one message, and a check of their content."""

import contextlib
import errno
import json
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from coach_ext.core.errors import InputError, RunError

RESTORE = "Restore it from a copy, or make it again."
DEEPEST_JSON = 100
_LONGEST_CAUSE = 300
#: What a missing file, or a wrong offset in one, gives. Other errors are the machine's, such as a full disk.
_DAMAGE_CODES = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP)
_SNIFFED_BYTES = 256
_LFS_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\s")


def first_bytes(source: Path | IO[bytes]) -> bytes:
    """Return the beginning of a file, or no bytes if it cannot be read. An open file keeps its position."""
    with contextlib.suppress(OSError, ValueError):
        if not isinstance(source, Path):
            position = source.tell()
            source.seek(0)
            beginning = source.read(_SNIFFED_BYTES)
            source.seek(position)
            return beginning
        if source.is_file():  # Reading a pipe could wait for ever.
            with source.open("rb") as file:
                return file.read(_SNIFFED_BYTES)
    return b""


def lfs_cause(source: Path | IO[bytes]) -> str | None:
    """Return a clause with the cause and the remedy if a file is a pointer of Git LFS, and else None."""
    if not _LFS_POINTER.match(first_bytes(source)):
        return None
    return "it is only a Git LFS pointer; install Git LFS, and run `git lfs pull` in its repository to fetch the file"


def require_no_pointer(path: Path) -> None:
    """Raise InputError if a file is a pointer of Git LFS."""
    error = _pointer_error(path)
    if error:
        raise error from None


def _pointer_error(path: Path) -> InputError | None:
    cause = lfs_cause(path)
    return InputError(f"{path} cannot be read, as {cause}.") if cause else None


def damaged(path: Path, cause: object, remedy: str = RESTORE) -> InputError:
    """Return the error for a damaged file, or for a pointer in its place. A long cause is cut, and put on one line."""
    pointer_error = _pointer_error(path)
    if pointer_error:
        return pointer_error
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
        if path is not None:
            require_no_pointer(path)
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
