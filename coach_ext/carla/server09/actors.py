"""The actors that clients have spawned. Each has a body in the simulator, even if that is only a place."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coach_ext.carla.server09 import wire
from coach_ext.carla.server09.signals import Signals
from coach_ext.carla.server09.wire import Transform
from coach_ext.driving.world import PEDESTRIAN, VEHICLE


@dataclass
class Actor:
    id: int
    type: str
    #: Each is a name, a type and a value, as the client has sent it.
    attributes: Sequence[Sequence[Any]]
    box: list[object]
    label: int = 0
    #: The id of the actor that carries it, or 0, and where on that it is.
    parent: int = 0
    mount: Transform = field(default_factory=Transform)
    #: For a sensor, the address of its stream.
    token: bytes = b""
    #: For a vehicle, the flags of its lamps, and by each open door's number, the id of the body that it has.
    lamps: int = 0
    doors: dict[int, int] = field(default_factory=dict)

    @functools.cached_property
    def is_vehicle(self) -> bool:
        return self.type.startswith("vehicle.")

    @property
    def description(self) -> list[object]:
        tags = bytes([self.label]) if self.label else b""
        return [self.id, self.parent, [0, self.type, self.attributes], self.box, tags, self.token]


def _origin_height_m(body: np.void) -> float:
    """CARLA gives the place of a walker's middle, and of all else that of its underside."""
    return float(body["half_height"]) if body["kind"] == PEDESTRIAN else 0.0


def box_of(body: np.void) -> list[object]:
    """Return a BODY's bounding box as a client gets it."""
    extent = [float(body[name]) for name in ("half_length", "half_width", "half_height")]
    middle = [0.0, 0.0, extent[2] - _origin_height_m(body)]
    return [middle, extent, [0.0, 0.0, 0.0], int(body["id"])]


def transform_of(body: np.void) -> Transform:
    angles = (math.degrees(body[name]) for name in ("pitch", "yaw", "roll"))
    return Transform(float(body["x"]), float(body["y"]), float(body["z"]) + _origin_height_m(body), *angles)


def place(body: np.void, transform: Transform) -> None:
    body["x"] = transform.x
    body["y"] = transform.y
    body["z"] = transform.z - _origin_height_m(body)
    body["pitch"] = math.radians(math.remainder(transform.pitch, 360))
    body["yaw"] = math.radians(math.remainder(transform.yaw, 360))
    body["roll"] = math.radians(math.remainder(transform.roll, 360))
    body["has_moved"] = True


def packed(bodies: np.ndarray, signals: Signals) -> bytes:
    """Return the part of the state of the world for an array of BODY."""
    is_actor = bodies["owner"] == bodies["id"]
    if not is_actor.all():
        bodies = bodies[is_actor]
    is_walker = bodies["kind"] == PEDESTRIAN
    states = np.zeros(len(bodies), wire.VEHICLE_STATE)
    states["id"] = bodies["id"]
    states["is_active"] = True
    for axis, name in enumerate("xyz"):
        states["location"][:, axis] = bodies[name]
    states["location"][:, 2] += is_walker * bodies["half_height"]
    for axis, name in enumerate(("pitch", "yaw", "roll")):
        states["rotation"][:, axis] = np.degrees(bodies[name])
    states["velocity"] = bodies["velocity"]
    states["angular_velocity"][:, 2] = np.degrees(bodies["yaw_rate"])
    states["acceleration"] = bodies["acceleration"]

    for name in ("throttle", "steer", "brake", "hand_brake", "reverse", "speed_limit_kmh"):
        states[name] = bodies[name]
    states["gear"] = np.where(states["reverse"], -1, 1)
    states["light_state"] = wire.GREEN
    at_lights = np.flatnonzero((bodies["kind"] == VEHICLE) & (bodies["light"] >= 0))
    states["has_light"][at_lights] = True
    states["light_state"][at_lights] = signals.lights.states[bodies["light"][at_lights]]
    states["light_id"][at_lights] = signals.light_ids[bodies["light"][at_lights]]

    walkers = states.view(wire.WALKER_STATE)
    yaws = bodies["yaw"][is_walker]
    walkers["direction"][is_walker] = np.column_stack([np.cos(yaws), np.sin(yaws)])
    walkers["speed"][is_walker] = bodies["speed"][is_walker]
    return states.tobytes()
