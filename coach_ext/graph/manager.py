"""The object that a preset ends with."""

import copy
import dataclasses
import os
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from coach_ext.environments.levels import level_name
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.cloning import BCAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.experiment import Experiment
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.workers.cluster import Cluster

if TYPE_CHECKING:
    from coach_ext.graph.plan import Plan


class BasicRLGraphManager(Experiment):
    """One agent in one environment, on a schedule."""

    _aliases: ClassVar[dict[str, str]] = {"visualization_parameters": "vis_params"}

    agent_params: AgentParameters
    #: None trains on a dataset alone: the network takes its fields, and validation error picks the best policy.
    env_params: CarlaEnvironmentParameters | GymEnvironmentParameters | None
    schedule_params: ScheduleParameters = field(default_factory=ScheduleParameters)
    vis_params: VisualizationParameters = field(default_factory=VisualizationParameters)
    #: Names the experiment when nothing else does. `load_preset` fills it in from the file's name.
    name: str | None = None
    preset_validation_params: PresetValidationParameters = field(default_factory=PresetValidationParameters)
    #: What `coach sweep` tries when it is given no --space: lines of -cp, whose values may be drawn or calculated.
    search_space: str = ""
    #: By level, a preset whose agent, environment, schedule and target replace these when that level is chosen.
    level_presets: dict[str, Experiment] = field(default_factory=dict)

    def improve(
        self,
        *,
        experiment_path: str | os.PathLike[str] = "experiments",
        experiment_name: str | None = None,
        seed: int | None = None,
        restore: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        address: str | None = None,
    ) -> dict[str, Any]:
        """Train and evaluate in a new run folder, continuing the run folder or checkpoint `restore` if given.

        `workers` and `address` are -n and --address.
        Returns the content of result.json, and the folder under "run_folder".
        """
        from coach_ext.graph.run import RunOptions
        from coach_ext.graph.training import train

        name = self.name or "experiment"
        options = RunOptions(
            name, Path(experiment_path), experiment_name or name, seed, Path(restore) if restore else None,
            cluster=Cluster(address, workers) if workers or address else None,
        )  # fmt: skip
        return train(plan_of(self), options)

    def moved_to(self, environment: Any) -> Self:
        if not isinstance(environment, GymEnvironmentParameters):
            return self
        if not isinstance(self.env_params, GymEnvironmentParameters):
            raise self.error("env_params", "an expert's preset trains in a task. Use GymEnvironmentParameters.")
        moved = copy.deepcopy(self)
        moved.choose_level(level_name(environment))
        moved.env_params = dataclasses.replace(environment, num_envs=self.env_params.num_envs)
        moved.level_presets = {}
        return moved

    def choose_level(self, level: str) -> None:
        """As -lvl does for a task. A target, or an expert that is not a preset, belongs to the level before."""
        environment, agent = self.env_params, self.agent_params
        assert isinstance(environment, GymEnvironmentParameters)
        if environment.level and environment.key_of(environment.level) != environment.key_of(level):
            self.preset_validation_params = PresetValidationParameters()
            self.schedule_params.stop_at_reward = None
            if isinstance(agent, BCAgentParameters) and not isinstance(agent.expert, Experiment):
                agent.expert = None
        environment.level = level
        self.follow_level()

    def _level_preset(self) -> "BasicRLGraphManager | None":
        """The one for the present level, unless it has been taken over already."""
        environment = self.env_params
        if not isinstance(environment, GymEnvironmentParameters) or not isinstance(environment.level, str):
            return None
        for level, preset in self.level_presets.items():
            if environment.key_of(level) == environment.key_of(environment.level):
                assert isinstance(preset, BasicRLGraphManager)
                return None if preset.env_params is environment else preset
        return None

    def follow_level(self) -> bool:
        """Take over the present level's own settings, and say whether there were any to take."""
        if preset := self._level_preset():
            assert isinstance(preset.env_params, GymEnvironmentParameters) and isinstance(
                self.env_params, GymEnvironmentParameters
            )
            preset.env_params.level = self.env_params.level
            for name in ("agent_params", "env_params", "schedule_params", "preset_validation_params"):
                setattr(self, name, getattr(preset, name))
        return bool(preset)


def plan_of(graph: BasicRLGraphManager) -> "Plan":
    """Validate everything, once."""
    graph.validate()
    if graph._level_preset():
        raise graph.error("level_presets", "the level has settings of its own. Choose it with choose_level, or -lvl.")
    from coach_ext.graph.planning import make_plan  # Declaring a preset should not load the simulator.

    return make_plan(
        graph.agent_params, graph.env_params, graph.schedule_params, graph.vis_params, graph.preset_validation_params
    )
