"""The cars that a protocol can prescribe: their sizes, how they answer their controls, and how to drive them."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

CarName = Literal["mustang", "mkz"]
#: Beside the observations of a town: for each row, the CarName of the car that is driven.
CAR = "ego_car"


class CarModel(NamedTuple):
    """How a car answers its controls. `driving/car.py` moves a car by it, and `tools/` has the fits."""

    #: (throttles, speeds): the acceleration on level ground without the brake, in m/s². It is linear in between.
    accelerations: np.ndarray
    throttles: np.ndarray
    speeds_mps: np.ndarray
    #: What the full brake takes off that, in m/s².
    brake_deceleration: float
    #: One over the radius of a slow turn at a steering of 1.
    full_lock_curvature_per_m: float
    #: In a slow turn the car's centre slips inwards, at an angle of this length times the curvature.
    centre_to_pivot_m: float
    #: The tyres give way outwards with the square of the speed. At this one, that just cancels the slip.
    slipless_speed_mps: float = math.inf
    #: The speed at which the same steering turns the car half as tightly.
    half_lock_speed_mps: float = math.inf
    #: The time constants with which the engine follows the throttle, and the wheels the steering.
    engine_lag_s: float = 0.0
    steering_lag_s: float = 0.0
    #: The car begins in neutral, and finds its gear after the throttle has been open for this long.
    engaging_s: float = 0.0
    #: Whether controls act only in the step after the one for which they were given, as they do in CARLA 0.8.
    answers_late: bool = False


class Tuning(NamedTuple):
    """The constants with which the experts and `PathFollower` work a car's controls. That class explains them."""

    look_ahead_m: float
    look_ahead_s: float
    full_lock_curvature_per_m: float
    idle_throttle: float
    throttle_per_mps: float
    throttle_gain: float
    brake_gain: float
    coasting_mps: float
    most_throttle: float


@dataclass(frozen=True, eq=False)
class Car:
    #: What it is called in a sentence.
    title: str
    #: Its id on a CARLA 0.9 server.
    blueprint: str
    half_length_m: float
    half_width_m: float
    height_m: float
    model: CarModel
    tuning: Tuning
    #: In this car, the experts follow another that is slower than this as if it could stop at once.
    slowest_leader_mps: float
    #: How far below the speed limit they cruise in it, and how fast they take a turn, so as to match its traffic.
    below_limit_mps: float
    turn_speed_mps: float


def mustang_model(
    pull: float = 6.96,
    exponent: float = 0.79,
    drag: float = 0.266,
    engine_drag: float = 0.521,
    rolling: float = 1.63,
    brake: float = 4.54,
    full_lock_curvature_per_m: float = 0.329,
    centre_to_pivot_m: float = 0.926,
) -> CarModel:
    """Return CARLA 0.8's default car. Its log is too short to fill a table, so that is made from a formula.

    The throttle is raised to `exponent`. Both drags are in 1/s, and that of the engine fades as the throttle opens.
    """
    throttles = np.linspace(0, 1, 21) ** 2  # They lie densest where the power curves most.
    speeds_mps = np.array([0.0, 30.0])
    throttle = throttles[:, None]
    accelerations = pull * throttle**exponent - (drag + engine_drag * (1 - throttle)) * speeds_mps - rolling
    return CarModel(
        accelerations, throttles, speeds_mps, brake, full_lock_curvature_per_m, centre_to_pivot_m, answers_late=True
    )


#: From `tools/fit_mkz.py`. The bumps are the gearbox's, and the engine alone brakes hard in the low gears.
_MKZ_MODEL = CarModel(
    accelerations=np.array(
        [
            [-0.3, -0.81, -2.77, -5.2, -4.94, -3.78, -2.7, -2.77, -2.76, -2.72],
            [1.17, 0.44, -0.31, -0.57, -0.77, -1.49, -0.46, -0.18, -0.01, 0.11],
            [1.36, 1.1, 1.16, 0.29, 0.39, -0.09, 0.12, 0.35, 0.5, 0.61],
            [1.67, 2.04, 2.2, 1.58, 2.02, 1.39, 0.66, 0.73, 0.83, 0.89],
            [2.09, 2.9, 3.72, 3.41, 3.2, 2.2, 1.54, 0.97, 0.99, 1.02],
            [3.72, 3.76, 3.81, 4.28, 4.82, 3.4, 2.44, 1.32, 1.25, 1.1],
            [5.55, 5.62, 5.7, 5.72, 5.43, 4.16, 2.95, 1.82, 1.47, 1.15],
            [7.45, 7.5, 7.47, 7.08, 6.06, 4.86, 3.59, 2.46, 1.52, 1.2],
        ]
    ),
    throttles=np.array([0.0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]),
    speeds_mps=np.array([0.0, 1.0, 2.5, 5.0, 8.0, 12.0, 17.0, 22.0, 28.0, 34.0]),
    brake_deceleration=4.589,
    full_lock_curvature_per_m=0.351,
    centre_to_pivot_m=1.217,
    slipless_speed_mps=13.989,
    half_lock_speed_mps=36.178,
    engine_lag_s=0.289,
    steering_lag_s=0.095,
    engaging_s=0.247,
)

CARS: dict[str, Car] = {
    "mustang": Car(
        title="CARLA 0.8's Mustang",
        blueprint="vehicle.ford.mustang",
        half_length_m=2.35,
        half_width_m=0.95,
        height_m=1.3,
        model=mustang_model(),
        slowest_leader_mps=8.5,
        below_limit_mps=3 / 3.6,
        turn_speed_mps=4.5,
        tuning=Tuning(
            look_ahead_m=3.0,
            look_ahead_s=0.3,
            full_lock_curvature_per_m=0.329,
            idle_throttle=0.2,
            throttle_per_mps=0.058,
            throttle_gain=0.3,
            brake_gain=0.4,
            coasting_mps=1.25,
            most_throttle=0.85,
        ),
    ),
    "mkz": Car(
        title="the Leaderboard's Lincoln MKZ",
        blueprint="vehicle.lincoln.mkz_2020",
        half_length_m=2.446,
        half_width_m=0.918,
        height_m=1.49,
        model=_MKZ_MODEL,
        slowest_leader_mps=0.0,
        below_limit_mps=0.4,
        turn_speed_mps=6.0,
        tuning=Tuning(
            look_ahead_m=2.0,
            look_ahead_s=0.55,
            full_lock_curvature_per_m=0.36,
            idle_throttle=0.4,
            throttle_per_mps=0.008,
            throttle_gain=0.2,
            brake_gain=0.5,
            coasting_mps=1.5,
            most_throttle=0.8,
        ),
    ),
}


def other_car_note(driver: str, learnt: CarName | None, driven: CarName) -> str | None:
    """Return a sentence on a driver that has learnt the controls of another car than it drives, or None."""
    if learnt in (None, driven):
        return None
    return (
        f"{driver} has learnt the steering and the pedals of {CARS[str(learnt)].title}, and drives "
        f"{CARS[driven].title}, which answers them differently. Its score shows that too. Record its data under this "
        "protocol, or give it a path head."
    )
