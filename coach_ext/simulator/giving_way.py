"""Parts the ego vehicle from what it has met, in a world whose bodies give way.

It follows `open_world/physics.py`, so that a crash has the same consequences here as under the official evaluator: the
two are parted along the shortest way, and lose the speed at which they closed in, each by its share of their mass.
"""

import math

import numpy as np

from coach_ext.driving.car import MASS_KG
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import are_near, overlap
from coach_ext.driving.outlines import corner_radius_m, way_out
from coach_ext.driving.world import DEBRIS, EGO_ID, OBJECT, PEDESTRIAN, SCRIPT
from coach_ext.simulator.motion import PUSHING_SPEED_MPS, forget_touches, note_contact
from coach_ext.simulator.state import DEADLY_MPS, UNSEEN, OneWorld

#: The server parts bodies this often, so that a car which goes on pushing loses speed as often.
_SERVER_STEP_S = 0.05


@helper
def _overlaps(ego: np.void, box: np.void) -> bool:
    return are_near(box, ego) and overlap(ego, box) > 0


@helper
def _push(actor: np.void, direction: float, distance_m: float, speed_gain: float) -> None:
    actor["x"] += distance_m * math.cos(direction)
    actor["y"] += distance_m * math.sin(direction)
    actor["speed"] += speed_gain * math.cos(actor["yaw"] - direction)


@helper
def _part_from_actor(world: OneWorld, row: int) -> bool:
    """Returns whether they touch."""
    ego = world.actors[0]
    other = world.actors[row]
    intent = world.intents[row]
    direction, depth_m = way_out(ego, corner_radius_m(ego), other, corner_radius_m(other))
    if depth_m <= 0:
        return False
    own_mps = ego["speed"] * math.cos(ego["yaw"] - direction)
    closing_mps = max(other["speed"] * math.cos(other["yaw"] - direction) - own_mps, 0.0)
    note_contact(world, other["id"], other["kind"], closing_mps, intent["touches_ego"])
    share = intent["mass_kg"] / (intent["mass_kg"] + MASS_KG) if intent["mass_kg"] else 1.0
    if other["kind"] == PEDESTRIAN:
        share = 0.0
        if other["mover"] == SCRIPT and -own_mps > DEADLY_MPS:
            other["kind"] = DEBRIS
            intent["model"] = UNSEEN
    lost_share = 1 - (1 - share) ** (world.status["step_s"] / _SERVER_STEP_S) if intent["touches_ego"] else share
    intent["touches_ego"] = True
    intent["has_crashed"] = True
    _push(ego, direction, depth_m * share, closing_mps * lost_share)
    _push(other, direction, -depth_m * (1 - share), -closing_mps * (1 - share) if other["speed"] else 0.0)
    other["speed"] = max(other["speed"], 0.0)
    intent["shove"][0] -= depth_m * (1 - share) * math.cos(direction)
    intent["shove"][1] -= depth_m * (1 - share) * math.sin(direction)
    return True


@helper
def part_ego(world: OneWorld, props: np.ndarray) -> None:
    """Take the ego vehicle out of the other actors and of the scenery's `props`, and note each contact."""
    ego = world.actors[0]
    touches = False
    for row in range(1, len(world.actors)):
        if world.actors[row]["kind"] != DEBRIS and _overlaps(ego, world.actors[row]):
            touches |= _part_from_actor(world, row)
    for index in range(len(props)):
        if not _overlaps(ego, props[index]):
            continue
        direction, depth_m = way_out(ego, corner_radius_m(ego), props[index], 0.0)
        if depth_m > 0:
            closing_mps = max(-ego["speed"] * math.cos(ego["yaw"] - direction), 0.0)
            _push(ego, direction, depth_m, closing_mps)
            note_contact(world, EGO_ID - 1 - index, OBJECT, closing_mps, world.status["touches_scenery"])
            world.status["touches_scenery"] = True
            touches = True
    if not touches and abs(ego["speed"]) > PUSHING_SPEED_MPS:
        forget_touches(world)
