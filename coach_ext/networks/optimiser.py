"""Adam as one compiled step, on one device or mirrored on several, with loss scaling for float16."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from coach_ext.core.schedules import value_at
from coach_ext.core.signals import GRADIENT_NORM, LEARNING_RATE, LOSS
from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import KerasOptimiser, Strategy, Tensor, Variable, keras, tf, training_devices
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.internals import adam, compiled
from coach_ext.networks.parameters import NetworkParameters

#: The key under which a compiled step gets its rates. The colon keeps it apart from the batch's fields.
_RATES = "learning rate:"
#: The columns of `next_rates`.
_ADAM_RATE = 0
_DECAY_RATE = 1
_AVERAGING_RATE = 2
#: After t steps the average keeps at most t / (t + this) of itself, so that it soon forgets the first weights.
_AVERAGING_WARM_UP_STEPS = 10


def distribution() -> Strategy:
    """Return the strategy that mirrors training on every device, or the default one if there is only one device."""
    devices = training_devices()
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def loss_parts(loss: Tensor | Tensors) -> tuple[Tensor, Tensors]:
    """Return the whole loss, and its parts under their signals' names. A single tensor has no parts."""
    if not isinstance(loss, dict):
        return loss, {}
    total = tf.add_n(list(loss.values()))
    return total, {f"{LOSS}/{name}": part for name, part in loss.items()}


class _StepCount:
    """A count that is saved and restored as a variable is. Reading a real one would take a fifth of a light step."""

    shape = ()
    value = 0

    def numpy(self) -> np.ndarray:
        return np.array(self.value, np.int64)

    def assign(self, value: np.ndarray) -> None:
        self.value = int(value)


class Optimiser:
    """Trains some variables by Adam, with the preset's clipping, weight decay and averaging.

    `update` takes a step on a batch, and `descend` takes one down a given gradient. An agent that compiles several
    steps into a function of its own uses `next_rates`, `step` and `count_steps`.
    """

    def __init__(
        self,
        parameters: NetworkParameters,
        strategy: Strategy,
        variables: Sequence[Variable],
        loss: Callable[[Tensors], Tensor | Tensors] | None,
        *,
        fused: bool = False,
    ) -> None:
        """Build Adam's moments and the averages.

        Args:
            parameters: The settings of the optimiser.
            strategy: The devices that share a batch.
            variables: What is trained. They were made in the strategy's scope.
            loss: From a batch to a mean over its rows, or to named parts of one. `descend` needs none.
            fused: Whether XLA compiles the step.
        """
        self._learning_rate = parameters.learning_rate
        self._decay = parameters.weight_decay
        self._averaging = parameters.weight_averaging
        self._scales_loss = parameters.mixed_precision
        self._strategy = strategy
        self._trained = variables
        self._loss = loss
        self._is_fused = fused
        self._uses_keras_adam = self._scales_loss or strategy.num_replicas_in_sync > 1
        #: The signals of the loss's parts, which are known once a step has been traced.
        self._part_names: list[str] = []
        with strategy.scope():
            self._adam = self._new_adam(parameters)
            self._applier = keras.optimizers.LossScaleOptimizer(self._adam) if self._scales_loss else self._adam
            self._applier.build(variables)
            #: The running mean of each variable, if they are averaged. It has a meaning from the first step on.
            self.averages: list[Variable] = []
            if self._averaging:
                self.averages = [keras.Variable(variable.numpy(), trainable=False) for variable in variables]
        # Adam's own count leaves out the steps that loss scaling skips.
        self._steps = _StepCount()
        #: The optimiser's state, as checkpoints hold it.
        self.variables = [self._steps, *self._applier.variables]
        self._compiled_update = compiled(self._update, fused=fused)
        self._compiled_descent = compiled(self._descend, fused=fused)

    def _new_adam(self, parameters: NetworkParameters) -> KerasOptimiser:
        clip_norm = parameters.clip_gradients
        if clip_norm:  # Each replica clips its own share of the gradient.
            clip_norm /= self._strategy.num_replicas_in_sync
        settings = {
            "name": "adam",
            "beta_1": parameters.adam_optimizer_beta1,
            "beta_2": parameters.adam_optimizer_beta2,
            "epsilon": parameters.optimizer_epsilon,
            "global_clipnorm": clip_norm,
        }
        return keras.optimizers.Adam(**settings) if self._uses_keras_adam else adam(self._is_fused, **settings)

    @property
    def steps(self) -> int:
        return self._steps.value

    def count_steps(self, count: int) -> None:
        """Advance `steps`, after a function has run that calls `step` so many times."""
        self._steps.value += count

    def next_rates(self, count: int) -> np.ndarray:
        """Return (count, 3): each coming step's rate for Adam, for the weights' decay, and for their average."""
        rows = []
        for step in range(self.steps, self.steps + count):
            learning_rate = value_at(self._learning_rate, step)
            adam_rate = learning_rate * self._bias_correction(step + 1)
            kept_of_average = min(self._averaging, step / (step + _AVERAGING_WARM_UP_STEPS))
            rows.append((adam_rate, learning_rate * self._decay, 1 - kept_of_average))
        return np.array(rows, np.float32)

    def _bias_correction(self, step: int) -> float:
        """Return the factor on the learning rate that corrects the moments' bias, at a step counted from 1."""
        if self._uses_keras_adam:  # That one corrects the bias itself.
            return 1
        return math.sqrt(1 - self._adam.beta_2**step) / (1 - self._adam.beta_1**step)

    def step(self, batch: Tensors, rate: Tensor) -> Tensor:
        """Take one step inside a compiled function. `rate` is a row of `next_rates`.

        Returns a vector of the loss, the gradient's norm, and then any parts of the loss.
        """
        self._adam.learning_rate = rate[_ADAM_RATE]
        signals = self._strategy.run(self._update_replica, (batch,))
        self._decay_and_average(rate)
        return tf.stack([self._strategy.reduce("sum", signal, None) for signal in signals])

    def _update_replica(self, batch: Tensors) -> list[Tensor]:
        """Take one device's part of a step. What it returns adds up, over the replicas, to what `step` returns."""
        assert self._loss
        context = tf.distribute.get_replica_context()
        replica_count = context.num_replicas_in_sync
        rows, share = _replica_rows(batch, context.replica_id_in_sync_group, replica_count)
        with tf.GradientTape() as tape:
            total, parts = loss_parts(self._loss(rows))
            loss = total * share
            scaled_loss = self._applier.scale_loss(loss)
        self._part_names = list(parts)
        gradients = tape.gradient(scaled_loss, self._trained)
        if replica_count > 1:
            gradients = context.all_reduce("sum", gradients)
        scaled_norm = _fused_norm(gradients) if self._is_fused else tf.linalg.global_norm(gradients)
        norm = scaled_norm / self._applier.scale_loss(1.0)
        if replica_count > 1:
            # Keras clips, and looks for an overflow, before it adds the replicas' gradients. So each gets the mean.
            gradients = [gradient / replica_count for gradient in gradients]
        self._applier.apply(gradients, self._trained)
        return [loss, norm / replica_count, *(part * share for part in parts.values())]

    def _decay_and_average(self, rate: Tensor) -> None:
        if self._decay:
            kernels = [variable for variable in self._trained if len(variable.shape) > 1]
            for kernel in kernels:
                kernel.assign(kernel * (1 - rate[_DECAY_RATE]))
        if self._averaging:
            for average, variable in zip(self.averages, self._trained, strict=True):
                average.assign_add((variable - average) * rate[_AVERAGING_RATE])

    def update(self, batch: Batch) -> dict[str, float]:
        """Take one step on a batch, and return its signals under Coach's names."""
        learning_rate = value_at(self._learning_rate, self.steps)
        outputs = self._compiled_update(batch | {_RATES: self.next_rates(1)})
        loss, norm, *parts = outputs.numpy().tolist()
        self.count_steps(1)
        signals = {LOSS: loss, **dict(zip(self._part_names, parts, strict=True)), LEARNING_RATE: learning_rate}
        # Loss scaling finds its scale by overflowing now and then, and skips such a step.
        was_skipped = self._scales_loss and not math.isfinite(norm)
        if not was_skipped:
            signals[GRADIENT_NORM] = norm
        return signals

    def _update(self, inputs: Tensors) -> Tensor:
        """Compute `update`'s step, from a batch that also holds the rates."""
        batch = {name: values for name, values in inputs.items() if name != _RATES}
        return self.step(batch, inputs[_RATES][0])

    def descend(self, gradients: Sequence[np.ndarray]) -> dict[str, float]:
        """Take one step down a gradient from elsewhere, and return its signals. It needs one device and float32."""
        learning_rate = value_at(self._learning_rate, self.steps)
        numbered = {str(index): gradient for index, gradient in enumerate(gradients)}
        norm = float(self._compiled_descent(numbered | {_RATES: self.next_rates(1)}))
        self.count_steps(1)
        return {LEARNING_RATE: learning_rate, GRADIENT_NORM: norm}

    def _descend(self, inputs: Tensors) -> Tensor:
        """Compute `descend`'s step, from the numbered gradients and the rates, and return the gradient's norm."""
        self._adam.learning_rate = inputs[_RATES][0, _ADAM_RATE]
        gradients = [inputs[str(index)] for index in range(len(self._trained))]
        self._adam.apply(gradients, self._trained)
        self._decay_and_average(inputs[_RATES][0])
        return tf.linalg.global_norm(gradients)


def _replica_rows(batch: Tensors, replica: Tensor, replica_count: int) -> tuple[Tensors, Tensor | float]:
    """Return the rows that one replica trains on, and their share of the batch."""
    if replica_count == 1:
        return batch, 1.0
    # Each takes every n-th row, since rows are sorted by command and each replica needs all of them.
    rows = {name: values[replica::replica_count] for name, values in batch.items()}
    return rows, _row_count(rows) / _row_count(batch)


def _row_count(batch: Tensors) -> Tensor:
    any_field = next(iter(batch.values()))
    return tf.cast(tf.shape(any_field)[0], tf.float32)


def _fused_norm(gradients: Sequence[Tensor]) -> Tensor:
    """Return the gradients' global norm by matrix products, since XLA adds up the numbers of a sum one by one."""
    vectors = [tf.reshape(gradient, (1, -1)) for gradient in gradients if gradient is not None]
    squared_norms = [tf.matmul(vector, vector, transpose_b=True)[0, 0] for vector in vectors]
    return tf.sqrt(tf.add_n(squared_norms))
