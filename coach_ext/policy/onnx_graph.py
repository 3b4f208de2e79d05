"""Writes small ONNX graphs: node by node, or by following what NumPy code does with an array.

The export runs a filter's own code on arrays that record nodes, so a filter has no second form that could drift.
"""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from coach_ext.core.spaces import Space
from coach_ext.core.version import VERSION
from coach_ext.networks.layout import ONNX_OPSET

if TYPE_CHECKING:
    import onnx

_IR_VERSION = 8
#: ONNX's slices have no open end, but an end beyond the axis is clipped to it.
_FAR_END = 2**62
#: ONNX's operators, by the name of NumPy's function.
_ELEMENTWISE = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    "sign": "Sign",
    "rint": "Round",
    "floor": "Floor",
    "ceil": "Ceil",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "arctan": "Atan",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "equal": "Equal",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
    "matmul": "MatMul",
}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin", "argmax": "ArgMax"}


def _onnx() -> ModuleType:
    return importlib.import_module("onnx")  # It is imported late, since checking a preset needs none of it.


def _onnx_type(dtype: DTypeLike) -> int:
    return int(_onnx().helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(spaces: Mapping[str, Space]) -> "list[onnx.ValueInfoProto]":
    """Describe a graph's inputs or outputs, each with a batch axis in front."""
    describe = _onnx().helper.make_tensor_value_info
    return [
        describe(name, _onnx_type(space.dtype), ["batch", *space.shape], str(space)) for name, space in spaces.items()
    ]


class Graph:
    """An ONNX graph under construction. Calling it adds a node, and its values are named by strings."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    @staticmethod
    def as_constant(value: object) -> np.ndarray:
        """Return a value as an array of one of the three types that constants have: float32, bool or int64."""
        array = np.asarray(value)
        if array.dtype.kind == "f":
            return array.astype(np.float32)
        if array.dtype.kind == "b":
            return array.astype(np.bool_)
        return array.astype(np.int64)

    def _add_constant(self, value: object) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(_onnx().numpy_helper.from_array(self.as_constant(value), name))
        return name

    def __call__(self, operator: str, *operands: object, output: str = "", **attributes: object) -> str:
        """Add a node, and return the name of its output. An operand that is not a value's name becomes a constant."""
        names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(_onnx().helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, value: str, dtype: DTypeLike, output: str = "") -> str:
        return self("Cast", value, to=_onnx_type(dtype), output=output)

    def model(
        self,
        inputs: Mapping[str, Space],
        outputs: Mapping[str, Space],
        opsets: "Sequence[onnx.OperatorSetIdProto]" = (),
    ) -> "onnx.ModelProto":
        """Return the graph as a checked model. Its inputs and outputs have a batch axis in front of their spaces."""
        helper = _onnx().helper
        graph = helper.make_graph(
            self.nodes, "policy", _described(inputs), _described(outputs), initializer=self.constants
        )
        model = helper.make_model(
            graph,
            opset_imports=opsets or [helper.make_opsetid("", ONNX_OPSET)],
            ir_version=_IR_VERSION,
            producer_name="coach-ext",
            producer_version=VERSION,
        )
        _onnx().checker.check_model(model)
        return model


def _with_examples(value: object) -> Any:
    """Return a value with each traced array in it replaced by its example, so that NumPy can work on it."""
    if isinstance(value, list | tuple):
        return [_with_examples(item) for item in value]
    return getattr(value, "example", value)


def _common_dtype(operands: Sequence[object], result: np.ndarray) -> str:
    """Return the one type that ONNX wants all operands of a node to have: float32, int64 or bool."""
    kinds = {np.asarray(_with_examples(operand)).dtype.kind for operand in operands}
    kinds.add(result.dtype.kind)
    if "f" in kinds:
        return "float32"
    return "bool" if kinds == {"b"} else "int64"


def _slice_operands(part: slice, axis: int) -> list[list[int]]:
    """Return the starts, ends, axes and steps that ONNX's Slice takes for a slice of one axis."""
    step = part.step or 1
    start = part.start
    if start is None:
        start = 0 if step > 0 else -1
    stop = part.stop
    if stop is None:
        stop = _FAR_END if step > 0 else -_FAR_END
    return [[start], [stop], [axis], [step]]


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A value of a graph that NumPy code takes for an array. What ONNX cannot hold raises TypeError.

    Each operation adds nodes to the graph. It is also done to `example`, a real array, so that NumPy itself decides
    each result's shape and type.
    """

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph = graph
        self.name = name
        self.example = example
        self.shape = example.shape
        self.dtype = example.dtype
        self.ndim = example.ndim

    def _node(self, example: np.ndarray, operator: str, *operands: object, **attributes: Any) -> "Traced":
        """Add a node whose result is like `example`."""
        return Traced(self.graph, self.graph(operator, *operands, **attributes), example)

    def _promoted_node(
        self, example: np.ndarray, operator: str, operands: Sequence[object], *leading: str, **attributes: object
    ) -> "Traced":
        """Add a node whose `operands` are first cast to one type. The `leading` values go before them, as they are."""
        dtype = _common_dtype(operands, example)
        promoted = [
            self.graph.cast(operand.name, dtype) if isinstance(operand, Traced) else np.asarray(operand, dtype)
            for operand in operands
        ]
        if example.dtype != bool:
            example = example.astype(dtype)
        return self._node(example, operator, *leading, *promoted, **attributes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **keywords: object) -> "Traced":
        """Follow an elementwise function or an operator, such as `np.tanh` or `+`."""
        if ufunc.__name__ not in _ELEMENTWISE or method != "__call__" or keywords:
            manner = " in place" if "out" in keywords else ""
            raise TypeError(f"it uses numpy.{ufunc.__name__}{manner}")
        with np.errstate(all="ignore"):
            example = ufunc(*_with_examples(operands))
            return self._promoted_node(example, _ELEMENTWISE[ufunc.__name__], operands)

    def __array_function__(
        self,
        function: Callable[..., np.ndarray],
        kinds: object,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> "Traced | np.ndarray":
        """Follow one of NumPy's other functions: `clip`, `where`, `concatenate`, `stack` or a reduction."""
        name = function.__name__
        example = function(*_with_examples(arguments), **keywords)
        if name == "clip":
            at_least_low = np.maximum(arguments[0], arguments[1])
            return np.minimum(at_least_low, arguments[2])
        if name == "where":
            condition_example = np.asarray(_with_examples(arguments[0]))
            condition = self._promoted_node(condition_example, "Identity", [arguments[0]])
            return self._promoted_node(example, "Where", arguments[1:], condition.name)
        positional_axis = arguments[1] if len(arguments) > 1 else 0
        axis = keywords.get("axis", positional_axis)
        if name == "concatenate":
            return self._promoted_node(example, "Concat", arguments[0], axis=axis)
        if name == "stack":
            axes_before = (slice(None),) * (axis % example.ndim)
            with_new_axis = [part[*axes_before, np.newaxis] for part in arguments[0]]
            return np.concatenate(with_new_axis, axis)
        if name in _REDUCTIONS:
            if len(arguments) == 1 and keywords.get("axis") is None:
                raise TypeError(f"it uses numpy.{name} without an axis, which mixes the rows of a batch")
            return self._reduced(example, _REDUCTIONS[name], axis, int(keywords.get("keepdims", False)))
        raise TypeError(f"it uses numpy.{name}")

    def _reduced(self, example: np.ndarray, operator: str, axis: int | Sequence[int], keepdims: int) -> "Traced":
        """Add a reduction, which is computed in float32. Each of ONNX's operators takes its axes in another way."""
        axes = np.ravel(axis).tolist()
        values = self.astype("float32").name
        if operator == "ArgMax":
            result = self._node(example, operator, values, keepdims=keepdims, axis=axis)
        elif operator == "ReduceSum":
            result = self._node(example, operator, values, axes, keepdims=keepdims)
        else:
            result = self._node(example, operator, values, keepdims=keepdims, axes=axes)
        return result.astype(example.dtype)

    def __getitem__(self, key: Any) -> "Traced":
        """Follow an index, with a node for each of its parts."""
        parts = key if isinstance(key, tuple) else (key,)
        name = self.name
        axis = 0  # The axis, of the value so far, that the next part applies to.
        for part in parts:
            if part is ...:
                indexed_axes = sum(other is not None and other is not ... for other in parts)
                axis += self.ndim - indexed_axes
                continue
            if isinstance(part, slice):
                name = self.graph("Slice", name, *_slice_operands(part, axis))
            elif part is None:
                name = self.graph("Unsqueeze", name, [axis])
            else:
                name = self.graph("Gather", name, part, axis=axis)
            removes_axis = isinstance(part, int | np.integer)
            if not removes_axis:
                axis += 1
        return Traced(self.graph, name, self.example[key])

    def astype(self, dtype: DTypeLike) -> "Traced":
        return Traced(self.graph, self.graph.cast(self.name, dtype), self.example.astype(dtype))

    def reshape(self, *shape: Any) -> "Traced":
        """Reshape as an array does, except that the first axis stays that of the rows, however many they are."""
        example = self.example.reshape(*shape)
        return self._node(example, "Reshape", self.name, [-1, *example.shape[1:]])

    def transpose(self, *axes: int) -> "Traced":
        return self._node(self.example.transpose(*axes), "Transpose", self.name, perm=axes)

    def __getattr__(self, name: str) -> Callable[..., "Traced"]:
        """Offer `clip` and the reductions as methods too."""
        if name not in ("clip", *_REDUCTIONS):
            raise AttributeError(f"it uses an array's {name}")
        return functools.partial(getattr(np, name), self)

    def __len__(self) -> int:
        return len(self.example)

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("it looks at an array's values, or assigns to them. Use numpy.where")

    # These need the values too, and are refused in the same words.
    __bool__ = __array__
    __setitem__ = __array__
    __iter__ = __array__
