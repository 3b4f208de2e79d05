"""Moves a car as a kinematic bicycle, whose engine and wheels follow their controls with a lag."""

import math

import numpy as np

from coach_ext.core.cars import CarModel
from coach_ext.driving.compiled import helper

#: The one crash in the real log added 12,800 kg m/s to the collision total, at 7 m/s.
MASS_KG = 1800.0
#: No log has a car in reverse. It is taken to pull as it does forwards, but to have only one gear, which ends here.
_TOP_REVERSE_MPS = 8.0

#: The fields of `Controls`, and then what a car keeps of the earlier ones.
DRIVETRAIN_FIELDS = [
    ("steer", "f8"),
    ("throttle", "f8"),
    ("brake", "f8"),
    ("hand_brake", "f8"),
    ("reverse", "f8"),
    ("wheels", "f8"),  # The steering that the wheels have reached.
    ("engine", "f8"),  # The throttle that the engine has reached.
    ("throttle_s", "f8"),  # For how long the throttle has been open, in all.
]


@helper
def _locate(knots: np.ndarray, value: float) -> tuple[int, float]:
    """Return the interval between rising knots that a value is in, and its share of that. The last has no end."""
    index = 0
    while index < len(knots) - 2 and value > knots[index + 1]:
        index += 1
    return index, (value - knots[index]) / (knots[index + 1] - knots[index])


@helper
def _acceleration(model: CarModel, throttle: float, speed: float) -> float:
    row, row_share = _locate(model.throttles, throttle)
    column, column_share = _locate(model.speeds_mps, speed)
    table = model.accelerations
    lower = table[row, column] * (1 - column_share) + table[row, column + 1] * column_share
    upper = table[row + 1, column] * (1 - column_share) + table[row + 1, column + 1] * column_share
    return lower + (upper - lower) * row_share


@helper
def _followed(value: float, wanted: float, lag_s: float, step_s: float) -> float:
    """Return a value one step later, as it follows another with a lag."""
    if lag_s <= 0:
        return wanted
    return wanted + (value - wanted) * math.exp(-step_s / lag_s)


@helper
def follow_controls(model: CarModel, drivetrain: np.void, step_s: float) -> None:
    """Let the wheels and the engine of a record with DRIVETRAIN_FIELDS follow its controls for a step."""
    if drivetrain["throttle"] > 0:
        drivetrain["throttle_s"] += step_s
    share_in_gear = min(max((drivetrain["throttle_s"] - model.engaging_s) / step_s, 0.0), 1.0)
    throttle = drivetrain["throttle"] * share_in_gear
    drivetrain["engine"] = _followed(drivetrain["engine"], throttle, model.engine_lag_s, step_s)
    drivetrain["wheels"] = _followed(drivetrain["wheels"], drivetrain["steer"], model.steering_lag_s, step_s)


@helper
def _next_speed(model: CarModel, drivetrain: np.void, speed: float, step_s: float) -> float:
    """Return the speed a step later. Drag and brakes bring a car to a stand, and never push it the other way."""
    gear = -1.0 if drivetrain["reverse"] else 1.0
    throttle = drivetrain["engine"]
    if speed < -_TOP_REVERSE_MPS:
        throttle = 0.0
    brake = 1.0 if drivetrain["hand_brake"] else drivetrain["brake"]
    rolls_against_gear = speed * gear < 0
    if rolls_against_gear:  # The engine then works as a brake.
        brake = min(brake + throttle, 1.0)
        throttle = 0.0
    if drivetrain["hand_brake"]:
        throttle = 0.0
    acceleration = _acceleration(model, throttle, abs(speed)) - model.brake_deceleration * brake
    direction = -gear if rolls_against_gear else gear
    return direction * max(abs(speed) + acceleration * step_s, 0.0)


@helper
def pivot_m(model: CarModel, speed: float) -> float:
    """Return how far behind the car's centre that point lies which does not slip sideways in a turn."""
    return model.centre_to_pivot_m * (1 - (speed / model.slipless_speed_mps) ** 2)


@helper
def move(
    model: CarModel, drivetrain: np.void, x: float, y: float, yaw: float, speed: float, step_s: float
) -> tuple[float, float, float, float]:
    """Return a car's x, y, yaw and speed one step later. The speed is in m/s, and below 0 in reverse.

    `drivetrain` has DRIVETRAIN_FIELDS, and is changed. If the model `answers_late`, it is to hold the controls of the
    step before.
    """
    follow_controls(model, drivetrain, step_s)
    new_speed = _next_speed(model, drivetrain, speed, step_s)
    distance_m = (speed + new_speed) / 2 * step_s
    understeer = 1 + (speed / model.half_lock_speed_mps) ** 2
    curvature_per_m = model.full_lock_curvature_per_m * drivetrain["wheels"] / understeer
    # The centre moves along the heading that the car has half-way through the step, turned further by its slip.
    course = yaw + curvature_per_m * (distance_m / 2 + pivot_m(model, speed))
    new_x = x + distance_m * math.cos(course)
    new_y = y + distance_m * math.sin(course)
    new_yaw = yaw + curvature_per_m * distance_m
    return new_x, new_y, new_yaw, new_speed
