"""Makes the simulator's body for a blueprint."""

import math
from collections.abc import Mapping

import numpy as np

from coach_ext.carla.server09.blueprints import MESH, Blueprint, parked_car
from coach_ext.carla.server09.wire import CallError, number
from coach_ext.driving.bodies import Body
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.world import OBJECT
from coach_ext.simulator.looks import look_of
from coach_ext.simulator.open_world.bodies import BODY, DRIVEN_AS
from coach_ext.simulator.rendering.textures import CAR_COLOURS

_NO_BODY = Body("", 0.0, 0.0, 0.0, "")
_LARGEST_SCALE = 2.0


def _nearest_paint(colour: str) -> int:
    wanted = [number(part) for part in colour.split(",")]
    return min(range(len(CAR_COLOURS)), key=lambda index: math.dist(CAR_COLOURS[index], wanted))


def _build_of(blueprint: Blueprint, values: Mapping[str, str]) -> Body:
    if blueprint.id != MESH:
        return blueprint.body or _NO_BODY
    scale = number(values["scale"])
    if not 0 < scale <= _LARGEST_SCALE:
        raise CallError(f"The scale is {scale:g}. Give one above 0, and up to {_LARGEST_SCALE:g}.")
    return parked_car(values["mesh_path"]).as_prop(scale)


def _driven_as(blueprint: Blueprint, role: str) -> int:
    """A hero moves as the protocol's car whose blueprint it has. In traffic, 0.8's slow Mustang would hold all up."""
    blueprints = [car.blueprint for car in DRIVEN_AS]
    return blueprints.index(blueprint.id) if role == "hero" and blueprint.id in blueprints else 0


def new_body(body_id: int, blueprint: Blueprint, values: Mapping[str, str]) -> np.void:
    """Return a BODY at the origin. `values` are the attributes that the client has given."""
    body: np.void = np.zeros(1, BODY)[0]
    body["id"] = body_id
    body["owner"] = body_id
    build = _build_of(blueprint, values)
    body["kind"] = build.kind
    body["half_length"] = build.half_length_m
    body["half_width"] = build.half_width_m
    body["half_height"] = build.half_height_m
    body["mass_kg"] = build.mass_kg
    body["is_solid"] = not build.is_flat
    body["has_physics"] = body["kind"] != OBJECT
    body["has_gravity"] = True
    body["is_invincible"] = values.get("is_invincible", "").lower() == "true"
    body["driven_as"] = _driven_as(blueprint, values.get("role_name", ""))
    body["held_speed"] = math.nan
    body["speed_limit_kmh"] = round(3.6 * USUAL_SPEED_LIMIT_MPS)
    body["light"] = -1
    paint = _nearest_paint(values["color"]) if values.get("color") else None
    body["model"], body["look"], body["label"] = look_of(build, body_id, paint)
    return body
