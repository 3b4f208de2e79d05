"""Works out how lanes lie to each other: side by side, across each other, or one above the other."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.driving.roads import polylines

if TYPE_CHECKING:
    from scipy.spatial import KDTree

#: Roads that differ in height by this much do not meet.
CLEARANCE_M = 3.0
#: An array with a column for each side has the left one first. These are the columns' signs, where right is positive.
SIDE_SIGNS = (-1, 1)

#: In a search for points, facing the other way counts as twice this, which is more than the opposite lane is away.
_HEADING_WEIGHT_M = 4
#: A point of the next lane may be this far from where the lane's width says that it is.
_ABREAST_TOLERANCE_M = 0.8
#: Cars on lines that are nearer than this may touch, given how their corners swing out in a turn.
_CONFLICT_M = 2.9
#: One road crosses over another where their points are this near on the map.
_CROSSING_M = 2.0
#: This near to where two levels cross, neither shows the other.
_OVERPASS_M = 24.0


class Levels(NamedTuple):
    """Which points are on the lower of two roads that cross, and which on the upper. Both arrays are (points,)."""

    #: It is -1 below and 1 above, and changes half-way up the ramps. It is 0 throughout a town without an overpass.
    level: np.ndarray
    is_at_overpass: np.ndarray


def tree_of(places: np.ndarray) -> "KDTree":
    """Return a search tree of (n, dimensions) places."""
    from scipy.spatial import KDTree  # SciPy is slow to load, and many commands need a town but no search.

    return KDTree(places)


def heading_key(yaw: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return two further coordinates for a search tree, in which points that face different ways are far apart."""
    return _HEADING_WEIGHT_M * np.cos(yaw), _HEADING_WEIGHT_M * np.sin(yaw)


def neighbours(points: np.ndarray, heights_m: np.ndarray, widths_m: np.ndarray) -> np.ndarray:
    """Return (points, 2): the point abreast in the lane to the left and to the right that runs the same way, or -1.

    `points` is (points, 3) of x, y and heading. `widths_m` has the width of each one's lane.
    """
    places = points[:, :2]
    yaws = points[:, 2]
    height_and_heading = np.column_stack([heights_m, *heading_key(yaws)])
    tree = tree_of(np.column_stack([places, height_and_heading]))
    abreast = np.empty((len(points), 2), np.int64)
    for side, sign in enumerate(SIDE_SIGNS):
        one_lane_aside = places + sign * widths_m[:, None] * polylines.rightward(yaws)
        sought = np.column_stack([one_lane_aside, height_and_heading])
        miss_m, nearest = tree.query(sought, distance_upper_bound=_ABREAST_TOLERANCE_M)
        abreast[:, side] = np.where(np.isfinite(miss_m), nearest, -1)
    return abreast


def conflicts(places: np.ndarray, lane_of_point: np.ndarray, along_m: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    """Return (lanes, lanes, 2): from where to where along one way through a junction a car can meet one on another.

    `places` is (points, 3) of x, y and height. The pair is (inf, -1) for ways that cannot meet, and for those whose
    cars queue behind each other: ways that come from the same lane, or of which one leads to the other.
    """
    junction_points = np.flatnonzero(lanes["junction"][lane_of_point] >= 0)
    pairs = junction_points[tree_of(places[junction_points]).query_pairs(_CONFLICT_M, output_type="ndarray")]
    own_points, other_points = np.concatenate([pairs, pairs[:, ::-1]]).T
    own_ways = lane_of_point[own_points]
    other_ways = lane_of_point[other_points]

    own_approaches = lanes["approach"][own_ways]
    other_approaches = lanes["approach"][other_ways]
    is_queue = (own_approaches == other_approaches) | (own_approaches == other_ways) | (other_approaches == own_ways)
    meeting_ways = (own_ways[~is_queue], other_ways[~is_queue])
    meeting_m = along_m[own_points[~is_queue]]

    stretches_m = np.full((len(lanes), len(lanes), 2), (np.inf, -1), np.float32)
    np.minimum.at(stretches_m[..., 0], meeting_ways, meeting_m)
    np.maximum.at(stretches_m[..., 1], meeting_ways, meeting_m)
    return stretches_m


def levels(places: np.ndarray) -> Levels:
    """Return the levels of (points, 3) places of x, y and height. Each is judged by the overpass nearest to it."""
    overpasses = _overpasses(places)
    if not len(overpasses):
        return Levels(np.zeros(len(places), np.int8), np.zeros(len(places), bool))
    distance_m, nearest = tree_of(overpasses[:, :2]).query(places[:, :2])
    is_above = places[:, 2] > overpasses[nearest, 2]
    return Levels(np.where(is_above, 1, -1).astype(np.int8), distance_m < _OVERPASS_M)


def _overpasses(places: np.ndarray) -> np.ndarray:
    """Return (n, 3) of x, y and height: the middle of each pair of places of which one is above the other."""
    is_flat = np.ptp(places[:, 2]) < CLEARANCE_M
    if is_flat:
        return np.empty((0, 3))
    pairs = tree_of(places[:, :2]).query_pairs(_CROSSING_M, output_type="ndarray")
    first, second = places[pairs.T]
    is_overpass = np.abs(first[:, 2] - second[:, 2]) > CLEARANCE_M
    return np.asarray((first[is_overpass] + second[is_overpass]) / 2)
