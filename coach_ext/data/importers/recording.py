"""What every importer takes and gives."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from coach_ext.core.errors import InputError
from coach_ext.core.machine import size_text
from coach_ext.core.spaces import Space
from coach_ext.data.writer import DatasetWriter

METRES_PER_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
#: The whole CoRL2017 dataset has 657,800 frames, and gzip shrinks nothing more than 1,032 times.
MOST_FILE_FRAMES, _BEST_COMPRESSION = 5_000_000, 2000


@dataclass(frozen=True)
class Options:
    """What the user says where a format does not. An importer lists those that it reads in its `OPTIONS`."""

    speed_unit: str | None = None
    #: From a role, such as "steer", to a column's name or number.
    columns: Mapping[str, str] | None = None
    #: The recorded steering value of a full turn to the right.
    full_lock: float | None = None

    def speed_factor(self, usual_unit: str) -> tuple[float, str]:
        """What turns a recorded speed into m/s, and a note that says so."""
        unit = self.speed_unit or usual_unit
        remedy = "" if self.speed_unit else " (if not, give --speed-unit)"
        return METRES_PER_SECOND[unit], f"speed is in {unit}{remedy}" + ", and is stored as m/s" * (unit != "m/s")


class FlagNeededError(InputError):
    """Its remedy is a flag of `coach convert`."""


class UnusableError(Exception):
    """A part or a frame cannot be used, and is skipped. The message is a clause that says why."""


class Part(NamedTuple):
    """What is stored whole or not at all, and not again when a conversion resumes."""

    name: str
    #: Adds the frames. It may raise UnusableError.
    write: Callable[[DatasetWriter], None]
    #: How far through the recording this part ends, from 0 to 1.
    progress: float
    #: For a part that is a file of its own, to show whether that has changed since.
    size_bytes: int = 0


@dataclass(frozen=True)
class Recording:
    fields: dict[str, Space]
    parts: Iterable[Part]
    #: What was assumed, as clauses for the user.
    notes: list[str] = field(default_factory=list)
    #: Where its pictures come from, if that is known.
    simulator: str = ""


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
    files: list[Path]
    #: Whether it came out of an archive, whose tables may not point at files outside it.
    unpacked: bool = False

    @classmethod
    def of(cls, source: Path, *, unpacked: bool = False) -> "Tree":
        if not source.is_dir():
            return cls(source.parent, [source])
        files, seen = [], set()
        for folder, folders, names in os.walk(source, followlinks=True, onerror=_unreadable):
            repeated = (real := os.path.realpath(folder)) in seen
            seen.add(real)
            folders[:] = [] if repeated else sorted(name for name in folders if not is_clutter(name))
            files += [Path(folder, name) for name in names if not repeated and not is_clutter(name)]
        return cls(source, sorted(files, key=natural_order), unpacked)

    def named(self, pattern: str) -> list[Path]:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [path for path in self.files if matches(path.name)]

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions.")


def check_declared_size(array: Any) -> None:
    """Of an HDF5 array. Such a file may declare any length without holding it, and would be read as zeros."""
    if array.shape and len(array) > MOST_FILE_FRAMES:
        raise UnusableError(f"{array.name} declares {len(array):,} frames, and the limit is {MOST_FILE_FRAMES:,}")
    if array.nbytes > max(_BEST_COMPRESSION * array.id.get_storage_size(), 2**20):
        raise UnusableError(f"{array.name} declares {size_text(array.nbytes)} that the file does not hold")
