"""A driving episode: what is asked, what came of it, and what the official benchmarks count as an infraction."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from coach_ext.driving.world import COLLISION_FIELDS, Pose, Scene

#: It rises whenever the same drive would get another outcome or another score.
CRITERIA_VERSION = "3"
#: A car that has stood this long when time runs out has stalled. Waiting for a light to turn green does not count.
STALL_S = 25.0
Outcome = Literal[
    "arrived", "timed_out", "stalled", "deviated", "collided_vehicle", "collided_pedestrian", "collided_other"
]

#: One row per step: the controls that were sent, and the state that followed. The names are the official runner's.
TRACE = np.dtype(
    [
        (name, "f8")
        for name in (
            *COLLISION_FIELDS,
            "intersection_offroad",
            "intersection_otherlane",
            "pos_x",
            "pos_y",
            "steer",
            "throttle",
            "brake",
        )
    ]
)


@dataclass(frozen=True)
class Episode:
    scene: Scene
    goal: Pose
    time_limit_s: float
    collision_ends: bool = False
    #: Give up on a car that has stood this long. The benchmarks never do.
    patience_s: float = float("inf")
    #: Its place in a suite or in a recording.
    number: int = 0


@dataclass(frozen=True)
class EpisodeResult:
    episode: Episode
    outcome: Outcome
    #: The share of the route completed, reduced for each infraction.
    reward: float
    red_lights: int
    green_lights: int
    trace: np.ndarray
    #: From a backend that cannot replay, if asked for: per step a JPEG picture, the command and the speed.
    footage: Sequence[tuple[bytes, int, float]] = ()
    #: The steps in which a policy's anti-stall rule changed the controls. None for a driver without the rule.
    anti_stall_steps: int | None = None
    #: How far the car got, as a share of the route and along it.
    completion: float = 0.0
    progress_m: float = 0.0
    red_light_steps: Sequence[int] = ()
    #: Under the Leaderboard's rules, its entry in the official results file.
    record: dict[str, Any] | None = None

    @property
    def number(self) -> int:
        return self.episode.number

    @property
    def steps(self) -> int:
        return len(self.trace)


def controls_of(trace: np.ndarray) -> np.ndarray:
    """(steps, 3) of steer, throttle and brake."""
    return np.column_stack([trace["steer"], trace["throttle"], trace["brake"]])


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
RED_LIGHT, _RED_LIGHT_REWARD_FACTOR = "red_light", 0.9
_PENALTIES = {"collision_pedestrians": 0.5, "collision_vehicles": 0.6, "collision_other": 0.65, RED_LIGHT: 0.7}
#: Every kind of infraction, in words.
INFRACTIONS = {
    "intersection_otherlane": "other lane",
    "intersection_offroad": "off road",
    "collision_other": "collision: scenery",
    "collision_vehicles": "collision: car",
    "collision_pedestrians": "collision: pedestrian",
    RED_LIGHT: "red light",
}


def _rises(signal: np.ndarray, rule: Rule) -> set[int]:
    earlier = signal[np.maximum(np.arange(len(signal)) - rule.look_back, 0)]
    return set(np.flatnonzero(signal - earlier > rule.threshold).tolist())


class InfractionLog:
    """The steps at which each kind of infraction was counted."""

    def __init__(self) -> None:
        self.steps: dict[str, list[int]] = {name: [] for name in RULES}
        #: For each group, the step at which its pause ends, and the signals that are still looked at in that step.
        self._pauses: dict[tuple[str, ...], tuple[int, tuple[str, ...]]] = dict.fromkeys(_GROUPS, (-1, ()))

    def add(self, step: int, rising: Container[str]) -> None:
        """In the order of the steps. Those in which no signal rises may be left out."""
        for group, (end, remaining) in self._pauses.items():
            names: tuple[str, ...] = group if step > end else remaining if step == end else ()
            if name := next((name for name in names if name in rising), None):
                self.steps[name].append(step)
                self._pauses[group] = step + RULES[name].pause, group[group.index(name) + 1 :]


def infraction_steps(trace: np.ndarray) -> dict[str, list[int]]:
    """By signal, for one episode. Before its first frame a signal is taken to have had its first value."""
    log, rises = InfractionLog(), {name: _rises(trace[name], rule) for name, rule in RULES.items()}
    for step in sorted(set().union(*rises.values())):
        log.add(step, [name for name in RULES if step in rises[name]])
    return log.steps


def count_infractions(trace: np.ndarray) -> dict[str, int]:
    return {name: len(steps) for name, steps in infraction_steps(trace).items()}


def reward_factor(counts: Mapping[str, int], red_lights: int) -> float:
    factors = (RULES[name].reward_factor ** count for name, count in counts.items())
    return math.prod(factors, start=_RED_LIGHT_REWARD_FACTOR**red_lights)


def penalty(trace: np.ndarray, counts: Mapping[str, int]) -> float:
    """What the CARLA Leaderboard 1.0 multiplies route completion by. `counts` has RED_LIGHT too."""
    metres = np.hypot(np.diff(trace["pos_x"]), np.diff(trace["pos_y"]))
    is_outside = (trace["intersection_offroad"] + trace["intersection_otherlane"])[1:] > 0.5
    inside = 1 - metres[is_outside].sum() / metres.sum() if metres.any() else 1.0
    return float(math.prod((factor ** counts[name] for name, factor in _PENALTIES.items()), start=inside))
