"""A saved policy as one ONNX graph: the observation filters, the network and the action filters."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import onnx
import onnx.compose

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.stored import reading
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.runtime import NetworkFunction, decide
from coach_ext.policy.saved import EXPORTED_SPEC, USE_ANOTHER, SavedPolicy
from coach_ext.policy.spec import PolicySpec

_NETWORK = "network/"


def input_spaces(spec: PolicySpec) -> dict[str, Space]:
    """The graph's inputs. They are unfiltered, and a stack has its frames on an axis of its own."""
    spaces = {}
    for name, pipeline in spec.inputs.items():
        raw = pipeline.raw
        stack = (len(pipeline.lags),) if len(pipeline.lags) > 1 else ()
        spaces[name] = replace(raw, shape=(*stack, *raw.shape), dtype="int64" if raw.kind == "category" else raw.dtype)
    return spaces | ({STATE_INPUT: Space("vector", (spec.state_ends[-1],), "float32")} if spec.state_ends[-1] else {})


@contextlib.contextmanager
def _tracing(subject: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise InputError(f"ONNX cannot hold {subject}: {error}. Rewrite it, or use `coach_ext.load_policy`.") from None


def _failing_outside(indices: Traced, name: str, space: Space) -> Traced:
    """The same indices. ONNX cannot raise, but a look-up past the end of a table fails, and the error names it."""
    graph, count = indices.graph, len(space.names)
    past_the_end_if_negative = graph("Where", graph("Less", indices.name, 0), count, indices.name)
    checked = graph("Gather", np.arange(count), past_the_end_if_negative, name=f"{name} must be from 0 to {count - 1}")
    return Traced(graph, checked, indices.example)


def example_outputs(policy: SavedPolicy) -> Batch:
    """The network's, for one blank frame."""
    examples = {name: np.zeros((1, *space.shape), space.dtype) for name, space in policy.spec.spaces.items()}
    return policy.network()(examples | {STATE_INPUT: np.zeros((1, policy.spec.network_state_size), "f4")})


def trace_policy(spec: PolicySpec, graph: Graph, network: NetworkFunction) -> tuple[Traced, Traced]:
    """The action and the next state, from the graph's values that `input_spaces` names."""
    inputs: dict[str, Any] = {
        name: Traced(graph, name, np.zeros((1, *space.shape), space.dtype))
        for name, space in input_spaces(spec).items()
    }
    state = inputs.pop(STATE_INPUT, np.zeros((1, 0)))
    for name, pipeline in spec.inputs.items():
        values = inputs[name].reshape(-1, *pipeline.raw.shape)
        if pipeline.raw.kind == "category":
            values = _failing_outside(values, name, pipeline.raw)
        for step, space in zip(pipeline.filters.values(), pipeline.stages, strict=False):
            with _tracing(f"the filter {type(step).__name__}"):
                values = step.apply_traceably(values, space)
        inputs[name] = values.astype(pipeline.output.dtype)
    with _tracing(f"the action filters ({', '.join(type(step).__name__ for step in spec.action_filters)})"):
        actions, next_state = cast(Any, decide(spec, network, inputs, state))
    return actions[-1], next_state


def standalone_model(policy: SavedPolicy) -> bytes:
    """It gives "action" and, if the policy keeps a state, the next one."""
    spec, graph, spaces, examples = policy.spec, Graph(), input_spaces(policy.spec), example_outputs(policy)
    with reading(policy.file, USE_ANOTHER):
        network = onnx.compose.add_prefix(onnx.load_from_string(policy.model), _NETWORK)

    def run_network(batch: dict[str, Any]) -> dict[str, Any]:
        for name in batch.keys() & {item.name.removeprefix(_NETWORK) for item in network.graph.input}:
            graph("Identity", batch[name].name, output=_NETWORK + name)
        graph.nodes += network.graph.node
        graph.constants += network.graph.initializer
        return {name: Traced(graph, _NETWORK + name, example) for name, example in examples.items()}

    action, next_state = trace_policy(spec, graph, run_network)
    graph.cast(action.name, spec.actions.dtype, ACTION)
    outputs = {ACTION: spec.actions}
    if STATE_INPUT in spaces:
        outputs[graph.cast(next_state.name, "float32", STATE_OUTPUT)] = spaces[STATE_INPUT]
    model = graph.model(spaces, outputs, network.opset_import)
    onnx.helper.set_model_props(model, {EXPORTED_SPEC: json.dumps(spec.to_json())})
    return bytes(model.SerializeToString())
