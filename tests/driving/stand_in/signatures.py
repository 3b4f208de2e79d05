"""Holds stand-in classes to the `carla` package: their members must exist there, and calls must fit its signatures."""

import functools
import re

import carla

_PLAIN = {"int": int, "float": (int, float), "str": str, "bool": bool, "list": list, "object": object}


def _overloads(method):
    """Boost.Python documents each as `name( (Type)first [, (Type)second=default]) -> Result`."""
    return [
        [(kind, name, bool(default)) for kind, name, default in re.findall(r"\((\w+)\)(\w+)(=?)", line)][1:]
        for line in method.__doc__.splitlines()
        if "->" in line
    ]


def _is(value, kind):
    if kind in _PLAIN:
        return isinstance(value, _PLAIN[kind])
    return issubclass(getattr(value, "real_class", type(value)), getattr(carla, kind))


def _fits(parameters, arguments, keywords):
    given = dict(zip((name for _, name, _ in parameters), arguments, strict=False)) | keywords
    return (
        len(given) == len(arguments) + len(keywords)
        and given.keys() <= {name for _, name, _ in parameters}
        and all(_is(given[name], kind) if name in given else optional for kind, name, optional in parameters)
    )


def held_to(real, *, constructor=False):
    def check(name, method):
        overloads = _overloads(getattr(real, name))

        @functools.wraps(method)
        def checked(self, *arguments, **keywords):
            if not any(_fits(parameters, arguments, keywords) for parameters in overloads):
                raise TypeError(f"carla.{real.__name__}.{name} does not take {arguments} {keywords}")
            return method(self, *arguments, **keywords)

        return checked

    def decorate(stand_in):
        for name, member in list(vars(stand_in).items()):
            if name.startswith("_") and not (constructor and name == "__init__"):
                continue
            if isinstance(member, property):
                assert isinstance(getattr(real, name), property), name
            else:
                setattr(stand_in, name, check(name, member))
        stand_in.real_class = real
        return stand_in

    return decorate
