"""Reads the HDF5 layout of the CoRL2017 imitation-learning dataset (Codevilla et al., 2018)."""

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.data.checksums import checksum_of
from coach_ext.data.formats.common import archives, hdf5
from coach_ext.data.formats.common.recording import FrameSink, Importer, Options, Part, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import CORL2017_FORMAT, Split

FIELDS = {
    driving.CAMERA: driving.corl2017_image_space(),
    driving.MEASUREMENTS: driving.MEASUREMENT_SPACE,
    driving.COMMAND: driving.COMMAND_SPACE,
    driving.ACTION: driving.ACTION_SPACE,
}

_IMAGE_KEYS = ("rgb", "images_center")
_CONTROL_COLUMNS, _SPEED_COLUMN, _COMMAND_COLUMN = slice(0, 3), 10, 24
_NOTE_NAME = r"[^.]*|.*\.(txt|md|pdf)"
_CHUNK_FRAMES, _SNIFFED_FILES = 200, 5
#: The dataset's files have 10 MB.
_LARGEST_FILE_BYTES = 2**28


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    # Only around reads: an OSError from writing, such as a full disk, is no fault of the source.
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        raise UnusableError(f"unreadable HDF5: {error}") from None


def _split_of(name: str) -> Split | None:
    match = re.search(r"(?:^|/)Seq(Train|Val)/", name, re.IGNORECASE)
    return None if not match else "train" if match[1].lower() == "train" else "validation"


def _arrays(file: h5py.File) -> tuple[h5py.Dataset, np.ndarray]:
    images, targets = next((file[key] for key in _IMAGE_KEYS if key in file), None), file.get("targets")
    if not isinstance(images, h5py.Dataset) or not isinstance(targets, h5py.Dataset):
        raise UnusableError(f"it needs the arrays `rgb` and `targets`, and has {sorted(file)}")
    if images.shape[1:] != FIELDS[driving.CAMERA].shape or images.dtype != np.uint8:
        raise UnusableError(f"its images are {images.shape} {images.dtype}, not (n, 88, 200, 3) uint8")
    if targets.ndim != 2 or targets.shape[1] <= _COMMAND_COLUMN or not 0 < len(targets) == len(images):
        raise UnusableError(f"its targets are {targets.shape}, where {len(images)} images need ({len(images)}, 28)")
    hdf5.check_declared_size(images)
    hdf5.check_declared_size(targets)
    return images, targets[:, : _COMMAND_COLUMN + 1].astype(np.float32)


def convert_file(name: str, content: IO[bytes], sink: FrameSink, speed_factor: float) -> None:
    """Store the usable frames, each unbroken run as an episode, and report the others as skipped."""
    with _reading():
        file = h5py.File(content, "r")
    with file:
        with _reading():
            images, targets = _arrays(file)
        codes = targets[:, _COMMAND_COLUMN]
        known = np.isin(codes, list(driving.CARLA_COMMANDS))
        finite = np.isfinite(targets[:, _CONTROL_COLUMNS]).all(axis=1) & np.isfinite(targets[:, _SPEED_COLUMN])
        for start, end in np.flatnonzero(np.diff(known & finite, prepend=False, append=False)).reshape(-1, 2):
            sink.begin_episode(name, _split_of(name))
            for first in range(start, end, _CHUNK_FRAMES):
                rows = slice(first, min(first + _CHUNK_FRAMES, end))
                with _reading():
                    pictures = images[rows]
                sink.append(
                    {
                        driving.CAMERA: pictures,
                        driving.MEASUREMENTS: targets[rows, _SPEED_COLUMN, None] * speed_factor,
                        driving.COMMAND: np.array([driving.CARLA_COMMANDS[int(code)] for code in codes[rows]]),
                        driving.ACTION: targets[rows, _CONTROL_COLUMNS],
                    }
                )
    causes = [f"unknown command code {code:g}" for code in np.unique(codes[~known])[:3]]
    causes += [] if finite.all() else ["a control or speed that is not a number"]
    if causes:
        count = int((~(known & finite)).sum())
        sink.skip(name, f"{count} of {len(codes)} frames left out: {', '.join(causes)}", frames=count)


_Opener = Callable[[], AbstractContextManager[IO[bytes]]]
#: Its name, its size in bytes, the share of the recording that ends with it, and what opens it.
_File = tuple[str, int, float, _Opener]


@dataclass(frozen=True)
class _Parts:
    """A part for each file. They can be gone through twice, since a conversion first checks what it has stored."""

    files: Callable[[], Iterable[_File]]
    speed_factor: float

    def __iter__(self) -> Iterator[Part]:
        for name, size_bytes, progress, opener in self.files():
            write = functools.partial(self._write, name, opener)
            yield Part(name, write, progress, size_bytes, functools.partial(_checksum, opener))

    def _write(self, name: str, opener: _Opener, sink: FrameSink) -> None:
        with opener() as content:
            convert_file(name, content, sink, self.speed_factor)


def _checksum(opener: _Opener) -> int:
    with opener() as content:
        size_bytes = content.seek(0, io.SEEK_END)
        content.seek(0)
        return checksum_of(content, size_bytes)


def _recording(files: Callable[[], Iterable[_File]], options: Options) -> Recording:
    factor, note = options.speed_factor("km/h")
    notes = [note, "of the targets, only the controls, the speed and the command are kept"]
    return Recording(FIELDS, _Parts(files, factor), notes, "carla08")


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise UnusableError(f"cannot be opened: {error.strerror}") from None


def _is_its_layout(names: set[str] | None) -> bool:
    return bool(names and "targets" in names)


def _find(tree: Tree) -> list[Path]:
    """All HDF5 files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(hdf5.FILE_NAME)
    return paths if any(_is_its_layout(hdf5.top_names(path)) for path in paths) else []


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    def files() -> Iterator[_File]:
        for number, path in enumerate(paths, 1):
            size_bytes = path.stat().st_size if path.exists() else 0
            yield tree.name_of(path), size_bytes, number / len(paths), functools.partial(_opened, path)

    return _recording(files, options)


def _is_named(member: archives.Member, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, member.name.rpartition("/")[2], re.IGNORECASE))


def fills_archive(path: Path) -> bool:
    """Whether its first files, notes apart, are all HDF5, and one has the layout."""
    has_layout = False
    with contextlib.suppress(archives.DamagedArchiveError):
        files = (member for member in archives.members(path) if not _is_named(member, _NOTE_NAME))
        for member in itertools.islice(files, _SNIFFED_FILES):
            if not _is_named(member, hdf5.FILE_NAME):
                return False
            if member.open and not has_layout and member.size_bytes < _LARGEST_FILE_BYTES:
                with member.spooled() as content:
                    has_layout = _is_its_layout(hdf5.top_names(content))
    return has_layout


def _archived_files(path: Path) -> Iterator[_File]:
    """Yield the archive's HDF5 files. Each is unpacked first, since only that shows where in the archive it ends."""
    for member in archives.members(path):
        if member.open and _is_named(member, hdf5.FILE_NAME):
            with member.spooled() as content:
                yield member.name, member.size_bytes, member.progress(), functools.partial(_rewound, content)


@contextlib.contextmanager
def _rewound(content: IO[bytes]) -> Iterator[IO[bytes]]:
    content.seek(0)
    yield content


def read_archive(path: Path, options: Options) -> Recording:
    """Read one file at a time, since the public dataset unpacks to 39 GB."""
    return _recording(functools.partial(_archived_files, path), options)


IMPORTER = Importer(CORL2017_FORMAT, _find, _read, {"speed_unit"})
