"""Reads folders with one JSON record for each picture. The two share their name, or the number in it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import first_lines
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.picture_paths import PICTURE_SUFFIX, is_picture_path
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree, natural_order
from coach_ext.data.formats.driving_logs.log_frames import OPTIONS, recording_of
from coach_ext.data.formats.driving_logs.log_table import Log

_RECORD_NAME = r".*\d.*\.json"
#: By the words that tell a camera from the others, and then by the numbers in its pictures' names, those pictures.
_Cameras = dict[str, dict[tuple[int, ...], Path]]


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(int(digits) for digits in re.findall(r"\d{1,30}", Path(name).stem))


def _cameras(tree: Tree, folder: Path) -> _Cameras:
    """Return the pictures beside some records, or else below them, or else in the folders beside theirs."""
    below = [other for other in tree.folders if other.parent == folder]
    beside = [other for other in tree.folders if other.is_relative_to(folder.parent)]
    for holders in ([folder], below, [other for other in beside if not tree.names_in(other, _RECORD_NAME)]):
        cameras: _Cameras = {}
        for holder in holders:
            for name in tree.names_in(holder, f".*{PICTURE_SUFFIX}"):
                words = re.sub(r"[\d_.-]+", " ", Path(name).stem).strip()
                camera = f"{os.path.relpath(holder, folder).strip('./')} {words}".strip() or "image"
                cameras.setdefault(camera, {})[_numbers(name)] = holder / name
        if cameras:
            return cameras
    return {}


def _records(tree: Tree, folder: Path) -> list[Path]:
    return sorted((folder / name for name in tree.names_in(folder, _RECORD_NAME)), key=natural_order)


def _find(tree: Tree) -> list[Path]:
    """Return the folders of which most records have a picture."""
    found = []
    for folder in tree.folders:
        records = _records(tree, folder)
        if any(first_lines(record).lstrip().startswith("{") for record in records[:3]):
            pictured = set().union(*_cameras(tree, folder).values())
            if 2 * sum(_numbers(record.name) in pictured for record in records) > len(records):
                found.append(folder)
    return found


def _cells(record: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each value with its key, in which a point joins nested keys. A list's items are numbered from 0."""
    for key, value in record.items():
        if isinstance(value, list) and len(value) <= 4:
            yield from _cells({str(index): item for index, item in enumerate(value)}, f"{prefix}{key}.")
        elif isinstance(value, dict) and prefix.count(".") < 3:
            yield from _cells(value, f"{prefix}{key}.")
        elif not isinstance(value, list | dict) and not is_picture_path(str(value)):
            yield f"{prefix}{key}", str(value)


def _log(tree: Tree, folder: Path) -> Log:
    """Return a folder as a table, with a column for each camera and each key, and a row for each record."""
    cameras = _cameras(tree, folder)
    files = dict(enumerate(_records(tree, folder), 1))
    contents = {}
    flaws = {}
    for line, file in files.items():
        try:
            contents[line] = dict(_cells(read_record(file)))
        except UnusableError as error:
            flaws[line] = str(error)
    if not contents:
        raise InputError(f"{folder} has no usable frame ({files[1].name}: {flaws[1]}). Check the recording.")
    keys = list(dict.fromkeys(key for content in contents.values() for key in content))
    rows = {}
    for line, content in contents.items():
        pictures = [camera.get(_numbers(files[line].name)) for camera in cameras.values()]
        paths = [os.path.relpath(picture, folder) if picture else "" for picture in pictures]
        rows[line] = paths + [content.get(key, "") for key in keys]
    frame_numbers = {line: _numbers(file.name)[-1] for line, file in files.items()}
    return Log(folder / "*.json", [*cameras, *keys], rows, flaws=flaws, files=files, frame_numbers=frame_numbers)


def _inputs(tree: Tree, folders: list[Path], options: Options) -> Iterator[Path]:
    for folder in folders:
        yield from _records(tree, folder)
        for pictures in _cameras(tree, folder).values():
            yield from sorted(pictures.values())


def _read(tree: Tree, folders: list[Path], options: Options) -> Recording:
    return recording_of(tree, [_log(tree, folder) for folder in folders], options)


IMPORTER = Importer("folder of JSON records", _find, _read, options=OPTIONS, inputs=_inputs)
