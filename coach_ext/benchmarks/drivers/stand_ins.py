"""The modules that a Leaderboard agent imports, for a machine that lacks them. One that is installed is left alone."""

import enum
import importlib.abc
import importlib.machinery
import math
import sys
import types
from dataclasses import dataclass, field
from typing import Any

RoadOption = enum.IntEnum(
    "RoadOption",
    {"VOID": -1, "LEFT": 1, "RIGHT": 2, "STRAIGHT": 3, "LANEFOLLOW": 4, "CHANGELANELEFT": 5, "CHANGELANERIGHT": 6},
)
Track = enum.Enum("Track", {name: name for name in ("SENSORS", "MAP", "SENSORS_QUALIFIER", "MAP_QUALIFIER")})  # type: ignore[misc]


@dataclass
class Location:
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0

    def distance(self, other: "Location") -> float:
        return math.dist((self.x, self.y, self.z), (other.x, other.y, other.z))


@dataclass
class Rotation:
    pitch: float = 0.0
    yaw: float = 0.0
    roll: float = 0.0


@dataclass
class Transform:
    location: Location = field(default_factory=Location)
    rotation: Rotation = field(default_factory=Rotation)


@dataclass
class VehicleControl:
    throttle: float = 0.0
    steer: float = 0.0
    brake: float = 0.0
    hand_brake: bool = False
    reverse: bool = False
    manual_gear_shift: bool = False
    gear: int = 0


def downsample_route(route: list[tuple[Any, Any]], sample_factor: float) -> list[int]:
    """The indices of the sparse plan: both ends, each change of lane or of option, and a point after so many metres."""
    kept, gone_m = [0], 0.0
    for index in range(1, len(route)):
        (last, before), (transform, option) = route[index - 1 : index + 1]
        is_new = option.value > 4 or (option != before and before.value <= 4)
        if is_new or gone_m > sample_factor or index == len(route) - 1:
            kept, gone_m = [*kept, index], 0.0
        else:
            gone_m += transform.location.distance(last.location)
    return kept


class AutonomousAgent:
    """It can be made as in 1.0, from the path of its configuration, or as in 2.x, from a host and a port."""

    def __init__(self, carla_host: str = "", carla_port: int | None = None, debug: int = 0) -> None:
        self.track, self._plan_gap_m = Track["SENSORS"], 50 if carla_port is None else 200
        self._global_plan: Any = None
        self._global_plan_world_coord: Any = None
        if carla_port is None:
            self.setup(carla_host)

    def setup(self, path_to_conf_file: str) -> None:
        pass

    def sensors(self) -> list[dict[str, Any]]:
        return []

    def destroy(self) -> None:
        pass

    def set_global_plan(self, global_plan_gps: list[Any], global_plan_world_coord: list[Any]) -> None:
        kept = downsample_route(global_plan_world_coord, self._plan_gap_m)
        self._global_plan = [global_plan_gps[index] for index in kept]
        self._global_plan_world_coord = [global_plan_world_coord[index] for index in kept]


class _Absent:
    """What the official classes import, and an agent of the sensors track has no need of."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError(
            f"{self._name} needs the official evaluator. Here, an agent has only its sensors and its plan."
        )

    def __getattr__(self, name: str) -> Any:
        return _Absent(f"{self._name}.{name}") if name[0] != "_" else super().__getattribute__(name)


_MODULES: dict[str, dict[str, Any]] = {
    "carla": {kind.__name__: kind for kind in (Location, Rotation, Transform, VehicleControl)},
    "leaderboard.autoagents.autonomous_agent": {"AutonomousAgent": AutonomousAgent, "Track": Track},
    "leaderboard.utils.route_manipulation": {"downsample_route": downsample_route},
    "agents.navigation.local_planner": {"RoadOption": RoadOption},
}
_MODULES |= {
    module: {name: _Absent(name)}
    for module, name in {
        "agents.navigation.global_route_planner": "GlobalRoutePlanner",
        "agents.navigation.global_route_planner_dao": "GlobalRoutePlannerDAO",
        "srunner.scenariomanager.carla_data_provider": "CarlaDataProvider",
        "srunner.scenariomanager.timer": "GameTime",
    }.items()
}


class _LastResort(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        is_package = any(known.startswith(f"{name}.") for known in _MODULES)
        return (
            importlib.machinery.ModuleSpec(name, self, is_package=is_package)
            if is_package or name in _MODULES
            else None
        )

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(_MODULES.get(module.__name__, {}))


def install() -> None:
    if not any(isinstance(finder, _LastResort) for finder in sys.meta_path):
        sys.meta_path.append(_LastResort())
