"""A Leaderboard agent's sensors as ours, and our readings as the agent expects them."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from coach_ext.carla.remote.images import BYTES_PER_PIXEL, encode_image
from coach_ext.core.camera import Camera
from coach_ext.core.errors import InputError
from coach_ext.core.lidar import Lidar, Radar
from coach_ext.core.origins import declared_at
from coach_ext.core.sensor import Sensor
from coach_ext.driving.sensors.gnss import GNSS
from coach_ext.driving.sensors.imu import IMU
from coach_ext.driving.sensors.opendrive_map import OpenDriveMap
from coach_ext.driving.sensors.rig import require_few_pixels
from coach_ext.driving.sensors.speedometer import Speedometer
from coach_ext.filters.pipeline import Pipeline

#: The Leaderboard allows no sensor farther from the car's centre. Bench2Drive allows more, for a camera that logs.
FARTHEST_SENSOR_M = 3.0
_FARTHEST_LOGGING_M = 100.0
#: Our fields, by the Leaderboard's keys. Those of the mounting may be left out.
_MOUNTING = {"x": "forward_m", "y": "right_m", "z": "up_m", "yaw": "yaw_deg"}
_TILTS = {"pitch": "pitch_deg", "roll": "roll_deg"}
_OPTICS = {"width": "width", "height": "height", "fov": "fov_deg"}
_CONE = {"horizontal_fov": "horizontal_fov_deg", "vertical_fov": "vertical_fov_deg"}


class _SensorType(NamedTuple):
    #: It makes our sensor from its fields.
    make: Callable[..., Sensor]
    #: It turns one of our readings into the Leaderboard's.
    convert: Callable[[Sensor, Any], object]
    #: The fields that it takes beside _MOUNTING, by the Leaderboard's keys.
    fields: Mapping[str, str] = {}


def _camera(kind: Any, width: float, height: float, **fields: Any) -> Camera:
    return Camera(kind=kind, width=int(width), height=int(height), **fields)


def _as_bgra(sensor: Sensor, image: np.ndarray) -> np.ndarray:
    pixels = np.frombuffer(bytearray(encode_image(image, sensor.space)), np.uint8)
    return pixels.reshape(*image.shape[:2], BYTES_PER_PIXEL)


def _as_it_is(sensor: Sensor, reading: np.ndarray) -> np.ndarray:
    return sensor.unpadded(reading).copy()


def _camera_type(kind: str) -> _SensorType:
    return _SensorType(functools.partial(_camera, kind), _as_bgra, {"pitch": "pitch_deg", **_OPTICS})


_TYPES = {
    "sensor.camera.rgb": _camera_type("colour"),
    "sensor.camera.depth": _camera_type("depth"),
    "sensor.camera.semantic_segmentation": _camera_type("segmentation09"),
    "sensor.lidar.ray_cast": _SensorType(Lidar, _as_it_is, _TILTS),
    "sensor.other.radar": _SensorType(Radar, _as_it_is, _TILTS | _CONE),
    "sensor.other.gnss": _SensorType(GNSS, _as_it_is),
    "sensor.other.imu": _SensorType(IMU, _as_it_is),
    "sensor.speedometer": _SensorType(Speedometer, lambda _, reading: {"speed": float(reading[0])}),
    "sensor.opendrive_map": _SensorType(OpenDriveMap, lambda _, text: {"opendrive": text}),
}


class AgentSensor(NamedTuple):
    #: The agent's name for it.
    id: object
    pipeline: Pipeline
    convert: Callable[[Any], object]


def _sensor(name: str, declared: Mapping[str, Any]) -> Sensor:
    kind = _TYPES[declared["type"]]
    subject = f"the sensor {declared['id']}"
    given = dict.fromkeys(_MOUNTING | _TILTS, 0.0) | dict(declared)
    needed = list(dict.fromkeys([*_MOUNTING, *_TILTS, *kind.fields]))
    try:
        numbers = {key: float(given[key]) for key in needed}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: {subject} lacks a number ({error}). It takes {', '.join(needed)}.") from None
    if not all(map(math.isfinite, numbers.values())):
        raise InputError(f"{name}: the place, an angle or the size of {subject} is no finite number. Mend it.")
    is_too_far = math.hypot(numbers["x"], numbers["y"], numbers["z"]) > _FARTHEST_LOGGING_M
    is_rolled_camera = "fov" in numbers and numbers["roll"]
    if is_too_far or is_rolled_camera:
        raise InputError(f"{name}: {subject} is rolled, or over {_FARTHEST_LOGGING_M:g} m from the car. Move it.")
    with declared_at(f"{name}, sensor {declared['id']}"):
        sensor = kind.make(**{field: numbers[key] for key, field in {**_MOUNTING, **kind.fields}.items()})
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
            f"{name} asks for {', '.join(others)}, which the Leaderboard does not offer. Use only {', '.join(_TYPES)}."
        )
    if len({entry["id"] for entry in declared}) < len(declared):
        raise InputError(f"{name} has two sensors with the same id. Give each its own.")
    sensors = {}
    for number, entry in enumerate(declared):
        sensor = _sensor(name, entry)
        pipeline = Pipeline(sensor.space, {}, sensor)
        convert = functools.partial(_TYPES[entry["type"]].convert, sensor)
        sensors[f"sensor_{number}"] = AgentSensor(entry["id"], pipeline, convert)
    require_few_pixels({key: sensor.pipeline for key, sensor in sensors.items() if sensor.pipeline.raw.view}, name)
    return sensors
