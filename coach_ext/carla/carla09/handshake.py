"""Reaches a CARLA 0.9 server that may still be starting, and checks its version."""

import time

import carla

from coach_ext.carla.remote.connection import Request
from coach_ext.core.errors import InputError

#: The request's timeout is divided among about this many attempts.
_ATTEMPTS = 10
_SHORTEST_ATTEMPT_S = 1.0
_RETRY_PAUSE_S = 0.25


def reach_server(request: Request) -> tuple[carla.Client, str]:
    """Return a client that the server has answered, and the server's version.

    Raises the library's RuntimeError if no server answers in time, and InputError if its version is not the package's.
    """
    client, server_version = _wait_for_answer(request)
    client_version = client.get_client_version()
    if _release_of(server_version) != _release_of(client_version):
        raise InputError(
            f"The server is CARLA {server_version} and the `carla` package is {client_version}. A mixed pair can "
            f"crash: run a {client_version} server, or install the package that came with yours."
        )
    return client, server_version


def _wait_for_answer(request: Request) -> tuple[carla.Client, str]:
    """Ask the server for its version until it answers, and return the client that got through and that version.

    A `carla.Client` connects only when it is made. If nothing listened then, it waits out any timeout in vain, so each
    attempt is short and has a new client.
    """
    attempt_s = max(request.timeout_s / _ATTEMPTS, _SHORTEST_ATTEMPT_S)
    deadline = time.monotonic() + request.timeout_s
    while True:
        is_last_attempt = time.monotonic() > deadline
        try:
            client = carla.Client(request.host, request.port)
            client.set_timeout(attempt_s)
            return client, client.get_server_version()
        except RuntimeError:
            if is_last_attempt:
                raise
            time.sleep(_RETRY_PAUSE_S)  # An attempt fails at once if the host's name is not known yet.


def _release_of(version: str) -> str:
    """Return a version without the suffix of its build, such as "0.9.16" for "0.9.16-dirty"."""
    return version.partition("-")[0]
