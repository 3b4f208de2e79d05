"""Reads the trajectories and the transitions that the `imitation` library pickled, without running the pickle."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.machine import memory_bytes
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.inert_pickle import Record, as_array
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError
from coach_ext.data.formats.common.shared_fields import FieldRequest
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of_files
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.rl.imitation import hit_time_limit, terminations, trajectory_columns
from coach_ext.data.transitions import REWARD, TERMINATED, flattened

_TRAJECTORIES = ("Trajectory", "TrajectoryWithRew")
_TRANSITIONS = ("Transitions", "TransitionsWithRew")
_ALLOWED = {
    *(f"imitation.data.types.{name}" for name in (*_TRAJECTORIES, *_TRANSITIONS, "DictObs")),
    "imitation.data.old_types.Trajectory",
    "imitation.util.rollout.Trajectory",
}
#: The library's first trajectories were named tuples of these.
_TUPLE_MEMBERS = ("acts", "obs", "rews", "infos")
#: A pickle names an object's class before its content, and so near its beginning.
_SNIFFED_BYTES = 4096


def _names_the_library(path: Path) -> bool:
    with path.open("rb") as file:
        beginning = file.read(_SNIFFED_BYTES)
    return b"imitation.data." in beginning or b"imitation.util." in beginning


def _find(tree: Tree) -> list[Path]:
    """Return all pickles if one is the library's, so that the damaged ones are counted."""
    paths = tree.named(inert_pickle.FILE_NAME)
    return paths if any(path.is_file() and _names_the_library(path) for path in paths) else []


def _observations(value: Any) -> dict[str, np.ndarray]:
    """Return the arrays of pickled observations by field. They are one array, or a `DictObs` of several."""
    if isinstance(value, Record) and value.name == "DictObs":
        value = value.state["_d"]
    if isinstance(value, Record) and value.name == "OrderedDict":
        value = dict(value.items)
    return {name: as_array(leaf) for name, leaf in flattened(value).items()}


def _rewards(members: Mapping[str, Any]) -> np.ndarray | None:
    return None if members.get("rews") is None else as_array(members["rews"])


def _trajectory_columns(record: Record) -> dict[str, np.ndarray]:
    members = record.state or dict(zip(_TUPLE_MEMBERS, record.arguments, strict=True))
    terminates = None
    if "terminal" in members:
        infos = inert_pickle.as_objects(members.get("infos"))
        terminates = bool(as_array(members["terminal"])) and not hit_time_limit(infos, -1)
    return trajectory_columns(_observations(members["obs"]), as_array(members["acts"]), _rewards(members), terminates)


def _episodes_of_transitions(members: Mapping[str, Any]) -> Iterator[dict[str, np.ndarray]]:
    """Yield the columns of each episode. One ends where it is done, or where the next step does not follow from it."""
    columns = _observations(members["obs"])
    dones = as_array(members["dones"]).astype(bool)
    is_last = dones.copy()
    is_last[-1] = True
    for name, following in _observations(members["next_obs"]).items():
        differs = following[:-1] != columns[name][1:]
        is_last[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))
    columns[ACTION] = as_array(members["acts"])
    rewards = _rewards(members)
    if rewards is not None:
        columns[REWARD] = rewards

    infos = inert_pickle.as_objects(members.get("infos"))
    for start, end in itertools.pairwise([0, *np.flatnonzero(is_last) + 1]):
        episode = {name: values[start:end] for name, values in columns.items()}
        terminates = bool(dones[end - 1]) and not hit_time_limit(infos, end - 1)
        yield episode | {TERMINATED: terminations(end - start, terminates)}


def _trajectories(record: Record) -> list[Trajectory]:
    """Return the unnamed episodes that one pickled object holds, or its flaw."""
    try:
        if record.name in _TRANSITIONS:
            return [Trajectory("", columns) for columns in _episodes_of_transitions(record.state)]
        return [Trajectory("", _trajectory_columns(record))]
    except UnusableError as error:
        return [Trajectory("", {}, flaw=str(error))]
    except inert_pickle.GARBLED:
        return [Trajectory("", {}, flaw="it is not a trajectory with arrays of numbers")]


def _episodes(path: Path, notes: list[str]) -> Iterator[Trajectory]:
    if path.stat().st_size > memory_bytes() / 2:
        raise InputError(
            f"{path} is too large: a pickle is read whole, so the limit is half of this machine's memory. "
            "Save it again with imitation.data.serialize.save, or use a larger machine."
        )
    with path.open("rb") as file:
        root = inert_pickle.load(file, _ALLOWED)
    records = inert_pickle.as_objects(root) or [root]
    trajectories = itertools.chain.from_iterable(map(_trajectories, records))
    for number, trajectory in enumerate(trajectories):
        yield trajectory._replace(name=f"episode {number}")


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    return recording_of_files(tree, paths, _episodes, FieldRequest.of(options))


IMPORTER = Importer("imitation's pickle", _find, _read, options={"columns"})
