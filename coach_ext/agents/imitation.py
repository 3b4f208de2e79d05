"""An agent that learns from demonstrations, by the loss of CIL or of behaviour cloning."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from coach_ext.agents.agent import Agent, ValidationError
from coach_ext.agents.demonstrations import Demonstrations
from coach_ext.core.spaces import Batch
from coach_ext.policy.contract import Contract

if TYPE_CHECKING:
    from coach_ext.networks.learner import Learner


class Imitation(Agent):
    model: "Learner"

    def __init__(
        self, contract: Contract, learner: "Learner", data: Demonstrations, learn: Callable[[Batch], dict[str, float]]
    ) -> None:
        """`learn` takes the learner one step, here or with workers."""
        self._learn = learn
        origin = data.store.manifest.source.get("simulator", "")
        self.contract = dataclasses.replace(contract, data_spaces=data.store.fields, data_origin=origin)
        #: DAgger replaces the data after each round.
        self.model, self.data = learner, data

    def train(self, environment_steps: int) -> dict[str, float]:
        return self._learn(self.data.batch(self.model.steps))

    def validate(self) -> dict[str, ValidationError]:
        return self.data.validate(self.model.predict)
