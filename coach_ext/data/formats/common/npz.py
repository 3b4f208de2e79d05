"""Opens the arrays of an .npz file, which are read only as they are sliced. No pickle in it is run."""

import contextlib
import io
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from coach_ext.core.machine import memory_bytes
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.recording import NUMBER_KINDS, UnusableError, opening, reading_library

FILE_NAME = r".*\.npz"
_CHUNK_BYTES = 2**20
#: Of the memory. Small objects take many times the size of their pickle.
_LARGEST_PICKLE_SHARE = 0.02


class _Array:
    """One .npy member of the file, which is sliced along its first axis.

    Slices that follow one another are cheap. Going back unpacks the member from its start again.
    """

    def __init__(self, file: IO[bytes], size_bytes: int) -> None:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        self.shape, is_fortran, self.dtype = read_header(file)
        self._file = file
        self._size_bytes = size_bytes
        self._header_bytes = file.tell()
        #: All values of an array in Fortran's order, whose rows cannot be read one by one.
        self._whole: np.ndarray | None = None
        if self.dtype.kind in NUMBER_KINDS:
            self._check_intact(size_bytes)
            if is_fortran:
                self._whole = self._read_fortran_array(size_bytes)

    def _check_intact(self, size_bytes: int) -> None:
        """Raise an error unless the member has the size that its header declares, and the right checksum."""
        declared_bytes = self._header_bytes + math.prod(self.shape) * self.dtype.itemsize
        if declared_bytes != size_bytes:
            raise ValueError(f"{self._file.name} does not have the size that it declares")
        while self._file.read(_CHUNK_BYTES):  # Its checksum is compared only at its end.
            pass

    def _read_fortran_array(self, size_bytes: int) -> np.ndarray:
        if size_bytes > memory_bytes() / 2:
            raise UnusableError(f"{self._file.name} is in Fortran's order, and too large to be read whole")
        self._file.seek(self._header_bytes)
        return np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")

    def pickled_objects(self) -> list[object]:
        """Return the members of an array of objects as passive records, or none if they cannot be read so."""
        if self.dtype.kind != "O" or self._size_bytes > _LARGEST_PICKLE_SHARE * memory_bytes():
            return []
        with contextlib.suppress(UnusableError), reading_library():
            self._file.seek(self._header_bytes)
            return inert_pickle.as_objects(inert_pickle.load(io.BytesIO(self._file.read())))
        return []

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole[rows]
        wanted = range(len(self))[rows]
        row_shape = self.shape[1:]
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        self._file.seek(self._header_bytes + wanted.start * row_bytes)
        content = self._file.read(len(wanted) * row_bytes)
        return np.frombuffer(content, self.dtype).reshape(len(wanted), *row_shape)


def array_names(path: Path) -> set[str]:
    """Return the names of a file's arrays, or none if it cannot be read."""
    with contextlib.suppress(UnusableError), reading_library(), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}
    return set()


@contextlib.contextmanager
def opened(path: Path) -> Iterator[dict[str, _Array]]:
    """Yield a file's arrays by name. Raise UnusableError if it is damaged."""
    with contextlib.ExitStack() as stack:
        arrays = {}
        with opening(path, "zip"):
            archive = stack.enter_context(zipfile.ZipFile(path))
            for entry in archive.infolist():
                if entry.filename.endswith(".npy"):
                    member = stack.enter_context(archive.open(entry))
                    arrays[entry.filename.removesuffix(".npy")] = _Array(member, entry.file_size)
        yield arrays
