"""The object that a preset ends with."""

import os
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from coach_ext.core.declared import Declared
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.schedule import ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters

if TYPE_CHECKING:
    from coach_ext.graph.plan import Plan


class BasicRLGraphManager(Declared):
    """One agent in one environment, on a schedule."""

    _aliases: ClassVar[dict[str, str]] = {"visualization_parameters": "vis_params"}

    agent_params: CILAgentParameters
    #: None trains on a dataset alone: the network takes its fields, and validation error picks the best policy.
    env_params: CarlaEnvironmentParameters | None
    schedule_params: ScheduleParameters = field(default_factory=ScheduleParameters)
    vis_params: VisualizationParameters = field(default_factory=VisualizationParameters)
    #: Names the experiment when nothing else does. `load_preset` fills it in from the file's name.
    name: str | None = None

    def improve(
        self,
        *,
        experiment_path: str | os.PathLike[str] = "experiments",
        experiment_name: str | None = None,
        seed: int | None = None,
        restore: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Train and evaluate in a new run folder, continuing the run folder or checkpoint `restore` if given.

        Returns the content of result.json, and the folder under "run_folder".
        """
        from coach_ext.graph.run import RunOptions
        from coach_ext.graph.training import train

        name = self.name or "experiment"
        options = RunOptions(
            name, Path(experiment_path), experiment_name or name, seed, Path(restore) if restore else None
        )
        return train(plan_of(self), options)


def plan_of(graph: BasicRLGraphManager) -> "Plan":
    """Validate everything, once."""
    graph.validate()
    from coach_ext.graph.plan import make_plan  # Declaring a preset should not load the simulator.

    return make_plan(graph.agent_params, graph.env_params, graph.schedule_params, graph.vis_params)
