"""Several servers as one backend, with a slot for each."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coach_ext.carla.remote.connection import (
    LOADING_FACTOR,
    Connection,
    DroppedError,
    Frame,
    Request,
    ServerLostError,
)
from coach_ext.carla.remote.launcher import ServerProcess, free_ports, warn_of_open_ports
from coach_ext.core import console
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.spaces import Batch
from coach_ext.driving.backend import Capabilities
from coach_ext.driving.world import Scene, World
from coach_ext.filters.pipeline import Pipeline

MOST_REPEATS = 3
_RETRY_S = 0.25
_STARTING_REMEDY = "It needs working OpenGL (0.8) or Vulkan (0.9), and refuses root."
_ABSENCE_REMEDY = "Start one, check --host and --port, or set CARLA_ROOT."


@dataclass(frozen=True)
class Launch:
    """How to start a server of our own."""

    script: Path
    arguments: Callable[[Request], list[str]]
    log_folder: Path
    #: The names and texts of the files that its arguments refer to.
    files: Callable[[Request], Mapping[str, str]]


class Station:
    def __init__(self, connect: Callable[[Request], Connection], request: Request, launch: Launch | None) -> None:
        """With a `launch`, the request's port is replaced by a free one."""
        self._connect, self._launch = connect, launch
        self._request = dataclasses.replace(request, owner=f"coach-ext {uuid.uuid4().hex}")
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
            warn_of_open_ports("CARLA's server")
            arguments, files = self._launch.arguments(self._request), self._launch.files(self._request)
            self._server = ServerProcess(self._launch.script, arguments, log, files)
        patience_s = self._request.timeout_s * (LOADING_FACTOR if self._server else 1)
        deadline, waiting = time.monotonic() + patience_s, bool(self._server)
        remedy = ""  # Kept, since the attempts after a crash only find the server gone.
        while True:
            try:
                self._connection = self._connect(self._request)
                self._request = dataclasses.replace(self._request, is_reconnection=True)
                return self._connection
            except ServerLostError as error:
                if error.has_taken_over:
                    self._request = dataclasses.replace(self._request, is_reconnection=True)
                remedy = error.remedy or remedy
                if self._server and self._server.exit_status is not None:
                    raise RunError(
                        f"The CARLA server exited with status {self._server.exit_status} before its first frame. See "
                        f"{self._server.log}. {remedy or _STARTING_REMEDY}"
                    ) from None
                if time.monotonic() > deadline or self._closed:
                    if self._server:
                        remedy = f"See {self._server.log}. {remedy}".strip()
                    raise RunError(
                        f"No CARLA server delivered a frame at {self._address} within {patience_s:g} s ({error}). "
                        f"{remedy or _ABSENCE_REMEDY} If it is only slow, raise --timeout."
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
                if isinstance(error, DroppedError) and not (self._server or self._closed):
                    self._release()  # Between episodes, a new connection is all that it costs.
                else:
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
        remedy = f" {error.remedy}" if error.remedy and not self._server else ""
        self._release()
        self._losses += 1
        if self._losses > MOST_REPEATS or self._closed:
            raise RunError(
                f"The server at {self._address} was lost {self._losses} times in one episode ({error}).{log}{remedy} "
                "Finished episodes are kept; run the command again to resume."
            )
        console.warn(
            f"Lost the server at {self._address} ({error}). The episode is not scored, and will be repeated.{remedy}"
        )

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


class RemoteBackend:
    """Implements `Backend`. Servers render whole frames, which are cropped and shrunk here to each pipeline's entry."""

    def __init__(
        self, stations: Sequence[Station], cameras: Mapping[str, Pipeline], capabilities: Capabilities
    ) -> None:
        self.capabilities = capabilities
        self.slots, self._stations = len(stations), stations
        self._reframers = {name: pipeline.stored_reader() for name, pipeline in cameras.items()}
        self._frames: dict[int, Frame] = {}
        self._due: dict[int, Scene] = {}
        self._threads = ThreadPoolExecutor(self.slots, thread_name_prefix="server")
        try:
            self.identity, *others = self._threads.map(lambda station: station.connection().identity, stations)
            if strangers := [identity for identity in others if identity != self.identity]:
                raise InputError(f"The servers differ: {self.identity.label} and {strangers[0].label}. Use one kind.")
        except BaseException:
            self.close()
            raise

    def reset(self, slot: int, scene: Scene) -> None:
        """Put off until a world is needed, so that servers reset together and none waits out the others' turns."""
        self._due[slot] = scene

    def _reset_due(self) -> None:
        due, self._due = self._due, {}
        frames = self._threads.map(lambda slot: self._stations[slot].reset(due[slot]), due)
        self._frames.update(zip(due, frames, strict=True))

    def _frame(self, slot: int) -> Frame:
        if slot in self._due:
            self._reset_due()
        return self._frames[slot]

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        self._reset_due()
        stepped = self._threads.map(lambda slot, row: self._stations[slot].step(row), slots, controls.tolist())
        frames = dict(zip(slots.tolist(), stepped, strict=True))
        self._frames |= {slot: frame for slot, frame in frames.items() if frame}
        return [slot for slot, frame in frames.items() if not frame]

    def world(self, slot: int) -> World:
        return self._frame(slot).world

    def readings(self, slots: np.ndarray) -> Batch:
        return {
            name: np.concatenate([reframe(self._frame(slot).images[name][None]) for slot in slots])
            for name, reframe in self._reframers.items()
        }

    def footage(self, slot: int) -> np.ndarray | None:
        return self._frame(slot).images.get(CAMERA)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._threads.shutdown, wait=False, cancel_futures=True)
            for station in self._stations:
                stack.callback(station.close)
