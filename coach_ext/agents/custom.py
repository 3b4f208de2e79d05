"""A preset's own loss, on DQN's replay, target network and exploration."""

from collections.abc import Callable
from typing import NamedTuple

from coach_ext.agents.dqn import DQN
from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.replay import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.networks.layout import POLICY_HEAD, Q_HEAD, VALUE_HEAD
from coach_ext.networks.network import Network, Tensor
from coach_ext.parameters.teachers import CustomAgentParameters

_PUBLIC_NAMES = {Q_HEAD: "q", POLICY_HEAD: "policy", VALUE_HEAD: "value"}


class Transitions(NamedTuple):
    observations: dict[str, Tensor]
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    next_observations: dict[str, Tensor]


def _callable(network: Network, training: bool) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
    return lambda seen: {_PUBLIC_NAMES[name]: values for name, values in network.head_outputs(seen, training).items()}


class CustomAgent(DQN):
    _parameters: CustomAgentParameters

    def losses_and_errors(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        network = self.model.network
        before, after = ({name: batch[prefix + name] for name in network.layout.inputs} for prefix in ("", NEXT))
        transitions = Transitions(before, batch[ACTION], batch[REWARD], batch[TERMINATED], after)
        losses = self._parameters.loss(_callable(network, True), _callable(self._target, False), transitions)
        if (shape := getattr(losses, "shape", None)) != batch[REWARD].shape:
            raise self._parameters.error("", f"its loss has the shape {shape}. Return one for each row of the batch.")
        return losses, losses
