"""The network: an embedder per observation, their outputs joined in the middleware, and heads on top."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Literal

from coach_ext.core.declared import Declared, NonNegative, Positive, PositiveCount, Rate
from coach_ext.core.schedules import Schedule

Activation = Literal["relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "none"]
Loss = Literal["l2", "l1"]


class _WeightedLayer(Declared):
    """Followed by batch norm, activation and dropout, in that order. None takes the setting of the layer's block."""

    _: KW_ONLY
    batchnorm: bool | None = None
    activation_function: Activation | None = None
    dropout_rate: Rate | None = None


class Conv2d(_WeightedLayer):
    """A convolution without padding."""

    num_filters: PositiveCount
    kernel_size: PositiveCount
    strides: PositiveCount = 1


class Dense(_WeightedLayer):
    """A fully connected layer. An image is flattened first."""

    units: PositiveCount


class BatchnormActivationDropout(Declared):
    """The three steps that follow a layer, as an item of their own."""

    batchnorm: bool = False
    activation_function: Activation | None = None
    dropout_rate: Rate = 0.0


Layer = Conv2d | Dense | BatchnormActivationDropout


class Block(Declared):
    """A list of layers, and the settings of those layers that state none."""

    _: KW_ONLY
    scheme: Sequence[Layer] | None = None
    activation_function: Activation = "relu"
    batchnorm: bool = False
    dropout_rate: Rate = 0.0


class InputEmbedderParameters(Block):
    """Divides by `input_rescaling` (default: 255 for uint8 images, else 1), then applies the scheme.

    The default scheme is DQN's three convolutions for an image, and Dense(256) otherwise. A category enters one-hot.
    """

    _: KW_ONLY
    input_rescaling: Positive | None = None


class FCMiddlewareParameters(Block):
    """Applies its scheme, by default Dense(512), to the joined embeddings."""


class Head(Block):
    """A scheme, by default Dense(256) twice, and then a linear output layer."""

    _: KW_ONLY
    loss: Loss = "l2"
    loss_weight: NonNegative = 1.0
    #: Scales the gradient that this head sends into the layers below it, but not the head's own.
    rescale_gradient_from_head_by_factor: NonNegative = 1.0


class RegressionHeadParameters(Head):
    """Predicts the action. Each copy is a branch; the branches answer to the commands in order."""

    _: KW_ONLY
    num_output_head_copies: PositiveCount = 1
    #: The weight of each action's error in the loss, by name. An action left out weighs 1.
    action_weights: dict[str, NonNegative] = field(default_factory=dict)


class SpeedHeadParameters(Head):
    """Predicts the forward speed, in units of `speed_scale_mps`, from one embedder's output alone."""

    _: KW_ONLY
    embedder: str = "forward_camera"
    speed_scale_mps: Positive = 25.0


class NetworkParameters(Declared):
    """A network and its Adam optimiser."""

    _: KW_ONLY
    input_embedders_parameters: dict[str, InputEmbedderParameters] = field(
        default_factory=lambda: {"forward_camera": InputEmbedderParameters(), "measurements": InputEmbedderParameters()}
    )
    middleware_parameters: FCMiddlewareParameters = field(default_factory=FCMiddlewareParameters)
    heads_parameters: Sequence[RegressionHeadParameters | SpeedHeadParameters] = field(
        default_factory=lambda: [RegressionHeadParameters(num_output_head_copies=4)]
    )
    batch_size: PositiveCount = 32
    learning_rate: Positive | Schedule = 0.00025
    adam_optimizer_beta1: Rate = 0.9
    adam_optimizer_beta2: Rate = 0.99
    optimizer_epsilon: Positive = 0.0001

    def heads(self) -> list[RegressionHeadParameters | SpeedHeadParameters]:
        """One item per head that is built: copies are written out."""
        return [
            head
            for head in self.heads_parameters
            for _ in range(head.num_output_head_copies if isinstance(head, RegressionHeadParameters) else 1)
        ]

    def check(self) -> None:
        if not self.input_embedders_parameters:
            raise self.error("input_embedders_parameters", "the network has no input. Add an embedder.")
