"""Colours the faces on a canvas. A face is shaded once for each pixel that it shows in, however many samples it has.

A row of pixels takes two steps. `find_patches` lists which texels it needs, and asks the memory for all of them at
once. `shade_patches` then reads them.
"""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import float32, helper, uint64
from coach_ext.simulator.rendering.faces import SHADOW
from coach_ext.simulator.rendering.lens import centre_sample
from coach_ext.simulator.rendering.pixels import Colours, unpacked
from coach_ext.simulator.rendering.raster import NO_FACE, Canvas, Shot, texel_indices
from coach_ext.simulator.rendering.simd import (
    SIMD_WIDTH,
    Floats,
    Ints,
    aligned_zeros,
    any_of,
    floats,
    gather,
    largest,
    load,
    load_pairs,
    prefetch,
    ramp,
    store,
    where,
)
from coach_ext.simulator.rendering.vectors import plus_scaled

_MOST_SAMPLES_PER_PIXEL = 4


class Patches(NamedTuple):
    """The faces that show in one row of pixels. A patch is what one face has of one group of pixels."""

    #: The patches of group n are those from firsts[n] up to firsts[n + 1].
    firsts: np.ndarray
    #: The index of each patch's face among those of the canvas.
    owners: np.ndarray
    #: Both are (patches, SIMD_WIDTH): the face's share of each pixel, and the index into the atlas of its texel there.
    shares: np.ndarray
    texels: np.ndarray


class FaceCover(NamedTuple):
    """What the faces make of a group of pixels."""

    #: The sum of their colours, each weighted by its share of the pixel.
    colours: Colours
    #: The share in which the ground or the sky shows.
    bare_share: Floats
    #: The share in which that ground lies in a vehicle's shadow.
    shadow_share: Floats


class _Owners(NamedTuple):
    """The faces at the four samples of each of a group's pixels."""

    upper_left: Ints
    upper_right: Ints
    lower_left: Ints
    lower_right: Ints


def new_patches(row_length: int) -> Patches:
    """Return the memory for a `padded` row of pixels, in which every sample may show another face."""
    most = row_length * _MOST_SAMPLES_PER_PIXEL
    return Patches(
        firsts=np.zeros(row_length // SIMD_WIDTH + 1, np.uint32),
        owners=np.zeros(most, np.uint32),
        shares=aligned_zeros((most, SIMD_WIDTH), np.float32),
        texels=aligned_zeros((most, SIMD_WIDTH), np.int32),
    )


@helper
def _owners_of(canvas: Canvas, samples: int, row: int, start: int) -> _Owners:
    """Return the owners of the pixels of a row from column `start` on. A pixel's only sample counts four times."""
    row_length = canvas.owners.shape[1]
    first_sample = (row * row_length + start) * samples
    if samples == 1:
        only = load(canvas.owners, first_sample)
        return _Owners(only, only, only, only)
    upper_left, upper_right = load_pairs(canvas.owners, first_sample)
    lower_left, lower_right = load_pairs(canvas.owners, first_sample + row_length)
    return _Owners(upper_left, upper_right, lower_left, lower_right)


@helper
def _has_any_face(owners: _Owners) -> bool:
    return any_of((owners.upper_left | owners.upper_right | owners.lower_left | owners.lower_right) > NO_FACE)


@helper
def _latest_face(owners: _Owners) -> int:
    return largest(max(max(owners.upper_left, owners.upper_right), max(owners.lower_left, owners.lower_right)))


@helper
def _share_of(owners: _Owners, owner: int) -> Floats:
    """Return the share of each pixel's samples that a face owns."""
    upper = where(owners.upper_left == owner, 0.25, 0) + where(owners.upper_right == owner, 0.25, 0)
    lower = where(owners.lower_left == owner, 0.25, 0) + where(owners.lower_right == owner, 0.25, 0)
    return upper + lower


@helper
def _without(owners: _Owners, owner: int) -> _Owners:
    return _Owners(
        where(owners.upper_left == owner, NO_FACE, owners.upper_left),
        where(owners.upper_right == owner, NO_FACE, owners.upper_right),
        where(owners.lower_left == owner, NO_FACE, owners.lower_left),
        where(owners.lower_right == owner, NO_FACE, owners.lower_right),
    )


@helper
def _add_patches(patches: Patches, count: int, shot: Shot, row: int, start: int) -> int:
    """Add those of the group of pixels from column `start` on to a list that has `count`, and return the new count."""
    samples = shot.eye.samples
    sample_columns = centre_sample(ramp() + start, samples)
    sample_row = float32(centre_sample(row, samples))
    waiting = _owners_of(shot.canvas, samples, row, start)
    while _has_any_face(waiting):
        owner = _latest_face(waiting)
        share = _share_of(waiting, owner)
        waiting = _without(waiting, owner)
        texels = texel_indices(shot.canvas.faces[uint64(owner)], samples, share > 0, sample_row, sample_columns)
        prefetch(shot.atlas, texels, 0)
        patches.owners[uint64(count)] = owner
        store(patches.shares, count * SIMD_WIDTH, share)
        store(patches.texels, count * SIMD_WIDTH, texels)
        count += 1
    return count


@helper
def find_patches(patches: Patches, shot: Shot, row: int) -> None:
    """List the patches of a row of pixels, in the place of those that were listed before."""
    upper_row = uint64(row * shot.eye.samples)
    lower_row = uint64((row + 1) * shot.eye.samples - 1)
    has_faces = shot.canvas.is_row_touched[upper_row] or shot.canvas.is_row_touched[lower_row]
    count = 0
    for group in range(len(patches.firsts) - 1):
        if has_faces:
            count = _add_patches(patches, count, shot, row, group * SIMD_WIDTH)
        patches.firsts[uint64(group + 1)] = count


@helper
def shade_patches(patches: Patches, shot: Shot, start: int) -> FaceCover:
    """Return what the faces make of the listed row's group of pixels from column `start` on."""
    colours = (floats(0), floats(0), floats(0))
    bare_share = floats(1)
    shadow_share = floats(0)
    group = uint64(start // SIMD_WIDTH)
    for patch in range(patches.firsts[group], patches.firsts[group + uint64(1)]):
        drawn = shot.canvas.faces[patches.owners[patch]]
        share = load(patches.shares, patch * SIMD_WIDTH)
        if drawn["flags"] & SHADOW:
            shadow_share += share
            continue
        red, green, blue = unpacked(gather(shot.atlas, load(patches.texels, patch * SIMD_WIDTH), 0))
        light = drawn["light"]
        haze = drawn["haze"]
        lit = (red * light[0] + haze[0], green * light[1] + haze[1], blue * light[2] + haze[2])
        colours = plus_scaled(colours, lit, share)
        bare_share -= share
    return FaceCover(colours, bare_share, shadow_share)
