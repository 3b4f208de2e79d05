"""Frames per second of the vector environment with 32 cars, as a share of the bare simulator's.

The expert drives in regular traffic. The bare simulator then steps and renders the same worlds under the same controls,
with no referee, planner, expert or `info`. The two take turns, so that both meet the same load.
"""

import statistics
import time

import gymnasium
import numpy as np

from coach_ext.core.driving_spaces import CAMERA, corl2017_image_space
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator

_CARS, _STEPS_PER_ROUND, _ROUNDS = 32, 40, 15


def rates(town: str) -> list[tuple[float, float]]:
    """For each round, the environment's frames per second and the simulator's."""
    cars = gymnasium.make_vec("coach_ext/Town-v0", _CARS, town=town, weather=[1, 3, 6, 8], cars=15, walkers=50)
    _, infos = cars.reset(seed=0)
    inner = cars.unwrapped._fleet._sites[0].environment  # type: ignore[attr-defined]
    simulator = Simulator(inner.town, {CAMERA: Pipeline(corl2017_image_space(), {})}, _CARS)
    slots = np.arange(_CARS)
    found = []
    scenes: dict[int, object] = {}
    for _ in range(_ROUNDS + 1):
        seconds = np.zeros(2)
        for _ in range(_STEPS_PER_ROUND):
            for slot in range(_CARS):
                scene = inner.episode(slot).scene
                if scenes.get(slot) is not scene:
                    simulator.reset(slot, scene)
                    scenes[slot] = scene
            actions = infos["expert_action"]
            started = time.perf_counter()
            *_, infos = cars.step(actions)
            between = time.perf_counter()
            simulator.step(slots, actions)
            simulator.readings(slots)
            seconds += between - started, time.perf_counter() - between
        found.append(tuple(_CARS * _STEPS_PER_ROUND / seconds))
    return found[1:]  # The first round compiles and paints.


if __name__ == "__main__":
    for name in ("Town01", "Town02"):
        own, bare = map(statistics.harmonic_mean, zip(*rates(name), strict=True))
        print(f"{name}: {own:,.0f} frames/s, which is {own / bare:.0%} of the simulator's {bare:,.0f}")
