"""What the kernels that make frames have in common: their arguments, and the first pass, which finds the faces.

The kernels are in `colour.py` and `ground_truth.py`. Each takes a `Job`, a `Setup` and a `Workspace`.
"""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.simulator.rendering.actors import draw_actors
from coach_ext.simulator.rendering.lens import Directions
from coach_ext.simulator.rendering.raster import Canvas, Shot, clear, new_canvas
from coach_ext.simulator.rendering.shading import Patches, new_patches
from coach_ext.simulator.rendering.simd import aligned_zeros, padded
from coach_ext.simulator.rendering.static_faces import StaticFaces, draw_static_faces
from coach_ext.simulator.rendering.strip import GroundMaps, new_strip
from coach_ext.simulator.state import SCRIPTED, Worlds

EGO_ROW = 0


class Job(NamedTuple):
    """The frames that one call of a kernel makes: for each of `indices`, images[index] shows the slot slots[index]."""

    #: It is (len(slots), height, width, channels).
    images: np.ndarray
    indices: np.ndarray
    slots: np.ndarray
    worlds: Worlds


class Backdrop(NamedTuple):
    """One weather's sky, as frames of one view and size see it."""

    #: The result of `sky.panorama_of`.
    panorama: np.ndarray
    directions: Directions


class Setup(NamedTuple):
    """All that the frames of a job share: the town, its appearance, and the camera."""

    #: The ripmaps of all textures, as a flat array of packed pixels.
    atlas: np.ndarray
    static_faces: StaticFaces
    ground: GroundMaps
    backdrop: Backdrop
    #: A LENS.
    lens: np.void
    #: A LIGHTING.
    lighting: np.void


class Workspace(NamedTuple):
    """One thread's memory for frames of one size. Its rows of pixels are `padded`."""

    canvas: Canvas
    #: The ground's readings along the current row.
    strip: np.ndarray
    #: The faces in the current row.
    patches: Patches
    #: The index into the grain or the sky's panorama of each pixel of the current row.
    lookups: np.ndarray
    #: For each row, the packed pixel of the sky that the middle of its ground mirrors.
    mirrored_sky: np.ndarray
    #: The frame's packed pixels. For segmentation, the first row holds the labels of the current row's ground.
    pixels: np.ndarray
    #: For each column, the lowest row so far that is not ground.
    skyline: np.ndarray


def new_workspace(height: int, width: int, samples: int) -> Workspace:
    """Return the memory for frames of this many pixels, with so many samples per pixel and axis."""
    row_length = padded(width)
    return Workspace(
        canvas=new_canvas(height * samples, width * samples),
        strip=new_strip(),
        patches=new_patches(row_length),
        lookups=aligned_zeros((row_length,), np.int32),
        mirrored_sky=aligned_zeros((padded(height),), np.int32),
        pixels=aligned_zeros((height, row_length), np.int32),
        skyline=aligned_zeros((row_length,), np.int32),
    )


@helper
def find_faces(shot: Shot, static_faces: StaticFaces, worlds: Worlds, slot: int) -> None:
    """Fill a shot's canvas anew with the faces of one world."""
    status = worlds.statuses[slot]
    actor_count = status["ends"][SCRIPTED]
    clear(shot.canvas)
    time_s = status["step"] * status["step_s"]
    draw_actors(shot, worlds.actors[slot, :actor_count], worlds.intents[slot, :actor_count], time_s)
    draw_static_faces(shot, static_faces, worlds.lights[slot])
