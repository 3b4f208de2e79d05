"""Declared values as plain data, and back."""

import contextlib
import enum
import importlib
import math
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError


def to_json(value: Any) -> Any:
    """Plain data for a declared value, with each object's class under "class"."""
    if isinstance(value, Declared):
        return {"class": value._stored_name} | {name: to_json(getattr(value, name)) for name in value.field_names()}
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, enum.Enum | np.generic):
        return value.value if isinstance(value, enum.Enum) else value.item()
    if value is None or isinstance(value, str | int | float):
        return value if not isinstance(value, float) or math.isfinite(value) else str(value)
    # A function or an environment's argument is only described.
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def from_json(value: Any, *modules: types.ModuleType) -> Any:
    """The inverse of `to_json`, for the classes of these modules and for users' own."""
    if isinstance(value, list):
        return [from_json(item, *modules) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: from_json(item, *modules) for name, item in value.items() if name != "class"}
    if "class" not in value:
        return fields
    if ":" in value["class"]:
        return _own_class(value["class"])(**fields)
    for kind in (getattr(module, value["class"], None) for module in modules):
        if isinstance(kind, type) and issubclass(kind, Declared):
            return kind(**fields)
    raise InputError(f"This release has no {value['class']!r}. Upgrade coach-ext.")


def _descendants(kind: type[Declared]) -> Iterator[type[Declared]]:
    """The latest first, as a preset that is loaded again defines its classes again."""
    for child in reversed(kind.__subclasses__()):
        yield from _descendants(child)
        yield child


def _own_class(name: str) -> type[Declared]:
    """A stored file names a module, never a path: it can run no code that the user has not put within reach."""
    module = name.partition(":")[0]
    if all(kind._stored_name != name for kind in _descendants(Declared)) and "__" not in module:
        sys.path.append("")
        try:
            with contextlib.suppress(ImportError, TypeError, ValueError):
                importlib.invalidate_caches()
                importlib.import_module(module)
        finally:
            sys.path.pop()
    for kind in _descendants(Declared):
        if kind._stored_name == name:
            return kind
    raise InputError(
        f"This policy uses {name}, which is not part of coach-ext and cannot be imported. "
        f"Put {module}.py in the present folder, or its folder on PYTHONPATH."
    )
