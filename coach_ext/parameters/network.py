"""The network: an embedder per observation, their outputs joined in the middleware, and heads on top."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from coach_ext.core.declared import Declared, NonNegative, Positive, PositiveCount, Rate
from coach_ext.core.schedules import Schedule
from coach_ext.parameters.experiment import Experiment

Activation = Literal["relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "none"]
Loss = Literal["l2", "l1", "huber"]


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


class ResNet(Declared):
    """The residual network of He et al. (2016), up to its average pooling. It takes RGB values from 0 to 1."""

    depth: Literal[18, 34, 50]
    _: KW_ONLY
    #: "imagenet" for timm's resnet<depth>.a1_in1k, "hf:<repository>" for another, or such a model's .safetensors file.
    weights: str | Path | None = None


Layer = Conv2d | Dense | BatchnormActivationDropout | ResNet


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
    """A scheme, and then a linear output layer. A preset's subclass of a head may override `activate` and `penalty`."""

    _is_extensible = True
    #: The dense layers of the default scheme.
    default_units: ClassVar[tuple[int, ...]] = ()

    _: KW_ONLY
    loss: Loss = "l2"
    #: The error at which the Huber loss turns from quadratic to linear.
    huber_delta: Positive = 0.1
    loss_weight: NonNegative = 1.0
    #: Scales the gradient that this head sends into the layers below it, but not the head's own.
    rescale_gradient_from_head_by_factor: NonNegative = 1.0

    def activate(self, outputs: Any) -> Any:
        """From the linear layer's (rows, outputs) to a tensor of that shape, by `keras.ops`."""
        return outputs

    def penalty(self, errors: Any) -> Any:
        """The loss of each error, by `keras.ops`. None is the one that `loss` names."""
        return None

    def check(self) -> None:
        if self.loss != "huber" and self.huber_delta != type(self).huber_delta:
            raise self.error("huber_delta", f"the loss is {self.loss!r}. Set loss='huber', or leave this out.")


class RegressionHeadParameters(Head):
    """Predicts the action. Each copy is a branch; the branches answer to the commands in order."""

    default_units = (256, 256)

    _: KW_ONLY
    num_output_head_copies: PositiveCount = 1
    #: The weight of each action's error in the loss, by name. An action left out weighs 1.
    action_weights: dict[str, NonNegative] = field(default_factory=dict)


class SpeedHeadParameters(Head):
    """Predicts the forward speed, in units of `speed_scale_mps`, from one embedder's output alone."""

    default_units = (256, 256)

    _: KW_ONLY
    embedder: str = "forward_camera"
    speed_scale_mps: Positive = 25.0


class PolicyHeadParameters(Head):
    """Gives a continuous action, or a discrete action's logits, whose loss is the cross-entropy."""


class SACPolicyHeadParameters(Head):
    """Gives the mean and the log deviation of a Gaussian, which tanh squashes into the action's bounds."""

    def check(self) -> None:
        for name in ("loss", "huber_delta", "loss_weight"):
            if getattr(self, name) != getattr(Head, name):
                raise self.error(name, "SAC has a loss of its own. Leave it out.")


class VHeadParameters(Head):
    """Gives the value of the state."""


class QHeadParameters(Head):
    """Gives the value of each action."""

    _: KW_ONLY
    loss: Loss = "huber"
    huber_delta: Positive = 1.0


class DuelingQHeadParameters(QHeadParameters):
    """Has its scheme twice: for the state's value, and for each action's advantage (Wang et al., 2016)."""

    default_units = (512,)


class NetworkParameters(Declared):
    """A network and its Adam optimiser."""

    _: KW_ONLY
    input_embedders_parameters: dict[str, InputEmbedderParameters] = field(
        default_factory=lambda: {"forward_camera": InputEmbedderParameters(), "measurements": InputEmbedderParameters()}
    )
    middleware_parameters: FCMiddlewareParameters = field(default_factory=FCMiddlewareParameters)
    heads_parameters: Sequence[Head] = field(
        default_factory=lambda: [RegressionHeadParameters(num_output_head_copies=4)]
    )
    batch_size: PositiveCount = 32
    learning_rate: Positive | Schedule = 0.00025
    adam_optimizer_beta1: Rate = 0.9
    adam_optimizer_beta2: Rate = 0.99
    optimizer_epsilon: Positive = 0.0001
    #: The longest that a step's gradient may be, over all weights.
    clip_gradients: Positive | None = None
    #: A run folder or checkpoint to fine-tune, or a preset, which is trained first. Each block that has its name and
    #: shapes starts from its weights.
    initial_policy: str | Path | Experiment | None = None
    #: Blocks that are not trained: an embedder's name, "middleware", "branches", "speed heads" or "heads".
    frozen: Sequence[str] = ()
    #: Compute in float16, which is faster on a GPU only. Weights and saved policies stay float32.
    mixed_precision: bool = False

    def heads(self) -> list[Head]:
        """One item per head that is built: copies are written out."""
        return [
            head
            for head in self.heads_parameters
            for _ in range(head.num_output_head_copies if isinstance(head, RegressionHeadParameters) else 1)
        ]

    def resolved(self) -> "NetworkParameters":
        """The same network in this class's own fields, whatever a subclass has added to spell it."""
        heads = [
            replace(head, num_output_head_copies=1) if isinstance(head, RegressionHeadParameters) else head
            for head in self.heads()
        ]
        fields: dict[str, Any] = {name: getattr(self, name) for name in NetworkParameters.field_names()}
        if isinstance(self.initial_policy, Experiment):
            fields["initial_policy"] = "a preset"
        return replace(NetworkParameters(**fields), heads_parameters=heads)

    @property
    def branch_count(self) -> int:
        return sum(isinstance(head, RegressionHeadParameters) for head in self.heads())

    def check(self) -> None:
        if not self.input_embedders_parameters:
            raise self.error("input_embedders_parameters", "the network has no input. Add an embedder.")


def task_network(*heads: Head) -> dict[str, NetworkParameters]:
    """The default `network_wrappers` of an agent that does not drive."""
    embedders = {"observation": InputEmbedderParameters()}
    return {"main": NetworkParameters(input_embedders_parameters=embedders, heads_parameters=list(heads))}
