"""Model-based policy optimisation (Janner et al., 2019): SAC, fed mostly by short rollouts of a learnt model."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from coach_ext.agents.rl.sac import SAC, Flat, state_size
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.schedules import value_at
from coach_ext.networks.ensemble import Ensemble
from coach_ext.networks.framework import TUNING, Tensor, keras, tf
from coach_ext.networks.internals import compiled
from coach_ext.networks.optimiser import Optimiser
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.parameters.continuous import DynamicsParameters, MBPOAgentParameters

_MOST_HELD_OUT = 5000
#: Every call has one size, so that it is compiled once.
_CHUNK_ROWS = 256
_LOG_VARIANCE_RANGE = (-10.0, 0.5)
_WORTHWHILE_GAIN = 0.01
_ERROR, _LENGTH = "Model Holdout Error", "Rollout Length"


def _inputs(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.concatenate([states, actions], axis=1)


class Dynamics:
    """Inputs are normalised anew at each fit. Outputs keep the scales of the first, so that errors can be compared."""

    def __init__(self, parameters: DynamicsParameters, state_size: int, action_size: int, seed: int) -> None:
        self._parameters, self._seed, inputs, outputs = parameters, seed, state_size + action_size, state_size + 1
        random = np.random.default_rng([seed, 1])
        self._members = Ensemble(parameters.ensemble_size, [inputs, *parameters.units, 2 * outputs], tf.nn.silu, random)
        settings = NetworkParameters(
            learning_rate=parameters.learning_rate, adam_optimizer_beta2=0.999, optimizer_epsilon=1e-8
        )
        self._optimiser = Optimiser(
            settings, tf.distribute.get_strategy(), self._members.variables, self._loss, fused=True
        )
        #: Each is a mean and a deviation.
        self._input_scales, self._output_scales = (
            keras.Variable(np.zeros((2, size), np.float32), trainable=False) for size in (inputs, outputs)
        )
        self._elites = keras.Variable(np.arange(parameters.elites, dtype=np.int32), dtype="int32", trainable=False)
        self.variables = [
            *self._members.variables,
            *self._optimiser.variables,
            self._input_scales,
            self._output_scales,
            self._elites,
        ]
        self._compiled_means = compiled(lambda batch: self._predict(batch["inputs"])[0], fused=True)
        self._compiled_draw = compiled(self._draw, fused=True)

    def _predict(self, inputs: Tensor, members: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The means and log variances of the scaled outputs."""
        normalised = (inputs - self._input_scales[0]) / self._input_scales[1]
        means, log_variances = tf.split(self._members(normalised, members), 2, axis=-1)
        least, most = _LOG_VARIANCE_RANGE  # Softly, so that a variance at its bound can still leave it.
        return means, least + tf.nn.softplus(most - tf.nn.softplus(most - log_variances) - least)

    def _loss(self, batch: dict[str, Tensor]) -> Tensor:
        means, log_variances = self._predict(batch["inputs"])
        surprise = tf.square(means - batch["targets"]) * tf.exp(-log_variances) + log_variances
        decay = self._parameters.weight_decay * tf.add_n([tf.nn.l2_loss(kernel) for kernel in self._members.kernels])
        return tf.reduce_sum(tf.reduce_mean(surprise, axis=(1, 2))) + decay

    def _errors(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each member's mean squared error."""
        padded = np.resize(inputs, (math.ceil(len(inputs) / _CHUNK_ROWS), _CHUNK_ROWS, inputs.shape[1]))
        means = np.concatenate([self._compiled_means({"inputs": chunk}).numpy() for chunk in padded], axis=1)
        return np.asarray(np.square(means[:, : len(inputs)] - targets).mean(axis=(1, 2)))

    def _held_out(self, numbers: np.ndarray) -> np.ndarray:
        """By a row's number alone. A row that an earlier fit had trained on would flatter the model."""
        spread = (numbers * (math.sqrt(5) - 1) / 2) % 1
        held = spread < min(self._parameters.holdout_share, _MOST_HELD_OUT / len(numbers))
        return held if held.any() and not held.all() else np.arange(len(numbers)) == 0

    def fit(self, real: Flat, numbers: np.ndarray) -> float:
        """`numbers` are the rows' in the replay. Returns the elites' hold-out error, in variances of the outputs."""
        parameters, random = self._parameters, np.random.default_rng([self._seed, self._optimiser.steps])
        inputs, targets = (
            _inputs(real.states, real.actions),
            np.column_stack([real.next_states - real.states, real.rewards]),
        )
        self._input_scales.assign(_scales(inputs))
        if not self._output_scales.numpy().any():
            self._output_scales.assign(_scales(targets))
        targets = (targets - self._output_scales.numpy()[0]) / self._output_scales.numpy()[1]
        held = self._held_out(numbers)
        training = np.flatnonzero(~held | held.all())
        best, stale = self._errors(inputs[held], targets[held]), 0
        kept = [variable.numpy() for variable in self._members.variables]
        shape = (math.ceil(len(training) / parameters.batch_size), parameters.batch_size)
        for _ in range(parameters.max_epochs):
            # Each member sees the rows in an order of its own.
            orders = [np.resize(random.permutation(training), shape) for _ in range(parameters.ensemble_size)]
            for rows in np.stack(orders, axis=1):
                self._optimiser.update({"inputs": inputs[rows], "targets": targets[rows]})
            errors = self._errors(inputs[held], targets[held])
            improved = errors < best * (1 - _WORTHWHILE_GAIN)
            best[improved] = errors[improved]
            for weights, variable in zip(kept, self._members.variables, strict=True):
                weights[improved] = variable.numpy()[improved]
            if (stale := 0 if improved.any() else stale + 1) >= parameters.patience:
                break
        for weights, variable in zip(kept, self._members.variables, strict=True):
            variable.assign(weights)
        self._elites.assign(elites := np.argsort(best)[: parameters.elites].astype(np.int32))
        return float(best[elites].mean())

    def _draw(self, batch: dict[str, Tensor]) -> Tensor:
        means, log_variances = self._predict(batch["inputs"], self._elites)
        return (means + tf.exp(log_variances / 2) * batch["noise"]) * self._output_scales[1] + self._output_scales[0]

    @property
    def chunk_rows(self) -> int:
        return self._parameters.elites * _CHUNK_ROWS

    def step(
        self, states: np.ndarray, actions: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next states and the rewards of `chunk_rows` rows, each drawn from an elite that chance picks."""
        order, shape = random.permutation(len(states)), (self._parameters.elites, _CHUNK_ROWS)
        noise = random.standard_normal((*shape, states.shape[1] + 1), np.float32)
        drawn = self._compiled_draw({"inputs": _inputs(states, actions)[order].reshape(*shape, -1), "noise": noise})
        outputs = drawn.numpy().reshape(len(states), -1)[np.argsort(order)]
        return states + outputs[:, :-1], outputs[:, -1]


def _scales(values: np.ndarray) -> np.ndarray:
    deviations = values.std(axis=0)
    return np.stack([values.mean(axis=0), np.where(deviations > 1e-6, deviations, np.float32(1))])


class MBPO(SAC, parameters=MBPOAgentParameters):
    """Rollouts are not saved. A resumed run fits the model again, and makes new ones."""

    def build(self) -> None:
        TUNING.large_matrices = True
        super().build()
        parameters = self.parameters
        self._dynamics = Dynamics(parameters.dynamics, state_size(self._layout.inputs), self._action_size, self.seed)
        self.model.keep("dynamics", self._dynamics.variables)
        self._rollouts = deque[Flat](maxlen=parameters.retained_fits)
        self._fitted_period, self._has_warned = -1, False

    def _ends(self, states: np.ndarray) -> np.ndarray:
        if not (terminates := self.parameters.terminates):
            return np.zeros(len(states), bool)
        try:
            return np.asarray(terminates(states), bool).reshape(len(states))
        except Exception as error:  # The user's own code.
            raise self.parameters.error(
                "terminates",
                f"it failed with {error!r}. It gets {states.shape} observations, and gives a bool for each.",
            ) from None

    def _roll_out(self, length: int, random: np.random.Generator) -> Iterator[Flat]:
        size, wanted = self._dynamics.chunk_rows, self.parameters.rollouts_per_fit
        for first in range(0, wanted, size):
            states, going = self.draw_real(random, (size,)).states, np.arange(first, first + size) < wanted
            for _ in range(length):
                actions = self.draw_actions(states, random)
                next_states, rewards = self._dynamics.step(states, actions, random)
                going &= np.isfinite(next_states).all(axis=1) & np.isfinite(rewards)
                next_states = np.where(going[:, None], next_states, states)
                ends = self._ends(next_states)
                yield Flat(states, actions, rewards, next_states, ends.astype(np.float32)).rows(going)
                states, going = next_states, going & ~ends
                if not going.any():
                    break

    def _refit(self, environment_steps: int, random: np.random.Generator) -> dict[str, float]:
        rows = np.arange(self.replay.oldest, self.replay.count)
        real = self.real(rows := rows[self.replay.is_transition(rows)])
        if not self._has_warned and (wrong := np.sum(self._ends(real.next_states) != real.terminated)):
            self._has_warned = True
            console.warn(
                f"agent_params.terminates is wrong about {wrong:,} of {len(rows):,} real steps, so the model's "
                "episodes end differently. Give a function that says of each observation whether the episode ends."
            )
        error = self._dynamics.fit(real, rows)
        length = max(math.floor(value_at(self.parameters.rollout_length, environment_steps)), 1)
        self._rollouts.append(Flat.joined(list(self._roll_out(length, random))))
        if not len(self._rollouts[-1].states):
            raise RunError("The model of the dynamics gives no numbers. Lower dynamics.learning_rate.")
        self._imagined = Flat.joined(self._rollouts)
        return {_ERROR: error, _LENGTH: length}

    def train(self, environment_steps: int) -> dict[str, float]:
        random, signals = np.random.default_rng([self.seed, self.model.steps]), {}
        if (period := environment_steps // self.parameters.steps_between_fits.num_steps) != self._fitted_period:
            signals, self._fitted_period = self._refit(environment_steps, random), period
        updates, size = self.batches_shape
        real = round(size * self.parameters.real_share)
        parts = [self._imagined.rows(random.integers(len(self._imagined.states), size=(updates, size - real)))]
        parts += [self.draw_real(random, (updates, real))] if real else []
        return self.learn(Flat.joined(parts, axis=1), random) | signals
