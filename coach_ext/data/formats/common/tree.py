"""Lists the files of a recording once, so that every importer can search them by name."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.data.manifest import is_dataset


def natural_order(path: Path | str) -> list[str | int]:
    """Return a sort key under which record_9 comes before record_10."""
    pieces = re.split(r"([0-9]{1,18})", str(path))  # The numbers are at the odd indices.
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is hidden, or is what macOS adds to archives. Zarr's hidden files are kept."""
    is_hidden = name.startswith(".") and name not in (".zarray", ".zgroup")
    return is_hidden or name == "__MACOSX"


@dataclass(frozen=True)
class Tree:
    """The files that were given: all below a folder, or a single one."""

    root: Path
    #: By folder, its files' names between slashes. A `Path` for each of a dataset's millions would fill the memory.
    _names: dict[Path, str]
    #: Whether it came out of an archive, whose tables may not point at files outside it.
    unpacked: bool = False

    @classmethod
    def of(cls, source: Path, *, unpacked: bool = False) -> "Tree":
        """List a file, or the files below a folder. Links are followed, and clutter and datasets are left out."""
        if not source.is_dir():
            return cls(source.parent, {source.parent: source.name})
        names = {folder: "/".join(files) for folder, files in _walk(source) if files}
        in_order = {folder: names[folder] for folder in sorted(names, key=natural_order)}
        return cls(source, in_order, unpacked)

    @property
    def folders(self) -> list[Path]:
        """The folders that hold a file, in natural order."""
        return list(self._names)

    def names_in(self, folder: Path, pattern: str = ".*") -> list[str]:
        """Return the names of a folder's files that match a regular expression in full, ignoring case."""
        if folder not in self._names:
            return []
        matches = re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
        return list(filter(matches, self._names[folder].split("/")))

    def named(self, pattern: str) -> list[Path]:
        """Return the files of all folders whose names match as in `names_in`, in natural order."""
        paths = (folder / name for folder in self._names for name in self.names_in(folder, pattern))
        return sorted(paths, key=natural_order)

    def below(self, top: Path) -> Iterator[Path]:
        """Yield the files in a folder and in the folders below it."""
        for folder in self._names:
            if folder.is_relative_to(top):
                for name in sorted(self.names_in(folder), key=natural_order):
                    yield folder / name

    def __contains__(self, path: Path) -> bool:
        joined_names = self._names.get(path.parent, "")
        return f"/{path.name}/" in f"/{joined_names}/"

    def name_of(self, path: Path) -> str:
        """Return what messages and datasets call a path: its part below the root, or all of it if it lies outside."""
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with the sorted names of its files. One that several links lead to comes only once."""
    visited = set()
    for folder, subfolders, files in os.walk(top, followlinks=True, onerror=_unreadable):
        real_folder = os.path.realpath(folder)
        if real_folder in visited:
            subfolders.clear()
            continue
        visited.add(real_folder)
        # os.walk enters only what stays in this list. A dataset may be our own output.
        visible = sorted(name for name in subfolders if not is_clutter(name))
        subfolders[:] = [name for name in visible if not is_dataset(Path(folder, name))]
        yield Path(folder), sorted(name for name in files if not is_clutter(name))


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions.")
