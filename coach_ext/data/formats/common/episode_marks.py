"""Reads the arrays that mark where episodes begin or end, and notices unknown arrays that look like such marks."""

import re
from collections.abc import Mapping

import numpy as np

from coach_ext.data.formats.common.array_roles import (
    CONTINUES,
    ENDS,
    EPISODE,
    LENGTHS,
    NONE,
    STARTS,
    STEP,
    VALID,
    Doubt,
)
from coach_ext.data.formats.common.recording import UnusableError

#: Flags of which more than this share follow one another tell of a lasting state, such as a closed gripper.
_MOST_ADJACENT_FLAGS = 0.25
#: Of several arrays that look like marks, those with such a name are proposed.
_LIKELY_NAME = re.compile(r"ep|traj|end|done|term|trunc|time|reset|first|last|start|step|mask", re.IGNORECASE)


def _are_flags(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _starts_by_frame(role: str, values: np.ndarray) -> np.ndarray:
    """Return the frames at which episodes start, by a mark that has one value for each frame."""
    if role in (EPISODE, VALID):
        return np.flatnonzero(values[1:] != values[:-1]) + 1
    if role == STEP:
        return np.flatnonzero(values[1:] < values[:-1]) + 1
    if role == STARTS:
        return np.flatnonzero(values)
    is_last = values == 0 if role == CONTINUES else values != 0
    return np.flatnonzero(is_last) + 1


def _starts_by_list(role: str, values: np.ndarray, frames: int) -> np.ndarray | None:
    """Return the frames at which episodes start, by a list of lengths or of frames, or None if it does not fit."""
    if not len(values) or not np.isin(values, np.arange(frames + 1)).all():
        return None
    numbers = values.astype(int)
    if role == LENGTHS:
        return np.cumsum(numbers) if numbers.sum() == frames else None
    lists_last_frames = role == ENDS and numbers.max() == frames - 1
    return numbers + 1 if lists_last_frames else numbers


def marked_starts(role: str, values: np.ndarray, frames: int) -> np.ndarray | None:
    """Return the frames at which a flat mark says that episodes start, or None if it does not fit so many frames."""
    has_row_per_frame = len(values) == frames
    if role == LENGTHS or (role in (STARTS, ENDS) and not (has_row_per_frame and _are_flags(values))):
        return _starts_by_list(role, values, frames)
    if has_row_per_frame:
        return _starts_by_frame(role, values)
    if len(values) == 1:  # It tells of the whole file.
        return np.zeros(0, int)
    return None


def episode_starts(marks: Mapping[str, np.ndarray], roles: Mapping[str, str], frames: int) -> set[int]:
    """Return each episode's first frame, and the number of frames. `marks` are flat arrays by their names.

    Raise UnusableError if a mark does not fit, unless others tell where the episodes end.
    """
    starts = {0, frames}
    misfits = []
    for name, values in marks.items():
        marked = marked_starts(roles[name], values, frames)
        if marked is None:
            misfits.append(name)
        else:
            starts.update(marked.tolist())
    if misfits and starts == {0, frames}:
        remedy = f"if it marks no episodes, give --columns {roles[misfits[0]]}={NONE}"
        raise UnusableError(f"its {misfits[0]} does not fit its {frames:,} frames; {remedy}")
    return starts


def _are_single_events(flags: np.ndarray) -> bool:
    adjacent = np.count_nonzero(flags[1:] & flags[:-1])
    return bool(flags.any() and adjacent <= _MOST_ADJACENT_FLAGS * flags.sum())


def _likely_role_of_list(values: np.ndarray, frames: int) -> str | None:
    if len(values) < 2 or (values % 1 != 0).any() or values.min() < 0:
        return None
    if values.sum() == frames and values.min() > 0:
        return LENGTHS
    if (np.diff(values) > 0).all() and values[-1] <= frames:
        return STARTS if values[0] == 0 else ENDS
    return None


def likely_role(values: np.ndarray, frames: int) -> str | None:
    """Return the role of the mark that a flat array looks like, or None. It is only ever a reason to ask."""
    values = values.astype(float)
    if not np.isfinite(values).all():
        return None
    if len(values) != frames:
        return _likely_role_of_list(values, frames)
    if _are_flags(values) and _are_single_events(values == 1):
        return STARTS if values[0] else ENDS
    if len(np.unique(values)) == 2 and _are_single_events(values == 0):
        return CONTINUES

    changes = np.diff(values)
    after_falls = values[1:][changes < 0]
    mostly_rises = changes.all() and 0 < len(after_falls) < frames / 2
    if mostly_rises and (after_falls == values.min()).all():
        return STEP
    runs = np.count_nonzero(changes) + 1
    has_one_run_per_value = 1 < runs <= frames / 2 and len(np.unique(values)) == runs
    if has_one_run_per_value and (values % 1 == 0).all():
        return EPISODE
    return None


def suspected_marks(unknown: Mapping[str, np.ndarray], starts: set[int], frames: int) -> dict[str, str]:
    """Return the likely role of each flat array that looks like a mark, and would add to the known `starts`."""
    suspects = {}
    for name, values in unknown.items():
        role = likely_role(values, frames)
        marked = marked_starts(role, values, frames) if role else None
        if role and marked is not None and not starts.issuperset(marked.tolist()):
            suspects[name] = role
    return suspects


def marks_doubt(suspects: Mapping[str, str], known: Mapping[str, str]) -> Doubt:
    """Return the doubt about arrays that look like marks. Both those and the `known` marks come with their roles."""
    likeliest = [name for name in suspects if _LIKELY_NAME.search(name)] or list(suspects)[:1]
    role = suspects[likeliest[0]]
    roles = {**known, **suspects}
    answer = "+".join(name for name in (*known, *likeliest) if roles[name] == role)
    denial = f"{EPISODE}={NONE}"
    if known:
        first_role = next(iter(known.values()))
        denial = f"{first_role}={'+'.join(name for name in known if known[name] == first_role)}"
    question = (
        f"The values of {' and of '.join(suspects)} look like marks of episodes. "
        f"If they are not, give {denial} in place of {role}={answer}."
    )
    return Doubt(question, role, answer)
