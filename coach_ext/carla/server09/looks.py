"""Makes the simulator's body for a blueprint."""

import math
from collections.abc import Mapping

import numpy as np

from coach_ext.carla.server09.blueprints import MESH, Blueprint, parked_car
from coach_ext.carla.server09.wire import CallError, number
from coach_ext.driving import labels
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.world import OBJECT, PEDESTRIAN, VEHICLE
from coach_ext.simulator import state
from coach_ext.simulator.open_world.bodies import BODY, DRIVEN_AS
from coach_ext.simulator.rendering.models import CAR_SHAPE_NAMES
from coach_ext.simulator.rendering.prop_textures import PROP_NAMES
from coach_ext.simulator.rendering.textures import CAR_COLOURS

_KINDS = {"vehicle": VEHICLE, "walker": PEDESTRIAN}
_LABELS = {"truck": labels.TRUCK, "bus": labels.BUS, "motorcycle": labels.MOTORCYCLE, "bicycle": labels.BICYCLE}
#: It gives the MKZ its 1,700 kg, and a walker a little more than half of theirs.
_KG_PER_M3 = 127.0
#: Cars drive over a prop that is no higher.
_FLAT_M = 0.2
_LARGEST_SCALE = 2.0


def _nearest_paint(colour: str) -> int:
    wanted = [number(part) for part in colour.split(",")]
    return min(range(len(CAR_COLOURS)), key=lambda index: math.dist(CAR_COLOURS[index], wanted))


def _model_and_look(shape: str, colour: str, body_id: int) -> tuple[int, int]:
    """Only a saloon takes its colour. The id varies the looks of the rest."""
    if shape == "saloon":
        return state.PLAIN, _nearest_paint(colour) if colour else body_id
    if shape in CAR_SHAPE_NAMES:
        return state.VARIED, len(CAR_SHAPE_NAMES) * body_id + CAR_SHAPE_NAMES.index(shape)
    if shape in ("bicycle", "motorcycle"):
        return state.TWO_WHEELER, 4 * body_id + (state.BICYCLE_LOOK if shape == "bicycle" else 0)
    if shape == "walker":
        return state.VARIED, body_id
    if shape in PROP_NAMES:
        return state.BOX, PROP_NAMES.index(shape)
    return state.UNSEEN, 0


def _driven_as(blueprint: Blueprint, role: str) -> int:
    """A hero moves as the protocol's car whose blueprint it has. In traffic, 0.8's slow Mustang would hold all up."""
    blueprints = [car.blueprint for car in DRIVEN_AS]
    return blueprints.index(blueprint.id) if role == "hero" and blueprint.id in blueprints else 0


def new_body(body_id: int, blueprint: Blueprint, values: Mapping[str, str]) -> np.void:
    """Return a BODY at the origin. `values` are the attributes that the client has given."""
    body: np.void = np.zeros(1, BODY)[0]
    body["id"] = body_id
    body["owner"] = body_id
    body["kind"] = _KINDS.get(blueprint.id.partition(".")[0], OBJECT)
    scale = 1.0
    if blueprint.id == MESH:
        scale = number(values["scale"])
        if not 0 < scale <= _LARGEST_SCALE:
            raise CallError(f"The scale is {scale:g}. Give one above 0, and up to {_LARGEST_SCALE:g}.")
        blueprint = parked_car(values["mesh_path"])
    half_size_m = scale * np.array(blueprint.half_size_m)
    body["half_length"], body["half_width"], body["half_height"] = half_size_m
    body["mass_kg"] = _KG_PER_M3 * np.prod(2 * half_size_m)
    body["is_solid"] = 2 * body["half_height"] > _FLAT_M
    body["has_physics"] = body["kind"] != OBJECT
    body["has_gravity"] = True
    body["is_invincible"] = values.get("is_invincible", "").lower() == "true"
    body["driven_as"] = _driven_as(blueprint, values.get("role_name", ""))
    body["held_speed"] = math.nan
    body["speed_limit_kmh"] = round(3.6 * USUAL_SPEED_LIMIT_MPS)
    body["light"] = -1
    body["model"], body["look"] = _model_and_look(blueprint.shape, values.get("color", ""), body_id)
    if blueprint.id.startswith("vehicle."):
        body["label"] = _LABELS.get(blueprint.default("base_type"), labels.CAR)
    elif blueprint.shape:
        body["label"] = labels.PEDESTRIAN if body["kind"] == PEDESTRIAN else labels.STATIC
    return body
