"""Paints the map of the shadows that the scenery casts on the ground."""

import functools

import cv2
import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import CELL_M, Ground, smooth_noise
from coach_ext.simulator.rendering.town_faces import TREE_WIDTH_SHARE, footprints
from coach_ext.simulator.rendering.weather import direction_to_sun
from coach_ext.simulator.scenery import Kind

SHADOW_CELL_M = CELL_M / 2
#: A cell's value where no sun reaches the ground.
FULL_SHADE = 255
#: The shade of what is thin or has holes, as poles and fences do, and that of a gap between leaves.
_THIN_SHADE = 110
_GAP_SHADE = 40
_SOLID_KINDS = (Kind.BUILDING, Kind.WALL, Kind.TREE)
_BLUR_LEVELS = 6
#: OpenCV takes corners in fixed point, with so many bits below the cell.
_FRACTION_BITS = 4

#: For its shadow, a tree is a trunk, and above that an upright cylinder. These are shares of the tree's height.
_TRUNK_TOP = 0.4
_CROWN_BOTTOM = 0.5
_CROWN_TOP = 0.75
#: This is a share of the width of its picture.
_CROWN_RADIUS = 0.42
_CROWN_CORNERS = 12
_GAP_TILE_CELLS = 256


@functools.lru_cache(maxsize=2)
def _gaps_in_crowns(rows: int, columns: int) -> np.ndarray:
    """Return a map of whether the sun would come through the leaves, if there were a crown."""
    noise = smooth_noise(np.random.default_rng(3), _GAP_TILE_CELLS, _GAP_TILE_CELLS, feature_cells=5)
    tiled = np.tile(noise > 0.8, (rows // _GAP_TILE_CELLS + 1, columns // _GAP_TILE_CELLS + 1))
    return tiled[:rows, :columns].copy()


def _cast_corners(
    ground: Ground, to_sun: np.ndarray, outlines: np.ndarray, bottoms_m: np.ndarray, tops_m: np.ndarray
) -> np.ndarray:
    """Return where the shadows of the corners of upright prisms fall, in cells of the shadow map, in fixed point.

    `outlines` is (prisms, corners, 2) in metres. The result has twice the corners, as it has those of both ends.
    """
    shift_per_metre_up = -to_sun[:2] / to_sun[2]
    lower = outlines + shift_per_metre_up * bottoms_m[:, None, None]
    upper = outlines + shift_per_metre_up * tops_m[:, None, None]
    cells = (np.concatenate([lower, upper], axis=1) - ground.corner) / SHADOW_CELL_M
    return np.ascontiguousarray(np.rint(cells * 2**_FRACTION_BITS), np.int32)


def _body_corners(ground: Ground, to_sun: np.ndarray, props: np.ndarray) -> np.ndarray:
    """Return the `_cast_corners` of each prop's box."""
    tops_m = props["height"] * np.where(props["kind"] == Kind.TREE, _TRUNK_TOP, 1)
    outlines = footprints(props, props["half_length"], props["half_width"])
    return _cast_corners(ground, to_sun, outlines, np.zeros_like(tops_m), tops_m)


def _crown_corners(ground: Ground, to_sun: np.ndarray, props: np.ndarray) -> np.ndarray:
    """Return the `_cast_corners` of the crown that each prop would have as a tree."""
    heights_m = props["height"]
    unit_circle = polylines.rightward(np.linspace(0, 2 * np.pi, _CROWN_CORNERS))
    circles = unit_circle * heights_m[:, None, None] * TREE_WIDTH_SHARE * _CROWN_RADIUS
    outlines = np.column_stack([props["x"], props["y"]])[:, None] + circles
    return _cast_corners(ground, to_sun, outlines, _CROWN_BOTTOM * heights_m, _CROWN_TOP * heights_m)


def _fill_hull(shade_map: np.ndarray, corners: np.ndarray, shade: int) -> None:
    cv2.fillConvexPoly(shade_map, cv2.convexHull(corners), shade, shift=_FRACTION_BITS)


def _sharp_shadows(ground: Ground, to_sun: np.ndarray, props: np.ndarray) -> np.ndarray:
    """Return the (rows, columns) uint8 shade of each cell."""
    rows, columns = (round(size * CELL_M / SHADOW_CELL_M) for size in ground.flow.shape)
    # These are kept apart, so that a partial shadow never lightens a solid one.
    solid = np.zeros((rows, columns), np.uint8)
    partial = np.zeros((rows, columns), np.uint8)
    bodies = _body_corners(ground, to_sun, props)
    crowns = _crown_corners(ground, to_sun, props)
    for kind, body, crown in zip(props["kind"].tolist(), bodies, crowns, strict=True):
        if kind in _SOLID_KINDS:
            _fill_hull(solid, body, FULL_SHADE)
        else:
            _fill_hull(partial, body, _THIN_SHADE)
        if kind == Kind.TREE:
            _fill_hull(partial, crown, FULL_SHADE)
    is_under_crown = partial == FULL_SHADE
    np.putmask(partial, is_under_crown & _gaps_in_crowns(rows, columns), _GAP_SHADE)
    return np.maximum(solid, partial)


def cast_shadows(ground: Ground, props: np.ndarray, sun_turn: float, sun_altitude_deg: float) -> tuple[np.ndarray, ...]:
    """Return the shade that an array of PROP casts on the ground, from 0 to FULL_SHADE, at several levels of blur.

    Each is (rows, columns) of uint8, with its first cell at the ground's corner. The cells of the first level are
    SHADOW_CELL_M wide, and those of each other twice as wide as the last.
    """
    sharp = _sharp_shadows(ground, direction_to_sun(sun_altitude_deg, sun_turn), props)
    levels = [cv2.GaussianBlur(sharp, (3, 3), 0)]
    while len(levels) < _BLUR_LEVELS:
        levels.append(cv2.pyrDown(levels[-1]))
    return tuple(levels)
