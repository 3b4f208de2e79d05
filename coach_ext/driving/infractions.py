"""The official benchmarks' definition of an infraction."""

from typing import NamedTuple

import numpy as np


class Rule(NamedTuple):
    """An infraction is a rise above `threshold` within `look_back` frames; the next `pause` frames are not counted."""

    threshold: float
    look_back: int
    pause: int
    #: What one infraction multiplies an episode's reward by. This is ours, not the benchmarks'.
    reward_factor: float


RULES = {
    "intersection_offroad": Rule(0.3, 10, 20, 0.8),
    "intersection_otherlane": Rule(0.4, 10, 20, 0.9),
    "collision_other": Rule(400, 10, 20, 0.65),
    "collision_vehicles": Rule(400, 10, 30, 0.6),
    "collision_pedestrians": Rule(300, 5, 100, 0.5),
}
RED_LIGHT_REWARD_FACTOR = 0.9


def count_infractions(trace: np.ndarray) -> dict[str, int]:
    """By signal, for one episode. Before its first frame a signal is taken to have had its first value."""
    counts = dict.fromkeys(RULES, 0)
    for name, rule in RULES.items():
        signal = trace[name]
        earlier = signal[np.maximum(np.arange(len(signal)) - rule.look_back, 0)]
        counted_from = 0
        for frame in np.flatnonzero(signal - earlier > rule.threshold).tolist():
            if frame >= counted_from:
                counts[name] += 1
                counted_from = frame + rule.pause + 1
    return counts
