"""Synchronous n-step advantage actor-critic (Mnih et al., 2016)."""

import numpy as np

from coach_ext.agents.rl.base import RolloutAgent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.signals import Row
from coach_ext.core.spaces import Batch
from coach_ext.data.replay_buffer import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.networks.framework import Tensor, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.heads.policy import POLICY_HEAD, VALUE_HEAD
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.parameters.teachers import ActorCriticAgentParameters

#: The key of each transition's return in a training batch.
_RETURN = "return:"


def n_step_returns(
    rows: np.ndarray, previous: np.ndarray, batch: Batch, next_values: np.ndarray, discount: float
) -> np.ndarray:
    """Return each transition's discounted rewards as far as its episode was played, plus the value of where it stands.

    Args:
        rows: The transitions' rows in the rollout, in the order in which they were played. Episodes may interleave.
        previous: For each transition, the row before it in its episode.
        batch: The transitions' rewards, and whether each ended its episode.
        next_values: The critic's value of the state after each transition.
        discount: The factor on a reward for each step that it lies ahead.
    """
    returns = np.empty(len(rows), np.float32)
    # By row, the return of the transition that follows it in its episode, if that has been played.
    return_after: dict[int, float] = {}
    for index in reversed(range(len(rows))):
        future = 0.0 if batch[TERMINATED][index] else return_after.get(rows[index], next_values[index])
        total = batch[REWARD][index] + discount * future
        returns[index] = total
        return_after[previous[index]] = total
    return returns


class ActorCritic(RolloutAgent, parameters=ActorCriticAgentParameters):
    """One network, whose policy head is the actor and whose value head is the critic."""

    parameters: ActorCriticAgentParameters
    model: Learner

    def build(self) -> None:
        super().build()
        self.model = self.new_learner(self.loss)

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        logits = self.model.head_outputs(batch)[POLICY_HEAD]
        # With Gumbel noise on the logits, the largest is a draw from their softmax.
        return {ACTION: np.argmax(logits + random.gumbel(size=logits.shape), axis=1)}

    def loss(self, network: Network, batch: Tensors) -> Tensor:
        """Return the critic's error, less the actor's policy gradient objective and its bonus for entropy."""
        outputs = network.head_outputs(batch, training=True)
        actor = network.layout.heads[POLICY_HEAD].head
        critic = network.layout.heads[VALUE_HEAD].head
        advantages = batch[_RETURN] - outputs[VALUE_HEAD][:, 0]
        log_chances = tf.nn.log_softmax(outputs[POLICY_HEAD])
        log_chance_of_action = tf.gather(log_chances, batch[ACTION], batch_dims=1)
        gain = log_chance_of_action * tf.stop_gradient(advantages)
        entropy = -tf.reduce_sum(tf.exp(log_chances) * log_chances, axis=1)
        critic_loss = critic.loss_weight * critic.penalty(advantages)
        actor_objective = actor.loss_weight * (gain + self.parameters.algorithm.beta_entropy * entropy)
        return tf.reduce_mean(critic_loss - actor_objective)

    def train(self, environment_steps: int) -> Row:
        rows = self.replay.take()
        transitions = self.replay.transitions(rows)
        inputs = self.model.network.layout.inputs
        next_observations = {name: transitions[NEXT + name] for name in inputs}
        next_values = self.model.head_outputs(next_observations)[VALUE_HEAD][:, 0]
        discount = self.parameters.algorithm.discount

        batch = {name: transitions[name] for name in (*inputs, ACTION)}
        batch[_RETURN] = n_step_returns(rows, self.replay.previous(rows), transitions, next_values, discount)
        return self.model.train(batch)
