"""Makes a recording from a format that keeps whole arrays for each episode."""

import dataclasses
import functools
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE, CAMERA
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Space
from coach_ext.data import transitions
from coach_ext.data.formats.common.recording import (
    NUMBER_KINDS,
    FrameSink,
    Part,
    Recording,
    UnusableError,
    reading_library,
)
from coach_ext.data.formats.common.shared_fields import FieldRequest, Outline, SharedFields, shared_fields
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import Split

#: Whole numbers beyond this, in an action of several, are amounts and not choices.
_MOST_CHOICES = 256
#: Steering and pedals go up to 1, and a recording may overshoot a little.
_LARGEST_CONTROL = 1.1


class Trajectory(NamedTuple):
    """An episode, or what is wrong with it."""

    name: str
    #: By field, an array, a list or anything else that has a value for each frame and can be sliced.
    columns: Mapping[str, Any]
    #: Why the episode cannot be used, as a clause.
    flaw: str | None = None
    split: Split | None = None
    #: With a flaw, how many episodes are lost by it.
    lost_episodes: float = 1


class DeclaredArray(Protocol):
    """An array whose shape and type are known without reading it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


class SliceableArray(DeclaredArray, Protocol):
    """An array whose frames are read by slicing it."""

    def __getitem__(self, rows: slice, /) -> ArrayLike: ...


@dataclass(frozen=True)
class Rows:
    """An episode's part of an array on disk, which is read only as it is sliced."""

    array: SliceableArray
    frames: range

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = self.frames[rows]
        with reading_library():
            return np.asarray(self.array[wanted.start : wanted.stop])

    def without_frames(self) -> np.ndarray:
        """Return an array of no frames in the shape and the type of these, without reading any."""
        return np.empty((0, *self.array.shape[1:]), self.array.dtype)


def holds_numbers(array: DeclaredArray) -> bool:
    """Return whether an array on disk has numbers for each frame. Raise UnusableError if a frame is past the limit."""
    if array.dtype.kind not in NUMBER_KINDS or not array.shape:
        return False
    frame_shape = array.shape[1:]
    if 0 in frame_shape:
        return False
    if math.prod(frame_shape) * array.dtype.itemsize > LARGEST_FRAME_BYTES:
        raise UnusableError(f"a frame of {frame_shape} is larger than {LARGEST_FRAME_BYTES // 2**20} MB")
    return True


def _action_space(seen: Space, least: np.ndarray, most: np.ndarray) -> Space:
    """Return the action's space, from that of the first frame and the extremes of each of its values.

    Whole numbers are choices, of which there are as many as were seen.
    """
    if not seen.is_discrete:
        return dataclasses.replace(seen, shape=seen.shape or (1,))
    if seen.shape in ((), (1,)):
        return transitions.category(int(most.max()) + 1, min(int(least.min()), 0))
    if len(seen.shape) > 1 or least.min() < 0 or most.max() >= _MOST_CHOICES:
        return Space("vector", seen.shape, "float32")
    return Space("vector", seen.shape, "int64", low=(0.0,) * len(most), high=tuple(most.astype(float).tolist()))


class _Survey:
    """What a first pass over a recording's trajectories shows of their fields."""

    def __init__(self) -> None:
        self.count = 0
        self.first_trouble = ""
        #: Of each trajectory whose first frame can be read.
        self.outlines: list[Outline] = []
        #: By field, how many trajectories have each space.
        self._spaces: dict[str, Counter[Space]] = defaultdict(Counter)
        #: By the size of a discrete action, the least and the greatest of each of its values in each trajectory.
        self._extremes: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, trajectory: Trajectory) -> None:
        """Take note of a trajectory, or of why it cannot be used."""
        self.count += 1
        try:
            if trajectory.flaw:
                raise UnusableError(trajectory.flaw)
            spaces = {name: self._space_of(name, column) for name, column in trajectory.columns.items()}
            if ACTION in spaces and spaces[ACTION].is_discrete:
                whole_numbers = Space("vector", spaces[ACTION].shape, "int64")
                actions = _stored(ACTION, trajectory.columns[ACTION][:], whole_numbers)
                self._extremes[actions[0].size] += [actions.min(axis=0).ravel(), actions.max(axis=0).ravel()]
        except UnusableError as error:
            self.first_trouble = self.first_trouble or f"{trajectory.name}: {error}"
            return
        for name, space in spaces.items():
            self._spaces[name][space] += 1
        frames = min(map(len, trajectory.columns.values()), default=0)
        self.outlines.append(Outline(tuple(spaces), frames))

    def _space_of(self, name: str, column: Any) -> Space:
        """Return a column's space, judged by its first frame."""
        if len(column) == 0:
            raise UnusableError("it is empty")
        is_cheap_to_read = isinstance(column, Rows | np.ndarray | list)
        if self._spaces[name] and not is_cheap_to_read:  # A video is not opened again for each episode.
            return next(iter(self._spaces[name]))
        values = column.without_frames() if isinstance(column, Rows) else _as_numbers(name, column[:1])
        return transitions.OUTCOME_FIELDS.get(name) or transitions.array_space(values.shape[1:], values.dtype)

    def space(self, name: str) -> Space:
        """Return the space that suits most trajectories in a field. A discrete action has all choices that occur."""
        counts = self._spaces[name]
        usual = max(counts, key=lambda space: (counts[space], name == ACTION and not space.is_discrete))
        if name == ACTION:
            extremes = np.array([np.zeros(math.prod(usual.shape), int), *self._extremes[math.prod(usual.shape)]])
            return _action_space(usual, extremes.min(axis=0), extremes.max(axis=0))
        if usual.kind != "vector":
            return usual
        common_type = np.result_type(*(space.dtype for space in counts if space.shape == usual.shape))
        return dataclasses.replace(usual, dtype=common_type.name)


def _as_numbers(name: str, values: ArrayLike) -> np.ndarray:
    """Return a slice of a column as an array of numbers of shape (frames, ...), or raise UnusableError."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, OverflowError):
        raise UnusableError(f"its {name} changes shape") from None
    if array.dtype.kind not in NUMBER_KINDS or array.ndim == 0:
        raise UnusableError(f"its {name} is not numbers of one shape")
    return array


def _stored(name: str, values: ArrayLike, space: Space) -> np.ndarray:
    """Return a slice of a column in the shape and type of its space. Raise UnusableError if it does not fit."""
    array = _as_numbers(name, values)
    shape = array.shape[1:]
    # Either shape may have a last axis of length 1 that the other lacks.
    fits = shape == space.shape or (*shape, 1) == space.shape or shape == (*space.shape, 1)
    if not fits:
        raise UnusableError(f"its {name} is not {space}, as in the other episodes")
    array = array.reshape(len(array), *space.shape)
    with np.errstate(all="ignore"):
        stored = array.astype(space.dtype, copy=False)
    if not _survives_cast(array, stored):
        raise UnusableError(f"its {name} has a value that is no {space.dtype} number")
    _check_bounds(name, stored, space)
    return stored


def _survives_cast(original: np.ndarray, cast: np.ndarray) -> bool:
    """Return whether a cast gave finite floats, or exactly the original values in any other type."""
    if cast.dtype.kind == "f":
        return bool(np.isfinite(cast).all())
    return cast is original or bool((cast == original).all())


def _check_bounds(name: str, values: np.ndarray, space: Space) -> None:
    """Raise UnusableError if a category, a choice or a vehicle's control lies outside its space."""
    if space.kind == "category" and (values.min() < 0 or values.max() >= len(space.names)):
        raise UnusableError(f"its {name} has a value outside its {len(space.names)} categories")
    if space.choice_counts and space.low and not ((values >= space.low) & (values <= space.high)).all():
        raise UnusableError(f"its {name} has a value outside its bounds")
    if space == ACTION_SPACE and np.abs(values).max() > _LARGEST_CONTROL:
        raise UnusableError("its steering or a pedal is outside -1 to 1")


def write_trajectory(trajectory: Trajectory, sink: FrameSink) -> None:
    """Store a trajectory as one episode. Raise UnusableError if it has a flaw or does not fit the sink's fields."""
    if trajectory.flaw:
        raise UnusableError(trajectory.flaw, trajectory.lost_episodes)
    columns = trajectory.columns
    lengths = {len(column) for column in columns.values()}
    if columns.keys() != sink.fields.keys() or len(lengths) > 1 or min(lengths) == 0:
        raise UnusableError("it is empty, or its fields differ from the others' or in length")
    (frame_count,) = lengths
    step = sink.frames_at_once
    sink.begin_episode(trajectory.name, trajectory.split)
    for first in range(0, frame_count, step):
        batch = {name: _as_numbers(name, columns[name][first : first + step]) for name in sink.fields}
        for name, space in sink.fields.items():
            if sink.resizes and space.kind == "image" and batch[name].ndim > 2:
                # The sink takes pictures of any size, so only their channels must fit.
                height, width = batch[name].shape[1:3]
                space = dataclasses.replace(space, shape=(height, width, space.shape[2]))
            batch[name] = _stored(name, batch[name], space)
        sink.append(batch)


def _write_shared(trajectory: Trajectory, shared: SharedFields, new_names: Mapping[str, str], sink: FrameSink) -> None:
    """Store the fields of a trajectory that the dataset keeps, some of them under `new_names`."""
    if not trajectory.flaw:
        shared.require_in(trajectory.columns)
        columns = {new_names.get(name, name): trajectory.columns[name] for name in shared.names}
        trajectory = trajectory._replace(columns=columns)
    write_trajectory(trajectory, sink)


def recording_of(
    trajectories: Callable[[], Iterable[Trajectory]],
    source: object,
    notes: Sequence[str] = (),
    request: FieldRequest | None = None,
) -> Recording:
    """Return a recording with a part for each trajectory, and the fields that they share. `source` names it in errors.

    `trajectories` is called twice, to find the fields and to store, so that only one need be in memory at a time.
    `notes` are taken after the first call, which may add to them.
    """
    request = request or FieldRequest()
    survey = _Survey()
    for trajectory in trajectories():
        survey.add(trajectory)
    if not survey.outlines:
        cause = survey.first_trouble or "it is empty"
        raise InputError(f"{source} has no usable frame ({cause}). Check the recording.")

    shared = shared_fields(survey.outlines, source, request)
    inputs = [name for name in shared.names if request.is_input(name)]
    new_names = {}
    if request.renames_lone_input and len(inputs) == 1 and inputs != [CAMERA]:
        new_names[inputs[0]] = transitions.OBSERVATION
    fields = {new_names.get(name, name): survey.space(name) for name in shared.names}

    def part(number: int, trajectory: Trajectory) -> Part:
        write = functools.partial(_write_shared, trajectory, shared, new_names)
        return Part(trajectory.name, write, progress=min(number / survey.count, 1))

    parts = itertools.starmap(part, enumerate(trajectories(), 1))
    return Recording(fields, parts, list(dict.fromkeys([*notes, *shared.notes])))


def recording_of_files(
    tree: Tree,
    paths: Sequence[Path],
    episodes: Callable[[Path, list[str]], Iterable[Trajectory]],
    request: FieldRequest,
) -> Recording:
    """Return a recording of the episodes in several files.

    `episodes` gives those of one file, and may add to the notes. What it cannot read of a file is skipped.
    """
    notes: list[str] = []

    # How many episodes each file has that can be read to its end. The first pass fills it in for the second.
    whole_files: dict[Path, int] = {}

    def trajectories() -> Iterator[Trajectory]:
        for path in paths:
            count = 0
            try:
                for episode in episodes(path, notes):
                    count += 1
                    yield episode._replace(name=f"{tree.name_of(path)}, {episode.name}")
                whole_files[path] = count
            except UnusableError as error:
                usual_count = statistics.fmean(whole_files.values()) if whole_files else 0
                yield Trajectory(tree.name_of(path), {}, str(error), lost_episodes=max(usual_count - count, 1))

    source = paths[0] if len(paths) == 1 else tree.root
    return recording_of(trajectories, source, notes, request)


def split_of(episode: object, held_out: Collection[object]) -> Split | None:
    """Return an episode's split, or None if the recording holds none out."""
    if not held_out:
        return None
    return "validation" if episode in held_out else "train"
