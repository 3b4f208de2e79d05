"""Checks an episode that a user gives as arrays, and finds the space of each of its fields."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import ACTION, CAMERA, COMMAND, COMMAND_NAMES, MEASUREMENTS
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Batch, Space
from coach_ext.data import transitions
from coach_ext.data.cameras import declared_space
from coach_ext.data.transitions import OBSERVATION, OUTCOME_FIELDS

DRIVING_SPACES = {
    MEASUREMENTS: driving.MEASUREMENT_SPACE,
    COMMAND: driving.COMMAND_SPACE,
    ACTION: driving.ACTION_SPACE,
    **driving.LABELS,
}
_COLOUR_CAMERAS = (CAMERA, *driving.SIDE_CAMERAS)


def checked_episode(
    episode: Mapping[str, Any], cameras: Mapping[str, Camera | None], earlier: Mapping[str, Space]
) -> tuple[Batch, dict[str, Space], list[str]]:
    """The arrays as they are stored, their spaces, and the names of the labels. `earlier` are the dataset's fields."""
    if not isinstance(episode, Mapping):
        raise InputError(f"it is a {type(episode).__name__}. Give a dict with an array for each field.")
    given, seen = dict(episode), {}
    if isinstance(given.get(OBSERVATION), Mapping):
        seen = transitions.flattened(given.pop(OBSERVATION))
    if twice := seen.keys() & given.keys():
        raise InputError(f"it has {min(twice)} both in {OBSERVATION} and beside it. Rename one.")
    given = seen | given
    is_drive = bool(cameras) or CAMERA in given
    for name in (name for name in (*cameras, ACTION) if name not in given):
        raise InputError(f"it has no {name}, only {', '.join(map(str, given)) or 'nothing'}. Add that array.")
    arrays = {str(name): _array(name, values, is_drive) for name, values in given.items()}
    if len(lengths := {len(values) for values in arrays.values()}) > 1 or not min(lengths):
        found = ", ".join(f"{name} {len(values)}" for name, values in arrays.items())
        raise InputError(f"its fields have these lengths: {found}. Give each one row per frame, and at least one.")
    if is_drive:
        arrays.setdefault(COMMAND, np.full(min(lengths), driving.FOLLOW))
        inputs = [*cameras, *_COLOUR_CAMERAS, MEASUREMENTS, COMMAND]
    else:
        inputs = list(seen or ([OBSERVATION] if OBSERVATION in arrays else arrays.keys() - {ACTION, *OUTCOME_FIELDS}))
    if not inputs:
        raise InputError(f"it has nothing that a policy could see. Add {OBSERVATION}, or {CAMERA} for a drive.")
    if earlier and arrays.keys() != earlier.keys():
        raise InputError(
            f"it has {', '.join(arrays)}, and the episodes before it have {', '.join(earlier)}. Give all the same."
        )
    fields = {}
    for name, values in arrays.items():
        if name in cameras or (is_drive and name in _COLOUR_CAMERAS):
            space = _camera_space(name, values, cameras)
        elif known := (DRIVING_SPACES if is_drive else OUTCOME_FIELDS).get(name):
            space = known
        else:
            space = _own_space(name, values, earlier.get(name))
        if space.shape != (before := earlier.get(name, space)).shape:
            raise InputError(f"{name} has rows of {space.shape}, and of {before.shape} before. Keep one shape.")
        fields[name], arrays[name] = space, _stored(name, values, space)
    return arrays, fields, sorted(arrays.keys() - {*inputs, ACTION, *OUTCOME_FIELDS})


def _array(name: object, values: Any, is_drive: bool) -> np.ndarray:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,160}", name):
        raise InputError(f"{name!r} cannot name a field. Use letters, digits and underscores.")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is no array ({str(error)[:200]}). Give rows of one shape.") from None
    if not array.ndim:
        raise InputError(f"{name} is one {type(values).__name__}. Give an array or a list, with one row per frame.")
    if is_drive and name == COMMAND and array.dtype.kind in "UO":
        codes = {key: index for index, command in enumerate(COMMAND_NAMES) for key in (command, str(index))}
        words = [str(word).strip().lower() for word in array.flat]
        for word in (word for word in words if word not in codes):
            raise InputError(f"{name} is {word!r} in frame {words.index(word)}. Use {', '.join(COMMAND_NAMES)}.")
        return np.array([codes[word] for word in words], int).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of the type {array.dtype}, and a dataset holds numbers. Encode them.")
    return array


def _camera_space(name: str, values: np.ndarray, cameras: Mapping[str, Camera | None]) -> Space:
    if values.ndim not in (3, 4) or not all(values.shape):
        raise InputError(f"{name} has the shape {values.shape}. Give pictures as (frames, height, width, channels).")
    if values.ndim == 4 and values.shape[3] not in (1, 3):
        raise InputError(f"{name} has the shape {values.shape}. Give RGB pictures as (frames, height, width, 3).")
    height, width = values.shape[1:3]
    if name in cameras:
        space = declared_space(name, cameras[name], height, width)
    else:
        space = driving.foreign_camera_space(height, width)
    if space.is_colour_image and values.dtype.kind not in "iu":
        raise InputError(
            f"{name} is {values.dtype}, whose scale is not known. Give pictures as uint8, from 0 to 255: "
            "for values from 0 to 1, (pictures * 255).round().astype('uint8')."
        )
    return space


def _own_space(name: str, values: np.ndarray, earlier: Space | None) -> Space:
    """The first episode settles the type. The choices of an action are as many as have been seen."""
    shape, is_whole = values.shape[1:], values.dtype.kind != "f"
    if name == ACTION and not shape and (earlier.kind == "category" if earlier else is_whole):
        most = int(np.nan_to_num(values.max()).clip(0, transitions.MOST_CATEGORIES - 1))
        return transitions.category(max(most + 1, len(earlier.names) if earlier else 0))
    if name == ACTION:
        return earlier if earlier and earlier.shape == shape else Space("vector", shape or (1,), "float32")
    if earlier and earlier.shape in (shape, (*shape, 1)):
        return earlier
    return transitions.array_space(shape, values.dtype if is_whole else np.dtype("float32"))


def _stored(name: str, values: np.ndarray, space: Space) -> np.ndarray:
    if space.shape not in (values.shape[1:], (*values.shape[1:], 1)) and values.shape[1:] != (*space.shape, 1):
        wanted = (len(values), *space.shape)
        raise InputError(f"{name} has the shape {values.shape}. Give it as {wanted}, with [{space}] in each row.")
    if not 0 < space.size_bytes <= LARGEST_FRAME_BYTES:
        raise InputError(f"{name} has rows of {space.shape}. Give from 1 byte to 256 MB per frame, or leave it out.")
    values = values.reshape(len(values), *space.shape)
    with np.errstate(all="ignore"):
        stored = values.astype(space.dtype, copy=False)

    def require(fits: np.ndarray, remedy: str) -> None:
        if not fits.all():
            place = np.unravel_index(fits.argmin(), fits.shape)
            part = f"'s {space.names[place[1]]}" if len(place) == 2 and space.names else ""
            raise InputError(f"{name}{part} is {values[place]} in frame {place[0]}. {remedy}.")

    if values.dtype.kind == "f":
        require(np.isfinite(values if space.is_discrete else stored), "Give finite numbers, or leave the frame out")
    if space.kind == "category":
        choices = "0 upwards" if name == ACTION else f"0 to {len(space.names) - 1}, for {space}"
        require((values >= 0) & (values < len(space.names)) & (stored == values), f"Use whole numbers from {choices}")
    elif space.is_discrete and stored is not values:
        require(stored == values, f"It is stored as {space.dtype}, so give values of that type in every episode")
    if space.low:
        bounds = ", ".join(map("{} from {:g} to {:g}".format, space.names, space.low, space.high))
        require(
            (stored >= np.array(space.low) - driving.CONTROL_SLACK)
            & (stored <= np.array(space.high) + driving.CONTROL_SLACK),
            f"Keep {bounds}",
        )
    return stored
