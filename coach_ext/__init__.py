"""Declarative imitation learning. The names in `__all__` are the public interface; every submodule is private."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from coach_ext.core.declared import UnknownFieldError
from coach_ext.core.driving_spaces import CameraTypes
from coach_ext.core.errors import InputError, RunError, unknown_name
from coach_ext.core.schedules import ConstantSchedule, CosineSchedule, ExponentialSchedule, LinearSchedule
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, RunPhase, TrainingSteps
from coach_ext.core.version import VERSION as __version__
from coach_ext.data.dataset import open_dataset
from coach_ext.filters.augmentation import ImageAugmentation
from coach_ext.filters.observation import (
    ImageObservationSpace,
    ObservationCropFilter,
    ObservationFilter,
    ObservationReductionBySubPartsNameFilter,
    ObservationRescaleToSizeFilter,
    ObservationRGBToYFilter,
    ObservationStackingFilter,
    ObservationToUInt8Filter,
)
from coach_ext.filters.pedals import AntiStall
from coach_ext.filters.pipeline import InputFilter
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader.presets import load_preset
from coach_ext.parameters.agent import (
    AdditiveNoiseParameters,
    AlgorithmParameters,
    CILAgentParameters,
    DAggerAgentParameters,
    DatasetParameters,
    MemoryParameters,
)
from coach_ext.parameters.cloning import BCAgentParameters, BCDAggerAgentParameters
from coach_ext.parameters.continuous import DynamicsParameters, MBPOAgentParameters, SACAgentParameters
from coach_ext.parameters.driving import (
    CarlaEnvironmentParameters,
    CoRL2017,
    DrivingSuite,
    DrivingTask,
    NoCrash,
    RecordingParameters,
)
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.parameters.network import (
    BatchnormActivationDropout,
    Conv2d,
    Dense,
    DuelingQHeadParameters,
    FCMiddlewareParameters,
    InputEmbedderParameters,
    NetworkParameters,
    PolicyHeadParameters,
    QHeadParameters,
    RegressionHeadParameters,
    ResNet,
    SACPolicyHeadParameters,
    SpeedHeadParameters,
    VHeadParameters,
)
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import (
    AtariEnvironmentParameters,
    GymEnvironmentParameters,
    PettingZooEnvironmentParameters,
)
from coach_ext.parameters.teachers import (
    ActorCriticAgentParameters,
    CustomAgentParameters,
    DQNAgentParameters,
    EGreedyParameters,
    ExperienceReplayParameters,
    PrioritizedExperienceReplayParameters,
    RandomAgentParameters,
    TabularQAgentParameters,
)
from coach_ext.parameters.visualization import (
    EveryNEpisodesDumpFilter,
    MaxDumpFilter,
    SelectedPhaseOnlyDumpFilter,
    VisualizationParameters,
)
from coach_ext.policy.saved import load_policy

if TYPE_CHECKING:
    from coach_ext.driving.planner import Planner

__all__ = [
    "ActorCriticAgentParameters",
    "AdditiveNoiseParameters",
    "AlgorithmParameters",
    "AntiStall",
    "AtariEnvironmentParameters",
    "BCAgentParameters",
    "BCDAggerAgentParameters",
    "BasicRLGraphManager",
    "BatchnormActivationDropout",
    "CILAgentParameters",
    "CameraTypes",
    "CarlaEnvironmentParameters",
    "CoRL2017",
    "ConstantSchedule",
    "Conv2d",
    "CosineSchedule",
    "CustomAgentParameters",
    "DAggerAgentParameters",
    "DQNAgentParameters",
    "DatasetParameters",
    "Dense",
    "DrivingSuite",
    "DrivingTask",
    "DuelingQHeadParameters",
    "DynamicsParameters",
    "EGreedyParameters",
    "EnvironmentEpisodes",
    "EnvironmentSteps",
    "EveryNEpisodesDumpFilter",
    "ExperienceReplayParameters",
    "ExponentialSchedule",
    "FCMiddlewareParameters",
    "GymEnvironmentParameters",
    "ImageAugmentation",
    "ImageObservationSpace",
    "InputEmbedderParameters",
    "InputError",
    "InputFilter",
    "LinearSchedule",
    "MBPOAgentParameters",
    "MaxDumpFilter",
    "MemoryParameters",
    "NESAgentParameters",
    "NetworkParameters",
    "NoCrash",
    "ObservationCropFilter",
    "ObservationFilter",
    "ObservationRGBToYFilter",
    "ObservationReductionBySubPartsNameFilter",
    "ObservationRescaleToSizeFilter",
    "ObservationStackingFilter",
    "ObservationToUInt8Filter",
    "PettingZooEnvironmentParameters",
    "Planner",
    "PolicyHeadParameters",
    "PresetValidationParameters",
    "PrioritizedExperienceReplayParameters",
    "QHeadParameters",
    "RandomAgentParameters",
    "RecordingParameters",
    "RegressionHeadParameters",
    "ResNet",
    "RunError",
    "RunPhase",
    "SACAgentParameters",
    "SACPolicyHeadParameters",
    "ScheduleParameters",
    "SelectedPhaseOnlyDumpFilter",
    "SpeedHeadParameters",
    "TabularQAgentParameters",
    "TrainingSteps",
    "VHeadParameters",
    "VisualizationParameters",
    "__version__",
    "load_policy",
    "load_preset",
    "open_dataset",
]

gymnasium.register("coach_ext/Town-v0", "coach_ext.driving.gym_town:TownEnv")


def __getattr__(name: str) -> Any:
    if name == "Planner":  # On demand, because it loads Numba and SciPy.
        return importlib.import_module("coach_ext.driving.planner").Planner
    raise UnknownFieldError(unknown_name("name", name, __all__))
