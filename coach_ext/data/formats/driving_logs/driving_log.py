"""Reads tables with a picture's path and the controls in each row: Udacity's driving_log.csv, and any other."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from coach_ext.core import driving_spaces as driving
from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common import camera_logs
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, unusable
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
from coach_ext.data.formats.driving_logs.log_cameras import stamps_of, with_cameras_joined
from coach_ext.data.formats.driving_logs.log_columns import PICTURE_ROLES, column_name, command_codes
from coach_ext.data.formats.driving_logs.log_pose import Poses, read_poses
from coach_ext.data.formats.driving_logs.log_table import Log, read_log, separator_of, with_one_separator

_CAMERAS = dict(zip(PICTURE_ROLES, (driving.CAMERA, *driving.SIDE_CAMERAS), strict=True))
_NO_VALUE = ("", "nan", "na", "n/a", "null", "none", "-", "#n/a", "-nan", "inf", "-inf", "infinity", "-infinity")
#: By control, the option that gives its scale.
_SCALES = {"steer": "full_lock", "throttle": "full_pedal", "brake": "full_pedal"}


def _find(tree: Tree) -> list[Path]:
    paths = filter(Path.is_file, tree.named(r".*\.(csv|tsv|txt)"))
    logs = [path for path in paths if separator_of(path, with_one_separator(tables.first_lines(path)))]
    for folder, group in itertools.groupby(sorted(logs, key=lambda path: path.parent), lambda path: path.parent):
        if len(names := [path.name for path in group]) > 1:
            raise InputError(
                f"{folder} holds several logs ({', '.join(names)}), which may list the same frames. Give one's path."
            )
    return logs


def _inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    """The logs, and every picture that they name, wherever it is found."""
    files = list(paths)
    for log in (read_log(path, options.columns or {}) for path in paths):
        files += map(_finder(tree, log).path, _picture_cells(log))
    return files


def _picture_cells(log: Log) -> list[str]:
    places = [index for role, index in log.places.items() if role in _CAMERAS]
    cells = (cells[index] for line, cells in log.rows if line not in log.flaws for index in places)
    return list(filter(is_picture_path, cells))


def _finder(tree: Tree, log: Log) -> PictureFinder:
    return PictureFinder(tree, log.path, _picture_cells(log))


def _number(log: Log, line: int, role: str, cell: str) -> float:
    if cell.lower() in _NO_VALUE:
        raise UnusableError(f"it has no {role}")
    try:
        percent = cell.endswith("%")
        return tables.parse_number(cell.removesuffix("%"), log.decimal_comma) / (100 if percent else 1)
    except ValueError:
        raise InputError(
            f"{log.path}, line {line}: {role} is {cell[:40]!r}, not a number. Mend or remove it."
        ) from None


def _action(log: Log, line: int, cells: dict[str, str], options: Options) -> list[float]:
    present = (name for name in driving.ACTION_SPACE.names if name in cells)
    return [_number(log, line, name, cells[name]) / (getattr(options, _SCALES[name]) or 1) for name in present]


def _extremes(logs: list[Log], role: str, scale: float) -> tuple[float, str]:
    """A control's largest size, and where it first passes `scale`."""
    largest, place = 0.0, ""
    for log in (log for log in logs if role in log.places):
        for line, cells in (row for row in log.rows if row[0] not in log.flaws):
            if (cell := cells[log.places[role]]).lower() not in _NO_VALUE and is_picture_path(
                cells[log.places["image"]]
            ):
                value = _number(log, line, role, cell)
                if not _lows(log)[driving.ACTION_SPACE.names.index(role)] and not camera_logs.is_within(
                    value, 0, math.inf
                ):
                    raise InputError(f"{log.path}, line {line}: {role} is {cell}, outside 0 to 1. Rescale it.")
                if not (place or camera_logs.is_within(value / scale, -1, 1)):
                    place = f"{log.path}, line {line}: {role} is {cell}"
                largest = max(largest, abs(value))
    return largest, place


def _ask_for_flags(logs: list[Log], options: Options, asked: FlagNeededError | None = None) -> None:
    """All in one refusal, with the values that would work."""
    causes, flags = ([str(asked)], dict(asked.options)) if asked else ([], {})
    if log := next((log for log in logs if log.guessed), None):
        guesses = {role: column_name(log.header, log.places[role]) for role in log.guessed}
        flags["columns"], first = {**flags.get("columns", options.columns or {}), **guesses}, next(iter(log.rows))[1]
        held = ", ".join(
            f"{column_name(log.header, index)}={cell[-30:]}" for index, cell in enumerate(first[:20]) if cell
        )
        causes.append(
            f"{log.path}: it is not clear which columns hold {' and '.join(guesses)}. Its first row has {held}. "
            "Check the guess in --columns below, and add any of throttle, brake and speed."
        )
    for role, option in _SCALES.items():
        largest, place = _extremes(logs, role, flags.get(option) or getattr(options, option) or 1)
        if place:
            flags[option] = (
                math.ceil(largest)
                if role == "steer"
                else next(top for top in (100, 255, math.ceil(largest)) if top >= largest)
            )
            meaning = "a full right turn" if role == "steer" else "a pedal that is pressed all the way"
            causes.append(
                f"{place}, outside {-(role == 'steer')} to 1. "
                f"Give the value of {meaning} with --{option.replace('_', '-')}."
            )
    if flags:
        raise FlagNeededError(" ".join(causes), **flags)


def _lows(log: Log) -> tuple[float, ...]:
    """Without a brake, a negative throttle brakes or reverses."""
    return driving.ACTION_SPACE.low if "brake" in log.places else (-1.0, -1.0, 0.0)


def _rows(tree: Tree, log: Log, poses: Poses, options: Options) -> Iterator[Row]:
    table = {
        line: {role: cells[index] for role, index in log.places.items()}
        for line, cells in log.rows
        if line not in log.flaws
    }
    finder = _finder(tree, log)
    spellings = {line: cells["command"] for line, cells in table.items() if "command" in cells}
    codes, speed_factor = command_codes(log.path, spellings), options.speed_factor(log.usual_speed_unit)[0]
    for line, _ in log.rows:
        cells = table.get(line, {})
        try:
            if line in log.flaws or not is_picture_path(cells["image"]):
                raise UnusableError(log.flaws.get(line, "it names no picture"))
            if "command" in cells and cells["command"] not in codes:
                raise UnusableError(f"unknown command {cells['command'][:20]!r}")
            frame = LogRow(
                {
                    camera: finder.path(cells[role])
                    for role, camera in _CAMERAS.items()
                    if is_picture_path(cells.get(role, ""))
                },
                _action(log, line, cells, options),
                _number(log, line, "speed", cells["speed"]) * speed_factor if "speed" in cells else 0.0,
                codes[cells["command"]] if "command" in cells else driving.FOLLOW,
                poses.by_line.get(line),
            )
            episode = ", episode ".join([tree.name_of(log.path), *filter(None, [cells.get("episode")])])
            yield Row(log.path, f"line {line}", lambda frame=frame: frame, episode)  # type: ignore[misc]
        except UnusableError as error:
            yield Row(log.path, f"line {line}", unusable(str(error)), "")


def _left_out(log: Log, poses: Poses | None) -> list[str]:
    """The columns that have values and no use, by header or else by number."""
    filled = {index for line, cells in log.rows if line not in log.flaws for index, cell in enumerate(cells) if cell}
    unused = sorted(filled - {*log.places.values(), *(poses.places if poses else ())})
    return ["".join(log.header[index : index + 1])[:40] or f"column {index + 1}" for index in unused]


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    logs, columns = [read_log(path, options.columns or {}) for path in paths], options.columns or {}
    named = logs[0].places
    try:
        first, *others = logs = [with_cameras_joined(log, columns) for log in logs]
    except FlagNeededError as error:
        _ask_for_flags(logs, options, error)
        raise
    _ask_for_flags(logs, options)
    for other in others:
        if (
            other.places.keys() ^ first.places.keys()
        ) - _CAMERAS.keys() or other.usual_speed_unit != first.usual_speed_unit:
            raise InputError(f"{first.path} and {other.path} have different columns. Convert them one by one.")
    if options.speed_unit and "speed" not in first.places:
        raise InputError(f"{first.path} has no speed, so --speed-unit has no use. Name its column with --columns.")
    kept = [index for index, name in enumerate(driving.ACTION_SPACE.names) if name in first.places]
    actions = dataclasses.replace(driving.ACTION_SPACE, low=_lows(first)).select(kept)
    notes = (
        ["the layout is Udacity's"]
        if first.is_udacity
        else [", ".join(f"{role} is column {index + 1}" for role, index in named.items())]
    )
    notes += first.notes
    notes += [options.speed_factor(first.usual_speed_unit)[1]] if "speed" in first.places else []
    notes += [] if "command" in first.places else ["every command is follow"]
    poses = [(log, read_poses(log)) for log in logs]
    has_pose = all(found.places for _, found in poses)
    notes += dict.fromkeys(note for _, found in poses if has_pose or not found.places for note in found.notes)
    if not has_pose and any(found.places for _, found in poses):
        notes.append("no pose is kept, as only some of the logs have one")
    notes += left_out_note(
        (name for log, found in poses for name in _left_out(log, found if has_pose else None)), "columns"
    )
    rows, rates = list[Row](), []
    for log, found in poses:
        stamps = stamps_of(log)
        own, fps = split_at_jumps(list(_rows(tree, log, found, options)), [stamps.get(line) for line, _ in log.rows])
        rows += own
        rates.append(fps)
    layout = LogFields(actions, "speed" in first.places, notes, has_pose=has_pose)
    recording = dataclasses.replace(camera_logs.camera_recording(tree, rows, layout), vehicle=Vehicle(fps=rates[0]))
    return udacity.with_simulators_car(recording, _picture_cells(first)) if first.is_udacity else recording


IMPORTER = Importer("driving log", _find, _read, {"speed_unit", "columns", "full_lock", "full_pedal"}, _inputs)
