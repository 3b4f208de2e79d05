"""How a processor trains an embedder's convolutions: on parts of a batch at once, and in bfloat16 if that gains."""

import contextlib
from collections.abc import Iterator

from coach_ext.networks.framework import PARALLEL_PARTS, KerasLayer, Model, Tensor, keras, tf
from coach_ext.networks.layers import Stack

#: A part is normalised by its own statistics, which fewer rows would make too noisy.
_FEWEST_ROWS_PER_PART = 4


class Trunk:
    """A block, divided after its last layer that works on the picture. It shares the block's layers and weights.

    TensorFlow shares one small convolution badly among cores, but runs independent ones side by side. The dense layers
    see the whole batch, since each part would make its own gradient for their many weights.
    """

    def __init__(self, stack: Stack, bfloat16: bool) -> None:
        stage_outputs: list[Tensor] = []
        self.block = stack.build(stage_outputs=stage_outputs)
        self._bfloat16 = bfloat16
        features = stage_outputs[len(stack.trunk) - 1]
        self._convolutions = keras.Model(self.block.inputs[0], features)
        self._rest = keras.Model(features, self.block.outputs[0])

    def train(self, pictures: Tensor, scale: float) -> Tensor:
        """Return the block's output in training, for (rows, height, width, channels) that are divided by `scale`."""
        rows = pictures.shape[0]
        if rows is None or rows < PARALLEL_PARTS * _FEWEST_ROWS_PER_PART:
            return self._rest(self._convolve(pictures, scale), training=True)
        # Rows are dealt out in turn, because they are sorted by command. A strided slice would copy them byte by byte,
        # so they are gathered.
        parts = [list(range(first, rows, PARALLEL_PARTS)) for first in range(PARALLEL_PARTS)]
        features = [self._convolve(tf.gather(pictures, part), scale) for part in parts]
        return self._rest(tf.dynamic_stitch(parts, features), training=True)

    def _convolve(self, pictures: Tensor, scale: float) -> Tensor:
        """Return the convolutions' features as float32, for pictures of any type."""
        precision = _in_bfloat16(self._convolutions) if self._bfloat16 else contextlib.nullcontext()
        with precision:
            features = self._convolutions(tf.cast(pictures, tf.float32) * (1 / scale), training=True)
        return tf.cast(features, tf.float32)


def _leaf_layers(model: Model) -> Iterator[KerasLayer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _leaf_layers(layer)
        else:
            yield layer


@contextlib.contextmanager
def _in_bfloat16(model: Model) -> Iterator[None]:
    """Have the model compute in bfloat16 while training is traced. The same layers act and are exported in float32."""
    policies = [(layer, layer.dtype_policy) for layer in _leaf_layers(model)]
    try:
        for layer, _ in policies:
            layer.dtype_policy = "mixed_bfloat16"
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy
