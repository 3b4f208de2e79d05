"""Renders a batch of worlds: faces are found per sample, and shaded once per pixel that they show in."""

import functools
import math

import cv2
import numpy as np
from scipy import ndimage

from coach_ext.core.spaces import Space, View
from coach_ext.driving.compiled import helper, in_parallel, kernel
from coach_ext.driving.simulator.camera import faces, raster, shading, textures, weather
from coach_ext.driving.simulator.camera.raster import Canvas, Eye, Vector, plus, vector
from coach_ext.driving.simulator.camera.shading import Paint
from coach_ext.driving.simulator.ground import Ground, smooth_noise
from coach_ext.driving.simulator.scenery import style_of
from coach_ext.driving.simulator.state import Worlds
from coach_ext.driving.town import Town

#: The depth of the sky, as in CARLA.
FAR_M = 1000.0
_RAIN_STREAKS = 160

#: A view at one resolution. The edges are the centre of the first sample; the steps lead to the next.
_LENS = np.dtype(
    [*((name, "f8") for name in ("left", "top", "step_x", "step_y", "forward_m", "up_m", "pitch", "yaw")), ("samples", "i8")]
)


@helper
def _eye(lens: np.void, player: np.void) -> Eye:
    yaw, level, rise = player["yaw"] + lens["yaw"], math.cos(lens["pitch"]), math.sin(lens["pitch"])
    cos, sin, origin = math.cos(yaw), math.sin(yaw), (0.0, 0.0, 0.0)
    forward, right, down = (cos * level, sin * level, rise), (-sin, cos, 0.0), (cos * rise, sin * rise, -level)
    x = player["x"] + lens["forward_m"] * math.cos(player["yaw"])
    y = player["y"] + lens["forward_m"] * math.sin(player["yaw"])
    first = plus(plus(forward, right, lens["left"]), down, lens["top"])
    per_column, per_row = plus(origin, right, lens["step_x"]), plus(origin, down, lens["step_y"])
    return Eye((x, y, lens["up_m"]), forward, first, per_column, per_row, lens["samples"])


@kernel
def _find_faces(canvas: Canvas, paint: Paint, lens: np.void, lighting: np.void, worlds: Worlds, slot: int) -> None:
    eye, count = _eye(lens, worlds.players[slot]), worlds.counts[slot]
    canvas.nearness.fill(0)
    canvas.owner.fill(0)
    canvas.count[0] = 1
    others, minds = worlds.others[slot, :count], worlds.minds[slot, :count]
    raster.draw_others(canvas, paint.atlas, eye, lighting, others, minds, worlds.statuses[slot]["step"])
    raster.draw_scenery(canvas, paint.atlas, eye, lighting, paint.faces, worlds.lights[slot])


@helper
def _share_of(block: np.ndarray, top: int, left: int, samples: int, first: int) -> int:
    """How many of a pixel's samples have the owner of sample `first`; 0 if an earlier one has it."""
    owner, count = block[top + first // samples, left + first % samples], 0
    for row in range(samples):
        for column in range(samples):
            if block[np.uint64(top + row), np.uint64(left + column)] == owner:
                if row * samples + column < first:
                    return 0
                count += 1
    return count


@helper
def _rain(image: np.ndarray, lighting: np.void, seed: int) -> None:
    """Streaks of a fixed size in the picture, so that a small frame equals a large one shrunk."""
    height, width = image.shape[:2]
    state = np.uint64(seed)
    for _ in range(int(_RAIN_STREAKS * lighting["rain"])):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        x, y = (state >> np.uint64(48)) / 65536 * width, (state >> np.uint64(32) & np.uint64(65535)) / 65536 * height
        for row in range(int(y), min(int(y + 0.09 * height) + 1, height)):
            column = min(int(x + 0.15 * (row - y)), width - 1)
            for channel in range(3):
                image[row, column, channel] += (225 - np.int64(image[row, column, channel])) * min(width / 1500, 0.4)


@kernel
def _colour(
    image: np.ndarray, canvas: Canvas, paint: Paint, lens: np.void, lighting: np.void, sky: np.ndarray,
    shadows: np.ndarray, directions: np.ndarray, player: np.void, rain_seed: int, skyline: np.ndarray,
) -> None:  # fmt: skip
    eye, samples = _eye(lens, player), lens["samples"]
    centre, heading = (samples - 1) / 2, (player["yaw"] + lens["yaw"]) % (2 * math.pi) + 2 * math.pi
    skyline.fill(0)  # Per column, the lowest row so far that is not ground. Wet ground mirrors the picture about it.
    for row in range(image.shape[0]):
        line = shading.ground_row(eye, lighting, centre, row * samples + centre)
        for column in range(image.shape[1]):
            total: Vector = (0.0, 0.0, 0.0)
            top, left, remaining, sample = row * samples, column * samples, samples * samples, 0
            while remaining:
                share = _share_of(canvas.owner, top, left, samples, sample)
                owner = canvas.owner[top + sample // samples, left + sample % samples] if sample else canvas.owner[top, left]
                sample, remaining = sample + 1, remaining - share
                if not share:
                    continue
                face, azimuth, elevation = canvas.seen[owner], heading + directions[row, column, 0], directions[row, column, 1]
                if owner and not face["flags"] & faces.SHADOW:
                    colour = shading.shade_face(paint.atlas, face, lighting, samples, left + centre, top + centre)
                    skyline[column] = row
                elif line.depth_m == math.inf:
                    colour = shading.shade_sky(sky, azimuth, elevation)
                    skyline[column] = row
                else:
                    mirrored = (0.0, 0.0, 0.0)
                    if lighting["puddles"]:
                        source = min(2 * skyline[column] + 1 - row, row - 1)
                        mirrored = vector(image[source, column]) if source >= 0 else shading.shade_sky(sky, azimuth, -elevation)
                    colour = shading.shade_ground(paint, shadows, lighting, eye, line, column, owner != 0, mirrored)
                total = plus(total, colour, share / (samples * samples))
            for channel in range(3):
                image[row, column, channel] = min(max(total[channel] + 0.5, 0.0), 255.0)
    _rain(image, lighting, rain_seed)


@kernel
def _depth_and_labels(
    depths: np.ndarray, labels: np.ndarray, canvas: Canvas, paint: Paint, lens: np.void, lighting: np.void, player: np.void
) -> None:
    eye = _eye(lens, player)
    for row in range(depths.shape[0]):
        line = shading.ground_row(eye, lighting, 0.0, np.float64(row))
        for column in range(depths.shape[1]):
            face = canvas.seen[canvas.owner[row, column]]
            depth, label = min(line.depth_m, FAR_M), faces.NOTHING
            if canvas.owner[row, column] and not face["flags"] & faces.SHADOW:
                depth, label = 1 / canvas.nearness[row, column], face["label"]
            elif line.depth_m < math.inf:
                x, y = line.x + line.step_x * column, line.y + line.step_y * column
                label = shading.ground_surface(paint, eye, line, x, y)[3]
            depths[row, column], labels[row, column] = depth, label


def _lens(view: View, height: int, width: int, samples: int) -> np.void:
    step_x, step_y = (view.right - view.left) / (width * samples), (view.bottom - view.top) / (height * samples)
    mount = (view.forward_m, view.up_m, math.radians(view.pitch_deg), math.radians(view.yaw_deg))
    return np.array([(view.left + step_x / 2, view.top + step_y / 2, step_x, step_y, *mount, samples)], _LENS)[0]


@functools.lru_cache(maxsize=16)
def _directions(view: View, height: int, width: int) -> np.ndarray:
    """(height, width, 2): each pixel's azimuth from the camera's heading, and its elevation."""
    lens = _lens(view, height, width, 1)
    right, down = np.meshgrid(lens["left"] + np.arange(width) * lens["step_x"], lens["top"] + np.arange(height) * lens["step_y"])
    level, rise = math.cos(lens["pitch"]), math.sin(lens["pitch"])
    ahead, up = level + down * rise, rise - down * level
    return np.dstack([np.arctan2(right, ahead), np.arctan2(up, np.hypot(right, ahead))]).astype(np.float32)


@functools.cache
def _sky(weather_id: int, halvings: int) -> np.ndarray:
    size = (weather.SKY_COLUMNS >> halvings, weather.SKY_ROWS >> halvings)
    return cv2.resize(weather.paint_sky(weather.WEATHERS[weather_id]), size, interpolation=cv2.INTER_AREA)


_LIGHTINGS = np.array([weather.lighting_of(item) for item in weather.WEATHERS])


class Renderer:
    def __init__(self, town: Town, ground: Ground, props: np.ndarray) -> None:
        style = style_of(town)
        noise = smooth_noise(np.random.default_rng(4), shading.GRAIN_CELLS, shading.GRAIN_CELLS, 3)
        noise += 0.5 * smooth_noise(np.random.default_rng(5), shading.GRAIN_CELLS, shading.GRAIN_CELLS, 24)
        grain = [ndimage.gaussian_filter(noise, 0.7 * (2**level - 1), mode="wrap") for level in range(faces.BLUR_LEVELS)]
        grain[-1][:] = 0
        colours = np.array([style.asphalt, style.pavement, style.verge], np.float64)
        atlas, scenery = textures.paint_atlas(style), faces.static_faces(town, props)
        self._paint = Paint(ground.corner, ground.surface, colours, np.array(grain), atlas, scenery)
        self._shadows = functools.cache(functools.partial(faces.cast_shadows, ground, props))

    def render(self, worlds: Worlds, slots: np.ndarray, space: Space) -> np.ndarray:
        """(len(slots), *space.shape): RGB, or depth or labels where the space's channel is so named."""
        assert space.view
        view, (height, width, _) = space.view, space.shape
        lens = _lens(view, height, width, samples=1 if space.names or width > 640 else 2)
        images = np.empty((len(slots), *space.shape), space.dtype)
        weather_ids = worlds.statuses["weather"][slots].tolist()
        texels_per_pixel = (view.right - view.left) / width * weather.SKY_COLUMNS / (2 * math.pi)
        halvings = int(np.clip(np.round(np.log2(texels_per_pixel)), 0, 5))
        backdrops = {
            index: (_sky(index, halvings), self._shadows(weather.WEATHERS[index].sun_altitude_deg))
            for index in set(weather_ids)
        }
        directions = _directions(view, height, width)

        def work(rows: np.ndarray) -> None:
            grid = (height * lens["samples"], width * lens["samples"])
            canvas = Canvas(np.empty(grid, "f4"), np.empty(grid, "i4"), np.empty(raster.MOST_SEEN, raster.SEEN), np.ones(1, int))
            skyline = np.empty(width, int)
            for row in rows:
                slot, lighting = slots[row], _LIGHTINGS[weather_ids[row]]
                player, status = worlds.players[slot], worlds.statuses[slot]
                _find_faces(canvas, self._paint, lens, lighting, worlds, slot)
                if space.names:
                    depths, labels = np.empty(grid, "f4"), np.empty(grid, "u1")
                    _depth_and_labels(depths, labels, canvas, self._paint, lens, lighting, player)
                    images[row, ..., 0] = depths if space.names == ("depth",) else labels
                else:
                    sky, shadows = backdrops[weather_ids[row]]
                    seed = status["step"] * 2654435761
                    _colour(images[row], canvas, self._paint, lens, lighting, sky, shadows, directions, player, seed, skyline)

        in_parallel(work, len(slots))
        return images
