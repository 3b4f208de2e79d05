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
#: The signals of a group share their pause, so that one excursion or one crash counts once.
_GROUPS = (
    ("intersection_offroad", "intersection_otherlane"),
    ("collision_other", "collision_vehicles", "collision_pedestrians"),
)
RED_LIGHT_REWARD_FACTOR = 0.9


def _rises(signal: np.ndarray, rule: Rule) -> set[int]:
    earlier = signal[np.maximum(np.arange(len(signal)) - rule.look_back, 0)]
    return set(np.flatnonzero(signal - earlier > rule.threshold).tolist())


def count_infractions(trace: np.ndarray) -> dict[str, int]:
    """By signal, for one episode. Before its first frame a signal is taken to have had its first value."""
    counts = dict.fromkeys(RULES, 0)
    for group in _GROUPS:
        rises = {name: _rises(trace[name], RULES[name]) for name in group}
        counted_from = 0
        for frame in sorted(set().union(*rises.values())):
            if frame >= counted_from:
                for name in group:
                    if frame in rises[name]:
                        counts[name] += 1
                        frame += RULES[name].pause
                counted_from = frame + 1
    return counts
