"""The arrays of an .npz file, which are read only as they are sliced. Nothing in it is unpickled."""

import contextlib
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from coach_ext.core.machine import memory_bytes
from coach_ext.data.formats.common.recording import UnusableError, reading_library

FILE_NAME = r".*\.npz"


class _Array:
    """Slices that follow one another are cheap. Going back unpacks the member from its start again."""

    def __init__(self, file: IO[bytes], size_bytes: int) -> None:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        self.shape, is_fortran, self.dtype = read_header(file)
        self._file, self._start, self._whole = file, file.tell(), None
        if self.dtype.kind in "biuf":
            if self._start + math.prod(self.shape) * self.dtype.itemsize != size_bytes:
                raise ValueError(f"{file.name} does not have the size that it declares")
            while file.read(2**20):  # Its checksum is compared only at its end.
                pass
            if is_fortran:
                if size_bytes > memory_bytes() / 2:
                    raise UnusableError(f"{file.name} is in Fortran's order, and too large to be read whole")
                file.seek(self._start)
                self._whole = np.frombuffer(file.read(), self.dtype).reshape(self.shape, order="F")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole[rows]
        part, row_bytes = range(len(self))[rows], math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + part.start * row_bytes)
        return np.frombuffer(self._file.read(len(part) * row_bytes), self.dtype).reshape(len(part), *self.shape[1:])


def array_names(path: Path) -> set[str]:
    """Empty if the file cannot be read."""
    with contextlib.suppress(UnusableError), reading_library(), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}
    return set()


@contextlib.contextmanager
def opened(path: Path) -> Iterator[dict[str, _Array]]:
    with contextlib.ExitStack() as stack:
        with reading_library():
            archive = stack.enter_context(zipfile.ZipFile(path))
            arrays = {
                entry.filename.removesuffix(".npy"): _Array(stack.enter_context(archive.open(entry)), entry.file_size)
                for entry in archive.infolist()
                if entry.filename.endswith(".npy")
            }
        yield arrays
