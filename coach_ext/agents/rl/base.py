"""What the agents that learn from their own play have in common."""

from typing import Any, cast

from coach_ext.agents.base import Agent, Plan
from coach_ext.core import console
from coach_ext.core.declared import UnsupportedOption, refuse_unsupported
from coach_ext.core.machine import memory_bytes, require_memory
from coach_ext.data.replay_buffer import ReplayBuffer, Rollout, row_bytes
from coach_ext.networks.heads.policy import NEEDS_CHOICES


class ReinforcementAgent(Agent):
    @classmethod
    def check(cls, plan: Plan) -> None:
        agent, network = plan.agent, plan.agent.main_network
        if not agent.algorithm.num_consecutive_playing_steps.num_steps:
            raise agent.algorithm.error(
                "num_consecutive_playing_steps", "this agent learns from its play. Use 1 or more."
            )
        if network and network.mixed_precision:
            raise network.error("mixed_precision", "only cloning offers it. Leave it out.")
        if network and (plan.layout.state_size or plan.layout.is_branched or plan.domain.task.agents):
            raise agent.error(
                "", "it trains one agent's network, without branches or recurrent layers. Use cloning or NES."
            )
        if agent.action_filters:
            raise agent.error("action_filters", "it learns from the actions that it chose itself. Leave them out.")


def check_choices(plan: Plan) -> None:
    if plan.spec.actions.kind != "category":
        raise plan.agent.error("", NEEDS_CHOICES.format(plan.spec.actions))


class ReplayAgent(ReinforcementAgent):
    """It learns from the steps that `memory` keeps."""

    replay: ReplayBuffer

    @classmethod
    def check(cls, plan: Plan) -> None:
        super().check(plan)
        memory = cast(Any, plan.agent).memory
        if memory.max_size < (least := 2 * plan.acting_domain.playing_slots):
            raise memory.error("max_size", f"it cannot hold one step of each copy. Use {least} or more.")
        if (size := memory.max_size * row_bytes(plan.spec.pipelines, plan.spec.actions)) > memory_bytes() * 0.8:
            console.warn(
                f"The full replay takes {size / 2**30:.1f} GB, near or above all memory. Lower memory.max_size."
            )


class RolloutAgent(ReinforcementAgent):
    """It learns once from the steps just played."""

    replay: Rollout

    @classmethod
    def check(cls, plan: Plan) -> None:
        check_choices(plan)
        super().check(plan)
        algorithm, slots = plan.agent.algorithm, plan.acting_domain.playing_slots
        steps = algorithm.num_consecutive_playing_steps.num_steps
        require_memory(
            algorithm, "num_consecutive_playing_steps", steps * row_bytes(plan.spec.pipelines, plan.spec.actions)
        )
        uneven = steps % slots
        refuse_unsupported(
            "this agent learns from the steps that each copy has just played",
            UnsupportedOption(plan.schedule, "heatup_steps", plan.schedule.heatup_steps.num_steps),
            UnsupportedOption(
                algorithm, "num_consecutive_playing_steps", uneven, f"Use a multiple of num_envs, {slots}"
            ),
        )

    def build(self) -> None:
        steps = self.parameters.algorithm.num_consecutive_playing_steps.num_steps
        self.replay = Rollout(self.spec.pipelines, self.spec.actions, steps, self.spec.takes_stored_observations)
