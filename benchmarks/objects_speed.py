"""Steps a second of the vector environment with `Objects` and no pictures, beside Gymnasium's own way to use it.

Each car follows the route in its reading, in regular traffic. The peer is `vectorization_mode="sync"`, which steps an
environment for each car. All take turns, so that they meet the same load.
"""

import time
from typing import Any

import gymnasium
import numpy as np

import coach_ext
from coach_ext.core.machine import core_count

_CARS = 128
_WARM_UP_STEPS = 20
_STEPS_PER_TURN = 100
_TURNS = 4
_WANTED_MPS = 5.0
_REGULAR = {"town": "Town01", "cars": 20, "walkers": 50, "collision_ends_episode": False}
_SCENARIOS = {"town": "Town01", "scenarios_per_km": 8, "bubble_share": 1, "collision_ends_episode": False}
_PEER = "an environment for each car"


class Runner:
    def __init__(self, **keywords: Any) -> None:
        self._cars = gymnasium.make_vec(
            "coach_ext/Town-v0", _CARS, sensors={"objects": coach_ext.Objects()}, **keywords
        )
        self._observations, _ = self._cars.reset(seed=0)
        self._follower = coach_ext.PathFollower()

    def seconds_for(self, steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            path = self._observations["objects"][:, :10, 1:3]
            actions = self._follower.follow(path, np.full(_CARS, _WANTED_MPS), self._observations["measurements"])
            self._observations, *_ = self._cars.step(actions)
        return time.perf_counter() - began


def main() -> None:
    workers = core_count()
    runners = {
        _PEER: Runner(vectorization_mode="sync", expert=None, **_REGULAR),
        "one process": Runner(expert=None, **_REGULAR),
        "one process, with the expert's labels": Runner(**_REGULAR),
        "one process, with labels, scenarios and the bubble": Runner(**_SCENARIOS),
        f"{workers} workers": Runner(workers=workers, expert=None, **_REGULAR),
        f"{workers} workers, with the expert's labels": Runner(workers=workers, **_REGULAR),
        f"{workers} workers, with labels, scenarios and the bubble": Runner(workers=workers, **_SCENARIOS),
    }
    for runner in runners.values():
        runner.seconds_for(_WARM_UP_STEPS)
    seconds = dict.fromkeys(runners, 0.0)
    for _ in range(_TURNS):
        for name, runner in runners.items():
            seconds[name] += runner.seconds_for(_STEPS_PER_TURN)
    for name, taken_s in seconds.items():
        rate = _CARS * _STEPS_PER_TURN * _TURNS / taken_s
        print(f"{name}: {rate:,.0f} steps/s, which is {seconds[_PEER] / taken_s:.1f} times the peer's")


if __name__ == "__main__":
    main()
