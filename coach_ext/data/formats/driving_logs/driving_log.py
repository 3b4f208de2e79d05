"""Reads tables with a picture's path and the controls in each row: Udacity's driving_log.csv, and any other."""

import dataclasses
from pathlib import Path

from coach_ext.core import driving_spaces as driving
from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, camera_recording, unusable
from coach_ext.data.formats.common.picture_paths import PictureFinder, is_picture_path
from coach_ext.data.formats.common.recording import (
    FlagNeededError,
    Importer,
    Options,
    Recording,
    UnusableError,
    left_out_note,
)
from coach_ext.data.formats.common.time_stamps import split_at_jumps
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.driving_logs import udacity
from coach_ext.data.formats.driving_logs.log_cameras import with_cameras_joined
from coach_ext.data.formats.driving_logs.log_columns import PICTURE_ROLES, cell_at
from coach_ext.data.formats.driving_logs.log_commands import commands_by_spelling
from coach_ext.data.formats.driving_logs.log_controls import action_space, ask_for_flags, cell_number, read_action
from coach_ext.data.formats.driving_logs.log_pose import Poses, read_poses
from coach_ext.data.formats.driving_logs.log_table import Log, read_log, separator_of, with_one_separator
from coach_ext.data.formats.driving_logs.log_times import stamps_of

#: By role, the camera's field.
_CAMERAS = dict(zip(PICTURE_ROLES, (driving.CAMERA, *driving.SIDE_CAMERAS), strict=True))


def _is_log(path: Path) -> bool:
    """Return whether a file begins as a table of pictures' paths and numbers."""
    if not path.is_file():
        return False
    beginning = with_one_separator(tables.first_lines(path))
    return separator_of(path, beginning) is not None


def _find(tree: Tree) -> list[Path]:
    """Return the logs. Raise InputError if a folder holds several."""
    logs = [path for path in tree.named(r".*\.(csv|tsv|txt)") if _is_log(path)]
    names_by_folder: dict[Path, list[str]] = {}
    for path in logs:
        names_by_folder.setdefault(path.parent, []).append(path.name)
    for folder, names in sorted(names_by_folder.items()):
        if len(names) > 1:
            raise InputError(
                f"{folder} holds several logs ({', '.join(names)}), which may list the same frames. Give one's path."
            )
    return logs


def _inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    """Return the logs, and every picture that they name, wherever it is found."""
    files = list(paths)
    for path in paths:
        log = read_log(path, options.columns or {})
        cells = _picture_cells(log)
        finder = PictureFinder(tree, log.path, cells)
        files += [finder.path(cell) for cell in cells]
    return files


def _picture_cells(log: Log) -> list[str]:
    """Return the path of every camera's picture in the flawless rows, as the log writes it."""
    columns = [index for role, index in log.role_columns.items() if role in _CAMERAS]
    cells = (row[index] for row in log.flawless_rows().values() for index in columns)
    return list(filter(is_picture_path, cells))


class _RowReader:
    """Turns the rows of one log from text into frames."""

    def __init__(self, tree: Tree, log: Log, poses: Poses, options: Options) -> None:
        self._log = log
        self._log_name = tree.name_of(log.path)
        self._poses = poses
        self._options = options
        self._speed_factor, _ = options.speed_factor(log.usual_speed_unit)
        self._finder = PictureFinder(tree, log.path, _picture_cells(log))
        self._commands: dict[str, int] = {}
        if "command" in log.role_columns:
            spellings = {line: cells[log.role_columns["command"]] for line, cells in log.flawless_rows().items()}
            self._commands = commands_by_spelling(log.path, spellings)

    def row(self, line: int, cells: list[str]) -> Row:
        """Return the row of a line. Its values are read at once, so that a wrong one stops the conversion early."""
        path = self._log.path
        place = f"line {line}"
        if line in self._log.flaws:
            return Row(path, place, unusable(self._log.flaws[line]), episode="")
        by_role = {role: cells[index] for role, index in self._log.role_columns.items()}
        try:
            frame = self._frame(line, by_role)
        except UnusableError as error:
            return Row(path, place, unusable(str(error)), episode="")
        episode = self._log_name
        if by_role.get("episode"):
            episode += f", episode {by_role['episode']}"
        return Row(path, place, lambda: frame, episode)

    def _frame(self, line: int, cells: dict[str, str]) -> LogRow:
        """Return the frame in a line's cells, which are by role. Raise UnusableError if it must be skipped."""
        if not is_picture_path(cells["image"]):
            raise UnusableError("it names no picture")
        command = driving.FOLLOW
        if "command" in cells:
            if cells["command"] not in self._commands:
                raise UnusableError(f"unknown command {cells['command'][:20]!r}")
            command = self._commands[cells["command"]]
        pictures = {}
        for role, camera in _CAMERAS.items():
            if role in cells and is_picture_path(cells[role]):
                pictures[camera] = self._finder.path(cells[role])
        action = read_action(self._log, line, cells, self._options)
        speed_mps = 0.0
        if "speed" in cells:
            speed_mps = cell_number(self._log, line, "speed", cells["speed"]) * self._speed_factor
        return LogRow(pictures, action, speed_mps, command, pose=self._poses.by_line.get(line))


def _rows_and_rate(tree: Tree, log: Log, poses: Poses, options: Options) -> tuple[list[Row], float | None]:
    """Return a log's rows, with a new episode after each jump in time, and its frames a second if they are known."""
    stamps = stamps_of(log)
    reader = _RowReader(tree, log, poses, options)
    rows = [reader.row(line, cells) for line, cells in log.rows]
    return split_at_jumps(rows, [stamps.get(line) for line, _ in log.rows])


def _joined_logs(logs: list[Log], options: Options) -> list[Log]:
    """Return the logs with their cameras joined. Raise one FlagNeededError for all the flags that they need."""
    try:
        joined = [with_cameras_joined(log, options.columns or {}) for log in logs]
    except FlagNeededError as error:
        ask_for_flags(logs, options, asked=error)
        raise
    ask_for_flags(joined, options)
    return joined


def _check_same_columns(logs: list[Log]) -> None:
    """Raise InputError unless the logs have the same roles, cameras apart, and the same unit of speed."""
    first, *others = logs
    for other in others:
        unshared_roles = other.role_columns.keys() ^ first.role_columns.keys()
        if unshared_roles - _CAMERAS.keys() or other.usual_speed_unit != first.usual_speed_unit:
            raise InputError(f"{first.path} and {other.path} have different columns. Convert them one by one.")


def _layout_note(log: Log) -> str:
    """Return the note that says which column has which role."""
    if log.is_udacity:
        return "the layout is Udacity's"
    return ", ".join(f"{role} is column {index + 1}" for role, index in log.role_columns.items())


def _pose_notes(poses_by_log: list[Poses]) -> list[str]:
    """Return the notes on how the poses were read if all logs have them, and else on why none is kept."""
    lacking = [poses for poses in poses_by_log if not poses.columns]
    relevant = lacking or poses_by_log
    notes = list(dict.fromkeys(note for poses in relevant for note in poses.notes))
    if 0 < len(lacking) < len(poses_by_log):
        notes.append("no pose is kept, as only some of the logs have one")
    return notes


def _unused_columns(log: Log, pose_columns: list[int]) -> list[str]:
    """Return the columns that have values and no use, by header or else by number."""
    filled = {index for cells in log.flawless_rows().values() for index, cell in enumerate(cells) if cell}
    unused = filled - {*log.role_columns.values(), *pose_columns}
    return [cell_at(log.header, index)[:40] or f"column {index + 1}" for index in sorted(unused)]


def _layout(logs: list[Log], poses_by_log: list[Poses], layout_note: str, options: Options) -> LogFields:
    """Return what the frames of these logs hold, with the notes on what was assumed and left out."""
    first = logs[0]
    has_speed = "speed" in first.role_columns
    has_pose = all(poses.columns for poses in poses_by_log)
    notes = [layout_note, *first.notes]
    if has_speed:
        _, speed_note = options.speed_factor(first.usual_speed_unit)
        notes.append(speed_note)
    if "command" not in first.role_columns:
        notes.append("every command is follow")
    notes += _pose_notes(poses_by_log)
    unused = []
    for log, poses in zip(logs, poses_by_log, strict=True):
        pose_columns = poses.columns if has_pose else []
        unused += _unused_columns(log, pose_columns)
    notes += left_out_note(unused, "columns")
    return LogFields(action_space(first), has_speed, notes, has_pose=has_pose)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    logs = [read_log(path, options.columns or {}) for path in paths]
    layout_note = _layout_note(logs[0])  # Before the joining, which adds columns that the file does not have.
    logs = _joined_logs(logs, options)
    _check_same_columns(logs)
    first = logs[0]
    if options.speed_unit and "speed" not in first.role_columns:
        raise InputError(f"{first.path} has no speed, so --speed-unit has no use. Name its column with --columns.")
    poses_by_log = [read_poses(log) for log in logs]
    layout = _layout(logs, poses_by_log, layout_note, options)

    rows = []
    frame_rates = []
    for log, poses in zip(logs, poses_by_log, strict=True):
        log_rows, fps = _rows_and_rate(tree, log, poses, options)
        rows += log_rows
        frame_rates.append(fps)
    recording = dataclasses.replace(camera_recording(tree, rows, layout), vehicle=Vehicle(fps=frame_rates[0]))
    if first.is_udacity:
        return udacity.with_simulators_car(recording, _picture_cells(first))
    return recording


IMPORTER = Importer(
    "driving log", _find, _read, options={"speed_unit", "columns", "full_lock", "full_pedal"}, inputs=_inputs
)
