"""Several dense networks of one shape, computed as one by batched matrix products."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from coach_ext.networks.framework import Tensor, Variable, keras, tf


class Ensemble:
    def __init__(
        self, members: int, sizes: Sequence[int], activation: Callable[[Tensor], Tensor], random: np.random.Generator
    ) -> None:
        """`sizes` run from the input to the linear output."""
        self._activation, self.kernels, self.biases = activation, list[Variable](), list[Variable]()
        for inputs, outputs in itertools.pairwise(sizes):
            for group, rows in ((self.kernels, inputs), (self.biases, 1)):
                group.append(keras.Variable(np.float32(random.uniform(-1, 1, (members, rows, outputs)) / inputs**0.5)))
        #: Each has the members as its first axis.
        self.variables = [*self.kernels, *self.biases]

    def __call__(self, values: Tensor, members: Tensor | None = None) -> Tensor:
        """From (members, rows, inputs), or (rows, inputs) for all alike, to (members, rows, outputs).

        `members` are the indices of those that answer, if not all do.
        """
        if len(values.shape) == 2:  # Left to matmul's broadcasting, XLA would transpose every activation.
            values = tf.stack([values] * self.kernels[0].shape[0])
        for index, layer in enumerate(zip(self.kernels, self.biases, strict=True)):
            kernel, bias = layer if members is None else (tf.gather(part, members) for part in layer)
            values = tf.matmul(self._activation(values) if index else values, kernel) + bias
        return values
