"""What can be known of the simulator without loading its kernels."""

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Identity

#: The version rises whenever the same scene and controls would give another episode or other pictures.
IDENTITY = Identity("builtin", "2", "built-in simulator, not CARLA")
MOST_OTHERS = 1000
#: No baked town has more lights or junctions.
MOST_BAKED_LIGHTS = 64
#: Centre to centre, in a queue.
QUEUE_SPACING_M = 6.8


def bays_of(town: Town) -> np.ndarray:
    """Where other cars can start, as (lane, distance along it)."""
    streets = np.flatnonzero(town.lanes["junction"] < 0)
    bays = [
        (lane, along_m) for lane in streets for along_m in np.arange(town.lanes["stop"][lane], 2, -QUEUE_SPACING_M - 1)
    ]
    return np.array(bays).reshape(-1, 2)


def room_for_cars(town: Town) -> int:
    return max(len(bays_of(town)) - 12, 0)


def check_traffic(town: Town, cars: int, walker_count: int) -> None:
    """Raise InputError unless every scene with this much traffic can begin."""
    room = room_for_cars(town) if cars else 0
    if cars > room or cars + walker_count > MOST_OTHERS:
        raise InputError(
            f"{cars} cars and {walker_count} walkers are too many: {town.name} has room for {room or 'no'} cars, "
            f"and the simulator for {MOST_OTHERS} of both kinds together. Ask for fewer."
        )
