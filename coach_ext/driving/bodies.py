"""The vehicles, walkers and props of CARLA's scenarios.

The sizes in bodies.csv are those of CARLA 0.9.15's bounding boxes, as Scenic has measured them (see NOTICE).
"""

import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.world import OBJECT, PEDESTRIAN, VEHICLE

_KINDS = {"vehicle": VEHICLE, "walker": PEDESTRIAN}
#: It gives the MKZ its 1,700 kg, and a walker a little more than half of theirs.
_KG_PER_M3 = 127.0
_HIGHEST_FLAT_M = 0.2


class Body(NamedTuple):
    #: The id of its blueprint in CARLA.
    id: str
    half_length_m: float
    half_width_m: float
    half_height_m: float
    #: How it is drawn.
    shape: str
    #: The rest are attributes of its blueprint, as text.
    base_type: str = ""
    special_type: str = ""
    generation: str = ""
    has_lights: str = ""
    has_dynamic_doors: str = ""

    @property
    def kind(self) -> int:
        return _KINDS.get(self.id.partition(".")[0], OBJECT)

    @property
    def mass_kg(self) -> float:
        return _KG_PER_M3 * 8 * self.half_length_m * self.half_width_m * self.half_height_m

    @property
    def is_flat(self) -> bool:
        """Whether cars drive over it."""
        return 2 * self.half_height_m <= _HIGHEST_FLAT_M

    def as_prop(self, scale: float) -> "Body":
        """Return a prop that looks like it, as the cars are that the Leaderboard parks along its routes."""
        half_size_m = (scale * self.half_length_m, scale * self.half_width_m, scale * self.half_height_m)
        return Body("static.prop.mesh", *half_size_m, self.shape)


DOOR = Body("vehicle.door", 0.5, 0.05, 0.6, "door")
#: How far an open door is turned out, and how far ahead of a car's centre a front one's hinge is, in half lengths.
DOOR_ANGLE_DEG = 60.0
FRONT_HINGE_SHARE = 0.35

#: The groups from which the official scenarios draw.
_GROUPS: dict[str, Callable[[Body], bool]] = {
    "car": lambda body: body.base_type == "car" and body.has_lights == "true" and not body.special_type,
    "emergency": lambda body: body.special_type == "emergency",
    "bicycle": lambda body: body.base_type == "bicycle",
    "walker": lambda body: body.kind == PEDESTRIAN,
}


@functools.cache
def bodies() -> dict[str, Body]:
    """Return all bodies by their ids."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return {
        name: Body(name, float(length), float(width), float(height), *texts)
        for name, length, width, height, *texts in rows
    }


@functools.cache
def bodies_named(name: str) -> list[Body]:
    """Return the bodies of a group, or the one that has an id. Raises InputError if the name is neither."""
    if name in _GROUPS:
        return list(filter(_GROUPS[name], bodies().values()))
    if name not in bodies():
        raise InputError(unknown_name("body", name, [*_GROUPS, *bodies()]))
    return [bodies()[name]]


def draw_body(name: str, random: np.random.Generator) -> Body:
    candidates = bodies_named(name)
    return candidates[random.integers(len(candidates))]
