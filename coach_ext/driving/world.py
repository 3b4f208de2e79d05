"""The interface of a driving backend. The planner, expert, recorder and benchmark know nothing else of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from coach_ext.core.spaces import Batch

STEP_SECONDS = 0.1
GREEN, YELLOW, RED = range(3)
#: After a simulator's name, as the origin of a policy's pictures.
RANDOMISED_SUFFIX = " with the wide variety"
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


class Scenario(NamedTuple):
    """A scripted hazard, as a route file declares it. It begins when the car passes `trigger`."""

    type: str
    trigger: Pose
    parameters: tuple[tuple[str, str], ...] = ()


class RouteWeather(NamedTuple):
    """The weather at a share of a route. All but the altitude are shares from 0 to 1."""

    share: float
    sun_altitude_deg: float
    cloud: float
    rain: float = 0.0
    puddles: float = 0.0
    fog: float = 0.0


@dataclass(frozen=True)
class RouteSpec:
    """A route that must be kept to, with what happens along it."""

    #: x, y and height, in metres.
    keypoints: tuple[tuple[float, float, float], ...]
    scenarios: tuple[Scenario, ...] = ()
    #: If there are any, they take the place of the scene's.
    weathers: tuple[RouteWeather, ...] = ()
    #: The version of the Leaderboard whose rules judge it. Without one, it is judged as any other episode.
    rules: str = ""

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """The inverse of `vars`, after JSON has made lists of the tuples."""
        return cls(
            tuple((float(x), float(y), float(z)) for x, y, z in content["keypoints"]),
            tuple(
                Scenario(str(name), Pose(*map(float, trigger)), tuple((str(key), str(text)) for key, text in values))
                for name, trigger, values in content["scenarios"]
            ),
            tuple(RouteWeather(*map(float, values)) for values in content["weathers"]),
            str(content["rules"]),
        )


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
    #: For the built-in simulator, a town other than the backend's own. Its traffic then gathers round the start.
    town: str = ""
    route: RouteSpec | None = None
    step_s: float = STEP_SECONDS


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
    stages_scenarios: bool

    def reset(self, slot: int, scene: Scene) -> None: ...

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        """Advance these worlds by their scenes' `step_s` under (len(slots), 3) steer, throttle and brake.

        Returns the slots whose worlds were lost with their server, and must be reset.
        """

    def world(self, slot: int) -> World: ...

    def images(self, slots: np.ndarray) -> Batch:
        """A batch for each camera that the backend was opened with."""

    def footage(self, slot: int) -> np.ndarray | None:
        """The forward camera's whole frame, for a video. None if the world can be played again instead."""

    def close(self) -> None: ...
