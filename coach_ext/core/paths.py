"""Paths that a user gives to a public function."""

import os
from collections.abc import Iterable
from pathlib import Path

from coach_ext.core.errors import InputError

PathArgument = str | os.PathLike[str]


def as_path(value: object, argument: str) -> Path:
    """Return a user's value as a path, with ~ expanded. Raises InputError, which names `argument`, if it is none."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"`{argument}` is {value!r:.60}, which is not a path. Give a str or a Path.")
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Unlike Path's, it leaves the ~ of an unknown user alone.


def as_paths(value: object, argument: str) -> list[Path]:
    """Return a user's value, which is one path or several, as a list that is not empty."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    paths = [as_path(item, argument) for item in items]
    if not paths:
        raise InputError(f"`{argument}` is empty. Give at least one folder.")
    return paths
