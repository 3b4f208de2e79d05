"""A driving episode: what is asked, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from coach_ext.driving.world import COLLISION_FIELDS, Pose, Scene

#: A car that has stood this long when time runs out has stalled. No red light lasts as long.
STALL_S = 25.0
Outcome = Literal["arrived", "timed_out", "stalled", "collided_vehicle", "collided_pedestrian", "collided_other"]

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

    @property
    def steps(self) -> int:
        return len(self.trace)


def controls_of(trace: np.ndarray) -> np.ndarray:
    """(steps, 3) of steer, throttle and brake."""
    return np.column_stack([trace["steer"], trace["throttle"], trace["brake"]])
