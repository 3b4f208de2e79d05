"""An agent's file, as the CARLA Leaderboard takes it, as a driver."""

import contextlib
import functools
import importlib
import inspect
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from coach_ext.benchmarks.drivers.outside import checked_actions, loaded_file, users_code
from coach_ext.benchmarks.leaderboard import stand_ins
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import CHANGE_LEFT, FOLLOW
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.driving.cameras import require_few_pixels
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import baked_town
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

ENTRY_POINT = "get_entry_point"
_STEP_S = 0.05
_CAMERA, _GNSS, _IMU, _SPEED = "sensor.camera.rgb", "sensor.other.gnss", "sensor.other.imu", "sensor.speedometer"
FARTHEST_SENSOR_M = 3.0
#: CARLA's towns lie at latitude and longitude 0.
_EARTH_RADIUS_M, _GNSS_NOISE_DEG, _GRAVITY = 6_378_137.0, 0.000005, 9.81
#: The Leaderboard's road option for each of our commands.
_OPTIONS = ("LANEFOLLOW", "LEFT", "RIGHT", "STRAIGHT", "CHANGELANELEFT", "CHANGELANERIGHT")


def _latitude_longitude(x: float, y: float) -> tuple[float, float]:
    return math.degrees(math.atan(math.sinh(-y / _EARTH_RADIUS_M))), math.degrees(x / _EARTH_RADIUS_M)


def _plans(route: Route) -> tuple[list[Any], list[Any]]:
    """The dense plan in GNSS and in the world. As in the official one, a change of lane has only its two ends."""
    carla, options = (
        importlib.import_module("carla"),
        importlib.import_module("agents.navigation.local_planner").RoadOption,
    )
    commands, is_kept = np.full(len(route.points), FOLLOW), np.arange(len(route.points)) % 2 == 0
    for item in route.manoeuvres:
        first, end = route.index_at(item.enter_m), route.index_at(item.leave_m)
        if item.turn >= CHANGE_LEFT:
            is_kept[first:end], commands[end] = False, item.turn
        commands[first:end], is_kept[[first, end]] = item.turn, True
    is_kept[-1] = True
    gnss, world = [], []
    for (x, y, yaw), command in zip(route.points[is_kept].tolist(), commands[is_kept], strict=True):
        (latitude, longitude), option = _latitude_longitude(x, y), options[_OPTIONS[command]]
        gnss.append(({"lat": latitude, "lon": longitude, "z": 0.0}, option))
        world.append((carla.Transform(carla.Location(x, y, 0.0), carla.Rotation(yaw=math.degrees(yaw))), option))
    return gnss, world


def _takes_a_host(kind: type) -> bool:
    """As the constructor of 2.x does, with a port and a level of debugging."""
    parameters = inspect.signature(kind).parameters.values()
    return len(parameters) >= 3 or any(item.kind is item.VAR_POSITIONAL for item in parameters)


def _new_agent(path: Path, source: bytes, config: str, route: Route, rules: str, is_first: bool = False) -> Any:
    stand_ins.install()
    module = loaded_file(path, source).module
    kind = getattr(module, getattr(module, ENTRY_POINT)())
    takes_either = kind.__init__ is stand_ins.AutonomousAgent.__init__
    # 1.0's constructor takes the configuration and calls `setup`, and the plan comes later.
    if (is_first or rules == "1.0") if takes_either else not _takes_a_host(kind):
        (agent := kind(config)).set_global_plan(*_plans(route))
    else:
        (agent := kind("127.0.0.1", 2000, 0)).set_global_plan(*_plans(route))
        agent.setup(config)
    return agent


def _camera_pipelines(name: str, sensors: Any) -> dict[str, Pipeline]:
    """Refuses what is not offered."""
    if not isinstance(sensors, list | tuple) or not all(
        isinstance(item, dict) and {"type", "id"} <= item.keys() for item in sensors
    ):
        raise InputError(f"{name}: `sensors` must return a list of dicts, each with a type and an id.")
    if others := [
        f"{item['type']} ({item['id']})" for item in sensors if item["type"] not in (_CAMERA, _GNSS, _IMU, _SPEED)
    ]:
        raise InputError(
            f"{name} asks for {', '.join(others)}. Only RGB cameras, GNSS, IMU and the speed are offered, "
            "so use an agent that needs no more."
        )
    if len({item["id"] for item in sensors}) < len(sensors):
        raise InputError(f"{name} has two sensors with the same id. Give each its own.")
    pipelines = {}
    for number, item in enumerate(sensors):
        try:
            x, y, z, roll, pitch, yaw = (float(item.get(key, 0)) for key in ("x", "y", "z", "roll", "pitch", "yaw"))
            sizes = (int(item["height"]), int(item["width"]), float(item["fov"])) if item["type"] == _CAMERA else None
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{name}: the sensor {item['id']} lacks a number ({error}). A camera needs width, height and fov."
            ) from None
        if not all(map(math.isfinite, (x, y, z, roll, pitch, yaw))):
            raise InputError(f"{name}: the place or an angle of the sensor {item['id']} is no finite number. Mend it.")
        if math.hypot(x, y, z) > FARTHEST_SENSOR_M or (sizes and roll):
            raise InputError(f"{name}: the sensor {item['id']} is rolled, or over 3 m from the car's centre. Move it.")
        if sizes:
            with declared_at(f"{name}, sensor {item['id']}"):
                camera = Camera(
                    fov_deg=sizes[2],
                    forward_m=x,
                    right_m=y,
                    up_m=z,
                    pitch_deg=pitch,
                    yaw_deg=yaw,
                    height=sizes[0],
                    width=sizes[1],
                )
            camera.validate()
            pipelines[f"camera_{number}"] = Pipeline(camera.space, {})
    require_few_pixels(pipelines, name)
    return pipelines


@dataclass
class _Drive:
    agent: Any
    random: np.random.Generator
    #: The yaw and the speed a step ago.
    last: tuple[float, float]


class AgentActor:
    """As in the official evaluator, each route gets a new agent."""

    def __init__(
        self,
        name: str,
        make: Callable[[Route, str], Any],
        sensors: list[dict[str, Any]],
        environment: "DrivingEnvironment",
    ) -> None:
        self._name, self._make, self._sensors, self._environment = name, make, sensors, environment
        self._drives: dict[int, _Drive] = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        actions = []
        for row, slot in enumerate(slots.tolist()):
            referee, player = self._environment.referees[slot], self._environment.backend.world(slot).player
            if observations[EPISODE_START][row]:
                self.finish(slot)
                scene = referee.episode.scene
                with users_code(self._name):
                    agent = self._make(referee.navigator.route, scene.route.rules if scene.route else "")
                self._drives[slot] = _Drive(agent, np.random.default_rng([scene.seed, 7]), (scene.start.yaw, 0.0))
            drive, frame = self._drives[slot], referee.steps + 1
            data = {
                item["id"]: (
                    frame,
                    cv2.cvtColor(observations[f"camera_{number}"][row], cv2.COLOR_RGB2BGRA)
                    if item["type"] == _CAMERA
                    else _reading(item, player, drive),
                )
                for number, item in enumerate(self._sensors)
            }
            drive.last = player["yaw"], player["speed"]
            with users_code(self._name):
                control = drive.agent.run_step(data, frame * _STEP_S)
            steer, throttle, brake = checked_actions(
                self._name, [getattr(control, key, repr(control)) for key in ("steer", "throttle", "brake")], (3,)
            )
            # The car has no reverse gear, so it stands instead.
            stands = getattr(control, "hand_brake", False) or getattr(control, "reverse", False)
            actions.append((steer, 0, 1) if stands else (steer, throttle, brake))
        return np.array(actions, np.float32)

    def finish(self, slot: int) -> None:
        if drive := self._drives.pop(slot, None):
            with users_code(self._name):
                drive.agent.destroy()


def _reading(sensor: dict[str, Any], player: np.void, drive: _Drive) -> Any:
    yaw, speed = float(player["yaw"]), float(player["speed"])
    if sensor["type"] == _SPEED:
        return {"speed": speed}
    if sensor["type"] == _GNSS:
        place = complex(player["x"], player["y"]) + complex(sensor.get("x", 0), sensor.get("y", 0)) * np.exp(1j * yaw)
        return np.array(
            [
                *(_latitude_longitude(place.real, place.imag) + drive.random.normal(0, _GNSS_NOISE_DEG, 2)),
                sensor.get("z", 0),
            ]
        )
    turning = math.remainder(yaw - drive.last[0], math.tau) / _STEP_S
    compass = (yaw + math.radians(sensor.get("yaw", 0)) + math.pi / 2) % math.tau
    return np.array([(speed - drive.last[1]) / _STEP_S, speed * turning, _GRAVITY, 0, 0, turning, compass])


def agent_driver(name: str, path: Path, config: Any) -> ActorSpec:
    path, source, config = path.resolve(), path.read_bytes(), os.path.expanduser(config or "")  # noqa: PTH111  # It may be any text.
    make, town = functools.partial(_new_agent, path, source, config), baked_town("Town01")
    stand_ins.install()
    with users_code(name, InputError):
        loaded = loaded_file(path, source, again=True)
        # Only an agent that is set up knows its sensors, and it may look at its plan for that.
        route = Route(town, np.arange(town.lanes["last"][0] + 1))
        try:
            agent = make(route, "")
        except AttributeError:  # An agent of 1.0 may need its `setup` before its plan.
            agent = (make := functools.partial(make, is_first=True))(route, "")
        sensors = agent.sensors()
    with contextlib.suppress(Exception):  # It may expect to have driven.
        agent.destroy()
    cameras = _camera_pipelines(name, sensors)
    # Bench2Drive joins several paths with a plus. The text may also be too long for a path.
    named = [Path(part) for part in dict.fromkeys([config, *config.split("+")]) if os.path.exists(part)]  # noqa: PTH110
    files = [file for item in named for file in (sorted(item.rglob("*")) if item.is_dir() else [item])]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    digest = loaded.digest(repr([config, stamps]))
    return ActorSpec(
        name,
        digest,
        lambda environment, _: AgentActor(name, make, sensors, environment),
        cameras,
        most_slots=1,
        step_s=_STEP_S,
        is_fully_known=False,
    )
