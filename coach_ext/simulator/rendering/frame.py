"""The kernels that make one frame: faces are found per sample, and shaded once for each pixel that they show in."""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import helper, kernel, uint64
from coach_ext.simulator.rendering import faces, paving, raster, shading
from coach_ext.simulator.rendering.lanes import (
    WIDTH,
    Lanes,
    any_of,
    floats,
    gather,
    ints,
    largest,
    load,
    load_pairs,
    prefetch,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.paving import Paving
from coach_ext.simulator.rendering.raster import Canvas, Eye, Scenery, plus, scaled
from coach_ext.simulator.rendering.shading import Colours
from coach_ext.simulator.rendering.weather import SUN_AZIMUTH
from coach_ext.simulator.state import SCRIPTED, Worlds

#: The depth of the sky, as in CARLA.
FAR_M = 1000.0
_RAIN_STREAKS = 160

#: A view at one resolution. `left` and `top` are the first sample's centre. `samples` is 1 or 2 per pixel and axis.
#: `reach` is the largest angle, seen from above, between the camera's heading and any of its rays.
LENS = np.dtype(
    [
        *(
            (name, "f8")
            for name in ("left", "top", "step_x", "step_y", "forward_m", "right_m", "up_m", "pitch", "yaw", "reach")
        ),
        ("samples", "i8"),
    ]
)


class Backdrop(NamedTuple):
    """What one weather looks like at one resolution."""

    sky: np.ndarray
    shadows: np.ndarray
    #: (height, width + WIDTH) each: a pixel's azimuth from the camera's heading, and its elevation.
    azimuths: np.ndarray
    elevations: np.ndarray


class Workspace(NamedTuple):
    """One thread's memory for frames of one size. Its rows are WIDTH longer than a frame's."""

    canvas: Canvas
    strip: np.ndarray
    #: The cells of the grain for the even row and the odd one. The next row's are fetched while this one is shaded.
    grain: np.ndarray
    #: Packed colours; or labels.
    pixels: np.ndarray
    #: Per column, the lowest row so far that is not ground.
    skyline: np.ndarray


def new_workspace(height: int, width: int, samples: int) -> Workspace:
    canvas, pixels = raster.new_canvas(height * samples, width * samples), np.zeros((height, width + WIDTH), np.int32)
    return Workspace(
        canvas, paving.new_strip(), np.zeros((2, width + WIDTH), np.int32), pixels, np.zeros(width + WIDTH, np.int32)
    )


@helper
def _eye(lens: np.void, ego: np.void) -> Eye:
    yaw, level, rise = ego["yaw"] + lens["yaw"], math.cos(lens["pitch"]), math.sin(lens["pitch"])
    cos, sin = math.cos(yaw), math.sin(yaw)
    forward, right, down = (cos * level, sin * level, rise), (-sin, cos, 0.0), (cos * rise, sin * rise, -level)
    x = ego["x"] + lens["forward_m"] * math.cos(ego["yaw"]) - lens["right_m"] * math.sin(ego["yaw"])
    y = ego["y"] + lens["forward_m"] * math.sin(ego["yaw"]) + lens["right_m"] * math.cos(ego["yaw"])
    first = plus(plus(forward, right, lens["left"]), down, lens["top"])
    per_column, per_row = scaled(right, lens["step_x"]), scaled(down, lens["step_y"])
    is_narrow = lens["reach"] <= math.pi / 2
    wedge = (cos, sin, math.cos(lens["reach"]) * is_narrow, math.sin(lens["reach"]) * is_narrow)
    return Eye((x, y, lens["up_m"]), forward, first, per_column, per_row, lens["samples"], wedge)


@helper
def _find_faces(
    canvas: Canvas, atlas: np.ndarray, scenery: Scenery, eye: Eye, lighting: np.void, worlds: Worlds, slot: int
) -> None:
    status = worlds.statuses[slot]
    count = status["ends"][SCRIPTED]
    raster.clear(canvas)
    others = worlds.actors[slot, 1:count]
    agents = worlds.intents[slot, 1:count]
    raster.draw_others(canvas, atlas, eye, lighting, others, agents, status["step"] * status["step_s"])
    raster.draw_scenery(canvas, atlas, eye, lighting, scenery, worlds.lights[slot])


@helper
def _shade_faces(canvas: Canvas, atlas: np.ndarray, samples: int, row: int, start: int) -> tuple[Colours, Lanes, Lanes]:
    """Of WIDTH pixels: the colours that faces add, the share that they leave bare, and the share in a car's shade."""
    colours, bare, under_car = (floats(0), floats(0), floats(0)), floats(1), floats(0)
    if not (canvas.touched[uint64(row * samples)] or canvas.touched[uint64(row * samples + samples - 1)]):
        return colours, bare, under_car
    upper, centre = (row * canvas.owner.shape[1] + start) * samples, (samples - 1) / 2
    if samples == 1:
        first = second = third = fourth = load(canvas.owner, upper)
    else:
        first, second = load_pairs(canvas.owner, upper)
        third, fourth = load_pairs(canvas.owner, upper + canvas.owner.shape[1])
    while any_of(first | second | third | fourth > 0):
        owner = largest(max(max(first, second), max(third, fourth)))
        share = where(first == owner, 0.25, 0) + where(second == owner, 0.25, 0)
        share += where(third == owner, 0.25, 0) + where(fourth == owner, 0.25, 0)
        first, second = where(first == owner, 0, first), where(second == owner, 0, second)
        third, fourth = where(third == owner, 0, third), where(fourth == owner, 0, fourth)
        face = canvas.seen[uint64(owner)]
        if face["flags"] & faces.SHADOW:
            under_car += share
        else:
            columns = (ramp() + start) * samples + centre
            own = shading.shade_face(atlas, face, samples, share > 0, columns, row * samples + centre)
            colours, bare = plus(colours, own, share), bare - share
    return colours, bare, under_car


@helper
def _glare(backdrop: Backdrop, lighting: np.void, heading: float, start: int) -> Lanes:
    """The sun's streak on rough ground, for WIDTH pixels. `heading` is in the sky's picture."""
    aside = (load(backdrop.azimuths, start) + ((heading - SUN_AZIMUTH + math.pi) % (2 * math.pi) - math.pi)) * 5
    below = (load(backdrop.elevations, start) + lighting["to_sun"][2]) * 3
    lobe = 1 / (1 + aside * aside + below * below)
    return lighting["glare"] * lobe * lobe


@helper
def _shade_row(
    space: Workspace, atlas: np.ndarray, ground: Paving, backdrop: Backdrop, eye: Eye, lighting: np.void,
    heading: float,
    row: int,
) -> None:  # fmt: skip
    pixels, stride, centre = space.pixels, space.pixels.shape[1], (eye.samples - 1) / 2
    width, line = stride - WIDTH, paving.ground_row(eye, centre, row * eye.samples + centre)
    look, haze = paving.look_of(ground, lighting), line.depth_m / (line.depth_m + lighting["visibility_m"])
    overhead, finish = ints(0), ground.finish[0]
    if look.wet:
        elevation = floats(-backdrop.elevations[row, width // 2])
        overhead = shading.packed(shading.shade_sky(backdrop.sky, heading, floats(0), elevation))
    if line.depth_m < math.inf:
        paving.read_ground(space.strip, ground, backdrop.shadows, eye, line, width)
    cells, next_cells = space.grain[row & 1], space.grain[~row & 1]
    paving.find_grain(next_cells, paving.ground_row(eye, centre, (row + 1) * eye.samples + centre), width)
    for start in range(0, width, WIDTH):
        colours, bare, under_car = _shade_faces(space.canvas, atlas, eye.samples, row, start)
        skyline = ints(row) if line.depth_m == math.inf else where(bare < 0.6, row, load(space.skyline, start))
        store(space.skyline, start, skyline)
        if any_of(bare > 0) and line.depth_m == math.inf:
            azimuths, elevations = (
                load(backdrop.azimuths, row * stride + start),
                load(backdrop.elevations, row * stride + start),
            )
            colours = plus(colours, shading.shade_sky(backdrop.sky, heading, azimuths, elevations), bare)
        elif any_of(bare > 0):
            prefetch(ground.grain, load(next_cells, start), 0)
            grain = gather(ground.grain, load(cells, start), 0) / paving.GRAIN_UNIT
            own, mirror, sunlit = paving.shade_ground(space.strip, finish, look, line, start, grain, under_car)
            if look.wet:  # It shows the picture so far, flipped about the foot of what stands in each column.
                sources = min(2 * skyline + (1 - row), row - 1)
                mirrored = gather(pixels, max(sources, 0) * stride + ramp(), start)
                own = plus(own, shading.unpacked(where(sources < 0, overhead, mirrored)), mirror)
            if lighting["glare"]:
                glare = _glare(backdrop, lighting, heading, row * stride + start) * sunlit
                own = plus(own, look.sun, glare * (0.3 + mirror) * (1 + 0.25 * grain))
            colours = plus(plus(colours, own, bare * (1 - haze)), look.haze, bare * haze)
        store(pixels, row * stride + start, shading.packed(colours))


@helper
def _rain(image: np.ndarray, lighting: np.void, step: int) -> None:
    """A streak's strength follows the resolution, so that a small frame is like a large one shrunk."""
    height, width, _ = image.shape
    state, strength = uint64(step * 2654435761), min(width / 1500, 0.4)
    for _ in range(int(_RAIN_STREAKS * lighting["rain"])):
        state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
        x, y = (state >> uint64(48)) / 65536 * width, (state >> uint64(32) & uint64(65535)) / 65536 * height
        for row in range(int(y), min(int(y + 0.09 * height) + 1, height)):
            column = min(int(x + 0.15 * (row - y)), width - 1)
            for channel in range(3):
                image[row, column, channel] = int(225 * strength + image[row, column, channel] * (1 - strength) + 0.5)


@helper
def _unpack_row(target: np.ndarray, pixels: np.ndarray) -> None:
    for column in range(len(target)):
        target[column, 0], target[column, 1], target[column, 2] = (
            pixels[column],
            pixels[column] >> 8,
            pixels[column] >> 16,
        )


@kernel
def colour(
    images: np.ndarray, rows: np.ndarray, slots: np.ndarray, worlds: Worlds, space: Workspace, atlas: np.ndarray,
    scenery: Scenery, ground: Paving, backdrop: Backdrop, lens: np.void, lighting: np.void,
) -> None:  # fmt: skip
    """Fill these rows of `images`, each with the picture of the world in that row of `slots`."""
    for index in rows:
        image, slot = images[index], slots[index]
        eye = _eye(lens, worlds.actors[slot, 0])
        heading = (worlds.actors[slot, 0]["yaw"] + lens["yaw"] - lighting["sky_turn"]) % (2 * math.pi)
        _find_faces(space.canvas, atlas, scenery, eye, lighting, worlds, slot)
        for start in range(0, image.shape[1], WIDTH):
            store(space.skyline, start, 0)
        centre = (eye.samples - 1) / 2
        paving.find_grain(space.grain[0], paving.ground_row(eye, centre, centre), image.shape[1])
        for row in range(len(image)):
            _shade_row(space, atlas, ground, backdrop, eye, lighting, heading, row)
            _unpack_row(image[row], space.pixels[row])
        _rain(image, lighting, worlds.statuses[slot]["step"])


@kernel
def depth_or_labels(
    images: np.ndarray, rows: np.ndarray, slots: np.ndarray, worlds: Worlds, space: Workspace, atlas: np.ndarray,
    scenery: Scenery, ground: Paving, backdrop: Backdrop, lens: np.void, lighting: np.void,
) -> None:  # fmt: skip
    """As `colour`. Images of bytes get labels, and others depth."""
    canvas, finish, (_, height, width, _) = space.canvas, ground.finish[0], images.shape
    for index in rows:
        eye = _eye(lens, worlds.actors[slots[index], 0])
        _find_faces(canvas, atlas, scenery, eye, lighting, worlds, slots[index])
        for row in range(height):
            line = paving.ground_row(eye, 0.0, np.float64(row))
            has_ground = images.itemsize == 1 and line.depth_m < math.inf
            if has_ground:
                paving.read_ground(space.strip, ground, backdrop.shadows, eye, line, width)
            for start in range(0, width, WIDTH):
                row_labels = (
                    paving.ground_labels(space.strip, finish, line, start) if has_ground else ints(labels.NOTHING)
                )
                store(space.pixels, start, row_labels)
            for pixel in range(width):
                face = canvas.seen[canvas.owner[row, pixel]]
                is_face = canvas.owner[row, pixel] and not face["flags"] & faces.SHADOW
                if images.itemsize == 1:
                    images[index, row, pixel, 0] = face["label"] if is_face else space.pixels[0, pixel]
                else:
                    images[index, row, pixel, 0] = (
                        1 / canvas.nearness[row, pixel] if is_face else min(line.depth_m, FAR_M)
                    )
