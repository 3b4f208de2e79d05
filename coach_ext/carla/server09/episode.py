"""One loaded map with all its actors, from a `load_world` to the next."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import numpy as np

from coach_ext.carla.server09 import actors, wire
from coach_ext.carla.server09.actors import Actor, place, transform_of
from coach_ext.carla.server09.blueprints import Blueprint, blueprints
from coach_ext.carla.server09.looks import new_body
from coach_ext.carla.server09.maps import ServedMap
from coach_ext.carla.server09.sensors import COLLISION, FeelingSensor, Motion, SeeingSensor, Sensor, View, new_sensor
from coach_ext.carla.server09.signals import Signals
from coach_ext.carla.server09.streams import WORLD_STREAM, Streams
from coach_ext.carla.server09.wire import CallError, Dialect, Transform
from coach_ext.core.errors import unknown_name
from coach_ext.driving import labels
from coach_ext.driving.world import OBJECT, VEHICLE, RouteWeather
from coach_ext.simulator import state
from coach_ext.simulator.facts import IDENTITY
from coach_ext.simulator.open_world.viewpoint import Moment
from coach_ext.simulator.open_world.world import OpenWorld
from coach_ext.simulator.scenery import Kind

MOST_ACTORS = 5000
#: As in CARLA, a dead walker is removed after this time.
_LYING_S = 10.0
#: The scenery stops a vehicle that has one of these roles, or a sensor.
_HERO_ROLES = ("hero", "ego_vehicle")
_SCENERY = {
    Kind.BUILDING: ("static.building", labels.BUILDING),
    Kind.FENCE: ("static.fence", labels.FENCE),
    Kind.WALL: ("static.wall", labels.WALL),
    Kind.TREE: ("static.vegetation", labels.VEGETATION),
    Kind.STREET_LAMP: ("static.pole", labels.POLE),
    Kind.SIGNAL_POLE: ("static.pole", labels.POLE),
    Kind.CLUTTER: ("static.static", labels.STATIC),
}
_NO_BOX: list[object] = [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0], 0]
#: The spectator begins this far above the first spawn point.
_SPECTATOR_UP_M = 8.0
#: A sensor that is farther from its vehicle has scenery of its own round it.
_FARTHEST_MOUNT_M = 50.0


class Episode:
    def __init__(self, number: int, served: ServedMap, dialect: Dialect, streams: Streams, ids: Iterator[int]) -> None:
        """`ids` gives each actor its own, which no earlier episode has used."""
        self.number = number
        self.map = served
        self.ids = ids
        self._dialect = dialect
        self._streams = streams
        self.signals = Signals(served.survey, served.town, ids)
        self.world = OpenWorld(served.town, served.surface, self.signals.triggers())
        self.bodies = self.world.bodies
        self.actors: dict[int, Actor] = {}
        #: These are by an actor's id, or by a part's. Those that are carried come after their carriers.
        self._sensors: dict[int, Sensor] = {}
        self._carried: dict[int, tuple[int, Transform]] = {}
        self._heroes: set[int] = set()
        #: By a vehicle's id, the controls that it gets at the next tick. Storing all at once is much the faster.
        self.new_controls: dict[int, Sequence[float]] = {}
        self.seconds = 0.0
        self._steps = 0
        self.spectator = self._new_spectator()

    def _new_spectator(self) -> Actor:
        points = self.map.survey.spawn_points if len(self.map.survey.spawn_points) else self.map.survey.lane_points
        x, y, z, yaw, _ = points[0].tolist()
        body = new_body(next(self.ids), Blueprint("spectator"), {})
        place(body, Transform(x, y, z + _SPECTATOR_UP_M, pitch=-20, yaw=math.degrees(yaw)))
        text_type = self._dialect.first_attribute_type + wire.ATTRIBUTE_TYPES.index("text")
        spectator = Actor(int(body["id"]), "spectator", [[wire.MARK, text_type, IDENTITY.version]], _NO_BOX)
        self.bodies.add(body)
        self.actors[spectator.id] = spectator
        return spectator

    def actor(self, actor_id: int) -> Actor:
        if actor_id not in self.actors:
            raise CallError(f"Actor {actor_id} could not be found in the registry. It may have been destroyed.")
        return self.actors[actor_id]

    def body(self, actor_id: int) -> np.void:
        return self.bodies[self.actor(actor_id).id]

    def description(self, actor_id: int) -> list[object] | None:
        return self.actors[actor_id].description if actor_id in self.actors else self.signals.descriptions.get(actor_id)

    def spawn(self, type_id: str, attributes: Sequence[Sequence[Any]], at: Transform, parent: int = 0) -> Actor:
        """Spawn an actor at a place in the world, or on its parent. Raises CallError or InputError if that fails."""
        if type_id not in blueprints():
            raise CallError(unknown_name("blueprint", type_id, blueprints()))
        if len(self.actors) >= MOST_ACTORS:
            raise CallError(f"The server takes up to {MOST_ACTORS:,} actors. Destroy some.")
        blueprint = blueprints()[type_id]
        attributes = [(str(name), int(kind), str(value)) for name, kind, value in attributes]
        values = {name: blueprint.default(name) for name in blueprint.attributes}
        values |= {name: value for name, _, value in attributes}
        body = new_body(next(self.ids), blueprint, values)
        place(body, transform_of(self.body(parent)).carrying(at) if parent else at)
        actor = Actor(int(body["id"]), type_id, attributes, actors.box_of(body), int(body["label"]), parent)
        if type_id.startswith("sensor."):
            self._sensors[actor.id] = new_sensor(type_id, values, at, list(self._sensors.values()))
            actor.token = self._streams.open(actor.id)
        if parent:
            self.attach(body, parent, at)
        elif body["kind"] != OBJECT and self.world.is_blocked(body):
            raise CallError("Spawn failed because of collision at spawn position")
        else:
            self.bodies.add(body)
        self.actors[actor.id] = actor
        if values.get("role_name") in _HERO_ROLES:
            self._heroes.add(actor.id)
        return actor

    def attach(self, body: np.void, parent: int, mount: Transform) -> None:
        """Add a BODY that an actor carries. One that is no part of that actor touches nothing."""
        body["has_physics"] = False
        body["is_solid"] &= body["owner"] == parent
        place(body, transform_of(self.body(parent)).carrying(mount))
        self.bodies.add(body)
        self._carried[int(body["id"])] = (parent, mount)

    def placement(self, actor_id: int) -> Transform:
        """Return where an actor is, as `move` takes it: on its parent if it is carried, and else in the world."""
        body = self.body(actor_id)
        return self._carried[actor_id][1] if actor_id in self._carried else transform_of(body)

    def move(self, actor_id: int, transform: Transform) -> None:
        """Put an actor at a place in the world. One that is carried gets that place on its parent, as in CARLA."""
        body = self.body(actor_id)
        if actor_id in self._carried:
            self._carried[actor_id] = (self._carried[actor_id][0], transform)
        else:
            place(body, transform)

    def remove_part(self, body_id: int) -> None:
        self._carried.pop(body_id, None)
        self.world.remove(body_id)

    def destroy(self, actor_id: int) -> None:
        """What it carries stays where it is."""
        actor = self.actor(actor_id)
        if actor is self.spectator:
            raise CallError("The spectator cannot be destroyed.")
        for body_id in (*actor.doors.values(), actor_id):
            self.remove_part(body_id)
        self._carried = {body_id: on for body_id, on in self._carried.items() if on[0] != actor_id}
        self._heroes.discard(actor_id)
        if self._sensors.pop(actor_id, None):
            self._streams.close(actor_id)
        del self.actors[actor_id]

    def close(self) -> None:
        for sensor_id in self._sensors:
            self._streams.close(sensor_id)

    def tick(self, frame: int, step_s: float, sky: RouteWeather) -> None:
        """Advance by a step, and send what the sensors have read, and then the state of the world."""
        self.seconds += step_s
        self.signals.lights.step(step_s)
        self.bodies.set_controls(self.new_controls)
        self.new_controls.clear()
        carriers = {self._carried[sensor_id][0] for sensor_id in self._sensors if sensor_id in self._carried}
        hits = self.world.step(step_s, sorted(self._heroes | carriers))
        for body_id, (parent, mount) in self._carried.items():
            place(self.bodies[body_id], transform_of(self.bodies[parent]).carrying(mount))
        self._send_collisions(frame, hits)
        self._send_readings(frame, self.moment(step_s, sky))
        for walker in self.bodies.rows["id"][self.bodies.rows["dead_s"] > _LYING_S].tolist():
            self.destroy(walker)
        self._steps += 1
        self.send_state(frame, step_s)

    def send_state(self, frame: int, step_s: float, has_new_map: bool = False) -> None:
        header = wire.WORLD_HEADER.pack(self.number, time.monotonic(), step_s, 0, 0, 0, has_new_map)
        parts = [header, self.signals.packed(), actors.packed(self.bodies.rows, self.signals)]
        self._streams.send(WORLD_STREAM, (self._dialect.world_kind, frame, self.seconds, *Transform()), parts)

    def moment(self, step_s: float, sky: RouteWeather) -> Moment:
        return Moment(self.bodies.rows, self._steps, step_s, sky, self.signals.drawn_in)

    def view_from(self, actor_id: int, moment: Moment) -> View:
        """Return the view of an actor: from the vehicle that carries it, or else from a spot on the ground below it."""
        parent, mount = self._carried.get(actor_id, (0, Transform()))
        if parent and self.bodies[parent]["kind"] == VEHICLE and math.hypot(mount.x, mount.y) < _FARTHEST_MOUNT_M:
            carrier = self.bodies[parent].copy()
            if carrier["label"] == labels.CAR:
                carrier["model"] = state.OWN_CAR
            return View(self.world.viewpoint(carrier), moment, carrier, mount)
        carrier = self.bodies[actor_id].copy()
        transform = transform_of(carrier)
        carrier["z"] = self.world.surface.below(transform[:3])
        mount = Transform(z=transform.z - float(carrier["z"]), pitch=transform.pitch, roll=transform.roll)
        return View(self.world.viewpoint(carrier), moment, carrier, mount)

    def _send_readings(self, frame: int, moment: Moment) -> None:
        origin_deg = tuple(self.map.survey.origin_deg.tolist())
        for sensor_id, sensor in self._sensors.items():
            if not sensor.is_due(moment.step_s) or not self._streams.is_wanted(sensor_id):
                continue
            transform = transform_of(self.bodies[sensor_id])
            if isinstance(sensor, SeeingSensor):
                parts = sensor.read(self.view_from(sensor_id, moment))
            elif isinstance(sensor, FeelingSensor):
                carrier, _ = self._carried.get(sensor_id, (sensor_id, None))
                parts = sensor.read(Motion(transform, self.bodies[carrier], origin_deg, self._dialect.projection))
            else:
                continue
            self._streams.send(sensor_id, (sensor.kind, frame, self.seconds, *transform), parts)

    def _send_collisions(self, frame: int, hits: np.ndarray) -> None:
        if not len(hits):
            return
        for sensor_id, sensor in self._sensors.items():
            actor = self.actors[sensor_id]
            if actor.type != COLLISION or sensor_id not in self._carried:
                continue
            header = (sensor.kind, frame, self.seconds, *transform_of(self.bodies[sensor_id]))
            for other, impulse in _hits_on(actor.parent, hits).items():
                event = [self.actors[actor.parent].description, self._other(other), [*impulse.tolist(), 0.0]]
                self._streams.send(sensor_id, header, [msgpack.packb(event)])

    def _other(self, body_id: int) -> list[object]:
        """Return the description of what has been hit. As in CARLA, all scenery has the id 0."""
        if body_id > 0:
            return self.actors[body_id].description
        type_id, label = _SCENERY[Kind(-1 - body_id)]
        return Actor(0, type_id, [], _NO_BOX, label).description


def _hits_on(body_id: int, hits: np.ndarray) -> dict[int, np.ndarray]:
    """Return the impulse that a body has got in an array of HIT, by the id of each other one."""
    impulses: dict[int, np.ndarray] = {}
    for own, other, sign in (("first", "second", 1), ("second", "first", -1)):
        for hit in hits[hits[own] == body_id]:
            impulses[int(hit[other])] = impulses.get(int(hit[other]), 0) + sign * hit["impulse"]
    return impulses
