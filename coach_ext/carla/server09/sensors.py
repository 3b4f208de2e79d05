"""The sensors that a client can spawn. Each makes one of the simulator's of its attributes, and packs its readings."""

import abc
import math
import struct
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import msgpack
import numpy as np

from coach_ext.carla.remote.images import encode_image
from coach_ext.carla.server09.wire import CallError, LackingError, Transform, number
from coach_ext.core.camera import Camera
from coach_ext.core.lidar import Lidar, Radar
from coach_ext.driving.sensors.gnss import Projection
from coach_ext.simulator.open_world.viewpoint import Moment, Viewpoint
from coach_ext.simulator.sensors.ranging import ATTENUATION_PER_M, SAFE_INTENSITY, lidar_points, radar_points

_GRAVITY = 9.81
_LOWEST_M = 0.1
_HIGHEST_M = 200.0
#: Times are sums of steps, and so a little off.
_ROUNDING_S = 1e-6
#: The span of a LiDAR's lasers is divided by, so it is never 0.
_LEAST_SPAN_DEG = 1e-6


class View(NamedTuple):
    """Where a sensor that sees is in one step."""

    viewpoint: Viewpoint
    moment: Moment
    #: A BODY on the ground, and where on that the sensor is.
    carrier: np.void
    mount: Transform


class Motion(NamedTuple):
    """Where a sensor that feels is in one step."""

    transform: Transform
    #: The BODY that it moves with.
    carrier: np.void
    #: The latitude and the longitude at which x and y are 0.
    origin_deg: tuple[float, float]
    projection: Projection


class Sensor:
    """By itself it sends nothing in a step, as is right for the sensor of collisions."""

    #: The client's number for its kind of data.
    kind: int = 0
    #: How many values a reading has at most. The server limits their sum.
    size = 0

    def __init__(self, values: Mapping[str, str], mount: Transform) -> None:
        """Raises CallError or InputError if the attributes' `values` cannot be used."""
        self._values = values
        self._interval_s = self._number("sensor_tick")
        self._waited_s = 0.0
        self._seed = int(self._number("noise_seed")) % 2**32 if "noise_seed" in values else 0
        self._random = np.random.default_rng(self._seed)

    def _number(self, name: str) -> float:
        return number(self._values[name])

    def is_due(self, step_s: float) -> bool:
        """Say whether it gives a reading at the end of a step. Call it once in each."""
        self._waited_s += step_s
        if self._waited_s + _ROUNDING_S < self._interval_s:
            return False
        self._waited_s = 0.0
        return True


def _mounting(mount: Transform) -> dict[str, float]:
    return {
        "forward_m": mount.x,
        "right_m": mount.y,
        "up_m": min(max(mount.z, _LOWEST_M), _HIGHEST_M),
        "pitch_deg": min(max(math.remainder(mount.pitch, 360), -90), 90),
        "yaw_deg": math.remainder(mount.yaw, 360),
    }


class SeeingSensor(Sensor, abc.ABC):
    @abc.abstractmethod
    def read(self, view: View) -> list[bytes]:
        """Return the parts of the message that has a reading of the surroundings."""


class FeelingSensor(Sensor, abc.ABC):
    @abc.abstractmethod
    def read(self, motion: Motion) -> list[bytes]:
        """Return the parts of the message that has a reading of the sensor's own motion."""


class ColourCamera(SeeingSensor):
    kind = 13
    _SHOWS: ClassVar[Literal["colour", "depth", "segmentation09"]] = "colour"

    def __init__(self, values: Mapping[str, str], mount: Transform) -> None:
        super().__init__(values, mount)
        if abs(math.remainder(mount.roll, 360)) > 1:
            raise LackingError("cameras with a roll")
        camera = self._camera(Transform())
        camera.validate()
        self.size = camera.height * camera.width

    def _camera(self, mount: Transform) -> Camera:
        return Camera(
            fov_deg=self._number("fov"),
            height=int(self._number("image_size_y")),
            width=int(self._number("image_size_x")),
            kind=self._SHOWS,
            **_mounting(mount),
        )

    def read(self, view: View) -> list[bytes]:
        camera = self._camera(view.mount)
        space = camera.space
        picture = view.viewpoint.picture(view.moment, view.carrier, space)
        return [struct.pack("<IIf", camera.width, camera.height, camera.fov_deg), encode_image(picture, space)]


class DepthCamera(ColourCamera):
    kind = 1
    _SHOWS = "depth"


class SegmentationCamera(ColourCamera):
    kind = 14
    _SHOWS = "segmentation09"


class LidarSensor(SeeingSensor):
    kind = 11
    #: The simulator's LiDAR has these values for good.
    _FIXED: ClassVar = {"atmosphere_attenuation_rate": ATTENUATION_PER_M, "dropoff_intensity_limit": SAFE_INTENSITY}

    def __init__(self, values: Mapping[str, str], mount: Transform) -> None:
        super().__init__(values, mount)
        for name, value in self._FIXED.items():
            if not math.isclose(self._number(name), value):
                raise LackingError(f"a LiDAR whose {name} is not {value}")
        lidar = self._lidar(Transform())
        lidar.validate()
        self.size = math.prod(lidar.space.shape)
        self._noise_m = abs(self._number("noise_stddev"))
        self._faint_loss = self._number("dropoff_zero_intensity")
        self._half_fov = math.radians(self._number("horizontal_fov")) / 2

    def _lidar(self, mount: Transform) -> Lidar:
        return Lidar(
            range_m=self._number("range"),
            channels=int(self._number("channels")),
            upper_fov_deg=self._number("upper_fov"),
            lower_fov_deg=self._number("lower_fov"),
            points_per_second=int(self._number("points_per_second")),
            rotation_hz=self._number("rotation_frequency"),
            dropout=self._number("dropoff_general_rate"),
            roll_deg=mount.roll,
            **_mounting(mount),
        )

    def read(self, view: View) -> list[bytes]:
        lidar = self._lidar(view.mount)
        sweep = view.viewpoint.sweep(view.moment, view.carrier, self._seed)
        points = lidar_points(lidar, sweep, self._faint_loss)
        points = points[np.abs(np.arctan2(points[:, 1], points[:, 0])) <= self._half_fov]
        distances_m = np.linalg.norm(points[:, :3], axis=1)
        elevations_deg = np.degrees(np.arcsin(points[:, 2] / distances_m))
        span_deg = max(lidar.upper_fov_deg - lidar.lower_fov_deg, _LEAST_SPAN_DEG)
        channels = np.rint((lidar.upper_fov_deg - elevations_deg) / span_deg * (lidar.channels - 1)).astype(int)
        counts = np.bincount(channels.clip(0, lidar.channels - 1), minlength=lidar.channels)
        if self._noise_m:
            points[:, :3] *= 1 + (self._random.normal(0, self._noise_m, len(points)) / distances_m)[:, None]
        angle = math.tau * (lidar.rotation_hz * sweep.step_s * (sweep.step + 1) % 1)
        return [
            struct.pack("<fI", angle, lidar.channels),
            counts.astype("<u4").tobytes(),
            points.astype("<f4").tobytes(),
        ]


class RadarSensor(SeeingSensor):
    kind = 9

    def __init__(self, values: Mapping[str, str], mount: Transform) -> None:
        super().__init__(values, mount)
        radar = self._radar(Transform())
        radar.validate()
        self.size = math.prod(radar.space.shape)

    def _radar(self, mount: Transform) -> Radar:
        return Radar(
            horizontal_fov_deg=self._number("horizontal_fov"),
            vertical_fov_deg=self._number("vertical_fov"),
            range_m=self._number("range"),
            points_per_second=int(self._number("points_per_second")),
            roll_deg=mount.roll,
            **_mounting(mount),
        )

    def read(self, view: View) -> list[bytes]:
        points = radar_points(self._radar(view.mount), view.viewpoint.sweep(view.moment, view.carrier, self._seed))
        # On the wire, a point is its speed, azimuth, altitude and distance.
        return [points[:, ::-1].astype("<f4").tobytes()]


class GnssSensor(FeelingSensor):
    kind = 4

    def __init__(self, values: Mapping[str, str], mount: Transform) -> None:
        super().__init__(values, mount)
        self._bias = [self._number(f"noise_{axis}_bias") for axis in ("lat", "lon", "alt")]
        self._deviation = [abs(self._number(f"noise_{axis}_stddev")) for axis in ("lat", "lon", "alt")]

    def read(self, motion: Motion) -> list[bytes]:
        x, y, z = motion.transform[:3]
        exact = (*motion.projection(x, y, motion.origin_deg), z)
        return [msgpack.packb((exact + self._random.normal(self._bias, self._deviation)).tolist())]


class ImuSensor(FeelingSensor):
    kind = 5

    def __init__(self, values: Mapping[str, str], mount: Transform) -> None:
        super().__init__(values, mount)
        self._bias = [[0.0, 0.0, 0.0], [self._number(f"noise_gyro_bias_{axis}") for axis in "xyz"]]
        self._deviation = [
            [abs(self._number(f"noise_{part}_stddev_{axis}")) for axis in "xyz"] for part in ("accel", "gyro")
        ]

    def read(self, motion: Motion) -> list[bytes]:
        yaw = math.radians(motion.transform.yaw)
        east, south, up = motion.carrier["acceleration"]
        ahead = east * math.cos(yaw) + south * math.sin(yaw)
        right = south * math.cos(yaw) - east * math.sin(yaw)
        exact = [[ahead, right, up + _GRAVITY], [0.0, 0.0, motion.carrier["yaw_rate"]]]
        compass = (yaw + math.pi / 2) % math.tau  # A heading of 0 is east.
        return [msgpack.packb([*(exact + self._random.normal(self._bias, self._deviation)).tolist(), compass])]


COLLISION = "sensor.other.collision"
_SENSORS: dict[str, type[Sensor]] = {
    "sensor.camera.rgb": ColourCamera,
    "sensor.camera.depth": DepthCamera,
    "sensor.camera.semantic_segmentation": SegmentationCamera,
    "sensor.lidar.ray_cast": LidarSensor,
    "sensor.other.radar": RadarSensor,
    "sensor.other.gnss": GnssSensor,
    "sensor.other.imu": ImuSensor,
    "sensor.other.lane_invasion": Sensor,  # The client works that out.
    COLLISION: Sensor,
}
MOST_SENSORS = 64
#: It is about that of sixteen cameras of 1920x1080.
MOST_VALUES = 2**25


def new_sensor(blueprint: str, values: Mapping[str, str], mount: Transform, others: list[Sensor]) -> Sensor:
    """Return a sensor. Raises CallError or InputError if it cannot be made, or there is no room beside the others."""
    if blueprint not in _SENSORS:
        raise LackingError(blueprint)
    sensor = _SENSORS[blueprint](values, mount)
    if len(others) >= MOST_SENSORS or sum(other.size for other in [*others, sensor]) > MOST_VALUES:
        raise CallError(
            f"The server takes up to {MOST_SENSORS} sensors, with {MOST_VALUES:,} pixels and values in all. "
            "Destroy some, or make them smaller."
        )
    return sensor
