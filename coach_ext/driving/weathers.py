"""CARLA 0.8's fifteen weathers, and those along the Leaderboard's routes."""

from typing import NamedTuple

import numpy as np

from coach_ext.core.streams import Stream
from coach_ext.driving.world import Scene


class WeatherStream(Stream):
    """What draws from the seed of a made-up weather."""

    WEATHER = 1
    LIGHTING = 2
    SKY = 3
    ROUTE_WEATHER = 6


class Weather(NamedTuple):
    """Cloud, rain, puddles and fog are shares from 0 to 1. They follow CARLA 0.9.16's presets of the same name."""

    name: str
    sun_altitude_deg: float
    cloud: float
    rain: float
    puddles: float
    #: Above 0, the colours, the clouds and the distant woods are drawn from this seed.
    seed: int = 0
    fog: float = 0.0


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

#: By the sun's altitude in degrees. A route has only these, since each needs its own map of shadows.
_TIMES_OF_DAY = {-30: "night", 0: "twilight", 5: "low sun", 13: "sunset", 30: "morning", 55: "day", 75: "noon"}


def weather_of(scene: Scene, share: float = 0.0) -> Weather:
    """Return the weather at a share of a scene's route. It changes in steps, as each new sky takes time to paint."""
    if not scene.route_weathers:
        return WEATHERS[scene.weather]
    shares, *columns = zip(*scene.route_weathers, strict=True)
    exact_altitude_deg, *amounts = (float(np.interp(share, shares, column)) for column in columns)
    altitude_deg = min(_TIMES_OF_DAY, key=lambda step: abs(step - exact_altitude_deg))
    cloud, rain, puddles, fog = (round(min(max(amount, 0), 1), 1) for amount in amounts)
    name = f"{_TIMES_OF_DAY[altitude_deg]}, {_sky_in_a_word(cloud, rain, fog)}"
    return Weather(name, altitude_deg, cloud, rain, puddles, fog=fog)


def _sky_in_a_word(cloud: float, rain: float, fog: float) -> str:
    if rain:
        return "rain"
    if fog > 0.2:
        return "fog"
    return "cloudy" if cloud > 0.5 else "clear"
