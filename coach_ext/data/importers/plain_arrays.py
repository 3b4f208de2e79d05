"""Reads .npz and HDF5 files of arrays with the usual names, such as D4RL's, ALOHA's and those of one's own script."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.text_tables import plain_name
from coach_ext.data.arrays import DRIVING_SPACES
from coach_ext.data.importers import hdf5, npz
from coach_ext.data.importers.recording import (
    MOST_FILE_FRAMES,
    Importer,
    Options,
    Recording,
    UnusableError,
    left_out_note,
    reading_library,
)
from coach_ext.data.importers.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.importers.tree import Tree
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, field_name, flattened

_TRUNCATED, _STARTS, _ENDS, _EPISODE = "truncated", "starts", "ends", "episode"
_ROLES = {
    driving.ACTION: r"(expert_)?(actions?|acts?|acs)",
    REWARD: r"rewards?|rews?",
    TERMINATED: r"(is_)?(terminals?|terminateds?|terminations?)|dones?",
    _TRUNCATED: r"timeouts?|truncateds?|truncations?|is_last",
    _STARTS: r"episode_starts?|is_first",
    _ENDS: r"episode_ends",
    _EPISODE: r"(episode|eps|traj|trajectory)(_?(ids?|index|idx))?",
}
_SEEN = re.compile(r"(expert_)?(observations?|obs)(/|$)")
#: These would tell a policy its own action, or what follows from it.
_HIDDEN = re.compile(r"(next|new)_|.*(_next|_tp1|_probs?)$|infos?(_|$)|metadata|returns?$|values?$|.*_actions?$")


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
    """Of each episode, and then the number of frames."""
    is_start = np.zeros(frames + 1, bool)
    is_start[[0, -1]] = True
    for role, values in marks.items():
        if role in (_STARTS, _ENDS) and len(values) != frames:
            if not np.isin(values, np.arange(frames + 1)).all():
                raise UnusableError(f"its episodes' {role} are not among its {frames:,} frames")
            is_start[values.astype(int)] = True
        elif len(values) == frames and role == _EPISODE:
            is_start[1:-1] |= values[1:] != values[:-1]
        elif len(values) == frames:
            is_start[slice(0, -1) if role == _STARTS else slice(1, None)] |= values != 0
    return [int(start) for start in np.flatnonzero(is_start)]


def _in_rows(arrays: Mapping[str, Any], sources: Mapping[str, str], marks: Mapping[str, str]) -> Iterator[Trajectory]:
    """From arrays of (frames, ...). The observations may have one row more for the file, or for each episode."""
    frames = len(arrays[sources[driving.ACTION]])
    with reading_library():
        starts = _starts({role: arrays[name][:].ravel() for role, name in marks.items()}, frames)
    for field, name in sources.items():
        if len(arrays[name]) - frames not in ((0,) if field in _ROLES else (0, 1, len(starts) - 1)):
            raise UnusableError(f"its {name} has {len(arrays[name]):,} rows, and its actions {frames:,}")
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        shifts = {field: number * (len(arrays[name]) - frames > 1) for field, name in sources.items()}
        columns = {
            field: Rows(arrays[sources[field]], range(start + shift, end + shift)) for field, shift in shifts.items()
        }
        yield Trajectory(f"episode {number}", columns)


def _in_episodes(
    arrays: Mapping[str, Any], sources: Mapping[str, str], marks: Mapping[str, str]
) -> Iterator[Trajectory]:
    """From arrays of (episodes, steps, ...). What follows an episode's end is padding."""
    count, steps = arrays[sources[driving.ACTION]].shape[:2]
    for number in range(count):
        with reading_library():
            own = {name: arrays[name][number : number + 1][0] for name in {*sources.values(), *marks.values()}}
            end = _starts({role: own[marks[role]].ravel() for role in marks.keys() & {TERMINATED, _TRUNCATED}}, steps)[
                1
            ]
            columns = {field: own[name][:end] for field, name in sources.items()}
        yield Trajectory(f"episode {number}", columns)


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    with _opened(path) as found:
        arrays = {name: array for name, array in found.items() if holds_numbers(array)}
        roles = {role: name for name in reversed(arrays) if (role := _role(name))}
        if driving.ACTION not in roles:
            raise UnusableError("it has no actions that are an array of numbers, and pickled objects are not read")
        if not 0 < (frames := len(actions := arrays[roles[driving.ACTION]])) <= MOST_FILE_FRAMES:
            raise UnusableError(f"it has {frames:,} frames, and may have 1 to {MOST_FILE_FRAMES:,}")
        marks = {role: name for role, name in roles.items() if role not in (driving.ACTION, REWARD)}
        sources = _observations(arrays, {frames, frames + 1})
        sources |= {role: roles[role] for role in (driving.ACTION, REWARD, TERMINATED) if role in roles}
        flags = [arrays[roles[role]].shape for role in (REWARD, TERMINATED) if role in roles]
        is_nested = any(shape[:2] == actions.shape[:2] and shape[1:2] > (1,) for shape in flags) or (
            len(actions.shape) == 3
            and all(arrays[name].shape[1:2] >= actions.shape[1:2] > (1,) for name in sources.values())
        )
        notes += (
            [f"{sources[OBSERVATION]} is the {OBSERVATION}"]
            if sources.get(OBSERVATION, OBSERVATION) != OBSERVATION
            else []
        )
        notes += ["its first axis counts episodes" if is_nested else "it marks no episodes, so a file is one"] * (
            is_nested or not marks
        )
        notes += left_out_note((name for name in found if name not in (*sources.values(), *marks.values())), "arrays")
        yield from (_in_episodes if is_nested else _in_rows)(arrays, sources, marks)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    recording = recording_of_files(tree, paths, _episodes)
    fields = recording.fields
    if (camera := fields.get(driving.CAMERA)) and camera.is_colour_image and fields[driving.ACTION].shape == (3,):
        fields = fields | {name: DRIVING_SPACES[name] for name in fields.keys() & DRIVING_SPACES.keys()}
        fields[driving.CAMERA] = driving.foreign_camera_space(*camera.shape)
    return dataclasses.replace(recording, fields=fields)


IMPORTER = Importer("plain arrays", _find, _read)
