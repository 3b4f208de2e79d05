"""Drawing from a replay in proportion to each transition's priority."""

import numpy as np

from coach_ext.data.replay import Replay


class Priorities:
    """They lie in a square, with a sum for each line, so that a draw reads about two roots of the capacity."""

    def __init__(self, replay: Replay) -> None:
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
