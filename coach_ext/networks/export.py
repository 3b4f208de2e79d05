"""Freezes a function of named tensors into an ONNX model."""

import logging
from collections.abc import Callable

from coach_ext.core.spaces import Space
from coach_ext.networks.framework import native_output_held_back, tf
from coach_ext.networks.network import Tensor

_OPSET = 17


def to_onnx(function: Callable[[dict[str, Tensor]], dict[str, Tensor]], inputs: dict[str, Space]) -> bytes:
    """The model has one input per space, of any batch size, and the function's outputs by name."""
    signature = [tf.TensorSpec((None, *space.shape), space.dtype, name=name) for name, space in inputs.items()]
    traced = tf.function(lambda *values: function(dict(zip(inputs, values, strict=True))), signature, autograph=False)
    with native_output_held_back():
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.ERROR)
        model, _ = tf2onnx.convert.from_function(traced, signature, opset=_OPSET)
    return bytes(model.SerializeToString())
