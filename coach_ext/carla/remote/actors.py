"""Builds a world's table of actors from what a server reports of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.driving.world import ACTOR, EGO_ID

#: Servers do not tell the parts of the scenery apart, so a contact with any of them has this id.
SCENERY_ID = EGO_ID - 1


class ActorRow(NamedTuple):
    """A row has the fields of an ACTOR, in their order and their units."""

    x: float
    y: float
    yaw: float
    half_length: float
    half_width: float
    speed: float
    kind: int
    mover: int
    id: int
    z: float = 0.0


def actor_table(rows: Sequence[ActorRow]) -> np.ndarray:
    """Return these rows as an array of ACTOR."""
    return np.array(rows, ACTOR)


def single_actor(row: ActorRow) -> np.void:
    """Return this row as one ACTOR."""
    return actor_table([row])[0]
