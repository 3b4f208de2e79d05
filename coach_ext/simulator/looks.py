"""Chooses how one of CARLA's bodies is drawn."""

from typing import NamedTuple

from coach_ext.driving import labels
from coach_ext.driving.bodies import Body
from coach_ext.driving.world import PEDESTRIAN, VEHICLE
from coach_ext.simulator import state
from coach_ext.simulator.rendering.models import CAR_SHAPE_NAMES
from coach_ext.simulator.rendering.prop_textures import PROP_NAMES

_LABELS = {"truck": labels.TRUCK, "bus": labels.BUS, "motorcycle": labels.MOTORCYCLE, "bicycle": labels.BICYCLE}


class Look(NamedTuple):
    """The fields of an INTENT that decide a body's picture."""

    model: int
    look: int
    label: int


def _label_of(body: Body) -> int:
    if body.kind == VEHICLE:
        return _LABELS.get(body.base_type, labels.CAR)
    if body.kind == PEDESTRIAN:
        return labels.PEDESTRIAN
    return labels.CAR if body.shape in CAR_SHAPE_NAMES else labels.STATIC


def look_of(body: Body, variant: int, paint: int | None = None) -> Look:
    """Return a body's look. `variant` is any number, and varies it. Only a saloon takes a `paint` of CAR_COLOURS."""
    shape = body.shape
    label = _label_of(body)
    if shape == "saloon":
        return Look(state.PLAIN, variant if paint is None else paint, label)
    if shape in CAR_SHAPE_NAMES:
        return Look(state.VARIED, len(CAR_SHAPE_NAMES) * variant + CAR_SHAPE_NAMES.index(shape), label)
    if shape in ("bicycle", "motorcycle"):
        return Look(state.TWO_WHEELER, 4 * variant + (state.BICYCLE_LOOK if shape == "bicycle" else 0), label)
    if shape == "walker":
        return Look(state.VARIED, variant, label)
    if shape in PROP_NAMES:
        return Look(state.BOX, PROP_NAMES.index(shape), label)
    return Look(state.UNSEEN, 0, labels.NOTHING)
