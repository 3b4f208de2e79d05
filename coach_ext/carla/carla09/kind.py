"""CARLA 0.9's entry in the registry of backends."""

import importlib.util

from coach_ext.core.errors import missing_extra
from coach_ext.driving.backend import Backend, BackendKind, BackendRequest, Capabilities
from coach_ext.driving.roads.town import BAKED_TOWNS

_CAPABILITIES = Capabilities(towns=BAKED_TOWNS)


def _require_package() -> None:
    if importlib.util.find_spec("carla") is None:
        raise missing_extra("carla", "The carla09 backend (Python 3.11 or 3.12, on x86-64 Linux or Windows)")


def _open(request: BackendRequest) -> Backend:
    # Listing the backends should load no client.
    from coach_ext.carla.carla09.client import Carla09Connection, server_arguments
    from coach_ext.carla.remote.kind import open_servers

    return open_servers(request, _CAPABILITIES, Carla09Connection, server_arguments)


CARLA09 = BackendKind(
    name="carla09", title="CARLA 0.9", capabilities=_CAPABILITIES, open=_open, require_installed=_require_package
)
