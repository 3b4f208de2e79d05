"""`coach convert` as a function: checks its options, and imports or exports."""

import math
import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.files import new_output
from coach_ext.core.paths import as_path
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.cameras import CameraOption, declared_cameras
from coach_ext.data.convert import Conversion, convert_recording, report
from coach_ext.data.formats.common.camera_logs import LARGEST_PICTURE_SIDE
from coach_ext.data.formats.common.recording import METRES_PER_SECOND, Options
from coach_ext.data.formats.rl.minari_export import export_minari
from coach_ext.data.formats.robotics.lerobot_export import export_lerobot
from coach_ext.data.manifest import Manifest
from coach_ext.data.opening import open_any

#: By format: what writes it, and how it is opened.
_EXPORTS = {
    "minari": (export_minari, "minari.MinariDataset, on its folder data"),
    "lerobot": (export_lerobot, "LeRobotDataset(NAME, root=FOLDER)"),
}


def _size(given: object) -> tuple[int, ...]:
    text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given).strip().lower()
    sides = tuple(map(int, text.split("x"))) if re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})?", text) else (0,)
    if not all(0 < side <= LARGEST_PICTURE_SIDE for side in sides):
        raise InputError(
            f"--resize: {given!r:.60} is no size. Give the longest side, such as 256, or the height and the width, "
            f"such as 88x200, in pixels up to {LARGEST_PICTURE_SIDE:,}."
        )
    return sides


def _scale(flag: str, given: Any, meaning: str) -> float | None:
    if given is not None and not (isinstance(given, numbers.Real) and 0 < abs(float(given)) < math.inf):
        raise InputError(f"{flag}: {given!r} is not a number other than 0. Give {meaning}.")
    return None if given is None else float(given)


def _export(source: Path, target: Path, to: str) -> Manifest:
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not empty. Choose a new folder.")
    if ACTION not in (store := open_any(source)).fields:
        raise InputError(f"{store.folder} has its action in several fields, which the export cannot join.")
    write, opener = _EXPORTS[to]
    with new_output(target.resolve()) as folder:
        folder.mkdir()
        write(store, folder, target.resolve().name)
    console.say(f"{target} holds {len(store):,} steps. Open it with {opener}.")
    return store.manifest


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
    to: Literal["minari", "lerobot"] | None = None,
    compress: bool = False,
    vehicle: str | None = None,
    resize: int | tuple[int, int] | str | None = None,
    full_pedal: float | None = None,
    action_range: str | None = None,
    allow_skips: bool = False,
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
        to: "minari" or "lerobot" writes that format instead. The source may then be a dataset.
        compress: Store the pictures as files, without loss, and not as NumPy arrays. A JPEG or PNG is kept as it is.
        vehicle: What replay and `ViewAugmentation` need to know, as any of "fps=20,turning_radius=0.7,speed=1.5,
            bonnet=0.1": frames a second, metres at full lock, m/s where no speed is recorded, and the share of the
            picture's rows, from the bottom, that show the vehicle.
        resize: The most pixels on a picture's longest side, or its (height, width), which may be written "88x200".
            Pictures of other sizes than the usual one are then kept too.
        full_pedal: A log's throttle or brake value at a pedal that is pressed all the way. None is 1.
        action_range: The environment's bounds for RLlib's normalised actions, as "-2..2" or "-1..1,0..1". The word
            "recorded" keeps the actions as they are.
        allow_skips: Finish the dataset even if the archive is cut off, or over 5% of the frames cannot be read.

    Returns:
        The "folder", its numbers of "frames" and "episodes", the names of its "fields", and what was "skipped", as
        dicts of "file" and "reason".
    """
    if speed_unit not in (None, *METRES_PER_SECOND):
        raise InputError(f"--speed-unit: {unknown_name('unit', speed_unit, METRES_PER_SECOND)}")
    if to not in (None, *_EXPORTS):
        raise InputError(f"--to: {unknown_name('format', to, _EXPORTS)}")
    options = Options(
        speed_unit,
        None if columns is None else _columns(columns),
        _scale("--full-lock", full_lock, "a full right turn's value"),
        _scale("--full-pedal", full_pedal, "the value of a pedal that is pressed all the way"),
        None if action_range is None else str(action_range),
    )
    origin, folder, size = as_path(source, "source"), as_path(output, "output"), () if resize is None else _size(resize)
    job = Conversion(origin, options, declared_cameras(camera), Vehicle.parse(vehicle), size, compress, allow_skips)
    if not to:
        report(folder, manifest := convert_recording(job, folder))
    elif job != Conversion(origin):
        raise InputError("--to takes no flag that describes a recording. Convert it first, and export the dataset.")
    else:
        manifest = _export(origin, folder, to)
    return {
        "folder": str(folder),
        "frames": sum(manifest.shard_frames),
        "episodes": len(manifest.episodes),
        "fields": list(manifest.fields),
        "skipped": [{"file": entry.file, "reason": entry.reason} for entry in manifest.skipped],
    }
