"""Plays an expert in a Gymnasium or PettingZoo task, for a recording."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION, PUPIL_ACTION
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.recorded import Recorded
from coach_ext.data.transitions import OUTCOME_FIELDS, REWARD, TERMINATED
from coach_ext.environments.copies import Copies, TaskEpisode, TaskResult
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.loop import Actor, play
from coach_ext.filters.pipeline import Pipeline

_MOST_SLOTS = 8


@dataclass(frozen=True)
class Expert:
    #: For messages.
    name: str
    #: What tells it from any other.
    digest: str
    actor: Callable[[Copies, np.random.Generator], Actor]


@dataclass(frozen=True)
class ScriptedActor:
    """A function from the environment's own observation to its own action."""

    environment: Copies
    function: Callable[[Any], Any]

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        native, task = self.environment.native, self.environment.task
        return np.stack([task.action_row(self.function(native[slot])) for slot in slots.tolist()])


class _Turns:
    """Carries out the expert's action in `expert_share` of the steps, and the other actor's in the rest."""

    def __init__(self, expert: Actor, other: Actor, expert_share: float, random: np.random.Generator) -> None:
        self._actors, self._share, self._random = {ACTION: expert, PUPIL_ACTION: other}, expert_share, random
        self.labels: Batch = {}

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        self.labels = {name: actor.act(observations, slots) for name, actor in self._actors.items()}
        actions, others = self.labels[ACTION].copy(), self._random.random(len(slots)) >= self._share
        actions[others] = self.labels[PUPIL_ACTION][others]
        return actions


@dataclass(frozen=True)
class Demonstrator:
    """Plays episodes, and gives each pipeline's entry and the expert's action in them."""

    #: From a number of slots.
    copies: Callable[[int], Copies]
    pipelines: Mapping[str, Pipeline]
    expert: Expert
    #: Outside this share of the steps the pupil acts, or without one, chance.
    expert_share: float
    pupil: Actor | None

    def fields(self, actions: Space) -> dict[str, Space]:
        fields = {name: pipeline.entry for name, pipeline in self.pipelines.items()} | OUTCOME_FIELDS
        return fields | {ACTION: actions} | ({PUPIL_ACTION: actions} if self.pupil else {})

    def __call__(self, episodes: Iterable[TaskEpisode], seed: int, most_frames: int) -> Generator[Recorded, None, None]:
        """Episodes that are under way at `most_frames` are cut there."""
        readers = {name: pipeline.entry_reader() for name, pipeline in self.pipelines.items()}
        first = next(episodes := iter(episodes))
        random, buffers, played = np.random.default_rng([seed, first.number]), defaultdict[int, list[Batch]](list), 0
        # Fewer copies for a short recording, so that its episodes are whole.
        with self.copies(min(most_frames // 2000 + 1, _MOST_SLOTS)) as copies:
            other = self.pupil or RandomActor(copies.task.actions, random)
            actor = _Turns(self.expert.actor(copies, random), other, self.expert_share, random)
            for step in play(copies, actor, itertools.chain([first], episodes)):
                columns = {name: read(step.observations[name]) for name, read in readers.items()} | actor.labels
                for row, slot in enumerate(step.slots.tolist()):
                    buffers[slot].append({name: values[row] for name, values in columns.items()})
                played += len(step.slots)
                for slot in list(buffers) if played >= most_frames else step.finished:
                    yield _recorded(copies.playing[slot], buffers.pop(slot))
                if played >= most_frames:
                    return


def _recorded(result: TaskResult, frames: list[Batch]) -> Recorded:
    recorded = Recorded.of(result.episode.number, frames)
    terminated = (np.arange(result.steps) == result.steps - 1) & bool(result.terminated)
    recorded.columns.update({REWARD: np.array(result.rewards), TERMINATED: terminated})
    return recorded
