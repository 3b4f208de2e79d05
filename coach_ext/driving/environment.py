"""Driving as a batch environment: a backend's worlds, each with a planner and a referee."""

from types import TracebackType
from typing import Self

import numpy as np

from coach_ext.core.driving_spaces import ACTION_SPACE, COMMAND, MEASUREMENTS
from coach_ext.core.errors import RunError
from coach_ext.core.spaces import Batch
from coach_ext.driving.episode import Episode, EpisodeResult
from coach_ext.driving.planner import Navigator
from coach_ext.driving.referee import Referee
from coach_ext.driving.town import Town
from coach_ext.driving.world import Backend


class DrivingEnvironment:
    """Observations hold only what a driver has: the cameras, the car's own speed and the command."""

    def __init__(self, town: Town, backend: Backend) -> None:
        self.town, self.backend, self.slots = town, backend, backend.slots
        self.referees: dict[int, Referee] = {}

    def navigator(self, slot: int) -> Navigator:
        return self.referees[slot].navigator

    def begin(self, slot: int, episode: Episode) -> None:
        self.referees[slot] = Referee(self.town, episode)
        self.backend.reset(slot, episode.scene)

    def observe(self, slots: np.ndarray) -> Batch:
        return self.backend.images(slots) | {
            MEASUREMENTS: np.array([[self.backend.world(slot).player["speed"]] for slot in slots], np.float32),
            COMMAND: np.array([self.navigator(slot).command for slot in slots], np.uint8),
        }

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, EpisodeResult]:
        if not np.isfinite(actions).all():
            raise RunError("The driver gave a control that is not a number. If it is a policy, train it again.")
        controls = actions.astype(np.float32).clip(ACTION_SPACE.low, ACTION_SPACE.high)
        self.backend.step(slots, controls)
        verdicts = {
            slot: self.referees[slot].observe(self.backend.world(slot), row)
            for slot, row in zip(slots.tolist(), controls.tolist(), strict=True)
        }
        return {slot: result for slot, result in verdicts.items() if result}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.backend.close()
