"""Declarative imitation learning. The names in `__all__` are the public interface; every submodule is private."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from coach_ext.agents.base import Agent
from coach_ext.agents.imitation.agent import ImitationAgent
from coach_ext.core.camera import Camera
from coach_ext.core.declared import UnknownFieldError
from coach_ext.core.driving_spaces import CameraTypes
from coach_ext.core.errors import InputError, RunError, unknown_name
from coach_ext.core.lidar import Lidar, LidarHistogram, Radar, RangeSensor
from coach_ext.core.privileged import BirdsEyeView, Objects
from coach_ext.core.schedules import (
    ConstantSchedule,
    CosineSchedule,
    EnvironmentEpisodes,
    EnvironmentSteps,
    ExponentialSchedule,
    LinearSchedule,
    RunPhase,
    TrainingSteps,
)
from coach_ext.core.version import VERSION as __version__
from coach_ext.data.frames import Frames, open_dataset
from coach_ext.data.sampling import Target
from coach_ext.data.user_writer import write_dataset
from coach_ext.driving.sensors.gnss import GNSS
from coach_ext.driving.sensors.imu import IMU
from coach_ext.driving.sensors.opendrive_map import OpenDriveMap
from coach_ext.driving.sensors.speedometer import Speedometer
from coach_ext.filters.action import ActionFilter, AntiStall
from coach_ext.filters.augmentation import ImageAugmentation
from coach_ext.filters.observation import (
    ImageObservationSpace,
    ObservationCropFilter,
    ObservationFilter,
    ObservationMoveAxisFilter,
    ObservationPoseFilter,
    ObservationReachFilter,
    ObservationReductionBySubPartsNameFilter,
    ObservationRescaleToSizeFilter,
    ObservationRGBToYFilter,
    ObservationStackingFilter,
    ObservationToUInt8Filter,
)
from coach_ext.filters.pipeline import InputFilter
from coach_ext.filters.reprojection import ObservationReprojectionFilter
from coach_ext.filters.view_augmentation import ViewAugmentation
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader.presets import load_preset
from coach_ext.networks.composite_layers import GRU, AttentionPooling, LayerNorm, LocalContrast, Residual
from coach_ext.networks.framework import ops
from coach_ext.networks.heads.auxiliary import AuxiliaryHeadParameters
from coach_ext.networks.heads.base import Head
from coach_ext.networks.heads.chunks import ChunkHeadParameters
from coach_ext.networks.heads.flow import FlowHeadParameters
from coach_ext.networks.heads.mixture import MixtureHeadParameters
from coach_ext.networks.heads.path import PathFollower, PathHeadParameters
from coach_ext.networks.heads.policy import (
    DuelingQHeadParameters,
    PolicyHeadParameters,
    QHeadParameters,
    SACPolicyHeadParameters,
    VHeadParameters,
)
from coach_ext.networks.heads.regression import RegressionHeadParameters, SpeedHeadParameters
from coach_ext.networks.heads.stop_sign import StopSignHeadParameters
from coach_ext.networks.layers import BatchnormActivationDropout, Conv2d, Dense, Layer, RecurrentLayer
from coach_ext.networks.parameters import FCMiddlewareParameters, InputEmbedderParameters, NetworkParameters
from coach_ext.networks.resnet import ResNet
from coach_ext.networks.transformer import TransformerMiddlewareParameters
from coach_ext.parameters.agent import (
    AdditiveNoiseParameters,
    AlgorithmParameters,
    BCAgentParameters,
    BCDAggerAgentParameters,
    CILAgentParameters,
    DAggerAgentParameters,
    DatasetParameters,
    MemoryParameters,
    NetworkAgentParameters,
)
from coach_ext.parameters.continuous import (
    DynamicsParameters,
    GAILAgentParameters,
    MBPOAgentParameters,
    SACAgentParameters,
)
from coach_ext.parameters.driving import (
    CarlaEnvironmentParameters,
    CoRL2017,
    DrivingSuite,
    DrivingTask,
    LeaderboardSuite,
    Longest6,
    NoCrash,
    RecordingParameters,
    Town05Long,
)
from coach_ext.parameters.evolution import NESAgentParameters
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
    from coach_ext.api.benchmarking import BenchmarkResults, benchmark, read_benchmark
    from coach_ext.api.collecting import collect
    from coach_ext.api.replaying import replay
    from coach_ext.api.watching import watch
    from coach_ext.data.conversion import convert
    from coach_ext.driving.line import Line
    from coach_ext.driving.planner import Planner
    from coach_ext.driving.scenarios.actor import Actor
    from coach_ext.driving.scenarios.scenario import NoPlaceError, Scenario
    from coach_ext.driving.scenarios.stage import Stage
    from coach_ext.driving.waypoint import Waypoint
    from coach_ext.graph.export import export
    from coach_ext.report.compare import compare
    from coach_ext.report.page import write_report

__all__ = [
    "GNSS",
    "GRU",
    "IMU",
    "ActionFilter",
    "Actor",
    "ActorCriticAgentParameters",
    "AdditiveNoiseParameters",
    "Agent",
    "AlgorithmParameters",
    "AntiStall",
    "AtariEnvironmentParameters",
    "AttentionPooling",
    "AuxiliaryHeadParameters",
    "BCAgentParameters",
    "BCDAggerAgentParameters",
    "BasicRLGraphManager",
    "BatchnormActivationDropout",
    "BenchmarkResults",
    "BirdsEyeView",
    "CILAgentParameters",
    "Camera",
    "CameraTypes",
    "CarlaEnvironmentParameters",
    "ChunkHeadParameters",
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
    "FlowHeadParameters",
    "Frames",
    "GAILAgentParameters",
    "GymEnvironmentParameters",
    "Head",
    "ImageAugmentation",
    "ImageObservationSpace",
    "ImitationAgent",
    "InputEmbedderParameters",
    "InputError",
    "InputFilter",
    "Layer",
    "LayerNorm",
    "LeaderboardSuite",
    "Lidar",
    "LidarHistogram",
    "Line",
    "LinearSchedule",
    "LocalContrast",
    "Longest6",
    "MBPOAgentParameters",
    "MaxDumpFilter",
    "MemoryParameters",
    "MixtureHeadParameters",
    "NESAgentParameters",
    "NetworkAgentParameters",
    "NetworkParameters",
    "NoCrash",
    "NoPlaceError",
    "Objects",
    "ObservationCropFilter",
    "ObservationFilter",
    "ObservationMoveAxisFilter",
    "ObservationPoseFilter",
    "ObservationRGBToYFilter",
    "ObservationReachFilter",
    "ObservationReductionBySubPartsNameFilter",
    "ObservationReprojectionFilter",
    "ObservationRescaleToSizeFilter",
    "ObservationStackingFilter",
    "ObservationToUInt8Filter",
    "OpenDriveMap",
    "PathFollower",
    "PathHeadParameters",
    "PettingZooEnvironmentParameters",
    "Planner",
    "PolicyHeadParameters",
    "PresetValidationParameters",
    "PrioritizedExperienceReplayParameters",
    "QHeadParameters",
    "Radar",
    "RandomAgentParameters",
    "RangeSensor",
    "RecordingParameters",
    "RecurrentLayer",
    "RegressionHeadParameters",
    "ResNet",
    "Residual",
    "RunError",
    "RunPhase",
    "SACAgentParameters",
    "SACPolicyHeadParameters",
    "Scenario",
    "ScheduleParameters",
    "SelectedPhaseOnlyDumpFilter",
    "SpeedHeadParameters",
    "Speedometer",
    "Stage",
    "StopSignHeadParameters",
    "TabularQAgentParameters",
    "Target",
    "Town05Long",
    "TrainingSteps",
    "TransformerMiddlewareParameters",
    "VHeadParameters",
    "ViewAugmentation",
    "VisualizationParameters",
    "Waypoint",
    "__version__",
    "benchmark",
    "collect",
    "compare",
    "convert",
    "export",
    "load_policy",
    "load_preset",
    "open_dataset",
    "ops",
    "read_benchmark",
    "replay",
    "watch",
    "write_dataset",
    "write_report",
]

#: By the module of each. They load Numba, SciPy or Matplotlib, which declaring a preset should not wait for.
_ON_DEMAND = {
    **dict.fromkeys(("BenchmarkResults", "benchmark", "read_benchmark"), "api.benchmarking"),
    "collect": "api.collecting",
    "replay": "api.replaying",
    "watch": "api.watching",
    "convert": "data.conversion",
    "Planner": "driving.planner",
    **dict.fromkeys(("NoPlaceError", "Scenario"), "driving.scenarios.scenario"),
    "Stage": "driving.scenarios.stage",
    "Actor": "driving.scenarios.actor",
    "Line": "driving.line",
    "Waypoint": "driving.waypoint",
    "compare": "report.compare",
    "export": "graph.export",
    "write_report": "report.page",
}

gymnasium.register(
    "coach_ext/Town-v0",
    "coach_ext.api.gym_town:TownEnv",
    vector_entry_point="coach_ext.api.gym_town:make_vector",
)


def __getattr__(name: str) -> Any:
    if name in _ON_DEMAND:
        return getattr(importlib.import_module(f"coach_ext.{_ON_DEMAND[name]}"), name)
    raise UnknownFieldError(unknown_name("name", name, __all__))
