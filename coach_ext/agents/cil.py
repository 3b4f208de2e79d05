"""Conditional imitation learning (Codevilla et al., 2018).

The loss is each frame's error in the branch of its command, summed over the actions and averaged over the batch,
plus the speed heads' errors. A branch never sees another command's frames.
"""

from collections.abc import Mapping

import numpy as np

from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.schedules import Schedule
from coach_ext.core.spaces import Batch, Space
from coach_ext.networks.export import to_onnx
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.layout import Layout
from coach_ext.networks.network import Network, Tensor, rescale_gradient
from coach_ext.parameters.network import NetworkParameters

_PENALTIES = {"l2": tf.square, "l1": tf.abs}


class CILLearner:
    """Turns batches into weights. `spaces` describes a batch: the filtered observations and the action."""

    def __init__(
        self, parameters: NetworkParameters, layout: Layout, spaces: dict[str, Space], command_key: str, seed: int
    ) -> None:
        keras.utils.set_random_seed(seed)
        self.network = Network(layout)
        self._parameters, self._spaces, self._command_key = parameters, spaces, command_key
        self._inputs = layout.inputs | {command_key: spaces[command_key]}
        self._optimiser = keras.optimizers.Adam(
            beta_1=parameters.adam_optimizer_beta1,
            beta_2=parameters.adam_optimizer_beta2,
            epsilon=parameters.optimizer_epsilon,
        )
        self._optimiser.build(self.network.trainable_variables)
        self._compiled_update = tf.function(self._update, autograph=False)
        self._compiled_act = tf.function(self._act, autograph=False, reduce_retracing=True)

    @property
    def steps(self) -> int:
        return int(self._optimiser.iterations.numpy())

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
            total += tf.reduce_sum(_PENALTIES[head.loss](predicted - actions) * weights)
        for (speed_head, _), model in zip(layout.speed_heads, network.speed_heads, strict=True):
            inputs = rescale_gradient(embeddings[speed_head.embedder], speed_head.rescale_gradient_from_head_by_factor)
            speeds = batch[MEASUREMENTS][:, self._spaces[MEASUREMENTS].names.index(SPEED)] / speed_head.speed_scale_mps
            errors = model(inputs, training=True)[:, 0] - speeds
            total += speed_head.loss_weight * tf.reduce_sum(_PENALTIES[speed_head.loss](errors))
        return total / tf.cast(tf.shape(features)[0], tf.float32)

    def _update(self, batch: dict[str, Tensor], learning_rate: Tensor) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            loss = self.loss(batch)
        gradients = tape.gradient(loss, self.network.trainable_variables)
        self._optimiser.learning_rate = learning_rate
        self._optimiser.apply(gradients, self.network.trainable_variables)
        return loss, tf.linalg.global_norm(gradients)

    def train(self, batch: Batch) -> dict[str, float]:
        """One update, on a batch that holds every command. Returns signals under Coach's names."""
        rate = self._parameters.learning_rate
        rate = rate.value(self.steps) if isinstance(rate, Schedule) else rate
        loss, gradient_norm = self._compiled_update(batch, tf.constant(rate, tf.float32))
        return {"Loss": float(loss), "Learning Rate": rate, "Grads (unclipped)": float(gradient_norm)}

    def _act(self, batch: dict[str, Tensor]) -> Tensor:
        return self.network.act(batch, batch[self._command_key])

    def predict(self, batch: Batch) -> np.ndarray:
        return np.asarray(self._compiled_act({name: batch[name] for name in self._inputs}))

    def export(self) -> bytes:
        return to_onnx(self._act, self._inputs)

    def _variables(self) -> dict[str, keras.Variable]:
        groups = {"network": self.network.variables, "optimiser": self._optimiser.variables}
        return {
            f"{group}_{index}": variable for group, members in groups.items() for index, variable in enumerate(members)
        }

    def state(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        variables = self._variables()
        if {name: value.shape for name, value in state.items()} != {
            name: tuple(v.shape) for name, v in variables.items()
        }:
            raise InputError(
                "its network is not this preset's. Use the preset and the -cp options that it was trained with"
            )
        for name, variable in variables.items():
            variable.assign(state[name])
