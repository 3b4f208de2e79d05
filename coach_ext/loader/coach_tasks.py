"""Coach's spellings for Gym environments and their agents."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

from coach_ext.core.schedules import EnvironmentSteps, LinearSchedule
from coach_ext.networks import parameters as network
from coach_ext.networks.heads.base import Head
from coach_ext.networks.heads.policy import QHeadParameters
from coach_ext.networks.layers import Layer
from coach_ext.parameters import agent, schedule, tasks, teachers

#: Coach's table of Atari ids. It is empty, since a game's own name is enough here.
atari_deterministic_v4: dict[str, str] = {}


class MemoryGranularity(enum.Enum):
    Transitions = 0
    Episodes = 1


class MiddlewareScheme:
    """Coach's named schemes, as values of `scheme`: no layers, and the default layers."""

    Empty: tuple[Layer, ...] = ()
    Medium = None


@dataclasses.dataclass(frozen=True)
class SingleLevelSelection:
    """The levels among which -lvl chooses."""

    levels: Mapping[str, str] | Sequence[str]

    def by_short_name(self) -> dict[str, str]:
        if isinstance(self.levels, Mapping):
            return dict(self.levels)
        return {name.lower(): name for name in self.levels}


def GymVectorEnvironment(level: str | SingleLevelSelection | None = None) -> tasks.GymEnvironmentParameters:
    if isinstance(level, SingleLevelSelection):
        return tasks.GymEnvironmentParameters(levels=level.by_short_name())
    return tasks.GymEnvironmentParameters(level=level)


def Atari(level: str | SingleLevelSelection | None = None) -> tasks.AtariEnvironmentParameters:
    if isinstance(level, SingleLevelSelection):
        return tasks.AtariEnvironmentParameters(levels=level.by_short_name())
    return tasks.AtariEnvironmentParameters(level=level)


def atari_schedule() -> schedule.ScheduleParameters:
    return schedule.ScheduleParameters(
        heatup_steps=EnvironmentSteps(50_000),
        improve_steps=EnvironmentSteps(50_000_000),
        steps_between_evaluation_periods=EnvironmentSteps(250_000),
        evaluation_steps=EnvironmentSteps(135_000),
    )


class PresetValidationParameters(schedule.PresetValidationParameters):
    """A target with the fields that chose which of Coach's own tests ran the preset. They have no effect here."""

    test: bool = False
    test_using_a_trace_test: bool = True
    trace_test_levels: Sequence[str] | None = None
    reward_test_level: str | None = None


class NetworkParameters(network.NetworkParameters):
    """A network of Coach's DQN, which chooses the loss for its heads."""

    replace_mse_with_huber_loss: bool = True

    def built_heads(self) -> list[Head]:
        heads = super().built_heads()
        if self.replace_mse_with_huber_loss:
            return heads
        return [dataclasses.replace(head, loss="l2") for head in heads]


def DQNAgentParameters() -> teachers.DQNAgentParameters:
    head = QHeadParameters()
    embedders = network.task_network(head)["main"].input_embedders_parameters
    main_network = NetworkParameters(input_embedders_parameters=embedders, heads_parameters=[head])
    exploration = teachers.EGreedyParameters(evaluation_epsilon=0.05)
    return teachers.DQNAgentParameters(network_wrappers={"main": main_network}, exploration=exploration)


def DDQNAgentParameters() -> teachers.DQNAgentParameters:
    parameters = DQNAgentParameters()
    parameters.algorithm.double_q = True
    parameters.algorithm.num_steps_between_copying_online_weights_to_target = EnvironmentSteps(30_000)
    parameters.exploration = teachers.EGreedyParameters(
        epsilon_schedule=LinearSchedule(1, 0.01, 1_000_000), evaluation_epsilon=0.001
    )
    return parameters


class _CloningMemory(agent.DatasetParameters):
    """Accepts the size of a replay buffer, which Coach's cloning had, and which did nothing there."""

    max_size: Any = None


class _CloningAlgorithm(agent.AlgorithmParameters):
    """Accepts a discount, which Coach's cloning had, and which did nothing there."""

    discount: float | None = None


def BCAgentParameters() -> agent.BCAgentParameters:
    return agent.BCAgentParameters(memory=_CloningMemory(), algorithm=_CloningAlgorithm())


def plain_replay_size(parameters: agent.AgentParameters) -> None:
    """Turn Coach's size of a replay buffer, which is a pair of a unit and a number, into the number."""
    memory = getattr(parameters, "memory", None)
    if not isinstance(memory, teachers.ExperienceReplayParameters):
        return
    declared_size: Any = memory.max_size  # It has not been validated yet.
    match declared_size:
        case (MemoryGranularity.Transitions, size):
            memory.max_size = size
        case (MemoryGranularity.Episodes, _):
            raise memory.error("max_size", "a replay is not counted in episodes. Use MemoryGranularity.Transitions.")
