"""The interface of a client of one CARLA server, and the errors by which it reports the loss of that server."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from coach_ext.core.spaces import Space
from coach_ext.driving.world import Identity, Scene, World

#: Loading a map, or starting a server, may take this many times the timeout of a step.
LOADING_FACTOR = 6


class ServerLostError(Exception):
    """The server crashed, hung or cannot be reached. Trying again may help."""

    #: Whether a connection that failed while opening had already found the server free, and begun to change it.
    has_taken_over = False

    def __init__(self, cause: str, remedy: str = "") -> None:
        """`cause` is a clause, such as "it closed the connection". `remedy` is whole sentences, if one is known."""
        super().__init__(cause)
        self.remedy = remedy


class DroppedError(ServerLostError):
    """The connection was lost after so long a silence of ours that the server itself may be well."""


@dataclass(frozen=True)
class Request:
    """A request says where a server is, and what a connection to it is opened for."""

    host: str
    port: int
    town: str
    #: By the name of each camera, the space of its whole image, before any cropping or shrinking.
    cameras: dict[str, Space]
    #: The graphics quality, "Low" or "Epic".
    quality: str
    #: How long the server may take for one step.
    timeout_s: float
    #: The name under which this command spawns its actors.
    owner: str = "coach-ext"
    #: Whether this command has been connected before, so that signs of use on the server may be its own.
    is_reconnection: bool = False


class Frame(NamedTuple):
    """A frame is all that a server reports of one step."""

    world: World
    #: By the name of each of the request's cameras, its whole image.
    images: dict[str, np.ndarray]


class Connection(Protocol):
    """A connection drives the one ego vehicle of one server. It is made from a Request.

    Making it, and any call, may raise ServerLostError, or InputError if the server is not the one that is needed.
    """

    identity: Identity

    def reset(self, scene: Scene) -> Frame:
        """Begin an episode, and return its first frame."""

    def step(self, controls: Sequence[float]) -> Frame:
        """Advance the world by one step under these steer, throttle and brake, and return the frame that follows."""

    def close(self) -> None:
        """Let go of the server, which keeps running."""
