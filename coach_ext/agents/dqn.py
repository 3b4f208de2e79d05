"""Deep Q-learning (Mnih et al., 2015), with double targets, a dueling head and prioritised replay as options."""

from collections.abc import Mapping

import numpy as np

from coach_ext.agents.agent import Agent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.steps import TrainingSteps
from coach_ext.data.priorities import Priorities
from coach_ext.data.replay import NEXT, Replay
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.layout import Q_HEAD, VALUE_HEAD, Layout
from coach_ext.networks.learner import Learner, penalty
from coach_ext.networks.network import Network, Tensor
from coach_ext.parameters.teachers import (
    CustomAgentParameters,
    DQNAgentParameters,
    PrioritizedExperienceReplayParameters,
)
from coach_ext.policy.contract import Contract

_WEIGHTS, _PRIORITIES, _COUNTS = "importance:", "priorities", "counts"


def _action_values(network: Network, observations: Mapping[str, Tensor], training: bool) -> Tensor:
    outputs = network.head_outputs(observations, training)
    if VALUE_HEAD not in outputs:
        return outputs[Q_HEAD]
    return outputs[VALUE_HEAD] + outputs[Q_HEAD] - tf.reduce_mean(outputs[Q_HEAD], axis=1, keepdims=True)


class DQN(Agent):
    model: Learner
    replay: Replay

    def __init__(
        self, parameters: DQNAgentParameters | CustomAgentParameters, contract: Contract, layout: Layout, seed: int
    ) -> None:
        self._parameters, self.contract, self._seed = parameters, contract, seed
        network, memory = parameters.network_wrappers["main"], parameters.memory
        self._batch_size = network.batch_size
        self.model = Learner(network, layout, seed, self.loss)
        self.replay = Replay(contract.pipelines, contract.actions, memory.max_size)
        self._priorities = (
            Priorities(self.replay) if isinstance(memory, PrioritizedExperienceReplayParameters) else None
        )
        self._target = Network(layout)
        self._copy = tf.function(self._copy_weights, autograph=False)
        #: The period of copying in which the target network was made.
        self._target_period = -1
        self._errors = keras.Variable(np.zeros(self._batch_size, np.float32), trainable=False)
        self.model.further_variables = {f"target {name}": value for name, value in self._target.weights().items()}

    def _copy_weights(self) -> None:
        for target, online in zip(self._target.weights().values(), self.model.network.weights().values(), strict=True):
            target.assign(online)

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        losses, errors = self.losses_and_errors(batch)
        self._errors.assign(errors)
        return tf.reduce_mean(batch.get(_WEIGHTS, 1.0) * losses)

    def losses_and_errors(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Of each row. The errors set the priorities."""
        assert isinstance(self._parameters, DQNAgentParameters)
        online, algorithm = self.model.network, self._parameters.algorithm
        after = {name: batch[NEXT + name] for name in online.layout.inputs}
        next_values = _action_values(self._target, after, training=False)
        choosing = _action_values(online, after, training=False) if algorithm.double_q else next_values
        next_value = tf.gather(next_values, tf.argmax(choosing, axis=1), batch_dims=1)
        targets = batch[REWARD] + algorithm.discount * tf.where(batch[TERMINATED], 0.0, next_value)
        values = tf.gather(_action_values(online, batch, training=True), batch[ACTION], batch_dims=1)
        errors = values - tf.stop_gradient(targets)
        head = online.layout.heads[Q_HEAD].parameters
        return head.loss_weight * penalty(head, errors), errors

    def train(self, environment_steps: int) -> dict[str, float]:
        steps, memory = self.model.steps, self._parameters.memory
        between = self._parameters.algorithm.num_steps_between_copying_online_weights_to_target
        period = (steps if isinstance(between, TrainingSteps) else environment_steps) // between.num_steps
        if period != self._target_period:
            self._copy()
            self._target_period = period
        random = np.random.default_rng([self._seed, steps])
        if not self._priorities:
            return self.model.train(self.replay.transitions(self.replay.draw(random, self._batch_size)))
        assert isinstance(memory, PrioritizedExperienceReplayParameters)
        rows, priorities = self._priorities.draw(random, self._batch_size)
        weights = (priorities / priorities.min()) ** np.float32(-memory.beta.value(steps))
        signals = self.model.train(self.replay.transitions(rows) | {_WEIGHTS: weights})
        self._priorities.set(rows, (np.abs(self._errors.numpy()) + memory.epsilon) ** memory.alpha)
        return signals

    def state(self) -> dict[str, np.ndarray]:
        priorities = {_PRIORITIES: self._priorities.state()} if self._priorities else {}
        return self.model.state() | priorities | {_COUNTS: np.array([self._target_period, self.replay.count])}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.model.restore({name: value for name, value in state.items() if name not in (_PRIORITIES, _COUNTS)})
        self._target_period, replay_rows = state[_COUNTS].tolist()
        if self._priorities and _PRIORITIES in state:
            self._priorities.restore(state[_PRIORITIES], replay_rows)
