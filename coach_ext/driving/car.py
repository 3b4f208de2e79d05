"""A kinematic bicycle model of CARLA 0.8's default car. `tools/fit_car.py` fits it to a real log."""

import math
from typing import NamedTuple

from coach_ext.driving.compiled import helper
from coach_ext.driving.world import STEP_SECONDS

#: The one crash in the real log added 12,800 to the collision total, at 7 m/s.
MASS_KG = 1800.0


class CarModel(NamedTuple):
    """Accelerations are in m/s², drags in 1/s."""

    throttle_acceleration: float = 6.96
    throttle_exponent: float = 0.79
    drag: float = 0.266
    closed_throttle_drag: float = 0.521
    rolling_deceleration: float = 1.63
    brake_deceleration: float = 4.54
    full_lock_curvature_per_m: float = 0.329
    #: The car's centre slips sideways in a turn, by this length times the curvature.
    centre_to_pivot_m: float = 0.926


@helper
def move(
    model: CarModel,
    x: float,
    y: float,
    yaw: float,
    speed: float,
    steer: float,
    throttle: float,
    brake: float,
    step_s: float = STEP_SECONDS,
) -> tuple[float, float, float, float]:
    """x, y, yaw and speed one step later. There is no reverse. Pass the last controls: CARLA's act a step late."""
    acceleration = (
        model.throttle_acceleration * throttle**model.throttle_exponent
        - (model.drag + model.closed_throttle_drag * (1 - throttle)) * speed
        - model.rolling_deceleration
        - model.brake_deceleration * brake
    )
    new_speed = max(speed + acceleration * step_s, 0.0)
    distance = (speed + new_speed) / 2 * step_s
    curvature = model.full_lock_curvature_per_m * steer
    course = yaw + curvature * (distance / 2 + model.centre_to_pivot_m)
    return x + distance * math.cos(course), y + distance * math.sin(course), yaw + curvature * distance, new_speed


#: The ego vehicles that a protocol can prescribe.
CARS = {"mustang": CarModel()}
