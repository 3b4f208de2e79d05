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
from typing import IO, NamedTuple

import h5py
import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.spaces import Batch
from coach_ext.data.checksums import checksum_of
from coach_ext.data.formats.common import archives, hdf5
from coach_ext.data.formats.common.file_kinds import other_content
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
# The columns of the array `targets` that are kept.
_CONTROL_COLUMNS = slice(0, 3)
_SPEED_COLUMN = 10
_COMMAND_COLUMN = 24
#: The names of a README or a licence beside the data.
_NOTE_NAME = r"[^.]*|.*\.(txt|md|pdf)"
_CHUNK_FRAMES = 200
_SNIFFED_FILES = 5
_MOST_LISTED_CODES = 3
#: The dataset's files have 10 MB.
_LARGEST_FILE_BYTES = 2**28


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Turn what h5py raises for a damaged file into UnusableError.

    Put this only around reads: an OSError from writing, such as a full disk, is no fault of the source.
    """
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        raise UnusableError(f"unreadable HDF5: {error}") from None


def _split_of(name: str) -> Split | None:
    """Return the split that a file belongs to by its folder, SeqTrain or SeqVal, or None if it is in neither."""
    match = re.search(r"(?:^|/)Seq(Train|Val)/", name, re.IGNORECASE)
    if not match:
        return None
    return "train" if match[1].lower() == "train" else "validation"


def _arrays(file: h5py.File) -> tuple[h5py.Dataset, np.ndarray]:
    """Return a file's pictures, which stay on disk, and its targets up to the command's column.

    Raise UnusableError if the file has another layout.
    """
    images = next((file[key] for key in _IMAGE_KEYS if key in file), None)
    targets = file.get("targets")
    if not isinstance(images, h5py.Dataset) or not isinstance(targets, h5py.Dataset):
        raise UnusableError(f"it needs the arrays `rgb` and `targets`, and has {sorted(file)}")
    if images.shape[1:] != FIELDS[driving.CAMERA].shape or images.dtype != np.uint8:
        raise UnusableError(f"its images are {images.shape} {images.dtype}, not (n, 88, 200, 3) uint8")
    has_columns = targets.ndim == 2 and targets.shape[1] > _COMMAND_COLUMN
    if not has_columns or len(targets) == 0 or len(targets) != len(images):
        raise UnusableError(f"its targets are {targets.shape}, where {len(images)} images need ({len(images)}, 28)")
    hdf5.check_declared_size(images)
    hdf5.check_declared_size(targets)
    return images, targets[:, : _COMMAND_COLUMN + 1].astype(np.float32)


def _runs(is_usable: np.ndarray) -> np.ndarray:
    """Return the start and the end of each unbroken run of usable frames, in an array of shape (runs, 2)."""
    changes = np.diff(is_usable, prepend=False, append=False)
    return np.flatnonzero(changes).reshape(-1, 2)


def _batch(pictures: np.ndarray, targets: np.ndarray, speed_factor: float) -> Batch:
    commands = [driving.CARLA_COMMANDS[int(code)] for code in targets[:, _COMMAND_COLUMN]]
    return {
        driving.CAMERA: pictures,
        driving.MEASUREMENTS: targets[:, _SPEED_COLUMN, None] * speed_factor,
        driving.COMMAND: np.array(commands),
        driving.ACTION: targets[:, _CONTROL_COLUMNS],
    }


def convert_file(name: str, content: IO[bytes], sink: FrameSink, speed_factor: float) -> None:
    """Store the usable frames, each unbroken run as an episode, and report the others as skipped."""
    cause = other_content(content, ["HDF5"])
    if cause:
        raise UnusableError(cause)
    with _reading():
        file = h5py.File(content, "r")
    with file:
        with _reading():
            images, targets = _arrays(file)
        codes = targets[:, _COMMAND_COLUMN]
        has_known_code = np.isin(codes, list(driving.CARLA_COMMANDS))
        is_finite = np.isfinite(targets[:, _CONTROL_COLUMNS]).all(axis=1) & np.isfinite(targets[:, _SPEED_COLUMN])
        is_usable = has_known_code & is_finite
        for start, end in _runs(is_usable):
            sink.begin_episode(name, _split_of(name))
            for first in range(start, end, _CHUNK_FRAMES):
                rows = slice(first, min(first + _CHUNK_FRAMES, end))
                with _reading():
                    pictures = images[rows]
                sink.append(_batch(pictures, targets[rows], speed_factor))
    if is_usable.all():
        return
    unknown_codes = np.unique(codes[~has_known_code])
    causes = [f"unknown command code {code:g}" for code in unknown_codes[:_MOST_LISTED_CODES]]
    if not is_finite.all():
        causes.append("a control or speed that is not a number")
    count = int((~is_usable).sum())
    sink.skip(name, f"{count} of {len(codes)} frames left out: {', '.join(causes)}", frames=count)


class _File(NamedTuple):
    """One HDF5 file, on disk or in an archive."""

    name: str
    size_bytes: int
    #: The share of the recording that ends with it.
    progress: float
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    def checksum(self) -> int:
        with self.open() as content:
            size_bytes = content.seek(0, io.SEEK_END)
            content.seek(0)
            return checksum_of(content, size_bytes)


@dataclass(frozen=True)
class _Parts:
    """A part for each file. They can be gone through twice, since a conversion first checks what it has stored."""

    files: Callable[[], Iterable[_File]]
    speed_factor: float

    def __iter__(self) -> Iterator[Part]:
        for file in self.files():
            yield Part(file.name, functools.partial(self._write, file), file.progress, file.size_bytes, file.checksum)

    def _write(self, file: _File, sink: FrameSink) -> None:
        with file.open() as content:
            convert_file(file.name, content, sink, self.speed_factor)


def _recording(files: Callable[[], Iterable[_File]], options: Options) -> Recording:
    speed_factor, speed_note = options.speed_factor("km/h")
    notes = [speed_note, "of the targets, only the controls, the speed and the command are kept"]
    return Recording(FIELDS, _Parts(files, speed_factor), notes, simulator="carla08")


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise UnusableError(f"cannot be opened: {error.strerror}") from None


def _has_layout(source: Path | IO[bytes]) -> bool:
    """Return whether an HDF5 file can be read, and has the array `targets` that marks this format."""
    names = hdf5.top_names(source)
    return names is not None and "targets" in names


def _find(tree: Tree) -> list[Path]:
    """Return all HDF5 files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(hdf5.FILE_NAME)
    return paths if any(map(_has_layout, paths)) else []


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    def files() -> Iterator[_File]:
        for number, path in enumerate(paths, 1):
            size_bytes = path.stat().st_size if path.exists() else 0
            yield _File(tree.name_of(path), size_bytes, number / len(paths), functools.partial(_opened, path))

    return _recording(files, options)


def _is_named(member: archives.Member, pattern: str) -> bool:
    """Return whether a member's name, without its folders, matches a regular expression."""
    file_name = member.name.rpartition("/")[2]
    return bool(re.fullmatch(pattern, file_name, re.IGNORECASE))


def fills_archive(path: Path) -> bool:
    """Return whether an archive holds this format: its first files, notes apart, are HDF5, and one has the layout."""
    has_layout = False
    with contextlib.suppress(archives.DamagedArchiveError):
        files = (member for member in archives.members(path) if not _is_named(member, _NOTE_NAME))
        for member in itertools.islice(files, _SNIFFED_FILES):
            if not _is_named(member, hdf5.FILE_NAME):
                return False
            if member.open and not has_layout and member.size_bytes < _LARGEST_FILE_BYTES:
                with member.spooled() as content:
                    has_layout = _has_layout(content)
    return has_layout


def _archived_files(path: Path) -> Iterator[_File]:
    """Yield the archive's HDF5 files. Each is unpacked first, since only that shows where in the archive it ends."""
    for member in archives.members(path):
        if member.open and _is_named(member, hdf5.FILE_NAME):
            with member.spooled() as content:
                yield _File(member.name, member.size_bytes, member.progress(), functools.partial(_rewound, content))


@contextlib.contextmanager
def _rewound(content: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield an open file from its start, and leave it open."""
    content.seek(0)
    yield content


def read_archive(path: Path, options: Options) -> Recording:
    """Return an archive's recording. It is read one file at a time, since the public dataset unpacks to 39 GB."""
    return _recording(functools.partial(_archived_files, path), options)


IMPORTER = Importer(CORL2017_FORMAT, _find, _read, options={"speed_unit"})
