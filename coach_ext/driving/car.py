"""A kinematic bicycle model of CARLA 0.8's default car. `tools/fit_car.py` fits it to a real log."""

import math
from typing import NamedTuple

from coach_ext.driving.compiled import helper
from coach_ext.driving.world import STEP_SECONDS

#: The one crash in the real log added 12,800 kg m/s to the collision total, at 7 m/s.
MASS_KG = 1800.0


class CarModel(NamedTuple):
    """How a car answers its controls. Accelerations are in m/s². A drag is in 1/s, and is multiplied by the speed."""

    #: What full throttle gives.
    throttle_acceleration: float = 6.96
    #: The throttle is raised to this power, so half of it gives more than half of the acceleration.
    throttle_exponent: float = 0.79
    drag: float = 0.266
    #: The engine's braking. It is added to `drag`, and fades as the throttle opens.
    closed_throttle_drag: float = 0.521
    rolling_deceleration: float = 1.63
    #: What the full brake gives.
    brake_deceleration: float = 4.54
    full_lock_curvature_per_m: float = 0.329
    #: In a turn the car's centre slips sideways, at an angle of this length times the curvature.
    centre_to_pivot_m: float = 0.926


#: The ego vehicles that a protocol can prescribe.
CARS = {"mustang": CarModel()}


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
    """Return a car's x, y, yaw and speed one step later. The speed is in m/s, and there is no reverse.

    CARLA's controls act a step late, so pass those of the step before.
    """
    acceleration = (
        model.throttle_acceleration * throttle**model.throttle_exponent
        - (model.drag + model.closed_throttle_drag * (1 - throttle)) * speed
        - model.rolling_deceleration
        - model.brake_deceleration * brake
    )
    new_speed = max(speed + acceleration * step_s, 0.0)
    distance_m = (speed + new_speed) / 2 * step_s
    curvature_per_m = model.full_lock_curvature_per_m * steer
    # The centre moves along the heading that the car has half-way through the step, turned further by its slip.
    course = yaw + curvature_per_m * (distance_m / 2 + model.centre_to_pivot_m)
    new_x = x + distance_m * math.cos(course)
    new_y = y + distance_m * math.sin(course)
    new_yaw = yaw + curvature_per_m * distance_m
    return new_x, new_y, new_yaw, new_speed
