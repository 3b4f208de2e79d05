"""Transitions as SAC and the agents on it take them: each state is one row of numbers, and actions run from -1 to 1."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.replay_buffer import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED


def state_size(spaces: Mapping[str, Space]) -> int:
    """Return how many numbers these observations have together."""
    return sum(math.prod(space.shape) for space in spaces.values())


def flat_states(batch: Batch, spaces: Mapping[str, Space], prefix: str = "") -> np.ndarray:
    """Return these observations side by side, as (rows, numbers). The batch has them under `prefix` and their names."""
    observations = [batch[prefix + name] for name in spaces]
    flattened = [observation.reshape(len(observation), -1) for observation in observations]
    return np.concatenate(flattened, axis=1, dtype=np.float32)


def unit_actions(actions: np.ndarray, space: Space) -> np.ndarray:
    """Return the actions, scaled so that their bounds are -1 and 1."""
    centre, reach = space.centre_and_reach
    divisor = np.where(reach > 0, reach, np.float32(1))  # An action's bounds may be equal.
    return (actions.astype(np.float32) - centre) / divisor


class FlatTransitions(NamedTuple):
    """Float32 arrays with the same leading axes, which are (rows,) for one batch and (updates, rows) for several."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(cls, batch: Batch, spaces: Mapping[str, Space], actions: Space) -> Self:
        """Flatten a batch that `ReplayBuffer.transitions` gave. `spaces` are those of the observations."""
        return cls(
            states=flat_states(batch, spaces),
            actions=unit_actions(batch[ACTION], actions),
            rewards=batch[REWARD].astype(np.float32),
            next_states=flat_states(batch, spaces, NEXT),
            terminated=batch[TERMINATED].astype(np.float32),
        )

    @classmethod
    def joined(cls, parts: Sequence["FlatTransitions"], axis: int = 0) -> Self:
        """Return the parts concatenated along one of their leading axes."""
        return cls(*(np.concatenate(columns, axis) for columns in zip(*parts, strict=True)))

    def rows(self, selection: np.ndarray) -> Self:
        """Return the transitions that a mask or an array of indices selects."""
        return type(self)(*(column[selection] for column in self))
