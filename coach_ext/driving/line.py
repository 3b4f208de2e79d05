"""A line along which an actor moves."""

import math
from collections.abc import Iterable

import numpy as np

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import POINT_SPACING_M
from coach_ext.driving.roads.route import eased
from coach_ext.driving.world import Pose


class Line:
    """Evenly spaced poses, of which an actor follows one after the other.

    Args:
        places: At least two rows that begin with x and y, in metres.
        lanes: The town's lanes that it runs along, if any.
    """

    def __init__(self, places: np.ndarray, lanes: Iterable[int] = ()) -> None:
        places = np.asarray(places, float)[:, :2]
        #: (n, 3) of x, y and heading, about 0.5 m apart.
        self.points = polylines.with_headings(polylines.resample(places, POINT_SPACING_M))
        self.length_m = POINT_SPACING_M * (len(self.points) - 1)
        self.lanes = frozenset(lanes)

    @classmethod
    def straight(cls, start: Pose, length_m: float) -> "Line":
        """Return the line that leads straight on from a pose."""
        return cls(np.array([start, start.moved(ahead_m=length_m)]))

    def pose_at(self, along_m: float) -> Pose:
        """Return the pose at a distance from its start. Beyond either end, it is that end's."""
        index = min(max(round(along_m / POINT_SPACING_M), 0), len(self.points) - 1)
        return Pose(*self.points[index].tolist())

    def along_m(self, pose: Pose) -> float:
        """Return how far along it the point is that lies nearest to a pose."""
        return POINT_SPACING_M * int(np.hypot(*(self.points[:, :2] - pose[:2]).T).argmin())

    def shifted(self, right_m: float | np.ndarray) -> "Line":
        """Return a line that lies so far to its right."""
        rightward = polylines.rightward(self.points[:, 2])
        return Line(self.points[:, :2] + np.reshape(right_m, (-1, 1)) * rightward, self.lanes)

    def joined_from(self, start: Pose, within_m: float) -> "Line":
        """Return a line that begins at a pose beside this one, has swerved onto it after `within_m`, and follows it."""
        first = min(round(self.along_m(start) / POINT_SPACING_M), len(self.points) - 2)
        rest = Line(self.points[first:], self.lanes)
        x, y, yaw = rest.points[0].tolist()
        right_m = (start.y - y) * math.cos(yaw) - (start.x - x) * math.sin(yaw)
        share_left = 1 - POINT_SPACING_M * np.arange(len(rest.points)) / within_m
        return rest.shifted(eased(right_m, share_left.clip(min=0)))
