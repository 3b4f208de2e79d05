"""Several dense networks of one shape, computed as one by batched matrix products."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from coach_ext.networks.framework import Tensor, Variable, keras, tf


class Ensemble:
    """Dense networks whose weights are stacked, with the members as the first axis of each variable."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Callable[[Tensor], Tensor], random: np.random.Generator
    ) -> None:
        """Draw the first weights. `sizes` are the layers' widths, from the input to the linear output."""
        self._activation = activation
        self.kernels: list[Variable] = []
        self.biases: list[Variable] = []
        for inputs, outputs in itertools.pairwise(sizes):
            self.kernels.append(_initial_weights((members, inputs, outputs), inputs, random))
            self.biases.append(_initial_weights((members, 1, outputs), inputs, random))
        self.variables = [*self.kernels, *self.biases]

    def __call__(self, values: Tensor, members: Tensor | None = None) -> Tensor:
        """Return (members, rows, outputs) for (members, rows, inputs), or for (rows, inputs) that all members share.

        `members` are the indices of those that answer, if not all do.
        """
        if len(values.shape) == 2:  # Left to matmul's broadcasting, XLA would transpose every activation.
            member_count = self.kernels[0].shape[0]
            values = tf.stack([values] * member_count)
        for depth, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            if members is not None:
                kernel = tf.gather(kernel, members)
                bias = tf.gather(bias, members)
            if depth > 0:
                values = self._activation(values)
            values = tf.matmul(values, kernel) + bias
        return values


def _initial_weights(shape: tuple[int, ...], fan_in: int, random: np.random.Generator) -> Variable:
    return keras.Variable(np.float32(random.uniform(-1, 1, shape) / fan_in**0.5))
