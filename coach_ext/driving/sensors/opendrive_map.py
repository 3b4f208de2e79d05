"""The town's map, as the Leaderboard's map track gives it."""

from coach_ext.core.spaces import Space
from coach_ext.driving.roads.loading import opendrive_text
from coach_ext.driving.sensors.state import Instant, StateSensor


class OpenDriveMap(StateSensor):
    """The text of the town's OpenDRIVE file. For one of CARLA's towns, it needs the maps that `make install` brings.

    It has the fields of `GNSS`, which do not change its reading.
    """

    @property
    def space(self) -> Space:
        return Space("vector", (), "object")

    def read(self, instant: Instant) -> str:
        return opendrive_text(instant.town)
