"""The one recorder: of default datasets, of DAgger's rounds, and of `coach collect`."""

import contextlib
import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, EXECUTED_ACTION, STUDENT_ACTION
from coach_ext.core.machine import require_disk
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.data.compression import Qualities, likely_frame_bytes
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.writer import DatasetWriter, writing_dataset
from coach_ext.domains.acting import AnyActingDomain, Numbered, Perturbation, RecordingEpisodes, RecordingJob, Result
from coach_ext.environments.loop import Actor, ActorSpec, BatchEnvironment, play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.workers.pool import Pool

_LESS = "Record fewer frames, shrink each camera's picture with a filter"
_Environment = BatchEnvironment[Any, Any]


class _RecordedEpisode(NamedTuple):
    number: int
    frames: list[Batch]
    #: None if it was cut because the recording was full.
    result: Result | None


#: It plays episodes until they have given so many frames.
_Play = Callable[[Iterable[Numbered], float], Generator[_RecordedEpisode, None, None]]


def _part_name(number: int) -> str:
    return f"episode {number}"


@dataclass
class _Labeller:
    """Keeps each actor's own action as a label, and sends the environment what the domain makes of them."""

    actors: dict[str, Actor]
    perturb: Perturbation
    describe: Callable[[np.ndarray], Batch]
    #: Those of the last step.
    labels: Batch = field(default_factory=dict)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        self.labels = {name: actor.act(observations, slots) for name, actor in self.actors.items()}
        executed = self.perturb(self.labels, slots)
        self.labels |= self.describe(slots) | {EXECUTED_ACTION: executed}
        return executed


@dataclass(frozen=True)
class _Recorder:
    """Plays episodes and keeps their frames, here or in a worker."""

    domain: AnyActingDomain
    job: RecordingJob
    expert: ActorSpec
    slots: int
    log_folder: Path
    #: The job's, and any that only the expert sees.
    pipelines: dict[str, Pipeline]

    def _labeller(self, environment: _Environment, random: np.random.Generator) -> _Labeller:
        actors = {ACTION: self.expert.make(environment, random)}
        if self.job.student:
            actors[STUDENT_ACTION] = self.job.student.make(environment, random)
        recordings = self.domain.recordings
        return _Labeller(
            actors, recordings.perturbation(self.job, environment, random), recordings.labeller(environment)
        )

    def play_in(
        self, environment: _Environment, episodes: Iterable[Numbered], most_frames: float
    ) -> Generator[_RecordedEpisode, None, None]:
        """Yield each episode as it ends. Those that are under way at `most_frames` are cut."""
        later_episodes = iter(episodes)
        first = next(later_episodes)
        labeller = self._labeller(environment, np.random.default_rng([self.job.seed, first.number]))
        readers = {
            name: np.asarray if self.domain.delivers_stored_observations else pipeline.stored_reader()
            for name, pipeline in self.job.pipelines.items()
        }
        frames_by_slot: dict[int, list[Batch]] = {}
        frame_count = 0
        for step in play(environment, labeller, itertools.chain([first], later_episodes)):
            columns = {name: read(step.observations[name]) for name, read in readers.items()}
            columns |= labeller.labels | environment.outcomes(step.slots)
            for row, slot in enumerate(step.slots.tolist()):
                if step.observations[EPISODE_START][row]:  # A lost server's episode begins again here too.
                    frames_by_slot[slot] = []
                frames_by_slot[slot].append({name: values[row].copy() for name, values in columns.items()})
            frame_count += len(step.slots)
            is_full = frame_count >= most_frames
            ended_slots = list(frames_by_slot if is_full else step.finished)
            for slot in ended_slots:
                yield _RecordedEpisode(
                    environment.episode(slot).number, frames_by_slot.pop(slot), step.finished.get(slot)
                )
            if is_full:
                return

    def __call__(self, episodes: list[Numbered], most_frames: float) -> Generator[_RecordedEpisode, None, None]:
        with self.domain.open(self.pipelines, None, min(self.slots, len(episodes)), self.log_folder) as environment:
            yield from self.play_in(environment, episodes, most_frames)


def recorded_fields(domain: AnyActingDomain, job: RecordingJob) -> dict[str, Space]:
    fields = {name: pipeline.stored for name, pipeline in job.pipelines.items()} | dict(domain.labels)
    fields[ACTION] = domain.task.actions
    if job.student:
        fields[STUDENT_ACTION] = domain.task.actions
    return fields


def _qualities(job: RecordingJob, fields: dict[str, Space]) -> Qualities:
    return job.compression.qualities(fields) if job.compression else {}


def likely_size_bytes(domain: AnyActingDomain, job: RecordingJob) -> float:
    fields = recorded_fields(domain, job)
    return job.frames * likely_frame_bytes(fields, _qualities(job, fields))


def planned_manifest(
    domain: AnyActingDomain, job: RecordingJob, expert: ActorSpec, environment: _Environment | None = None
) -> Manifest:
    """Return the manifest with which a recording begins. A server's needs the `environment` that is open for it."""
    fields = recorded_fields(domain, job)
    source = domain.recordings.source(job, environment) | {"driver": expert.digest}
    return Manifest(fields, source, compressed=dict(_qualities(job, fields)))


@contextlib.contextmanager
def _in_background(most_waiting: int) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yield a function that takes jobs. They are done in order, up to the first that fails, before the block ends."""
    waiting: deque[Future[None]] = deque()
    thread = ThreadPoolExecutor(1, "storing")

    def run_after(previous: Future[None] | None, job: Callable[[], None]) -> None:
        if previous:
            previous.result()
        job()

    def submit(job: Callable[[], None]) -> None:
        waiting.append(thread.submit(run_after, waiting[-1] if waiting else None, job))
        while waiting and (waiting[0].done() or len(waiting) > most_waiting):
            waiting[0].result()
            waiting.popleft()

    try:
        yield submit
        for future in waiting:
            future.result()
    finally:
        # No signal cuts this short, or the dataset would be closed while the thread writes to it.
        while not all(future.done() for future in waiting):
            with contextlib.suppress(KeyboardInterrupt):
                wait(waiting)
        thread.shutdown()


def _store(writer: DatasetWriter, number: int, frames: list[Batch]) -> None:
    with writer.part(_part_name(number)):
        writer.begin_episode(_part_name(number))
        writer.append({name: np.array([frame[name] for frame in frames]) for name in writer.manifest.fields})


def _check_folder(folder: Path, job: RecordingJob, fields: dict[str, Space], expert: ActorSpec, resume: bool) -> str:
    """Raise InputError if the recording cannot go on in this folder. Returns a sentence on the disk that it needs."""
    manifest = read_if_there(folder)
    stored_frames = sum(manifest.shard_frames) if manifest else 0
    qualities = _qualities(job, fields)
    if manifest and stored_frames:
        qualities = manifest.compressed
        if manifest.source.get("driver") == expert.digest:
            expert.require_word(folder, resume)
    needed_bytes = max(job.frames - stored_frames, 0) * likely_frame_bytes(fields, qualities)
    return require_disk(folder, needed_bytes, "The recording", _LESS)


def _fill(
    writer: DatasetWriter, planned: RecordingEpisodes[Numbered], play_episodes: _Play, frames: int, slots: int
) -> list[Result]:
    """Store episodes that the dataset lacks until it has so many frames. Returns the results of the whole ones."""
    fresh = (episode for episode in planned.episodes if _part_name(episode.number) not in writer.manifest.parts)
    missing = frames - writer.frames
    results = []
    with console.progress("Recording", frames, writer.frames) as update, _in_background(max(slots, 1)) as later:
        while missing > 0:
            if planned.steps:  # They are begun only as they would be needed if none ended early.
                played = play_episodes(itertools.islice(fresh, math.ceil(missing / planned.steps)), math.inf)
            else:
                played = play_episodes(fresh, missing)
            with contextlib.closing(played):
                for episode in played:
                    if episode.result:
                        results.append(episode.result)
                    kept = episode.frames[:missing]
                    later(functools.partial(_store, writer, episode.number, kept))
                    missing -= len(kept)
                    update(frames - missing)
                    if not missing:
                        break
    return results


def record(
    domain: AnyActingDomain,
    job: RecordingJob,
    expert: ActorSpec,
    folder: Path,
    pool: Pool | None = None,
    *,
    resume: bool = False,
) -> Manifest:
    """Record until `folder` holds the job's frames. What it holds already is kept, if it was recorded in the same way.

    `resume` is the user's word that a driver which cannot be checked has not changed.
    """
    job = replace(job, command_timing=(job.student or expert).command_timing)
    fields = recorded_fields(domain, job)
    disk_needs = _check_folder(folder, job, fields, expert, resume)
    if not job.student:  # The rounds are announced together.
        console.say(disk_needs)
    planned = domain.recordings.episodes(job, sum(space.size_bytes for space in fields.values()))
    pipelines = job.pipelines
    actor = expert
    if domain.delivers_stored_observations:
        pipelines, actor = expert.beside(job.pipelines)
    recorder = _Recorder(domain, job, actor, min(planned.slots, expert.most_slots), folder, pipelines)
    with domain.open(pipelines, None, recorder.slots, folder) as environment:
        domain.recordings.check(expert, environment)
        source = planned_manifest(domain, job, expert, environment).source
        here = functools.partial(recorder.play_in, environment)
        play_episodes = pool.spread(recorder, planned.per_task) if pool else here
        with writing_dataset(folder, fields, source, job.compression) as writer:
            results = _fill(writer, planned, play_episodes, job.frames, recorder.slots)
    if results and not job.student:
        console.say(f"Recorded {expert.name}, whose {domain.recordings.outcome(results)}.")
    return writer.manifest
