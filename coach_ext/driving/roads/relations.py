"""How lanes lie to each other: side by side, across each other, or one above the other."""

from typing import Any

import numpy as np

from coach_ext.driving.roads import polylines

#: Roads that differ in height by this much do not meet.
CLEARANCE_M = 3.0
#: Cars on lines that are nearer than this may touch, given how their corners swing out in a turn.
_CONFLICT_M = 2.9
#: This near to where two levels cross, neither shows the other.
_OVERPASS_M = 24.0


def tree_of(places: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(places)


def neighbours(points: np.ndarray, heights_m: np.ndarray, widths_m: np.ndarray) -> np.ndarray:
    """(points, 2): the point abreast in the lane to the left and to the right that runs the same way, or -1."""
    headings = 4 * np.column_stack([np.cos(points[:, 2]), np.sin(points[:, 2])])
    tree, found = tree_of(np.column_stack([points[:, :2], heights_m, headings])), np.empty((len(points), 2), np.int64)
    for column, side in enumerate((-1, 1)):
        places = points[:, :2] + side * widths_m[:, None] * polylines.rightward(points[:, 2])
        miss_m, nearest = tree.query(np.column_stack([places, heights_m, headings]), distance_upper_bound=0.8)
        found[:, column] = np.where(np.isfinite(miss_m), nearest, -1)
    return found


def conflicts(places: np.ndarray, lane_of_point: np.ndarray, along_m: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    """(lanes, lanes, 2): from where to where along one way through a junction a car can meet one on another.

    `places` is (points, 3), with the height. The end is -1 where they cannot meet, or come from the same lane.
    """
    inside = np.flatnonzero(lanes["junction"][lane_of_point] >= 0)
    pairs = inside[tree_of(places[inside]).query_pairs(_CONFLICT_M, output_type="ndarray")]
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    ways, others, approaches = lane_of_point[own], lane_of_point[other], lanes["approach"]
    apart = (approaches[ways] != approaches[others]) & (approaches[ways] != others) & (approaches[others] != ways)
    found = np.full((len(lanes), len(lanes), 2), (np.inf, -1), np.float32)
    np.minimum.at(found[..., 0], (ways[apart], others[apart]), along_m[own[apart]])
    np.maximum.at(found[..., 1], (ways[apart], others[apart]), along_m[own[apart]])
    return found


def levels(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (points, 3) places: -1 for those on the lower level and 1 for the upper, and whether each is at an overpass.

    The level is 0 throughout a town without one. Elsewhere it changes half-way up the ramps.
    """
    none = np.zeros(len(places), np.int8), np.zeros(len(places), bool)
    if np.ptp(places[:, 2]) < CLEARANCE_M:
        return none
    first, second = places[tree_of(places[:, :2]).query_pairs(2.0, output_type="ndarray").T]
    if not (crosses := np.abs(first[:, 2] - second[:, 2]) > CLEARANCE_M).any():
        return none
    middles = (first[crosses] + second[crosses]) / 2
    distance_m, nearest = tree_of(middles[:, :2]).query(places[:, :2])
    return np.where(places[:, 2] > middles[nearest, 2], 1, -1).astype(np.int8), distance_m < _OVERPASS_M
