"""What the agents that learn from their own play have in common."""

from typing import cast

from coach_ext.agents.base import Agent, Plan
from coach_ext.core import console
from coach_ext.core.declared import UnsupportedOption, refuse_unsupported
from coach_ext.core.machine import memory_bytes, require_memory
from coach_ext.data.replay_buffer import ReplayBuffer, Rollout, row_bytes
from coach_ext.networks.heads.policy import NEEDS_CHOICES
from coach_ext.parameters.continuous import SACAgentParameters
from coach_ext.parameters.teachers import CustomAgentParameters, DQNAgentParameters

#: A replay buffer that would take more than this share of the machine's memory gets a warning.
_SAFE_MEMORY_SHARE = 0.8

_ReplayAgentParameters = DQNAgentParameters | CustomAgentParameters | SACAgentParameters


class ReinforcementAgent(Agent):
    """An agent that learns from the rewards of its own play."""

    @classmethod
    def check(cls, plan: Plan) -> None:
        parameters = plan.agent
        if not parameters.algorithm.num_consecutive_playing_steps.num_steps:
            raise parameters.algorithm.error(
                "num_consecutive_playing_steps", "this agent learns from its play. Use 1 or more."
            )
        network = parameters.main_network
        if network and network.mixed_precision:
            raise network.error("mixed_precision", "only cloning offers it. Leave it out.")
        if network and (plan.layout.state_size or plan.layout.is_branched or plan.domain.task.agents):
            raise parameters.error(
                "", "it trains one agent's network, without branches or recurrent layers. Use cloning or NES."
            )
        if parameters.action_filters:
            raise parameters.error("action_filters", "it learns from the actions that it chose itself. Leave them out.")


def check_choices(plan: Plan) -> None:
    """Refuse a task whose action is anything but one choice among several."""
    if plan.spec.actions.kind != "category":
        raise plan.agent.error("", NEEDS_CHOICES.format(plan.spec.actions))


class ReplayAgent(ReinforcementAgent):
    """An agent that learns from a replay buffer, which its parameters declare as `memory`."""

    replay: ReplayBuffer

    @classmethod
    def check(cls, plan: Plan) -> None:
        super().check(plan)
        memory = cast(_ReplayAgentParameters, plan.agent).memory
        # An episode's first step takes two rows: the frame before it and the frame after.
        least_rows = 2 * plan.acting_domain.playing_slots
        if memory.max_size < least_rows:
            raise memory.error("max_size", f"it cannot hold one step of each copy. Use {least_rows} or more.")
        full_bytes = memory.max_size * row_bytes(plan.spec.pipelines, plan.spec.actions)
        if full_bytes > memory_bytes() * _SAFE_MEMORY_SHARE:
            console.warn(
                f"The full replay takes {full_bytes / 2**30:.1f} GB, near or above all memory. Lower memory.max_size."
            )


class RolloutAgent(ReinforcementAgent):
    """An agent with discrete actions that learns once from the steps just played."""

    replay: Rollout

    @classmethod
    def check(cls, plan: Plan) -> None:
        check_choices(plan)
        super().check(plan)
        algorithm = plan.agent.algorithm
        copies = plan.acting_domain.playing_slots
        steps = algorithm.num_consecutive_playing_steps.num_steps
        rollout_bytes = steps * row_bytes(plan.spec.pipelines, plan.spec.actions)
        require_memory(algorithm, "num_consecutive_playing_steps", rollout_bytes)
        is_uneven = steps % copies != 0
        refuse_unsupported(
            "this agent learns from the steps that each copy has just played",
            UnsupportedOption(plan.schedule, "heatup_steps", plan.schedule.heatup_steps.num_steps),
            UnsupportedOption(
                algorithm, "num_consecutive_playing_steps", is_uneven, f"Use a multiple of num_envs, {copies}"
            ),
        )

    def build(self) -> None:
        steps = self.parameters.algorithm.num_consecutive_playing_steps.num_steps
        self.replay = Rollout(self.spec.pipelines, self.spec.actions, steps, self.spec.takes_stored_observations)
