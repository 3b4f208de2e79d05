"""The face, a textured parallelogram. All that is drawn above the ground is made of faces."""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.simulator.rendering.vectors import Vector

# The flags of a face, which are bits.
NO_FLAGS = 0
#: Its texture has holes.
CUTOUT = 1
#: It turns about its upright middle line to face the camera.
BILLBOARD = 2
#: It ignores the light.
GLOWS = 4
#: It is a shadow on the ground, and its texture and label are not used.
SHADOW = 8
#: It is not drawn from behind.
ONE_SIDED = 16

NO_LIGHT = -1


class Face(NamedTuple):
    """A textured parallelogram in the world."""

    #: Its top left corner, as seen from the front.
    corner: Vector
    #: Its edges from that corner.
    across: Vector
    down: Vector
    #: How many times the texture repeats along each of those.
    repeats: tuple[float, float]
    #: An index into the atlas.
    texture: int
    #: What a segmentation camera sees.
    label: int
    flags: int
    #: The index of the traffic light whose state is to be added to `texture`, or NO_LIGHT.
    light: int


#: The fields of `Face`.
FACE = np.dtype(
    [
        ("corner", "f8", 3),
        ("across", "f8", 3),
        ("down", "f8", 3),
        ("repeats", "f8", 2),
        ("texture", "i8"),
        ("label", "i8"),
        ("flags", "i8"),
        ("light", "i8"),
    ],
    align=True,
)


@helper
def plain_face(corner: Vector, across: Vector, down: Vector, texture: int, label: int, flags: int) -> Face:
    """Return a face whose texture neither repeats nor follows a traffic light."""
    return Face(corner, across, down, (1.0, 1.0), texture, label, flags, NO_LIGHT)
