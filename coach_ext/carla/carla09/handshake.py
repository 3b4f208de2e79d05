"""Reaches a 0.9 server that may still be starting, and checks its version."""

import time
from typing import Any

import carla

from coach_ext.carla.remote.connection import Request
from coach_ext.core.errors import InputError

_ATTEMPTS, _SHORTEST_ATTEMPT_S, _PAUSE_S = 10, 1.0, 0.25


def reach(request: Request) -> tuple[Any, str]:
    """A client that the server has answered, and the server's version.

    A `carla.Client` connects only when it is made. If nothing listened then, it waits out any timeout in vain, so each
    attempt is short and has a new one.
    """
    deadline = time.monotonic() + request.timeout_s
    while True:
        is_last = time.monotonic() > deadline
        try:
            client = carla.Client(request.host, request.port)
            client.set_timeout(max(request.timeout_s / _ATTEMPTS, _SHORTEST_ATTEMPT_S))
            version = client.get_server_version()
            break
        except RuntimeError:
            if is_last:
                raise
            time.sleep(_PAUSE_S)  # A host's name that is not known yet fails at once.
    own_version = client.get_client_version()
    if version.partition("-")[0] != own_version.partition("-")[0]:
        raise InputError(
            f"The server is CARLA {version} and the `carla` package is {own_version}. A mixed pair can crash: "
            f"run a {own_version} server, or install the package that came with yours."
        )
    return client, version
