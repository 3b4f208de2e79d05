"""Domain randomisation of the traffic and the car. `rendering/appearance.py` has that of the pictures."""

import numpy as np

from coach_ext.core.cars import CarModel
from coach_ext.driving.world import VEHICLE
from coach_ext.simulator.state import PLAIN, TWO_WHEELER, VARIED

#: The light, the ground and the camera are drawn anew after so many steps, since that costs next to nothing.
APPEARANCE_STEPS = 20
_VARIED_SHARE = 0.8
_TWO_WHEELER_SHARE = 0.3
_ENGINE_SHARE_OF_DRAG = 0.5


def vary_traffic(actors: np.ndarray, intents: np.ndarray, random: np.random.Generator) -> None:
    """Make some vehicles motorcycles and bicycles, and give most other actors one of the further models, in place."""
    intents["model"] = np.where(random.random(len(actors)) < _VARIED_SHARE, VARIED, PLAIN)
    is_rider = (actors["kind"] == VEHICLE) & (random.random(len(actors)) < _TWO_WHEELER_SHARE)
    intents["model"][is_rider] = TWO_WHEELER
    half_sizes_m = random.uniform([0.8, 0.34], [1.1, 0.46], (is_rider.sum(), 2))
    actors["half_length"][is_rider] = half_sizes_m[:, 0]
    actors["half_width"][is_rider] = half_sizes_m[:, 1]


def random_car(usual: CarModel, random: np.random.Generator) -> CarModel:
    """Return a car that pulls, coasts, brakes and steers otherwise than the usual one, as CARLA's cars all differ."""
    pull, drag, brake, lock = random.uniform([0.8, 0.6, 0.9, 0.85], [1.3, 1.2, 1.8, 1.2]).tolist()
    coasting = usual.accelerations[0]
    gain = usual.accelerations - coasting
    # The engine's drag fades as the throttle opens.
    further_drag = (drag - 1) * _ENGINE_SHARE_OF_DRAG * coasting * (1 - usual.throttles[:, None])
    return usual._replace(
        accelerations=usual.accelerations + (pull - 1) * gain[:, :1] + further_drag,
        brake_deceleration=brake * usual.brake_deceleration,
        full_lock_curvature_per_m=lock * usual.full_lock_curvature_per_m,
    )
