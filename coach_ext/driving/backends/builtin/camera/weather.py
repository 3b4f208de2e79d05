"""CARLA 0.8's fifteen weathers, and the light and sky that each gives."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from coach_ext.driving.backends.builtin.ground import smooth_noise


class Weather(NamedTuple):
    """Shares from 0 to 1. Cloud, rain, puddles and the sun's height follow CARLA 0.9.16's presets of the same name."""

    name: str
    sun_altitude_deg: float
    cloud: float
    rain: float
    puddles: float


WEATHERS = (
    Weather("Default", 60, 0.2, 0, 0),  # CARLA leaves this one to the map.
    Weather("ClearNoon", 45, 0.05, 0, 0),
    Weather("CloudyNoon", 45, 0.6, 0, 0),
    Weather("WetNoon", 45, 0.05, 0, 0.5),
    Weather("WetCloudyNoon", 45, 0.6, 0, 0.5),
    Weather("MidRainyNoon", 45, 0.6, 0.6, 0.6),
    Weather("HardRainNoon", 45, 1, 1, 0.9),
    Weather("SoftRainNoon", 45, 0.2, 0.3, 0.5),
    Weather("ClearSunset", 15, 0.05, 0, 0),
    Weather("CloudySunset", 15, 0.6, 0, 0),
    Weather("WetSunset", 15, 0.05, 0, 0.5),
    Weather("WetCloudySunset", 15, 0.6, 0, 0.5),
    Weather("MidRainSunset", 15, 0.6, 0.6, 0.6),
    Weather("HardRainSunset", 15, 1, 1, 0.9),
    Weather("SoftRainSunset", 15, 0.2, 0.3, 0.5),
)

#: `sun` and `ambient` multiply colours; `haze` is the colour that distance fades to, half of it at `visibility_m`.
LIGHTING = np.dtype(
    [
        *((name, "f4", 3) for name in ("to_sun", "sun", "ambient", "haze")),
        *((name, "f4") for name in ("visibility_m", "rain", "puddles")),
    ],
    align=True,
)
#: The sky's picture spans all azimuths, and elevations from the horizon up to this.
SKY_TOP_DEG = 45.0
SKY_ROWS, SKY_COLUMNS = 256, 2048
_SUN_AZIMUTH = math.radians(205)


def direction_to_sun(altitude_deg: float) -> np.ndarray:
    altitude = math.radians(altitude_deg)
    flat = math.cos(altitude)
    return np.array([flat * math.cos(_SUN_AZIMUTH), flat * math.sin(_SUN_AZIMUTH), math.sin(altitude)])


def _mix(first: object, second: object, share: float | np.ndarray) -> np.ndarray:
    return np.asarray(first) * (1 - share) + np.asarray(second) * share


def _dusk(weather: Weather) -> float:
    return float(np.clip((45 - weather.sun_altitude_deg) / 30, 0, 1))


def lighting_of(weather: Weather) -> np.ndarray:
    dusk = _dusk(weather)
    sun = _mix((0.72, 0.68, 0.58), (0.95, 0.62, 0.36), dusk) * (1 - 0.92 * weather.cloud)
    clear, overcast = _mix((0.62, 0.66, 0.76), (0.56, 0.47, 0.52), dusk), _mix(0.9, (0.62, 0.54, 0.55), dusk)
    ambient = _mix(clear, overcast, weather.cloud) * (1 - 0.15 * weather.rain)
    haze = _mix(
        _mix((190, 206, 222), (226, 178, 150), dusk), _mix((176, 180, 186), (140, 122, 120), dusk), weather.cloud
    )
    visibility_m = 1 / (1 / 700 + weather.cloud / 900 + weather.rain / 130)
    to_sun = direction_to_sun(weather.sun_altitude_deg)
    return np.array((to_sun, sun, ambient, haze, visibility_m, weather.rain, weather.puddles), LIGHTING)


def paint_sky(weather: Weather) -> np.ndarray:
    """(SKY_ROWS, SKY_COLUMNS, 4) uint8, from the horizon upward, with distant woods. The fourth channel is padding."""
    random, dusk, light = np.random.default_rng(1), _dusk(weather), lighting_of(weather)
    elevation = np.linspace(0, math.radians(SKY_TOP_DEG), SKY_ROWS, dtype=np.float32)[:, None, None]
    azimuth = np.linspace(0, 2 * math.pi, SKY_COLUMNS, endpoint=False, dtype=np.float32)[None, :, None]
    sky = _mix(light["haze"], _mix((84, 134, 200), (112, 112, 150), dusk), 1 - np.exp(-3.5 * elevation))

    to_sun = light["to_sun"]
    nearness = np.cos(elevation) * (np.cos(azimuth) * to_sun[0] + np.sin(azimuth) * to_sun[1])
    angle = np.arccos(np.clip(nearness + np.sin(elevation) * to_sun[2], -1, 1))
    sky = sky + light["sun"] * (150 * np.exp(-angle / 0.35) + 900 * np.exp(-((angle / 0.035) ** 2)))

    billows = cv2.resize(smooth_noise(random, SKY_ROWS, SKY_COLUMNS // 4, 36), (SKY_COLUMNS, SKY_ROWS))[..., None]
    cover = np.clip(0.8 * billows + 4 * weather.cloud - 1.3, 0, 1) * np.clip(elevation * 12, 0, 1)
    sky = _mix(sky, light["haze"] * (1.08 - 0.06 * billows - 0.12 * weather.rain), cover)

    hills, crowns = (smooth_noise(random, 4, SKY_COLUMNS, size)[0][None, :, None] for size in (260, 9))
    woods = np.clip((np.radians(3.0 + 0.7 * hills + 0.3 * crowns) - elevation) * 400, 0, 1)
    leaves = (1 + 0.16 * smooth_noise(random, SKY_ROWS, SKY_COLUMNS, 7)[..., None]) * [58, 84, 50]
    lit = leaves * (light["ambient"] + 0.4 * light["sun"])
    sky = _mix(sky, _mix(lit, light["haze"], 220 / (220 + light["visibility_m"])), woods)
    return np.dstack([sky, np.zeros((SKY_ROWS, SKY_COLUMNS))]).clip(0, 255).astype(np.uint8)
