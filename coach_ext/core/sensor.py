"""What every sensor has: the space of its readings."""

from typing import Annotated

import numpy as np

from coach_ext.core.annotations import Range
from coach_ext.core.declared import Declared
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Space

Offset = Annotated[float, Range("from -50 to 50 m", -50, 50)]
Height = Annotated[float, Range("from 0.1 to 200 m", 0.1, 200)]
Yaw = Annotated[float, Range("from -360 to 360 degrees", -360, 360)]


class Sensor(Declared):
    """The base of all sensors. One that is mounted has the fields `forward_m`, `right_m`, `up_m` and `yaw_deg`."""

    @property
    def space(self) -> Space:
        """The shape, type and units of one reading."""
        raise NotImplementedError

    @internal
    def unpadded(self, reading: np.ndarray) -> np.ndarray:
        """Return a reading without what only fills up the shape of `space`."""
        return reading
