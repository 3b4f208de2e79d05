"""The agents that learn from rewards, and the one that does not learn."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field
from typing import ClassVar, NamedTuple

from coach_ext.core.annotations import Few, NonNegative, Positive, PositiveCount, Rows, Share
from coach_ext.core.declared import Declared
from coach_ext.core.schedules import (
    ConstantSchedule,
    EnvironmentEpisodes,
    EnvironmentSteps,
    LinearSchedule,
    Schedule,
    TrainingSteps,
)
from coach_ext.networks.framework import Tensor
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.heads.policy import (
    DuelingQHeadParameters,
    PolicyHeadParameters,
    QHeadParameters,
    VHeadParameters,
)
from coach_ext.networks.parameters import NetworkParameters, task_network
from coach_ext.parameters.agent import AgentParameters, AlgorithmParameters, NetworkAgentParameters


class EGreedyParameters(Declared):
    """Exploration that takes a random action with the chance epsilon.

    Args:
        epsilon_schedule: Epsilon in training, by the environment steps taken after the heat-up.
        evaluation_epsilon: Epsilon in evaluations.
    """

    schedule_units: ClassVar[dict[str, type]] = {"epsilon_schedule": EnvironmentSteps}

    _: KW_ONLY
    epsilon_schedule: Schedule = field(default_factory=lambda: LinearSchedule(1.0, 0.1, 1_000_000))
    evaluation_epsilon: Share = 0.0


class ExperienceReplayParameters(Declared):
    """A replay buffer of the latest transitions, which are drawn evenly and with replacement.

    Args:
        max_size: How many transitions it holds. An episode's first observation takes the room of one.
    """

    _: KW_ONLY
    max_size: Rows = 1_000_000


class PrioritizedExperienceReplayParameters(ExperienceReplayParameters):
    """A replay buffer that draws in proportion to (|error| + epsilon) ** alpha (Schaul et al., 2016).

    It has the fields of `ExperienceReplayParameters`, and these.

    Args:
        alpha: How strongly the error counts, from 0, which draws evenly, to 1.
        beta: By training step, how fully the loss's weights make up for the uneven drawing, from 0 to 1.
        epsilon: What is added to each error, so that every transition can be drawn.
    """

    _: KW_ONLY
    alpha: Share = 0.6
    beta: Schedule = field(default_factory=lambda: ConstantSchedule(0.4))
    epsilon: Positive = 1e-6


class ReplayAlgorithmParameters(AlgorithmParameters):
    """How an agent with a replay buffer and a target network plays and learns.

    Args:
        num_consecutive_playing_steps: How long the policy plays before each update.
        discount: The factor, from 0 to 1, by which a reward counts less for each step that it lies ahead.
        num_steps_between_copying_online_weights_to_target: How often the target network takes over the online
            network's weights, in environment steps or training steps.
    """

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
    """How DQN plays and learns.

    Args:
        num_consecutive_playing_steps: How long the policy plays before each update.
        discount: The factor, from 0 to 1, by which a reward counts less for each step that it lies ahead.
        num_steps_between_copying_online_weights_to_target: How often the target network takes over the online
            network's weights, in environment steps or training steps.
        double_q: Whether the online network chooses the next action, which the target network then values (van Hasselt
            et al., 2016).
        n_step: How many steps' rewards a target sums before it takes the target network's value. More steps carry a
            late reward back sooner, but count the random actions among them as the policy's own.
    """

    _: KW_ONLY
    double_q: bool = False
    n_step: Few = 1


class DQNAgentParameters(NetworkAgentParameters):
    """Deep Q-learning (Mnih et al., 2015), for discrete actions.

    It has the fields of `NetworkAgentParameters`, and these. It refuses `action_filters`.

    Args:
        network_wrappers: The network, under "main", with a `QHeadParameters` or a `DuelingQHeadParameters`.
        algorithm: The play before each update, the discount, how often the target network is renewed, and the targets.
        memory: The replay buffer, which may be a `PrioritizedExperienceReplayParameters`.
        exploration: How often a random action is taken.
    """

    head_kinds = (QHeadParameters, DuelingQHeadParameters)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(QHeadParameters()))
    algorithm: DQNAlgorithmParameters = field(default_factory=DQNAlgorithmParameters)
    memory: ExperienceReplayParameters = field(default_factory=ExperienceReplayParameters)
    exploration: EGreedyParameters = field(default_factory=EGreedyParameters)


class Transitions(NamedTuple):
    """A batch as a preset's own loss is given it. Each tensor has a row for each transition."""

    observations: Tensors
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    next_observations: Tensors


#: A network as a preset's own loss calls it: from the observations to the heads' outputs, both by name.
HeadsFunction = Callable[[Tensors], Tensors]


class CustomAgentParameters(NetworkAgentParameters, abc.ABC):
    """The base of a preset's own agent: a subclass writes `loss`, over replayed transitions. All else is as for DQN.

    It has the fields of `NetworkAgentParameters`, and these. It refuses `action_filters`.

    Args:
        network_wrappers: The network, under "main". It has a `QHeadParameters` or a `PolicyHeadParameters`, whose
            largest output is the action, and may have a `VHeadParameters`.
        algorithm: The play before each update, the discount, and how often the target network is renewed.
        memory: The replay buffer. A prioritised one draws by the loss.
        exploration: How often a random action is taken.
    """

    head_kinds = (QHeadParameters, PolicyHeadParameters, VHeadParameters)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(QHeadParameters()))
    algorithm: ReplayAlgorithmParameters = field(default_factory=ReplayAlgorithmParameters)
    memory: ExperienceReplayParameters = field(default_factory=ExperienceReplayParameters)
    exploration: EGreedyParameters = field(default_factory=EGreedyParameters)

    @abc.abstractmethod
    def loss(self, network: HeadsFunction, target: HeadsFunction, batch: Transitions) -> Tensor:
        """Return each row's loss, computed with `keras.ops`.

        Args:
            network: It takes observations, and gives its heads' outputs under "q", "policy" and "value".
            target: The network's lagging copy, which is called in the same way.
            batch: It has `observations` and `next_observations` (by name), `actions`, `rewards` and `terminated`.
        """


class RolloutAlgorithmParameters(AlgorithmParameters):
    """How an agent plays that learns once from the steps just played.

    Args:
        num_consecutive_playing_steps: The steps played before each training step, summed over the environment's copies.
        discount: The factor, from 0 to 1, by which a reward counts less for each step that it lies ahead.
    """

    _: KW_ONLY
    num_consecutive_playing_steps: EnvironmentSteps = field(default_factory=lambda: EnvironmentSteps(64))
    discount: Share = 0.99


class ActorCriticAlgorithmParameters(RolloutAlgorithmParameters):
    """How the actor-critic agent plays and learns.

    Args:
        num_consecutive_playing_steps: The steps played before each training step, summed over the environment's copies.
        discount: The factor, from 0 to 1, by which a reward counts less for each step that it lies ahead.
        beta_entropy: The weight of the bonus for the policy's entropy.
    """

    _: KW_ONLY
    beta_entropy: NonNegative = 0.001


class ActorCriticAgentParameters(NetworkAgentParameters):
    """Synchronous n-step advantage actor-critic (Mnih et al., 2016). n is the steps played in each copy.

    It has the fields of `NetworkAgentParameters`, and these. Its actions are discrete, and it refuses `action_filters`.

    Args:
        network_wrappers: The network, under "main", with a `PolicyHeadParameters` and a `VHeadParameters`. Leave out
            its `batch_size`, since a batch is what was just played.
        algorithm: The steps played for each update, the discount, and the weight of the entropy bonus.
    """

    head_kinds = (PolicyHeadParameters, VHeadParameters)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(
        default_factory=lambda: task_network(PolicyHeadParameters(), VHeadParameters(loss_weight=0.5))
    )
    algorithm: ActorCriticAlgorithmParameters = field(default_factory=ActorCriticAlgorithmParameters)

    def check(self) -> None:
        super().check()
        network = self.network_wrappers["main"]
        for kind in self.head_kinds:
            if not any(isinstance(head, kind) for head in network.heads_parameters):
                raise network.error("heads_parameters", "it needs one PolicyHeadParameters and one VHeadParameters.")
        if network.batch_size != NetworkParameters.batch_size:
            raise network.error("batch_size", "a batch is what was just played. Set num_consecutive_playing_steps.")


class TabularQAgentParameters(AgentParameters):
    """Q-learning (Watkins, 1989) in a table, for discrete actions. Real numbers are sorted into equal bins.

    Args:
        algorithm: The discount, and the steps played before each training step, which goes through them in order.
        input_filter: The filters that the observations pass through.
        action_filters: Leave it empty. This agent learns from its own play, so it refuses them.
        exploration: How often a random action is taken.
        learning_rate: The share of the way that a value moves towards its target. A schedule counts training steps.
        initial_q: The value that the whole table starts with.
        bins: How many bins each real number has. A whole number has one for each value.
        bounds: By observation, (low, high) for each of its numbers, in place of the space's own. The outer bins take
            what lies outside. They are needed where the space has none.
    """

    _: KW_ONLY
    algorithm: RolloutAlgorithmParameters = field(default_factory=RolloutAlgorithmParameters)
    exploration: EGreedyParameters = field(
        default_factory=lambda: EGreedyParameters(epsilon_schedule=LinearSchedule(1.0, 0.1, 100_000))
    )
    learning_rate: Positive | Schedule = 0.1
    initial_q: float = 0.0
    bins: PositiveCount = 10
    bounds: dict[str, Sequence[tuple[float, float]]] = field(default_factory=dict)


class RandomAgentParameters(AgentParameters):
    """An agent that draws each action evenly: the floor that other agents are measured from.

    Args:
        algorithm: How long it plays before each training step, in which it learns nothing.
        input_filter: The filters that the observations pass through.
        action_filters: `ActionFilter`s that are applied in order to the drawn action, before its limits. They are saved
            with the policy.
    """
