"""The files of one shard and field, while frames are appended to them."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.checksums import checksum_of
from coach_ext.data.compression import END_SPACE, ENDS_SUFFIX, checksum_of_files, encode, files_in


def _too_short(path: Path) -> InputError:
    return InputError(f"{path} is shorter than the manifest says. Delete the dataset and make it again.")


class GrowingArray:
    """A .npy file that is appended to. NumPy pads the header so that the length can grow in place."""

    def __init__(self, path: Path, space: Space, frames: int, checksum: int | None) -> None:
        """`checksum` is that of the frames that it has, if it is known."""
        path.parent.mkdir(exist_ok=True)
        self._space, self._file = space, path.open("r+b" if path.exists() else "w+b")
        self._write_header(frames)
        self._start = self._file.tell()
        if path.stat().st_size < self._start + frames * space.size_bytes and frames:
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

    @property
    def size_bytes(self) -> int:
        return self._file.tell() - self._start

    def append(self, values: np.ndarray, files: Sequence[bytes] = ()) -> None:
        content = np.ascontiguousarray(values, self._space.dtype).data
        self._file.write(content)
        self.checksum = zlib.crc32(content, self.checksum)

    def truncate(self, frames: int) -> None:
        self._file.truncate(self._file.seek(self._start + frames * self._space.size_bytes))

    def values(self, first: int, last: int) -> np.ndarray:
        """Of a field with one number a frame."""
        end = self._file.tell()
        self._file.seek(self._start + first * self._space.size_bytes)
        content = self._file.read((last - first) * self._space.size_bytes)
        self._file.seek(end)
        return np.frombuffer(content, self._space.dtype)

    def commit(self, frames: int) -> None:
        self._write_header(frames)
        self.truncate(frames)
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class GrowingPictures:
    """A compressed field, with the methods of `GrowingArray`."""

    def __init__(self, path: Path, jpeg_quality: int | None, frames: int, checksum: int | None) -> None:
        self._jpeg_quality, self._ends = jpeg_quality, GrowingArray(path.with_suffix(ENDS_SUFFIX), END_SPACE, frames, 0)
        self._file, ends = path.open("r+b" if path.exists() else "w+b"), self._ends.values(0, frames)
        if (ends <= np.r_[0, ends][:-1]).any() or path.stat().st_size < ends.max(initial=0):
            self.close()
            raise _too_short(path)
        self.checksum = checksum_of_files(files_in(self._file, ends)) if checksum is None else checksum
        self.truncate(frames)

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def append(self, values: np.ndarray, files: Sequence[bytes] = ()) -> None:
        """`files` are those that the pictures were read from, if they were."""
        files = encode(np.asarray(values, np.uint8), self._jpeg_quality, files)
        self._ends.append(self.size_bytes + np.cumsum([len(file) for file in files], dtype=np.int64))
        self._file.writelines(files)
        self.checksum = checksum_of_files(files, self.checksum)

    def truncate(self, frames: int) -> None:
        self._file.truncate(self._file.seek(int(self._ends.values(frames - 1, frames)[0]) if frames else 0))
        self._ends.truncate(frames)

    def commit(self, frames: int) -> None:
        self.truncate(frames)
        os.fsync(self._file.fileno())
        self._ends.commit(frames)

    def close(self) -> None:
        self._ends.close()
        self._file.close()
