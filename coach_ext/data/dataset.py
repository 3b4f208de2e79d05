"""Reads a dataset folder through memory maps, so its size costs no private memory."""

import functools
import hashlib
import json
import math
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.core.stored import damaged
from coach_ext.data.manifest import ARRAYS_FORMAT, REMAKE, Manifest, array_path, is_dataset
from coach_ext.data.sampling import window
from coach_ext.data.shards import Shards
from coach_ext.filters.pipeline import Pipeline, Transform


def unusable_frames(space: Space, values: np.ndarray) -> np.ndarray:
    """The frames with an index that no category has, or a number that is not finite."""
    if space.kind == "category":
        return np.flatnonzero((values < 0) | (values >= len(space.names)))
    return np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))


def refuses_unusable(name: str, space: Space) -> bool:
    """An observation may be infinite, since a filter can clip it."""
    return space.kind == "category" or (space.kind == "vector" and name.partition(".")[0] == ACTION)


#: A crop that is a few rows tighter than the dataset's changes the sharpness too little to matter.
_UNNOTICED_ENLARGEMENT = 1.1


class Store:
    """Random access to the fields of a finished dataset. Its folder may be moved while it is open."""

    def __init__(self, folder: Path) -> None:
        if not is_dataset(folder):
            cause = "is not a dataset" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {cause}. Make a dataset with `coach convert` or `coach collect`.")
        self.folder, self.manifest = folder, Manifest.read(folder)
        if not self.manifest.complete:
            remedy = "Run the command that began it again, and it resumes"
            if self.manifest.source.get("format") == ARRAYS_FORMAT:
                remedy = "Its episodes are kept: open it with write_dataset(..., append=True) to finish it"
            raise InputError(f"The dataset {folder} is unfinished. {remedy}.")
        self.fields = self.manifest.fields
        self._shards = Shards(folder, self.manifest)
        self._starts = np.cumsum([0, *self.manifest.shard_frames])
        self._columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def unchecked_column(self, name: str) -> np.ndarray:
        """Like `column`, but with whatever values are stored."""
        values = np.empty((len(self), *self.fields[name].shape), self.fields[name].dtype)
        for shard in range(len(self.manifest.shard_frames)):  # One at a time, as each map holds a file descriptor.
            values[self._starts[shard] : self._starts[shard + 1]] = self._shards.map(shard, name)
        return values

    def column(self, name: str) -> np.ndarray:
        """A whole field, in memory. Not for images. Raises InputError for an impossible category or action."""
        if name not in self._columns:
            space, values = self.fields[name], self.unchecked_column(name)
            if refuses_unusable(name, space) and len(frames := unusable_frames(space, values)):
                shard = int(np.searchsorted(self._starts, frames[0], side="right")) - 1
                cause = f"{name} is {values[frames[0]]} in frame {frames[0]}, which is no value of [{space}]"
                raise damaged(array_path(self.folder, shard, name), cause, REMAKE)
            self._columns[name] = values
        return self._columns[name]

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of what it holds, wherever it lies. Without checksums, its pictures are left out of that."""
        manifest = self.manifest
        facts = {
            "fields": {name: space.to_json() for name, space in manifest.fields.items()},
            "episodes": [(episode.frames, episode.split) for episode in manifest.episodes],
            "declared": [manifest.source.get(name) for name in ("vehicle", "fps")],
            "checksums": self._shards.checksums,
        }
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        if not all(self._shards.checksums):
            for name in sorted(name for name, space in manifest.fields.items() if space.kind != "image"):
                digest.update(self.unchecked_column(name).tobytes())
        return digest.hexdigest()

    def verify(self, *, again: bool = False) -> int:
        """Raise InputError, naming a damaged array. Return how many shards have checksums.

        A file that has matched before is read only if it has been written since, or if `again` asks for that.
        """
        verify_field = self._shards.verify if again else self._shards.verify_once
        with console.progress("Verifying", len(self.manifest.shard_frames)) as update:
            for shard in range(len(self.manifest.shard_frames)):
                for name in self.manifest.fields:
                    verify_field(shard, name)
                update(shard + 1)
        for name, space in self.fields.items():
            if refuses_unusable(name, space):
                self.column(name)
        return sum(map(bool, self._shards.checksums))

    def take(self, name: str, indices: np.ndarray) -> np.ndarray:
        """(len(indices), *shape) of one field, as a copy."""
        space = self.fields[name]
        if space.kind != "image":
            return self.column(name)[indices]
        values = np.empty((len(indices), *space.shape), space.dtype)
        shards = np.searchsorted(self._starts, indices, side="right") - 1
        for row, (shard, index) in enumerate(zip(shards.tolist(), indices.tolist(), strict=True)):
            values[row] = self._shards.kept_map(shard, name)[index - self._starts[shard]]
        return values


class Frames(Sequence[dict[str, Any]]):
    """All frames of a dataset, in the order of its episodes."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __len__(self) -> int:
        return len(self._store)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"frame {index} of a dataset with {len(self)}")
        frame = {name: self._store.take(name, np.array([index % len(self)]))[0] for name in self._store.fields}
        return {name: value if value.ndim else value.item() for name, value in frame.items()}


def open_dataset(path: str | os.PathLike[str]) -> Sequence[dict[str, Any]]:
    """Return the frames of a dataset, each a dict that is read from disk when it is asked for.

    A driving frame has `forward_camera` (RGB, uint8), `measurements` (first: forward speed, m/s), `high_level_command`
    (0 follow, 1 left, 2 right, 3 straight) and `action` (steer, throttle, brake). What a recording lacks is absent::

        steer, throttle, brake = coach.open_dataset("datasets/carla_cil_lite")[0]["action"]

    Args:
        path: The folder of a finished dataset, as `coach collect` or `coach convert` makes it.
    """
    return Frames(Store(Path(path).expanduser()))


def _layouts(stored: Space, stack_size: int) -> Iterator[tuple[Space, int, Transform]]:
    """The ways to read a field: as a frame's space, how many frames a row has, and what puts those on its last axis."""
    views: list[tuple[Space, Transform]] = [(stored, lambda rows: rows)]
    if stored.has_channels_first or (stored.kind == "vector" and len(stored.shape) == 4 and stored.dtype == "uint8"):
        first, *middle, last = (*stored.shape, 1)[:4]
        picture = Space("image", (*middle, first * last), stored.dtype)
        views += [(picture, lambda rows: np.moveaxis(rows, 1, 3).reshape(len(rows), *picture.shape))]
    elif stored.kind == "vector" and len(stored.shape) == 2 and stored.shape[0] == stack_size:
        views += [(Space("vector", (math.prod(stored.shape),), stored.dtype), lambda rows: rows.reshape(len(rows), -1))]
    for space, arrange in views:
        yield space, 1, arrange
        if stack_size > 1 and space.shape and not space.shape[-1] % stack_size:
            shape = (*space.shape[:-1], space.shape[-1] // stack_size)
            yield Space(space.kind, shape, space.dtype, view=space.view), stack_size, arrange


class _Reader(NamedTuple):
    arrange: Transform
    #: 1, or a whole stack's.
    frames_per_row: int
    read: Transform

    @classmethod
    def of(cls, pipeline: Pipeline, stored: Space) -> "_Reader":
        errors = []
        for space, count, arrange in _layouts(stored, len(pipeline.lags)):
            try:
                return cls(arrange, count, pipeline.reader(space))
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def frames(self, rows: np.ndarray) -> list[np.ndarray]:
        """Oldest first."""
        rows = self.arrange(rows)
        return [
            self.read(part)
            for part in (np.split(rows, self.frames_per_row, axis=-1) if self.frames_per_row > 1 else [rows])
        ]


def _enlargement(stored: Space, wanted: Space) -> float:
    """Return by what factor a camera's stored pictures would be stretched, along the axis where that is greater."""
    edges = stored.view and wanted.view and stored.view.locate(wanted.view)
    if not edges:
        return 1.0
    top, bottom, left, right = edges
    rows = (bottom - top) * stored.shape[0]
    columns = (right - left) * stored.shape[1]
    return max(wanted.shape[0] / math.ceil(rows), wanted.shape[1] / math.ceil(columns))


class FilteredStore:
    def __init__(self, store: Store, pipelines: Mapping[str, Pipeline]) -> None:
        """Raises InputError if the dataset cannot supply a pipeline."""
        self.store, self._pipelines, self._readers = store, pipelines, {}
        for name, pipeline in pipelines.items():
            try:
                if name not in store.fields:
                    raise InputError(f"the dataset has only {', '.join(store.fields)}")
                self._readers[name] = _Reader.of(pipeline, store.fields[name])
            except InputError as error:
                raise InputError(
                    f"{store.folder} cannot supply {name!r}: {error}. Change the preset's filters, or the dataset."
                ) from None
            if _enlargement(store.fields[name], pipeline.stored) > _UNNOTICED_ENLARGEMENT:
                raise InputError(
                    f"{store.folder} has {name!r} at {store.fields[name]}, and the filters ask for {pipeline.stored}. "
                    "A network would learn from enlarged pictures, and then drive on sharp ones. Rescale to no more "
                    "pixels than the crop leaves of the stored ones, or record larger pictures."
                )
        lengths = [episode.frames for episode in store.manifest.episodes]
        self._episode_starts = np.cumsum([0, *lengths])

    def column(self, name: str) -> np.ndarray:
        """A whole field, in memory and not stacked. Not for images."""
        return self._readers[name].frames(self.store.column(name))[-1]

    def frames(self, name: str, indices: np.ndarray) -> np.ndarray:
        """(frames of a stack, len(indices), *shape). A stack reaches back no further than its episode."""
        if (reader := self._readers[name]).frames_per_row > 1:
            return np.stack(reader.frames(self.store.take(name, indices)))
        wanted, _ = window(self._episode_starts, indices, [-lag for lag in self._pipelines[name].lags])
        (values,) = reader.frames(self.store.take(name, wanted.ravel()))
        return values.reshape(*wanted.shape, *values.shape[1:])
