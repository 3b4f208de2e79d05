"""Reads .npz and HDF5 files of named arrays, such as D4RL's, ALOHA's, d3rlpy 1's and those of one's own script."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.spaces import Space
from coach_ext.data.arrays import DRIVING_SPACES
from coach_ext.data.formats.common import array_roles, hdf5, npz
from coach_ext.data.formats.common.array_axes import EPISODES, FIRST_AXIS, FRAMES, STEPS, Array
from coach_ext.data.formats.common.array_layout import Layout, includes_time_limits, layout_of
from coach_ext.data.formats.common.array_roles import EPISODE, MARK_ROLES, TRUNCATED, VALID
from coach_ext.data.formats.common.recording import (
    Importer,
    Options,
    Recording,
    UnusableError,
    left_out_note,
    reading_library,
)
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.common.videos import PictureFiles
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

#: The keys of --columns.
_ROLES = (OBSERVATION, driving.ACTION, REWARD, *MARK_ROLES, FIRST_AXIS)
_AXIS_NOTES = {
    EPISODES: "its first axis counts episodes",
    STEPS: "its first axis counts steps, and its second environments",
}
_JPEG_START = [0xFF, 0xD8]


class _AlohaPictures:
    """ALOHA pads each JPEG file to a row of bytes. It gives RGB to OpenCV's encoder, so the files hold BGR."""

    dtype = np.dtype(np.uint8)

    def __init__(self, padded_files: Array) -> None:
        self._padded_files = padded_files
        picture_shape = self[:1].shape[1:]
        self.shape = (len(padded_files), *picture_shape)

    def __len__(self) -> int:
        return len(self._padded_files)

    def __getitem__(self, rows: slice) -> np.ndarray:
        files = PictureFiles([row.tobytes() for row in self._padded_files[rows]])
        return np.stack(files[:])[..., ::-1]


def _decoded(array: Array) -> Array:
    """Return the pictures of an array whose rows are JPEG files, and any other array as it is."""
    with reading_library():
        has_rows_of_bytes = array.dtype == np.uint8 and len(array.shape) == 2
        if has_rows_of_bytes and array[:1][:, :2].tolist() == [_JPEG_START]:
            return _AlohaPictures(array)
        return array


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _has_actions(path: Path) -> bool:
    names = npz.array_names(path) if _is_npz(path) else hdf5.top_names(path)
    return any(array_roles.usual_role(name) == driving.ACTION for name in names or ())


def _find(tree: Tree) -> list[Path]:
    """Return all files of a kind if one has actions, so that the damaged ones are counted."""
    for pattern in (npz.FILE_NAME, hdf5.FILE_NAME):
        paths = tree.named(pattern)
        if any(_has_actions(path) for path in paths):
            return paths
    return []


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Mapping[str, Array]]:
    if _is_npz(path):
        with npz.opened(path) as arrays:
            yield arrays
    else:
        with hdf5.opened(path) as file:
            yield hdf5.arrays_in(file)


def _terminations(layout: Layout) -> np.ndarray | None:
    """Return whether each step terminates its episode, or None if no array says so for each step."""
    frames = layout.starts[-1]
    names = {*layout.named(TERMINATED), *layout.named(TRUNCATED)}
    flags = {name: values != 0 for name, values in layout.marks.items() if name in names and len(values) == frames}
    source = layout.sources.get(TERMINATED, "")
    if source not in flags:
        return None
    terminated = flags[source]
    if includes_time_limits(source):
        for name in flags.keys() & layout.named(TRUNCATED):
            terminated = terminated & ~flags[name]
    return terminated


def _flat_episodes(arrays: Mapping[str, Array], layout: Layout) -> Iterator[tuple[slice, dict[str, object]]]:
    """Yield the steps and the columns of each episode in arrays of (frames, ...).

    The observations may have one row more for the whole file, or for each episode.
    """
    frames = layout.starts[-1]
    episode_count = len(layout.starts) - 1
    sources = layout.sources
    for name in sources.values():
        allowed_extra_rows = (0,) if name in layout.roles else (0, 1, episode_count)
        if len(arrays[name]) - frames not in allowed_extra_rows:
            raise UnusableError(f"its {name} has {len(arrays[name]):,} rows, and its actions {frames:,}")

    for number, (start, end) in enumerate(itertools.pairwise(layout.starts)):
        columns: dict[str, object] = {}
        for field, name in sources.items():
            has_extra_row_per_episode = len(arrays[name]) - frames > 1
            shift = number if has_extra_row_per_episode else 0
            columns[field] = Rows(arrays[name], range(start + shift, end + shift))
        yield slice(start, end), columns


def _nested_episodes(arrays: Mapping[str, Array], layout: Layout) -> Iterator[tuple[slice, dict[str, object]]]:
    """Yield the steps and the columns of each episode in arrays whose steps take two axes."""
    # An array with one axis tells of whole episodes, and is no field.
    sources = {field: arrays[name] for field, name in layout.sources.items() if len(arrays[name].shape) > 1}
    if layout.first_axis == STEPS:
        with reading_library():
            sources = {field: array[:].swapaxes(0, 1) for field, array in sources.items()}
    rows, steps = sources[driving.ACTION].shape[:2]
    starts = np.array(layout.starts)
    for row in range(rows):
        with reading_library():
            values = {field: array[row : row + 1][0][:steps] for field, array in sources.items()}
        offset = row * steps
        first, last = np.searchsorted(starts, [offset, offset + steps])
        for start, end in itertools.pairwise(starts[first : last + 1] - offset):
            if start and layout.first_axis == EPISODES and _is_padding(layout, values, offset, start):
                break
            yield slice(offset + start, offset + end), {field: own[start:end] for field, own in values.items()}


def _is_padding(layout: Layout, row: Mapping[str, np.ndarray], offset: int, start: int) -> bool:
    """Say whether what follows an episode's end at `start` only fills its row, which begins at the step `offset`.

    It does if the flag of that end stays set, or if neither the observation nor the action ever changes again.
    """
    steps = len(row[driving.ACTION])
    for name in layout.named(TERMINATED):
        if name in layout.marks and layout.marks[name][offset + start - 1 : offset + steps].all():
            return True
    for field in (next(iter(row)), driving.ACTION):
        values = np.nan_to_num(row[field])
        rest = values[start:]
        is_filler = len(rest) > 1 or not rest.any() or np.array_equal(rest[0], values[start - 1])
        if not is_filler or (rest != rest[0]).any():
            return False
    return True


def _trajectories(arrays: Mapping[str, Array], layout: Layout) -> Iterator[Trajectory]:
    """Yield a file's episodes, without the steps that a mask calls invalid."""
    episodes = _flat_episodes(arrays, layout) if layout.first_axis == FRAMES else _nested_episodes(arrays, layout)
    terminated = _terminations(layout)
    masks = [layout.marks[name] for name in layout.named(VALID) if name in layout.marks]
    number = 0
    for steps, columns in episodes:
        if not all(mask[steps].all() for mask in masks):
            continue
        if terminated is not None:
            columns[TERMINATED] = terminated[steps]
        yield Trajectory(f"episode {number}", columns)
        number += 1


def _notes(layout: Layout, names: Sequence[str]) -> list[str]:
    """Return what is assumed of a file whose arrays have these names."""
    notes = []
    if layout.observations != [OBSERVATION]:
        predicate = "are the observations" if len(layout.observations) > 1 else "is the observation"
        notes.append(f"{', '.join(layout.observations)} {predicate}")
    used = {*layout.sources.values(), *layout.marks}
    notes += left_out_note([name for name in names if name not in used], "arrays")
    if layout.first_axis != FRAMES:
        notes.append(_AXIS_NOTES[layout.first_axis])
    elif not layout.marks:
        notes.append("it marks no episodes, so a file is one")
    return notes


class _Files:
    """The files of one recording, and what --columns says about their arrays."""

    def __init__(self, paths: Sequence[Path], columns: Mapping[str, str]) -> None:
        self._paths = paths
        self._columns = columns
        #: The labels of the files that have been read so far.
        self.labels: set[str] = set()

    @functools.cached_property
    def _names_by_file(self) -> list[set[str]]:
        names = []
        for path in self._paths:
            with contextlib.suppress(UnusableError), opened(path) as arrays:
                if driving.ACTION in array_roles.roles_of(arrays, self._columns).values():
                    names.append(set(arrays))
        return names

    def _is_in_all(self, name: str) -> bool:
        return all(name in names for names in self._names_by_file)

    def _is_readable(self, name: str, array: Array) -> bool:
        """Say whether an array holds numbers, or the names of episodes."""
        names_episodes = array_roles.usual_role(name) == EPISODE or name == self._columns.get(EPISODE)
        return holds_numbers(array) or (names_episodes and bool(array.shape))

    def episodes(self, path: Path, notes: list[str]) -> Iterator[Trajectory]:
        """Yield the episodes of one file, and add to `notes` what is assumed of it."""
        with opened(path) as all_arrays:
            arrays = {name: _decoded(array) for name, array in all_arrays.items() if self._is_readable(name, array)}
            has_action = driving.ACTION in array_roles.roles_of(arrays, self._columns).values()
            # If no file has an array with the action's name, the layout asks which one it is.
            if not has_action and self._names_by_file:
                raise UnusableError("it has no actions that are an array of numbers, and pickled objects are not read")
            layout = layout_of(path, arrays, self._columns, self._is_in_all)
            self.labels.update(layout.labels)
            notes += _notes(layout, list(all_arrays))
            yield from _trajectories(arrays, layout)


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
    columns = options.columns or {}
    array_roles.check_roles(columns, _ROLES)
    files = _Files(paths, columns)
    request = FieldRequest(columns, labels=files.labels, renames_lone_input=True)
    recording = recording_of_files(tree, paths, files.episodes, request)
    labels = [name for name in recording.fields if name in files.labels]
    return dataclasses.replace(recording, fields=_with_driving_spaces(recording.fields), labels=labels)


IMPORTER = Importer("plain arrays", _find, _read, options={"columns"}, revision=2)
