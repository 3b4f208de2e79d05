"""Declared values as plain data, and back."""

import contextlib
import dataclasses
import enum
import importlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def stored_fields(value: Declared) -> dict[str, Any]:
    return {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if not field.metadata.get("added") or getattr(value, field.name) != default_of(field)
    }


def to_json(value: Any) -> Any:
    """Plain data for a declared value, with each object's class under "class"."""
    if isinstance(value, Declared):
        return {"class": value._stored_name} | {name: to_json(item) for name, item in stored_fields(value).items()}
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


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    if isinstance(value, list):
        return list(map(from_json, value))
    if not isinstance(value, dict):
        return value
    fields = {name: from_json(item) for name, item in value.items() if name != "class"}
    if "class" not in value:
        return fields
    if kind := _own_class(value["class"]) if ":" in value["class"] else declared_classes().get(value["class"]):
        return kind(**fields)
    raise InputError(f"This release has no {value['class']!r}. Upgrade coach-ext.")


def declared_classes() -> dict[str, type[Declared]]:
    """The one registry of stored names, so that a class can move between modules. Coach's spellings are left out."""
    return {kind._stored_name: kind for kind in _descendants(Declared) if "coach_ext.loader" not in kind.__module__}


def _descendants(kind: type[Declared]) -> Iterator[type[Declared]]:
    """The latest last, as a preset that is loaded again defines its classes again."""
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _own_class(name: str) -> type[Declared]:
    """A stored file names a module, never a path: it can run no code that the user has not put within reach."""
    module = name.partition(":")[0]
    if name not in declared_classes() and "__" not in module:
        sys.path.append("")
        try:
            with contextlib.suppress(ImportError, TypeError, ValueError):
                importlib.invalidate_caches()
                importlib.import_module(module)
        finally:
            sys.path.pop()
    if kind := declared_classes().get(name):
        return kind
    raise InputError(
        f"This policy uses {name}, which is not part of coach-ext and cannot be imported. "
        f"Put {module}.py in the present folder, or its folder on PYTHONPATH."
    )
