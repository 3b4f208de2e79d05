"""The files of a recording."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.data.manifest import is_dataset


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key under which record_9 comes before record_10."""
    return [int(word) if index % 2 else word for index, word in enumerate(re.split(r"([0-9]{1,18})", str(path)))]


def is_clutter(name: str) -> bool:
    """Hidden files, except Zarr's, and what macOS adds to archives."""
    return (name.startswith(".") and name not in (".zarray", ".zgroup")) or name == "__MACOSX"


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
        if not source.is_dir():
            return cls(source.parent, {source.parent: source.name})
        found, seen = {}, set()
        for folder, folders, names in os.walk(source, followlinks=True, onerror=_unreadable):
            repeated = (real := os.path.realpath(folder)) in seen
            seen.add(real)
            folders[:] = [] if repeated else sorted(name for name in folders if not is_clutter(name))
            folders[:] = [name for name in folders if not is_dataset(Path(folder, name))]  # Such as our own output.
            if not repeated and (kept := sorted(name for name in names if not is_clutter(name))):
                found[Path(folder)] = "/".join(kept)
        return cls(source, {folder: found[folder] for folder in sorted(found, key=natural_order)}, unpacked)

    @property
    def folders(self) -> list[Path]:
        """Those that hold a file."""
        return list(self._names)

    def names_in(self, folder: Path, pattern: str = ".*") -> list[str]:
        matches = re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
        return list(filter(matches, self._names[folder].split("/"))) if folder in self._names else []

    def named(self, pattern: str) -> list[Path]:
        """In natural order."""
        found = (folder / name for folder in self._names for name in self.names_in(folder, pattern))
        return sorted(found, key=natural_order)

    def below(self, top: Path) -> Iterator[Path]:
        for folder in (folder for folder in self._names if folder.is_relative_to(top)):
            yield from (folder / name for name in sorted(self.names_in(folder), key=natural_order))

    def __contains__(self, path: Path) -> bool:
        return f"/{path.name}/" in f"/{self._names.get(path.parent, '')}/"

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions.")
