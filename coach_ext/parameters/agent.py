"""What all agents declare, and the agents that imitate."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, cast

from coach_ext.core.annotations import NonNegative, Positive, PositiveCount, Range, Rate, Share
from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import CAMERA, SIDE_CAMERAS
from coach_ext.core.errors import unknown_name
from coach_ext.core.experiment import Experiment
from coach_ext.core.internal import internal
from coach_ext.core.schedules import (
    ConstantSchedule,
    EnvironmentEpisodes,
    EnvironmentSteps,
    Rounds,
    Schedule,
    TrainingSteps,
)
from coach_ext.core.spaces import Space
from coach_ext.data.compression import Compression
from coach_ext.filters.action import ActionFilter, AntiStall
from coach_ext.filters.augmentation import ImageAugmentation
from coach_ext.filters.observation import ObservationFilter
from coach_ext.filters.pipeline import InputFilter
from coach_ext.filters.view_augmentation import ViewAugmentation
from coach_ext.networks.heads.base import Head
from coach_ext.networks.heads.policy import PolicyHeadParameters
from coach_ext.networks.parameters import NetworkParameters, task_network


class AdditiveNoiseParameters(Declared):
    """Gaussian noise on the actions.

    Args:
        noise_schedule: Its standard deviation in play, by the environment steps taken outside evaluation.
        evaluation_noise: Its standard deviation in evaluations. Benchmarks add no noise.
        noise_as_percentage_from_action_space: Whether the deviations are shares of each action's range, or absolute.
    """

    schedule_units: ClassVar[dict[str, type]] = {"noise_schedule": EnvironmentSteps}

    _: KW_ONLY
    noise_schedule: Schedule = field(default_factory=lambda: ConstantSchedule(0.1))
    evaluation_noise: NonNegative = 0.0
    noise_as_percentage_from_action_space: bool = True


class DatasetParameters(Declared):
    """Where the demonstrations are.

    Args:
        load_memory_from_file_path: A dataset or a recording that must exist. `--dataset` sets it.
        default_dataset_path: The dataset that is used when none is named. It is recorded if it is absent, and one with
            other settings is recorded beside it. In a task, each gets a folder inside it.
        mixed_datasets: Further datasets, as {path: weight}. The weight is a dataset's chance of supplying a frame, next
            to 1 for the main one. Validation uses only the main one.
        validation_share: The share of episodes that are held out, when the dataset marks none for validation.
        compression: How the pictures of the default dataset and of DAgger's rounds are stored: "png" loses nothing,
            "jpeg" is lossy for colour pictures and several times smaller, and None stores NumPy arrays.
        jpeg_quality: From 1 to 100.
    """

    _: KW_ONLY
    load_memory_from_file_path: str | Path | None = None
    default_dataset_path: str | Path | None = None
    mixed_datasets: dict[str | Path, Positive] = field(default_factory=dict)
    validation_share: Rate = 0.1
    compression: Literal["png", "jpeg"] | None = None
    jpeg_quality: Annotated[int, Range("from 1 to 100", 1, 100)] = 85


class MemoryParameters(DatasetParameters):
    """Where the demonstrations of driving are, and how batches are drawn from them.

    It has the fields of `DatasetParameters`, and these.

    Args:
        state_key_with_the_class_index: The category, usually the command, whose classes have fixed shares of a batch.
        num_classes: How many classes that observation has.
        class_weights: A class's share of a batch, by its name, next to 1 for each that is not named. For example,
            {"follow": 2} gives lane following, where most pedestrians cross, twice the rows of a turn.
        waiting_frame_weight: How likely a frame of waiting (standing, without throttle) is to be drawn, next to 1 for
            any other frame. It must be above 0.
        cruising_frame_weight: The same for a frame in which the car drives straight on at its target speed. Such dull
            frames teach little. It needs a path head.
        steering_balance: Within each class, 0 draws steering angles as they were recorded, and 1 draws all ranges of
            them equally often.
        side_camera_share: The share of a batch that shows the left or the right camera in the forward camera's place.
        side_camera_steering: How far such a frame's label steers back towards the middle. Steering runs from -1 to 1.
    """

    _: KW_ONLY
    state_key_with_the_class_index: str = "high_level_command"
    num_classes: PositiveCount = 4
    waiting_frame_weight: Share = 1.0
    cruising_frame_weight: Share = 1.0
    steering_balance: Share = 0.0
    side_camera_share: Share = 0.0
    side_camera_steering: Share = 0.3
    class_weights: dict[str, Positive] = field(default_factory=dict)

    def check(self) -> None:
        if self.waiting_frame_weight == 0:
            raise self.error("waiting_frame_weight", "a driver that never sees waiting cannot wait. Use above 0.")
        if self.cruising_frame_weight == 0:
            raise self.error("cruising_frame_weight", "a driver must see some cruising to learn it. Use above 0.")


class AlgorithmParameters(Declared):
    """How an agent alternates between playing and training.

    Args:
        num_consecutive_playing_steps: How long the policy plays before each training step. A cloning agent logs that
            play and can save it as video, but learns nothing from it.
    """

    _: KW_ONLY
    num_consecutive_playing_steps: EnvironmentSteps | EnvironmentEpisodes = field(
        default_factory=lambda: EnvironmentSteps(0)
    )


class DemonstrationSettings(NamedTuple):
    """What an agent says about the recordings that are made for it."""

    expert: Any = None
    frames: int = 10_000
    noise: float = 0.0


class AgentParameters(Declared):
    """The base of all agents' parameters.

    Args:
        algorithm: How the agent alternates between playing and training.
        input_filter: The filters that the observations pass through.
        action_filters: `ActionFilter`s that are applied in order to the network's predictions, before the action's
            limits and the pedal rules. They are saved with the policy. Agents that learn from their own play refuse
            them.
    """

    #: The heads that its network may have.
    head_kinds: ClassVar[tuple[type[Head], ...]] = (Head,)
    #: The subclass of `Agent` that registered for these parameters. This layer may not import `Agent` to say so.
    registered_agent: ClassVar[type | None] = None
    #: Whether it takes its dataset for a recording of driving.
    learns_driving: ClassVar[bool] = False

    _: KW_ONLY
    algorithm: AlgorithmParameters = field(default_factory=AlgorithmParameters)
    input_filter: InputFilter = field(default_factory=InputFilter)
    action_filters: Sequence[ActionFilter] = field(default_factory=list)

    @property
    def main_network(self) -> NetworkParameters | None:
        """The agent's network, or None if it has none."""
        return None

    @property
    def dataset_parameters(self) -> DatasetParameters | None:
        """Where the agent's demonstrations are, or None if it learns from none."""
        return None

    @property
    def dataset_compression(self) -> Compression | None:
        """How the pictures that are recorded for the agent are stored. None stores them as arrays."""
        memory = self.dataset_parameters
        if not memory or not memory.compression:
            return None
        return Compression(memory.jpeg_quality if memory.compression == "jpeg" else None)

    @property
    def demonstration_settings(self) -> DemonstrationSettings:
        """How the agent's default dataset is recorded."""
        return DemonstrationSettings()

    @property
    def round_parameters(self) -> "RoundParameters | None":
        """The settings of DAgger's rounds, or None if the agent plays none."""
        return None

    @property
    def learns_by_acting(self) -> bool:
        """Whether the agent's own episodes have a say in its weights."""
        return True

    @internal
    def default_filters(self) -> dict[str, dict[str, ObservationFilter]]:
        """Return, by observation, the named filters that it passes through if the preset gives it none."""
        return {}

    @internal
    def branching_observation(self, observations: dict[str, Space]) -> str | None:
        """Return which of these observations picks the network's branch, if the parameters name one."""
        return None

    @internal
    def forget_level(self) -> None:
        """Drop what belongs to the level that the preset was written for."""


class NetworkAgentParameters(AgentParameters):
    """The base of the parameters of every agent that has a network.

    Args:
        algorithm: How the agent alternates between playing and training.
        input_filter: The filters that the observations pass through on their way to the network.
        action_filters: `ActionFilter`s that are applied in order to the network's predictions, before the action's
            limits and the pedal rules. They are saved with the policy. Agents that learn from their own play (DQN, SAC,
            MBPO, GAIL, actor-critic, tabular Q and `CustomAgentParameters`) refuse them.
        network_wrappers: The network and its optimiser, as {"main": NetworkParameters(...)}. There is no other key.
    """

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: {"main": NetworkParameters()})

    @property
    def main_network(self) -> NetworkParameters:
        return self.network_wrappers["main"]

    def check(self) -> None:
        for name in self.network_wrappers:
            if name != "main":
                raise self.error("network_wrappers", unknown_name("network", name, ["main"]))
        if not self.network_wrappers:
            raise self.error("network_wrappers", "it is empty. Add {'main': NetworkParameters()}.")
        network = self.network_wrappers["main"]
        for head in network.heads_parameters:
            if not isinstance(head, self.head_kinds):
                allowed = " or ".join(kind.__name__ for kind in self.head_kinds)
                raise network.error(
                    "heads_parameters", f"{type(self).__name__} has no use for {type(head).__name__}. Use {allowed}."
                )


class RoundParameters(Declared):
    """Dataset aggregation (Ross et al., 2011): rounds in which the policy acts and the expert labels.

    Args:
        steps_between_rounds: The training steps between two rounds.
        frames_per_round: How many frames a round records.
        expert_share: The share of a round's steps in which the expert's action is carried out. It is the paper's beta,
            as a schedule by round, from 0.
        error_weight: A round's frame is 1 + `error_weight` * error times as likely to be drawn. The error is the
            policy's in that frame, summed over the actions, and at most 1.
    """

    schedule_units: ClassVar[dict[str, type]] = {"expert_share": Rounds}

    _: KW_ONLY
    steps_between_rounds: TrainingSteps = field(default_factory=lambda: TrainingSteps(500))
    frames_per_round: PositiveCount = 10_000
    expert_share: Schedule = field(default_factory=lambda: ConstantSchedule(0.0))
    error_weight: NonNegative = 0.0

    @property
    def round_parameters(self) -> "RoundParameters | None":
        return self

    def check(self) -> None:
        super().check()
        if not self.steps_between_rounds.num_steps:
            raise self.error("steps_between_rounds", "nothing would be trained between rounds. Use 1 or more.")


class ImitationParameters(NetworkAgentParameters):
    """The base of the agents that imitate. It has the fields of `NetworkAgentParameters`; a subclass adds `memory`."""

    @property
    def dataset_parameters(self) -> DatasetParameters:
        return cast(DatasetParameters, vars(self)["memory"])

    @property
    def learns_by_acting(self) -> bool:
        return self.round_parameters is not None


class CILAgentParameters(ImitationParameters):
    """Conditional imitation learning (Codevilla et al., 2018): regress the expert's action, one branch per command.

    It has the fields of `NetworkAgentParameters`, and these.

    Args:
        memory: Where the demonstrations are, and how batches are drawn from them.
        exploration: The noise on the actions when the policy plays or is evaluated.
        augmentation: Random changes to the colour images of training batches, after the filters. None makes none.
        anti_stall: The rule against false stops, or None. It needs a speed head, and is saved with the policy.
        view_augmentation: Shifted, turned and mirrored views with corrected labels, or None.
        replay_validation: Whether each validation also drives the held-out frames, as `coach replay` does. Without
            episodes in an environment, the policy with the fewest interventions is then the best.
    """

    learns_driving = True

    _: KW_ONLY
    memory: MemoryParameters = field(default_factory=MemoryParameters)
    exploration: AdditiveNoiseParameters = field(default_factory=AdditiveNoiseParameters)
    augmentation: ImageAugmentation | None = None
    anti_stall: AntiStall | None = None
    view_augmentation: ViewAugmentation | None = None
    replay_validation: bool = False

    def default_filters(self) -> dict[str, dict[str, ObservationFilter]]:
        if not self.memory.side_camera_share:
            return {}
        # Side cameras stand in for the forward camera, so they need its filters.
        forward_filters = self.input_filter.observation_filters.get(CAMERA, {})
        return dict.fromkeys(SIDE_CAMERAS, forward_filters)

    def branching_observation(self, observations: dict[str, Space]) -> str:
        categories = [name for name, space in observations.items() if space.kind == "category"]
        if not categories:
            raise self.error(
                "", "it follows a command, and no observation here is one. For this level, use BCAgentParameters."
            )
        key = self.memory.state_key_with_the_class_index
        if key not in categories:
            raise self.memory.error("state_key_with_the_class_index", unknown_name("category", key, categories))
        return key


class DAggerAgentParameters(RoundParameters, CILAgentParameters):
    """CIL with DAgger's rounds (Ross et al., 2011), in which the policy drives and the expert labels each frame.

    Training goes on with the dataset and all rounds together. It has the fields of `CILAgentParameters`, and these.

    Args:
        steps_between_rounds: The training steps between two rounds.
        frames_per_round: How many frames a round records.
        expert_share: The share of a round's steps in which the expert's action is carried out. It is the paper's beta,
            as a schedule by round, from 0.
        error_weight: A round's frame is 1 + `error_weight` * error times as likely to be drawn. The error is the
            policy's in that frame, summed over the actions, and at most 1.
    """


class BCAgentParameters(ImitationParameters):
    """Behaviour cloning. In a PettingZoo task, each agent gets a copy of the head, on one shared encoder.

    It has the fields of `NetworkAgentParameters`, and these.

    Args:
        network_wrappers: The network, under "main". By default it has one `PolicyHeadParameters`.
        memory: Where the demonstrations are.
        augmentation: Random changes to the colour images of training batches, after the filters. None makes none.
        expert: Who demonstrates: a run folder or checkpoint; a preset, which is trained first; or a function from the
            environment's observation to an action. `--expert` sets it.
        demonstration_frames: The length of the default dataset, in frames.
        demonstration_noise: The share of its steps in which a random action is carried out. The label is still the
            expert's.
    """

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(PolicyHeadParameters()))
    memory: DatasetParameters = field(default_factory=DatasetParameters)
    augmentation: ImageAugmentation | None = None
    expert: str | Path | Experiment | Callable[[Any], Any] | None = None
    demonstration_frames: PositiveCount = 10_000
    demonstration_noise: Share = 0.0

    @property
    def demonstration_settings(self) -> DemonstrationSettings:
        return DemonstrationSettings(self.expert, self.demonstration_frames, self.demonstration_noise)

    def forget_level(self) -> None:
        # Only an expert that is a preset can be trained anew for another level.
        self.expert = self.expert if isinstance(self.expert, Experiment) else None


#: The parameters that a cloning agent has are one of these, or a subclass.
CloningParameters = CILAgentParameters | BCAgentParameters


class BCDAggerAgentParameters(RoundParameters, BCAgentParameters):
    """Behaviour cloning with DAgger's rounds (Ross et al., 2011), in which the policy acts and the expert labels.

    It has the fields of `BCAgentParameters`, and these.

    Args:
        steps_between_rounds: The training steps between two rounds.
        frames_per_round: How many frames a round records.
        expert_share: The share of a round's steps in which the expert's action is carried out. It is the paper's beta,
            as a schedule by round, from 0.
        error_weight: A round's frame is 1 + `error_weight` * error times as likely to be drawn. The error is the
            policy's in that frame, summed over the actions, and at most 1.
    """
