"""Builds a layout as Keras models."""

from typing import Any

from coach_ext.networks.framework import keras, tf
from coach_ext.networks.layout import Layout, Stack
from coach_ext.parameters.network import Conv2d, Dense

#: Keras's 0.99 would leave the statistics stale through the first evaluations of a short run.
_BATCH_NORM_MOMENTUM = 0.95

Tensor = Any


def _build(stack: Stack) -> keras.Model:
    layers = keras.layers
    values = inputs = keras.Input(stack.input_shape)
    for stage in stack.stages:
        layer, bias = stage.layer, not stage.batchnorm
        if isinstance(layer, Conv2d):
            values = layers.Conv2D(layer.num_filters, layer.kernel_size, layer.strides, use_bias=bias)(values)
        elif isinstance(layer, Dense):
            values = layers.Dense(layer.units, use_bias=bias)(layers.Flatten()(values))
        if stage.batchnorm:
            values = layers.BatchNormalization(momentum=_BATCH_NORM_MOMENTUM)(values)
        if stage.activation != "none":
            values = layers.Activation(stage.activation)(values)
        if stage.dropout_rate:
            values = layers.Dropout(stage.dropout_rate)(values)
    return keras.Model(inputs, layers.Flatten()(values))


def rescale_gradient(values: Tensor, factor: float) -> Tensor:
    """The same values, whose gradient is multiplied by `factor` on the way back."""
    return values if factor == 1 else factor * values + tf.stop_gradient((1 - factor) * values)


class Network:
    """One Keras model per block, so that a learner can send each head only the rows that are its own."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.embedders = {name: _build(stack) for name, stack in layout.embedders.items()}
        self.middleware = _build(layout.middleware)
        self.branches = [_build(stack) for _, stack in layout.branches]
        self.speed_heads = [_build(stack) for _, stack in layout.speed_heads]
        models = [*self.embedders.values(), self.middleware, *self.branches, *self.speed_heads]
        #: Also batch-norm statistics and dropout's random state.
        self.variables = [variable for model in models for variable in model.variables]
        self.trainable_variables = [variable for model in models for variable in model.trainable_variables]

    def features(self, observations: dict[str, Tensor], training: bool) -> tuple[dict[str, Tensor], Tensor]:
        """Each embedder's output, and the middleware's."""
        embeddings = {}
        for name, embedder in self.embedders.items():
            space, values = self.layout.inputs[name], observations[name]
            if space.kind == "category":
                values = tf.one_hot(tf.cast(values, tf.int64), len(space.names))
            embeddings[name] = embedder(tf.cast(values, tf.float32) * (1 / self.layout.scales[name]), training=training)
        return embeddings, self.middleware(tf.concat(list(embeddings.values()), axis=1), training=training)

    def act(self, observations: dict[str, Tensor], commands: Tensor) -> Tensor:
        """(batch, actions) from the branch of each row's command. A single branch answers to every command."""
        _, features = self.features(observations, training=False)
        outputs = [branch(features, training=False) for branch in self.branches]
        if len(outputs) == 1:
            return outputs[0]
        chosen = tf.one_hot(tf.cast(commands, tf.int64), len(outputs))
        return tf.reduce_sum(tf.stack(outputs, axis=1) * chosen[:, :, None], axis=1)
