"""The scripted actors and the lights of one world, as scenarios handle them."""

import math
from collections.abc import Mapping

import numpy as np

from coach_ext.driving.bodies import Body
from coach_ext.driving.line import Line
from coach_ext.driving.scenarios.actor import ActorState, Motion
from coach_ext.driving.world import ACTOR, DEBRIS, SCRIPT, Pose
from coach_ext.simulator.looks import look_of
from coach_ext.simulator.state import INTENT
from coach_ext.simulator.table import ActorTable

#: The variant of an actor's look is drawn from so many.
VARIANTS = 2**12


def new_actor(body: Body, pose: Pose, mover: int, variant: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an ACTOR and an INTENT, each as an array of one, for a body that stands. `variant` varies its look."""
    kind = DEBRIS if body.is_flat else body.kind
    actors = np.array([(*pose, body.half_length_m, body.half_width_m, 0.0, kind, mover, 0, 0.0)], ACTOR)
    intents = np.zeros(1, INTENT)
    intent = intents[0]
    intent["model"], intent["look"], intent["label"] = look_of(body, variant)
    intent["height_m"] = 2 * body.half_height_m
    intent["mass_kg"] = body.mass_kg
    return actors, intents


class TableCast:
    """Implements `Cast` for one slot of a table."""

    def __init__(self, table: ActorTable, slot: int, random: np.random.Generator) -> None:
        self._table = table
        self._slot = slot
        self._random = random
        #: The first row that each line has among the slot's.
        self._first_rows: dict[Line, int] = {}

    def _records(self, actor: int) -> tuple[np.void, np.void]:
        row = self._table.row_of(self._slot, actor)
        worlds = self._table.worlds
        return worlds.actors[self._slot, row], worlds.intents[self._slot, row]

    def add(self, body: Body, pose: Pose, is_loose: bool) -> int:
        actors, intents = new_actor(body, pose, SCRIPT, int(self._random.integers(VARIANTS)))
        actors["z"] = self._table.world(self._slot).ego["z"]  # It holds only where it is far from any road.
        if not is_loose:
            intents["mass_kg"] = 0.0
        return self._table.add(self._slot, actors, intents)[0]

    def remove(self, actor: int) -> None:
        self._table.remove(self._slot, actor)

    def state_of(self, actor: int) -> ActorState:
        body, intent = self._records(actor)
        x, y, yaw, _, _, speed_mps, *_ = body.item()
        return ActorState(Pose(x, y, yaw), speed_mps, float(intent["along"]), bool(intent["has_crashed"]))

    def put(self, actor: int, pose: Pose, speed_mps: float) -> None:
        _, intent = self._records(actor)
        intent["line_count"] = 0
        intent["put"] = (*pose, speed_mps)
        intent["is_put"] = True

    def put_on(self, actor: int, line: Line, along_m: float, speed_mps: float) -> None:
        if line not in self._first_rows:
            self._first_rows[line] = self._table.add_line(self._slot, line.points)
        body, intent = self._records(actor)
        intent["line_first"] = self._first_rows[line]
        intent["line_count"] = len(line.points)
        intent["along"] = along_m
        intent["shove"] = 0.0
        body["speed"] = speed_mps

    def set_motion(self, actor: int, motion: Motion) -> None:
        _, intent = self._records(actor)
        intent["pace"] = motion.speed_mps
        intent["acceleration"] = motion.acceleration_mps2
        intent["gap_m"] = math.nan if motion.gap_m is None else motion.gap_m

    def hold_lights(self, states: Mapping[int, int]) -> None:
        held = self._table.worlds.held_lights[self._slot]
        held[:] = -1
        held[list(states)] = list(states.values())
