"""How a processor trains an embedder's convolutions: in two halves at once, and in bfloat16 where that is faster."""

import contextlib
from collections.abc import Iterator
from typing import Any

from coach_ext.networks.framework import Model, Tensor, keras, tf
from coach_ext.networks.layers import Stack

#: Each half is normalised by its own statistics, which fewer rows would make too noisy.
_FEWEST_ROWS = 8


class Trunk:
    """A block, divided after its last layer that works on the picture. It shares the block's layers and weights.

    TensorFlow shares one small convolution badly among cores, but runs two independent ones side by side. The dense
    layers see the whole batch, since each half would make its own gradient for their many weights.
    """

    def __init__(self, stack: Stack, bfloat16: bool) -> None:
        outputs: list[Tensor] = []
        self.block, self._bfloat16 = stack.build(stage_outputs=outputs), bfloat16
        features = outputs[len(stack.trunk) - 1]
        self._convolutions = keras.Model(self.block.inputs[0], features)
        self._rest = keras.Model(features, self.block.outputs[0])

    def train(self, pictures: Tensor, scale: float) -> Tensor:
        """The block's output in training, for (rows, height, width, channels) of any type, divided by `scale`."""

        def features(part: Tensor) -> Tensor:
            with _in_bfloat16(self._convolutions) if self._bfloat16 else contextlib.nullcontext():
                found = self._convolutions(tf.cast(part, tf.float32) * (1 / scale), training=True)
            return tf.cast(found, tf.float32)

        if (rows := pictures.shape[0] or 0) < _FEWEST_ROWS:
            return self._rest(features(pictures), training=True)
        # Every other row, because rows are sorted by command. A strided slice would copy them byte by byte.
        halves = [list(range(first, rows, 2)) for first in (0, 1)]
        joined = tf.dynamic_stitch(halves, [features(tf.gather(pictures, half)) for half in halves])
        return self._rest(joined, training=True)


def _layers(model: Model) -> Iterator[Any]:
    for layer in model.layers:
        yield from _layers(layer) if isinstance(layer, keras.Model) else [layer]


@contextlib.contextmanager
def _in_bfloat16(model: Model) -> Iterator[None]:
    """Only while training is traced, so that the same layers act and are exported in float32."""
    policies = [(layer, layer.dtype_policy) for layer in _layers(model)]
    try:
        for layer, _ in policies:
            layer.dtype_policy = "mixed_bfloat16"
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy
