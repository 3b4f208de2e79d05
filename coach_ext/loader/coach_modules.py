"""Supplies Coach's and CARLA 0.8's import paths while a preset runs. No package is installed under either name."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator

from coach_ext.core import driving_spaces, schedules
from coach_ext.filters import observation, pipeline
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader import coach_spellings as old
from coach_ext.loader import coach_tasks as old_tasks
from coach_ext.networks.heads.policy import DuelingQHeadParameters, QHeadParameters
from coach_ext.networks.heads.regression import RegressionHeadParameters
from coach_ext.networks.layers import BatchnormActivationDropout
from coach_ext.parameters import driving, schedule, teachers, visualization

_SUITES_MODULE = "carla.driving_benchmark.experiment_suites"


def _named(*members: Callable[..., object]) -> dict[str, object]:
    """Return classes and functions by their own names."""
    return {member.__name__: member for member in members}


#: What each of Coach's modules holds, by its path below `rl_coach`.
_RL_COACH: dict[str, dict[str, object]] = {
    "agents.bc_agent": _named(old_tasks.BCAgentParameters),
    "agents.cil_agent": _named(old.CILAgentParameters),
    "agents.ddqn_agent": _named(old_tasks.DDQNAgentParameters),
    "agents.dqn_agent": _named(old_tasks.DQNAgentParameters),
    "architectures.embedder_parameters": _named(old.InputEmbedderParameters),
    "architectures.head_parameters": _named(RegressionHeadParameters, QHeadParameters, DuelingQHeadParameters),
    "architectures.layers": _named(old.Conv2d, old.Dense, BatchnormActivationDropout),
    "architectures.middleware_parameters": _named(old.FCMiddlewareParameters),
    "architectures.tensorflow_components.architecture": _named(old.Conv2d, old.Dense),
    "architectures.tensorflow_components.embedders.embedder": _named(old.InputEmbedderParameters),
    "architectures.tensorflow_components.heads.cil_head": _named(RegressionHeadParameters),
    "architectures.tensorflow_components.middlewares.fc_middleware": _named(old.FCMiddlewareParameters),
    "base_parameters": _named(
        old.VisualizationParameters, old_tasks.PresetValidationParameters, old_tasks.MiddlewareScheme
    ),
    "core_types": _named(
        schedules.TrainingSteps,
        schedules.EnvironmentSteps,
        schedules.EnvironmentEpisodes,
        schedules.RunPhase,
        old.PickledReplayBuffer,
        visualization.MaxDumpFilter,
        visualization.SelectedPhaseOnlyDumpFilter,
        visualization.EveryNEpisodesDumpFilter,
    ),
    "environments.carla_environment": _named(old.CarlaEnvironmentParameters, driving_spaces.CameraTypes),
    "environments.environment": {
        "MaxDumpMethod": visualization.MaxDumpFilter,
        "SelectedPhaseOnlyDumpMethod": visualization.SelectedPhaseOnlyDumpFilter,
        "EveryNEpisodesDumpMethod": visualization.EveryNEpisodesDumpFilter,
        "SingleLevelSelection": old_tasks.SingleLevelSelection,
    },
    "environments.gym_environment": {
        "GymVectorEnvironment": old_tasks.GymVectorEnvironment,
        "Atari": old_tasks.Atari,
        "atari_deterministic_v4": old_tasks.atari_deterministic_v4,
    },
    "exploration_policies.additive_noise": _named(old.AdditiveNoiseParameters),
    "exploration_policies.e_greedy": _named(teachers.EGreedyParameters),
    "filters.filter": _named(pipeline.InputFilter),
    "filters.observation.observation_crop_filter": _named(observation.ObservationCropFilter),
    "filters.observation.observation_move_axis_filter": _named(observation.ObservationMoveAxisFilter),
    "filters.observation.observation_reduction_by_sub_parts_name_filter": _named(
        observation.ObservationReductionBySubPartsNameFilter
    ),
    "filters.observation.observation_rescale_to_size_filter": _named(observation.ObservationRescaleToSizeFilter),
    "filters.observation.observation_rgb_to_y_filter": _named(observation.ObservationRGBToYFilter),
    "filters.observation.observation_stacking_filter": _named(observation.ObservationStackingFilter),
    "filters.observation.observation_to_uint8_filter": _named(observation.ObservationToUInt8Filter),
    "graph_managers.basic_rl_graph_manager": _named(BasicRLGraphManager),
    "graph_managers.graph_manager": _named(schedule.ScheduleParameters),
    "logger": {"screen": old.Screen()},
    "memories.memory": _named(old_tasks.MemoryGranularity),
    "memories.non_episodic.experience_replay": _named(teachers.ExperienceReplayParameters),
    "memories.non_episodic.prioritized_experience_replay": _named(teachers.PrioritizedExperienceReplayParameters),
    "schedules": _named(schedules.ConstantSchedule, schedules.LinearSchedule, schedules.ExponentialSchedule),
    "spaces": _named(observation.ImageObservationSpace),
    "utilities.carla_dataset_to_replay_buffer": _named(old.create_dataset),
}
MODULE_NAMES = [f"rl_coach.{name}" for name in _RL_COACH]


def _add_module(modules: dict[str, types.ModuleType], path: str) -> types.ModuleType:
    """Return the module at a dotted path. If `modules` lacks it, or a package above it, an empty one is added."""
    if path in modules:
        return modules[path]
    module = types.ModuleType(path)
    module.__path__ = []  # This makes it a package, below which others can be imported.
    parent_path, _, name = path.rpartition(".")
    if parent_path:
        setattr(_add_module(modules, parent_path), name, module)
    modules[path] = module
    return module


def _modules() -> dict[str, types.ModuleType]:
    """Return a fresh copy of every module that is supplied, by its dotted path."""
    modules: dict[str, types.ModuleType] = {}
    for name, members in _RL_COACH.items():
        module = _add_module(modules, f"rl_coach.{name}")
        vars(module).update(members)

    # A preset may change this object, so each gets its own.
    gym_environment = modules["rl_coach.environments.gym_environment"]
    vars(gym_environment).update(atari_schedule=old_tasks.atari_schedule())

    # Only the leaf is supplied, so `import carla` still finds today's package.
    suites = types.ModuleType(_SUITES_MODULE)
    vars(suites).update(_named(driving.CoRL2017))
    modules[_SUITES_MODULE] = suites
    return modules


@contextlib.contextmanager
def coach_imports() -> Iterator[None]:
    """Make Coach's modules importable in the block. Any real modules of their names come back afterwards."""
    supplied = _modules()
    displaced = {name: sys.modules[name] for name in supplied if name in sys.modules}
    sys.modules.update(supplied)
    try:
        yield
    finally:
        for name in supplied:
            sys.modules.pop(name, None)
        sys.modules.update(displaced)
