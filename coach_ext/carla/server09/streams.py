"""Sends the state of the world and the sensors' readings. A client connects once for each stream that it wants."""

import asyncio
import collections
from collections.abc import Sequence
from typing import cast

from coach_ext.carla.server09 import wire

#: A sensor's stream has the id of its actor, which is always above this one.
WORLD_STREAM = 1
_ID_BYTES = 4
#: A client that has not read this much misses what follows, until it has caught up.
_LARGEST_BACKLOG_BYTES = 2**26
#: So many messages are kept for a client that has asked for a stream, and has not connected yet.
_MOST_KEPT = 8
#: After so many more, it is taken never to come.
_MOST_AWAITED = 100
_MOST_CONNECTIONS = 512


class Streams:
    def __init__(self, port: int) -> None:
        self._port = port
        self._listeners: dict[int, list[asyncio.Transport]] = {WORLD_STREAM: []}
        #: By stream, the last messages since a client has asked for it, and how many there have been.
        self._kept: dict[int, collections.deque[bytes]] = {}
        self._awaited_counts: dict[int, int] = {}
        self._last_state = b""
        self.connections: set[asyncio.BaseTransport] = set()

    def token(self, stream: int) -> bytes:
        return wire.token(stream, self._port)

    def open(self, stream: int) -> bytes:
        """Begin a stream, and return its token."""
        self._listeners[stream] = []
        return self.token(stream)

    def close(self, stream: int) -> None:
        """Its connections stay open, since a client would only make them again."""
        del self._listeners[stream]
        self._kept.pop(stream, None)

    def expect(self, stream: int) -> None:
        """Keep a stream's messages for a client that is about to connect.

        It does that in the background, and may tick before it is through. It would wait for that frame for ever.
        """
        if stream in self._listeners and stream != WORLD_STREAM:
            self._kept[stream] = collections.deque(maxlen=_MOST_KEPT)
            self._awaited_counts[stream] = 0

    def is_wanted(self, stream: int) -> bool:
        return bool(self._listeners[stream]) or stream in self._kept

    def send(self, stream: int, header: Sequence[float], parts: Sequence[bytes]) -> None:
        """`header` has the fields of STREAM_HEADER that follow the length."""
        length = wire.STREAM_HEADER.size - _ID_BYTES + sum(map(len, parts))
        message = b"".join([wire.STREAM_HEADER.pack(length, *header), *parts])
        for transport in self._listeners[stream]:
            if not transport.is_closing() and transport.get_write_buffer_size() < _LARGEST_BACKLOG_BYTES:
                transport.write(message)
        if stream == WORLD_STREAM:
            self._last_state = message
        elif stream in self._kept:
            self._kept[stream].append(message)
            self._awaited_counts[stream] += 1
            if self._awaited_counts[stream] > _MOST_AWAITED:
                del self._kept[stream]

    def join(self, stream: int, transport: asyncio.Transport) -> None:
        if stream not in self._listeners:
            return
        self._listeners[stream].append(transport)
        missed = [self._last_state] if stream == WORLD_STREAM else self._kept.pop(stream, ())
        for message in missed:
            transport.write(message)

    def leave(self, transport: asyncio.Transport) -> None:
        for listeners in self._listeners.values():
            if transport in listeners:
                listeners.remove(transport)


class StreamConnection(asyncio.Protocol):
    """All that a client says on it is the id of the stream."""

    _transport: asyncio.Transport

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._streams.connections.add(transport)
        if len(self._streams.connections) > _MOST_CONNECTIONS:
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) == _ID_BYTES:
            self._streams.join(int.from_bytes(self._received, "little"), self._transport)
        elif len(self._received) > _ID_BYTES:
            self._transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._streams.connections.discard(self._transport)
        self._streams.leave(self._transport)
