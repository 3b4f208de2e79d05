"""The height and the slope of a whole map's roads."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving.world import VEHICLE

#: Farther from every lane, nothing is known of the ground.
_FARTHEST_M = 60.0
#: A body that is deeper below the road has been hidden there, and stays.
_DEEPEST_M = 2.5


class Surface:
    """Where roads cross at several levels, a place belongs to the one that is nearest in space."""

    def __init__(self, lane_points: np.ndarray) -> None:
        """`lane_points` is (n, 5) of x, y, z, yaw and pitch, a few metres apart along all lanes."""
        self._points = lane_points
        self._tree = KDTree(lane_points[:, :3], balanced_tree=False)

    def under(self, places: np.ndarray, yaws: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the road's height at (n, 3) places, which is NaN far from any, and its pitch along these headings."""
        distances_m, nearest = self._tree.query(places, distance_upper_bound=_FARTHEST_M)
        is_found = np.isfinite(distances_m)
        x, y, z, yaw, pitch = self._points[np.where(is_found, nearest, 0)].T
        ahead_m = (places[:, 0] - x) * np.cos(yaw) + (places[:, 1] - y) * np.sin(yaw)
        heights_m = np.where(is_found, z + ahead_m.clip(-2, 2) * np.tan(pitch), np.nan)
        return heights_m, pitch * np.cos(yaws - yaw)

    def below(self, place: Sequence[float]) -> float:
        """Return the height of the road that is nearest to a place, however far that is."""
        _, nearest = self._tree.query(place)
        return float(self._points[nearest, 2])

    def heights_at(self, places: np.ndarray) -> np.ndarray:
        """Return the height of the lane that is nearest to each of (n, 2) places, seen from above."""
        _, nearest = KDTree(self._points[:, :2]).query(places)
        return np.asarray(self._points[nearest, 2])

    def settle(self, bodies: np.ndarray) -> None:
        """Put those of an array of BODY on the road that have moved and feel gravity. None takes time to fall."""
        rows = np.flatnonzero(bodies["has_moved"] & bodies["has_physics"] & bodies["has_gravity"])
        if not len(rows):
            return
        bodies["has_moved"][rows] = False
        places = np.column_stack([bodies[axis][rows] for axis in "xyz"])
        heights_m, pitches = self.under(places, bodies["yaw"][rows])
        lands = places[:, 2] > heights_m - _DEEPEST_M
        rows = rows[lands]
        bodies["z"][rows] = heights_m[lands]
        bodies["pitch"][rows] = np.where(bodies["kind"][rows] == VEHICLE, pitches[lands], 0.0)
        bodies["roll"][rows] = 0.0
