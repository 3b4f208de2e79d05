"""Layer norm, local contrast, residual blocks, attention pooling and the recurrent core."""

import copy
import itertools
from collections.abc import Sequence

import numpy as np

from coach_ext.core.annotations import Few, Positive
from coach_ext.networks.framework import Tensor, keras, ops
from coach_ext.networks.layers import Block, Layer, LayerSize, RecurrentLayer, Shape


class LayerNorm(Layer):
    """Layer normalisation (Ba et al., 2016), over a vector's numbers or over each pixel's channels."""

    is_light = True

    def build(self, values: Tensor) -> Tensor:
        return keras.layers.LayerNormalization(epsilon=1e-5)(values)

    def measure_on(self, shape: Shape) -> LayerSize:
        return LayerSize(shape, 2 * shape[-1])  # Each channel has a scale and a shift.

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
        height, width, channels = values.shape[1:]
        side = self.cell_pixels
        each_channel = np.eye(channels)
        all_channels = np.ones((channels, 1))
        strips = ops.reshape(values, (-1, height // side, side, width * channels))
        detail = strips - _local_means(strips, each_channel)
        contrast = _local_means(ops.abs(detail), all_channels)
        scale = 1 / (contrast + self.least_contrast)
        return ops.reshape(detail * scale, (-1, height, width, channels))

    def measure_on(self, shape: Shape) -> LayerSize:
        if len(shape) != 3 or shape[0] % self.cell_pixels or shape[1] % self.cell_pixels:
            raise self.error(
                "cell_pixels",
                f"it needs a picture whose sides it divides, and gets {shape}. Resize it, or change this.",
            )
        return LayerSize(shape, 0)

    def __str__(self) -> str:
        return "local contrast"


def _local_means(strips: Tensor, groups: np.ndarray) -> Tensor:
    """Return the mean over the 3x3 cells round each pixel, as (rows, strips, 1, width * channels).

    It uses matrix products, which are much faster here than pooling the whole picture.

    Args:
        strips: Pictures that are cut into strips of one cell's height, (rows, strips, side, width * channels).
        groups: (channels, groups), with 1 where a channel belongs to a group. A group's channels share one mean.
    """
    _, strip_count, side, line_size = strips.shape
    channels, group_count = groups.shape
    cells_per_strip = line_size // (side * channels)
    membership = np.tile(groups, (side, 1)).astype(np.float32)  # (side * channels, groups)

    cell_lines = ops.reshape(ops.mean(strips, axis=2), (-1, side * channels))
    cell_means = ops.matmul(cell_lines, membership / membership.sum(0))
    grid = ops.reshape(cell_means, (-1, strip_count, cells_per_strip, group_count))
    local_means = ops.average_pool(grid, pool_size=3, strides=1, padding="same")
    per_pixel = ops.matmul(ops.reshape(local_means, (-1, group_count)), membership.T)
    return ops.reshape(per_pixel, (-1, strip_count, 1, line_size))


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

    def with_block_settings(self, block: Block, following: Layer | None) -> Layer:
        neighbours = itertools.zip_longest(self.scheme, self.scheme[1:])
        scheme = [layer.with_block_settings(block, next_layer) for layer, next_layer in neighbours]
        filled = copy.copy(self)
        # An assignment would also record where the field was set, in origins that the copy shares.
        vars(filled)["scheme"] = scheme
        return filled

    def leaf_layers(self) -> list[Layer]:
        return [leaf for layer in self.scheme for leaf in layer.leaf_layers()]

    def build(self, values: Tensor) -> Tensor:
        change = values
        for layer in self.scheme:
            change = layer.build(change)
        return keras.layers.Add()([values, change])

    def measure_on(self, shape: Shape) -> LayerSize:
        output_shape = shape
        total_weights = 0
        for layer in self.scheme:
            output_shape, weights = layer.measure_on(output_shape)
            total_weights += weights
        if output_shape != shape:
            raise self.error(
                "scheme",
                f"it takes {shape} and gives {output_shape}, which cannot be added. End it at the width that it takes, "
                "and give a convolution padding='same'.",
            )
        return LayerSize(shape, total_weights)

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
        y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
        positions = np.stack([y, x], axis=2).reshape(-1, 2).astype(np.float32)

        features = keras.layers.Reshape((height * width, channels))(values)
        scores = keras.layers.Dense(self.queries, use_bias=False)(features)
        scores_by_query = keras.layers.Permute((2, 1))(scores)
        attention = keras.layers.Softmax()(scores_by_query)  # (rows, queries, positions)
        mean_positions = ops.matmul(attention, positions)
        mean_features = ops.matmul(attention, features)
        pooled = keras.layers.Concatenate()([mean_features, mean_positions])
        return keras.layers.Flatten()(pooled)

    def measure_on(self, shape: Shape) -> LayerSize:
        if len(shape) != 3:
            raise self.error("", f"it pools an image, and gets a vector of {shape[0]}. Put it after a convolution.")
        channels = shape[2]
        outputs_per_query = channels + 2  # The two are y and x.
        return LayerSize((self.queries * outputs_per_query,), self.queries * channels)

    def __str__(self) -> str:
        return f"attention pooling, {self.queries} queries"


class GRU(RecurrentLayer):
    """A gated recurrent unit (Cho et al., 2014), for the middleware. It has the fields of `RecurrentLayer`.

    Its output is its state.
    """

    is_light = True

    def build(self, values: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        gate_inputs = keras.layers.Concatenate()([values, state])
        update = keras.layers.Dense(self.state_size, "sigmoid")(gate_inputs)
        reset = keras.layers.Dense(self.state_size, "sigmoid")(gate_inputs)
        candidate_inputs = keras.layers.Concatenate()([values, reset * state])
        candidate = keras.layers.Dense(self.state_size, "tanh")(candidate_inputs)
        next_state = update * state + (1 - update) * candidate
        return next_state, next_state

    def measure_on(self, shape: Shape) -> LayerSize:
        # The two gates and the candidate are a dense layer each, with a bias.
        weights_per_dense = (shape[0] + self.state_size + 1) * self.state_size
        return LayerSize((self.state_size,), 3 * weights_per_dense)

    def __str__(self) -> str:
        return f"GRU {self.state_size}"
