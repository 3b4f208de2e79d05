"""What a client of one CARLA server offers, and the conventions that both generations share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from coach_ext.core.spaces import Space
from coach_ext.driving.world import Identity, Scene, World

#: Loading a map, or starting a server, may take this many times the timeout of a step.
LOADING_FACTOR = 6
_FAR_M, _DEPTH_STEPS = 1000.0, 256**3 - 1


class ServerLostError(Exception):
    """The server crashed, hung or cannot be reached. Trying again may help."""

    #: Whether the server had been found free and had been changed, when a connection failed.
    has_taken_over = False

    def __init__(self, cause: str, remedy: str = "") -> None:
        """`remedy` is whole sentences, from a client that knows more than that the server is gone."""
        super().__init__(cause)
        self.remedy = remedy


class DroppedError(ServerLostError):
    """The connection was lost after so long a silence of ours that the server itself may be well."""


@dataclass(frozen=True)
class Request:
    """What a connection is opened for. `cameras` are whole frames."""

    host: str
    port: int
    town: str
    cameras: dict[str, Space]
    quality: str
    timeout_s: float
    #: The name under which this command spawns its actors.
    owner: str = "coach-ext"
    #: Whether this command has been connected before, so that it may have left the server as it is.
    is_reconnection: bool = False


class Frame(NamedTuple):
    world: World
    images: dict[str, np.ndarray]


class Connection(Protocol):
    """Made from a Request. Any call may raise ServerLostError, or InputError for a server that is the wrong one."""

    identity: Identity

    def reset(self, scene: Scene) -> Frame: ...

    def step(self, controls: Sequence[float]) -> Frame: ...

    def close(self) -> None: ...


def decode_image(bgra: bytes | memoryview, space: Space) -> np.ndarray:
    """CARLA's pixels as a new array of `space`."""
    pixels = np.frombuffer(bgra, np.uint8).reshape(*space.shape[:2], 4)
    if space.names == ("depth",):
        return (pixels[..., :3] @ [[65536], [256], [1]] * (_FAR_M / _DEPTH_STEPS)).astype(np.float32)
    return pixels[..., 2:3].copy() if space.names else cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB)


def encode_image(image: np.ndarray, space: Space) -> bytes:
    if space.is_colour_image:
        return bytes(cv2.cvtColor(image, cv2.COLOR_RGB2BGRA).data)
    value = np.rint(
        image.astype(float).clip(0, _FAR_M) * (_DEPTH_STEPS / _FAR_M if space.names == ("depth",) else 1)
    ).astype(int)
    return np.dstack([value >> 16, value >> 8 & 255, value & 255, np.full_like(value, 255)]).astype(np.uint8).tobytes()
