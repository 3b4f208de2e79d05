"""A Leaderboard agent's sensors as ours, and our readings as the agent expects them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from coach_ext.core.camera import Camera
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.sensor import Sensor
from coach_ext.driving.sensors.gnss import GNSS
from coach_ext.driving.sensors.imu import IMU
from coach_ext.driving.sensors.rig import require_few_pixels
from coach_ext.driving.sensors.speedometer import Speedometer
from coach_ext.filters.pipeline import Pipeline

#: The Leaderboard allows no sensor farther from the car's centre.
FARTHEST_SENSOR_M = 3.0
#: Our fields for the mounting, by the Leaderboard's keys.
_MOUNTING = {"x": "forward_m", "y": "right_m", "z": "up_m", "yaw": "yaw_deg"}


class _SensorType(NamedTuple):
    kind: type[Sensor]
    #: It turns one of our readings into the Leaderboard's.
    convert: Callable[[np.ndarray], object]


def _as_bgra(image: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2BGRA))


def _as_speed(reading: np.ndarray) -> dict[str, float]:
    return {"speed": float(reading[0])}


_TYPES = {
    "sensor.camera.rgb": _SensorType(Camera, _as_bgra),
    "sensor.other.gnss": _SensorType(GNSS, np.copy),
    "sensor.other.imu": _SensorType(IMU, np.copy),
    "sensor.speedometer": _SensorType(Speedometer, _as_speed),
}


class AgentSensor(NamedTuple):
    #: The agent's name for it.
    id: object
    pipeline: Pipeline
    convert: Callable[[np.ndarray], object]


def _sensor(name: str, declared: Mapping[str, Any]) -> Sensor:
    kind = _TYPES[declared["type"]].kind
    subject = f"the sensor {declared['id']}"
    try:
        numbers = {key: float(declared.get(key, 0)) for key in (*_MOUNTING, "roll", "pitch")}
        fields = {field: numbers[key] for key, field in _MOUNTING.items()}
        if kind is Camera:
            fields |= {"height": int(declared["height"]), "width": int(declared["width"])}
            fields |= {"fov_deg": float(declared["fov"]), "pitch_deg": numbers["pitch"]}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: {subject} lacks a number ({error}). A camera needs width, height and fov.") from None
    if not all(map(math.isfinite, numbers.values())):
        raise InputError(f"{name}: the place or an angle of {subject} is no finite number. Mend it.")
    is_too_far = math.hypot(numbers["x"], numbers["y"], numbers["z"]) > FARTHEST_SENSOR_M
    if is_too_far or (kind is Camera and numbers["roll"]):
        raise InputError(f"{name}: {subject} is rolled, or over 3 m from the car's centre. Move it.")
    with declared_at(f"{name}, sensor {declared['id']}"):
        sensor = kind(**fields)
    sensor.validate()
    return sensor


def agent_sensors(name: str, declared: object) -> dict[str, AgentSensor]:
    """Return what an agent's `sensors` gave, by the names of our observations. Refuses what is not offered."""
    if not isinstance(declared, list | tuple) or not all(
        isinstance(entry, dict) and {"type", "id"} <= entry.keys() for entry in declared
    ):
        raise InputError(f"{name}: `sensors` must return a list of dicts, each with a type and an id.")
    others = [f"{entry['type']} ({entry['id']})" for entry in declared if str(entry["type"]) not in _TYPES]
    if others:
        raise InputError(
            f"{name} asks for {', '.join(others)}. Only RGB cameras, GNSS, IMU and the speed are offered, "
            "so use an agent that needs no more."
        )
    if len({entry["id"] for entry in declared}) < len(declared):
        raise InputError(f"{name} has two sensors with the same id. Give each its own.")
    sensors = {}
    for number, entry in enumerate(declared):
        sensor = _sensor(name, entry)
        pipeline = Pipeline(sensor.space, {}, sensor)
        sensors[f"sensor_{number}"] = AgentSensor(entry["id"], pipeline, _TYPES[entry["type"]].convert)
    require_few_pixels({key: sensor.pipeline for key, sensor in sensors.items() if sensor.pipeline.raw.view}, name)
    return sensors
