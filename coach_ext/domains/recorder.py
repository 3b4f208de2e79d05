"""The one recorder: of default datasets, of DAgger's rounds, and of `coach collect`."""

import contextlib
import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, STUDENT_ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.machine import require_disk
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.compression import Qualities, likely_frame_bytes
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.writer import DatasetWriter, writing_dataset
from coach_ext.domains.acting import (
    HAS_BORROWED_PATH,
    AnyActingDomain,
    Numbered,
    RecordingEpisodes,
    RecordingJob,
    Result,
)
from coach_ext.domains.labelling import Play, Recorder, in_their_order, playing
from coach_ext.environments.loop import ActorSpec, BatchEnvironment
from coach_ext.workers.pool import Pool

_LESS = "Record fewer frames, shrink each camera's picture with a filter"
_Environment = BatchEnvironment[Any, Any]


def _part_name(number: int) -> str:
    return f"episode {number}"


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


def _store(writer: DatasetWriter, number: int, frames: Batch) -> None:
    with writer.part(_part_name(number)):
        writer.begin_episode(_part_name(number))
        writer.append({name: frames[name] for name in writer.manifest.fields})
        if HAS_BORROWED_PATH in frames and frames[HAS_BORROWED_PATH].any():
            writer.manifest.has_borrowed_path = True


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
    writer: DatasetWriter, planned: RecordingEpisodes[Numbered], play_episodes: Play, frames: int
) -> list[Result]:
    """Store episodes that the dataset lacks until it has so many frames. Returns the results of the whole ones."""
    fresh = (episode for episode in planned.episodes if _part_name(episode.number) not in writer.manifest.parts)
    missing = frames - writer.frames
    results = []
    with (
        console.progress("Recording", frames, writer.frames) as update,
        _in_background(max(planned.slots, 1)) as later,
    ):
        while missing > 0:
            if planned.steps:  # They are begun only as they would be needed if none ended early.
                played = in_their_order(play_episodes, itertools.islice(fresh, math.ceil(missing / planned.steps)))
            else:
                played = play_episodes(fresh, missing)
            with contextlib.closing(played):
                for episode in played:
                    if episode.result:
                        results.append(episode.result)
                    kept = {name: values[:missing] for name, values in episode.frames.items()}
                    later(functools.partial(_store, writer, episode.number, kept))
                    missing -= len(kept[ACTION])
                    update(frames - missing)
                    if not missing:
                        break
    return results


def _store_all(writer: DatasetWriter, planned: RecordingEpisodes[Numbered], play_episodes: Play) -> list[Result]:
    """Store those of some episodes that run out which the dataset lacks. Returns their results."""
    assert planned.count
    fresh = [episode for episode in planned.episodes if _part_name(episode.number) not in writer.manifest.parts]
    stored = planned.count - len(fresh)
    results: list[Result] = []
    if not fresh:
        return results
    with (
        console.progress("Recording", planned.count, stored) as update,
        _in_background(max(planned.slots, 1)) as later,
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
) -> Recorder:
    """Return a recorder whose environment also delivers what only the expert or the student sees."""
    pipelines = job.pipelines
    slots = min(planned.slots, *(driver.most_slots for driver in (expert, job.student) if driver))
    if domain.delivers_stored_observations:
        pipelines, expert = domain.ready(expert).beside(pipelines)
        if job.student:
            pipelines, student = domain.ready(job.student).beside(pipelines)
            job = replace(job, student=student)
    return Recorder(domain, job, expert, slots, folder, pipelines)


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
    frames = job.frames or planned.likely_frames
    disk_needs = _check_folder(folder, job, frames, fields, expert, resume)
    if not job.is_round:  # The rounds are announced together.
        console.say(disk_needs)
    recorder = _recorder(domain, job, expert, planned, folder)
    with domain.open(recorder.pipelines, None, recorder.slots, folder) as environment:
        domain.recordings.check(expert, environment)
        source = planned_manifest(domain, job, expert, environment).source
        with writing_dataset(folder, fields, source, job.compression) as writer:
            recorder = replace(recorder, qualities=writer.manifest.compressed)
            with playing(recorder, planned, environment, pool, max(frames - writer.frames, 0)) as play_episodes:
                if job.frames:
                    results = _fill(writer, planned, play_episodes, job.frames)
                else:
                    results = _store_all(writer, planned, play_episodes)
    if results and not job.is_round:
        console.say(f"Recorded {(job.student or expert).name}, whose {domain.recordings.outcome(job, results)}.")
    return writer.manifest
