"""Keeps one server usable: starts it if it is ours, waits for it, and connects again when it is lost."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from coach_ext.carla.remote.connection import (
    LOADING_FACTOR,
    Connection,
    DroppedError,
    Frame,
    Request,
    ServerLostError,
)
from coach_ext.carla.remote.launcher import ServerProcess
from coach_ext.carla.remote.ports import PORTS_PER_SERVER, free_ports, warn_of_open_ports
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.driving.world import Scene

#: An episode whose server is lost is begun again at most this often.
_MOST_REPEATS = 3
_RETRY_PAUSE_S = 0.25
_STARTING_REMEDY = "It needs working OpenGL (0.8) or Vulkan (0.9), and refuses root."
_ABSENCE_REMEDY = "Start one, check --host and --port, or set CARLA_ROOT."


@dataclass(frozen=True)
class Launch:
    """A launch says how to start a server of our own."""

    script: Path
    #: It returns the script's arguments.
    arguments: Callable[[Request], list[str]]
    #: It returns the files that those arguments refer to, as texts by their names.
    files: Callable[[Request], Mapping[str, str]]
    log_folder: Path


class Station:
    """A station is the place of one server in a backend. It outlives that server's crashes, and its connections."""

    def __init__(self, connect: Callable[[Request], Connection], request: Request, launch: Launch | None) -> None:
        """With a `launch`, the station starts its own server, on a free port in place of the request's."""
        self._connect = connect
        self._launch = launch
        self._request = dataclasses.replace(request, owner=f"coach-ext {uuid.uuid4().hex}")
        #: The running server, if we have started it.
        self._server: ServerProcess | None = None
        self._connection: Connection | None = None
        #: The present episode's scene, and how often the server has been lost in that episode.
        self._scene: Scene | None = None
        self._losses = 0
        #: Another thread may close the station while this one waits for the server.
        self._is_closed = False

    @property
    def _address(self) -> str:
        return f"{self._request.host}:{self._request.port}"

    def connection(self) -> Connection:
        """Return the open connection, or else open one. Raises RunError if no server delivers a frame in time."""
        if self._connection:
            return self._connection
        if self._launch:
            self._start_server(self._launch)
        self._connection = self._wait_for_connection()
        self._note_takeover()
        return self._connection

    def reset(self, scene: Scene) -> Frame:
        """Begin an episode, with a new connection or a new server if need be, and return its first frame."""
        is_repeat = scene is self._scene
        if not is_repeat:
            self._scene = scene
            self._losses = 0
        while True:
            try:
                return self.connection().reset(scene)
            except ServerLostError as error:
                if isinstance(error, DroppedError) and not self._server and not self._is_closed:
                    self._release()  # Between episodes, being dropped costs only a new connection.
                else:
                    self._handle_loss(error)

    def step(self, controls: Sequence[float]) -> Frame | None:
        """Return the next frame, or None if the world was lost. `reset` then brings the server back."""
        try:
            return self.connection().step(controls)
        except ServerLostError as error:
            self._handle_loss(error)
            return None

    def close(self) -> None:
        self._is_closed = True
        self._release()

    def _start_server(self, launch: Launch) -> None:
        port = free_ports(PORTS_PER_SERVER)
        self._request = dataclasses.replace(self._request, port=port)
        log = launch.log_folder / f"CARLA_LOG_{port}.txt"
        console.say(f"Starting {launch.script} on port {port}. Its log is {log}.")
        warn_of_open_ports("CARLA's server")
        self._server = ServerProcess(launch.script, launch.arguments(self._request), log, launch.files(self._request))

    def _wait_for_connection(self) -> Connection:
        """Try to connect until the server has delivered a frame. Raises RunError if it exits, or time runs out."""
        patience_s = self._request.timeout_s
        if self._server:
            patience_s *= LOADING_FACTOR
        deadline = time.monotonic() + patience_s
        has_announced_wait = self._server is not None  # Its start has been announced.
        remedy = ""
        while True:
            try:
                return self._connect(self._request)
            except ServerLostError as error:
                if error.has_taken_over:
                    self._note_takeover()
                # An earlier remedy is kept, since the attempts after a crash only find the server gone.
                remedy = error.remedy or remedy
                if self._server and self._server.exit_status is not None:
                    raise _early_exit_error(self._server, remedy) from None
                if time.monotonic() > deadline or self._is_closed:
                    raise self._no_frame_error(error, patience_s, remedy) from None
            if not has_announced_wait:
                console.say(f"Waiting up to {patience_s:g} s for a server at {self._address}.")
                has_announced_wait = True
            time.sleep(_RETRY_PAUSE_S)

    def _note_takeover(self) -> None:
        """Tell later connections that we have used the server, so that they do not take it for another client's."""
        self._request = dataclasses.replace(self._request, is_reconnection=True)

    def _no_frame_error(self, cause: ServerLostError, patience_s: float, remedy: str) -> RunError:
        sentences = [f"No CARLA server delivered a frame at {self._address} within {patience_s:g} s ({cause})."]
        if self._server:
            sentences.append(f"See {self._server.log}.")
        if remedy:
            sentences.append(remedy)
        elif not self._server:
            sentences.append(_ABSENCE_REMEDY)
        sentences.append("If it is only slow, raise --timeout.")
        return RunError(" ".join(sentences))

    def _handle_loss(self, error: ServerLostError) -> None:
        """Let go of a lost server, and warn of it. Raises RunError if the episode is not to be repeated again."""
        own_server = self._server
        self._release()
        self._losses += 1
        # A remedy tells how to start a server, which is of no use for one that we start.
        remedy = f" {error.remedy}" if error.remedy and not own_server else ""
        if self._losses > _MOST_REPEATS or self._is_closed:
            advice = f" See {own_server.log}." if own_server else remedy
            raise RunError(
                f"The server at {self._address} was lost {self._losses} times in one episode ({error}).{advice} "
                "Finished episodes are kept; run the command again to resume."
            )
        console.warn(
            f"Lost the server at {self._address} ({error}). The episode is not scored, and will be repeated.{remedy}"
        )

    def _release(self) -> None:
        """Close the connection, and stop the server if it is ours, even if closing fails."""
        connection = self._connection
        server = self._server
        self._connection = None
        self._server = None
        with contextlib.ExitStack() as afterwards:
            if server:
                afterwards.callback(server.stop)
            if connection:
                connection.close()


def _early_exit_error(server: ServerProcess, remedy: str) -> RunError:
    return RunError(
        f"The CARLA server exited with status {server.exit_status} before its first frame. "
        f"See {server.log}. {remedy or _STARTING_REMEDY}"
    )
