"""The base of all that a preset declares: typed fields that refuse misspellings and remember where they were set."""

import dataclasses
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from coach_ext.core.annotations import mismatch
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.internal import internal
from coach_ext.core.origins import OVERRIDE, current_origin, defining_file

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, ValidationInfo
    from pydantic_core import CoreSchema


#: A range up to this length becomes a list when it is assigned to a field.
_LONGEST_RANGE = 100_000
#: In an object's origins, this key stands for the line that made the object.
_WHOLE = ""


class UnknownFieldError(InputError, AttributeError):
    """A name is no field. This is also an AttributeError, so that `hasattr` and `copy` work."""


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Declared:
    """Subclasses are dataclasses. Fields take keywords or later assignment; `validate` checks them all."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    #: The fields, by other names that they answer to.
    _aliases: ClassVar[dict[str, str]] = {}
    #: What the schedule in a field counts, where that is not training steps.
    schedule_units: ClassVar[dict[str, type]] = {}
    #: Stored files name our classes bare, and a user's as "module:Class".
    stored_name: ClassVar[str]
    #: The file that defines a user's class.
    defining_file: ClassVar[Path]

    def __init_subclass__(cls) -> None:
        """Make the subclass a dataclass, and give it the name by which stored files refer to it."""
        dataclasses.dataclass(cls)
        cls.stored_name = cls.__name__
        module = cls.__module__
        if module.partition(".")[0] == "coach_ext":
            return
        cls.defining_file = defining_file()
        if module.startswith("__"):  # A preset or a script runs under a name by which it cannot be imported.
            module = cls.defining_file.stem
        cls.stored_name = f"{module}:{cls.__name__}"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        """Have pydantic take a part as a whole, since it checks its own fields. `core/plain.py` builds stored ones."""
        from pydantic_core import core_schema

        def built(value: object, info: "ValidationInfo") -> object:
            build_stored = info.context
            if build_stored and isinstance(value, dict) and "class" in value:
                return build_stored(value, cls)
            return value

        return core_schema.with_info_before_validator_function(built, core_schema.is_instance_schema(cls))

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        """Refuse a misspelt keyword before `__init__` does so without a hint, and remember where the object is made."""
        for name in keywords:
            if name not in cls.field_names():
                raise cls._unknown(name)
        instance = super().__new__(cls)
        vars(instance)["_origins"] = {_WHOLE: current_origin()}
        return instance

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def field_annotations(cls) -> dict[str, object]:
        annotations = typing.get_type_hints(cls, include_extras=True)
        return {name: annotations[name] for name in cls.field_names()}

    @classmethod
    def field_named(cls, name: str) -> str:
        """Return the field that answers to a name. Raises UnknownFieldError if there is none."""
        if name not in (*cls.field_names(), *cls._aliases):
            raise cls._unknown(name)
        return cls._aliases.get(name, name)

    @classmethod
    def _unknown(cls, name: str) -> UnknownFieldError:
        error = UnknownFieldError(unknown_name(f"{cls.__name__} field", name, [*cls.field_names(), *cls._aliases]))
        error.name = name
        return error

    if not TYPE_CHECKING:  # Type checkers accept any attribute on a class that has these two.

        def __setattr__(self, name: str, value: object) -> None:
            """Set a field, and remember where that was done. NumPy's values and ranges become plain ones."""
            name = self.field_named(name)
            if isinstance(value, np.ndarray | np.generic):
                value = value.tolist()
            elif isinstance(value, range) and len(value) <= _LONGEST_RANGE:
                value = list(value)
            vars(self)[name] = value
            self._origins[name] = current_origin()

        def __getattr__(self, name: str) -> object:
            if name in self._aliases:
                return getattr(self, self._aliases[name])
            raise self._unknown(name)

    def error(self, field: str, message: str) -> InputError:
        """Return an error that points at the line which set `field`, or which made this object if that is empty."""
        origins = vars(self)["_origins"]
        subject = f"{type(self).__name__}.{field}" if field else type(self).__name__
        origin = origins.get(field, origins[_WHOLE]).of_keyword(field)
        place = f"{origin}: " if origin.source else ""
        return InputError(f"{place}{subject}: {message}")

    @internal
    def unused_fields(self) -> dict[str, str]:
        """Return the fields that the others leave without effect, each with the reason and the remedy."""
        return {}

    def check(self) -> None:
        """Raise `self.error(...)` for what annotations cannot express. The fields' types already hold."""

    def validate(self) -> None:
        """Check this object and all that it holds."""
        for name, annotation in self.field_annotations().items():
            value = getattr(self, name)
            problem = mismatch(value, annotation)
            if problem:
                raise self.error(name, problem)
            for child in _declared_in(value):
                child.validate()
        for name, reason in self.unused_fields().items():
            default = getattr(type(self), name)
            if getattr(self, name) != default:
                raise self.error(name, reason)
        self.check()


def is_users(part: Declared) -> bool:
    """Say whether a part's class is the user's own, and not one of ours."""
    return ":" in part.stored_name


def is_overridden(part: Declared, field: str, flag: str = OVERRIDE) -> bool:
    """Say whether this flag of the command has set the field, and not the preset or a default."""
    origins = vars(part)["_origins"]
    origin = origins.get(field, origins[_WHOLE])
    if not origin.is_flag(flag):
        return False
    if origin != origins[_WHOLE]:
        return True
    # An override that makes a whole object sets the fields that it does not name too, but to their defaults.
    default = getattr(type(part), field, None)
    return getattr(part, field) != default


class IneffectiveSetting(NamedTuple):
    """A field that has no say in a run. A preset may set it for other uses, but an override may not."""

    holder: Declared
    field: str
    #: Why, and the remedy. None is for a field that would have a say if the run were continued.
    reason: str | None
    #: The flags that may not set it.
    flags: tuple[str, ...] = (OVERRIDE,)


def refuse_overridden(settings: Iterable[IneffectiveSetting]) -> None:
    """Raise InputError for the first of these settings that a flag has set, although it has no say."""
    for holder, field, reason, flags in settings:
        if reason and any(is_overridden(holder, field, flag) for flag in flags):
            raise holder.error(field, f"it would have no effect, as {reason}")


class UnsupportedOption(NamedTuple):
    """A field that has no effect in some use, whether the preset sets it, and what to do instead."""

    holder: Declared
    field: str
    is_set: object
    remedy: str = "Leave it out"


def refuse_unsupported(reason: str, *options: UnsupportedOption) -> None:
    """Raise InputError for the first of these options that is set. `reason` says why none of them has an effect."""
    for option in options:
        if option.is_set:
            raise option.holder.error(option.field, f"{reason}. {option.remedy}.")


def _declared_in(value: object) -> Iterator[Declared]:
    """Yield the outermost declared objects in a value, looking through mappings, lists and tuples."""
    if isinstance(value, Declared):
        yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _declared_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _declared_in(item)
