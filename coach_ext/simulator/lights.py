"""Traffic lights. As in CARLA's towns, a junction gives green to one street at a time."""

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.world import GREEN, RED, YELLOW

# Short enough that a driver who obeys the lights can still meet the time limit of CoRL2017's shortest routes.
_GREEN_S, _YELLOW_S, _CLEARING_S = 5.0, 2.5, 0.5
TURN_S = _GREEN_S + _YELLOW_S + _CLEARING_S


@helper
def update_lights(roads: Roads, offsets_s: np.ndarray, time_s: float, held: np.ndarray, states: np.ndarray) -> None:
    """`held` is the state in which a scenario holds each light, or -1."""
    for index in range(len(roads.lights)):
        light = roads.lights[index]
        cycle_s = TURN_S * max(roads.junctions[light["junction"]]["light_count"], 2)
        phase_s = (time_s + offsets_s[light["junction"]] - light["turn"] * TURN_S) % cycle_s
        states[index] = GREEN if phase_s < _GREEN_S else YELLOW if phase_s < _GREEN_S + _YELLOW_S else RED
        if held[index] >= 0:
            states[index] = held[index]
