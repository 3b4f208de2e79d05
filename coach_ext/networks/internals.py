"""All that relies on private interfaces of TensorFlow and Keras. pyproject.toml bounds both to the tested versions."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import TUNING, Tensor, Variable, keras, native_output_held_back, tf


@contextlib.contextmanager
def _xla_flags() -> Iterator[None]:
    """Only while it compiles, since another version of XLA, such as JAX's, aborts on a flag that it does not know."""
    if not TUNING.small_matrices or "XLA_FLAGS" in os.environ:
        yield
        return
    os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
    try:
        yield
    finally:
        del os.environ["XLA_FLAGS"]


def compiled(
    function: Callable[[dict[str, Any]], Any], *, fused: bool, reduce_retracing: bool = False
) -> Callable[[Batch], Any]:
    """A function of named tensors as one of named arrays.

    `fused` is XLA, which saves the overhead of small operations, but makes a processor's convolutions slow.
    """
    if reduce_retracing and not fused:
        return tf.function(function, autograph=False, reduce_retracing=True)
    traces: dict[tuple[Any, ...], Any] = {}

    def run(trace: Any, batch: Batch) -> Any:
        # Past tf.function's matching of arguments, which takes a millisecond, and tf.constant's copy to the device.
        tensor = tf.__internal__.EagerTensor
        inputs = (tensor(np.asarray(values), None, None) for values in batch.values())
        outputs = trace.inference_fn.call_flat(*inputs, *trace.captured_inputs)
        return tf.nest.pack_sequence_as(trace.structured_outputs, outputs)

    def call(batch: Batch) -> Any:
        key = tuple((name, values.shape, values.dtype) for name, values in batch.items())
        if key in traces:
            return run(traces[key], batch)
        flat = tf.function(
            lambda *parts: function(dict(zip(batch, parts, strict=True))), autograph=False, jit_compile=fused
        )
        with _xla_flags(), native_output_held_back():  # XLA announces itself.
            traces[key] = flat.get_concrete_function(*map(tf.constant, batch.values()))
            return run(traces[key], batch)

    return call


def adam(fused: bool, **settings: Any) -> Any:
    """Keras's Adam, without the correction for the moments' bias, whose powers XLA would redo for every weight.

    The caller corrects the learning rate instead. Unless XLA has `fused` it, a step is one kernel, because each of
    Adam's dozen operations would be a pass of its own over the weights.
    """

    class Adam(keras.optimizers.Adam):
        def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
            index = self._get_variable_index(variable)
            mean, square = self._momentums[index], self._velocities[index]
            if fused:
                self.assign_add(mean, (gradient - mean) * (1 - self.beta_1))
                self.assign_add(square, (tf.square(gradient) - square) * (1 - self.beta_2))
                self.assign_sub(variable, mean * learning_rate / (tf.sqrt(square) + self.epsilon))
                return
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle, m=mean.handle, v=square.handle, beta1_power=0.0, beta2_power=0.0, lr=learning_rate,
                beta1=self.beta_1, beta2=self.beta_2, epsilon=self.epsilon, grad=gradient,
            )  # fmt: skip

    return Adam(**settings)


def one_kernel_batch_norm(**settings: Any) -> Any:
    """Keras's batch norm, trained on pictures by TensorFlow's one kernel. Keras's own makes many passes over them."""

    class OneKernelBatchNorm(keras.layers.BatchNormalization):
        def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
            if not (training and self.trainable and len(inputs.shape) == 4 and inputs.dtype != tf.float16):
                return super().call(inputs, training, mask)
            outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
                inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
            )
            count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
            # The kernel reports a sample's variance, and Keras keeps the population's.
            for moving, latest in ((self.moving_mean, mean), (self.moving_variance, variance * (count - 1) / count)):
                moving.assign(moving * self.momentum + latest * (1 - self.momentum))
            return outputs

    return OneKernelBatchNorm(**settings)
