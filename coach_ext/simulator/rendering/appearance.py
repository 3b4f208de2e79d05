"""All about a picture that can change from one frame to the next at no cost: light, ground, mounting and optics."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from coach_ext.driving.weathers import Weather
from coach_ext.simulator.rendering.finish import Finish, random_finish
from coach_ext.simulator.rendering.lens import MountingError, random_mounting_error
from coach_ext.simulator.rendering.optics import Optics, random_optics
from coach_ext.simulator.rendering.weather import direction_to_sun, lighting_of, random_weather
from coach_ext.simulator.styles import Style

#: There are only so many random weathers, as each has a sky, which takes long to paint.
_RANDOM_WEATHERS = 96
#: Under domain randomisation, sunlit asphalt is kept between these grey levels.
_DARKEST_ROAD = 90
_BRIGHTEST_ROAD = 200

_cached_lighting = functools.cache(lighting_of)


@dataclass(frozen=True, eq=False)
class Appearance:
    """How a world looks for an interval. Worlds are rendered together only if they share the very same object."""

    weather: Weather
    #: A LIGHTING.
    lighting: np.void
    #: An array of one FINISH.
    finish: np.ndarray
    #: Only domain randomisation has these two.
    mounting_error: MountingError | None = None
    optics: Optics | None = None


@functools.lru_cache(maxsize=256)
def usual_appearance(style: Style, weather: Weather) -> Appearance:
    """Return the appearance of a style in a weather, without domain randomisation."""
    finish = Finish(style.asphalt, style.pavement, style.verge)
    return Appearance(weather, _cached_lighting(weather).flat[0], finish.packed())


def _expose_for_road(finish: np.ndarray, lighting: np.ndarray) -> None:
    """Scale a FINISH's colours in place, as a camera's exposure would. Dark asphalt under a dull sky would be black."""
    light_on_ground = lighting["ambient"] + lighting["sun"] * math.sqrt(lighting["to_sun"][2])
    road_grey = finish["asphalt"].mean() * light_on_ground.mean()
    gain = min(max(road_grey, _DARKEST_ROAD), _BRIGHTEST_ROAD) / road_grey
    for surface in ("asphalt", "pavement", "verge", "paint"):
        finish[surface] *= gain


def random_appearance(style: Style, random: np.random.Generator) -> Appearance:
    """Draw an appearance for domain randomisation. The style decides only the direction of the sun."""
    weather = random_weather(seed=int(random.integers(_RANDOM_WEATHERS)) + 1)
    lighting = _cached_lighting(weather).copy()
    lighting["to_sun"] = direction_to_sun(weather.sun_altitude_deg, style.sun_turn)
    lighting["sky_turn"] = style.sun_turn
    finish = random_finish(random).packed()
    _expose_for_road(finish, lighting)
    return Appearance(weather, lighting.flat[0], finish, random_mounting_error(random), random_optics(random))
