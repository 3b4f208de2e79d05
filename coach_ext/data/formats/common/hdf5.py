"""Opens HDF5 files, and checks that their arrays hold what they declare."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import h5py

from coach_ext.core.machine import size_text
from coach_ext.data.formats.common.recording import MOST_FILE_FRAMES, UnusableError, opening, reading_library

#: Minari's file has the same ending.
FILE_NAME = r"(?!main_data\.hdf5).*\.(h5|hdf5)"
#: gzip shrinks nothing more than 1,032 times.
_BEST_COMPRESSION = 2000
#: An array up to this size is believed, however little of the file it takes.
_SMALL_ARRAY_BYTES = 2**20


@contextlib.contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[h5py.File]:
    """Open a file for reading. Raise UnusableError if it is damaged."""
    with opening(source, "HDF5"):
        file = h5py.File(source, "r")
    with file:
        yield file


def top_names(source: Path | IO[bytes]) -> set[str] | None:
    """Return the names at the top of a file, or None if it cannot be read."""
    with contextlib.suppress(UnusableError), opened(source) as file, reading_library():
        return set(file)
    return None


def check_declared_size(array: h5py.Dataset) -> None:
    """Raise UnusableError if an array is too long, or larger than what its file holds.

    A file may declare any length without holding it, and would be read as zeros, or from other files.
    """
    if array.shape and len(array) > MOST_FILE_FRAMES:
        raise UnusableError(f"{array.name} declares {len(array):,} frames, and the limit is {MOST_FILE_FRAMES:,}")
    believable_bytes = max(_BEST_COMPRESSION * array.id.get_storage_size(), _SMALL_ARRAY_BYTES)
    if array.nbytes > believable_bytes or array.external or array.is_virtual:
        raise UnusableError(f"{array.name} declares {size_text(array.nbytes)} that the file does not hold")
    _check_filters(array)


def _check_filters(array: h5py.Dataset) -> None:
    """Raise UnusableError if an array is compressed by a plugin that h5py lacks, which it would report as damage."""
    settings = array.id.get_create_plist()
    for index in range(settings.get_nfilters()):
        code = settings.get_filter(index)[0]
        if not h5py.h5z.filter_avail(code):
            raise UnusableError(f"{array.name} needs HDF5's filter {code}, which is a plugin; save it with gzip")


def arrays_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Return all arrays below a group, by their paths from it, after checking their declared sizes."""
    arrays: dict[str, h5py.Dataset] = {}

    def collect(name: str | bytes, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset):
            arrays[str(name)] = node

    with reading_library():
        group.visititems(collect)
        for array in arrays.values():
            check_declared_size(array)
    return arrays
