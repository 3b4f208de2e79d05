"""An agent's file, as the CARLA Leaderboard takes it, as a driver."""

import contextlib
import importlib
import inspect
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coach_ext.benchmarks.drivers import stand_ins
from coach_ext.benchmarks.drivers.agent_sensors import AgentSensor, agent_sensors
from coach_ext.benchmarks.drivers.users_code import checked_actions, loaded_file, users_code
from coach_ext.benchmarks.leaderboard.results_file import FIRST_VERSION
from coach_ext.core.driving_spaces import CHANGE_LEFT, CHANGE_RIGHT, FOLLOW
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.sensors.gnss import latitude_longitude
from coach_ext.environments.loop import ActorSpec

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

ENTRY_POINT = "get_entry_point"
_STEP_S = 0.05
#: The Leaderboard's road option for each of our commands.
_ROAD_OPTIONS = ("LANEFOLLOW", "LEFT", "RIGHT", "STRAIGHT", "CHANGELANELEFT", "CHANGELANERIGHT")
#: Each entry is a place and its road option.
_Plan = list[tuple[object, object]]


def _plan_points(route: Route) -> tuple[np.ndarray, np.ndarray]:
    """Return the dense plan's poses, a metre apart, and their commands. A change of lane has only its two ends."""
    commands = np.full(len(route.points), FOLLOW)
    is_kept = np.arange(len(route.points)) % 2 == 0
    for manoeuvre in route.manoeuvres:
        first = route.index_at(manoeuvre.enter_m)
        end = route.index_at(manoeuvre.leave_m)
        commands[first:end] = manoeuvre.turn
        if manoeuvre.turn in (CHANGE_LEFT, CHANGE_RIGHT):
            is_kept[first:end] = False
            commands[end] = manoeuvre.turn
        is_kept[[first, end]] = True
    is_kept[-1] = True
    return route.points[is_kept], commands[is_kept]


def _plans(route: Route) -> tuple[_Plan, _Plan]:
    """Return the dense plan as the official evaluator gives it: in GNSS's coordinates, and in the world's."""
    carla = importlib.import_module("carla")
    road_options = importlib.import_module("agents.navigation.local_planner").RoadOption
    poses, commands = _plan_points(route)
    on_globe: _Plan = []
    in_world: _Plan = []
    for (x, y, yaw), command in zip(poses.tolist(), commands, strict=True):
        option = road_options[_ROAD_OPTIONS[command]]
        latitude, longitude = latitude_longitude(x, y)
        on_globe.append(({"lat": latitude, "lon": longitude, "z": 0.0}, option))
        in_world.append((carla.Transform(carla.Location(x, y, 0.0), carla.Rotation(yaw=math.degrees(yaw))), option))
    return on_globe, in_world


def _takes_a_host(kind: type) -> bool:
    """Say whether a constructor is as that of 2.x, which takes a host, a port and a level of debugging."""
    parameters = inspect.signature(kind).parameters.values()
    return len(parameters) >= 3 or any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


@dataclass(frozen=True)
class _AgentFile:
    path: Path
    source: bytes
    config: str
    #: Whether it has shown that it must be made as Leaderboard 1.0 makes an agent.
    is_of_first_version: bool = False

    def new_agent(self, route: Route, protocol: str = "") -> Any:
        """Return an agent that is set up, and has its plan."""
        stand_ins.install()
        module = loaded_file(self.path, self.source).module
        kind = getattr(module, getattr(module, ENTRY_POINT)())
        if kind.__init__ is stand_ins.AutonomousAgent.__init__:  # Ours takes the arguments of either version.
            is_first_version = self.is_of_first_version or protocol == FIRST_VERSION
        else:
            is_first_version = not _takes_a_host(kind)
        if is_first_version:
            agent = kind(self.config)  # This calls `setup`.
            agent.set_global_plan(*_plans(route))
        else:
            agent = kind("127.0.0.1", 2000, 0)
            agent.set_global_plan(*_plans(route))
            agent.setup(self.config)
        return agent


class AgentActor:
    """As in the official evaluator, each route gets a new agent."""

    def __init__(
        self, name: str, file: _AgentFile, sensors: dict[str, AgentSensor], environment: "DrivingEnvironment"
    ) -> None:
        self._name = name
        self._file = file
        self._sensors = sensors
        self._environment = environment
        self._agents: dict[int, Any] = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        actions = []
        for row, slot in enumerate(slots.tolist()):
            if observations[EPISODE_START][row]:
                self._begin(slot)
            frame = self._environment.steps(slot) + 1
            data = {
                sensor.id: (frame, sensor.convert(observations[name][row])) for name, sensor in self._sensors.items()
            }
            with users_code(self._name):
                control = self._agents[slot].run_step(data, frame * _STEP_S)
            actions.append(self._controls(control))
        return np.array(actions, np.float32)

    def _begin(self, slot: int) -> None:
        self.finish(slot)
        route = self._environment.navigator(slot).route
        with users_code(self._name):
            self._agents[slot] = self._file.new_agent(route, self._environment.episode(slot).protocol.name)

    def _controls(self, control: object) -> tuple[float, float, float]:
        given = [getattr(control, key, repr(control)) for key in ("steer", "throttle", "brake")]
        steer, throttle, brake = checked_actions(self._name, given, (3,))
        # The car has no reverse gear, so it stands instead.
        stands = getattr(control, "hand_brake", False) or getattr(control, "reverse", False)
        return (steer, 0, 1) if stands else (steer, throttle, brake)

    def finish(self, slot: int) -> None:
        """Destroy the agent of a slot, if it has one."""
        if slot in self._agents:
            with users_code(self._name):
                self._agents.pop(slot).destroy()


def _config_stamps(config: str) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file that a configuration names. Bench2Drive joins paths with a plus."""
    # The text may be too long for a path, which only `os.path.exists` takes without raising.
    named = [Path(part) for part in dict.fromkeys([config, *config.split("+")]) if os.path.exists(part)]  # noqa: PTH110
    files = []
    for path in named:
        files += sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def agent_driver(name: str, path: Path, config: str) -> ActorSpec:
    file = _AgentFile(path.resolve(), path.read_bytes(), os.path.expanduser(config))  # noqa: PTH111  # It may be any text.
    town = baked_town("Town01")
    any_route = Route(town, np.arange(town.lanes["last"][0] + 1))
    stand_ins.install()
    with users_code(name, InputError):
        loaded = loaded_file(file.path, file.source, again=True)
        # Only an agent that is set up knows its sensors, and it may look at its plan for that.
        try:
            agent = file.new_agent(any_route)
        except AttributeError:  # An agent of 1.0 may need its `setup` before its plan.
            file = replace(file, is_of_first_version=True)
            agent = file.new_agent(any_route)
        declared = agent.sensors()
    with contextlib.suppress(Exception):  # It may expect to have driven.
        agent.destroy()
    sensors = agent_sensors(name, declared)
    return ActorSpec(
        name,
        loaded.digest(repr([file.config, _config_stamps(file.config)])),
        make=lambda environment, _: AgentActor(name, file, sensors, environment),
        pipelines={key: sensor.pipeline for key, sensor in sensors.items()},
        most_slots=1,
        step_s=_STEP_S,
        is_fully_known=False,
    )
