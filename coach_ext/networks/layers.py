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
from coach_ext.networks.fast_convolution import fast_convolution
from coach_ext.networks.framework import Model, Tensor, keras
from coach_ext.networks.internals import one_kernel_batch_norm

Activation = Literal["relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "none"]
#: The shape of one row: (numbers,) for a vector, and (height, width, channels) for a picture.
Shape = tuple[int, ...]
#: Keras's 0.99 would leave the statistics stale through the first evaluations of a short run.
_BATCH_NORM_MOMENTUM = 0.95
#: This is set while a network is built that may have faster layers, which a Keras file could not name.
FAST_LAYERS = contextvars.ContextVar("fast layers", default=False)
#: Keras puts these terminal codes into its messages.
_COLOUR_CODE = r"\x1b\[\d+m"
_LONGEST_CAUSE = 400


class LayerSize(NamedTuple):
    """The shape of a layer's output, and how many weights it trains."""

    shape: Shape
    trainable_weights: int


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

    @internal
    def with_block_settings(self, block: "Block", following: "Layer | None") -> "Layer":
        """Return this layer with the block's settings where it states none. `following` is the scheme's next layer."""
        return self

    @internal
    def leaf_layers(self) -> list["Layer"]:
        """Return the layers that this one consists of, which for most is only itself."""
        return [self]

    @internal
    def measure_on(self, shape: Shape) -> LayerSize:
        """Return the layer's size on an input of this shape. Raise `self.error` if it does not fit that input.

        This default builds the layer, which loads TensorFlow. Our own layers override it with arithmetic.
        """
        with explaining(self, f"it cannot be built on an input of {shape}"):
            unmeasured = Stage(self, shape=(), trainable_weights=0)
            model = Stack(shape, [unmeasured]).build(flat=False)
        weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        return LayerSize(tuple(model.outputs[0].shape[1:]), weights)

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
        """Return one step's output and the next state, from (rows, features) and (rows, `state_size`)."""


@contextlib.contextmanager
def explaining(part: Declared, what: str) -> Iterator[None]:
    """Report what goes wrong in a user's own part at the line that declares it. `what` opens the message."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not is_users(part):
            raise
        words = re.sub(_COLOUR_CODE, "", str(error)).split()
        cause = " ".join(words)[:_LONGEST_CAUSE]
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
            batch_norm = one_kernel_batch_norm if FAST_LAYERS.get() else keras.layers.BatchNormalization
            values = batch_norm(momentum=_BATCH_NORM_MOMENTUM)(values)
        if self.activation_function not in (None, "none"):
            values = keras.layers.Activation(self.activation_function)(values)
        if self.dropout_rate:
            values = keras.layers.Dropout(self.dropout_rate)(values)
        return values

    def measure_on(self, shape: Shape) -> LayerSize:
        # Batch norm has a scale and a shift for each channel.
        return LayerSize(shape, 2 * shape[-1] if self.batchnorm else 0)

    def __str__(self) -> str:
        steps = []
        if self.batchnorm:
            steps.append("batch norm")
        if self.activation_function and self.activation_function != "none":
            steps.append(self.activation_function)
        if self.dropout_rate:
            steps.append(f"dropout {self.dropout_rate}")
        return ", ".join(steps)


class _WeightedLayer(Layer):
    """A layer with a kernel, followed by batch norm, activation and dropout. A setting of None is the block's."""

    _: KW_ONLY
    batchnorm: bool | None = None
    activation_function: Activation | None = None
    dropout_rate: Rate | None = None

    def with_block_settings(self, block: "Block", following: Layer | None) -> Layer:
        if isinstance(following, BatchnormActivationDropout):  # That item takes the place of the block's settings.
            block = Block(activation_function="none")
        filled = copy.copy(self)
        for name in _WeightedLayer.field_names():
            if getattr(self, name) is None:
                # An assignment would also record where the field was set, in origins that the copy shares.
                vars(filled)[name] = getattr(block, name)
        return filled

    @property
    def _finish(self) -> BatchnormActivationDropout:
        """The steps that follow the kernel."""
        return BatchnormActivationDropout(bool(self.batchnorm), self.activation_function, self.dropout_rate or 0.0)

    def _size(self, fan_in: int, output_shape: Shape) -> LayerSize:
        """Return the layer's size, if each output channel is computed from `fan_in` numbers."""
        # Batch norm has a scale and a shift, and makes the layer's bias redundant.
        beside_kernel = 2 if self.batchnorm else 1
        return LayerSize(output_shape, (fan_in + beside_kernel) * output_shape[-1])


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
        kind = fast_convolution if FAST_LAYERS.get() else keras.layers.Conv2D
        convolution = kind(self.num_filters, self.kernel_size, self.strides, self.padding, use_bias=not self.batchnorm)
        return self._finish.build(convolution(values))

    def measure_on(self, shape: Shape) -> LayerSize:
        if len(shape) != 3:
            raise self.error("", f"a convolution needs an image, and gets a vector of {shape[0]}. Use Dense here.")
        height, width, channels = shape
        side = self.kernel_size
        # With padding, only the kernel's centre must lie inside the picture.
        reach = side if self.padding == "valid" else 1
        if reach > min(height, width):
            raise self.error(
                "",
                f"a {side}x{side} kernel does not fit the {height}x{width} image that reaches it. "
                "Use a larger image, smaller strides or fewer convolutions.",
            )
        rows = (height - reach) // self.strides + 1
        columns = (width - reach) // self.strides + 1
        return self._size(side**2 * channels, (rows, columns, self.num_filters))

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

    def with_block_settings(self, block: "Block", following: Layer | None) -> Layer:
        filled = super().with_block_settings(block, following)
        if not block.has_tokens:
            return filled
        of_tokens = _TokenDense(self.units)
        vars(of_tokens).update(vars(filled))
        return of_tokens

    def build(self, values: Tensor) -> Tensor:
        dense = keras.layers.Dense(self.units, use_bias=not self.batchnorm)
        flat = keras.layers.Flatten()(values)
        return self._finish.build(dense(flat))

    def measure_on(self, shape: Shape) -> LayerSize:
        return self._size(math.prod(shape), (self.units,))

    def __str__(self) -> str:
        return f"dense {self.units}, {self._finish}".rstrip(", ")


class _TokenDense(Dense):
    """The same layer for each cell of a picture, or each row of a table."""

    def build(self, values: Tensor) -> Tensor:
        return self._finish.build(keras.layers.Dense(self.units, use_bias=not self.batchnorm)(values))

    def measure_on(self, shape: Shape) -> LayerSize:
        return self._size(shape[-1], (*shape[:-1], self.units))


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
    #: What is applied to the last layer's output. Only a head has an activation there.
    activate: Callable[[Tensor], Tensor] = lambda values: values

    @property
    def output_shape(self) -> Shape:
        return self.stages[-1].shape if self.stages else self.input_shape

    @property
    def size(self) -> int:
        return math.prod(self.output_shape)

    @property
    def trainable_weights(self) -> int:
        return sum(stage.trainable_weights for stage in self.stages)

    @property
    def layers(self) -> list[Layer]:
        """Every layer, with a composite one replaced by those inside it."""
        return [leaf for stage in self.stages for leaf in stage.layer.leaf_layers()]

    @property
    def recurrent(self) -> list[RecurrentLayer]:
        return [stage.layer for stage in self.stages if isinstance(stage.layer, RecurrentLayer)]

    @property
    def trunk(self) -> list[Layer]:
        """The first layers, which work on a picture."""
        layers = []
        shape = self.input_shape
        for stage in self.stages:
            if len(shape) != 3 or isinstance(stage.layer, Dense):
                break
            layers.append(stage.layer)
            shape = stage.shape
        return layers

    def build(self, flat: bool = True, stage_outputs: list[Tensor] | None = None) -> Model:
        """Return a new Keras model. With recurrent layers, it takes and gives the values and then each one's state.

        Args:
            flat: Whether the output is activated and flattened. Otherwise it is the last layer's as it is.
            stage_outputs: A list to which each stage's symbolic output is appended.
        """
        inputs = keras.Input(self.input_shape)
        values = inputs
        states = []
        next_states = []
        for stage in self.stages:
            layer = stage.layer
            if isinstance(layer, RecurrentLayer):
                state = keras.Input((layer.state_size,))
                values, next_state = layer.build(values, state)
                states.append(state)
                next_states.append(keras.layers.Reshape((layer.state_size,), dtype="float32")(next_state))
            else:
                values = layer.build(values)
            if stage_outputs is not None:
                stage_outputs.append(values)
        if flat:
            values = keras.layers.Flatten(dtype="float32")(self.activate(values))
        if states:
            return keras.Model([inputs, *states], [values, *next_states])
        return keras.Model(inputs, values)


class Block(Declared):
    """A list of layers, and the settings of those layers that state none."""

    _: KW_ONLY
    scheme: Sequence[Layer] | None = None
    activation_function: Activation = "relu"
    batchnorm: bool = False
    dropout_rate: Rate = 0.0

    @property
    def has_tokens(self) -> bool:
        """Whether its dense layers work on each cell or row, and not on all of them at once."""
        return False

    @internal
    def layer_stack(self, input_shape: Shape, default: Sequence[Layer]) -> Stack:
        """Measure the block's layers on an input of this shape. `default` is the scheme if the block states none."""
        for layer in default:  # So that a misfit of a default layer is reported at this block's line.
            vars(layer)["_origins"] = vars(self)["_origins"]
        scheme = default if self.scheme is None else self.scheme
        stages = []
        shape = input_shape
        for declared, following in itertools.zip_longest(scheme, scheme[1:]):
            layer = declared.with_block_settings(self, following)
            shape, weights = layer.measure_on(shape)
            stages.append(Stage(layer, shape, weights))
        return Stack(input_shape, stages)
