"""Moves an open world's bodies, and keeps them out of each other.

A vehicle moves as the one of the `models` that its `driven_as` names. Bodies that meet are parted along the shortest
way, and lose the speed at which they closed in, each by its share of their mass. Nothing bounces, spins or tips over.
Their outlines are those of `driving/outlines.py`.
"""

import math

import numpy as np

from coach_ext.core.cars import CarModel
from coach_ext.driving.car import move, pivot_m
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.geometry import are_near, overlap
from coach_ext.driving.outlines import corner_radius_m, touch, way_out
from coach_ext.driving.world import BOX_FIELDS, OBJECT, PEDESTRIAN, VEHICLE
from coach_ext.simulator.state import DEADLY_MPS

#: Two bodies that have met, by their ids, and the impulse in kg m/s that the first got along x and y.
HIT = np.dtype([("first", "i8"), ("second", "i8"), ("impulse", "f8", 2)], align=True)
#: A box on a lane. It tells a vehicle in it its light, by the index, or if that is -1 a speed limit.
TRIGGER = np.dtype([*BOX_FIELDS, ("z", "f8"), ("light", "i8"), ("limit_kmh", "f8")], align=True)
#: The middle of a trigger that a vehicle touches is at most this far from its own, beyond half its length.
_TRIGGER_REACH_M = 4.0
_TRIGGER_HEIGHT_M = 2.5


@helper
def _drive(model: CarModel, car: np.void, step_s: float) -> None:
    if not model.answers_late:
        _take_controls(car)
    is_held = not math.isnan(car["held_speed"])
    speed = car["held_speed"] if is_held else car["speed"]
    x, y, yaw, new_speed = move(model, car, car["x"], car["y"], car["yaw"], speed, step_s)
    if is_held:
        course = (car["yaw"] + yaw) / 2
        x = car["x"] + speed * step_s * math.cos(course)
        y = car["y"] + speed * step_s * math.sin(course)
        new_speed = speed
    car["has_moved"] |= x != car["x"] or y != car["y"]
    car["yaw_rate"] = (yaw - car["yaw"]) / step_s
    car["x"] = x
    car["y"] = y
    car["yaw"] = (yaw + math.pi) % math.tau - math.pi
    car["speed"] = new_speed


@helper
def _walk(walker: np.void, step_s: float) -> None:
    east_mps = walker["course"][0]
    south_mps = walker["course"][1]
    walker["speed"] = math.hypot(east_mps, south_mps)
    if walker["speed"] > 0:
        walker["x"] += east_mps * step_s
        walker["y"] += south_mps * step_s
        walker["yaw"] = math.atan2(south_mps, east_mps)
        walker["has_moved"] = True


@helper
def _touch(first: np.void, second: np.void) -> bool:
    """Say whether two bodies reach into each other."""
    if not second["is_solid"] or first["owner"] == second["owner"] or not are_near(first, second):
        return False
    is_above = first["z"] > second["z"] + 2 * second["half_height"]
    is_below = second["z"] > first["z"] + 2 * first["half_height"]
    return not is_above and not is_below and touch(first, second)


@helper
def _speed_along(body: np.void, direction: float) -> float:
    return body["speed"] * math.cos(body["yaw"] - direction) if body["has_physics"] else 0.0


@helper
def _push(body: np.void, direction: float, distance_m: float, speed_gain: float) -> None:
    """Only a vehicle keeps any speed from a push, and only that along its wheels."""
    body["x"] += distance_m * math.cos(direction)
    body["y"] += distance_m * math.sin(direction)
    if body["kind"] == VEHICLE:
        body["speed"] += speed_gain * math.cos(body["yaw"] - direction)


@helper
def _note_hit(hits: np.ndarray, count: int, first: int, second: int, direction: float, impulse: float) -> int:
    if count == len(hits):
        return count
    hits[count]["first"] = first
    hits[count]["second"] = second
    hits[count]["impulse"][0] = impulse * math.cos(direction)
    hits[count]["impulse"][1] = impulse * math.sin(direction)
    return count + 1


@helper
def _kill_if_run_over(walker: np.void, vehicle: np.void, towards_walker: float) -> None:
    if walker["kind"] != PEDESTRIAN or walker["is_invincible"] or vehicle["kind"] != VEHICLE:
        return
    if _speed_along(vehicle, towards_walker) > DEADLY_MPS:
        kill(walker)


@helper
def kill(walker: np.void) -> None:
    walker["dead_s"] = 1e-6
    walker["is_solid"] = False
    walker["has_physics"] = False
    walker["speed"] = 0.0


@helper
def _collide(first: np.void, second: np.void, hits: np.ndarray, count: int) -> int:
    """Part two bodies, of which the first has physics. Returns the new count of `hits`."""
    direction, depth_m = way_out(first, corner_radius_m(first), second, corner_radius_m(second))
    closing_mps = max(_speed_along(second, direction) - _speed_along(first, direction), 0.0)
    share = second["mass_kg"] / (first["mass_kg"] + second["mass_kg"]) if second["has_physics"] else 1.0
    # A walker moves no vehicle, however long it pushes.
    if first["kind"] == PEDESTRIAN and second["kind"] == VEHICLE:
        share = 1.0
    _kill_if_run_over(first, second, direction)
    _kill_if_run_over(second, first, direction + math.pi)
    impulse = first["mass_kg"] * share * closing_mps
    if second["kind"] == PEDESTRIAN and first["kind"] == VEHICLE:
        share = 0.0
        impulse = second["mass_kg"] * closing_mps
    _push(first, direction, depth_m * share, closing_mps * share)
    _push(second, direction + math.pi, depth_m * (1 - share), closing_mps * (1 - share))
    return _note_hit(hits, count, first["owner"], second["owner"], direction, impulse)


@helper
def _moves_itself(body: np.void) -> bool:
    return body["has_physics"] and body["kind"] != OBJECT


@kernel
def advance(models: tuple[CarModel, ...], bodies: np.ndarray, step_s: float, hits: np.ndarray, count: int) -> int:
    """Move an array of BODY for a step. It adds to the `count` rows of HIT in `hits`, and returns their new count."""
    for body in bodies:
        if _moves_itself(body) and body["kind"] == VEHICLE:
            _drive(models[body["driven_as"]], body, step_s)
        elif _moves_itself(body):
            _walk(body, step_s)
    for row, body in enumerate(bodies):
        if not _moves_itself(body):
            continue
        for other_row, other in enumerate(bodies):
            has_had_its_turn = other_row < row and _moves_itself(other)
            if body["is_solid"] and not has_had_its_turn and _touch(body, other):
                count = _collide(body, other, hits, count)
    return count


@kernel
def meet_scenery(car: np.void, props: np.ndarray, hits: np.ndarray, count: int) -> int:
    """Keep a vehicle out of an array of PROP, as `advance` does. A prop's id is -1 minus its kind."""
    for prop in props:
        if are_near(car, prop) and overlap(car, prop) > 0:
            direction, depth_m = way_out(car, corner_radius_m(car), prop, 0.0)
            if depth_m <= 0:
                continue
            closing_mps = max(-_speed_along(car, direction), 0.0)
            _push(car, direction, depth_m, closing_mps)
            count = _note_hit(hits, count, car["id"], -1 - prop["kind"], direction, car["mass_kg"] * closing_mps)
    return count


@kernel
def is_blocked(body: np.void, bodies: np.ndarray) -> bool:
    """Say whether a body would reach into any of these."""
    for other in bodies:  # noqa: SIM110  # Numba has no generators.
        if _touch(body, other):
            return True
    return False


@helper
def _measure_motion(model: CarModel, body: np.void, step_s: float) -> None:
    speed = body["speed"] if body["has_physics"] else 0.0
    if not body["has_physics"]:
        body["yaw_rate"] = 0.0
    aside_mps = body["yaw_rate"] * pivot_m(model, speed)
    ahead_mps = speed * math.cos(body["pitch"])
    cos = math.cos(body["yaw"])
    sin = math.sin(body["yaw"])
    velocity = (ahead_mps * cos - aside_mps * sin, ahead_mps * sin + aside_mps * cos, speed * math.sin(body["pitch"]))
    for axis in range(3):
        body["acceleration"][axis] = (velocity[axis] - body["velocity"][axis]) / step_s
        body["velocity"][axis] = velocity[axis]


@helper
def _take_controls(car: np.void) -> None:
    controls = car["controls"]
    car["steer"] = _within(controls[0], -1.0)
    car["throttle"] = _within(controls[1], 0.0)
    car["brake"] = _within(controls[2], 0.0)
    car["hand_brake"] = controls[3]
    car["reverse"] = controls[4]


@helper
def _within(value: float, least: float) -> float:
    """CARLA's traffic manager can send NaN, which is taken for 0."""
    return 0.0 if math.isnan(value) else min(max(value, least), 1.0)


@helper
def _read_triggers(car: np.void, triggers: np.ndarray, trigger_xs: np.ndarray) -> None:
    car["light"] = -1
    reach_m = car["half_length"] + _TRIGGER_REACH_M
    for index in range(np.searchsorted(trigger_xs, car["x"] - reach_m), len(triggers)):
        trigger = triggers[index]
        if trigger["x"] > car["x"] + reach_m:
            break
        if are_near(car, trigger) and abs(trigger["z"] - car["z"]) < _TRIGGER_HEIGHT_M and overlap(car, trigger) > 0:
            if trigger["light"] >= 0:
                car["light"] = trigger["light"]
            else:
                car["speed_limit_kmh"] = trigger["limit_kmh"]


@kernel
def finish_step(
    models: tuple[CarModel, ...], bodies: np.ndarray, triggers: np.ndarray, trigger_xs: np.ndarray, step_s: float
) -> None:
    """Note how each body has moved, and what it has passed. `triggers` are sorted by x, which is `trigger_xs`."""
    for body in bodies:
        _measure_motion(models[body["driven_as"]], body, step_s)
        if body["dead_s"] > 0:
            body["dead_s"] += step_s
        if body["kind"] == VEHICLE:
            _take_controls(body)
            _read_triggers(body, triggers, trigger_xs)
