"""Checks the observations that a user's program gives to a loaded policy, and works out which spaces they are in."""

import dataclasses
import math
from collections.abc import Mapping, Sized

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core.driving_spaces import SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import SLOT, Space
from coach_ext.filters.observation import resize
from coach_ext.policy.spec import PolicySpec

_MOST_CARS = 4096
_MOST_SHOWN_NUMBERS = 16
#: Resizing rounds a picture's sides to whole pixels, which changes its proportions a little.
_PROPORTION_TOLERANCE = 0.01


def row_count(batch: Mapping[str, object]) -> int:
    """Return how many rows a batch has. Raises InputError unless all its arrays have the same number, above 0."""
    lengths = {name: len(rows) if isinstance(rows, Sized) else 0 for name, rows in batch.items()}
    count = max(lengths.values())
    if len(set(lengths.values())) > 1 or not count:
        raise InputError(f"The batch has these lengths: {lengths}. Give every array one row for each car.")
    return count


def checked_slots(given: ArrayLike, count: int) -> np.ndarray:
    """Return the slots of `count` rows as an array. Raises InputError unless each row has a valid one of its own."""
    slots = np.asarray(given)
    if slots.dtype.kind in "iu":
        valid_slots = set(slots.tolist()).intersection(range(_MOST_CARS))
        if len(valid_slots) >= count:
            return slots
    raise InputError(f"{SLOT!r} is {slots}. Give each car a number of its own, below {_MOST_CARS:,}.")


def checked_value(name: str, value: ArrayLike, space: Space) -> np.ndarray:
    """Return one row of a vector or a category as an array of its space. Raises InputError if it does not fit."""
    if space.kind == "category":
        return _checked_category(name, value, space)
    numbers = np.ravel(value).astype(space.dtype)
    is_short_table = space.truth and np.shape(value)[1:] == space.shape[1:] and len(numbers) < math.prod(space.shape)
    if is_short_table:  # A driver's `act` gets only the rows that are filled.
        numbers = np.pad(numbers, (0, math.prod(space.shape) - len(numbers)))
    if SPEED in space.names:
        numbers = numbers[: space.shape[0]]  # Coach's measurements go on with the position, which no driver sees.
    if numbers.size != math.prod(space.shape) or not np.isfinite(numbers).all():
        found = repr(value) if numbers.size <= _MOST_SHOWN_NUMBERS else f"of the shape {np.shape(value)}"
        raise InputError(f"{name!r} is {found}. Give numbers for [{space}].")
    return numbers.reshape(space.shape)


def _checked_category(name: str, value: ArrayLike, space: Space) -> np.ndarray:
    """Return the index of a category, which is given by its name or by its index."""
    if isinstance(value, str) and value in space.names:
        return np.array(space.names.index(value), space.dtype)
    index = np.ravel(value)[0]
    if index not in range(len(space.names)):
        raise InputError(f"{name!r} is {value!r}. Give one of [{space}], or its index.")
    return np.array(index, space.dtype)


def image_batch(spec: PolicySpec, name: str, rows: ArrayLike) -> np.ndarray:
    """Return pictures as an array of (batch, height, width, channels).

    Frames of the recording's own size are resized just as the conversion of the training data resized them. So are
    those of an unknown camera that are larger than the stored ones, in the same proportions.
    """
    images = np.asarray(rows)
    frame_shape = np.atleast_3d(images[0]).shape  # A grey picture may come without an axis for its channel.
    images = images.reshape(len(images), *frame_shape)
    trained_on = spec.data_spaces.get(name, spec.pipelines[name].raw)
    is_recorded_size = list(frame_shape[:2]) == spec.history.recorded_sizes.get(name)
    is_larger = frame_shape[0] > trained_on.shape[0] and _has_proportions_of(images[0], trained_on)
    is_of_unknown_camera = not trained_on.view and not trained_on.is_from_above
    is_filtered_already = frame_shape in [space.shape for space in spec.pipelines[name].stages]
    is_whole = is_recorded_size or (is_larger and is_of_unknown_camera and not is_filtered_already)
    if is_whole and _has_pixels_of(images[0], trained_on):
        return resize(images, trained_on.shape[0], trained_on.shape[1], trained_on)
    return images


def space_of_image(spec: PolicySpec, name: str, image: np.ndarray) -> Space:
    """Return the space of one picture, which says whether it is a whole frame or already cropped.

    An array does not say what it shows, so its shape must: exactly if it can, or else by its proportions.
    """
    pipeline = spec.pipelines[name]
    trained_on = spec.data_spaces.get(name, pipeline.stored)
    unstacked_stages = pipeline.stages[: pipeline.stages.index(pipeline.frame) + 1]
    known = [pipeline.raw, trained_on, pipeline.stored, *unstacked_stages]
    candidates = [space for space in known if _has_pixels_of(image, space)]
    same_size = [space for space in candidates if space.shape == image.shape]
    same_proportions = [space for space in candidates if space.view and _has_proportions_of(image, space)]
    matches = same_size or same_proportions
    if not matches or not image.size:
        raise InputError(
            f"{name!r} is {image.shape} {image.dtype}. Give a whole frame like {pipeline.raw}, "
            f"or a cropped one like {pipeline.stored}."
        )
    return dataclasses.replace(matches[0], shape=image.shape)


def _has_pixels_of(image: np.ndarray, space: Space) -> bool:
    """Say whether a picture has the channels and the type of a space."""
    return image.shape[2:] == space.shape[2:] and image.dtype == space.dtype


def _has_proportions_of(image: np.ndarray, space: Space) -> bool:
    height, width = image.shape[:2]
    return math.isclose(space.shape[0] * width, space.shape[1] * height, rel_tol=_PROPORTION_TOLERANCE)
