"""Conditional imitation learning (Codevilla et al., 2018).

The loss is each frame's error in the branch of its command, summed over the actions and averaged over the batch,
plus the speed heads' errors. A branch never sees another command's frames.
"""

from collections.abc import Mapping

import numpy as np

from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.networks.export import to_onnx
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.layout import Layout
from coach_ext.networks.network import Network, Tensor, rescale_gradient
from coach_ext.networks.optimiser import Optimiser, distribution
from coach_ext.parameters.network import Head, NetworkParameters


def _penalty(head: Head, errors: Tensor) -> Tensor:
    if head.loss == "huber":
        quadratic = tf.minimum(tf.abs(errors), head.huber_delta)
        return quadratic * (tf.abs(errors) - quadratic / 2)
    return tf.abs(errors) if head.loss == "l1" else tf.square(errors)


class CILLearner:
    """Turns batches into weights. `spaces` describes a batch: the filtered observations and the action."""

    def __init__(
        self, parameters: NetworkParameters, layout: Layout, spaces: dict[str, Space], command_key: str, seed: int
    ) -> None:
        keras.utils.set_random_seed(seed)
        self._spaces, self._command_key = spaces, command_key
        self._inputs = layout.inputs | {command_key: spaces[command_key]}
        strategy = distribution()
        with strategy.scope():
            self.network = Network(layout, parameters.mixed_precision)
        self._optimiser = Optimiser(parameters, strategy, self.network.trainable_variables, self.loss)
        # What acts and is saved is float32 on one device, so any other network gets a plain twin.
        plain = not parameters.mixed_precision and strategy.num_replicas_in_sync == 1
        self._acting, self._acting_steps = self.network if plain else Network(layout), -1
        self._compiled_act = tf.function(self._act, autograph=False, reduce_retracing=True)

    @property
    def steps(self) -> int:
        return self._optimiser.steps

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        network, layout = self.network, self.network.layout
        embeddings, features = network.features(batch, training=True)
        count = len(layout.branches)
        branch_of_row = tf.cast(batch[self._command_key], tf.int32) * int(count > 1)
        own_features = tf.dynamic_partition(features, branch_of_row, count)
        own_actions = tf.dynamic_partition(batch[ACTION], branch_of_row, count)
        total = 0.0
        for (head, _), branch, inputs, actions in zip(
            layout.branches, network.branches, own_features, own_actions, strict=True
        ):
            predicted = branch(rescale_gradient(inputs, head.rescale_gradient_from_head_by_factor), training=True)
            weights = [
                head.loss_weight * float(head.action_weights.get(name, 1)) for name in self._spaces[ACTION].names
            ]
            total += tf.reduce_sum(_penalty(head, predicted - actions) * weights)
        for (speed_head, _), model in zip(layout.speed_heads, network.speed_heads, strict=True):
            inputs = rescale_gradient(embeddings[speed_head.embedder], speed_head.rescale_gradient_from_head_by_factor)
            speeds = batch[MEASUREMENTS][:, self._spaces[MEASUREMENTS].names.index(SPEED)] / speed_head.speed_scale_mps
            errors = model(inputs, training=True)[:, 0] - speeds
            total += speed_head.loss_weight * tf.reduce_sum(_penalty(speed_head, errors))
        return total / tf.cast(tf.shape(features)[0], tf.float32)

    def train(self, batch: Batch) -> dict[str, float]:
        """One update, on a batch that holds every command. Returns signals under Coach's names."""
        return self._optimiser.update(batch)

    def _act(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._acting.act(batch, batch[self._command_key])

    def _refresh_twin(self) -> None:
        if self._acting is not self.network and self._acting_steps != self.steps:
            self._acting.load_blocks({name: variable.numpy() for name, variable in self.network.weights().items()})
            self._acting_steps = self.steps

    def outputs(self, batch: Batch) -> Batch:
        self._refresh_twin()
        outputs = self._compiled_act({name: batch[name] for name in self._inputs})
        return {name: np.asarray(values) for name, values in outputs.items()}

    def predict(self, batch: Batch) -> np.ndarray:
        return self.outputs(batch)[ACTION]

    def export(self) -> bytes:
        self._refresh_twin()
        return to_onnx(self._act, self._inputs)

    def _variables(self) -> dict[str, keras.Variable]:
        groups = {"dropout": self.network.random_states(), "optimiser": self._optimiser.variables}
        return self.network.weights() | {
            f"{group}/{index}": variable for group, members in groups.items() for index, variable in enumerate(members)
        }

    def state(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        variables = self._variables()
        if {name: value.shape for name, value in state.items()} != {
            name: tuple(variable.shape) for name, variable in variables.items()
        }:
            raise InputError(
                "its network is not this preset's. Use the preset and the -cp options that it was trained with"
            )
        for name, variable in variables.items():
            variable.assign(state[name])
