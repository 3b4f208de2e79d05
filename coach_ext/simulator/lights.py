"""Traffic lights. As in CARLA's towns, a junction gives green to one phase at a time, which is mostly one street."""

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.world import GREEN, RED, YELLOW


@helper
def update_lights(roads: Roads, status: np.void, offsets_s: np.ndarray, held: np.ndarray, states: np.ndarray) -> None:
    """Fill in each light's present state. `offsets_s` is by junction, and a `held` state other than -1 prevails."""
    time_s = status["step"] * status["step_s"]
    green_s, yellow_s, red_s = status["light_timing"]
    turn_s = green_s + yellow_s + red_s
    for index in range(len(roads.lights)):
        light = roads.lights[index]
        cycle_s = turn_s * max(roads.junctions[light["junction"]]["phase_count"], 2)
        into_turn_s = (time_s + offsets_s[light["junction"]] - light["phase"] * turn_s) % cycle_s
        if held[index] >= 0:
            states[index] = held[index]
        elif into_turn_s < green_s:
            states[index] = GREEN
        elif into_turn_s < green_s + yellow_s:
            states[index] = YELLOW
        else:
            states[index] = RED
