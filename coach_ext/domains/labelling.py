"""Plays the episodes of a recording with their labels, here or in workers."""

import contextlib
import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.driving_spaces import ACTION, EXECUTED_ACTION, STUDENT_ACTION
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.data.compression import Qualities, compressed
from coach_ext.domains.acting import (
    AnyActingDomain,
    Labeller,
    Numbered,
    Perturbation,
    RecordingEpisodes,
    RecordingJob,
    Result,
)
from coach_ext.environments.loop import Actor, ActorSpec, BatchEnvironment, play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.workers.local import LocalPool, open_local_pool
from coach_ext.workers.pool import Pool, chunks

#: A recorder's slots are as many episodes as memory allows. With fewer, they are too large to be copied about.
_FEWEST_SLOTS_FOR_WORKERS = 4
#: While one worker is held up, the others' episodes wait in memory. So they get only so many ahead of it.
_WAITING_EPISODES_PER_SLOT = 4
_Environment = BatchEnvironment[Any, Any]


class RecordedEpisode(NamedTuple):
    number: int
    #: Each field has a row for each frame.
    frames: Batch
    #: None if it was cut because the recording was full.
    result: Result | None


#: It plays episodes until they have given so many frames.
Play = Callable[[Iterable[Numbered], float], Generator[RecordedEpisode, None, None]]


def _stacked(frames: list[Batch]) -> Batch:
    return {name: np.array([frame[name] for frame in frames]) for name in frames[0]}


@dataclass
class _LabellingActor:
    """Keeps each actor's own action as a label, and sends the environment what the domain makes of them."""

    teach: Labeller
    student: Actor | None
    perturb: Perturbation
    #: Those of the last step.
    labels: Batch = field(default_factory=dict)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        self.labels = self.teach(observations, slots)
        if self.student:
            actions = self.student.act(observations, slots)
            # A Leaderboard agent also gives a hand brake and a gear, which no dataset holds.
            self.labels[STUDENT_ACTION] = actions[:, : self.labels[ACTION].shape[1]] if actions.ndim == 2 else actions
        executed = self.perturb(self.labels, slots)
        self.labels[EXECUTED_ACTION] = executed
        return executed


@dataclass(frozen=True)
class Recorder:
    """Plays episodes and keeps their frames, here or in a worker."""

    domain: AnyActingDomain
    job: RecordingJob
    expert: ActorSpec
    slots: int
    log_folder: Path
    #: The job's, and any that only the expert sees.
    pipelines: dict[str, Pipeline]
    #: How the dataset compresses its pictures. A worker does that itself, or the one writer would hold up many.
    qualities: Qualities = field(default_factory=dict)

    def _labeller(self, environment: _Environment, random: np.random.Generator) -> _LabellingActor:
        recordings = self.domain.recordings
        teach = recordings.labeller(environment, self.expert.make(environment, random))
        student = self.job.student.make(environment, random) if self.job.student else None
        return _LabellingActor(teach, student, recordings.perturbation(self.job, environment, random))

    def play_in(
        self, environment: _Environment, episodes: Iterable[Numbered], most_frames: float
    ) -> Generator[RecordedEpisode, None, None]:
        """Yield each episode as it ends. Those that are under way at `most_frames` are cut."""
        later_episodes = iter(episodes)
        first = next(later_episodes)
        labeller = self._labeller(environment, np.random.default_rng([self.job.seed, first.number]))
        readers = {
            name: np.asarray if self.domain.delivers_stored_observations else pipeline.stored_reader()
            for name, pipeline in self.job.pipelines.items()
        }
        frames_by_slot: dict[int, list[Batch]] = {}
        steps_by_slot: dict[int, int] = {}
        steps_per_frame = self.domain.recordings.steps_per_frame(self.job)
        frame_count = 0
        for step in play(environment, labeller, itertools.chain([first], later_episodes)):
            columns = {name: read(step.observations[name]) for name, read in readers.items()}
            columns |= labeller.labels | environment.outcomes(step.slots)
            for row, slot in enumerate(step.slots.tolist()):
                if step.observations[EPISODE_START][row]:  # A lost server's episode begins again here too.
                    frames_by_slot[slot] = []
                    steps_by_slot[slot] = 0
                if steps_by_slot[slot] % steps_per_frame == 0:
                    frames_by_slot[slot].append({name: values[row].copy() for name, values in columns.items()})
                    frame_count += 1
                steps_by_slot[slot] += 1
            is_full = frame_count >= most_frames
            ended_slots = list(frames_by_slot if is_full else step.finished)
            for slot in ended_slots:
                frames = _stacked(frames_by_slot.pop(slot))
                yield RecordedEpisode(environment.episode(slot).number, frames, step.finished.get(slot))
            if is_full:
                return

    def __call__(self, episodes: Iterable[Numbered], most_frames: float) -> Generator[RecordedEpisode, None, None]:
        slots = min(self.slots, len(episodes)) if isinstance(episodes, Sized) else self.slots
        with self.domain.open(self.pipelines, None, slots, self.log_folder) as environment:
            for episode in self.play_in(environment, episodes, most_frames):
                yield episode._replace(frames=compressed(episode.frames, self.qualities))


def in_their_order(play_episodes: Play, episodes: Iterable[Numbered]) -> Generator[RecordedEpisode, None, None]:
    """Play episodes to their ends, and yield them in the order given, which no number of slots or workers changes."""
    begun: deque[int] = deque()
    ended: dict[int, RecordedEpisode] = {}

    def beginning() -> Iterator[Numbered]:
        for episode in episodes:
            begun.append(episode.number)
            yield episode

    with contextlib.closing(play_episodes(beginning(), math.inf)) as played:
        for episode in played:
            ended[episode.number] = episode
            while begun and begun[0] in ended:
                yield ended.pop(begun.popleft())


def _may_spread(recorder: Recorder, planned: RecordingEpisodes[Numbered]) -> bool:
    drivers = filter(None, (recorder.expert, recorder.job.student))
    has_small_episodes = recorder.slots >= _FEWEST_SLOTS_FOR_WORKERS
    return planned.are_independent and has_small_episodes and all(driver.acts_alike_anywhere() for driver in drivers)


def _on_local_pool(pool: LocalPool, recorder: Recorder, episode_count: int, per_layout: int) -> Play:
    slots = min(pool.slots_for(episode_count), recorder.slots)
    play_episodes = pool.spread(replace(recorder, slots=slots), min(per_layout, slots))

    def play_in_parts(episodes: Iterable[Numbered], most_frames: float) -> Generator[RecordedEpisode, None, None]:
        for part in chunks(iter(episodes), _WAITING_EPISODES_PER_SLOT * recorder.slots):
            yield from play_episodes(part, most_frames)

    return play_in_parts


@contextlib.contextmanager
def playing(
    recorder: Recorder, planned: RecordingEpisodes[Numbered], environment: _Environment, pool: Pool | None, frames: int
) -> Iterator[Play]:
    """Yield the function that plays about so many frames: on Ray, on this machine's cores, or in `environment`."""
    here = functools.partial(recorder.play_in, environment)
    if pool:
        yield pool.spread(recorder, planned.per_task)
    elif _may_spread(recorder, planned):
        assert planned.steps
        episode_count = math.ceil(frames / planned.steps)
        with open_local_pool(recorder, frames, episode_count) as local:
            yield _on_local_pool(local, recorder, episode_count, planned.per_layout) if local else here
    else:
        yield here
