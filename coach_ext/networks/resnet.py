"""A ResNet in Keras that computes what timm's does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coach_ext.networks import resnet_layout
from coach_ext.networks.framework import keras
from coach_ext.networks.resnet_layout import Unit

_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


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


def build_resnet(depth: int, shape: tuple[int, ...]) -> keras.Model:
    """From (height, width, 3) RGB between 0 and 1 to the pooled features."""
    layers, inputs = keras.layers, keras.Input(shape)
    scale, offset = 1 / _IMAGENET_DEVIATION, -_IMAGENET_MEAN / _IMAGENET_DEVIATION
    values = layers.ReLU()(_apply(resnet_layout.STEM, layers.Rescaling(scale.tolist(), offset.tolist())(inputs)))
    values = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(values))  # After a ReLU, zeros pad as minus infinity.
    for path, shortcut in resnet_layout.blocks(depth):
        skipped = _apply(shortcut, values) if shortcut else values
        for unit in path[:-1]:
            values = layers.ReLU()(_apply(unit, values))
        values = layers.ReLU()(layers.Add()([_apply(path[-1], values), skipped]))
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(values))


def assign_resnet(model: keras.Model, depth: int, tensors: Mapping[str, np.ndarray]) -> None:
    for unit in resnet_layout.units(depth):
        kernel, *norm = (tensors[name] for name in resnet_layout.tensor_shapes(unit))
        model.get_layer(_layer_name(unit.name)).set_weights([kernel.transpose(2, 3, 1, 0)])
        model.get_layer(_layer_name(unit.norm_name)).set_weights(norm)
