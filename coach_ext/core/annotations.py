"""Checks values against type annotations, for presets and for stored files alike.

Pydantic does the checking. It is imported at the first check, so that a command which checks nothing does not wait.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from coach_ext.core.errors import unknown_name

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator

#: What was expected, by pydantic's name for the error.
_EXPECTED = {
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "string_type": "text",
    "sequence_str": "a list",
    "bool_type": "True or False",
    "none_required": "None",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "a dict",
    "dataclass_type": "a dict",
    "callable_type": "a function",
    "path_type": "a path",
}
#: The keys of a pydantic schema that hold data, and no further schema.
_DATA_KEYS = ("default", "expected", "members", "metadata", "serialization")


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds on a number, for use in `Annotated`. `text` states them in a message."""

    text: str
    low: float
    high: float = math.inf

    def __get_pydantic_core_schema__(self, kind: type, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        noun = "a whole number" if kind is int else "a number"
        bounded = core_schema.no_info_after_validator_function(self._require_within, handler(kind))
        return core_schema.custom_error_schema(bounded, "range", custom_error_message=f"{noun} ({self.text})")

    def _require_within(self, number: float) -> float:
        if not self.low <= number <= self.high:
            raise ValueError(self.text)
        return number


Count = Annotated[int, Range("0 or more", 0)]
PositiveCount = Annotated[int, Range("1 or more", 1)]
#: The rows of a batch, the width of a layer, and the like.
Size = Annotated[int, Range("from 1 to 65,536", 1, 2**16)]
#: What is built or kept one by one: copies of a head or an environment, frames of a stack.
Few = Annotated[int, Range("from 1 to 1,024", 1, 2**10)]
#: The rows of a replay buffer.
Rows = Annotated[int, Range("from 1 to 100,000,000", 1, 10**8)]
Pixels = Annotated[int, Range("1 to 4096", 1, 4096)]
NonNegative = Annotated[float, Range("0 or more", 0)]
Positive = Annotated[float, Range("above 0", math.ulp(0))]
Share = Annotated[float, Range("from 0 to 1", 0, 1)]
Rate = Annotated[float, Range("from 0 to below 1", 0, math.nextafter(1, 0))]


def mismatch(value: object, annotation: object) -> str | None:
    """Return why a value that a user wrote does not fit an annotation, or None if it does.

    Nothing is converted, so "3" is no number. A list and a tuple stand for each other, and NumPy's numbers count.
    """
    from pydantic_core import ValidationError

    try:
        _validator(annotation, _FOR_USERS_VALUES).validate_python([_simplified(value)])
    except ValidationError as failure:
        errors = _innermost(failure.errors())
        found = errors[0]["input"]
        if len(errors) == 1 and errors[0]["type"] == "literal_error":
            return unknown_name("value", found, _choices(errors[0]))
        return f"expected {_alternatives(errors)}, got {found!r}."
    return None


def parse_as(annotation: Any, content: object, name: str = "its content", context: object = None) -> Any:
    """Return data from a JSON file as a value of an annotation, such as a dataclass or a TypedDict.

    A TypedDict keeps the keys that it does not name, and a dataclass refuses them. `name` stands for the whole in a
    message, and `context` reaches the classes that parse themselves.

    Raises:
        ValueError: If the data does not fit. The message is a clause that names the key.
    """
    from pydantic_core import ValidationError

    try:
        return _validator(annotation, _FOR_STORED_DATA).validate_python([content], context=context)[0]
    except ValidationError as failure:
        errors = _innermost(failure.errors())
    first = errors[0]
    if first["type"] == "value_error":
        raise first["ctx"]["error"]
    place = _place(content, first["loc"][1:], name)
    if first["type"] == "missing":
        raise ValueError(f"{place} lacks {first['loc'][-1]!r}")
    if first["type"] == "unexpected_keyword_argument":
        raise ValueError(f"the key {first['loc'][-1]!r:.40} is unknown")
    raise ValueError(f"{place} is {first['input']!r:.40}, not {_alternatives(errors)}")


def _simplified(value: object) -> object:
    """Return the value with lists in place of tuples, and Python's numbers in place of NumPy's."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [_simplified(item) for item in value]
    if type(value) is dict:
        return {_simplified_key(key): _simplified(item) for key, item in value.items()}
    return _simplified_key(value)


def _simplified_key(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _innermost(errors: list["ErrorDetails"]) -> list["ErrorDetails"]:
    """Return the errors about the one value that lies deepest. A union gives one for each of its alternatives."""
    deepest = max(errors, key=lambda error: len(error["loc"]))
    return [deepest, *(error for error in errors if error is not deepest and _are_alternatives(error, deepest))]


def _are_alternatives(first: "ErrorDetails", second: "ErrorDetails") -> bool:
    return first["input"] is second["input"] and first["loc"][:-1] == second["loc"][:-1] and len(first["loc"]) > 1


def _choices(error: "ErrorDetails") -> list[str]:
    """Return the values of a Literal, which pydantic gives as the text "'a', 'b' or 'c'"."""
    listed = error["ctx"]["expected"].replace(" or ", ", ")
    return [choice.strip("'") for choice in listed.split(", ")]


def _alternatives(errors: list["ErrorDetails"]) -> str:
    return " or ".join(dict.fromkeys(_expected(error) for error in errors))


def _expected(error: "ErrorDetails") -> str:
    details = error.get("ctx", {})
    if error["type"] == "is_instance_of":
        return {"Sequence": "a list", "Path": "a path"}.get(details["class"], str(details["class"]))
    if error["type"] == "too_long":
        return f"a list of {details['max_length']}"
    if error["type"] == "missing":
        return "a longer list"
    return _EXPECTED.get(error["type"]) or details.get("expected") or error["msg"]


def _place(content: object, path: tuple[int | str, ...], name: str) -> str:
    """Name the value at a path by its key. The path also holds pydantic's names for the alternatives of unions."""
    for step in path:
        if isinstance(content, dict) and step in content:
            content = content[step]
            name = str(step)
        elif isinstance(content, list) and isinstance(step, int) and step < len(content):
            content = content[step]
            name = f"an item of {name}"
    return name


_Schema = dict[str, Any]


class _Rules(NamedTuple):
    """How a kind of data is checked: strictly or not, and with which changes to pydantic's schemas, by their type."""

    is_strict: bool
    changes: tuple[tuple[str, Callable[[_Schema], _Schema]], ...]


def _strict(schema: _Schema) -> _Schema:
    return schema | {"strict": True}


def _from_list_too(schema: _Schema) -> _Schema:
    return schema | {"strict": False}


def _stored_integer(schema: _Schema) -> _Schema:
    return schema | {"strict": True, "gt": -(2**64), "lt": 2**64}


def _stored_number(schema: _Schema) -> _Schema:
    """Leave a whole number as it is. As 3.0, a stored 3 would change the digest of what holds it."""
    from pydantic_core import core_schema

    def check(number: object, validate: Callable[[object], object]) -> object:
        validate(number)
        return number

    return dict(core_schema.no_info_wrap_validator_function(check, _strict(schema)))


def _stored_dict(schema: _Schema) -> _Schema:
    """JSON writes every key as text, so a key may be converted to a number."""
    keys = schema.get("keys_schema")
    if not keys:
        return schema
    return schema | {"keys_schema": _changed(keys, {"int": lambda integer: integer | {"strict": False}})}


_FOR_USERS_VALUES = _Rules(is_strict=True, changes=(("tuple", _from_list_too),))
_FOR_STORED_DATA = _Rules(
    is_strict=False,
    changes=(
        ("int", _stored_integer),
        ("float", _stored_number),
        ("str", _strict),
        ("bool", _strict),
        ("dict", _stored_dict),
        ("typed-dict", lambda schema: schema | {"extra_behavior": "allow"}),
        ("dataclass-args", lambda schema: schema | {"extra_behavior": "forbid"}),
    ),
)


def _changed(schema: Any, changes: Mapping[str, Callable[[_Schema], _Schema]]) -> Any:
    """Return a copy of a schema in which each part has undergone the change for its type."""
    if isinstance(schema, list):
        return [_changed(part, changes) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    if not isinstance(kind, str):  # These are the fields of a TypedDict, by their names.
        return {name: _changed(part, changes) for name, part in schema.items()}
    copy = {key: part if key in _DATA_KEYS else _changed(part, changes) for key, part in schema.items()}
    return changes[kind](copy) if kind in changes else copy


@functools.cache
def _validator(annotation: Any, rules: _Rules) -> "SchemaValidator":
    """Return the validator of a list that holds one value. Pydantic takes no settings for a bare dataclass."""
    from pydantic import ConfigDict, TypeAdapter
    from pydantic_core import CoreConfig, SchemaValidator

    settings = ConfigDict(strict=rules.is_strict, allow_inf_nan=False, arbitrary_types_allowed=True)
    schema = TypeAdapter(list[annotation], config=settings).core_schema
    return SchemaValidator(
        _changed(schema, dict(rules.changes)), CoreConfig(strict=rules.is_strict, allow_inf_nan=False)
    )
