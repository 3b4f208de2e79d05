"""The car's accelerations, its rates of turn and its compass, in the CARLA Leaderboard's order."""

import math

from coach_ext.core.spaces import Space
from coach_ext.driving.sensors.state import Instant, StateSensor

_GRAVITY = 9.81
_NAMES = (
    "acceleration_ahead",
    "acceleration_right",
    "acceleration_up",
    "roll_rate",
    "pitch_rate",
    "yaw_rate",
    "compass",
)
_UNITS = ("m/s²", "m/s²", "m/s²", "rad/s", "rad/s", "rad/s", "rad")


class IMU(StateSensor):
    """Seven numbers: the acceleration ahead, to the right and up, three rates of turn, and the compass.

    Accelerations are in m/s² and include gravity. The rates are in rad/s, and the compass in radians from north.

    Args:
        forward_m: How far it is ahead of the car's centre. The readings are those at the centre.
        right_m: How far it is to the right of the car's centre.
        up_m: Its height above the road.
        yaw_deg: How far it is turned to the right, in degrees. Its axes and its compass turn with it.
    """

    @property
    def space(self) -> Space:
        return Space("vector", (7,), "float64", names=_NAMES, units=_UNITS)

    def read(self, instant: Instant) -> list[float]:
        yaw = float(instant.world.ego["yaw"])
        speed = float(instant.world.ego["speed"])
        yaw_rate = math.remainder(yaw - instant.previous_yaw, math.tau) / instant.step_s
        car_ahead = (speed - instant.previous_speed) / instant.step_s
        car_right = speed * yaw_rate
        turn = math.radians(self.yaw_deg)
        ahead = car_ahead * math.cos(turn) + car_right * math.sin(turn)
        right = car_right * math.cos(turn) - car_ahead * math.sin(turn)
        compass = (yaw + turn + math.pi / 2) % math.tau  # A heading of 0 is east.
        return [ahead, right, _GRAVITY, 0.0, 0.0, yaw_rate, compass]
