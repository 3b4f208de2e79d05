"""Reads the Hugging Face datasets of the `imitation` library, in which a row is a trajectory.

On disk they are folders of Arrow files, and on the hub they are Parquet files.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.data.formats.common import parquet
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, reading_library
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of_files
from coach_ext.data.formats.common.tree import Tree, natural_order
from coach_ext.data.formats.rl.imitation import TIME_LIMIT, trajectory_columns
from coach_ext.data.manifest import Split
from coach_ext.data.transitions import flattened

if TYPE_CHECKING:
    from pyarrow import RecordBatch

#: The files called cache-*.arrow hold what was computed from a dataset, and would repeat its episodes.
_ARROW_FILE_NAME = r"(?!cache-).*\.arrow"
_NEEDED = {"obs", "acts"}
_SHARD_NAME = re.compile(r"(?P<stem>.*-)(?P<number>[0-9]{5})(?P<count>-of-[0-9]{5})")
_HELD_OUT_SPLITS = ("validation", "valid", "val", "dev", "eval", "test")


def _is_arrow(path: Path) -> bool:
    return path.suffix.lower() == ".arrow"


def _column_names(path: Path) -> list[str]:
    if not _is_arrow(path):
        return parquet.column_names(path)
    with contextlib.suppress(UnusableError), reading_library(), path.open("rb") as file:
        return list(parquet.arrow().ipc.open_stream(file).schema.names)
    return []


def _find(tree: Tree) -> list[Path]:
    """Return all files of a kind if one has the library's columns, so that the damaged ones are counted."""
    for pattern in (_ARROW_FILE_NAME, parquet.FILE_NAME):
        paths = tree.named(pattern)
        if any(_NEEDED.issubset(_column_names(path)) for path in paths):
            return paths
    return []


def _rows(path: Path) -> Iterator["RecordBatch"]:
    """Yield each row of a file as a batch of its own. Raise UnusableError on reaching damage."""
    if not _is_arrow(path):
        yield from parquet.batches(path, rows=1)
        return
    with reading_library(), parquet.arrow().memory_map(str(path)) as file:
        for batch in parquet.arrow().ipc.open_stream(file):
            batch.validate(full=True)
            for row in range(len(batch)):
                yield batch.slice(row, 1)


def _observations(row: "RecordBatch") -> dict[str, np.ndarray]:
    """Return a row's observations by field. A dict of them is a struct of lists, or a list of structs."""
    arrow = parquet.arrow()
    column = row.column("obs")
    if arrow.types.is_struct(column.type):
        parts = arrow.RecordBatch.from_struct_array(column)
        return flattened({name: parquet.numbers(parts, name)[0] for name in parts.column_names})
    if arrow.types.is_list(column.type) and arrow.types.is_struct(column.type.value_type):
        steps = arrow.RecordBatch.from_struct_array(column.flatten())
        return flattened({name: parquet.numbers(steps, name) for name in steps.column_names})
    return flattened(parquet.numbers(row, "obs")[0])


def _hit_time_limit(row: "RecordBatch") -> bool:
    """Say whether a row's last info tells of a time limit. It is jsonpickle's text, and is read as plain JSON."""
    with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
        info = row.column("infos")[0][-1].as_py()
        flag = (json.loads(info) if isinstance(info, str) else info)[TIME_LIMIT]
        return bool(flag["value"] if isinstance(flag, dict) else flag)  # NumPy's truth values are written as dicts.
    return False


def _columns(row: "RecordBatch") -> dict[str, np.ndarray]:
    present = {name for name in row.column_names if not row.column(name).null_count}
    if not _NEEDED.issubset(present):
        raise UnusableError("it has no obs or no acts")
    rewards = parquet.numbers(row, "rews")[0] if "rews" in present else None
    terminates = None
    if "terminal" in present:
        terminates = bool(parquet.numbers(row, "terminal").any()) and not _hit_time_limit(row)
    return trajectory_columns(_observations(row), parquet.numbers(row, "acts")[0], rewards, terminates)


def _missing_shards(tree: Tree, paths: Sequence[Path]) -> list[Path]:
    """Return the shards that names such as data-00000-of-00002.arrow promise, and that a given folder lacks."""
    if len(list(tree.below(tree.root))) == 1:  # One file was given by itself.
        return []
    promised = {}
    present = set()
    for path in paths:
        match = _SHARD_NAME.match(path.name)
        if not match:
            continue
        # On the hub, each name ends in a hash of its own.
        present.add(path.with_name(match[0]))
        for number in range(int(match["count"].removeprefix("-of-"))):
            promised[path.with_name(f"{match['stem']}{number:05}{match['count']}")] = path.suffix
    return [path.with_name(path.name + suffix) for path, suffix in promised.items() if path not in present]


def _split_name(tree: Tree, path: Path) -> str:
    """Return the split that a file's name begins with, as on the hub, or else the name of its folder."""
    first_word = re.split(r"[-.]", path.name)[0]
    if first_word in ("train", *_HELD_OUT_SPLITS) or path.parent == tree.root:
        return first_word
    return path.parent.name


def _splits(tree: Tree, paths: Sequence[Path]) -> dict[Path, Split]:
    """Return the split of each file, or nothing unless there are files both to train on and to hold out."""
    held_out = {path for path in paths if _split_name(tree, path) in _HELD_OUT_SPLITS}
    if len(held_out) in (0, len(paths)):
        return {}
    return {path: "validation" if path in held_out else "train" for path in paths}


def _episodes(splits: Mapping[Path, Split], path: Path, notes: list[str]) -> Iterator[Trajectory]:
    if not path.exists():
        raise UnusableError("this shard is missing")
    for number, row in enumerate(_rows(path)):
        try:
            with reading_library():
                trajectory = Trajectory(f"episode {number}", _columns(row), split=splits.get(path))
        except UnusableError as error:
            trajectory = Trajectory(f"episode {number}", {}, flaw=str(error))
        yield trajectory


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    splits = _splits(tree, paths)
    shards = sorted([*paths, *_missing_shards(tree, paths)], key=natural_order)
    recording = recording_of_files(tree, shards, functools.partial(_episodes, splits), FieldRequest.of(options))
    held_out = sorted({_split_name(tree, path) for path, split in splits.items() if split == "validation"})
    if held_out:
        recording.notes.append(f"the validation split is {' and '.join(held_out)}")
    return recording


IMPORTER = Importer("imitation's Arrow or Parquet", _find, _read, options={"columns"})
