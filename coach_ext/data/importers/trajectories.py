"""What the formats share that keep whole arrays per episode."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data import transitions
from coach_ext.data.importers.recording import Part, UnusableError
from coach_ext.data.writer import DatasetWriter

_CHUNK_FRAMES = 200


class Trajectory(NamedTuple):
    """An episode, or what is wrong with it. Each column has a value per frame."""

    name: str
    columns: Mapping[str, Any]
    flaw: str | None = None


def inferred_fields(trajectories: Sequence[Trajectory], source: str) -> dict[str, Space]:
    """From the first frame. Actions that are whole numbers are a category."""
    first = next((item for item in trajectories if not item.flaw), None)
    if not first:
        cause = f"{trajectories[0].name}: {trajectories[0].flaw}" if trajectories else "it is empty"
        raise InputError(f"{source} has no usable frame ({cause}). Check the recording.")
    fields = {}
    for name, column in first.columns.items():
        value = np.asarray(column[0])
        fields[name] = transitions.OUTCOME_FIELDS.get(name) or transitions.array_space(value.shape, value.dtype)
        if name == ACTION and value.dtype.kind in "iu" and not value.ndim:
            seen = [action for item in trajectories for action in item.columns.get(name, ())]
            whole = [int(action) for action in seen if isinstance(action, int | np.integer)] or [0]
            fields[name] = transitions.category(max(whole) + 1, min(min(whole), 0))
    return fields


def _chunk(name: str, values: Any, space: Space) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, OverflowError):
        raise UnusableError(f"its {name} changes shape") from None
    array = array[..., None] if space.kind == "image" and array.ndim == 3 else array
    if array.shape[1:] != space.shape or array.dtype.kind not in "biuf":
        raise UnusableError(f"its {name} is not {space}, as in the other episodes")
    with np.errstate(all="ignore"):
        stored = array.astype(space.dtype, copy=False)
    if not (np.isfinite(stored).all() if stored.dtype.kind == "f" else np.array_equal(stored, array)):
        raise UnusableError(f"its {name} has a value that is no {space.dtype} number")
    if space.kind == "category" and not (stored.min() >= 0 and stored.max() < len(space.names)):
        raise UnusableError(f"its {name} has a value outside its {len(space.names)} categories")
    return stored


def write_trajectory(trajectory: Trajectory, writer: DatasetWriter) -> None:
    if trajectory.flaw:
        raise UnusableError(trajectory.flaw)
    fields, columns = writer.manifest.fields, trajectory.columns
    lengths = {len(column) for column in columns.values()}
    if columns.keys() != fields.keys() or len(lengths) > 1 or not min(lengths):
        raise UnusableError("it is empty, or its fields differ from the others' or in length")
    writer.begin_episode(trajectory.name)
    for first in range(0, min(lengths), _CHUNK_FRAMES):
        rows = slice(first, first + _CHUNK_FRAMES)
        writer.append({name: _chunk(name, columns[name][rows], space) for name, space in fields.items()})


def parts_of(trajectories: Sequence[Trajectory]) -> list[Part]:
    return [
        Part(item.name, functools.partial(write_trajectory, item), number / len(trajectories))
        for number, item in enumerate(trajectories, 1)
    ]
