"""Layer norm, local contrast, residual blocks, attention pooling and the recurrent core."""

import copy
from collections.abc import Sequence

import numpy as np

from coach_ext.core.annotations import Few, Positive
from coach_ext.networks.framework import Tensor, keras, ops
from coach_ext.networks.layers import Block, Layer, RecurrentLayer, Shape


class LayerNorm(Layer):
    """Layer normalisation (Ba et al., 2016), over a vector's numbers or over each pixel's channels."""

    is_light = True

    def build(self, values: Tensor) -> Tensor:
        return keras.layers.LayerNormalization(epsilon=1e-5)(values)

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        return shape, 2 * shape[-1]

    def __str__(self) -> str:
        return "layer norm"


class LocalContrast(Layer):
    """Local contrast normalisation (Jarrett et al., 2009), as the first layer of a picture's embedder.

    From each pixel it subtracts the mean colour round it, and divides what is left by its mean size round it. A lane's
    line then looks much the same at night, in a shadow and in glare, which a small network is slow to learn for itself.

    Args:
        cell_pixels: The means are taken over 3x3 cells of this side. It must divide the picture's height and width.
        least_contrast: What is added to the divisor, so that noise on a plain surface stays small. White is 1.
    """

    cell_pixels: Few = 4
    least_contrast: Positive = 0.02

    def build(self, values: Tensor) -> Tensor:
        (height, width, channels), side = values.shape[1:], self.cell_pixels
        rows, columns = height // side, width // side

        def around(strips: Tensor, groups: np.ndarray) -> Tensor:
            """The mean of each group of channels. Products are much faster here than pooling the whole picture."""
            spread = np.tile(groups, (side, 1)).astype(np.float32)
            cells = ops.matmul(ops.reshape(ops.mean(strips, axis=2), (-1, side * channels)), spread / spread.sum(0))
            means = ops.average_pool(ops.reshape(cells, (-1, rows, columns, groups.shape[1])), 3, 1, "same")
            return ops.reshape(
                ops.matmul(ops.reshape(means, (-1, groups.shape[1])), spread.T), (-1, rows, 1, width * channels)
            )

        strips = ops.reshape(values, (-1, rows, side, width * channels))
        detail = strips - around(strips, np.eye(channels))
        scale = 1 / (around(ops.abs(detail), np.ones((channels, 1))) + self.least_contrast)
        return ops.reshape(detail * scale, (-1, height, width, channels))

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        if len(shape) != 3 or shape[0] % self.cell_pixels or shape[1] % self.cell_pixels:
            raise self.error(
                "cell_pixels",
                f"it needs a picture whose sides it divides, and gets {shape}. Resize it, or change this.",
            )
        return shape, 0

    def __str__(self) -> str:
        return "local contrast"


class Residual(Layer):
    """Adds the output of some layers to their input (He et al., 2016)::

        Residual([LayerNorm(), Dense(256), Dense(256, activation_function="none")])

    Args:
        scheme: The layers. They must end in the shape that they take, and have the settings of the block round them.
    """

    scheme: Sequence[Layer]

    def check(self) -> None:
        if not self.scheme:
            raise self.error("scheme", "it is empty. Add layers.")
        for layer in self.scheme:
            if isinstance(layer, RecurrentLayer):
                raise layer.error("", "a residual block keeps no state. Move it out of the block.")

    def _within(self, block: Block, following: Layer | None) -> Layer:
        pairs = zip(self.scheme, [*self.scheme[1:], None], strict=True)
        vars(filled := copy.copy(self))["scheme"] = [layer._within(block, after) for layer, after in pairs]
        return filled

    def leaf_layers(self) -> list[Layer]:
        return [leaf for layer in self.scheme for leaf in layer.leaf_layers()]

    def build(self, values: Tensor) -> Tensor:
        change = values
        for layer in self.scheme:
            change = layer.build(change)
        return keras.layers.Add()([values, change])

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        end, total = shape, 0
        for layer in self.scheme:
            end, weights = layer._measure(end)
            total += weights
        if end != shape:
            raise self.error(
                "scheme",
                f"it takes {shape} and gives {end}, which cannot be added. End it at the width that it takes, and "
                "give a convolution padding='same'.",
            )
        return shape, total

    def __str__(self) -> str:
        return f"residual ({'; '.join(map(str, self.scheme))})"


class AttentionPooling(Layer):
    """Turns a picture of features into a vector. Each query gives the mean of the features where it looks, and where.

    A query's weights are a softmax over the positions. It gives the channels and then y and x, from -1 to 1.

    Args:
        queries: How many learnt queries look at the picture.
    """

    queries: Few = 8

    def build(self, values: Tensor) -> Tensor:
        height, width, channels = values.shape[1:]
        places = np.stack(np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij"), axis=2)
        features = keras.layers.Reshape((height * width, channels))(values)
        scores = keras.layers.Dense(self.queries, use_bias=False)(features)
        weights = keras.layers.Softmax()(keras.layers.Permute((2, 1))(scores))
        looked_at = ops.matmul(weights, places.reshape(-1, 2).astype(np.float32))
        return keras.layers.Flatten()(keras.layers.Concatenate()([ops.matmul(weights, features), looked_at]))

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        if len(shape) != 3:
            raise self.error("", f"it pools an image, and gets a vector of {shape[0]}. Put it after a convolution.")
        return (self.queries * (shape[2] + 2),), self.queries * shape[2]

    def __str__(self) -> str:
        return f"attention pooling, {self.queries} queries"


class GRU(RecurrentLayer):
    """A gated recurrent unit (Cho et al., 2014), for the middleware. It has the fields of `RecurrentLayer`.

    Its output is its state.
    """

    is_light = True

    def build(self, values: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        both = keras.layers.Concatenate()([values, state])
        update, reset = (keras.layers.Dense(self.state_size, "sigmoid")(both) for _ in range(2))
        fresh = keras.layers.Dense(self.state_size, "tanh")(keras.layers.Concatenate()([values, reset * state]))
        state = update * state + (1 - update) * fresh
        return state, state

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        return (self.state_size,), 3 * (shape[0] + self.state_size + 1) * self.state_size

    def __str__(self) -> str:
        return f"GRU {self.state_size}"
