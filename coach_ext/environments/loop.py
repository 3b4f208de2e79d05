"""The one acting loop. Evaluation, recording and benchmarks all consume it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from coach_ext.core.cars import CarName
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.errors import MismatchError
from coach_ext.core.spaces import Batch
from coach_ext.data.replay_buffer import Experience
from coach_ext.filters.pipeline import Pipeline, is_privileged
from coach_ext.policy.batches import is_independent_of_batch
from coach_ext.policy.history import UNKNOWN_PLACES, Places
from coach_ext.policy.saved import SavedPolicy

#: What an environment needs to begin an episode, such as a seed or a scene.
Episode = TypeVar("Episode", contravariant=True)
#: What an environment reports of an episode that has ended.
Result = TypeVar("Result")


class BatchEnvironment(Protocol[Episode, Result]):
    """A number of slots, each playing an episode of its own."""

    slots: int

    def begin(self, slot: int, episode: Episode) -> None:
        """Begin an episode in a slot, in the place of whatever was there."""

    def episode(self, slot: int) -> Any:
        """Return the episode that was begun last in a slot."""

    def observe(self, slots: np.ndarray) -> Batch:
        """Return the present observations, with a row for each of these slots."""

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, Result]:
        """Act in these slots. Return the results of the episodes that ended, by slot."""

    def experience(self, step: "Step[Result]") -> Experience:
        """Return what a replay buffer stores of the step just taken."""

    def outcomes(self, slots: np.ndarray) -> Batch:
        """Return what a recording stores of the step just taken, beside the observations and the action."""


class Actor(Protocol):
    """Whatever chooses actions: a policy, a scripted driver, or a user's code."""

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        """Return one action per row. `slots` says which episode each row is from, for actors that keep state."""


def predictions_of(actor: Actor) -> Batch:
    """Return what an actor has predicted beside its last actions, by name. Most predict nothing."""
    predictions: Batch = getattr(actor, "predictions", {})
    return predictions


@dataclass(frozen=True)
class _Renaming:
    """An actor in an environment that has other names for some of its observations."""

    actor: Actor
    #: The environment's names, by the actor's.
    names: dict[str, str]

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        renamed = {actors_name: observations[name] for actors_name, name in self.names.items()}
        return self.actor.act(observations | renamed, slots)

    @property
    def predictions(self) -> Batch:
        return predictions_of(self.actor)


def _delivers(first: Pipeline, second: Pipeline) -> bool:
    """Say whether an environment gives the same observations for two pipelines."""
    return first.stored == second.stored and (first.sensor == second.sensor or bool(first.stored.view))


@dataclass(frozen=True)
class ActorSpec:
    """Who acts, as a value that can be named, compared and sent to a worker."""

    name: str
    #: What tells it from any other: a policy's SHA-256, a function's fingerprint, or a scripted driver's name.
    digest: str
    #: Makes the actor, from the environment that it is to act in and a random generator.
    make: Callable[[Any, np.random.Generator], Actor]
    #: The observations that it needs, by name.
    pipelines: dict[str, Pipeline] = field(default_factory=dict)
    #: The simulator that its training data comes from, if known.
    data_origin: str = ""
    #: How many episodes it may play at once.
    most_slots: int = 1024
    #: How often it acts, if it has a rate of its own.
    step_s: float | None = None
    #: Whether `digest` changes with all that it acts by. A user's code may read any file, so then it does not.
    is_fully_known: bool = True
    #: Says whether its actions in an episode are the same in any process and beside any other episodes. That is never
    #: taken for granted of a user's code, which therefore runs in the user's own process unless they ask for workers.
    acts_alike_anywhere: Callable[[], bool] = lambda: False
    #: Where it was trained.
    places: Places = UNKNOWN_PLACES
    #: When it expects turns to be commanded. None leaves that to the protocol.
    command_timing: CommandTiming | None = None
    #: The car whose steering and pedals it has learnt. None is any car, or one that is not known.
    car: CarName | None = None
    #: Whether it reads the world's true state itself, as the scripted experts do.
    reads_world: bool = False
    #: For an actor that knows its observations only once it has seen a town and its episodes, it gives the whole spec.
    prepare: "Callable[[Any, Sequence[Any]], ActorSpec] | None" = None

    @property
    def is_privileged(self) -> bool:
        """Whether it knows what no real car's sensors could tell."""
        return self.reads_world or is_privileged(self.pipelines)

    def ready_for(self, town: object, episodes: Sequence[object]) -> "ActorSpec":
        """Return the spec with which to play these episodes once, in their order."""
        return self.prepare(town, episodes) if self.prepare else self

    def require_word(self, folder: Path, resume: bool) -> None:
        """Raise MismatchError unless this actor's episodes in `folder` may be continued.

        If its digest cannot show that the actor is unchanged, that takes the user's word, which is `resume`.
        """
        if not self.is_fully_known and not resume:
            raise MismatchError(
                f"{folder} holds episodes already, and {self.name} is code of your own, whose weights and other files "
                "cannot be checked. If nothing has changed, add --resume. Otherwise choose another folder with -o."
            )

    def beside(self, pipelines: dict[str, Pipeline]) -> "tuple[dict[str, Pipeline], ActorSpec]":
        """Let this actor act in an environment that must also deliver the observations of other `pipelines`.

        An observation of the actor's gets a new name there if the other pipelines mean something else by its name.

        Returns:
            The pipelines of both, and the same actor, which finds its observations under their new names.
        """
        combined = dict(pipelines)
        new_names = {}
        for name, pipeline in self.pipelines.items():
            new_name = name
            while not _delivers(combined.setdefault(new_name, pipeline), pipeline):
                new_name = f"drivers_{new_name}"
                new_names[name] = new_name
        if not new_names:
            return combined, self

        def make_renaming(environment: object, random: np.random.Generator) -> Actor:
            return _Renaming(self.make(environment, random), new_names)

        return combined, replace(self, make=make_renaming)

    @classmethod
    def of(cls, name: str, policy: SavedPolicy) -> Self:
        """Return the spec of the actor that a saved policy is."""
        spec = policy.spec
        return cls(
            name=name,
            digest=policy.digest,
            make=lambda *_: policy.actor(),
            pipelines=spec.pipelines,
            data_origin=spec.data_origin,
            is_fully_known=not spec.users_filters,
            acts_alike_anywhere=lambda: not spec.users_filters and is_independent_of_batch(policy.model),
            places=spec.history.places,
            command_timing=spec.history.command_timing,
            car=spec.only_car,
        )


@dataclass(frozen=True)
class Step(Generic[Result]):
    """One step of the busy slots. The observations, which were made before it, and the actions have a row for each."""

    slots: np.ndarray
    observations: Batch
    actions: np.ndarray
    #: The results of the episodes that this step ended, by slot.
    finished: dict[int, Result]


def play(
    environment: BatchEnvironment[Episode, Result], actor: Actor, episodes: Iterable[Episode]
) -> Iterator[Step[Result]]:
    """Play the episodes, as many at once as there are slots, taking the next one only when a slot is free."""
    waiting = iter(episodes)
    busy = np.zeros(environment.slots, bool)
    while True:
        free_slots = np.flatnonzero(~busy)
        for slot, episode in zip(free_slots, waiting, strict=False):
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
    """Yield the result of each episode, in the order in which they end."""
    for step in steps:
        yield from step.finished.values()
