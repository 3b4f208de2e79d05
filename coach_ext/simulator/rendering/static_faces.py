"""Collects the faces that never move, and draws those of them that are in sight."""

from typing import NamedTuple

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.rendering.faces import CUTOUT, FACE, Face
from coach_ext.simulator.rendering.lens import DRAW_DISTANCE_M, is_in_sight
from coach_ext.simulator.rendering.raster import Shot, draw_face
from coach_ext.simulator.rendering.road_paint import paint_faces
from coach_ext.simulator.rendering.simd import SIMD_WIDTH, any_of, load
from coach_ext.simulator.rendering.town_faces import light_faces, prop_faces, sign_faces
from coach_ext.simulator.rendering.vectors import vector_of
from coach_ext.simulator.signals import Signals
from coach_ext.simulator.styles import Style

#: Buildings and trees make the skyline, so they are drawn from farther away than the rest.
_SKYLINE_DRAW_DISTANCE_M = 260.0
#: The rows of `StaticFaces.circles`.
_X, _Y, _RADIUS, _DRAW_DISTANCE = range(4)


class StaticFaces(NamedTuple):
    """The faces that never move. Most are out of sight, so what decides that is kept apart, to be read quickly."""

    #: An array of FACE.
    faces: np.ndarray
    #: A circle on the map round each face, with the distance up to which it is drawn. It is float32 of
    #: (4, faces + SIMD_WIDTH). The spare circles have a distance of 0, so they are never in sight.
    circles: np.ndarray


def _circles_round(faces: np.ndarray) -> np.ndarray:
    """Return the `StaticFaces.circles` of an array of FACE."""
    middles = faces["corner"] + (faces["across"] + faces["down"]) / 2
    radii_m = (np.abs(faces["across"][:, :2]) + np.abs(faces["down"][:, :2])).sum(axis=1) / 2
    is_skyline = np.isin(faces["label"], (labels.BUILDING, labels.VEGETATION))
    draw_distances_m = np.where(is_skyline, _SKYLINE_DRAW_DISTANCE_M, DRAW_DISTANCE_M)
    circles = np.array([middles[:, 0], middles[:, 1], radii_m, draw_distances_m], np.float32)
    return np.pad(circles, [(0, 0), (0, SIMD_WIDTH)])


def static_faces_of(town: Town, signals: Signals, props: np.ndarray, style: Style) -> StaticFaces:
    """Return the faces of a town's signals and road paint, and of its scenery's array of PROP."""
    of_signals = [*light_faces(town, signals, style), *sign_faces(town, signals)]
    listed = [*prop_faces(props, style), *of_signals, *paint_faces(town, style)]
    faces = np.array(listed, FACE)
    # Cutouts come last. Testing their holes is slow, and what is hidden by then is spared it.
    faces = faces[np.argsort(faces["flags"] & CUTOUT, kind="stable")]
    return StaticFaces(faces, _circles_round(faces))


@helper
def _current_face(stored: np.void, light_states: np.ndarray) -> Face:
    """Return a FACE as a `Face`, with the texture for the state of its traffic light if it has one."""
    light = stored["light"]
    state = light_states[light] if light >= 0 else 0
    return Face(
        corner=vector_of(stored["corner"]),
        across=vector_of(stored["across"]),
        down=vector_of(stored["down"]),
        repeats=(stored["repeats"][0], stored["repeats"][1]),
        texture=stored["texture"] + state,
        label=stored["label"],
        flags=stored["flags"],
        light=light,
    )


@helper
def draw_static_faces(shot: Shot, static: StaticFaces, light_states: np.ndarray) -> None:
    """Draw the faces that are in sight. Their circles are tested SIMD_WIDTH at a time."""
    circles = static.circles
    row_length = circles.shape[1]
    for first in range(0, len(static.faces), SIMD_WIDTH):
        x = load(circles, _X * row_length + first)
        y = load(circles, _Y * row_length + first)
        radius_m = load(circles, _RADIUS * row_length + first)
        draw_distance_m = load(circles, _DRAW_DISTANCE * row_length + first)
        bits_in_sight = any_of(is_in_sight(shot.eye, x, y, radius_m, draw_distance_m))
        if not bits_in_sight:
            continue
        for position in range(SIMD_WIDTH):
            if (bits_in_sight >> position) & 1:
                draw_face(shot, _current_face(static.faces[first + position], light_states))
