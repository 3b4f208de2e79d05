"""A policy as one TensorFlow Lite file, with its filters, for a single vehicle."""

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import Tensor, native_output_held_back, tf
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.standalone import example_outputs, input_spaces, trace_policy

#: The functions of tf.math, by the name of ONNX's operator.
_ELEMENTWISE = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Pow": "pow", "Neg": "negative",
    "Max": "maximum", "Min": "minimum", "Abs": "abs", "Sign": "sign", "Round": "round", "Floor": "floor",
    "Ceil": "ceil", "Sqrt": "sqrt", "Exp": "exp", "Log": "log", "Tanh": "tanh", "Sin": "sin", "Cos": "cos",
    "Atan": "atan", "Less": "less", "LessOrEqual": "less_equal", "Greater": "greater", "Equal": "equal",
    "GreaterOrEqual": "greater_equal", "And": "logical_and", "Or": "logical_or", "Not": "logical_not",
}  # fmt: skip


def _product(left: Tensor, right: Tensor) -> Tensor:
    return tf.tensordot(left, right, 1) if len(right.shape) < 3 else tf.matmul(left, right)


def _arg_max(values: Tensor, axis: int, keepdims: int) -> Tensor:
    return tf.expand_dims(tf.argmax(values, axis), axis) if keepdims else tf.argmax(values, axis)


_OTHERS: dict[str, Callable[..., Tensor]] = {
    "Identity": lambda values: values,
    "MatMul": _product,
    "ArgMax": _arg_max,
    "Where": lambda *operands: tf.where(*operands),
    "Concat": lambda *parts, axis: tf.concat(parts, axis),
    "Reshape": lambda values, shape: tf.reshape(values, shape),
    "Transpose": lambda values, perm: tf.transpose(values, perm),
    "Unsqueeze": lambda values, axes: tf.expand_dims(values, axes[0]),
    "Gather": lambda values, indices, axis=0, name="": tf.gather(
        values, indices if tf.is_tensor(indices) else indices % values.shape[axis], axis=axis
    ),
    "Slice": lambda values, start, end, axis, step: tf.gather(
        values, np.arange(values.shape[axis[0]])[start[0] : end[0] : step[0]], axis=axis[0]
    ),
    "ReduceSum": lambda values, axes, keepdims: tf.reduce_sum(values, axes, bool(keepdims)),
    "ReduceMean": lambda values, axes, keepdims: tf.reduce_mean(values, axes, bool(keepdims)),
    "ReduceMax": lambda values, axes, keepdims: tf.reduce_max(values, axes, bool(keepdims)),
    "ReduceMin": lambda values, axes, keepdims: tf.reduce_min(values, axes, bool(keepdims)),
}


class _TensorGraph(Graph):
    """Carries each operator out in TensorFlow, where a `Graph` would write it down."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        self.tensors = dict(inputs)

    def named(self, tensor: Tensor) -> str:
        self.tensors[name := f"value {len(self.tensors)}"] = tensor
        return name

    def __call__(self, operator: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        function = _OTHERS.get(operator) or getattr(tf.math, _ELEMENTWISE[operator])
        values = [self.tensors[item] if isinstance(item, str) else self.as_constant(item) for item in operands]
        return self.named(function(*values, **attributes))

    def cast(self, value: str, dtype: str, output: str = "") -> str:
        return self.named(tf.cast(self.tensors[value], np.dtype(dtype)))


def tflite_model(policy: SavedPolicy, network: Callable[[dict[str, Tensor]], dict[str, Tensor]]) -> bytes:
    """It has the inputs and outputs of the ONNX file, for a batch of one. `network` is the policy's, in TensorFlow."""
    spec, spaces, examples = policy.spec, input_spaces(policy.spec), example_outputs(policy)

    def act(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        graph = _TensorGraph(inputs)

        def run_network(batch: dict[str, Any]) -> dict[str, Any]:
            outputs = network({name: graph.tensors[item.name] for name, item in batch.items() if item.shape[-1]})
            return {name: Traced(graph, graph.named(outputs[name]), example) for name, example in examples.items()}

        action, state = trace_policy(spec, graph, run_network)
        outputs = {ACTION: graph.cast(action.name, spec.actions.dtype)}
        outputs |= {STATE_OUTPUT: graph.cast(state.name, "float32")} if STATE_INPUT in spaces else {}
        return {name: graph.tensors[value] for name, value in outputs.items()}

    signature = {name: tf.TensorSpec((1, *space.shape), space.dtype, name) for name, space in spaces.items()}
    traced = tf.function(act, autograph=False).get_concrete_function(signature)
    (holder := tf.Module()).weights = list(traced.variables)
    try:
        with (
            native_output_held_back(),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            return bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced], holder).convert())
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if "error:" in line), type(error).__name__)
        raise InputError(
            f"TensorFlow Lite cannot hold this policy ({cause.rpartition('error:')[2].strip()[:200]}). "
            "Export it to ONNX."
        ) from None


def run_tflite(model: bytes, batch: Batch) -> Batch:
    with native_output_held_back(), warnings.catch_warnings(action="ignore"):
        run = tf.lite.Interpreter(model_content=model).get_signature_runner()
        rows = [
            run(**dict(zip(batch, row, strict=True)))
            for row in zip(*(item[:, None] for item in batch.values()), strict=True)
        ]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
