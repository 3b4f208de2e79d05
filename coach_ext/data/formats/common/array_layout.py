"""Works out how one file of plain arrays is to be read, and what only the user can tell about it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.text_tables import plain_name
from coach_ext.data.formats.common import array_axes, array_roles, episode_marks
from coach_ext.data.formats.common.array_axes import EPISODES, FRAMES, STEPS, Array
from coach_ext.data.formats.common.array_roles import LENGTHS, MARK_ROLES, VALID, Doubt
from coach_ext.data.formats.common.recording import MOST_FILE_FRAMES, UnusableError, reading_library
from coach_ext.data.formats.common.shared_fields import names_of
from coach_ext.data.input_names import is_outcome_name
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, field_name, flattened

#: The array of observations, or a member of such a group.
_OBSERVATION_NAME = re.compile(r"(expert_)?(observations?|obs)(/|$)", re.IGNORECASE)
_DRIVING_INPUTS = (driving.CAMERA, *driving.SIDE_CAMERAS, driving.MEASUREMENTS, driving.COMMAND)


@dataclass
class Layout:
    """Which of a file's arrays are used, and for what. If there are `doubts`, it holds their likeliest answers."""

    #: The role of each array that is no observation and no label, by its name.
    roles: dict[str, str]
    doubts: list[Doubt] = field(default_factory=list)
    observations: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    first_axis: str = FRAMES
    #: The flat marks by name, in which the steps of one episode or environment follow one another.
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    #: The first of those steps in each episode, and then their number.
    starts: list[int] = field(default_factory=list)

    def named(self, role: str) -> list[str]:
        """Return the arrays with a role. One called `dones` comes last, as it may flag time limits too."""
        names = [name for name, own_role in self.roles.items() if own_role == role]
        return sorted(names, key=includes_time_limits)

    @property
    def sources(self) -> dict[str, str]:
        """The name of each field's array. The observations come first."""
        sources: dict[str, str] = flattened({_observation_key(name): name for name in self.observations})
        for role in (ACTION, REWARD, TERMINATED):
            if self.named(role):
                sources[role] = self.named(role)[0]
        return sources | {name: name for name in self.labels}


def includes_time_limits(name: str) -> bool:
    """Say whether an array of terminations has Gym's old name, under which a time limit ends an episode too."""
    return "done" in plain_name(name)


def _observation_key(name: str) -> str:
    """Return an array's name without the group of observations that it may be in."""
    if not _OBSERVATION_NAME.match(name):
        return field_name(name)
    return field_name(name.partition("/")[2]) or OBSERVATION


def _named_observations(arrays: Mapping[str, Array], named: Sequence[str]) -> list[str]:
    """Return the arrays that --columns names, each by its own name, by its group's or by its field's."""
    observations = []
    for wanted in named:
        matches = [name for name in arrays if name == wanted or name.startswith(f"{wanted}/")]
        matches = matches or [name for name in arrays if _observation_key(name) == wanted]
        if not matches:
            raise UnusableError(f"it has no array {wanted}, which --columns names, but only {', '.join(arrays)}")
        observations += matches
    return observations


def _certain_observations(candidates: Sequence[str]) -> list[str]:
    """Return the observations among arrays of which none has the usual name, or none if they are in doubt."""
    others = [name for name in candidates if name not in _DRIVING_INPUTS and name not in driving.LABELS]
    if driving.CAMERA in candidates and all(map(is_outcome_name, others)):
        return [name for name in candidates if name in _DRIVING_INPUTS]
    only = array_roles.certain_input(candidates)
    return [only] if only else []


def _choose_observations(
    layout: Layout, arrays: Mapping[str, Array], named: Sequence[str], is_in_all_files: Callable[[str], bool]
) -> None:
    """Fill in the layout's observations and labels."""
    frames = len(arrays[layout.named(ACTION)[0]])
    free = [name for name in arrays if name not in layout.roles and not array_roles.usual_role(name)]
    # An observation may have a row after each episode's last action.
    candidates = [name for name in free if frames <= len(arrays[name]) <= 2 * frames]
    layout.observations = (
        _named_observations(arrays, named)
        or [name for name in free if _OBSERVATION_NAME.match(name)]
        or _certain_observations(candidates)
    )
    if not layout.observations:
        proposable = [name for name in candidates if is_in_all_files(name)] or candidates
        doubt = array_roles.inputs_doubt(candidates, proposable)
        layout.doubts.append(doubt)
        layout.observations = doubt.answer.split("+")
    if driving.CAMERA in layout.observations:
        layout.labels = [name for name in candidates if name in driving.LABELS and name not in layout.observations]


def _choose_first_axis(layout: Layout, arrays: Mapping[str, Array], named: str | None) -> None:
    actions = arrays[layout.named(ACTION)[0]]
    observations = [arrays[name] for name in layout.observations]
    by_role = [(role, arrays[name]) for name, role in layout.roles.items()]
    found = named or array_axes.first_axis(actions, observations, by_role)
    if isinstance(found, Doubt):
        layout.doubts.append(found)
        found = found.answer
    layout.first_axis = found
    if found != FRAMES and any(len(array.shape) < 2 for array in (actions, *observations)):
        raise UnusableError(f"its first axis cannot count {found}, as its actions or observations have no second")


def _flat_mark(array: Array, layout: Layout, step_axes: tuple[int, ...]) -> np.ndarray | None:
    """Return an array as a flat mark, or None if it has not the shape of one. `step_axes` are the actions' first."""
    if math.prod(array.shape[len(step_axes) :]) != 1:
        return None
    if layout.first_axis != FRAMES and array.shape[:2] != step_axes:
        return None
    with reading_library():
        values = array[:]
    return (values.swapaxes(0, 1) if layout.first_axis == STEPS else values).ravel()


def _is_padding_mask(values: np.ndarray, steps: int) -> bool:
    """Say whether each row of so many steps is true from its start, and then false to its end."""
    rows = values.reshape(-1, steps).astype(float)
    is_mask = np.isin(rows, (0, 1)).all() and rows[:, 0].all() and (np.diff(rows) <= 0).all()
    return bool(is_mask and not rows.all())


def _find_episodes(layout: Layout, arrays: Mapping[str, Array], columns: Mapping[str, str]) -> None:
    """Fill in the layout's marks and starts, and add a doubt if an unknown array looks like a further mark."""
    step_axes = arrays[layout.named(ACTION)[0]].shape[: 1 if layout.first_axis == FRAMES else 2]
    frames = math.prod(step_axes)
    row_steps = step_axes[0] if layout.first_axis == STEPS else step_axes[-1]
    roles = dict(layout.roles)
    for name, role in layout.roles.items():
        values = _flat_mark(arrays[name], layout, step_axes) if role in MARK_ROLES else None
        if role == LENGTHS and layout.first_axis == EPISODES and arrays[name].shape == step_axes[:1]:
            with reading_library():
                values = (np.arange(row_steps) < arrays[name][:][:, None]).ravel()
            roles[name] = VALID
        if values is not None:
            layout.marks[name] = values
    layout.roles = roles
    starts = episode_marks.episode_starts(layout.marks, roles, frames)
    has_marked_episodes = len(starts) > 2
    starts.update(range(0, frames, row_steps))
    layout.starts = sorted(starts)
    if any(role in columns for role in MARK_ROLES):
        return

    unknown = {}
    for name, array in arrays.items():
        is_used = name in roles or name in layout.observations or name in layout.labels
        is_explained = has_marked_episodes and is_outcome_name(name)
        values = None if is_used or is_explained else _flat_mark(array, layout, step_axes)
        if values is not None:
            unknown[name] = values
    suspects = episode_marks.suspected_marks(unknown, starts, frames)
    if layout.first_axis == EPISODES and not has_marked_episodes:
        suspects |= {name: VALID for name, values in unknown.items() if _is_padding_mask(values, row_steps)}
    if suspects:
        known = {name: roles[name] for name in layout.marks}
        layout.doubts.append(episode_marks.marks_doubt(suspects, known))


def layout_of(
    path: Path, arrays: Mapping[str, Array], columns: Mapping[str, str], is_in_all_files: Callable[[str], bool]
) -> Layout:
    """Return how a file's arrays are to be read. Raise FlagNeededError if anything about that is in doubt.

    `is_in_all_files` says whether the recording's other files have an array too, so that it may be proposed.
    """
    layout = Layout(array_roles.roles_of(arrays, columns))
    if not layout.named(ACTION):
        layout.doubts.append(array_roles.action_doubt(path, arrays))
        layout.roles[layout.doubts[0].answer] = ACTION
    actions = layout.named(ACTION)
    if len(actions) > 1:
        layout.doubts.append(Doubt(f"Any of {', '.join(actions)} could be the action to learn.", ACTION, actions[0]))
    frames = len(arrays[actions[0]])
    if not 0 < frames <= MOST_FILE_FRAMES:
        raise UnusableError(f"it has {frames:,} frames, and may have 1 to {MOST_FILE_FRAMES:,}")

    _choose_observations(layout, arrays, names_of(columns, OBSERVATION), is_in_all_files)
    _choose_first_axis(layout, arrays, array_axes.named_first_axis(columns))
    _find_episodes(layout, arrays, columns)
    if layout.doubts:
        raise array_roles.question_about(path, layout.doubts, columns)
    return layout
