"""Actors that explore."""

import numpy as np

from coach_ext.core.schedules import Schedule
from coach_ext.core.spaces import Batch, Space
from coach_ext.environments.loop import Actor


class RandomActor:
    """Draws each action uniformly within its bounds."""

    def __init__(self, space: Space, random: np.random.Generator) -> None:
        self._space, self._random = space, random

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return self._random.uniform(self._space.low, self._space.high, (len(slots), *self._space.shape)).astype("f4")


class NoisyActor:
    """Adds Gaussian noise to another actor. The schedule advances by one per action, from `steps`."""

    def __init__(
        self,
        actor: Actor,
        space: Space,
        schedule: Schedule,
        random: np.random.Generator,
        *,
        relative: bool,
        steps: int = 0,
    ) -> None:
        self._actor, self._space, self._schedule, self._random, self._steps = actor, space, schedule, random, steps
        self._scale = np.subtract(space.high, space.low) if relative else 1.0

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        deviation = self._schedule.value(self._steps) * self._scale
        self._steps += len(slots)
        noisy = self._random.normal(self._actor.act(observations, slots), deviation)
        return noisy.clip(self._space.low, self._space.high).astype("f4")
