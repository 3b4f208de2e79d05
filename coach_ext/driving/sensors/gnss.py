"""The car's place on the globe, as CARLA up to 0.9.15 and the Leaderboard's plans give it."""

import math
from collections.abc import Callable

import numpy as np

from coach_ext.core.spaces import Space
from coach_ext.driving.sensors.state import Instant, StateSensor
from coach_ext.driving.world import pose_of

#: A fix comes this often, and pulls the reckoned place by this share. The errors repeat after so many steps.
_FIX_S = 0.05
_FIX_WEIGHT = 0.1
_ERROR_STEPS = 1000
_EARTH_RADIUS_M = 6_378_137.0
#: The deviation that the CARLA Leaderboard sets, which is about 0.56 m.
_NOISE_DEG = 0.000005
_TRANSVERSE_SCALE = 0.9996

#: It returns the latitude and the longitude of an x and a y, given those of the map's origin. All are in degrees.
Projection = Callable[[float, float, tuple[float, float]], tuple[float, float]]


def latitude_longitude(x: float, y: float, origin_deg: tuple[float, float]) -> tuple[float, float]:
    """Return the degrees of a place on a map, by the Mercator projection. At `origin_deg`, x and y are 0."""
    origin_latitude, origin_longitude = map(math.radians, origin_deg)
    radius_m = _EARTH_RADIUS_M * math.cos(origin_latitude)
    northing = math.asinh(math.tan(origin_latitude)) - y / radius_m
    return math.degrees(math.atan(math.sinh(northing))), math.degrees(origin_longitude + x / radius_m)


def transverse_latitude_longitude(x: float, y: float, origin_deg: tuple[float, float]) -> tuple[float, float]:
    """Return the degrees of a place as CARLA 0.9.16 does: by a transverse Mercator, whose latitude rises with y."""
    origin_latitude, origin_longitude = map(math.radians, origin_deg)
    radius_m = _TRANSVERSE_SCALE * _EARTH_RADIUS_M
    across = x / radius_m
    along = origin_latitude + y / radius_m
    latitude = math.asin(math.sin(along) / math.cosh(across))
    longitude = origin_longitude + math.atan2(math.sinh(across), math.cos(along))
    return math.degrees(latitude), math.degrees(longitude)


def localisation_errors_m(step_s: float, random: np.random.Generator) -> np.ndarray:
    """Return (steps, 2): by how much a car misjudges its x and y that filters its fixes as our exported agent does."""
    fix_error_m = math.radians(_NOISE_DEG) * _EARTH_RADIUS_M
    usual_error_m = fix_error_m * math.sqrt(_FIX_WEIGHT / (2 - _FIX_WEIGHT))
    kept = (1 - _FIX_WEIGHT) ** (step_s / _FIX_S)
    errors_m = random.normal(0, usual_error_m, (_ERROR_STEPS, 2))
    for step in range(1, _ERROR_STEPS):
        errors_m[step] = kept * errors_m[step - 1] + math.sqrt(1 - kept**2) * errors_m[step]
    return errors_m


class GNSS(StateSensor):
    """Latitude and longitude in degrees, with the CARLA Leaderboard's noise, and the height in metres.

    Args:
        forward_m: How far it is ahead of the car's centre, in metres.
        right_m: How far it is to the right of the car's centre, in metres.
        up_m: Its height above the road, in metres.
        yaw_deg: How far it is turned to the right, which does not change its readings.
    """

    @property
    def space(self) -> Space:
        return Space("vector", (3,), "float64", names=("latitude", "longitude", "height"), units=("deg", "deg", "m"))

    def read(self, instant: Instant) -> list[float]:
        x, y, _ = pose_of(instant.world.ego).moved(self.forward_m, self.right_m)
        noise_deg = instant.random().normal(0, _NOISE_DEG, 2)
        latitude, longitude = latitude_longitude(x, y, instant.town.origin_deg) + noise_deg
        return [latitude, longitude, instant.world.ego["z"] + self.up_m]
