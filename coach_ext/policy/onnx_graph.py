"""Writes small ONNX graphs: node by node, or by following what NumPy code does with an array."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from coach_ext.core.spaces import Space
from coach_ext.core.version import VERSION

_OPSET, _IR_VERSION = 17, 8
#: ONNX's operators, by the name of NumPy's function.
_ELEMENTWISE = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg",
    "maximum": "Max", "minimum": "Min", "absolute": "Abs", "sign": "Sign", "rint": "Round", "floor": "Floor",
    "ceil": "Ceil", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "sin": "Sin", "cos": "Cos",
    "arctan": "Atan", "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "equal": "Equal",
    "greater_equal": "GreaterOrEqual", "bitwise_and": "And", "bitwise_or": "Or", "invert": "Not", "matmul": "MatMul",
}  # fmt: skip
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin", "argmax": "ArgMax"}


def _onnx() -> Any:
    return importlib.import_module("onnx")  # Late, since checking a preset needs none of it.


def _type_of(dtype: str) -> int:
    return int(_onnx().helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Values are named by strings. Any other operand becomes a constant: int64 if it is whole, else float32."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    @staticmethod
    def as_constant(value: Any) -> np.ndarray:
        array = np.asarray(value)
        return array.astype({"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64))

    def _constant(self, value: Any) -> str:
        self.constants.append(
            _onnx().numpy_helper.from_array(self.as_constant(value), f"constant_{len(self.constants)}")
        )
        return str(self.constants[-1].name)

    def __call__(self, operator: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(_onnx().helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, value: str, dtype: str, output: str = "") -> str:
        return self("Cast", value, to=_type_of(dtype), output=output)

    def model(self, inputs: Mapping[str, Space], outputs: Mapping[str, Space], opsets: Sequence[Any] = ()) -> Any:
        """All values have a batch axis."""

        def described(name: str, space: Space) -> Any:
            return _onnx().helper.make_tensor_value_info(
                name, _type_of(space.dtype), ["batch", *space.shape], str(space)
            )

        ends = ([described(name, space) for name, space in group.items()] for group in (inputs, outputs))
        graph = _onnx().helper.make_graph(self.nodes, "policy", *ends, initializer=self.constants)
        model = _onnx().helper.make_model(
            graph,
            opset_imports=opsets or [_onnx().helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="coach-ext",
            producer_version=VERSION,
        )
        _onnx().checker.check_model(model)
        return model


def _example(value: Any) -> Any:
    return [*map(_example, value)] if isinstance(value, list | tuple) else getattr(value, "example", value)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A value of a graph that NumPy code takes for an array. What ONNX cannot hold raises TypeError.

    The same is done to `example`, so that NumPy itself decides each result's shape and type.
    """

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph, self.name, self.example = graph, name, example
        self.shape, self.dtype, self.ndim = example.shape, example.dtype, example.ndim

    def _node(self, example: np.ndarray, operator: str, *operands: Any, **attributes: Any) -> "Traced":
        return Traced(self.graph, self.graph(operator, *operands, **attributes), example)

    def _promoted(
        self, example: np.ndarray, operator: str, values: Sequence[Any], *leading: str, **attributes: Any
    ) -> "Traced":
        """ONNX wants one type of all operands. It is float32, int64 or bool."""
        kinds = {np.asarray(_example(value)).dtype.kind for value in values} | {example.dtype.kind}
        dtype = "float32" if "f" in kinds else "bool" if kinds == {"b"} else "int64"
        names = [
            self.graph.cast(item.name, dtype) if isinstance(item, Traced) else np.asarray(item, dtype)
            for item in values
        ]
        return self._node(
            example if example.dtype == bool else example.astype(dtype), operator, *leading, *names, **attributes
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> "Traced":
        if ufunc.__name__ not in _ELEMENTWISE or method != "__call__" or keywords:
            manner = " in place" if "out" in keywords else ""
            raise TypeError(f"it uses numpy.{ufunc.__name__}{manner}")
        with np.errstate(all="ignore"):
            return self._promoted(ufunc(*_example(operands)), _ELEMENTWISE[ufunc.__name__], operands)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, keywords: Any) -> Any:
        name, example = function.__name__, function(*_example(arguments), **keywords)
        axis = keywords.get("axis", arguments[1] if len(arguments) > 1 else 0)
        if name == "clip":
            return np.minimum(np.maximum(*arguments[:2]), arguments[2])
        if name == "where":
            condition = self._promoted(np.asarray(_example(arguments[0])), "Identity", arguments[:1])
            return self._promoted(example, "Where", arguments[1:], condition.name)
        if name == "concatenate":
            return self._promoted(example, "Concat", arguments[0], axis=axis)
        if name == "stack":
            return np.concatenate(
                [part[(slice(None),) * (axis % example.ndim) + (None,)] for part in arguments[0]], axis
            )
        if name not in _REDUCTIONS:
            raise TypeError(f"it uses numpy.{name}")
        axes, keeps = np.ravel(axis).tolist(), int(keywords.get("keepdims", False))
        where: Any = {"argmax": {"axis": axis}, "sum": {}}.get(name, {"axes": axes})
        operands: list[Any] = [self.astype("float32").name]
        if name == "sum":  # ReduceSum takes its axes as an input, and the others as an attribute.
            operands.append(axes)
        return self._node(example, _REDUCTIONS[name], *operands, keepdims=keeps, **where).astype(example.dtype)

    def __getitem__(self, key: Any) -> "Traced":
        keys, name, axis = list(key) if isinstance(key, tuple) else [key], self.name, 0
        for part in keys:
            if part is ...:
                axis += self.ndim + 1 - sum(item is not None for item in keys)
                continue
            if isinstance(part, slice):
                first, last = (0, 2**62) if (step := part.step or 1) > 0 else (-1, -(2**62))
                ends = first if part.start is None else part.start, last if part.stop is None else part.stop
                name = self.graph("Slice", name, *([value] for value in (*ends, axis, step)))
            else:
                name = (
                    self.graph("Unsqueeze", name, [axis])
                    if part is None
                    else self.graph("Gather", name, part, axis=axis)
                )
            axis += not isinstance(part, int | np.integer)
        return Traced(self.graph, name, self.example[key])

    def astype(self, dtype: Any) -> "Traced":
        return Traced(self.graph, self.graph.cast(self.name, dtype), self.example.astype(dtype))

    def reshape(self, *shape: Any) -> "Traced":
        """The first axis stays that of the rows."""
        example = self.example.reshape(*shape)
        return self._node(example, "Reshape", self.name, [-1, *example.shape[1:]])

    def transpose(self, *axes: int) -> "Traced":
        return self._node(self.example.transpose(*axes), "Transpose", self.name, perm=axes)

    def __getattr__(self, name: str) -> Any:
        if name not in ("clip", *_REDUCTIONS):
            raise AttributeError(f"it uses an array's {name}")
        return functools.partial(getattr(np, name), self)

    def __len__(self) -> int:
        return len(self.example)

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("it looks at an array's values, or assigns to them. Use numpy.where")

    __bool__ = __setitem__ = __iter__ = __array__
