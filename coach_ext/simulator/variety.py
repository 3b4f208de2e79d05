"""How an episode of the wide variety differs in its traffic and its car. `camera/appearance.py` varies the picture."""

import numpy as np

from coach_ext.driving.car import CarModel
from coach_ext.simulator.state import TWO_WHEELER, VARIED

#: The light, the ground and the camera are drawn anew after so many steps, since that costs next to nothing.
APPEARANCE_STEPS = 20
_VARIED_SHARE, _TWO_WHEELER_SHARE = 0.8, 0.3


def vary_traffic(others: np.ndarray, agents: np.ndarray, random: np.random.Generator) -> None:
    """In place. Some vehicles become motorcycles and bicycles, and most others get one of the further models."""
    agents["model"] = VARIED * (random.random(len(others)) < _VARIED_SHARE)
    riders = ~others["is_walker"] & (random.random(len(others)) < _TWO_WHEELER_SHARE)
    agents["model"][riders] = TWO_WHEELER
    others["half_length"][riders], others["half_width"][riders] = random.uniform(
        [0.8, 0.34], [1.1, 0.46], (riders.sum(), 2)
    ).T


def random_car(random: np.random.Generator) -> CarModel:
    """CARLA 0.9's cars pull, coast, brake and steer differently from 0.8's, and from each other."""
    usual = CarModel()
    pull, drag, brake, lock = random.uniform([0.8, 0.6, 0.9, 0.85], [1.3, 1.2, 1.8, 1.2]).tolist()
    return usual._replace(
        throttle_acceleration=pull * usual.throttle_acceleration,
        closed_throttle_drag=drag * usual.closed_throttle_drag,
        brake_deceleration=brake * usual.brake_deceleration,
        full_lock_curvature_per_m=lock * usual.full_lock_curvature_per_m,
    )
