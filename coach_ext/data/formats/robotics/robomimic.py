"""Reads robomimic's HDF5 layout, which MimicGen and LIBERO use too: a group data/demo_N for each demonstration."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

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
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Rows, Trajectory, holds_numbers, recording_of_files, split_of
from coach_ext.data.formats.common.tree import Tree, natural_order
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED, flattened

#: By the name of a demonstration's array, its field.
_FIELDS = {"actions": ACTION, "rewards": REWARD, "dones": TERMINATED}


def _has_layout(path: Path) -> bool:
    with contextlib.suppress(UnusableError), hdf5.opened(path) as file, reading_library():
        demos = file.get("data")
        return isinstance(demos, h5py.Group) and any(name.startswith("demo") for name in demos)
    return False


def _has_only_states(path: Path) -> bool:
    """Say whether a file can be read and lacks observations, judging by its first demonstration."""
    with contextlib.suppress(UnusableError), hdf5.opened(path) as file, reading_library():
        first_demo = next(iter(file["data"].values()), ())
        return "obs" not in first_demo
    return False


def _find(tree: Tree) -> list[Path]:
    """Return all HDF5 files if one has the layout, so that the damaged ones are counted."""
    paths = tree.named(hdf5.FILE_NAME)
    return paths if any(map(_has_layout, paths)) else []


def _columns(demo: h5py.Group, notes: list[str]) -> dict[str, Rows]:
    """Return a demonstration's arrays by field, and add to `notes` what is assumed or left out."""
    all_arrays = hdf5.arrays_in(demo)
    arrays = {name: array for name, array in all_arrays.items() if holds_numbers(array)}
    if "actions" not in arrays:
        raise UnusableError("it has no actions")

    # By field, the name of its array.
    sources = flattened({name.removeprefix("obs/"): name for name in arrays if name.startswith("obs/")})
    if not sources and "states" in arrays:
        sources = {OBSERVATION: "states"}
        notes.append("it has no obs, so the simulator's states are the observation")
    if not sources:
        raise UnusableError("it has neither obs nor states")
    sources |= {field: name for name, field in _FIELDS.items() if name in arrays}
    unused = [name for name in all_arrays if name not in sources.values() and not name.startswith("next_obs")]
    notes += left_out_note(unused, "arrays")
    return {field: Rows(arrays[name], range(len(arrays[name]))) for field, name in sources.items()}


def _held_out_demos(file: h5py.File) -> set[str]:
    masks = hdf5.arrays_in(file["mask"]) if "mask" in file else {}
    return set(masks["valid"][:].astype(str)) if "valid" in masks else set()


def _demonstrations(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    with hdf5.opened(path) as file:
        with reading_library():
            names = sorted(file["data"], key=natural_order)
            held_out = _held_out_demos(file)
        if held_out:
            notes.append("mask/valid is the validation split")
        for name in names:
            try:
                with reading_library():
                    columns = _columns(file["data"][name], notes)
                trajectory = Trajectory(name, columns, split=split_of(name, held_out))
            except UnusableError as error:
                trajectory = Trajectory(name, {}, flaw=str(error))
            yield trajectory


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    request = FieldRequest.of(options)
    # robomimic's downloads put the raw demonstrations beside the same ones with observations.
    raw = [path for path in paths if _has_only_states(path)]
    others = [path for path in paths if path not in raw]
    if not any(_has_layout(path) for path in others):
        return recording_of_files(tree, paths, _demonstrations, request)
    recording = recording_of_files(tree, others, _demonstrations, request)
    recording.notes.extend(left_out_note(map(tree.name_of, raw), "files without obs"))
    return recording


IMPORTER = Importer("robomimic HDF5", _find, _read, options={"columns"}, revision=2)
