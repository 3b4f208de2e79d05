"""The built-in simulator as a CARLA 0.8 server: the three ports, and one episode at a time."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from coach_ext.carla.carla08 import messages
from coach_ext.carla.carla08.measurements import set_transform, to_message
from coach_ext.carla.carla08.settings import Settings, post_processing
from coach_ext.carla.remote.connection import encode_image
from coach_ext.core import console
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.core.driving_spaces import ACTION_SPACE, CAMERA, camera_space
from coach_ext.core.errors import InputError
from coach_ext.driving.experts.pilots import Pilot
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS, Pose, Scene, pose_of
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import IDENTITY

_SLOTS = np.zeros(1, int)
#: The autopilot takes a new goal this far before its old one, since it must see beyond the next junction.
_NEW_GOAL_WITHIN_M = 45.0
_LARGEST_MESSAGE_BYTES = 2**20
#: How a RequestNewEpisode begins: field 1, with a length. An EpisodeStart's field 1 is a number.
_REQUEST_TAG = b"\x0a"
_Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def _receive(reader: asyncio.StreamReader) -> bytes:
    (length,) = messages.LENGTH.unpack(await reader.readexactly(messages.LENGTH.size))
    if length > _LARGEST_MESSAGE_BYTES:
        raise InputError(f"It announced a message of {length:,} bytes; the limit is {_LARGEST_MESSAGE_BYTES:,}.")
    return await reader.readexactly(length)


def describe_scene(town: Town, settings: Settings) -> Any:
    scene = messages.SceneDescription(map_name=town.name, builtin_version=IDENTITY.version)
    for spot in town.spots:
        set_transform(scene.player_start_spots.add(), *spot)
    for number, name in enumerate(settings.cameras, 1):
        scene.sensors.add(id=number, type=messages.CAMERA_SENSOR, name=name)
    return scene


class ServedEpisode:
    def __init__(self, town: Town, settings: Settings, spot: int) -> None:
        self._town, self._settings, self._steps = town, settings, 0
        seed = spot if settings.seed is None else settings.seed
        self._simulator = Simulator(town, {name: Pipeline(space, {}) for name, space in settings.cameras.items()}, 1)
        #: By the kind of actor, the total impulse of the contacts with it.
        self._impulses = [0.0] * len(COLLISION_FIELDS)
        self._simulator.reset(0, Scene(town.spots[spot], settings.weather, settings.cars, settings.walkers, seed))
        self._random, self._pilot = np.random.default_rng(seed), Pilot()
        self._navigator = self._new_route(town.spots[spot])
        self._velocity = self._acceleration = 0j
        self._warned_of_reverse = False

    def _new_route(self, pose: Pose) -> Navigator:
        while True:
            goal = self._town.spots[int(self._random.integers(len(self._town.spots)))]
            navigator = Navigator(self._town, pose, goal, COMMAND_TIMINGS["CoRL2017"])
            if navigator.route.length_m > 2 * _NEW_GOAL_WITHIN_M:
                return navigator

    def _autopilot(self) -> tuple[float, float, float]:
        world, navigator = self._simulator.world(0), self._navigator
        pose = pose_of(world.ego)
        navigator.update(*pose, float(world.ego["speed"]))
        on_street = self._town.lanes["junction"][self._town.lane_of_point[self._town.nearest_point(pose)]] < 0
        if navigator.route.length_m - navigator.along_m < _NEW_GOAL_WITHIN_M and on_street:
            self._navigator = self._new_route(pose)
        return self._pilot.controls(world, self._navigator)

    def frame(self) -> bytes:
        """All that the stream carries for the present step."""
        message = to_message(self._town, self._simulator.world(0), self._impulses, self._settings.send_others)
        message.frame_number, message.game_timestamp = self._steps, round(self._steps * STEP_SECONDS * 1000) % 2**32
        message.platform_timestamp = int(time.monotonic() * 1000) % 2**32
        own = message.player_measurements
        own.acceleration.x, own.acceleration.y = self._acceleration.real, self._acceleration.imag
        own.autopilot_control.steer, own.autopilot_control.throttle, own.autopilot_control.brake = self._autopilot()
        parts = [messages.framed(message)]
        for number, (name, images) in enumerate(self._simulator.readings(_SLOTS).items(), 1):
            space = self._settings.cameras[name]
            assert space.view
            kind, pixels = messages.IMAGE_KINDS.index(post_processing(space)), encode_image(images[0], space)
            header = messages.IMAGE_HEADER.pack(
                number, self._steps, space.shape[1], space.shape[0], kind, space.view.field_of_view_deg
            )
            parts += [messages.LENGTH.pack(len(header) + len(pixels)), header, pixels]
        return b"".join([*parts, messages.LENGTH.pack(0)])

    def step(self, control: Any) -> None:
        if control.reverse and not self._warned_of_reverse:
            console.warn("The client asks for reverse. The built-in car has none, so it gets no throttle meanwhile.")
            self._warned_of_reverse = True
        controls = [
            control.steer,
            0 if control.reverse else control.throttle,
            1 if control.hand_brake else control.brake,
        ]
        self._simulator.step(_SLOTS, np.nan_to_num([controls]).clip(ACTION_SPACE.low, ACTION_SPACE.high))
        self._steps += 1
        world = self._simulator.world(0)
        for contact in world.contacts:
            self._impulses[contact.kind] += contact.impulse
        player = world.ego
        velocity = player["speed"] * complex(math.cos(player["yaw"]), math.sin(player["yaw"]))
        self._velocity, self._acceleration = velocity, (velocity - self._velocity) / STEP_SECONDS


@contextlib.contextmanager
def _forgiving() -> Iterator[None]:
    """Whatever a client does wrong ends its own connection and nothing else."""
    try:
        yield
    except (asyncio.IncompleteReadError, OSError):
        pass  # It has gone.
    except (InputError, DecodeError) as error:
        console.warn(f"Dropped a client. {error}")


class _Session:
    """An episode, and the stream and control connections that its client opens once it is ready."""

    def __init__(self, episode: ServedEpisode, synchronous: bool) -> None:
        self.links: dict[str, _Link] = {}
        self._episode, self._synchronous, self._joined = episode, synchronous, asyncio.Event()
        self._control = messages.Control()
        self._task = asyncio.create_task(self._run())

    def join(self, name: str, link: _Link) -> bool:
        if name in self.links or self._task.done():
            return False
        self.links[name] = link
        if len(self.links) == 2:
            self._joined.set()
        return True

    def end(self) -> None:
        self._task.cancel()
        for _, writer in self.links.values():
            writer.transport.abort()  # Closing would wait for a client that has stopped reading.

    async def _take_control(self) -> None:
        self._control = messages.Control.FromString(await _receive(self.links["control"][0]))

    async def _take_controls(self) -> None:
        with _forgiving():
            while True:
                await self._take_control()
        self.end()

    async def _run(self) -> None:
        await self._joined.wait()
        stream, clock = self.links["stream"][1], asyncio.get_running_loop().time
        listening = None if self._synchronous else asyncio.create_task(self._take_controls())
        try:
            with _forgiving():
                while True:
                    due = clock() + STEP_SECONDS
                    stream.write(self._episode.frame())
                    await stream.drain()
                    await (self._take_control() if self._synchronous else asyncio.sleep(due - clock()))
                    self._episode.step(self._control)
        finally:
            if listening:
                listening.cancel()
            self.end()


class _Server:
    def __init__(self, town: Town) -> None:
        self._town = town
        self._session: _Session | None = None

    async def talk_about_world(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        settings, own = None, None
        with contextlib.closing(writer), _forgiving(), contextlib.suppress(asyncio.CancelledError):
            while True:
                content = await _receive(reader)
                if content.startswith(_REQUEST_TAG) or settings is None:
                    if content and not content.startswith(_REQUEST_TAG):
                        raise InputError("Its first message is not a RequestNewEpisode.")
                    settings = Settings.from_ini(messages.RequestNewEpisode.FromString(content).ini_file)
                    answer: Any = describe_scene(self._town, settings)
                else:
                    own = self._start(settings, messages.EpisodeStart.FromString(content).player_start_spot_index)
                    answer = messages.EpisodeReady(ready=own is not None)
                writer.write(messages.framed(answer))
                await writer.drain()
        if own:
            own.end()

    def _start(self, settings: Settings, spot: int) -> _Session | None:
        if spot >= len(self._town.spots):
            console.warn(f"A client asked for start spot {spot}, and {self._town.name} has {len(self._town.spots)}.")
            return None
        if self._session:
            self._session.end()
        self._session = _Session(ServedEpisode(self._town, settings, spot), settings.synchronous)
        return self._session

    def admit(self, name: str, link: _Link) -> None:
        if not (self._session and self._session.join(name, link)):
            link[1].close()


async def _serve(town: Town, host: str, port: int) -> None:
    server = _Server(town)
    handlers: list[Any] = [
        server.talk_about_world,
        lambda *link: server.admit("stream", link),
        lambda *link: server.admit("control", link),
    ]
    with contextlib.ExitStack() as stack:
        # The world port opens last, since clients take it to mean that the server is ready.
        for offset in (2, 1, 0):
            try:
                stack.callback((await asyncio.start_server(handlers[offset], host, port + offset)).close)
            except OSError as error:
                raise InputError(
                    f"Cannot listen on {host}:{port + offset}: {error.strerror}. Choose another --port or --host."
                ) from None
        console.say(f"Serving {town.name} (built-in simulator, not CARLA) on {host}, ports {port} to {port + 2}.")
        await asyncio.Event().wait()


def serve(town: Town, host: str, port: int) -> None:
    """Until interrupted."""
    # Compiling takes longer than a client waits, so it is done before anyone can connect.
    rehearsal = ServedEpisode(town, Settings({name: camera_space(name, 6, 8) for name in (CAMERA, "depth")}, cars=1), 0)
    for _ in range(200):
        rehearsal.step(messages.Control(throttle=0.5))
        rehearsal.frame()
    asyncio.run(_serve(town, host, port))
