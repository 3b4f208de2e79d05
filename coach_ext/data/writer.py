"""Streams frames into a dataset folder, in constant memory, so that an interruption loses only the last seconds."""

import contextlib
import copy
import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coach_ext.core.files import output_folder
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.checksums import Checksums
from coach_ext.data.compression import PICTURES_SUFFIX, Compression
from coach_ext.data.growing import GrowingArray, GrowingPictures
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


class DatasetWriter:
    """Frames are added in parts, such as one source file each. A part is stored whole or not at all."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.manifest, self._folder = manifest, folder
        self._arrays: dict[str, GrowingArray | GrowingPictures] = {}
        self._pending: list[EpisodeEntry] = []
        self._continues = False
        self._committed_at = time.monotonic()

    @property
    def frames(self) -> int:
        return sum(self.manifest.shard_frames)

    @property
    def size_bytes(self) -> int:
        """Of the frames so far."""
        plain = (
            space.size_bytes for name, space in self.manifest.fields.items() if name not in self.manifest.compressed
        )
        pictures = (path.stat().st_size for path in self._folder.glob(f"*/*{PICTURES_SUFFIX}"))
        return self.frames * sum(plain) + sum(pictures)

    @contextlib.contextmanager
    def part(self, name: str, size_bytes: int = 0, checksum: int | None = None) -> Iterator[None]:
        """Store the frames that are added in the block. A part that is a file has its size and its CRC-32."""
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
            if checksum is not None:
                manifest.part_checksums[name] = checksum
        except BaseException:
            manifest.episodes[last:] = episodes_before
            manifest.shard_frames[-1] = frames_before
            manifest.parts.pop(name, None)
            manifest.part_checksums.pop(name, None)
            for field, before in checksums_before.items():
                self._arrays[field].checksum = before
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

    def append(self, batch: Batch, files: Mapping[str, Sequence[bytes]] = {}) -> None:
        """Add frames to the episode that was begun last. `files` are those that a field's pictures were read from."""
        (count,) = {len(batch[name]) for name in self._arrays}
        for name, array in self._arrays.items():
            if batch[name].shape[1:] != (space := self.manifest.fields[name]).shape:
                raise ValueError(f"frames of shape {batch[name].shape[1:]} do not fit {space}")
            array.append(batch[name], files.get(name, ()))
        self._pending[-1].frames += count

    def skip(self, file: str, reason: str, part: str | None = None, frames: int = 0) -> None:
        self.manifest.skipped.append(Skipped(file, reason, part, frames))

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
        shards = self.manifest.shard_frames
        if shards and not self._arrays:
            self._open_arrays()
        if not shards or sum(array.size_bytes for array in self._arrays.values()) >= SHARD_BYTES:
            self.commit()
            self.close()
            shards.append(0)
            self._open_arrays()

    def _open_arrays(self) -> None:
        shard, frames = len(self.manifest.shard_frames) - 1, self.manifest.shard_frames[-1]
        # They are absent in an older dataset, and ahead of the manifest if a kill came between the two.
        stored = Checksums.read(shard_path(self._folder, shard)) if frames else None
        known, compressed = stored.crc32 if stored and stored.frames == frames else {}, self.manifest.compressed
        for name, space in self.manifest.fields.items():
            path = array_path(self._folder, shard, name, PICTURES_SUFFIX if name in compressed else ".npy")
            self._arrays[name] = (
                GrowingPictures(path, compressed[name], frames, known.get(name))
                if name in compressed
                else GrowingArray(path, space, frames, known.get(name))
            )


@contextlib.contextmanager
def writing_dataset(
    folder: Path, fields: dict[str, Space], source: dict[str, Any], compression: Compression | None = None
) -> Iterator[DatasetWriter]:
    """Begin a dataset, or continue one from the same source. It opens for reading once the block has succeeded.

    Without a `compression`, one that is continued stays compressed, or not, as it was begun.
    """
    compressed = compression.qualities(fields) if compression else {}
    manifest = Manifest(fields, json.loads(json.dumps(source)), compressed=compressed)
    with output_folder(folder, MANIFEST_NAME):
        begun = read_if_there(folder)
        if begun and begun.parts:
            if not compression:
                manifest.compressed = begun.compressed
            remedy = "Choose another folder, or delete that one."
            manifest.provenance.require(begun.provenance, f"{folder} holds a dataset", remedy)
            manifest = copy.deepcopy(begun)
        # What could not be stored is tried again, and reported again if need be.
        manifest.skipped = [entry for entry in manifest.skipped if (entry.part or entry.file) in manifest.parts]
        manifest.complete = False
        writer = DatasetWriter(folder, manifest)
        try:
            yield writer
            manifest.complete = writer.frames > 0
        except BaseException:
            if (
                begun and begun.complete and begun.parts == manifest.parts
            ):  # A failure that added nothing costs nothing.
                manifest.complete = True
                manifest.skipped = begun.skipped
            raise
        finally:
            with contextlib.closing(writer):
                writer.commit()
