"""Reads RLlib's Parquet output, in which a row is one step, or by default a packed piece of an episode."""

import base64
import io
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import missing_extra
from coach_ext.core.spaces import Batch
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.common.recording import (
    NUMBER_KINDS,
    Importer,
    Options,
    Recording,
    UnusableError,
    reading_library,
)
from coach_ext.data.formats.common.trajectories import Trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.rl.rllib import DRAWN, Bounds, Piece, as_numbers, pieces_of, rllib_recording
from coach_ext.data.transitions import REWARD, TERMINATED, flattened

if TYPE_CHECKING:
    import pyarrow

#: The only column of a file whose rows are pieces of episodes, packed with msgpack.
_PACKED = "item"
_STEP_COLUMNS = ("eps_id", "obs", "actions", "rewards", "terminateds", "truncateds", "dones", "agent_index", DRAWN)
_STEPS_AT_ONCE = 256
_LARGEST_BOUND_BYTES = 2**24
#: The ids that RLlib makes itself have so many digits, and never recur. Shorter ones may name several episodes.
_UNIQUE_ID_LENGTH = 32


class _PackedBuffer(TypedDict):
    """The observations, actions or rewards of a packed piece."""

    data: Sequence[object]
    #: It begins with so many steps that an earlier piece had too.
    lookback: int


def _is_rllib_file(path: Path) -> bool:
    names = parquet.column_names(path)
    return names == [_PACKED] or ("obs" in names and "actions" in names)


def _find(tree: Tree) -> list[Path]:
    """Return all Parquet files if one is RLlib's, so that the damaged ones are counted."""
    paths = tree.named(parquet.FILE_NAME)
    return paths if any(_is_rllib_file(path) for path in paths) else []


def _stacked(key: str, steps: Sequence[object]) -> Batch:
    """Return an array for each field, from each step's value, which may be a dict. Text beside numbers is left out."""
    leaves_by_step = [flattened(_with_tuple_restored(step)) for step in steps]
    first_leaves = leaves_by_step[0]
    # Text by itself is a packed array.
    names = [name for name, value in first_leaves.items() if len(first_leaves) == 1 or not isinstance(value, str)]
    return {name: np.stack([as_numbers(key, leaves[name]) for leaves in leaves_by_step]) for name in names}


def _with_tuple_restored(value: object) -> object:
    """Return a list that holds arrays as a tuple, which msgpack has no type for, and any other value as it is."""
    if isinstance(value, list) and any(isinstance(member, np.ndarray) for member in value):
        return tuple(value)
    return value


def _step_column(batch: "pyarrow.RecordBatch", name: str) -> object:
    """Return a column of a file with one step a row, as `pieces_of` takes it."""
    values = batch.column(name)
    types = parquet.arrow().types
    if name in ("eps_id", DRAWN):
        return values.to_pylist()
    if types.is_struct(values.type):
        return _stacked(name, values.to_pylist())
    if types.is_string(values.type) or types.is_large_string(values.type):
        (array,) = _stacked(name, values.to_pylist()).values()
        return array
    return parquet.numbers(batch, name)


def _array_or_dict(packed: dict[object, Any]) -> object:
    """Return the array that msgpack-numpy wrote as this dict, or any other dict as it is.

    An array of other things than numbers gives None, since it would be a pickle.
    """
    if b"nd" not in packed:
        return packed
    if packed.get(b"kind"):
        return None
    dtype = np.dtype(packed[b"type"])
    if dtype.kind not in NUMBER_KINDS:
        return None
    return np.frombuffer(packed[b"data"], dtype).reshape(packed.get(b"shape", ()))


def _bound(text: str) -> np.ndarray:
    """Return one side of a Box, which RLlib saves as a .npy file, compresses, and writes as Base64."""
    content = zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_BOUND_BYTES)
    return np.load(io.BytesIO(content), allow_pickle=False)


def _bounds(space: Mapping[str, str] | None) -> Bounds | None:
    """Return the bounds of a packed action space, if it is a Box whose bounds are finite."""
    if not space or space.get("space") != "box":
        return None
    low = _bound(space["low"])
    high = _bound(space["high"])
    if not np.isfinite([low, high]).all():
        return None
    return Bounds(np.atleast_1d(low), np.atleast_1d(high))


def _new_steps(buffer: _PackedBuffer) -> Sequence[object]:
    return buffer["data"][buffer["lookback"] :]


def _unpacked(where: str, content: bytes) -> list[Piece]:
    """Return the one piece that a packed row holds, or none if it has no step."""
    try:
        import msgpack
    except ImportError:
        raise missing_extra("parquet", "RLlib's Parquet format") from None
    state = msgpack.unpackb(content, object_hook=_array_or_dict, strict_map_key=False)
    observations = _new_steps(state["observations"])
    actions = _new_steps(state["actions"])
    rewards = _new_steps(state["rewards"])
    if not len(actions):
        return []

    terminated = np.zeros(len(actions), bool)
    terminated[-1] = bool(state["is_terminated"])
    columns = _stacked("observations", list(observations[:-1]))  # The last one has no action.
    columns[ACTION] = as_numbers("actions", actions)
    columns[REWARD] = as_numbers("rewards", rewards)
    columns[TERMINATED] = terminated
    piece = Piece(
        where=where,
        ends=bool(state["is_terminated"] or state["is_truncated"]),
        is_drawn=DRAWN in (state["extra_model_outputs"] or ()),
        episode=f"episode {state['id_']}",
        columns=columns,
        bounds=_bounds(state["_action_space"]),
    )
    return [piece]


def _pieces_of_batch(where: str, batch: "pyarrow.RecordBatch") -> list[Piece]:
    """Return the pieces in one packed row, or in some rows of steps."""
    with reading_library():
        if _PACKED in batch.column_names:
            return _unpacked(where, batch.column(_PACKED)[0].as_py())
        return pieces_of(where, {name: _step_column(batch, name) for name in batch.column_names})


def _pieces(tree: Tree, paths: list[Path]) -> Iterator[Piece | Trajectory]:
    """Yield the pieces in all files, and a flawed trajectory for the rest of a file that cannot be read."""
    for path in paths:
        name = tree.name_of(path)
        row = 0
        try:
            rows_at_once = 1 if parquet.column_names(path) == [_PACKED] else _STEPS_AT_ONCE
            for batch in parquet.batches(path, (_PACKED, *_STEP_COLUMNS), rows_at_once):
                yield from _pieces_of_batch(f"{name}, row {row}", batch)
                row += len(batch)
        except UnusableError as error:
            where = f"{name}, from row {row}" if row else name
            yield Trajectory(where, {}, flaw=str(error))


@dataclass
class _Progress:
    """How far an episode has been read, which may be written several times over."""

    first_step_hash: int
    #: The folder of the file that last began it.
    folder: Path
    #: The steps that have been passed on.
    steps_taken: int = 0
    #: The steps that have been read since it last began.
    steps_read: int = 0


def _without_repeats(pieces: Iterable[Piece | Trajectory]) -> Iterator[Piece | Trajectory]:
    """Yield the pieces without the steps that earlier ones had.

    Unless its files have a fixed length, RLlib writes all earlier steps again at each call of its sampler.
    """
    episodes: dict[str, _Progress] = {}
    for piece in pieces:
        if isinstance(piece, Trajectory) or len(piece.episode.removeprefix("episode ")) < _UNIQUE_ID_LENGTH:
            yield piece
            continue
        first_step_hash = hash(tuple(values[0].tobytes() for values in piece.columns.values()))
        file, _, _ = piece.where.partition(", row")
        folder = Path(file).parent
        progress = episodes.setdefault(piece.episode, _Progress(first_step_hash, folder))
        begins_again = first_step_hash == progress.first_step_hash and folder != progress.folder
        if begins_again:
            progress.folder = folder
            progress.steps_read = 0
        repeated = progress.steps_taken - progress.steps_read
        progress.steps_read += len(piece.columns[ACTION])
        if progress.steps_read > progress.steps_taken:
            progress.steps_taken = progress.steps_read
            yield piece._replace(columns={name: values[repeated:] for name, values in piece.columns.items()})


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    source = paths[0] if len(paths) == 1 else tree.root
    return rllib_recording(lambda: _without_repeats(_pieces(tree, paths)), source, options)


IMPORTER = Importer("RLlib Parquet", _find, _read, options={"action_range", "columns"}, revision=2)
