"""Frames per second of the built-in simulator at 200x88, in NoCrash's regular traffic and all six of its weathers.

The time covers stepping and rendering 64 worlds. The expert drives, so that the views are those of a benchmark.
The peer is a CARLA server that keeps up with real time: 10 frames a second.
"""

import itertools
import statistics
import time

import numpy as np

from coach_ext import NoCrash
from coach_ext.core.driving_spaces import CAMERA, corl2017_image_space
from coach_ext.driving.backends.builtin.backend import Simulator
from coach_ext.driving.drivers.expert import Expert
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.suites import suite_episodes, suite_town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.loop import play

_SLOTS, _STEPS_PER_ROUND, _ROUNDS = 64, 40, 9


def frames_per_second(town_name: str) -> list[float]:
    suite = NoCrash(town_name, tasks=["regular"])
    town = suite_town(suite)
    longest_first = sorted(
        (trial.episode for trial in suite_episodes(suite, 0)), key=lambda episode: -episode.time_limit_s
    )
    episodes = longest_first[:_SLOTS]
    blind = DrivingEnvironment(town, Simulator(town, {}, _SLOTS))
    script = list(itertools.islice(play(blind, Expert(blind), episodes), _STEPS_PER_ROUND * (_ROUNDS + 1)))

    simulator = Simulator(town, {CAMERA: corl2017_image_space()}, _SLOTS)
    for slot, episode in enumerate(episodes):
        simulator.reset(slot, episode.scene)
    rates = []
    for steps in np.array_split(np.arange(len(script)), _ROUNDS + 1):
        started = time.perf_counter()
        for index in steps:
            simulator.images(script[index].slots)
            simulator.step(script[index].slots, script[index].actions)
        rates.append(sum(len(script[index].slots) for index in steps) / (time.perf_counter() - started))
    return rates[1:]  # The first round compiles and paints.


if __name__ == "__main__":
    for name in ("Town01", "Town02"):
        found = frames_per_second(name)
        median = statistics.median(found)
        print(
            f"{name}: median {median:,.0f} frames/s ({min(found):,.0f} to {max(found):,.0f}), "
            f"{median * STEP_SECONDS:.0f} times real time"
        )
