"""The one acting loop. Evaluation, recording and benchmarks all consume it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.errors import MismatchError
from coach_ext.core.spaces import Batch
from coach_ext.data.replay_buffer import Experience
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.history import UNKNOWN_PLACES, Places
from coach_ext.policy.saved import SavedPolicy

Episode = TypeVar("Episode", contravariant=True)
Result = TypeVar("Result")


class BatchEnvironment(Protocol[Episode, Result]):
    """A number of slots, each playing an episode of its own."""

    slots: int

    def begin(self, slot: int, episode: Episode) -> None: ...

    def episode(self, slot: int) -> Any:
        """The one that was begun there last."""

    def observe(self, slots: np.ndarray) -> Batch: ...

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, Result]:
        """Act in these slots. Returns the results of the episodes that ended, by slot."""

    def experience(self, step: "Step[Result]") -> Experience:
        """Of the step just taken, for a replay."""

    def outcomes(self, slots: np.ndarray) -> Batch:
        """What a recording stores of the step just taken, beside the observations and the action."""


class Actor(Protocol):
    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        """One action per row. `slots` says which episode each row is from, for actors that keep state."""


@dataclass(frozen=True)
class _Renaming:
    actor: Actor
    names: dict[str, str]

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return self.actor.act(observations | {name: observations[other] for name, other in self.names.items()}, slots)


@dataclass(frozen=True)
class ActorSpec:
    """Who acts, as a value that can be named, compared and sent to a worker."""

    name: str
    #: What tells it from any other: a policy's SHA-256, a function's fingerprint, or a scripted driver's name.
    digest: str
    #: From the environment that it is to act in, and a random generator.
    make: Callable[[Any, np.random.Generator], Actor]
    pipelines: dict[str, Pipeline] = field(default_factory=dict)
    data_origin: str = ""
    #: How many episodes it may play at once.
    most_slots: int = 1024
    #: How often it acts, if it has a rate of its own.
    step_s: float | None = None
    #: Whether `digest` changes with all that it acts by. A user's code may read any file, so then it does not.
    is_fully_known: bool = True
    #: Where it was trained.
    places: Places = UNKNOWN_PLACES
    #: When it expects turns to be commanded. None leaves that to the protocol.
    command_timing: CommandTiming | None = None

    def require_word(self, folder: Path, resume: bool) -> None:
        """Raise MismatchError if what `folder` holds of it can be continued only on the user's word, and lacks that."""
        if not self.is_fully_known and not resume:
            raise MismatchError(
                f"{folder} holds episodes already, and {self.name} is code of your own, whose weights and other files "
                "cannot be checked. If nothing has changed, add --resume. Otherwise choose another folder with -o."
            )

    def beside(self, pipelines: dict[str, Pipeline]) -> "tuple[dict[str, Pipeline], ActorSpec]":
        """Those pipelines with its own added, and the same actor as it finds them there. Its cameras get new names."""
        names = {
            name: f"drivers_{name}"
            for name, own in self.pipelines.items()
            if own.raw.kind == "image" and (name not in pipelines or pipelines[name].stored != own.stored)
        }
        pipelines = {name: own for name, own in self.pipelines.items() if own.raw.kind != "image"} | pipelines
        renamed = replace(self, make=lambda *given: _Renaming(self.make(*given), names))
        return pipelines | {other: self.pipelines[name] for name, other in names.items()}, renamed if names else self

    @classmethod
    def of(cls, name: str, policy: SavedPolicy) -> Self:
        spec = policy.spec
        return cls(
            name,
            policy.digest,
            lambda *_: policy.actor(),
            spec.pipelines,
            spec.data_origin,
            is_fully_known=not spec.users_filters,
            places=spec.history.places,
            command_timing=spec.history.command_timing,
        )


@dataclass(frozen=True)
class Step(Generic[Result]):
    slots: np.ndarray
    observations: Batch
    actions: np.ndarray
    finished: dict[int, Result]


def play(
    environment: BatchEnvironment[Episode, Result], actor: Actor, episodes: Iterable[Episode]
) -> Iterator[Step[Result]]:
    """Play the episodes, as many at once as there are slots, taking the next one only when a slot is free."""
    waiting = iter(episodes)
    busy = np.zeros(environment.slots, bool)
    while True:
        for slot, episode in zip(np.flatnonzero(~busy), waiting, strict=False):
            environment.begin(int(slot), episode)
            busy[slot] = True
        slots = np.flatnonzero(busy)
        if not len(slots):
            return
        observations = environment.observe(slots)
        actions = actor.act(observations, slots)
        finished = environment.step(slots, actions)
        busy[list(finished)] = False
        yield Step(slots, observations, actions, finished)


def results(steps: Iterable[Step[Result]]) -> Iterator[Result]:
    for step in steps:
        yield from step.finished.values()
