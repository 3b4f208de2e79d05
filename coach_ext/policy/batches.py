"""Keeps a network's output for one car independent, to the last bit, of the other cars in its batch.

Driving magnifies any difference, so without this a route's score would depend on which routes are driven beside it.
ONNX Runtime adds numbers in an order that depends on their address, and computes some functions in another way for
the last few numbers of a batch.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

#: In double precision, the order of a sum no longer shows once it is rounded to single.
_SUMS = ("ReduceSum", "ReduceMean")
#: These operators give a number the same result wherever it stands.
_POSITION_FREE = (
    *("Add", "Sub", "Mul", "Div", "Reciprocal", "Sqrt", "Exp", "Erf", "Tanh", "Sigmoid", "Softmax", "LeakyRelu"),
    *("MatMul", "Gemm", "Conv", "AveragePool", "GlobalAveragePool", "BatchNormalization"),
)
#: These only move, compare or choose numbers, and so round nothing.
_EXACT = (
    *("Concat", "Expand", "Flatten", "Identity", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose"),
    *("Unsqueeze", "Gather", "GatherElements", "GatherND", "OneHot", "Where", "Cast"),
    *("Constant", "ConstantOfShape", "Range", "Shape", "Size"),
    *("And", "Not", "Or", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Mod", "Clip", "Relu"),
    *("Max", "Min", "ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool"),
)


def is_independent_of_batch(model: bytes) -> bool:
    """Say whether a row's outputs depend on that row alone, once the model has been through `with_exact_sums`."""
    import onnx

    operators = {node.op_type for node in onnx.load_from_string(model).graph.node}
    return operators <= {*_SUMS, *_POSITION_FREE, *_EXACT}


def _in_double_precision(node: "onnx.NodeProto") -> "list[onnx.NodeProto]":
    import onnx

    terms = node.input[0]
    total = node.output[0]
    node.input[0] = f"{total}/terms in double"
    node.output[0] = f"{total}/in double"
    return [
        onnx.helper.make_node("Cast", [terms], [node.input[0]], to=onnx.TensorProto.DOUBLE),
        node,
        onnx.helper.make_node("CastLike", [node.output[0], terms], [total]),
    ]


def with_exact_sums(model: bytes) -> bytes:
    """Return an ONNX model whose sums and means are taken in double precision."""
    import onnx

    parsed = onnx.load_from_string(model)
    nodes = []
    for node in parsed.graph.node:
        nodes += _in_double_precision(node) if node.op_type in _SUMS else [node]
    parsed.graph.ClearField("node")
    parsed.graph.node.extend(nodes)
    return bytes(parsed.SerializeToString())
