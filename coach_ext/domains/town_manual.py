"""A car in a town under the keyboard."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.dashboard import SCREEN
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.video import driving_shot
from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE, COMMAND, MEASUREMENTS
from coach_ext.core.video import annotate
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.keyboard import Played
from coach_ext.filters.pipeline import Pipeline

_SLOTS = np.zeros(1, int)
#: How far a key turns the wheel in a step, and how much of its angle the wheel keeps without one.
_STEERING_RATE, _CENTRING = 0.08, 0.5
_THROTTLE = 0.7


class TownManualControl:
    """Implements `ManualControl`. It records each pipeline's entry, as `coach collect` does."""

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
        self._environment, self._episodes = backend.open(town, pipelines | SCREEN, 1, folder), episodes
        identity = self._environment.backend.identity
        self.fields = {name: pipeline.stored for name, pipeline in pipelines.items()} | {ACTION: ACTION_SPACE}
        self.source = dataclasses.asdict(identity) | {"town": town.name, "driver": "a person"}
        self.frames_per_second = 1 / STEP_SECONDS
        self._caption = f"{town.name} ({identity.label})"

    def begin(self, episode_number: int) -> None:
        episode = next(itertools.islice(self._episodes(), episode_number, None))
        self._environment.begin(0, dataclasses.replace(episode, collision_ends=True))
        self._controls = np.zeros(3, np.float32)
        self._look()

    def _look(self) -> None:
        self._seen = {name: values[0] for name, values in self._environment.observe(_SLOTS).items()}

    def picture(self) -> np.ndarray:
        seen = self._seen
        return annotate(
            driving_shot(seen["screen"], seen[COMMAND], seen[MEASUREMENTS][0], self._controls), self._caption
        )

    def step(self, keys: Collection[str]) -> Played | None:
        def held(*names: str) -> bool:
            return any(name in keys for name in names)

        way, steer, braking = held("right", "d") - held("left", "a"), self._controls[0], held("down", "s", "space")
        steer = (steer if way * steer > 0 else steer * _CENTRING) + way * _STEERING_RATE
        self._controls = np.array([np.clip(steer, -1, 1), _THROTTLE * (held("up", "w") and not braking), braking], "f4")
        frame, finished = self._seen | {ACTION: self._controls}, self._environment.step(_SLOTS, self._controls[None])
        if not self._environment.referees[0].steps:
            return None
        self._look()
        return Played(frame, bool(finished))

    def close(self) -> None:
        self._environment.backend.close()
