"""A ResNet that computes what timm's does, and its pretrained weights. Only safetensors are read: they run no code."""

import logging
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import missing_extra
from coach_ext.networks.framework import Model, Tensor, keras
from coach_ext.networks.layers import Layer, Shape

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
_WIDTHS = (64, 128, 256, 512)
_BOTTLENECK_EXPANSION = 4
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_HUB_PREFIX, _HUB_FILE = "hf:", "model.safetensors"


class Unit(NamedTuple):
    """A padded convolution without bias, and its batch norm."""

    name: str
    norm_name: str
    inputs: int
    outputs: int
    kernel: int
    stride: int


class ResidualBlock(NamedTuple):
    path: list[Unit]
    shortcut: Unit | None


STEM = Unit("conv1", "bn1", 3, _WIDTHS[0], 7, 2)


def blocks(depth: int) -> list[ResidualBlock]:
    found, channels = [], STEM.outputs
    for stage, (count, width) in enumerate(zip(_BLOCKS_PER_STAGE[depth], _WIDTHS, strict=True), 1):
        for index in range(count):
            prefix, stride, inputs = f"layer{stage}.{index}", 2 if stage > 1 and not index else 1, channels
            sizes = [(width, 3, stride), (width, 3, 1)]
            if depth == 50:
                sizes = [(width, 1, 1), (width, 3, stride), (width * _BOTTLENECK_EXPANSION, 1, 1)]
            path = []
            for number, size in enumerate(sizes, 1):
                path.append(Unit(f"{prefix}.conv{number}", f"{prefix}.bn{number}", channels, *size))
                channels = path[-1].outputs
            shortcut = Unit(f"{prefix}.downsample.0", f"{prefix}.downsample.1", inputs, channels, 1, stride)
            found.append(ResidualBlock(path, shortcut if stride > 1 or inputs != channels else None))
    return found


def units(depth: int) -> list[Unit]:
    return [STEM, *(unit for block in blocks(depth) for unit in (*block.path, block.shortcut) if unit)]


def tensor_shapes(unit: Unit) -> dict[str, tuple[int, ...]]:
    """What timm stores of a unit: the kernel, and then the norm's arrays in the order in which Keras holds them."""
    norm = {f"{unit.norm_name}.{part}": (unit.outputs,) for part in ("weight", "bias", "running_mean", "running_var")}
    return {f"{unit.name}.weight": (unit.outputs, unit.inputs, unit.kernel, unit.kernel), **norm}


def feature_count(depth: int) -> int:
    return blocks(depth)[-1].path[-1].outputs


def trainable_weights(depth: int) -> int:
    return sum(math.prod(shape) for unit in units(depth) for shape in list(tensor_shapes(unit).values())[:3])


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

    def _measure(self, shape: Shape) -> tuple[Shape, int]:
        if shape[2:] != (3,):
            raise self.error("", f"it takes one RGB image, and gets {'x'.join(map(str, shape))}. Put it first.")
        return (feature_count(self.depth),), trainable_weights(self.depth)

    def __str__(self) -> str:
        name = f"ResNet-{self.depth}"
        return f"{name}, pretrained" if self.weights else name


def _layer_name(timm_name: str) -> str:
    return timm_name.replace(".", "_")


def _apply(unit: Unit, values: Any) -> Any:
    layers, padding = keras.layers, "same"
    if unit.stride > 1:  # "same" would pad after the image only, where PyTorch pads both sides.
        values, padding = layers.ZeroPadding2D(unit.kernel // 2)(values), "valid"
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


def build_resnet(depth: int, shape: tuple[int, ...]) -> Model:
    """From (height, width, 3) RGB between 0 and 1 to the pooled features."""
    layers, inputs = keras.layers, keras.Input(shape)
    scale, offset = 1 / _IMAGENET_DEVIATION, -_IMAGENET_MEAN / _IMAGENET_DEVIATION
    values = layers.ReLU()(_apply(STEM, layers.Rescaling(scale.tolist(), offset.tolist())(inputs)))
    values = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(values))  # After a ReLU, zeros pad as minus infinity.
    for path, shortcut in blocks(depth):
        skipped = _apply(shortcut, values) if shortcut else values
        for unit in path[:-1]:
            values = layers.ReLU()(_apply(unit, values))
        values = layers.ReLU()(layers.Add()([_apply(path[-1], values), skipped]))
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(values))


def assign_resnet(model: Model, depth: int, tensors: Mapping[str, np.ndarray]) -> None:
    for unit in units(depth):
        kernel, *norm = (tensors[name] for name in tensor_shapes(unit))
        model.get_layer(_layer_name(unit.name)).set_weights([kernel.transpose(2, 3, 1, 0)])
        model.get_layer(_layer_name(unit.norm_name)).set_weights(norm)


def _download(repository: str) -> Path:
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE), str):
        return Path(cached)
    console.say(f"Downloading {repository} from Hugging Face.")
    return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))


def _find(layer: ResNet) -> Path:
    name = f"{_HUB_PREFIX}timm/resnet{layer.depth}.a1_in1k" if layer.weights == "imagenet" else str(layer.weights)
    if not name.startswith(_HUB_PREFIX):
        if not Path(name).expanduser().is_file():
            raise layer.error("weights", f"there is no file {name}. Give 'imagenet', 'hf:REPOSITORY' or a file.")
        return Path(name).expanduser()
    try:
        return _download(name.removeprefix(_HUB_PREFIX))
    except ImportError:
        raise
    except Exception as error:  # The hub passes on those of whichever HTTP library it uses.
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise layer.error(
            "weights", f"{name} cannot be downloaded ({cause}). Give the path of its {_HUB_FILE}, or None."
        ) from None


def read_pretrained(layer: ResNet) -> dict[str, np.ndarray]:
    """Every tensor that the layer needs, under timm's names."""
    try:
        import safetensors.numpy

        path = _find(layer)
    except ImportError:
        raise missing_extra("pretrained", "A ResNet with pretrained weights") from None
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise layer.error("weights", f"{path} is no readable .safetensors file ({error}). Save it as one.") from None
    wanted = {name: shape for unit in units(layer.depth) for name, shape in tensor_shapes(unit).items()}
    held = {name: value.shape for name, value in tensors.items() if not name.startswith("fc.") and value.ndim}
    if misfits := [name for name in wanted | held if wanted.get(name) != held.get(name)]:
        raise layer.error(
            "weights", f"{path} is not timm's ResNet-{layer.depth}: {misfits[0]} differs. Check the depth and the file."
        )
    return {name: tensors[name] for name in wanted}
