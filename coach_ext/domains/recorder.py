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
from coach_ext.core.errors import InputError
from coach_ext.core.machine import require_disk
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.data.compression import Qualities, likely_frame_bytes
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.writer import DatasetWriter, writing_dataset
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
class _Recorder:
    """Plays episodes and keeps their frames, here or in a worker."""

    domain: AnyActingDomain
    job: RecordingJob
    expert: ActorSpec
    slots: int
    log_folder: Path
    #: The job's, and any that only the expert sees.
    pipelines: dict[str, Pipeline]

    def _labeller(self, environment: _Environment, random: np.random.Generator) -> _LabellingActor:
        recordings = self.domain.recordings
        teach = recordings.labeller(environment, self.expert.make(environment, random))
        student = self.job.student.make(environment, random) if self.job.student else None
        return _LabellingActor(teach, student, recordings.perturbation(self.job, environment, random))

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
    assert job.frames
    return job.frames * likely_frame_bytes(fields, _qualities(job, fields))


def planned_manifest(
    domain: AnyActingDomain, job: RecordingJob, expert: ActorSpec, environment: _Environment | None = None
) -> Manifest:
    """Return the manifest with which a recording begins. A server's needs the `environment` that is open for it."""
    job = _with_facts_of_drivers(job, expert)
    fields = recorded_fields(domain, job)
    source = domain.recordings.source(job, environment) | {"driver": expert.digest}
    if job.student and not job.is_round:
        source["pupil_sha256"] = job.student.digest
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


def _check_folder(
    folder: Path, job: RecordingJob, frames: int, fields: dict[str, Space], expert: ActorSpec, resume: bool
) -> str:
    """Raise InputError if the recording cannot go on in this folder. Returns a sentence on the disk that it needs."""
    manifest = read_if_there(folder)
    stored_frames = sum(manifest.shard_frames) if manifest else 0
    qualities = _qualities(job, fields)
    if manifest and stored_frames:
        qualities = manifest.compressed
        if manifest.source.get("driver") == expert.digest:
            for driver in filter(None, (expert, job.student)):
                driver.require_word(folder, resume)
    needed_bytes = max(frames - stored_frames, 0) * likely_frame_bytes(fields, qualities)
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


def _store_all(
    writer: DatasetWriter, planned: RecordingEpisodes[Numbered], play_episodes: _Play, slots: int
) -> list[Result]:
    """Store those of some episodes that run out which the dataset lacks. Returns their results."""
    assert planned.count
    fresh = [episode for episode in planned.episodes if _part_name(episode.number) not in writer.manifest.parts]
    stored = planned.count - len(fresh)
    results: list[Result] = []
    if not fresh:
        return results
    with (
        console.progress("Recording", planned.count, stored) as update,
        _in_background(max(slots, 1)) as later,
        contextlib.closing(play_episodes(fresh, math.inf)) as played,
    ):
        for episode in played:
            assert episode.result
            results.append(episode.result)
            later(functools.partial(_store, writer, episode.number, episode.frames))
            update(stored + len(results))
    return results


def _with_facts_of_drivers(job: RecordingJob, expert: ActorSpec) -> RecordingJob:
    """Raises InputError unless the expert and any student can act at one rate."""
    drivers = [driver for driver in (job.student, expert) if driver]
    fast = [driver for driver in drivers if driver.step_s]
    if fast and not all(driver.step_s or driver.reads_world for driver in drivers):
        raise InputError(f"{fast[0].name} acts at 20 Hz, and the other driver at 10. Pair it with a scripted expert.")
    return replace(
        job,
        command_timing=next(filter(None, (driver.command_timing for driver in drivers)), None),
        step_s=fast[0].step_s if fast else None,
        learnt_routes=expert.places.routes,
    )


def _recorder(
    domain: AnyActingDomain, job: RecordingJob, expert: ActorSpec, planned: RecordingEpisodes[Numbered], folder: Path
) -> _Recorder:
    """Return a recorder whose environment also delivers what only the expert or the student sees."""
    pipelines = job.pipelines
    slots = min(planned.slots, *(driver.most_slots for driver in (expert, job.student) if driver))
    if domain.delivers_stored_observations:
        pipelines, expert = domain.ready(expert).beside(pipelines)
        if job.student:
            pipelines, student = domain.ready(job.student).beside(pipelines)
            job = replace(job, student=student)
    return _Recorder(domain, job, expert, slots, folder, pipelines)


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
    job = _with_facts_of_drivers(job, expert)
    if pool and job.step_s:
        raise InputError("An agent of the Leaderboard is recorded in one process. Leave -n out.")
    fields = recorded_fields(domain, job)
    planned = domain.recordings.episodes(job, sum(space.size_bytes for space in fields.values()))
    disk_needs = _check_folder(folder, job, job.frames or planned.likely_frames, fields, expert, resume)
    if not job.is_round:  # The rounds are announced together.
        console.say(disk_needs)
    recorder = _recorder(domain, job, expert, planned, folder)
    with domain.open(recorder.pipelines, None, recorder.slots, folder) as environment:
        domain.recordings.check(expert, environment)
        source = planned_manifest(domain, job, expert, environment).source
        here = functools.partial(recorder.play_in, environment)
        play_episodes = pool.spread(recorder, planned.per_task) if pool else here
        with writing_dataset(folder, fields, source, job.compression) as writer:
            if job.frames:
                results = _fill(writer, planned, play_episodes, job.frames, recorder.slots)
            else:
                results = _store_all(writer, planned, play_episodes, recorder.slots)
    if results and not job.is_round:
        console.say(f"Recorded {(job.student or expert).name}, whose {domain.recordings.outcome(job, results)}.")
    return writer.manifest
