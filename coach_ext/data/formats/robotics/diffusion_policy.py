"""Reads Diffusion Policy's replay buffer: a Zarr 2 group with an array per field in data/, and meta/episode_ends."""

import functools
import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import missing_extra
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Space
from coach_ext.data import transitions
from coach_ext.data.formats.common.recording import (
    MOST_FILE_FRAMES,
    Importer,
    Options,
    Part,
    Recording,
    UnusableError,
    all_below,
    left_out_note,
    only_one,
    reading_library,
)
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, write_trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.transitions import OBSERVATION

if TYPE_CHECKING:
    import zarr

#: Zarr would apply any codec that a file names, and one of them unpickles.
_CODECS = ("blosc", "bz2", "delta", "gzip", "lz4", "lzma", "zlib", "zstd")
#: The first array with one of these names is the observation.
_STATE_NAMES = (OBSERVATION, "state", "obs")


def _find(tree: Tree) -> list[Path]:
    """Return the folders that have the array meta/episode_ends."""
    array_folders = (path.parent for path in tree.named(r"\.zarray"))
    return [folder.parents[1] for folder in array_folders if folder.parts[-2:] == ("meta", "episode_ends")]


def _is_text(folder: Path) -> bool:
    """Say whether the array in a folder holds text. Its type is written as in "<U8", with the byte order first."""
    dtype = str(json.loads((folder / ".zarray").read_bytes())["dtype"])
    return dtype[1:2] in ("U", "S")


def _open_array(folder: Path) -> "zarr.Array":
    """Open the array in a folder. Raises UnusableError unless it holds numbers, and is safe to read."""
    try:
        import zarr
    except ImportError:
        raise missing_extra("zarr", "Zarr's format") from None
    metadata = json.loads((folder / ".zarray").read_bytes())
    codecs = [metadata["compressor"], *(metadata.get("filters") or ())]
    for codec in codecs:
        if codec and codec["id"] not in _CODECS:
            raise UnusableError(
                f"{folder.name} has the codec {codec['id']!r:.40}, and only {', '.join(_CODECS)} are read"
            )
    array = zarr.open_array(folder, mode="r", zarr_format=2)
    if array.dtype.kind not in "biuf" or not 0 < array.shape[0] <= MOST_FILE_FRAMES:
        raise UnusableError(f"{folder.name} does not hold numbers for 1 to {MOST_FILE_FRAMES:,} frames")
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    frame_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    if max(chunk_bytes, frame_bytes) > LARGEST_FRAME_BYTES:
        raise UnusableError(f"a chunk or a frame of {folder.name} is larger than {LARGEST_FRAME_BYTES // 2**20} MB")
    return array


def _holds_float_pictures(array: "zarr.Array") -> bool:
    """Say whether it holds pictures as floats with whole values from 0 to 255, as PushT does, by its first frame."""
    if array.ndim != 4 or array.shape[3] not in (1, 3) or array.dtype.kind != "f":
        return False
    first = np.asarray(array[0])
    return bool(first.max() > 1) and np.array_equal(first, first.clip(0, 255).round())


def _space(name: str, array: "zarr.Array") -> Space:
    dtype = np.dtype(np.uint8) if _holds_float_pictures(array) else array.dtype
    space = transitions.array_space(array.shape[1:], dtype)
    if name in transitions.OUTCOME_FIELDS and not space.shape:
        return transitions.OUTCOME_FIELDS[name]
    return space


def _check_lengths(arrays: Mapping[str, "zarr.Array"], frames: int, state: str | None, notes: list[str]) -> None:
    """Raise UnusableError unless each array has so many frames, and the action and the state have all their chunks.

    The absent chunks of any other array get a note.
    """
    for name, array in arrays.items():
        if array.shape[0] != frames:
            raise UnusableError(f"{name} has {array.shape[0]:,} frames, and the episodes end at {frames:,}")
        # Zarr reads an absent chunk as zeros, and may leave out one that is all zeros.
        absent = array.nchunks - array.nchunks_initialized
        if absent and name in (ACTION, state):
            raise UnusableError(f"{absent:,} of the chunks of {name} are absent")
        if absent:
            notes.append(f"{absent:,} absent chunks of {name} are read as its fill value")


def _parts(arrays: Mapping[str, "zarr.Array"], ends: list[int]) -> list[Part]:
    """Return one part for each episode."""
    parts = []
    for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        name = f"episode {number}"
        columns = {field: Rows(array, range(start, end)) for field, array in arrays.items()}
        write = functools.partial(write_trajectory, Trajectory(name, columns))
        parts.append(Part(name, write, progress=end / ends[-1]))
    return parts


def _recording(root: Path) -> Recording:
    folders = sorted(path.parent for path in root.glob("data/*/.zarray"))
    texts = [folder for folder in folders if _is_text(folder)]
    notes = left_out_note([folder.name for folder in texts], "texts")
    arrays = {transitions.field_name(folder.name): _open_array(folder) for folder in folders if folder not in texts}
    ends = np.asarray(_open_array(root / "meta" / "episode_ends")[:])
    if ACTION not in arrays:
        raise UnusableError("it has no data/action")
    if ends.dtype.kind not in "iu" or ends.ndim != 1 or (np.diff(ends.astype(np.int64), prepend=0) < 0).any():
        raise UnusableError("its episode_ends are not rising whole numbers")

    state = next((name for name in _STATE_NAMES if name in arrays), None)
    _check_lengths(arrays, int(ends[-1]), state, notes)
    if state and state != OBSERVATION:
        observations = arrays.pop(state)
        arrays = {OBSERVATION: observations, **arrays}
        notes.append(f"{state} is the {OBSERVATION}")
    fields = {name: _space(name, array) for name, array in arrays.items()}
    return Recording(fields, _parts(arrays, ends.tolist()), notes)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    with reading_library():
        return _recording(only_one(tree, paths, "Zarr recordings"))


IMPORTER = Importer("Diffusion Policy's Zarr", _find, _read, inputs=all_below)
