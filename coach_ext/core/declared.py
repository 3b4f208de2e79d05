"""The base of all that a preset declares: typed fields that refuse misspellings and remember where they were set."""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.origins import OVERRIDE, current_origin


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds on a number, for use in `Annotated`."""

    text: str
    low: float
    high: float = math.inf


Count = Annotated[int, Range("0 or more", 0)]
PositiveCount = Annotated[int, Range("1 or more", 1)]
#: The rows of a batch, the width of a layer, and the like.
Size = Annotated[int, Range("from 1 to 65,536", 1, 2**16)]
#: What is built or kept one by one: copies of a head or an environment, frames of a stack.
Few = Annotated[int, Range("from 1 to 1,024", 1, 2**10)]
#: The rows of a replay.
Rows = Annotated[int, Range("from 1 to 100,000,000", 1, 10**8)]
Pixels = Annotated[int, Range("1 to 4096", 1, 4096)]
NonNegative = Annotated[float, Range("0 or more", 0)]
Positive = Annotated[float, Range("above 0", math.ulp(0))]
Share = Annotated[float, Range("from 0 to 1", 0, 1)]
Rate = Annotated[float, Range("from 0 to below 1", 0, math.nextafter(1, 0))]


class UnknownFieldError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `copy` work."""


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Declared:
    """Subclasses are dataclasses. Fields take keywords or later assignment; `validate` checks them all."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    #: Other names that fields answer to.
    _aliases: ClassVar[dict[str, str]] = {}
    #: What the schedule in a field counts, where that is not training steps.
    _schedule_units: ClassVar[dict[str, type]] = {}
    #: Stored files name our classes bare, and a user's as "module:Class".
    _stored_name: ClassVar[str]
    #: The file that defines a user's class.
    _file: ClassVar[Path]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls)
        cls._stored_name = cls.__name__
        if (module := cls.__module__).partition(".")[0] != "coach_ext":
            cls._file = Path(current_origin().source).absolute()
            # A preset or a script runs under a name by which it cannot be imported.
            cls._stored_name = (
                f"{Path(current_origin().source).stem if module.startswith('__') else module}:{cls.__name__}"
            )

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        for name in keywords:
            if name not in cls.field_names():
                raise cls._unknown(name)
        instance = super().__new__(cls)
        vars(instance)["_origins"] = {"": current_origin()}
        return instance

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def field_named(cls, name: str) -> str:
        """The field that answers to a name. Raises if there is none."""
        if name not in (*cls.field_names(), *cls._aliases):
            raise cls._unknown(name)
        return cls._aliases.get(name, name)

    @classmethod
    def _unknown(cls, name: str) -> UnknownFieldError:
        error = UnknownFieldError(unknown_name(f"{cls.__name__} field", name, [*cls.field_names(), *cls._aliases]))
        error.name = name
        return error

    if not TYPE_CHECKING:  # Type checkers accept any attribute on a class that has these two.

        def __setattr__(self, name: str, value: Any) -> None:
            name = self.field_named(name)
            vars(self)[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            self._origins[name] = current_origin()

        def __getattr__(self, name: str) -> Any:
            if name in self._aliases:
                return getattr(self, self._aliases[name])
            raise self._unknown(name)

    def error(self, field: str, message: str) -> InputError:
        """An error that points at the line which set `field`, or which made this object if `field` is empty."""
        origins = vars(self)["_origins"]
        subject = f"{type(self).__name__}.{field}" if field else type(self).__name__
        return InputError(f"{origins.get(field, origins['']).of_keyword(field)}: {subject}: {message}")

    def _unused_fields(self) -> dict[str, str]:
        """The fields that the others leave without effect, each with the reason and the remedy."""
        return {}

    def check(self) -> None:
        """Raise `self.error(...)` for what annotations cannot express. The fields' types already hold."""

    def validate(self) -> None:
        """Check this object and all that it holds."""
        hints = typing.get_type_hints(type(self), include_extras=True)
        for name in self.field_names():
            value = getattr(self, name)
            if problem := _mismatch(value, hints[name]):
                raise self.error(name, problem)
            for child in _declared_in(value):
                child.validate()
        for name, reason in self._unused_fields().items():
            if getattr(self, name) != getattr(type(self), name):
                raise self.error(name, reason)
        self.check()


def is_users(part: Declared) -> bool:
    return ":" in part._stored_name


def is_overridden(part: Declared, field: str, flag: str = OVERRIDE) -> bool:
    """Say whether this flag of the command has set the field, and not the preset or a default."""
    origins = vars(part)["_origins"]
    origin = origins.get(field, origins[""])
    if not origin.is_flag(flag):
        return False
    # An override that makes a whole object sets the fields that it does not name too.
    return origin != origins[""] or getattr(part, field) != getattr(type(part), field, None)


class IneffectiveSetting(NamedTuple):
    """A field that has no say in a run. A preset may set it for other uses, but an override may not."""

    holder: Declared
    field: str
    #: Why, and the remedy. None is for a field that would have a say if the run were continued.
    reason: str | None
    #: The flags that may not set it.
    flags: tuple[str, ...] = (OVERRIDE,)


def refuse_overridden(settings: Iterable[IneffectiveSetting]) -> None:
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
    for option in options:
        if option.is_set:
            raise option.holder.error(option.field, f"{reason}. {option.remedy}.")


def _declared_in(value: Any) -> Iterator[Declared]:
    if isinstance(value, Declared):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _declared_in(item)


def _mismatch(value: Any, hint: Any) -> str | None:
    """Why `value` does not fit the annotation, or None if it does."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return None
    wrong = f"expected {_describe(hint)}, got {value!r}."
    if origin is Annotated:
        return wrong if _mismatch(value, arguments[0]) or not arguments[1].low <= value <= arguments[1].high else None
    if origin in (typing.Union, types.UnionType):
        problems = [_mismatch(value, option) for option in arguments]
        if not all(problems):
            return None
        return problems[0] if arguments[1:] == (types.NoneType,) else wrong
    if origin is Literal:
        return None if value in arguments else unknown_name("value", value, arguments)
    if origin is dict:
        if not isinstance(value, dict):
            return wrong
        return _mismatch(list(value), Sequence[arguments[0]]) or _mismatch(list(value.values()), Sequence[arguments[1]])  # type: ignore[valid-type]
    if origin in (list, Sequence, tuple):
        if not isinstance(value, list | tuple) or (origin is tuple and len(value) != len(arguments)):
            return wrong
        hints = arguments if origin is tuple else arguments * len(value)
        return next(filter(None, map(_mismatch, value, hints)), None)
    if hint in (int, float):
        kinds = (int, np.integer) if hint is int else (int, float, np.integer, np.floating)
        return None if isinstance(value, kinds) and not isinstance(value, bool) and math.isfinite(value) else wrong
    return None if isinstance(value, origin or hint) else wrong


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return f"{_describe(arguments[0])} ({arguments[1].text})"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (list, Sequence):
        return f"a list, each item {_describe(arguments[0])}"
    if origin is tuple:
        return f"({', '.join(map(_describe, arguments))})"
    words = {int: "a whole number", float: "a number", str: "text", bool: "True or False", types.NoneType: "None"}
    return words.get(hint) or (origin or hint).__name__
