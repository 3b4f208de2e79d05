"""A domain that has an environment: its episodes, their evaluation and videos, and its recordings."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from coach_ext.core import console
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.schedules import RunPhase
from coach_ext.core.spaces import Batch
from coach_ext.core.video import Shot
from coach_ext.data.compression import Compression
from coach_ext.domains.base import Domain
from coach_ext.environments.keyboard import ManualControl
from coach_ext.environments.loop import Actor, ActorSpec, BatchEnvironment, Step
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import DemonstrationSettings
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.parameters.tasks import EnvironmentParameters
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.spec import PolicySpec

#: It takes the expert's and any student's actions, by field, and their slots. It gives those that are carried out.
Perturbation = Callable[[Batch, np.ndarray], np.ndarray]
#: It takes observations and their slots, and gives labels by field.
Labeller = Callable[[Batch, np.ndarray], Batch]
#: A labeller gives this beside the fields, for the frames whose path is not that of the teacher of their actions.
HAS_BORROWED_PATH = "has_borrowed_path"


class Numbered(Protocol):
    """An episode that is yet to be played."""

    @property
    def number(self) -> int: ...


class Result(Protocol):
    """A finished episode."""

    @property
    def number(self) -> int: ...

    @property
    def reward(self) -> float: ...

    @property
    def steps(self) -> int: ...


EpisodeT = TypeVar("EpisodeT", bound=Numbered)
ResultT = TypeVar("ResultT", bound=Result)
EnvironmentT = TypeVar("EnvironmentT", bound=BatchEnvironment[Any, Any])


class Video(NamedTuple):
    shots: Iterable[Shot]
    caption: str
    frames_per_second: float


@dataclass(frozen=True)
class Evaluation(Generic[ResultT]):
    #: What must stand beside its scores.
    label: str
    #: The episodes, in the order in which they began.
    results: list[ResultT]

    @property
    def reward(self) -> float:
        return float(np.mean([result.reward for result in self.results]))

    @property
    def success_rate(self) -> float | None:
        return None

    @property
    def anti_stall(self) -> str | None:
        """How often the anti-stall rule fired, in words, if the policy has that rule."""
        return None

    def __str__(self) -> str:
        rewards = [result.reward for result in self.results]
        spread = f" (from {min(rewards):.4g} to {max(rewards):.4g})" if len(rewards) > 1 else ""
        return f"reward {self.reward:.4g}{spread} in {console.counted(len(rewards), 'episode')} of {self.label}"

    def print_table(self) -> None:
        console.say(f"Last evaluation: {self}.")


@dataclass(frozen=True)
class RecordingJob:
    #: The stored observation of each is recorded.
    pipelines: dict[str, Pipeline]
    #: None takes all of some episodes that run out.
    frames: int | None
    seed: int
    #: In this share of the steps the expert acts. In the others the student does, or without one, chance.
    expert_share: float = 1.0
    student: ActorSpec | None = None
    compression: Compression | None = None
    #: Whether it is one of DAgger's rounds, which a run announces and keeps itself.
    is_round: bool = False
    #: `record` sets these three, from what the student and the expert have of their own.
    command_timing: CommandTiming | None = None
    step_s: float | None = None
    learnt_routes: Sequence[str] = ()


@dataclass(frozen=True)
class RecordingEpisodes(Generic[EpisodeT]):
    #: They never run out, unless there is a `count`.
    episodes: Iterator[EpisodeT]
    #: How many are played at once.
    slots: int
    #: How many make one task of a worker.
    per_task: int
    #: After how many steps each ends. If that is unknown, those under way are cut when there are enough frames.
    steps: int | None = None
    count: int | None = None
    #: About how many frames they give, where the job does not say.
    likely_frames: int = 0
    #: Whether each gives the same frames in any process, and beside any others, if its drivers do. It needs `steps`.
    are_independent: bool = False
    #: So many in a row share what is slow to build, and had better be played by one worker.
    per_layout: int = 1


class Recordings(abc.ABC, Generic[EpisodeT, ResultT, EnvironmentT]):
    """What `domains/recorder.py` needs to know of a domain."""

    @abc.abstractmethod
    def episodes(self, job: RecordingJob, frame_bytes: int) -> RecordingEpisodes[EpisodeT]:
        """Return the episodes of a job whose frames each take `frame_bytes` of memory until they are stored."""

    @abc.abstractmethod
    def source(self, job: RecordingJob, environment: EnvironmentT | None) -> dict[str, object]:
        """Return what the manifest says of a recording. The length is left out, so that one can be extended."""

    @abc.abstractmethod
    def perturbation(self, job: RecordingJob, environment: EnvironmentT, random: np.random.Generator) -> Perturbation:
        """Return what decides the actions that are carried out."""

    def check(self, expert: ActorSpec, environment: EnvironmentT) -> None:
        """Raise InputError if the expert cannot act in the environment that was opened for a job."""

    def labeller(self, environment: EnvironmentT, expert: Actor) -> Labeller:
        """Return what gives the expert's ACTION, and the domain's labels that describe the present moment."""
        return lambda observations, slots: {ACTION: expert.act(observations, slots)}

    def steps_per_frame(self, job: RecordingJob) -> int:
        """Return of how many steps one is stored."""
        return 1

    def outcome(self, job: RecordingJob, results: list[ResultT]) -> str:
        """Say how well the expert did in a recording's episodes, as a clause."""
        reward = np.mean([result.reward for result in results])
        return f"mean reward was {reward:.4g} in {console.counted(len(results), 'episode')}"


class ActingDomain(Domain, Generic[EpisodeT, ResultT, EnvironmentT]):
    """A domain in which policies and experts can act."""

    environment: EnvironmentParameters
    #: How many episodes are played at once in training.
    playing_slots: int = 1
    #: Whether its environments deliver each pipeline's stored observation, and not the raw one.
    delivers_stored_observations: bool = False

    @abc.abstractmethod
    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase | None, wanted_slots: int, log_folder: Path
    ) -> AbstractContextManager[EnvironmentT]:
        """Open an environment that feeds these pipelines. `phase` is None for a recording."""

    @abc.abstractmethod
    def random_episodes(self, seed: int, purpose: str) -> Iterator[EpisodeT]:
        """Return an endless series of episodes. Each purpose gets a series of its own."""

    def evaluation_episodes(self, seed: int) -> Iterator[EpisodeT]:
        """Return the endless series of episodes, numbered from 0, with which an evaluation begins."""
        return self.random_episodes(seed, "evaluation")

    @abc.abstractmethod
    def shortened(self, episode: EpisodeT, most_steps: int | None) -> EpisodeT:
        """Return the episode, cut after so many steps."""

    @abc.abstractmethod
    def summary(self, result: ResultT) -> EpisodeSummary:
        """Return what a user's fitness function gets to see of an episode."""

    def finished_in(self, step: Step[ResultT], policy: Actor) -> list[ResultT]:
        """Return the results of the episodes that a step ended, with what only the policy knows of them."""
        return list(step.finished.values())

    def evaluation(self, label: str, results: list[ResultT]) -> Evaluation[ResultT]:
        return Evaluation(label, results)

    @abc.abstractmethod
    def check_compatibility(self, name: str, policy: SavedPolicy, spec: PolicySpec) -> SavedPolicy:
        """Return a saved policy as it acts under the preset's `spec`. Raises InputError if it cannot act here."""

    @abc.abstractmethod
    def video(self, phase: RunPhase, result: ResultT, label: str) -> Video: ...

    def video_rank(self, result: ResultT) -> tuple[float, ...]:
        """Rank episodes of equal reward. The lowest makes the best video."""
        return ()

    @abc.abstractmethod
    def manual_control(self, pipelines: dict[str, Pipeline], seed: int, folder: Path) -> ManualControl: ...

    @abc.abstractmethod
    def expert(self, named: object) -> ActorSpec:
        """Return the actor that a preset or a flag names. None is the domain's own."""

    def ready(self, driver: ActorSpec) -> ActorSpec:
        """Return an actor's spec with all the observations that it needs, which some know only once they are set up."""
        return driver

    @property
    @abc.abstractmethod
    def recordings(self) -> Recordings[EpisodeT, ResultT, EnvironmentT]: ...

    @abc.abstractmethod
    def default_job(self, pipelines: dict[str, Pipeline], settings: DemonstrationSettings) -> RecordingJob:
        """Return the preset's recording. Its seed is not the run's, since every run shares the default dataset."""

    def default_recorder(self, path: Path) -> tuple["AnyActingDomain", Path]:
        """Return the domain in which the default dataset is recorded, and the folder of the first such recording."""
        return self, path


#: For code that hands episodes and results back to the domain without looking into them.
AnyActingDomain = ActingDomain[Any, Any, Any]
