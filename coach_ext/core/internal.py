"""Marks the methods of public classes that only the package itself calls."""

from collections.abc import Callable
from typing import TypeVar

_Method = TypeVar("_Method", bound=Callable[..., object])


def internal(method: _Method) -> _Method:
    """Keep a method out of the reference, and so out of what later releases promise. Overrides need no mark."""
    vars(method)["is_internal"] = True
    return method


def is_internal(method: object) -> bool:
    return getattr(method, "is_internal", False)
