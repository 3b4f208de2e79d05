"""Where a preset's agent acts: what a run needs of the town, or of a Gymnasium or PettingZoo task."""

import abc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from coach_ext.core import console
from coach_ext.core.steps import RunPhase
from coach_ext.core.video import Shot
from coach_ext.environments.loop import Actor, BatchEnvironment, Step
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.policy.contract import Contract
from coach_ext.policy.saved import SavedPolicy


class Result(Protocol):
    """A finished episode."""

    @property
    def reward(self) -> float: ...

    @property
    def steps(self) -> int: ...


class Film(NamedTuple):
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
        return f"reward {self.reward:.4g}{spread} in {len(rewards):,} episode{'s' * (len(rewards) > 1)} of {self.label}"

    def print_table(self) -> None:
        console.say(f"Last evaluation: {self}.")


class Setting(abc.ABC):
    #: The preset's `env_params`.
    environment: Any

    @property
    @abc.abstractmethod
    def backend_name(self) -> str: ...

    @property
    def playing_slots(self) -> int:
        """How many episodes are played at once in training."""
        return 1

    @property
    def conditions(self) -> dict[str, Any]:
        """As plain data, what a resumed run must share for its earlier scores and experience to hold."""
        return {}

    @abc.abstractmethod
    def identify(self, log_folder: Path, data_origin: str) -> str:
        """What must stand beside every score. Warns if a policy's data comes from elsewhere."""

    @abc.abstractmethod
    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase, wanted_slots: int, log_folder: Path
    ) -> AbstractContextManager[BatchEnvironment[Any, Any]]: ...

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
    def admit(self, name: str, policy: SavedPolicy, contract: Contract) -> SavedPolicy:
        """The policy as it acts under the preset's contract. Raises InputError if it cannot act here."""

    @abc.abstractmethod
    def film(self, phase: RunPhase, result: Any, label: str) -> Film: ...

    def film_rank(self, result: Any) -> tuple[float, ...]:
        """Among equally good episodes, the lowest makes the best film."""
        return ()

    def close(self) -> None:  # noqa: B027
        """Release what a run has kept open."""
