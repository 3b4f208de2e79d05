"""Reads Minari datasets, through the `minari` package."""

import functools
from pathlib import Path
from typing import Any

import h5py

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError, missing_extra
from coach_ext.core.spaces import Space
from coach_ext.data import transitions
from coach_ext.data.importers.json_records import read_record
from coach_ext.data.importers.recording import Options, Part, Recording, Tree, UnusableError, check_declared_size
from coach_ext.data.importers.trajectories import Trajectory, write_trajectory
from coach_ext.data.writer import DatasetWriter

NAME = "Minari dataset"
OPTIONS: set[str] = set()
#: Where our export keeps the names, units and views that Gymnasium's spaces cannot hold.
OWN_METADATA = "coach_ext"
#: Minari checks its files with assertions, and passes on what HDF5 and Arrow raise.
_DAMAGE = (
    AssertionError,
    AttributeError,
    LookupError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


def storage_class() -> Any:
    try:
        from minari.dataset.minari_storage import MinariStorage
    except ImportError:
        raise missing_extra("minari", "Minari's format") from None
    return MinariStorage


def find(tree: Tree) -> list[Path]:
    folders = {path.parent for path in tree.named(r"main_data\.hdf5")}
    folders |= {path.parents[1] for path in tree.named(r".*\.(arrow|parquet)")}
    return sorted(folder for folder in folders if (folder / "metadata.json").is_file())


def inputs(tree: Tree, paths: list[Path], options: Options) -> list[Path]:
    return [path for path in tree.files if path.is_relative_to(paths[0])]


def _open(folder: Path) -> tuple[Any, dict[str, Space], str]:
    metadata = read_record(folder / "metadata.json")
    # Without them Minari would make the environment, and so import whatever the file names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UnusableError("its metadata.json lacks the observation and action spaces")
    storage = storage_class().read(folder)
    fields, own = transitions.fields_of(storage.observation_space, storage.action_space), metadata.get(OWN_METADATA)
    if not own:
        return storage, fields, ""
    return (
        storage,
        {name: Space.from_json(own["fields"][name]) for name in fields if name in own["fields"]},
        str(own["simulator"]),
    )


def _check_sizes(file: Path, index: int) -> None:
    with h5py.File(file) as content:
        content[f"episode_{index}"].visititems(
            lambda _, item: check_declared_size(item) if isinstance(item, h5py.Dataset) else None
        )


def _write(storage: Any, index: int, writer: DatasetWriter) -> None:
    try:
        if (file := Path(storage.data_path, "main_data.hdf5")).is_file():
            _check_sizes(file, index)
        (episode,) = storage.get_episodes([index])
        # The observation after the last action has no label.
        columns = {name: values[:-1] for name, values in transitions.flattened(episode["observations"]).items()}
        columns |= transitions.flattened(episode["actions"], ACTION)
        columns |= {transitions.REWARD: episode["rewards"], transitions.TERMINATED: episode["terminations"]}
        columns = {name: columns[name][:] for name in writer.manifest.fields}
    except _DAMAGE as error:
        raise UnusableError(f"it is damaged ({str(error)[:100] or type(error).__name__})") from None
    write_trajectory(Trajectory(f"episode {index}", columns), writer)


def read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    if len(paths) > 1:
        raise InputError(f"{tree.root} holds {len(paths)} Minari datasets. Give one, such as {paths[0].parent}.")
    try:
        storage, fields, simulator = _open(paths[0])
        count = int(storage.total_episodes)
        if count > sum(path.stat().st_size for path in tree.files if path.is_file()):
            raise UnusableError(f"it cannot hold the {count:,} episodes that it claims")
    except InputError:
        raise
    except (UnusableError, ImportError, *_DAMAGE) as error:
        cause = str(error)[:200] or type(error).__name__
        raise InputError(
            f"{paths[0]} cannot be read as a Minari dataset ({cause}). Download or make it again."
        ) from None
    parts = (
        Part(f"episode {index}", functools.partial(_write, storage, index), (index + 1) / count)
        for index in range(count)
    )
    return Recording(fields, parts, simulator=simulator)
