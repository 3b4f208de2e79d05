"""The light and the sky that a weather gives."""

import math

import cv2
import numpy as np

from coach_ext.driving.roads.ground import smooth_noise
from coach_ext.driving.weathers import Weather

#: `sun` and `ambient` multiply colours; `haze` is the colour that distance fades to, half of it at `visibility_m`.
#: `sky_turn` is by how much the sun and the sky are turned, and `glare` the sun's brightest streak on the ground.
LIGHTING = np.dtype(
    [
        *((name, "f4", 3) for name in ("to_sun", "sun", "ambient", "haze")),
        *((name, "f4") for name in ("visibility_m", "rain", "puddles", "sky_turn", "glare")),
    ],
    align=True,
)
#: The sky's picture spans all azimuths, and elevations from the horizon up to this.
SKY_TOP_DEG = 45.0
SKY_ROWS, SKY_COLUMNS = 256, 2048
SUN_AZIMUTH = math.radians(205)
#: A lower sun casts the shadows of this one, but fainter.
LOWEST_SUN_DEG = 13


def random_weather(seed: int) -> Weather:
    """The sun has one of few heights, since each needs its own map of shadows."""
    random = np.random.default_rng([seed, 1])
    cloud, is_wet = random.uniform(0, 1) ** 1.5, random.random() < 0.55
    rain = random.uniform(0, 1) * (is_wet and cloud > 0.2 and random.random() < 0.5)
    return Weather("Random", (13, 13, 30, 55)[seed % 4], cloud, rain, random.uniform(0.2, 1.1) * is_wet, seed)


def direction_to_sun(altitude_deg: float, turn: float = 0.0) -> np.ndarray:
    altitude, azimuth = math.radians(max(altitude_deg, LOWEST_SUN_DEG)), SUN_AZIMUTH + turn
    flat = math.cos(altitude)
    return np.array([flat * math.cos(azimuth), flat * math.sin(azimuth), math.sin(altitude)])


def _mix(first: object, second: object, share: float | np.ndarray) -> np.ndarray:
    return np.asarray(first) * (1 - share) + np.asarray(second) * share


def _dusk(weather: Weather) -> float:
    return float(np.clip((45 - weather.sun_altitude_deg) / 30, 0, 1))


def _daylight(weather: Weather) -> float:
    """Street lamps and headlights are not drawn, so a night is evenly dim."""
    return float(np.interp(weather.sun_altitude_deg, [-10, 0, LOWEST_SUN_DEG], [0.45, 0.7, 1]))


def lighting_of(weather: Weather) -> np.ndarray:
    dusk = _dusk(weather)
    sun = _mix((0.72, 0.68, 0.58), (0.95, 0.62, 0.36), dusk) * (1 - 0.92 * weather.cloud)
    clear, overcast = _mix((0.62, 0.66, 0.76), (0.56, 0.47, 0.52), dusk), _mix(0.9, (0.62, 0.54, 0.55), dusk)
    ambient = _mix(clear, overcast, weather.cloud) * (1 - 0.15 * weather.rain)
    haze = _mix(
        _mix((190, 206, 222), (226, 178, 150), dusk), _mix((176, 180, 186), (140, 122, 120), dusk), weather.cloud
    )
    visibility_m = 1 / (1 / 700 + weather.cloud / 900 + weather.rain / 130 + weather.fog**2 / 20)
    if (daylight := _daylight(weather)) < 1:
        sun, ambient, haze = sun * max(2 * daylight - 1, 0) ** 2, ambient * daylight, haze * daylight**2
    to_sun, glare = direction_to_sun(weather.sun_altitude_deg), 0.0
    if weather.seed:
        random = np.random.default_rng([weather.seed, 2])
        # A low sun under a dull sky turns the whole street orange, and a bright one leaves its shadows nearly black.
        ambient = _mix(ambient, ambient.mean() * np.array([1.35, 0.9, 0.6]), dusk * random.uniform(0, 1))
        ambient, sun = ambient * random.uniform(0.35, 1.1), sun * random.uniform(0.7, 1.7)
        haze = _mix(haze, haze.mean(), random.uniform(0, 1)) * random.uniform(0.7, 1.3)
        visibility_m = random.uniform(25, 120) if random.random() < 0.15 else 2 * visibility_m
        glare = random.uniform(0, 500) * (1 + 2 * weather.cloud)
    return np.array((to_sun, sun, ambient, haze, visibility_m, weather.rain, weather.puddles, 0, glare), LIGHTING)


def paint_sky(weather: Weather) -> np.ndarray:
    """(SKY_ROWS, SKY_COLUMNS, 4) uint8, from the horizon upward, with distant woods. The fourth channel is padding."""
    random, dusk, light = np.random.default_rng(1 + weather.seed), _dusk(weather), lighting_of(weather)
    drawn = np.random.default_rng([weather.seed, 3]).uniform([0.5, 0.03, 1.5, 0.15], [3, 0.25, 8, 1.1])
    halo, billowing, woods_deg, leafiness = drawn if weather.seed else (1, 0.06, 3.0, 1)
    elevation = np.linspace(0, math.radians(SKY_TOP_DEG), SKY_ROWS, dtype=np.float32)[:, None, None]
    azimuth = np.linspace(0, 2 * math.pi, SKY_COLUMNS, endpoint=False, dtype=np.float32)[None, :, None]
    sky = _mix(
        light["haze"],
        _mix((84, 134, 200), (112, 112, 150), dusk) * _daylight(weather) ** 2,
        1 - np.exp(-3.5 * elevation),
    )

    to_sun = light["to_sun"]
    nearness = np.cos(elevation) * (np.cos(azimuth) * to_sun[0] + np.sin(azimuth) * to_sun[1])
    angle = np.arccos(np.clip(nearness + np.sin(elevation) * to_sun[2], -1, 1))
    sky = sky + light["sun"] * (150 * halo * np.exp(-angle / 0.35) + 900 * np.exp(-((angle / 0.035) ** 2)))

    billows = cv2.resize(smooth_noise(random, SKY_ROWS, SKY_COLUMNS // 4, 36), (SKY_COLUMNS, SKY_ROWS))[..., None]
    cover = np.clip(0.8 * billows + 4 * weather.cloud - 1.3, 0, 1) * np.clip(elevation * 12, 0, 1)
    sky = _mix(sky, light["haze"] * (1.08 - billowing * billows - 0.12 * weather.rain), cover)
    if weather.seed:  # The sun shines through the clouds.
        sky = sky + cover * 40 * halo * np.exp(-angle / 0.4)

    hills, crowns = (smooth_noise(random, 4, SKY_COLUMNS, size)[0][None, :, None] for size in (260, 9))
    woods = np.clip((np.radians(woods_deg + (0.7 * hills + 0.3 * crowns) * (woods_deg / 3)) - elevation) * 400, 0, 1)
    leaves = (1 + 0.16 * smooth_noise(random, SKY_ROWS, SKY_COLUMNS, 7)[..., None]) * [58, 84, 50]
    lit = leafiness * leaves * (light["ambient"] + 0.4 * light["sun"])
    sky = _mix(sky, _mix(lit, light["haze"], 220 / (220 + light["visibility_m"])), woods)
    return np.dstack([sky, np.zeros((SKY_ROWS, SKY_COLUMNS))]).clip(0, 255).astype(np.uint8)
