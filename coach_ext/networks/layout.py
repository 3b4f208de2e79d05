"""A network's layers, shapes and size, worked out without TensorFlow so that a misfit is reported before any work."""

import dataclasses
import math
from dataclasses import dataclass

from coach_ext.core.driving_spaces import MEASUREMENTS, SPEED
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space
from coach_ext.networks import resnet_layout
from coach_ext.parameters.network import (
    BatchnormActivationDropout,
    Block,
    Conv2d,
    Dense,
    Head,
    Layer,
    NetworkParameters,
    RegressionHeadParameters,
    ResNet,
    SpeedHeadParameters,
)

Shape = tuple[int, ...]
_GROUP_NAMES = {"branch": "branches", "speed head": "speed heads"}


@dataclass(frozen=True)
class Stage:
    """A layer, if any, and what follows it, with every default filled in."""

    layer: Conv2d | Dense | ResNet | None
    batchnorm: bool
    activation: str
    dropout_rate: float
    shape: Shape
    trainable_weights: int

    def __str__(self) -> str:
        words = []
        if isinstance(self.layer, Conv2d):
            size = self.layer.kernel_size
            words.append(f"conv {self.layer.num_filters} {size}x{size}/{self.layer.strides}")
        elif isinstance(self.layer, ResNet):
            words.append(f"ResNet-{self.layer.depth}{', pretrained' * bool(self.layer.weights)}")
        elif self.layer:
            words.append(f"dense {self.layer.units}")
        words += ["batch norm"] * self.batchnorm + [self.activation] * (self.activation != "none")
        return ", ".join(words + [f"dropout {self.dropout_rate}"] * bool(self.dropout_rate))


@dataclass(frozen=True)
class Stack:
    """The stages of one block. Its output is flattened to `size` values."""

    input_shape: Shape
    stages: list[Stage]

    @property
    def size(self) -> int:
        return math.prod(self.stages[-1].shape if self.stages else self.input_shape)


@dataclass(frozen=True)
class Layout:
    inputs: dict[str, Space]
    #: What each input is divided by.
    scales: dict[str, float]
    embedders: dict[str, Stack]
    middleware: Stack
    branches: list[tuple[RegressionHeadParameters, Stack]]
    speed_heads: list[tuple[SpeedHeadParameters, Stack]]
    #: Keys of `stacks`.
    frozen: frozenset[str] = frozenset()

    def stacks(self) -> dict[str, Stack]:
        return {
            **self.embedders,
            "middleware": self.middleware,
            **{f"branch {index}": stack for index, (_, stack) in enumerate(self.branches)},
            **{f"speed head {index}": stack for index, (_, stack) in enumerate(self.speed_heads)},
        }

    @property
    def trainable_weights(self) -> int:
        return sum(
            stage.trainable_weights
            for name, stack in self.stacks().items()
            if name not in self.frozen
            for stage in stack.stages
        )

    def pretrained(self) -> dict[str, ResNet]:
        """By block."""
        return {
            name: stage.layer
            for name, stack in self.embedders.items()
            for stage in stack.stages
            if isinstance(stage.layer, ResNet) and stage.layer.weights
        }


def lay_out(network: NetworkParameters, spaces: dict[str, Space], actions: Space) -> Layout:
    """`spaces` are the observations after filtering."""
    embedders, scales = {}, {}
    for name, embedder in sorted(network.input_embedders_parameters.items()):
        if name not in spaces:
            raise embedder.error("", unknown_name("observation", name, spaces))
        space = spaces[name]
        image = space.kind == "image"
        default: list[Layer] = [Conv2d(32, 8, 4), Conv2d(64, 4, 2), Conv2d(64, 3, 1)] if image else [Dense(256)]
        embedders[name] = _stack(embedder, space.shape or (len(space.names),), default)
        scales[name] = embedder.input_rescaling or (255.0 if image and space.dtype == "uint8" else 1.0)
    middleware = _stack(network.middleware_parameters, (sum(stack.size for stack in embedders.values()),), [Dense(512)])

    branches, speed_heads = [], []
    for head in network.heads():
        if isinstance(head, RegressionHeadParameters):
            for name in head.action_weights.keys() - set(actions.names):
                raise head.error("action_weights", unknown_name("action", name, actions.names))
            branches.append((head, _head_stack(head, middleware.size, actions.shape[0])))
        elif head.embedder not in embedders:
            raise head.error("embedder", unknown_name("embedder", head.embedder, embedders))
        elif MEASUREMENTS not in spaces or SPEED not in spaces[MEASUREMENTS].names:
            raise head.error("", f"it predicts {SPEED}, which the filtered observations lack. Remove the head.")
        else:
            speed_heads.append((head, _head_stack(head, embedders[head.embedder].size, 1)))
    layout = Layout({name: spaces[name] for name in embedders}, scales, embedders, middleware, branches, speed_heads)
    layout = dataclasses.replace(layout, frozen=_frozen_blocks(network, layout))
    if not layout.trainable_weights:
        raise network.error("frozen", "nothing is left to train. Leave a block out.")
    return layout


def _frozen_blocks(network: NetworkParameters, layout: Layout) -> frozenset[str]:
    groups: dict[str, list[str]] = {}
    for name in layout.stacks():
        groups.setdefault(_GROUP_NAMES.get(name.rpartition(" ")[0], name), []).append(name)
    for name in network.frozen:
        if name not in groups:
            raise network.error("frozen", unknown_name("block", name, groups))
        if not network.initial_policy and name not in layout.pretrained():
            raise network.error("frozen", f"{name!r} would keep its random weights. Set initial_policy.")
    return frozenset(block for name in network.frozen for block in groups[name])


def _head_stack(head: Head, inputs: int, outputs: int) -> Stack:
    hidden = _stack(head, (inputs,), [Dense(256), Dense(256)])
    output = Stage(Dense(outputs), False, "none", 0.0, (outputs,), (hidden.size + 1) * outputs)
    return Stack(hidden.input_shape, [*hidden.stages, output])


def _stack(block: Block, input_shape: Shape, default: list[Layer]) -> Stack:
    scheme = default if block.scheme is None else list(block.scheme)
    stages, shape = [], input_shape
    for layer, following in zip(scheme, [*scheme[1:], None], strict=False):
        if isinstance(layer, BatchnormActivationDropout):
            activation, weights = layer.activation_function or "none", 2 * shape[-1] * layer.batchnorm
            stages.append(Stage(None, layer.batchnorm, activation, layer.dropout_rate, shape, weights))
            continue
        if isinstance(layer, ResNet):
            if shape[2:] != (3,):
                raise layer.error("", f"it takes one RGB image, and gets {'x'.join(map(str, shape))}. Put it first.")
            shape = (resnet_layout.feature_count(layer.depth),)
            stages.append(Stage(layer, False, "none", 0.0, shape, resnet_layout.trainable_weights(layer.depth)))
            continue
        # A scheme that spells out what follows a layer gets nothing more from its block.
        inherited = Block(activation_function="none") if isinstance(following, BatchnormActivationDropout) else block
        batchnorm = inherited.batchnorm if layer.batchnorm is None else layer.batchnorm
        dropout_rate = inherited.dropout_rate if layer.dropout_rate is None else layer.dropout_rate
        if isinstance(layer, Conv2d):
            fan_in, shape = layer.kernel_size**2 * shape[-1], _convolved(layer, shape, block)
        else:
            fan_in, shape = math.prod(shape), (layer.units,)
        # Batch norm has a scale and a shift, and makes the layer's bias redundant.
        weights = (fan_in + (2 if batchnorm else 1)) * shape[-1]
        activation = layer.activation_function or inherited.activation_function
        stages.append(Stage(layer, batchnorm, activation, dropout_rate, shape, weights))
    return Stack(input_shape, stages)


def _convolved(layer: Conv2d, shape: Shape, block: Block) -> Shape:
    culprit = block if block.scheme is None else layer
    if len(shape) != 3:
        raise culprit.error("", f"a convolution needs an image, and gets a vector of {shape[0]}. Use Dense here.")
    if layer.kernel_size > min(shape[:2]):
        raise culprit.error(
            "",
            f"a {layer.kernel_size}x{layer.kernel_size} kernel does not fit the {shape[0]}x{shape[1]} image that "
            "reaches it. Use a larger image, smaller strides or fewer convolutions.",
        )
    return (*((size - layer.kernel_size) // layer.strides + 1 for size in shape[:2]), layer.num_filters)
