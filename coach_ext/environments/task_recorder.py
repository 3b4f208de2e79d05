"""Records an expert in a Gymnasium or PettingZoo task into a dataset."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, PUPIL_ACTION
from coach_ext.core.spaces import Batch
from coach_ext.data.manifest import Manifest
from coach_ext.data.transitions import OUTCOME_FIELDS, REWARD, TERMINATED
from coach_ext.data.writer import DatasetWriter, writing_dataset
from coach_ext.environments.copies import Copies, TaskResult, task_episodes
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.loop import Actor, play
from coach_ext.filters.pipeline import Pipeline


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


def record_task(
    folder: Path, environment: Copies, pipelines: Mapping[str, Pipeline], frames: int, expert: Expert,
    source: dict[str, Any], *, expert_share: float = 1.0, pupil: Actor | None = None,
) -> Manifest:  # fmt: skip
    """Record each pipeline's entry and the expert's action, until `folder` holds `frames`.

    Outside `expert_share` of the steps the pupil acts, or without one, chance. `source` has the "seed".
    """
    actions = environment.task.actions
    fields = {name: pipeline.entry for name, pipeline in pipelines.items()} | OUTCOME_FIELDS | {ACTION: actions}
    fields |= {PUPIL_ACTION: actions} if pupil else {}
    readers = {name: pipeline.entry_reader() for name, pipeline in pipelines.items()}
    with (
        writing_dataset(folder, fields, source | {"driver": expert.digest, "expert_share": expert_share}) as writer,
        console.progress("Recording", frames, writer.frames) as update,
    ):
        random = np.random.default_rng([source["seed"], writer.frames])
        actor = _Turns(expert.actor(environment, random), pupil or RandomActor(actions, random), expert_share, random)
        stored, buffers = writer.manifest.parts, defaultdict[int, list[Batch]](list)
        episodes = (item for item in task_episodes(source["seed"], "recording") if _part(item.number) not in stored)
        for step in play(environment, actor, episodes) if writer.frames < frames else ():
            columns = {name: read(step.observations[name]) for name, read in readers.items()} | actor.labels
            for row, slot in enumerate(step.slots.tolist()):
                buffers[slot].append({name: values[row] for name, values in columns.items() if name in fields})
            full = writer.frames + sum(map(len, buffers.values())) >= frames
            for slot in list(buffers) if full else step.finished:
                _store(writer, environment.playing[slot], buffers.pop(slot)[: frames - writer.frames])
            if full:
                break
            update(writer.frames)
    return writer.manifest


def _part(number: int) -> str:
    return f"episode {number}"


def _store(writer: DatasetWriter, result: TaskResult, frames: list[Batch]) -> None:
    if not frames:
        return
    terminated = (np.arange(len(frames)) == result.steps - 1) & bool(result.terminated)
    with writer.part(part := _part(result.episode.number)):
        writer.begin_episode(part)
        writer.append(
            {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
            | {REWARD: np.array(result.rewards[: len(frames)]), TERMINATED: terminated}
        )
