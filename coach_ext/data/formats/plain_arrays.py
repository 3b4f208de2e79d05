"""Reads .npz and HDF5 files of arrays with the usual names, such as D4RL's, ALOHA's and those of one's own script."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.spaces import Space
from coach_ext.core.text_tables import plain_name
from coach_ext.data.arrays import DRIVING_SPACES
from coach_ext.data.formats.common import hdf5, npz
from coach_ext.data.formats.common.recording import (
    MOST_FILE_FRAMES,
    Importer,
    Options,
    Recording,
    UnusableError,
    left_out_note,
    reading_library,
)
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.common.videos import PictureFiles
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, field_name, flattened

_TRUNCATED = "truncated"
_STARTS = "starts"
_ENDS = "ends"
_LENGTHS = "lengths"
_EPISODE = "episode"
#: By role, the names of the arrays that have it. All but the first two roles mark where episodes begin or end.
_ROLES = {
    driving.ACTION: r"(expert_)?(actions?|acts?|acs)",
    REWARD: r"rewards?|rews?",
    TERMINATED: r"(is_)?(terminals?|terminateds?|terminations?)|dones?",
    _TRUNCATED: r"timeouts?|truncateds?|truncations?|is_last",
    _STARTS: r"episode_starts?|is_first",
    _ENDS: r"episode_ends",
    _LENGTHS: r"(episode|eps?|traj|trajectory)_?(lengths?|lens?)",
    _EPISODE: r"(episode|eps|traj|trajectory)(_?(ids?|index|idx))?",
}
#: The array of observations, or a member of such a group.
_OBSERVATION_NAME = re.compile(r"(expert_)?(observations?|obs)(/|$)")
#: These would tell a policy its own action, or what follows from it.
_HIDDEN_NAME = re.compile(
    r"next|new_|infos?(_|$)|metadata|log_?p|adv(antages?|s)?$|returns?(_|$)|values?$|rtgs?$|(is_)?success(es)?$"
    r"|.*_(next|tp1|probs?|actions?|rewards?|returns?)$"
)
_JPEG_START = [0xFF, 0xD8]
#: So many rows are read to tell which axis counts steps.
_SAMPLED_ROWS = 32


class _Array(Protocol):
    """An array that may be on disk, and is read only as it is sliced along its first axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class _Layout(NamedTuple):
    """Which of a file's arrays are used, and for what."""

    #: By field, the name of its array. The observations come first.
    sources: dict[str, str]
    #: The names of the arrays that mark where episodes begin or end.
    marks: list[str]

    @property
    def used_names(self) -> set[str]:
        return {*self.sources.values(), *self.marks}

    @property
    def first_observation(self) -> str:
        return next(iter(self.sources.values()))


class _AlohaPictures:
    """ALOHA pads each JPEG file to a row of bytes. It gives RGB to OpenCV's encoder, so the files hold BGR."""

    dtype = np.dtype(np.uint8)

    def __init__(self, padded_files: _Array) -> None:
        self._padded_files = padded_files
        picture_shape = self[:1].shape[1:]
        self.shape = (len(padded_files), *picture_shape)

    def __len__(self) -> int:
        return len(self._padded_files)

    def __getitem__(self, rows: slice) -> np.ndarray:
        files = PictureFiles([row.tobytes() for row in self._padded_files[rows]])
        return np.stack(files[:])[..., ::-1]


def _decoded(array: _Array) -> _Array:
    """Return the pictures of an array whose rows are JPEG files, and any other array as it is."""
    with reading_library():
        has_rows_of_bytes = array.dtype == np.uint8 and len(array.shape) == 2
        if has_rows_of_bytes and array[:1][:, :2].tolist() == [_JPEG_START]:
            return _AlohaPictures(array)
        return array


def _role(name: str) -> str | None:
    """Return the role of the array with this name, as a key of _ROLES, or None."""
    for role, pattern in _ROLES.items():
        if re.fullmatch(pattern, plain_name(name)):
            return role
    return None


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _has_actions(path: Path) -> bool:
    names = npz.array_names(path) if _is_npz(path) else hdf5.top_names(path)
    return any(_role(name) == driving.ACTION for name in names or ())


def _find(tree: Tree) -> list[Path]:
    """Return all files of a kind if one has actions, so that the damaged ones are counted."""
    for pattern in (npz.FILE_NAME, hdf5.FILE_NAME):
        paths = tree.named(pattern)
        if any(_has_actions(path) for path in paths):
            return paths
    return []


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, _Array]]:
    if _is_npz(path):
        with npz.opened(path) as arrays:
            yield arrays
    else:
        with hdf5.opened(path) as file:
            yield hdf5.arrays_in(file)


def _observation_sources(arrays: Mapping[str, _Array], frames: int) -> dict[str, str]:
    """Return the name of each observation's array, by field.

    They are the array called observations, or the members of that group, or else all that have no other role.
    """
    names = [name for name in arrays if _OBSERVATION_NAME.match(name.lower())]
    if not names:
        names = [name for name, array in arrays.items() if _may_be_observation(name, array, frames)]
    if not names:
        raise UnusableError("it has no observations with a row for each action")
    if len(names) == 1 and names != [driving.CAMERA]:
        return {OBSERVATION: names[0]}
    return flattened({_observation_key(name): name for name in names})


def _may_be_observation(name: str, array: _Array, frames: int) -> bool:
    return not _role(name) and not _HIDDEN_NAME.match(plain_name(name)) and len(array) in (frames, frames + 1)


def _observation_key(name: str) -> str:
    """Return an array's name without the group of observations that it may be in."""
    member = name.partition("/")[2] if _OBSERVATION_NAME.match(name.lower()) else name
    return field_name(member) or name


def _layout_of(arrays: Mapping[str, _Array], notes: list[str]) -> _Layout:
    """Return what each array is used for, by its name, and add a note of which are taken for observations."""
    first_with_role: dict[str | None, str] = {}
    for name in arrays:
        first_with_role.setdefault(_role(name), name)
    if driving.ACTION not in first_with_role:
        raise UnusableError("it has no actions that are an array of numbers, and pickled objects are not read")
    frames = len(arrays[first_with_role[driving.ACTION]])
    if not 0 < frames <= MOST_FILE_FRAMES:
        raise UnusableError(f"it has {frames:,} frames, and may have 1 to {MOST_FILE_FRAMES:,}")

    sources = _observation_sources(arrays, frames)
    observations = list(sources.values())
    if observations != [OBSERVATION]:
        predicate = "are the observations" if len(observations) > 1 else "is the observation"
        notes.append(f"{', '.join(observations)} {predicate}")
    for role in (driving.ACTION, REWARD, TERMINATED):
        if role in first_with_role:
            sources[role] = first_with_role[role]
    marks = [name for name in arrays if _role(name) not in (None, driving.ACTION, REWARD)]
    return _Layout(sources, marks)


def _episode_starts(marks: Mapping[str, np.ndarray], frames: int) -> list[int]:
    """Return each episode's first frame, and then the number of frames. `marks` are flat arrays by their names."""
    is_start = np.zeros(frames + 1, bool)
    is_start[[0, -1]] = True
    for name, values in marks.items():
        role = _role(name)
        if role == _LENGTHS:
            if values.sum() == frames:
                is_start[np.cumsum(values.astype(int))] = True
        elif len(values) == frames:
            is_start |= _marked_starts(role, values)
        elif role in (_STARTS, _ENDS):  # It lists the numbers of frames.
            if not np.isin(values, np.arange(frames + 1)).all():
                raise UnusableError(f"its episodes' {role} are not among its {frames:,} frames")
            is_start[values.astype(int)] = True
    return [int(start) for start in np.flatnonzero(is_start)]


def _marked_starts(role: str | None, values: np.ndarray) -> np.ndarray:
    """Return where episodes start, as (frames + 1,) flags, by a mark that has one value for each frame."""
    is_start = np.zeros(len(values) + 1, bool)
    if role == _EPISODE:
        is_start[1:-1] = values[1:] != values[:-1]
    elif role == _STARTS:
        is_start[:-1] = values != 0
    else:  # It flags the last frame of an episode.
        is_start[1:] = values != 0
    return is_start


def _flat_episodes(arrays: Mapping[str, _Array], layout: _Layout) -> Iterator[Trajectory]:
    """Yield the episodes of arrays of (frames, ...).

    The observations may have one row more for the whole file, or for each episode.
    """
    frames = len(arrays[layout.sources[driving.ACTION]])
    with reading_library():
        starts = _episode_starts({name: arrays[name][:].ravel() for name in layout.marks}, frames)
    episode_count = len(starts) - 1
    for field, name in layout.sources.items():
        allowed_extra_rows = (0,) if field in _ROLES else (0, 1, episode_count)
        if len(arrays[name]) - frames not in allowed_extra_rows:
            raise UnusableError(f"its {name} has {len(arrays[name]):,} rows, and its actions {frames:,}")

    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        columns = {}
        for field, name in layout.sources.items():
            has_extra_row_per_episode = len(arrays[name]) - frames > 1
            shift = number if has_extra_row_per_episode else 0
            columns[field] = Rows(arrays[name], range(start + shift, end + shift))
        yield Trajectory(f"episode {number}", columns)


def _nested_episodes(arrays: Mapping[str, _Array], layout: _Layout) -> Iterator[Trajectory]:
    """Yield the episodes of arrays of (episodes, steps, ...).

    After an episode's end comes padding, or an environment's next episode.
    """
    rows, steps = arrays[layout.sources[driving.ACTION]].shape[:2]
    marks = [name for name in layout.marks if arrays[name].shape[:2] == (rows, steps)]
    number = 0
    for row in range(rows):
        with reading_library():
            values = {name: arrays[name][row : row + 1][0] for name in {*layout.sources.values(), *marks}}
            starts = _episode_starts({name: values[name].ravel() for name in marks}, steps)
            observations = values[layout.first_observation][:steps]
        for start, end in itertools.pairwise(starts):
            if start > 0 and _is_padding(observations, start, steps):
                break
            columns = {field: values[name][start:end] for field, name in layout.sources.items()}
            yield Trajectory(f"episode {number}", columns)
            number += 1


def _is_padding(observations: np.ndarray, start: int, steps: int) -> bool:
    """Say whether a row's observations from `start` on are zeros or NaN, the one before them again, or constant."""
    rest = observations[start:]
    if not np.nan_to_num(rest).any() or (rest == observations[start - 1]).all():
        return True
    return start < steps - 1 and bool((rest == observations[start]).all())


def _is_nested(arrays: Mapping[str, _Array], sources: Mapping[str, str]) -> bool:
    """Say whether the steps take two axes, as in (episodes, steps, ...), and not only the first."""
    actions = arrays[sources[driving.ACTION]]
    if len(actions.shape) < 2 or actions.shape[1] <= 1:
        return False
    outcomes = [arrays[sources[field]] for field in (REWARD, TERMINATED) if field in sources]
    if outcomes:
        return any(array.shape[:2] == actions.shape[:2] for array in outcomes)

    observations = [arrays[name] for field, name in sources.items() if field not in _ROLES]
    steps = actions.shape[1]
    have_those_steps = all(len(array.shape) > 1 and array.shape[1] in (steps, steps + 1) for array in observations)
    are_nested_vectors = len(actions.shape) == 3
    # Beside the two axes, an observation has one more as a vector, and three more as a picture.
    are_nested_choices = len(actions.shape) == 2 and actions.dtype.kind != "f" and len(observations[0].shape) in (3, 5)
    return have_those_steps and (are_nested_vectors or are_nested_choices)


def _is_time_first(observations: _Array) -> bool:
    """Say whether the axes are (steps, environments, ...), as in a vector environment's rollout.

    An observation changes far less in a step than between environments.
    """
    if observations.shape[0] <= observations.shape[1]:
        return False
    with reading_library():
        sample = np.nan_to_num(observations[:_SAMPLED_ROWS].astype(np.float32))
    change_along_first = np.abs(np.diff(sample, axis=0)).mean()
    change_along_second = np.abs(np.diff(sample, axis=1)).mean()
    return bool(0 < 2 * change_along_first < change_along_second)


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    """Yield the episodes of one file, and add to `notes` what is assumed of it."""
    with _opened(path) as all_arrays:
        arrays = {name: _decoded(array) for name, array in all_arrays.items() if holds_numbers(array)}
        layout = _layout_of(arrays, notes)
        notes += left_out_note([name for name in all_arrays if name not in layout.used_names], "arrays")
        if not _is_nested(arrays, layout.sources):
            if not layout.marks:
                notes.append("it marks no episodes, so a file is one")
            yield from _flat_episodes(arrays, layout)
            return
        if _is_time_first(arrays[layout.first_observation]):
            notes.append("its first axis counts steps, and its second environments")
            with reading_library():
                for name in layout.used_names:
                    if len(arrays[name].shape) > 1:
                        arrays[name] = arrays[name][:].swapaxes(0, 1)
        else:
            notes.append("its first axis counts episodes")
        yield from _nested_episodes(arrays, layout)


def _with_driving_spaces(fields: dict[str, Space]) -> dict[str, Space]:
    """Return the fields of a drive with the names and units of our own, and any others as they are."""
    camera = fields.get(driving.CAMERA)
    if not camera or not camera.is_colour_image or fields[driving.ACTION].shape != (3,):
        return fields
    described = dict(fields)
    for name, space in DRIVING_SPACES.items():
        if name in fields and math.prod(space.shape) == math.prod(fields[name].shape):
            described[name] = space
    described[driving.CAMERA] = driving.foreign_camera_space(*camera.shape)
    return described


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    recording = recording_of_files(tree, paths, _episodes)
    return dataclasses.replace(recording, fields=_with_driving_spaces(recording.fields))


IMPORTER = Importer("plain arrays", _find, _read)
