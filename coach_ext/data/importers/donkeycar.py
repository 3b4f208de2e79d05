"""Reads Donkeycar's tubs: version 1, with a file per record, and version 2, with catalogues."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.core.text_tables import read_text
from coach_ext.data.importers.camera_logs import LogFields, LogRow, Row, camera_recording, number, unusable
from coach_ext.data.importers.json_records import numbered_lines, parse_record, read_record
from coach_ext.data.importers.recording import Options, Recording, Tree, UnusableError

NAME = "Donkeycar tub"
OPTIONS: set[str] = set()
#: A negative throttle reverses.
_ACTIONS = Space("vector", (2,), "float32", names=("steer", "throttle"), low=(-1.0, -1.0), high=(1.0, 1.0))
_MANIFEST_LINES = 5
_READ_KEYS = {"cam/image_array", "user/angle", "user/throttle", "user/mode"}


def find(tree: Tree) -> list[Path]:
    return tree.named(r"catalog_[0-9]+\.catalog|record_[0-9]{1,18}\.json")


def inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    folders = {folder for path in paths for folder in (path.parent, path.with_name("images"))}
    return paths + [path for path in tree.named(r".*\.jpg|manifest\.json|exclude\.json") if path.parent in folders]


def _frame(record: dict[str, Any], folder: Path) -> LogRow:
    if (mode := str(record.get("user/mode") or "user").strip().lower()) != "user":
        raise UnusableError(f"the autopilot drove (mode {mode[:20]!r}), so the user's controls are no label")
    if not isinstance(name := record.get("cam/image_array"), str):
        raise UnusableError("it names no picture")
    picture = folder / name.replace("\\", "/").rpartition("/")[2]
    return LogRow({CAMERA: picture}, [number(record, "user/angle"), number(record, "user/throttle")])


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
    for line, text in numbered_lines(path) if path.suffix == ".catalog" else [(0, "")]:
        place = f"line {line}" if line else ""
        try:
            record = parse_record(text) if line else read_record(path)
            yield place, number(record, "_index") if line else int(path.stem.rpartition("_")[2]), record
        except UnusableError as error:
            yield place, -1, error


def read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    rows: list[Row] = []
    deleted_count, deleted_in, keys = 0, {}, set[str]()
    for path in paths:
        newer = path.suffix == ".catalog"
        if path.parent not in deleted_in:
            deleted_in[path.parent], lost = _bookkeeping(path.parent, newer)
            rows += [Row(file, "", unusable("the catalogue is missing, with all its records"), "") for file in lost]
        for place, index, record in _records(path):
            if isinstance(record, UnusableError):
                rows.append(Row(path, place, unusable(str(record)), ""))
            elif index in deleted_in[path.parent]:
                deleted_count += 1
            else:
                keys.update(record)
                # The offset stays the same along records that are numbered without a gap.
                session = f"{tree.name_of(path.parent)}, session {record.get('_session_id', 0)}"
                episode = f"{session}, offset {index - len(rows):.0f}"
                folder = path.with_name("images") if newer else path.parent
                rows.append(Row(path, place, functools.partial(_frame, record, folder), episode))
    notes = [
        "it has no speed, brake or commands",
        *[f"{deleted_count:,} records that were deleted are left out"] * bool(deleted_count),
    ]
    if unused := sorted(key[:40] for key in keys - _READ_KEYS if not key.startswith("_")):
        notes.append(f"these values are left out: {', '.join(unused)}")
    return camera_recording(tree, rows, LogFields(_ACTIONS, False, notes, simulator="a Donkeycar"))
