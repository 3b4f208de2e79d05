"""The light that a weather gives, and the random weathers of domain randomisation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.driving.weathers import Weather, WeatherStream

#: A weather's light, as the kernels take it.
LIGHTING = np.dtype(
    [
        ("to_sun", "f4", 3),  # A unit vector.
        ("sun", "f4", 3),  # The sun's light, as factors on red, green and blue.
        ("ambient", "f4", 3),  # The sky's light, likewise.
        ("haze", "f4", 3),  # The colour that distance fades to.
        ("visibility_m", "f4"),  # The distance at which half of a colour is haze.
        ("rain", "f4"),
        ("puddles", "f4"),
        ("sky_turn", "f4"),  # The angle by which the sun and the sky are turned from their usual direction.
        ("glare", "f4"),  # The strength of the sun's streak on the ground.
    ],
    align=True,
)
#: The usual direction of the sun, as a yaw.
SUN_AZIMUTH = math.radians(205)
#: A lower sun casts the shadows of this one, but fainter.
LOWEST_SUN_DEG = 13

#: A random weather's sun has one of few altitudes, since each needs its own map of shadows.
_RANDOM_SUN_ALTITUDES_DEG = (13, 13, 30, 55)
#: The light is that of noon with the sun above the first altitude, and that of sunset with it below the second.
_NOON_DEG = 45
_SUNSET_DEG = 15
#: The visibility in clear air, and that which each of the others would leave at its thickest, if it were alone.
_CLEAR_VISIBILITY_M = 700
_CLOUD_VISIBILITY_M = 900
_RAIN_VISIBILITY_M = 130
_FOG_VISIBILITY_M = 20


class _Light(NamedTuple):
    """The fields of a LIGHTING that domain randomisation changes."""

    sun: np.ndarray
    ambient: np.ndarray
    haze: np.ndarray
    visibility_m: float
    glare: float = 0.0


def random_weather(seed: int) -> Weather:
    """Return the random weather with this seed, which is above 0."""
    random = WeatherStream.WEATHER.of(seed)
    cloud = random.uniform(0, 1) ** 1.5
    is_wet = random.random() < 0.55
    rain = random.uniform(0, 1)
    is_raining = is_wet and cloud > 0.2 and random.random() < 0.5
    puddles = random.uniform(0.2, 1.1)
    return Weather(
        name="Random",
        sun_altitude_deg=_RANDOM_SUN_ALTITUDES_DEG[seed % len(_RANDOM_SUN_ALTITUDES_DEG)],
        cloud=cloud,
        rain=rain if is_raining else 0.0,
        puddles=puddles if is_wet else 0.0,
        seed=seed,
    )


def direction_to_sun(altitude_deg: float, turn: float = 0.0) -> np.ndarray:
    """Return the unit vector to the sun, which is never below LOWEST_SUN_DEG. `turn` is added to its usual azimuth."""
    altitude = math.radians(max(altitude_deg, LOWEST_SUN_DEG))
    azimuth = SUN_AZIMUTH + turn
    horizontal = math.cos(altitude)
    return np.array([horizontal * math.cos(azimuth), horizontal * math.sin(azimuth), math.sin(altitude)])


def mix(first: ArrayLike, second: ArrayLike, share: float | np.ndarray) -> np.ndarray:
    """Return the blend that has this share of `second`, and the rest of `first`."""
    return np.asarray(first) * (1 - share) + np.asarray(second) * share


def dusk_of(weather: Weather) -> float:
    """Return how far a weather's light has gone from that of noon (0) to that of sunset (1)."""
    return float(np.clip((_NOON_DEG - weather.sun_altitude_deg) / (_NOON_DEG - _SUNSET_DEG), 0, 1))


def daylight_of(weather: Weather) -> float:
    """Return the share of the day's light that is left. Lamps are not drawn, so a night is evenly dim."""
    return float(np.interp(weather.sun_altitude_deg, [-10, 0, LOWEST_SUN_DEG], [0.45, 0.7, 1]))


def _usual_light(weather: Weather) -> _Light:
    """Return a weather's light before domain randomisation. Each pair of colours is for noon and for sunset."""
    dusk = dusk_of(weather)
    clear_sun = mix((0.72, 0.68, 0.58), (0.95, 0.62, 0.36), dusk)
    sun = clear_sun * (1 - 0.92 * weather.cloud)

    clear_ambient = mix((0.62, 0.66, 0.76), (0.56, 0.47, 0.52), dusk)
    overcast_ambient = mix((0.9, 0.9, 0.9), (0.62, 0.54, 0.55), dusk)
    ambient = mix(clear_ambient, overcast_ambient, weather.cloud) * (1 - 0.15 * weather.rain)

    clear_haze = mix((190, 206, 222), (226, 178, 150), dusk)
    overcast_haze = mix((176, 180, 186), (140, 122, 120), dusk)
    haze = mix(clear_haze, overcast_haze, weather.cloud)

    extinction_per_m = (
        1 / _CLEAR_VISIBILITY_M
        + weather.cloud / _CLOUD_VISIBILITY_M
        + weather.rain / _RAIN_VISIBILITY_M
        + weather.fog**2 / _FOG_VISIBILITY_M
    )
    daylight = daylight_of(weather)
    return _Light(
        sun=sun * max(2 * daylight - 1, 0) ** 2,
        ambient=ambient * daylight,
        haze=haze * daylight**2,
        visibility_m=1 / extinction_per_m,
    )


def _randomised_light(usual: _Light, weather: Weather) -> _Light:
    """Return the light as domain randomisation changes it, by the weather's seed."""
    random = WeatherStream.LIGHTING.of(weather.seed)
    # A low sun under a dull sky turns the whole street orange.
    orange = usual.ambient.mean() * np.array([1.35, 0.9, 0.6])
    ambient = mix(usual.ambient, orange, dusk_of(weather) * random.uniform(0, 1))
    # A bright one leaves its shadows nearly black.
    ambient = ambient * random.uniform(0.35, 1.1)
    sun = usual.sun * random.uniform(0.7, 1.7)

    greyed_haze = mix(usual.haze, usual.haze.mean(), random.uniform(0, 1))
    haze = greyed_haze * random.uniform(0.7, 1.3)
    is_foggy = random.random() < 0.15
    visibility_m = random.uniform(25, 120) if is_foggy else 2 * usual.visibility_m
    glare = random.uniform(0, 500) * (1 + 2 * weather.cloud)
    return _Light(sun, ambient, haze, visibility_m, glare)


def lighting_of(weather: Weather) -> np.ndarray:
    """Return a weather's LIGHTING, as an array without axes. The sun is in its usual direction."""
    light = _usual_light(weather)
    if weather.seed:
        light = _randomised_light(light, weather)
    lighting = np.zeros((), LIGHTING)
    lighting["to_sun"] = direction_to_sun(weather.sun_altitude_deg)
    lighting["sun"] = light.sun
    lighting["ambient"] = light.ambient
    lighting["haze"] = light.haze
    lighting["visibility_m"] = light.visibility_m
    lighting["rain"] = weather.rain
    lighting["puddles"] = weather.puddles
    lighting["glare"] = light.glare
    return lighting
