"""A policy as one TensorFlow Lite file, with its filters, for a single vehicle."""

import contextlib
import io
import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import Tensor, native_output_held_back, tf
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.standalone import example_outputs, input_spaces, trace_policy

_LONGEST_CAUSE = 200
#: The functions of tf.math, by the name of ONNX's operator.
_ELEMENTWISE = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Pow": "pow",
    "Neg": "negative",
    "Max": "maximum",
    "Min": "minimum",
    "Abs": "abs",
    "Sign": "sign",
    "Round": "round",
    "Floor": "floor",
    "Ceil": "ceil",
    "Sqrt": "sqrt",
    "Exp": "exp",
    "Log": "log",
    "Tanh": "tanh",
    "Sin": "sin",
    "Cos": "cos",
    "Atan": "atan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "Equal": "equal",
    "GreaterOrEqual": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
}


def _matrix_product(left: Tensor, right: Tensor) -> Tensor:
    if len(right.shape) < 3:
        return tf.tensordot(left, right, 1)
    return tf.matmul(left, right)


def _arg_max(values: Tensor, axis: int, keepdims: int) -> Tensor:
    indices = tf.argmax(values, axis)
    return tf.expand_dims(indices, axis) if keepdims else indices


def _gather(values: Tensor, indices: Tensor, axis: int = 0, name: str = "") -> Tensor:
    """Do as ONNX's Gather does. `name` is that of the ONNX node, and is not used."""
    if not tf.is_tensor(indices):
        indices = indices % values.shape[axis]  # TensorFlow takes no negative indices.
    return tf.gather(values, indices, axis=axis)


def _slice(values: Tensor, starts: np.ndarray, ends: np.ndarray, axes: np.ndarray, steps: np.ndarray) -> Tensor:
    """Do as ONNX's Slice does, for a single axis."""
    axis = axes[0]
    indices = np.arange(values.shape[axis])[starts[0] : ends[0] : steps[0]]
    return tf.gather(values, indices, axis=axis)


#: The other operators of ONNX. Each function takes the node's operands in order, and its attributes by name.
_OTHERS: dict[str, Callable[..., Tensor]] = {
    "Identity": lambda values: values,
    "MatMul": _matrix_product,
    "ArgMax": _arg_max,
    "Gather": _gather,
    "Slice": _slice,
    "Where": lambda *operands: tf.where(*operands),
    "Concat": lambda *parts, axis: tf.concat(parts, axis),
    "Reshape": lambda values, shape: tf.reshape(values, shape),
    "Transpose": lambda values, perm: tf.transpose(values, perm),
    "Unsqueeze": lambda values, axes: tf.expand_dims(values, axes[0]),
    "ReduceSum": lambda values, axes, keepdims: tf.reduce_sum(values, axes, bool(keepdims)),
    "ReduceMean": lambda values, axes, keepdims: tf.reduce_mean(values, axes, bool(keepdims)),
    "ReduceMax": lambda values, axes, keepdims: tf.reduce_max(values, axes, bool(keepdims)),
    "ReduceMin": lambda values, axes, keepdims: tf.reduce_min(values, axes, bool(keepdims)),
}


class _TensorGraph(Graph):
    """Carries each operator out in TensorFlow, where a `Graph` would write it down."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        #: The graph's values, by name.
        self.tensors = dict(inputs)

    def add_value(self, tensor: Tensor) -> str:
        """Make a tensor a value of the graph, and return its new name."""
        name = f"value {len(self.tensors)}"
        self.tensors[name] = tensor
        return name

    def __call__(self, operator: str, *operands: object, output: str = "", **attributes: object) -> str:
        function = _OTHERS.get(operator) or getattr(tf.math, _ELEMENTWISE[operator])
        values = [
            self.tensors[operand] if isinstance(operand, str) else self.as_constant(operand) for operand in operands
        ]
        return self.add_value(function(*values, **attributes))

    def cast(self, value: str, dtype: DTypeLike, output: str = "") -> str:
        return self.add_value(tf.cast(self.tensors[value], np.dtype(dtype)))


def tflite_model(policy: SavedPolicy, network: Callable[[dict[str, Tensor]], dict[str, Tensor]]) -> bytes:
    """Return a policy as a TensorFlow Lite model with the inputs and outputs of the ONNX file, for a batch of one.

    `network` is the policy's network, in TensorFlow.
    """
    spec = policy.spec
    spaces = input_spaces(spec)
    examples = example_outputs(policy)

    def act(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        graph = _TensorGraph(inputs)

        def add_network(batch: dict[str, Traced]) -> dict[str, Traced]:
            # A network without a state is offered an empty one, which is no value of the graph.
            tensors = {name: graph.tensors[value.name] for name, value in batch.items() if value.shape[-1]}
            outputs = network(tensors)
            return {name: Traced(graph, graph.add_value(outputs[name]), example) for name, example in examples.items()}

        outputs = trace_policy(spec, graph, add_network)
        return {name: graph.tensors[graph.cast(value.name, space.dtype)] for name, (value, space) in outputs.items()}

    signature = {name: tf.TensorSpec((1, *space.shape), space.dtype, name) for name, space in spaces.items()}
    function = tf.function(act, autograph=False).get_concrete_function(signature)
    weight_holder = tf.Module()
    weight_holder.weights = list(function.variables)
    try:
        with (
            native_output_held_back(),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function], weight_holder)
            return bytes(converter.convert())
    except Exception as error:
        raise InputError(f"TensorFlow Lite cannot hold this policy ({_cause(error)}). Export it to ONNX.") from None


def _cause(error: Exception) -> str:
    """Return the first complaint in the converter's long message, or else the kind of the error."""
    complaints = (line for line in str(error).splitlines() if "error:" in line)
    first = next(complaints, type(error).__name__)
    return first.rpartition("error:")[2].strip()[:_LONGEST_CAUSE]


def run_tflite(model: bytes, batch: Batch) -> Batch:
    """Run a TensorFlow Lite model on a batch, a row at a time, and return its outputs as a batch."""
    outputs = []
    with native_output_held_back(), warnings.catch_warnings(action="ignore"):
        run = tf.lite.Interpreter(model_content=model).get_signature_runner()
        for row in zip(*batch.values(), strict=True):
            batch_of_one = {name: np.expand_dims(value, 0) for name, value in zip(batch, row, strict=True)}
            outputs.append(run(**batch_of_one))
    return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}
