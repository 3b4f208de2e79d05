"""Turns a function of named tensors into an ONNX model."""

import logging
from collections.abc import Callable, Mapping

from coach_ext.core.spaces import Space
from coach_ext.networks.framework import keras, native_output_held_back, tf
from coach_ext.networks.network import Tensor

_OPSET = 17
Function = Callable[[dict[str, Tensor]], dict[str, Tensor]]


def to_onnx(
    function: Function, inputs: dict[str, Space], open_weights: Mapping[str, keras.Variable] | None = None
) -> bytes:
    """The model has one input per space, of any batch size, and the function's outputs by name.

    Weights are frozen into it, except for `open_weights`, which become further inputs under their names.
    """
    weights = open_weights or {}
    signature = [tf.TensorSpec((None, *space.shape), space.dtype, name=name) for name, space in inputs.items()]
    signature += [tf.TensorSpec(variable.shape, variable.dtype, name=name) for name, variable in weights.items()]

    def call(*values: Tensor) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(weights.values(), values[len(inputs) :], strict=True))):
            return function(dict(zip(inputs, values, strict=False)))

    traced = tf.function(call, signature, autograph=False)
    with native_output_held_back():
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.ERROR)
        model, _ = tf2onnx.convert.from_function(traced, signature, opset=_OPSET)
    return bytes(model.SerializeToString())
