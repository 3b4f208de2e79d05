"""Finds free ports for the servers that we start, and warns that CARLA opens them to the network."""

import contextlib
import functools
import os
import socket
import threading

from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.driving.backend import LOOPBACK

#: All ports that are searched lie below the range from which the system draws for outgoing connections.
_LOWEST_PORT = 20000
_PORTS_SEARCHED = 2000
#: Each process begins its search in one of these blocks, by its id, so that two seldom choose the same ports.
_BLOCK_COUNT = 1000
_PORTS_PER_BLOCK = 10

#: A server takes a while to occupy its ports, so being free does not show that they are not spoken for.
_handed_out: set[int] = set()
_handed_out_lock = threading.Lock()
#: A server of CARLA takes so many ports in a row.
PORTS_PER_SERVER = 3


def _are_free(ports: range) -> bool:
    try:
        with contextlib.ExitStack() as probes:
            for port in ports:
                probe = probes.enter_context(socket.socket())
                probe.bind((LOOPBACK, port))
    except OSError:
        return False
    return True


def free_ports(count: int) -> int:
    """Return the first of `count` neighbouring ports that are free, and that no earlier call has handed out."""
    block = os.getpid() % _BLOCK_COUNT
    start = _LOWEST_PORT + block * _PORTS_PER_BLOCK
    with _handed_out_lock:
        for first in range(start, start + _PORTS_SEARCHED, count):
            ports = range(first, first + count)
            if _handed_out.isdisjoint(ports) and _are_free(ports):
                _handed_out.update(ports)
                return first
    raise RunError(f"No {count} neighbouring ports are free from {start} on. Stop what holds them.")


@functools.cache
def warn_of_open_ports(program: str) -> None:
    """Warn, once for each program, that others can reach it. CARLA takes a port to listen on, but no address."""
    console.warn(
        f"{program} listens on every network interface and has no authentication, and CARLA has no option against "
        "that. Keep this machine behind a firewall, or use docker/evaluate.sh, which publishes no port."
    )
