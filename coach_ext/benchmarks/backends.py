"""The registry of backends, and a driving environment on the chosen one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from coach_ext.carla.carla08.kind import CARLA08
from coach_ext.carla.carla09.kind import CARLA09
from coach_ext.carla.remote.launcher import server_script
from coach_ext.core import console
from coach_ext.core.driving_spaces import CARLA09_LABEL
from coach_ext.core.errors import InputError
from coach_ext.driving.backend import LOOPBACK, BackendKind, BackendRequest, Capabilities, Servers
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.rig import require_few_pixels, sensor_kind, simulated_sensors
from coach_ext.driving.world import Identity, Pose
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.simulator.kind import BUILTIN

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

BACKENDS = {kind.name: kind for kind in (BUILTIN, CARLA08, CARLA09)}
_DEFAULT_PORT = 2000


def backends_that(capability: str) -> str:
    """Return the names of the backends that have one of the `Capabilities`, for a message."""
    return " or ".join(name for name, kind in BACKENDS.items() if getattr(kind.capabilities, capability))


def _servers(kind: BackendKind, parameters: CarlaEnvironmentParameters) -> Servers:
    """Return the running servers that a preset names, or else those to be started from CARLA_ROOT."""
    root = os.environ.get("CARLA_ROOT")
    quality = str(parameters.quality or Servers.quality)
    if root and parameters.host is None and parameters.port is None:
        script = server_script(Path(root).expanduser())
        return Servers(LOOPBACK, (), script, parameters.num_servers, quality, parameters.server_timeout_s)
    ports = tuple(parameters.port) if isinstance(parameters.port, Sequence) else (parameters.port or _DEFAULT_PORT,)
    if parameters.num_servers not in (1, len(ports)):
        reason = "servers are started from CARLA_ROOT only. Set it and give no address, or list as many ports."
        raise parameters.error("num_servers", reason)
    if parameters.quality and not kind.capabilities.takes_quality:
        console.say(f"Note: {kind.title} takes its `quality` when it starts, so a running server keeps its own.")
    return Servers(parameters.host or LOOPBACK, ports, None, len(ports), quality, parameters.server_timeout_s)


@dataclass(frozen=True)
class BackendChoice:
    """One of BACKENDS, and where its servers are."""

    name: str = BUILTIN.name
    servers: Servers = Servers()

    @classmethod
    def of(cls, parameters: CarlaEnvironmentParameters) -> Self:
        kind = BACKENDS[parameters.backend]
        kind.require_installed()
        if kind.capabilities.has_servers:
            return cls(kind.name, _servers(kind, parameters))
        if os.environ.get("CARLA_ROOT"):
            remedy = f"For CARLA, add --backend {backends_that('has_servers')}."
            console.say(f"Note: CARLA_ROOT is set, but the backend is {kind.name}. {remedy}")
        if parameters.quality:
            console.say(f"Note: `quality` is a setting of real CARLA, and has no effect on {kind.title}.")
        return cls(kind.name)

    @property
    def kind(self) -> BackendKind:
        return BACKENDS[self.name]

    @property
    def can(self) -> Capabilities:
        return self.kind.capabilities

    @property
    def has_one_town(self) -> bool:
        """Whether its servers are running already, and cannot load another town."""
        return not self.can.loads_towns and not self.servers.script

    @property
    def applies_quality(self) -> bool:
        return self.can.takes_quality or self.servers.script is not None

    def check(self, town: Town, starts: Sequence[Pose]) -> None:
        """Raise InputError unless it has this town, and can begin episodes at these starts."""
        towns = self.can.towns
        if towns and not (town.name in towns and town is load_town(town.name)):
            listed = f"{', '.join(towns[:-1])} and {towns[-1]}"
            raise InputError(f"The {self.name} backend has only {listed}. Drive {town.name} on {BUILTIN.name}.")
        if not self.can.starts_anywhere and not set(starts) <= set(town.spots):
            raise InputError(
                f"{self.kind.title} starts only at its numbered spots. Give each route's start as an index."
            )

    def check_for_workers(self) -> None:
        if self.can.has_servers:
            raise InputError(
                "Ray's workers drive in the built-in simulator only. For several CARLA servers, leave --address out, "
                "and list them with --port or start them with -n."
            )

    def identify(self, town: Town, log_folder: Path) -> Identity:
        """Return which simulator answers. For servers this also shows, before any work, that one does."""
        if self.kind.identity:
            return self.kind.identity
        with self.open(town, {}, 1, log_folder) as environment:
            return environment.backend.identity

    def open(
        self, town: Town, pipelines: Mapping[str, Pipeline], wanted_slots: int, log_folder: Path
    ) -> "DrivingEnvironment":
        """Open an environment that delivers the stored observation of each of these pipelines."""
        from coach_ext.benchmarks.environment import DrivingEnvironment  # Checking a preset should load no kernels.

        sensors = simulated_sensors(pipelines)
        self._require_sensors(sensors)
        require_few_pixels(sensors, "The driver")
        backend = self.kind.open(BackendRequest(town, sensors, max(wanted_slots, 1), self.servers, log_folder))
        return DrivingEnvironment(town, backend, pipelines)

    def _require_sensors(self, sensors: Mapping[str, Pipeline]) -> None:
        for name, pipeline in sensors.items():
            kind = sensor_kind(pipeline)
            if kind and not issubclass(kind, tuple(self.can.sensors)):
                raise InputError(
                    f"The {self.name} backend has no {kind.__name__}, which {name} is. "
                    "Leave that sensor out, or choose another backend."
                )
            if pipeline.raw.names == (CARLA09_LABEL,) and not self.can.has_later_labels:
                raise InputError(f'{self.kind.title} has only its own labels. Give {name} the kind "segmentation".')
