"""Opens the servers of either generation of CARLA as one backend."""

from collections.abc import Callable, Mapping

from coach_ext.carla.remote.backend import RemoteBackend
from coach_ext.carla.remote.connection import Connection, Request
from coach_ext.carla.remote.station import Launch, Station
from coach_ext.core.files import SERVER_LOG_FOLDER
from coach_ext.driving.backend import BackendRequest, Capabilities

#: This stands for the port of a server that is yet to be started. Its station then finds a free one.
_PORT_TO_BE_CHOSEN = 0


def _no_files(request: Request) -> Mapping[str, str]:
    return {}


def open_servers(
    request: BackendRequest,
    capabilities: Capabilities,
    connect: Callable[[Request], Connection],
    server_arguments: Callable[[Request], list[str]],
    server_files: Callable[[Request], Mapping[str, str]] = _no_files,
) -> RemoteBackend:
    """Return a backend with a slot for each server, but with no more slots than the request wants.

    `server_arguments` and `server_files` are as in a `Launch`, and matter only if the servers have to be started.
    """
    servers = request.servers
    launch = None
    if servers.script:
        launch = Launch(servers.script, server_arguments, server_files, request.log_folder / SERVER_LOG_FOLDER)
    cameras = {name: pipeline.raw for name, pipeline in request.sensors.items()}
    ports = servers.ports or (_PORT_TO_BE_CHOSEN,) * servers.count
    stations = []
    for port in ports[: request.wanted_slots]:
        server_request = Request(
            host=servers.host,
            port=port,
            town=request.town.name,
            cameras=cameras,
            quality=servers.quality,
            timeout_s=servers.timeout_s,
        )
        stations.append(Station(connect, server_request, launch))
    return RemoteBackend(stations, request.sensors, capabilities)
