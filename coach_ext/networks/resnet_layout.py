"""The convolutions of a ResNet, under timm's names. No TensorFlow is needed."""

import math
from typing import NamedTuple

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
_WIDTHS = (64, 128, 256, 512)
_BOTTLENECK_EXPANSION = 4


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
