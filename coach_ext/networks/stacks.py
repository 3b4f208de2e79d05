"""One block's layers, with their shapes and sizes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from coach_ext.networks import resnet_layout
from coach_ext.parameters.network import BatchnormActivationDropout, Block, Conv2d, Dense, Head, Layer, ResNet

Shape = tuple[int, ...]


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
    #: A head's, for its last layer.
    activate: Callable[[Any], Any] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.stages[-1].shape if self.stages else self.input_shape)


def head_stack(head: Head, inputs: int, outputs: int) -> Stack:
    hidden = block_stack(head, (inputs,), [Dense(units) for units in head.default_units])
    output = Stage(Dense(outputs), False, "none", 0.0, (outputs,), (hidden.size + 1) * outputs)
    return Stack(hidden.input_shape, [*hidden.stages, output], head.activate)


def block_stack(block: Block, input_shape: Shape, default: list[Layer]) -> Stack:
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
