"""Checks an episode that a user gives as arrays, and finds the space of each of its fields."""

import itertools
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import ACTION, CAMERA, COMMAND, COMMAND_NAMES, MEASUREMENTS
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Batch, Space
from coach_ext.data import transitions
from coach_ext.data.cameras import declared_space
from coach_ext.data.input_names import is_input_name, is_outcome_name
from coach_ext.data.transitions import OBSERVATION, OUTCOME_FIELDS

DRIVING_SPACES = {
    MEASUREMENTS: driving.MEASUREMENT_SPACE,
    COMMAND: driving.COMMAND_SPACE,
    ACTION: driving.ACTION_SPACE,
    **driving.LABELS,
}
_COLOUR_CAMERAS = (CAMERA, *driving.SIDE_CAMERAS)
_FIELD_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,160}")


class CheckedEpisode(NamedTuple):
    #: In the shapes and types in which they are stored.
    arrays: Batch
    fields: dict[str, Space]
    #: The names of the fields that a head may learn from, and that no policy sees.
    labels: list[str]


def checked_episode(
    episode: Mapping[str, object], cameras: Mapping[str, Camera | None], earlier: Mapping[str, Space]
) -> CheckedEpisode:
    """Return a user's episode as it is stored, or raise InputError with a clause that says what is wrong with it.

    `cameras` are the declared ones. `earlier` has the fields of the episodes before it, and is empty for the first.
    """
    given, observation_parts = _flattened_episode(episode)
    is_drive = bool(cameras) or CAMERA in given
    for name in (*cameras, ACTION):
        if name not in given:
            raise InputError(f"it has no {name}, only {', '.join(map(str, given)) or 'nothing'}. Add that array.")
    arrays = {str(name): _as_array(name, values, is_drive) for name, values in given.items()}
    frames = _common_length(arrays)

    if is_drive:
        arrays.setdefault(COMMAND, np.full(frames, driving.FOLLOW))
        inputs = {*cameras, *_COLOUR_CAMERAS, MEASUREMENTS, COMMAND}
    else:
        inputs = _inputs_of_task(arrays, observation_parts)
    if not inputs:
        raise InputError(f"it has nothing that a policy could see. Add {OBSERVATION}, or {CAMERA} for a drive.")
    if earlier and arrays.keys() != earlier.keys():
        raise InputError(
            f"it has {', '.join(arrays)}, and the episodes before it have {', '.join(earlier)}. Give all the same."
        )

    fields = {}
    stored = {}
    for name, values in arrays.items():
        fields[name] = _field_space(name, values, cameras, earlier.get(name), is_drive)
        stored[name] = _stored(name, values, fields[name])
    labels = sorted(arrays.keys() - {*inputs, ACTION, *OUTCOME_FIELDS})
    return CheckedEpisode(stored, fields, labels)


def _flattened_episode(episode: Mapping[str, object]) -> tuple[dict[str, object], list[str]]:
    """Return the episode with a dict of observations replaced by its parts, and the names of those parts."""
    if not isinstance(episode, Mapping):
        raise InputError(f"it is a {type(episode).__name__}. Give a dict with an array for each field.")
    given = dict(episode)
    if not isinstance(given.get(OBSERVATION), Mapping):
        return given, []
    parts = transitions.flattened(given.pop(OBSERVATION))
    repeated = parts.keys() & given.keys()
    if repeated:
        raise InputError(f"it has {min(repeated)} both in {OBSERVATION} and beside it. Rename one.")
    return parts | given, list(parts)


def _common_length(arrays: Batch) -> int:
    lengths = {len(values) for values in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        listed = ", ".join(f"{name} {len(values)}" for name, values in arrays.items())
        raise InputError(f"its fields have these lengths: {listed}. Give each one row per frame, and at least one.")
    return lengths.pop()


def _inputs_of_task(arrays: Batch, observation_parts: Collection[str]) -> set[str]:
    """Return the fields that a policy sees, in an episode that is not a drive. Raise InputError if that is in doubt."""
    if observation_parts:
        return set(observation_parts)
    if OBSERVATION in arrays:
        return {OBSERVATION}
    names = [name for name in arrays if name not in (ACTION, *OUTCOME_FIELDS)]
    doubtful = _doubtful_inputs({name: arrays[name] for name in names})
    if doubtful:
        example = ", ".join(f'"{name}": ...' for name in names if name not in doubtful) or '"NAME": ...'
        raise InputError(
            f"it has no {OBSERVATION}, and {', '.join(doubtful)} may not be known before the action is chosen. "
            f'Put what a policy may see into a dict, as in "{OBSERVATION}": {{{example}}}. Other fields become labels.'
        )
    return set(names)


def _doubtful_inputs(arrays: Batch) -> list[str]:
    """Return the fields that cannot be taken for inputs without being declared so."""
    if len(arrays) == 1:
        return [name for name in arrays if is_outcome_name(name)]
    doubtful = [name for name in arrays if not is_input_name(name)]
    for name, other in itertools.permutations(arrays, 2):
        if name not in doubtful and _is_a_frame_ahead(arrays[name], arrays[other]):
            doubtful.append(name)
    return doubtful


def _is_a_frame_ahead(values: np.ndarray, others: np.ndarray) -> bool:
    """Say whether each row of `values` is the next row of `others`, which do change."""
    return np.array_equal(values[:-1], others[1:]) and not np.array_equal(others[:-1], others[1:])


def _as_array(name: object, values: object, is_drive: bool) -> np.ndarray:
    """Return a field's values as an array of numbers, with one row per frame."""
    if not isinstance(name, str) or not _FIELD_NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a field. Use letters, digits and underscores.")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is no array ({str(error)[:200]}). Give rows of one shape.") from None
    if not array.ndim:
        raise InputError(f"{name} is one {type(values).__name__}. Give an array or a list, with one row per frame.")
    if is_drive and name == COMMAND and array.dtype.kind in "UO":
        return _command_codes(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of the type {array.dtype}, and a dataset holds numbers. Encode them.")
    return array


def _command_codes(commands: np.ndarray) -> np.ndarray:
    """Return the codes of commands that are given as text, such as "left" or "1"."""
    codes = {}
    for code, command in enumerate(COMMAND_NAMES):
        codes[command] = code
        codes[str(code)] = code
    words = [str(word).strip().lower() for word in commands.flat]
    for frame, word in enumerate(words):
        if word not in codes:
            raise InputError(f"{COMMAND} is {word!r} in frame {frame}. Use {', '.join(COMMAND_NAMES)}.")
    return np.array([codes[word] for word in words], int).reshape(commands.shape)


def _field_space(
    name: str, values: np.ndarray, cameras: Mapping[str, Camera | None], earlier: Space | None, is_drive: bool
) -> Space:
    """Return a field's space, which must have the shape of its space in the `earlier` episodes."""
    standard_spaces = DRIVING_SPACES if is_drive else OUTCOME_FIELDS
    if name in cameras or (is_drive and name in _COLOUR_CAMERAS):
        space = _camera_space(name, values, cameras)
    elif name in standard_spaces:
        space = standard_spaces[name]
    elif name == ACTION:
        space = _inferred_action_space(values, earlier)
    else:
        space = _inferred_space(values, earlier)
    if earlier and space.shape != earlier.shape:
        raise InputError(f"{name} has rows of {space.shape}, and of {earlier.shape} before. Keep one shape.")
    return space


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


def _inferred_action_space(actions: np.ndarray, earlier: Space | None) -> Space:
    """Return the space of a task's actions.

    The first episode settles whether they are choices. If so, there are as many as have been seen in any episode.
    """
    shape = actions.shape[1:]
    are_choices = earlier.kind == "category" if earlier else actions.dtype.kind != "f"
    if are_choices and not shape:
        highest = int(np.nan_to_num(actions.max()).clip(0, transitions.MOST_CATEGORIES - 1))
        earlier_count = len(earlier.names) if earlier else 0
        return transitions.category(max(highest + 1, earlier_count))
    if earlier and earlier.shape == shape:
        return earlier
    return Space("vector", shape or (1,), "float32")


def _inferred_space(values: np.ndarray, earlier: Space | None) -> Space:
    """Return the space of a field of the user's own. The first episode settles its type."""
    shape = values.shape[1:]
    if earlier and earlier.shape in (shape, (*shape, 1)):
        return earlier
    dtype = np.dtype("float32") if values.dtype.kind == "f" else values.dtype
    return transitions.array_space(shape, dtype)


def _stored(name: str, values: np.ndarray, space: Space) -> np.ndarray:
    """Return the values in the shape and the type of their space. A last axis of length 1 may be added or dropped."""
    row_shape = values.shape[1:]
    wanted_shape = (len(values), *space.shape)
    if space.shape not in (row_shape, (*row_shape, 1)) and row_shape != (*space.shape, 1):
        raise InputError(f"{name} has the shape {values.shape}. Give it as {wanted_shape}, with [{space}] in each row.")
    if not 0 < space.size_bytes <= LARGEST_FRAME_BYTES:
        raise InputError(f"{name} has rows of {space.shape}. Give from 1 byte to 256 MB per frame, or leave it out.")
    values = values.reshape(wanted_shape)
    with np.errstate(all="ignore"):
        stored = values.astype(space.dtype, copy=False)
    _check_values(name, space, values, stored)
    return stored


def _check_values(name: str, space: Space, given: np.ndarray, stored: np.ndarray) -> None:
    """Raise InputError for the first value that the space cannot hold. `stored` is `given` in the space's type."""

    def require(fits: np.ndarray, remedy: str) -> None:
        if fits.all():
            return
        place = np.unravel_index(fits.argmin(), fits.shape)
        part = f"'s {space.names[place[1]]}" if len(place) == 2 and space.names else ""
        raise InputError(f"{name}{part} is {given[place]} in frame {place[0]}. {remedy}.")

    if given.dtype.kind == "f":
        require(np.isfinite(given if space.is_discrete else stored), "Give finite numbers, or leave the frame out")
    if space.kind == "category":
        choices = "0 upwards" if name == ACTION else f"0 to {len(space.names) - 1}, for {space}"
        is_choice = (given >= 0) & (given < len(space.names)) & (stored == given)
        require(is_choice, f"Use whole numbers from {choices}")
    elif space.is_discrete and stored is not given:
        require(stored == given, f"It is stored as {space.dtype}, so give values of that type in every episode")
    if space.low:
        lowest = np.array(space.low) - driving.CONTROL_SLACK
        highest = np.array(space.high) + driving.CONTROL_SLACK
        bounds = zip(space.names, space.low, space.high, strict=False)
        ranges = ", ".join(f"{part} from {low:g} to {high:g}" for part, low, high in bounds)
        require((stored >= lowest) & (stored <= highest), f"Keep {ranges}")
