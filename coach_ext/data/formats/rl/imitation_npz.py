"""Reads the trajectories that the `imitation` library saves as .npz: joined arrays, and the indices that part them."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.formats.common import npz
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, left_out_note
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.rl.imitation import hit_time_limit, terminations
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

_NEEDED = {"obs", "acts", "indices", "terminal"}
#: By field, its array, which has one row for each step. The rewards may be absent.
_STEP_ARRAYS = {ACTION: "acts", REWARD: "rews"}


def _find(tree: Tree) -> list[Path]:
    """Return all .npz files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(npz.FILE_NAME)
    return paths if any(npz.array_names(path) >= _NEEDED for path in paths) else []


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    """Yield the episodes of one file, and add to `notes` what is left out of it."""
    with npz.opened(path) as all_arrays:
        wanted = all_arrays.keys() & {*_NEEDED, *_STEP_ARRAYS.values()}
        arrays = {name: all_arrays[name] for name in wanted if holds_numbers(all_arrays[name])}
        lacking = _NEEDED - arrays.keys()
        if lacking:
            raise UnusableError(f"it has no array of numbers called {min(lacking)}, and pickled objects are not read")
        notes += left_out_note(sorted(all_arrays.keys() - arrays.keys()), "arrays")

        steps = len(arrays["acts"])
        starts = [0, *arrays["indices"][:].ravel().astype(int), steps]
        episode_count = len(starts) - 1
        is_terminal = arrays["terminal"][:]
        # Each episode has one observation more than actions.
        lengths_fit = len(is_terminal) == episode_count and len(arrays["obs"]) == steps + episode_count
        if min(np.diff(starts)) < 0 or not lengths_fit:
            raise UnusableError("its indices do not fit the lengths of its arrays")

        infos = all_arrays["infos"].pickled_objects() if "infos" in all_arrays else []
        for number, (start, end) in enumerate(itertools.pairwise(starts)):
            columns = {OBSERVATION: Rows(arrays["obs"], range(start + number, end + number))}
            for field, name in _STEP_ARRAYS.items():
                if name in arrays:
                    columns[field] = Rows(arrays[name], range(start, end))
            terminates = bool(is_terminal[number].any()) and not hit_time_limit(infos, end - 1)
            yield Trajectory(f"episode {number}", {**columns, TERMINATED: terminations(end - start, terminates)})


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return recording_of_files(tree, paths, _episodes, FieldRequest())


IMPORTER = Importer("imitation's npz", _find, _read, revision=2)
