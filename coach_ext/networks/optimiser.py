"""Adam as one compiled step, on one device or mirrored on several, with loss scaling for float16."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coach_ext.core.schedules import value_at
from coach_ext.core.signals import GRADIENT_NORM, LEARNING_RATE, LOSS
from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import Tensor, Variable, keras, tf, training_devices
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.internals import adam, compiled
from coach_ext.networks.parameters import NetworkParameters

_RATE = "learning rate:"


def distribution() -> Any:
    devices = training_devices()
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def loss_parts(loss: Tensor | Tensors) -> tuple[Tensor, Tensors]:
    """The whole, and its parts under their signals' names."""
    if not isinstance(loss, dict):
        return loss, {}
    return tf.add_n(list(loss.values())), {f"{LOSS}/{name}": part for name, part in loss.items()}


class _StepCount:
    """It is saved and restored as a variable is. Reading a real one would take a fifth of a light network's step."""

    shape, value = (), 0

    def numpy(self) -> np.ndarray:
        return np.array(self.value, np.int64)

    def assign(self, value: np.ndarray) -> None:
        self.value = int(value)


class Optimiser:
    def __init__(
        self,
        parameters: NetworkParameters,
        strategy: Any,
        variables: Sequence[Variable],
        loss: Callable[[Tensors], Tensor | Tensors] | None,
        *,
        fused: bool = False,
    ) -> None:
        """`variables` were made in the strategy's scope. `loss` is a mean over the rows, or named parts of one."""
        self._rate, self._strategy, self._trained, self._loss = parameters.learning_rate, strategy, variables, loss
        self._scales_loss, self._is_fused = parameters.mixed_precision, fused
        self._is_plain = self._scales_loss or strategy.num_replicas_in_sync > 1
        self._signals = [LOSS, GRADIENT_NORM]
        with strategy.scope():
            self._adam = (keras.optimizers.Adam if self._is_plain else functools.partial(adam, fused))(
                name="adam",
                beta_1=parameters.adam_optimizer_beta1,
                beta_2=parameters.adam_optimizer_beta2,
                epsilon=parameters.optimizer_epsilon,
                global_clipnorm=parameters.clip_gradients and parameters.clip_gradients / strategy.num_replicas_in_sync,
            )
            self._applier = keras.optimizers.LossScaleOptimizer(self._adam) if self._scales_loss else self._adam
            self._applier.build(variables)
        # Adam's own count leaves out the steps that loss scaling skips.
        self._steps = _StepCount()
        self.variables = [self._steps, *self._applier.variables]
        self._decay, self._averaging = parameters.weight_decay, parameters.weight_averaging
        with strategy.scope():
            #: The running mean of each variable, if they are averaged. It has a meaning from the first step on.
            self.averages = [keras.Variable(item.numpy(), trainable=False) for item in variables if self._averaging]
        self._compiled = compiled(self._update, fused=fused)
        self._compiled_descent = compiled(self._descend, fused=fused)

    @property
    def steps(self) -> int:
        return self._steps.value

    def count_steps(self, count: int) -> None:
        """After a function has run that calls `step` so many times."""
        self._steps.value += count

    def _update_replica(self, batch: dict[str, Tensor]) -> list[Tensor]:
        assert self._loss
        context = tf.distribute.get_replica_context()
        replica, count = context.replica_id_in_sync_group, context.num_replicas_in_sync
        # Every n-th row, since rows are sorted by command and each replica needs all of them.
        rows = {name: values[replica::count] for name, values in batch.items()} if count > 1 else batch
        share = _length(next(iter(rows.values()))) / _length(next(iter(batch.values()))) if count > 1 else 1.0
        with tf.GradientTape() as tape:
            total, parts = loss_parts(self._loss(rows))
            loss, self._signals[2:] = total * share, parts
            scaled = self._applier.scale_loss(loss)
        gradients = tape.gradient(scaled, self._trained)
        summed = context.all_reduce("sum", gradients) if count > 1 else gradients
        norm = (_fused_norm if self._is_fused else tf.linalg.global_norm)(summed) / self._applier.scale_loss(1.0)
        # Keras clips, and looks for an overflow, before it adds the replicas' gradients. So each gets the mean.
        self._applier.apply([part / count for part in summed] if count > 1 else gradients, self._trained)
        return [loss, norm / count, *(part * share for part in parts.values())]

    def step(self, batch: dict[str, Tensor], rate: Tensor) -> Tensor:
        """Inside a compiled function, at one of `next_rates`. Gives the loss, the gradient's norm and any parts."""
        self._adam.learning_rate = rate[0]
        parts = self._strategy.run(self._update_replica, (batch,))
        self._decay_and_average(rate)
        return tf.stack([self._strategy.reduce("sum", part, None) for part in parts])

    def _decay_and_average(self, rate: Tensor) -> None:
        for variable in self._trained if self._decay else ():
            if len(variable.shape) > 1:
                variable.assign(variable * (1 - rate[1]))
        for average, variable in zip(self.averages, self._trained, strict=False):
            average.assign_add((variable - average) * rate[2])

    def next_rates(self, count: int) -> np.ndarray:
        """(count, 3): each step's rate for Adam, for the weights' decay, and for their average."""
        rates = {step: value_at(self._rate, step) for step in range(self.steps, self.steps + count)}
        rows = [
            (rate * self._bias_correction(step + 1), rate * self._decay, 1 - min(self._averaging, step / (step + 10)))
            for step, rate in rates.items()
        ]
        return np.array(rows, np.float32)

    def _bias_correction(self, step: int) -> float:
        return 1 if self._is_plain else math.sqrt(1 - self._adam.beta_2**step) / (1 - self._adam.beta_1**step)

    def _update(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.step({name: values for name, values in inputs.items() if name != _RATE}, inputs[_RATE][0])

    def update(self, batch: Batch) -> dict[str, float]:
        """One step. Returns signals under Coach's names."""
        rate = value_at(self._rate, self.steps)
        values = self._compiled(batch | {_RATE: self.next_rates(1)}).numpy().tolist()
        self.count_steps(1)
        signals = dict(zip(self._signals, values, strict=True)) | {LEARNING_RATE: rate}
        norm = signals.pop(GRADIENT_NORM)
        # Loss scaling finds its scale by overflowing now and then, and skips such a step.
        return signals if self._scales_loss and not math.isfinite(norm) else signals | {GRADIENT_NORM: norm}

    def _descend(self, inputs: dict[str, Tensor]) -> Tensor:
        self._adam.learning_rate = inputs[_RATE][0, 0]
        gradients = [inputs[str(index)] for index in range(len(self._trained))]
        self._adam.apply(gradients, self._trained)
        self._decay_and_average(inputs[_RATE][0])
        return tf.linalg.global_norm(gradients)

    def descend(self, gradients: Sequence[np.ndarray]) -> dict[str, float]:
        """One step down a gradient that was found elsewhere. It needs one device and float32."""
        rate, named = value_at(self._rate, self.steps), {str(index): part for index, part in enumerate(gradients)}
        norm = float(self._compiled_descent(named | {_RATE: self.next_rates(1)}))
        self.count_steps(1)
        return {LEARNING_RATE: rate, GRADIENT_NORM: norm}


def _length(values: Tensor) -> Tensor:
    return tf.cast(tf.shape(values)[0], tf.float32)


def _fused_norm(gradients: Sequence[Tensor]) -> Tensor:
    """As products, since XLA adds up the numbers of a sum one by one."""
    flat = [tf.reshape(part, (1, -1)) for part in gradients if part is not None]
    return tf.sqrt(tf.add_n([tf.matmul(part, part, transpose_b=True)[0, 0] for part in flat]))
