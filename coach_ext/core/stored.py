"""Reading stored files, which may be damaged or come from a stranger: one message, and a check of their content."""

import contextlib
import dataclasses
import errno
import functools
import json
import math
import types
import typing
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from coach_ext.core.errors import InputError, RunError

RESTORE = "Restore it from a copy, or make it again."
DEEPEST_JSON = 100
_LONGEST_CAUSE = 300
#: What a missing file, or a wrong offset in one, gives. Other errors are the machine's, such as a full disk.
_DAMAGE_CODES = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP)
_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", types.NoneType: "null"}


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


@functools.cache
def _shape_of(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    shape = {}
    for field in dataclasses.fields(kind):
        is_required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        key = field.name if is_required else f"{field.name}?"
        shape[key] = hints[field.name]
    return shape


def require_shape(value: Any, shape: Any, place: str = "its content") -> None:
    """Raise ValueError, naming the key, unless JSON data fits.

    A shape is an annotation, a dataclass, a dict of shapes by key, or a list of one shape. A key that ends in "?" may
    be absent, and keys that are not named may be anything.
    """
    if shape is Any:
        return
    if isinstance(shape, type) and shape in _WORDS:
        fits = type(value) is shape or (shape is float and type(value) is int)
        if fits and shape in (int, float):
            fits = abs(value) < 2**64 if type(value) is int else math.isfinite(value)
        if not fits:
            raise ValueError(f"{place} is {value!r:.40}, not {_WORDS[shape]}")
        return
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if hasattr(shape, "__dataclass_fields__"):
        require_shape(value, _shape_of(shape), place)
    elif isinstance(shape, dict) or origin is dict:
        require(isinstance(value, dict), f"{place} is not an object")
        for key, inner in dict.fromkeys(value, arguments[1]).items() if origin else shape.items():
            if (name := key if origin else key.removesuffix("?")) in value:
                require_shape(value[name], inner, name)
            else:
                require(name != key, f"{place} lacks {name!r}")
    elif isinstance(shape, list) or origin in (list, tuple):
        require(isinstance(value, list | tuple), f"{place} is not a list")
        for item in value:
            require_shape(item, (arguments or shape)[0], f"an item of {place}")
    elif origin is Annotated:
        require_shape(value, arguments[0], place)
        require(arguments[1].low <= value <= arguments[1].high, f"{place} is {value}, not {arguments[1].text}")
    elif origin is Literal:
        require(value in arguments, f"{place} is {value!r:.40}, not one of {arguments}")
    elif not (value is None and types.NoneType in arguments):  # All that is left is a union.
        for option in arguments[1:]:
            with contextlib.suppress(ValueError):
                return require_shape(value, option, place)
        require_shape(value, arguments[0], place)
