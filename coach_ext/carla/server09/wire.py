"""The forms in which CARLA 0.9 sends things. A structure is a list of its fields, and all bytes are little-endian."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from coach_ext.driving.sensors.gnss import Projection, latitude_longitude, transverse_latitude_longitude


class Dialect(NamedTuple):
    """What differs between the versions."""

    version: str
    #: The number of the first type of attribute. The others follow in the order of ATTRIBUTE_TYPES.
    first_attribute_type: int
    #: The kind of sensor, by its number, as which the state of the world is sent.
    world_kind: int
    projection: Projection
    #: Whether a client that loads a map replaces its record of the episode, and asks for a new one.
    renews_record: bool = False


DIALECTS = {
    "0.9.15": Dialect("0.9.15", first_attribute_type=0, world_kind=16, projection=latitude_longitude),
    "0.9.16": Dialect(
        "0.9.16", first_attribute_type=1, world_kind=17, projection=transverse_latitude_longitude, renews_record=True
    ),
}
ATTRIBUTE_TYPES = ("bool", "int", "float", "text", "colour")
#: The spectator has this attribute only here, and its value is the simulator's version.
MARK = "coach_ext_simulator"

#: The states of a light.
RED, YELLOW, GREEN, OFF, UNKNOWN = range(5)
#: No map reaches farther from its origin.
_FARTHEST = 1e7

#: What leads each message of a stream: its length, the kind of sensor, the frame, the time and the sensor's transform.
STREAM_HEADER = struct.Struct("<IQQd6f")
#: What leads the state of the world: the episode, the time of day, the step, an origin and whether the map is new.
WORLD_HEADER = struct.Struct("<Qdf3ii")

_SHARED_STATE = [
    ("id", "<u4", 0),
    ("is_active", "u1", 4),
    ("location", "(3,)<f4", 5),
    ("rotation", "(3,)<f4", 17),
    ("velocity", "(3,)<f4", 29),
    ("angular_velocity", "(3,)<f4", 41),
    ("acceleration", "(3,)<f4", 53),
]


def _state_type(*own: tuple[str, str, int]) -> np.dtype:
    """Return a view of an actor's 119 bytes in the state of the world. What the last 54 mean depends on its type."""
    names, formats, offsets = zip(*_SHARED_STATE, *own, strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": 119})


VEHICLE_STATE = _state_type(
    ("throttle", "<f4", 65),
    ("steer", "<f4", 69),
    ("brake", "<f4", 73),
    ("hand_brake", "?", 77),
    ("reverse", "?", 78),
    ("gear", "<i4", 80),
    ("speed_limit_kmh", "<f4", 84),
    ("light_state", "u1", 88),
    ("has_light", "?", 89),
    ("light_id", "<u4", 90),
)
WALKER_STATE = _state_type(("direction", "(2,)<f4", 65), ("speed", "<f4", 77))
SIGNAL_STATE = _state_type(
    ("sign_id", "S32", 65),
    ("green_yellow_red_s", "(3,)<f4", 97),
    ("elapsed_s", "<f4", 109),
    ("pole", "<u4", 113),
    ("is_frozen", "?", 117),
    ("state", "u1", 118),
)


class CallError(Exception):
    """A call cannot be carried out. The client gets the message."""


class LackingError(CallError):
    """A call asks for something that CARLA has, and this server has not."""

    def __init__(self, what: str) -> None:
        super().__init__(f"coach serve, which is the built-in simulator of coach-ext and not CARLA, lacks {what}.")


def number(value: Any) -> float:
    """Return a client's number. Raises CallError unless it is finite and of a sensible size."""
    if not abs(float(value)) < _FARTHEST:
        raise CallError(f"{value} is out of range. Give a finite number.")
    return float(value)


def vector(values: Sequence[Any]) -> tuple[float, float, float]:
    x, y, z = values
    return number(x), number(y), number(z)


class Transform(NamedTuple):
    """Metres and degrees."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0
    roll: float = 0.0

    @classmethod
    def received(cls, transform: Sequence[Any]) -> Self:
        location, rotation = transform
        return cls(*vector(location), *vector(rotation))

    @property
    def sent(self) -> list[Sequence[float]]:
        return [self[:3], self[3:]]

    def carrying(self, mount: "Transform") -> "Transform":
        """Return where something is that is mounted on this. Sensors see a flat world, so it does not tilt with it."""
        cos = math.cos(math.radians(self.yaw))
        sin = math.sin(math.radians(self.yaw))
        return mount._replace(
            x=self.x + mount.x * cos - mount.y * sin,
            y=self.y + mount.x * sin + mount.y * cos,
            z=self.z + mount.z,
            yaw=math.remainder(self.yaw + mount.yaw, 360),
        )


def option(value: object) -> list[object]:
    return [False] if value is None else [True, value]


def token(stream: int, port: int) -> bytes:
    """Return the address of a stream: by TCP, on this port of the host that the client already has."""
    return struct.pack("<IHBB16x", stream, port, 1, 0)
