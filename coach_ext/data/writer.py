"""Streams frames into a dataset folder, in constant memory, so that an interruption loses only the last seconds."""

import contextlib
import dataclasses
import json
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.errors import InputError, OtherSourceError
from coach_ext.core.files import output_folder
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.checksums import Checksums, checksum_of
from coach_ext.data.manifest import (
    MANIFEST_NAME,
    EpisodeEntry,
    Manifest,
    Skipped,
    Split,
    array_path,
    read_if_there,
    shard_path,
)

SHARD_BYTES = 256 * 2**20
_COMMIT_SECONDS = 2.0


class _GrowingArray:
    """A .npy file that is appended to. NumPy pads the header so that the length can grow in place."""

    def __init__(self, path: Path, space: Space, frames: int, checksum: int | None) -> None:
        """`checksum` is that of the frames that it has, if it is known."""
        path.parent.mkdir(exist_ok=True)
        self._space, self._file = space, path.open("r+b" if path.exists() else "w+b")
        self._write_header(frames)
        self._start = self._file.tell()
        if path.stat().st_size < self._start + frames * space.size_bytes and frames:
            self.close()
            raise InputError(f"{path} is shorter than the manifest says. Delete the dataset and make it again.")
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

    def append(self, values: np.ndarray) -> None:
        if values.shape[1:] != self._space.shape:
            raise ValueError(f"frames of shape {values.shape[1:]} do not fit {self._space}")
        content = np.ascontiguousarray(values, self._space.dtype).data
        self._file.write(content)
        self.checksum = zlib.crc32(content, self.checksum)

    def truncate(self, frames: int) -> None:
        self._file.truncate(self._file.seek(self._start + frames * self._space.size_bytes))

    def commit(self, frames: int) -> None:
        self._write_header(frames)
        self.truncate(frames)
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class DatasetWriter:
    """Frames are added in parts, such as one source file each. A part is stored whole or not at all."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.manifest, self._folder = manifest, folder
        self._arrays: dict[str, _GrowingArray] = {}
        self._pending: list[EpisodeEntry] = []
        self._continues = False
        self._committed_at = time.monotonic()

    @property
    def frames(self) -> int:
        return sum(self.manifest.shard_frames)

    @contextlib.contextmanager
    def part(self, name: str, size_bytes: int = 0) -> Iterator[None]:
        self._open_shard()
        manifest, self._pending = self.manifest, []
        self._continues, last = False, max(len(manifest.episodes) - 1, 0)
        episodes_before, frames_before = manifest.episodes[last:], manifest.shard_frames[-1]
        checksums_before = self._checksums()
        try:
            yield
            added = list(self._pending)
            if self._continues:
                joined = manifest.episodes[-1].frames + added.pop(0).frames
                manifest.episodes[-1] = dataclasses.replace(manifest.episodes[-1], frames=joined)
            manifest.episodes += added
            manifest.shard_frames[-1] += sum(episode.frames for episode in self._pending)
            manifest.parts[name] = size_bytes
        except BaseException:
            manifest.episodes[last:] = episodes_before
            manifest.shard_frames[-1] = frames_before
            manifest.parts.pop(name, None)
            for field, checksum in checksums_before.items():
                self._arrays[field].checksum = checksum
            for array in self._arrays.values():
                array.truncate(frames_before)
            raise
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def begin_episode(self, source: str, split: Split | None = None) -> None:
        self._pending.append(EpisodeEntry(0, source, split))

    def continue_episode(self, source: str) -> None:
        """Like `begin_episode`, but if the last part ended with an episode of this source, add to that."""
        if not self._pending:
            self._continues = bool(self.manifest.episodes) and self.manifest.episodes[-1].source == source
        self.begin_episode(source)

    def append(self, batch: Batch) -> None:
        """Add frames to the episode that was begun last."""
        (count,) = {len(batch[name]) for name in self._arrays}
        for name, array in self._arrays.items():
            array.append(batch[name])
        self._pending[-1].frames += count

    def skip(self, file: str, reason: str, part: str | None = None) -> None:
        self.manifest.skipped.append(Skipped(file, reason, part))

    def commit(self) -> None:
        # The manifest goes last, so it never counts frames that the disk lacks.
        for array in self._arrays.values():
            array.commit(self.manifest.shard_frames[-1])
        if self._arrays:
            shards = self.manifest.shard_frames
            Checksums(shards[-1], self._checksums()).write(shard_path(self._folder, len(shards) - 1))
        self.manifest.write(self._folder)
        self._committed_at = time.monotonic()

    def close(self) -> None:
        for array in self._arrays.values():
            array.close()
        self._arrays = {}

    def _checksums(self) -> dict[str, int]:
        return {name: array.checksum for name, array in self._arrays.items()}

    def _open_shard(self) -> None:
        shards, fields = self.manifest.shard_frames, self.manifest.fields
        if not shards or shards[-1] * sum(space.size_bytes for space in fields.values()) >= SHARD_BYTES:
            self.commit()
            self.close()
            shards.append(0)
        if not self._arrays:
            shard, frames = len(shards) - 1, shards[-1]
            # They are absent in an older dataset, and ahead of the manifest if a kill came between the two.
            stored = Checksums.read(shard_path(self._folder, shard)) if frames else None
            known = stored.crc32 if stored and stored.frames == frames else {}
            for name, space in fields.items():
                self._arrays[name] = _GrowingArray(
                    array_path(self._folder, shard, name), space, frames, known.get(name)
                )


@contextlib.contextmanager
def writing_dataset(folder: Path, fields: dict[str, Space], source: dict[str, Any]) -> Iterator[DatasetWriter]:
    """Begin a dataset, or continue one from the same source. It opens for reading once the block has succeeded."""
    source = json.loads(json.dumps(source))
    with output_folder(folder, MANIFEST_NAME):
        manifest = read_if_there(folder)
        if not manifest or not manifest.parts:
            manifest = Manifest(fields, source)
        if (manifest.fields, manifest.source) != (fields, source):
            changed = [key for key in manifest.source | source if manifest.source.get(key) != source.get(key)]
            raise OtherSourceError(
                f"{folder} holds a dataset made differently ({', '.join(changed) or 'fields'}). "
                "Choose another folder, or delete that one."
            )
        # What could not be stored is tried again, and reported again if need be.
        manifest.skipped = [entry for entry in manifest.skipped if (entry.part or entry.file) in manifest.parts]
        manifest.complete = False
        writer = DatasetWriter(folder, manifest)
        try:
            yield writer
            manifest.complete = writer.frames > 0
        finally:
            with contextlib.closing(writer):
                writer.commit()
