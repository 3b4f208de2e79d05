"""A saved policy as one ONNX graph: the filters, the network, the limits of the controls and the pedal rules."""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, helper

from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.filters import observation
from coach_ext.filters.pedals import LIGHTEST_BRAKE, has_pedals
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.contract import Contract
from coach_ext.policy.onnx_graph import Graph
from coach_ext.policy.saved import SavedPolicy

_NETWORK = "network/"


def input_type(pipeline: Pipeline) -> tuple[tuple[int, ...], str]:
    """The shape, after the batch axis, and the dtype of a graph input. A stack has its frames on an axis of its own."""
    stack = (len(pipeline.lags),) if len(pipeline.lags) > 1 else ()
    return (*stack, *pipeline.raw.shape), "int64" if pipeline.raw.kind == "category" else pipeline.raw.dtype


def _resize_matrices(space: Space, result: Space) -> tuple[np.ndarray, np.ndarray]:
    """(new, old) for the rows and for the columns. Resizing is linear, so the filter itself can say what they are."""
    rows, columns = (
        observation.resize(np.eye(old, dtype=np.float32)[None, :, :, None], new, old, space)[0, :, :, 0]
        for old, new in zip(space.shape[:2], result.shape[:2], strict=True)
    )
    return rows, columns


def _filtered(graph: Graph, value: str, step: observation.ObservationFilter, space: Space, result: Space) -> str:
    """Values are float32 between the filters, and are rounded wherever the space is one of whole numbers."""
    match step:
        case observation.ObservationCropFilter():
            ends = np.add(step.crop_low, result.shape)
            return graph("Slice", value, step.crop_low, ends, [1, 2, 3])
        case observation.ObservationRescaleToSizeFilter():
            rows, columns = _resize_matrices(space, result)
            planes = graph("MatMul", rows, graph("MatMul", graph("Transpose", value, perm=[0, 3, 1, 2]), columns.T))
            value = graph("Transpose", planes, perm=[0, 2, 3, 1])
            return graph("Round", value) if result.dtype == "uint8" else value
        case observation.ObservationToUInt8Filter():
            scaled = graph("Mul", graph("Sub", value, float(step.input_low)), 255 / (step.input_high - step.input_low))
            return graph("Clip", graph("Round", scaled), 0.0, 255.0)
        case observation.ObservationRGBToYFilter():
            value = graph("MatMul", value, np.array(step.WEIGHTS)[:, None])
            return graph("Round", value) if result.dtype == "uint8" else value
        case observation.ObservationReductionBySubPartsNameFilter():
            return graph("Gather", value, [space.names.index(name) for name in result.names], axis=1)
        case observation.ObservationStackingFilter():
            rank = len(space.shape)
            stacks = graph("Reshape", value, [-1, step.stack_size, *space.shape])
            beside = graph("Transpose", stacks, perm=[0, *range(2, rank + 1), 1, rank + 1])
            return graph("Reshape", beside, [-1, *result.shape])
    raise InputError(f"ONNX cannot hold the filter {type(step).__name__}. Use `coach_ext.load_policy` instead.")


def _add_input(graph: Graph, name: str, pipeline: Pipeline) -> None:
    value = graph("Reshape", graph.cast(name, "float32"), [-1, *pipeline.raw.shape])
    for step, space, result in zip(pipeline.filters.values(), pipeline.stages, pipeline.stages[1:], strict=False):
        value = _filtered(graph, value, step, space, result)
    graph.cast(value, pipeline.output.dtype, _NETWORK + name)


def _add_controls(graph: Graph, contract: Contract) -> None:
    """As `runtime.controls`."""
    space, rule = contract.actions, contract.anti_stall

    def column(value: str, names: Sequence[str], name: str) -> str:
        return graph("Gather", value, [names.index(name)], axis=1)

    actions = graph.cast(_NETWORK + ACTION, "float32")
    if space.low:
        actions = graph("Min", graph("Max", actions, np.array(space.low, "f4")), np.array(space.high, "f4"))
    if contract.task:
        graph.cast(actions, space.dtype, ACTION)
        return
    parts = {name: column(actions, space.names, name) for name in space.names}
    if has_pedals(space):
        pressed = graph("GreaterOrEqual", parts["brake"], graph("Max", parts["throttle"], LIGHTEST_BRAKE))
        parts["brake"] = graph("Where", graph("And", pressed, contract.pedals.allow_braking), parts["brake"], 0.0)
    if rule:
        speeds = column(_NETWORK + MEASUREMENTS, contract.pipelines[MEASUREMENTS].output.names, SPEED)
        predicted = graph("Unsqueeze", _NETWORK + PREDICTED_SPEED, [1])
        slow = graph("Less", speeds, float(rule.below_speed_mps))
        stalling = graph("And", slow, graph("Greater", predicted, float(rule.above_predicted_speed_mps)))
        raised = graph("Max", parts["throttle"], float(rule.throttle))
        parts["throttle"] = graph("Where", stalling, raised, parts["throttle"])
        parts["brake"] = graph("Where", stalling, 0.0, parts["brake"])
    graph("Concat", *parts.values(), axis=1, output=ACTION)


def standalone_model(policy: SavedPolicy) -> bytes:
    """The inputs are the policy's unfiltered observations, by name. The output is "action"."""
    contract, graph = policy.contract, Graph()
    network = compose.add_prefix(onnx.load_from_string(policy.model), _NETWORK)
    inputs = {}
    for name, pipeline in contract.inputs.items():
        shape, dtype = input_type(pipeline)
        inputs[name] = dataclasses.replace(pipeline.raw, shape=shape, dtype=dtype)
        _add_input(graph, name, pipeline)
    graph.nodes += network.graph.node
    graph.constants += network.graph.initializer
    _add_controls(graph, contract)
    model = graph.model(inputs, contract.actions, network.opset_import)
    helper.set_model_props(model, {"coach_ext_policy": json.dumps(contract.to_json())})
    return bytes(model.SerializeToString())
