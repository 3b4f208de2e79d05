"""The interface of a backend, which only simulates. Experts, criteria and recorders know nothing else of it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from coach_ext.core.camera import Camera
from coach_ext.core.sensor import Sensor
from coach_ext.core.spaces import Batch
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Identity, Scene, World
from coach_ext.filters.pipeline import Pipeline

LOOPBACK = "127.0.0.1"


class Backend(Protocol):
    """A number of slots, each an independent world with one ego vehicle."""

    slots: int
    identity: Identity
    capabilities: "Capabilities"

    def reset(self, slot: int, scene: Scene) -> None: ...

    def step(self, slots: np.ndarray, controls: np.ndarray) -> list[int]:
        """Advance these worlds by their scenes' `step_s` under a row of `Controls` each, or of its first three.

        Returns the slots whose worlds were lost with their server, and must be reset.
        """

    def world(self, slot: int) -> World: ...

    def readings(self, slots: np.ndarray) -> Batch:
        """Return a batch of stored observations for each sensor that the backend was opened with."""

    def footage(self, slot: int) -> np.ndarray | None:
        """Return the forward camera's whole frame for a video, or None if the world can be played back instead."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Capabilities:
    """What a kind of backend can do. The defaults are what a CARLA 0.9 server can."""

    #: The names of its towns. None is any town, also a user's own map.
    towns: tuple[str, ...] | None
    #: The kinds of sensor that it simulates. Those that read only the world's state work on every backend.
    sensors: Collection[type[Sensor]] = (Camera,)
    #: Whether it runs in servers, which have an address, and begin an episode slowly.
    has_servers: bool = True
    #: Whether an episode can begin anywhere, and not only at one of the town's numbered spots.
    starts_anywhere: bool = True
    #: Whether a running server can load another town.
    loads_towns: bool = True
    #: Whether it can step at another rate than 10 Hz.
    changes_rate: bool = True
    #: Whether its segmentation can have the labels of CARLA 0.9.
    has_later_labels: bool = True
    #: Whether a running server takes the graphics quality from its client.
    takes_quality: bool = False
    #: Whether it can render a part of a camera's view.
    crops_views: bool = False
    #: Whether it stages the scenarios of a route.
    stages_scenarios: bool = False
    #: Whether it can vary its scenery, its town and its look from one episode to the next.
    varies_scenes: bool = False


@dataclass(frozen=True)
class Servers:
    """Where a backend's servers are: at `ports`, or to be started from `script`."""

    host: str = LOOPBACK
    ports: tuple[int, ...] = ()
    script: Path | None = None
    count: int = 1
    quality: str = "Epic"
    timeout_s: float = 20.0


@dataclass(frozen=True)
class BackendRequest:
    """What a backend is opened for."""

    town: Town
    #: By name, the observations that it is to deliver.
    sensors: Mapping[str, Pipeline]
    #: It may have fewer.
    wanted_slots: int
    servers: Servers
    log_folder: Path


@dataclass(frozen=True)
class BackendKind:
    """An entry of the registry of backends. Making one loads no kernels and no client library."""

    name: str
    #: What it is called in a sentence.
    title: str
    capabilities: Capabilities
    open: Callable[[BackendRequest], Backend]
    #: Which simulator answers, if that is known without opening it.
    identity: Identity | None = None
    #: It raises InputError if something that the backend needs is not installed.
    require_installed: Callable[[], None] = lambda: None
