"""The filters that a preset can put between an observation and the network."""

import abc
import dataclasses
import enum
from collections.abc import Sequence
from typing import Annotated, ClassVar

import cv2
import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core.annotations import Count, Few, Pixels, Positive, PositiveCount, Range
from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import label_count
from coach_ext.core.errors import unknown_name
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Space

_Axis = Annotated[int, Range("from -3 to 2", -3, 2)]
#: OpenCV averages at most so many channels in one call.
_CHANNELS_PER_RESIZE = 4
_PICTURE_AXES = 3


def resize(images: np.ndarray, height: int, width: int, space: Space) -> np.ndarray:
    """Return (rows, height, width, channels): the images at a new size, by area averaging.

    If `space` is that of a segmentation, the nearest label is picked instead, since a mean of labels is no label.
    """
    if images.shape[1:3] == (height, width):
        return images
    method = cv2.INTER_NEAREST_EXACT if label_count(space) else cv2.INTER_AREA
    resized = np.empty((len(images), height, width, images.shape[3]), images.dtype)
    for first in range(0, images.shape[3], _CHANNELS_PER_RESIZE):
        channels = slice(first, first + _CHANNELS_PER_RESIZE)
        for image, target in zip(images[..., channels], resized[..., channels], strict=True):
            target[:] = cv2.resize(image, (width, height), interpolation=method).reshape(target.shape)
    return resized


class ObservationFilter(Declared, abc.ABC):
    """A stateless transformation of one observation. It is saved with the policy.

    A preset may define its own, with fields as in a dataclass::

        class Scale(coach.ObservationFilter):
            factor: float = 2.0

            def output_space(self, space):
                return space

            def apply(self, batch, space):
                return batch * self.factor

        agent_params.input_filter.add_observation_filter("observation", "scale", Scale())
    """

    @abc.abstractmethod
    def output_space(self, space: Space) -> Space:
        """Return the space after the filter. Raise `self.error(...)` if the filter does not fit the observation.

        Args:
            space: The space before the filter. It has `kind` ("vector", "image" or "category"), `shape`, `dtype` and
                `names`. Make a changed copy with `dataclasses.replace`.
        """

    @abc.abstractmethod
    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        """Return the filtered observations, with a row for each row of `batch`.

        Args:
            batch: The observations, (rows, *space.shape). It must be left unchanged.
            space: The space before the filter.
        """

    def __call__(self, batch: ArrayLike) -> np.ndarray:
        """Return the filtered observations, for use in code of your own.

        Args:
            batch: One picture as (height, width, channels), or any array of such. Or vectors as (rows, numbers).
        """
        values = np.asarray(batch)
        if isinstance(self, ObservationStackingFilter):
            raise self.error("", "it needs an episode's earlier frames. Read those with a dataset's `windows`.")
        if values.ndim < 2:
            raise self.error("", f"it gets the shape {values.shape}. Give pictures, or (rows, numbers).")
        if values.ndim not in (2, _PICTURE_AXES + 1):
            filtered = self(values.reshape(-1, *values.shape[-_PICTURE_AXES:]))
            return filtered.reshape(*values.shape[:-_PICTURE_AXES], *filtered.shape[1:])
        self.validate()
        space = Space("vector" if values.ndim == 2 else "image", values.shape[1:], values.dtype.name)
        self.output_space(space)
        return self.apply(values, space)

    @internal
    def apply_traceably(self, batch: np.ndarray, space: Space) -> np.ndarray:
        """Do what `apply` does, with only the NumPy functions that an export can follow."""
        return self.apply(batch, space)

    def only_reframes(self, space: Space) -> bool:
        """Say whether a camera with another view and resolution would give the output directly.

        Args:
            space: The space before the filter.
        """
        return False

    def _require_kind(self, kind: str, space: Space) -> None:
        if space.kind != kind:
            raise self.error("", f"it filters {kind}s, but gets the {space.kind} [{space}]. Move or remove it.")


class ObservationCropFilter(ObservationFilter):
    """Keeps a part of an image. `ObservationCropFilter((115, 0, 0), (510, -1, -1))` keeps rows 115 to 509.

    Args:
        crop_low: The first (row, column, channel) that is kept.
        crop_high: The (row, column, channel) at which the part ends, which is not included. -1 means the end.
    """

    crop_low: tuple[Count, Count, Count]
    crop_high: tuple[int, int, int]

    def _ends(self, space: Space) -> list[int]:
        """Return `crop_high`, with the image's size in the place of each -1."""
        return [size if high == -1 else int(high) for high, size in zip(self.crop_high, space.shape, strict=True)]

    def output_space(self, space: Space) -> Space:
        self._require_kind("image", space)
        lows = [int(low) for low in self.crop_low]
        ends = self._ends(space)
        if not all(low < end <= size for low, end, size in zip(lows, ends, space.shape, strict=True)):
            raise self.error(
                "crop_high",
                f"the crop from {lows} to {ends} does not fit an image of {space}. "
                "Keep low < high <= size on each axis, or change the camera's size.",
            )
        view = space.view
        if view:
            height, width, _ = space.shape
            view = view.part(top=lows[0] / height, bottom=ends[0] / height, left=lows[1] / width, right=ends[1] / width)
        shape = tuple(end - low for low, end in zip(lows, ends, strict=True))
        return dataclasses.replace(space, shape=shape, view=view)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        top, left, first_channel = self.crop_low
        bottom, right, end_channel = self._ends(space)
        return batch[:, top:bottom, left:right, first_channel:end_channel]

    def only_reframes(self, space: Space) -> bool:
        return self.output_space(space).shape[2] == space.shape[2]


class ImageObservationSpace(Declared):
    """The size that `ObservationRescaleToSizeFilter` gives an image.

    Args:
        shape: (height, width, channels), the first two in pixels. The channels must be those of the image.
        high: The highest value of a pixel. It must be 255, since rescaling leaves values as they are.
    """

    shape: tuple[Pixels, Pixels, PositiveCount]
    high: float = 255

    def check(self) -> None:
        if self.high != 255:
            raise self.error("high", "rescaling leaves values as they are. Use 255, and ObservationToUInt8Filter.")


class ObservationRescaleToSizeFilter(ObservationFilter):
    """Resizes an image by area averaging. A segmentation image takes the nearest label instead.

    Args:
        output_observation_space: The new size, such as `ImageObservationSpace((88, 200, 3))`.
    """

    output_observation_space: ImageObservationSpace

    def output_space(self, space: Space) -> Space:
        self._require_kind("image", space)
        shape = tuple(map(int, self.output_observation_space.shape))
        if shape[2] != space.shape[2]:
            raise self.output_observation_space.error(
                "shape", f"rescaling keeps the channels of {space}. End the shape with {space.shape[2]}."
            )
        return dataclasses.replace(space, shape=shape)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        height, width, _ = self.output_observation_space.shape
        return resize(batch, height, width, space)

    def apply_traceably(self, batch: np.ndarray, space: Space) -> np.ndarray:
        old_height, old_width, _ = space.shape
        height, width, _ = self.output_observation_space.shape
        grows = height > old_height or width > old_width
        row_matrix = _resizing_matrix(old_height, height, grows, space)
        column_matrix = _resizing_matrix(old_width, width, grows, space)
        channels_first = batch.transpose(0, 3, 1, 2)
        # The first product has the whole picture to go through, once for each row or column that it leaves.
        if height < width:
            resized = (row_matrix @ channels_first) @ column_matrix.T
        else:
            resized = row_matrix @ (channels_first @ column_matrix.T)
        return _in_type_of(space, resized.transpose(0, 2, 3, 1))

    def only_reframes(self, space: Space) -> bool:
        # A camera with more pixels would show detail that an enlarged picture lacks.
        height, width, _ = self.output_space(space).shape
        return height <= space.shape[0] and width <= space.shape[1]


def _resizing_matrix(old_size: int, new_size: int, picture_grows: bool, space: Space) -> np.ndarray:
    """Return (new_size, old_size): what `resize` does along one axis. It is linear, so unit vectors reveal it."""
    unit_columns = np.eye(old_size, dtype=np.float32)[:, :, None, None]
    # If a picture grows along either axis, OpenCV interpolates along both. So these must grow too.
    width = 2 if picture_grows else 1
    return resize(unit_columns, new_size, width, space)[:, :, 0, 0].T


def _in_type_of(space: Space, values: np.ndarray) -> np.ndarray:
    """Return the values in the space's dtype. Bytes are rounded, where a cast alone would round them down."""
    if space.dtype == "uint8":
        values = np.rint(values)
    return values.astype(space.dtype)


class ObservationToUInt8Filter(ObservationFilter):
    """Maps an image's values linearly to uint8, rounding them and clipping what lies outside.

    Args:
        input_low: The value that becomes 0, in the image's own units.
        input_high: The value that becomes 255.
    """

    input_low: float
    input_high: float

    def check(self) -> None:
        if self.input_low >= self.input_high:
            raise self.error("input_high", f"it must be above input_low ({self.input_low}).")

    def output_space(self, space: Space) -> Space:
        self._require_kind("image", space)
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
        return _in_type_of(space, grey)


class ObservationMoveAxisFilter(ObservationFilter):
    """Moves an axis of an image. `ObservationMoveAxisFilter(0, -1)` turns channels first into channels last.

    Args:
        axis_origin: The axis that is moved, counted from 0, or from -1 at the end.
        axis_target: Where it goes.
    """

    axis_origin: _Axis
    axis_target: _Axis

    def _order(self) -> list[int]:
        """Return the image's axes in their new order."""
        order = [0, 1, 2]
        moved_axis = order.pop(self.axis_origin)
        order.insert(self.axis_target % 3, moved_axis)
        return order

    def output_space(self, space: Space) -> Space:
        self._require_kind("image", space)
        return dataclasses.replace(space, shape=tuple(space.shape[axis] for axis in self._order()), view=None)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        return batch.transpose(0, *(axis + 1 for axis in self._order()))


class _ReductionMethod(enum.StrEnum):
    Keep = "keep"
    Discard = "discard"


class ObservationReductionBySubPartsNameFilter(ObservationFilter):
    """Keeps or drops the named elements of a vector. What remains stays in the vector's order.

    Args:
        part_names: The names of the elements, such as ["forward_speed"].
        reduction_method: "keep" or "discard", which are also this class's `ReductionMethod.Keep` and `.Discard`.
    """

    ReductionMethod: ClassVar[type[_ReductionMethod]] = _ReductionMethod

    part_names: Sequence[str]
    reduction_method: str = _ReductionMethod.Keep

    def check(self) -> None:
        if self.reduction_method not in list(_ReductionMethod):
            raise self.error("reduction_method", unknown_name("method", self.reduction_method, _ReductionMethod))

    def _kept_columns(self, space: Space) -> list[int]:
        if self.reduction_method == _ReductionMethod.Keep:
            return [index for index, name in enumerate(space.names) if name in self.part_names]
        return [index for index, name in enumerate(space.names) if name not in self.part_names]

    def output_space(self, space: Space) -> Space:
        self._require_kind("vector", space)
        for name in self.part_names:
            if name not in space.names:
                raise self.error("part_names", unknown_name("part", name, space.names))
        kept_columns = self._kept_columns(space)
        if not kept_columns:
            raise self.error("part_names", f"nothing of [{space}] remains. Remove its embedder and this filter.")
        return space.select(kept_columns)

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        return batch[:, self._kept_columns(space)]


class ObservationPoseFilter(ObservationFilter):
    """Filters a vector that holds a body's pose in the plane, such as that of PushT's block.

    The angle is taken out. Its sine and cosine are appended, and then each of `points` as it lies from the body.

    Args:
        pose: The columns of the body's x and y, and of its angle in radians, which turns from x towards y.
        points: The columns of x and y of each further point.
    """

    pose: Sequence[Count]
    points: Sequence[Sequence[Count]] = ()

    def output_space(self, space: Space) -> Space:
        self._require_kind("vector", space)
        self._require_columns("pose", self.pose, 3, space)
        for point in self.points:
            self._require_columns("points", point, 2, space)
        # The angle becomes two numbers, and each point adds two.
        size = space.shape[0] + 1 + 2 * len(self.points)
        return Space("vector", (size,), "float32")

    def _require_columns(self, field: str, columns: Sequence[int], count: int, space: Space) -> None:
        if len(space.shape) != 1 or len(columns) != count or max(columns) >= space.shape[0]:
            raise self.error(field, f"{list(columns)} are not {count} columns of [{space}]. Count them from 0.")

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        x, y, angle = (batch[:, [column]] for column in self.pose)
        sine = np.sin(angle)
        cosine = np.cos(angle)
        angle_column = self.pose[2]
        other_columns = [column for column in range(space.shape[0]) if column != angle_column]
        parts = [batch[:, other_columns], sine, cosine]
        for x_column, y_column in self.points:
            offset_x = batch[:, [x_column]] - x
            offset_y = batch[:, [y_column]] - y
            along_body = cosine * offset_x + sine * offset_y
            across_body = cosine * offset_y - sine * offset_x
            parts += [along_body, across_body]
        return np.concatenate(parts, axis=1).astype(np.float32)


class ObservationReachFilter(ObservationFilter):
    """Turns a point that is out of reach into zeros. It is made for the target point.

    A far target point says little of the way, and how far it can be depends on the protocol: 50 m in Bench2Drive, and
    200 m in Leaderboard 2.x. A network that sees only the near ones drives alike under both.

    Args:
        reach_m: The greatest length of a vector that is kept.
    """

    reach_m: Positive

    def output_space(self, space: Space) -> Space:
        self._require_kind("vector", space)
        return space

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        squared_m2 = np.sum(batch * batch, axis=1, keepdims=True)
        return np.where(squared_m2 <= self.reach_m**2, batch, 0)


class ObservationStackingFilter(ObservationFilter):
    """Joins the latest frames of an image or a vector on the last axis, oldest first. It ends a chain.

    Before an episode's start, its first frame is repeated.

    Args:
        stack_size: How many frames are joined, including the present one.
        stride: How many steps apart they are.
    """

    stack_size: Few
    _: dataclasses.KW_ONLY
    stride: Few = 1

    @property
    def lags(self) -> tuple[int, ...]:
        """How many steps ago each frame of a stack was seen, oldest first."""
        oldest = (self.stack_size - 1) * self.stride
        return tuple(range(oldest, -1, -self.stride))

    def output_space(self, space: Space) -> Space:
        if space.kind != "image" and len(space.shape) != 1:
            raise self.error("", f"it stacks images and vectors, but gets the {space.kind} [{space}]. Remove it.")
        if space.kind == "image":
            return dataclasses.replace(space, shape=(*space.shape[:2], space.shape[2] * self.stack_size))
        names = []
        for lag in self.lags:
            names += [f"{name}[-{lag}]" if lag else name for name in space.names]
        repeated_columns = list(range(space.shape[0])) * self.stack_size
        return dataclasses.replace(space.select(repeated_columns), names=tuple(names))

    def apply(self, batch: np.ndarray, space: Space) -> np.ndarray:
        """Return `batch` as it is, whatever its `space`: whoever has the earlier frames joins them."""
        return batch

    def apply_traceably(self, batch: np.ndarray, space: Space) -> np.ndarray:
        # An export is given all the frames of each stack, as consecutive rows, so here they are joined.
        stacks = batch.reshape(-1, self.stack_size, *space.shape)
        return np.concatenate([stacks[:, index] for index in range(self.stack_size)], axis=-1)
