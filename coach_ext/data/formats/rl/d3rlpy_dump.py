"""Reads what `ReplayBuffer.dump` of d3rlpy 2 writes: an HDF5 file with arrays such as `actions_0` for each episode.

The dumps of d3rlpy 1 are plain arrays.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.formats.common import hdf5
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, reading_library
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

_MARKS = {"columns", "num_episodes"}


def _find(tree: Tree) -> list[Path]:
    """Return all HDF5 files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(hdf5.FILE_NAME)
    return paths if any(_MARKS.issubset(hdf5.top_names(path) or ()) for path in paths) else []


def _observation_sources(file: h5py.File, number: int) -> dict[str, str]:
    """Return the name of each observation's array, by field. The parts of a tuple are numbered."""
    whole = f"observations_{number}"
    if whole in file:
        return {OBSERVATION: whole}
    parts = itertools.takewhile(lambda part: f"{whole}_{part}" in file, itertools.count())
    return {f"{OBSERVATION}.{part}": f"{whole}_{part}" for part in parts}


def _columns(file: h5py.File, number: int) -> dict[str, object]:
    """Return an episode's columns. d3rlpy keeps no observation after the last action, so each row is a frame."""
    sources = _observation_sources(file, number)
    if not sources or f"actions_{number}" not in file:
        raise UnusableError("it has no observations or no actions")
    sources[ACTION] = f"actions_{number}"
    if f"rewards_{number}" in file:
        sources[REWARD] = f"rewards_{number}"

    columns: dict[str, object] = {}
    for field, name in sources.items():
        array = file[name]
        hdf5.check_declared_size(array)
        if not holds_numbers(array):
            raise UnusableError(f"its {name} is not an array of numbers")
        columns[field] = Rows(array, range(len(array)))
    if f"terminated_{number}" in file:
        terminated = np.zeros(len(file[sources[ACTION]]), bool)
        terminated[-1:] = bool(file[f"terminated_{number}"][()])
        columns[TERMINATED] = terminated
    return columns


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    with hdf5.opened(path) as file:
        with reading_library():
            if "num_episodes" not in file:
                raise UnusableError("it is not a dump of d3rlpy 2, as the other files are")
            count = int(file["num_episodes"][()])
            if count > len(file):
                raise UnusableError(f"it cannot hold the {count:,} episodes that it claims")
        for number in range(count):
            try:
                with reading_library():
                    trajectory = Trajectory(f"episode {number}", _columns(file, number))
            except UnusableError as error:
                trajectory = Trajectory(f"episode {number}", {}, flaw=str(error))
            yield trajectory


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return recording_of_files(tree, paths, _episodes, FieldRequest.of(options))


IMPORTER = Importer("d3rlpy dump", _find, _read, options={"columns"})
