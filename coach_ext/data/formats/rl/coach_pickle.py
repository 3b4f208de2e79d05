"""Reads the replay buffers that Coach pickled, from before release 0.10 to 1.0.1."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.machine import memory_bytes
from coach_ext.core.spaces import Space
from coach_ext.data import transitions
from coach_ext.data.formats.carla import corl2017
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.inert_pickle import Record, as_array
from coach_ext.data.formats.common.recording import Importer, Options, Recording, UnusableError, left_out_note
from coach_ext.data.formats.common.shared_fields import FieldRequest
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
    return tree.named(inert_pickle.FILE_NAME)


def _attribute(record: Record, name: str) -> Any:
    """Return an attribute of a pickled object, which some releases keep with a leading underscore, or None."""
    return record.state.get(f"_{name}", record.state.get(name))


def _is_game_over(transition: Record) -> bool:
    return bool(as_array(_attribute(transition, "game_over") or False))


def _episodes(root: Any) -> Iterator[list[Record]]:
    """Yield the transitions of each episode. `root` is a memory, or a list or a deque of episodes or transitions."""
    if isinstance(root, Record):
        root = _attribute(root, "buffer") or _attribute(root, "transitions")
    records = root.items if isinstance(root, Record) else root
    episode: list[Record] = []
    for record in records:
        if record.name == "Episode":
            episode += _attribute(record, "transitions")
            has_ended = True
        else:
            episode.append(record)
            has_ended = _is_game_over(record)
        if episode and has_ended:
            yield episode
            episode = []
    if episode:
        yield episode


def _observation(value: object) -> np.ndarray:
    """Return a pickled observation as an array. Coach keeps a stack as its frames and the axis to join them on."""
    if not isinstance(value, Record) or value.name != "LazyStack":
        return as_array(value)
    frames = value.state["history"]
    if isinstance(frames, Record):  # A deque is pickled with its items appended, or as its first argument.
        frames = frames.items or frames.arguments[0]
    return np.stack([as_array(frame) for frame in frames], value.state["axis"])


def _frame(transition: Record, texts: set[str]) -> dict[str, object]:
    """Return a transition's values by field. Observations that are text are left out, and named in `texts`."""
    state = _attribute(transition, "state")
    if isinstance(state, Record) and state.name == "OrderedDict":
        state = dict(state.items)
    observations = transitions.flattened(state)
    texts.update(name for name, value in observations.items() if isinstance(value, str))
    frame: dict[str, object] = {name: _observation(value) for name, value in observations.items() if name not in texts}
    frame[driving.ACTION] = as_array(_attribute(transition, "action"))[()]
    frame[transitions.REWARD] = as_array(_attribute(transition, "reward") or 0.0)
    frame[transitions.TERMINATED] = _is_game_over(transition)
    return frame


def _columns(episode: list[Record], texts: set[str]) -> dict[str, list[object]]:
    columns: dict[str, list[object]] = {}
    for transition in episode:
        for name, value in _frame(transition, texts).items():
            columns.setdefault(name, []).append(value)
    return columns


def _load(tree: Tree, path: Path, texts: set[str]) -> list[Trajectory]:
    """Return the episodes of one file, or its flaw. The names of observations that are text go into `texts`."""
    name = tree.name_of(path)
    try:
        with path.open("rb") as file:
            root = inert_pickle.load(file, _ALLOWED)
        return [
            Trajectory(f"{name}, episode {number}", _columns(episode, texts))
            for number, episode in enumerate(_episodes(root))
        ]
    except UnusableError as error:
        return [Trajectory(name, {}, flaw=str(error))]
    except inert_pickle.GARBLED:
        return [Trajectory(name, {}, flaw="it does not hold Coach's transitions")]


def _is_drive(columns: Mapping[str, Sequence[np.ndarray]]) -> bool:
    return (
        driving.MEASUREMENTS in columns
        and driving.COMMAND in columns
        and any(key in columns for key in _CAMERA_KEYS)
        and columns[driving.ACTION][0].shape == (3,)
    )


def _drives(trajectory: Trajectory, speed_factor: float) -> Iterator[Trajectory]:
    """Yield an episode with our driving fields. Frames with an unknown command are left out, and split it."""
    columns = trajectory.columns
    if trajectory.flaw or not _is_drive(columns):
        yield trajectory._replace(flaw=trajectory.flaw or "it is not a drive, as the others are")
        return
    commands = [_COMMANDS.get(code.item()) if code.size == 1 else None for code in columns[driving.COMMAND]]
    speeds = [measurements.ravel()[:1] * speed_factor for measurements in columns[driving.MEASUREMENTS]]
    camera = next(key for key in _CAMERA_KEYS if key in columns)
    first = 0
    for is_known, run in itertools.groupby(commands, lambda command: command is not None):
        length = len(list(run))
        rows = slice(first, first + length)
        drive = {
            driving.CAMERA: columns[camera][rows],
            driving.MEASUREMENTS: speeds[rows],
            driving.COMMAND: commands[rows],
            driving.ACTION: columns[driving.ACTION][rows],
        }
        flaw = None if is_known else f"{length} frames have an unknown command code"
        yield Trajectory(f"{trajectory.name}, from frame {first}", drive, flaw=flaw)
        first += length


def _driving_fields(path: Path, camera: Space) -> dict[str, Space]:
    """Return the CoRL2017 dataset's fields. Pictures of another size than its own get an unknown camera."""
    if camera.kind != "image":
        raise InputError(f"{path} has pictures of {camera}, where bytes are needed. Record it with uint8 images.")
    if camera.shape == corl2017.FIELDS[driving.CAMERA].shape:
        return corl2017.FIELDS
    return corl2017.FIELDS | {driving.CAMERA: driving.foreign_camera_space(*camera.shape)}


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    if sum(path.stat().st_size for path in paths) > memory_bytes() / 2:
        raise InputError(
            f"{paths[0]} is too large: pickles are read whole, so the limit is half of this machine's memory. "
            "Convert the recording that it was made from, or use a larger machine."
        )
    source = tree.root if len(paths) > 1 else paths[0]
    texts: set[str] = set()
    trajectories = [trajectory for path in paths for trajectory in _load(tree, path, texts)]
    usable = [trajectory for trajectory in trajectories if not trajectory.flaw]
    pickled_drives = [trajectory for trajectory in usable if _is_drive(trajectory.columns)]
    if 2 * len(pickled_drives) <= len(usable):
        if usable and options.speed_unit:
            raise InputError(f"{paths[0]} is not a drive, so --speed-unit has no use. Leave it out.")
        notes = left_out_note(sorted(texts), "texts")
        return recording_of(lambda: trajectories, source, notes, FieldRequest.of(options))

    if options.columns:
        raise InputError(f"{paths[0]} is a drive, whose fields are fixed, so --columns has no use. Leave it out.")
    # With speed as its only measurement it came from Coach's converter, which left it in km/h.
    has_only_speed = pickled_drives[0].columns[driving.MEASUREMENTS][0].size == 1
    speed_factor, note = options.speed_factor("km/h" if has_only_speed else "m/s")
    drives = [drive for trajectory in trajectories for drive in _drives(trajectory, speed_factor)]
    recording = recording_of(lambda: drives, source)
    fields = _driving_fields(paths[0], recording.fields[driving.CAMERA])
    return Recording(fields, recording.parts, notes=[note], simulator="carla08")


IMPORTER = Importer("Coach pickle", _find, _read, options={"speed_unit", "columns"}, revision=2)
