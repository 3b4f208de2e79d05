"""Where a stop sign wants a car to stand."""

import functools

import numpy as np

from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.town import Town

#: CARLA's signs act through a box on the lane. Where a map gives none, its middle is this far before the lane's end.
_USUAL_SETBACK_M = 3.0


@functools.lru_cache(maxsize=256)
def trigger_setbacks_m(town: Town) -> dict[int, float]:
    """Return for each lane that has a stop sign how far before its end the middle of the sign's box is."""
    setbacks_m = {}
    for lane in np.flatnonzero(town.lanes["sign"] == STOP_SIGN).tolist():
        trigger = town.records[lane].stop_trigger
        if not trigger:
            setbacks_m[lane] = _USUAL_SETBACK_M
            continue
        line = town.line(lane)
        nearest = int(np.hypot(*(line[:, :2] - trigger).T).argmin())
        x, y, yaw = line[nearest].tolist()
        beyond_nearest_m = (trigger[0] - x) * np.cos(yaw) + (trigger[1] - y) * np.sin(yaw)
        to_end_m = town.lanes["length"][lane] - town.along_m[town.lanes["first"][lane] + nearest]
        setbacks_m[lane] = float(to_end_m - beyond_nearest_m)
    return setbacks_m
