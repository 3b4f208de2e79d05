"""The formats that are read, and which of them a recording has."""

import contextlib
from pathlib import Path

from coach_ext.core import console, text_tables
from coach_ext.core.errors import InputError
from coach_ext.data.formats import plain_arrays
from coach_ext.data.formats.carla import bench2drive, carla_garage, coiltraine, corl2017
from coach_ext.data.formats.common import archives, hdf5, npz, parquet
from coach_ext.data.formats.common.recording import Importer
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.driving_logs import donkeycar, driving_log, jetracer
from coach_ext.data.formats.rl import coach_csv, coach_pickle, imitation_npz, minari_dataset, rllib_json, rllib_parquet
from coach_ext.data.formats.robotics import diffusion_policy, lerobot, robomimic

#: Where one of these is found beside the format that is read, the user is told.
_FOLDER_FORMATS = (
    minari_dataset,
    lerobot,
    diffusion_policy,
    donkeycar,
    coiltraine,
    carla_garage,
    bench2drive,
    coach_csv,
    driving_log,
    jetracer,
)
#: These come last, since a project's folder holds such files for other purposes too.
_FILE_FORMATS = (robomimic, corl2017, imitation_npz, plain_arrays, rllib_parquet, rllib_json, coach_pickle)
IMPORTERS: list[Importer] = [module.IMPORTER for module in (*_FOLDER_FORMATS, *_FILE_FORMATS)]


def recognise(source: Path, tree: Tree) -> tuple[Importer, list[Path]]:
    """The first importer that finds anything, and what it finds."""
    for importer in IMPORTERS:
        if found := importer.find(tree):
            return importer, found
    known = ", ".join(importer.name for importer in IMPORTERS)
    raise InputError(
        f"{source} holds no recording in a known format. {_hint(source, tree)}"
        f"Give the folder or archive of one of: {known}."
    )


def warn_of_other_formats(tree: Tree, chosen: Importer) -> None:
    for other in IMPORTERS[IMPORTERS.index(chosen) + 1 : len(_FOLDER_FORMATS)]:
        with contextlib.suppress(InputError):
            for path in other.find(tree)[:1]:
                console.warn(
                    f"{tree.name_of(path)} is in another format ({other.name}), and is left out. Convert it by itself."
                )


def _hint(source: Path, tree: Tree) -> str:
    """What the likeliest file holds instead. Raises InputError if it cannot be read."""
    readers = {hdf5.FILE_NAME: hdf5.top_names, npz.FILE_NAME: npz.array_names, parquet.FILE_NAME: parquet.column_names}
    for pattern, names_in in readers.items():
        for path in tree.named(pattern)[:1]:
            if not (names := sorted(map(str, names_in(path) or ()))):
                cause = f"{tree.name_of(path)} is empty, cut off or damaged"
                raise InputError(f"{source} has no usable frame ({cause}). Download or save it again.")
            if lerobot.EPISODE in names:
                return f"{tree.name_of(path)} is a part of a LeRobot dataset, whose folder has meta/info.json. "
            return f"{tree.name_of(path)} has {', '.join(names)[:300]}, which is none of their layouts. "
    for path in filter(Path.is_file, tree.named(r".*\.(csv|tsv)")[:1]):
        lines = text_tables.first_lines(path).strip().splitlines()
        if len(lines) < 2:
            cause = "has no rows below its header" if lines else "is empty"
            raise InputError(f"{source} has no usable frame ({tree.name_of(path)} {cause}). Record or save it again.")
    if packed := [path for path in tree.named(r".*\.(tar|gz|tgz|xz|bz2|zip)") if archives.is_archive(path)]:
        return f"It holds archives, such as {tree.name_of(packed[0])}: unpack them, or give one. "
    return ""
