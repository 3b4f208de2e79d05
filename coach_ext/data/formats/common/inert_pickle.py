"""Reads a pickle without running it. Every name in it must be listed, and even then stands only for a passive record.

NumPy's names are passive too, since its constructors can be made to read any memory. Arrays are rebuilt from bytes.
"""

import pickle
import re
import struct
from collections.abc import Collection, Iterable
from typing import IO, Any

import numpy as np

from coach_ext.data.formats.common.file_kinds import other_content
from coach_ext.data.formats.common.recording import UnusableError

FILE_NAME = r".*\.(p|pkl|pickle)"
_NUMPY_NAMES = re.compile(
    r"numpy\.(ndarray|dtype|_?core\.multiarray\.(_reconstruct|scalar)|_?core\.numeric\._frombuffer)"
)
_PLAIN_NAMES = ("collections.deque", "collections.OrderedDict", "_codecs.encode")
#: NumPy's codes of truth values, whole numbers and floats.
_NUMBER_TYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]")
_BYTE_ORDERS = ("<", ">", "|", "=")
#: What garbled data can make the unpickler or our own indexing raise.
GARBLED = (
    pickle.UnpicklingError,
    struct.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
    AssertionError,
)


class ForbiddenNameError(UnusableError):
    """The pickle asks for something that is not listed."""


class Record:
    """The stand-in for an object in a pickle. It only notes what the pickle would have done to build that object."""

    __slots__ = ("arguments", "items", "state")
    #: The class or function that the pickle would have called, without its module.
    name: str
    #: What it would have been called with.
    arguments: tuple[Any, ...]
    #: What would have been appended to the result, and the pairs of key and value that would have been set in it.
    items: list[Any]
    #: What would have been given to the result's `__setstate__`.
    state: Any

    def __new__(cls, *arguments: object, **keywords: object) -> "Record":
        record = super().__new__(cls)
        record.arguments = arguments
        record.items = []
        record.state = None
        return record

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.items.append((key, value))

    def extend(self, items: Iterable[object]) -> None:
        self.items.extend(items)

    def append(self, item: object) -> None:
        self.items.append(item)


# The Python implementation, because the one in C allocates as much memory as a single number in the file asks for.
class _Unpickler(pickle._Unpickler):
    allowed: Collection[str]

    def find_class(self, module: str, name: str) -> type[Record]:
        """Return a subclass of Record that stands for a listed name. Nothing is imported."""
        path = f"{module}.{name}"
        is_listed = path in self.allowed or path in _PLAIN_NAMES or _NUMPY_NAMES.fullmatch(path)
        if not is_listed:
            raise ForbiddenNameError(f"it asks for {path[:80]!r}, which is not on the list of what a recording holds")
        return type("Record", (Record,), {"__slots__": (), "name": name})

    def get_extension(self, code: int) -> None:
        raise ForbiddenNameError("it asks for a registered extension")

    def load_bytearray8(self) -> None:
        """Load a bytearray as bytes. The inherited method fills whatever length is announced with zeros first."""
        self.load_binbytes8()  # type: ignore[attr-defined]

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: load_bytearray8}  # type: ignore[assignment]


def load(file: IO[bytes], allowed: Collection[str] = ()) -> Any:
    """Return a pickle's content, with a Record in the place of each object.

    `allowed` lists further names, as "module.name". Raise UnusableError if the pickle is damaged or asks for another.
    """
    unpickler = _Unpickler(file, encoding="latin1")
    unpickler.allowed = allowed
    try:
        return unpickler.load()
    except GARBLED:
        raise UnusableError(other_content(file, ["pickle"]) or "it is cut off, or is no pickle") from None


def _dtype(record: Record) -> np.dtype:
    """Rebuild a pickled dtype. Raise ValueError unless it is one of plain numbers."""
    type_code = record.arguments[0]
    byte_order = record.state[1]
    if not _NUMBER_TYPE_CODE.fullmatch(type_code) or byte_order not in _BYTE_ORDERS:
        raise ValueError("an array of something other than numbers")
    return np.dtype(byte_order + type_code)


def _from_bytes(content: Record | str | bytes, dtype: Record, shape: tuple[int, ...], is_fortran: bool) -> np.ndarray:
    """Rebuild an array from its pickled bytes. Protocol 2 stores those as text, or as a call that encodes text."""
    stored = content.arguments[0] if isinstance(content, Record) else content
    raw = stored.encode("latin1") if isinstance(stored, str) else stored
    flat = np.frombuffer(raw, _dtype(dtype))
    return flat.reshape(shape, order="F" if is_fortran else "C")


def as_objects(value: object) -> list[Any]:
    """Return the members of a loaded list, tuple or flat NumPy array of objects, and none of anything else."""
    if isinstance(value, Record) and value.name == "_reconstruct" and isinstance(value.state, tuple) and value.state:
        value = value.state[-1]
    return list(value) if isinstance(value, list | tuple) else []


def as_array(value: object) -> np.ndarray:
    """Return the array for a loaded NumPy array or scalar, a number, or a flat list of those.

    Raise one of GARBLED for anything else.
    """
    if isinstance(value, bool | int | float):
        return np.asarray(value)
    if isinstance(value, list | tuple) and not any(isinstance(element, list | tuple) for element in value):
        return np.array([as_array(element) for element in value])
    if not isinstance(value, Record):
        raise TypeError("neither a number nor an array")
    if value.name == "_reconstruct":
        _, shape, dtype, is_fortran, content = value.state
        return _from_bytes(content, dtype, shape, is_fortran)
    if value.name == "_frombuffer":
        content, dtype, shape, order = value.arguments[:4]
        if order not in ("C", "F"):
            raise ValueError("an array with shuffled axes")
        return _from_bytes(content, dtype, shape, is_fortran=order == "F")
    # What remains is NumPy's `scalar`.
    dtype, content = value.arguments
    return _from_bytes(content, dtype, shape=(), is_fortran=False)
