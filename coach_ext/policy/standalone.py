"""A saved policy as one ONNX graph: the observation filters, the network and the action filters."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import onnx
import onnx.compose

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.stored import reading
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.runtime import NetworkFunction, decide
from coach_ext.policy.saved import EXPORTED_SPEC, USE_ANOTHER, SavedPolicy
from coach_ext.policy.spec import PolicySpec

#: A function that adds a network to a graph. It takes the network's inputs by name, and gives its outputs by name.
TracedNetwork = Callable[[dict[str, Traced]], dict[str, Traced]]

#: It keeps the names of the network's values apart from those of the filters.
_NETWORK_PREFIX = "network/"


def input_spaces(spec: PolicySpec) -> dict[str, Space]:
    """Return the spaces of the graph's inputs. They are unfiltered, and a stack has an axis for its frames."""
    spaces = {}
    for name, pipeline in spec.inputs.items():
        raw = pipeline.raw
        stack_size = len(pipeline.lags)
        shape = (stack_size, *raw.shape) if stack_size > 1 else tuple(raw.shape)
        dtype = "int64" if raw.kind == "category" else raw.dtype
        spaces[name] = replace(raw, shape=shape, dtype=dtype)
    if spec.state_size:
        spaces[STATE_INPUT] = Space("vector", (spec.state_size,), "float32")
    return spaces


def _blank_row(space: Space) -> np.ndarray:
    """Return a batch of one row of zeros."""
    return np.zeros((1, *space.shape), space.dtype)


@contextlib.contextmanager
def _tracing(subject: str) -> Iterator[None]:
    """Turn what `Traced` refuses into an InputError that names the `subject` whose code is being followed."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise InputError(f"ONNX cannot hold {subject}: {error}. Rewrite it, or use `coach_ext.load_policy`.") from None


def _range_checked(indices: Traced, name: str, space: Space) -> Traced:
    """Return the same indices, after nodes that fail for one that is no category of `space`.

    ONNX cannot raise, but a look-up past the end of a table fails, and the error gives the name of the node.
    """
    graph = indices.graph
    count = len(space.names)
    is_negative = graph("Less", indices.name, 0)
    past_the_end_if_negative = graph("Where", is_negative, count, indices.name)
    checked = graph("Gather", np.arange(count), past_the_end_if_negative, name=f"{name} must be from 0 to {count - 1}")
    return Traced(graph, checked, indices.example)


def example_outputs(policy: SavedPolicy) -> Batch:
    """Return the network's outputs for one blank frame, which show their shapes and types."""
    inputs = {name: _blank_row(space) for name, space in policy.spec.spaces.items()}
    inputs[STATE_INPUT] = np.zeros((1, policy.spec.network_state_size), np.float32)
    network = policy.network()
    return network(inputs)


def _trace_pipeline(name: str, pipeline: Pipeline, observation: Traced) -> np.ndarray:
    """Add one observation's filters to the graph. The result is traced, and stands in for an array."""
    frames = observation.reshape(-1, *pipeline.raw.shape)  # A stack's frames are filtered as rows of their own.
    if pipeline.raw.kind == "category":
        frames = _range_checked(frames, name, pipeline.raw)
    values = cast(np.ndarray, frames)
    for step, space in zip(pipeline.filters.values(), pipeline.stages, strict=False):
        with _tracing(f"the filter {type(step).__name__}"):
            values = step.apply_traceably(values, space)
    return values.astype(pipeline.output.dtype)


def trace_policy(spec: PolicySpec, graph: Graph, network: TracedNetwork) -> dict[str, tuple[Traced, Space]]:
    """Add a whole policy to a graph whose inputs are those of `input_spaces`, and return its outputs by name.

    They are the action, the next state if there is one, and then the heads' other predictions.
    """
    given = {name: Traced(graph, name, _blank_row(space)) for name, space in input_spaces(spec).items()}
    state = cast(np.ndarray, given.pop(STATE_INPUT, np.zeros((1, 0))))
    inputs = {name: _trace_pipeline(name, pipeline, given[name]) for name, pipeline in spec.inputs.items()}
    filter_names = ", ".join(type(step).__name__ for step in spec.action_filters)
    with _tracing(f"the action filters ({filter_names})"):
        decision = decide(spec, cast(NetworkFunction, network), inputs, state)
    outputs = {ACTION: (cast(Traced, decision.actions[-1]), spec.actions)}
    if spec.state_size:
        outputs[STATE_OUTPUT] = (cast(Traced, decision.next_state), input_spaces(spec)[STATE_INPUT])
    for name, prediction in cast(dict[str, Traced], decision.predictions).items():
        if name not in given:  # A graph cannot have an input and an output of one name.
            outputs[name] = (prediction, Space("vector", prediction.example.shape[1:], prediction.example.dtype.name))
    return outputs


def standalone_model(policy: SavedPolicy) -> bytes:
    """Return a policy as one ONNX model. It has the outputs of `trace_policy`."""
    spec = policy.spec
    graph = Graph()
    inputs = input_spaces(spec)
    examples = example_outputs(policy)
    with reading(policy.file, USE_ANOTHER):
        network = onnx.compose.add_prefix(onnx.load_from_string(policy.model), _NETWORK_PREFIX)

    def add_network(batch: dict[str, Traced]) -> dict[str, Traced]:
        network_inputs = {value.name.removeprefix(_NETWORK_PREFIX) for value in network.graph.input}
        for name in sorted(batch.keys() & network_inputs):
            graph("Identity", batch[name].name, output=_NETWORK_PREFIX + name)
        graph.nodes += network.graph.node
        graph.constants += network.graph.initializer
        return {name: Traced(graph, _NETWORK_PREFIX + name, example) for name, example in examples.items()}

    outputs = {}
    for name, (value, space) in trace_policy(spec, graph, add_network).items():
        graph.cast(value.name, space.dtype, output=name)
        outputs[name] = space
    model = graph.model(inputs, outputs, network.opset_import)
    onnx.helper.set_model_props(model, {EXPORTED_SPEC: json.dumps(spec.to_json())})
    return bytes(model.SerializeToString())
