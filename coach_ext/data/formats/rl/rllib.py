"""What RLlib's formats share: packed columns, episodes that come in pieces, and normalised actions."""

import base64
import dataclasses
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import lz4.frame
import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import NORMALISED, Batch, Space
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.recording import NUMBER_KINDS, FlagNeededError, Options, Recording, UnusableError
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, flat_bounds, flattened

LARGEST_COLUMN_BYTES = 2**30
#: The value of --action-range that keeps the actions as they are.
AS_RECORDED = "recorded"
#: The value of --action-range that says that they are normalised, without giving the bounds.
AS_NORMALISED = "normalised"
#: RLlib's own policies record this column, and by default their actions are normalised.
DRAWN = "action_dist_inputs"
#: More than any sampler runs side by side.
_MOST_OPEN_EPISODES = 4096
_RANGE = re.compile(r"\s*(?P<low>[-+]?\d*\.?\d+)\s*\.\.\s*(?P<high>[-+]?\d*\.?\d+)\s*")


class Bounds(NamedTuple):
    """The bounds of an environment's actions, each in the shape of one action."""

    low: np.ndarray
    high: np.ndarray

    def scale(self, actions: np.ndarray) -> np.ndarray:
        """Return a batch of normalised actions within these bounds. Actions of another shape stay as they are."""
        if _action_shape(actions) != self.low.shape:
            return actions
        centre = (self.high + self.low) / 2
        reach = (self.high - self.low) / 2
        return centre + reach * actions.reshape(-1, *self.low.shape).clip(-1, 1)


class Piece(NamedTuple):
    """Consecutive steps of one episode."""

    #: Its file and its place there, for messages.
    where: str
    #: The episode's name, which all its pieces share.
    episode: str
    #: Whether the episode ends with it.
    ends: bool
    columns: Mapping[str, np.ndarray]
    #: Whether it has the column DRAWN.
    is_drawn: bool = False
    #: Of the environment's actions, where the file has them.
    bounds: Bounds | None = None


def _action_shape(actions: np.ndarray) -> tuple[int, ...]:
    """Return the shape of one action of a batch, in which a single number counts as a vector of one."""
    return actions.shape[1:] or (1,)


def as_numbers(key: str, value: object) -> np.ndarray:
    """Return a value as an array of numbers, or raise UnusableError, which names `key`.

    The value may be text, since by default RLlib pickles an observation, compresses it, and writes it as Base64.
    """
    try:
        if isinstance(value, str):
            packed = base64.b64decode(value)
            content = lz4.frame.LZ4FrameDecompressor().decompress(packed, max_length=LARGEST_COLUMN_BYTES)
            value = inert_pickle.as_array(inert_pickle.load(io.BytesIO(content)))
        array = np.asarray(value)
    except (*inert_pickle.GARBLED, RuntimeError):
        raise UnusableError(f"its {key} cannot be read") from None
    if array.dtype.kind not in NUMBER_KINDS:
        raise UnusableError(f"its {key} is not a list of numbers")
    return array


def _required(batch: Mapping[str, object], key: str) -> object:
    if key not in batch:
        raise UnusableError(f"it has no {key}")
    return batch[key]


def _as_rows(key: str, value: object) -> np.ndarray:
    array = as_numbers(key, value)
    if not array.ndim:
        raise UnusableError(f"its {key} is not a list of numbers")
    return array


def _column(batch: Mapping[str, object], key: str) -> np.ndarray:
    return _as_rows(key, _required(batch, key))


def _column_or_zeros(batch: Mapping[str, object], key: str, steps: int) -> np.ndarray:
    return _column(batch, key) if key in batch else np.zeros(steps, int)


def _terminated(batch: Mapping[str, object]) -> np.ndarray:
    """Return whether each step terminates its episode. A batch need not say so if it has the episodes' ids."""
    if "terminateds" in batch:
        return _column(batch, "terminateds").astype(bool)
    if "dones" in batch or "eps_id" not in batch:
        return _column(batch, "dones").astype(bool)
    return np.zeros(len(_column(batch, "actions")), bool)


def _episode_ids(batch: Mapping[str, object], steps: int) -> np.ndarray:
    ids = batch.get("eps_id", [0] * steps)
    if isinstance(ids, list):
        return np.array([str(episode_id) for episode_id in ids])
    return _column(batch, "eps_id")


def _step_columns(batch: Mapping[str, object]) -> Batch:
    """Return what a dataset keeps of a batch, by field."""
    terminated = _terminated(batch)
    observations = flattened(_required(batch, "obs"), OBSERVATION)
    columns = {name: _as_rows("obs", value) for name, value in observations.items()}
    columns[ACTION] = _column(batch, "actions")
    if "rewards" in batch:
        columns[REWARD] = _column(batch, "rewards")
    columns[TERMINATED] = terminated
    return columns


def pieces_of(where: str, batch: Mapping[str, object]) -> list[Piece]:
    """Split a batch of steps where an episode ends, or where the episode or the agent changes.

    The batch has a list or a packed array under each of RLlib's keys. Raises UnusableError if it cannot be read.
    """
    columns = _step_columns(batch)
    terminated = columns[TERMINATED]
    steps = len(terminated)
    agents = _column_or_zeros(batch, "agent_index", steps)
    truncated = _column_or_zeros(batch, "truncateds", steps)
    ids = _episode_ids(batch, steps)
    have_one_value_a_step = all(values.shape == (steps,) for values in (terminated, ids, agents, truncated))
    if not have_one_value_a_step or any(len(values) != steps for values in columns.values()):
        raise UnusableError("its columns differ in length")
    if not steps:
        return []

    ends = terminated | truncated.astype(bool)
    splits_after = ends[:-1] | (ids[1:] != ids[:-1]) | (agents[1:] != agents[:-1])
    pieces = []
    for number, rows in enumerate(np.split(np.arange(steps), np.flatnonzero(splits_after) + 1)):
        episode = f"episode {ids[rows[0]]}"
        if agents[rows[0]]:
            episode += f" of agent {agents[rows[0]]}"
        piece = Piece(
            where=f"{where}, piece {number}",
            episode=episode,
            ends=bool(ends[rows[-1]]),
            columns={field: values[rows] for field, values in columns.items()},
            is_drawn=DRAWN in batch,
        )
        pieces.append(piece)
    return pieces


class _OpenEpisode:
    """An episode of which further pieces may come."""

    def __init__(self, first: Piece) -> None:
        self._name = f"{first.where}, {first.episode}"
        self._columns: dict[str, list[np.ndarray]] = {}

    def add(self, piece: Piece, bounds: Bounds | None) -> None:
        for name, values in piece.columns.items():
            if name == ACTION and bounds:
                values = bounds.scale(values)
            self._columns.setdefault(name, []).extend(values)

    def trajectory(self) -> Trajectory:
        """Return the episode, with the columns that all its pieces have."""
        steps = len(self._columns[ACTION])
        whole_columns = {name: values for name, values in self._columns.items() if len(values) == steps}
        return Trajectory(self._name, whole_columns)


def _joined(pieces: Iterable[Piece | Trajectory], bounds: Bounds | None = None) -> Iterator[Trajectory]:
    """Yield the episodes that the pieces make up, with the actions scaled to `bounds` if there are any.

    A trajectory among the pieces is a flaw, and is passed on.
    """
    open_episodes: dict[str, _OpenEpisode] = {}  # The one that was added to last comes last.
    for piece in pieces:
        if isinstance(piece, Trajectory):
            # Any of the open episodes may have lost steps here, so none is continued.
            yield from (episode.trajectory() for episode in open_episodes.values())
            open_episodes.clear()
            yield piece
            continue
        episode = open_episodes.pop(piece.episode, None) or _OpenEpisode(piece)
        episode.add(piece, bounds)
        if piece.ends:
            yield episode.trajectory()
            continue
        open_episodes[piece.episode] = episode
        if len(open_episodes) > _MOST_OPEN_EPISODES:
            stalest = next(iter(open_episodes))
            yield open_episodes.pop(stalest).trajectory()
    yield from (episode.trajectory() for episode in open_episodes.values())


@dataclass
class _ContinuousActions:
    """What a recording shows of its continuous actions."""

    #: Of one action.
    shape: tuple[int, ...]
    is_drawn: bool = False
    #: The first that a piece has.
    bounds: Bounds | None = None

    @property
    def need_no_scaling(self) -> bool:
        """Whether the environment's bounds are -1 to 1, so that it makes no difference if they are normalised."""
        return self.bounds is not None and bool((self.bounds.low == -1).all() and (self.bounds.high == 1).all())


def _continuous_actions(pieces: Iterable[Piece | Trajectory]) -> _ContinuousActions | None:
    """Survey the actions of all pieces. Return None if those of the first are discrete, or if there is none."""
    survey = None
    for piece in pieces:
        if not isinstance(piece, Piece):
            continue
        actions = piece.columns[ACTION]
        if actions.dtype.kind == "f":
            survey = survey or _ContinuousActions(_action_shape(actions))
            survey.is_drawn = survey.is_drawn or piece.is_drawn
            survey.bounds = survey.bounds or piece.bounds
        elif survey is None:
            return None
    return survey


def _declared_bounds(text: str, shape: tuple[int, ...]) -> Bounds:
    """Return the bounds that --action-range gives, as one range for all elements of an action or as one for each."""
    size = int(np.prod(shape))
    matches = [_RANGE.fullmatch(part) for part in text.split(",")]
    low = np.array([float(match["low"]) for match in matches if match])
    high = np.array([float(match["high"]) for match in matches if match])
    if not all(matches) or len(matches) not in (1, size) or not (low < high).all():
        raise InputError(
            f"--action-range: {text!r} is not the bounds of {size} actions. Give LOW..HIGH for all or for each, "
            f"as in --action-range=-1..1,0..1, or the word {AS_NORMALISED} or {AS_RECORDED}."
        )
    return Bounds(np.resize(low, size).reshape(shape), np.resize(high, size).reshape(shape))


def _scale_question(source: object, actions: _ContinuousActions) -> FlagNeededError:
    """Return the refusal of actions whose scale is not known. It proposes RLlib's default if RLlib's policy acted."""
    return FlagNeededError(
        f"{source} does not say whether its actions are normalised to -1 to 1. If RLlib's own policy made them, with "
        f"its default normalize_actions=True, give --action-range {AS_NORMALISED}, or the environment's bounds as in "
        f"--action-range=-2..2. If they are in the environment's units, give --action-range {AS_RECORDED}.",
        action_range=AS_NORMALISED if actions.is_drawn else AS_RECORDED,
    )


def rllib_recording(pieces: Callable[[], Iterable[Piece | Trajectory]], source: object, options: Options) -> Recording:
    """Return the recording that the pieces make up. `pieces` is called once for each pass over them.

    By default RLlib records what its policy gave, from -1 to 1, and scales it only on the way to the environment.
    No file says whether it did, so the user must. Normalised actions are scaled to the bounds, where those are known.
    """
    request = FieldRequest.of(options)
    actions = _continuous_actions(pieces())
    if options.action_range and not actions:
        raise InputError(f"{source} has no continuous actions, so --action-range has no use. Leave it out.")
    if not actions or options.action_range == AS_RECORDED:
        return recording_of(lambda: _joined(pieces()), source, request=request)
    if not options.action_range and not actions.need_no_scaling:
        raise _scale_question(source, actions)

    known = actions.bounds
    if options.action_range and options.action_range not in (AS_NORMALISED, "normalized"):
        known = _declared_bounds(options.action_range, actions.shape)
    bounds = known or Bounds(-np.ones(actions.shape), np.ones(actions.shape))
    space = Space("vector", bounds.low.shape, "float32", low=flat_bounds(bounds.low), high=flat_bounds(bounds.high))
    note = "its normalised actions are scaled to the environment's bounds"
    if not known:
        space = dataclasses.replace(space, units=(NORMALISED,) * bounds.low.size)
        note = "its actions stay normalised, and a preset with an environment scales them to its bounds"
    recording = recording_of(lambda: _joined(pieces(), bounds), source, [note], request)
    return dataclasses.replace(recording, fields=recording.fields | {ACTION: space})
