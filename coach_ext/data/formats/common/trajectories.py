"""What the formats share that keep whole arrays per episode."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Space
from coach_ext.data import transitions
from coach_ext.data.formats.common.recording import FrameSink, Part, Recording, UnusableError, reading_library
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import Split

#: Whole numbers beyond this, in an action of several, are amounts and not choices.
_MOST_CHOICES = 256


class Trajectory(NamedTuple):
    """An episode, or what is wrong with it. Each column has a value per frame, and can be sliced."""

    name: str
    columns: Mapping[str, Any]
    flaw: str | None = None
    split: Split | None = None
    #: With a flaw, how many episodes are lost by it.
    lost_episodes: float = 1


@dataclass(frozen=True)
class Rows:
    """An episode's part of an array on disk, which is read only as it is sliced."""

    array: Any
    frames: range

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: slice) -> np.ndarray:
        part = self.frames[rows]
        with reading_library():
            return np.asarray(self.array[part.start : part.stop])


def holds_numbers(array: Any) -> bool:
    """Of an array on disk. Raises UnusableError if one of its frames is past the limit."""
    if array.dtype.kind not in "biuf" or not array.shape or not all(array.shape[1:]):
        return False
    if math.prod(array.shape[1:]) * array.dtype.itemsize > LARGEST_FRAME_BYTES:
        raise UnusableError(f"a frame of {array.shape[1:]} is larger than {LARGEST_FRAME_BYTES // 2**20} MB")
    return True


def _first_frames(trajectory: Trajectory) -> dict[str, Space]:
    fields = {}
    for name, column in trajectory.columns.items():
        if not len(values := _array(name, column[:1])):
            raise UnusableError("it is empty")
        fields[name] = transitions.OUTCOME_FIELDS.get(name) or transitions.array_space(values.shape[1:], values.dtype)
    return fields


def _action_space(seen: Space, least: np.ndarray, most: np.ndarray) -> Space:
    """Whole numbers are choices, of which there are as many as were seen."""
    if not seen.is_discrete:
        return dataclasses.replace(seen, shape=seen.shape or (1,))
    if seen.shape in ((), (1,)):
        return transitions.category(int(most.max()) + 1, min(int(least.min()), 0))
    if len(seen.shape) > 1 or least.min() < 0 or most.max() >= _MOST_CHOICES:
        return Space("vector", seen.shape, "float32")
    return Space("vector", seen.shape, "int64", low=(0.0,) * len(most), high=tuple(most.astype(float).tolist()))


def _inferred_fields(trajectories: Iterable[Trajectory], source: str) -> tuple[dict[str, Space], int]:
    """From the first frame that can be read, and from all actions. And the number of trajectories."""
    fields: dict[str, Space] = {}
    cause, count, least, most = "", 0, np.zeros((), int), np.zeros((), int)
    for item in trajectories:
        count += 1
        try:
            if item.flaw:
                raise UnusableError(item.flaw)
            fields = fields or _first_frames(item)
            if (space := fields.get(ACTION)) and space.is_discrete and len(item.columns.get(ACTION, ())):
                actions = _stored(ACTION, item.columns[ACTION][:], Space("vector", space.shape, "int64"))
                least, most = np.minimum(least, actions.min(axis=0)), np.maximum(most, actions.max(axis=0))
        except UnusableError as error:
            cause = cause or f"{item.name}: {error}"
    if not fields:
        raise InputError(f"{source} has no usable frame ({cause or 'it is empty'}). Check the recording.")
    if space := fields.get(ACTION):
        fields[ACTION] = _action_space(space, *(np.broadcast_to(bound, space.shape) for bound in (least, most)))
    return fields, count


def _array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, OverflowError):
        raise UnusableError(f"its {name} changes shape") from None
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise UnusableError(f"its {name} is not numbers of one shape")
    return array


def _stored(name: str, values: Any, space: Space) -> np.ndarray:
    shape = (array := _array(name, values)).shape[1:]
    if space.shape not in (shape, (*shape, 1)) and shape != (*space.shape, 1):
        raise UnusableError(f"its {name} is not {space}, as in the other episodes")
    with np.errstate(all="ignore"):
        stored = (array := array.reshape(len(array), *space.shape)).astype(space.dtype, copy=False)
    if not (np.isfinite(stored).all() if stored.dtype.kind == "f" else stored is array or (stored == array).all()):
        raise UnusableError(f"its {name} has a value that is no {space.dtype} number")
    if space.kind == "category" and not (stored.min() >= 0 and stored.max() < len(space.names)):
        raise UnusableError(f"its {name} has a value outside its {len(space.names)} categories")
    if space.choice_counts and space.low and not ((stored >= space.low) & (stored <= space.high)).all():
        raise UnusableError(f"its {name} has a value outside its bounds")
    if space == ACTION_SPACE and np.abs(stored).max() > 1.1:
        raise UnusableError("its steering or a pedal is outside -1 to 1")
    return stored


def write_trajectory(trajectory: Trajectory, sink: FrameSink) -> None:
    if trajectory.flaw:
        raise UnusableError(trajectory.flaw, trajectory.lost_episodes)
    fields, columns, step = sink.fields, trajectory.columns, sink.frames_at_once
    lengths = {len(column) for column in columns.values()}
    if columns.keys() != fields.keys() or len(lengths) > 1 or not min(lengths):
        raise UnusableError("it is empty, or its fields differ from the others' or in length")
    sink.begin_episode(trajectory.name, trajectory.split)
    for first in range(0, min(lengths), step):
        batch = {name: _array(name, columns[name][first : first + step]) for name in fields}
        spaces = {
            name: dataclasses.replace(space, shape=(*batch[name].shape[1:3], space.shape[2]))
            for name, space in fields.items()
            if sink.resizes and space.kind == "image" and batch[name].ndim > 2
        }
        sink.append({name: _stored(name, batch[name], space) for name, space in (fields | spaces).items()})


def recording_of(
    trajectories: Callable[[], Iterable[Trajectory]], source: object, notes: Sequence[str] = ()
) -> Recording:
    """`trajectories` is called twice, to find the fields and to store, so that only one need be in memory at a time.

    `notes` are taken after the first call, which may add to them.
    """
    fields, count = _inferred_fields(trajectories(), str(source))
    parts = (
        Part(item.name, functools.partial(write_trajectory, item), min(number / count, 1))
        for number, item in enumerate(trajectories(), 1)
    )
    return Recording(fields, parts, list(dict.fromkeys(notes)))


def recording_of_files(
    tree: Tree, paths: Sequence[Path], episodes: Callable[[Path, list[str]], Iterable[Trajectory]]
) -> Recording:
    """`episodes` gives those of one file, and may add to the notes. What it cannot read of a file is skipped."""
    notes: list[str] = []

    # How many episodes each file has that can be read to its end. The first pass fills it in for the second.
    whole_files: dict[Path, int] = {}

    def trajectories() -> Iterator[Trajectory]:
        for path in paths:
            count = 0
            try:
                for item in episodes(path, notes):
                    count += 1
                    yield item._replace(name=f"{tree.name_of(path)}, {item.name}")
                whole_files[path] = count
            except UnusableError as error:
                usual_count = statistics.fmean(whole_files.values() or [0])
                yield Trajectory(tree.name_of(path), {}, str(error), lost_episodes=max(usual_count - count, 1))

    return recording_of(trajectories, paths[0] if len(paths) == 1 else tree.root, notes)
