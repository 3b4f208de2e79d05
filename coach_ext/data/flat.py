"""Transitions with all of an observation's numbers in one row, as critics and models of dynamics take them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.replay import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED


def state_size(spaces: Mapping[str, Space]) -> int:
    return sum(math.prod(space.shape) for space in spaces.values())


def flat_states(batch: Batch, spaces: Mapping[str, Space], prefix: str = "") -> np.ndarray:
    parts = [batch[prefix + name] for name in spaces]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)


class Flat(NamedTuple):
    """All are float32 arrays, or tensors, with the same leading axes. Actions run from -1 to 1."""

    states: Any
    actions: Any
    rewards: Any
    next_states: Any
    terminated: Any

    @classmethod
    def of(cls, batch: Batch, spaces: Mapping[str, Space], actions: Space) -> Self:
        """From `Replay.transitions`."""
        centre, reach = actions.centre_and_reach
        return cls(
            flat_states(batch, spaces),
            (batch[ACTION].astype(np.float32) - centre) / np.where(reach > 0, reach, np.float32(1)),
            batch[REWARD].astype(np.float32),
            flat_states(batch, spaces, NEXT),
            batch[TERMINATED].astype(np.float32),
        )

    @classmethod
    def joined(cls, parts: Sequence["Flat"], axis: int = 0) -> Self:
        return cls(*(np.concatenate(columns, axis) for columns in zip(*parts, strict=True)))

    def rows(self, indices: Any) -> Self:
        return type(self)(*(column[indices] for column in self))
