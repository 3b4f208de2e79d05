"""Answers the calls that spawn, steer and move actors, singly or in a batch. Each function has the name of its call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coach_ext.carla.server09 import wire
from coach_ext.carla.server09.actors import transform_of
from coach_ext.carla.server09.blueprints import Blueprint
from coach_ext.carla.server09.looks import new_body
from coach_ext.carla.server09.server import CALLS, Server, call
from coach_ext.carla.server09.wire import CallError, LackingError, Transform, number
from coach_ext.driving import labels
from coach_ext.driving.bodies import DOOR, DOOR_ANGLE_DEG, FRONT_HINGE_SHARE
from coach_ext.driving.world import OBJECT, PEDESTRIAN, VEHICLE
from coach_ext.simulator.open_world.physics import kill

_RIGID = 0
_KIND_NAMES = {VEHICLE: "vehicle", PEDESTRIAN: "walker"}
#: Nothing in CARLA is faster, and a faster body would pass through others.
_FASTEST_MPS = 100.0
#: By CARLA's number for a door, on which side it is, and how far ahead as a share of the car's half length.
_DOORS = {0: (-1, FRONT_HINGE_SHARE), 1: (1, FRONT_HINGE_SHARE), 2: (-1, -0.1), 3: (1, -0.1)}
_ALL_DOORS = 6
_DOOR = Blueprint("door", body=DOOR.as_prop(1.0))
#: The MKZ's: how far its front wheels turn in degrees, and their radius in centimetres.
_FULL_LOCK_DEG = 70.0
_WHEEL_RADIUS_CM = 35.5
#: Of a vehicle's physics, these many fields come before its wheels. The one after those changes nothing here.
_ENGINE_FIELDS = 15


def _body_of(server: Server, actor: int, kind: int) -> np.void:
    body = server.episode.body(actor)
    if body["kind"] != kind:
        raise CallError(f"Actor {actor} is no {_KIND_NAMES[kind]}.")
    return body


def _limited(speed_mps: float) -> float:
    return min(max(speed_mps, -_FASTEST_MPS), _FASTEST_MPS)


def _forward_part(body: np.void, vector: Sequence[Any]) -> float:
    x, y, z = wire.vector(vector)
    level = x * math.cos(body["yaw"]) + y * math.sin(body["yaw"])
    return level * math.cos(body["pitch"]) + z * math.sin(body["pitch"])


@call
def get_spectator(server: Server) -> list[object]:
    return server.episode.spectator.description


@call
def get_actors_by_id(server: Server, ids: Sequence[int]) -> list[object]:
    return list(filter(None, map(server.episode.description, ids)))


@call
def get_actor_bounding_box(server: Server, actor: int) -> object:
    """The client takes the box that it has, unless this one is empty."""
    description = server.episode.description(actor)
    return description[3] if description else server.episode.spectator.box


@call
def spawn_actor(server: Server, description: Sequence[Any], transform: Sequence[Any]) -> list[object]:
    return spawn_actor_with_parent(server, description, transform, 0, _RIGID)


@call
def spawn_actor_with_parent(
    server: Server, description: Sequence[Any], transform: Sequence[Any], parent: int, attachment: int, socket: str = ""
) -> list[object]:
    if socket:
        raise LackingError("sockets on actors")
    _, type_id, attributes = description
    at = Transform.received(transform)
    if attachment != _RIGID:
        # What is on a spring arm looks along that to its parent. Ours is stiff.
        pitch = -math.degrees(math.atan2(at.z, math.hypot(at.x, at.y)))
        at = at._replace(pitch=pitch + at.pitch, yaw=math.degrees(math.atan2(-at.y, -at.x)) + at.yaw)
    return server.episode.spawn(type_id, attributes, at, parent).description


@call
def destroy_actor(server: Server, actor: int) -> bool:
    server.episode.destroy(actor)
    return True


@call
def set_actor_transform(server: Server, actor: int, transform: Sequence[Any]) -> None:
    server.episode.move(actor, Transform.received(transform))


@call
def set_actor_location(server: Server, actor: int, location: Sequence[Any]) -> None:
    rotation = server.episode.placement(actor)[3:]
    server.episode.move(actor, Transform(*wire.vector(location), *rotation))


@call
def set_actor_target_velocity(server: Server, actor: int, velocity: Sequence[Any]) -> None:
    """A vehicle takes the part that is along its wheels. A walker goes by its control alone, as in CARLA."""
    body = server.episode.body(actor)
    if body["kind"] == VEHICLE and body["has_physics"]:
        body["speed"] = _limited(_forward_part(body, velocity))
    elif body["kind"] == OBJECT and body["has_physics"] and any(velocity):
        raise LackingError("props that move by themselves")


@call
def set_actor_target_angular_velocity(server: Server, actor: int, degrees_per_s: Sequence[Any]) -> None:
    """Nothing spins here, so the turn lasts for one step."""
    body = server.episode.body(actor)
    if body["has_physics"]:
        body["yaw"] += math.radians(wire.vector(degrees_per_s)[2]) * server.settings.step_s


@call
def enable_actor_constant_velocity(server: Server, actor: int, velocity: Sequence[Any]) -> None:
    _body_of(server, actor, VEHICLE)["held_speed"] = _limited(wire.vector(velocity)[0])


@call
def disable_actor_constant_velocity(server: Server, actor: int) -> None:
    _body_of(server, actor, VEHICLE)["held_speed"] = math.nan


@call
def set_actor_simulate_physics(server: Server, actor: int, is_on: bool) -> None:
    body = server.episode.body(actor)
    if not body["mass_kg"] or body["dead_s"] or server.episode.actor(actor).parent:
        return
    if not is_on:
        body["speed"] = 0.0
    body["has_physics"] = bool(is_on)
    body["has_moved"] = True


@call
def set_actor_enable_gravity(server: Server, actor: int, is_on: bool) -> None:
    server.episode.body(actor)["has_gravity"] = bool(is_on)


@call
def set_actor_collisions(server: Server, actor: int, is_on: bool) -> None:
    body = server.episode.body(actor)
    body["is_solid"] = bool(is_on) and body["mass_kg"] > 0 and not body["dead_s"]


@call
def set_actor_dead(server: Server, actor: int) -> None:
    kill(_body_of(server, actor, PEDESTRIAN))


@call
def apply_control_to_vehicle(server: Server, actor: int, control: Sequence[Any]) -> None:
    """Its gearbox is automatic, so of a gear only the direction counts."""
    throttle, steer, brake, hand_brake, reverse, is_manual, gear = control
    is_reversing = gear < 0 if is_manual else reverse
    if not server.episode.actor(actor).is_vehicle:
        raise CallError(f"Actor {actor} is no vehicle.")
    pedals = float(throttle), float(brake)
    server.episode.new_controls[actor] = (float(steer), *pedals, bool(hand_brake), bool(is_reversing))


@call
def apply_control_to_walker(server: Server, actor: int, control: Sequence[Any]) -> None:
    """A jump only changes looks."""
    direction, speed_mps, _ = control
    east, south, _ = wire.vector(direction)
    scale = _limited(number(speed_mps)) / max(math.hypot(east, south), 1.0)
    _body_of(server, actor, PEDESTRIAN)["course"] = east * scale, south * scale


@call
def set_walker_state(server: Server, actor: int, transform: Sequence[Any], speed_mps: float) -> None:
    """The client puts an AI walker's feet on its mesh."""
    walker = _body_of(server, actor, PEDESTRIAN)
    at = Transform.received(transform)
    if not walker["dead_s"]:
        server.episode.move(actor, at._replace(z=at.z + float(walker["half_height"])))
        walker["speed"] = number(speed_mps)


@call
def set_vehicle_light_state(server: Server, actor: int, lamps: int | Sequence[int]) -> None:
    """A batch has the bare flags."""
    server.episode.actor(actor).lamps = int(lamps if isinstance(lamps, int) else lamps[0]) % 2**32


@call
def get_vehicle_light_state(server: Server, actor: int) -> list[int]:
    return [server.episode.actor(actor).lamps]


@call
def get_vehicle_light_states(server: Server) -> list[tuple[int, int]]:
    return [(actor.id, actor.lamps) for actor in server.episode.actors.values() if actor.is_vehicle]


def _doors_meant(door: int) -> list[int]:
    """The bonnet and the boot only change looks."""
    return [number for number in _DOORS if door in (number, _ALL_DOORS)]


@call
def open_vehicle_door(server: Server, actor: int, door: int) -> None:
    episode = server.episode
    doors = episode.actor(actor).doors
    for opened in _doors_meant(door):
        if opened in doors:
            continue
        car = _body_of(server, actor, VEHICLE)
        side, share = _DOORS[opened]
        hinge = Transform(
            share * float(car["half_length"]), side * float(car["half_width"]), yaw=-side * DOOR_ANGLE_DEG
        )
        body = new_body(next(episode.ids), _DOOR, {})
        body["owner"] = actor
        body["label"] = labels.CAR
        episode.attach(body, actor, hinge.carrying(Transform(x=-DOOR.half_length_m)))
        doors[opened] = int(body["id"])


@call
def close_vehicle_door(server: Server, actor: int, door: int) -> None:
    doors = server.episode.actor(actor).doors
    for closed in _doors_meant(door):
        if closed in doors:
            server.episode.remove_part(doors.pop(closed))


@call
def get_wheel_steer_angle(server: Server, actor: int, wheel: int) -> float:
    is_front_wheel = wheel < 2
    return _FULL_LOCK_DEG * float(_body_of(server, actor, VEHICLE)["wheels"]) if is_front_wheel else 0.0


@call
def get_physics_control(server: Server, actor: int) -> list[Any]:
    """Only the mass and the wheels' places and angles describe our car. The rest is typical of CARLA's."""
    body = _body_of(server, actor, VEHICLE)
    wheels = []
    for share, lock_deg in ((0.6, _FULL_LOCK_DEG), (-0.6, 0.0)):
        for side in (-1, 1):
            mount = Transform(
                share * float(body["half_length"]), side * float(body["half_width"]), _WHEEL_RADIUS_CM / 100
            )
            place_cm = [100 * metres for metres in transform_of(body).carrying(mount)[:3]]
            wheels.append([3.5, 0.25, lock_deg, _WHEEL_RADIUS_CM, 700.0, 1400.0, 3.0, 20.0, 3000.0, place_cm])
    engine = [[[0.0, 400.0], [6500.0, 400.0]], 6500.0, 1.0, 0.15, 2.0, 0.35]
    gearbox = [True, 0.0, 10.0, 3.21, [[4.58, 0.46, 0.23]]]
    return [*engine, *gearbox, float(body["mass_kg"]), 0.3, [0.0, 0.0, 0.0], [[0.0, 1.0], [120.0, 0.7]], wheels, False]


def _numbers_in(values: Any) -> list[float]:
    return [number for value in values for number in _numbers_in(value)] if isinstance(values, Sequence) else [values]


def _effective(physics: Sequence[Any]) -> list[float]:
    """Return the numbers of a vehicle's physics, without its wheels' places, which change as it drives."""
    return _numbers_in([physics[:_ENGINE_FIELDS], [wheel[:-1] for wheel in physics[_ENGINE_FIELDS]]])


@call
def apply_physics_control(server: Server, actor: int, physics: Sequence[Any]) -> None:
    wanted = _effective(physics)
    present = _effective(get_physics_control(server, actor))
    if len(wanted) != len(present) or not np.allclose(wanted, present):
        raise LackingError("apply_physics_control with other values than get_physics_control gives")


#: In the order of their numbers, the call that each command of a batch stands for, after the one that spawns.
_COMMANDS = (
    "destroy_actor",
    "apply_control_to_vehicle",
    "apply_ackermann_control_to_vehicle",
    "apply_control_to_walker",
    "apply_physics_control",
    "set_actor_transform",
    "set_walker_state",
    "set_actor_target_velocity",
    "set_actor_target_angular_velocity",
    "add_actor_impulse",
    "add_actor_force",
    "add_actor_angular_impulse",
    "add_actor_torque",
    "set_actor_simulate_physics",
    "set_actor_enable_gravity",
    "set_actor_autopilot",
    "show_vehicle_debug_telemetry",
    "set_vehicle_light_state",
    "set_actor_location",
    "console_command",
    "set_traffic_light_state",
)


def run_command(server: Server, command: Sequence[Any], just_spawned: int = 0) -> int:
    """Carry out one command of a batch, and return its actor's id. Those that follow a spawn are for that actor."""
    ((kind, fields),) = command
    if kind:
        name = _COMMANDS[kind - 1]
        if name not in CALLS:
            raise LackingError(name)
        actor = just_spawned or fields[0]
        CALLS[name](server, actor, *fields[1:])
        return int(actor)
    description, transform, parent, *attachment, later_commands = fields
    parent_id = parent[1] if parent[0] else 0
    actor, *_ = spawn_actor_with_parent(server, description, transform, parent_id, *(attachment or [_RIGID]))
    assert isinstance(actor, int)
    for later in later_commands:
        run_command(server, later, actor)
    return actor
