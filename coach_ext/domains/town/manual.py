"""A car in a town under the keyboard."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.filming import ONE_SLOT, screen_shot
from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE
from coach_ext.core.video import annotate
from coach_ext.driving.roads.town import Town
from coach_ext.driving.viewer import SCREEN
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.keyboard import Played
from coach_ext.filters.pipeline import Pipeline

#: How far a key turns the wheel in a step.
_STEERING_RATE = 0.08
#: How much of its angle the wheel keeps in a step in which no key turns it further.
_CENTRING = 0.5
_THROTTLE = 0.7


def _controls_for(keys: Collection[str], steer: float) -> np.ndarray:
    """Return the steer, throttle and brake that these held keys give, when the wheel was at `steer`."""

    def is_held(*names: str) -> bool:
        return any(name in keys for name in names)

    direction = int(is_held("right", "d")) - int(is_held("left", "a"))
    if direction * steer <= 0:
        steer *= _CENTRING
    steer = np.clip(steer + direction * _STEERING_RATE, -1, 1)
    if is_held("down", "s", "space"):
        return np.array([steer, 0, 1], np.float32)
    return np.array([steer, _THROTTLE if is_held("up", "w") else 0, 0], np.float32)


class TownManualControl:
    """Implements `ManualControl`. It records each pipeline's stored observation, as `coach collect` does."""

    help = "Drive with the arrows or W, A, S and D, and follow the command. A collision ends the episode."
    takes_turns = False

    def __init__(
        self,
        town: Town,
        backend: BackendChoice,
        pipelines: dict[str, Pipeline],
        episodes: Callable[[], Iterator[Episode]],
        folder: Path,
    ) -> None:
        self._environment = backend.open(town, pipelines | SCREEN, 1, folder)
        self._episodes = episodes
        identity = self._environment.backend.identity
        self._caption = f"{town.name} ({identity.label})"
        self.fields = {name: pipeline.stored for name, pipeline in pipelines.items()} | {ACTION: ACTION_SPACE}
        protocol = next(episodes()).protocol
        self.source = dataclasses.asdict(identity) | {
            "town": town.name,
            "driver": "a person",
            "command_timing": protocol.command_timing.to_json(),
            "car": protocol.world_rules.car,
        }
        self.frames_per_second = 1 / STEP_SECONDS

    def begin(self, episode_number: int) -> None:
        self._environment.begin(0, next(itertools.islice(self._episodes(), episode_number, None)))
        self._controls = np.zeros(3, np.float32)
        self._observations = self._environment.observe(ONE_SLOT)

    def picture(self) -> np.ndarray:
        return annotate(screen_shot(self._observations, self._controls), self._caption)

    def step(self, keys: Collection[str]) -> Played | None:
        self._controls = _controls_for(keys, self._controls[0])
        frame = {name: values[0] for name, values in self._observations.items()} | {ACTION: self._controls}
        finished = self._environment.step(ONE_SLOT, self._controls[None])
        if self._environment.steps(0) == 0:  # The server was lost, and the episode has begun again.
            return None
        self._observations = self._environment.observe(ONE_SLOT)
        return Played(frame, bool(finished))

    def close(self) -> None:
        self._environment.backend.close()
