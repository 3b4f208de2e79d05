"""Records a driver into a dataset, while noise pushes the car off its line so that recoveries are shown."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE, PUPIL_ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.plain import to_json
from coach_ext.core.spaces import Batch
from coach_ext.data.manifest import Manifest
from coach_ext.data.recorded import Recorded, is_stored
from coach_ext.data.writer import DatasetWriter, writing_dataset
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.disturbance import Disturbance
from coach_ext.driving.drivers import Driver, warn_if_foreign
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.episode import Episode
from coach_ext.driving.suites import random_episodes
from coach_ext.driving.town import Town
from coach_ext.driving.world import STEP_SECONDS, Identity
from coach_ext.environments.loop import play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import RecordingParameters
from coach_ext.workers.pool import Pool, Work

_SHORTEST_EPISODE_STEPS, _LONGEST_EPISODE_STEPS = 10, 400
#: A server takes seconds to begin an episode, and CARLA 0.8's car then stands for 25 steps.
_SHORTEST_SERVER_EPISODE_STEPS = 60
#: A small recording still gets this many episodes, so that it has every command and something to hold out.
_FEWEST_EPISODES = 32
#: Episodes wait in memory until they end.
_BUFFER_BYTES = 512 * 2**20
_MOST_EPISODES_PER_TASK = 8


@dataclass(frozen=True)
class Pupil:
    """Drives in the recorded driver's place, except in `teacher_share` of the steps."""

    driver: Driver
    teacher_share: float


class _AtTheWheel:
    """Sends the car a driver's or a pupil's actions with noise on them, and keeps their own as `labels`."""

    def __init__(
        self, environment: DrivingEnvironment, driver: Driver, pupil: Pupil | None, conditions: RecordingParameters
    ) -> None:
        self._environment, self._conditions = environment, conditions
        self._actors = {ACTION: driver.actor(environment)}
        self._actors |= {PUPIL_ACTION: pupil.driver.actor(environment)} if pupil else {}
        self._teacher_share = pupil.teacher_share if pupil else 1.0
        self._noise: dict[int, Disturbance] = {}
        self._pupils_turn: dict[int, np.ndarray] = {}
        self.labels: Batch = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        self.labels = {name: actor.act(observations, slots) for name, actor in self._actors.items()}
        actions = np.empty_like(self.labels[ACTION])
        for row, slot in enumerate(slots.tolist()):
            referee = self._environment.referees[slot]
            if not referee.steps:
                random = np.random.default_rng([referee.episode.scene.seed, 1])
                self._noise[slot] = Disturbance(_LONGEST_EPISODE_STEPS, self._conditions, random)
                self._pupils_turn[slot] = random.random(_LONGEST_EPISODE_STEPS) >= self._teacher_share
            wanted = self.labels[PUPIL_ACTION if self._pupils_turn[slot][referee.steps] else ACTION][row]
            actions[row] = self._noise[slot].apply(wanted, referee.steps)
        return actions


def recording_source(
    town: Town, conditions: RecordingParameters, driver: Driver, identity: Identity, seed: int
) -> dict[str, Any]:
    """What a dataset's manifest says of a recording. The length is left out, so that one can be extended."""
    settings = {name: value for name, value in to_json(conditions).items() if name not in ("class", "frames")}
    return dataclasses.asdict(identity) | {"town": town.name, "driver": driver.digest, "seed": seed} | settings


def record(
    folder: Path, town: Town, pipelines: dict[str, Pipeline], conditions: RecordingParameters, driver: Driver,
    backend: BackendChoice, seed: int, pupil: Pupil | None = None, pool: Pool | None = None,
) -> Manifest:  # fmt: skip
    """Record each pipeline's entry, and the driver's action, until `folder` holds `conditions.frames` frames."""
    for name, pipeline in driver.pipelines.items():
        if name not in pipelines or pipelines[name].entry != pipeline.entry:
            raise InputError(f"{driver.name} sees {name!r} as {pipeline.entry}, and this preset does not. Use its own.")
    if conditions.scenery_layouts > 1 and backend.name != "builtin":
        console.say("Note: `scenery_layouts` is a setting of the built-in simulator, and has no effect on a server.")
    fields = {name: pipeline.entry for name, pipeline in pipelines.items()} | {ACTION: ACTION_SPACE}
    fields |= {PUPIL_ACTION: ACTION_SPACE} if pupil else {}
    shortest = _SHORTEST_EPISODE_STEPS if backend.name == "builtin" else _SHORTEST_SERVER_EPISODE_STEPS
    steps = min(max(conditions.frames // _FEWEST_EPISODES, shortest), _LONGEST_EPISODE_STEPS)
    slots = _BUFFER_BYTES // (steps * sum(space.size_bytes for space in fields.values()))
    per_layout = math.ceil(conditions.frames / steps / conditions.scenery_layouts)
    episodes = (
        dataclasses.replace(
            episode,
            scene=dataclasses.replace(episode.scene, scenery=episode.number // per_layout % conditions.scenery_layouts),
            time_limit_s=(steps - 0.5) * STEP_SECONDS,
            collision_ends=True,
        )
        for episode in random_episodes(town, conditions, seed, "recording", from_spots=backend.starts_at_spots_only)
    )
    with backend.open(town, pipelines, slots, folder) as environment:
        warn_if_foreign(driver.data_origin, environment.backend.identity)
        source = recording_source(town, conditions, driver, environment.backend.identity, seed)
        source |= {"pupil": pupil.driver.name, "teacher_share": pupil.teacher_share} if pupil else {}
        with writing_dataset(folder, fields, source) as writer:
            recorder = _Recorder(town, pipelines, conditions, driver, pupil, backend, folder, list(fields))
            # Small enough for every worker to get some, and for a task's frames to wait in memory.
            per_task = max(min(slots // 8, math.ceil(conditions.frames / steps / 8), _MOST_EPISODES_PER_TASK), 1)
            drive = pool.spread(recorder, per_task) if pool else functools.partial(recorder.drive_in, environment)
            _fill(writer, conditions.frames, drive, episodes, steps)
    return writer.manifest


@dataclass(frozen=True)
class _Recorder:
    town: Town
    pipelines: dict[str, Pipeline]
    conditions: RecordingParameters
    driver: Driver
    pupil: Pupil | None
    backend: BackendChoice
    folder: Path
    fields: list[str]

    def drive_in(self, environment: DrivingEnvironment, episodes: Iterable[Episode]) -> Generator[Recorded, None, None]:
        actor = _AtTheWheel(environment, self.driver, self.pupil, self.conditions)
        buffers: dict[int, list[Batch]] = defaultdict(list)
        for step in play(environment, actor, episodes):
            columns = step.observations | actor.labels
            for row, slot in enumerate(step.slots.tolist()):
                buffers[slot].append({name: columns[name][row].copy() for name in self.fields})
                if not environment.referees[slot].steps:  # Its server was lost, and it has begun again.
                    buffers[slot].clear()
            for slot, result in step.finished.items():
                yield Recorded.of(result.episode.number, buffers.pop(slot))

    def __call__(self, episodes: list[Episode]) -> Generator[Recorded, None, None]:
        with self.backend.open(self.town, self.pipelines, len(episodes), self.folder) as environment:
            yield from self.drive_in(environment, episodes)


def _fill(writer: DatasetWriter, total: int, drive: Work[Recorded], episodes: Iterator[Episode], steps: int) -> None:
    fresh = (episode for episode in episodes if not is_stored(writer, episode.number))
    with console.progress("Recording", total, writer.frames) as update:
        # Each round plays as many episodes as would fill the dataset if none ended early.
        while (missing := total - writer.frames) > 0:
            for recorded in drive(itertools.islice(fresh, math.ceil(missing / steps))):
                recorded.store(writer, total)
                update(writer.frames)
