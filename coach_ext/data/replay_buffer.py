"""What an agent has lived through: a ring of single frames, stacked when they are drawn, and saved piece by piece."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coach_ext.core.arrays import read_arrays
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.files import link_or_copy, replacing
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.core.stored import reading, require
from coach_ext.data.transitions import OUTCOME_FIELDS, REWARD, TERMINATED
from coach_ext.filters.pipeline import Pipeline

#: Before an observation's name: its value after the action.
NEXT = "next:"
#: In a batch of several steps' returns: the factor of the value that follows them.
DISCOUNT = "discount:"
_PREVIOUS = "previous:"
_PIECE_BYTES = 64 * 2**20
_LARGEST_PIECE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Experience:
    """One step in several slots. An episode that was only cut short is not `terminated`."""

    slots: np.ndarray
    observations: Batch
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    next_observations: Batch


def row_bytes(pipelines: Mapping[str, Pipeline], actions: Space) -> int:
    return sum(space.size_bytes for space in _fields(pipelines, actions).values())


def _fields(pipelines: Mapping[str, Pipeline], actions: Space) -> dict[str, Space]:
    frames = {name: pipeline.frame for name, pipeline in pipelines.items()}
    return frames | OUTCOME_FIELDS | {ACTION: actions, _PREVIOUS: Space("vector", (), "int64")}


class ReplayBuffer:
    """A row is a frame, the number of the row before it in its episode, and the step that led from there to here.

    Rows are numbered from the first that was ever added, and never change. An episode's first is no transition.
    """

    #: Whether it is saved with checkpoints.
    is_kept = True

    def __init__(
        self, pipelines: Mapping[str, Pipeline], actions: Space, capacity: int, are_stored_observations: bool = False
    ) -> None:
        """`are_stored_observations` says that observations arrive as their pipelines' entries, not raw."""
        self._pipelines, self.capacity = pipelines, capacity
        self._readers = {
            name: item.reader(item.stored if are_stored_observations else item.raw) for name, item in pipelines.items()
        }
        self._columns = {
            name: np.zeros((capacity, *space.shape), space.dtype) for name, space in _fields(pipelines, actions).items()
        }
        self._piece_rows = max(_PIECE_BYTES // row_bytes(pipelines, actions), 1)
        #: The row after each in its episode, or -1. It follows from the rows before, so it is not saved.
        self._following = np.full(capacity, -1)
        self._latest: dict[int, int] = {}
        #: The rows from `oldest` up to `count` are here.
        self.oldest = self.count = self._saved = 0

    def _append(self, slots: np.ndarray, observations: Batch, step: Batch) -> None:
        rows = np.arange(self.count, self.count + len(slots))
        places = rows % self.capacity
        for name, values in ({name: read(observations[name]) for name, read in self._readers.items()} | step).items():
            self._columns[name][places] = values
        self._latest.update(zip(slots.tolist(), rows.tolist(), strict=True))
        self.count += len(slots)
        self.oldest = max(self.oldest, self.count - self.capacity)
        self._link(rows)

    def _link(self, rows: np.ndarray) -> None:
        self._following[rows % self.capacity] = -1
        rows = rows[self.is_transition(rows)]
        self._following[self.previous(rows) % self.capacity] = rows

    def add(self, experience: Experience) -> None:
        slots, starts = experience.slots, experience.observations[EPISODE_START]
        if starts.any():
            first = {name: experience.observations[name][starts] for name in self._pipelines}
            self._append(slots[starts], first, {_PREVIOUS: np.array(-1)})
        step = {ACTION: experience.actions, REWARD: experience.rewards, TERMINATED: experience.terminated}
        previous = np.array([self._latest[slot] for slot in slots.tolist()])
        self._append(slots, experience.next_observations, step | {_PREVIOUS: previous})

    def previous(self, rows: np.ndarray) -> np.ndarray:
        return self._columns[_PREVIOUS][rows % self.capacity]

    def is_transition(self, rows: np.ndarray) -> np.ndarray:
        return self.previous(rows) >= self.oldest

    def draw(self, random: np.random.Generator, size: int) -> np.ndarray:
        """Evenly, with replacement. There must be a transition."""
        rows = random.integers(self.oldest, self.count, size)
        while (unfit := ~self.is_transition(rows)).any():
            rows[unfit] = random.integers(self.oldest, self.count, unfit.sum())
        return rows

    def _observation(self, name: str, rows: np.ndarray) -> np.ndarray:
        column, lags = self._columns[name], self._pipelines[name].lags
        chain = [rows]
        for _ in range(lags[0]):
            chain.append(np.where(self.is_transition(chain[-1]), self.previous(chain[-1]), chain[-1]))
        frames = [column[chain[lag] % self.capacity] for lag in lags]
        return np.concatenate(frames, axis=-1) if len(frames) > 1 else frames[0]

    def transitions(self, rows: np.ndarray) -> Batch:
        """Each filtered observation, also after NEXT, and the action, the reward and whether it terminated."""
        return self._batch(rows, rows)

    def _batch(self, first: np.ndarray, last: np.ndarray) -> Batch:
        sources = {ACTION: first, REWARD: first, TERMINATED: last}
        batch = {name: self._columns[name][rows % self.capacity] for name, rows in sources.items()}
        for prefix, own in (("", self.previous(first)), (NEXT, last)):
            batch |= {prefix + name: self._observation(name, own) for name in self._pipelines}
        return batch

    def returns(self, rows: np.ndarray, steps: int, discount: float) -> Batch:
        """As `transitions`, but each row goes on for so many steps, or until its episode ends or has no more yet.

        The reward is the discounted sum, NEXT is what follows the last step, and DISCOUNT is the factor of its value.
        """
        rewards, terminated = self._columns[REWARD], self._columns[TERMINATED]
        last, total, factor = rows, rewards[rows % self.capacity], np.full(len(rows), discount, np.float32)
        for _ in range(steps - 1):
            following = self._following[last % self.capacity]
            goes_on = (following >= 0) & ~terminated[last % self.capacity]
            last = np.where(goes_on, following, last)
            total = total + goes_on * factor * rewards[last % self.capacity]
            factor[goes_on] *= discount
        return self._batch(rows, last) | {REWARD: total, DISCOUNT: factor}

    def save(self, folder: Path) -> None:
        """Write the rows that have not been written yet."""
        folder.mkdir(parents=True, exist_ok=True)
        for first in range(max(self._saved, self.oldest), self.count, self._piece_rows):
            end = min(first + self._piece_rows, self.count)
            places = np.arange(first, end) % self.capacity
            with replacing(folder / f"{first:012}-{end:012}.npz") as partial, partial.open("wb") as file:
                np.savez(file, *(column[places] for column in self._columns.values()))
            self._saved = end

    def prune(self, folder: Path) -> None:
        """Delete the pieces whose rows have all left the ring. Only a checkpoint before the last could use them."""
        for path, _, end in _pieces(folder):
            if end <= self.oldest:
                path.unlink()

    def begin_at(self, count: int) -> None:
        """Be empty, and number the next row so."""
        self.oldest = self.count = self._saved = count

    def lacking_in(self, source: Path, count: int) -> str | None:
        """Say how many of the rows before `count` a folder of pieces lacks, if it lacks any that would be kept."""
        oldest = count
        for _, first, end in reversed(_pieces(source)):
            if end == oldest:
                oldest = first
        wanted = min(count, self.capacity)
        lacking = wanted - (count - oldest)
        return f"{lacking:,} of the replay's {wanted:,} frames" if lacking > 0 else None

    def restore(self, source: Path, count: int, folder: Path) -> None:
        """Read the rows before `count`, as far back as `source` has them without a gap, and keep them in `folder`."""
        self.begin_at(count)
        folder.mkdir(parents=True, exist_ok=True)
        for path, first, end in reversed(_pieces(source)):
            if end == self.oldest and count - end < self.capacity:
                self.oldest = max(first, count - self.capacity)
                self._read_piece(path, first, end)
                link_or_copy(path, folder / path.name)
        self._link(np.arange(self.oldest, count))

    def _read_piece(self, path: Path, first: int, end: int) -> None:
        with reading(path, "Delete it and add --allow-changes, to go on without its frames."):
            arrays = list(read_arrays(path, _LARGEST_PIECE_BYTES).values())
            wanted = [((end - first, *column.shape[1:]), column.dtype.kind) for column in self._columns.values()]
            found = [(values.shape, values.dtype.kind) for values in arrays]
            require(first < end and found == wanted, "its arrays do not fit its name and this replay")
            require((arrays[-1] < np.arange(first, end)).all(), "a row follows a later one")
        places = np.arange(self.oldest, end) % self.capacity
        for column, values in zip(self._columns.values(), arrays, strict=True):
            column[places] = values[-len(places) :]


class Rollout(ReplayBuffer):
    """Holds only what has been played since the last training step, and the frames that its stacks reach back to."""

    is_kept = False

    def __init__(
        self, pipelines: Mapping[str, Pipeline], actions: Space, steps: int, are_stored_observations: bool = False
    ) -> None:
        """`steps` are played between two training steps, so there are at most as many slots."""
        longest_lag = max(pipeline.lags[0] for pipeline in pipelines.values())
        super().__init__(pipelines, actions, 2 * steps * (longest_lag + 2), are_stored_observations)
        self._taken = 0

    def take(self) -> np.ndarray:
        """The transitions since the last call, in order."""
        rows, self._taken = np.arange(self._taken, self.count), self.count
        return rows[self.is_transition(rows)]


def _pieces(folder: Path) -> list[tuple[Path, int, int]]:
    """Each with its first row and its end, in order."""
    named = ((path, re.fullmatch(r"([0-9]{12})-([0-9]{12})", path.stem)) for path in sorted(folder.glob("*.npz")))
    return [(path, int(rows[1]), int(rows[2])) for path, rows in named if rows]


class Priorities:
    """They lie in a square, with a sum for each line, so that a draw reads about two roots of the capacity."""

    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay, self._side = replay, int(np.ceil(np.sqrt(replay.capacity)))
        self._square = np.zeros((self._side, self._side), np.float32)
        self._sums = np.zeros(self._side)
        self._known, self._highest = 0, 1.0

    def set(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        lines, columns = np.divmod(rows % self._replay.capacity, self._side)
        self._square[lines, columns] = priorities
        lines = np.unique(lines)
        self._sums[lines] = self._square[lines].sum(axis=1, dtype=np.float64)
        self._highest = float(priorities.max(initial=self._highest))

    def _catch_up(self) -> None:
        """A new transition gets the highest priority so far, so that it is soon drawn."""
        replay = self._replay
        fresh = np.arange(max(self._known, replay.oldest), replay.count)
        self.set(fresh, self._highest * replay.is_transition(fresh))
        self._known = replay.count

    def draw(self, random: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their priorities. There must be a transition."""
        self._catch_up()
        replay = self._replay
        while True:
            lines = random.choice(self._side, size, p=self._sums / self._sums.sum())
            within = self._square[lines].cumsum(axis=1, dtype=np.float64)
            columns = (within <= random.random((size, 1)) * within[:, -1:]).sum(axis=1)
            rows = replay.oldest + (lines * self._side + columns - replay.oldest) % replay.capacity
            if (fit := replay.is_transition(rows) & (rows < replay.count)).all():
                return rows, self._square[lines, columns]
            self.set(rows[~fit], np.zeros((~fit).sum()))  # Each, or the frame before it, is no longer there.

    def state(self) -> np.ndarray:
        """Those of the replay's rows, oldest first."""
        self._catch_up()
        return self._square.ravel()[np.arange(self._replay.oldest, self._replay.count) % self._replay.capacity]

    def restore(self, state: np.ndarray, replay_rows: int) -> None:
        """`replay_rows` is the replay's count when the state was taken."""
        kept = state[max(len(state) - self._replay.capacity, 0) :]
        self.set(np.arange(replay_rows - len(kept), replay_rows), kept)
        self._known = replay_rows
