"""Holds what a town looks like, and divides the rendering of its worlds into jobs."""

import functools
import math
import threading
from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy import ndimage

from coach_ext.core.machine import core_count
from coach_ext.core.spaces import Space, View
from coach_ext.driving.roads.ground import Ground, smooth_noise
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.rendering import faces, frame, models, paving, raster, textures, weather
from coach_ext.simulator.rendering.appearance import Appearance
from coach_ext.simulator.rendering.lanes import WIDTH
from coach_ext.simulator.state import Worlds
from coach_ext.simulator.styles import Style

#: Wider frames have fine enough pixels to need no second sample.
_WIDEST_SUPERSAMPLED = 640
#: Enough that the call itself costs little, and few enough that the cores finish together.
_PIXELS_PER_JOB = 110_000


@functools.lru_cache(maxsize=16)
def _lens(view: View, height: int, width: int, samples: int) -> np.void:
    step_x, step_y = (view.right - view.left) / (width * samples), (view.bottom - view.top) / (height * samples)
    pitch, yaw = math.radians(view.pitch_deg), math.radians(view.yaw_deg)
    least_ahead = min(math.cos(pitch) + down * math.sin(pitch) for down in (view.top, view.bottom))
    reach = math.atan2(max(-view.left, view.right), least_ahead)
    mount = (view.forward_m, view.right_m, view.up_m, pitch, yaw, reach)
    return np.array([(view.left + step_x / 2, view.top + step_y / 2, step_x, step_y, *mount, samples)], frame.LENS)[0]


@functools.lru_cache(maxsize=16)
def _directions(view: View, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A backdrop's azimuths and elevations."""
    lens = _lens(view, height, width, 1)
    right, down = np.meshgrid(
        lens["left"] + np.arange(width + WIDTH) * lens["step_x"], lens["top"] + np.arange(height) * lens["step_y"]
    )
    level, rise = math.cos(lens["pitch"]), math.sin(lens["pitch"])
    ahead, up = level + down * rise, rise - down * level
    return np.arctan2(right, ahead).astype(np.float32), np.arctan2(up, np.hypot(right, ahead)).astype(np.float32)


@functools.lru_cache(maxsize=4 * core_count())
def _workspace(thread: int, height: int, width: int, samples: int) -> frame.Workspace:
    return frame.new_workspace(height, width, samples)


def _mounted(lens: np.void, errors: dict[str, float]) -> np.void:
    moved = lens.copy()
    for name, error in errors.items():
        # A low camera is off by less, and stays above the ground.
        moved[name] += error * min(lens["up_m"], 1) if name.endswith("_m") else error
    return moved


def _packed(pixels: np.ndarray) -> np.ndarray:
    return pixels.view("<i4").reshape(pixels.shape[:-1])


@functools.cache
def _sky(shown: weather.Weather, halvings: int) -> np.ndarray:
    size = (weather.SKY_COLUMNS >> halvings, weather.SKY_ROWS >> halvings)
    sky = cv2.resize(weather.paint_sky(shown), size, interpolation=cv2.INTER_AREA)
    return _packed(cv2.GaussianBlur(sky, (3, 3), 0))


@functools.cache
def _grain() -> np.ndarray:
    random, cells = np.random.default_rng(4), paving.GRAIN_CELLS
    noise = smooth_noise(random, cells, cells, 5) + 0.5 * smooth_noise(random, cells, cells, 50)
    levels = [
        ndimage.gaussian_filter(noise, 0.6 * (2**level - 1), mode="wrap") for level in range(paving.GRAIN_LEVELS - 1)
    ]
    return paving.tiled(np.rint(np.array([*levels, 0 * noise]) * paving.GRAIN_UNIT).clip(-127, 127).astype(np.int8))


@functools.lru_cache(maxsize=4)
def _atlas(style: Style) -> np.ndarray:
    atlas = textures.paint_atlas(style)
    return _packed(np.concatenate([atlas, models.paint_models()])).ravel()


class Renderer:
    def __init__(self, town: Town, ground: Ground, props: np.ndarray, style: Style) -> None:
        self._atlas = _atlas(style)
        self._scenery = raster.scenery_of(faces.static_faces(town, props, style))
        self._shadows = functools.cache(functools.partial(faces.cast_shadows, ground, props, style.sun_turn))

    def _backdrop(self, shown: weather.Weather, view: View, height: int, width: int) -> frame.Backdrop:
        texels_per_pixel = (view.right - view.left) / width * weather.SKY_COLUMNS / (2 * math.pi)
        sky = _sky(shown, min(max(round(math.log2(texels_per_pixel)) - 1, 0), 5))
        return frame.Backdrop(
            sky, self._shadows(max(shown.sun_altitude_deg, weather.LOWEST_SUN_DEG)), *_directions(view, height, width)
        )

    def jobs(
        self,
        images: np.ndarray,
        rows: list[int],
        slots: np.ndarray,
        worlds: Worlds,
        space: Space,
        look: Appearance,
        level: Ground,
    ) -> Iterator[Callable[[], None]]:
        """Calls that fill these rows of `images`. They may run at once.

        `level` is the ground of the level that these worlds' players are on.
        `images` is (len(slots), *space.shape): RGB, or depth or labels where the space's channel is so named.
        """
        assert space.view
        height, width, _ = space.shape
        samples = 1 if space.names or width > _WIDEST_SUPERSAMPLED else 2
        ground = paving.Paving(level.corner, level.surface, level.markings, look.finish, _grain())
        backdrop = self._backdrop(look.weather, space.view, height, width)
        lens = _mounted(_lens(space.view, height, width, samples), look.mounting_errors)
        scene = (self._atlas, self._scenery, ground, backdrop, lens, look.lighting)

        def render(part: list[int]) -> None:
            workspace = _workspace(threading.get_ident(), height, width, samples)
            (frame.depth_or_labels if space.names else frame.colour)(
                images, np.array(part), slots, worlds, workspace, *scene
            )
            if look.optics and not space.names:
                for row in part:
                    look.optics.apply(images[row])

        count = math.ceil(len(rows) / max(_PIXELS_PER_JOB // (height * width), 1))
        return (functools.partial(render, rows[first::count]) for first in range(count))
