"""What the formats share that keep arrays in HDF5 files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import h5py

from coach_ext.core.machine import size_text
from coach_ext.data.formats.common.recording import MOST_FILE_FRAMES, UnusableError, reading_library

#: Minari's file has the same ending.
FILE_NAME = r"(?!main_data\.hdf5).*\.(h5|hdf5)"
#: gzip shrinks nothing more than 1,032 times.
_BEST_COMPRESSION = 2000


@contextlib.contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[h5py.File]:
    with reading_library():
        file = h5py.File(source, "r")
    with file:
        yield file


def top_names(source: Path | IO[bytes]) -> set[str] | None:
    """None if the file cannot be read."""
    with contextlib.suppress(UnusableError), opened(source) as file, reading_library():
        return set(file)
    return None


def check_declared_size(array: Any) -> None:
    """A file may declare any length without holding it, and would be read as zeros, or from other files."""
    if array.shape and len(array) > MOST_FILE_FRAMES:
        raise UnusableError(f"{array.name} declares {len(array):,} frames, and the limit is {MOST_FILE_FRAMES:,}")
    if array.nbytes > max(_BEST_COMPRESSION * array.id.get_storage_size(), 2**20) or array.external or array.is_virtual:
        raise UnusableError(f"{array.name} declares {size_text(array.nbytes)} that the file does not hold")


def arrays_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """All below it, by their paths from it."""
    found: dict[str, Any] = {}
    with reading_library():
        group.visititems(lambda name, item: found.update({str(name): item} if isinstance(item, h5py.Dataset) else {}))
        for array in found.values():
            check_declared_size(array)
    return found
