"""Reads Donkeycar's tubs: version 1, with a file per record, and version 2, with catalogues."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Space
from coach_ext.core.text_tables import read_text
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, camera_recording, number, unusable
from coach_ext.data.formats.common.json_records import numbered_records, read_record
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.common.recording import (
    FlagNeededError,
    Importer,
    Options,
    Recording,
    UnusableError,
    left_out_note,
)
from coach_ext.data.formats.common.time_stamps import Stamp, parse_stamp, split_at_jumps
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.driving_logs.log_columns import likely_role, view_in

#: A negative throttle reverses.
_ACTIONS = Space("vector", (2,), "float32", names=("steer", "throttle"), low=(-1.0, -1.0), high=(1.0, 1.0))
_MANIFEST_LINES = 5
#: By role, the key that Donkeycar's own template writes.
_USUAL_KEYS = {"image": "cam/image_array", "steer": "user/angle", "throttle": "user/throttle"}
_MODE, _TIME_KEYS = "user/mode", ("_timestamp_ms", "timestamp", "milliseconds")


def _find(tree: Tree) -> list[Path]:
    return tree.named(r"catalog_[0-9]+\.catalog|record_[0-9]{1,18}\.json")


def _inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    folders = {folder for path in paths for folder in (path.parent, path.with_name("images"))}
    return paths + [path for path in tree.named(r".*\.jpg|manifest\.json|exclude\.json") if path.parent in folders]


def _keys(tub: Path, records: list[dict[str, Any]], columns: Mapping[str, str]) -> dict[str, str]:
    """By role, the key that has it in this tub."""
    values = {key: value for record in reversed(records) for key, value in record.items() if value is not None}
    numbers = [key for key, value in values.items() if isinstance(value, int | float) and not key.startswith("_")]
    for role, key in columns.items():
        if role not in _USUAL_KEYS or key not in values:
            what, name, known = ("key", key, values) if role in _USUAL_KEYS else ("role", role, _USUAL_KEYS)
            raise InputError(f"--columns: {unknown_name(what, name, known)}")
    pictures = [key for key, value in values.items() if is_picture_path(str(value))]
    found = {role: [key for key in values if likely_role(key) == role] for role in _ACTIONS.names}
    found["image"] = [key for key in pictures if view_in(key) in ("image", None)] or pictures
    keys = {
        role: usual if usual in values else found[role][0]
        for role, usual in _USUAL_KEYS.items()
        if usual in values or found[role]
    }
    if "steer" not in (keys := keys | dict(columns)) and numbers and "image" in keys:
        guess = max(
            numbers, key=lambda key: ("steer" in key or "angle" in key, key not in (*keys.values(), *_TIME_KEYS))
        )
        raise FlagNeededError(
            f"{tub}: it is not clear which key holds the steering. It has {', '.join(values)[:400]}. "
            "Check the guess in --columns below, and add the throttle's.",
            columns={**columns, "steer": guess},
        )
    return {role: _USUAL_KEYS[role] for role in ("image", "steer")} | keys


def _stamp(record: dict[str, Any]) -> Stamp | None:
    """Two of the keys name their unit, so they give the frame rate even if they count from the drive's start."""
    for key in _TIME_KEYS:
        stamp = parse_stamp(record[key]) if key in record else None
        if stamp:
            is_milliseconds = not stamp.is_seconds and key != "timestamp"
            return Stamp(stamp.value / 1000, is_seconds=True) if is_milliseconds else stamp
    return None


def _frame(record: dict[str, Any], folder: Path, keys: Mapping[str, str], controls: list[str]) -> LogRow:
    if (mode := str(record.get(_MODE) or "user").strip().lower()) != "user" and keys["steer"].startswith("user/"):
        raise UnusableError(f"the autopilot drove (mode {mode[:20]!r}), so the user's controls are no label")
    if not isinstance(name := record.get(keys["image"]), str):
        raise UnusableError("it names no picture")
    picture = folder / name.replace("\\", "/").rpartition("/")[2]
    return LogRow({CAMERA: picture}, [number(record, keys.get(role, _USUAL_KEYS[role])) for role in controls])


def _bookkeeping(folder: Path, newer: bool) -> tuple[set[int], list[Path]]:
    """The indices of the records that were deleted, and the catalogues that the tub lists and lacks."""
    path = folder / ("manifest.json" if newer else "exclude.json")
    if not path.is_file():
        if newer:
            console.warn(f"The tub {folder.name} has no manifest.json, so records that were deleted are taken too.")
        return set(), []
    text = read_text(path)
    try:
        if not newer:
            return set(map(int, json.loads(text))), []
        content = json.loads([line for line in text.splitlines() if line.strip()][_MANIFEST_LINES - 1])
        listed = [folder / Path(name).name for name in content.get("paths", ())]
        return set(map(int, content["deleted_indexes"])), [file for file in listed if not file.exists()]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InputError(
            f"{path} is damaged, so it is not known which records were deleted. Restore it, or remove it to take all."
        ) from None


def _records(path: Path) -> Iterator[tuple[str, float, dict[str, Any] | UnusableError]]:
    """Each record's place in the file, its index in the tub, and its content or what is wrong with it."""
    found: list[tuple[int, dict[str, Any] | UnusableError]]
    try:
        found = list(numbered_records(path)) if path.suffix == ".catalog" else [(0, read_record(path))]
    except UnusableError as error:
        found = [(0, error)]
    for line, record in found:
        place = f"line {line}" if line else ""
        try:
            if isinstance(record, UnusableError):
                raise record
            yield place, number(record, "_index") if line else int(path.stem.rpartition("_")[2]), record
        except UnusableError as error:
            yield place, -1, error


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    rows, stamps, deleted_count = list[Row](), dict[int, Stamp | None](), 0
    # Frames are read only after the loop, which has filled these in by then.
    records_in, keys_in, controls = dict[Path, list[dict[str, Any]]](), dict[Path, dict[str, str]](), ["steer"]
    deleted_in = {}
    for path in paths:
        newer, tub = path.suffix == ".catalog", path.parent
        if tub not in deleted_in:
            (deleted_in[tub], lost), records_in[tub], keys_in[tub] = _bookkeeping(tub, newer), [], {}
            rows += [Row(file, "", unusable("the catalogue is missing, with all its records"), "") for file in lost]
        for place, index, record in _records(path):
            if isinstance(record, UnusableError):
                rows.append(Row(path, place, unusable(str(record)), ""))
            elif index in deleted_in[tub]:
                deleted_count += 1
            else:
                records_in[tub].append(record)
                stamps[len(rows)] = _stamp(record)
                # The offset stays the same along records that are numbered without a gap.
                episode = f"{tree.name_of(tub)}, session {record.get('_session_id', 0)}, offset {index - len(rows):.0f}"
                frame = functools.partial(_frame, record, tub / "images" if newer else tub, keys_in[tub], controls)
                rows.append(Row(path, place, frame, episode))
    for tub, records in records_in.items():
        keys_in[tub].update(_keys(tub, records, options.columns or {}))
    if any("throttle" in keys for keys in keys_in.values()):
        controls.append("throttle")
    used = {key: role for keys in keys_in.values() for role, key in keys.items()}
    notes = ["it has no speed, brake or commands"]
    notes += [f"{role} is {key}" for key, role in used.items() if key not in (role, _USUAL_KEYS[role])]
    if deleted_count:
        notes.append(f"{deleted_count:,} records that were deleted are left out")
    present = {
        key for records in records_in.values() for record in records for key in record if not key.startswith("_")
    }
    notes += left_out_note(sorted(present - {*used, _MODE}))
    rows, fps = split_at_jumps(rows, [stamps.get(index) for index in range(len(rows))])
    layout = LogFields(_ACTIONS.select(list(range(len(controls)))), False, notes, simulator="a Donkeycar")
    return dataclasses.replace(camera_recording(tree, rows, layout), vehicle=Vehicle(fps=fps))


IMPORTER = Importer("Donkeycar tub", _find, _read, {"columns"}, _inputs)
