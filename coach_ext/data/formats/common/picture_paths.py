"""Finds the pictures that a table names by paths from another machine."""

import functools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.tree import Tree, is_clutter

PICTURE_SUFFIX = r"\.(?:jpe?g|png|bmp|webp)"
_PICTURE_NAME = re.compile(f".*{PICTURE_SUFFIX}", re.IGNORECASE | re.DOTALL)
_USUAL_FOLDERS = ("IMG", "images")
#: How many levels of folders below the table are searched.
_DEEPEST = 5


def is_picture_path(cell: str) -> bool:
    return bool(_PICTURE_NAME.fullmatch(_cleaned(cell)))


def _cleaned(cell: str) -> str:
    """Return the path in a cell without quotation marks, and with forward slashes."""
    return cell.strip().strip("'\"").replace("\\", "/")


def _folded(name: str) -> str:
    """Return the form in which names are compared. Windows ignores case, and macOS takes accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _list_folder(folder: Path) -> dict[str, Path]:
    """Return what a folder holds, by folded name, or nothing if it cannot be listed."""
    try:
        return {_folded(path.name): path for path in folder.iterdir() if not is_clutter(path.name)}
    except (OSError, ValueError):
        return {}


def _common_end_length(folder: Path, written_parts: list[str]) -> int:
    """Return how many of their last parts a folder's path and a written path have in common."""
    length = 0
    for part, written_part in zip(reversed(folder.parts), reversed(written_parts), strict=False):
        if _folded(part) != _folded(written_part):
            break
        length += 1
    return length


class PictureFinder:
    """Turns the paths that are written in a table into paths on this machine.

    Each written folder is matched to one folder here, so a missing picture never finds a namesake in another.
    """

    def __init__(self, tree: Tree, table: Path, cells: Collection[str]) -> None:
        """Match the folders that `cells` name. Raise InputError if that can be done in more than one way."""
        self._tree = tree
        self._table = table
        self._home = table.parent
        self._listing = functools.cache(_list_folder)
        names_by_folder: dict[str, set[str]] = {}
        for cell in filter(is_picture_path, cells):
            written, _, name = _cleaned(cell).rpartition("/")
            names_by_folder.setdefault(written, set()).add(_folded(name))
        all_names = [name for names in names_by_folder.values() for name in names]
        #: Whether the table has pictures of one name in several folders, which must then be kept apart.
        self._has_namesakes = len(all_names) > len(set(all_names))
        #: For each written folder, the one here, or None if none was found.
        self._folders = {written: self._match(written, names) for written, names in names_by_folder.items()}
        if self._has_namesakes:
            self._check_namesakes_stay_apart(names_by_folder)

    def path(self, cell: str) -> Path:
        """Return the picture that a cell names. If it is not found, return a path that does not exist."""
        written, _, name = _cleaned(cell).rpartition("/")
        folder = self._folders.get(written)
        if folder is None:
            return self._home / "(not found)" / name
        return self._listing(folder).get(_folded(name), folder / name)

    def _check_namesakes_stay_apart(self, names_by_folder: Mapping[str, set[str]]) -> None:
        """Raise InputError if pictures in two written folders are taken for the same file."""
        claimed_by: dict[tuple[Path, str], str] = {}
        for written, folder in self._folders.items():
            if folder is None:
                continue
            for name in names_by_folder[written]:
                other = claimed_by.setdefault((folder, name), written)
                if other != written:
                    raise InputError(
                        f"{self._table} names {name} in both {other!r} and {written!r}, "
                        f"and both are taken for {folder}. Put each folder beside the log, under its own name."
                    )

    def _match(self, written: str, names: set[str]) -> Path | None:
        """Return the likeliest folder here for a written one, among those that hold any of its pictures' `names`."""
        parts = [part for part in written.split("/") if part not in ("", ".")]
        for folder in self._candidates(written, parts, names):
            if folder and self._holds_any(folder, names):
                return folder
        return self._search_deeper(parts, names)

    def _candidates(self, written: str, parts: list[str], names: set[str]) -> list[Path | None]:
        """Return the folders that a written one may be, the likeliest first, with None for one that does not exist.

        The longest end of the path that exists beside the table comes first, and then the path as it is written.
        """
        candidates = []
        for first in range(len(parts)):
            candidates.append(self._below(self._home, parts[first:]))
            candidates.append(self._below(self._tree.root, parts[first:]))
        as_written = Path(os.path.normpath(self._home / written))
        if not self._tree.unpacked or as_written.is_relative_to(self._tree.root):
            candidates.append(as_written)
        if not self._has_namesakes:  # The folder may have been renamed, or merged with others.
            candidates.append(self._home)
            candidates += [self._below(self._home, [name]) for name in _USUAL_FOLDERS]
            neighbours = self._listing(self._home).values()
            holders = [path for path in neighbours if path.is_dir() and self._holds_any(path, names)]
            if len(holders) == 1:
                candidates.append(holders[0])
        return candidates

    def _below(self, folder: Path, parts: list[str]) -> Path | None:
        """Return the path that `parts` lead to from a folder, comparing folded names, or None if there is none."""
        for part in parts:
            child = self._listing(folder).get(_folded(part))
            if child is None:
                return None
            folder = child
        return folder

    def _search_deeper(self, parts: list[str], names: set[str]) -> Path | None:
        """Return the folder further down that holds the pictures, and whose path ends most like the written one."""
        likeness = {
            folder: _common_end_length(folder, parts)
            for folder in self._subfolders(self._home, _DEEPEST)
            if self._holds_any(folder, names)
        }
        best_likeness = max(likeness.values(), default=0)
        if not likeness or (self._has_namesakes and best_likeness == 0):
            return None
        best = [folder for folder in likeness if likeness[folder] == best_likeness]
        if len(best) > 1:
            raise InputError(
                f"{self._table} names {min(names)}, which could be in {best[0]} or in {best[1]}. "
                "Move the table into the right one."
            )
        return best[0]

    def _subfolders(self, folder: Path, depth: int) -> Iterator[Path]:
        """Yield the folders down to `depth` levels below this one.

        Those that have a table of the same name are left out, since their pictures are that table's.
        """
        if depth == 0:
            return
        for path in self._listing(folder).values():
            if not is_picture_path(path.name) and path.is_dir() and not (path / self._table.name).exists():
                yield path
                yield from self._subfolders(path, depth - 1)

    def _holds_any(self, folder: Path, names: set[str]) -> bool:
        return not names.isdisjoint(self._listing(folder))
