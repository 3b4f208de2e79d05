"""The car of Udacity's simulator. Its figures are from udacity/self-driving-car-sim, in Car.prefab."""

import dataclasses
import re
from collections.abc import Iterable

from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common.recording import Recording

#: It sees 60 degrees from top to bottom.
_CAMERA = Camera(fov_deg=98.2, forward_m=1.35, up_m=0.97, pitch_deg=-4.0, height=160, width=320)
#: The wheels turn by 25 degrees at most.
_VEHICLE = Vehicle(turning_radius=6.2, bonnet=0.16)
_PICTURE_NAME = re.compile(r"center_\d{4}(_\d\d){5}_\d{3}\.jpg")


def with_simulators_car(recording: Recording, picture_names: Iterable[str]) -> Recording:
    """Return the recording with the simulator's camera and vehicle, if its pictures have that one's size and names.

    The table's layout is not enough to tell, since other cars write the same table.
    """
    has_simulators_size = recording.fields[CAMERA].shape == _CAMERA.space.shape
    if has_simulators_size and any(map(_PICTURE_NAME.search, picture_names)):
        return dataclasses.replace(recording, cameras={CAMERA: _CAMERA}, vehicle=_VEHICLE | recording.vehicle)
    return recording
