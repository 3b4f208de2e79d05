"""Reads a pickle without running it. Every name in it must be listed, and even then stands only for a passive record.

NumPy's names are passive too, since its constructors can be made to read any memory. Arrays are rebuilt from bytes.
"""

import pickle
import re
import struct
from collections.abc import Collection, Iterable
from typing import IO, Any

import numpy as np

from coach_ext.data.formats.common.recording import UnusableError

_NUMPY_NAMES = re.compile(
    r"numpy\.(ndarray|dtype|_?core\.multiarray\.(_reconstruct|scalar)|_?core\.numeric\._frombuffer)"
)
_PLAIN_NAMES = ("collections.deque", "collections.OrderedDict", "_codecs.encode")
_PLAIN_TYPE = re.compile(r"b1|[iu][1248]|f[248]")
#: What garbled data can make the unpickler or our own indexing raise.
GARBLED = (
    pickle.UnpicklingError, struct.error, ArithmeticError, AttributeError, EOFError, LookupError, MemoryError,
    RecursionError, TypeError, ValueError, AssertionError,
)  # fmt: skip


class ForbiddenNameError(UnusableError):
    """The pickle asks for something that is not listed."""


class Record:
    """What the pickle would have called `name` with, and would then have put into the result."""

    __slots__ = ("arguments", "items", "state")
    name: str
    arguments: tuple[Any, ...]
    items: list[Any]
    state: Any

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments, record.items, record.state = arguments, [], None
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def extend(self, items: Iterable[Any]) -> None:
        self.items.extend(items)

    def append(self, item: Any) -> None:
        self.items.append(item)


# The Python implementation, because the one in C allocates as much memory as a single number in the file asks for.
class _Unpickler(pickle._Unpickler):
    allowed: Collection[str]

    def find_class(self, module: str, name: str) -> type[Record]:
        path = f"{module}.{name}"
        if path not in self.allowed and path not in _PLAIN_NAMES and not _NUMPY_NAMES.fullmatch(path):
            raise ForbiddenNameError(f"it asks for {path[:80]!r}, which is not on the list of what a recording holds")
        return type("Record", (Record,), {"__slots__": (), "name": name})

    def get_extension(self, code: int) -> None:
        raise ForbiddenNameError("it asks for a registered extension")

    def load_bytearray8(self) -> None:
        """As bytes. The inherited one fills whatever length is announced with zeros first."""
        self.load_binbytes8()  # type: ignore[attr-defined]

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: load_bytearray8}  # type: ignore[assignment]


def load(file: IO[bytes], allowed: Collection[str] = ()) -> Any:
    """Raises UnusableError."""
    unpickler = _Unpickler(file, encoding="latin1")
    unpickler.allowed = allowed
    try:
        return unpickler.load()
    except GARBLED:
        raise UnusableError("it is cut off, or is no pickle") from None


def _dtype(record: Record) -> np.dtype:
    if not _PLAIN_TYPE.fullmatch(record.arguments[0]) or record.state[1] not in ("<", ">", "|", "="):
        raise ValueError("an array of something other than numbers")
    return np.dtype(record.state[1] + record.arguments[0])


def _from_bytes(content: Any, dtype: Record, shape: tuple[int, ...], fortran: bool) -> np.ndarray:
    content = content.arguments[0] if isinstance(content, Record) else content  # Protocol 2 stores bytes as text.
    flat = np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, _dtype(dtype))
    return flat.reshape(shape, order="F" if fortran else "C")


def as_array(value: Any) -> np.ndarray:
    """A NumPy array or scalar, a number, or a flat list of numbers. Raises one of GARBLED for anything else."""
    if isinstance(value, bool | int | float):
        return np.asarray(value)
    if isinstance(value, list | tuple) and not any(isinstance(item, list | tuple) for item in value):
        return np.array([as_array(item) for item in value])
    if value.name == "_reconstruct":
        _, shape, dtype, fortran, content = value.state
        return _from_bytes(content, dtype, shape, fortran)
    if value.name == "_frombuffer":
        content, dtype, shape, order = value.arguments[:4]
        if order not in ("C", "F"):
            raise ValueError("an array with shuffled axes")
        return _from_bytes(content, dtype, shape, order == "F")
    dtype, content = value.arguments
    return _from_bytes(content, dtype, (), False)
