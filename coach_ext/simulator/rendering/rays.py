"""Measures how far rays reach, for LiDAR and radar. They meet the very faces that cameras show.

Rays are sorted by the side of a cube through which they leave. Each side is rasterised as a frame, and a ray is then
intersected exactly with the faces that own the four samples round it.
"""

import math
from typing import NamedTuple

import numpy as np

from coach_ext.core.spaces import View
from coach_ext.driving.compiled import helper, kernel, uint64
from coach_ext.simulator.rendering.frame import EGO_ROW, find_faces
from coach_ext.simulator.rendering.ground_truth import is_solid
from coach_ext.simulator.rendering.lens import eye_of, lens_of
from coach_ext.simulator.rendering.raster import NO_FACE, Canvas, Shot
from coach_ext.simulator.rendering.static_faces import StaticFaces
from coach_ext.simulator.state import Worlds

#: Samples in a unit of the picture's plane. They are 0.2 degrees apart, which is half of what a LiDAR's rays are.
_SAMPLES_PER_UNIT = 256
#: A frame's edges are multiples of this, so that frames of few sizes recur.
_EDGE_STEP = 0.125
#: The pitch and the yaw of each side of the cube, in degrees.
_SIDES = ((0, 0), (0, 90), (0, 180), (0, -90), (90, 0), (-90, 0))


class Fan(NamedTuple):
    """The rays that leave through one side of the cube."""

    #: Their indices among all rays.
    rays: np.ndarray
    #: A LENS, and the rows and columns of its frame.
    lens: np.void
    shape: tuple[int, int]
    #: (rays, 2): the column and the row at which each passes through the frame, between its samples.
    samples: np.ndarray
    #: For each, the cosine of its angle to the frame's axis.
    cosines: np.ndarray


def _axes_of(pitch_deg: float, yaw_deg: float) -> np.ndarray:
    """Return a frame's directions forward, right and down as rows, each ahead of the car, to its right and up."""
    pitch, yaw = math.radians(pitch_deg), math.radians(yaw_deg)
    forward = (math.cos(yaw) * math.cos(pitch), math.sin(yaw) * math.cos(pitch), math.sin(pitch))
    right = (-math.sin(yaw), math.cos(yaw), 0.0)
    return np.array([forward, right, np.cross(right, forward)])


_AXES = np.array([_axes_of(*side) for side in _SIDES])


def fans_of(directions: np.ndarray, forward_m: float, right_m: float, up_m: float) -> list[Fan]:
    """Sort (n, 3) unit rays from a place on the car. Their parts are ahead of the car, to its right and up."""
    sides = (directions @ _AXES[:, 0].T).argmax(axis=1)
    fans = []
    for side in np.unique(sides).tolist():
        rays = np.flatnonzero(sides == side)
        in_frame = directions[rays] @ _AXES[side].T
        on_plane = in_frame[:, 1:] / in_frame[:, :1]
        margin = 1 / _SAMPLES_PER_UNIT
        left, top = (np.floor((on_plane.min(axis=0) - margin) / _EDGE_STEP) * _EDGE_STEP).tolist()
        right, bottom = (np.ceil((on_plane.max(axis=0) + margin) / _EDGE_STEP) * _EDGE_STEP).tolist()
        pitch_deg, yaw_deg = _SIDES[side]
        view = View(left, right, top, bottom, forward_m, up_m, pitch_deg, yaw_deg, right_m)
        shape = round((bottom - top) * _SAMPLES_PER_UNIT), round((right - left) * _SAMPLES_PER_UNIT)
        samples = (on_plane - (left, top)) * _SAMPLES_PER_UNIT - 0.5
        fans.append(Fan(rays, lens_of(view, *shape, 1), shape, samples, in_frame[:, 0].copy()))
    return fans


@helper
def _value_at(linear: np.ndarray, column: float, row: float) -> float:
    return linear[0] + linear[1] * column + linear[2] * row


@helper
def _inverse_depth_at(canvas: Canvas, column: float, row: float) -> float:
    """Return one over the depth of the nearest face on a ray, or 0 if it meets none."""
    nearest = 0.0
    tried = NO_FACE
    for corner in range(4):
        owner = canvas.owners[uint64(int(row) + corner // 2), uint64(int(column) + corner % 2)]
        if owner == tried or not is_solid(canvas, owner):
            continue
        tried = owner
        face = canvas.faces[owner]
        inverse_depth = _value_at(face["inverse_depth"], column, row)
        u_over_depth = _value_at(face["u_over_depth"], column, row)
        v_over_depth = _value_at(face["v_over_depth"], column, row)
        if 0 <= u_over_depth <= inverse_depth and 0 <= v_over_depth <= inverse_depth:
            nearest = max(nearest, inverse_depth)
    return nearest


@kernel
def meet_faces(
    canvas: Canvas,
    atlas: np.ndarray,
    static_faces: StaticFaces,
    lighting: np.void,
    worlds: Worlds,
    slot: int,
    fan: Fan,
    inverse_distances: np.ndarray,
) -> None:
    """Shorten those of a fan's rays that meet a face. `inverse_distances` has one over the length of all rays."""
    eye = eye_of(fan.lens, worlds.actors[slot, EGO_ROW])
    find_faces(Shot(canvas, atlas, eye, lighting), static_faces, worlds, slot)
    for index, ray in enumerate(fan.rays):
        inverse_depth = _inverse_depth_at(canvas, fan.samples[index, 0], fan.samples[index, 1])
        inverse_distances[ray] = max(inverse_distances[ray], inverse_depth * fan.cosines[index])
