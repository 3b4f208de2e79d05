"""Opens a driving environment on the chosen backend."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from coach_ext.carla.remote.launcher import LOOPBACK, server_script
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.files import SERVER_LOG_FOLDER
from coach_ext.core.machine import core_count
from coach_ext.driving.cameras import require_few_pixels
from coach_ext.driving.roads.town import BUILT_IN_TOWNS, CLASSIC_TOWNS, Town, baked_town
from coach_ext.driving.world import Identity, Pose
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.simulator.facts import IDENTITY

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

#: Enough cars at once to keep the cores busy and a network's batches efficient.
_MOST_SLOTS, _BATCH_BYTES = 64, 32 * 2**20
_DEFAULT_PORT = 2000


@dataclass(frozen=True)
class BackendChoice:
    """A backend and where its servers are: at `ports`, or to be started from `script`."""

    name: str = "builtin"
    host: str = LOOPBACK
    ports: tuple[int, ...] = ()
    script: Path | None = None
    servers: int = 1
    quality: str = "Epic"
    timeout_s: float = 20.0

    @classmethod
    def of(cls, parameters: CarlaEnvironmentParameters) -> Self:
        root, name = os.environ.get("CARLA_ROOT"), parameters.backend
        if name == "builtin":
            if root:
                console.say(
                    "Note: CARLA_ROOT is set, but the backend is builtin. For CARLA, add --backend carla08 or carla09."
                )
            if parameters.quality:
                console.say("Note: `quality` is a setting of real CARLA, and has no effect on the built-in simulator.")
            return cls()
        if name == "carla09":
            from coach_ext.carla.carla09.client import require_package

            require_package()
        quality, timeout_s = str(parameters.quality or "Epic"), parameters.server_timeout_s
        if root and parameters.host is None and parameters.port is None:
            return cls(
                name, LOOPBACK, (), server_script(Path(root).expanduser()), parameters.num_servers, quality, timeout_s
            )
        ports = (
            tuple(parameters.port) if isinstance(parameters.port, list | tuple) else (parameters.port or _DEFAULT_PORT,)
        )
        if parameters.num_servers not in (1, len(ports)):
            raise parameters.error(
                "num_servers",
                "servers are started from CARLA_ROOT only. Set it and give no address, or list as many ports.",
            )
        if parameters.quality and name == "carla09":
            console.say("Note: CARLA 0.9 takes its `quality` when it starts, so a running server keeps its own.")
        return cls(name, parameters.host or LOOPBACK, ports, None, len(ports), quality, timeout_s)

    @property
    def starts_at_spots_only(self) -> bool:
        return self.name == "carla08"

    @property
    def has_one_town(self) -> bool:
        """A running 0.8 server cannot load another."""
        return self.name == "carla08" and not self.script

    def check(self, town: Town, starts: list[Pose]) -> None:
        known = CLASSIC_TOWNS if self.name == "carla08" else BUILT_IN_TOWNS
        if self.name != "builtin" and not (town.name in known and town is baked_town(town.name)):
            listed = f"{', '.join(known[:-1])} and {known[-1]}"
            raise InputError(f"The {self.name} backend has only {listed}. Drive {town.name} on builtin.")
        if self.starts_at_spots_only and not set(starts) <= set(town.spots):
            raise InputError("CARLA 0.8 starts only at its numbered spots. Give each route's start as an index.")

    def check_for_workers(self) -> None:
        if self.name != "builtin":
            raise InputError(
                "Ray's workers drive in the built-in simulator only. For several CARLA servers, leave --address out, "
                "and list them with --port or start them with -n."
            )

    def identify(self, town: Town, log_folder: Path) -> Identity:
        """Which simulator answers. For a real backend this also shows, before any work, that one does."""
        if self.name == "builtin":
            return IDENTITY
        with self.open(town, {}, 1, log_folder) as environment:
            return environment.backend.identity

    def open(
        self, town: Town, pipelines: Mapping[str, Pipeline], wanted_slots: int, log_folder: Path
    ) -> "DrivingEnvironment":
        """The environment has a camera for each image among `pipelines`, and delivers it as that pipeline's entry."""
        # Imported here, so that checking a preset loads no kernels.
        from coach_ext.benchmarks.environment import DrivingEnvironment
        from coach_ext.carla.carla08 import client as carla08
        from coach_ext.carla.carla09 import client as carla09
        from coach_ext.carla.remote.backend import Launch, RemoteBackend, Station
        from coach_ext.carla.remote.connection import Request
        from coach_ext.simulator.backend import Simulator

        cameras = {name: pipeline for name, pipeline in pipelines.items() if pipeline.raw.kind == "image"}
        require_few_pixels(cameras, "The driver")
        wanted = {name: pipeline.raw for name, pipeline in pipelines.items()}
        if self.name == "builtin":
            entries = {name: pipeline.stored for name, pipeline in cameras.items()}
            fitting = max(_BATCH_BYTES // (sum(space.size_bytes for space in entries.values()) or 1), core_count())
            simulator = Simulator(town, entries, min(max(wanted_slots, 1), _MOST_SLOTS, fitting))
            return DrivingEnvironment(town, simulator, wanted)
        connect = carla08.Carla08Connection if self.name == "carla08" else carla09.Carla09Connection
        arguments = (carla08 if self.name == "carla08" else carla09).server_arguments
        files = carla08.server_files if self.name == "carla08" else lambda request: {}
        launch = Launch(self.script, arguments, log_folder / SERVER_LOG_FOLDER, files) if self.script else None
        frames = {name: pipeline.raw for name, pipeline in cameras.items()}
        stations = [
            Station(connect, Request(self.host, port, town.name, frames, self.quality, self.timeout_s), launch)
            for port in (self.ports or [0] * self.servers)[: max(wanted_slots, 1)]
        ]
        return DrivingEnvironment(town, RemoteBackend(stations, cameras), wanted)
