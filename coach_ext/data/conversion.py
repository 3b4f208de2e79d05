"""`coach convert` as a function, which checks its options, and then imports or exports."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.files import new_output
from coach_ext.core.options import Option, takes_options
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.cameras import declared_cameras
from coach_ext.data.convert import Conversion, convert_recording, report
from coach_ext.data.declarations import Declarations
from coach_ext.data.formats.common.camera_logs import LARGEST_PICTURE_SIDE
from coach_ext.data.formats.common.recording import Options
from coach_ext.data.formats.driving_logs.log_roles import ROLES
from coach_ext.data.formats.rl.minari_export import export_minari
from coach_ext.data.formats.robotics.lerobot_export import export_lerobot
from coach_ext.data.manifest import Manifest
from coach_ext.data.opening import open_any

#: By format: what writes it, and how it is opened.
_EXPORTS = {
    "minari": (export_minari, "minari.MinariDataset, on its folder data"),
    "lerobot": (export_lerobot, "LeRobotDataset(NAME, root=FOLDER)"),
}


class ConvertOptions(Declarations, total=False):
    speed_unit: Annotated[
        Literal["m/s", "km/h", "mph"] | None,
        Option("The recording's unit of speed: m/s, km/h or mph. The default is the format's usual one."),
    ]
    columns: Annotated[
        str | Mapping[str, str | int] | None,
        Option(
            'A log\'s columns by role, each a header or a number from 1, as in "image=frame,steer=3", or as a dict. '
            f"The roles are {', '.join(ROLES)}. "
            'For arrays it names the roles too, as in "observation=qpos+qvel,action=u,episode_ends=last".',
            metavar="ROLE=COLUMN,...",
        ),
    ]
    steering_centre: Annotated[
        float | None,
        Option("A log's steering value for straight ahead. The default is 0.", metavar="VALUE", parse=float),
    ]
    full_lock: Annotated[
        float | None,
        Option("A log's steering value at a full right turn. The default is 1.", metavar="VALUE", parse=float),
    ]
    full_pedal: Annotated[
        float | None,
        Option("A log's value of a pedal that is pressed all the way. The default is 1.", metavar="VALUE", parse=float),
    ]
    action_range: Annotated[
        str | None,
        Option(
            'The environment\'s bounds for RLlib\'s normalised actions, as "-2..2" or "-1..1,0..1". A flag needs its '
            'equals sign, as in --action-range=-2..2. The word "recorded" keeps the actions as they are, and '
            '"normalised" takes the bounds from the file, or leaves the scaling to the preset.',
            metavar="LOW..HIGH",
        ),
    ]
    resize: Annotated[
        int | tuple[int, int] | str | None,
        Option(
            'The most pixels on a picture\'s longest side, or its (height, width), which may be written "88x200". '
            "Pictures of other sizes than the usual one are then kept too.",
            metavar="SIZE",
        ),
    ]
    compress: Annotated[
        bool,
        Option("Store the pictures as files, without loss, and not as arrays. A JPEG or PNG is kept as it is.", False),
    ]
    allow_skips: Annotated[
        bool, Option("Finish the dataset even if the archive is cut off, or over 5% of it cannot be read.", False)
    ]
    to: Annotated[
        Literal["minari", "lerobot"] | None,
        Option("Write the format minari or lerobot instead. The source may then be a dataset.", metavar="FORMAT"),
    ]


def _size(given: int | tuple[int, int] | str | None) -> tuple[int, ...]:
    """Return the longest side, or the height and the width, that `resize` asks for. None gives ()."""
    if given is None:
        return ()
    text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given).strip().lower()
    is_size = re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})?", text)
    sides = tuple(int(side) for side in text.split("x")) if is_size else ()
    if not sides or not all(0 < side <= LARGEST_PICTURE_SIDE for side in sides):
        raise InputError(
            f"--resize: {given!r:.60} is no size. Give the longest side, such as 256, or the height and the width, "
            f"such as 88x200, in pixels up to {LARGEST_PICTURE_SIDE:,}."
        )
    return sides


def _export(source: Path, target: Path, to: str) -> Manifest:
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not empty. Choose a new folder.")
    store = open_any(source)
    if ACTION not in store.fields:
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


def _as_float(number: float | None) -> float | None:
    """Return 25 as 25.0, so that a function's call and a command describe their dataset alike."""
    return None if number is None else float(number)


def _conversion(source: Path, options: ConvertOptions) -> Conversion:
    if options["full_lock"] == (options["steering_centre"] or 0):
        raise InputError("--full-lock is the value of straight ahead. Give that of a full right turn.")
    if options["full_pedal"] == 0:
        raise InputError("--full-pedal is 0. Give the value of a pedal that is pressed all the way.")
    reading = Options(
        speed_unit=options["speed_unit"],
        columns=None if options["columns"] is None else _columns(options["columns"]),
        steering_centre=_as_float(options["steering_centre"]),
        full_lock=_as_float(options["full_lock"]),
        full_pedal=_as_float(options["full_pedal"]),
        action_range=options["action_range"],
    )
    return Conversion(
        source,
        reading,
        cameras=declared_cameras(options["camera"]),
        vehicle=Vehicle.parse(options["vehicle"]),
        size=_size(options["resize"]),
        compress=options["compress"],
        allow_skips=options["allow_skips"],
    )


@takes_options(ConvertOptions)
def convert(source: PathArgument, output: PathArgument, **options: Unpack[ConvertOptions]) -> dict[str, Any]:
    """Turn a recording into a dataset, as `coach convert` does. The same call again resumes::

        coach.convert("my_drive", "datasets/mine", camera="fov=90,forward=1.3,up=1.3,pitch=0")["frames"]

    Args:
        source: The recording: a folder, a file, or a tar or zip archive. Its format is recognised.
        output: The dataset's folder.

    Returns:
        The "folder", its numbers of "frames" and "episodes", the names of its "fields", and what was "skipped", as
        dicts of "file" and "reason".
    """
    origin = as_path(source, "source")
    folder = as_path(output, "output")
    conversion = _conversion(origin, options)
    if not options["to"]:
        manifest = convert_recording(conversion, folder)
        report(folder, manifest)
    elif conversion != Conversion(origin):
        raise InputError("--to takes no flag that describes a recording. Convert it first, and export the dataset.")
    else:
        manifest = _export(origin, folder, options["to"])
    return {
        "folder": str(folder),
        "frames": sum(manifest.shard_frames),
        "episodes": len(manifest.episodes),
        "fields": list(manifest.fields),
        "skipped": [{"file": entry.file, "reason": entry.reason} for entry in manifest.skipped],
    }
