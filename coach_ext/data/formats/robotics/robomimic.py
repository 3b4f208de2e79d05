"""Reads robomimic's HDF5 layout, which MimicGen and LIBERO use too: a group data/demo_N for each demonstration."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.formats.common import hdf5
from coach_ext.data.formats.common.recording import (
    Importer,
    Options,
    Recording,
    UnusableError,
    left_out_note,
    reading_library,
)
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files
from coach_ext.data.formats.common.tree import Tree, natural_order
from coach_ext.data.manifest import Split
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, flattened

_FIELDS = {"actions": ACTION, "rewards": REWARD, "dones": TERMINATED}


def _has_layout(path: Path) -> bool:
    with contextlib.suppress(UnusableError), hdf5.opened(path) as file, reading_library():
        return isinstance(data := file.get("data"), h5py.Group) and any(name.startswith("demo") for name in data)
    return False


def _has_only_states(path: Path) -> bool:
    with contextlib.suppress(UnusableError), hdf5.opened(path) as file, reading_library():
        return not any("obs" in demo for demo in itertools.islice(file["data"].values(), 1))
    return False


def _find(tree: Tree) -> list[Path]:
    """All HDF5 files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(hdf5.FILE_NAME)
    return paths if any(map(_has_layout, paths)) else []


def _columns(demo: Any, notes: list[str]) -> dict[str, Rows]:
    found = hdf5.arrays_in(demo)
    arrays = {name: array for name, array in found.items() if holds_numbers(array)}
    if "actions" not in arrays:
        raise UnusableError("it has no actions")
    sources = flattened({name.removeprefix("obs/"): name for name in arrays if name.startswith("obs/")})
    if not sources and "states" in arrays:
        sources = {OBSERVATION: "states"}
        notes.append("it has no obs, so the simulator's states are the observation")
    if not sources:
        raise UnusableError("it has neither obs nor states")
    sources |= {field: name for name, field in _FIELDS.items() if name in arrays}
    notes += left_out_note(
        (name for name in found if name not in sources.values() and not name.startswith("next_obs")), "arrays"
    )
    return {field: Rows(arrays[name], range(len(arrays[name]))) for field, name in sources.items()}


def _demonstrations(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    with hdf5.opened(path) as file:
        with reading_library():
            names, masks = (
                sorted(file["data"], key=natural_order),
                hdf5.arrays_in(file["mask"]) if "mask" in file else {},
            )
            held_out = set(masks["valid"][:].astype(str)) if "valid" in masks else set()
        if held_out:
            notes.append("mask/valid is the validation split")
        for name in names:
            split: Split | None = None if not held_out else "validation" if name in held_out else "train"
            try:
                with reading_library():
                    trajectory = Trajectory(name, _columns(file["data"][name], notes), split=split)
            except UnusableError as error:
                trajectory = Trajectory(name, {}, str(error))
            yield trajectory


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    # robomimic's downloads put the raw demonstrations beside the same ones with observations.
    raw = [path for path in paths if _has_only_states(path)]
    raw = raw if any(_has_layout(path) for path in paths if path not in raw) else []
    recording = recording_of_files(tree, [path for path in paths if path not in raw], _demonstrations)
    recording.notes.extend(left_out_note(map(tree.name_of, raw), "files without obs"))
    return recording


IMPORTER = Importer("robomimic HDF5", _find, _read)
