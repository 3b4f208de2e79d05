"""`coach convert` as a function: checks its options, and imports or exports."""

import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from coach_ext.core import console
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.data.cameras import CameraOption
from coach_ext.data.convert import convert_recording, report
from coach_ext.data.importers.recording import METRES_PER_SECOND, Options
from coach_ext.data.minari_export import export_minari
from coach_ext.data.opening import open_any


def _columns(given: str | Mapping[str, str | int]) -> dict[str, str]:
    items = given.items() if isinstance(given, Mapping) else (item.split("=", 1) for item in str(given).split(","))
    pairs = [[str(word).strip() for word in item] for item in items]
    pairs = [pair for pair in pairs if pair != [""]]
    if not pairs or any(len(pair) < 2 or not all(pair) for pair in pairs):
        raise InputError(f"--columns: {given!r} is not a list such as image=frame,steer=3. Give ROLE=COLUMN pairs.")
    return {pair[0]: pair[1] for pair in pairs}


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    camera: CameraOption = None,
    speed_unit: Literal["m/s", "km/h", "mph"] | None = None,
    columns: str | Mapping[str, str | int] | None = None,
    full_lock: float | None = None,
    to: Literal["minari"] | None = None,
    compress: bool = False,
) -> dict[str, Any]:
    """Turn a recording into a dataset, as `coach convert` does. The same call again resumes::

        coach.convert("my_drive", "datasets/mine", camera="fov=90,forward=1.3,up=1.3,pitch=0")["frames"]

    Args:
        source: The recording: a folder, a file, or a tar or zip archive. Its format is recognised.
        output: The dataset's folder.
        camera: The forward camera: "corl2017", a text as above, or a `Camera`. A dict declares several, by field.
            The size comes from the pictures.
        speed_unit: The recording's unit of speed. None is the format's usual one.
        columns: A log's columns by role, each a header or a number from 1, such as {"image": "frame", "steer": 3}.
        full_lock: A log's steering value at a full right turn. None is 1.
        to: "minari" writes that format instead. The source may then be a dataset.
        compress: Store the pictures as files, without loss, and not as NumPy arrays. A JPEG or PNG is kept as it is.

    Returns:
        The "folder", its numbers of "frames" and "episodes", the names of its "fields", and what was "skipped", as
        dicts of "file" and "reason".
    """
    if speed_unit not in (None, *METRES_PER_SECOND):
        raise InputError(f"--speed-unit: {unknown_name('unit', speed_unit, METRES_PER_SECOND)}")
    if to not in (None, "minari"):
        raise InputError(f"--to: {unknown_name('format', to, ['minari'])}")
    if full_lock is not None and not (isinstance(full_lock, numbers.Real) and 0 < abs(full_lock) < math.inf):
        raise InputError(f"--full-lock: {full_lock!r} is not a number other than 0. Give a full right turn's value.")
    options = Options(speed_unit, None if columns is None else _columns(columns), full_lock and float(full_lock))
    origin, folder = Path(source).expanduser(), Path(output).expanduser()
    if not to:
        report(folder, manifest := convert_recording(origin, folder, options, camera, compress))
    elif camera or compress or options != Options():
        raise InputError("--to takes no flag that describes a recording. Convert it first, and export the dataset.")
    else:
        export_minari(store := open_any(origin), folder)
        console.say(f"{folder} holds {len(store):,} steps. Open it with minari.MinariDataset, on its folder data.")
        manifest = store.manifest
    return {
        "folder": str(folder),
        "frames": sum(manifest.shard_frames),
        "episodes": len(manifest.episodes),
        "fields": list(manifest.fields),
        "skipped": [{"file": entry.file, "reason": entry.reason} for entry in manifest.skipped],
    }
