"""Takes clients' calls, by MessagePack-RPC, and keeps the world going in real time. It outlives any bad client."""

import asyncio
import contextlib
import functools
import gc
import signal
import struct
import traceback
from collections.abc import Callable, Sequence
from typing import Any, cast

import msgpack

from coach_ext.carla.server09 import world_calls
from coach_ext.carla.server09.actor_calls import run_command
from coach_ext.carla.server09.maps import ServedMap
from coach_ext.carla.server09.server import CALLS, Server
from coach_ext.carla.server09.spectator import SpectatorWindow
from coach_ext.carla.server09.streams import StreamConnection, Streams
from coach_ext.carla.server09.wire import CallError, Dialect, LackingError
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.simulator.facts import IDENTITY

#: It has room for the OpenDRIVE text of a large map.
LARGEST_MESSAGE_BYTES = 2**27
_LONGEST_LIST = 100_000
_MOST_CLIENTS = 256
_REQUEST = 0
_RESPONSE = 1
#: Of the calls that a client waits for, these have no value, and so their errors have another form.
_WITHOUT_VALUE = {
    "load_new_episode",
    "copy_opendrive_to_file",
    "set_actor_simulate_physics",
    "set_actor_collisions",
    "reset_all_traffic_lights",
    "set_ignored_vehicles",
    "enable_gbuffers",
}
#: What arguments of the wrong number or type raise.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError, struct.error)
_LONGEST_NAME = 80
#: A traffic manager that has just been started takes one step by itself, and crashes if its client hears within that
#: step that a map is loading. CARLA never answers so soon.
_SHORTEST_LOAD_S = 0.5


@functools.lru_cache(maxsize=256)
def _warn_once(text: str) -> None:
    console.warn(text)


class _Client(asyncio.Protocol):
    """One connection for calls."""

    _transport: asyncio.Transport

    def __init__(self, server: Server, clients: set["_Client"]) -> None:
        self._server = server
        self._clients = clients
        self._unpacker = msgpack.Unpacker(
            use_list=False, max_buffer_size=LARGEST_MESSAGE_BYTES, max_array_len=_LONGEST_LIST, max_map_len=0
        )
        #: What the server lacked for a call that the client did not wait for. Its next tick fails with that.
        self._unreported: LackingError | None = None
        self._is_behind = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._clients.add(self)
        if len(self._clients) > _MOST_CLIENTS:
            self.drop()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        self._server.forget(self)

    def drop(self) -> None:
        self._transport.abort()

    def pause_writing(self) -> None:
        """A client that does not read its answers gets no more."""
        self._transport.pause_reading()
        self._is_behind = True

    def resume_writing(self) -> None:
        self._transport.resume_reading()
        self._is_behind = False
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        try:
            self._unpacker.feed(data)
            while not self._is_behind and not self._transport.is_closing():
                kind, number, name, ((is_unawaited,), *arguments) = self._unpacker.unpack()
                if kind != _REQUEST or not isinstance(name, str):
                    raise ValueError("no request")
                result = self._result(name, arguments, bool(is_unawaited))
                response = msgpack.packb([_RESPONSE, number, None, None if is_unawaited else result])
                if name == "load_new_episode":
                    asyncio.get_running_loop().call_later(_SHORTEST_LOAD_S, self._transport.write, response)
                else:
                    self._transport.write(response)
        except msgpack.OutOfData:
            pass
        except msgpack.BufferFull:
            console.warn(f"Dropped a client, whose message was above the limit of {LARGEST_MESSAGE_BYTES:,} bytes.")
            self.drop()
        except (msgpack.UnpackException, *_MALFORMED):
            console.warn("Dropped a client, which does not speak the protocol of CARLA 0.9.")
            self.drop()

    def _result(self, name: str, arguments: Sequence[Any], is_unawaited: bool) -> object:
        self._server.caller = self
        if name == "apply_batch":
            commands, ticks = arguments
            results = [self._tried(name, is_unawaited, run_command, command) for command in commands]
            if ticks:
                world_calls.tick_cue(self._server)
            return results
        return self._tried(name, is_unawaited, functools.partial(self._answer, name), *arguments)

    def _answer(self, name: str, server: Server, *arguments: object) -> object:
        if name not in CALLS:
            raise LackingError(f"the call {name[:_LONGEST_NAME]}")
        if name == "tick_cue" and self._unreported:
            error = self._unreported
            self._unreported = None
            raise CallError(str(error))
        return CALLS[name](server, *arguments)

    def _tried(self, name: str, is_unawaited: bool, answer: Callable[..., object], *arguments: object) -> object:
        """Return the value of a call, or its error, in the form that the client expects."""
        try:
            value = answer(self._server, *arguments)
        except LackingError as error:
            _warn_once(str(error))
            if is_unawaited:
                self._unreported = error
            message = str(error)
        except (CallError, InputError, OSError) as error:
            message = str(error)
        except _MALFORMED as error:
            message = f"The server could not carry out {name} ({type(error).__name__}: {error})."
            _warn_once(f"{message} It failed at {traceback.extract_tb(error.__traceback__)[-1].name}.")
        else:
            return [[False]] if value is None else [[1, value]]
        return [[True, [message]]] if name in _WITHOUT_VALUE else [[0, [message]]]


async def _keep_time(server: Server, window: SpectatorWindow | None) -> None:
    """Tick in real time unless a client does that, and show the spectator's view."""
    loop = asyncio.get_running_loop()
    due = loop.time()
    while True:
        due = max(due + server.settings.step_s, loop.time())
        await asyncio.sleep(due - loop.time())
        if not server.settings.is_synchronous:
            server.tick()
        if window and not window.show(server):
            return


async def _serve(dialect: Dialect, first_map: ServedMap, host: str, port: int, has_window: bool) -> None:
    loop = asyncio.get_running_loop()
    streams = Streams(port + 1)
    server = Server(dialect, first_map, streams)
    server.tick()  # The kernels are compiled before any client waits for them.
    gc.freeze()  # Numba has left many objects, which each later collection would go through.
    window = SpectatorWindow() if has_window else None
    clients: set[_Client] = set()
    with contextlib.ExitStack() as stack:
        for number, protocol in (
            (port + 1, lambda: StreamConnection(streams)),
            (port, lambda: _Client(server, clients)),
        ):
            try:
                listening = await loop.create_server(protocol, host, number)
            except OSError as error:
                raise InputError(
                    f"Cannot listen on {host}:{number} ({error.strerror}). Choose another --port."
                ) from None
            stack.callback(listening.close)
        console.say(
            f"Serving {first_map.name} as CARLA {dialect.version} on {host}:{port}. "
            f"This is the {IDENTITY.label}. Ctrl-C ends it."
        )
        clock = asyncio.ensure_future(_keep_time(server, window))
        with contextlib.suppress(NotImplementedError, RuntimeError):  # Windows has no such handlers, nor has a thread.
            loop.add_signal_handler(signal.SIGTERM, clock.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await clock


def serve(dialect: Dialect, first_map: ServedMap, host: str, port: int, has_window: bool = False) -> None:
    """Serve calls on a port, and streams on the next, until interrupted or until the window is closed."""
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(dialect, first_map, host, port, has_window))
