"""One server and our connection to it, kept alive through crashes and hangs."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.driving.remote.connection import LOADING_FACTOR, Connection, Frame, Request, ServerLostError
from coach_ext.driving.remote.launcher import ServerProcess, free_ports
from coach_ext.driving.world import Scene

MOST_REPEATS = 3
_RETRY_S = 0.25


@dataclass(frozen=True)
class Launch:
    """How to start a server of our own."""

    script: Path
    arguments: Callable[[Request], list[str]]
    log_folder: Path


class Station:
    def __init__(self, connect: Callable[[Request], Connection], request: Request, launch: Launch | None) -> None:
        """With a `launch`, the request's port is replaced by a free one."""
        self._connect, self._request, self._launch = connect, request, launch
        self._server: ServerProcess | None = None
        self._connection: Connection | None = None
        self._scene: Scene | None = None
        self._losses = 0
        self._closed = False

    @property
    def _address(self) -> str:
        return f"{self._request.host}:{self._request.port}"

    def connection(self) -> Connection:
        """The open connection; or a new one, as soon as the server has delivered a frame."""
        if self._connection:
            return self._connection
        if self._launch:
            self._request = dataclasses.replace(self._request, port=free_ports(3))
            log = self._launch.log_folder / f"CARLA_LOG_{self._request.port}.txt"
            console.say(f"Starting {self._launch.script} on port {self._request.port}. Its log is {log}.")
            self._server = ServerProcess(self._launch.script, self._launch.arguments(self._request), log)
        patience_s = self._request.timeout_s * (LOADING_FACTOR if self._server else 1)
        deadline, waiting = time.monotonic() + patience_s, bool(self._server)
        while True:
            try:
                self._connection = self._connect(self._request)
                return self._connection
            except ServerLostError as error:
                if self._server and self._server.exit_status is not None:
                    raise RunError(
                        f"The CARLA server exited with status {self._server.exit_status} before its first frame. See "
                        f"{self._server.log}. It needs working OpenGL (0.8) or Vulkan (0.9), and refuses root."
                    ) from None
                if time.monotonic() > deadline or self._closed:
                    remedy = (
                        f"See {self._server.log}"
                        if self._server
                        else "Start one, check --host and --port, or set CARLA_ROOT"
                    )
                    raise RunError(
                        f"No CARLA server delivered a frame at {self._address} within {patience_s:g} s ({error}). "
                        f"{remedy}. If it is only slow, raise --timeout."
                    ) from None
            if not waiting:
                console.say(f"Waiting up to {patience_s:g} s for a server at {self._address}.")
                waiting = True
            time.sleep(_RETRY_S)

    def reset(self, scene: Scene) -> Frame:
        if scene is not self._scene:
            self._scene, self._losses = scene, 0
        while True:
            try:
                return self.connection().reset(scene)
            except ServerLostError as error:
                self._lost(error)

    def step(self, controls: Sequence[float]) -> Frame | None:
        """None if the world was lost. `reset` then brings the server back."""
        try:
            return self.connection().step(controls)
        except ServerLostError as error:
            self._lost(error)
            return None

    def _lost(self, error: ServerLostError) -> None:
        log = f" See {self._server.log}." if self._server else ""
        self._release()
        self._losses += 1
        if self._losses > MOST_REPEATS or self._closed:
            raise RunError(
                f"The server at {self._address} was lost {self._losses} times in one episode ({error}).{log} "
                "Finished episodes are kept; run the command again to resume."
            )
        console.warn(f"Lost the server at {self._address} ({error}). The episode is not scored, and will be repeated.")

    def _release(self) -> None:
        connection, server, self._connection, self._server = self._connection, self._server, None, None
        with contextlib.ExitStack() as stack:
            if server:
                stack.callback(server.stop)
            if connection:
                connection.close()

    def close(self) -> None:
        self._closed = True
        self._release()
