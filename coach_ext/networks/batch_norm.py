"""Keras's batch norm, trained on pictures by TensorFlow's one kernel. Keras's own makes many passes over them."""

from typing import Any

from coach_ext.networks.framework import keras, tf


class OneKernelBatchNorm(keras.layers.BatchNormalization):
    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not (training and self.trainable and len(inputs.shape) == 4 and inputs.dtype == tf.float32):
            return super().call(inputs, training, mask)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
        # The kernel reports a sample's variance, and Keras keeps the population's.
        for moving, latest in ((self.moving_mean, mean), (self.moving_variance, variance * (count - 1) / count)):
            moving.assign(moving * self.momentum + latest * (1 - self.momentum))
        return outputs
