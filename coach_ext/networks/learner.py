"""A network with its optimiser: turns batches into weights, and those into an ONNX model."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.networks.framework import Tensor, Variable, keras, native_output_held_back, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.internals import compiled
from coach_ext.networks.layout import Layout
from coach_ext.networks.network import Network
from coach_ext.networks.optimiser import Optimiser, distribution
from coach_ext.networks.parameters import NetworkParameters

_OPSET = 17
Function = Callable[[dict[str, Tensor]], dict[str, Tensor]]
#: From the network and a batch to a mean over its rows, or to named parts of one.
LossFunction = Callable[[Network, Tensors], Tensor | Tensors]


def to_onnx(function: Function, inputs: dict[str, Space], open_weights: Mapping[str, Variable] | None = None) -> bytes:
    """The model has one input per space, of any batch size, and the function's outputs by name.

    Weights are frozen into it, except for `open_weights`, which become further inputs under their names.
    """
    weights = open_weights or {}
    signature = [tf.TensorSpec((None, *space.shape), space.dtype, name=name) for name, space in inputs.items()]
    signature += [tf.TensorSpec(variable.shape, variable.dtype, name=name) for name, variable in weights.items()]

    def call(*values: Tensor) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(weights.values(), values[len(inputs) :], strict=True))):
            return function(dict(zip(inputs, values, strict=False)))

    traced = tf.function(call, signature, autograph=False)
    with native_output_held_back():
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.ERROR)
        model, _ = tf2onnx.convert.from_function(traced, signature, opset=_OPSET)
    return bytes(model.SerializeToString())


@dataclass(frozen=True)
class OnnxTemplate:
    """A model that waits for its weights. Filling them in needs no TensorFlow, and a hundredth of a conversion."""

    model: bytes
    #: Of the inputs that stand for weights.
    names: tuple[str, ...]

    def filled(self, weights: Sequence[np.ndarray]) -> bytes:
        import onnx

        model, values = onnx.load_from_string(self.model), dict(zip(self.names, weights, strict=True))
        for item in [item for item in model.graph.input if item.name in values]:
            model.graph.input.remove(item)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values[item.name], item.name))
        return bytes(model.SerializeToString())


class Learner:
    def __init__(
        self,
        parameters: NetworkParameters,
        layout: Layout,
        seed: int,
        loss: LossFunction | None,
        mirrored: bool = False,
    ) -> None:
        """`loss` is None for an algorithm that brings its own gradients. `mirrored` uses every GPU."""
        keras.utils.set_random_seed(seed)
        self._inputs = layout.acting_inputs
        strategy = distribution() if mirrored and not layout.is_light else tf.distribute.get_strategy()
        with strategy.scope():
            self.network = Network(layout, parameters.mixed_precision, learns=True, bfloat16=parameters.bfloat16)
        fused = layout.is_light and not parameters.mixed_precision
        self.loss: Any = loss and functools.partial(loss, self.network)
        self.optimiser = Optimiser(parameters, strategy, self.network.trainable_variables, self.loss, fused=fused)
        # What acts and is saved is float32 on one device, so any other network gets a plain twin. So does an average.
        plain = not (parameters.mixed_precision or parameters.weight_averaging) and strategy.num_replicas_in_sync == 1
        self._acting, self._acting_steps = self.network if plain else Network(layout), -1
        self._compiled_act = compiled(self._acting.act, fused=fused, reduce_retracing=True)
        self._compiled_heads = compiled(
            lambda batch: self._acting.head_outputs(batch, training=False), fused=fused, reduce_retracing=True
        )
        #: Whatever else of the algorithm's is saved and restored.
        self.further_variables: dict[str, Variable] = {}

    @property
    def steps(self) -> int:
        return self.optimiser.steps

    def train(self, batch: Batch) -> dict[str, float]:
        """One update. Returns signals under Coach's names."""
        return self.optimiser.update(batch)

    def _policy_weights(self) -> dict[str, Variable]:
        """The network's, with its average in the place of each weight that has one."""
        trained, averages = self.network.trainable_variables, self.optimiser.averages
        pairs = list(zip(trained, averages, strict=False))
        for variable, average in pairs if not self.steps else ():  # The first weights may have been loaded.
            average.assign(variable)
        averaged = {id(variable): average for variable, average in pairs}
        return {name: averaged.get(id(variable), variable) for name, variable in self.network.weights().items()}

    def _refresh_twin(self) -> None:
        if self._acting is not self.network and self._acting_steps != self.steps:
            self._acting.load_blocks({name: variable.numpy() for name, variable in self._policy_weights().items()})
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

    def template(self, weights: Sequence[Variable]) -> OnnxTemplate:
        """The present network as ONNX, in which these of its weights are left open."""
        named = {f"weights.{index}": variable for index, variable in enumerate(weights)}
        return OnnxTemplate(to_onnx(self._acting.act, self._inputs, named), tuple(named))

    @functools.cached_property
    def _all_open(self) -> OnnxTemplate:
        return self.template(list(self._acting.weights().values()))

    def export(self) -> bytes:
        self._refresh_twin()
        if not self.network.layout.is_light:
            return to_onnx(self._acting.act, self._inputs)
        # Converting a light network anew would take longer than the training between two evaluations.
        return self._all_open.filled([variable.numpy() for variable in self._acting.weights().values()])

    def keep(self, group: str, variables: Sequence[Variable]) -> None:
        """Save and restore these too."""
        self.further_variables |= {f"{group}/{index}": variable for index, variable in enumerate(variables)}

    def _variables(self) -> dict[str, Variable]:
        groups = {"dropout": self.network.random_states(), "optimiser": self.optimiser.variables}
        groups["unaveraged"] = self.network.trainable_variables if self.optimiser.averages else []
        numbered = {
            f"{group}/{index}": variable for group, members in groups.items() for index, variable in enumerate(members)
        }
        return self._policy_weights() | numbered | self.further_variables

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
