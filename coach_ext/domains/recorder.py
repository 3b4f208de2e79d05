"""The one recorder: of default datasets, of DAgger's rounds, and of `coach collect`."""

import contextlib
import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, EXECUTED_ACTION, STUDENT_ACTION
from coach_ext.core.machine import require_disk
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.data.compression import Qualities, likely_frame_bytes
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.writer import DatasetWriter, writing_dataset
from coach_ext.domains.acting import AnyActingDomain, Perturbation, RecordingJob
from coach_ext.environments.loop import Actor, ActorSpec, play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.workers.pool import Pool

_LESS = "Record fewer frames, shrink each camera's picture with a filter"
_Episodes = Generator[tuple[int, list[Batch], Any], None, None]


def _part(number: int) -> str:
    return f"episode {number}"


@dataclass
class _Labeller:
    """Keeps each actor's own action as a label, and sends the environment what the domain makes of them."""

    actors: dict[str, Actor]
    perturb: Perturbation
    describe: Callable[[np.ndarray], Batch]
    labels: Batch = field(default_factory=dict)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        self.labels = {name: actor.act(observations, slots) for name, actor in self.actors.items()}
        executed = self.perturb(self.labels, slots)
        self.labels |= self.describe(slots) | {EXECUTED_ACTION: executed}
        return executed


@dataclass(frozen=True)
class _Recorder:
    domain: AnyActingDomain
    job: RecordingJob
    expert: ActorSpec
    slots: int
    log_folder: Path
    #: The job's, and any that only the expert sees.
    pipelines: dict[str, Pipeline]

    def play_in(self, environment: Any, episodes: Iterable[Any], most_frames: float) -> _Episodes:
        """Each episode's number, frames and result. Those under way at `most_frames` are cut, and have no result."""
        job, first = self.job, next(episodes := iter(episodes))
        random = np.random.default_rng([job.seed, first.number])
        actors = {
            name: actor.make(environment, random)
            for name, actor in ((ACTION, self.expert), (STUDENT_ACTION, job.student))
            if actor
        }
        labeller = _Labeller(
            actors,
            self.domain.recordings.perturbation(job, environment, random),
            self.domain.recordings.labeller(environment),
        )
        readers = {
            name: np.asarray if self.domain.delivers_stored_observations else item.stored_reader()
            for name, item in job.pipelines.items()
        }
        frames, played = dict[int, list[Batch]](), 0
        for step in play(environment, labeller, itertools.chain([first], episodes)):
            columns = {name: read(step.observations[name]) for name, read in readers.items()}
            columns |= labeller.labels | environment.outcomes(step.slots)
            for row, slot in enumerate(step.slots.tolist()):
                if step.observations[EPISODE_START][row]:  # Also where a lost server's episode begins again.
                    frames[slot] = []
                frames[slot].append({name: values[row].copy() for name, values in columns.items()})
            is_full = (played := played + len(step.slots)) >= most_frames
            for slot in list(frames) if is_full else step.finished:
                yield environment.episode(slot).number, frames.pop(slot), step.finished.get(slot)
            if is_full:
                return

    def __call__(self, episodes: list[Any], most_frames: float) -> _Episodes:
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
    domain: AnyActingDomain, job: RecordingJob, expert: ActorSpec, environment: Any = None
) -> Manifest:
    """Return the manifest with which a recording begins. A server's needs the `environment` that is open for it."""
    fields = recorded_fields(domain, job)
    source = domain.recordings.source(job, environment) | {"driver": expert.digest}
    return Manifest(fields, source, compressed=dict(_qualities(job, fields)))


@contextlib.contextmanager
def _in_background(most_waiting: int) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yields a function that takes jobs. They are done in order, up to the first that fails, before the block ends."""
    waiting = deque[Future[None]]()

    def after(before: Future[None] | None, job: Callable[[], None]) -> None:
        if before:
            before.result()
        job()

    def later(job: Callable[[], None]) -> None:
        waiting.append(thread.submit(after, waiting[-1] if waiting else None, job))
        while waiting and (waiting[0].done() or len(waiting) > most_waiting):
            waiting[0].result()
            waiting.popleft()

    thread = ThreadPoolExecutor(1, "storing")
    try:
        yield later
        for future in waiting:
            future.result()
    finally:
        # No signal cuts this short, or the dataset would be closed while the thread writes to it.
        while not all(future.done() for future in waiting):
            with contextlib.suppress(KeyboardInterrupt):
                wait(waiting)
        thread.shutdown()


def _store(writer: DatasetWriter, number: int, frames: list[Batch]) -> None:
    with writer.part(_part(number)):
        writer.begin_episode(_part(number))
        writer.append({name: np.array([frame[name] for frame in frames]) for name in writer.manifest.fields})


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
    fields = recorded_fields(domain, job)
    found = read_if_there(folder)
    stored = sum(found.shard_frames) if found else 0
    if found and stored and found.source.get("driver") == expert.digest:
        expert.require_word(folder, resume)
    frame_bytes = sum(space.size_bytes for space in fields.values())
    qualities = found.compressed if found and stored else _qualities(job, fields)
    needs = require_disk(
        folder, max(job.frames - stored, 0) * likely_frame_bytes(fields, qualities), "The recording", _LESS
    )
    if not job.student:  # The rounds are announced together.
        console.say(needs)
    planned = domain.recordings.episodes(job, frame_bytes)
    episodes, slots, per_task, steps = planned.episodes, planned.slots, planned.per_task, planned.steps
    pipelines, actor = expert.beside(job.pipelines) if domain.delivers_stored_observations else (job.pipelines, expert)
    recorder, results = _Recorder(domain, job, actor, min(slots, expert.most_slots), folder, pipelines), []
    with domain.open(pipelines, None, recorder.slots, folder) as environment:
        domain.recordings.check(expert, environment)
        source = planned_manifest(domain, job, expert, environment).source
        work = pool.spread(recorder, per_task) if pool else functools.partial(recorder.play_in, environment)
        with (
            writing_dataset(folder, fields, source, job.compression) as writer,
            console.progress("Recording", job.frames, writer.frames) as update,
            _in_background(most_waiting=max(recorder.slots, 1)) as later,
        ):
            fresh = (episode for episode in episodes if _part(episode.number) not in writer.manifest.parts)
            missing = job.frames - writer.frames
            while missing > 0:
                # Episodes of a known length are begun only as they would be needed if none ended early.
                batch = (itertools.islice(fresh, math.ceil(missing / steps)), math.inf) if steps else (fresh, missing)
                with contextlib.closing(work(*batch)) as played:
                    for number, frames, result in played:
                        results += [result] if result else []
                        later(functools.partial(_store, writer, number, kept := frames[:missing]))
                        missing -= len(kept)
                        update(job.frames - missing)
                        if not missing:
                            break
    if results and not job.student:
        console.say(f"Recorded {expert.name}, whose {domain.recordings.outcome(results)}.")
    return writer.manifest
