"""The kernels that make one frame: faces are found per sample, and shaded once for each pixel that they show in."""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.driving.backends.builtin.camera import faces, paving, raster, shading
from coach_ext.driving.backends.builtin.camera.paving import Paving
from coach_ext.driving.backends.builtin.camera.raster import Canvas, Eye, Vector, plus
from coach_ext.driving.backends.builtin.state import Worlds
from coach_ext.driving.compiled import float32, helper, int32, int64, kernel, uint64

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
    """What one weather looks like at one resolution. `directions` is each pixel's azimuth and elevation."""

    sky: np.ndarray
    shadows: np.ndarray
    directions: np.ndarray


@helper
def _eye(lens: np.void, player: np.void) -> Eye:
    yaw, level, rise = player["yaw"] + lens["yaw"], math.cos(lens["pitch"]), math.sin(lens["pitch"])
    cos, sin, origin = math.cos(yaw), math.sin(yaw), (0.0, 0.0, 0.0)
    forward, right, down = (cos * level, sin * level, rise), (-sin, cos, 0.0), (cos * rise, sin * rise, -level)
    x = player["x"] + lens["forward_m"] * math.cos(player["yaw"]) - lens["right_m"] * math.sin(player["yaw"])
    y = player["y"] + lens["forward_m"] * math.sin(player["yaw"]) + lens["right_m"] * math.cos(player["yaw"])
    first = plus(plus(forward, right, lens["left"]), down, lens["top"])
    per_column, per_row = plus(origin, right, lens["step_x"]), plus(origin, down, lens["step_y"])
    return Eye((x, y, lens["up_m"]), forward, first, per_column, per_row, lens["samples"], (cos, sin, lens["reach"]))


@kernel
def find_faces(
    canvas: Canvas, atlas: np.ndarray, scenery: np.ndarray, lens: np.void, lighting: np.void, worlds: Worlds, slot: int
) -> None:
    eye, count = _eye(lens, worlds.players[slot]), worlds.counts[slot]
    raster.clear(canvas)
    others, agents = worlds.others[slot, :count], worlds.agents[slot, :count]
    raster.draw_others(canvas, atlas, eye, lighting, others, agents, worlds.statuses[slot]["step"])
    raster.draw_scenery(canvas, atlas, eye, lighting, scenery, worlds.lights[slot])


@helper
def _add(strip: np.void, pixel: int, colour: Vector, share: float) -> None:
    strip["red"][pixel] += colour[0] * share
    strip["green"][pixel] += colour[1] * share
    strip["blue"][pixel] += colour[2] * share


@helper
def _list_fragments(fragments: np.ndarray, canvas: Canvas, samples: int, row: int) -> int:
    """Write (pixel, face, quarters covered) for each face in each pixel of a row, and return how many there are."""
    upper, lower = canvas.owner[row * samples], canvas.owner[row * samples + samples - 1]
    count, zero = uint64(0), int32(0)
    any_face = canvas.touched[row * samples] or canvas.touched[row * samples + samples - 1]
    for pixel in range(len(upper) // samples if any_face else 0):
        left, right = uint64(pixel * samples), uint64(pixel * samples + samples - 1)
        first, second, third, fourth = upper[left], upper[right], lower[left], lower[right]
        while first | second | third | fourth:
            owner = max(first, second, third, fourth)
            fragments[count, 0], fragments[count, 1] = pixel, owner
            fragments[count, 2] = (
                int(first == owner) + int(second == owner) + int(third == owner) + int(fourth == owner)
            )
            first, second = zero if first == owner else first, zero if second == owner else second
            third, fourth = zero if third == owner else third, zero if fourth == owner else fourth
            count += uint64(1)
    return int64(count)


@helper
def _colour_faces(
    strip: np.void, fragments: np.ndarray, canvas: Canvas, atlas: np.ndarray, samples: int, row: int
) -> None:
    """Start the strip with the faces of a row, and what they leave bare."""
    for pixel in range(canvas.owner.shape[1] // samples):
        strip["red"][pixel] = strip["green"][pixel] = strip["blue"][pixel] = strip["under_car"][pixel] = 0
        strip["bare"][pixel] = 1
    centre = (samples - 1) / 2
    # Listing first keeps the unpredictable branches out of this loop, so that the processor overlaps its rounds.
    for index in range(_list_fragments(fragments, canvas, samples, row)):
        pixel, face, share = (
            uint64(fragments[index, 0]),
            canvas.seen[uint64(fragments[index, 1])],
            float32(fragments[index, 2]) / float32(4),
        )
        if face["flags"] & faces.SHADOW:
            strip["under_car"][pixel] += share
        else:
            column = fragments[index, 0] * samples + centre
            _add(strip, pixel, shading.shade_face(atlas, face, samples, column, row * samples + centre), share)
            strip["bare"][pixel] -= share


@helper
def _mirror(strip: np.void, image: np.ndarray, skyline: np.ndarray, row: int, overhead: Vector) -> None:
    """Wet ground shows the picture so far, flipped about the foot of what stands in each column."""
    for pixel in range(image.shape[1]):
        source = min(2 * skyline[pixel] + 1 - row, row - 1)
        colour = shading.unpacked(image[uint64(source), pixel]) if source >= 0 else overhead
        strip["mirror_red"][pixel], strip["mirror_green"][pixel], strip["mirror_blue"][pixel] = colour


@helper
def _rain(image: np.ndarray, lighting: np.void, step: int) -> None:
    """A streak's strength follows the resolution, so that a small frame is like a large one shrunk."""
    height, width = image.shape
    state, strength = uint64(step * 2654435761), min(width / 1500, 0.4)
    glint = (225 * strength, 225 * strength, 225 * strength)
    for _ in range(int(_RAIN_STREAKS * lighting["rain"])):
        state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
        x, y = (state >> uint64(48)) / 65536 * width, (state >> uint64(32) & uint64(65535)) / 65536 * height
        for row in range(int(y), min(int(y + 0.09 * height) + 1, height)):
            column = min(int(x + 0.15 * (row - y)), width - 1)
            wetted = plus(glint, shading.unpacked(image[row, column]), 1 - strength)
            image[row, column] = shading.packed(wetted[0], wetted[1], wetted[2])


@kernel
def colour(
    image: np.ndarray, canvas: Canvas, strip: np.void, atlas: np.ndarray, ground: Paving, backdrop: Backdrop,
    lens: np.void, lighting: np.void, player: np.void, step: int,
) -> None:  # fmt: skip
    """Fill `image`, which is (height, width) of packed pixels."""
    eye, samples, width = _eye(lens, player), lens["samples"], image.shape[1]
    centre, heading = (samples - 1) / 2, (player["yaw"] + lens["yaw"]) % (2 * math.pi) + 2 * math.pi
    fragments = np.empty((4 * width, 3), np.int32)
    skyline = np.zeros(width, np.int64)  # Per column, the lowest row so far that is not ground.
    for row in range(image.shape[0]):
        line, directions = paving.ground_row(eye, centre, row * samples + centre), backdrop.directions[row]
        _colour_faces(strip, fragments, canvas, atlas, samples, row)
        for pixel in range(width):
            skyline[pixel] = row if strip["bare"][pixel] < 0.6 or line.depth_m == math.inf else skyline[pixel]
        if line.depth_m == math.inf:
            for pixel in range(width):
                if strip["bare"][pixel]:
                    sky = shading.shade_sky(backdrop.sky, heading + directions[pixel, 0], directions[pixel, 1])
                    _add(strip, pixel, sky, strip["bare"][pixel])
        else:
            if lighting["puddles"]:
                _mirror(
                    strip, image, skyline, row, shading.shade_sky(backdrop.sky, heading, -directions[width // 2, 1])
                )
            paving.read_ground(strip, ground, backdrop.shadows, eye, line, width)
            paving.colour_ground(strip, ground, lighting, line, width)
        for pixel in range(width):
            image[row, pixel] = shading.packed(strip["red"][pixel], strip["green"][pixel], strip["blue"][pixel])
    _rain(image, lighting, step)


@kernel
def depth_and_labels(
    canvas: Canvas, strip: np.void, ground: Paving, backdrop: Backdrop, lens: np.void, player: np.void
) -> tuple[np.ndarray, np.ndarray]:
    eye, (height, width) = _eye(lens, player), canvas.owner.shape
    depths, labels = np.empty((height, width), np.float32), np.empty((height, width), np.uint8)
    for row in range(height):
        line = paving.ground_row(eye, 0.0, np.float64(row))
        if line.depth_m < math.inf:
            paving.read_ground(strip, ground, backdrop.shadows, eye, line, width)
        for pixel in range(width):
            face = canvas.seen[canvas.owner[row, pixel]]
            if canvas.owner[row, pixel] and not face["flags"] & faces.SHADOW:
                depths[row, pixel], labels[row, pixel] = 1 / canvas.nearness[row, pixel], face["label"]
            else:
                depths[row, pixel] = min(line.depth_m, FAR_M)
                labels[row, pixel] = paving.ground_label(strip, pixel) if line.depth_m < math.inf else faces.NOTHING
    return depths, labels
