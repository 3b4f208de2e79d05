"""What a run's schedule asks of an algorithm."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from coach_ext.core.spaces import Batch
from coach_ext.data.replay import Replay
from coach_ext.policy.contract import Contract

#: Signals by which an agent that plays on its own says how much.
STEPS_PLAYED, EPISODES_PLAYED = "steps played:", "episodes played:"


@dataclass(frozen=True)
class ValidationError:
    """Per action, over held-out frames: the mean absolute error, or the share of wrong choices.

    The constant is the training frames' median, or their commonest choice.
    """

    frames: int
    policy: np.ndarray
    constant: np.ndarray


class Model(Protocol):
    """What is learnt: a network with its optimiser, or a table."""

    @property
    def steps(self) -> int:
        """The training steps so far."""

    def outputs(self, batch: Batch) -> Batch:
        """What the exported model would give for these filtered observations."""

    def export(self) -> bytes:
        """As ONNX."""

    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Raises InputError, with the reason as a clause, if the state is another model's."""


class Agent(abc.ABC):
    """The schedule plays, adds each step to `replay` if there is one, and calls `train`."""

    #: Saved with its policies.
    contract: Contract
    model: Model
    replay: Replay | None = None
    #: What `train` returns beside the optimiser's signals. Each is a column of the curve.
    signals: tuple[str, ...] = ()

    @abc.abstractmethod
    def train(self, environment_steps: int) -> dict[str, float]:
        """One training step, or several. Returns signals under Coach's names."""

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        """The action in training, before the preset's exploration."""
        return self.model.outputs(batch)

    def validate(self) -> dict[str, ValidationError]:
        """By class of frames."""
        return {}

    def state(self) -> dict[str, np.ndarray]:
        return self.model.state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.model.restore(state)
