"""The filters that a preset can put between an observation and the network."""

import abc
import dataclasses
import enum
from collections.abc import Sequence
from typing import ClassVar

import cv2
import numpy as np

from coach_ext.core.declared import Count, Declared, PositiveCount
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space


def resize(images: np.ndarray, height: int, width: int, space: Space) -> np.ndarray:
    """Area-average (batch, rows, columns, channels) to a new size. Labels are picked, since their mean is no label."""
    if images.shape[1:3] == (height, width):
        return images
    method = cv2.INTER_NEAREST_EXACT if space.names == ("label",) else cv2.INTER_AREA
    resized = np.empty((len(images), height, width, images.shape[3]), images.dtype)
    for image, target in zip(images, resized, strict=True):
        target[:] = cv2.resize(image, (width, height), interpolation=method).reshape(target.shape)
    return resized


class ObservationFilter(Declared, abc.ABC):
    """A stateless transformation of one observation. A preset may define its own."""

    _is_extensible = True

    @abc.abstractmethod
    def output_space(self, space: Space) -> Space:
        """What `space` becomes. Raises `self.error(...)` if the filter does not fit it."""

    @abc.abstractmethod
    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        """Transform (batch, *space.shape), leaving the argument unchanged."""

    def only_reframes(self, space: Space) -> bool:
        """Whether a camera with another view and resolution would give the output directly."""
        return False

    def _require(self, kind: str, space: Space) -> None:
        if space.kind != kind:
            raise self.error("", f"it filters {kind}s, but gets the {space.kind} [{space}]. Move or remove it.")


class ObservationCropFilter(ObservationFilter):
    """Keeps (row, column, channel) from `crop_low` up to, not including, `crop_high`, where -1 means the end."""

    crop_low: tuple[Count, Count, Count]
    crop_high: tuple[int, int, int]

    def _ends(self, space: Space) -> list[int]:
        return [size if high == -1 else int(high) for high, size in zip(self.crop_high, space.shape, strict=True)]

    def output_space(self, space: Space) -> Space:
        self._require("image", space)
        lows, ends = [int(low) for low in self.crop_low], self._ends(space)
        if not all(low < end <= size for low, end, size in zip(lows, ends, space.shape, strict=True)):
            raise self.error(
                "crop_high",
                f"the crop from {lows} to {ends} does not fit an image of {space}. "
                "Keep low < high <= size on each axis, or change the camera's size.",
            )
        height, width, _ = space.shape
        view = space.view and space.view.part(lows[0] / height, ends[0] / height, lows[1] / width, ends[1] / width)
        shape = tuple(end - low for low, end in zip(lows, ends, strict=True))
        return dataclasses.replace(space, shape=shape, view=view)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        return batch[:, *map(slice, self.crop_low, self._ends(space))]

    def only_reframes(self, space: Space) -> bool:
        return self.output_space(space).shape[2] == space.shape[2]


class ImageObservationSpace(Declared):
    """The (height, width, channels) to rescale to."""

    shape: tuple[PositiveCount, PositiveCount, PositiveCount]
    high: float = 255

    def check(self) -> None:
        if self.high != 255:
            raise self.error("high", "rescaling leaves values as they are. Use 255, and ObservationToUInt8Filter.")


class ObservationRescaleToSizeFilter(ObservationFilter):
    """Resizes an image by area averaging."""

    output_observation_space: ImageObservationSpace

    def output_space(self, space: Space) -> Space:
        self._require("image", space)
        shape = tuple(map(int, self.output_observation_space.shape))
        if shape[2] != space.shape[2]:
            raise self.output_observation_space.error(
                "shape", f"rescaling keeps the channels of {space}. End the shape with {space.shape[2]}."
            )
        return dataclasses.replace(space, shape=shape)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        height, width, _ = self.output_observation_space.shape
        return resize(batch, height, width, space)

    def only_reframes(self, space: Space) -> bool:
        return True


class ObservationToUInt8Filter(ObservationFilter):
    """Maps `input_low`..`input_high` to 0..255, clipping what lies outside."""

    input_low: float
    input_high: float

    def check(self) -> None:
        if self.input_low >= self.input_high:
            raise self.error("input_high", f"it must be above input_low ({self.input_low}).")

    def output_space(self, space: Space) -> Space:
        self._require("image", space)
        return dataclasses.replace(space, dtype="uint8", units=())

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        if self.only_reframes(space):
            return batch
        scaled = (batch.astype(np.float32) - self.input_low) * (255 / (self.input_high - self.input_low))
        return np.rint(scaled).clip(0, 255).astype(np.uint8)

    def only_reframes(self, space: Space) -> bool:
        return (space.dtype, self.input_low, self.input_high) == ("uint8", 0, 255)


class ObservationRGBToYFilter(ObservationFilter):
    """Turns a colour image grey, with one channel."""

    WEIGHTS: ClassVar[tuple[float, ...]] = (0.299, 0.587, 0.114)

    def output_space(self, space: Space) -> Space:
        if not space.is_colour_image:
            raise self.error("", f"it filters colour images, but gets [{space}]. Move or remove it.")
        return dataclasses.replace(space, shape=(*space.shape[:2], 1))

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        grey = batch @ np.array(self.WEIGHTS, np.float32)[:, None]
        return (np.rint(grey) if space.dtype == "uint8" else grey).astype(space.dtype)


class _ReductionMethod(enum.StrEnum):
    Keep = "keep"
    Discard = "discard"


class ObservationReductionBySubPartsNameFilter(ObservationFilter):
    """Keeps or drops the named elements of a vector. What remains stays in the vector's order."""

    ReductionMethod: ClassVar[type[_ReductionMethod]] = _ReductionMethod

    part_names: Sequence[str]
    reduction_method: str = _ReductionMethod.Keep

    def check(self) -> None:
        if self.reduction_method not in list(_ReductionMethod):
            raise self.error("reduction_method", unknown_name("method", self.reduction_method, _ReductionMethod))

    def _kept(self, space: Space) -> list[int]:
        keep = self.reduction_method == _ReductionMethod.Keep
        return [index for index, name in enumerate(space.names) if (name in self.part_names) == keep]

    def output_space(self, space: Space) -> Space:
        self._require("vector", space)
        for name in self.part_names:
            if name not in space.names:
                raise self.error("part_names", unknown_name("part", name, space.names))
        if not self._kept(space):
            raise self.error("part_names", f"nothing of [{space}] remains. Remove its embedder and this filter.")
        return space.select(self._kept(space))

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        return batch[:, self._kept(space)]


class ObservationStackingFilter(ObservationFilter):
    """Joins the latest frames, `stride` steps apart and oldest first, on the last axis. It ends a chain.

    Before an episode's start, its first frame is repeated.
    """

    stack_size: PositiveCount
    _: dataclasses.KW_ONLY
    stride: PositiveCount = 1

    @property
    def lags(self) -> tuple[int, ...]:
        return tuple(range((self.stack_size - 1) * self.stride, -1, -self.stride))

    def output_space(self, space: Space) -> Space:
        if space.kind != "image" and len(space.shape) != 1:
            raise self.error("", f"it stacks images and vectors, but gets the {space.kind} [{space}]. Remove it.")
        if space.kind == "image":
            return dataclasses.replace(space, shape=(*space.shape[:2], space.shape[2] * self.stack_size))
        names = tuple(f"{name}[-{lag}]" if lag else name for lag in self.lags for name in space.names)
        return dataclasses.replace(space.select(list(range(space.shape[0])) * self.stack_size), names=names)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        """Nothing: whoever has the earlier frames joins them."""
        return batch
