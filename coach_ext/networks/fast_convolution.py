"""A convolution that trains faster in bfloat16 on a processor, where its picture is small.

oneDNN's own gradient for the kernel works along the picture's rows, and takes up to four times the forward pass when
they are short. The same gradient is one matrix product, of the patches that the kernel sees and the output's gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.networks.framework import KerasLayer, Tensor, keras, tf

#: With more numbers than this, the patches outgrow a core's cache, and the product is no faster.
_MOST_PATCH_NUMBERS = 1_200_000
#: Patches are copied a pixel at a time, which is slow for pixels of fewer channels.
_FEWEST_CHANNELS = 16


class _Geometry(NamedTuple):
    """How a square kernel moves over a batch of pictures. Both shapes are (rows, height, width, channels)."""

    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    side: int
    stride: int

    @property
    def patch_numbers(self) -> int:
        return math.prod(self.output_shape[:3]) * self.side**2 * self.input_shape[3]

    @property
    def tiles_width(self) -> bool:
        """Whether the patches lie side by side, and fill the picture's width exactly."""
        return self.side == self.stride and self.output_shape[2] * self.side == self.input_shape[2]

    def places_on(self, axis: int) -> np.ndarray:
        """Return (outputs, side): the places along an axis that each output sees. Those in the padding are outside."""
        starts = np.arange(self.output_shape[axis]) * self.stride
        padding = max(starts[-1] + self.side - self.input_shape[axis], 0)
        return np.asarray(starts[:, None] + np.arange(self.side) - padding // 2)


def _patches(pictures: Tensor, geometry: _Geometry) -> Tensor:
    """Return (outputs of all pictures, side * side * channels), in the order of a kernel's weights."""
    count, height, width, channels = geometry.input_shape
    y = geometry.places_on(1)[:, None, :, None]
    x = geometry.places_on(2)[None, :, None, :]
    pixel_indices = (np.arange(count)[:, None, None, None, None] * height + y) * width + x
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    if geometry.tiles_width and is_inside.all():
        # A first layer has only three channels, and copying so few at a time would be the slow part.
        pieces = tf.reshape(pictures, (-1, geometry.side * channels))
        indices = pixel_indices[..., 0] // geometry.side
    else:
        pieces = tf.reshape(pictures, (-1, channels))
        indices = np.where(is_inside, pixel_indices, count * height * width)
        if not is_inside.all():
            pieces = tf.concat([pieces, tf.zeros((1, channels), pieces.dtype)], axis=0)
    return tf.reshape(tf.gather(pieces, indices.ravel().astype(np.int32)), (-1, geometry.side**2 * channels))


def _convolve(pictures: Tensor, kernel: Tensor, geometry: _Geometry, padding: str) -> Tensor:
    strides = (1, geometry.stride, geometry.stride, 1)

    @tf.custom_gradient
    def convolve(pictures: Tensor, kernel: Tensor) -> tuple[Tensor, object]:
        def gradients(of_outputs: Tensor) -> tuple[Tensor, Tensor]:
            of_pictures = tf.compat.v1.nn.conv2d_backprop_input(pictures.shape, kernel, of_outputs, strides, padding)
            by_output = tf.reshape(of_outputs, (-1, kernel.shape[-1]))
            of_kernel = tf.matmul(_patches(pictures, geometry), by_output, transpose_a=True)
            return of_pictures, tf.reshape(of_kernel, kernel.shape)

        return tf.nn.conv2d(pictures, kernel, strides, padding), gradients

    return convolve(pictures, kernel)


def fast_convolution(*arguments: object, **settings: object) -> KerasLayer:
    """Return Keras's Conv2D with these arguments, but with the faster gradient. Its kernel must be square."""

    class FastConv2D(keras.layers.Conv2D):
        def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
            if inputs.dtype == tf.bfloat16 and inputs.shape.is_fully_defined():
                shape = tuple(inputs.shape)
                geometry = _Geometry(shape, self.compute_output_shape(shape), self.kernel_size[0], self.strides[0])
                has_long_pieces = geometry.tiles_width or shape[3] >= _FEWEST_CHANNELS
                if has_long_pieces and geometry.patch_numbers <= _MOST_PATCH_NUMBERS:
                    return _convolve(inputs, tf.convert_to_tensor(kernel, inputs.dtype), geometry, self.padding.upper())
            return super().convolution_op(inputs, kernel)

    return FastConv2D(*arguments, **settings)
