"""The formats that are read, and which of them a recording has."""

import contextlib
import itertools
from pathlib import Path

from coach_ext.core import console, text_tables
from coach_ext.core.errors import InputError
from coach_ext.core.stored import require_no_pointer
from coach_ext.data.formats import plain_arrays, unnamed_arrays
from coach_ext.data.formats.carla import bench2drive, carla_garage, coiltraine, corl2017
from coach_ext.data.formats.common import archives, hdf5, npz, parquet
from coach_ext.data.formats.common.file_kinds import other_content
from coach_ext.data.formats.common.recording import Importer
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.driving_logs import donkeycar, driving_log, jetracer, json_folder
from coach_ext.data.formats.rl import (
    coach_csv,
    coach_pickle,
    d3rlpy_dump,
    imitation_npz,
    imitation_pickle,
    imitation_tables,
    minari_dataset,
    rllib_json,
    rllib_parquet,
)
from coach_ext.data.formats.robotics import diffusion_policy, lerobot, lerobot_layout, robomimic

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
_FILE_FORMATS = (
    robomimic,
    corl2017,
    d3rlpy_dump,
    imitation_npz,
    plain_arrays,
    imitation_tables,
    rllib_parquet,
    rllib_json,
    imitation_pickle,
    coach_pickle,
    json_folder,
    unnamed_arrays,
)
IMPORTERS: list[Importer] = [module.IMPORTER for module in (*_FOLDER_FORMATS, *_FILE_FORMATS)]
_LONGEST_LIST_OF_NAMES = 300
_MOST_SNIFFED_FILES = 1000


def recognise(source: Path, tree: Tree) -> tuple[Importer, list[Path]]:
    """Return the first importer that finds anything in the tree, and what it finds. Raises InputError if none does."""
    for importer in IMPORTERS:
        paths = importer.find(tree)
        if paths:
            return importer, paths
    known = ", ".join(importer.name for importer in IMPORTERS)
    raise InputError(
        f"{source} holds no recording in a known format. {_hint(source, tree)}"
        f"Give the folder or archive of one of: {known}."
    )


def warn_of_other_formats(tree: Tree, chosen: Importer) -> None:
    """Warn of each of _FOLDER_FORMATS that the tree holds too. Those before the chosen one have found nothing."""
    later_folder_formats = IMPORTERS[IMPORTERS.index(chosen) + 1 : len(_FOLDER_FORMATS)]
    for other in later_folder_formats:
        with contextlib.suppress(InputError):
            paths = other.find(tree)
            if paths:
                name = tree.name_of(paths[0])
                console.warn(f"{name} is in another format ({other.name}), and is left out. Convert it by itself.")


def _hint(source: Path, tree: Tree) -> str:
    """Return a sentence and a space that say what the likeliest file holds instead of a recording, or "".

    Raises InputError if that file cannot be read or is empty.
    """
    for path in itertools.islice(tree.below(tree.root), _MOST_SNIFFED_FILES):
        require_no_pointer(path)
    readers = (
        ("HDF5", hdf5.FILE_NAME, hdf5.top_names),
        ("zip", npz.FILE_NAME, lambda path: npz.array_names(path) or None),
        ("Parquet", parquet.FILE_NAME, parquet.column_names),
    )
    for kind, pattern, names_in in readers:
        paths = tree.named(pattern)
        if paths:
            found = names_in(paths[0])
            if found == set():
                raise InputError(f"{source} has no usable frame ({paths[0].name} holds no arrays). Save it again.")
            names = sorted(map(str, found or ()))
            cause = None if names else other_content(paths[0], [kind])
            if cause:
                raise InputError(f"{paths[0]} cannot be read, as {cause}.")
            return _hint_from_names(source, tree.name_of(paths[0]), names)

    tables = tree.named(r".*\.(csv|tsv)")
    if tables and tables[0].is_file():
        _require_rows(source, tree, tables[0])
    packed = [path for path in tree.named(r".*\.(tar|gz|tgz|xz|bz2|zip)") if archives.is_archive(path)]
    if packed:
        return f"It holds archives, such as {tree.name_of(packed[0])}: unpack them, or give one. "
    return ""


def _hint_from_names(source: Path, file: str, names: list[str]) -> str:
    """Return the hint for a file whose arrays or columns have these names."""
    if not names:
        raise InputError(
            f"{source} has no usable frame ({file} is empty, cut off or damaged). Download or save it again."
        )
    if lerobot_layout.EPISODE in names:
        return f"{file} is a part of a LeRobot dataset, whose folder has meta/info.json. "
    return f"{file} has {', '.join(names)[:_LONGEST_LIST_OF_NAMES]}, which is none of their layouts. "


def _require_rows(source: Path, tree: Tree, table: Path) -> None:
    lines = text_tables.first_lines(table).strip().splitlines()
    if len(lines) < 2:
        cause = "has no rows below its header" if lines else "is empty"
        raise InputError(f"{source} has no usable frame ({tree.name_of(table)} {cause}). Record or save it again.")
