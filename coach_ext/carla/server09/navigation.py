"""Writes the mesh on which CARLA's client steers its AI walkers, in the format of the Detour library.

It is one tile of four-sided polygons: a strip along each pavement, and here and there one across the street. Detour's
axes are x, the height, and y.
"""

import struct

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.simulator.open_world.surface import Surface

#: CARLA's number for each kind of area, and its flag. Only those walkers use a road that are chosen to cross.
_PAVEMENT = (1, 0x02)
_ROAD = (3, 0x08)
_HALF_WIDTH_M = 0.8
_LONGEST_SIDE_M = 4.0
#: A street can be crossed at one in so many of a pavement's points.
_CROSSING_EVERY = 12
_CORNERS = 4
#: The sides of a pavement's polygon. Side n runs from corner n to the next.
_BEHIND, _OUTSIDE, _AHEAD, _KERB = range(_CORNERS)
_INDEX_BITS = 16

_POLYGON = np.dtype(
    [
        ("first_link", "<u4"),
        ("corners", "<u2", 6),
        ("neighbours", "<u2", 6),  # Each is the index of the polygon beyond that side plus 1, or else 0.
        ("flags", "<u2"),
        ("corner_count", "u1"),
        ("area", "u1"),
    ]
)
_DETAIL = np.dtype(
    [("first_corner", "<u4"), ("first_triangle", "<u4"), ("corner_count", "u1"), ("triangle_count", "u1")], align=True
)
#: The two triangles of each polygon: three of its corners, and flags for the sides that are the polygon's.
_TRIANGLES = np.array([(0, 1, 2, 0b000101), (0, 2, 3, 0b010100)], np.uint8)
_LINK_BYTES = 12


def _are_usable(corners: np.ndarray) -> np.ndarray:
    """Say for each of (n, 4, 2) polygons whether it is convex, and runs round in the direction that Detour needs."""
    sides = np.roll(corners, -1, axis=1) - corners
    following = np.roll(sides, -1, axis=1)
    turns = sides[..., 0] * following[..., 1] - sides[..., 1] * following[..., 0]
    return np.asarray((turns < -1e-3).all(axis=1))


def _polygons(pavements: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return an array of polygons. `places` has for each of the pavements' points one at the kerb, and one outside."""
    points = np.arange(len(pavements))
    ahead = pavements["next"]
    corners = np.column_stack([2 * points, 2 * points + 1, 2 * ahead + 1, 2 * ahead])
    is_short = np.hypot(*(places[2 * ahead] - places[2 * points]).T) < _LONGEST_SIDE_M
    is_kept = _are_usable(places[corners]) & is_short
    #: By a point, the number of the polygon that begins at it, as a neighbour names it.
    numbers = np.where(is_kept, np.cumsum(is_kept), 0)
    neighbours = np.zeros((len(pavements), _CORNERS), int)
    neighbours[:, _BEHIND] = numbers[pavements["previous"]]
    neighbours[:, _AHEAD] = numbers[ahead]

    crossings = []
    for here in points[::_CROSSING_EVERY]:
        there = pavements["across"][here]
        ends = [here, there]
        quad = [2 * here, 2 * ahead[here], 2 * there, 2 * ahead[there]]
        is_free = there >= 0 and is_kept[ends].all() and not neighbours[ends, _KERB].any()
        if is_free and _are_usable(places[[quad]])[0]:
            crossings.append((quad, [numbers[here], 0, numbers[there], 0]))
            neighbours[ends, _KERB] = is_kept.sum() + len(crossings)

    polygons = np.zeros(is_kept.sum() + len(crossings), _POLYGON)
    polygons["corner_count"] = _CORNERS
    strips, across = np.split(polygons, [is_kept.sum()])
    strips["corners"][:, :_CORNERS] = corners[is_kept]
    strips["neighbours"][:, :_CORNERS] = neighbours[is_kept]
    strips["area"], strips["flags"] = _PAVEMENT
    across["corners"][:, :_CORNERS] = np.reshape([quad for quad, _ in crossings], (-1, _CORNERS))
    across["neighbours"][:, :_CORNERS] = np.reshape([beyond for _, beyond in crossings], (-1, _CORNERS))
    across["area"], across["flags"] = _ROAD
    return polygons


def navigation_mesh(pavements: np.ndarray, surface: Surface) -> bytes:
    """Return the file for an array of PAVEMENT. It is empty if they have more points than one tile can hold."""
    if 2 * len(pavements) >= 2**_INDEX_BITS:
        return b""
    middles = np.column_stack([pavements["x"], pavements["y"]])
    outward = _HALF_WIDTH_M * polylines.rightward(pavements["yaw"])
    places = np.stack([middles - outward, middles + outward], axis=1).reshape(-1, 2)
    heights_m = np.repeat(surface.heights_at(middles), 2)
    corners = np.column_stack([places[:, 0], heights_m, places[:, 1]]).astype("<f4")
    polygons = _polygons(pavements, places)
    count = len(polygons)
    details = np.zeros(count, _DETAIL)
    details["first_triangle"] = len(_TRIANGLES) * np.arange(count)
    details["triangle_count"] = len(_TRIANGLES)

    lowest = corners.min(axis=0) - 1
    highest = corners.max(axis=0) + 1
    links = _CORNERS * count
    tile = b"".join(
        [
            struct.pack("<4si4i", b"VAND", 7, 0, 0, 0, 0),  # The format's name and version, and the tile's place.
            struct.pack("<6i", count, len(corners), links, count, 0, len(_TRIANGLES) * count),
            struct.pack("<3i", 0, 0, count),  # It has no search tree, and no jumps between polygons.
            struct.pack("<3f", 1.8, 0.3, 0.5),  # A walker's height and radius, and the step that it can climb.
            struct.pack("<7f", *lowest, *highest, 1.0),
            corners.tobytes(),
            polygons.tobytes(),
            bytes(_LINK_BYTES * links),
            details.tobytes(),
            np.tile(_TRIANGLES, (count, 1)).tobytes(),
        ]
    )
    width_m, _, depth_m = highest - lowest
    header = struct.pack("<4s2i5f2i", b"TESM", 1, 1, *lowest, width_m, depth_m, 1, 2**_INDEX_BITS)
    return header + struct.pack("<Ii", 1 << _INDEX_BITS, len(tile)) + tile
