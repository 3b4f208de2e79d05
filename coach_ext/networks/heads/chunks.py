"""Action chunks (Zhao et al., 2023; Chi et al., 2023): a head that predicts several steps, and their queue."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field

import numpy as np

from coach_ext.core.annotations import Few, NonNegative
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.sampling import MASK, Target
from coach_ext.filters.action import ActionFilter
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Head, Spaces, Tensors
from coach_ext.networks.heads.regression import real_action_size

ACTION_CHUNK = "action_chunk"

#: The columns of one step in `ChunkQueue`'s queue.
_WEIGHTED_ACTIONS = slice(None, -2)
_TOTAL_WEIGHT = slice(-2, -1)
_CHUNK_COUNT = slice(-1, None)


class ChunkQueue(ActionFilter):
    """Carries out a chunk step by step. Its fields are the head's.

    Its state is the steps until the next chunk, and then the queue. For each coming step, that has the weighted sum of
    the actions that were predicted for it, the sum of their weights, and their number.
    """

    chunk_size: Few
    executed_steps: Few
    averaging_decay: NonNegative | None

    def state_size(self, spaces: Mapping[str, Space]) -> int:
        numbers_per_step = spaces[ACTION].shape[0] + 2
        return 1 + self.chunk_size * numbers_per_step

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        chunk = values[ACTION_CHUNK]
        steps_left = state[:, :1]
        queue = state[:, 1:].reshape(len(state), self.chunk_size, -1)
        is_due = steps_left < 0.5  # The count is a whole number, kept as a float.
        queue = np.where(is_due[:, None], self._with_chunk(queue, chunk), queue)

        empty_step = 0 * queue[:, :1]
        next_queue = np.concatenate([queue[:, 1:], empty_step], axis=1).reshape(len(state), -1)
        steps_left = np.where(is_due, float(self.executed_steps), steps_left) - 1
        action = queue[:, 0, _WEIGHTED_ACTIONS] / queue[:, 0, _TOTAL_WEIGHT]
        return action, np.concatenate([steps_left, next_queue], axis=1)

    def _with_chunk(self, queue: np.ndarray, chunk: np.ndarray) -> np.ndarray:
        """Return the queue with a new chunk added to it. Without averaging, the chunk replaces what was there."""
        kept_share = 0.0 if self.averaging_decay is None else 1.0
        kept = queue * kept_share
        decay = self.averaging_decay or 0.0
        weights = np.exp(-decay * kept[..., _CHUNK_COUNT])
        ones = 0 * weights + 1
        return kept + np.concatenate([weights * chunk, weights, ones], 2)


class FirstOfChunk(ActionFilter):
    """Carries out only a chunk's first action. Where each step takes a new chunk, the policy needs no state."""

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        return values[ACTION_CHUNK][:, 0], state


class ChunkHeadParameters(Head):
    """Regresses the continuous actions of the next `chunk_size` steps. It has the fields of `Head`, and these.

    Its default scheme is Dense(256) twice. Its loss is the mean over the chunk's steps that lie inside the episode.

    Args:
        chunk_size: How many steps it predicts, beginning with the present one.
        executed_steps: How many of them are carried out before the next chunk is taken. None is all.
        averaging_decay: With a number m, a step's action is the mean of all chunks that cover it, of which the i-th
            oldest weighs exp(-m i). None takes the latest chunk alone.
        relative_to: An observation that the network takes. The actions are then learnt as offsets from it.
        relative_columns: Those of its columns, after the filters, that match the action's. None is all.
        normalised: Whether each number of the chunk is learnt less its mean in the dataset, in units of its deviation.
        action_weights: The weight of each action's error in the loss, such as `{"brake": 0.1}`. The rest weigh 1.
    """

    default_units = (256, 256)
    default_block_name = "chunk head"

    _: KW_ONLY
    chunk_size: Few = 1
    executed_steps: Few | None = None
    averaging_decay: NonNegative | None = None
    relative_to: str | None = None
    relative_columns: Sequence[int] | None = None
    normalised: bool = True
    action_weights: dict[str, NonNegative] = field(default_factory=dict)

    def check(self) -> None:
        if self._executed_steps > self.chunk_size:
            raise self.error("executed_steps", f"a chunk has only {self.chunk_size} steps. Use at most that.")
        if self.averaging_decay is not None and self._executed_steps == self.chunk_size:
            raise self.error("averaging_decay", "no two chunks overlap. Set executed_steps below chunk_size.")
        if self.relative_columns is not None and not self.relative_to:
            raise self.error("relative_columns", "no observation is named. Set relative_to.")

    @property
    def _executed_steps(self) -> int:
        return self.executed_steps or self.chunk_size

    def targets(self) -> dict[str, Target]:
        origin = (self.relative_to, self.relative_columns) if self.relative_to else None
        return {ACTION_CHUNK: Target(ACTION, range(self.chunk_size), relative_to=origin, normalised=self.normalised)}

    @internal
    def flat_chunk_size(self, spaces: Spaces) -> int:
        """Return how many numbers a chunk has. Raises InputError if the actions do not suit the head."""
        return self.chunk_size * real_action_size(self, spaces[ACTION], self.action_weights)

    def output_size(self, spaces: Spaces) -> int:
        return self.flat_chunk_size(spaces)

    def _as_chunks(self, numbers: Tensor, spaces: Spaces) -> Tensor:
        return ops.reshape(numbers, (-1, self.chunk_size, spaces[ACTION].shape[0]))

    @internal
    def masked_action_weights(self, targets: Tensors, spaces: Spaces) -> Tensor:
        """Return each number's weight in the loss, (rows, steps, actions). It is 0 at steps outside the episode."""
        actions = spaces[ACTION]
        if actions.names:
            weights = np.array([self.action_weights.get(name, 1) for name in actions.names], np.float32)
        else:
            weights = np.ones(actions.shape[0], np.float32)
        return targets[ACTION_CHUNK + MASK][..., None] * weights

    @internal
    def mean_per_step(self, totals: Tensor, targets: Tensors) -> Tensor:
        """Divide each row's total by the number of its chunk's steps that lie inside the episode."""
        return totals / ops.sum(targets[ACTION_CHUNK + MASK], axis=1)

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        errors = self._as_chunks(outputs, spaces) - ops.cast(targets[ACTION_CHUNK], "float32")
        penalties = self.penalty(errors) * self.masked_action_weights(targets, spaces)
        return self.mean_per_step(ops.sum(penalties, axis=(1, 2)), targets)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        return {ACTION_CHUNK: self._as_chunks(outputs, spaces)}

    def action_filters(self) -> Sequence[ActionFilter]:
        if self._executed_steps == 1 and self.averaging_decay is None:
            return [FirstOfChunk()]
        return [ChunkQueue(self.chunk_size, self._executed_steps, self.averaging_decay)]
