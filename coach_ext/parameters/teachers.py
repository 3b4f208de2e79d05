"""The agents that learn from rewards, and the one that does not learn."""

import abc
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any

from coach_ext.core.declared import Declared, NonNegative, Positive, PositiveCount, Share
from coach_ext.core.schedules import ConstantSchedule, LinearSchedule, Schedule
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
from coach_ext.parameters.agent import AgentParameters, AlgorithmParameters, NetworkAgentParameters
from coach_ext.parameters.network import (
    DuelingQHeadParameters,
    NetworkParameters,
    PolicyHeadParameters,
    QHeadParameters,
    VHeadParameters,
    task_network,
)


class EGreedyParameters(Declared):
    """A random action with the chance epsilon, which follows the environment steps taken after the heat-up."""

    _: KW_ONLY
    epsilon_schedule: Schedule = field(default_factory=lambda: LinearSchedule(1.0, 0.1, 1_000_000))
    evaluation_epsilon: Share = 0.0


class ExperienceReplayParameters(Declared):
    """The latest transitions, drawn evenly and with replacement."""

    _: KW_ONLY
    #: An episode's first observation takes the room of one.
    max_size: PositiveCount = 1_000_000


class PrioritizedExperienceReplayParameters(ExperienceReplayParameters):
    """Draws in proportion to (|error| + epsilon) ** alpha (Schaul et al., 2016)."""

    _: KW_ONLY
    alpha: Share = 0.6
    #: By training step: how fully the loss's weights make up for the uneven drawing.
    beta: Schedule = field(default_factory=lambda: ConstantSchedule(0.4))
    epsilon: Positive = 1e-6


class ReplayAlgorithmParameters(AlgorithmParameters):
    _: KW_ONLY
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = field(
        default_factory=lambda: EnvironmentSteps(4)
    )
    discount: Share = 0.99
    num_steps_between_copying_online_weights_to_target: EnvironmentSteps | TrainingSteps = field(
        default_factory=lambda: EnvironmentSteps(10_000)
    )

    def check(self) -> None:
        if not self.num_steps_between_copying_online_weights_to_target.num_steps:
            raise self.error("num_steps_between_copying_online_weights_to_target", "it is 0. Use 1 or more.")


class DQNAlgorithmParameters(ReplayAlgorithmParameters):
    _: KW_ONLY
    #: The online network chooses the next action, and the target network values it (van Hasselt et al., 2016).
    double_q: bool = False


class DQNAgentParameters(NetworkAgentParameters):
    """Deep Q-learning (Mnih et al., 2015)."""

    head_kinds = (QHeadParameters, DuelingQHeadParameters)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(QHeadParameters()))
    algorithm: DQNAlgorithmParameters = field(default_factory=DQNAlgorithmParameters)
    memory: ExperienceReplayParameters = field(default_factory=ExperienceReplayParameters)
    exploration: EGreedyParameters = field(default_factory=EGreedyParameters)


class CustomAgentParameters(NetworkAgentParameters, abc.ABC):
    """The base of a preset's own agent: a loss over replayed transitions. All else is as for DQN."""

    head_kinds = (QHeadParameters, PolicyHeadParameters, VHeadParameters)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(QHeadParameters()))
    algorithm: ReplayAlgorithmParameters = field(default_factory=ReplayAlgorithmParameters)
    memory: ExperienceReplayParameters = field(default_factory=ExperienceReplayParameters)
    exploration: EGreedyParameters = field(default_factory=EGreedyParameters)

    @abc.abstractmethod
    def loss(self, network: Any, target: Any, batch: Any) -> Any:
        """Each row's loss, by `keras.ops`.

        `batch` has `observations`, `actions`, `rewards`, `terminated` and `next_observations`. The network and its
        lagging copy take observations, and give their heads' outputs under "q", "policy" and "value".
        """


class RolloutAlgorithmParameters(AlgorithmParameters):
    """For an agent that learns once from the steps just played."""

    _: KW_ONLY
    #: Summed over the copies of the environment.
    num_consecutive_playing_steps: EnvironmentSteps = field(default_factory=lambda: EnvironmentSteps(64))
    discount: Share = 0.99


class ActorCriticAlgorithmParameters(RolloutAlgorithmParameters):
    _: KW_ONLY
    #: The weight of the bonus for the policy's entropy.
    beta_entropy: NonNegative = 0.001


class ActorCriticAgentParameters(NetworkAgentParameters):
    """Synchronous n-step advantage actor-critic (Mnih et al., 2016). n is the steps played in each copy."""

    head_kinds = (PolicyHeadParameters, VHeadParameters)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(
        default_factory=lambda: task_network(PolicyHeadParameters(), VHeadParameters(loss_weight=0.5))
    )
    algorithm: ActorCriticAlgorithmParameters = field(default_factory=ActorCriticAlgorithmParameters)

    def check(self) -> None:
        super().check()
        network = self.network_wrappers["main"]
        if not all(any(isinstance(head, kind) for head in network.heads_parameters) for kind in self.head_kinds):
            raise network.error("heads_parameters", "it needs one PolicyHeadParameters and one VHeadParameters.")
        if network.batch_size != NetworkParameters.batch_size:
            raise network.error("batch_size", "a batch is what was just played. Set num_consecutive_playing_steps.")


class TabularQAgentParameters(AgentParameters):
    """Q-learning (Watkins, 1989) in a table. Real numbers are sorted into equal bins."""

    _: KW_ONLY
    algorithm: RolloutAlgorithmParameters = field(default_factory=RolloutAlgorithmParameters)
    exploration: EGreedyParameters = field(
        default_factory=lambda: EGreedyParameters(epsilon_schedule=LinearSchedule(1.0, 0.1, 100_000))
    )
    #: A schedule counts training steps.
    learning_rate: Positive | Schedule = 0.1
    initial_q: float = 0.0
    bins: PositiveCount = 10
    #: By observation, (low, high) for each of its numbers, in place of the space's own. The outer bins take the rest.
    bounds: dict[str, Sequence[tuple[float, float]]] = field(default_factory=dict)


class RandomAgentParameters(AgentParameters):
    """Draws each action evenly: the floor that other agents are measured from."""
