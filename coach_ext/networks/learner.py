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
from coach_ext.networks.layout import ONNX_OPSET, Layout
from coach_ext.networks.network import Network
from coach_ext.networks.optimiser import Optimiser, distribution
from coach_ext.networks.parameters import NetworkParameters

Function = Callable[[Tensors], Tensors]
#: A function from the network and a batch to a mean over its rows, or to named parts of one.
LossFunction = Callable[[Network, Tensors], Tensor | Tensors]


def to_onnx(function: Function, inputs: dict[str, Space], open_weights: Mapping[str, Variable] | None = None) -> bytes:
    """Return the function as an ONNX model, with one input per space, of any batch size, and its outputs by name.

    Weights are frozen into it, except for `open_weights`, which become further inputs under their names.
    """
    weights = open_weights or {}
    signature = [tf.TensorSpec((None, *space.shape), space.dtype, name=name) for name, space in inputs.items()]
    signature += [tf.TensorSpec(variable.shape, variable.dtype, name=name) for name, variable in weights.items()]

    def call(*values: Tensor) -> Tensors:
        batch = dict(zip(inputs, values[: len(inputs)], strict=True))
        substitutes = list(zip(weights.values(), values[len(inputs) :], strict=True))
        with keras.StatelessScope(substitutes):
            return function(batch)

    traced = tf.function(call, signature, autograph=False)
    with native_output_held_back():
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.ERROR)
        model, _ = tf2onnx.convert.from_function(traced, signature, opset=ONNX_OPSET)
    return bytes(model.SerializeToString())


@dataclass(frozen=True)
class OnnxTemplate:
    """A model that waits for its weights. Filling them in needs no TensorFlow, and a hundredth of a conversion."""

    model: bytes
    #: The names of the inputs that stand for weights.
    names: tuple[str, ...]

    def filled(self, weights: Sequence[np.ndarray]) -> bytes:
        """Return the ONNX model with these weights, in the order of `names`, as constants in place of those inputs."""
        import onnx

        model = onnx.load_from_string(self.model)
        by_name = dict(zip(self.names, weights, strict=True))
        open_inputs = [graph_input for graph_input in model.graph.input if graph_input.name in by_name]
        for open_input in open_inputs:
            model.graph.input.remove(open_input)
            model.graph.initializer.append(onnx.numpy_helper.from_array(by_name[open_input.name], open_input.name))
        return bytes(model.SerializeToString())


class Learner:
    """A network in training, with all that a checkpoint keeps of it.

    What acts and is saved is float32 on one device. So a network in mixed precision, on several devices or with
    averaged weights has a plain twin, which gets its weights before it acts.
    """

    def __init__(
        self,
        parameters: NetworkParameters,
        layout: Layout,
        seed: int,
        loss: LossFunction | None,
        mirrored: bool = False,
    ) -> None:
        """Build the network. `loss` is None if the algorithm brings its own gradients. `mirrored` uses every GPU."""
        keras.utils.set_random_seed(seed)
        self._inputs = layout.acting_inputs
        strategy = distribution() if mirrored and not layout.is_light else tf.distribute.get_strategy()
        with strategy.scope():
            self.network = Network(layout, parameters.mixed_precision, learns=True, bfloat16=parameters.bfloat16)
        fused = layout.is_light and not parameters.mixed_precision
        #: The loss as a function of a batch alone, or None. Whoever has given a loss may call it without a check.
        self.loss: Any = functools.partial(loss, self.network) if loss else None
        self.optimiser = Optimiser(parameters, strategy, self.network.trainable_variables, self.loss, fused=fused)

        needs_twin = parameters.mixed_precision or parameters.weight_averaging or strategy.num_replicas_in_sync > 1
        self._acting = Network(layout) if needs_twin else self.network
        #: The training step whose weights the twin has.
        self._twin_step: int | None = None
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
        """Take one step on a batch, and return its signals under Coach's names."""
        return self.optimiser.update(batch)

    def _policy_weights(self) -> dict[str, Variable]:
        """Return the network's weights, with its average in the place of each weight that has one."""
        average_by_id = {}
        # Without averaging there are no averages, and so no pairs.
        for variable, average in zip(self.network.trainable_variables, self.optimiser.averages, strict=False):
            if not self.steps:  # The first weights may have been loaded after the average was made.
                average.assign(variable)
            average_by_id[id(variable)] = average
        return {name: average_by_id.get(id(variable), variable) for name, variable in self.network.weights().items()}

    def _refresh_twin(self) -> None:
        """Give the twin, if there is one, the policy's weights of this training step."""
        if self._acting is not self.network and self._twin_step != self.steps:
            self._acting.load_blocks({name: variable.numpy() for name, variable in self._policy_weights().items()})
            self._twin_step = self.steps

    def _run_acting(self, function: Callable[[Batch], Tensors], batch: Batch) -> Batch:
        """Run a compiled function of the acting network, on those of the batch's fields that it takes."""
        self._refresh_twin()
        outputs = function({name: batch[name] for name in self._inputs})
        return {name: values.numpy() for name, values in outputs.items()}

    def outputs(self, batch: Batch) -> Batch:
        """Return the predictions, and any next state, as the saved policy's network gives them."""
        return self._run_acting(self._compiled_act, batch)

    def head_outputs(self, batch: Batch) -> Batch:
        """Return the acting network's outputs before the heads turn them into predictions, by block."""
        return self._run_acting(self._compiled_heads, batch)

    def template(self, weights: Sequence[Variable]) -> OnnxTemplate:
        """Return the present network as ONNX, in which these of its weights are left open."""
        named = {f"weights.{index}": variable for index, variable in enumerate(weights)}
        return OnnxTemplate(to_onnx(self._acting.act, self._inputs, named), tuple(named))

    @functools.cached_property
    def _template_of_all_weights(self) -> OnnxTemplate:
        return self.template(list(self._acting.weights().values()))

    def export(self) -> bytes:
        """Return the acting network, with its present weights, as an ONNX model."""
        self._refresh_twin()
        if not self.network.layout.is_light:
            return to_onnx(self._acting.act, self._inputs)
        # Converting a light network anew would take longer than the training between two evaluations.
        return self._template_of_all_weights.filled([variable.numpy() for variable in self._acting.weights().values()])

    def keep(self, group: str, variables: Sequence[Variable]) -> None:
        """Save and restore these variables too, under the names "<group>/<index>"."""
        self.further_variables |= _numbered(group, variables)

    def _variables(self) -> dict[str, Variable]:
        """Return every variable of a checkpoint, under its name there."""
        variables = self._policy_weights()
        variables |= _numbered("dropout", self.network.random_states())
        variables |= _numbered("optimiser", self.optimiser.variables)
        if self.optimiser.averages:
            variables |= _numbered("unaveraged", self.network.trainable_variables)
        return variables | self.further_variables

    def state(self) -> dict[str, np.ndarray]:
        """Return all that `restore` needs to continue training exactly."""
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take a checkpoint's `state`. Raises InputError unless it has exactly this learner's names and shapes."""
        variables = self._variables()
        stored_shapes = {name: value.shape for name, value in state.items()}
        needed_shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
        if stored_shapes != needed_shapes:
            raise InputError(
                "its network is not this preset's. Use the preset and the -cp options that it was trained with"
            )
        for name, variable in variables.items():
            variable.assign(state[name])


def _numbered(group: str, variables: Sequence[Variable]) -> dict[str, Variable]:
    return {f"{group}/{index}": variable for index, variable in enumerate(variables)}
