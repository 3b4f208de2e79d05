"""Finds the pictures that a table names by paths from another machine."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.tree import Tree, is_clutter

PICTURE_SUFFIX = r"\.(?:jpe?g|png|bmp|webp)"
_PICTURE_NAME = re.compile(f".*{PICTURE_SUFFIX}", re.IGNORECASE | re.DOTALL)
_USUAL_FOLDERS = ("IMG", "images")
_DEEPEST = 5


def is_picture_path(cell: str) -> bool:
    return bool(_PICTURE_NAME.fullmatch(_cleaned(cell)))


def _cleaned(cell: str) -> str:
    return cell.strip().strip("'\"").replace("\\", "/")


def _folded(name: str) -> str:
    """Windows ignores case, and macOS takes accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


class PictureFinder:
    """Each folder that the table names is matched to one folder here, so a missing picture never finds a namesake."""

    def __init__(self, tree: Tree, table: Path, cells: Collection[str]) -> None:
        self._tree, self._home, self._table = tree, table.parent, table
        self._entries = functools.cache(self._list)
        names: dict[str, set[str]] = {}
        for folder, _, name in (_cleaned(cell).rpartition("/") for cell in cells if is_picture_path(cell)):
            names.setdefault(folder, set()).add(_folded(name))
        has_namesakes = sum(map(len, names.values())) > len(set().union(*names.values()))
        self._folders = {folder: self._match(folder, held, has_namesakes) for folder, held in names.items()}
        claimed: dict[tuple[Path, str], str] = {}
        for written, found in self._folders.items() if has_namesakes else ():
            for name in names[written] if found else ():
                if found and (other := claimed.setdefault((found, name), written)) != written:
                    raise InputError(
                        f"{table} names {name} in both {other!r} and {written!r}, and both are taken for {found}. "
                        "Put each folder beside the log, under its own name."
                    )

    def _list(self, folder: Path) -> dict[str, Path]:
        try:
            return {_folded(path.name): path for path in folder.iterdir() if not is_clutter(path.name)}
        except (OSError, ValueError):
            return {}

    def _below(self, folder: Path, parts: list[str]) -> Path | None:
        for part in parts:
            if not (found := self._entries(folder).get(_folded(part))):
                return None
            folder = found
        return folder

    def _match(self, written: str, names: set[str], has_namesakes: bool) -> Path | None:
        """The longest end of the path that exists beside the table; or else the path as it is written."""
        parts = [part for part in written.split("/") if part not in ("", ".")]
        starts = (self._home, self._tree.root)
        candidates = [self._below(start, parts[first:]) for first in range(len(parts)) for start in starts]
        as_written = Path(os.path.normpath(self._home / written))
        candidates += [as_written] if not self._tree.unpacked or as_written.is_relative_to(self._tree.root) else []
        if not has_namesakes:  # The folder may have been renamed, or merged with others.
            candidates += [self._home, *(self._below(self._home, [name]) for name in _USUAL_FOLDERS)]
            others = [path for path in self._entries(self._home).values() if path.is_dir() and self._holds(path, names)]
            candidates += others if len(others) == 1 else []
        found = next((folder for folder in candidates if folder and self._holds(folder, names)), None)
        return found or self._deeper(parts, names, has_namesakes)

    def _subfolders(self, folder: Path, depth: int) -> Iterator[Path]:
        """Without those that have a table of the same name, since their pictures are that one's."""
        for path in self._entries(folder).values() if depth else ():
            if not is_picture_path(path.name) and path.is_dir() and not (path / self._table.name).exists():
                yield from (path, *self._subfolders(path, depth - 1))

    def _deeper(self, parts: list[str], names: set[str], has_namesakes: bool) -> Path | None:
        """The folder further down that holds the pictures, and whose path ends most like the written one."""

        def likeness(folder: Path) -> int:
            pairs = zip(reversed(folder.parts), reversed(parts), strict=False)
            return len(list(itertools.takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs)))

        found = {
            folder: likeness(folder) for folder in self._subfolders(self._home, _DEEPEST) if self._holds(folder, names)
        }
        best = [folder for folder, alike in found.items() if alike == max(*found.values(), int(has_namesakes))]
        if best[1:]:
            raise InputError(
                f"{self._table} names {min(names)}, which could be in {best[0]} or in {best[1]}. "
                "Move the table into the right one."
            )
        return best[0] if best else None

    def _holds(self, folder: Path, names: set[str]) -> bool:
        return not names.isdisjoint(self._entries(folder))

    def path(self, cell: str) -> Path:
        """A path that does not exist, if the picture is not found."""
        written, _, name = _cleaned(cell).rpartition("/")
        folder = self._folders.get(written)
        return self._entries(folder).get(_folded(name), folder / name) if folder else self._home / "(not found)" / name
