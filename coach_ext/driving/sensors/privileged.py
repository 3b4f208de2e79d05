"""The reader of each privileged sensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coach_ext.core.privileged import BirdsEyeView, Objects, PrivilegedSensor
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.sensors.birds_eye import draw_birds_eye
from coach_ext.driving.sensors.objects import read_objects
from coach_ext.driving.world import World

#: It is given the sensor, and fills in one reading that is all zeros.
Reader = Callable[[Any, World, Navigator, np.ndarray], None]
_READERS: dict[type[PrivilegedSensor], Reader] = {Objects: read_objects, BirdsEyeView: draw_birds_eye}


def reader_of(sensor: PrivilegedSensor) -> Reader:
    return next(reader for kind, reader in _READERS.items() if isinstance(sensor, kind))
