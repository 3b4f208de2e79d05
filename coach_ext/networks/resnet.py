"""A ResNet that computes what timm's does, and its pretrained weights. Only safetensors are read: they run no code."""

import logging
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import missing_extra
from coach_ext.networks.framework import Model, Tensor, keras
from coach_ext.networks.layers import Layer, LayerSize, Shape

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
_STAGE_WIDTHS = (64, 128, 256, 512)
_BOTTLENECK_EXPANSION = 4
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_HUB_PREFIX = "hf:"
_HUB_FILE = "model.safetensors"


class Unit(NamedTuple):
    """A padded convolution without bias, and its batch norm. The names are timm's, and the sizes count channels."""

    name: str
    norm_name: str
    inputs: int
    outputs: int
    kernel: int
    stride: int


class ResidualBlock(NamedTuple):
    path: list[Unit]
    #: The unit that gives the block's input the shape of the path's output. It is None if they are alike.
    shortcut: Unit | None


class _Convolution(NamedTuple):
    outputs: int
    kernel: int
    stride: int


STEM = Unit("conv1", "bn1", inputs=3, outputs=_STAGE_WIDTHS[0], kernel=7, stride=2)


def blocks(depth: int) -> list[ResidualBlock]:
    """Return the residual blocks that follow the stem, in their order."""
    residual_blocks = []
    channels = STEM.outputs
    for stage, (count, width) in enumerate(zip(_BLOCKS_PER_STAGE[depth], _STAGE_WIDTHS, strict=True), 1):
        for index in range(count):
            halves_picture = stage > 1 and index == 0
            block = _residual_block(f"layer{stage}.{index}", depth, channels, width, stride=2 if halves_picture else 1)
            residual_blocks.append(block)
            channels = block.path[-1].outputs
    return residual_blocks


def _residual_block(prefix: str, depth: int, inputs: int, width: int, stride: int) -> ResidualBlock:
    """Return a bottleneck block for ResNet-50, and a basic block for the others."""
    if depth == 50:
        convolutions = [
            _Convolution(width, kernel=1, stride=1),
            _Convolution(width, kernel=3, stride=stride),
            _Convolution(width * _BOTTLENECK_EXPANSION, kernel=1, stride=1),
        ]
    else:
        convolutions = [_Convolution(width, kernel=3, stride=stride), _Convolution(width, kernel=3, stride=1)]
    path = []
    channels = inputs
    for number, convolution in enumerate(convolutions, 1):
        path.append(Unit(f"{prefix}.conv{number}", f"{prefix}.bn{number}", channels, *convolution))
        channels = convolution.outputs
    if stride == 1 and channels == inputs:
        return ResidualBlock(path, shortcut=None)
    shortcut = Unit(f"{prefix}.downsample.0", f"{prefix}.downsample.1", inputs, channels, kernel=1, stride=stride)
    return ResidualBlock(path, shortcut)


def units(depth: int) -> list[Unit]:
    """Return the stem, and then each block's path and shortcut."""
    all_units = [STEM]
    for block in blocks(depth):
        all_units += block.path
        if block.shortcut:
            all_units.append(block.shortcut)
    return all_units


def tensor_shapes(unit: Unit) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a unit's arrays, by timm's names: the kernel, and then the norm's in Keras's order."""
    shapes: dict[str, tuple[int, ...]] = {f"{unit.name}.weight": (unit.outputs, unit.inputs, unit.kernel, unit.kernel)}
    for part in ("weight", "bias", "running_mean", "running_var"):
        shapes[f"{unit.norm_name}.{part}"] = (unit.outputs,)
    return shapes


def feature_count(depth: int) -> int:
    last_unit = blocks(depth)[-1].path[-1]
    return last_unit.outputs


def trainable_weights(depth: int) -> int:
    total = 0
    for unit in units(depth):
        kernel, scale, shift, *_statistics = tensor_shapes(unit).values()
        total += math.prod(kernel) + math.prod(scale) + math.prod(shift)
    return total


class ResNet(Layer):
    """The residual network of He et al. (2016), up to its average pooling. It takes RGB values from 0 to 1.

    `InputEmbedderParameters(scheme=[ResNet(34, weights="imagenet")])` is the embedder of CILRS.

    Args:
        depth: 18, 34 or 50.
        weights: "imagenet" for timm's `resnet<depth>.a1_in1k`, "hf:<repository>" for another on Hugging Face, the path
            of such a model's .safetensors file, or None for random weights.
    """

    depth: Literal[18, 34, 50]
    _: KW_ONLY
    weights: str | Path | None = None

    def build(self, values: Tensor) -> Tensor:
        return build_resnet(self.depth, values.shape[1:])(values)

    def measure_on(self, shape: Shape) -> LayerSize:
        if len(shape) != 3 or shape[2] != 3:
            raise self.error("", f"it takes one RGB image, and gets {'x'.join(map(str, shape))}. Put it first.")
        return LayerSize((feature_count(self.depth),), trainable_weights(self.depth))

    def __str__(self) -> str:
        name = f"ResNet-{self.depth}"
        return f"{name}, pretrained" if self.weights else name


def _layer_name(timm_name: str) -> str:
    return timm_name.replace(".", "_")


def _build_unit(unit: Unit, values: Tensor) -> Tensor:
    layers = keras.layers
    padding = "same"
    if unit.stride > 1:  # "same" would pad after the image only, where PyTorch pads both sides.
        values = layers.ZeroPadding2D(unit.kernel // 2)(values)
        padding = "valid"
    values = layers.Conv2D(
        unit.outputs,
        unit.kernel,
        unit.stride,
        padding,
        use_bias=False,
        kernel_initializer="he_normal",
        name=_layer_name(unit.name),
    )(values)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=_layer_name(unit.norm_name))(values)


def _build_block(block: ResidualBlock, values: Tensor) -> Tensor:
    layers = keras.layers
    skipped = _build_unit(block.shortcut, values) if block.shortcut else values
    for unit in block.path[:-1]:
        values = layers.ReLU()(_build_unit(unit, values))
    change = _build_unit(block.path[-1], values)
    return layers.ReLU()(layers.Add()([change, skipped]))


def build_resnet(depth: int, shape: tuple[int, ...]) -> Model:
    """Return a model with random weights, from (height, width, 3) RGB between 0 and 1 to the pooled features."""
    layers = keras.layers
    inputs = keras.Input(shape)
    scale = 1 / _IMAGENET_DEVIATION
    offset = -_IMAGENET_MEAN / _IMAGENET_DEVIATION
    values = layers.Rescaling(scale.tolist(), offset.tolist())(inputs)
    values = layers.ReLU()(_build_unit(STEM, values))
    values = layers.ZeroPadding2D(1)(values)  # After a ReLU, zeros pad as minus infinity does.
    values = layers.MaxPooling2D(pool_size=3, strides=2)(values)
    for block in blocks(depth):
        values = _build_block(block, values)
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(values))


def assign_resnet(model: Model, depth: int, tensors: Mapping[str, np.ndarray]) -> None:
    """Give a model of `build_resnet` the weights in `tensors`, which have timm's names and shapes."""
    for unit in units(depth):
        kernel, *norm = (tensors[name] for name in tensor_shapes(unit))
        # timm's kernels are (outputs, inputs, height, width), and Keras's are (height, width, inputs, outputs).
        model.get_layer(_layer_name(unit.name)).set_weights([kernel.transpose(2, 3, 1, 0)])
        model.get_layer(_layer_name(unit.norm_name)).set_weights(norm)


def _download(repository: str) -> Path:
    """Return the path of a Hugging Face repository's weights, which are downloaded unless they are cached."""
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    console.say(f"Downloading {repository} from Hugging Face.")
    return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))


def _weights_file(layer: ResNet) -> Path:
    """Return the file that the layer's `weights` name, after downloading it if need be."""
    name = str(layer.weights)
    if layer.weights == "imagenet":
        name = f"{_HUB_PREFIX}timm/resnet{layer.depth}.a1_in1k"
    if not name.startswith(_HUB_PREFIX):
        path = Path(name).expanduser()
        if not path.is_file():
            raise layer.error("weights", f"there is no file {name}. Give 'imagenet', 'hf:REPOSITORY' or a file.")
        return path
    try:
        return _download(name.removeprefix(_HUB_PREFIX))
    except ImportError:
        raise  # `read_pretrained` names the missing extra.
    except Exception as error:  # The hub passes on the errors of whichever HTTP library it uses.
        lines = str(error).splitlines()
        cause = lines[0] if lines else type(error).__name__
        raise layer.error(
            "weights", f"{name} cannot be downloaded ({cause}). Give the path of its {_HUB_FILE}, or None."
        ) from None


def read_pretrained(layer: ResNet) -> dict[str, np.ndarray]:
    """Return every tensor that the layer needs, under timm's names."""
    try:
        import safetensors.numpy

        path = _weights_file(layer)
    except ImportError:
        raise missing_extra("pretrained", "A ResNet with pretrained weights") from None
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise layer.error("weights", f"{path} is no readable .safetensors file ({error}). Save it as one.") from None
    wanted = {name: shape for unit in units(layer.depth) for name, shape in tensor_shapes(unit).items()}
    # The file also has the classifier, and scalars that count the batches of each norm.
    held = {name: value.shape for name, value in tensors.items() if not name.startswith("fc.") and value.ndim}
    for name in wanted | held:
        if wanted.get(name) != held.get(name):
            raise layer.error(
                "weights", f"{path} is not timm's ResNet-{layer.depth}: {name} differs. Check the depth and the file."
            )
    return {name: tensors[name] for name in wanted}
