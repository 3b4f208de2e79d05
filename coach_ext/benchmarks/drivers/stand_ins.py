"""Stand-ins for the modules that a Leaderboard agent imports, on a machine that lacks them.

Their names and signatures are the official ones. A module that is installed is always preferred to its stand-in.
"""

import enum
import importlib.abc
import importlib.machinery
import math
import sys
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

#: An agent's sparse plan has a point after about so many metres, in Leaderboard 1.0 and in 2.x.
_FIRST_VERSION_PLAN_GAP_M = 50
_SECOND_VERSION_PLAN_GAP_M = 200


class RoadOption(enum.IntEnum):
    """A road option is the command at a point of a route."""

    VOID = -1
    LEFT = 1
    RIGHT = 2
    STRAIGHT = 3
    LANEFOLLOW = 4
    CHANGELANELEFT = 5
    CHANGELANERIGHT = 6


class Track(enum.Enum):
    """A track is the part of the competition that an agent enters."""

    SENSORS = "SENSORS"
    MAP = "MAP"
    SENSORS_QUALIFIER = "SENSORS_QUALIFIER"
    MAP_QUALIFIER = "MAP_QUALIFIER"


@dataclass
class Vector3D:
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0


class Location(Vector3D):
    """A location is in metres."""

    def distance(self, other: "Location") -> float:
        return math.dist((self.x, self.y, self.z), (other.x, other.y, other.z))


@dataclass
class Rotation:
    """A rotation is in degrees."""

    pitch: float = 0.0
    yaw: float = 0.0
    roll: float = 0.0


@dataclass
class Transform:
    location: Location = field(default_factory=Location)
    rotation: Rotation = field(default_factory=Rotation)

    def get_forward_vector(self) -> Vector3D:
        """Our cars neither pitch nor roll."""
        yaw = math.radians(self.rotation.yaw)
        return Vector3D(math.cos(yaw), math.sin(yaw))

    def get_right_vector(self) -> Vector3D:
        forward = self.get_forward_vector()
        return Vector3D(-forward.y, forward.x)


@dataclass
class VehicleControl:
    throttle: float = 0.0
    steer: float = 0.0
    brake: float = 0.0
    hand_brake: bool = False
    reverse: bool = False
    manual_gear_shift: bool = False
    gear: int = 0


#: A plan lists the points of a route with their commands. A point is a transform, or a dict of "lat", "lon" and "z".
WorldPlan = list[tuple[Transform, RoadOption]]
GpsPlan = list[tuple[dict[str, float], RoadOption]]


def _is_lane_change(option: RoadOption) -> bool:
    # An option may be of the official enumeration, if that is installed, so only values are compared.
    return option.value > RoadOption.LANEFOLLOW.value


def downsample_route(route: WorldPlan, sample_factor: float) -> list[int]:
    """Return the indices of the points that make up a route's sparse plan.

    These are both ends, each point of a change of lane, and each point at which the command changes, unless from a
    change of lane. Between them, a point is kept whenever more than `sample_factor` metres have gone by without one.
    """
    kept = [0]
    since_kept_m = 0.0
    for index in range(1, len(route)):
        previous_transform, previous_option = route[index - 1]
        transform, option = route[index]
        is_new_command = option != previous_option and not _is_lane_change(previous_option)
        is_last = index == len(route) - 1
        if _is_lane_change(option) or is_new_command or since_kept_m > sample_factor or is_last:
            kept.append(index)
            since_kept_m = 0.0
        else:
            since_kept_m += transform.location.distance(previous_transform.location)
    return kept


class AutonomousAgent:
    """The base class of an agent, for either version of the Leaderboard, and for Bench2Drive."""

    def __init__(self, carla_host: str = "", carla_port: int | None = None, debug: int = 0) -> None:
        """Leaderboard 2.x gives a host and a port, and calls `setup` later.

        Leaderboard 1.0 gives only the path of the agent's configuration, as the first argument, and that sets it up.
        """
        is_first_version = carla_port is None
        self.track = Track.SENSORS
        self._plan_gap_m = _FIRST_VERSION_PLAN_GAP_M if is_first_version else _SECOND_VERSION_PLAN_GAP_M
        # Agents read their sparse plan under these names.
        self._global_plan: GpsPlan | None = None
        self._global_plan_world_coord: WorldPlan | None = None
        self.hero_actor = CarlaDataProvider.hero
        if is_first_version:
            self.setup(carla_host)

    def setup(self, path_to_conf_file: str) -> None:
        """An agent overrides this to load what it needs."""

    def sensors(self) -> list[dict[str, object]]:
        """An agent overrides this to describe its sensors."""
        return []

    def destroy(self) -> None:
        """An agent overrides this to release what it holds at the end of a route."""

    def set_global_plan(self, global_plan_gps: GpsPlan, global_plan_world_coord: WorldPlan) -> None:
        """Keep the sparse plan of a route, which is given point by point in both kinds of coordinates."""
        kept = downsample_route(global_plan_world_coord, self._plan_gap_m)
        self._global_plan = [global_plan_gps[index] for index in kept]
        self._global_plan_world_coord = [global_plan_world_coord[index] for index in kept]
        self._plan_gps_HACK = global_plan_gps  # Bench2Drive keeps the dense plan under this name.

    def get_metric_info(self) -> dict[str, list[float]]:
        """Return the car's true motion, from which Bench2Drive computes its figures of comfort."""
        transform = self.hero_actor.get_transform()
        vectors = {
            "acceleration": self.hero_actor.get_acceleration(),
            "angular_velocity": self.hero_actor.get_angular_velocity(),
            "forward_vector": transform.get_forward_vector(),
            "right_vector": transform.get_right_vector(),
            "location": transform.location,
        }
        rotation = transform.rotation
        numbers = {name: [vector.x, vector.y, vector.z] for name, vector in vectors.items()}
        return numbers | {"rotation": [rotation.roll, rotation.pitch, rotation.yaw]}


class UnavailableError(RuntimeError):
    """An agent has used what only the official evaluator has. The message is its name."""


class _Unavailable:
    """It stands for a class that agents import, but that one on the sensors track has no need to use.

    Calling it, or any of its public attributes, raises UnavailableError.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UnavailableError(self._name)

    def __getattr__(self, name: str) -> "_Unavailable":
        if name.startswith("_"):
            # Python probes objects for special attributes, and must get the usual AttributeError.
            return super().__getattribute__(name)
        return _Unavailable(f"{self._name}.{name}")


class _DataProvider(_Unavailable):
    """Bench2Drive's own base class looks for its car among the world's actors, so that much is available."""

    #: The `Hero` of the agent that is running.
    hero: Any = None

    def get_world(self) -> "_World":
        return _World("CarlaDataProvider.get_world()")


class _World(_Unavailable):
    def get_actors(self) -> Iterator[object]:
        """Yield the car. Whoever looks on for others must not take the world to be empty."""
        yield CarlaDataProvider.hero
        raise UnavailableError("the world's other actors")


CarlaDataProvider = _DataProvider("CarlaDataProvider")
#: The packages of the official evaluator, of which only the modules below have stand-ins.
_OFFICIAL_PACKAGES = ("agents", "leaderboard", "srunner")
#: By the name of each module, what its stand-in holds.
_MODULES: dict[str, dict[str, object]] = {
    "carla": {kind.__name__: kind for kind in (Location, Rotation, Transform, Vector3D, VehicleControl)},
    "leaderboard.autoagents.autonomous_agent": {"AutonomousAgent": AutonomousAgent, "Track": Track},
    "leaderboard.utils.route_manipulation": {"downsample_route": downsample_route},
    "agents.navigation.local_planner": {"RoadOption": RoadOption},
    "agents.navigation.global_route_planner": {"GlobalRoutePlanner": _Unavailable("GlobalRoutePlanner")},
    "agents.navigation.global_route_planner_dao": {"GlobalRoutePlannerDAO": _Unavailable("GlobalRoutePlannerDAO")},
    "srunner.scenariomanager.carla_data_provider": {"CarlaDataProvider": CarlaDataProvider},
    "srunner.scenariomanager.timer": {"GameTime": _Unavailable("GameTime")},
}


class _StandInImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """The importer makes the modules in _MODULES, and an empty package for each level above them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        is_package = any(module.startswith(f"{name}.") for module in _MODULES)
        if is_package or name in _MODULES:
            return importlib.machinery.ModuleSpec(name, self, is_package=is_package)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(_MODULES.get(module.__name__, {}))


def wanted_by(error: BaseException | None) -> str | None:
    """Return the name of the official evaluator's part that an error shows an agent to lack, or None."""
    if isinstance(error, UnavailableError):
        return str(error)
    is_module = isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] in _OFFICIAL_PACKAGES
    return getattr(error, "name", None) if is_module else None


def install() -> None:
    """Make the stand-ins importable in this process. Calling it again changes nothing."""
    if not any(isinstance(finder, _StandInImporter) for finder in sys.meta_path):
        sys.meta_path.append(_StandInImporter())  # As the last finder, it is asked only for what is not installed.
