"""The files of one shard and field, while frames are appended to them."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.checksums import checksum_of
from coach_ext.data.compression import (
    END_SPACE,
    ENDS_SUFFIX,
    checksum_of_files,
    encode,
    ends_rise,
    files_in,
    is_compressed,
)


def _open_or_create(path: Path) -> IO[bytes]:
    return path.open("r+b" if path.exists() else "w+b")


def _too_short(path: Path) -> InputError:
    return InputError(f"{path} is shorter than the manifest says. Delete the dataset and make it again.")


class GrowingArray:
    """A .npy file that is appended to. NumPy pads the header so that the length can grow in place.

    Between calls, the file's position is at the end of the last frame.
    """

    def __init__(self, path: Path, space: Space, frames: int, checksum: int | None) -> None:
        """Open or create the file, and keep its first `frames` frames. `checksum` is theirs, if it is known."""
        path.parent.mkdir(exist_ok=True)
        self._space = space
        self._file = _open_or_create(path)
        self._write_header(frames)
        self._header_bytes = self._file.tell()
        if frames and path.stat().st_size < self._offset_of(frames):
            self.close()
            raise _too_short(path)
        self.checksum = checksum_of(self._file, frames * space.size_bytes) if checksum is None else checksum
        self.truncate(frames)

    def _write_header(self, frames: int) -> None:
        self._file.seek(0)
        header = {
            "descr": np.dtype(self._space.dtype).str,
            "fortran_order": False,
            "shape": (frames, *self._space.shape),
        }
        np.lib.format.write_array_header_1_0(self._file, header)

    def _offset_of(self, frame: int) -> int:
        return self._header_bytes + frame * self._space.size_bytes

    @property
    def size_bytes(self) -> int:
        """The size of its frames, without the header."""
        return self._file.tell() - self._header_bytes

    def append(self, values: np.ndarray, files: Sequence[bytes] = ()) -> None:
        """Add (frames, *shape). `files` is taken only so that the call is that of `GrowingPictures.append`."""
        content = np.ascontiguousarray(values, self._space.dtype).data
        self._file.write(content)
        self.checksum = zlib.crc32(content, self.checksum)

    def truncate(self, frames: int) -> None:
        """Keep only the first `frames` frames. The checksum stays as it is."""
        end = self._offset_of(frames)
        self._file.seek(end)
        self._file.truncate(end)

    def values(self, first: int, end: int) -> np.ndarray:
        """Return the frames from `first` up to `end`, of a field with one number a frame."""
        position = self._file.tell()
        self._file.seek(self._offset_of(first))
        content = self._file.read((end - first) * self._space.size_bytes)
        self._file.seek(position)
        return np.frombuffer(content, self._space.dtype)

    def commit(self, frames: int) -> None:
        """Make the file on disk a valid array of its first `frames` frames."""
        self._write_header(frames)
        self.truncate(frames)
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class GrowingPictures:
    """A compressed field, with the methods of `GrowingArray`."""

    def __init__(self, path: Path, jpeg_quality: int | None, frames: int, checksum: int | None) -> None:
        self._jpeg_quality = jpeg_quality
        # The checksum of the pictures covers their ends, so these need none of their own.
        self._ends = GrowingArray(path.with_suffix(ENDS_SUFFIX), END_SPACE, frames, checksum=0)
        self._file = _open_or_create(path)
        ends = self._ends.values(0, frames)
        if not ends_rise(ends) or path.stat().st_size < ends.max(initial=0):
            self.close()
            raise _too_short(path)
        self.checksum = checksum_of_files(files_in(self._file, ends)) if checksum is None else checksum
        self.truncate(frames)

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def append(self, values: np.ndarray, files: Sequence[bytes] = ()) -> None:
        """Add pictures, which may be compressed already. `files` are those that they were read from, if they were."""
        encoded = (
            list(values) if is_compressed(values) else encode(np.asarray(values, np.uint8), self._jpeg_quality, files)
        )
        sizes = [len(file) for file in encoded]
        self._ends.append(self.size_bytes + np.cumsum(sizes, dtype=np.int64))
        self._file.writelines(encoded)
        self.checksum = checksum_of_files(encoded, self.checksum)

    def truncate(self, frames: int) -> None:
        end = int(self._ends.values(frames - 1, frames)[0]) if frames else 0
        self._file.seek(end)
        self._file.truncate(end)
        self._ends.truncate(frames)

    def commit(self, frames: int) -> None:
        self.truncate(frames)
        os.fsync(self._file.fileno())
        self._ends.commit(frames)

    def close(self) -> None:
        self._ends.close()
        self._file.close()
