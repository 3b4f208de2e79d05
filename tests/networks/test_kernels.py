"""The single kernels that stand in for Keras's layers and optimiser compute what those do."""

import numpy as np

from coach_ext import NetworkParameters
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.internals import one_kernel_batch_norm
from coach_ext.networks.optimiser import Optimiser


def test_batch_norm():
    pictures, found = tf.constant(np.random.default_rng(0).normal(2, 3, (2, 3, 3, 4)), tf.float32), []
    for layer in (keras.layers.BatchNormalization(momentum=0.5), one_kernel_batch_norm(momentum=0.5)):
        with tf.GradientTape() as tape:
            tape.watch(pictures)
            loss = tf.reduce_sum(tf.sin(layer(pictures, training=True)))
        found.append([*tape.gradient(loss, [pictures, layer.gamma, layer.beta]), *layer.weights, layer(pictures)])
    for theirs, ours in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4)


def test_adam():
    ours, theirs = (keras.Variable(np.float32([1, -2])) for _ in range(2))
    optimiser = Optimiser(NetworkParameters(learning_rate=0.1), tf.distribute.get_strategy(), [ours], None)
    adam = keras.optimizers.Adam(0.1, beta_2=0.99, epsilon=1e-4)
    for gradient in np.random.default_rng(0).standard_normal((5, 2), np.float32):
        optimiser.descend([gradient])
        adam.apply([tf.constant(gradient)], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)
