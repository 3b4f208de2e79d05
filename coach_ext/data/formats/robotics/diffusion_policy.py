"""Reads Diffusion Policy's replay buffer: a Zarr 2 group with an array per field in data/, and meta/episode_ends."""

import functools
import json
import math
from pathlib import Path
from typing import Any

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

#: Zarr would apply any codec that a file names, and one of them unpickles.
_CODECS = ("blosc", "bz2", "delta", "gzip", "lz4", "lzma", "zlib", "zstd")


def _find(tree: Tree) -> list[Path]:
    ends = (path.parent for path in tree.named(r"\.zarray"))
    return [folder.parents[1] for folder in ends if folder.parts[-2:] == ("meta", "episode_ends")]


def _is_text(folder: Path) -> bool:
    return str(json.loads((folder / ".zarray").read_bytes())["dtype"])[1:2] in ("U", "S")


def _array(folder: Path) -> Any:
    try:
        import zarr
    except ImportError:
        raise missing_extra("zarr", "Zarr's format") from None
    facts = json.loads((folder / ".zarray").read_bytes())
    for codec in filter(None, [facts["compressor"], *(facts.get("filters") or ())]):
        if codec["id"] not in _CODECS:
            raise UnusableError(
                f"{folder.name} has the codec {codec['id']!r:.40}, and only {', '.join(_CODECS)} are read"
            )
    array = zarr.open_array(folder, mode="r", zarr_format=2)
    if array.dtype.kind not in "biuf" or not 0 < array.shape[0] <= MOST_FILE_FRAMES:
        raise UnusableError(f"{folder.name} does not hold numbers for 1 to {MOST_FILE_FRAMES:,} frames")
    if max(math.prod(array.chunks), math.prod(array.shape[1:])) * array.dtype.itemsize > LARGEST_FRAME_BYTES:
        raise UnusableError(f"a chunk or a frame of {folder.name} is larger than {LARGEST_FRAME_BYTES // 2**20} MB")
    return array


def _space(name: str, array: Any) -> Space:
    """PushT's pictures are floats from 0 to 255."""
    is_picture = array.ndim == 4 and array.shape[3] in (1, 3) and array.dtype.kind == "f"
    is_picture = is_picture and (first := array[0]).max() > 1 and np.array_equal(first, first.clip(0, 255).round())
    space = transitions.array_space(array.shape[1:], np.dtype(np.uint8) if is_picture else array.dtype)
    return transitions.OUTCOME_FIELDS[name] if name in transitions.OUTCOME_FIELDS and not space.shape else space


def _episode(name: str, arrays: dict[str, Any], frames: range) -> Trajectory:
    return Trajectory(name, {field: Rows(array, frames) for field, array in arrays.items()})


def _recording(root: Path) -> Recording:
    folders = sorted(path.parent for path in root.glob("data/*/.zarray"))
    notes = left_out_note((folder.name for folder in folders if _is_text(folder)), "texts")
    arrays = {transitions.field_name(folder.name): _array(folder) for folder in folders if not _is_text(folder)}
    ends = _array(root / "meta" / "episode_ends")[:]
    if ACTION not in arrays:
        raise UnusableError("it has no data/action")
    if ends.dtype.kind not in "iu" or ends.ndim != 1 or (np.diff(ends.astype(np.int64), prepend=0) < 0).any():
        raise UnusableError("its episode_ends are not rising whole numbers")
    state = next((name for name in (transitions.OBSERVATION, "state", "obs") if name in arrays), None)
    for name, array in arrays.items():
        if array.shape[0] != ends[-1]:
            raise UnusableError(f"{name} has {array.shape[0]:,} frames, and the episodes end at {ends[-1]:,}")
        # Zarr reads an absent chunk as zeros, and may leave out one that is all zeros.
        if absent := array.nchunks - array.nchunks_initialized:
            if name in (ACTION, state):
                raise UnusableError(f"{absent:,} of the chunks of {name} are absent")
            notes.append(f"{absent:,} absent chunks of {name} are read as its fill value")
    if state and state != transitions.OBSERVATION:
        arrays = {transitions.OBSERVATION: arrays.pop(state)} | arrays
        notes.append(f"{state} is the {transitions.OBSERVATION}")
    episodes = {
        f"episode {number}": range(*pair) for number, pair in enumerate(zip([0, *ends[:-1]], ends, strict=True))
    }
    parts = [
        Part(name, functools.partial(write_trajectory, _episode(name, arrays, frames)), frames.stop / ends[-1].item())
        for name, frames in episodes.items()
    ]
    return Recording({name: _space(name, array) for name, array in arrays.items()}, parts, notes)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    with reading_library():
        return _recording(only_one(tree, paths, "Zarr recordings"))


IMPORTER = Importer("Diffusion Policy's Zarr", _find, _read, inputs=all_below)
