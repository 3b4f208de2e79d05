"""Behaviour cloning on Gymnasium and PettingZoo tasks."""

from collections.abc import Callable
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Any

from coach_ext.core.declared import PositiveCount, Share
from coach_ext.filters.augmentation import ImageAugmentation
from coach_ext.parameters.agent import DatasetParameters, NetworkAgentParameters, RoundParameters
from coach_ext.parameters.experiment import Experiment
from coach_ext.parameters.network import NetworkParameters, PolicyHeadParameters, task_network


class BCAgentParameters(NetworkAgentParameters):
    """Behaviour cloning. In a PettingZoo task, each agent gets a copy of the head, on one shared encoder."""

    head_kinds = (PolicyHeadParameters,)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(PolicyHeadParameters()))
    memory: DatasetParameters = field(default_factory=DatasetParameters)
    augmentation: ImageAugmentation | None = None
    #: A run folder or checkpoint; a preset, which is trained first; or a function from an observation to an action.
    expert: str | Path | Experiment | Callable[[Any], Any] | None = None
    #: The length of the default dataset.
    demonstration_frames: PositiveCount = 10_000
    #: The share of its steps in which a random action is carried out. The label is still the expert's.
    demonstration_noise: Share = 0.0


class BCDAggerAgentParameters(RoundParameters, BCAgentParameters):
    """Behaviour cloning with DAgger's rounds."""
