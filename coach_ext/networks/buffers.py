"""What a network keeps beside its layers: the statistics by which it normalises, and its source of noise.

Statistics are weights, so saving, resuming, workers and exports carry them without knowing of them. The noise is looked
up by the episode's step, since ONNX's own generator would make a benchmark unrepeatable.
"""

import functools

import numpy as np

from coach_ext.networks.framework import Tensor, Variable, keras, ops

#: A number that varies less than this in the dataset is only shifted.
_LEAST_DEVIATION = 1e-6
#: In acting, the noise repeats after this many steps. It is a prime, so that chunks of any length meet all of it.
NOISE_PERIOD = 251


def _operand(variable: Variable, beside: Tensor) -> Tensor:
    """Return the variable in a form that can be combined with the tensor `beside`.

    Beside a symbolic tensor that is a constant, the only form in which a Keras file holds a variable of no layer.
    """
    return variable.numpy() if keras.backend.is_keras_tensor(beside) else variable.value


class Normaliser:
    """Scales each number of a field to a mean of 0 and a deviation of 1.

    Its `block` has the mean and the deviation as weights, so they are saved and fine-tuned as a layer's are.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.block = keras.Layer(dtype="float32")
        self._mean = self.block.add_weight(shape, "zeros", trainable=False)
        self._deviation = self.block.add_weight(shape, "ones", trainable=False)

    def fit(self, rows: Tensor) -> None:
        """Take the statistics from (rows, *shape), leaving out the numbers that are not finite."""
        finite = np.ma.masked_invalid(np.asarray(rows, np.float64))
        deviation = finite.std(axis=0)
        divisor = np.ma.where(deviation > _LEAST_DEVIATION, deviation, 1)
        self._mean.assign(np.ma.filled(finite.mean(axis=0), 0))
        self._deviation.assign(np.ma.filled(divisor, 1))

    def apply(self, values: Tensor) -> Tensor:
        centred = ops.cast(values, "float32") - _operand(self._mean, values)
        return centred / _operand(self._deviation, values)

    def undo(self, values: Tensor) -> Tensor:
        return values * _operand(self._deviation, values) + _operand(self._mean, values)


class Noise:
    """A source of standard normal numbers. Its `block` has the generator's state, which is saved as dropout's is."""

    def __init__(self) -> None:
        self.block = keras.Layer(dtype="float32")
        self.block.seed_generator = keras.random.SeedGenerator()

    def fresh(self, rows: Tensor, size: int) -> Tensor:
        """Draw (rows, size) new numbers, for training."""
        return keras.random.normal((rows, size), dtype="float32", seed=self.block.seed_generator)

    @staticmethod
    def of_steps(steps: Tensor, size: int) -> Tensor:
        """Look up (rows, size) fixed numbers for (rows,) steps below NOISE_PERIOD, for acting."""
        return ops.take(_noise_table(size), ops.cast(steps, "int64"), axis=0)


@functools.cache
def _noise_table(size: int) -> np.ndarray:
    # NumPy promises not to change the numbers of this legacy generator.
    return np.random.RandomState(0).standard_normal((NOISE_PERIOD, size)).astype(np.float32)
