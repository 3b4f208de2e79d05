"""Tells when a car has crossed the line at which it must stop for a light."""

import math

import numpy as np

from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

#: A line reaches this far beyond the edges of its lane.
_OVERHANG_M = 0.5
#: As a car turns, its tail can swing back over a line. So the same line counts only once in this time.
_SAME_LINE_S = 10.0


@kernel
def _line_crossed(
    lines: np.ndarray, x: float, y: float, yaw: float, ahead_m: float, last_x: float, last_y: float
) -> int:
    """Return the line that the point `ahead_m` before a car's centre has just crossed, going its way, or else -1.

    `lines` is (n, 4): the pose of each line's middle, and half its width.
    """
    for index in range(len(lines)):
        line_x = lines[index, 0]
        line_y = lines[index, 1]
        line_yaw = lines[index, 2]
        is_near = abs(line_x - x) + abs(line_y - y) < 12
        if not is_near or math.cos(yaw - line_yaw) <= 0.3:
            continue
        # When that point is on the line, the car's centre is here.
        centre_x = line_x - ahead_m * math.cos(yaw)
        centre_y = line_y - ahead_m * math.sin(yaw)
        beyond_m, right_m = to_local(x, y, centre_x, centre_y, line_yaw)
        was_beyond_m, _ = to_local(last_x, last_y, centre_x, centre_y, line_yaw)
        if was_beyond_m < 0 <= beyond_m and abs(right_m) < lines[index, 3]:
            return index
    return -1


class StopLines:
    """A town's stop lines, as one car crosses them. Each is at the end of a lane that has a light."""

    def __init__(self, town: Town) -> None:
        self._lanes = town.lanes[town.lanes["light"] >= 0]
        half_widths_m = self._lanes["width"] / 2 + _OVERHANG_M
        self._lines = np.column_stack([town.points[self._lanes["last"]], half_widths_m])
        self._last_line = -1
        self._last_crossed_s = 0.0

    def crossed(self, before: Pose, now: Pose, ahead_m: float, seconds: float) -> int | None:
        """Return the light whose line was crossed in a step by the point that is `ahead_m` before the car's centre."""
        line = _line_crossed(self._lines, now.x, now.y, now.yaw, ahead_m, before.x, before.y)
        if line < 0:
            return None
        is_repeated = line == self._last_line and seconds <= self._last_crossed_s + _SAME_LINE_S
        self._last_line = line
        self._last_crossed_s = seconds
        return None if is_repeated else int(self._lanes["light"][line])
