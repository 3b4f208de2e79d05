"""The kernel that makes colour frames. It shades their rows from the top, so that wet ground can mirror those above.

`heading` is always the camera's yaw within the sky's panorama, from 0 to 2π. Rows and columns are those of pixels.
"""

import math

import numpy as np

from coach_ext.driving.compiled import helper, kernel
from coach_ext.simulator.rendering.frame import EGO_ROW, Backdrop, Job, Setup, Workspace, find_faces
from coach_ext.simulator.rendering.grain import find_grain, read_grain
from coach_ext.simulator.rendering.lens import Directions, eye_of
from coach_ext.simulator.rendering.paving import palette_of, shade_ground
from coach_ext.simulator.rendering.pixels import Colours, packed, unpack_row, unpacked
from coach_ext.simulator.rendering.rain import draw_rain
from coach_ext.simulator.rendering.raster import Shot
from coach_ext.simulator.rendering.shading import find_patches, shade_patches
from coach_ext.simulator.rendering.simd import (
    SIMD_WIDTH,
    Floats,
    Ints,
    any_of,
    floats,
    gather,
    load,
    prefetch,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.sky import sky_indices
from coach_ext.simulator.rendering.strip import (
    GroundMaps,
    GroundRow,
    fill_strip,
    ground_row_of,
    place_in,
    prefetch_strip,
)
from coach_ext.simulator.rendering.vectors import plus_scaled
from coach_ext.simulator.rendering.weather import SUN_AZIMUTH

#: For reflections, a pixel counts as ground if faces leave at least this share of it bare.
_LEAST_GROUND_SHARE = 0.6
#: The sun's streak falls to a quarter at 1 / these angles from its middle, in radians.
_GLARE_SHARPNESS_ASIDE = 5
_GLARE_SHARPNESS_BELOW = 3
#: Rough ground glares like a mirror of this share, even when it is dry.
_DRY_GLARE_SHARE = 0.3
#: How much the grain makes the glare sparkle.
_GLARE_SPARKLE = 0.25


@helper
def _find_sky(indices: np.ndarray, backdrop: Backdrop, heading: float, row: int) -> None:
    """Fill `indices` with the index into the panorama of each of a row's pixels, and begin to fetch those texels."""
    for start in range(0, len(indices), SIMD_WIDTH):
        first_pixel = row * len(indices) + start
        azimuths = load(backdrop.directions.azimuths, first_pixel)
        elevations = load(backdrop.directions.elevations, first_pixel)
        texels = sky_indices(backdrop.panorama, heading, azimuths, elevations)
        prefetch(backdrop.panorama, texels, 0)
        store(indices, start, texels)


@helper
def _shade_sky_row(shot: Shot, workspace: Workspace, backdrop: Backdrop, row: int) -> None:
    """Fill a row of the workspace's pixels that lies above the horizon, once its sky and its patches are found."""
    row_length = workspace.pixels.shape[1]
    for start in range(0, row_length, SIMD_WIDTH):
        first_pixel = row * row_length + start
        faces = shade_patches(workspace.patches, shot, start)
        colours = faces.colours
        if any_of(faces.bare_share > 0):
            sky = unpacked(gather(backdrop.panorama, load(workspace.lookups, start), 0))
            colours = plus_scaled(colours, sky, faces.bare_share)
        store(workspace.skyline, start, row)
        store(workspace.pixels, first_pixel, packed(colours))


@helper
def _lower_skyline(skyline: np.ndarray, row: int, start: int, bare_share: Floats) -> Ints:
    """Move the skyline down to this row, in those of a group's columns where faces stand. Return it for all."""
    rows = where(bare_share < _LEAST_GROUND_SHARE, row, load(skyline, start))
    store(skyline, start, rows)
    return rows


@helper
def _find_mirrored_sky(mirrored_sky: np.ndarray, backdrop: Backdrop, heading: float) -> None:
    """Fill in a workspace's `mirrored_sky`."""
    for row in range(0, len(mirrored_sky), SIMD_WIDTH):
        elevations = 0 - load(backdrop.directions.middle_elevations, row)
        texels = sky_indices(backdrop.panorama, heading, floats(0), elevations)
        store(mirrored_sky, row, gather(backdrop.panorama, texels, 0))


@helper
def _reflection(pixels: np.ndarray, skyline: Ints, mirrored_sky: int, row: int, start: int) -> Colours:
    """Return what a group of wet pixels mirrors: the frame so far, flipped about the skyline of each column.

    Where that lies beyond the top of the frame, it is `mirrored_sky`.
    """
    source_rows = min(2 * skyline + (1 - row), row - 1)
    sources = gather(pixels, max(source_rows, 0) * pixels.shape[1] + ramp(), start)
    return unpacked(where(source_rows < 0, mirrored_sky, sources))


@helper
def _glare(directions: Directions, lighting: np.void, heading: float, first_pixel: int) -> Floats:
    """Return the strength of the sun's streak on the ground, in a group of pixels from a flat index on."""
    heading_from_sun = (heading - SUN_AZIMUTH + math.pi) % math.tau - math.pi
    aside = (load(directions.azimuths, first_pixel) + heading_from_sun) * _GLARE_SHARPNESS_ASIDE
    below = (load(directions.elevations, first_pixel) + lighting["to_sun"][2]) * _GLARE_SHARPNESS_BELOW
    lobe = 1 / (1 + aside * aside + below * below)
    return lighting["glare"] * lobe * lobe


@helper
def _shade_ground_row(
    shot: Shot,
    workspace: Workspace,
    maps: GroundMaps,
    backdrop: Backdrop,
    heading: float,
    row: int,
    ground_row: GroundRow,
) -> None:
    """Fill a row of the workspace's pixels that lies below the horizon, once its grain and its patches are found."""
    lighting = shot.lighting
    finish = maps.finish[0]
    palette = palette_of(finish, lighting)
    row_length = workspace.pixels.shape[1]
    width = shot.canvas.columns // shot.eye.samples
    haze_share = ground_row.depth_m / (ground_row.depth_m + lighting["visibility_m"])
    fill_strip(workspace.strip, maps, shot.eye, ground_row, width)

    for start in range(0, width, SIMD_WIDTH):
        first_pixel = row * row_length + start
        faces = shade_patches(workspace.patches, shot, start)
        skyline = _lower_skyline(workspace.skyline, row, start, faces.bare_share)
        colours = faces.colours
        if any_of(faces.bare_share > 0):
            grain = read_grain(maps.grain, load(workspace.lookups, start))
            place = place_in(workspace.strip, ground_row, start)
            ground = shade_ground(place, finish, palette, ground_row, grain, faces.shadow_share)
            ground_colours = ground.colours
            if palette.wetness:
                reflection = _reflection(workspace.pixels, skyline, workspace.mirrored_sky[row], row, start)
                ground_colours = plus_scaled(ground_colours, reflection, ground.mirror_share)
            if lighting["glare"]:
                glare = _glare(backdrop.directions, lighting, heading, first_pixel) * ground.sunlit_share
                glare = glare * (_DRY_GLARE_SHARE + ground.mirror_share) * (1 + _GLARE_SPARKLE * grain)
                ground_colours = plus_scaled(ground_colours, palette.sun, glare)
            colours = plus_scaled(colours, ground_colours, faces.bare_share * (1 - haze_share))
            colours = plus_scaled(colours, palette.haze, faces.bare_share * haze_share)
        store(workspace.pixels, first_pixel, packed(colours))


@kernel
def render_colour(job: Job, setup: Setup, workspace: Workspace) -> None:
    """Fill a job's images, which have three channels of uint8, with red, green and blue."""
    _, height, width, _ = job.images.shape
    for index in job.indices:
        image = job.images[index]
        slot = job.slots[index]
        ego = job.worlds.actors[slot, EGO_ROW]
        heading = (ego["yaw"] + setup.lens["yaw"] - setup.lighting["sky_turn"]) % math.tau
        shot = Shot(workspace.canvas, setup.atlas, eye_of(setup.lens, ego), setup.lighting)
        find_faces(shot, setup.static_faces, job.worlds, slot)

        for start in range(0, width, SIMD_WIDTH):
            store(workspace.skyline, start, 0)
        _find_mirrored_sky(workspace.mirrored_sky, setup.backdrop, heading)
        for row in range(height):
            ground_row = ground_row_of(shot.eye, row)
            is_sky = ground_row.depth_m == math.inf
            if is_sky:
                _find_sky(workspace.lookups, setup.backdrop, heading, row)
            else:
                find_grain(workspace.lookups, setup.ground.grain, ground_row)
            find_patches(workspace.patches, shot, row)
            next_ground_row = ground_row_of(shot.eye, row + 1)
            if next_ground_row.depth_m < math.inf:
                prefetch_strip(setup.ground, shot.eye, next_ground_row, width)
            if is_sky:
                _shade_sky_row(shot, workspace, setup.backdrop, row)
            else:
                _shade_ground_row(shot, workspace, setup.ground, setup.backdrop, heading, row, ground_row)
            unpack_row(image[row], workspace.pixels[row])
        draw_rain(image, setup.lighting["rain"], job.worlds.statuses[slot]["step"])
