"""Turns the texts of a route file into the parameters that a type of scenario declares."""

import math
import typing
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, NamedTuple

from coach_ext.core.annotations import Range, mismatch
from coach_ext.core.errors import InputError, unknown_name

Metres = Annotated[float, Range("from 0 to 10,000 m", 0, 10_000)]
MetresPerSecond = Annotated[float, Range("from 0.1 to 60 m/s", 0.1, 60)]
KilometresPerHour = Annotated[float, Range("from 1 to 200 km/h", 1, 200)]
Direction = Literal["left", "right"]
_SHORTEST_GAP_M = 1.0


class Interval(NamedTuple):
    """A range of distances in metres, which a route file gives as `from` and `to`."""

    low: float
    high: float


class Place(NamedTuple):
    """A place on the map in metres, which a route file gives as `x`, `y` and `z`."""

    x: float
    y: float
    z: float


def declared_parameters(scenario_type: type) -> dict[str, object]:
    """Return the annotation of each parameter of a type. They are its annotated class attributes."""
    hints = typing.get_type_hints(scenario_type, include_extras=True)
    return {name: hint for name, hint in hints.items() if typing.get_origin(hint) is not ClassVar and name[0] != "_"}


def _number(texts: Mapping[str, str], key: str) -> float:
    if key not in texts:
        name, _, part = key.partition(" ")
        raise InputError(f"its {name} has no attribute `{part or 'value'}`. Add that.")
    try:
        number = float(texts[key])
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"its {key} is {texts[key]!r:.40}. Give a number.")
    return number


def _value(name: str, annotation: object, texts: Mapping[str, str]) -> object:
    plain = typing.get_args(annotation)[0] if typing.get_origin(annotation) is Annotated else annotation
    if plain is Place:
        return Place(*(_number({f"{name} z": "0", **texts}, f"{name} {axis}") for axis in "xyz"))
    if plain is Interval:
        interval = Interval(*sorted(_number(texts, f"{name} {end}") for end in ("from", "to")))
        if interval.low < _SHORTEST_GAP_M:
            raise InputError(f"its {name} begins at {interval.low:g}. Give at least {_SHORTEST_GAP_M:g} m.")
        return interval
    if name not in texts:
        raise InputError(f"its {name} has no attribute `value`. Add that.")
    value: object = texts[name].strip()
    if plain is bool:
        value = {"true": True, "false": False}.get(str(value).lower(), value)
    elif plain in (float, int):
        number = _number(texts, name)
        value = int(number) if plain is int and number.is_integer() else number
    fault = mismatch(value, annotation)
    if fault:
        raise InputError(f"its {name}: {fault}")
    return value


def parsed_parameters(scenario_type: type, texts: Mapping[str, str], ignored: tuple[str, ...]) -> dict[str, object]:
    """Return the values that a `ScenarioSpec`'s texts give. Raises InputError with words that follow its subject."""
    declared = declared_parameters(scenario_type)
    values = {}
    for name in dict.fromkeys(key.partition(" ")[0] for key in texts):
        if name in declared:
            values[name] = _value(name, declared[name], texts)
        elif name not in ignored:
            if not declared:
                raise InputError(f"it has the parameter {name!r:.40}, and takes none. Leave that out.")
            raise InputError(unknown_name("parameter", name, declared))
    for name in declared:
        if name not in values and not hasattr(scenario_type, name):
            raise InputError(f"it lacks the parameter {name}. Add that.")
    return values
