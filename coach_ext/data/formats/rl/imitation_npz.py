"""Reads the trajectories that the `imitation` library saves as .npz: joined arrays, and the indices that part them."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.formats.common import npz
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, left_out_note
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

_NEEDED = {"obs", "acts", "indices", "terminal"}


def _find(tree: Tree) -> list[Path]:
    """All .npz files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(npz.FILE_NAME)
    return paths if any(npz.array_names(path) >= _NEEDED for path in paths) else []


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    with npz.opened(path) as found:
        arrays = {name: found[name] for name in found.keys() & {*_NEEDED, "rews"} if holds_numbers(found[name])}
        if lacking := _NEEDED - arrays.keys():
            raise UnusableError(f"it has no array of numbers called {min(lacking)}, and pickled objects are not read")
        notes += left_out_note(sorted(found.keys() - arrays.keys()), "arrays")
        ends, terminal = [0, *arrays["indices"][:].ravel().astype(int), len(arrays["acts"])], arrays["terminal"][:]
        if min(np.diff(ends)) < 0 or {len(terminal), len(arrays["obs"]) - ends[-1]} != {len(ends) - 1}:
            raise UnusableError("its indices do not fit the lengths of its arrays")
        for number, (start, end) in enumerate(itertools.pairwise(ends)):
            # Each episode has one observation more than actions.
            columns = {OBSERVATION: Rows(arrays["obs"], range(start + number, end + number))}
            columns |= {
                key: Rows(arrays[name], range(start, end))
                for key, name in ((ACTION, "acts"), (REWARD, "rews"))
                if name in arrays
            }
            ended = (np.arange(start, end) == end - 1) & terminal[number].any()
            yield Trajectory(f"episode {number}", {**columns, TERMINATED: ended})


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return recording_of_files(tree, paths, _episodes)


IMPORTER = Importer("imitation's npz", _find, _read)
