"""Finds the agent of a preset. Each agent registers for its parameters when its class is defined."""

from coach_ext.agents.base import Agent
from coach_ext.agents.evolution import nes  # noqa: F401
from coach_ext.agents.imitation import agent, gail  # noqa: F401
from coach_ext.agents.rl import actor_critic, dqn, mbpo, random_agent, sac, tabular_q  # noqa: F401
from coach_ext.parameters.agent import AgentParameters


def agent_class(parameters: AgentParameters) -> type[Agent]:
    """Return the agent that registered for these parameters, or for their nearest base. Raises InputError if none."""
    if not parameters.registered_agent:
        name = type(parameters).__name__
        raise parameters.error("", f"no agent takes it. Define one with `class Mine(Agent, parameters={name})`.")
    return parameters.registered_agent
