"""Reads the HDF5 layout of the CoRL2017 imitation-learning dataset (Codevilla et al., 2018)."""

import contextlib
import re
from collections.abc import Iterator
from typing import IO

import h5py
import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.data.manifest import Split
from coach_ext.data.writer import DatasetWriter

NAME = "CoRL2017 HDF5"
SIMULATOR = "carla08"
SUFFIXES = (".h5", ".hdf5")
ASSUMPTIONS = "speed is in km/h, and is stored as m/s"
FIELDS = {
    driving.CAMERA: driving.corl2017_image_space(),
    driving.MEASUREMENTS: driving.MEASUREMENT_SPACE,
    driving.COMMAND: driving.COMMAND_SPACE,
    driving.ACTION: driving.ACTION_SPACE,
}

_IMAGE_KEYS = ("rgb", "images_center")
_CONTROL_COLUMNS, _SPEED_COLUMN, _COMMAND_COLUMN = slice(0, 3), 10, 24
#: 0 is "goal reached", which the paper's agent treats as following the lane.
_COMMANDS = {0: driving.FOLLOW, 2: driving.FOLLOW, 3: driving.LEFT, 4: driving.RIGHT, 5: driving.STRAIGHT}
_CHUNK_FRAMES = 200


class UnusableFileError(Exception):
    """The file is damaged, or is not in this layout."""


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    # Only around reads: an OSError from writing, such as a full disk, is no fault of the source.
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise UnusableFileError(f"unreadable HDF5: {error}") from None


def _split_of(name: str) -> Split | None:
    match = re.search(r"(?:^|/)Seq(Train|Val)/", name, re.IGNORECASE)
    return None if not match else "train" if match[1].lower() == "train" else "validation"


def _arrays(file: h5py.File) -> tuple[h5py.Dataset, np.ndarray]:
    images, targets = next((file[key] for key in _IMAGE_KEYS if key in file), None), file.get("targets")
    if not isinstance(images, h5py.Dataset) or not isinstance(targets, h5py.Dataset):
        raise UnusableFileError(f"it needs the arrays `rgb` and `targets`, and has {sorted(file)}")
    if images.shape[1:] != FIELDS[driving.CAMERA].shape or images.dtype != np.uint8:
        raise UnusableFileError(f"its images are {images.shape} {images.dtype}, not (n, 88, 200, 3) uint8")
    if targets.ndim != 2 or targets.shape[1] <= _COMMAND_COLUMN or not 0 < len(targets) == len(images):
        raise UnusableFileError(f"its targets are {targets.shape}, where {len(images)} images need ({len(images)}, 28)")
    return images, targets[:, : _COMMAND_COLUMN + 1].astype(np.float32)


def convert_file(name: str, content: IO[bytes], writer: DatasetWriter) -> str | None:
    """Store the usable frames, each unbroken run as an episode. Returns what was left out, if anything."""
    with _reading():
        file = h5py.File(content, "r")
    with file:
        with _reading():
            images, targets = _arrays(file)
        codes = targets[:, _COMMAND_COLUMN]
        known = np.isin(codes, list(_COMMANDS))
        finite = np.isfinite(targets[:, _CONTROL_COLUMNS]).all(axis=1) & np.isfinite(targets[:, _SPEED_COLUMN])
        for start, end in np.flatnonzero(np.diff(known & finite, prepend=False, append=False)).reshape(-1, 2):
            writer.begin_episode(name, _split_of(name))
            for first in range(start, end, _CHUNK_FRAMES):
                rows = slice(first, min(first + _CHUNK_FRAMES, end))
                with _reading():
                    pictures = images[rows]
                writer.append(
                    {
                        driving.CAMERA: pictures,
                        driving.MEASUREMENTS: targets[rows, _SPEED_COLUMN, None] / 3.6,
                        driving.COMMAND: np.array([_COMMANDS[int(code)] for code in codes[rows]]),
                        driving.ACTION: targets[rows, _CONTROL_COLUMNS],
                    }
                )
    causes = [f"unknown command code {code:g}" for code in np.unique(codes[~known])[:3]]
    causes += [] if finite.all() else ["a control or speed that is not a number"]
    return f"{(~(known & finite)).sum()} of {len(codes)} frames left out: {', '.join(causes)}" if causes else None
