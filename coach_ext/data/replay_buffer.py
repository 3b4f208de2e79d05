"""What an agent has lived through: a ring of single frames, stacked when they are drawn, and saved piece by piece."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
#: The column with the number of the row before, in the same episode.
_PREVIOUS = "previous:"
_NO_ROW = -1
_PIECE_BYTES = 64 * 2**20
_LARGEST_PIECE_BYTES = 512 * 2**20
_PIECE_NAME = re.compile(r"(?P<first>[0-9]{12})-(?P<end>[0-9]{12})")


@dataclass(frozen=True)
class Experience:
    """One step in several slots. An episode that was only cut short is not `terminated`."""

    slots: np.ndarray
    observations: Batch
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    next_observations: Batch


class _Piece(NamedTuple):
    """A saved file, which holds the rows from `first` up to `end`."""

    path: Path
    first: int
    end: int


def _pieces(folder: Path) -> list[_Piece]:
    """Return the pieces that are saved in a folder, oldest first."""
    pieces = []
    for path in sorted(folder.glob("*.npz")):
        match = _PIECE_NAME.fullmatch(path.stem)
        if match:
            pieces.append(_Piece(path, int(match["first"]), int(match["end"])))
    return pieces


def row_bytes(pipelines: Mapping[str, Pipeline], actions: Space) -> int:
    """Return the size of one row of a replay buffer."""
    return sum(space.size_bytes for space in _column_spaces(pipelines, actions).values())


def _column_spaces(pipelines: Mapping[str, Pipeline], actions: Space) -> dict[str, Space]:
    """Return the space of each column, in the order in which pieces store them."""
    frames = {name: pipeline.frame for name, pipeline in pipelines.items()}
    return frames | OUTCOME_FIELDS | {ACTION: actions, _PREVIOUS: Space("vector", (), "int64")}


class ReplayBuffer:
    """A row is a frame, the number of the row before it in its episode, and the step that led from there to here.

    Rows are numbered from the first that was ever added, and never change. A row's place in the ring is its number
    modulo the capacity. An episode's first row is no transition.
    """

    #: Whether it is saved with checkpoints.
    is_kept = True

    def __init__(
        self, pipelines: Mapping[str, Pipeline], actions: Space, capacity: int, are_stored_observations: bool = False
    ) -> None:
        """`are_stored_observations` says that observations arrive as `Pipeline.stored` describes them, and not raw."""
        self._pipelines = pipelines
        self.capacity = capacity
        self._readers = {
            name: pipeline.reader(pipeline.stored if are_stored_observations else pipeline.raw)
            for name, pipeline in pipelines.items()
        }
        self._columns = {
            name: np.zeros((capacity, *space.shape), space.dtype)
            for name, space in _column_spaces(pipelines, actions).items()
        }
        self._rows_per_piece = max(_PIECE_BYTES // row_bytes(pipelines, actions), 1)
        #: The row after each in its episode, or _NO_ROW. It follows from the rows before, so it is not saved.
        self._following = np.full(capacity, _NO_ROW)
        self._latest_row_of_slot: dict[int, int] = {}
        #: The rows from `oldest` up to `count` are here.
        self.oldest = 0
        self.count = 0
        self._first_unsaved = 0

    def add(self, experience: Experience) -> None:
        """Add a row for each slot's step, and before it one for the first frame of each episode that begins."""
        slots = experience.slots
        starts = experience.observations[EPISODE_START]
        if starts.any():
            first_observations = {name: experience.observations[name][starts] for name in self._pipelines}
            self._append(slots[starts], first_observations, {_PREVIOUS: np.array(_NO_ROW)})
        step = {
            ACTION: experience.actions,
            REWARD: experience.rewards,
            TERMINATED: experience.terminated,
            _PREVIOUS: np.array([self._latest_row_of_slot[slot] for slot in slots.tolist()]),
        }
        self._append(slots, experience.next_observations, step)

    def _append(self, slots: np.ndarray, observations: Batch, step: Batch) -> None:
        """Add one row for each slot, with its filtered observations and the columns of `step`."""
        rows = np.arange(self.count, self.count + len(slots))
        places = rows % self.capacity
        frames = {name: read(observations[name]) for name, read in self._readers.items()}
        for name, values in (frames | step).items():
            self._columns[name][places] = values
        self._latest_row_of_slot.update(zip(slots.tolist(), rows.tolist(), strict=True))
        self.count += len(slots)
        self.oldest = max(self.oldest, self.count - self.capacity)
        self._link(rows)

    def _link(self, rows: np.ndarray) -> None:
        """Enter each of these new rows as the one that follows its previous row."""
        self._following[rows % self.capacity] = _NO_ROW
        transitions = rows[self.is_transition(rows)]
        self._following[self.previous(transitions) % self.capacity] = transitions

    def previous(self, rows: np.ndarray) -> np.ndarray:
        """Return the row before each in its episode, or -1 for an episode's first."""
        return self._columns[_PREVIOUS][rows % self.capacity]

    def is_transition(self, rows: np.ndarray) -> np.ndarray:
        """Return for each row whether it has a previous one that is still in the ring."""
        return self.previous(rows) >= self.oldest

    def draw(self, random: np.random.Generator, size: int) -> np.ndarray:
        """Return the rows of `size` transitions, drawn evenly and with replacement. There must be a transition."""
        rows = random.integers(self.oldest, self.count, size)
        while True:
            unfit = ~self.is_transition(rows)
            if not unfit.any():
                return rows
            rows[unfit] = random.integers(self.oldest, self.count, unfit.sum())

    def _stacked_observation(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return the stacks that end at these rows. One that cannot reach back far enough repeats its oldest frame."""
        lags = self._pipelines[name].lags
        rows_at_lag = [rows]
        for _ in range(lags[0]):
            later = rows_at_lag[-1]
            rows_at_lag.append(np.where(self.is_transition(later), self.previous(later), later))
        column = self._columns[name]
        frames = [column[rows_at_lag[lag] % self.capacity] for lag in lags]
        return np.concatenate(frames, axis=-1) if len(frames) > 1 else frames[0]

    def transitions(self, rows: np.ndarray) -> Batch:
        """Return a batch of these transitions.

        It has each filtered observation before the action, the same after it under NEXT and its name, the action, the
        reward, and whether the episode terminated.
        """
        return self._batch(rows, rows)

    def _batch(self, first: np.ndarray, last: np.ndarray) -> Batch:
        """Return a batch that begins with the steps into the rows `first`, and ends at the rows `last`."""
        batch = {
            ACTION: self._columns[ACTION][first % self.capacity],
            REWARD: self._columns[REWARD][first % self.capacity],
            TERMINATED: self._columns[TERMINATED][last % self.capacity],
        }
        before = self.previous(first)
        for name in self._pipelines:
            batch[name] = self._stacked_observation(name, before)
        for name in self._pipelines:
            batch[NEXT + name] = self._stacked_observation(name, last)
        return batch

    def returns(self, rows: np.ndarray, steps: int, discount: float) -> Batch:
        """Return a batch like `transitions`, in which each row goes on for `steps` steps, or as far as its episode.

        The reward is the discounted sum, NEXT is what follows the last step, and DISCOUNT is the factor of its value.
        """
        rewards = self._columns[REWARD]
        terminated = self._columns[TERMINATED]
        last = rows
        total = rewards[rows % self.capacity]
        factor = np.full(len(rows), discount, np.float32)
        for _ in range(steps - 1):
            following = self._following[last % self.capacity]
            goes_on = (following != _NO_ROW) & ~terminated[last % self.capacity]
            last = np.where(goes_on, following, last)
            total = total + np.where(goes_on, factor, 0) * rewards[last % self.capacity]
            factor[goes_on] *= discount
        return self._batch(rows, last) | {REWARD: total, DISCOUNT: factor}

    def save(self, folder: Path) -> None:
        """Write the rows that have not been written yet."""
        folder.mkdir(parents=True, exist_ok=True)
        for first in range(max(self._first_unsaved, self.oldest), self.count, self._rows_per_piece):
            end = min(first + self._rows_per_piece, self.count)
            places = np.arange(first, end) % self.capacity
            with replacing(folder / f"{first:012}-{end:012}.npz") as partial, partial.open("wb") as file:
                np.savez(file, *(column[places] for column in self._columns.values()))
            self._first_unsaved = end

    def prune(self, folder: Path) -> None:
        """Delete the pieces whose rows have all left the ring. Only a checkpoint before the last could use them."""
        for piece in _pieces(folder):
            if piece.end <= self.oldest:
                piece.path.unlink()

    def begin_at(self, count: int) -> None:
        """Empty the buffer, and give the next row the number `count`."""
        self.oldest = count
        self.count = count
        self._first_unsaved = count

    def lacking_in(self, source: Path, count: int) -> str | None:
        """Say how many of the rows before `count` a folder of pieces lacks, if it lacks any that would be kept."""
        oldest = count
        for piece in reversed(_pieces(source)):
            if piece.end == oldest:
                oldest = piece.first
        wanted = min(count, self.capacity)
        lacking = wanted - (count - oldest)
        return f"{lacking:,} of the replay's {wanted:,} frames" if lacking > 0 else None

    def restore(self, source: Path, count: int, folder: Path) -> None:
        """Read the rows before `count`, as far back as `source` has them without a gap, and keep them in `folder`."""
        self.begin_at(count)
        folder.mkdir(parents=True, exist_ok=True)
        oldest_that_fits = count - self.capacity
        for piece in reversed(_pieces(source)):
            if piece.end == self.oldest and piece.end > oldest_that_fits:
                self.oldest = max(piece.first, oldest_that_fits)
                self._read_piece(piece)
                link_or_copy(piece.path, folder / piece.path.name)
        self._link(np.arange(self.oldest, count))

    def _read_piece(self, piece: _Piece) -> None:
        """Put a piece's rows into the ring, from the row `oldest` on."""
        length = piece.end - piece.first
        with reading(piece.path, "Delete it and add --allow-changes, to go on without its frames."):
            arrays = list(read_arrays(piece.path, _LARGEST_PIECE_BYTES).values())
            wanted = [((length, *column.shape[1:]), column.dtype.kind) for column in self._columns.values()]
            stored = [(values.shape, values.dtype.kind) for values in arrays]
            require(length > 0 and stored == wanted, "its arrays do not fit its name and this replay")
            previous_rows = arrays[-1]
            require((previous_rows < np.arange(piece.first, piece.end)).all(), "a row follows a later one")
        places = np.arange(self.oldest, piece.end) % self.capacity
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
        most_new_rows = 2 * steps  # A step that begins an episode adds two.
        super().__init__(pipelines, actions, most_new_rows * (longest_lag + 2), are_stored_observations)
        self._first_untaken = 0

    def take(self) -> np.ndarray:
        """Return the rows of the transitions that were added since the last call, in order."""
        rows = np.arange(self._first_untaken, self.count)
        self._first_untaken = self.count
        return rows[self.is_transition(rows)]


class Priorities:
    """The priority of each row of a replay buffer, for prioritised experience replay.

    They lie in a square, with a sum for each line, so that a draw reads about two roots of the capacity.
    """

    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay = replay
        self._side = int(np.ceil(np.sqrt(replay.capacity)))
        self._square = np.zeros((self._side, self._side), np.float32)
        self._line_sums = np.zeros(self._side)
        #: The rows from this one on have no priority yet.
        self._first_new = 0
        self._highest = 1.0

    def set(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        lines, columns = np.divmod(rows % self._replay.capacity, self._side)
        self._square[lines, columns] = priorities
        changed_lines = np.unique(lines)
        self._line_sums[changed_lines] = self._square[changed_lines].sum(axis=1, dtype=np.float64)
        self._highest = float(priorities.max(initial=self._highest))

    def _catch_up(self) -> None:
        """Give each new transition the highest priority so far, so that it is soon drawn."""
        replay = self._replay
        new_rows = np.arange(max(self._first_new, replay.oldest), replay.count)
        self.set(new_rows, np.where(replay.is_transition(new_rows), self._highest, 0.0))
        self._first_new = replay.count

    def draw(self, random: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` rows, drawn in proportion to their priorities, and those. There must be a transition."""
        self._catch_up()
        replay = self._replay
        while True:
            lines, columns = self._draw_cells(random, size)
            places = lines * self._side + columns
            rows = replay.oldest + (places - replay.oldest) % replay.capacity
            fit = replay.is_transition(rows) & (rows < replay.count)
            if fit.all():
                return rows, self._square[lines, columns]
            unfit_rows = rows[~fit]  # Each, or the frame before it, has left the ring.
            self.set(unfit_rows, np.zeros(len(unfit_rows)))

    def _draw_cells(self, random: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw lines of the square by their sums, and then a column in each by its priorities."""
        lines = random.choice(self._side, size, p=self._line_sums / self._line_sums.sum())
        cumulative = self._square[lines].cumsum(axis=1, dtype=np.float64)
        thresholds = random.random((size, 1)) * cumulative[:, -1:]
        columns = (cumulative <= thresholds).sum(axis=1)
        return lines, columns

    def state(self) -> np.ndarray:
        """Return the priorities of the replay buffer's rows, oldest first."""
        self._catch_up()
        places = np.arange(self._replay.oldest, self._replay.count) % self._replay.capacity
        return self._square.ravel()[places]

    def restore(self, state: np.ndarray, replay_rows: int) -> None:
        """Take the priorities that `state` returned when the replay buffer's count was `replay_rows`."""
        surplus = max(len(state) - self._replay.capacity, 0)
        kept = state[surplus:]
        self.set(np.arange(replay_rows - len(kept), replay_rows), kept)
        self._first_new = replay_rows
