"""How fast the cars of scenarios and of the bubble may go behind whatever is in their way."""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import distance_to_box
from coach_ext.driving.world import DEBRIS, OBJECT, TRAFFIC
from coach_ext.simulator.state import WAY_POINTS, OneWorld

#: In m/s²: what they count on in closing up, and the most that they can do.
_BRAKING = 4.0
HARDEST_BRAKING = 8.0
#: A car that may go only slower than this stands.
_SLOWEST_MPS = 0.3


@helper
def way_spacing_m(car: np.void, gap_m: float) -> float:
    """Return how far apart the points of a car's way must be, to reach as far as it has to look."""
    reach_m = car["half_length"] + gap_m + 3 + car["speed"] ** 2 / (2 * _BRAKING)
    return reach_m / WAY_POINTS


@helper
def speed_behind_others(world: OneWorld, row: int, spacing_m: float, gap_m: float) -> float:
    """Return the speed from which a car still keeps `gap_m` to the vehicles and walkers on `world.way`.

    That holds the poses that lie ahead of the car, `spacing_m` apart. As in CARLA, props are not heeded.
    """
    car = world.actors[row]
    speed = math.inf
    for other_row in range(len(world.actors)):
        other = world.actors[other_row]
        size_m = other["half_length"] + other["half_width"] + car["half_width"]
        reach_m = WAY_POINTS * spacing_m + size_m
        is_far = abs(other["x"] - car["x"]) > reach_m or abs(other["y"] - car["y"]) > reach_m
        if is_far or other_row == row or other["kind"] == OBJECT or other["kind"] == DEBRIS:
            continue
        for index in range(WAY_POINTS):
            x, y, yaw = world.way[index, 0], world.way[index, 1], world.way[index, 2]
            if abs(other["x"] - x) > size_m or abs(other["y"] - y) > size_m:
                continue
            if distance_to_box(x, y, other) < car["half_width"]:
                alignment = math.cos(other["yaw"] - yaw)
                # The right of way keeps the traffic's cars apart where they cross.
                if alignment < 0.3 and other["mover"] == TRAFFIC and car["mover"] == TRAFFIC:
                    break
                room_m = (index + 0.5) * spacing_m + car["half_width"] - car["half_length"] - gap_m
                their_speed = max(other["speed"] * alignment, 0.0)
                allowed = math.sqrt(max(their_speed**2 + 2 * _BRAKING * room_m, 0.0))
                speed = min(speed, allowed if room_m > -gap_m / 2 else min(allowed, their_speed / 2))
                break
    return speed if speed > _SLOWEST_MPS else 0.0
