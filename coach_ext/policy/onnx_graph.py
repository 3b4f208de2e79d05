"""Writes small ONNX graphs by hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Space
from coach_ext.core.version import VERSION

_OPSET, _IR_VERSION = 17, 8


def _type_of(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Values are named by strings. Any other operand becomes a constant: int64 if it is whole, else float32."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype({"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64))
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def __call__(self, operator: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, value: str, dtype: str, output: str = "") -> str:
        return self("Cast", value, to=_type_of(dtype), output=output)

    def model(self, inputs: Mapping[str, Space], actions: Space, opsets: Sequence[Any] = ()) -> Any:
        """The graph must have put out ACTION. All values have a batch axis."""

        def described(name: str, space: Space) -> Any:
            return helper.make_tensor_value_info(name, _type_of(space.dtype), ["batch", *space.shape], str(space))

        graph = helper.make_graph(
            self.nodes,
            "policy",
            [described(name, space) for name, space in inputs.items()],
            [described(ACTION, actions)],
            self.constants,
        )
        model = helper.make_model(
            graph,
            opset_imports=opsets or [helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="coach-ext",
            producer_version=VERSION,
        )
        onnx.checker.check_model(model)
        return model
