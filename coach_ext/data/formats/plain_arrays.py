"""Reads .npz and HDF5 files of arrays with the usual names, such as D4RL's, ALOHA's and those of one's own script."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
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

_TRUNCATED, _STARTS, _ENDS, _LENGTHS, _EPISODE = "truncated", "starts", "ends", "lengths", "episode"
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
_SEEN = re.compile(r"(expert_)?(observations?|obs)(/|$)")
#: These would tell a policy its own action, or what follows from it.
_HIDDEN = re.compile(
    r"next|new_|infos?(_|$)|metadata|log_?p|adv(antages?|s)?$|returns?(_|$)|values?$|rtgs?$|(is_)?success(es)?$"
    r"|.*_(next|tp1|probs?|actions?|rewards?|returns?)$"
)
_JPEG_START, _SAMPLED_ROWS = [0xFF, 0xD8], 32


class _AlohaPictures:
    """ALOHA pads each JPEG file to a row of bytes. It gives RGB to OpenCV's encoder, so the files hold BGR."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape = (len(array), *self[:1].shape[1:])

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack(PictureFiles([row.tobytes() for row in self._array[rows]])[:])[..., ::-1]


def _decoded(array: Any) -> Any:
    with reading_library():
        is_jpeg = array.dtype == np.uint8 and len(array.shape) == 2 and array[:1][:, :2].tolist() == [_JPEG_START]
        return _AlohaPictures(array) if is_jpeg else array


def _role(name: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, plain_name(name))), None)


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _find(tree: Tree) -> list[Path]:
    """All files of a kind if one has actions, so that the damaged ones are counted."""
    for paths in map(tree.named, (npz.FILE_NAME, hdf5.FILE_NAME)):
        names = (npz.array_names(path) if _is_npz(path) else hdf5.top_names(path) or () for path in paths)
        if any(driving.ACTION in map(_role, own) for own in names):
            return paths
    return []


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    with npz.opened(path) if _is_npz(path) else hdf5.opened(path) as file:
        yield file if _is_npz(path) else hdf5.arrays_in(file)


def _observations(arrays: Mapping[str, Any], lengths: set[int]) -> dict[str, str]:
    """By field, its array's name: the one called observations, or its members, or else all that have no other role."""
    names = [name for name in arrays if _SEEN.match(name.lower())] or [
        name
        for name in arrays
        if not _role(name) and not _HIDDEN.match(plain_name(name)) and len(arrays[name]) in lengths
    ]
    if not names:
        raise UnusableError("it has no observations with a row for each action")
    if len(names) == 1 and names != [driving.CAMERA]:
        return {OBSERVATION: names[0]}
    return flattened(
        {field_name(name.partition("/")[2] if _SEEN.match(name.lower()) else name) or name: name for name in names}
    )


def _starts(marks: Mapping[str, np.ndarray], frames: int) -> list[int]:
    """Of each episode, and then the number of frames. `marks` are arrays by their names."""
    is_start = np.zeros(frames + 1, bool)
    is_start[[0, -1]] = True
    for name, values in marks.items():
        role = _role(name)
        if role == _LENGTHS and values.sum() == frames:
            is_start[np.cumsum(values.astype(int))] = True
        elif role in (_STARTS, _ENDS) and len(values) != frames:
            if not np.isin(values, np.arange(frames + 1)).all():
                raise UnusableError(f"its episodes' {role} are not among its {frames:,} frames")
            is_start[values.astype(int)] = True
        elif len(values) == frames and role == _EPISODE:
            is_start[1:-1] |= values[1:] != values[:-1]
        elif len(values) == frames and role != _LENGTHS:
            is_start[slice(0, -1) if role == _STARTS else slice(1, None)] |= values != 0
    return [int(start) for start in np.flatnonzero(is_start)]


def _in_rows(arrays: Mapping[str, Any], sources: Mapping[str, str], marks: Sequence[str]) -> Iterator[Trajectory]:
    """From arrays of (frames, ...). The observations may have one row more for the file, or for each episode."""
    frames = len(arrays[sources[driving.ACTION]])
    with reading_library():
        starts = _starts({name: arrays[name][:].ravel() for name in marks}, frames)
    for field, name in sources.items():
        if len(arrays[name]) - frames not in ((0,) if field in _ROLES else (0, 1, len(starts) - 1)):
            raise UnusableError(f"its {name} has {len(arrays[name]):,} rows, and its actions {frames:,}")
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        shifts = {field: number * (len(arrays[name]) - frames > 1) for field, name in sources.items()}
        columns = {
            field: Rows(arrays[sources[field]], range(start + shift, end + shift)) for field, shift in shifts.items()
        }
        yield Trajectory(f"episode {number}", columns)


def _in_episodes(arrays: Mapping[str, Any], sources: Mapping[str, str], marks: Sequence[str]) -> Iterator[Trajectory]:
    """From arrays of (episodes, steps, ...). After an episode's end comes padding, or an environment's next episode."""
    count, steps = arrays[sources[driving.ACTION]].shape[:2]
    flags, numbers = [name for name in marks if arrays[name].shape[:2] == (count, steps)], itertools.count()
    for row in range(count):
        with reading_library():
            own = {name: arrays[name][row : row + 1][0] for name in {*sources.values(), *flags}}
            starts = _starts({name: own[name].ravel() for name in flags}, steps)
            seen = own[next(iter(sources.values()))][:steps]
        for start, end in itertools.pairwise(starts):
            is_padding = start and (not np.nan_to_num(seen[start:]).any() or (seen[start:] == seen[start - 1]).all())
            if is_padding or (0 < start < steps - 1 and (seen[start:] == seen[start]).all()):
                break
            yield Trajectory(
                f"episode {next(numbers)}", {field: own[name][start:end] for field, name in sources.items()}
            )


def _is_nested(arrays: Mapping[str, Any], sources: Mapping[str, str]) -> bool:
    """Whether the steps take two axes."""
    actions, seen = arrays[sources[driving.ACTION]], [arrays[sources[key]] for key in sources if key not in _ROLES]
    if actions.shape[1:2] <= (1,):
        return False
    if outcomes := [arrays[sources[field]] for field in (REWARD, TERMINATED) if field in sources]:
        return any(array.shape[:2] == actions.shape[:2] for array in outcomes)
    are_choices = len(actions.shape) == 2 and actions.dtype.kind != "f" and len(seen[0].shape) in (3, 5)
    fit = all(array.shape[1:2] in ((actions.shape[1],), (actions.shape[1] + 1,)) for array in seen)
    return fit and (len(actions.shape) == 3 or are_choices)


def _is_time_first(observations: Any) -> bool:
    """As in a vector environment's rollout. An observation changes far less in a step than between environments."""
    if observations.shape[0] <= observations.shape[1]:
        return False
    with reading_library():
        sample = np.nan_to_num(observations[:_SAMPLED_ROWS].astype(np.float32))
    down, across = (np.abs(np.diff(sample, axis=axis)).mean() for axis in (0, 1))
    return bool(0 < 2 * down < across)


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    with _opened(path) as found:
        arrays = {name: _decoded(array) for name, array in found.items() if holds_numbers(array)}
        roles = {role: name for name in reversed(arrays) if (role := _role(name))}
        if driving.ACTION not in roles:
            raise UnusableError("it has no actions that are an array of numbers, and pickled objects are not read")
        if not 0 < (frames := len(arrays[roles[driving.ACTION]])) <= MOST_FILE_FRAMES:
            raise UnusableError(f"it has {frames:,} frames, and may have 1 to {MOST_FILE_FRAMES:,}")
        marks = [name for name in arrays if _role(name) not in (None, driving.ACTION, REWARD)]
        seen = _observations(arrays, {frames, frames + 1})
        sources = seen | {role: roles[role] for role in (driving.ACTION, REWARD, TERMINATED) if role in roles}
        if (names := list(seen.values())) != [OBSERVATION]:
            notes.append(f"{', '.join(names)} {'are the observations' if names[1:] else 'is the observation'}")
        notes += left_out_note((name for name in found if name not in (*sources.values(), *marks)), "arrays")
        if not _is_nested(arrays, sources):
            if not marks:
                notes.append("it marks no episodes, so a file is one")
            yield from _in_rows(arrays, sources, marks)
            return
        if _is_time_first(arrays[names[0]]):
            notes.append("its first axis counts steps, and its second environments")
            with reading_library():
                used = [name for name in {*sources.values(), *marks} if arrays[name].shape[1:]]
                arrays |= {name: arrays[name][:].swapaxes(0, 1) for name in used}
        else:
            notes.append("its first axis counts episodes")
        yield from _in_episodes(arrays, sources, marks)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    recording = recording_of_files(tree, paths, _episodes)
    fields = recording.fields
    if (camera := fields.get(driving.CAMERA)) and camera.is_colour_image and fields[driving.ACTION].shape == (3,):
        known = {name: DRIVING_SPACES[name] for name in fields.keys() & DRIVING_SPACES.keys()}
        fields = fields | {
            name: space for name, space in known.items() if math.prod(space.shape) == math.prod(fields[name].shape)
        }
        fields[driving.CAMERA] = driving.foreign_camera_space(*camera.shape)
    return dataclasses.replace(recording, fields=fields)


IMPORTER = Importer("plain arrays", _find, _read)
