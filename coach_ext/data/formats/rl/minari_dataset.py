"""Reads Minari datasets, through the `minari` package. Those from before Minari 0.5 keep their metadata elsewhere."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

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
from coach_ext.data.formats.common.trajectories import Trajectory, write_trajectory
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.manifest import Split

#: Where our export keeps the names, units and views that Gymnasium's spaces cannot hold.
OWN_METADATA = "coach_ext"
_METADATA, _ARRAYS = "metadata.json", "main_data.hdf5"
_SPACES = ("observation_space", "action_space")


def storage_class() -> Any:
    try:
        from minari.dataset.minari_storage import MinariStorage
    except ImportError:
        raise missing_extra("minari", "Minari's format") from None
    return MinariStorage


def _find(tree: Tree) -> list[Path]:
    folders = {folder.parent for folder in tree.folders if tree.names_in(folder, r".*\.(arrow|parquet)")}
    return sorted(
        {path.parent for path in tree.named(_ARRAYS)} | {item for item in folders if item / _METADATA in tree}
    )


def _nested(item: Any) -> Any:
    """An HDF5 group as dicts, and as tuples where Minari numbers its members."""
    if not isinstance(item, h5py.Group):
        return item[()]
    if "_index_0" in item:
        return tuple(_nested(item[f"_index_{index}"]) for index in range(len(item)))
    return {name: _nested(member) for name, member in item.items()}


def _episode(folder: Path, storage: Any, index: int) -> Mapping[str, Any]:
    if (folder / _ARRAYS).is_file():
        with hdf5.opened(folder / _ARRAYS) as file:
            hdf5.arrays_in(group := file[f"episode_{index}"])
            if not storage:
                return {name: _nested(group[name]) for name in ("observations", "actions", "rewards", "terminations")}
    return dict(*storage.get_episodes([index]))


def _write(read: Callable[[], Mapping[str, Any]], name: str, split: Split | None, sink: FrameSink) -> None:
    with reading_library():
        episode = read()
        # The observation after the last action has no label.
        columns = {name: values[:-1] for name, values in transitions.flattened(episode["observations"]).items()}
        columns |= transitions.flattened(episode["actions"], ACTION)
        columns |= {transitions.REWARD: episode["rewards"], transitions.TERMINATED: episode["terminations"]}
        columns = {name: columns[name if name in columns else transitions.field_name(name)][:] for name in sink.fields}
    write_trajectory(Trajectory(name, columns, split=split), sink)


def _recording(tree: Tree, folder: Path) -> Recording:
    storage_kind, is_old = storage_class(), not (folder / _METADATA).is_file()
    from minari.serialization import deserialize_space

    if is_old:
        with hdf5.opened(folder / _ARRAYS) as file:
            metadata = dict(file.attrs)
    else:
        metadata = read_record(folder / _METADATA)
    # Without them Minari would make the environment, and so import whatever the file names.
    if not metadata.keys() >= set(_SPACES):
        missing = f"it has no {_METADATA}, and is not from Minari 0.4 either"
        raise UnusableError(missing if is_old else f"its {_METADATA} lacks the observation and action spaces")
    storage, spaces = (
        None if is_old else storage_kind.read(folder),
        [deserialize_space(metadata[key]) for key in _SPACES],
    )
    fields, own = transitions.fields_of(*spaces), metadata.get(OWN_METADATA) or {}
    if own:
        ours = {transitions.field_name(name): name for name in own["fields"]} | {name: name for name in own["fields"]}
        fields = {ours[name]: Space.from_json(own["fields"][ours[name]]) for name in fields if name in ours}
    held_out = set(own.get("validation", ()))
    if (count := int(metadata["total_episodes"])) > sum(path.stat().st_size for path in tree.below(folder)):
        raise UnusableError(f"it cannot hold the {count:,} episodes that it claims")

    def part(index: int) -> Part:
        name, read = f"episode {index}", functools.partial(_episode, folder, storage, index)
        split: Split | None = None if not held_out else "validation" if index in held_out else "train"
        return Part(name, functools.partial(_write, read, name, split), (index + 1) / count)

    notes = left_out_note(transitions.texts_in(spaces[0]), "texts")
    return Recording(
        fields,
        map(part, range(count)),
        notes,
        str(own.get("simulator", "")),
        vehicle=Vehicle.parse(own.get("vehicle")),
        labels=[name for name in own.get("labels", ()) if name in fields],
        fps=float(own.get("fps", 0)) or None,
    )


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    only_one(tree, [path.parent for path in paths], "Minari datasets")
    with reading_library():
        return _recording(tree, paths[0])


IMPORTER = Importer("Minari dataset", _find, _read, inputs=all_below)
