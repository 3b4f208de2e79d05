"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018)."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.rl.base import ReplayAgent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.schedules import value_at
from coach_ext.core.signals import GRADIENT_NORM, LEARNING_RATE, LOSS
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.replay_buffer import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.networks.ensemble import Ensemble
from coach_ext.networks.framework import Tensor, keras, tf
from coach_ext.networks.heads.policy import POLICY_HEAD
from coach_ext.networks.internals import compiled
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.networks.optimiser import Optimiser
from coach_ext.parameters.continuous import SACAgentParameters

_LOG_DEVIATION_RANGE = (-20.0, 2.0)


def state_size(spaces: Mapping[str, Space]) -> int:
    return sum(math.prod(space.shape) for space in spaces.values())


def flat_states(batch: Batch, spaces: Mapping[str, Space], prefix: str = "") -> np.ndarray:
    parts = [batch[prefix + name] for name in spaces]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)


def unit_actions(actions: np.ndarray, space: Space) -> np.ndarray:
    """From -1 to 1."""
    centre, reach = space.centre_and_reach
    return (actions.astype(np.float32) - centre) / np.where(reach > 0, reach, np.float32(1))


class Flat(NamedTuple):
    """All are float32 arrays, or tensors, with the same leading axes. Actions run from -1 to 1."""

    states: Any
    actions: Any
    rewards: Any
    next_states: Any
    terminated: Any

    @classmethod
    def of(cls, batch: Batch, spaces: Mapping[str, Space], actions: Space) -> Self:
        """From `ReplayBuffer.transitions`."""
        return cls(
            flat_states(batch, spaces),
            unit_actions(batch[ACTION], actions),
            batch[REWARD].astype(np.float32),
            flat_states(batch, spaces, NEXT),
            batch[TERMINATED].astype(np.float32),
        )

    @classmethod
    def joined(cls, parts: Sequence["Flat"], axis: int = 0) -> Self:
        return cls(*(np.concatenate(columns, axis) for columns in zip(*parts, strict=True)))

    def rows(self, indices: Any) -> Self:
        return type(self)(*(column[indices] for column in self))


def squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action from -1 to 1 that standard normal noise draws from the head's outputs, and its log density."""
    mean, log_deviation = tf.split(outputs, 2, axis=-1)
    log_deviation = tf.clip_by_value(log_deviation, *_LOG_DEVIATION_RANGE)
    drawn = mean + tf.exp(log_deviation) * noise
    # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - drawn - tf.nn.softplus(-2 * drawn))
    log_density = -(tf.square(noise) + math.log(2 * math.pi)) / 2 - log_deviation - log_slope
    return tf.tanh(drawn), tf.reduce_sum(log_density, axis=-1)


class SAC(ReplayAgent, parameters=SACAgentParameters):
    model: Learner

    @classmethod
    def check(cls, plan: Plan) -> None:
        for name, space in plan.layout.inputs.items():
            if space.kind != "vector":
                raise plan.agent.error("", f"its critics take numbers, and {name} is [{space}]. Use another level.")
        super().check(plan)

    def build(self) -> None:
        parameters, layout, seed, network = self.parameters, self.plan.layout, self.seed, self.parameters.main_network
        self._algorithm, self._layout, self._network = parameters.algorithm, layout, network
        (self._action_size,) = self.spec.actions.shape
        self.model, self.replay = self.new_learner(self._actor_loss), self.new_replay(parameters.memory.max_size)
        sizes = [state_size(layout.inputs) + self._action_size, *parameters.critic_units, 1]
        # From the same seed, so that the targets begin as copies.
        self._critics, self._targets = (Ensemble(2, sizes, tf.nn.relu, np.random.default_rng(seed)) for _ in range(2))
        self._log_temperature = keras.Variable(np.float32(math.log(self._algorithm.initial_temperature)))
        self._entropy = keras.Variable(np.float32(0), trainable=False)
        settings = dataclasses.replace(network, learning_rate=parameters.critic_learning_rate or network.learning_rate)
        trained = [*self._critics.variables, self._log_temperature]
        self._critic_optimiser = Optimiser(
            settings, tf.distribute.get_strategy(), trained, self._critic_loss, fused=True
        )
        self.model.keep("critic", [*trained, *self._targets.variables, *self._critic_optimiser.variables])
        self._compiled_updates = compiled(self._updates, fused=True)
        self._compiled_draw = compiled(lambda batch: self._draw(batch["states"], batch["noise"])[0], fused=True)

    def _split(self, states: Tensor) -> dict[str, Tensor]:
        spaces = self._layout.inputs
        parts = tf.split(states, [math.prod(space.shape) for space in spaces.values()], axis=1)
        return {name: tf.reshape(part, (-1, *spaces[name].shape)) for name, part in zip(spaces, parts, strict=True)}

    def _draw(self, states: Tensor, noise: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        return squashed(self.model.network.head_outputs(self._split(states), training)[POLICY_HEAD], noise)

    def _values(self, critics: Ensemble, states: Tensor, actions: Tensor) -> Tensor:
        """(2, rows)."""
        scales = [
            self._layout.scales[name] for name, space in self._layout.inputs.items() for _ in np.ndindex(space.shape)
        ]
        return critics(tf.concat([states / tf.constant(scales, tf.float32), actions], axis=1))[:, :, 0]

    def _critic_loss(self, batch: dict[str, Tensor]) -> Tensor:
        """The temperature's loss is added, as it needs only the densities that the targets have drawn already."""
        next_actions, log_densities = map(tf.stop_gradient, self._draw(batch["next_states"], batch["next_noise"]))
        next_values = tf.reduce_min(self._values(self._targets, batch["next_states"], next_actions), axis=0)
        soft_values = next_values - tf.exp(self._log_temperature) * log_densities
        targets = batch["rewards"] + self._algorithm.discount * (1 - batch["terminated"]) * soft_values
        errors = self._values(self._critics, batch["states"], batch["actions"]) - tf.stop_gradient(targets)
        self._entropy.assign(entropy := -tf.reduce_mean(log_densities))
        wanted = -self._action_size if self._algorithm.target_entropy is None else self._algorithm.target_entropy
        steering = self._log_temperature * (entropy - wanted)
        return tf.reduce_mean(tf.square(errors)) + steering - tf.stop_gradient(steering)

    def _actor_loss(self, network: Network, batch: dict[str, Tensor]) -> Tensor:
        actions, log_densities = self._draw(batch["states"], batch["noise"], training=True)
        values = tf.reduce_min(self._values(self._critics, batch["states"], actions), axis=0)
        return tf.reduce_mean(tf.exp(self._log_temperature) * log_densities - values)

    def _updates(self, inputs: dict[str, Tensor]) -> Tensor:
        """Each input has the updates as its first axis. Returns the means of their signals."""
        count = inputs["states"].shape[0]

        def update(index: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
            batch = {name: values[index] for name, values in inputs.items()}
            critic = self._critic_optimiser.step(batch, batch["critic_rate"])
            actor = self.model.optimiser.step(batch, batch["actor_rate"])
            for target, online in zip(self._targets.variables, self._critics.variables, strict=True):
                target.assign_add((online - target) * self._algorithm.rate_for_copying_weights_to_target)
            signals = [critic[0], critic[1], actor[0], tf.exp(self._log_temperature), self._entropy.value]
            return index + 1, totals + tf.stack(signals) / count

        return tf.while_loop(lambda index, _: index < count, update, (0, tf.zeros(5)))[1]

    def draw_actions(self, states: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """From -1 to 1. Each new number of rows is compiled anew."""
        noise = random.standard_normal((len(states), self._action_size), np.float32)
        return np.asarray(self._compiled_draw({"states": states, "noise": noise}).numpy())

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        centre, reach = self.spec.actions.centre_and_reach
        return {ACTION: centre + reach * self.draw_actions(flat_states(batch, self._layout.inputs), random)}

    def real(self, rows: np.ndarray) -> Flat:
        """These rows of the replay, with their shape as the leading axes."""
        flat = Flat.of(self.replay.transitions(rows.ravel()), self._layout.inputs, self.spec.actions)
        return Flat(*(column.reshape(rows.shape + column.shape[1:]) for column in flat))

    def draw_real(self, random: np.random.Generator, shape: tuple[int, ...]) -> Flat:
        return self.real(self.replay.draw(random, math.prod(shape)).reshape(shape))

    @property
    def batches_shape(self) -> tuple[int, int]:
        """The updates of one call, and the rows of each."""
        return self._algorithm.num_consecutive_training_steps, self._network.batch_size

    def learn(self, batches: Flat, random: np.random.Generator) -> dict[str, float]:
        (count, _), rate = self.batches_shape, value_at(self._network.learning_rate, self.model.steps)
        noise, next_noise = random.standard_normal((2, *batches.actions.shape), np.float32)
        inputs = batches._asdict() | {
            "noise": noise,
            "next_noise": next_noise,
            "critic_rate": self._critic_optimiser.next_rates(count),
            "actor_rate": self.model.optimiser.next_rates(count),
        }
        means = self._compiled_updates(inputs).numpy().tolist()
        self._critic_optimiser.count_steps(count)
        self.model.optimiser.count_steps(count)
        return dict(zip((LOSS, GRADIENT_NORM, "Policy Loss", "Temperature", "Entropy"), means, strict=True)) | {
            LEARNING_RATE: rate
        }

    def train(self, environment_steps: int) -> dict[str, float]:
        random = np.random.default_rng([self.seed, self.model.steps])
        return self.learn(self.draw_real(random, self.batches_shape), random)
