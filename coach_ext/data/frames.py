"""A dataset as users' own code reads it: by frame, by column, or in windows of time."""

import itertools
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.machine import memory_bytes, size_text
from coach_ext.data.dataset import Store
from coach_ext.data.sampling import MASK, episode_starts, window

Frame = dict[str, Any]


class _Indexed(Sequence[Frame]):
    """It has an item for each frame of a dataset."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __len__(self) -> int:
        return len(self._store)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice | range) -> list[Frame]: ...
    def __getitem__(self, index: int | slice | range) -> Frame | list[Frame]:
        if isinstance(index, slice):
            index = range(len(self))[index]
        if isinstance(index, range):
            return [self[position] for position in index]
        if isinstance(index, str):
            raise InputError(f"Frames are numbered. For all values of a field, use .column({index!r}).")
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"frame {index} of a dataset with {len(self)}")
        return self._item(operator.index(index) % len(self))

    def _item(self, index: int) -> Frame:
        return {name: self._value(name, index) for name in self._store.fields}

    def _value(self, name: str, index: int) -> Any:
        value = self._store.take(name, np.array([index]))[0]
        return value if value.ndim else value.item()

    def _require_field(self, name: str) -> None:
        if name not in self._store.fields:
            raise InputError(unknown_name("field", name, self._store.fields))


def _checked_steps(name: str, steps: object) -> np.ndarray:
    values = np.array(list(steps) if isinstance(steps, range) else steps)
    if values.dtype.kind not in "iu" or values.ndim > 1 or not values.size:
        raise InputError(f"The steps of {name!r} are {steps!r:.60}. Give whole numbers of frames, such as [-1, 0].")
    return values.astype(int)


class _Windows(_Indexed):
    def __init__(self, frames: "Frames", store: Store, steps: Mapping[str, object]) -> None:
        super().__init__(store)
        self._frames = frames
        self._arguments = dict(steps)
        self._starts = episode_starts(store.manifest.episodes)
        for name in steps:
            self._require_field(name)
            if name + MASK in store.fields:
                raise InputError(f"The mask of {name!r} would hide the field {name + MASK!r}. Leave {name!r} out.")
        self._steps = {name: _checked_steps(name, value) for name, value in steps.items()}

    def _item(self, index: int) -> Frame:
        item = {}
        for name, space in self._store.fields.items():
            if name not in self._steps:
                item[name] = self._value(name, index)
                continue
            steps = self._steps[name]
            frames, mask = window(self._starts, np.array([index]), steps.ravel().tolist())
            item[name] = self._store.take(name, frames[:, 0]).reshape(steps.shape + space.shape)
            item[name + MASK] = mask.reshape(steps.shape).astype(bool)
        return item

    def __reduce__(self) -> tuple[Callable[..., Sequence[Frame]], tuple[object, ...]]:
        return Frames.windows, (self._frames, self._arguments)


class Frames(_Indexed):
    """All frames of a dataset, in the order of its episodes, as `open_dataset` returns them.

    It is a map-style dataset, which PyTorch's `DataLoader` takes as it is, also with workers.

    Args:
        store: The open dataset.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._folder = store.folder.absolute()

    @property
    def episodes(self) -> list[range]:
        """The numbers of each episode's frames."""
        starts = episode_starts(self._store.manifest.episodes).tolist()
        return list(itertools.starmap(range, itertools.pairwise(starts)))

    def column(self, name: str) -> np.ndarray:
        """Return a copy of one field in all frames, as (frames, *shape).

        Args:
            name: The field, which is a key of each frame.
        """
        self._require_field(name)
        size_bytes = len(self) * self._store.fields[name].size_bytes
        if size_bytes > memory_bytes():
            raise InputError(f"All of {name!r} takes {size_text(size_bytes)}, which memory lacks. Read it by frame.")
        return self._store.take(name, np.arange(len(self)))

    def windows(self, steps: Mapping[str, int | Sequence[int]]) -> Sequence[Frame]:
        """Return a map-style dataset whose items are the frames, with some fields at other steps. For example::

            frames.windows({"forward_camera": [-1, 0], "pose": range(1, 9)})

        Such a field is (steps, *shape), and comes with a mask under its name and "_mask". A step outside the episode
        repeats its nearest frame, and is False there.

        Args:
            steps: For some fields, the steps to read. They count from the item's frame, so negative ones are past.
        """
        if not isinstance(steps, Mapping):
            raise InputError(f"`steps` is {steps!r:.60}. Give a dict, such as {{'action': range(8)}}.")
        return _Windows(self, self._store, steps)

    def __reduce__(self) -> tuple[Callable[..., "Frames"], tuple[object, ...]]:
        """Another process opens the folder again, since open files cannot be sent."""
        return open_dataset, (self._folder,)


def open_dataset(path: str | os.PathLike[str]) -> Frames:
    """Return the `Frames` of a dataset, each a dict that is read from disk when it is asked for.

    A driving frame has `forward_camera` (RGB, uint8), `measurements` (first: forward speed, m/s), `high_level_command`
    (0 follow, 1 left, 2 right, 3 straight) and `action` (steer, throttle, brake). What a recording lacks is absent::

        steer, throttle, brake = coach.open_dataset("datasets/carla_cil_lite")[0]["action"]

    Args:
        path: The folder of a finished dataset, as `coach collect` or `coach convert` makes it.
    """
    return Frames(Store(Path(path).expanduser()))
