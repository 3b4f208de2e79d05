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

#: Coach's table of ids. A game's own name is enough here.
atari_deterministic_v4: dict[str, str] = {}


class MemoryGranularity(enum.Enum):
    Transitions = 0
    Episodes = 1


class MiddlewareScheme:
    Empty: tuple[Layer, ...] = ()
    Medium = None


@dataclasses.dataclass(frozen=True)
class SingleLevelSelection:
    levels: Mapping[str, str] | Sequence[str]


def _levelled(level: str | SingleLevelSelection | None) -> dict[str, Any]:
    if not isinstance(level, SingleLevelSelection):
        return {"level": level}
    return {
        "levels": dict(level.levels)
        if isinstance(level.levels, Mapping)
        else {name.lower(): name for name in level.levels}
    }


def GymVectorEnvironment(level: str | SingleLevelSelection | None = None) -> tasks.GymEnvironmentParameters:
    return tasks.GymEnvironmentParameters(**_levelled(level))


def Atari(level: str | SingleLevelSelection | None = None) -> tasks.AtariEnvironmentParameters:
    return tasks.AtariEnvironmentParameters(**_levelled(level))


def atari_schedule() -> schedule.ScheduleParameters:
    return schedule.ScheduleParameters(
        heatup_steps=EnvironmentSteps(50_000),
        improve_steps=EnvironmentSteps(50_000_000),
        steps_between_evaluation_periods=EnvironmentSteps(250_000),
        evaluation_steps=EnvironmentSteps(135_000),
    )


class PresetValidationParameters(schedule.PresetValidationParameters):
    """The further fields chose which of Coach's own tests ran the preset."""

    test: bool = False
    test_using_a_trace_test: bool = True
    trace_test_levels: Sequence[str] | None = None
    reward_test_level: str | None = None


class NetworkParameters(network.NetworkParameters):
    replace_mse_with_huber_loss: bool = True

    def built_heads(self) -> list[Head]:
        heads = super().built_heads()
        return heads if self.replace_mse_with_huber_loss else [dataclasses.replace(head, loss="l2") for head in heads]


def _wrappers(head: Head) -> dict[str, network.NetworkParameters]:
    embedders = network.task_network(head)["main"].input_embedders_parameters
    return {"main": NetworkParameters(input_embedders_parameters=embedders, heads_parameters=[head])}


def DQNAgentParameters() -> teachers.DQNAgentParameters:
    exploration = teachers.EGreedyParameters(evaluation_epsilon=0.05)
    return teachers.DQNAgentParameters(network_wrappers=_wrappers(QHeadParameters()), exploration=exploration)


def DDQNAgentParameters() -> teachers.DQNAgentParameters:
    parameters = DQNAgentParameters()
    parameters.algorithm.double_q = True
    parameters.algorithm.num_steps_between_copying_online_weights_to_target = EnvironmentSteps(30_000)
    parameters.exploration = teachers.EGreedyParameters(
        epsilon_schedule=LinearSchedule(1, 0.01, 1_000_000), evaluation_epsilon=0.001
    )
    return parameters


class _CloningMemory(agent.DatasetParameters):
    """Cloning had a replay, whose size did nothing."""

    max_size: Any = None


class _CloningAlgorithm(agent.AlgorithmParameters):
    """Nor did its discount."""

    discount: float | None = None


def BCAgentParameters() -> agent.BCAgentParameters:
    return agent.BCAgentParameters(memory=_CloningMemory(), algorithm=_CloningAlgorithm())


def plain_replay_size(parameters: agent.AgentParameters) -> None:
    """Coach's size is a pair of a unit and a number."""
    memory: Any = getattr(parameters, "memory", None)
    match memory.max_size if isinstance(memory, teachers.ExperienceReplayParameters) else None:
        case (MemoryGranularity.Transitions, size):
            memory.max_size = size
        case (MemoryGranularity.Episodes, _):
            raise memory.error("max_size", "a replay is not counted in episodes. Use MemoryGranularity.Transitions.")
