"""What RLlib's formats share: packed columns, episodes that come in pieces, and normalised actions."""

import base64
import dataclasses
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import lz4.frame
import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import NORMALISED, Space
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.recording import Options, Recording, UnusableError
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, flattened

LARGEST_COLUMN_BYTES = 2**30
AS_RECORDED = "recorded"
#: A policy that draws its actions from a distribution records this column, and its draws may pass 1.
DRAWN = "action_dist_inputs"
#: More than any sampler runs side by side.
_MOST_OPEN_EPISODES = 4096
Bounds = tuple[np.ndarray, np.ndarray]


class Piece(NamedTuple):
    """Consecutive steps of one episode."""

    where: str
    episode: str
    ends: bool
    columns: Mapping[str, np.ndarray]
    is_drawn: bool = False
    #: Of the environment's actions, where the file has them.
    bounds: Bounds | None = None


def as_numbers(key: str, value: Any) -> np.ndarray:
    """By default RLlib pickles an observation, compresses it, and writes it as text."""
    try:
        if isinstance(value, str):
            packed = base64.b64decode(value)
            content = lz4.frame.LZ4FrameDecompressor().decompress(packed, max_length=LARGEST_COLUMN_BYTES)
            value = inert_pickle.as_array(inert_pickle.load(io.BytesIO(content)))
        array = np.asarray(value)
    except (*inert_pickle.GARBLED, RuntimeError):
        raise UnusableError(f"its {key} cannot be read") from None
    if array.dtype.kind not in "biuf":
        raise UnusableError(f"its {key} is not a list of numbers")
    return array


def pieces_of(where: str, batch: Mapping[str, Any]) -> list[Piece]:
    """Of a batch of steps, with a list or a packed array under each of RLlib's keys."""

    def column(key: str, value: Any = None) -> np.ndarray:
        if key not in batch:
            raise UnusableError(f"it has no {key}")
        if not (array := as_numbers(key, batch[key] if value is None else value)).ndim:
            raise UnusableError(f"its {key} is not a list of numbers")
        return array

    key = next((key for key in ("terminateds", "dones") if key in batch), None)
    ended = (
        column(key or "dones").astype(bool) if key or "eps_id" not in batch else np.zeros(len(column("actions")), bool)
    )
    columns = {name: column("obs", value) for name, value in flattened(batch.get("obs"), OBSERVATION).items()}
    columns |= {ACTION: column("actions")} | ({REWARD: column("rewards")} if "rewards" in batch else {})
    columns |= {TERMINATED: ended}
    agents, cut = (column(key) if key in batch else np.zeros(len(ended), int) for key in ("agent_index", "truncateds"))
    ids = batch.get("eps_id", [0] * len(ended))
    ids = np.array(list(map(str, ids))) if isinstance(ids, list) else column("eps_id")
    flags = {part.shape for part in (ended, ids, agents, cut)}
    if flags != {(len(ended),)} or any(len(values) != len(ended) for values in columns.values()):
        raise UnusableError("its columns differ in length")
    ends, pieces = ended | cut.astype(bool), list[Piece]()
    starts = np.flatnonzero(ends[:-1] | (ids[1:] != ids[:-1]) | (agents[1:] != agents[:-1])) + 1
    for rows in np.split(np.arange(len(ends)), starts) if len(ends) else ():
        name = f"episode {ids[rows[0]]}" + (f" of agent {agents[rows[0]]}" if agents[rows[0]] else "")
        own = {field: values[rows] for field, values in columns.items()}
        pieces.append(Piece(f"{where}, piece {len(pieces)}", name, bool(ends[rows[-1]]), own, DRAWN in batch))
    return pieces


def _joined(pieces: Iterable[Piece | Trajectory], scale: Callable[[np.ndarray], np.ndarray]) -> Iterator[Trajectory]:
    """A trajectory among the pieces is a flaw."""
    unfinished: dict[str, Trajectory] = {}
    for piece in pieces:
        if isinstance(piece, Trajectory):
            yield from (*unfinished.values(), piece)
            unfinished.clear()  # Any of them may have lost steps here.
            continue
        trajectory = unfinished.pop(piece.episode, None) or Trajectory(f"{piece.where}, {piece.episode}", {})
        for name, values in piece.columns.items():
            trajectory.columns.setdefault(name, []).extend(scale(values) if name == ACTION else values)  # type: ignore[attr-defined]
        unfinished[piece.episode] = trajectory
        if piece.ends or len(unfinished) > _MOST_OPEN_EPISODES:
            yield unfinished.pop(piece.episode if piece.ends else next(iter(unfinished)))
    yield from unfinished.values()


def _declared_bounds(text: str, size: int) -> Bounds:
    pairs = [re.fullmatch(r"\s*([-+]?\d*\.?\d+)\s*\.\.\s*([-+]?\d*\.?\d+)\s*", item) for item in text.split(",")]
    low, high = np.array([(float(pair[1]), float(pair[2])) if pair else (0, 0) for pair in pairs]).T
    if len(pairs) not in (1, size) or not (low < high).all():
        raise InputError(
            f"--action-range: {text!r} is not the bounds of {size} actions. Give LOW..HIGH for all or for each, "
            f"as in --action-range=-1..1,0..1, or the word {AS_RECORDED}."
        )
    return low, high


def rllib_recording(pieces: Callable[[], Iterable[Piece | Trajectory]], source: object, options: Options) -> Recording:
    """RLlib records what its policy gave, from -1 to 1, and scales it only on the way to the environment."""
    largest, is_drawn, bounds, shape = 0.0, False, None, None
    for piece in pieces():
        if isinstance(piece, Piece) and (actions := piece.columns[ACTION]).dtype.kind == "f":
            largest, is_drawn = max(largest, np.abs(actions).max(initial=0)), is_drawn or piece.is_drawn
            bounds, shape = bounds or piece.bounds, shape or actions.shape[1:] or (1,)
        elif isinstance(piece, Piece) and not shape:
            break
    if options.action_range and not shape:
        raise InputError(f"{source} has no continuous actions, so --action-range has no use. Leave it out.")
    if not shape or options.action_range == AS_RECORDED or not (options.action_range or is_drawn or largest <= 1):
        notes = []
        if shape and not options.action_range:
            notes.append("the actions pass 1, so they are the environment's own")
        return recording_of(lambda: _joined(pieces(), lambda actions: actions), source, notes)
    if options.action_range:
        bounds = _declared_bounds(options.action_range, size := int(np.prod(shape)))
        bounds = np.resize(bounds[0], size).reshape(shape), np.resize(bounds[1], size).reshape(shape)
    low, high = bounds or (-np.ones(shape), np.ones(shape))

    def scale(actions: np.ndarray) -> np.ndarray:
        if (actions.shape[1:] or (1,)) != low.shape:
            return actions
        return (high + low) / 2 + (high - low) / 2 * actions.reshape(-1, *low.shape).clip(-1, 1)

    remedy = f"if RLlib ran with normalize_actions=False, give --action-range {AS_RECORDED}"
    notes = [f"its normalised actions are scaled to the environment's bounds ({remedy})"] if bounds else []
    recording = recording_of(lambda: _joined(pieces(), scale), source, notes)
    if not bounds:
        console.warn(
            "RLlib records normalised actions, from -1 to 1, and not the environment's. A preset with an environment "
            f"scales them to its bounds. To store them so, give --action-range=LOW..HIGH; {remedy}."
        )
    ends = {name: tuple(side.ravel().astype(float).tolist()) for name, side in (("low", low), ("high", high))}
    space = Space(
        "vector", low.shape, "float32", (), () if bounds else (NORMALISED,) * low.size, ends["low"], ends["high"]
    )
    return dataclasses.replace(recording, fields=recording.fields | {ACTION: space})
