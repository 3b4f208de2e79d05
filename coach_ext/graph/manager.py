"""The object that a preset ends with."""

import copy
import dataclasses
import operator
import os
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from coach_ext.agents.base import Plan
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.experiment import Experiment
from coach_ext.core.fingerprint import fingerprint
from coach_ext.core.internal import internal
from coach_ext.core.provenance import Provenance
from coach_ext.core.version import VERSION
from coach_ext.data.transitions import field_name
from coach_ext.environments.levels import level_name
from coach_ext.graph.run import RunOptions
from coach_ext.graph.run_folder import RESULT_FORMAT, RESULT_NAME
from coach_ext.graph.tracking import require_wandb
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.workers.pool import Cluster

_TEACHERS_FOLDER = Path("datasets", "teachers")


class BasicRLGraphManager(Experiment):
    """One agent in one environment, on a schedule. A preset ends with one, named `graph_manager`::

        graph_manager = BasicRLGraphManager(DQNAgentParameters(), GymEnvironmentParameters("CartPole-v1"))

    Args:
        agent_params: The agent, such as a `CILAgentParameters`.
        env_params: The environment. None trains on a dataset alone: the network takes its fields, and validation error
            picks the best policy.
        schedule_params: How long the run trains, and how often it is evaluated.
        vis_params: What the run shows and saves as video. It also answers to `visualization_parameters`.
        name: It names the experiment when nothing else does. `load_preset` fills it in from the file's name.
        preset_validation_params: The reward that the best policy must reach.
        search_space: What `coach sweep` tries when it is given no --space: lines of -cp, whose values may be drawn or
            calculated.
        level_presets: By level, a preset whose agent, environment, schedule and target replace these when that level
            is chosen.
    """

    _aliases: ClassVar[dict[str, str]] = {"visualization_parameters": "vis_params"}

    agent_params: AgentParameters
    env_params: CarlaEnvironmentParameters | GymEnvironmentParameters | None
    schedule_params: ScheduleParameters = field(default_factory=ScheduleParameters)
    vis_params: VisualizationParameters = field(default_factory=VisualizationParameters)
    name: str | None = None
    preset_validation_params: PresetValidationParameters = field(default_factory=PresetValidationParameters)
    search_space: str = ""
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
        allow_changes: bool = False,
    ) -> dict[str, Any]:
        """Train and evaluate in a new run folder, `<experiment_path>/<experiment_name>/<time>`.

        Args:
            experiment_path: The folder that holds the experiments, as -ep gives it.
            experiment_name: The experiment's name, as -e gives it. None is `name`, or else "experiment".
            seed: The seed of the run. None is the restored checkpoint's, or else 0.
            restore: A run folder or checkpoint to continue.
            workers: How many Ray workers to start, or with `address` the most to use, as -n gives it.
            address: The HOST:PORT of a running Ray cluster, as --address gives it.
            allow_changes: Continue `restore` even if more than its length has changed, such as its data or its filters.

        Returns:
            The content of result.json, and the folder under "run_folder". Its "test_suite" is None, or has the suite's
            `name`, `town` and `backend_label`; the means of `success`, `success_without_collision`, `route_completion`
            and `driving_score`, from 0 to 100; and `episodes`, a flat dict for each. Whatever the seed of the run, the
            test is played in the worlds of seed 0.
        """
        from coach_ext.graph.training import train

        options = RunOptions(
            experiment_path=Path(experiment_path),
            experiment_name=experiment_name or self.name or "experiment",
            seed=None if seed is None else operator.index(seed),
            restore=Path(restore) if restore else None,
            cluster=Cluster(address=address, cpus=workers) if workers or address else None,
            allows_changes=allow_changes,
        )
        return train(plan_of(self), options)

    def _moved_to(self, environment: object) -> Self:
        """Return a copy that acts in another task, but keeps its own `num_envs`.

        Args:
            environment: The `env_params` of that task. With any other kind, this preset itself is returned, so a driver
                stays in its own town.
        """
        if not isinstance(environment, GymEnvironmentParameters):
            return self
        if not isinstance(self.env_params, GymEnvironmentParameters):
            raise self.error("env_params", "an expert's preset trains in a task. Use GymEnvironmentParameters.")
        moved = copy.deepcopy(self)
        moved.choose_level(level_name(environment))
        moved.env_params = dataclasses.replace(environment, num_envs=self.env_params.num_envs)
        moved.level_presets = {}
        return moved

    def _provenance(self) -> Provenance:
        """Return all that decides a run of this preset. Its own data and teachers are made for that, if none fit."""
        from coach_ext.agents.registry import agent_class
        from coach_ext.graph.provenance import input_digests, starting_policies

        plan = plan_of(self)
        digests = input_digests(plan, agent_class(plan.agent).find_learning_sources(plan))
        return Provenance(digests) | {
            "preset": fingerprint(self),
            "policies": starting_policies(plan),
            "release": VERSION,
        }

    def trained_run(self, environment: object, role: str, level: str | None) -> Path:
        name = self.name or "teacher"
        moved = self._moved_to(environment)
        title = field_name(f"{name}-{level}" if level else name)
        folder = _TEACHERS_FOLDER / f"{title}-{moved._provenance().digest}"
        run = _latest_finished_run(folder)
        if not run:
            console.say(f"The {role} is the preset {name}, so that is trained first, and kept in {folder}.")
            result = moved.improve(experiment_path=folder.parent, experiment_name=folder.name)
            run = Path(result["run_folder"])
        if RESULT_FORMAT.read(run / RESULT_NAME).get("passed") is False:
            raise RunError(
                f"The {role} {run} missed its reward threshold, so nothing is learnt from it. Let its preset train for "
                f"longer, or name a run with --{role.replace(' ', '-')}, which may be this one."
            )
        return run

    def choose_level(self, level: str) -> None:
        """Move the preset to another level, as -lvl does. A target, or an expert that is no preset, stays behind.

        Args:
            level: A town or a task, as `env_params.level` takes it.
        """
        if not self.env_params:
            raise self.error("env_params", "there is no environment whose level could be chosen. Add one.")
        has_moved = self.env_params.move_to_level(level)
        if has_moved:
            self.preset_validation_params = PresetValidationParameters()
            self.schedule_params.stop_at_reward = None
            self.agent_params.forget_level()
        self.follow_level()

    def _pending_level_preset(self) -> Any:
        """Return the graph manager that `level_presets` has for the present level, unless it has been taken over."""
        if not self.env_params:
            return None
        for level, preset in self.level_presets.items():
            if self.env_params.is_at_level(level):
                is_taken_over = cast(BasicRLGraphManager, preset).env_params is self.env_params
                return None if is_taken_over else preset
        return None

    @internal
    def follow_level(self) -> bool:
        """Take over the present level's settings from `level_presets`, and say whether there were any to take."""
        preset = self._pending_level_preset()
        if not preset or not self.env_params:
            return False
        preset.env_params.level = self.env_params.level
        self.agent_params = preset.agent_params
        self.env_params = preset.env_params
        self.schedule_params = preset.schedule_params
        self.preset_validation_params = preset.preset_validation_params
        return True


def _latest_finished_run(folder: Path) -> Path | None:
    latest_first = sorted(folder.glob(f"*/{RESULT_NAME}"), key=lambda path: path.stat().st_mtime, reverse=True)
    for path in latest_first:
        if RESULT_FORMAT.read(path)["status"] == "finished":
            return path.parent
    return None


def plan_of(graph: BasicRLGraphManager, preset: str | None = None) -> Plan:
    """Validate a preset, part by part and as a whole, and return its plan. `preset` is as the user gave it to -p."""
    graph.validate()
    if graph._pending_level_preset():
        raise graph.error("level_presets", "the level has settings of its own. Choose it with choose_level, or -lvl.")
    if graph.vis_params.wandb:
        require_wandb()
    from coach_ext.graph.plan import make_plan  # Declaring a preset should not load the simulator.

    return make_plan(
        preset or graph.name or "experiment",
        graph.agent_params,
        graph.env_params,
        graph.schedule_params,
        graph.vis_params,
        graph.preset_validation_params,
    )
