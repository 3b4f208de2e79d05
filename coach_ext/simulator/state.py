"""The records that make up one world, beyond what a backend reports."""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import helper

#: What the simulator keeps per world. `steer`, `throttle` and `brake` are the controls that act in the next step.
STATUS = np.dtype(
    [
        ("step", "i8"),
        ("random", "u8"),
        ("weather", "i8"),
        ("cars", "i8"),  # others[:cars] are cars,
        ("actors", "i8"),  # others[cars:actors] are walkers, and the rest are the scenarios' actors.
        ("steer", "f8"),
        ("throttle", "f8"),
        ("brake", "f8"),
        ("touching", "?"),
        ("step_s", "f8"),
        ("level", "i8"),  # The player's, as `relations.levels` has it.
        ("clears_jams", "?"),  # Whether a stuck car is taken away even near the player, as in CARLA 0.9.
    ],
    align=True,
)
#: How a car or a walker is drawn: as in the old benchmarks, or as one of the further models. A kiosk is scenery.
USUAL, VARIED, TWO_WHEELER, KIOSK = range(4)
#: Added to the x of what nobody is to see or meet: an actor that is not in use, or a car on the other level.
AWAY_M = 1e5
#: The intentions of another car or a walker.
AGENT_STATE = np.dtype(
    [
        ("look", "i8"),
        ("model", "i8"),
        ("pace", "f8"),  # The speed it likes.
        ("waited_s", "f8"),
        ("lane", "i8"),  # Cars only, down to `stage`.
        ("next_lane", "i8"),
        ("along", "f8"),
        ("aside", "f8"),  # In a change of lane, how far it still is to the right of its new one.
        ("is_away", "?"),
        ("stage", "i8"),
        ("target", "i8"),  # Walkers only, from here on: an index into the pavement's points.
        ("origin", "i8"),  # Where the crossing began, or -1 on the pavement.
        ("forwards", "?"),
        ("offset", "f8"),
        ("crossing_factor", "f8"),
    ],
    align=True,
)


class Worlds(NamedTuple):
    """The state of all slots. `others` and `agents` are (slots, capacity), of which `counts[slot]` are in use."""

    players: np.ndarray
    statuses: np.ndarray
    counts: np.ndarray
    others: np.ndarray
    agents: np.ndarray
    lights: np.ndarray
    held_lights: np.ndarray
    light_offsets_s: np.ndarray


@helper
def draw(status: np.void) -> float:
    """The world's next random number in [0, 1), from a 64-bit linear congruential generator with Knuth's constants."""
    status["random"] = status["random"] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (status["random"] >> np.uint64(11)) / 2.0**53
