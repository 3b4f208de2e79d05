"""Streams frames into a dataset folder, in constant memory, so that an interruption loses only the last seconds."""

import contextlib
import copy
import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from coach_ext.core.files import output_folder
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.checksums import Checksums
from coach_ext.data.compression import PICTURES_SUFFIX, Compression, has_frames_of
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


class _Savepoint(NamedTuple):
    """What a part may change, as it was before the part began."""

    #: A part may continue the last episode, so that is kept. The episodes before it never change.
    settled_episode_count: int
    later_episodes: list[EpisodeEntry]
    #: These two are of the last shard.
    frames: int
    checksums: dict[str, int]


class DatasetWriter:
    """Adds frames to a dataset in parts, such as one source file each. A part is stored whole or not at all."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self._folder = folder
        #: The open files of the last shard, by field.
        self._arrays: dict[str, GrowingArray | GrowingPictures] = {}
        #: The episodes of the part that is being written.
        self._pending: list[EpisodeEntry] = []
        #: Whether the first of those belongs to the manifest's last episode.
        self._continues_episode = False
        self._committed_at = time.monotonic()

    @property
    def frames(self) -> int:
        """The number of frames in the parts that are stored."""
        return sum(self.manifest.shard_frames)

    @property
    def size_bytes(self) -> int:
        """The size of those frames on disk."""
        plain_spaces = [space for name, space in self.manifest.fields.items() if name not in self.manifest.compressed]
        plain_bytes = self.frames * sum(space.size_bytes for space in plain_spaces)
        compressed_bytes = sum(path.stat().st_size for path in self._folder.glob(f"*/*{PICTURES_SUFFIX}"))
        return plain_bytes + compressed_bytes

    @contextlib.contextmanager
    def part(self, name: str, size_bytes: int = 0, checksum: int | None = None) -> Iterator[None]:
        """Store the frames that are added in the block. A part that is a file has its size and its CRC-32."""
        self._open_shard()
        self._pending = []
        self._continues_episode = False
        savepoint = self._savepoint()
        try:
            yield
            self._enter_pending_episodes()
            self.manifest.parts[name] = size_bytes
            if checksum is not None:
                self.manifest.part_checksums[name] = checksum
        except BaseException:
            self._roll_back(name, savepoint)
            raise
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def _savepoint(self) -> _Savepoint:
        settled_count = max(len(self.manifest.episodes) - 1, 0)
        return _Savepoint(
            settled_episode_count=settled_count,
            later_episodes=self.manifest.episodes[settled_count:],
            frames=self.manifest.shard_frames[-1],
            checksums=self._checksums(),
        )

    def _enter_pending_episodes(self) -> None:
        episodes = self.manifest.episodes
        new_episodes = list(self._pending)
        if self._continues_episode:
            continuation = new_episodes.pop(0)
            episodes[-1] = dataclasses.replace(episodes[-1], frames=episodes[-1].frames + continuation.frames)
        episodes.extend(new_episodes)
        self.manifest.shard_frames[-1] += sum(episode.frames for episode in self._pending)

    def _roll_back(self, part_name: str, savepoint: _Savepoint) -> None:
        """Take a part out of the manifest and the files, however far it had come."""
        manifest = self.manifest
        manifest.episodes[savepoint.settled_episode_count :] = savepoint.later_episodes
        manifest.shard_frames[-1] = savepoint.frames
        manifest.parts.pop(part_name, None)
        manifest.part_checksums.pop(part_name, None)
        for name, checksum in savepoint.checksums.items():
            self._arrays[name].checksum = checksum
        for array in self._arrays.values():
            array.truncate(savepoint.frames)

    def begin_episode(self, source: str, split: Split | None = None) -> None:
        """Begin an episode in the open part. `source` says where it comes from."""
        self._pending.append(EpisodeEntry(0, source, split))

    def continue_episode(self, source: str) -> None:
        """Begin an episode, unless the last part ended with one of this source. Then add to that."""
        if not self._pending:
            stored = self.manifest.episodes
            self._continues_episode = bool(stored) and stored[-1].source == source
        self.begin_episode(source)

    def append(self, batch: Batch, files: Mapping[str, Sequence[bytes]] = {}) -> None:
        """Add frames to the episode that was begun last. `files` are those that a field's pictures were read from."""
        (count,) = {len(batch[name]) for name in self._arrays}  # All fields must have one length.
        for name, array in self._arrays.items():
            space = self.manifest.fields[name]
            if not has_frames_of(batch[name], space.shape):
                raise ValueError(f"frames of shape {batch[name].shape[1:]} do not fit {space}")
            array.append(batch[name], files.get(name, ()))
        self._pending[-1].frames += count

    def skip(self, file: str, reason: str, part: str | None = None, frames: int = 0) -> None:
        """List something of the source as left out. `Skipped` describes the arguments."""
        self.manifest.skipped.append(Skipped(file, reason, part, frames))

    def commit(self) -> None:
        """Bring the parts that are stored to the disk, so that they outlive a kill."""
        shard_frames = self.manifest.shard_frames
        if self._arrays:
            for array in self._arrays.values():
                array.commit(shard_frames[-1])
            checksums = Checksums(shard_frames[-1], self._checksums())
            checksums.write(shard_path(self._folder, len(shard_frames) - 1))
        # The manifest goes last, so it never counts frames that the disk lacks.
        self.manifest.write(self._folder)
        self._committed_at = time.monotonic()

    def close(self) -> None:
        for array in self._arrays.values():
            array.close()
        self._arrays = {}

    def _checksums(self) -> dict[str, int]:
        return {name: array.checksum for name, array in self._arrays.items()}

    def _open_shard(self) -> None:
        """Open the last shard, or begin a new one if there is none or it is full."""
        shard_frames = self.manifest.shard_frames
        if shard_frames and not self._arrays:
            self._open_arrays()
        is_full = sum(array.size_bytes for array in self._arrays.values()) >= SHARD_BYTES
        if not shard_frames or is_full:
            self.commit()
            self.close()
            shard_frames.append(0)
            self._open_arrays()

    def _open_arrays(self) -> None:
        """Open each field's files in the last shard."""
        shard = len(self.manifest.shard_frames) - 1
        frames = self.manifest.shard_frames[-1]
        checksums = self._stored_checksums(shard, frames)
        for name, space in self.manifest.fields.items():
            if name in self.manifest.compressed:
                path = array_path(self._folder, shard, name, PICTURES_SUFFIX)
                self._arrays[name] = GrowingPictures(path, self.manifest.compressed[name], frames, checksums.get(name))
            else:
                path = array_path(self._folder, shard, name)
                self._arrays[name] = GrowingArray(path, space, frames, checksums.get(name))

    def _stored_checksums(self, shard: int, frames: int) -> dict[str, int]:
        """Return the stored checksums of a shard by field, if they are those of exactly so many frames."""
        # They are absent in an older dataset, and ahead of the manifest if a kill came between the two.
        stored = Checksums.read(shard_path(self._folder, shard)) if frames else None
        return stored.crc32 if stored and stored.frames == frames else {}


@contextlib.contextmanager
def writing_dataset(
    folder: Path, fields: dict[str, Space], source: Mapping[str, object], compression: Compression | None = None
) -> Iterator[DatasetWriter]:
    """Begin a dataset, or continue one from the same source. It opens for reading once the block has succeeded.

    Without a `compression`, one that is continued stays compressed, or not, as it was begun.
    """
    compressed = compression.qualities(fields) if compression else {}
    source_as_stored = json.loads(json.dumps(source))
    manifest = Manifest(fields, source_as_stored, compressed=compressed)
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
            # A failure that added nothing costs nothing.
            if begun and begun.complete and begun.parts == manifest.parts:
                manifest.complete = True
                manifest.skipped = begun.skipped
            raise
        finally:
            with contextlib.closing(writer):
                writer.commit()
