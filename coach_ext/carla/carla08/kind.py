"""CARLA 0.8's entry in the registry of backends."""

from coach_ext.driving.backend import Backend, BackendKind, BackendRequest, Capabilities
from coach_ext.driving.roads.town import CARLA08_TOWNS

_CAPABILITIES = Capabilities(
    towns=CARLA08_TOWNS,
    starts_anywhere=False,
    loads_towns=False,
    changes_rate=False,
    has_later_labels=False,
    takes_quality=True,
)


def _open(request: BackendRequest) -> Backend:
    # Listing the backends should load no client.
    from coach_ext.carla.carla08.client import Carla08Connection
    from coach_ext.carla.carla08.launch import server_arguments, server_files
    from coach_ext.carla.remote.kind import open_servers

    return open_servers(request, _CAPABILITIES, Carla08Connection, server_arguments, server_files)


CARLA08 = BackendKind(name="carla08", title="CARLA 0.8", capabilities=_CAPABILITIES, open=_open)
