"""Records a driver into a dataset, while noise pushes the car off its line so that recoveries are shown."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import console
from coach_ext.core.declared import to_json
from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.data.manifest import Manifest
from coach_ext.data.writer import writing_dataset
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.drivers import Driver
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.episode import Episode
from coach_ext.driving.suites import random_episodes
from coach_ext.driving.town import Town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.loop import Actor, play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import RecordingParameters

_LONGEST_EPISODE_STEPS = 400
#: A small recording still gets this many episodes, so that it has every command and something to hold out.
_FEWEST_EPISODES = 32
#: Episodes wait in memory until they end.
_BUFFER_BYTES = 512 * 2**20
_PULSE_SECONDS = (0.5, 2.0)


def steering_noise(steps: int, conditions: RecordingParameters, random: np.random.Generator) -> np.ndarray:
    """(steps,) of triangular pulses to either side, with pauses between them."""
    noise, share = np.zeros(steps), conditions.steering_noise_share
    mean_pause = np.mean(_PULSE_SECONDS) / STEP_SECONDS * (1 - share) / share if share else math.inf
    start = random.exponential(mean_pause)
    while start < steps:
        length = random.uniform(*_PULSE_SECONDS) / STEP_SECONDS
        height = conditions.steering_noise_peak * random.choice([-1, 1])
        noise += np.interp(np.arange(steps), [start, start + length / 2, start + length], [0, height, 0])
        start += length + random.exponential(mean_pause)
    return noise


class _Disturbed:
    """Adds steering noise to a driver's actions, and keeps the driver's own as `labels`."""

    def __init__(self, actor: Actor, environment: DrivingEnvironment, conditions: RecordingParameters) -> None:
        self._actor, self._environment, self._conditions = actor, environment, conditions
        self._noise: dict[int, tuple[Episode, Iterator[float]]] = {}
        self.labels = np.empty(0)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        self.labels = self._actor.act(observations, slots)
        actions = self.labels.copy()
        for row, slot in enumerate(slots):
            episode = self._environment.referees[slot].episode
            if slot not in self._noise or self._noise[slot][0] is not episode:
                random = np.random.default_rng([episode.scene.seed, 1])
                self._noise[slot] = episode, iter(steering_noise(_LONGEST_EPISODE_STEPS, self._conditions, random))
            actions[row, 0] += next(self._noise[slot][1])
        return actions


def recording_source(
    town: Town, conditions: RecordingParameters, driver: Driver, backend: BackendChoice, seed: int
) -> dict[str, Any]:
    """What a dataset's manifest says of a recording. The length is left out, so that one can be extended."""
    settings = {name: value for name, value in to_json(conditions).items() if name not in ("class", "frames")}
    return {
        "backend": backend.name,
        "backend_version": backend.version,
        "town": town.name,
        "driver": driver.digest,
        "seed": seed,
    } | settings


def record(
    folder: Path, town: Town, pipelines: dict[str, Pipeline], conditions: RecordingParameters, driver: Driver,
    backend: BackendChoice, seed: int,
) -> Manifest:  # fmt: skip
    """Record each pipeline's entry, and the driver's action, until `folder` holds `conditions.frames` frames."""
    for name, pipeline in driver.pipelines.items():
        if name not in pipelines or pipelines[name].entry != pipeline.entry:
            raise InputError(f"{driver.name} sees {name!r} as {pipeline.entry}, and this preset does not. Use its own.")
    fields = {name: pipeline.entry for name, pipeline in pipelines.items()} | {ACTION: ACTION_SPACE}
    steps = min(max(conditions.frames // _FEWEST_EPISODES, 10), _LONGEST_EPISODE_STEPS)
    slots = _BUFFER_BYTES // (steps * sum(space.size_bytes for space in fields.values()))

    with writing_dataset(folder, fields, recording_source(town, conditions, driver, backend, seed)) as writer:
        playing = 0

        def episodes() -> Iterator[Episode]:
            """As many as would fill the dataset if none ended early."""
            nonlocal playing
            for episode in random_episodes(town, conditions, seed, "recording"):
                if writer.frames + playing * steps >= conditions.frames:
                    return
                if f"episode {episode.number}" not in writer.manifest.parts:
                    playing += 1
                    yield dataclasses.replace(episode, time_limit_s=(steps - 0.5) * STEP_SECONDS, collision_ends=True)

        with (
            backend.open(town, pipelines, slots) as environment,
            console.progress("Recording", conditions.frames, writer.frames) as update,
        ):
            actor = _Disturbed(driver.actor(environment), environment, conditions)
            buffers: dict[int, list[Batch]] = defaultdict(list)
            while writer.frames < conditions.frames:
                for step in play(environment, actor, episodes()):
                    columns = step.observations | {ACTION: actor.labels}
                    for row, slot in enumerate(step.slots.tolist()):
                        buffers[slot].append({name: columns[name][row].copy() for name in fields})
                    for slot, result in step.finished.items():
                        frames, name = (
                            buffers.pop(slot)[: conditions.frames - writer.frames],
                            f"episode {result.episode.number}",
                        )
                        playing -= 1
                        if frames:
                            with writer.part(name):
                                writer.begin_episode(name)
                                writer.append({field: np.stack([frame[field] for frame in frames]) for field in fields})
                    update(writer.frames + sum(map(len, buffers.values())))
    return writer.manifest
