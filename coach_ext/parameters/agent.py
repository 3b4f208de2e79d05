"""What all agents declare, and the agents that drive."""

from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import ClassVar

from coach_ext.core.declared import Declared, NonNegative, Positive, PositiveCount, Rate, Share
from coach_ext.core.errors import unknown_name
from coach_ext.core.schedules import ConstantSchedule, Schedule
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
from coach_ext.filters.augmentation import ImageAugmentation
from coach_ext.filters.pedals import AntiStall
from coach_ext.filters.pipeline import InputFilter
from coach_ext.parameters.network import Head, NetworkParameters, RegressionHeadParameters, SpeedHeadParameters


class AdditiveNoiseParameters(Declared):
    """Gaussian noise on the actions. Its standard deviation follows the environment steps taken outside evaluation."""

    _: KW_ONLY
    noise_schedule: Schedule = field(default_factory=lambda: ConstantSchedule(0.1))
    evaluation_noise: NonNegative = 0.0
    #: Whether the deviations are shares of each action's range, or absolute.
    noise_as_percentage_from_action_space: bool = True


class DatasetParameters(Declared):
    """Where the demonstrations are."""

    _: KW_ONLY
    #: A dataset that must exist. `--dataset` sets it.
    load_memory_from_file_path: str | Path | None = None
    #: Used when no dataset is named, and recorded if it is absent.
    default_dataset_path: str | Path | None = None
    #: Further datasets, each with its chance of supplying a frame, next to 1 for the main one. They are not validated.
    mixed_datasets: dict[str | Path, Positive] = field(default_factory=dict)
    #: The share of episodes held out, when the dataset marks none for validation.
    validation_share: Rate = 0.1


class MemoryParameters(DatasetParameters):
    """Also how batches of driving are drawn from them."""

    _: KW_ONLY
    state_key_with_the_class_index: str = "high_level_command"
    num_classes: PositiveCount = 4
    #: How likely a frame of waiting (standing, without throttle) is to be drawn, next to any other frame.
    waiting_frame_weight: Share = 1.0
    #: Within each class, 0 draws steering angles as they were recorded, and 1 draws all ranges of them equally often.
    steering_balance: Share = 0.0
    #: The share of a batch that shows the left or the right camera in the forward camera's place.
    side_camera_share: Share = 0.0
    #: How far such a frame's label steers back towards the middle.
    side_camera_steering: Share = 0.3

    def check(self) -> None:
        if self.waiting_frame_weight == 0:
            raise self.error("waiting_frame_weight", "a driver that never sees waiting cannot wait. Use above 0.")


class AlgorithmParameters(Declared):
    _: KW_ONLY
    #: How long the policy plays before each training step. A cloning agent logs and films that, but learns nothing.
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = field(
        default_factory=lambda: EnvironmentSteps(0)
    )


class AgentParameters(Declared):
    #: The heads that its network may have. An agent with none has no network.
    head_kinds: ClassVar[tuple[type[Head], ...]] = ()

    _: KW_ONLY
    algorithm: AlgorithmParameters = field(default_factory=AlgorithmParameters)
    input_filter: InputFilter = field(default_factory=InputFilter)


class NetworkAgentParameters(AgentParameters):
    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: {"main": NetworkParameters()})

    def check(self) -> None:
        for name in self.network_wrappers:
            if name != "main":
                raise self.error("network_wrappers", unknown_name("network", name, ["main"]))
        if not self.network_wrappers:
            raise self.error("network_wrappers", "it is empty. Add {'main': NetworkParameters()}.")
        network = self.network_wrappers["main"]
        for head in network.heads_parameters:
            if not isinstance(head, self.head_kinds):
                raise network.error(
                    "heads_parameters",
                    f"{type(self).__name__} has no use for {type(head).__name__}. "
                    f"Use {' or '.join(kind.__name__ for kind in self.head_kinds)}.",
                )


class RoundParameters(Declared):
    """Dataset aggregation (Ross et al., 2011): rounds in which the policy acts and the expert labels."""

    _: KW_ONLY
    steps_between_rounds: TrainingSteps = field(default_factory=lambda: TrainingSteps(500))
    frames_per_round: PositiveCount = 10_000
    #: The share of a round's steps in which the expert's action is carried out: the paper's beta, by round from 0.
    expert_share: Schedule = field(default_factory=lambda: ConstantSchedule(0.0))
    #: A frame of a round is 1 + this x the policy's error in it (summed over actions, at most 1) times as likely.
    error_weight: NonNegative = 0.0

    def check(self) -> None:
        super().check()
        if not self.steps_between_rounds.num_steps:
            raise self.error("steps_between_rounds", "nothing would be trained between rounds. Use 1 or more.")


class CILAgentParameters(NetworkAgentParameters):
    """Conditional imitation learning (Codevilla et al., 2018): regress the expert's action, one branch per command."""

    head_kinds = (RegressionHeadParameters, SpeedHeadParameters)

    _: KW_ONLY
    memory: MemoryParameters = field(default_factory=MemoryParameters)
    exploration: AdditiveNoiseParameters = field(default_factory=AdditiveNoiseParameters)
    #: Applied to the colour images of training batches, after the filters.
    augmentation: ImageAugmentation | None = None
    #: Saved with the policy. It needs a speed head.
    anti_stall: AntiStall | None = None


class DAggerAgentParameters(RoundParameters, CILAgentParameters):
    """CIL with DAgger's rounds."""
