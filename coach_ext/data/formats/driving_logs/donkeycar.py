"""Reads Donkeycar's tubs: version 1, with a file per record, and version 2, with catalogues."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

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
from coach_ext.data.formats.driving_logs.log_roles import role_of, view_in

#: A negative throttle reverses.
_ACTIONS = Space("vector", (2,), "float32", names=("steer", "throttle"), low=(-1.0, -1.0), high=(1.0, 1.0))
#: The line of manifest.json, counted from 1, that lists the catalogues and the deleted records.
_CATALOGUES_LINE = 5
#: By role, the key that Donkeycar's own template writes.
_USUAL_KEYS = {"image": "cam/image_array", "steer": "user/angle", "throttle": "user/throttle"}
_MODE_KEY = "user/mode"
_TIME_KEYS = ("_timestamp_ms", "timestamp", "milliseconds")


class _Record(NamedTuple):
    """One of a tub's records, and where it stands."""

    #: The record's own file or its catalogue, which lies in the tub's folder.
    file: Path
    #: Its line in a catalogue, as "line 7"; empty if the file is this one record.
    place: str
    #: Its values by key, or what is wrong with it.
    content: Mapping[str, object] | UnusableError
    #: The number that Donkeycar gave it, or -1 if it is unusable.
    index_in_tub: float = -1


def _find(tree: Tree) -> list[Path]:
    return tree.named(r"catalog_[0-9]+\.catalog|record_[0-9]{1,18}\.json")


def _inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    tubs = {path.parent for path in paths}
    folders = tubs | {tub / "images" for tub in tubs}
    other_files = tree.named(r".*\.jpg|manifest\.json|exclude\.json")
    return paths + [path for path in other_files if path.parent in folders]


def _is_catalogue(path: Path) -> bool:
    return path.suffix == ".catalog"


def _bookkeeping(tub: Path, has_catalogues: bool) -> tuple[set[int], list[Path]]:
    """Return the indices of a tub's deleted records, and the catalogues that it lists and lacks."""
    path = tub / ("manifest.json" if has_catalogues else "exclude.json")
    if not path.is_file():
        return set(), []
    text = read_text(path)
    try:
        if not has_catalogues:
            return set(map(int, json.loads(text))), []
        lines = [line for line in text.splitlines() if line.strip()]
        listing = json.loads(lines[_CATALOGUES_LINE - 1])
        catalogues = [tub / Path(name).name for name in listing.get("paths", ())]
        deleted = set(map(int, listing["deleted_indexes"]))
        return deleted, [catalogue for catalogue in catalogues if not catalogue.exists()]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InputError(
            f"{path} is damaged, so it is not known which records were deleted. Restore it from a copy."
        ) from None


def _catalogue_records(path: Path) -> Iterator[_Record]:
    for line, content in numbered_records(path):
        place = f"line {line}"
        if isinstance(content, UnusableError):
            yield _Record(path, place, content)
            continue
        try:
            yield _Record(path, place, content, number(content, "_index"))
        except UnusableError as error:
            yield _Record(path, place, error)


def _records_in(path: Path) -> list[_Record]:
    """Return the records of a catalogue, or the single one of a file of version 1."""
    if _is_catalogue(path):
        return list(_catalogue_records(path))
    try:
        content = read_record(path)
    except UnusableError as error:
        return [_Record(path, "", error)]
    index_in_tub = int(path.stem.rpartition("_")[2])
    return [_Record(path, "", content, index_in_tub)]


def _undeleted_records(paths: list[Path]) -> tuple[list[_Record], int]:
    """Return the records that were not deleted, and the number of those that were.

    A missing catalogue is one unusable record, so that it is reported as skipped.
    """
    records = []
    deleted_count = 0
    deleted_by_tub: dict[Path, set[int]] = {}
    for path in paths:
        tub = path.parent
        if tub not in deleted_by_tub:
            deleted_by_tub[tub], missing_catalogues = _bookkeeping(tub, _is_catalogue(path))
            for catalogue in missing_catalogues:
                records.append(_Record(catalogue, "", UnusableError("the catalogue is missing, with all its records")))
        for record in _records_in(path):
            is_usable = not isinstance(record.content, UnusableError)
            if is_usable and record.index_in_tub in deleted_by_tub[tub]:
                deleted_count += 1
            else:
                records.append(record)
    return records, deleted_count


def _first_values(contents: list[Mapping[str, object]]) -> dict[str, object]:
    """Return for each key the earliest value that is not None in these records."""
    values = {}
    for content in reversed(contents):
        for key, value in content.items():
            if value is not None:
                values[key] = value
    return values


def _recognised_keys(values: Mapping[str, object]) -> dict[str, str]:
    """Return by role the usual key if the tub has it, or else the first key that suits the role, if any does."""
    pictures = [key for key, value in values.items() if is_picture_path(str(value))]
    forward_pictures = [key for key in pictures if view_in(key) in ("image", None)]
    candidates = {"image": forward_pictures or pictures}
    for role in _ACTIONS.names:
        candidates[role] = [key for key in values if role_of(key) == role]
    keys = {}
    for role, usual_key in _USUAL_KEYS.items():
        if usual_key in values:
            keys[role] = usual_key
        elif candidates[role]:
            keys[role] = candidates[role][0]
    return keys


def _guess_steering_key(values: Mapping[str, object], keys: Mapping[str, str]) -> str | None:
    """Return the key of a number that may be the steering: by its name, or else because it has no other use."""

    def merit(key: str) -> tuple[bool, bool]:
        sounds_like_steering = "steer" in key or "angle" in key
        is_unused = key not in keys.values() and key not in _TIME_KEYS
        return sounds_like_steering, is_unused

    number_keys = [key for key, value in values.items() if isinstance(value, int | float) and not key.startswith("_")]
    return max(number_keys, key=merit, default=None)


def _keys(tub: Path, contents: list[Mapping[str, object]], columns: Mapping[str, str]) -> dict[str, str]:
    """Return by role the key that has it in a tub's records. `columns` overrides what is recognised."""
    values = _first_values(contents)
    for role, key in columns.items():
        if role not in _USUAL_KEYS:
            raise InputError(f"--columns: {unknown_name('role', role, _USUAL_KEYS)}")
        if key not in values:
            raise InputError(f"--columns: {unknown_name('key', key, values)}")
    keys = _recognised_keys(values) | dict(columns)
    if "image" in keys and "steer" not in keys:
        guess = _guess_steering_key(values, keys)
        if guess is not None:
            raise FlagNeededError(
                f"{tub}: it is not clear which key holds the steering. It has {', '.join(values)[:400]}. "
                "Check the guess in --columns below, and add the throttle's.",
                columns={**columns, "steer": guess},
            )
    # If a tub lacks one of these two, its frames are skipped for lack of the usual key.
    return {"image": _USUAL_KEYS["image"], "steer": _USUAL_KEYS["steer"]} | keys


def _stamp(record: _Record) -> Stamp | None:
    """Return a record's time, from the first of _TIME_KEYS that it has."""
    if isinstance(record.content, UnusableError):
        return None
    for key in _TIME_KEYS:
        stamp = parse_stamp(str(record.content.get(key, "")), key)
        if stamp:
            return stamp
    return None


def _frame(content: Mapping[str, object], picture_folder: Path, keys: Mapping[str, str], actions: Space) -> LogRow:
    mode = str(content.get(_MODE_KEY) or "user").strip().lower()
    if mode != "user" and keys["steer"].startswith("user/"):
        raise UnusableError(f"the autopilot drove (mode {mode[:20]!r}), so the user's controls are no label")
    written_path = content.get(keys["image"])
    if not isinstance(written_path, str):
        raise UnusableError("it names no picture")
    picture_name = written_path.replace("\\", "/").rpartition("/")[2]
    action = [number(content, keys.get(role, _USUAL_KEYS[role])) for role in actions.names]
    return LogRow({CAMERA: picture_folder / picture_name}, action)


def _row(tree: Tree, record: _Record, position: int, keys: Mapping[str, str], actions: Space) -> Row:
    """Return the row of a record that has this position among those of all tubs."""
    if isinstance(record.content, UnusableError):
        return Row(record.file, record.place, unusable(str(record.content)), episode="")
    tub = record.file.parent
    session = record.content.get("_session_id", 0)
    # The offset stays the same along records that are numbered without a gap.
    offset = record.index_in_tub - position
    episode = f"{tree.name_of(tub)}, session {session}, offset {offset:.0f}"
    picture_folder = tub / "images" if _is_catalogue(record.file) else tub
    frame = functools.partial(_frame, record.content, picture_folder, keys, actions)
    return Row(record.file, record.place, frame, episode)


def _notes(records: list[_Record], keys_by_tub: Mapping[Path, Mapping[str, str]], deleted_count: int) -> list[str]:
    """Return the notes on which unusual keys are read, and on what is left out."""
    notes = ["it has no speed, brake or commands"]
    role_by_key = {key: role for keys in keys_by_tub.values() for role, key in keys.items()}
    for key, role in role_by_key.items():
        if key not in (role, _USUAL_KEYS[role]):
            notes.append(f"{role} is {key}")
    if deleted_count:
        notes.append(f"{deleted_count:,} records that were deleted are left out")
    recorded_keys: set[str] = set()
    for record in records:
        if not isinstance(record.content, UnusableError):
            recorded_keys.update(key for key in record.content if not key.startswith("_"))
    unused_keys = recorded_keys - {*role_by_key, _MODE_KEY}
    return notes + left_out_note(sorted(unused_keys))


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    columns = dict(options.columns or {})
    takes_all = columns.pop("deleted", None) == "none"
    for tub in {path.parent for path in paths if _is_catalogue(path)}:
        if not takes_all and not (tub / "manifest.json").is_file():
            doubt = f"The tub {tub} has no manifest.json, which lists the records that were deleted, such as crashes."
            raise FlagNeededError(f"{doubt} Restore it, or say that none was.", columns=columns | {"deleted": "none"})
    records, deleted_count = _undeleted_records(paths)
    contents_by_tub: dict[Path, list[Mapping[str, object]]] = {path.parent: [] for path in paths}
    for record in records:
        if not isinstance(record.content, UnusableError):
            contents_by_tub[record.file.parent].append(record.content)
    keys_by_tub = {tub: _keys(tub, contents, columns) for tub, contents in contents_by_tub.items()}
    has_throttle = any("throttle" in keys for keys in keys_by_tub.values())
    actions = _ACTIONS.select([0, 1] if has_throttle else [0])

    rows = [
        _row(tree, record, position, keys_by_tub[record.file.parent], actions)
        for position, record in enumerate(records)
    ]
    rows, fps = split_at_jumps(rows, [_stamp(record) for record in records])
    notes = _notes(records, keys_by_tub, deleted_count)
    layout = LogFields(actions, has_speed=False, notes=notes, simulator="a Donkeycar")
    return dataclasses.replace(camera_recording(tree, rows, layout), vehicle=Vehicle(fps=fps))


IMPORTER = Importer("Donkeycar tub", _find, _read, options={"columns"}, inputs=_inputs)
