"""MBPO's learnt model: an ensemble of Gaussians over the change of state and the reward that an action brings."""

import math

import numpy as np

from coach_ext.agents.rl.flat import FlatTransitions
from coach_ext.networks.ensemble import Ensemble
from coach_ext.networks.framework import Tensor, keras, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.internals import compiled
from coach_ext.networks.optimiser import Optimiser
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.parameters.continuous import DynamicsParameters

#: It keeps the numbers of the first weights apart from all else that the run's seed decides.
_FIRST_WEIGHTS_STREAM = 1
_MOST_HELD_OUT = 5000
#: Every call gives each member so many rows, so that it is compiled once.
_CHUNK_ROWS = 256
_LEAST_LOG_VARIANCE = -10.0
_MOST_LOG_VARIANCE = 0.5
#: A member has improved if its hold-out error has fallen by this share.
_WORTHWHILE_GAIN = 0.01
#: A number whose deviation is no more than this is taken to be constant, and is not scaled.
_LEAST_DEVIATION = 1e-6
# Scales are (2, numbers), with these rows.
_MEAN = 0
_DEVIATION = 1


def _inputs(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.concatenate([states, actions], axis=1)


def _scales(values: np.ndarray) -> np.ndarray:
    """Return the mean and the deviation of each column, as (2, columns)."""
    deviations = values.std(axis=0)
    return np.stack([values.mean(axis=0), np.where(deviations > _LEAST_DEVIATION, deviations, np.float32(1))])


class Dynamics:
    """Predicts the change of state and then the reward, from a flat state and an action.

    Inputs are normalised anew at each fit. Outputs keep the scales of the first fit, so that errors can be compared.
    """

    def __init__(self, parameters: DynamicsParameters, state_size: int, action_size: int, seed: int) -> None:
        self._parameters = parameters
        self._seed = seed
        input_size = state_size + action_size
        output_size = state_size + 1
        sizes = [input_size, *parameters.units, 2 * output_size]  # Each output has a mean and a log variance.
        random = np.random.default_rng([seed, _FIRST_WEIGHTS_STREAM])
        self._members = Ensemble(parameters.ensemble_size, sizes, tf.nn.silu, random)
        settings = NetworkParameters(
            learning_rate=parameters.learning_rate, adam_optimizer_beta2=0.999, optimizer_epsilon=1e-8
        )
        self._optimiser = Optimiser(
            settings, tf.distribute.get_strategy(), self._members.variables, self._loss, fused=True
        )
        self._input_scales = keras.Variable(np.zeros((2, input_size), np.float32), trainable=False)
        self._output_scales = keras.Variable(np.zeros((2, output_size), np.float32), trainable=False)
        #: The indices of the members that make rollouts.
        self._elites = keras.Variable(np.arange(parameters.elites, dtype=np.int32), dtype="int32", trainable=False)
        #: All that a checkpoint keeps.
        self.variables = [
            *self._members.variables,
            *self._optimiser.variables,
            self._input_scales,
            self._output_scales,
            self._elites,
        ]
        self._compiled_means = compiled(self._means, fused=True)
        self._compiled_draw = compiled(self._draw, fused=True)

    def _predict(self, inputs: Tensor, members: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the means and the log variances of the scaled outputs, each as (members, rows, outputs)."""
        normalised = (inputs - self._input_scales[_MEAN]) / self._input_scales[_DEVIATION]
        means, log_variances = tf.split(self._members(normalised, members), 2, axis=-1)
        # The bounds are soft, so that a variance at its bound can still leave it.
        log_variances = _MOST_LOG_VARIANCE - tf.nn.softplus(_MOST_LOG_VARIANCE - log_variances)
        log_variances = _LEAST_LOG_VARIANCE + tf.nn.softplus(log_variances - _LEAST_LOG_VARIANCE)
        return means, log_variances

    def _means(self, batch: Tensors) -> Tensor:
        means, _ = self._predict(batch["inputs"])
        return means

    def _loss(self, batch: Tensors) -> Tensor:
        """Return the members' Gaussian negative log likelihoods, doubled and summed, plus the weight decay."""
        means, log_variances = self._predict(batch["inputs"])
        surprise = tf.square(means - batch["targets"]) * tf.exp(-log_variances) + log_variances
        decay = self._parameters.weight_decay * tf.add_n([tf.nn.l2_loss(kernel) for kernel in self._members.kernels])
        return tf.reduce_sum(tf.reduce_mean(surprise, axis=(1, 2))) + decay

    def _errors(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each member's mean squared error."""
        chunk_count = math.ceil(len(inputs) / _CHUNK_ROWS)
        chunks = np.resize(inputs, (chunk_count, _CHUNK_ROWS, inputs.shape[1]))  # Repeated rows fill the last one.
        padded_means = np.concatenate([self._compiled_means({"inputs": chunk}).numpy() for chunk in chunks], axis=1)
        means = padded_means[:, : len(inputs)]
        return np.asarray(np.square(means - targets).mean(axis=(1, 2)))

    def _held_out(self, row_numbers: np.ndarray) -> np.ndarray:
        """Return whether each row of the replay buffer is held out.

        That follows from a row's number, since a row that an earlier fit had trained on would flatter the model.
        """
        # Multiples of the golden ratio spread evenly from 0 to 1.
        spread = (row_numbers * (math.sqrt(5) - 1) / 2) % 1
        share = min(self._parameters.holdout_share, _MOST_HELD_OUT / len(row_numbers))
        is_held_out = spread < share
        if is_held_out.any() and not is_held_out.all():
            return is_held_out
        return np.arange(len(row_numbers)) == 0  # Of too few rows to divide, the first is held out.

    def fit(self, real: FlatTransitions, row_numbers: np.ndarray) -> float:
        """Train on these transitions, choose the elites, and return their hold-out error, in variances of the outputs.

        `row_numbers` are the transitions' rows in the replay buffer.
        """
        inputs = _inputs(real.states, real.actions)
        targets = np.column_stack([real.next_states - real.states, real.rewards])
        self._input_scales.assign(_scales(inputs))
        is_first_fit = not self._output_scales.numpy().any()
        if is_first_fit:
            self._output_scales.assign(_scales(targets))
        output_means, output_deviations = self._output_scales.numpy()
        scaled_targets = (targets - output_means) / output_deviations

        errors = self._train_with_early_stopping(inputs, scaled_targets, self._held_out(row_numbers))
        elites = np.argsort(errors)[: self._parameters.elites].astype(np.int32)
        self._elites.assign(elites)
        return float(errors[elites].mean())

    def _train_with_early_stopping(
        self, inputs: np.ndarray, targets: np.ndarray, is_held_out: np.ndarray
    ) -> np.ndarray:
        """Train until no member improves, leave each with its best weights, and return their hold-out errors."""
        random = np.random.default_rng([self._seed, self._optimiser.steps])
        training_rows = np.flatnonzero(~is_held_out)
        if not len(training_rows):  # A single row has to serve for both.
            training_rows = np.flatnonzero(is_held_out)
        held_inputs = inputs[is_held_out]
        held_targets = targets[is_held_out]

        variables = self._members.variables  # Each has the members as its first axis.
        best_errors = self._errors(held_inputs, held_targets)
        best_weights = [variable.numpy() for variable in variables]
        epochs_without_gain = 0
        for _ in range(self._parameters.max_epochs):
            self._train_epoch(inputs, targets, training_rows, random)
            errors = self._errors(held_inputs, held_targets)
            has_improved = errors < best_errors * (1 - _WORTHWHILE_GAIN)
            best_errors[has_improved] = errors[has_improved]
            for weights, variable in zip(best_weights, variables, strict=True):
                weights[has_improved] = variable.numpy()[has_improved]
            epochs_without_gain = 0 if has_improved.any() else epochs_without_gain + 1
            if epochs_without_gain >= self._parameters.patience:
                break
        for weights, variable in zip(best_weights, variables, strict=True):
            variable.assign(weights)
        return best_errors

    def _train_epoch(
        self, inputs: np.ndarray, targets: np.ndarray, training_rows: np.ndarray, random: np.random.Generator
    ) -> None:
        """Show each member the training rows in an order of its own. Repeated rows fill the last batch."""
        batch_size = self._parameters.batch_size
        shape = (math.ceil(len(training_rows) / batch_size), batch_size)
        orders = [np.resize(random.permutation(training_rows), shape) for _ in range(self._parameters.ensemble_size)]
        for rows in np.stack(orders, axis=1):  # (members, batch size)
            self._optimiser.update({"inputs": inputs[rows], "targets": targets[rows]})

    def _draw(self, batch: Tensors) -> Tensor:
        """Return the unscaled outputs that the noise draws from the elites, as (elites, rows, outputs)."""
        means, log_variances = self._predict(batch["inputs"], self._elites)
        scaled = means + tf.exp(log_variances / 2) * batch["noise"]
        return scaled * self._output_scales[_DEVIATION] + self._output_scales[_MEAN]

    @property
    def chunk_rows(self) -> int:
        """How many rows `step` takes."""
        return self._parameters.elites * _CHUNK_ROWS

    def step(
        self, states: np.ndarray, actions: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the next states and the rewards of `chunk_rows` rows, each drawn from an elite that chance picks."""
        # The rows are shuffled and dealt to the elites, and the outputs are put back in order.
        order = random.permutation(len(states))
        dealt_shape = (self._parameters.elites, _CHUNK_ROWS)
        dealt_inputs = _inputs(states, actions)[order].reshape(*dealt_shape, -1)
        noise = random.standard_normal((*dealt_shape, states.shape[1] + 1), np.float32)
        dealt_outputs = self._compiled_draw({"inputs": dealt_inputs, "noise": noise}).numpy()
        outputs = dealt_outputs.reshape(len(states), -1)[np.argsort(order)]
        changes = outputs[:, :-1]
        rewards = outputs[:, -1]
        return states + changes, rewards
