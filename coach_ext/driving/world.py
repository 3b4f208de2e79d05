"""The interface of a driving backend. The planner, expert, recorder and benchmark know nothing else of it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from coach_ext.core.spaces import Batch

STEP_SECONDS = 0.1
GREEN, YELLOW, RED = range(3)
#: After a simulator's name, as the origin of a policy's pictures.
WIDE_VARIETY = " with the wide variety"
#: The player's car is CARLA 0.8's default, a Mustang.
HALF_LENGTH_M, HALF_WIDTH_M = 2.35, 0.95

BOX_FIELDS = [(name, "f8") for name in ("x", "y", "yaw", "half_length", "half_width")]
COLLISION_FIELDS = ("collision_vehicles", "collision_pedestrians", "collision_other")
#: The player. Collisions are running totals of impulse in kg m/s; the last two fields are shares of its footprint.
PLAYER = np.dtype(
    [*BOX_FIELDS, *((name, "f8") for name in ("speed", *COLLISION_FIELDS, "offroad", "other_lane"))], align=True
)
#: Any other car or walker.
OTHER = np.dtype([*BOX_FIELDS, ("speed", "f8"), ("is_walker", "?")], align=True)


class Pose(NamedTuple):
    x: float
    y: float
    yaw: float


@dataclass(frozen=True)
class Scene:
    """All that decides how a world begins."""

    start: Pose
    weather: int = 1
    cars: int = 0
    walkers: int = 0
    seed: int = 0
    #: For the built-in simulator, which layout of buildings and trees lines the roads. Benchmarks use 0.
    scenery: int = 0
    #: For the built-in simulator, how many times as often as usual a walker crosses the street. Benchmarks use 1.
    crossing_factor: float = 1.0
    #: For the built-in simulator, whether it has the wide variety, which takes the weather's place. No benchmark has.
    is_varied: bool = False


@dataclass(frozen=True)
class Identity:
    """What really simulates: `coach serve` is the built-in simulator, whichever backend connects to it."""

    simulator: str
    version: str
    #: What must stand beside every score.
    label: str


class World(NamedTuple):
    """For the expert and the referee only, and valid until the next step. `lights` follows `Town.lights`."""

    player: np.void
    others: np.ndarray
    lights: np.ndarray


class Backend(Protocol):
    """A number of slots, each an independent world with one player's car."""

    slots: int
    identity: Identity

    def reset(self, slot: int, scene: Scene) -> None: ...

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        """Advance these worlds by STEP_SECONDS under (len(slots), 3) steer, throttle and brake.

        Returns the slots whose worlds were lost with their server, and must be reset.
        """

    def world(self, slot: int) -> World: ...

    def images(self, slots: np.ndarray) -> Batch:
        """A batch for each camera that the backend was opened with."""

    def footage(self, slot: int) -> np.ndarray | None:
        """The forward camera's whole frame, for a video. None if the world can be played again instead."""

    def close(self) -> None: ...
