"""Synchronous n-step advantage actor-critic (Mnih et al., 2016)."""

import numpy as np

from coach_ext.agents.rl.base import RolloutAgent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch
from coach_ext.data.replay_buffer import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.networks.framework import Tensor, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.heads.policy import POLICY_HEAD, VALUE_HEAD
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.parameters.teachers import ActorCriticAgentParameters

_RETURN = "return:"


def n_step_returns(
    rows: np.ndarray, previous: np.ndarray, batch: Batch, next_values: np.ndarray, discount: float
) -> np.ndarray:
    """Each transition's rewards as far as its episode was played, and then the value of where it stands."""
    returns, following = np.empty(len(rows), np.float32), dict[int, float]()
    for index in reversed(range(len(rows))):
        future = 0.0 if batch[TERMINATED][index] else following.get(rows[index], next_values[index])
        returns[index] = following[previous[index]] = batch[REWARD][index] + discount * future
    return returns


class ActorCritic(RolloutAgent, parameters=ActorCriticAgentParameters):
    model: Learner

    def build(self) -> None:
        super().build()
        self._algorithm, self.model = self.parameters.algorithm, self.new_learner(self.loss)

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        logits = self.model.head_outputs(batch)[POLICY_HEAD]
        # With Gumbel noise on the logits, the largest is a draw from their softmax.
        return {ACTION: np.argmax(logits + random.gumbel(size=logits.shape), axis=1)}

    def loss(self, network: Network, batch: Tensors) -> Tensor:
        outputs = network.head_outputs(batch, training=True)
        actor, critic = (network.layout.heads[name].head for name in (POLICY_HEAD, VALUE_HEAD))
        advantages = batch[_RETURN] - outputs[VALUE_HEAD][:, 0]
        log_chances = tf.nn.log_softmax(outputs[POLICY_HEAD])
        gain = tf.gather(log_chances, batch[ACTION], batch_dims=1) * tf.stop_gradient(advantages)
        entropy = -tf.reduce_sum(tf.exp(log_chances) * log_chances, axis=1)
        return tf.reduce_mean(
            critic.loss_weight * critic.penalty(advantages)
            - actor.loss_weight * (gain + self._algorithm.beta_entropy * entropy)
        )

    def train(self, environment_steps: int) -> dict[str, float]:
        rows = self.replay.take()
        batch, inputs = self.replay.transitions(rows), self.model.network.layout.inputs
        next_values = self.model.head_outputs({name: batch[NEXT + name] for name in inputs})[VALUE_HEAD][:, 0]
        returns = n_step_returns(rows, self.replay.previous(rows), batch, next_values, self._algorithm.discount)
        return self.model.train({name: batch[name] for name in (*inputs, ACTION)} | {_RETURN: returns})
