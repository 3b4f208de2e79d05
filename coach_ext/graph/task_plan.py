"""Works out and checks what an agent sees in a Gymnasium or PettingZoo task, or in a recording of one."""

import dataclasses
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, PUPIL_ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.machine import memory_bytes
from coach_ext.core.spaces import Space
from coach_ext.data import transitions
from coach_ext.data.opening import open_any
from coach_ext.data.replay import row_bytes
from coach_ext.data.task import ACTING, Task
from coach_ext.environments.levels import examine, make_level
from coach_ext.filters import observation
from coach_ext.graph.plan import Inputs, make_pipelines, refuse_wishes
from coach_ext.graph.task_setting import TaskSetting
from coach_ext.networks.layout import lay_out
from coach_ext.parameters.agent import AgentParameters, NetworkAgentParameters
from coach_ext.parameters.cloning import BCAgentParameters
from coach_ext.parameters.continuous import SACAgentParameters
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.parameters.schedule import ScheduleParameters
from coach_ext.parameters.tasks import AtariEnvironmentParameters, GymEnvironmentParameters
from coach_ext.parameters.teachers import (
    CustomAgentParameters,
    DQNAgentParameters,
    RandomAgentParameters,
    RolloutAlgorithmParameters,
    TabularQAgentParameters,
)
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.contract import Contract

_STEP_LIMIT = 10_000


def task_inputs(
    agent: AgentParameters, environment: GymEnvironmentParameters | None, schedule: ScheduleParameters,
    visualization: VisualizationParameters,
) -> Inputs:  # fmt: skip
    setting = None
    if environment:
        found = examine(environment)
        if not found.is_limited:  # Or an evaluation would wait for ever on a policy that goes round in circles.
            console.say(f"Note: {found.name} has no max_episode_steps, so episodes are cut at {_STEP_LIMIT:,} steps.")
            environment = dataclasses.replace(environment, max_episode_steps=_STEP_LIMIT)
        setting = TaskSetting(environment, found.name, found.task, visualization)
        if visualization.films:
            make_level(environment, "rgb_array").close()
    task = setting.task if setting else _dataset_task(agent)
    pipelines = make_pipelines(agent.input_filter, task.observations, _default_filters(environment))
    layout = None
    if isinstance(agent, NetworkAgentParameters):
        layout = lay_out(agent.network_wrappers["main"], {name: item.output for name, item in pipelines.items()}, task)
    seen = {name: pipelines[name] for name in (layout.inputs if layout else pipelines)}
    contract = Contract(seen, task.actions, task=task)
    if environment and not isinstance(agent, BCAgentParameters | RandomAgentParameters | NESAgentParameters):
        _check_teacher(agent, environment, schedule, contract)
    return Inputs(pipelines, layout, contract, setting)


def _default_filters(
    environment: GymEnvironmentParameters | None,
) -> dict[str, dict[str, observation.ObservationFilter]]:
    if not isinstance(environment, AtariEnvironmentParameters) or environment.observation_type == "ram":
        return {}
    chain = {
        "rescaling": observation.ObservationRescaleToSizeFilter(observation.ImageObservationSpace((84, 84, 3))),
        "to_grayscale": observation.ObservationRGBToYFilter(),
        "stacking": observation.ObservationStackingFilter(4),
    }
    return {transitions.OBSERVATION: chain}


def _dataset_task(agent: AgentParameters) -> Task:
    """The named dataset's fields. Until one is there, a small task stands in, so that the preset can be checked."""
    if not isinstance(agent, BCAgentParameters):
        raise agent.error("", "it needs an environment, and the preset has none. Add GymEnvironmentParameters.")
    named = agent.memory.load_memory_from_file_path
    if not named or not Path(named).expanduser().exists():
        return Task({transitions.OBSERVATION: Space("vector", (4,), "float32")}, transitions.category(2))
    fields = open_any(Path(named).expanduser()).fields
    actions = fields.get(ACTION)
    if (
        ACTING in fields
        or not actions
        or len(actions.shape) != (not actions.is_discrete)
        or (actions.is_discrete and not actions.names)
    ):
        raise InputError(
            f"{named} has no single agent's action that is one choice or a flat vector. "
            "Use a preset with its environment, or another dataset."
        )
    others = (ACTION, PUPIL_ACTION, *transitions.OUTCOME_FIELDS)
    return Task({name: space for name, space in fields.items() if name not in others}, actions)


def _check_teacher(
    agent: AgentParameters, environment: GymEnvironmentParameters, schedule: ScheduleParameters, contract: Contract
) -> None:
    algorithm, playing = agent.algorithm, agent.algorithm.num_consecutive_playing_steps.num_steps
    if isinstance(agent, SACAgentParameters):
        for name, pipeline in contract.pipelines.items():
            if pipeline.output.kind != "vector":
                raise agent.error(
                    "", f"its critics take numbers, and {name} is [{pipeline.output}]. Use another level."
                )
    elif contract.actions.kind != "category":
        raise agent.error(
            "",
            f"it chooses one of a few actions, and these are [{contract.actions}]. Use another level, SAC or NES.",
        )
    if not playing:
        raise algorithm.error("num_consecutive_playing_steps", "this agent learns from its play. Use 1 or more.")
    if isinstance(agent, NetworkAgentParameters) and agent.network_wrappers["main"].mixed_precision:
        raise agent.network_wrappers["main"].error("mixed_precision", "only cloning offers it. Leave it out.")
    if isinstance(algorithm, RolloutAlgorithmParameters):
        refuse_wishes(
            [
                (schedule, "heatup_steps", schedule.heatup_steps.num_steps, "Leave it out"),
                (
                    algorithm,
                    "num_consecutive_playing_steps",
                    playing % environment.num_envs,
                    f"Use a multiple of num_envs, {environment.num_envs}",
                ),
            ],
            "this agent learns from the steps that each copy has just played",
        )
    if isinstance(agent, TabularQAgentParameters):
        from coach_ext.agents.tabular_q import Grid

        Grid(agent, contract)
    if isinstance(agent, DQNAgentParameters | SACAgentParameters | CustomAgentParameters):
        if agent.memory.max_size < (least := 2 * environment.num_envs):
            raise agent.memory.error("max_size", f"it cannot hold one step of each copy. Use {least} or more.")
        if (size := agent.memory.max_size * row_bytes(contract.pipelines, contract.actions)) > memory_bytes() * 0.8:
            console.warn(
                f"The full replay takes {size / 2**30:.1f} GB, near or above all memory. Lower memory.max_size."
            )
