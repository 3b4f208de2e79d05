"""Builds a layout as Keras models."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION, PREDICTED_SPEED
from coach_ext.core.spaces import Space
from coach_ext.networks.batch_norm import OneKernelBatchNorm
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.layout import Layout
from coach_ext.networks.resnet import assign_resnet, build_resnet
from coach_ext.networks.stacks import Stack
from coach_ext.parameters.network import Conv2d, Dense, ResNet, SACPolicyHeadParameters

#: Keras's 0.99 would leave the statistics stale through the first evaluations of a short run.
_BATCH_NORM_MOMENTUM = 0.95

Tensor = Any


@contextlib.contextmanager
def _dtype_policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _build(stack: Stack, batch_norm: type[keras.layers.BatchNormalization]) -> keras.Model:
    layers = keras.layers
    values = inputs = keras.Input(stack.input_shape)
    for stage in stack.stages:
        layer, bias = stage.layer, not stage.batchnorm
        if isinstance(layer, Conv2d):
            values = layers.Conv2D(layer.num_filters, layer.kernel_size, layer.strides, use_bias=bias)(values)
        elif isinstance(layer, Dense):
            values = layers.Dense(layer.units, use_bias=bias)(layers.Flatten()(values))
        elif isinstance(layer, ResNet):
            values = build_resnet(layer.depth, values.shape[1:])(values)
        if stage.batchnorm:
            values = batch_norm(momentum=_BATCH_NORM_MOMENTUM)(values)
        if stage.activation != "none":
            values = layers.Activation(stage.activation)(values)
        if stage.dropout_rate:
            values = layers.Dropout(stage.dropout_rate)(values)
    values = stack.activate(values) if stack.activate else values
    return keras.Model(inputs, layers.Flatten(dtype="float32")(values))


def rescale_gradient(values: Tensor, factor: float) -> Tensor:
    """The same values, whose gradient is multiplied by `factor` on the way back."""
    return values if factor == 1 else factor * values + tf.stop_gradient((1 - factor) * values)


class Network:
    """One Keras model per block, so that a learner can send each head only the rows that are its own.

    The methods take tensors, or Keras's symbolic ones.
    """

    def __init__(self, layout: Layout, mixed_precision: bool = False, *, learns: bool = False) -> None:
        """One that `learns` has faster layers, which a Keras file could not name."""
        self.layout = layout
        batch_norm = OneKernelBatchNorm if learns and not layout.is_light else keras.layers.BatchNormalization
        with _dtype_policy("mixed_float16" if mixed_precision else "float32"):
            self.blocks = {name: _build(stack, batch_norm) for name, stack in layout.stacks().items()}
        for name in layout.frozen:
            self.blocks[name].trainable = False  # Which also stops its batch norm from learning statistics.
        models = iter(self.blocks.values())
        self.embedders = {name: next(models) for name in layout.embedders}
        self.middleware = next(models)
        self.branches = [next(models) for _ in layout.branches]
        self.speed_heads = [next(models) for _ in layout.speed_heads]
        self.trainable_variables = [variable for model in self.blocks.values() for variable in model.trainable_weights]

    def weights(self) -> dict[str, keras.Variable]:
        """With batch-norm statistics, as "<block>/<index>"."""
        return {
            f"{name}/{index}": variable
            for name, model in self.blocks.items()
            for index, variable in enumerate(model.weights)
        }

    def random_states(self) -> list[keras.Variable]:
        """Those of the dropout layers."""
        weights = set(map(id, self.weights().values()))
        return [
            variable for model in self.blocks.values() for variable in model.variables if id(variable) not in weights
        ]

    def load_blocks(self, weights: Mapping[str, Any]) -> list[str]:
        """Take each block that `weights` holds in the same shapes, and return their names."""
        own, loaded = self.weights(), []
        for block in self.blocks:
            ours, theirs = (
                {name: tuple(value.shape) for name, value in group.items() if name.rpartition("/")[0] == block}
                for group in (own, weights)
            )
            if ours == theirs:
                loaded.append(block)
                for name in ours:
                    own[name].assign(weights[name])
        return loaded

    def load_resnet(self, block: str, tensors: Mapping[str, np.ndarray]) -> None:
        (model,) = (layer for layer in self.blocks[block].layers if isinstance(layer, keras.Model))
        assign_resnet(model, self.layout.pretrained()[block].depth, tensors)

    def features(self, observations: Mapping[str, Tensor], training: bool) -> tuple[dict[str, Tensor], Tensor]:
        """Each embedder's output, and the middleware's."""
        embeddings, ops = {}, keras.ops
        for name, embedder in self.embedders.items():
            space, values = self.layout.inputs[name], observations[name]
            if space.kind == "category":
                values = ops.one_hot(ops.cast(values, "int64"), len(space.names))
            elif not space.shape:
                values = ops.expand_dims(values, 1)
            embeddings[name] = embedder(ops.cast(values, "float32") * (1 / self.layout.scales[name]), training=training)
        shared = ops.concatenate([embeddings[name] for name in self.layout.shared], axis=1)
        return embeddings, self.middleware(shared, training=training)

    def head_outputs(self, observations: Mapping[str, Tensor], training: bool) -> dict[str, Tensor]:
        """Of a task's network, by head."""
        (embeddings, features), outputs = self.features(observations, training), {}
        for name, head in self.layout.heads.items():
            inputs = keras.ops.concatenate([features, *(embeddings[own] for own in head.own_embedders)], axis=1)
            factor = head.parameters.rescale_gradient_from_head_by_factor if training else 1
            outputs[name] = self.blocks[name](rescale_gradient(inputs, factor), training=training)
        return outputs

    def act(self, observations: Mapping[str, Tensor], command_key: str | None) -> dict[str, Tensor]:
        """What a saved policy computes."""
        if not self.layout.heads:
            return self._drive(observations, observations.get(command_key or ""))
        ops, outputs, choices = keras.ops, self.head_outputs(observations, training=False), []
        for name, head in self.layout.heads.items():
            if head.actions and isinstance(head.parameters, SACPolicyHeadParameters):
                centre, reach = head.actions.centre_and_reach
                choices.append(ops.tanh(outputs[name][:, : len(centre)]) * reach + centre)
            elif head.actions:  # Keras's argmax uses bit operations that ONNX lacks, so top_k stands in.
                choices.append(ops.top_k(outputs[name], 1)[1] if head.actions.is_discrete else outputs[name])
        joined = ops.concatenate(choices, axis=1)
        one_choice = not self.layout.is_team and "int" in keras.backend.standardize_dtype(joined.dtype)
        return {ACTION: ops.squeeze(joined, 1) if one_choice else joined}

    def _drive(self, observations: Mapping[str, Tensor], commands: Tensor) -> dict[str, Tensor]:
        """The action of each row's command, and the first speed head's estimate. One branch answers every command."""
        ops, (embeddings, features) = keras.ops, self.features(observations, training=False)
        actions = [branch(features, training=False) for branch in self.branches]
        outputs = {ACTION: actions[0]}
        if len(actions) > 1:
            chosen = ops.expand_dims(ops.one_hot(ops.cast(commands, "int64"), len(actions)), 2)
            outputs[ACTION] = ops.sum(ops.stack(actions, axis=1) * chosen, axis=1)
        for (head, _), model in zip(self.layout.speed_heads[:1], self.speed_heads, strict=False):
            speeds = model(embeddings[head.embedder], training=False) * head.speed_scale_mps
            outputs[PREDICTED_SPEED] = ops.squeeze(speeds, 1)
        return outputs

    def as_model(self, inputs: Mapping[str, Space], command_key: str | None) -> keras.Model:
        """`act` as one model of Keras's own layers, which loads without coach-ext."""
        unused = set() if len(self.branches) > 1 else {command_key} - self.embedders.keys()
        values = {
            name: keras.Input(space.shape, dtype=space.dtype, name=name)
            for name, space in inputs.items()
            if name not in unused
        }
        return keras.Model(values, self.act(values, command_key))
