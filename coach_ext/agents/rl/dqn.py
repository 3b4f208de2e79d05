"""Deep Q-learning (Mnih et al., 2015). Double targets, n-step returns, a dueling head and priorities are options."""

import abc
from collections.abc import Mapping

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.rl.base import ReplayAgent, check_choices
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.schedules import TrainingSteps
from coach_ext.core.signals import Row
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
    HeadsFunction,
    PrioritizedExperienceReplayParameters,
    Transitions,
)

#: The key of each row's importance weight, in a batch that was drawn by priority.
_IMPORTANCE = "importance:"
# These are the keys that a checkpoint has beside the model's.
_PRIORITIES = "priorities"
_COUNTS = "counts"
#: Up to this batch size, a light network's matrices count as small.
_SMALL_BATCH = 64
#: A preset's own loss knows the heads by these names.
_PUBLIC_NAMES = {Q_HEAD: "q", POLICY_HEAD: "policy", VALUE_HEAD: "value"}


class TargetNetworkAgent(ReplayAgent):
    """An agent with discrete actions, a replay buffer that may be prioritised, and a lagging copy of its network.

    A subclass says what a batch holds, and what the loss of each row is.
    """

    parameters: DQNAgentParameters | CustomAgentParameters
    model: Learner

    @classmethod
    def check(cls, plan: Plan) -> None:
        check_choices(plan)
        super().check(plan)

    def build(self) -> None:
        memory = self.parameters.memory
        self._batch_size = self.parameters.main_network.batch_size
        TUNING.small_matrices = self.plan.layout.is_light and self._batch_size <= _SMALL_BATCH
        self.model = self.new_learner(self.loss)
        self.replay = self.new_replay(memory.max_size)
        self._priorities: Priorities | None = None
        if isinstance(memory, PrioritizedExperienceReplayParameters):
            self._priorities = Priorities(self.replay)

        self._target = Network(self.plan.layout)
        self._compiled_copy = tf.function(self._copy_weights, autograph=False)
        #: The number of the period in which the target network last took over the online network's weights.
        self._target_period = -1
        #: The compiled step leaves each row's error here, for the priorities.
        self._errors = keras.Variable(np.zeros(self._batch_size, np.float32), trainable=False)
        self.model.further_variables = {f"target {name}": value for name, value in self._target.weights().items()}

    @abc.abstractmethod
    def _batch(self, rows: np.ndarray) -> Batch:
        """Return the training batch for these rows of the replay buffer."""

    @abc.abstractmethod
    def losses_and_errors(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Return each row's loss, and its error, which sets its priority. Both are (rows,)."""

    def loss(self, network: Network, batch: Tensors) -> Tensor:
        """Return the mean of the rows' losses, by any importance weights, and keep the rows' errors."""
        losses, errors = self.losses_and_errors(batch)
        self._errors.assign(errors)
        return tf.reduce_mean(batch.get(_IMPORTANCE, 1.0) * losses)

    def _copy_weights(self) -> None:
        for target, online in zip(self._target.weights().values(), self.model.network.weights().values(), strict=True):
            target.assign(online)

    def _renew_target_if_due(self, environment_steps: int) -> None:
        interval = self.parameters.algorithm.num_steps_between_copying_online_weights_to_target
        elapsed = self.model.steps if isinstance(interval, TrainingSteps) else environment_steps
        period = elapsed // interval.num_steps
        if period != self._target_period:
            self._compiled_copy()
            self._target_period = period

    def train(self, environment_steps: int) -> Row:
        self._renew_target_if_due(environment_steps)
        random = np.random.default_rng([self.seed, self.model.steps])
        if self._priorities:
            return self._train_by_priority(self._priorities, random)
        rows = self.replay.draw(random, self._batch_size)
        return self.model.train(self._batch(rows))

    def _train_by_priority(self, priorities: Priorities, random: np.random.Generator) -> Row:
        """Train on rows that are drawn by priority, and give them new priorities from their errors."""
        memory = self.parameters.memory
        assert isinstance(memory, PrioritizedExperienceReplayParameters)
        rows, row_priorities = priorities.draw(random, self._batch_size)
        # A row that is drawn more often counts less. The batch's rarest row counts 1.
        beta = memory.beta.value(self.model.steps)
        importance = (row_priorities / row_priorities.min()) ** np.float32(-beta)
        signals = self.model.train(self._batch(rows) | {_IMPORTANCE: importance})
        priorities.set(rows, (np.abs(self._errors.numpy()) + memory.epsilon) ** memory.alpha)
        return signals

    def state(self) -> dict[str, np.ndarray]:
        state = self.model.state()
        if self._priorities:
            state[_PRIORITIES] = self._priorities.state()
        state[_COUNTS] = np.array([self._target_period, self.replay.count])
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.model.restore({name: value for name, value in state.items() if name not in (_PRIORITIES, _COUNTS)})
        self._target_period, replay_rows = state[_COUNTS].tolist()
        if self._priorities and _PRIORITIES in state:
            self._priorities.restore(state[_PRIORITIES], replay_rows)


def _action_values(network: Network, observations: Tensors, training: bool) -> Tensor:
    """Return the Q value of each action, as (rows, actions)."""
    outputs = network.head_outputs(observations, training)
    if VALUE_HEAD not in outputs:
        return outputs[Q_HEAD]
    # A dueling network gives the state's value, and each action's advantage.
    advantages = outputs[Q_HEAD]
    return outputs[VALUE_HEAD] + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)


class DQN(TargetNetworkAgent, parameters=DQNAgentParameters):
    """Learns each action's value from its n-step return, and the target network's value of what follows."""

    parameters: DQNAgentParameters

    def _batch(self, rows: np.ndarray) -> Batch:
        algorithm = self.parameters.algorithm
        return self.replay.returns(rows, algorithm.n_step, algorithm.discount)

    def _best_next_value(self, batch: Tensors) -> Tensor:
        """Return the target network's value of the best next action. In double DQN, the online network picks that."""
        online = self.model.network
        next_observations = {name: batch[NEXT + name] for name in online.layout.inputs}
        next_values = _action_values(self._target, next_observations, training=False)
        choosing_values = next_values
        if self.parameters.algorithm.double_q:
            choosing_values = _action_values(online, next_observations, training=False)
        return tf.gather(next_values, tf.argmax(choosing_values, axis=1), batch_dims=1)

    def losses_and_errors(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        online = self.model.network
        next_value = self._best_next_value(batch)
        targets = batch[REWARD] + batch[DISCOUNT] * tf.where(batch[TERMINATED], 0.0, next_value)
        values = tf.gather(_action_values(online, batch, training=True), batch[ACTION], batch_dims=1)
        errors = values - tf.stop_gradient(targets)
        head = online.layout.heads[Q_HEAD].head
        return head.loss_weight * head.penalty(errors), errors


def _with_public_names(network: Network, training: bool) -> HeadsFunction:
    """Return the network as a preset's own loss calls it."""

    def head_outputs(observations: Tensors) -> Tensors:
        outputs = network.head_outputs(observations, training)
        return {_PUBLIC_NAMES.get(name, name): values for name, values in outputs.items()}

    return head_outputs


class CustomAgent(TargetNetworkAgent, parameters=CustomAgentParameters):
    """Learns by a preset's own loss, with DQN's replay buffer, target network and exploration."""

    parameters: CustomAgentParameters

    def _batch(self, rows: np.ndarray) -> Batch:
        return self.replay.transitions(rows)

    def losses_and_errors(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        inputs = self.model.network.layout.inputs
        transitions = Transitions(
            observations={name: batch[name] for name in inputs},
            actions=batch[ACTION],
            rewards=batch[REWARD],
            terminated=batch[TERMINATED],
            next_observations={name: batch[NEXT + name] for name in inputs},
        )
        online = _with_public_names(self.model.network, training=True)
        target = _with_public_names(self._target, training=False)
        losses = self.parameters.loss(online, target, transitions)
        shape = getattr(losses, "shape", None)
        if shape != batch[REWARD].shape:
            raise self.parameters.error("", f"its loss has the shape {shape}. Return one for each row of the batch.")
        return losses, losses  # The loss itself sets a row's priority.
