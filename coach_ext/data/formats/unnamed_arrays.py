"""Recognises files of plain arrays in which the action has no usual name, so that --columns can name it."""

import collections
import contextlib
from pathlib import Path

from coach_ext.data.formats import plain_arrays
from coach_ext.data.formats.common import hdf5, npz
from coach_ext.data.formats.common.recording import UnusableError
from coach_ext.data.formats.common.trajectories import holds_numbers
from coach_ext.data.formats.common.tree import Tree


def _may_hold_steps(path: Path) -> bool:
    """Say whether an array at the top of a file has as many rows as another, or one fewer."""
    with contextlib.suppress(UnusableError), plain_arrays.opened(path) as arrays:
        lengths = {name: len(array) for name, array in arrays.items() if holds_numbers(array)}
        counts = collections.Counter(lengths.values())
        at_top = [length for name, length in lengths.items() if "/" not in name]
        return any(length > 1 and counts[length] + counts[length + 1] > 1 for length in at_top)
    return False


def _find(tree: Tree) -> list[Path]:
    for pattern in (npz.FILE_NAME, hdf5.FILE_NAME):
        paths = tree.named(pattern)
        if paths and _may_hold_steps(paths[0]):
            return paths
    return []


IMPORTER = plain_arrays.IMPORTER._replace(name="arrays with other names", find=_find)
