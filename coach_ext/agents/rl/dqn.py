"""Deep Q-learning (Mnih et al., 2015). Double targets, n-step returns, a dueling head and priorities are options."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.rl.base import ReplayAgent, check_choices
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.schedules import TrainingSteps
from coach_ext.core.spaces import Batch
from coach_ext.data.replay_buffer import DISCOUNT, NEXT, Priorities
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.networks.framework import TUNING, Tensor, keras, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.heads.policy import POLICY_HEAD, Q_HEAD, VALUE_HEAD
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.parameters.teachers import (
    CustomAgentParameters,
    DQNAgentParameters,
    PrioritizedExperienceReplayParameters,
)

_WEIGHTS, _PRIORITIES, _COUNTS = "importance:", "priorities", "counts"
_SMALL_BATCH = 64
_PUBLIC_NAMES = {Q_HEAD: "q", POLICY_HEAD: "policy", VALUE_HEAD: "value"}


def _action_values(network: Network, observations: Tensors, training: bool) -> Tensor:
    outputs = network.head_outputs(observations, training)
    if VALUE_HEAD not in outputs:
        return outputs[Q_HEAD]
    return outputs[VALUE_HEAD] + outputs[Q_HEAD] - tf.reduce_mean(outputs[Q_HEAD], axis=1, keepdims=True)


class DQN(ReplayAgent, parameters=DQNAgentParameters):
    model: Learner

    @classmethod
    def check(cls, plan: Plan) -> None:
        check_choices(plan)
        super().check(plan)

    def build(self) -> None:
        memory, self._batch_size = self.parameters.memory, self.parameters.main_network.batch_size
        TUNING.small_matrices = self.plan.layout.is_light and self._batch_size <= _SMALL_BATCH
        self.model, self.replay = self.new_learner(self.loss), self.new_replay(memory.max_size)
        self._priorities = (
            Priorities(self.replay) if isinstance(memory, PrioritizedExperienceReplayParameters) else None
        )
        self._target = Network(self.plan.layout)
        self._copy = tf.function(self._copy_weights, autograph=False)
        #: The period of copying in which the target network was made.
        self._target_period = -1
        self._errors = keras.Variable(np.zeros(self._batch_size, np.float32), trainable=False)
        self.model.further_variables = {f"target {name}": value for name, value in self._target.weights().items()}

    def _copy_weights(self) -> None:
        for target, online in zip(self._target.weights().values(), self.model.network.weights().values(), strict=True):
            target.assign(online)

    def loss(self, network: Network, batch: dict[str, Tensor]) -> Tensor:
        losses, errors = self.losses_and_errors(batch)
        self._errors.assign(errors)
        return tf.reduce_mean(batch.get(_WEIGHTS, 1.0) * losses)

    def losses_and_errors(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Of each row. The errors set the priorities."""
        online, algorithm = self.model.network, self.parameters.algorithm
        after = {name: batch[NEXT + name] for name in online.layout.inputs}
        next_values = _action_values(self._target, after, training=False)
        choosing = _action_values(online, after, training=False) if algorithm.double_q else next_values
        next_value = tf.gather(next_values, tf.argmax(choosing, axis=1), batch_dims=1)
        targets = batch[REWARD] + batch[DISCOUNT] * tf.where(batch[TERMINATED], 0.0, next_value)
        values = tf.gather(_action_values(online, batch, training=True), batch[ACTION], batch_dims=1)
        errors = values - tf.stop_gradient(targets)
        head = online.layout.heads[Q_HEAD].head
        return head.loss_weight * head.penalty(errors), errors

    def _batch(self, rows: np.ndarray) -> Batch:
        return self.replay.returns(rows, self.parameters.algorithm.n_step, self.parameters.algorithm.discount)

    def train(self, environment_steps: int) -> dict[str, float]:
        steps, memory = self.model.steps, self.parameters.memory
        between = self.parameters.algorithm.num_steps_between_copying_online_weights_to_target
        period = (steps if isinstance(between, TrainingSteps) else environment_steps) // between.num_steps
        if period != self._target_period:
            self._copy()
            self._target_period = period
        random = np.random.default_rng([self.seed, steps])
        if not self._priorities:
            return self.model.train(self._batch(self.replay.draw(random, self._batch_size)))
        rows, priorities = self._priorities.draw(random, self._batch_size)
        weights = (priorities / priorities.min()) ** np.float32(-memory.beta.value(steps))
        signals = self.model.train(self._batch(rows) | {_WEIGHTS: weights})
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


class Transitions(NamedTuple):
    observations: dict[str, Tensor]
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    next_observations: dict[str, Tensor]


def _callable(network: Network, training: bool) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
    return lambda seen: {
        _PUBLIC_NAMES.get(name, name): values for name, values in network.head_outputs(seen, training).items()
    }


class CustomAgent(DQN, parameters=CustomAgentParameters):
    """A preset's own loss, on DQN's replay, target network and exploration."""

    def _batch(self, rows: np.ndarray) -> Batch:
        return self.replay.transitions(rows)

    def losses_and_errors(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        network = self.model.network
        before, after = ({name: batch[prefix + name] for name in network.layout.inputs} for prefix in ("", NEXT))
        transitions = Transitions(before, batch[ACTION], batch[REWARD], batch[TERMINATED], after)
        losses = self.parameters.loss(_callable(network, True), _callable(self._target, False), transitions)
        if (shape := getattr(losses, "shape", None)) != batch[REWARD].shape:
            raise self.parameters.error("", f"its loss has the shape {shape}. Return one for each row of the batch.")
        return losses, losses
