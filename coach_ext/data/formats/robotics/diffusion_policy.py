"""Reads Diffusion Policy's replay buffer: a Zarr 2 group with an array per field in data/, and meta/episode_ends."""

import functools
import itertools
import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError, missing_extra
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Space
from coach_ext.data import transitions
from coach_ext.data.formats.common import array_roles
from coach_ext.data.formats.common.recording import (
    MOST_FILE_FRAMES,
    NUMBER_KINDS,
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
from coach_ext.data.formats.common.shared_fields import names_of
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, write_trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.transitions import OBSERVATION, OUTCOME_FIELDS

if TYPE_CHECKING:
    import zarr

#: Zarr would apply any codec that a file names, and one of them unpickles.
_CODECS = ("blosc", "bz2", "delta", "gzip", "lz4", "lzma", "zlib", "zstd")
#: The first array with one of these names is the observation.
_STATE_NAMES = (OBSERVATION, "state", "obs")
#: Beside the state, a policy sees the pictures that have Diffusion Policy's own names.
_CAMERA_NAME = re.compile(r"img|image|camera_?[0-9]+")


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
    if array.dtype.kind not in NUMBER_KINDS or not 0 < array.shape[0] <= MOST_FILE_FRAMES:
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


def _check_lengths(
    arrays: Mapping[str, "zarr.Array"], frames: int, needed: Collection[str | None], notes: list[str]
) -> None:
    """Raise UnusableError unless each array has so many frames, and the `needed` ones have all their chunks.

    The absent chunks of any other array get a note.
    """
    for name, array in arrays.items():
        if array.shape[0] != frames:
            raise UnusableError(f"{name} has {array.shape[0]:,} frames, and the episodes end at {frames:,}")
        # Zarr reads an absent chunk as zeros, and may leave out one that is all zeros.
        absent = array.nchunks - array.nchunks_initialized
        if absent and name in needed:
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


def _inputs(names: Collection[str], columns: Mapping[str, str], doubts: list[array_roles.Doubt]) -> list[str]:
    """Return the arrays that a policy sees, of those that have no other role. If that is in doubt, add the doubt."""
    named = names_of(columns, OBSERVATION)
    if named:
        return [transitions.field_name(name) for name in named]
    states = [name for name in _STATE_NAMES if name in names]
    if states:
        return [states[0], *filter(_CAMERA_NAME.fullmatch, names)]
    only = array_roles.certain_input(list(names))
    if not only:
        doubts.append(array_roles.inputs_doubt(list(names), list(names)))
    return [only] if only else []


def _sources(root: Path, names: Collection[str], columns: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the name of each field's array, and the fields that are labels. Raises FlagNeededError if in doubt."""
    doubts = []
    sources = {}
    for role in (ACTION, *OUTCOME_FIELDS):
        usual = [name for name in names if array_roles.usual_role(name) == role]
        if role in columns:
            sources[role] = transitions.field_name(columns[role])
        elif usual:
            sources[role] = role if role in usual else usual[0]
    if ACTION not in sources:
        doubts.append(array_roles.action_doubt(root, names))
        sources[ACTION] = doubts[0].answer
    free = [name for name in names if name not in sources.values() and name not in sources]
    inputs = _inputs(free, columns, doubts)
    if doubts:
        raise array_roles.question_about(root, doubts, columns)
    for name in (*inputs, *sources.values()):
        if name not in names:
            raise InputError(f"--columns: {root} has no array {name}. Choose among {', '.join(names)}.")

    state = next((name for name in _STATE_NAMES if name in inputs), None)
    observations = {OBSERVATION if name == state else name: name for name in inputs}
    labels = [name for name in free if name not in inputs and name not in observations]
    return observations | sources | {name: name for name in labels}, labels


def _recording(root: Path, columns: Mapping[str, str]) -> Recording:
    folders = sorted(path.parent for path in root.glob("data/*/.zarray"))
    texts = [folder for folder in folders if _is_text(folder)]
    notes = left_out_note([folder.name for folder in texts], "texts")
    by_name = {transitions.field_name(folder.name): _open_array(folder) for folder in folders if folder not in texts}
    ends = np.asarray(_open_array(root / "meta" / "episode_ends")[:])
    if ends.dtype.kind not in "iu" or ends.ndim != 1 or (np.diff(ends.astype(np.int64), prepend=0) < 0).any():
        raise UnusableError("its episode_ends are not rising whole numbers")

    sources, labels = _sources(root, by_name, columns)
    state = sources.get(OBSERVATION)
    _check_lengths(by_name, int(ends[-1]), (sources[ACTION], state), notes)
    if state and state != OBSERVATION:
        notes.append(f"{state} is the {OBSERVATION}")
    if labels:
        notes.append(f"no policy sees {', '.join(labels)}, unless --columns names them as observations")
    arrays = {field: by_name[name] for field, name in sources.items()}
    fields = {name: _space(name, array) for name, array in arrays.items()}
    return Recording(fields, _parts(arrays, ends.tolist()), notes, labels=labels)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    columns = options.columns or {}
    array_roles.check_roles(columns, (OBSERVATION, ACTION, *OUTCOME_FIELDS))
    with reading_library():
        return _recording(only_one(tree, paths, "Zarr recordings"), columns)


IMPORTER = Importer("Diffusion Policy's Zarr", _find, _read, options={"columns"}, inputs=all_below, revision=2)
