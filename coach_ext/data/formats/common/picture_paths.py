"""Finds the pictures that a table names, perhaps by paths from another machine."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.tree import Tree, is_clutter

PICTURE_SUFFIX = r"\.(?:jpe?g|png|bmp|webp)"
_DEEPEST = 5


def is_picture_path(cell: str) -> bool:
    return bool(re.search(rf"{PICTURE_SUFFIX}'?$", cell, re.IGNORECASE))


def _folded(name: str) -> str:
    """Return the form in which names are compared. Windows ignores case, and macOS takes accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _listing(folder: Path) -> dict[str, Path]:
    """Return a folder's files by their folded names. One that does not exist, or cannot be read, has none."""
    _, _, names = next(os.walk(folder), ("", [], []))
    return {_folded(name): folder / name for name in names}


def _nearby_folders(root: Path, table: Path) -> Iterator[Path]:
    """Yield the folders round a table. One that has another table of the same name is that table's."""
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if table.name in files and not table.is_relative_to(folder):
            subfolders.clear()
            continue
        is_deepest = len(folder.parts) >= len(table.parent.parts) + _DEEPEST
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not is_clutter(name))
        yield folder


def _likeliest(table: Path, written: PurePosixPath, folders: list[Path], may_be_renamed: bool) -> Path | None:
    """Return which of `folders` a written one is: the one whose path ends most like it, and then the nearest."""
    merits = {}
    for folder in folders:
        pairs = zip(reversed(folder.parts), reversed(written.parts), strict=False)
        shared_parts = len(list(itertools.takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs)))
        is_near = folder.is_relative_to(table.parent)
        if shared_parts or may_be_renamed:
            merits[folder] = (is_near and shared_parts > 0, shared_parts, is_near, -len(folder.parts))
    best = [folder for folder in merits if merits[folder] == max(merits.values())]
    if len(best) > 1:
        raise InputError(f"The pictures of {table} could be in {best[0]} or in {best[1]}. Move it into the right one.")
    return best[0] if best else None


def find_pictures(tree: Tree, table: Path, cells: Iterable[str]) -> dict[str, Path]:
    """Return the file that each cell names, which may not exist. A written folder stands for just one folder here."""
    paths = {cell: PurePosixPath(cell.strip("'").replace("\\", "/")) for cell in cells if is_picture_path(cell)}
    names: dict[PurePosixPath, set[str]] = {}
    for path in paths.values():
        names.setdefault(path.parent, set()).add(_folded(path.name))
    has_namesakes = sum(map(len, names.values())) > len(set().union(*names.values()))
    listing = functools.cache(_listing)
    nearby = functools.cache(lambda: list(_nearby_folders(tree.root, table)))
    folders: dict[PurePosixPath, Path] = {}
    for written, wanted in names.items():
        as_written = Path(os.path.normpath(table.parent / written))
        is_allowed = not tree.unpacked or as_written.is_relative_to(tree.root)
        fits_as_written = is_allowed and not wanted.isdisjoint(listing(as_written))
        if fits_as_written and not written.is_absolute():
            folders[written] = as_written
            continue
        # An absolute path may still lead to the original of a recording that was copied, so the copy comes first.
        holders = [folder for folder in nearby() if not wanted.isdisjoint(listing(folder))]
        fallback = as_written if fits_as_written else table.parent / "(not found)" / written.name
        folders[written] = _likeliest(table, written, holders, may_be_renamed=not has_namesakes) or fallback
    for first, second in itertools.combinations(folders if has_namesakes else [], 2):
        if folders[first] == folders[second] and names[first] & names[second] & listing(folders[first]).keys():
            name = min(names[first] & names[second])
            raise InputError(f"{table} names {name} in both {first} and {second}. Put each folder beside the table.")
    return {
        cell: listing(folders[path.parent]).get(_folded(path.name), folders[path.parent] / path.name)
        for cell, path in paths.items()
    }
