"""A network with its optimiser: turns batches into weights, by the loss that an algorithm gives it."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.networks.export import to_onnx
from coach_ext.networks.framework import compiled, keras, tf
from coach_ext.networks.layout import Layout
from coach_ext.networks.network import Network, Tensor
from coach_ext.networks.open_model import OpenModel
from coach_ext.networks.optimiser import Optimiser, distribution
from coach_ext.parameters.network import Head, NetworkParameters


def penalty(head: Head, errors: Tensor) -> Tensor:
    """The head's loss of each error, without its weight."""
    if (own := head.penalty(errors)) is not None:
        return own
    if head.loss == "huber":
        quadratic = tf.minimum(tf.abs(errors), head.huber_delta)
        return quadratic * (tf.abs(errors) - quadratic / 2)
    return tf.abs(errors) if head.loss == "l1" else tf.square(errors)


class Learner:
    def __init__(
        self,
        parameters: NetworkParameters,
        layout: Layout,
        seed: int,
        loss: Callable[[dict[str, Tensor]], Tensor] | None,
        *,
        command: tuple[str, Space] | None = None,
        mirrored: bool = False,
    ) -> None:
        """`command` picks a driver's branch. `mirrored` uses every GPU.

        `loss` is a mean over a batch's rows, or None for an algorithm that brings its own gradients.
        """
        keras.utils.set_random_seed(seed)
        self._command_key = command and command[0]
        self._inputs = layout.inputs | dict([command] if command else [])
        strategy = distribution() if mirrored and not layout.is_light else tf.distribute.get_strategy()
        with strategy.scope():
            self.network = Network(layout, parameters.mixed_precision, learns=True)
        fused = layout.is_light and not parameters.mixed_precision
        self.optimiser = Optimiser(parameters, strategy, self.network.trainable_variables, loss, fused=fused)
        # What acts and is saved is float32 on one device, so any other network gets a plain twin.
        plain = not parameters.mixed_precision and strategy.num_replicas_in_sync == 1
        self._acting, self._acting_steps = self.network if plain else Network(layout), -1
        self._compiled_act = compiled(self._act, fused=fused, reduce_retracing=True)
        self._compiled_heads = compiled(
            lambda batch: self._acting.head_outputs(batch, training=False), fused=fused, reduce_retracing=True
        )
        #: Whatever else of the algorithm's is saved and restored.
        self.further_variables: dict[str, keras.Variable] = {}

    @property
    def steps(self) -> int:
        return self.optimiser.steps

    def train(self, batch: Batch) -> dict[str, float]:
        """One update. Returns signals under Coach's names."""
        return self.optimiser.update(batch)

    def _act(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._acting.act(batch, self._command_key)

    def _refresh_twin(self) -> None:
        if self._acting is not self.network and self._acting_steps != self.steps:
            self._acting.load_blocks({name: variable.numpy() for name, variable in self.network.weights().items()})
            self._acting_steps = self.steps

    def _call(self, function: Callable[[Batch], dict[str, Tensor]], batch: Batch) -> Batch:
        self._refresh_twin()
        outputs = function({name: batch[name] for name in self._inputs})
        return {name: values.numpy() for name, values in outputs.items()}

    def outputs(self, batch: Batch) -> Batch:
        """As the saved policy's network gives them."""
        return self._call(self._compiled_act, batch)

    def head_outputs(self, batch: Batch) -> Batch:
        return self._call(self._compiled_heads, batch)

    def predict(self, batch: Batch) -> np.ndarray:
        return self.outputs(batch)[ACTION]

    def open_model(self, weights: Sequence[keras.Variable]) -> OpenModel:
        """The present network as ONNX, in which these of its weights are left open."""
        named = {f"weights.{index}": variable for index, variable in enumerate(weights)}
        return OpenModel(to_onnx(self._act, self._inputs, named), tuple(named))

    @functools.cached_property
    def _all_open(self) -> OpenModel:
        return self.open_model(list(self._acting.weights().values()))

    def export(self) -> bytes:
        self._refresh_twin()
        if not self.network.layout.is_light:
            return to_onnx(self._act, self._inputs)
        # Converting a light network anew would take longer than the training between two evaluations.
        return self._all_open.filled([variable.numpy() for variable in self._acting.weights().values()])

    def keep(self, group: str, variables: Sequence[keras.Variable]) -> None:
        """Save and restore these too."""
        self.further_variables |= {f"{group}/{index}": variable for index, variable in enumerate(variables)}

    def _variables(self) -> dict[str, keras.Variable]:
        groups = {"dropout": self.network.random_states(), "optimiser": self.optimiser.variables}
        numbered = {
            f"{group}/{index}": variable for group, members in groups.items() for index, variable in enumerate(members)
        }
        return self.network.weights() | numbered | self.further_variables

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
