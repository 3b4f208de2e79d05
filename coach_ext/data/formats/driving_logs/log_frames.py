"""Turns the rows of driving logs into a recording's frames."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, camera_recording, unusable
from coach_ext.data.formats.common.picture_paths import find_pictures
from coach_ext.data.formats.common.questions import Questions
from coach_ext.data.formats.common.recording import Options, Recording, left_out_note
from coach_ext.data.formats.common.time_stamps import split_at_jumps
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.driving_logs import log_values, udacity
from coach_ext.data.formats.driving_logs.log_cameras import with_cameras_joined
from coach_ext.data.formats.driving_logs.log_roles import PICTURE_ROLES, find_roles
from coach_ext.data.formats.driving_logs.log_table import Log

OPTIONS = {"speed_unit", "columns", "steering_centre", "full_lock", "full_pedal"}
_CAMERAS = dict(zip(PICTURE_ROLES, (driving.CAMERA, *driving.SIDE_CAMERAS), strict=True))
_FOUR_COMMANDS = range(len(driving.COMMAND_NAMES))
_CONTROLS = driving.ACTION_SPACE.names
#: By role and then by line, a log's controls, speeds and commands in our units.
_Values = dict[str, Mapping[int, float]]


def _frame(line: int, pictures: dict[str, Path], values: _Values, pose: list[float] | None) -> LogRow:
    own = {role: by_line[line] for role, by_line in values.items()}
    action = [own[role] for role in _CONTROLS if role in own]
    return LogRow(pictures, action, own.get("speed", 0.0), int(own.get("command", driving.FOLLOW)), pose)


def _rows(tree: Tree, log: Log, values: _Values, poses: dict[int, list[float]]) -> tuple[list[Row], float | None]:
    """Return a log's rows, and its frames a second if they are known."""
    cameras = {name: log.cells(role) for role, name in _CAMERAS.items()}
    files = find_pictures(tree, log.path, (cell for cells in cameras.values() for cell in cells.values()))
    episode_names = log.cells("episode")
    ends_episode = log_values.numbers(log, "episode_end")
    part = 1
    rows = []
    lines = sorted({*log.rows, *log.flaws})
    for line in lines:
        pictures = {name: files[cells[line]] for name, cells in cameras.items() if cells.get(line) in files}
        lacking = [role for role in values if line not in values[role]]
        if driving.CAMERA not in pictures:
            frame = unusable(log.flaws.get(line, "it names no picture"))
        elif lacking:
            frame = unusable(f"its {lacking[0]} is missing or unknown ({log.cells(lacking[0])[line][:20]!r})")
        else:
            frame = functools.partial(_frame, line, pictures, values, poses.get(line))
        names = [tree.name_of(log.path), episode_names.get(line), f"part {part}" if ends_episode else None]
        place = "" if log.files else f"line {line}"
        rows.append(Row(log.files.get(line, log.path), place, frame, episode=", ".join(filter(None, names))))
        part += bool(ends_episode.get(line))
    stamps = log_values.stamps(log)
    return split_at_jumps(rows, [stamps.get(line) for line in lines])


def _notes(logs: list[Log], roles: set[str], value_notes: list[str]) -> list[str]:
    """Return what was assumed and left out, given the `roles` that are stored."""
    first = logs[0]
    layout = ", ".join(f"{role} is {first.name_of(column)}" for role, column in first.roles.items() if role in roles)
    notes = ["the layout is Udacity's" if first.is_udacity else layout, *value_notes]
    if "command" not in roles:
        notes.append("every command is follow")
    left_out = []
    for log in logs:
        used = {column for role, column in log.roles.items() if role in roles}
        filled = {column for row in log.rows.values() for column, cell in enumerate(row) if cell}
        left_out += [log.name_of(column) for column in sorted(filled - used)]
    return [*dict.fromkeys(filter(None, notes)), *left_out_note(left_out, "columns")]


def recording_of(tree: Tree, logs: list[Log], options: Options) -> Recording:
    """Return the frames of logs whose columns have no roles yet, with the values that all of the logs have."""
    questions = Questions(options)
    logs = [replace(log, roles=find_roles(log, options.columns or {}, questions)) for log in logs]
    logs = [with_cameras_joined(log, options, questions) for log in logs]
    roles = set.intersection(*(set(log.roles) for log in logs)).union(PICTURE_ROLES)
    if options.speed_unit and "speed" not in roles:
        raise InputError(f"{logs[0].path} has no speed, so --speed-unit has no use. Name its column with --columns.")
    values: list[_Values] = [dict(controls) for controls in log_values.controls(logs, roles, options, questions)]
    value_notes = []
    for log, own in zip(logs, values, strict=True):
        if "speed" in roles:
            own["speed"], speed_note = log_values.speeds(log, options, questions)
            value_notes.append(speed_note)
        if "command" in roles:
            own["command"] = log_values.commands(log, options, questions)
    questions.raise_if_any()

    poses, pose_notes = zip(*(log_values.poses(log, options) for log in logs), strict=True)
    if not all(poses):
        roles -= {"x", "y", "yaw"}
    lows = driving.ACTION_SPACE.low if "brake" in roles else (-1.0, -1.0, 0.0)
    actions = replace(driving.ACTION_SPACE, low=lows).select([i for i, name in enumerate(_CONTROLS) if name in roles])
    fields = LogFields(actions, "speed" in roles, _notes(logs, roles, [*value_notes, *pose_notes]), has_pose=all(poses))
    if any(command not in _FOUR_COMMANDS for own in values for command in own.get("command", {}).values()):
        fields = replace(fields, commands=driving.ALL_COMMANDS_SPACE)
    rows, rates = zip(*(_rows(tree, *of_log) for of_log in zip(logs, values, poses, strict=True)), strict=True)
    recording = camera_recording(tree, [row for of_log in rows for row in of_log], fields)
    recording = replace(recording, vehicle=Vehicle(fps=rates[0]))
    return udacity.with_simulators_car(recording, logs[0].cells("image").values()) if logs[0].is_udacity else recording
