"""An ONNX model that waits for its weights. Filling them in needs no TensorFlow, and a hundredth of a conversion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class OpenModel:
    model: bytes
    #: Of the inputs that stand for weights.
    names: tuple[str, ...]

    def filled(self, weights: Sequence[np.ndarray]) -> bytes:
        import onnx

        model, values = onnx.load_from_string(self.model), dict(zip(self.names, weights, strict=True))
        for item in [item for item in model.graph.input if item.name in values]:
            model.graph.input.remove(item)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values[item.name], item.name))
        return bytes(model.SerializeToString())
