"""A world as every backend reports it, and the scene from which one begins.

Coordinates are CARLA's, in metres: x runs east and y south, so a positive turn is to the right. Angles are radians.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from coach_ext.core.annotations import Count, Positive, Range
from coach_ext.core.cars import CarName
from coach_ext.core.streams import Stream

STEP_SECONDS = 0.1
#: The states of a traffic light.
GREEN, YELLOW, RED = range(3)
#: It follows a simulator's name in the origin of a policy's pictures, if those had domain randomisation.
RANDOMISED_SUFFIX = " with the wide variety"
#: A usual car's. The ego vehicle, which is the car that is driven and judged, has its own.
HALF_LENGTH_M = 2.35
HALF_WIDTH_M = 0.95

#: The kinds of actor. An object is anything else that is solid, such as a cone or a wall. Cars drive over debris.
VEHICLE, PEDESTRIAN, OBJECT, DEBRIS = range(4)
#: What moves an actor: its steering and pedals, the traffic model, or a scenario's script.
CONTROLS, TRAFFIC, SCRIPT = range(3)
#: The id of the ego vehicle. Other actors' ids are above it, and those of the scenery's parts below.
EGO_ID = 0

BOX_FIELDS = [(name, "f8") for name in ("x", "y", "yaw", "half_length", "half_width")]
#: A body in a world. Its speed is forward, in m/s, and its id stays the same for as long as it exists. Its z is the
#: map's height under it.
ACTOR = np.dtype([*BOX_FIELDS, ("speed", "f8"), ("kind", "i8"), ("mover", "i8"), ("id", "i8"), ("z", "f8")], align=True)
#: The shares of the ego vehicle's footprint that are off the road, and on a lane that runs the other way.
FOOTPRINT = np.dtype([("offroad", "f8"), ("other_lane", "f8")], align=True)
#: By the kind of actor, CARLA 0.8's name for the running total of the impulses of contacts with it.
COLLISION_FIELDS = ("collision_vehicles", "collision_pedestrians", "collision_other")

Coordinate = Annotated[float, Range("a place on a map", -1e8, 1e8)]
_Crowd = Annotated[int, Range("from 0 to 100,000", 0, 100_000)]


@enum.unique
class SceneStream(Stream):
    """What draws from a scene's seed, beside its traffic."""

    DISTURBANCE = 1
    CAR = 2
    APPEARANCE = 3
    IS_RANDOMISED = 4
    SCENARIOS = 5
    COMMAND_TIMING = 6
    BUBBLE = 7
    LOCALISATION = 8


class Pose(NamedTuple):
    """A place in metres, and a heading in radians."""

    x: Coordinate
    y: Coordinate
    yaw: Coordinate

    def moved(self, ahead_m: float = 0.0, right_m: float = 0.0, turn: float = 0.0) -> "Pose":
        """Return the pose that lies so far ahead of this one and to its right, and is turned to the right."""
        cos = math.cos(self.yaw)
        sin = math.sin(self.yaw)
        return Pose(self.x + ahead_m * cos - right_m * sin, self.y + ahead_m * sin + right_m * cos, self.yaw + turn)

    def distance_m(self, other: "Pose") -> float:
        return math.hypot(other.x - self.x, other.y - self.y)

    def has_ahead(self, other: "Pose") -> bool:
        """Say whether another pose lies ahead of it, and not abreast or behind."""
        return (other.x - self.x) * math.cos(self.yaw) + (other.y - self.y) * math.sin(self.yaw) > 0


def pose_of(actor: np.void) -> Pose:
    return Pose._make(actor.item()[:3])


class Controls(NamedTuple):
    """What is sent to a car. Most drivers give only the first three. The last two are 0 or 1."""

    steer: float
    throttle: float
    brake: float
    hand_brake: float = 0.0
    reverse: float = 0.0


class Contact(NamedTuple):
    """The ego vehicle and another body have touched in a step, whichever of them moved."""

    #: The other body's id.
    actor: int
    kind: int
    #: In kg m/s. It is 0 while the two only go on pushing against each other.
    impulse: float


class Detour(NamedTuple):
    """A stretch of a route on which a car has to keep `right_m` aside. It swerves out after `enter_m`."""

    enter_m: float
    leave_m: float
    right_m: float
    #: The id of the actor that makes it necessary.
    cause: int

    @staticmethod
    def swerve_m(right_m: float) -> float:
        """Return how far a car goes while it moves so far aside."""
        return 6.0 * math.sqrt(abs(right_m))


@dataclass
class ScenarioState:
    """What a world's scenarios are doing, as far as criteria and experts must know it."""

    #: The types of those that have been triggered and have not ended, in that order.
    running: list[str] = field(default_factory=list)
    #: Whether one of them has a time limit, which then takes the place of the limit on standing.
    has_time_limit: bool = False
    #: Whether the oncoming lane may be used.
    frees_oncoming_lane: bool = False
    #: The types of those that have begun in the last step, and of those that have run out of time in it.
    begun: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    #: Whether the ego vehicle is ahead of an emergency vehicle that it should let by, or None if there is none.
    hinders_emergency: bool | None = None
    detours: list[Detour] = field(default_factory=list)
    #: Each is (n, 3) of x, y and heading: a line along which vehicles come that have priority.
    streams: list[np.ndarray] = field(default_factory=list)


class World(NamedTuple):
    """The true state of one world, which experts and criteria read, and no policy does. The next step changes it."""

    #: An ACTOR.
    ego: np.void
    #: An array of ACTOR.
    others: np.ndarray
    #: The state of each of the town's lights.
    lights: np.ndarray
    #: A FOOTPRINT.
    footprint: np.void
    #: Those of the last step.
    contacts: Sequence[Contact] = ()
    scenarios: ScenarioState = ScenarioState()


class ScenarioSpec(NamedTuple):
    """A scenario as a route file declares it. It begins when the car passes `trigger`."""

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

    #: Each is x, y and the height.
    keypoints: tuple[tuple[float, float, float], ...]
    scenarios: tuple[ScenarioSpec, ...] = ()
    #: If there are any, they take the place of the scene's.
    weathers: tuple[RouteWeather, ...] = ()


class LightTiming(NamedTuple):
    """How long each light of a junction has green and yellow in its turn, and how long all are then red."""

    green_s: Positive
    yellow_s: Positive
    red_s: Positive


@dataclass(frozen=True)
class WorldRules:
    """What a protocol prescribes of the world itself. The defaults are CARLA 0.8's."""

    #: The ego vehicle.
    car: CarName = "mustang"
    #: These are short enough that a driver who obeys the lights meets the time limit of CoRL2017's shortest routes.
    light_timing: LightTiming = LightTiming(5.0, 2.5, 0.5)  # noqa: RUF009  # It cannot change.
    #: The traffic and the experts take any higher speed limit for this one.
    top_speed_kmh: Positive = 30.0
    #: Whether a car that is stuck is taken away even near the ego vehicle, as CARLA 0.9's traffic manager does.
    clears_jams: bool = False
    #: Whether a server's report of a contact with the kerb counts. The built-in simulator's kerbs are flat.
    counts_kerbs: bool = True
    #: Whether bodies that meet push and slide past each other, as on `coach serve`'s 0.9 server. Otherwise both stop.
    bodies_give_way: bool = False


@dataclass(frozen=True)
class Scene:
    """All that decides how a world begins."""

    start: Pose
    #: One of CARLA 0.8's ids.
    weather: Count = 1
    cars: _Crowd = 0
    walkers: _Crowd = 0
    seed: Count = 0
    #: For the built-in simulator, which layout of buildings and trees lines the roads. Benchmarks use 0.
    scenery: Count = 0
    #: For the built-in simulator, how many times as often as usual a walker crosses the street. Benchmarks use 1.
    crossing_factor: float = 1.0
    #: For the built-in simulator, whether domain randomisation takes the weather's place. No benchmark has it.
    is_randomised: bool = False
    #: For the built-in simulator, a town other than the backend's own.
    town: str = ""
    #: Whether its traffic gathers round the start, and its route keeps to the centre of a large map.
    is_confined: bool = False
    route: RouteSpec | None = None
    #: A weather that takes the place of `weather`.
    sky: RouteWeather | None = None
    step_s: Annotated[float, Range("from 0.01 to 0.1", 0.01, 0.1)] = STEP_SECONDS
    rules: WorldRules = WorldRules()
    #: For the built-in simulator, whether the traffic of Leaderboard 2.x, which stays round the ego vehicle on its
    #: route, takes the place of `cars`.
    has_bubble: bool = False

    @property
    def route_weathers(self) -> tuple[RouteWeather, ...]:
        """The weathers along the route, in their order. Without any, `weather` holds."""
        if self.route and self.route.weathers:
            return self.route.weathers
        return (self.sky,) if self.sky else ()


@dataclass(frozen=True)
class Identity:
    """What really simulates: `coach serve` is the built-in simulator, whichever backend connects to it."""

    simulator: str
    version: str
    #: What must stand beside every score.
    label: str
