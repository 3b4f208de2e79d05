"""Keeps a server ready for an evaluator: one of ours, a real one that we start, or one that is running."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from coach_ext.carla.carla09 import probe
from coach_ext.carla.carla09.client import server_arguments
from coach_ext.carla.remote.connection import Request
from coach_ext.carla.remote.launcher import ServerProcess
from coach_ext.carla.remote.ports import PORTS_PER_SERVER, free_ports
from coach_ext.carla.server09.wire import DIALECTS
from coach_ext.core.errors import InputError, RunError
from coach_ext.driving.backend import LOOPBACK, Servers
from coach_ext.driving.world import Identity

_RETRY_PAUSE_S = 0.25
#: An evaluator's traffic manager first reads whatever map the server has, and this one is the smallest.
_IDLE_TOWN = "Town02"
#: It returns the command that starts a server on a port.
_Command = Callable[[int], Sequence[str]]


class Station:
    """The place of one server, which outlasts that server's crashes."""

    def __init__(self, host: str, port: int, command: _Command | None, log: Path) -> None:
        """With a `command`, it starts its own server, on a free port in place of this one."""
        self.address = (host, port)
        self._command = command
        self._log = log
        self._server: ServerProcess | None = None

    @property
    def has_lost_its_server(self) -> bool:
        """Whether a server that we have started has ended."""
        return self._server is not None and self._server.exit_status is not None

    def answers(self, patience_s: float) -> bool:
        try:
            probe.identify(*self.address, patience_s)
        except OSError:
            return False
        return True

    def ready(self, patience_s: float, is_stopped: Callable[[], bool] = lambda: False) -> Identity:
        """Start the server if need be, wait until it answers, and return what it is. Raises RunError if it does not."""
        if self.has_lost_its_server:
            self.stop()
        if self._command and not self._server:
            self.address = (LOOPBACK, free_ports(PORTS_PER_SERVER))
            program, *arguments = self._command(self.address[1])
            self._server = ServerProcess(Path(program), arguments, self._log, {})
        deadline = time.monotonic() + patience_s
        while True:
            try:
                identity = probe.identify(*self.address, patience_s)
                if identity.simulator == probe.OWN_SIMULATOR:
                    probe.call(*self.address, patience_s, "load_new_episode", _IDLE_TOWN, True, 0)
                return identity
            except OSError as error:
                if self.has_lost_its_server or time.monotonic() > deadline or is_stopped():
                    remedy = f"See {self._log}." if self._server else "Start one, or check --host and --port."
                    host, port = self.address
                    raise RunError(f"No CARLA server answers at {host}:{port} ({error}). {remedy}") from None
            time.sleep(_RETRY_PAUSE_S)

    def stop(self) -> None:
        """End the server if we have started it. The next `ready` then starts another."""
        if self._server:
            self._server.stop()
        self._server = None


def own_stations(version: str, count: int, log_folder: Path) -> list[Station]:
    """Return stations that run `coach serve` for a client of this version."""
    if version not in DIALECTS:
        raise InputError(
            f"The evaluator has CARLA {version}, and the built-in simulator serves {' and '.join(DIALECTS)}. "
            "Install one of those there, or add --backend carla09 for a real CARLA."
        )

    def command(port: int) -> list[str]:
        flags = ["--carla", version, "--town", _IDLE_TOWN, "--port", str(port)]
        return [sys.executable, "-P", "-m", "coach_ext", "serve", *flags]

    return [Station(LOOPBACK, 0, command, log_folder / f"server_{number}.txt") for number in range(count)]


def carla_stations(servers: Servers, log_folder: Path) -> list[Station]:
    """Return stations for servers that are running, or that are to be started from CARLA_ROOT."""

    def command(port: int) -> list[str]:
        request = Request(LOOPBACK, port, "", {}, servers.quality, servers.timeout_s)
        return [str(servers.script), *server_arguments(request)]

    ports = servers.ports or (0,) * servers.count
    logs = [log_folder / f"server_{number}.txt" for number in range(len(ports))]
    return [
        Station(servers.host, port, command if servers.script else None, log)
        for port, log in zip(ports, logs, strict=True)
    ]
