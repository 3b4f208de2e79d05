"""Reads the replay buffers that Coach pickled, from before release 0.10 to 1.0.1."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.machine import memory_bytes
from coach_ext.data import transitions
from coach_ext.data.formats.carla import corl2017
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.inert_pickle import Record, as_array
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, left_out_note
from coach_ext.data.formats.common.trajectories import Trajectory, recording_of
from coach_ext.data.formats.common.tree import Tree

_COACH_NAMES = (
    "core_types.Transition",
    "core_types.Episode",
    "memories.memory.Episode",
    "memories.memory.Transition",
    "memories.memory.MemoryGranularity",
    "memories.episodic_experience_replay.EpisodicExperienceReplay",
    "memories.episodic.episodic_experience_replay.EpisodicExperienceReplay",
    "memories.experience_replay.ExperienceReplay",
    "memories.non_episodic.experience_replay.ExperienceReplay",
    "filters.observation.observation_stacking_filter.LazyStack",
    "utils.ReaderWriterLock",
)
#: A whole memory holds locks, which would try to reach the process that made them.
_LOCK_NAMES = ("managers.RebuildProxy", "managers.AcquirerProxy", "managers.Token", "process.AuthenticationString")
_ALLOWED = {
    *_COACH_NAMES,
    *(f"rl_coach.{name}" for name in _COACH_NAMES),
    *(f"multiprocessing.{name}" for name in _LOCK_NAMES),
}
_CAMERA_KEYS = (driving.CAMERA, "CameraRGB")
#: Coach's converter subtracts 2 from CARLA's codes.
_COMMANDS = {code - 2: command for code, command in driving.CARLA_COMMANDS.items()}


def _find(tree: Tree) -> list[Path]:
    return tree.named(r".*\.(p|pkl|pickle)")


def _field(record: Record, name: str) -> Any:
    return record.state.get(f"_{name}", record.state.get(name))


def _episodes(root: Any) -> Iterator[list[Record]]:
    if isinstance(root, Record):
        root = _field(root, "buffer") or _field(root, "transitions")
    episode: list[Record] = []
    for item in root.items if isinstance(root, Record) else root:
        episode += _field(item, "transitions") if item.name == "Episode" else [item]
        if episode and (item.name == "Episode" or as_array(_field(item, "game_over") or False)):
            yield episode
            episode = []
    if episode:
        yield episode


def _observation(value: Any) -> np.ndarray:
    if isinstance(value, Record) and value.name == "LazyStack":
        history = value.state["history"]
        frames = (history.items or history.arguments[0]) if isinstance(history, Record) else history
        return np.stack([as_array(frame) for frame in frames], value.state["axis"])
    return as_array(value)


def _columns(episode: list[Record], texts: set[str]) -> dict[str, list[Any]]:
    """The names of observations that are text go into `texts`."""
    columns: dict[str, list[Any]] = {}
    for step in episode:
        state = _field(step, "state")
        state = dict(state.items) if isinstance(state, Record) and state.name == "OrderedDict" else state
        seen = transitions.flattened(state)
        texts.update(name for name, value in seen.items() if isinstance(value, str))
        values: dict[str, Any] = {name: _observation(value) for name, value in seen.items() if name not in texts}
        values[driving.ACTION] = as_array(_field(step, "action"))[()]
        values[transitions.REWARD] = as_array(_field(step, "reward") or 0.0)
        values[transitions.TERMINATED] = bool(as_array(_field(step, "game_over") or False))
        for name, value in values.items():
            columns.setdefault(name, []).append(value)
    return columns


def _load(tree: Tree, path: Path, texts: set[str]) -> list[Trajectory]:
    name = tree.name_of(path)
    try:
        with path.open("rb") as file:
            root = inert_pickle.load(file, _ALLOWED)
        return [
            Trajectory(f"{name}, episode {number}", _columns(steps, texts))
            for number, steps in enumerate(_episodes(root))
        ]
    except UnusableError as error:
        return [Trajectory(name, {}, str(error))]
    except inert_pickle.GARBLED:
        return [Trajectory(name, {}, "it does not hold Coach's transitions")]


def _is_driving(columns: Any) -> bool:
    needed = {driving.MEASUREMENTS, driving.COMMAND}
    return (
        needed <= columns.keys()
        and any(key in columns for key in _CAMERA_KEYS)
        and columns[driving.ACTION][0].shape == (3,)
    )


def _driving(trajectory: Trajectory, speed_factor: float) -> Iterator[Trajectory]:
    """In our fields. Frames with an unknown command are left out, and split the episode."""
    if trajectory.flaw or not _is_driving(columns := trajectory.columns):
        yield trajectory._replace(flaw=trajectory.flaw or "it is not a drive, as the others are")
        return
    commands = [_COMMANDS.get(code.item()) if code.size == 1 else None for code in columns[driving.COMMAND]]
    camera, first = next(key for key in _CAMERA_KEYS if key in columns), 0
    for known, group in itertools.groupby(commands, lambda command: command is not None):
        rows = slice(first, first := first + len(list(group)))
        name = f"{trajectory.name}, from frame {rows.start}"
        part = {
            driving.CAMERA: columns[camera][rows],
            driving.MEASUREMENTS: [values.ravel()[:1] * speed_factor for values in columns[driving.MEASUREMENTS][rows]],
            driving.COMMAND: commands[rows],
            driving.ACTION: columns[driving.ACTION][rows],
        }
        yield Trajectory(name, part, None if known else f"{rows.stop - rows.start} frames have an unknown command code")


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    if sum(path.stat().st_size for path in paths) > memory_bytes() / 2:
        raise InputError(
            f"{paths[0]} is too large: pickles are read whole, so the limit is half of this machine's memory. "
            "Convert the recording that it was made from, or use a larger machine."
        )
    texts, source = set[str](), tree.root if len(paths) > 1 else paths[0]
    trajectories = [trajectory for path in paths for trajectory in _load(tree, path, texts)]
    fields = (recording := recording_of(lambda: trajectories, source, left_out_note(sorted(texts), "texts"))).fields
    columns = next(item.columns for item in trajectories if not item.flaw)
    if not _is_driving(columns):
        if options.speed_unit:
            raise InputError(f"{paths[0]} is not a drive, so --speed-unit has no use. Leave it out.")
        return recording
    # With speed as its only measurement it came from Coach's converter, which left it in km/h.
    factor, note = options.speed_factor("km/h" if columns[driving.MEASUREMENTS][0].size == 1 else "m/s")
    camera = next(fields[key] for key in _CAMERA_KEYS if key in fields)
    if camera.kind != "image":
        raise InputError(f"{paths[0]} has pictures of {camera}, where bytes are needed. Record it with uint8 images.")
    if camera.shape == corl2017.FIELDS[driving.CAMERA].shape:
        fields = corl2017.FIELDS
    else:
        fields = corl2017.FIELDS | {driving.CAMERA: driving.foreign_camera_space(*camera.shape)}
    drives = [drive for trajectory in trajectories for drive in _driving(trajectory, factor)]
    return Recording(fields, recording_of(lambda: drives, source).parts, [note], "carla08")


IMPORTER = Importer("Coach pickle", _find, _read, {"speed_unit"})
