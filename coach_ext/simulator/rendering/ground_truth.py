"""The kernels that make depth and segmentation frames. These have one sample per pixel."""

import math

import numpy as np

from coach_ext.driving import labels
from coach_ext.driving.compiled import helper, kernel
from coach_ext.simulator.rendering.faces import SHADOW
from coach_ext.simulator.rendering.frame import EGO_ROW, Job, Setup, Workspace, find_faces
from coach_ext.simulator.rendering.lens import Eye, eye_of
from coach_ext.simulator.rendering.paving import ground_labels
from coach_ext.simulator.rendering.raster import NO_FACE, Canvas, Shot
from coach_ext.simulator.rendering.simd import SIMD_WIDTH, store
from coach_ext.simulator.rendering.strip import GroundMaps, fill_strip, ground_row_of, place_in

#: The depth of the sky, as in CARLA.
_SKY_DEPTH_M = 1000.0


@helper
def is_solid(canvas: Canvas, owner: int) -> bool:
    """Return whether the owner of a sample is a face that hides the ground and the sky. A shadow does not."""
    return owner != NO_FACE and not canvas.faces[owner]["flags"] & SHADOW


@kernel
def render_depth(job: Job, setup: Setup, workspace: Workspace) -> None:
    """Fill a job's images, which have one channel of float32, with the distance in metres along the camera's axis."""
    canvas = workspace.canvas
    _, height, width, _ = job.images.shape
    for index in job.indices:
        slot = job.slots[index]
        eye = eye_of(setup.lens, job.worlds.actors[slot, EGO_ROW])
        find_faces(Shot(canvas, setup.atlas, eye, setup.lighting), setup.static_faces, job.worlds, slot)
        for row in range(height):
            background_m = min(ground_row_of(eye, row).depth_m, _SKY_DEPTH_M)
            for column in range(width):
                if is_solid(canvas, canvas.owners[row, column]):
                    job.images[index, row, column, 0] = 1 / canvas.inverse_depths[row, column]
                else:
                    job.images[index, row, column, 0] = background_m


@helper
def _label_background(target: np.ndarray, strip: np.ndarray, maps: GroundMaps, eye: Eye, row: int, width: int) -> None:
    """Fill `target`, a row of a workspace's pixels, with the labels of the ground or the sky in a row of the frame."""
    ground_row = ground_row_of(eye, row)
    if ground_row.depth_m == math.inf:
        for start in range(0, width, SIMD_WIDTH):
            store(target, start, labels.SKY)
        return
    fill_strip(strip, maps, eye, ground_row, width)
    for start in range(0, width, SIMD_WIDTH):
        store(target, start, ground_labels(place_in(strip, ground_row, start), maps.finish[0]))


@kernel
def render_labels(job: Job, setup: Setup, workspace: Workspace) -> None:
    """Fill a job's images, which have one channel of uint8, with semantic labels."""
    canvas = workspace.canvas
    background = workspace.pixels[0]
    _, height, width, _ = job.images.shape
    for index in job.indices:
        slot = job.slots[index]
        eye = eye_of(setup.lens, job.worlds.actors[slot, EGO_ROW])
        find_faces(Shot(canvas, setup.atlas, eye, setup.lighting), setup.static_faces, job.worlds, slot)
        for row in range(height):
            _label_background(background, workspace.strip, setup.ground, eye, row, width)
            for column in range(width):
                owner = canvas.owners[row, column]
                if is_solid(canvas, owner):
                    job.images[index, row, column, 0] = canvas.faces[owner]["label"]
                else:
                    job.images[index, row, column, 0] = background[column]
