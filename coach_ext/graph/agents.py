"""Makes the agent that a plan declares. Each is imported last, so that no mistake waits for TensorFlow to load."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coach_ext.agents.agent import Agent
from coach_ext.agents.data_parallel import DataParallel
from coach_ext.agents.demonstrations import Demonstrations
from coach_ext.agents.drives import Drives
from coach_ext.agents.imitation import Imitation
from coach_ext.core.driving_spaces import SIDE_CAMERAS
from coach_ext.core.errors import InputError
from coach_ext.graph.candidates import Scorer
from coach_ext.graph.datasets import find_dataset, mixed_datasets
from coach_ext.graph.plan import Plan
from coach_ext.graph.run import RunOptions
from coach_ext.parameters import teachers
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.parameters.cloning import BCAgentParameters
from coach_ext.parameters.continuous import MBPOAgentParameters, SACAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.workers.cluster import Cluster
from coach_ext.workers.pool import open_pool

_CANDIDATES_PER_TASK = 2


def check_cluster(plan: Plan, cluster: Cluster) -> None:
    """Raise InputError unless workers can help this agent to train."""
    agent = plan.agent
    if isinstance(agent, NESAgentParameters):
        if isinstance(plan.place.environment, CarlaEnvironmentParameters):
            plan.driving.backend.check_for_workers()
        return
    if not isinstance(agent, CILAgentParameters | BCAgentParameters):
        raise InputError(
            f"{type(agent).__name__} trains in one process. Leave -n and --address out: "
            "env_params.num_envs plays several copies, and `coach sweep` trains several runs."
        )
    if not cluster.cpus:
        raise InputError("Cloning on a cluster divides each batch among its workers. Say how many with -n.")
    network, classes = agent.network_wrappers["main"], getattr(agent.memory, "num_classes", 1)
    if network.batch_size < cluster.cpus * classes:
        raise network.error(
            "batch_size", f"it is too small for {cluster.cpus} workers. Use {cluster.cpus * classes} or more."
        )
    if network.mixed_precision:
        raise network.error("mixed_precision", "workers compute in float32. Leave it out, or use one machine's GPUs.")


def make_agent(plan: Plan, options: RunOptions, seed: int, held: contextlib.ExitStack) -> Agent:
    """A cloning agent's dataset is found, or recorded. Workers and environments stay open while `held` does."""
    match parameters := plan.agent:
        case CILAgentParameters() | BCAgentParameters():
            data, make_learner = (
                _driver(plan, parameters, options.preset, seed)
                if isinstance(parameters, CILAgentParameters)
                else _clone(plan, parameters, options.preset, seed)
            )
            if not (pool := held.enter_context(open_pool(options.cluster))):
                return Imitation(plan.contract, learner := make_learner(), data, learner.train)
            assert options.cluster and options.cluster.cpus
            spread = DataParallel(functools.partial(make_learner, mirrored=False), pool, options.cluster.cpus, seed)
            return Imitation(plan.contract, spread.learner, data, spread.train)
        case NESAgentParameters():
            log_folder = Path(options.experiment_path, options.experiment_name)
            scorer = held.enter_context(contextlib.closing(Scorer(parameters, plan.contract, plan.place, log_folder)))
            pool = held.enter_context(open_pool(options.cluster))
            score = pool.spread(scorer, _CANDIDATES_PER_TASK) if pool else scorer

            from coach_ext.agents.evolution import Evolution

            return Evolution(parameters, plan.contract, plan.layout, seed, score)
        case teachers.DQNAgentParameters():
            from coach_ext.agents.dqn import DQN

            return DQN(parameters, plan.contract, plan.layout, seed)
        case teachers.CustomAgentParameters():
            from coach_ext.agents.custom import CustomAgent

            return CustomAgent(parameters, plan.contract, plan.layout, seed)
        case teachers.ActorCriticAgentParameters():
            from coach_ext.agents.actor_critic import ActorCritic

            return ActorCritic(parameters, plan.contract, plan.layout, seed)
        case MBPOAgentParameters():
            from coach_ext.agents.mbpo import MBPO

            return MBPO(parameters, plan.contract, plan.layout, seed)
        case SACAgentParameters():
            from coach_ext.agents.sac import SAC

            return SAC(parameters, plan.contract, plan.layout, seed)
        case teachers.TabularQAgentParameters():
            from coach_ext.agents.tabular_q import TabularQ

            return TabularQ(parameters, plan.contract)
        case teachers.RandomAgentParameters():
            from coach_ext.agents.random_agent import RandomAgent

            return RandomAgent(plan.contract, seed)
    raise parameters.error("", "it is not an agent of coach-ext. See the presets of `coach -l`.")


def _driver(plan: Plan, parameters: CILAgentParameters, preset: str, seed: int) -> tuple[Drives, Callable[..., Any]]:
    memory, network = parameters.memory, parameters.network_wrappers["main"]
    mixed, store = mixed_datasets(memory), find_dataset(plan, memory, preset)
    sides = {name: plan.pipelines[name] for name in SIDE_CAMERAS if memory.side_camera_share}
    data = Drives(
        store, plan.batch_pipelines, plan.contract.actions, parameters, seed, admixtures=mixed, side_cameras=sides
    )

    from coach_ext.agents.cil import CILLearner

    key = memory.state_key_with_the_class_index
    return data, functools.partial(CILLearner, network, plan.layout, plan.batch_spaces, key, seed)


def _clone(
    plan: Plan, parameters: BCAgentParameters, preset: str, seed: int
) -> tuple[Demonstrations, Callable[..., Any]]:
    mixed, store = mixed_datasets(parameters.memory), find_dataset(plan, parameters.memory, preset)
    data = Demonstrations(store, plan.batch_pipelines, plan.contract.actions, parameters, seed, admixtures=mixed)

    from coach_ext.agents.cloning import CloningLearner

    assert plan.contract.task
    return data, functools.partial(
        CloningLearner, parameters.network_wrappers["main"], plan.layout, plan.contract.task, seed
    )
