"""Reads tables with a picture's path and the controls in each row: Udacity's driving_log.csv, and any other."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

from coach_ext.core import driving_spaces as driving
from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.data.importers import camera_logs
from coach_ext.data.importers.camera_logs import LogFields, LogRow, Row, unusable
from coach_ext.data.importers.log_pose import Poses, read_poses
from coach_ext.data.importers.log_table import SNIFFED_BYTES, Log, command_codes, read_log, separator_of
from coach_ext.data.importers.picture_paths import PictureFinder, is_picture_path
from coach_ext.data.importers.recording import FlagNeededError, Options, Recording, Tree, UnusableError

NAME = "driving log"
OPTIONS = {"speed_unit", "columns", "full_lock"}
_CAMERAS = dict(zip(("image", "left_image", "right_image"), (driving.CAMERA, *driving.SIDE_CAMERAS), strict=True))
_NO_VALUE = ("", "nan", "na", "n/a", "null", "none", "-", "#n/a")


def find(tree: Tree) -> list[Path]:
    def is_log(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(separator_of(path, tables.decode(file.read(SNIFFED_BYTES))))

    logs = [path for path in tree.named(r".*\.(csv|tsv|txt)") if path.is_file() and is_log(path)]
    for folder, group in itertools.groupby(sorted(logs, key=lambda path: path.parent), lambda path: path.parent):
        if len(names := [path.name for path in group]) > 1:
            raise InputError(
                f"{folder} holds several logs ({', '.join(names)}), which may list the same frames. Give one's path."
            )
    return logs


def inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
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
    action, space = [], driving.ACTION_SPACE
    for name, low in zip(space.names, _lows(log), strict=True):
        if name in cells:
            value = _number(log, line, name, cells[name]) / ((options.full_lock or 1) if name == "steer" else 1)
            if not camera_logs.is_within(value, low, 1):
                remedy = "Give the value of a full right turn with --full-lock" if name == "steer" else "Rescale it"
                raise (FlagNeededError if name == "steer" else InputError)(
                    f"{log.path}, line {line}: {name} is {cells[name]}, outside {low:g} to 1. {remedy}."
                )
            action.append(value)
    return action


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
    spellings = {cells["command"]: line for line, cells in reversed(table.items()) if "command" in cells}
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


def read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    first, *others = logs = [read_log(path, options.columns or {}) for path in paths]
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
        else [", ".join(f"{role} is column {index + 1}" for role, index in first.places.items())]
    )
    notes += [options.speed_factor(first.usual_speed_unit)[1]] if "speed" in first.places else []
    notes += [] if "command" in first.places else ["every command is follow"]
    poses = [(log, read_poses(log)) for log in logs]
    has_pose = all(found.places for _, found in poses)
    notes += dict.fromkeys(note for _, found in poses if has_pose or not found.places for note in found.notes)
    if not has_pose and any(found.places for _, found in poses):
        notes.append("no pose is kept, as only some of the logs have one")
    if unused := dict.fromkeys(name for log, found in poses for name in _left_out(log, found if has_pose else None)):
        notes.append(f"these columns are left out: {', '.join(unused)}")
    rows = [row for log, found in poses for row in _rows(tree, log, found, options)]
    layout = LogFields(actions, "speed" in first.places, notes, has_pose=has_pose)
    return camera_logs.camera_recording(tree, rows, layout)
