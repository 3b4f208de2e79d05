"""Makes the agent that a plan declares. Each is imported last, so that no mistake waits for TensorFlow to load."""

from coach_ext.agents.agent import Agent
from coach_ext.agents.demonstrations import Demonstrations
from coach_ext.agents.drives import SIDE_CAMERAS, Drives
from coach_ext.agents.imitation import Imitation
from coach_ext.graph.datasets import find_dataset, mixed_datasets
from coach_ext.graph.plan import Plan
from coach_ext.parameters import teachers
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.parameters.cloning import BCAgentParameters


def make_agent(plan: Plan, preset: str, seed: int) -> Agent:
    """A cloning agent's dataset is found, or recorded. `preset` is for messages."""
    match parameters := plan.agent:
        case CILAgentParameters():
            return _driver(plan, parameters, preset, seed)
        case BCAgentParameters():
            return _clone(plan, parameters, preset, seed)
        case teachers.DQNAgentParameters():
            from coach_ext.agents.dqn import DQN

            return DQN(parameters, plan.contract, plan.layout, seed)
        case teachers.ActorCriticAgentParameters():
            from coach_ext.agents.actor_critic import ActorCritic

            return ActorCritic(parameters, plan.contract, plan.layout, seed)
        case teachers.TabularQAgentParameters():
            from coach_ext.agents.tabular_q import TabularQ

            return TabularQ(parameters, plan.contract)
        case teachers.RandomAgentParameters():
            from coach_ext.agents.random_agent import RandomAgent

            return RandomAgent(plan.contract, seed)
    raise parameters.error("", "it is not an agent of coach-ext. See the presets of `coach -l`.")


def _driver(plan: Plan, parameters: CILAgentParameters, preset: str, seed: int) -> Imitation:
    memory, network = parameters.memory, parameters.network_wrappers["main"]
    mixed, store = mixed_datasets(memory), find_dataset(plan, memory, preset)
    sides = {name: plan.pipelines[name] for name in SIDE_CAMERAS if memory.side_camera_share}
    data = Drives(
        store, plan.batch_pipelines, plan.contract.actions, parameters, seed, admixtures=mixed, side_cameras=sides
    )

    from coach_ext.agents.cil import CILLearner

    learner = CILLearner(network, plan.layout, plan.batch_spaces, memory.state_key_with_the_class_index, seed)
    return Imitation(plan.contract, learner, data)


def _clone(plan: Plan, parameters: BCAgentParameters, preset: str, seed: int) -> Imitation:
    mixed, store = mixed_datasets(parameters.memory), find_dataset(plan, parameters.memory, preset)
    data = Demonstrations(store, plan.batch_pipelines, plan.contract.actions, parameters, seed, admixtures=mixed)

    from coach_ext.agents.cloning import CloningLearner

    assert plan.contract.task
    learner = CloningLearner(parameters.network_wrappers["main"], plan.layout, plan.contract.task, seed)
    return Imitation(plan.contract, learner, data)
