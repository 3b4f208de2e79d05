"""Declared values as plain data, and back."""

import dataclasses
import enum
import math
import os
import types
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.own_classes import StoredIn, import_own


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def stored_fields(value: Declared) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.field_names()}


def with_defaults(value: Any) -> Any:
    """Return what `to_json` once gave, with the default of each field that a known class has and the data lacks."""
    kinds = declared_classes()

    def filled(item: Any) -> Any:
        if isinstance(item, list):
            return [filled(part) for part in item]
        if not isinstance(item, dict):
            return item
        content = {name: filled(part) for name, part in item.items()}
        kind = kinds.get(str(item.get("class")))
        if not kind:
            return content
        for field in dataclasses.fields(kind):
            if field.name not in content and default_of(field) is not dataclasses.MISSING:
                content[field.name] = to_json(default_of(field))
        return content

    return filled(value)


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


def from_json(value: Any, hint: Any = Any, source: StoredIn | None = None) -> Any:
    """The inverse of `to_json`. Each object is validated as a declared one is.

    `hint` is the annotation of the place where the value stands. A user's module is imported only for a stored file,
    `source`, and only where the annotation names a kind of part.
    """
    options = _options(hint)
    if isinstance(value, list):
        return [from_json(item, _inner(options, index), source) for index, item in enumerate(value)]
    if isinstance(value, dict) and "class" in value:
        return _declared(value, options, source)
    if isinstance(value, dict):
        counted = any(typing.get_origin(item) is dict and _options(item.__args__[0]) == [int] for item in options)
        inner = _inner(options, 1)
        return {int(name) if counted else name: from_json(item, inner, source) for name, item in value.items()}
    for option in options if type(value) not in options else ():  # These are stored as plainer values.
        if isinstance(option, enum.EnumType) and value in [item.value for item in option.__members__.values()]:  # type: ignore[var-annotated]
            return option(value)
        if option is Path and isinstance(value, str):
            return Path(value)
    return value


def _options(hint: Any) -> list[Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType, Annotated):
        return [option for item in (arguments[:1] if origin is Annotated else arguments) for option in _options(item)]
    return [hint]


def _inner(options: list[Any], index: int) -> Any:
    """The annotation of a list's item, or at index 1 of a dict's value."""
    for option in options:
        if arguments := [item for item in typing.get_args(option) if item is not ...]:
            return arguments[min(index, len(arguments) - 1)]
    return Any if {Any, object, list, tuple, dict} & set(options) else types.NoneType


def _declared(value: dict[str, Any], options: list[Any], source: StoredIn | None) -> Declared:
    name, subject = str(value["class"]), source.file if source else "This policy"
    kinds = tuple(option for option in options if isinstance(option, type) and issubclass(option, Declared))
    if name not in declared_classes() and ":" in name and kinds and source:
        import_own(name, kinds, source)
    kind = declared_classes().get(name)
    if not kind and ":" not in name:
        raise InputError(f"{subject} uses {name!r}, which this release does not have. Upgrade coach-ext.")
    if not kind or not (issubclass(kind, kinds) or Any in options or object in options):
        raise InputError(f"{subject} uses {name} where no such part can stand. Use another copy of it.")
    hints = typing.get_type_hints(kind)
    fields = {key: from_json(item, hints.get(key), source) for key, item in value.items() if key != "class"}
    for key, item in fields.items():
        if isinstance(item, list) and isinstance(getattr(kind, key, None), tuple):  # Else it differs from its default.
            fields[key] = tuple(item)
    with declared_at(str(subject)):
        part = kind(**fields)
    try:
        part.validate()
    except InputError as error:
        raise ValueError(str(error).removeprefix(f"{subject}: ")) from None
    return part


def declared_classes() -> dict[str, type[Declared]]:
    """The one registry of stored names, so that a class can move between modules. Coach's spellings are left out."""
    return {kind._stored_name: kind for kind in _descendants(Declared) if "coach_ext.loader" not in kind.__module__}


def _descendants(kind: type[Declared]) -> Iterator[type[Declared]]:
    """The latest last, as a preset that is loaded again defines its classes again."""
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
