"""All that relies on private interfaces of TensorFlow and Keras. pyproject.toml bounds both to the tested versions."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import numpy as np

from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import (
    TUNING,
    ConcreteFunction,
    KerasLayer,
    KerasOptimiser,
    Tensor,
    Variable,
    keras,
    native_output_held_back,
    tf,
)

#: A tensor, or tensors nested in lists, tuples and dicts.
_Outputs = TypeVar("_Outputs")


@contextlib.contextmanager
def _xla_flags() -> Iterator[None]:
    """Set XLA's flag for small matrices, if the agent asks for it and the user has set no flags.

    It is taken back afterwards, since another version of XLA, such as JAX's, aborts on a flag that it does not know.
    """
    if not TUNING.small_matrices or "XLA_FLAGS" in os.environ:
        yield
        return
    os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
    try:
        yield
    finally:
        del os.environ["XLA_FLAGS"]


def compiled(
    function: Callable[[dict[str, Tensor]], _Outputs], *, fused: bool, reduce_retracing: bool = False
) -> Callable[[Batch], _Outputs]:
    """Turn a function of named tensors into a graph that takes named arrays. It is traced for each set of shapes.

    Args:
        function: What is computed.
        fused: Whether XLA compiles it. That saves the overhead of small operations, but makes a processor's
            convolutions slow.
        reduce_retracing: Whether one trace may serve several shapes. XLA needs exact shapes, so `fused` overrules it.
    """
    if reduce_retracing and not fused:
        return tf.function(function, autograph=False, reduce_retracing=True)
    traces: dict[Hashable, ConcreteFunction] = {}

    def call(batch: Batch) -> _Outputs:
        signature = tuple((name, values.shape, values.dtype) for name, values in batch.items())
        if signature in traces:
            return _run_trace(traces[signature], batch)
        positional = tf.function(
            lambda *tensors: function(dict(zip(batch, tensors, strict=True))), autograph=False, jit_compile=fused
        )
        with _xla_flags(), native_output_held_back():  # XLA announces itself.
            traces[signature] = positional.get_concrete_function(*map(tf.constant, batch.values()))
            return _run_trace(traces[signature], batch)

    return call


def _run_trace(trace: ConcreteFunction, batch: Batch) -> Tensor:
    """Call a trace on the batch's arrays, in their order, and return its outputs nested as the function gave them.

    This bypasses tf.function's matching of arguments, which takes a millisecond, and tf.constant's copy to the device.
    """
    eager_tensor = tf.__internal__.EagerTensor
    inputs = (eager_tensor(np.asarray(values), None, None) for values in batch.values())
    outputs = trace.inference_fn.call_flat(*inputs, *trace.captured_inputs)
    return tf.nest.pack_sequence_as(trace.structured_outputs, outputs)


def adam(fused: bool, **settings: object) -> KerasOptimiser:
    """Return Keras's Adam without the correction for the moments' bias, whose powers XLA would redo for every weight.

    The caller corrects the learning rate instead. Unless XLA has `fused` it, a step is one kernel, because each of
    Adam's dozen operations would be a pass of its own over the weights.
    """

    class Adam(keras.optimizers.Adam):
        def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
            index = self._get_variable_index(variable)
            mean = self._momentums[index]
            mean_square = self._velocities[index]
            if fused:
                self.assign_add(mean, (gradient - mean) * (1 - self.beta_1))
                self.assign_add(mean_square, (tf.square(gradient) - mean_square) * (1 - self.beta_2))
                self.assign_sub(variable, mean * learning_rate / (tf.sqrt(mean_square) + self.epsilon))
                return
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.handle,
                v=mean_square.handle,
                beta1_power=0.0,  # Powers of 0 switch the kernel's own correction off.
                beta2_power=0.0,
                lr=learning_rate,
                beta1=self.beta_1,
                beta2=self.beta_2,
                epsilon=self.epsilon,
                grad=gradient,
            )

    return Adam(**settings)


def one_kernel_batch_norm(**settings: object) -> KerasLayer:
    """Return a batch norm that trains on pictures by TensorFlow's one kernel, where Keras's makes many passes."""

    class OneKernelBatchNorm(keras.layers.BatchNormalization):
        def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None) -> Tensor:
            suits_kernel = training and self.trainable and len(inputs.shape) == 4 and inputs.dtype != tf.float16
            if not suits_kernel:
                return super().call(inputs, training, mask)
            outputs, mean, sample_variance = tf.compat.v1.nn.fused_batch_norm(
                inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
            )
            # The kernel reports a sample's variance, and Keras keeps the population's.
            count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
            variance = sample_variance * (count - 1) / count
            for moving, latest in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(moving * self.momentum + latest * (1 - self.momentum))
            return outputs

    return OneKernelBatchNorm(**settings)
