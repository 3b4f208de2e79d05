"""The camera's geometry. A lens is a view at one resolution, and an eye is a lens at its place in the world.

A frame has one or two samples per pixel along each axis. The ray of a sample has a length of 1 along the camera's axis,
so the factor by which it must be scaled to reach a point is that point's depth.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from coach_ext.core.spaces import View
from coach_ext.driving.compiled import helper
from coach_ext.simulator.rendering.simd import Floats, Mask, padded
from coach_ext.simulator.rendering.vectors import Vector, plus_scaled, scaled

#: Actors and small props are drawn up to this distance.
DRAW_DISTANCE_M = 110.0
#: A circle counts as in sight while it is within so many of its radii of the picture.
_SIGHT_MARGIN_RADII = 1.5

#: Places in the picture are on the plane at a depth of 1, as those of a `View` are. Angles are radians.
LENS = np.dtype(
    [
        ("left", "f8"),  # The centre of the first sample.
        ("top", "f8"),
        ("step_x", "f8"),  # From one sample to the next.
        ("step_y", "f8"),
        ("forward_m", "f8"),  # The mounting on the ego vehicle.
        ("right_m", "f8"),
        ("up_m", "f8"),
        ("pitch", "f8"),
        ("yaw", "f8"),
        ("half_angle", "f8"),  # The largest angle, seen from above, between the camera's heading and any of its rays.
        ("samples", "i8"),  # Per pixel and axis.
    ]
)


class MountingError(NamedTuple):
    """How far a camera is off its declared mounting. Angles are radians."""

    forward_m: float
    right_m: float
    up_m: float
    pitch: float
    yaw: float


_MOST_MOUNTING_ERROR = MountingError(
    forward_m=0.4, right_m=0.05, up_m=0.15, pitch=math.radians(1.5), yaw=math.radians(0.7)
)


class Directions(NamedTuple):
    """The direction of each pixel, in radians. The first two are float32 of (height, padded(width))."""

    #: To the right of the camera's heading.
    azimuths: np.ndarray
    #: Above the horizon.
    elevations: np.ndarray
    #: The elevations of the middle column, as (padded(height),).
    middle_elevations: np.ndarray


class Wedge(NamedTuple):
    """The part of the map that a picture shows, which has its tip at the camera."""

    heading_cos: float
    heading_sin: float
    #: Both are 0 for a wedge that is wider than half the map, so that nothing lies outside it.
    half_angle_cos: float
    half_angle_sin: float


class Eye(NamedTuple):
    """The camera in the world. The ray of a sample is first_ray + column * per_column + row * per_row."""

    position: Vector
    #: The unit vector along its axis.
    forward: Vector
    first_ray: Vector
    per_column: Vector
    per_row: Vector
    #: Samples per pixel along each axis.
    samples: int
    wedge: Wedge


@functools.lru_cache(maxsize=16)
def lens_of(view: View, height: int, width: int, samples: int) -> np.void:
    """Return the LENS for frames of this many pixels. It is shared, and must not be changed."""
    lens = np.zeros(1, LENS)[0]
    lens["step_x"] = (view.right - view.left) / (width * samples)
    lens["step_y"] = (view.bottom - view.top) / (height * samples)
    lens["left"] = view.left + lens["step_x"] / 2
    lens["top"] = view.top + lens["step_y"] / 2
    lens["samples"] = samples

    pitch = math.radians(view.pitch_deg)
    lens["forward_m"] = view.forward_m
    lens["right_m"] = view.right_m
    lens["up_m"] = view.up_m
    lens["pitch"] = pitch
    lens["yaw"] = math.radians(view.yaw_deg)

    # The ray that points farthest aside is at a corner of the picture.
    least_ahead = min(math.cos(pitch) + down * math.sin(pitch) for down in (view.top, view.bottom))
    most_aside = max(-view.left, view.right)
    lens["half_angle"] = math.atan2(most_aside, least_ahead)
    return lens


def random_mounting_error(random: np.random.Generator) -> MountingError:
    """Draw an error for domain randomisation."""
    return MountingError(*(random.uniform(-most, most) for most in _MOST_MOUNTING_ERROR))


def mismounted(lens: np.void, error: MountingError) -> np.void:
    """Return a copy of a LENS that is off its mounting by this error."""
    scale = min(lens["up_m"], 1)  # A low camera is off by less, and stays above the ground.
    moved = lens.copy()
    moved["forward_m"] += error.forward_m * scale
    moved["right_m"] += error.right_m * scale
    moved["up_m"] += error.up_m * scale
    moved["pitch"] += error.pitch
    moved["yaw"] += error.yaw
    return moved


@functools.lru_cache(maxsize=16)
def directions_of(view: View, height: int, width: int) -> Directions:
    """Return the directions of the pixels of a frame of this size."""
    lens = lens_of(view, height, width, 1)
    right, down = np.meshgrid(
        lens["left"] + np.arange(padded(width)) * lens["step_x"],
        lens["top"] + np.arange(height) * lens["step_y"],
    )
    pitch_cos = math.cos(lens["pitch"])
    pitch_sin = math.sin(lens["pitch"])
    ahead = pitch_cos + down * pitch_sin
    up = pitch_sin - down * pitch_cos
    azimuths = np.arctan2(right, ahead)
    elevations = np.arctan2(up, np.hypot(right, ahead)).astype(np.float32)
    middle_elevations = np.pad(elevations[:, width // 2], (0, padded(height) - height))
    return Directions(azimuths.astype(np.float32), elevations, middle_elevations)


@helper
def _position_on(ego: np.void, lens: np.void) -> Vector:
    x = ego["x"] + lens["forward_m"] * math.cos(ego["yaw"]) - lens["right_m"] * math.sin(ego["yaw"])
    y = ego["y"] + lens["forward_m"] * math.sin(ego["yaw"]) + lens["right_m"] * math.cos(ego["yaw"])
    return x, y, lens["up_m"]


@helper
def eye_of(lens: np.void, ego: np.void) -> Eye:
    """Return the eye of a LENS that is mounted on an ego vehicle, which is an ACTOR."""
    yaw = ego["yaw"] + lens["yaw"]
    yaw_cos = math.cos(yaw)
    yaw_sin = math.sin(yaw)
    pitch_cos = math.cos(lens["pitch"])
    pitch_sin = math.sin(lens["pitch"])
    forward = (yaw_cos * pitch_cos, yaw_sin * pitch_cos, pitch_sin)
    right = (-yaw_sin, yaw_cos, 0.0)
    down = (yaw_cos * pitch_sin, yaw_sin * pitch_sin, -pitch_cos)

    half_angle = lens["half_angle"]
    if half_angle <= math.pi / 2:
        wedge = Wedge(yaw_cos, yaw_sin, math.cos(half_angle), math.sin(half_angle))
    else:
        wedge = Wedge(yaw_cos, yaw_sin, 0.0, 0.0)
    return Eye(
        position=_position_on(ego, lens),
        forward=forward,
        first_ray=plus_scaled(plus_scaled(forward, right, lens["left"]), down, lens["top"]),
        per_column=scaled(right, lens["step_x"]),
        per_row=scaled(down, lens["step_y"]),
        samples=lens["samples"],
        wedge=wedge,
    )


@helper
def centre_sample(pixel: Floats | int, samples: int) -> Floats:
    """Return the row or column of samples at the centre of a row or column of pixels. It may lie between two."""
    return pixel * samples + (samples - 1) / 2


@helper
def is_in_sight(eye: Eye, x: Floats, y: Floats, radius_m: Floats, draw_distance_m: Floats) -> Mask:
    """Return whether circles on the map may show in the picture. With plain numbers, it does so for one circle."""
    wedge = eye.wedge
    offset_x = x - eye.position[0]
    offset_y = y - eye.position[1]
    ahead_m = offset_x * wedge.heading_cos + offset_y * wedge.heading_sin
    aside_m = abs(offset_y * wedge.heading_cos - offset_x * wedge.heading_sin)
    outside_wedge_m = aside_m * wedge.half_angle_cos - ahead_m * wedge.half_angle_sin
    is_in_wedge = outside_wedge_m < _SIGHT_MARGIN_RADII * radius_m
    is_near = offset_x * offset_x + offset_y * offset_y < draw_distance_m * draw_distance_m
    return is_in_wedge & is_near
