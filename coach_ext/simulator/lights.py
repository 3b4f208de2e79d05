"""Traffic lights. As in CARLA's towns, a junction gives green to one street at a time."""

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.world import GREEN, RED, YELLOW

# These are short enough that a driver who obeys the lights still meets the time limit of CoRL2017's shortest routes.
_GREEN_S = 5.0
_YELLOW_S = 2.5
_CLEARING_S = 0.5
#: How long one street's turn lasts.
TURN_S = _GREEN_S + _YELLOW_S + _CLEARING_S


@helper
def update_lights(roads: Roads, offsets_s: np.ndarray, time_s: float, held: np.ndarray, states: np.ndarray) -> None:
    """Fill in each light's state at a time. `offsets_s` is by junction, and a `held` state other than -1 prevails."""
    for index in range(len(roads.lights)):
        light = roads.lights[index]
        cycle_s = TURN_S * max(roads.junctions[light["junction"]]["light_count"], 2)
        phase_s = (time_s + offsets_s[light["junction"]] - light["turn"] * TURN_S) % cycle_s
        if held[index] >= 0:
            states[index] = held[index]
        elif phase_s < _GREEN_S:
            states[index] = GREEN
        elif phase_s < _GREEN_S + _YELLOW_S:
            states[index] = YELLOW
        else:
            states[index] = RED
