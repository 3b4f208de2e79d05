"""Moves bodies so that none passes through a driven car, and notes each contact with the ego vehicle.

Bodies that meet both stop. In a world whose bodies give way they move on, and `giving_way.py` then parts them.
"""

import math

import numpy as np

from coach_ext.core.cars import CarModel
from coach_ext.driving.car import MASS_KG, move
from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import overlap
from coach_ext.driving.world import DEBRIS, EGO_ID, OBJECT
from coach_ext.simulator.state import OneWorld

_EGO_ROW = 0
_NO_KIND = -1
#: More than one step of full throttle gives, so that pushing against an obstacle is not a series of crashes.
PUSHING_SPEED_MPS = 0.8
#: An actor that has been pushed aside is back on its way after about this distance.
_RECOVERY_M = 8.0
_CONTACT_HALVINGS = 7
_Pose = tuple[float, float, float]


@helper
def note_contact(world: OneWorld, actor: int, kind: int, closing_speed: float, was_touching: bool) -> None:
    """Note that the ego vehicle has touched an actor, or a part of the scenery."""
    count = world.status["contact_count"]
    if count == len(world.contacts):  # Only a car among very many props gets here.
        return
    is_pushing = was_touching and closing_speed < PUSHING_SPEED_MPS
    contact = world.contacts[count]
    contact["actor"] = actor
    contact["kind"] = kind
    contact["impulse"] = 0.0 if is_pushing else MASS_KG * closing_speed
    world.status["contact_count"] += 1


@helper
def _collide(world: OneWorld, first_row: int, second_row: int) -> None:
    """Stop two actors that have met. It makes no difference which of them moved."""
    first = world.actors[first_row]
    second = world.actors[second_row]
    turn = second["yaw"] - first["yaw"]
    closing_speed = math.hypot(first["speed"] - second["speed"] * math.cos(turn), second["speed"] * math.sin(turn))
    first["speed"] = 0.0
    second["speed"] = 0.0
    if min(first_row, second_row) == _EGO_ROW:
        other = world.actors[max(first_row, second_row)]
        intent = world.intents[max(first_row, second_row)]
        note_contact(world, other["id"], other["kind"], closing_speed, intent["touches_ego"])
        intent["touches_ego"] = True
        intent["has_crashed"] = True


@helper
def _swap_pose(actor: np.void, pose: _Pose) -> _Pose:
    """Put an actor at a pose, and return the one that it had."""
    old = (actor["x"], actor["y"], actor["yaw"])
    actor["x"], actor["y"], actor["yaw"] = pose
    return old


@helper
def _first_hit(actor: np.void, before: _Pose, boxes: np.ndarray, own_row: int, flat_kind: int) -> int:
    """Return the row of a box that the actor's move from `before` took it deeper into, or -1.

    It skips `own_row`, and the boxes of `flat_kind`.
    """
    for row in range(len(boxes)):
        box = boxes[row]
        reach_m = box["half_length"] + box["half_width"] + actor["half_length"] + actor["half_width"]
        if row == own_row or abs(box["x"] - actor["x"]) > reach_m or abs(box["y"] - actor["y"]) > reach_m:
            continue
        depth_m = overlap(actor, box)
        if depth_m > 0 and box["kind"] != flat_kind:
            now = _swap_pose(actor, before)
            depth_before_m = overlap(actor, box)
            _swap_pose(actor, now)
            if depth_m > depth_before_m:
                return row
    return -1


@helper
def _stop_at_contact(actor: np.void, before: _Pose, boxes: np.ndarray, own_row: int, flat_kind: int) -> None:
    """Undo the part of the move from `before` that hits. A gap left open would give a run-up for a second crash."""
    free = before
    blocked = (actor["x"], actor["y"], actor["yaw"])
    for _ in range(_CONTACT_HALVINGS):
        middle = ((free[0] + blocked[0]) / 2, (free[1] + blocked[1]) / 2, (free[2] + blocked[2]) / 2)
        _swap_pose(actor, middle)
        if _first_hit(actor, before, boxes, own_row, flat_kind) >= 0:
            blocked = middle
        else:
            free = middle
    _swap_pose(actor, free)


@helper
def drive_by_controls(model: CarModel, props: np.ndarray, world: OneWorld, row: int) -> None:
    """Move one of the driven cars for a step, as far as other actors and the scenery's `props` let it."""
    car = world.actors[row]
    intent = world.intents[row]
    status = world.status
    x, y, yaw, speed = move(model, intent, car["x"], car["y"], car["yaw"], car["speed"], status["step_s"])
    before = _swap_pose(car, (x, y, yaw))
    car["speed"] = speed
    if status["bodies_give_way"]:
        return

    hit_row = _first_hit(car, before, world.actors, row, DEBRIS)
    if hit_row >= 0:
        _collide(world, row, hit_row)
        _stop_at_contact(car, before, world.actors, row, DEBRIS)
        return
    hit_prop = _first_hit(car, before, props, -1, _NO_KIND)
    if hit_prop >= 0:
        car["speed"] = 0.0
        _stop_at_contact(car, before, props, -1, _NO_KIND)
        if row == _EGO_ROW:
            note_contact(world, EGO_ID - 1 - hit_prop, OBJECT, abs(speed), status["touches_scenery"])
            status["touches_scenery"] = True
    elif row == _EGO_ROW and abs(speed) > PUSHING_SPEED_MPS:
        forget_touches(world)


@helper
def forget_touches(world: OneWorld) -> None:
    """Note that the ego vehicle has driven off, so that its next contact with anything is a new one."""
    world.status["touches_scenery"] = False
    for other in world.intents:
        other["touches_ego"] = False


@helper
def shoved(intent: np.void, pose: _Pose, moved_m: float) -> _Pose:
    """Return where an actor is that has moved on to a pose of its way, and may have been pushed off that."""
    kept = max(1 - moved_m / _RECOVERY_M, 0.0)
    intent["shove"][0] *= kept
    intent["shove"][1] *= kept
    return pose[0] + intent["shove"][0], pose[1] + intent["shove"][1], pose[2]


@helper
def move_unless_hit(world: OneWorld, row: int, pose: _Pose) -> bool:
    """Put an actor without controls at a pose. Returns False if it has run into a driven car instead."""
    actor = world.actors[row]
    before = _swap_pose(actor, pose)
    if world.status["bodies_give_way"] or actor["kind"] == DEBRIS:
        return True
    hit_row = _first_hit(actor, before, world.driven, -1, _NO_KIND)
    if hit_row < 0:
        return True
    _collide(world, hit_row, row)
    _swap_pose(actor, before)
    return False
