"""What a run needs of the place where its agent acts."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from coach_ext.core import console
from coach_ext.core.declared import IneffectiveSetting
from coach_ext.core.schedules import RunPhase
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.video import Shot
from coach_ext.data.compression import Compression
from coach_ext.data.task import Task
from coach_ext.data.transitions import OBSERVATION
from coach_ext.environments.keyboard import ManualControl
from coach_ext.environments.loop import Actor, ActorSpec, BatchEnvironment, Step
from coach_ext.filters.observation import ObservationFilter, ObservationMoveAxisFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.parameters import InputEmbedderParameters
from coach_ext.parameters.agent import AgentParameters, DemonstrationSettings
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.policy.history import History
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.spec import PolicySpec

#: From the expert's and any student's actions, by field, and their slots, to the actions that are carried out.
Perturbation = Callable[[Batch, np.ndarray], np.ndarray]


class Result(Protocol):
    """A finished episode."""

    @property
    def reward(self) -> float: ...

    @property
    def steps(self) -> int: ...


class Video(NamedTuple):
    shots: Iterable[Shot]
    caption: str
    frames_per_second: float


@dataclass(frozen=True)
class Evaluation:
    label: str
    #: In the order in which they began.
    results: list[Any]

    @property
    def reward(self) -> float:
        return float(np.mean([result.reward for result in self.results]))

    @property
    def success_rate(self) -> float | None:
        return None

    @property
    def anti_stall(self) -> str | None:
        """How often the rule fired, if the policy has it."""
        return None

    def __str__(self) -> str:
        rewards = [result.reward for result in self.results]
        spread = f" (from {min(rewards):.4g} to {max(rewards):.4g})" if len(rewards) > 1 else ""
        return f"reward {self.reward:.4g}{spread} in {console.counted(len(rewards), 'episode')} of {self.label}"

    def print_table(self) -> None:
        console.say(f"Last evaluation: {self}.")


@dataclass(frozen=True)
class RecordingJob:
    #: Each one's entry is stored.
    pipelines: dict[str, Pipeline]
    frames: int
    seed: int
    #: Outside this share of the steps the student acts, or without one, chance.
    expert_share: float = 1.0
    student: ActorSpec | None = None
    compression: Compression | None = None


class RecordingEpisodes(NamedTuple):
    #: Endless.
    episodes: Iterator[Any]
    #: How many are played at once, and how many make a worker's task.
    slots: int
    per_task: int
    #: The steps at which each ends, if that is known. Otherwise those under way are cut when there are enough frames.
    steps: int | None = None


class Domain(abc.ABC):
    #: The preset's `env_params`.
    environment: Any = None
    #: The observations before any filter, and the actions.
    task: Task
    #: The further fields of its recordings, which heads may learn from.
    labels: Mapping[str, Space] = {}
    #: The observation that picks a branch, unless the agent names another.
    command: str | None = None
    backend_name: str | None = None
    #: A task's full name.
    level: str | None = None
    #: How many episodes are played at once in training.
    playing_slots: int = 1
    #: Whether its environments deliver each pipeline's entry, and not the raw observation.
    delivers_stored_observations: bool = False

    def default_filters(self, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
        """The chains of observations for which the preset has none. Convolutions get their channels last."""
        return {
            name: {"channels last": ObservationMoveAxisFilter(0, -1)}
            for name, embedder in self._pictures(agent).items()
            if self.task.observations[name].has_channels_first
            and (embedder.scheme is None or not all(layer.is_light for layer in embedder.scheme))
        }

    def _pictures(self, agent: AgentParameters) -> dict[str, InputEmbedderParameters]:
        """The embedder of each picture that the network takes, and for which the preset has no filters."""
        declared = agent.main_network.input_embedders_parameters if agent.main_network else {}
        names = (name for name, space in self.task.observations.items() if space.kind == "image")
        found = {name: declared.get(name) or declared.get(OBSERVATION) for name in names}
        return {
            name: item for name, item in found.items() if item and name not in agent.input_filter.observation_filters
        }

    def policy_spec(self, spec: PolicySpec) -> PolicySpec:
        """With what a policy must know of this domain. Raises InputError if it cannot act here."""
        return replace(spec, task=self.task)

    def check(self, agent: AgentParameters, schedule: ScheduleParameters, target: PresetValidationParameters) -> None:
        """Refuse the options that have no effect here."""

    def ineffective_settings(self, agent: AgentParameters, records: bool) -> Iterator[IneffectiveSetting]:
        """Yield its settings that have no say in a run. `records` says whether the run makes its default dataset."""
        yield from ()

    def check_training(self, agent: AgentParameters, schedule: ScheduleParameters, records: bool) -> None:
        """Raise InputError if a run would learn from, or choose its policy by, what it is then tested on."""

    def with_own_history(self, history: History, agent: AgentParameters, schedule: ScheduleParameters) -> History:
        """Add what a policy meets here while it trains. Raises InputError if it has learnt at another rate."""
        return history

    def versions(self) -> dict[str, Any]:
        """Return the versions and digests of what simulates it, as far as they are known before it is opened."""
        return {}

    def is_foreign(self, data_origin: str) -> bool:
        """Say whether pictures from there look so different that scores here say nothing of a policy."""
        return False

    def check_workers(self) -> None:
        """Raise InputError unless Ray's workers can act here."""

    @abc.abstractmethod
    def identify(self, log_folder: Path, data_origin: str) -> str:
        """The label that must stand beside every score. Warns if a policy's data comes from elsewhere."""

    def conditions(self, label: str) -> dict[str, Any]:
        """As plain data, what a resumed run must share for its earlier scores and experience to hold."""
        return {"simulator": label}

    @abc.abstractmethod
    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase | None, wanted_slots: int, log_folder: Path
    ) -> AbstractContextManager[BatchEnvironment[Any, Any]]:
        """`phase` is None for a recording."""

    @abc.abstractmethod
    def random_episodes(self, seed: int, purpose: str) -> Iterator[Any]:
        """Endless."""

    def evaluation_episodes(self, seed: int) -> Iterator[Any]:
        """Endless, and numbered from 0."""
        return self.random_episodes(seed, "evaluation")

    @abc.abstractmethod
    def shortened(self, episode: Any, most_steps: int | None) -> Any: ...

    @abc.abstractmethod
    def summary(self, result: Any) -> EpisodeSummary: ...

    def finished_in(self, step: Step[Any], policy: Actor) -> list[Any]:
        return list(step.finished.values())

    def evaluation(self, label: str, results: list[Any], seed: int) -> Evaluation:
        return Evaluation(label, results)

    @abc.abstractmethod
    def check_compatibility(self, name: str, policy: SavedPolicy, spec: PolicySpec) -> SavedPolicy:
        """The policy as it acts under the preset's rules. Raises InputError if it cannot act here."""

    @abc.abstractmethod
    def video(self, phase: RunPhase, result: Any, label: str) -> Video: ...

    def video_rank(self, result: Any) -> tuple[float, ...]:
        """Among equally good episodes, the lowest makes the best video."""
        return ()

    def final_test(self, policy: ActorSpec, folder: Path, seed: int) -> Any:
        """Test the best policy when training ends. Returns a result for each town, and none without a test."""
        return []

    @abc.abstractmethod
    def expert(self, named: Any) -> ActorSpec:
        """The actor that a preset or a flag names. None is the domain's own."""

    @abc.abstractmethod
    def default_job(self, pipelines: dict[str, Pipeline], settings: DemonstrationSettings) -> RecordingJob:
        """The preset's recording. Its seed is not the run's, since every run shares the default dataset."""

    def holds_own_data(self, path: Path) -> bool:
        """Say whether the default dataset's path holds data that the user has put there, to be used as it is."""
        return False

    def default_recorder(self, path: Path) -> tuple["Domain", Path]:
        """Return the domain in which the default dataset is recorded, and the folder of the first such recording."""
        return self, path

    @abc.abstractmethod
    def recording_episodes(self, job: RecordingJob, frame_bytes: int) -> RecordingEpisodes: ...

    @abc.abstractmethod
    def recording_source(self, job: RecordingJob, environment: Any = None) -> dict[str, Any]:
        """What the manifest says of a recording. The length is left out, so that one can be extended."""

    @abc.abstractmethod
    def perturbation(self, job: RecordingJob, environment: Any, random: np.random.Generator) -> Perturbation: ...

    def check_recordable(self, job: RecordingJob, expert: ActorSpec, environment: Any) -> None:
        """Raise InputError if the expert cannot act in the environment that was opened for the job."""

    def labeller(self, environment: Any) -> Callable[[np.ndarray], Batch]:
        """From slots to those of `labels` that describe the moment at which they are observed."""
        return lambda slots: {}

    def recording_outcome(self, results: list[Any]) -> str:
        """How well the expert did in a recording's episodes, as a clause."""
        reward = np.mean([result.reward for result in results])
        return f"mean reward was {reward:.4g} in {console.counted(len(results), 'episode')}"

    @abc.abstractmethod
    def manual_control(self, pipelines: dict[str, Pipeline], seed: int, folder: Path) -> ManualControl: ...

    def close(self) -> None:
        """Release what a run has kept open."""
