"""A client's connection to one of the three ports of a CARLA 0.8 server."""

import socket

from google.protobuf.message import Message

from coach_ext.carla.carla08 import messages
from coach_ext.carla.remote.connection import ServerLostError

#: No image is this large. Such a length is the first bytes of some other protocol.
_LARGEST_MESSAGE_BYTES = 2**27


class Channel:
    """A channel sends and receives whole messages. Any call may raise OSError, which includes a timeout."""

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        self.socket = socket.create_connection((host, port), timeout_s)
        # The server waits for each small message, so none may be held back to fill a packet.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: Message) -> None:
        self.socket.sendall(messages.framed(message))

    def receive(self) -> memoryview:
        """Return the next message's content. Raises ServerLostError if the server hangs up, or is not CARLA 0.8."""
        (length,) = messages.LENGTH.unpack(self._receive_exactly(messages.LENGTH.size))
        if length > _LARGEST_MESSAGE_BYTES:
            raise ServerLostError("it does not speak CARLA 0.8's protocol")
        return self._receive_exactly(length)

    def _receive_exactly(self, size_bytes: int) -> memoryview:
        content = memoryview(bytearray(size_bytes))
        filled_bytes = 0
        while filled_bytes < size_bytes:
            received_bytes = self.socket.recv_into(content[filled_bytes:])
            if not received_bytes:
                raise ServerLostError("it closed the connection")
            filled_bytes += received_bytes
        return content
