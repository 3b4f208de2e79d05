"""Opens the arrays of a finished dataset, wherever its folder has been moved meanwhile."""

import contextlib
import functools
import mmap
import os
import stat
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from coach_ext.core.arrays import read_header
from coach_ext.core.stored import damaged, reading, require
from coach_ext.core.user_state import Register
from coach_ext.data.checksums import CHECKSUMS_NAME, Checksums, checksum_of
from coach_ext.data.compression import (
    END_SPACE,
    ENDS_SUFFIX,
    PICTURES_SUFFIX,
    StoredPictures,
    checksum_of_files,
    ends_rise,
    files_in,
)
from coach_ext.data.manifest import ARRAY_SUFFIX, REMAKE, Manifest, array_path, shard_path

#: For all datasets together. Each map holds a file descriptor, as does each dataset, and macOS allows a process 256.
_MOST_OPEN_MAPS = 128
_HEADER_ALIGNMENT = 16
#: The files that have matched their checksums, each by what the file system says of it.
_VERIFIED = Register("verified")
#: The open maps by their owner, shard and field. The one that was used last comes last.
_maps: OrderedDict[tuple[object, int, str], np.ndarray | StoredPictures] = OrderedDict()
#: Re-entrant, because the garbage collector may release a dataset at any moment.
_maps_lock = threading.RLock()


def _release(owner: object, folder_descriptor: int | None) -> None:
    """Close the maps and the folder of a dataset that has been garbage collected."""
    with _maps_lock:
        for key in list(_maps):
            if key[0] is owner:
                _maps.pop(key, None)
    if folder_descriptor is not None:
        os.close(folder_descriptor)


class Shards:
    """The files of a dataset's shards. Each is verified against its checksum before it is first mapped."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        """Raises InputError unless each array's header and length agree with the manifest."""
        self._folder = folder
        self._manifest = manifest
        #: Stands for this object in the keys of `_maps`, which must not keep it alive.
        self._owner = object()
        # Where the system allows it, files are opened relative to the open folder, which follows a move.
        self._folder_descriptor = os.open(folder, os.O_RDONLY) if os.open in os.supports_dir_fd else None
        self._base = folder.absolute() if self._folder_descriptor is None else Path()
        weakref.finalize(self, _release, self._owner, self._folder_descriptor)
        self._verified: set[tuple[int, str]] = set()

        shards = range(len(manifest.shard_frames))
        #: For each shard, the CRC-32 of each field. It is empty for a shard that has no checksums.
        self.checksums = [self._read_checksums(shard) for shard in shards]
        for shard in shards:
            for name in manifest.fields:
                self._check_sizes(shard, name)

    def _read_checksums(self, shard: int) -> dict[str, int]:
        folder = shard_path(self._folder, shard)
        stored = Checksums.read(folder)
        if not stored:
            return {}
        if stored.frames != self._manifest.shard_frames[shard] or stored.crc32.keys() != self._manifest.fields.keys():
            remedy = f"{REMAKE} If the frames are sound, delete this file."
            raise damaged(folder / CHECKSUMS_NAME, "it differs from the manifest", remedy)
        return stored.crc32

    def _check_sizes(self, shard: int, name: str) -> None:
        open_field = self._open_pictures if name in self._manifest.compressed else self._open_array
        with open_field(shard, name):
            pass  # Opening it makes the checks.

    @contextlib.contextmanager
    def _open_file(
        self, shard: int, name: str, suffix: str, may_be_empty: bool = False
    ) -> Iterator[tuple[IO[bytes], int]]:
        """Yield one of a field's files and its size in bytes. What goes wrong in the block is reported as damage."""
        path = array_path(self._base, shard, name, suffix)
        opener = functools.partial(os.open, dir_fd=self._folder_descriptor)
        with reading(array_path(self._folder, shard, name, suffix), REMAKE):
            # Asked before opening, as a pipe would never open.
            status = os.stat(path, dir_fd=self._folder_descriptor)
            require(status.st_size or (may_be_empty and stat.S_ISREG(status.st_mode)), "it is empty")
            with open(path, "rb", opener=opener) as file:
                yield file, status.st_size

    @contextlib.contextmanager
    def _open_array(self, shard: int, name: str) -> Iterator[IO[bytes]]:
        """Yield the file of a field's array, or that of its pictures' ends, positioned at the first value."""
        frames = self._manifest.shard_frames[shard]
        is_compressed = name in self._manifest.compressed
        space = END_SPACE if is_compressed else self._manifest.fields[name]
        suffix = ENDS_SUFFIX if is_compressed else ARRAY_SUFFIX
        with self._open_file(shard, name, suffix) as (file, size_bytes):
            shape, is_fortran_order, dtype = read_header(file)
            fits = shape == (frames, *space.shape) and not is_fortran_order and dtype == space.dtype
            require(fits, "it differs from the manifest")
            require(file.tell() % _HEADER_ALIGNMENT == 0, "its header has a wrong length")
            require(size_bytes >= file.tell() + frames * space.size_bytes, "it is cut off")
            yield file

    @contextlib.contextmanager
    def _open_pictures(self, shard: int, name: str) -> Iterator[tuple[IO[bytes], np.ndarray]]:
        """Yield a compressed field's file, and the byte at which each picture ends."""
        with self._open_array(shard, name) as file:
            ends = np.fromfile(file, END_SPACE.dtype, self._manifest.shard_frames[shard])
            require(ends_rise(ends), "its numbers do not rise")
        with self._open_file(shard, name, PICTURES_SUFFIX, may_be_empty=not len(ends)) as (file, size_bytes):
            require(size_bytes >= ends.max(initial=0), f"it is shorter than {name}{ENDS_SUFFIX} says")
            yield file, ends

    def map(self, shard: int, name: str) -> np.ndarray:
        """Return a shard's values of a field that is not compressed, as a read-only map of (frames, *shape)."""
        self.verify_once(shard, name)
        space = self._manifest.fields[name]
        shape = (self._manifest.shard_frames[shard], *space.shape)
        with self._open_array(shard, name) as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.ndarray(shape, space.dtype, buffer=content, offset=file.tell())

    def _map_pictures(self, shard: int, name: str) -> StoredPictures:
        self.verify_once(shard, name)
        with self._open_pictures(shard, name) as (file, ends):
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        path = array_path(self._folder, shard, name, PICTURES_SUFFIX)
        return StoredPictures(content, ends, self._manifest.fields[name].shape, path, REMAKE)

    def kept_map(self, shard: int, name: str) -> np.ndarray | StoredPictures:
        """Return a shard's values of a field, which may be compressed. The maps that were used last stay open."""
        key = (self._owner, shard, name)
        with _maps_lock:
            if key not in _maps:
                map_field = self._map_pictures if name in self._manifest.compressed else self.map
                _maps[key] = map_field(shard, name)
            _maps.move_to_end(key)
            if len(_maps) > _MOST_OPEN_MAPS:
                _maps.popitem(last=False)
            return _maps[key]

    def verify_once(self, shard: int, name: str) -> None:
        """Verify a field of a shard, unless its files have matched before and have not been written since."""
        if (shard, name) in self._verified or not self.checksums[shard]:
            return
        stamp = self._stamp(shard, name)
        if stamp not in _VERIFIED:
            self.verify(shard, name)
            _VERIFIED.add(stamp)
        self._verified.add((shard, name))

    def _stamp(self, shard: int, name: str) -> str:
        """Return a text that changes if a field's checksum does, or if one of its files is written or replaced."""
        suffixes = [ENDS_SUFFIX, PICTURES_SUFFIX] if name in self._manifest.compressed else [ARRAY_SUFFIX]
        facts = [self.checksums[shard][name]]
        for suffix in suffixes:
            with self._open_file(shard, name, suffix, may_be_empty=True) as (file, size_bytes):
                status = os.fstat(file.fileno())
            facts += [status.st_dev, status.st_ino, size_bytes, status.st_mtime_ns, status.st_ctime_ns]
        return str(facts)

    def verify(self, shard: int, name: str) -> None:
        """Raise InputError if a field of a shard has a checksum and differs from it."""
        expected = self.checksums[shard].get(name)
        if expected is None:
            return
        cause = f"its checksum is not the one in {CHECKSUMS_NAME}"
        if name in self._manifest.compressed:
            with self._open_pictures(shard, name) as (file, ends):
                require(checksum_of_files(files_in(file, ends)) == expected, cause)
        else:
            size_bytes = self._manifest.shard_frames[shard] * self._manifest.fields[name].size_bytes
            with self._open_array(shard, name) as file:
                require(checksum_of(file, size_bytes) == expected, cause)
