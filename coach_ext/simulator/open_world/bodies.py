"""The table of an open world's bodies."""

from collections.abc import Mapping, Sequence

import numpy as np

from coach_ext.core.cars import CARS
from coach_ext.driving.car import DRIVETRAIN_FIELDS
from coach_ext.driving.world import BOX_FIELDS, Controls

#: The cars as which a vehicle can move. The first is the usual one.
DRIVEN_AS = (CARS["mkz"], CARS["mustang"])
#: An upright box that may move. Its first fields are an ACTOR's, and its z is that of its underside.
BODY = np.dtype(
    [
        *BOX_FIELDS,
        ("speed", "f8"),
        ("kind", "i8"),
        ("id", "i8"),
        ("z", "f8"),
        ("half_height", "f8"),
        ("pitch", "f8"),
        ("roll", "f8"),
        # What it has done in the last step, along the world's axes:
        ("velocity", "f8", 3),
        ("acceleration", "f8", 3),
        ("yaw_rate", "f8"),
        # How it meets others:
        ("owner", "i8"),  # The id of the body that it is a part of, or else its own.
        ("mass_kg", "f8"),
        ("has_physics", "?"),  # Without that, it moves only when it is placed, and nothing pushes it.
        ("has_gravity", "?"),
        ("is_solid", "?"),
        ("has_moved", "?"),  # Whether it has yet to be put on the road's surface.
        # For a vehicle:
        *DRIVETRAIN_FIELDS,
        ("driven_as", "i8"),  # An index into DRIVEN_AS.
        ("controls", "f8", len(Controls._fields)),  # Those that were given last.
        ("held_speed", "f8"),  # It is NaN unless the speed is kept constant.
        ("speed_limit_kmh", "f8"),  # That of the last sign that it has passed.
        ("light", "i8"),  # The index of the light in whose trigger it is, or -1.
        # For a walker:
        ("course", "f8", 2),  # The velocity that it is told to have.
        ("is_invincible", "?"),
        ("dead_s", "f8"),  # For how long it has been dead, or 0.
        # How it is drawn, as in an INTENT:
        ("model", "i8"),
        ("look", "i8"),
        ("label", "i8"),
    ],
    align=True,
)
_FIRST_CAPACITY = 256


class Bodies:
    """Bodies by their ids. Adding or removing one may move the others, so keep no row or record across that."""

    def __init__(self) -> None:
        self._table = np.zeros(_FIRST_CAPACITY, BODY)
        self._rows: dict[int, int] = {}

    @property
    def rows(self) -> np.ndarray:
        """An array of BODY, which is a view."""
        return self._table[: len(self._rows)]

    def __getitem__(self, body_id: int) -> np.void:
        body: np.void = self._table[self._rows[body_id]]
        return body

    def set_controls(self, controls: Mapping[int, Sequence[float]]) -> None:
        """Give vehicles, by their ids, the fields of `Controls`. Those that are gone are passed over."""
        present = [body_id for body_id in controls if body_id in self._rows]
        if present:
            rows = [self._rows[body_id] for body_id in present]
            self._table["controls"][rows] = [controls[body_id] for body_id in present]

    def add(self, body: np.void) -> None:
        row = len(self._rows)
        if row == len(self._table):
            self._table = np.concatenate([self._table, np.zeros_like(self._table)])
        self._table[row] = body
        self._rows[int(body["id"])] = row

    def remove(self, body_id: int) -> None:
        last = self._table[len(self._rows) - 1]
        row = self._rows[body_id]
        self._rows[int(last["id"])] = row
        self._table[row] = last
        del self._rows[body_id]
