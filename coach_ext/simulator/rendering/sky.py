"""Paints a weather's sky as a panorama, with the sun, clouds and distant woods, and looks directions up in it.

The panorama's columns span all azimuths, and its rows rise from the horizon.
"""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.ground import smooth_noise
from coach_ext.driving.weathers import Weather, WeatherStream
from coach_ext.simulator.rendering.pixels import packed_image
from coach_ext.simulator.rendering.simd import Floats, Ints, floor, ints
from coach_ext.simulator.rendering.weather import daylight_of, dusk_of, lighting_of, mix

_ROWS = 256
#: It is a power of two, so that a mask wraps a column round.
_COLUMNS = 2048
_TOP_ELEVATION = math.radians(45)
_MOST_HALVINGS = 5
#: The direction of each texel. They broadcast to (rows, columns, 1).
_ELEVATIONS = np.linspace(0, _TOP_ELEVATION, _ROWS, dtype=np.float32)[:, None, None]
_AZIMUTHS = np.linspace(0, math.tau, _COLUMNS, endpoint=False, dtype=np.float32)[None, :, None]

_NOON_BLUE = (84, 134, 200)
_SUNSET_BLUE = (112, 112, 150)
_LEAF_GREEN = (58, 84, 50)
_SUN_RADIUS = 0.035
_WOODS_DISTANCE_M = 220


class _SkyStyle(NamedTuple):
    """What domain randomisation changes in a sky."""

    #: A factor on the glow round the sun.
    halo: float
    #: The contrast within the clouds.
    billowing: float
    #: The mean elevation of the treetops.
    woods_deg: float
    woods_brightness: float


_USUAL_STYLE = _SkyStyle(halo=1, billowing=0.06, woods_deg=3.0, woods_brightness=1)
_LEAST_RANDOM_STYLE = _SkyStyle(halo=0.5, billowing=0.03, woods_deg=1.5, woods_brightness=0.15)
_MOST_RANDOM_STYLE = _SkyStyle(halo=3, billowing=0.25, woods_deg=8, woods_brightness=1.1)


class _Painter:
    """Paints the layers of one weather's sky. Each is (rows, columns, 3) in grey levels, and is laid over the last."""

    def __init__(self, weather: Weather) -> None:
        self._weather = weather
        self._lighting = lighting_of(weather)
        self._random = np.random.default_rng(1 + weather.seed)
        self._style = _USUAL_STYLE
        if weather.seed:
            random = WeatherStream.SKY.of(weather.seed)
            self._style = _SkyStyle(*random.uniform(_LEAST_RANDOM_STYLE, _MOST_RANDOM_STYLE))
        self._angles_to_sun = _angles_to(self._lighting["to_sun"])

    def clear_sky(self) -> np.ndarray:
        """Return a sky that goes from haze at the horizon to blue above, with the sun in it."""
        blue = mix(_NOON_BLUE, _SUNSET_BLUE, dusk_of(self._weather)) * daylight_of(self._weather) ** 2
        sky = mix(self._lighting["haze"], blue, 1 - np.exp(-3.5 * _ELEVATIONS))
        halo = 150 * self._style.halo * np.exp(-self._angles_to_sun / 0.35)
        disc = 900 * np.exp(-((self._angles_to_sun / _SUN_RADIUS) ** 2))
        return sky + self._lighting["sun"] * (halo + disc)

    def with_clouds(self, sky: np.ndarray) -> np.ndarray:
        # The noise is stretched sideways, as clouds near the horizon look flat.
        noise = smooth_noise(self._random, _ROWS, _COLUMNS // 4, feature_cells=36)
        billows = cv2.resize(noise, (_COLUMNS, _ROWS))[..., None]
        above_haze = np.clip(_ELEVATIONS * 12, 0, 1)
        cover = np.clip(0.8 * billows + 4 * self._weather.cloud - 1.3, 0, 1) * above_haze
        brightness = 1.08 - self._style.billowing * billows - 0.12 * self._weather.rain
        sky = mix(sky, self._lighting["haze"] * brightness, cover)
        if self._weather.seed:  # Under domain randomisation, the sun shines through the clouds.
            sky = sky + cover * 40 * self._style.halo * np.exp(-self._angles_to_sun / 0.4)
        return sky

    def with_woods(self, sky: np.ndarray) -> np.ndarray:
        hills = self._noise_along_horizon(feature_cells=260)
        crowns = self._noise_along_horizon(feature_cells=9)
        mean_deg = self._style.woods_deg
        treetops = np.radians(mean_deg + (0.7 * hills + 0.3 * crowns) * (mean_deg / 3))
        cover = np.clip((treetops - _ELEVATIONS) * 400, 0, 1)  # The edge is about one row high.

        mottling = smooth_noise(self._random, _ROWS, _COLUMNS, feature_cells=7)[..., None]
        leaves = (1 + 0.16 * mottling) * _LEAF_GREEN
        light = self._lighting["ambient"] + 0.4 * self._lighting["sun"]
        haze_share = _WOODS_DISTANCE_M / (_WOODS_DISTANCE_M + self._lighting["visibility_m"])
        woods = mix(self._style.woods_brightness * leaves * light, self._lighting["haze"], haze_share)
        return mix(sky, woods, cover)

    def _noise_along_horizon(self, feature_cells: float) -> np.ndarray:
        """Draw (1, columns, 1) noise."""
        return smooth_noise(self._random, 4, _COLUMNS, feature_cells)[0][None, :, None]


def _angles_to(direction: np.ndarray) -> np.ndarray:
    """Return the (rows, columns, 1) angles between each texel and a unit vector."""
    horizontal = np.cos(_ELEVATIONS) * (np.cos(_AZIMUTHS) * direction[0] + np.sin(_AZIMUTHS) * direction[1])
    cosines = horizontal + np.sin(_ELEVATIONS) * direction[2]
    return np.arccos(np.clip(cosines, -1, 1))


@functools.cache
def _panorama(weather: Weather, halvings: int) -> np.ndarray:
    """Return a weather's sky as packed pixels, with its width and height halved so many times."""
    painter = _Painter(weather)
    sky = painter.clear_sky()
    sky = painter.with_clouds(sky)
    sky = painter.with_woods(sky)
    unused_alpha = np.zeros((_ROWS, _COLUMNS))
    image = np.dstack([sky, unused_alpha]).clip(0, 255).astype(np.uint8)
    shrunk = cv2.resize(image, (_COLUMNS >> halvings, _ROWS >> halvings), interpolation=cv2.INTER_AREA)
    return packed_image(cv2.GaussianBlur(shrunk, (3, 3), 0))


def panorama_of(weather: Weather, pixel_angle: float) -> np.ndarray:
    """Return a weather's sky as (rows, columns) packed pixels, with about two to a frame's pixel of this angle."""
    texels_per_pixel = pixel_angle * _COLUMNS / math.tau
    halvings = round(math.log2(texels_per_pixel)) - 1
    return _panorama(weather, min(max(halvings, 0), _MOST_HALVINGS))


@helper
def sky_indices(panorama: np.ndarray, heading: float, azimuths: Floats, elevations: Floats) -> Ints:
    """Return the flat indices of these directions in a panorama. `azimuths` are from `heading`, which is 0 or more."""
    height, width = panorama.shape
    rows = ints(min(max(elevations / _TOP_ELEVATION, 0), 0.999) * height)
    # The whole part of the heading's column stays out of float32, which would lose the fraction's precision.
    heading_column = heading * width / math.tau
    whole_column = int(heading_column)
    columns = ints(floor(azimuths * (width / math.tau) + (heading_column - whole_column))) + whole_column
    return rows * width + (columns & (width - 1))
