"""Reads RLlib's Parquet output, in which a row is one step, or by default a packed piece of an episode."""

import base64
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import missing_extra
from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, reading_library
from coach_ext.data.formats.common.trajectories import Trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.rl.rllib import DRAWN, Bounds, Piece, as_numbers, pieces_of, rllib_recording
from coach_ext.data.transitions import REWARD, TERMINATED, flattened

_PACKED = "item"
_STEP_COLUMNS = ("eps_id", "obs", "actions", "rewards", "terminateds", "truncateds", "dones", "agent_index", DRAWN)


def _find(tree: Tree) -> list[Path]:
    """All Parquet files if one is RLlib's, so that the damaged ones are counted."""
    paths = tree.named(parquet.FILE_NAME)
    columns = map(parquet.column_names, paths)
    return paths if any(names == [_PACKED] or {"obs", "actions"} <= set(names) for names in columns) else []


def _stacked(key: str, steps: list[Any]) -> dict[str, np.ndarray]:
    """By field, from each step's value, which may be a dict. Text beside numbers is left out."""
    leaves = [flattened(tuple(step) if _is_tuple(step) else step) for step in steps]
    names = [name for name, value in leaves[0].items() if len(leaves[0]) == 1 or not isinstance(value, str)]
    return {name: np.stack([as_numbers(key, step[name]) for step in leaves]) for name in names}


def _is_tuple(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, np.ndarray) for item in value)


def _column(batch: Any, name: str) -> Any:
    values, types = batch.column(name), parquet.arrow().types
    if name in ("eps_id", DRAWN):
        return values.to_pylist()
    if types.is_string(values.type) or types.is_large_string(values.type) or types.is_struct(values.type):
        found = _stacked(name, values.to_pylist())
        return found if types.is_struct(values.type) else next(iter(found.values()))
    return parquet.numbers(batch, name)


def _array_or_dict(item: dict[Any, Any]) -> Any:
    """As msgpack-numpy writes an array, without its pickles of other objects."""
    if b"nd" not in item:
        return item
    if item.get(b"kind") or (kind := np.dtype(item[b"type"])).kind not in "biuf":
        return None
    return np.frombuffer(item[b"data"], kind).reshape(item.get(b"shape", ()))


def _bounds(space: Any) -> Bounds | None:
    if not space or space.get("space") != "box":
        return None
    low, high = (
        np.load(io.BytesIO(zlib.decompressobj().decompress(base64.b64decode(space[side]), 2**24)), allow_pickle=False)
        for side in ("low", "high")
    )
    return (np.atleast_1d(low), np.atleast_1d(high)) if np.isfinite([low, high]).all() else None


def _unpacked(where: str, content: bytes) -> list[Piece]:
    try:
        import msgpack
    except ImportError:
        raise missing_extra("parquet", "RLlib's Parquet format") from None
    state = msgpack.unpackb(content, object_hook=_array_or_dict, strict_map_key=False)
    # Each buffer begins with steps that an earlier piece had too.
    seen, actions, rewards = (
        state[key]["data"][state[key]["lookback"] :] for key in ("observations", "actions", "rewards")
    )
    if not len(actions):
        return []
    ended = (np.arange(len(actions)) == len(actions) - 1) & bool(state["is_terminated"])
    columns = _stacked("observations", list(seen[:-1]))
    columns |= {ACTION: as_numbers("actions", actions), REWARD: as_numbers("rewards", rewards), TERMINATED: ended}
    ends, is_drawn = state["is_terminated"] or state["is_truncated"], DRAWN in (state["extra_model_outputs"] or ())
    return [Piece(where, f"episode {state['id_']}", bool(ends), columns, is_drawn, _bounds(state["_action_space"]))]


def _pieces(tree: Tree, paths: list[Path]) -> Iterator[Piece | Trajectory]:
    for path in paths:
        row, name = 0, tree.name_of(path)
        try:
            for batch in parquet.batches(
                path, (_PACKED, *_STEP_COLUMNS), 1 if parquet.column_names(path) == [_PACKED] else 256
            ):
                with reading_library():
                    if _PACKED in batch.column_names:
                        pieces = _unpacked(f"{name}, row {row}", batch.column(_PACKED)[0].as_py())
                    else:
                        pieces = pieces_of(
                            f"{name}, row {row}", {key: _column(batch, key) for key in batch.column_names}
                        )
                yield from pieces
                row += len(batch)
        except UnusableError as error:
            where = f"{name}, from row {row}" if row else name
            yield Trajectory(where, {}, str(error))


def _without_repeats(pieces: Iterable[Piece | Trajectory]) -> Iterator[Piece | Trajectory]:
    """Unless its files have a fixed length, RLlib writes all earlier steps again at each call of its sampler."""
    #: By episode: its first step, the file that last began it, how many steps are taken, and how many were just read.
    episodes: dict[str, list[Any]] = {}
    for piece in pieces:
        if isinstance(piece, Trajectory) or len(piece.episode) < len("episode ") + 32:  # Its own ids never recur.
            yield piece
            continue
        first, file = (
            hash(tuple(values[0].tobytes() for values in piece.columns.values())),
            piece.where.split(", row")[0],
        )
        state = episodes.setdefault(piece.episode, [first, file, 0, 0])
        if first == state[0] and Path(file).parent != Path(state[1]).parent:
            state[1], state[3] = file, 0
        known, state[3] = state[2] - state[3], state[3] + len(piece.columns[ACTION])
        if state[3] > state[2]:
            state[2] = state[3]
            yield piece._replace(columns={name: values[known:] for name, values in piece.columns.items()})


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    source = paths[0] if len(paths) == 1 else tree.root
    return rllib_recording(lambda: _without_repeats(_pieces(tree, paths)), source, options)


IMPORTER = Importer("RLlib Parquet", _find, _read, {"action_range"})
