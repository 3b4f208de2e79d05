"""What the datasets share that are recorded on the CARLA Leaderboard: a folder for each route, with numbered files."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.data.formats.common.camera_logs import LogRow, Row, number
from coach_ext.data.formats.common.recording import UnusableError
from coach_ext.data.formats.common.tree import Tree

RECORD_NAME = r"[0-9]{1,9}\.json(\.gz)?"
#: The Leaderboard's road options. -1 is void, and 5 and 6 are changes of lane.
_COMMANDS = {1: driving.LEFT, 2: driving.RIGHT, 3: driving.STRAIGHT} | dict.fromkeys((-1, 4, 5, 6), driving.FOLLOW)
COMMAND_NOTE = "a change of lane has the command follow"
#: No map is so large.
_LARGEST_M = 1e7


def route_folders(tree: Tree, records: str, pictures: str) -> list[Path]:
    """Those that have these two folders."""
    folders = (folder for folder in tree.folders if folder.name == records and tree.names_in(folder, RECORD_NAME))
    found = [folder.parent for folder in folders]
    return found if any(tree.names_in(route / pictures) for route in found) else []


def command(record: Mapping[str, Any], key: str) -> int:
    if (code := number(record, key)) not in _COMMANDS:
        raise UnusableError(f"unknown command code {code:g}")
    return _COMMANDS[int(code)]


def points(record: Mapping[str, Any], key: str) -> np.ndarray:
    """A point or a list of them, as x + iy."""
    try:
        values = np.array(record[key], float)
        if (np.abs(values) < _LARGEST_M).all():
            return np.asarray(values[..., 0] + 1j * values[..., 1])
    except (LookupError, TypeError, ValueError, OverflowError):
        pass
    raise UnusableError(f"{key} is {str(record.get(key, 'missing'))[:40]}, where points are needed")


def picture(folder: Path, record: Path) -> Path:
    path = folder / f"{record.name.partition('.')[0]}.jpg"
    return path if path.exists() or not path.with_suffix(".png").exists() else path.with_suffix(".png")


class RouteRows(Sequence[Row]):
    """A row for each record of these folders, made only when it is asked for: such a dataset has millions."""

    def __init__(self, tree: Tree, folders: Sequence[Path], frame: Callable[["RouteRows", Path, int], LogRow]) -> None:
        """`frame` gets these rows, a record's path, and its position in its folder."""
        self._tree, self._folders, self._frame = tree, folders, frame
        self._starts = np.cumsum([0, *(len(tree.names_in(folder, RECORD_NAME)) for folder in folders)])
        self.names_in = functools.lru_cache(2)(self._names_in)

    def _names_in(self, folder: Path) -> list[str]:
        return sorted(self._tree.names_in(folder, RECORD_NAME), key=lambda name: int(name.partition(".")[0]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> Any:
        route = int(np.searchsorted(self._starts, index, side="right")) - 1
        folder, position = self._folders[route], int(index - self._starts[route])
        path = folder / self.names_in(folder)[position]
        # The offset stays the same along records that are numbered without a gap.
        episode = f"{self._tree.name_of(folder.parent)}, offset {int(path.name.partition('.')[0]) - position}"
        return Row(path, "", functools.cache(functools.partial(self._frame, self, path, position)), episode)
