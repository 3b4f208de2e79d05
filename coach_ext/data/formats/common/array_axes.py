"""Finds out what the first axes of plain arrays count: frames, episodes and steps, or steps and environments."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.array_roles import ENDS, LENGTHS, TRUNCATED, Doubt
from coach_ext.data.formats.common.recording import reading_library
from coach_ext.data.transitions import REWARD, TERMINATED

#: The key of --columns that says what the first axis counts.
FIRST_AXIS = "first_axis"
FRAMES = "frames"
EPISODES = "episodes"
STEPS = "steps"
_MEANINGS = f"{FRAMES}, {EPISODES} for (episodes, steps, ...), or {STEPS} for (steps, environments, ...)"
#: So many rows are read to propose which axis counts steps.
_SAMPLED_ROWS = 32


class Array(Protocol):
    """An array that may be on disk, and is read only as it is sliced along its first axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def named_first_axis(columns: Mapping[str, str]) -> str | None:
    """Return what --columns says that the first axis counts, or None."""
    named = columns.get(FIRST_AXIS)
    if named not in (None, FRAMES, EPISODES, STEPS):
        raise InputError(f"--columns: {FIRST_AXIS}={named} is not known. Give {_MEANINGS}.")
    return named


def _may_be_nested(actions: Array, observations: Sequence[Array], has_flat_outcome: bool) -> bool:
    """Say whether the shapes of the actions and the observations allow that the steps take two axes."""
    steps = actions.shape[1]
    if not all(len(array.shape) > 1 and array.shape[1] in (steps, steps + 1) for array in observations):
        return False
    if len(actions.shape) > 2:
        return True
    # Beside the two axes, an observation has one more as a vector, and three more as a picture.
    return not has_flat_outcome and len(observations[0].shape) in (3, 5)


def _certain_order(actions: Array, observations: Array, by_role: Sequence[tuple[str, Array]]) -> str | None:
    """Return EPISODES or STEPS for arrays whose steps take two axes, if only one order makes sense."""
    rows, columns = actions.shape[:2]
    if rows == 1 or observations.shape[:2] == (rows, columns + 1):
        return EPISODES
    if observations.shape[:2] == (rows + 1, columns):
        return STEPS
    is_end = np.zeros((rows, columns), bool)
    for role, array in by_role:
        if role == LENGTHS and array.shape == (rows,) and rows != columns:
            return EPISODES
        if role in (TERMINATED, TRUNCATED, ENDS) and array.shape in ((rows, columns), (rows, columns, 1)):
            with reading_library():
                is_end |= array[:].reshape(rows, columns) != 0
    # In the other order, one environment would end an episode at every step.
    all_rows_end = is_end[:, -1].all()
    all_columns_end = is_end[-1].all()
    if all_rows_end == all_columns_end:
        return None
    return EPISODES if all_rows_end else STEPS


def _likely_order(observations: Array) -> str:
    """Return the likelier order, as an observation changes less in a step than between episodes or environments."""
    with reading_library():
        sample = np.nan_to_num(observations[:_SAMPLED_ROWS][:, :_SAMPLED_ROWS].astype(np.float32))
        change_along_first = np.abs(np.diff(sample, axis=0)).mean()
        change_along_second = np.abs(np.diff(sample, axis=1)).mean()
    return STEPS if 2 * change_along_first < change_along_second else EPISODES


def first_axis(actions: Array, observations: Sequence[Array], by_role: Sequence[tuple[str, Array]]) -> str | Doubt:
    """Return what the first axis counts, or the doubt about it. `by_role` has the other arrays with their roles."""
    if len(actions.shape) < 2 or actions.shape[1] <= 1:
        return FRAMES
    outcomes = [array for role, array in by_role if role in (REWARD, TERMINATED, TRUNCATED)]
    has_nested_outcome = any(array.shape[:2] == actions.shape[:2] for array in outcomes)
    has_flat_outcome = bool(outcomes) and not has_nested_outcome
    if not has_nested_outcome and not _may_be_nested(actions, observations, has_flat_outcome):
        return FRAMES

    order = None if has_flat_outcome else _certain_order(actions, observations[0], by_role)
    if order:
        return order
    question = (
        f"Its actions have the shape {actions.shape}, which does not tell what the first axis counts. "
        f"Give {FIRST_AXIS} as {_MEANINGS}."
    )
    return Doubt(question, FIRST_AXIS, FRAMES if has_flat_outcome else _likely_order(observations[0]))
