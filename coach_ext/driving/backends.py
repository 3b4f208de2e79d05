"""Opens a driving environment on the chosen backend."""

from collections.abc import Mapping
from dataclasses import dataclass

from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.simulator.backend import SIMULATOR_VERSION, Simulator
from coach_ext.driving.town import Town
from coach_ext.filters.pipeline import Pipeline

#: Enough cars at once to keep the cores busy and a network's batches efficient.
_MOST_SLOTS = 64
_LABELS = {"builtin": "built-in simulator, not CARLA"}


def backend_label(name: str) -> str:
    """What must stand beside every score."""
    return _LABELS.get(name, name)


@dataclass(frozen=True)
class BackendChoice:
    name: str = "builtin"

    @property
    def version(self) -> str:
        return str(SIMULATOR_VERSION)

    def open(self, town: Town, pipelines: Mapping[str, Pipeline], wanted_slots: int) -> DrivingEnvironment:
        """The environment has a camera for each image among `pipelines`, and delivers it as that pipeline's entry."""
        cameras = {name: pipeline.entry for name, pipeline in pipelines.items() if pipeline.raw.kind == "image"}
        return DrivingEnvironment(town, Simulator(town, cameras, min(max(wanted_slots, 1), _MOST_SLOTS)))
