"""The car's own speed."""

from coach_ext.core.driving_spaces import MEASUREMENT_SPACE
from coach_ext.core.spaces import Space
from coach_ext.driving.sensors.state import Instant, StateSensor


class Speedometer(StateSensor):
    """The car's forward speed in m/s, as one number. Every driver has one, under the name "measurements"."""

    @property
    def space(self) -> Space:
        return MEASUREMENT_SPACE

    def read(self, instant: Instant) -> list[float]:
        return [instant.world.ego["speed"]]
