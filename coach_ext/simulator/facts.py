"""What can be known of the simulator without loading its kernels."""

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.backend import Capabilities
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Identity
from coach_ext.simulator.sensors.registry import READERS

#: The version rises whenever the same scene and controls would give another episode or other pictures.
IDENTITY = Identity("builtin", "6", "built-in simulator, not CARLA")
CAPABILITIES = Capabilities(
    towns=None, sensors=READERS, has_servers=False, crops_views=True, stages_scenarios=True, varies_scenes=True
)
#: The traffic's work grows with the square of its size. Scenarios may add any number of actors to these.
MOST_TRAFFIC = 1000
#: Cars in a queue are this far apart, from centre to centre.
QUEUE_SPACING_M = 6.8
#: The ego vehicle's start keeps at most this many spawn points free.
_SPAWN_POINTS_NEAR_START = 12


def spawn_points_of(town: Town) -> np.ndarray:
    """Return where the traffic's cars can start, as (n, 2) of a lane and a distance along it."""
    streets = np.flatnonzero(town.lanes["junction"] < 0)
    points = [
        (lane, along_m) for lane in streets for along_m in np.arange(town.lanes["stop"][lane], 2, -QUEUE_SPACING_M - 1)
    ]
    return np.array(points).reshape(-1, 2)


def room_for_cars(town: Town) -> int:
    return max(len(spawn_points_of(town)) - _SPAWN_POINTS_NEAR_START, 0)


def check_traffic(town: Town, cars: int, walker_count: int) -> None:
    """Raise InputError unless every scene with this much traffic can begin."""
    if cars + walker_count > MOST_TRAFFIC or (cars and cars > room_for_cars(town)):
        room = room_for_cars(town)
        raise InputError(
            f"{cars} cars and {walker_count} walkers are too many: {town.name} has room for {room or 'no'} cars, "
            f"and the simulator for {MOST_TRAFFIC} of both kinds together. Ask for fewer."
        )
