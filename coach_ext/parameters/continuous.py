"""The teachers for continuous actions."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field

import numpy as np

from coach_ext.core.declared import Declared, NonNegative, Positive, PositiveCount, Share
from coach_ext.core.schedules import Schedule
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps
from coach_ext.parameters.agent import AlgorithmParameters, NetworkAgentParameters
from coach_ext.parameters.network import (
    Dense,
    FCMiddlewareParameters,
    NetworkParameters,
    SACPolicyHeadParameters,
    task_network,
)
from coach_ext.parameters.teachers import ExperienceReplayParameters


def _actor() -> dict[str, NetworkParameters]:
    main = task_network(SACPolicyHeadParameters())["main"]
    main.middleware_parameters = FCMiddlewareParameters(scheme=[Dense(256)])
    main.batch_size, main.learning_rate, main.adam_optimizer_beta2, main.optimizer_epsilon = 256, 0.0003, 0.999, 1e-8
    return {"main": main}


class SACAlgorithmParameters(AlgorithmParameters):
    _: KW_ONLY
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = field(
        default_factory=lambda: EnvironmentSteps(1)
    )
    #: The updates after each spell of play. They run in one compiled call.
    num_consecutive_training_steps: PositiveCount = 1
    discount: Share = 0.99
    #: How far the target critics move towards the critics in each update.
    rate_for_copying_weights_to_target: Share = 0.005
    initial_temperature: Positive = 1.0
    #: The temperature is learnt so that the policy has this entropy. None is minus the number of actions.
    target_entropy: float | None = None


class SACAgentParameters(NetworkAgentParameters):
    """Soft actor-critic (Haarnoja et al., 2018). The network is the actor; the twin critics share its Adam settings."""

    head_kinds = (SACPolicyHeadParameters,)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=_actor)
    algorithm: SACAlgorithmParameters = field(default_factory=SACAlgorithmParameters)
    memory: ExperienceReplayParameters = field(default_factory=ExperienceReplayParameters)
    #: The hidden layers of each critic, which takes the actor's inputs and the action.
    critic_units: Sequence[PositiveCount] = (256, 256)
    #: Also the temperature's. None is the actor's.
    critic_learning_rate: Positive | Schedule | None = None

    def check(self) -> None:
        super().check()
        if type(self.memory) is not ExperienceReplayParameters:
            raise self.error("memory", "this agent draws evenly. Use ExperienceReplayParameters.")


class DynamicsParameters(Declared):
    """An ensemble of Gaussian models of the change of state and the reward."""

    _: KW_ONLY
    ensemble_size: PositiveCount = 7
    #: The members with the lowest hold-out error, which alone make rollouts.
    elites: PositiveCount = 5
    units: Sequence[PositiveCount] = (200, 200, 200, 200)
    learning_rate: Positive = 0.001
    weight_decay: NonNegative = 0.00005
    batch_size: PositiveCount = 256
    #: Of the real transitions, of which at most 5,000 are held out.
    holdout_share: Share = 0.2
    #: A fit ends after this many epochs in which no member's hold-out error has fallen by 1%.
    patience: PositiveCount = 5
    max_epochs: PositiveCount = 200

    def check(self) -> None:
        if self.elites > self.ensemble_size:
            raise self.error("elites", f"the ensemble has {self.ensemble_size} members. Use at most that.")
        if not 0 < self.holdout_share < 1:
            raise self.error("holdout_share", "some must be held out, and some not. Use a share between 0 and 1.")


class MBPOAgentParameters(SACAgentParameters):
    """Model-based policy optimisation (Janner et al., 2019): SAC, mostly on short rollouts of a learnt model."""

    _: KW_ONLY
    algorithm: SACAlgorithmParameters = field(
        default_factory=lambda: SACAlgorithmParameters(num_consecutive_training_steps=20)
    )
    dynamics: DynamicsParameters = field(default_factory=DynamicsParameters)
    steps_between_fits: EnvironmentSteps = field(default_factory=lambda: EnvironmentSteps(250))
    #: After each fit, this many real states are rolled out.
    rollouts_per_fit: PositiveCount = 100_000
    #: A schedule counts environment steps, with the heat-up, and is rounded down.
    rollout_length: PositiveCount | Schedule = 1
    #: How many fits' rollouts are trained on.
    retained_fits: PositiveCount = 4
    #: The share of each batch that is real.
    real_share: Share = 0.05
    #: From (rows, numbers) of filtered observations, whether an episode ends at each. None is never.
    terminates: Callable[[np.ndarray], np.ndarray] | None = None

    def check(self) -> None:
        super().check()
        if not self.steps_between_fits.num_steps:
            raise self.error("steps_between_fits", "it is 0. Use 1 or more.")
