"""Asks a CARLA 0.9 server what it is. This needs no `carla` package, which would have to be of the server's version."""

import socket
from typing import Any

import msgpack

from coach_ext.carla.server09.wire import MARK
from coach_ext.driving.world import Identity

OWN_SIMULATOR = "builtin"
_LARGEST_ANSWER_BYTES = 2**20


def call(host: str, port: int, timeout_s: float, name: str, *arguments: object) -> Any:
    """Return the value of one call, or None for one without. Raises OSError if it gets none."""
    unpacker = msgpack.Unpacker(max_buffer_size=_LARGEST_ANSWER_BYTES)
    with socket.create_connection((host, port), timeout_s) as connection:
        connection.sendall(msgpack.packb([0, 1, name, [[False], *arguments]]))
        try:
            while True:
                received = connection.recv(2**16)
                if not received:
                    raise ConnectionError("it has closed the connection")
                unpacker.feed(received)
                for _, _, _, ((_, *value),) in unpacker:
                    return value[0] if value else None
        except (ValueError, TypeError, msgpack.UnpackException):
            raise ConnectionError("what listens there does not speak the protocol of CARLA 0.9") from None


def identity_of(version: str, spectators_attributes: dict[str, str]) -> Identity:
    """Return what a server really is. Only `coach serve` marks its spectator."""
    if MARK in spectators_attributes:
        own_version = f"coach serve {spectators_attributes[MARK]} as {version}"
        return Identity(OWN_SIMULATOR, own_version, "built-in simulator through CARLA 0.9's protocol, not CARLA")
    return Identity("carla09", version, f"CARLA {version}")


def identify(host: str, port: int, timeout_s: float) -> Identity:
    """Raises OSError if no server answers."""
    version = call(host, port, timeout_s, "version")
    spectator = call(host, port, timeout_s, "get_spectator")
    try:
        _, _, (_, _, attributes), *_ = spectator
        return identity_of(str(version), {name: value for name, _, value in attributes})
    except (ValueError, TypeError):
        raise ConnectionError("it has no world yet") from None
