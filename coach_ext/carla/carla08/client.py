"""A client of CARLA 0.8.2 and 0.8.4. It needs neither their PythonClient nor the `carla` package."""

import contextlib
import dataclasses
import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from coach_ext.carla.carla08 import messages
from coach_ext.carla.carla08.measurements import MessageReader
from coach_ext.carla.carla08.settings import Settings
from coach_ext.carla.remote.connection import (
    LOADING_FACTOR,
    DroppedError,
    Frame,
    Request,
    ServerLostError,
    decode_image,
)
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.town import CARLA08_TOWNS, baked_town
from coach_ext.driving.world import STEP_SECONDS, Identity, Scene

_LARGEST_MESSAGE_BYTES = 2**27
#: The clock is checked once per episode, over this many steps.
_CLOCK_STEPS = 20
#: By default a server gives up on a client after 10 s. It starts counting before its frame has reached us.
_RISKY_SILENCE_S = 9.0
#: A closed socket can take this many calls to show.
_CALLS_TO_NOTICE = 3
#: A day. A server takes this from a file at its start only, and ignores it in a client's settings.
_PATIENT_SETTINGS = "[CARLA/Server]\nServerTimeOut=86400000\n"
_SILENCE_REMEDY = (
    "CARLA 0.8 drops a client that is silent for 10 s. Start it with -carla-settings=FILE, where FILE is a relative "
    "path to a file with the lines [CARLA/Server] and ServerTimeOut=86400000."
)


def server_files(request: Request) -> dict[str, str]:
    return {f"CARLA_SETTINGS_{request.port}.ini": _PATIENT_SETTINGS}


def server_arguments(request: Request) -> list[str]:
    fixed = [
        "-carla-server",
        "-benchmark",
        f"-fps={round(1 / STEP_SECONDS)}",
        "-windowed",
        "-ResX=400",
        "-ResY=300",
        "-carla-no-hud",
    ]
    (settings,) = server_files(request)  # A bare name, since some releases ignore an absolute path.
    return [f"/Game/Maps/{request.town}", *fixed, f"-carla-settings={settings}", f"-world-port={request.port}"]


class _Channel:
    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        self.socket = socket.create_connection((host, port), timeout_s)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: Any) -> None:
        self.socket.sendall(messages.framed(message))

    def _exactly(self, count: int) -> memoryview:
        content, filled = memoryview(bytearray(count)), 0
        while filled < count:
            received = self.socket.recv_into(content[filled:])
            if not received:
                raise ServerLostError("it closed the connection")
            filled += received
        return content

    def receive(self) -> memoryview:
        (length,) = messages.LENGTH.unpack(self._exactly(messages.LENGTH.size))
        if length > _LARGEST_MESSAGE_BYTES:
            raise ServerLostError("it does not speak CARLA 0.8's protocol")
        return self._exactly(length)


class Carla08Connection:
    """Implements `Connection`."""

    def __init__(self, request: Request) -> None:
        self._request, self._town = request, baked_town(request.town)
        self._channels: dict[str, _Channel] = {}
        self._settings = Settings(request.cameras, quality=request.quality)
        self._heard_at, self._silences_s = time.monotonic(), deque[float](maxlen=_CALLS_TO_NOTICE)
        try:
            with self._talking():
                self._channels["world"] = _Channel(request.host, request.port, request.timeout_s)
                self._channels["world"].socket.settimeout(request.timeout_s * LOADING_FACTOR)
                # As in the official runner, the first episode is thrown away: its start spots can be wrong.
                self._identify(self._start(self._settings, 0))
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        self._silences_s.append(time.monotonic() - self._heard_at)
        try:
            yield
        except (OSError, DecodeError, ServerLostError) as error:
            cause, silence_s = str(error) or type(error).__name__, max(self._silences_s)
            if silence_s >= _RISKY_SILENCE_S:
                raise DroppedError(f"{cause}, after waiting {silence_s:.0f} s for us", _SILENCE_REMEDY) from None
            raise ServerLostError(cause) from None
        self._heard_at = time.monotonic()

    def _identify(self, scene: Any) -> None:
        # 0.8.2 does not name its map.
        by_spots = {len(baked_town(name).spots): name for name in CARLA08_TOWNS}
        town = scene.map_name.rpartition("/")[2] or by_spots.get(len(scene.player_start_spots), self._town.name)
        if town != self._town.name:
            raise InputError(
                f"The server at {self._request.host}:{self._request.port} runs {town[:40]}, and {self._town.name} is "
                f"needed. CARLA 0.8 cannot change its town: start it with {self._town.name}, or ask for its town."
            )
        if scene.builtin_version:
            label = "built-in simulator through CARLA 0.8's protocol, not CARLA"
            self.identity = Identity("builtin", f"coach serve {scene.builtin_version}", label)
        else:
            self.identity = Identity("carla08", "0.8", "CARLA 0.8")

    def _start(self, settings: Settings, spot: int) -> Any:
        self._hang_up("stream", "control")
        request, world = self._request, self._channels["world"]
        world.send(messages.RequestNewEpisode(ini_file=settings.to_ini()))
        scene = messages.SceneDescription.FromString(bytes(world.receive()))
        self._sensors = {sensor.id: sensor.name for sensor in scene.sensors}
        world.send(messages.EpisodeStart(player_start_spot_index=spot))
        if not messages.EpisodeReady.FromString(bytes(world.receive())).ready:
            raise ServerLostError("it could not start the episode")
        for offset, name in enumerate(("stream", "control"), 1):
            self._channels[name] = _Channel(request.host, request.port + offset, request.timeout_s)
        self._clock_ms: list[int] = []
        self._reader = MessageReader(self._town)
        self._read_frame(complete=False)
        return scene

    def _read_frame(self, complete: bool = True) -> Frame:
        stream, images = self._channels["stream"], {}
        measurements = messages.Measurements.FromString(bytes(stream.receive()))
        while content := stream.receive():
            name = self._sensors.get(int.from_bytes(content[:4], "little"), "")
            if space := self._request.cameras.get(name):
                size = 4 * space.shape[0] * space.shape[1]
                if not 0 < len(content) - size <= messages.IMAGE_HEADER.size:
                    raise ServerLostError(f"its {name} image is not {space}")
                images[name] = decode_image(content[-size:], space)
        if complete and images.keys() != self._request.cameras.keys():
            raise ServerLostError("a frame lacks a camera's image")
        self._clock_ms.append(measurements.game_timestamp)
        return Frame(self._reader.world(measurements), images)

    def reset(self, scene: Scene) -> Frame:
        settings = dataclasses.replace(
            self._settings, weather=scene.weather, cars=scene.cars, walkers=scene.walkers, seed=scene.seed
        )
        with self._talking():
            self._start(settings, self._town.spots.index(scene.start))
        return self.step((0, 0, 0))  # The official runner too answers the first frame with an empty control.

    def step(self, controls: Sequence[float]) -> Frame:
        with self._talking():
            self._channels["control"].send(messages.Control(steer=controls[0], throttle=controls[1], brake=controls[2]))
            frame = self._read_frame()
        if len(self._clock_ms) == _CLOCK_STEPS + 2:
            step_s = (self._clock_ms[-1] - self._clock_ms[1]) / _CLOCK_STEPS / 1000
            if abs(step_s / STEP_SECONDS - 1) > 0.03:
                raise InputError(
                    f"The server's step is {step_s:.3f} s, not {STEP_SECONDS} s. Start it with -benchmark -fps=10."
                )
        return frame

    def _hang_up(self, *names: str) -> None:
        for name in names:
            if channel := self._channels.pop(name, None):
                channel.socket.close()

    def close(self) -> None:
        self._hang_up(*self._channels)
