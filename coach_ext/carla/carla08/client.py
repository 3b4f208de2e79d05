"""A client of CARLA 0.8.2 and 0.8.4. It needs neither their PythonClient nor the `carla` package."""

import contextlib
import dataclasses
import time
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from coach_ext.carla.carla08 import messages
from coach_ext.carla.carla08.channel import Channel
from coach_ext.carla.carla08.measurements import MessageReader
from coach_ext.carla.carla08.settings import Settings
from coach_ext.carla.remote.connection import LOADING_FACTOR, DroppedError, Frame, Request, ServerLostError
from coach_ext.carla.remote.images import BYTES_PER_PIXEL, decode_image
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.driving.roads.town import CARLA08_TOWNS, baked_town
from coach_ext.driving.world import STEP_SECONDS, Controls, Identity, Scene

#: These channels are opened anew for each episode.
_EPISODE_CHANNELS = ("stream", "control")
#: A sensor's data begins with its id.
_SENSOR_ID_BYTES = 4
_LONGEST_SHOWN_NAME = 40

#: The server's clock is checked once per episode, over this many steps, and may be off by this share.
_CLOCK_STEPS = 20
_CLOCK_TOLERANCE = 0.03

#: By default a server gives up on a client after 10 s. It starts counting before its frame has reached us.
_RISKY_SILENCE_S = 9.0
#: It can take this many exchanges until we notice that the server has closed a socket.
_EXCHANGES_TO_NOTICE = 3
_SILENCE_REMEDY = (
    "CARLA 0.8 drops a client that is silent for 10 s. Start it with -carla-settings=FILE, where FILE is a relative "
    "path to a file with the lines [CARLA/Server] and ServerTimeOut=86400000."
)


def _identity_of(description: messages.SceneDescription) -> Identity:
    if description.builtin_version:
        return Identity(
            simulator="builtin",
            version=f"coach serve {description.builtin_version}",
            label="built-in simulator through CARLA 0.8's protocol, not CARLA",
        )
    return Identity(simulator="carla08", version="0.8", label="CARLA 0.8")


def _town_name_of(description: messages.SceneDescription) -> str | None:
    """Return the name of the town that a server runs, or None if that cannot be told."""
    name = description.map_name.rpartition("/")[2]
    if name:
        return name
    # CARLA 0.8.2 does not name its map, but its towns differ in their numbers of spawn points.
    names_by_count = {len(baked_town(town).spots): town for town in CARLA08_TOWNS}
    return names_by_count.get(len(description.player_start_spots))


def _image_in(content: memoryview, camera: str, space: Space) -> np.ndarray:
    """Return the image in a camera's message. Raises ServerLostError unless it is a header and pixels of `space`."""
    height, width, _ = space.shape
    header_bytes = len(content) - height * width * BYTES_PER_PIXEL
    if not 0 < header_bytes <= messages.IMAGE_HEADER.size:
        raise ServerLostError(f"its {camera} image is not {space}")
    return decode_image(content[header_bytes:], space)


class Carla08Connection:
    """Implements `Connection`."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._town = baked_town(request.town)
        self._settings = Settings(request.cameras, quality=request.quality)
        #: The open channels, by the names in PORT_OFFSETS.
        self._channels: dict[str, Channel] = {}
        #: When the last exchange with the server ended, and how long we were silent before each of the last few.
        self._heard_at = time.monotonic()
        self._silences_s: deque[float] = deque(maxlen=_EXCHANGES_TO_NOTICE)

        # Each episode replaces these three.
        self._reader = MessageReader(self._town)
        #: By the id that the server has given it, the name of each sensor.
        self._sensor_names: dict[int, str] = {}
        #: The server's game time in each frame so far.
        self._timestamps_ms: list[int] = []

        try:
            self.identity = self._connect()
        except BaseException:
            self.close()
            raise

    def reset(self, scene: Scene) -> Frame:
        settings = dataclasses.replace(
            self._settings, weather=scene.weather, cars=scene.cars, walkers=scene.walkers, seed=scene.seed
        )
        with self._exchange():
            self._start_episode(settings, spawn_point=self._town.spots.index(scene.start))
        return self.step((0, 0, 0))  # The official runner too answers the first frame with an empty control.

    def step(self, controls: Sequence[float]) -> Frame:
        steer, throttle, brake, hand_brake, reverse = Controls(*controls)
        control = messages.Control(
            steer=steer, throttle=throttle, brake=brake, hand_brake=bool(hand_brake), reverse=bool(reverse)
        )
        with self._exchange():
            self._channels["control"].send(control)
            frame = self._read_frame()
            if frame.images.keys() != self._request.cameras.keys():
                raise ServerLostError("a frame lacks a camera's image")
        self._check_clock()
        return frame

    def close(self) -> None:
        for name in list(self._channels):
            self._close_channel(name)

    @contextlib.contextmanager
    def _exchange(self) -> Iterator[None]:
        """Wrap one exchange with the server, and turn any failure of it into a ServerLostError.

        That error is a DroppedError if we had lately been silent for long enough that the server may have given up.
        """
        self._silences_s.append(time.monotonic() - self._heard_at)
        try:
            yield
        except (OSError, DecodeError, ServerLostError) as error:
            cause = str(error) or type(error).__name__
            silence_s = max(self._silences_s)
            if silence_s >= _RISKY_SILENCE_S:
                raise DroppedError(f"{cause}, after waiting {silence_s:.0f} s for us", _SILENCE_REMEDY) from None
            raise ServerLostError(cause) from None
        self._heard_at = time.monotonic()

    def _connect(self) -> Identity:
        """Open the world channel, and learn from a first episode which server this is."""
        with self._exchange():
            self._open_channel("world")
            self._channels["world"].socket.settimeout(self._request.timeout_s * LOADING_FACTOR)
            # As in the official runner, the first episode is thrown away: its spawn points can be wrong.
            description = self._start_episode(self._settings, spawn_point=0)
            self._require_our_town(description)
        return _identity_of(description)

    def _require_our_town(self, description: messages.SceneDescription) -> None:
        running = _town_name_of(description)
        needed = self._town.name
        if running and running != needed:
            raise InputError(
                f"The server at {self._request.host}:{self._request.port} runs {running[:_LONGEST_SHOWN_NAME]}, and "
                f"{needed} is needed. CARLA 0.8 cannot change its town: start it with {needed}, or ask for its town."
            )

    def _start_episode(self, settings: Settings, spawn_point: int) -> messages.SceneDescription:
        """Start an episode at the spawn point of this index. Its first frame is read and thrown away."""
        for name in _EPISODE_CHANNELS:
            self._close_channel(name)
        world_channel = self._channels["world"]
        world_channel.send(messages.RequestNewEpisode(ini_file=settings.to_ini()))
        description = messages.SceneDescription.FromString(bytes(world_channel.receive()))
        world_channel.send(messages.EpisodeStart(player_start_spot_index=spawn_point))
        answer = messages.EpisodeReady.FromString(bytes(world_channel.receive()))
        if not answer.ready:
            raise ServerLostError("it could not start the episode")
        for name in _EPISODE_CHANNELS:
            self._open_channel(name)

        self._reader = MessageReader(self._town)
        self._sensor_names = {sensor.id: sensor.name for sensor in description.sensors}
        self._timestamps_ms = []
        self._read_frame()
        return description

    def _read_frame(self) -> Frame:
        """Read one step from the stream. The frame has the images of those of our cameras that sent one."""
        measurements = messages.Measurements.FromString(bytes(self._channels["stream"].receive()))
        images = self._read_images()
        self._timestamps_ms.append(measurements.game_timestamp)
        return Frame(self._reader.world(measurements), images)

    def _read_images(self) -> dict[str, np.ndarray]:
        """Read the sensors' data up to the empty message that ends a step, and return our cameras' images by name."""
        images: dict[str, np.ndarray] = {}
        while True:
            content = self._channels["stream"].receive()
            if not content:
                return images
            sensor_id = int.from_bytes(content[:_SENSOR_ID_BYTES], "little")
            name = self._sensor_names.get(sensor_id, "")
            if name in self._request.cameras:
                images[name] = _image_in(content, name, self._request.cameras[name])

    def _check_clock(self) -> None:
        """Raise InputError if the server's steps are not STEP_SECONDS long. It judges once, early in each episode."""
        timestamps_ms = self._timestamps_ms[1:]  # The first is that of the frame which was thrown away.
        steps = len(timestamps_ms) - 1
        if steps != _CLOCK_STEPS:
            return
        step_s = (timestamps_ms[-1] - timestamps_ms[0]) / steps / 1000
        if abs(step_s / STEP_SECONDS - 1) > _CLOCK_TOLERANCE:
            raise InputError(
                f"The server's step is {step_s:.3f} s, not {STEP_SECONDS} s. Start it with -benchmark -fps=10."
            )

    def _open_channel(self, name: str) -> None:
        request = self._request
        self._channels[name] = Channel(request.host, request.port + messages.PORT_OFFSETS[name], request.timeout_s)

    def _close_channel(self, name: str) -> None:
        channel = self._channels.pop(name, None)
        if channel:
            channel.socket.close()
