"""CARLA 0.8's entry in the registry of backends."""

from coach_ext.driving.backend import Backend, BackendKind, BackendRequest, Capabilities
from coach_ext.driving.roads.town import CARLA08_TOWNS

_CAPABILITIES = Capabilities(
    towns=CARLA08_TOWNS, starts_anywhere=False, loads_towns=False, changes_rate=False, takes_quality=True
)


def _open(request: BackendRequest) -> Backend:
    from coach_ext.carla.carla08 import client
    from coach_ext.carla.remote.kind import open_servers

    return open_servers(request, _CAPABILITIES, client.Carla08Connection, client.server_arguments, client.server_files)


CARLA08 = BackendKind("carla08", "CARLA 0.8", _CAPABILITIES, _open)
