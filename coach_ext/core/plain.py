"""Declared values as plain data, and back."""

import dataclasses
import enum
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coach_ext.core.annotations import parse_as
from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.own_classes import StoredIn, import_own

#: The key under which plain data names the class of a declared value.
_CLASS = "class"


def default_of(field: dataclasses.Field[Any]) -> object:
    """Return a field's default, or `dataclasses.MISSING` if it has none."""
    return field.default_factory() if callable(field.default_factory) else field.default


def stored_fields(value: Declared) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.field_names()}


def with_defaults(value: Any) -> Any:
    """Return what `to_json` once gave, with the default of each field that a known class has and the data lacks."""
    classes = declared_classes()

    def filled(item: object) -> object:
        if isinstance(item, list):
            return [filled(part) for part in item]
        if not isinstance(item, dict):
            return item
        content = {name: filled(part) for name, part in item.items()}
        kind = classes.get(str(item.get(_CLASS)))
        if not kind:
            return content
        for field in dataclasses.fields(kind):
            if field.name not in content and default_of(field) is not dataclasses.MISSING:
                content[field.name] = to_json(default_of(field))
        return content

    return filled(value)


def to_json(value: object) -> Any:
    """Return a declared value as plain data, with each object's class under "class".

    A function, or an object of another kind, is only described, and cannot be read back.
    """
    if isinstance(value, Declared):
        fields = {name: to_json(item) for name, item in stored_fields(value).items()}
        return {_CLASS: value.stored_name} | fields
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def from_json(content: object, annotation: object, source: StoredIn | None = None) -> Any:
    """Return the value that `to_json` gave this content for. Each object is validated as a declared one is.

    `annotation` is that of the place where the value stands. A user's module is imported only for a stored file,
    `source`, and only where the annotation names a kind of part.
    """
    return _Reader(source).read(content, annotation, "its content")


@dataclasses.dataclass(frozen=True)
class _Reader:
    source: StoredIn | None

    @property
    def _subject(self) -> str:
        return str(self.source.file) if self.source else "This policy"

    def read(self, content: object, annotation: object, name: str) -> object:
        return self._with_known_parts(parse_as(annotation, content, name, context=self._part))

    def _with_known_parts(self, value: object) -> object:
        """Build the parts that stand where the annotation allows anything. No module is imported for those."""
        if type(value) is list:
            return [self._with_known_parts(item) for item in value]
        if type(value) is not dict:
            return value
        if _CLASS in value:
            return self._part(value, Declared)
        return {key: self._with_known_parts(item) for key, item in value.items()}

    def _class_named(self, name: str, base: type[Declared]) -> type[Declared]:
        is_users = ":" in name
        if is_users and self.source and base is not Declared and name not in declared_classes():
            import_own(name, (base,), self.source)
        kind = declared_classes().get(name)
        if not kind and not is_users:
            raise InputError(f"{self._subject} uses {name!r}, which this release does not have. Upgrade coach-ext.")
        if not kind or not issubclass(kind, base):
            raise InputError(f"{self._subject} uses {name} where no such part can stand. Use another copy of it.")
        return kind

    def _part(self, content: dict[str, object], base: type[Declared]) -> Declared:
        kind = self._class_named(str(content[_CLASS]), base)
        annotations = kind.field_annotations()
        fields = {}
        for name, item in content.items():
            if name == _CLASS:
                continue
            value = self.read(item, annotations.get(name, object), f"{kind.__name__}.{name}")
            if isinstance(value, list) and isinstance(getattr(kind, name, None), tuple):
                value = tuple(value)  # As a list it would differ from an equal default.
            fields[name] = value
        with declared_at(self._subject):
            part = kind(**fields)
        try:
            part.validate()
        except InputError as error:
            raise ValueError(str(error).removeprefix(f"{self._subject}: ")) from None
        return part


def declared_classes() -> dict[str, type[Declared]]:
    """Return every declared class by its stored name, so that it can move between modules.

    Coach's spellings of our classes are left out.
    """
    return {kind.stored_name: kind for kind in _descendants(Declared) if "coach_ext.loader" not in kind.__module__}


def _descendants(kind: type[Declared]) -> Iterator[type[Declared]]:
    """Yield the subclasses with the latest last, as a preset that is loaded again defines its classes again."""
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
