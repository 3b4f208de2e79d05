"""Whether the official evaluator would accept a driver's sensors, and what it calls them."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from coach_ext.core.driving_spaces import COMMAND, MEASUREMENTS, TARGET_POINT
from coach_ext.core.lidar import Lidar, LidarHistogram, Radar, RangeSensor
from coach_ext.core.sensor import Sensor
from coach_ext.driving.sensors.gnss import GNSS
from coach_ext.driving.sensors.imu import IMU
from coach_ext.driving.sensors.opendrive_map import OpenDriveMap
from coach_ext.driving.sensors.speedometer import Speedometer
from coach_ext.filters.pipeline import Pipeline

_NAMES: dict[type[Sensor], str] = {
    Lidar: "carla_lidar",
    Radar: "carla_radar",
    GNSS: "carla_gnss",
    IMU: "carla_imu",
    Speedometer: "carla_speedometer",
    OpenDriveMap: "carla_opendrive_map",
}
_CAMERA = "carla_camera"
#: What an agent needs to work out the observations that are no sensor's.
_DERIVED_FROM = {
    MEASUREMENTS: ("carla_speedometer",),
    COMMAND: ("carla_gnss", "carla_imu"),
    TARGET_POINT: ("carla_gnss", "carla_imu"),
}


def _sensor_of(pipeline: Pipeline) -> Sensor | None:
    return LidarHistogram.of_space(pipeline.raw) if pipeline.raw.scan else pipeline.sensor


def unofficial_fields(lidar: Lidar) -> list[str]:
    """Return the fields, beside its mounting, in which a LiDAR differs from the Leaderboard's."""
    pattern = [name for name in Lidar.field_names() if name not in RangeSensor.field_names()]
    return [name for name in pattern if getattr(lidar, name) != getattr(Lidar, name)]


def _official_name(pipeline: Pipeline) -> str | None:
    """Return None for a sensor that the Leaderboard does not offer."""
    sensor = _sensor_of(pipeline)
    if isinstance(sensor, Lidar) and unofficial_fields(sensor):
        return None
    if pipeline.raw.view:
        return _CAMERA if pipeline.raw.is_colour_image else None
    return next((name for kind, name in _NAMES.items() if isinstance(sensor, kind)), None)


def official_sensors(pipelines: Mapping[str, Pipeline]) -> list[str]:
    """Return the list of sensors that a results file has for a driver with these observations."""
    own = [_official_name(pipeline) for name, pipeline in pipelines.items() if name not in _DERIVED_FROM]
    derived = dict.fromkeys(sensor for name in pipelines for sensor in _DERIVED_FROM.get(name, ()))
    return [*filter(None, own), *(sensor for sensor in derived if sensor not in own)]


@dataclass(frozen=True)
class SensorLimits:
    cameras: int
    lidars: int
    radars: int
    #: How far from the car's centre a sensor may be.
    farthest_m: float = 3.0

    def objection(self, pipelines: Mapping[str, Pipeline]) -> str | None:
        """Return why the official evaluator would reject a driver with these observations, or None."""
        for name, pipeline in pipelines.items():
            if name in _DERIVED_FROM:
                continue
            if not _official_name(pipeline):
                return f"it offers no such sensor as {name}"
            mounting = pipeline.raw.view or _sensor_of(pipeline)
            place_m = [getattr(mounting, axis, 0.0) for axis in ("forward_m", "right_m", "up_m")]
            if math.hypot(*place_m) > self.farthest_m:
                return f"{name} is more than {self.farthest_m:g} m from the car's centre"
        most = {_CAMERA: self.cameras, "carla_lidar": self.lidars, "carla_radar": self.radars}
        for name, count in Counter(official_sensors(pipelines)).items():
            if count > most.get(name, 1):
                return f"it allows {most.get(name, 1)} of {name.removeprefix('carla_')}, and the driver has {count}"
        return None
