"""Reads Minari datasets, through the `minari` package. Those from before Minari 0.5 keep their metadata elsewhere."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import missing_extra
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data import transitions
from coach_ext.data.formats.common import hdf5
from coach_ext.data.formats.common.json_records import read_record
from coach_ext.data.formats.common.recording import (
    FrameSink,
    Importer,
    Options,
    Part,
    Recording,
    UnusableError,
    all_below,
    left_out_note,
    only_one,
    reading_library,
)
from coach_ext.data.formats.common.shared_fields import FieldRequest, Outline, SharedFields, shared_fields
from coach_ext.data.formats.common.trajectories import Trajectory, split_of, write_trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import Split

if TYPE_CHECKING:
    from minari.dataset.minari_storage import MinariStorage

#: Where our export keeps the names, units and views that Gymnasium's spaces cannot hold.
OWN_METADATA = "coach_ext"
_METADATA_FILE = "metadata.json"
_HDF5_FILE = "main_data.hdf5"
#: By the name of an episode's array, its field.
_OUTCOMES = {"rewards": transitions.REWARD, "terminations": transitions.TERMINATED}
_EPISODE_ARRAYS = ("observations", "actions", *_OUTCOMES)


def storage_class() -> "type[MinariStorage]":
    """Import and return Minari's class of storage. Raises InputError if the package is not installed."""
    try:
        from minari.dataset.minari_storage import MinariStorage
    except ImportError:
        raise missing_extra("minari", "Minari's format") from None
    return MinariStorage


def _find(tree: Tree) -> list[Path]:
    """Return the folders that hold Minari's HDF5 file, or its metadata above folders of Arrow or Parquet files."""
    with_hdf5 = {path.parent for path in tree.named(_HDF5_FILE)}
    above_tables = {folder.parent for folder in tree.folders if tree.names_in(folder, r".*\.(arrow|parquet)")}
    with_tables = {folder for folder in above_tables if folder / _METADATA_FILE in tree}
    return sorted(with_hdf5 | with_tables)


def _nested(node: h5py.Group | h5py.Dataset, reads: bool = True) -> object:
    """Return the arrays of an HDF5 group in dicts, and in tuples where Minari numbers its members."""
    if not isinstance(node, h5py.Group):
        return node[()] if reads else node
    if "_index_0" in node:
        return tuple(_nested(node[f"_index_{index}"], reads) for index in range(len(node)))
    return {name: _nested(member, reads) for name, member in node.items()}


def _read_episode(folder: Path, storage: "MinariStorage | None", index: int) -> Mapping[str, object]:
    """Return an episode's arrays by Minari's names. A dataset from before Minari 0.5 has no `storage`."""
    if storage is None or (folder / _HDF5_FILE).is_file():
        with hdf5.opened(folder / _HDF5_FILE) as file:
            group = file[f"episode_{index}"]
            hdf5.arrays_in(group)  # It refuses arrays that declare more than the file holds.
            present = [name for name in _EPISODE_ARRAYS if name in group]
            if storage is None or len(present) < len(_EPISODE_ARRAYS):  # Minari reads only whole episodes.
                return {name: _nested(group[name]) for name in present}
    return dict(*storage.get_episodes([index]))


def _by_field(episode: Mapping[str, object], fields: Iterable[str]) -> dict[str, Any]:
    """Return an episode's array for each of the fields that it has."""
    arrays = transitions.flattened(episode["observations"]) | transitions.flattened(episode["actions"], ACTION)
    arrays |= {field: episode[name] for name, field in _OUTCOMES.items() if name in episode}
    # A field of our own export may have a name that flattening changes, such as one with a dot.
    keys = {field: field if field in arrays else transitions.field_name(field) for field in fields}
    return {field: arrays[key] for field, key in keys.items() if key in arrays}


def _outlines(folder: Path, fields: Collection[str], count: int) -> list[Outline]:
    """Return which of the declared fields each episode has. Only in an HDF5 file can that be seen without reading."""
    outlines = []
    with contextlib.suppress(UnusableError), hdf5.opened(folder / _HDF5_FILE) as file:
        for index in range(count):
            with contextlib.suppress(UnusableError), reading_library():
                group = file[f"episode_{index}"]
                episode = {name: _nested(group[name], reads=False) for name in _EPISODE_ARRAYS if name in group}
                arrays = _by_field(episode, fields)
                outlines.append(Outline(tuple(arrays), min(map(len, arrays.values()))))
    return outlines or [Outline(fields, frames=1)]


def _write_episode(
    read: Callable[[], Mapping[str, object]], name: str, split: Split | None, shared: SharedFields, sink: FrameSink
) -> None:
    with reading_library():
        episode = read()
        # The observation after the last action has no label.
        observations = transitions.flattened(episode["observations"])
        columns = {}
        for field, values in _by_field(episode, sink.fields).items():
            is_observation = field in observations or transitions.field_name(field) in observations
            columns[field] = values[:-1] if is_observation else values[:]
    shared.require_in(columns)
    write_trajectory(Trajectory(name, columns, split=split), sink)


def _read_metadata(folder: Path, is_old: bool) -> dict[str, Any]:
    if is_old:
        with hdf5.opened(folder / _HDF5_FILE) as file:
            metadata = dict(file.attrs)
    else:
        metadata = read_record(folder / _METADATA_FILE)
    # Without the spaces Minari would make the environment, and so import whatever the file names.
    if "observation_space" in metadata and "action_space" in metadata:
        return metadata
    if is_old:
        raise UnusableError(f"it has no {_METADATA_FILE}, and is not from Minari 0.4 either")
    raise UnusableError(f"its {_METADATA_FILE} lacks the observation and action spaces")


def _exported_fields(flat_names: Iterable[str], stored_spaces: Mapping[str, dict[str, object]]) -> dict[str, Space]:
    """Return the fields with the names and spaces that they had before our export. `flat_names` gives the order."""
    original_names = {transitions.field_name(name): name for name in stored_spaces}
    original_names |= {name: name for name in stored_spaces}
    names = [original_names[name] for name in flat_names if name in original_names]
    return {name: Space.from_json(stored_spaces[name]) for name in names}


def _recording(tree: Tree, folder: Path, request: FieldRequest) -> Recording:
    storage_type = storage_class()
    from minari.serialization import deserialize_space

    is_old = not (folder / _METADATA_FILE).is_file()
    metadata = _read_metadata(folder, is_old)
    storage = None if is_old else storage_type.read(folder)
    observation_space = deserialize_space(metadata["observation_space"])
    action_space = deserialize_space(metadata["action_space"])
    fields = transitions.fields_of(observation_space, action_space)
    exported = metadata.get(OWN_METADATA) or {}
    if exported:
        fields = _exported_fields(fields, exported["fields"])
    held_out = set(exported.get("validation", ()))
    count = int(metadata["total_episodes"])
    if count > sum(path.stat().st_size for path in tree.below(folder)):
        raise UnusableError(f"it cannot hold the {count:,} episodes that it claims")
    labels = list(exported.get("labels", ()))
    shared = shared_fields(_outlines(folder, fields, count), folder, request._replace(labels=labels))
    fields = {name: space for name, space in fields.items() if name in shared.names}

    def part(index: int) -> Part:
        name = f"episode {index}"
        read = functools.partial(_read_episode, folder, storage, index)
        write = functools.partial(_write_episode, read, name, split_of(index, held_out), shared)
        return Part(name, write, progress=(index + 1) / count)

    return Recording(
        fields,
        parts=map(part, range(count)),
        notes=left_out_note(transitions.texts_in(observation_space), "texts") + shared.notes,
        simulator=str(exported.get("simulator", "")),
        vehicle=Vehicle.parse(exported.get("vehicle")),
        labels=[name for name in labels if name in fields],
        fps=float(exported.get("fps", 0)) or None,
    )


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    only_one(tree, [path.parent for path in paths], "Minari datasets")
    with reading_library():
        return _recording(tree, paths[0], FieldRequest.of(options))


IMPORTER = Importer("Minari dataset", _find, _read, options={"columns"}, inputs=all_below, revision=2)
