"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018)."""

import dataclasses
import math

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.rl.base import ReplayAgent
from coach_ext.agents.rl.flat import FlatTransitions, flat_states, state_size
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.schedules import value_at
from coach_ext.core.signals import GRADIENT_NORM, LEARNING_RATE, LOSS, Row
from coach_ext.core.spaces import Batch
from coach_ext.networks.ensemble import Ensemble
from coach_ext.networks.framework import Tensor, keras, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.heads.policy import POLICY_HEAD
from coach_ext.networks.internals import compiled
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.networks.optimiser import Optimiser
from coach_ext.parameters.continuous import SACAgentParameters

_LOG_DEVIATION_RANGE = (-20.0, 2.0)
_CRITIC_COUNT = 2
#: The names of what `SAC._update` returns, in its order. The first two are the critics'.
_SIGNALS = (LOSS, GRADIENT_NORM, "Policy Loss", "Temperature", "Entropy")


def squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the action from -1 to 1 that standard normal noise draws from the head's outputs, and its log density."""
    mean, log_deviation = tf.split(outputs, 2, axis=-1)
    log_deviation = tf.clip_by_value(log_deviation, *_LOG_DEVIATION_RANGE)
    drawn = mean + tf.exp(log_deviation) * noise
    # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - drawn - tf.nn.softplus(-2 * drawn))
    log_normal_density = -(tf.square(noise) + math.log(2 * math.pi)) / 2 - log_deviation
    log_density = log_normal_density - log_slope
    return tf.tanh(drawn), tf.reduce_sum(log_density, axis=-1)


class SAC(ReplayAgent, parameters=SACAgentParameters):
    """The preset's network is the actor. Twin critics, their targets and the temperature are saved beside it."""

    parameters: SACAgentParameters
    model: Learner

    @classmethod
    def check(cls, plan: Plan) -> None:
        for name, space in plan.layout.inputs.items():
            if space.kind != "vector":
                raise plan.agent.error("", f"its critics take numbers, and {name} is [{space}]. Use another level.")
        super().check(plan)

    def build(self) -> None:
        self._algorithm = self.parameters.algorithm
        self._layout = self.plan.layout
        (self._action_size,) = self.spec.actions.shape
        self.model = self.new_learner(self._actor_loss)
        self.replay = self.new_replay(self.parameters.memory.max_size)
        self._build_critics()
        self._compiled_updates = compiled(self._updates, fused=True)
        self._compiled_draw = compiled(self._draw_without_densities, fused=True)

    def _build_critics(self) -> None:
        """Make the critics, their targets, the temperature and their one optimiser, and have checkpoints keep them."""
        sizes = [state_size(self._layout.inputs) + self._action_size, *self.parameters.critic_units, 1]
        # Both are drawn from the same seed, so that the targets begin as copies.
        self._critics = Ensemble(_CRITIC_COUNT, sizes, tf.nn.relu, np.random.default_rng(self.seed))
        self._target_critics = Ensemble(_CRITIC_COUNT, sizes, tf.nn.relu, np.random.default_rng(self.seed))
        self._log_temperature = keras.Variable(np.float32(math.log(self._algorithm.initial_temperature)))
        #: The critics' loss leaves the policy's entropy here, to be logged.
        self._entropy = keras.Variable(np.float32(0), trainable=False)

        actor_settings = self.parameters.main_network
        rate = self.parameters.critic_learning_rate or actor_settings.learning_rate
        settings = dataclasses.replace(actor_settings, learning_rate=rate)
        trained = [*self._critics.variables, self._log_temperature]
        self._critic_optimiser = Optimiser(
            settings, tf.distribute.get_strategy(), trained, self._critic_loss, fused=True
        )
        self.model.keep("critic", [*trained, *self._target_critics.variables, *self._critic_optimiser.variables])

    def _observations_of(self, states: Tensor) -> Tensors:
        """Split flat states into the observations that the actor takes."""
        spaces = self._layout.inputs
        parts = tf.split(states, [math.prod(space.shape) for space in spaces.values()], axis=1)
        return {name: tf.reshape(part, (-1, *spaces[name].shape)) for name, part in zip(spaces, parts, strict=True)}

    def _draw(self, states: Tensor, noise: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return the actions that this noise draws from the actor, and their log densities."""
        outputs = self.model.network.head_outputs(self._observations_of(states), training)
        return squashed(outputs[POLICY_HEAD], noise)

    def _draw_without_densities(self, batch: Tensors) -> Tensor:
        actions, _ = self._draw(batch["states"], batch["noise"])
        return actions

    def _values(self, critics: Ensemble, states: Tensor, actions: Tensor) -> Tensor:
        """Return each critic's value of each row, as (critics, rows). States are scaled as the actor scales them."""
        scales = []
        for name, space in self._layout.inputs.items():
            scales += [self._layout.scales[name]] * math.prod(space.shape)
        inputs = tf.concat([states / tf.constant(scales, tf.float32), actions], axis=1)
        return critics(inputs)[:, :, 0]

    def _critic_loss(self, batch: Tensors) -> Tensor:
        """Return the critics' mean squared error, with the gradient of the temperature's loss added.

        The temperature is trained here, as it needs only the densities that were drawn for the critics' targets.
        """
        next_actions, log_densities = self._draw(batch["next_states"], batch["next_noise"])
        next_actions = tf.stop_gradient(next_actions)
        log_densities = tf.stop_gradient(log_densities)
        next_values = tf.reduce_min(self._values(self._target_critics, batch["next_states"], next_actions), axis=0)
        soft_values = next_values - tf.exp(self._log_temperature) * log_densities
        targets = batch["rewards"] + self._algorithm.discount * (1 - batch["terminated"]) * soft_values
        errors = self._values(self._critics, batch["states"], batch["actions"]) - tf.stop_gradient(targets)

        entropy = -tf.reduce_mean(log_densities)
        self._entropy.assign(entropy)
        temperature_loss = self._log_temperature * (entropy - self._target_entropy)
        # Its value is taken away again, so that the logged loss is the critics' alone.
        return tf.reduce_mean(tf.square(errors)) + temperature_loss - tf.stop_gradient(temperature_loss)

    @property
    def _target_entropy(self) -> float:
        declared = self._algorithm.target_entropy
        return -self._action_size if declared is None else declared

    def _actor_loss(self, network: Network, batch: Tensors) -> Tensor:
        """Return minus the soft value of freshly drawn actions, by the more cautious critic."""
        actions, log_densities = self._draw(batch["states"], batch["noise"], training=True)
        values = tf.reduce_min(self._values(self._critics, batch["states"], actions), axis=0)
        return tf.reduce_mean(tf.exp(self._log_temperature) * log_densities - values)

    def _update(self, batch: Tensors) -> list[Tensor]:
        """Train the critics and then the actor on one batch, move the targets, and return the `_SIGNALS`."""
        critic_signals = self._critic_optimiser.step(batch, batch["critic_rate"])
        actor_signals = self.model.optimiser.step(batch, batch["actor_rate"])
        for target, online in zip(self._target_critics.variables, self._critics.variables, strict=True):
            target.assign_add((online - target) * self._algorithm.rate_for_copying_weights_to_target)
        critic_loss = critic_signals[0]
        critic_gradient_norm = critic_signals[1]
        actor_loss = actor_signals[0]
        return [critic_loss, critic_gradient_norm, actor_loss, tf.exp(self._log_temperature), self._entropy.value]

    def _updates(self, batches: Tensors) -> Tensor:
        """Run an update for each batch, and return the means of the `_SIGNALS`. The first axis counts the batches."""
        count = batches["states"].shape[0]

        def is_unfinished(index: Tensor, means: Tensor) -> Tensor:
            return index < count

        def run_next(index: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
            signals = self._update({name: values[index] for name, values in batches.items()})
            return index + 1, means + tf.stack(signals) / count

        _, means = tf.while_loop(is_unfinished, run_next, (0, tf.zeros(len(_SIGNALS))))
        return means

    def draw_actions(self, states: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return an action from -1 to 1 for each flat state. Each new number of rows is compiled anew."""
        noise = random.standard_normal((len(states), self._action_size), np.float32)
        return np.asarray(self._compiled_draw({"states": states, "noise": noise}).numpy())

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        centre, reach = self.spec.actions.centre_and_reach
        unit_actions = self.draw_actions(flat_states(batch, self._layout.inputs), random)
        return {ACTION: centre + reach * unit_actions}

    def read_replay(self, rows: np.ndarray) -> FlatTransitions:
        """Return these rows of the replay buffer, with the shape of `rows` as the leading axes."""
        batch = self.replay.transitions(rows.ravel())
        transitions = FlatTransitions.of(batch, self._layout.inputs, self.spec.actions)
        return FlatTransitions(*(column.reshape(rows.shape + column.shape[1:]) for column in transitions))

    def draw_from_replay(self, random: np.random.Generator, shape: tuple[int, ...]) -> FlatTransitions:
        """Return evenly drawn transitions of the replay buffer, with `shape` as the leading axes."""
        rows = self.replay.draw(random, math.prod(shape))
        return self.read_replay(rows.reshape(shape))

    @property
    def batches_shape(self) -> tuple[int, int]:
        """How many updates one call of `learn` runs, and how many rows each has."""
        return self._algorithm.num_consecutive_training_steps, self.parameters.main_network.batch_size

    def learn(self, batches: FlatTransitions, random: np.random.Generator) -> Row:
        """Run an update for each batch in one compiled call, and return the mean signals. See `batches_shape`."""
        updates, _ = self.batches_shape
        learning_rate = value_at(self.parameters.main_network.learning_rate, self.model.steps)
        noise, next_noise = random.standard_normal((2, *batches.actions.shape), np.float32)
        inputs = batches._asdict() | {
            "noise": noise,
            "next_noise": next_noise,
            "critic_rate": self._critic_optimiser.next_rates(updates),
            "actor_rate": self.model.optimiser.next_rates(updates),
        }
        means = self._compiled_updates(inputs).numpy().tolist()
        self._critic_optimiser.count_steps(updates)
        self.model.optimiser.count_steps(updates)
        signals = dict(zip(_SIGNALS, means, strict=True))
        return signals | {LEARNING_RATE: learning_rate}

    def train(self, environment_steps: int) -> Row:
        random = np.random.default_rng([self.seed, self.model.steps])
        return self.learn(self.draw_from_replay(random, self.batches_shape), random)
