"""Starts Ray on this machine, or joins a cluster."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coach_ext.core.errors import InputError, RunError, missing_extra

_KNOCK_SECONDS = 5


@dataclass(frozen=True)
class Cluster:
    #: Of a running cluster. Without it, Ray is started here, with the resources below.
    address: str | None = None
    #: On a running cluster, the most workers that are used at once.
    cpus: int | None = None
    gpus: int | None = None
    resources: dict[str, float] = field(default_factory=dict)
    temp_folder: Path | None = None


def import_ray(purpose: str = "Work on several workers") -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "1")  # A worker that asks for no GPU sees none.
    try:
        import ray
    except ImportError:
        raise missing_extra("ray", purpose) from None
    return ray


@contextlib.contextmanager
def private_nodes() -> Iterator[None]:
    """Nodes that are started meanwhile listen on loopback, and have no dashboard process.

    Ray starts that process even when the dashboard and the statistics are off, and it then asks the metadata addresses
    of three clouds where it runs. Neither this nor loopback on Linux has a public option. Workers also keep
    this process's priority, where Ray's own would let any other program starve them.
    """
    from unittest import mock

    import_ray()
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_worker_niceness="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.services.start_api_server", return_value=("", None)),
    ):
        yield


def _knock(address: str) -> None:
    """Ray would try an address that does not answer for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"{address!r} is not a Ray address. On a node of the cluster, give HOST:PORT or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one, or use -n.") from None


@contextlib.contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Yields the `ray` module. A connection that the program already has is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    if cluster.address not in (None, "auto"):
        _knock(str(cluster.address))
    local = {
        "address": "local",
        "num_cpus": cluster.cpus,
        "num_gpus": cluster.gpus,
        "resources": cluster.resources or None,
        "include_dashboard": False,
        "_temp_dir": cluster.temp_folder and str(cluster.temp_folder.resolve()),
    }
    on_termination = signal.getsignal(signal.SIGTERM)
    # Ray would also exchange a loopback address for this machine's outer one.
    is_private = not cluster.address or cluster.address.startswith(("127.", "localhost:", "[::1]:"))
    with private_nodes() if is_private else contextlib.nullcontext():
        try:
            try:
                where = {"address": cluster.address} if cluster.address else local
                ray.init(**where, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, RuntimeError, ValueError) as error:
                if cluster.address:
                    raise InputError(f"Cannot join the Ray cluster at {cluster.address}: {error}") from None
                raise RunError(f"Ray did not start: {error}") from None
            if threading.current_thread() is threading.main_thread():  # Ray's own handler would exit without saving.
                signal.signal(signal.SIGTERM, on_termination)
            yield ray
        finally:
            ray.shutdown()
