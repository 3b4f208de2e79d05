"""SAC, for continuous actions, and the agents that are built on it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from coach_ext.core.annotations import Few, NonNegative, Positive, PositiveCount, Rows, Share, Size
from coach_ext.core.declared import Declared
from coach_ext.core.experiment import Experiment
from coach_ext.core.schedules import EnvironmentEpisodes, EnvironmentSteps, Schedule
from coach_ext.networks.heads.policy import SACPolicyHeadParameters
from coach_ext.networks.layers import Dense
from coach_ext.networks.parameters import FCMiddlewareParameters, NetworkParameters, task_network
from coach_ext.parameters.agent import (
    AlgorithmParameters,
    DatasetParameters,
    DemonstrationSettings,
    NetworkAgentParameters,
)
from coach_ext.parameters.teachers import ExperienceReplayParameters


def _actor() -> dict[str, NetworkParameters]:
    """Return SAC's default `network_wrappers`."""
    main = task_network(SACPolicyHeadParameters())["main"]
    main.middleware_parameters = FCMiddlewareParameters(scheme=[Dense(256)])
    main.batch_size = 256
    main.learning_rate = 0.0003
    main.adam_optimizer_beta2 = 0.999
    main.optimizer_epsilon = 1e-8
    return {"main": main}


class SACAlgorithmParameters(AlgorithmParameters):
    """How SAC and MBPO play and learn.

    Args:
        num_consecutive_playing_steps: How long the policy plays before each group of updates.
        num_consecutive_training_steps: The updates after each interval of play. They run in one compiled call, and each
            counts as a training step.
        discount: The factor, from 0 to 1, by which a reward counts less for each step that it lies ahead.
        rate_for_copying_weights_to_target: The share of the way that the target critics move towards the critics in
            each update.
        initial_temperature: The weight of the policy's entropy when training begins.
        target_entropy: The temperature is learnt so that the policy has this entropy. None is minus the number of
            actions.
    """

    _: KW_ONLY
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = field(
        default_factory=lambda: EnvironmentSteps(1)
    )
    num_consecutive_training_steps: Size = 1
    discount: Share = 0.99
    rate_for_copying_weights_to_target: Share = 0.005
    initial_temperature: Positive = 1.0
    target_entropy: float | None = None


class SACAgentParameters(NetworkAgentParameters):
    """Soft actor-critic (Haarnoja et al., 2018), for continuous actions with bounds.

    It has the fields of `NetworkAgentParameters`, and these. It refuses `action_filters`.

    Args:
        network_wrappers: The actor, under "main", with a `SACPolicyHeadParameters`. The twin critics share its Adam
            settings.
        algorithm: How much it plays and trains in turn, the discount, the target critics' rate and the temperature.
        memory: The replay buffer. It cannot be prioritised.
        critic_units: The widths of the hidden layers of each critic, which takes the actor's inputs and the action.
        critic_learning_rate: The learning rate of the critics and the temperature, as a number or a schedule. None is
            the actor's.
    """

    head_kinds = (SACPolicyHeadParameters,)

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=_actor)
    algorithm: SACAlgorithmParameters = field(default_factory=SACAlgorithmParameters)
    memory: ExperienceReplayParameters = field(default_factory=ExperienceReplayParameters)
    critic_units: Sequence[Size] = (256, 256)
    critic_learning_rate: Positive | Schedule | None = None

    def check(self) -> None:
        super().check()
        if type(self.memory) is not ExperienceReplayParameters:
            raise self.error("memory", "this agent draws evenly. Use ExperienceReplayParameters.")


class GAILAgentParameters(SACAgentParameters):
    """Generative adversarial imitation (Ho and Ermon, 2016), off-policy as in Kostrikov et al. (2019).

    A discriminator learns to tell the demonstrations' states and actions from the replay buffer's, and SAC learns from
    its verdict in the place of the reward. It has the fields of `SACAgentParameters`, and these.

    Args:
        demonstrations: Where the demonstrations are. All frames are used, and of those only observations and actions.
        expert: Who demonstrates: a run folder or checkpoint; a preset, which is trained first; or a function from the
            environment's observation to an action. `--expert` sets it.
        demonstration_frames: The length of the default dataset, in frames.
        discriminator_units: The widths of the discriminator's hidden layers.
        discriminator_learning_rate: A number, or a schedule. It takes one step before each group of SAC's updates.
        gradient_penalty: The weight of the discriminator's squared slope between a demonstrated and a played step.
            Without it, a few demonstrations are learnt by heart, and the reward is flat everywhere else.
        reward: With D as the chance that a step is demonstrated, "positive" is -log(1 - D), "negative" is log D, and
            "logit" is their sum. Where the policy can end an episode, the first favours long ones and the second short.
    """

    _: KW_ONLY
    demonstrations: DatasetParameters = field(default_factory=DatasetParameters)
    expert: str | Path | Experiment | Callable[[Any], Any] | None = None
    demonstration_frames: PositiveCount = 1000
    discriminator_units: Sequence[Size] = (64, 64)
    discriminator_learning_rate: Positive | Schedule = 0.001
    gradient_penalty: NonNegative = 0.1
    reward: Literal["logit", "positive", "negative"] = "logit"

    @property
    def dataset_parameters(self) -> DatasetParameters:
        return self.demonstrations

    @property
    def demonstration_settings(self) -> DemonstrationSettings:
        return DemonstrationSettings(self.expert, self.demonstration_frames)

    def forget_level(self) -> None:
        # Only an expert that is a preset can be trained anew for another level.
        self.expert = self.expert if isinstance(self.expert, Experiment) else None

    def check(self) -> None:
        super().check()
        if self.demonstrations.mixed_datasets:
            raise self.demonstrations.error("mixed_datasets", "GAIL learns from one dataset. Leave it out.")
        if self.demonstrations.validation_share != DatasetParameters.validation_share:
            raise self.demonstrations.error("validation_share", "GAIL holds no frame out. Leave it out.")


class DynamicsParameters(Declared):
    """An ensemble of Gaussian models of the change of state and the reward.

    Args:
        ensemble_size: How many members are fitted.
        elites: How many of them make rollouts. They are those with the lowest hold-out error.
        units: The widths of each member's hidden layers.
        learning_rate: The learning rate of a fit.
        weight_decay: How strongly the weights are pulled towards 0.
        batch_size: The transitions in one step of a fit.
        holdout_share: The share of the real transitions that are held out, up to 5,000 of them.
        patience: A fit ends after this many epochs in which no member's hold-out error has fallen by 1%.
        max_epochs: The most epochs that one fit takes.
    """

    _: KW_ONLY
    ensemble_size: Few = 7
    elites: PositiveCount = 5
    units: Sequence[Size] = (200, 200, 200, 200)
    learning_rate: Positive = 0.001
    weight_decay: NonNegative = 0.00005
    batch_size: Size = 256
    holdout_share: Share = 0.2
    patience: PositiveCount = 5
    max_epochs: PositiveCount = 200

    def check(self) -> None:
        if self.elites > self.ensemble_size:
            raise self.error("elites", f"the ensemble has {self.ensemble_size} members. Use at most that.")
        if not 0 < self.holdout_share < 1:
            raise self.error("holdout_share", "some must be held out, and some not. Use a share between 0 and 1.")


class MBPOAgentParameters(SACAgentParameters):
    """Model-based policy optimisation (Janner et al., 2019): SAC, mostly on short rollouts of a learnt model.

    It has the fields of `SACAgentParameters`, and these.

    Args:
        algorithm: As for SAC, but by default with 20 updates after each environment step.
        dynamics: The learnt model, and how it is fitted.
        steps_between_fits: The environment steps between two fits of the model.
        rollouts_per_fit: How many real states are rolled out after each fit.
        rollout_length: The steps of one rollout. A schedule counts environment steps, with the heat-up, and is rounded
            down.
        retained_fits: How many of the latest fits' rollouts are trained on.
        real_share: The share of each batch that is real.
        terminates: A function from (rows, numbers) of filtered observations to whether an episode ends at each. With
            None, none ends.
    """

    _: KW_ONLY
    algorithm: SACAlgorithmParameters = field(
        default_factory=lambda: SACAlgorithmParameters(num_consecutive_training_steps=20)
    )
    dynamics: DynamicsParameters = field(default_factory=DynamicsParameters)
    steps_between_fits: EnvironmentSteps = field(default_factory=lambda: EnvironmentSteps(250))
    rollouts_per_fit: Rows = 100_000
    rollout_length: PositiveCount | Schedule = 1
    schedule_units: ClassVar[dict[str, type]] = {"rollout_length": EnvironmentSteps}
    retained_fits: PositiveCount = 4
    real_share: Share = 0.05
    terminates: Callable[[np.ndarray], np.ndarray] | None = None

    def check(self) -> None:
        super().check()
        if not self.steps_between_fits.num_steps:
            raise self.error("steps_between_fits", "it is 0. Use 1 or more.")
