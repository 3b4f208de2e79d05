"""All about a picture that can change from one frame to the next at no cost: light, ground, mounting and optics."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from coach_ext.simulator.rendering.finish import Finish, random_finish
from coach_ext.simulator.rendering.optics import Optics
from coach_ext.simulator.rendering.weather import (
    Weather,
    direction_to_sun,
    lighting_of,
    random_weather,
)
from coach_ext.simulator.styles import Style

#: Each has a sky, which takes long to paint.
_RANDOM_WEATHERS = 96
#: The most by which a camera is off its declared mounting, by the field of its lens, in metres and radians.
_MOUNTING_ERRORS = {
    "forward_m": 0.4,
    "right_m": 0.05,
    "up_m": 0.15,
    "pitch": math.radians(1.5),
    "yaw": math.radians(0.7),
}
_lighting = functools.cache(lighting_of)


@dataclass(frozen=True, eq=False)
class Appearance:
    weather: Weather
    #: A LIGHTING, and an array of one FINISH.
    lighting: np.void
    finish: np.ndarray
    #: Added to these fields of each lens.
    mounting_errors: dict[str, float]
    optics: Optics | None


@functools.lru_cache(maxsize=256)
def usual_appearance(style: Style, weather: Weather) -> Appearance:
    finish = Finish(style.asphalt, style.pavement, style.verge).packed()
    return Appearance(weather, _lighting(weather).flat[0], finish, {}, None)


def random_appearance(style: Style, random: np.random.Generator) -> Appearance:
    weather = random_weather(int(random.integers(_RANDOM_WEATHERS)) + 1)
    lighting, finish = _lighting(weather).copy(), random_finish(random).packed()
    lighting["to_sun"], lighting["sky_turn"] = (
        direction_to_sun(weather.sun_altitude_deg, style.sun_turn),
        style.sun_turn,
    )
    # A camera exposes for the road. Without that, dark asphalt under a dull sky would be black.
    level = finish["asphalt"].mean() * (lighting["ambient"] + lighting["sun"] * math.sqrt(lighting["to_sun"][2])).mean()
    for name in ("asphalt", "pavement", "verge", "paint"):
        finish[name] *= min(max(level, 90), 200) / level
    errors = {name: random.uniform(-most, most) for name, most in _MOUNTING_ERRORS.items()}
    return Appearance(weather, lighting.flat[0], finish, errors, Optics.drawn(random))
