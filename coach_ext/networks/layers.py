"""Layers, and the blocks that list them. Our layers know their shapes, so a misfit is found without TensorFlow."""

import abc
import contextlib
import contextvars
import copy
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, NamedTuple

from coach_ext.core.annotations import Few, PositiveCount, Rate, Size
from coach_ext.core.declared import Declared, is_users
from coach_ext.core.errors import InputError
from coach_ext.core.internal import internal
from coach_ext.networks.framework import Model, Tensor, keras
from coach_ext.networks.internals import one_kernel_batch_norm

Activation = Literal["relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "none"]
Shape = tuple[int, ...]
#: Keras's 0.99 would leave the statistics stale through the first evaluations of a short run.
_BATCH_NORM_MOMENTUM = 0.95
#: Set while a network is built that may have faster layers, which a Keras file could not name.
FAST_LAYERS = contextvars.ContextVar("fast layers", default=False)


class Layer(Declared, abc.ABC):
    """An item of a block's `scheme`. A preset may define its own::

        class Pool(coach.Layer):
            size: int = 2

            def build(self, values):
                import keras

                return keras.layers.MaxPooling2D(self.size)(values)

    Keras is imported inside `build`, so that a saved policy can act without it.
    """

    #: Whether its time goes on calls rather than on arithmetic.
    is_light: ClassVar[bool] = False

    @abc.abstractmethod
    def build(self, values: Tensor) -> Tensor:
        """Apply new Keras layers to `values`, a symbolic tensor of (rows, *shape), and return the result."""

    def _within(self, block: "Block", following: "Layer | None") -> "Layer":
        """With the settings that it takes from its block."""
        return self

    @internal
    def leaf_layers(self) -> list["Layer"]:
        """The layers that it consists of."""
        return [self]

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        """The shape of its output, and the number of its trainable weights."""
        with explaining(self, f"it cannot be built on an input of {shape}"):
            model = Stack(shape, [Stage(self, (), 0)]).build(flat=False)
        return tuple(model.outputs[0].shape[1:]), sum(math.prod(weight.shape) for weight in model.trainable_weights)

    def __str__(self) -> str:
        return type(self).__name__


class RecurrentLayer(Layer):
    """A layer of the middleware that keeps a state from one step of an episode to the next. A preset may define one::

        class Elman(coach.RecurrentLayer):
            def build(self, values, state):
                import keras

                output, _ = keras.layers.SimpleRNNCell(self.state_size)(values, [state])
                return output, output

    Args:
        state_size: How many numbers it keeps. They are 0 when an episode begins.
        past_steps: The state is built from this many frames before the present one, in cloning and when the policy
            acts. With several recurrent layers, the highest number holds for all.
        whole_episode: When the policy acts, carry the state through the episode instead. This suits evolution. A
            cloned policy then meets states that it was not trained on. If one layer sets it, it holds for all.
    """

    _: KW_ONLY
    state_size: Size = 64
    past_steps: Few = 8
    whole_episode: bool = False

    @abc.abstractmethod
    def build(self, values: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """One step: from (rows, features) and (rows, `state_size`) to the output and the next state."""


@contextlib.contextmanager
def explaining(part: Declared, what: str) -> Iterator[None]:
    """Report what goes wrong in a user's own part at the line that declares it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not is_users(part):
            raise
        cause = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:400]
        raise part.error("", f"{what}. {type(error).__name__}: {cause}") from error


class BatchnormActivationDropout(Layer):
    """The three steps that follow a layer, as an item of their own. The layer before it takes nothing from its block.

    Args:
        batchnorm: Whether batch normalisation comes first.
        activation_function: "relu", "tanh", "sigmoid", "elu", "selu" or "leaky_relu"; or "none" or None.
        dropout_rate: The share of values that are dropped in training.
    """

    is_light = True

    batchnorm: bool = False
    activation_function: Activation | None = None
    dropout_rate: Rate = 0.0

    def build(self, values: Tensor) -> Tensor:
        if self.batchnorm:
            kind = one_kernel_batch_norm if FAST_LAYERS.get() else keras.layers.BatchNormalization
            values = kind(momentum=_BATCH_NORM_MOMENTUM)(values)
        if self.activation_function not in (None, "none"):
            values = keras.layers.Activation(self.activation_function)(values)
        return keras.layers.Dropout(self.dropout_rate)(values) if self.dropout_rate else values

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        return shape, 2 * shape[-1] * self.batchnorm

    def __str__(self) -> str:
        words = (
            self.batchnorm and "batch norm",
            self.activation_function,
            self.dropout_rate and f"dropout {self.dropout_rate}",
        )
        return ", ".join(str(word) for word in words if word and word != "none")


class _WeightedLayer(Layer):
    _: KW_ONLY
    batchnorm: bool | None = None
    activation_function: Activation | None = None
    dropout_rate: Rate | None = None

    def _within(self, block: "Block", following: Layer | None) -> Layer:
        inherited = Block(activation_function="none") if isinstance(following, BatchnormActivationDropout) else block
        unset = [name for name in _WeightedLayer.field_names() if getattr(self, name) is None]
        vars(filled := copy.copy(self)).update({name: getattr(inherited, name) for name in unset})
        return filled

    @property
    def _finish(self) -> BatchnormActivationDropout:
        return BatchnormActivationDropout(bool(self.batchnorm), self.activation_function, self.dropout_rate or 0.0)

    def _sized(self, fan_in: int, shape: Shape) -> tuple[Shape, int]:
        # Batch norm has a scale and a shift, and makes the layer's bias redundant.
        return shape, (fan_in + (2 if self.batchnorm else 1)) * shape[-1]


class Conv2d(_WeightedLayer):
    """A convolution, followed by batch norm, activation and dropout, in that order.

    Args:
        num_filters: The number of output channels.
        kernel_size: The side of the square kernel, in pixels.
        strides: The step between two positions of the kernel, in pixels.
        padding: "valid" keeps the kernel inside the picture. "same" pads with zeros, so only the strides shrink it.
        batchnorm: Whether batch normalisation follows. None takes the block's setting, as do the next two.
        activation_function: "relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu" or "none".
        dropout_rate: The share of values that are dropped in training.
    """

    num_filters: Size
    kernel_size: PositiveCount
    strides: PositiveCount = 1
    _: KW_ONLY
    padding: Literal["valid", "same"] = "valid"

    def build(self, values: Tensor) -> Tensor:
        settings = self.num_filters, self.kernel_size, self.strides, self.padding
        return self._finish.build(keras.layers.Conv2D(*settings, use_bias=not self.batchnorm)(values))

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        if len(shape) != 3:
            raise self.error("", f"a convolution needs an image, and gets a vector of {shape[0]}. Use Dense here.")
        size, reach = self.kernel_size, self.kernel_size if self.padding == "valid" else 1
        if reach > min(shape[:2]):
            raise self.error(
                "",
                f"a {size}x{size} kernel does not fit the {shape[0]}x{shape[1]} image that reaches it. "
                "Use a larger image, smaller strides or fewer convolutions.",
            )
        height, width = ((side - reach) // self.strides + 1 for side in shape[:2])
        return self._sized(size**2 * shape[-1], (height, width, self.num_filters))

    def __str__(self) -> str:
        kernel = f"{self.kernel_size}x{self.kernel_size}/{self.strides}"
        if self.padding == "same":
            kernel += " padded"
        return f"conv {self.num_filters} {kernel}, {self._finish}".rstrip(", ")


class Dense(_WeightedLayer):
    """A fully connected layer, followed by batch norm, activation and dropout. An image is flattened first.

    Args:
        units: The number of outputs.
        batchnorm: Whether batch normalisation follows. None takes the block's setting, as do the next two.
        activation_function: "relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu" or "none".
        dropout_rate: The share of values that are dropped in training.
    """

    is_light = True

    units: Size

    def build(self, values: Tensor) -> Tensor:
        layer = keras.layers.Dense(self.units, use_bias=not self.batchnorm)
        return self._finish.build(layer(keras.layers.Flatten()(values)))

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        return self._sized(math.prod(shape), (self.units,))

    def __str__(self) -> str:
        return f"dense {self.units}, {self._finish}".rstrip(", ")


class Stage(NamedTuple):
    """A layer with every setting filled in, and the shape of its output."""

    layer: Layer
    shape: Shape
    trainable_weights: int


@dataclass(frozen=True)
class Stack:
    """The stages of one block. Its output is flattened to `size` values."""

    input_shape: Shape
    stages: list[Stage]
    #: A head's, for its last layer.
    activate: Callable[[Tensor], Tensor] = lambda values: values

    @property
    def size(self) -> int:
        return math.prod(self.stages[-1].shape if self.stages else self.input_shape)

    @property
    def layers(self) -> list[Layer]:
        """With those inside others."""
        return [leaf for stage in self.stages for leaf in stage.layer.leaf_layers()]

    @property
    def recurrent(self) -> list[RecurrentLayer]:
        return [stage.layer for stage in self.stages if isinstance(stage.layer, RecurrentLayer)]

    @property
    def trunk(self) -> list[Layer]:
        """The first layers, which work on a picture."""
        inputs = zip([self.input_shape, *(stage.shape for stage in self.stages)], self.stages, strict=False)
        found = itertools.takewhile(lambda item: len(item[0]) == 3 and not isinstance(item[1].layer, Dense), inputs)
        return [stage.layer for _, stage in found]

    def build(self, flat: bool = True, stage_outputs: list[Tensor] | None = None) -> Model:
        """With recurrent layers, the model takes and gives the values and then each such layer's state.

        Each stage's symbolic output is appended to `stage_outputs`.
        """
        values = inputs = keras.Input(self.input_shape)
        states, next_states = [], []
        for layer, *_ in self.stages:
            if isinstance(layer, RecurrentLayer):
                states.append(keras.Input((layer.state_size,)))
                values, state = layer.build(values, states[-1])
                next_states.append(keras.layers.Reshape((layer.state_size,), dtype="float32")(state))
            else:
                values = layer.build(values)
            if stage_outputs is not None:
                stage_outputs.append(values)
        values = keras.layers.Flatten(dtype="float32")(self.activate(values)) if flat else values
        return keras.Model([inputs, *states], [values, *next_states]) if states else keras.Model(inputs, values)


class Block(Declared):
    """A list of layers, and the settings of those layers that state none."""

    _: KW_ONLY
    scheme: Sequence[Layer] | None = None
    activation_function: Activation = "relu"
    batchnorm: bool = False
    dropout_rate: Rate = 0.0

    def layer_stack(self, input_shape: Shape, default: Sequence[Layer]) -> Stack:
        for layer in default:  # So that a misfit of a default layer is reported at this block's line.
            vars(layer)["_origins"] = vars(self)["_origins"]
        scheme, stages, shape = default if self.scheme is None else self.scheme, [], input_shape
        for declared, following in itertools.zip_longest(scheme, scheme[1:]):
            shape, weights = (layer := declared._within(self, following))._measure(shape)
            stages.append(Stage(layer, shape, weights))
        return Stack(input_shape, stages)
