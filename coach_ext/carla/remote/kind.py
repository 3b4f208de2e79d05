"""Opens the servers of either generation of CARLA as one backend."""

from collections.abc import Callable, Mapping

from coach_ext.carla.remote.backend import Launch, RemoteBackend, Station
from coach_ext.carla.remote.connection import Connection, Request
from coach_ext.core.files import SERVER_LOG_FOLDER
from coach_ext.driving.backend import BackendRequest, Capabilities


def _no_files(request: Request) -> Mapping[str, str]:
    return {}


def open_servers(
    request: BackendRequest,
    capabilities: Capabilities,
    connect: Callable[[Request], Connection],
    server_arguments: Callable[[Request], list[str]],
    server_files: Callable[[Request], Mapping[str, str]] = _no_files,
) -> RemoteBackend:
    """Return a backend with a slot for each server. The last two arguments are for servers that it has to start."""
    servers = request.servers
    launch = None
    if servers.script:
        launch = Launch(servers.script, server_arguments, request.log_folder / SERVER_LOG_FOLDER, server_files)
    frames = {name: pipeline.raw for name, pipeline in request.sensors.items()}
    ports = servers.ports or (0,) * servers.count  # A server that is started here is given a free one.
    stations = [
        Station(
            connect, Request(servers.host, port, request.town.name, frames, servers.quality, servers.timeout_s), launch
        )
        for port in ports[: request.wanted_slots]
    ]
    return RemoteBackend(stations, request.sensors, capabilities)
