"""Options that are declared once, and serve both as a function's keywords and as its command's flags.

A set of options is a TypedDict whose values are annotated with an `Option`::

    class Options(TypedDict, total=False):
        seed: Annotated[Count, Option("It decides the traffic.", default=0, parse=whole_number)]
"""

import functools
import inspect
import operator
import re
import textwrap
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from coach_ext.core.annotations import mismatch
from coach_ext.core.errors import InputError, unknown_name

_Function = TypeVar("_Function", bound=Callable[..., object])
#: The section of a docstring that lists the arguments.
_ARGUMENTS = re.compile(r"^Args:\n(?: {4}.*\n?)+", re.MULTILINE)


@dataclass(frozen=True)
class Option:
    """What an option means, and how it is written on a command line. One whose default is False is a switch."""

    #: Whole sentences, for both the function's docstring and the command's help.
    meaning: str
    default: object = None
    #: Its spellings. Without any, the option `held_out` is the flag --held-out.
    flags: tuple[str, ...] = ()
    metavar: str | None = None
    #: It turns a flag's text into the value, or raises ValueError with a clause for the user.
    parse: Callable[[str], object] = str
    #: Whether the flag may be given several times, so that its values make a list.
    repeats: bool = False


class DeclaredOption(NamedTuple):
    name: str
    annotation: object
    option: Option

    @property
    def flags(self) -> tuple[str, ...]:
        return self.option.flags or (f"--{self.name.replace('_', '-')}",)


def declared_options(options: type) -> list[DeclaredOption]:
    """Return the options of a TypedDict, in their order."""
    annotations = typing.get_type_hints(options, include_extras=True)
    return [DeclaredOption(name, annotation, annotation.__metadata__[-1]) for name, annotation in annotations.items()]


def _without_none(annotation: object) -> object:
    """Return an option's annotation without None, which a message on a flag should not offer."""
    kind = typing.get_args(annotation)[0]
    if typing.get_origin(kind) not in (typing.Union, types.UnionType):
        return annotation
    return functools.reduce(operator.or_, [part for part in typing.get_args(kind) if part is not types.NoneType])


def _plain(value: object, option: Option) -> object:
    """Return a list for an array or a range, and a truth value for a switch that is given as 0 or 1."""
    if isinstance(value, np.ndarray | range):
        return np.asarray(value).tolist()
    if option.default is False and value in (0, 1):
        return bool(value)
    return value


def checked_options(options: type, given: Mapping[str, object]) -> Any:
    """Return a value for each option of a TypedDict. One that is left out, or is None, gets its default.

    Raises:
        InputError: If a name is no option, or a value does not fit its annotation.
    """
    declared = {item.name: item for item in declared_options(options)}
    values = {name: item.option.default for name, item in declared.items()}
    for name, value in given.items():
        if name not in declared:
            raise InputError(unknown_name("option", name, declared))
        if value is None or value is declared[name].option.default:
            continue
        value = _plain(value, declared[name].option)
        problem = mismatch(value, _without_none(declared[name].annotation))
        if problem:
            raise InputError(f"{declared[name].flags[0]}: {problem}")
        values[name] = value
    return values


def takes_options(options: type) -> Callable[[_Function], _Function]:
    """Decorate a function that ends in `**options`. It gets them checked and complete, and `help` shows each one."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        own = [part for part in signature.parameters.values() if part.kind is not part.VAR_KEYWORD]
        own_names = [part.name for part in own]

        @functools.wraps(function)
        def call(*arguments: object, **keywords: object) -> object:
            own_keywords = {name: keywords.pop(name) for name in own_names if name in keywords}
            return function(*arguments, **own_keywords, **checked_options(options, keywords))

        declared = declared_options(options)
        keywords = [
            inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.option.default)
            for item in declared
        ]
        vars(call)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        call.__doc__ = _with_meanings(inspect.getdoc(function) or "", declared)
        return cast(_Function, call)

    return decorate


def _with_meanings(docstring: str, declared: list[DeclaredOption]) -> str:
    """Return a docstring in which the options follow the arguments that it lists."""
    entries = [
        textwrap.fill(
            f"{item.name}: {item.option.meaning}",
            116,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_on_hyphens=False,
        )
        for item in declared
    ]
    return _ARGUMENTS.sub(lambda section: "\n".join([section[0].rstrip("\n"), *entries, ""]), docstring, count=1)


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def whole_number(text: str) -> int:
    if not text.replace("_", "").isdecimal():
        raise ValueError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def whole_numbers(text: str) -> list[int]:
    return [whole_number(item) for item in comma_list(text)]
