"""Reads what the datasets of the CARLA Leaderboard share: a folder for each route, with numbered files."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.data.formats.common.camera_logs import LogRow, Row, number
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import UnusableError
from coach_ext.data.formats.common.tree import Tree

RECORD_NAME = r"[0-9]{1,9}\.json(\.gz)?"
#: No map is so large.
_LARGEST_M = 1e7


def route_folders(tree: Tree, records: str, pictures: str) -> list[Path]:
    """Return the folders that have records in a subfolder named `records`.

    Return none unless one of them also has files in its subfolder `pictures`.
    """
    routes = [folder.parent for folder in tree.folders if folder.name == records and tree.names_in(folder, RECORD_NAME)]
    has_pictures = any(tree.names_in(route / pictures) for route in routes)
    return routes if has_pictures else []


def command(record: Mapping[str, object], key: str) -> int:
    """Return our command for the road option under `key`. Raise UnusableError if it is unknown."""
    code = number(record, key)
    if code not in driving.ROAD_OPTION_COMMANDS:
        raise UnusableError(f"unknown command code {code:g}")
    return driving.ROAD_OPTION_COMMANDS[int(code)]


def points(record: Mapping[str, object], key: str) -> np.ndarray:
    """Return the point or the list of points under `key`, as x + iy. Raise UnusableError for anything else."""
    try:
        values = np.array(record[key], float)
        if (np.abs(values) < _LARGEST_M).all():
            return np.asarray(values[..., 0] + 1j * values[..., 1])
    except (LookupError, TypeError, ValueError, OverflowError):
        pass
    shown = str(record.get(key, "missing"))[:40]
    raise UnusableError(f"{key} is {shown}, where points are needed")


def _frame_digits(record_name: str) -> str:
    """Return the frame's number as the names of its files spell it, with leading zeros."""
    return record_name.partition(".")[0]


def frame_number(record_name: str) -> int:
    return int(_frame_digits(record_name))


def record_names(tree: Tree, folder: Path) -> list[str]:
    """Return the names of a folder's records, in the order of their numbers."""
    return sorted(tree.names_in(folder, RECORD_NAME), key=frame_number)


def picture(folder: Path, record: Path) -> Path:
    """Return the picture in `folder` that has the record's number: the JPEG file, unless only a PNG file exists."""
    jpeg = folder / f"{_frame_digits(record.name)}.jpg"
    if jpeg.exists():
        return jpeg
    png = jpeg.with_suffix(".png")
    return png if png.exists() else jpeg


class RouteRows(Sequence[Row]):
    """A row for each chosen record of these folders, made only when it is asked for: such a dataset has millions."""

    def __init__(
        self,
        tree: Tree,
        folders: Sequence[Path],
        frame: Callable[["RouteRows", Path, int], LogRow],
        choose: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """List the rows.

        Args:
            tree: The recording's files.
            folders: The folders of records.
            frame: Reads a record. It gets these rows, the record's path, and its position among all of its folder.
            choose: Gives, for the rising numbers of a folder's records, whether each of them becomes a row.
        """
        self._tree = tree
        self._folders = folders
        self._frame = frame
        self._choose = choose
        self.names_in = functools.lru_cache(2)(functools.partial(record_names, tree))
        #: Reads a record. The last ones are remembered, since a frame may need its neighbour's too.
        self.record = functools.lru_cache(2)(read_record)
        self._positions_in = functools.lru_cache(2)(self._chosen_positions)
        row_counts = [len(self._positions_in(folder)) for folder in folders]
        #: The index of each folder's first row, and last the number of rows.
        self._starts = np.cumsum([0, *row_counts])

    def _chosen_positions(self, folder: Path) -> np.ndarray:
        numbers = np.array([frame_number(name) for name in self.names_in(folder)])
        return np.flatnonzero(self._choose(numbers))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Row:  # type: ignore[override]
        """Return the row at an index from 0. Unlike other sequences, this one takes no slices."""
        route = int(np.searchsorted(self._starts, index, side="right")) - 1
        folder = self._folders[route]
        row_in_route = int(index - self._starts[route])
        position = int(self._positions_in(folder)[row_in_route])
        path = folder / self.names_in(folder)[position]
        # The offset stays the same along rows that are numbered without a gap.
        offset = frame_number(path.name) - row_in_route
        episode = f"{self._tree.name_of(folder.parent)}, offset {offset}"
        read_once = functools.cache(functools.partial(self._frame, self, path, position))
        return Row(path, "", read_once, episode)
