"""The command line and the settings file with which we start a CARLA 0.8 server."""

from coach_ext.carla.remote.connection import Request
from coach_ext.driving.world import STEP_SECONDS

#: This makes a server wait a day for its client. It takes that from a file at its start only, never from a client.
_PATIENT_SETTINGS = "[CARLA/Server]\nServerTimeOut=86400000\n"


def _settings_file_name(request: Request) -> str:
    """Return a bare name, since some releases ignore an absolute path."""
    return f"CARLA_SETTINGS_{request.port}.ini"


def server_files(request: Request) -> dict[str, str]:
    """Return the texts, by their names, of the files that a server needs in the folder in which it is started."""
    return {_settings_file_name(request): _PATIENT_SETTINGS}


def server_arguments(request: Request) -> list[str]:
    """Return the arguments of CarlaUE4.sh for a server with a fixed step and a small window."""
    return [
        f"/Game/Maps/{request.town}",
        "-carla-server",
        "-benchmark",
        f"-fps={round(1 / STEP_SECONDS)}",
        "-windowed",
        "-ResX=400",
        "-ResY=300",
        "-carla-no-hud",
        f"-carla-settings={_settings_file_name(request)}",
        f"-world-port={request.port}",
    ]
