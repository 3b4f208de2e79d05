"""Reads a dataset folder through memory maps, so its size costs no private memory."""

import copy
import functools
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.stored import damaged
from coach_ext.data.manifest import ARRAYS_FORMAT, REMAKE, Manifest, array_path, is_dataset
from coach_ext.data.sampling import episode_starts, window
from coach_ext.data.shards import Shards
from coach_ext.filters.pipeline import Pipeline, Transform

#: A crop that is a few rows tighter than the dataset's changes the sharpness too little to matter.
_UNNOTICED_ENLARGEMENT = 1.1


def unusable_frames(space: Space, values: np.ndarray) -> np.ndarray:
    """Return the indices of the frames that hold a category which does not exist, or a number that is not finite."""
    if space.kind == "category":
        return np.flatnonzero((values < 0) | (values >= len(space.names)))
    axes_of_a_frame = tuple(range(1, values.ndim))
    return np.flatnonzero(~np.isfinite(values).all(axis=axes_of_a_frame))


def refuses_unusable(name: str, space: Space) -> bool:
    """Say whether an unusable frame in this field counts as damage, as it does in categories and actions.

    An observation may be infinite, since a filter can clip it.
    """
    is_action = name.partition(".")[0] == ACTION
    return space.kind == "category" or (space.kind == "vector" and is_action)


class Store:
    """Random access to the fields of a finished dataset. Its folder may be moved while it is open."""

    def __init__(self, folder: Path) -> None:
        if not is_dataset(folder):
            cause = "is not a dataset" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {cause}. Make a dataset with `coach convert` or `coach collect`.")
        self.folder = folder
        self.manifest = Manifest.read(folder)
        if not self.manifest.complete:
            remedy = "Run the command that began it again, and it resumes"
            if self.manifest.source.get("format") == ARRAYS_FORMAT:
                remedy = "Its episodes are kept: open it with write_dataset(..., append=True) to finish it"
            raise InputError(f"The dataset {folder} is unfinished. {remedy}.")
        self.fields = self.manifest.fields
        self._shards = Shards(folder, self.manifest)
        #: Each shard's first frame, and then the number of frames.
        self._shard_starts = np.cumsum([0, *self.manifest.shard_frames])
        #: The fields that are in memory.
        self._columns: Batch = {}

    def __len__(self) -> int:
        return int(self._shard_starts[-1])

    def _shards_of(self, indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._shard_starts, indices, side="right") - 1

    def unchecked_column(self, name: str) -> np.ndarray:
        """Return a whole field as `column` does, but with whatever values are stored."""
        space = self.fields[name]
        values = np.empty((len(self), *space.shape), space.dtype)
        for shard in range(len(self.manifest.shard_frames)):  # One at a time, as each map holds a file descriptor.
            first, end = self._shard_starts[shard : shard + 2]
            values[first:end] = self._shards.map(shard, name)
        return values

    def column(self, name: str) -> np.ndarray:
        """Return a whole field, which then stays in memory, so this is not for images.

        Raises InputError for an impossible category or action.
        """
        if name not in self._columns:
            values = self.unchecked_column(name)
            if refuses_unusable(name, self.fields[name]):
                self._require_usable(name, values)
            self._columns[name] = values
        return self._columns[name]

    def _require_usable(self, name: str, values: np.ndarray) -> None:
        space = self.fields[name]
        unusable = unusable_frames(space, values)
        if len(unusable):
            frame = unusable[0]
            path = array_path(self.folder, int(self._shards_of(frame)), name)
            raise damaged(path, f"{name} is {values[frame]} in frame {frame}, which is no value of [{space}]", REMAKE)

    def with_columns(self, spaces: dict[str, Space], columns: Batch) -> Self:
        """Return a copy that also has these whole fields, in memory only. A field that it has already is kept."""
        added = {name: values for name, values in columns.items() if name not in self.fields}
        extended = copy.copy(self)
        extended.fields = spaces | self.fields
        extended._columns = self._columns | added
        return extended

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
            small_fields = [name for name, space in manifest.fields.items() if space.kind != "image"]
            for name in sorted(small_fields):
                digest.update(self.unchecked_column(name).tobytes())
        return digest.hexdigest()

    def verify(self, *, again: bool = False) -> int:
        """Raise InputError, naming a damaged array. Return how many shards have checksums.

        A file that has matched before is read only if it has been written since, or if `again` asks for that.
        """
        verify_field = self._shards.verify if again else self._shards.verify_once
        shard_count = len(self.manifest.shard_frames)
        with console.progress("Verifying", shard_count) as update:
            for shard in range(shard_count):
                for name in self.manifest.fields:
                    verify_field(shard, name)
                update(shard + 1)
        for name, space in self.fields.items():
            if refuses_unusable(name, space):
                self.column(name)  # Reading it checks its values.
        return sum(1 for checksums in self._shards.checksums if checksums)

    def take(self, name: str, indices: np.ndarray) -> np.ndarray:
        """Return a copy of one field at these frames, as (len(indices), *shape)."""
        space = self.fields[name]
        if space.kind != "image":
            return self.column(name)[indices]
        values = np.empty((len(indices), *space.shape), space.dtype)
        shards = self._shards_of(indices)
        for row, (shard, index) in enumerate(zip(shards.tolist(), indices.tolist(), strict=True)):
            pictures = self._shards.kept_map(shard, name)
            values[row] = pictures[index - self._shard_starts[shard]]
        return values


class _Layout(NamedTuple):
    """One way to understand the rows of a stored field."""

    frame_space: Space
    #: 1, or the size of a stack if each row holds a whole one.
    frames_per_row: int
    #: Rearranges stored rows so that their channels, and the frames of a stack, lie along the last axis.
    arrange: Transform


def _arrangements(stored: Space, stack_size: int) -> Iterator[tuple[Space, Transform]]:
    """Yield each space that a stored row can be rearranged into, with the function that does it for a batch."""
    yield stored, lambda rows: rows

    is_stack_of_pictures = stored.kind == "vector" and len(stored.shape) == 4 and stored.dtype == "uint8"
    is_stack_of_vectors = stored.kind == "vector" and len(stored.shape) == 2 and stored.shape[0] == stack_size
    if stored.has_channels_first or is_stack_of_pictures:
        # A row is (channels, height, width), or (frames, height, width, channels).
        leading, height, width, *trailing = stored.shape
        picture = Space("image", (height, width, leading * math.prod(trailing)), stored.dtype)
        yield picture, lambda rows: np.moveaxis(rows, 1, 3).reshape(len(rows), *picture.shape)
    elif is_stack_of_vectors:
        vector = Space("vector", (math.prod(stored.shape),), stored.dtype)
        yield vector, lambda rows: rows.reshape(len(rows), -1)


def _layouts(stored: Space, stack_size: int) -> Iterator[_Layout]:
    """Yield the ways to understand a stored field, the plainest first."""
    for space, arrange in _arrangements(stored, stack_size):
        yield _Layout(space, 1, arrange)
        may_be_stack = stack_size > 1 and space.shape and space.shape[-1] % stack_size == 0
        if may_be_stack:
            frame_shape = (*space.shape[:-1], space.shape[-1] // stack_size)
            yield _Layout(Space(space.kind, frame_shape, space.dtype, view=space.view), stack_size, arrange)


class _Reader(NamedTuple):
    """Turns the stored rows of a field into the filtered frames of a pipeline."""

    layout: _Layout
    apply_filters: Transform

    @classmethod
    def of(cls, pipeline: Pipeline, stored: Space) -> "_Reader":
        """Return the reader of the first layout that the pipeline can take, or raise the plainest one's InputError."""
        errors = []
        for layout in _layouts(stored, len(pipeline.lags)):
            try:
                return cls(layout, pipeline.reader(layout.frame_space))
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def frames(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return a filtered batch for each of the frames that a row holds, oldest first."""
        rows = self.layout.arrange(rows)
        if self.layout.frames_per_row == 1:
            return [self.apply_filters(rows)]
        return [self.apply_filters(batch) for batch in np.split(rows, self.layout.frames_per_row, axis=-1)]


def _enlargement(stored: Space, wanted: Space) -> float:
    """Return by what factor a camera's stored pictures would be stretched, along the axis where that is greater."""
    edges = stored.view.locate(wanted.view) if stored.view and wanted.view else None
    if not edges:
        return 1.0
    top, bottom, left, right = edges
    rows = (bottom - top) * stored.shape[0]
    columns = (right - left) * stored.shape[1]
    return max(wanted.shape[0] / math.ceil(rows), wanted.shape[1] / math.ceil(columns))


def _field_reader(store: Store, name: str, pipeline: Pipeline) -> _Reader:
    """Return the reader of a field, or raise InputError if the dataset cannot supply the pipeline."""
    try:
        if name not in store.fields:
            raise InputError(f"the dataset has only {', '.join(store.fields)}")
        reader = _Reader.of(pipeline, store.fields[name])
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
    return reader


class FilteredStore:
    """A dataset's observations as a network takes them, each through the filters of its pipeline."""

    def __init__(self, store: Store, pipelines: Mapping[str, Pipeline]) -> None:
        """Raises InputError if the dataset cannot supply a pipeline."""
        self.store = store
        self._pipelines = pipelines
        self._readers = {name: _field_reader(store, name, pipeline) for name, pipeline in pipelines.items()}
        self._episode_starts = episode_starts(store.manifest.episodes)

    def column(self, name: str) -> np.ndarray:
        """Return a whole field, filtered but not stacked. It is in memory, so this is not for images."""
        return self._readers[name].frames(self.store.column(name))[-1]

    def frames(self, name: str, indices: np.ndarray) -> np.ndarray:
        """Return the filtered stacks that end at these frames, as (frames of a stack, len(indices), *shape).

        A stack reaches back no further than its episode.
        """
        reader = self._readers[name]
        if reader.layout.frames_per_row > 1:
            return np.stack(reader.frames(self.store.take(name, indices)))
        steps = [-lag for lag in self._pipelines[name].lags]
        stack_indices, _ = window(self._episode_starts, indices, steps)
        (values,) = reader.frames(self.store.take(name, stack_indices.ravel()))
        return values.reshape(*stack_indices.shape, *values.shape[1:])
