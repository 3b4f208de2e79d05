"""Frames per second of the vector environment with 32 cars, as a share of the bare simulator's.

The expert drives in regular traffic. The bare simulator then steps and renders the same worlds under the same controls,
with no referee, planner, expert or `info`. The two take turns, so that both meet the same load.
"""

import time
from typing import NamedTuple

import gymnasium
import numpy as np

from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.core.driving_spaces import CAMERA, corl2017_image_space
from coach_ext.driving.world import Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator

_CARS = 32
_WARM_UP_STEPS = 40
_TIMED_STEPS = 600


class Durations(NamedTuple):
    """How long the same steps took in the vector environment and in the bare simulator."""

    environment_s: float
    simulator_s: float


class Race:
    """The vector environment in one town, and a bare simulator that is kept in the same worlds."""

    def __init__(self, town: str) -> None:
        self._cars = gymnasium.make_vec(
            "coach_ext/Town-v0", _CARS, town=town, weather=[1, 3, 6, 8], cars=15, walkers=50
        )
        _, self._infos = self._cars.reset(seed=0)
        # The vector environment has no public way to tell the scenes of its episodes.
        self._driving: DrivingEnvironment = self._cars.unwrapped._fleet._environment  # type: ignore[attr-defined]
        self._simulator = Simulator(self._driving.town, {CAMERA: Pipeline(corl2017_image_space(), {})}, _CARS)
        #: By slot, the scene with which the bare simulator was last reset.
        self._scenes: dict[int, Scene] = {}

    def run(self, steps: int) -> Durations:
        """Step both in turns under the expert's controls, and return the time that each took."""
        slots = np.arange(_CARS)
        environment_s = 0.0
        simulator_s = 0.0
        for _ in range(steps):
            self._copy_new_scenes()
            actions = self._infos["expert_action"]
            began = time.perf_counter()
            *_, self._infos = self._cars.step(actions)
            between = time.perf_counter()
            self._simulator.step(slots, actions)
            self._simulator.readings(slots)
            simulator_s += time.perf_counter() - between
            environment_s += between - began
        return Durations(environment_s, simulator_s)

    def _copy_new_scenes(self) -> None:
        """Reset the bare simulator in each slot in which the environment has begun an episode."""
        for slot in range(_CARS):
            scene = self._driving.episode(slot).scene
            if self._scenes.get(slot) is not scene:
                self._simulator.reset(slot, scene)
                self._scenes[slot] = scene


def main() -> None:
    frames = _CARS * _TIMED_STEPS
    for town in ("Town01", "Town02"):
        race = Race(town)
        race.run(_WARM_UP_STEPS)  # The first steps compile and paint.
        durations = race.run(_TIMED_STEPS)
        environment_rate = frames / durations.environment_s
        simulator_rate = frames / durations.simulator_s
        share = environment_rate / simulator_rate
        print(
            f"{town}: {environment_rate:,.0f} frames/s, which is {share:.0%} of the simulator's {simulator_rate:,.0f}"
        )


if __name__ == "__main__":
    main()
