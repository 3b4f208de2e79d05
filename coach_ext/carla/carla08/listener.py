"""The server's side of CARLA 0.8's three ports. It serves one episode at a time, and outlives any bad client."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, Protocol

from google.protobuf.message import DecodeError, Message

from coach_ext.carla.carla08 import messages
from coach_ext.carla.carla08.measurements import write_transform
from coach_ext.carla.carla08.settings import Settings
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import STEP_SECONDS

_LARGEST_MESSAGE_BYTES = 2**20
#: A RequestNewEpisode begins with this byte, which says "field 1, with a length". An EpisodeStart's is a number.
_REQUEST_TAG = b"\x0a"

_ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None]


class Episode(Protocol):
    """An episode is the simulation behind the stream and control ports."""

    def frame(self) -> bytes:
        """Return all that the stream carries for the present step."""

    def step(self, control: messages.Control) -> None:
        """Advance the world by one step under a client's control."""


class _Link(NamedTuple):
    """A link is a client's connection to one port."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


async def _receive(reader: asyncio.StreamReader) -> bytes:
    """Return the content of a client's next message."""
    (length,) = messages.LENGTH.unpack(await reader.readexactly(messages.LENGTH.size))
    if length > _LARGEST_MESSAGE_BYTES:
        raise InputError(f"It announced a message of {length:,} bytes; the limit is {_LARGEST_MESSAGE_BYTES:,}.")
    return await reader.readexactly(length)


async def _send(writer: asyncio.StreamWriter, message: Message) -> None:
    writer.write(messages.framed(message))
    await writer.drain()


@contextlib.contextmanager
def _until_client_fails() -> Iterator[None]:
    """End the block if its client leaves or sends something wrong, and let the server go on."""
    try:
        yield
    except (asyncio.IncompleteReadError, OSError):
        pass  # A client may leave at any time.
    except (InputError, DecodeError) as error:
        console.warn(f"Dropped a client. {error}")


class _Session:
    """A session plays one episode, as soon as its client has connected to both the stream and the control port."""

    def __init__(self, episode: Episode, is_synchronous: bool) -> None:
        self._episode = episode
        self._is_synchronous = is_synchronous
        #: The client's links, by the names of their ports.
        self._links: dict[str, _Link] = {}
        self._has_both_links = asyncio.Event()
        self._latest_control = messages.Control()
        self._task = asyncio.create_task(self._run())

    def join(self, port_name: str, link: _Link) -> bool:
        """Take a link to the "stream" or the "control" port. Returns False if the session has one, or is over."""
        if port_name in self._links or self._task.done():
            return False
        self._links[port_name] = link
        if "stream" in self._links and "control" in self._links:
            self._has_both_links.set()
        return True

    def end(self) -> None:
        self._task.cancel()
        for link in self._links.values():
            link.writer.transport.abort()  # Closing would wait for a client that has stopped reading.

    async def _run(self) -> None:
        await self._has_both_links.wait()
        receiving = None
        if not self._is_synchronous:
            receiving = asyncio.create_task(self._keep_receiving_controls())
        try:
            with _until_client_fails():
                while True:
                    await self._play_step()
        finally:
            if receiving:
                receiving.cancel()
            self.end()

    async def _play_step(self) -> None:
        """Send a frame, wait, and step. In synchronous mode the wait is for a control, and otherwise for real time."""
        loop = asyncio.get_running_loop()
        step_due = loop.time() + STEP_SECONDS
        stream = self._links["stream"].writer
        stream.write(self._episode.frame())
        await stream.drain()
        if self._is_synchronous:
            await self._receive_control()
        else:
            await asyncio.sleep(step_due - loop.time())
        self._episode.step(self._latest_control)

    async def _receive_control(self) -> None:
        content = await _receive(self._links["control"].reader)
        self._latest_control = messages.Control.FromString(content)

    async def _keep_receiving_controls(self) -> None:
        with _until_client_fails():
            while True:
                await self._receive_control()
        self.end()


class Listener:
    """A listener answers clients on the three ports. A client that starts an episode ends the one in progress."""

    def __init__(self, town: Town, version: str, new_episode: Callable[[Settings, int], Episode]) -> None:
        """`version` is the built-in simulator's. `new_episode` takes a client's settings and a spawn point's index."""
        self._town = town
        self._version = version
        self._new_episode = new_episode
        self._session: _Session | None = None

    async def listen(self, host: str, port: int) -> None:
        """Serve until cancelled. Raises InputError if one of the three ports cannot be opened."""
        # The world port opens last, since clients take it to mean that the server is ready.
        handlers: dict[str, _ConnectionHandler] = {
            "control": functools.partial(self._pass_to_session, "control"),
            "stream": functools.partial(self._pass_to_session, "stream"),
            "world": self._answer_on_world_port,
        }
        with contextlib.ExitStack() as open_ports:
            for port_name, handler in handlers.items():
                server = await _open_port(host, port + messages.PORT_OFFSETS[port_name], handler)
                open_ports.callback(server.close)
            last_port = port + max(messages.PORT_OFFSETS.values())
            console.say(
                f"Serving {self._town.name} (built-in simulator, not CARLA) on {host}, ports {port} to {last_port}."
            )
            await asyncio.Event().wait()  # Nothing ever sets it.

    def _pass_to_session(self, port_name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Give a new connection to the present session, or close it if no session is waiting for one."""
        is_taken = self._session is not None and self._session.join(port_name, _Link(reader, writer))
        if not is_taken:
            writer.close()

    async def _answer_on_world_port(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one client's requests for episodes until it leaves, and then end the session that it has started."""
        settings = None
        own_session = None
        with contextlib.closing(writer), _until_client_fails(), contextlib.suppress(asyncio.CancelledError):
            while True:
                content = await _receive(reader)
                if settings is None or content.startswith(_REQUEST_TAG):
                    settings = _requested_settings(content)
                    await _send(writer, self._describe_scene(settings))
                else:
                    spawn_point = messages.EpisodeStart.FromString(content).player_start_spot_index
                    own_session = self._start_session(settings, spawn_point)
                    await _send(writer, messages.EpisodeReady(ready=own_session is not None))
        if own_session:
            own_session.end()

    def _describe_scene(self, settings: Settings) -> messages.SceneDescription:
        description = messages.SceneDescription(map_name=self._town.name, builtin_version=self._version)
        for spawn_point in self._town.spots:
            write_transform(description.player_start_spots.add(), spawn_point)
        for sensor_id, name in enumerate(settings.cameras, start=1):
            description.sensors.add(id=sensor_id, type=messages.CAMERA_SENSOR, name=name)
        return description

    def _start_session(self, settings: Settings, spawn_point: int) -> _Session | None:
        """Return a new session, which replaces the present one. Returns None if the town has no such spawn point."""
        town = self._town
        if spawn_point >= len(town.spots):
            console.warn(f"A client asked for start spot {spawn_point}, and {town.name} has {len(town.spots)}.")
            return None
        if self._session:
            self._session.end()
        self._session = _Session(self._new_episode(settings, spawn_point), settings.synchronous)
        return self._session


def _requested_settings(content: bytes) -> Settings:
    """Return the settings in a RequestNewEpisode. An empty message is one that asks for the defaults."""
    if content and not content.startswith(_REQUEST_TAG):
        raise InputError("Its first message is not a RequestNewEpisode.")
    return Settings.from_ini(messages.RequestNewEpisode.FromString(content).ini_file)


async def _open_port(host: str, port: int, handler: _ConnectionHandler) -> asyncio.Server:
    try:
        return await asyncio.start_server(handler, host, port)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
