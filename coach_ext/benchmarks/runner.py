"""Drives a suite's episodes, here or in workers, into a folder for each town. The same call again resumes."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coach_ext.benchmarks import resuming
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import finished_in, warn_if_foreign
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suite_routes import learnt_routes_remark
from coach_ext.benchmarks.town_run import Benchmark, TownRun
from coach_ext.core import console
from coach_ext.core.files import only_writer, removed_if_unused
from coach_ext.core.predicted_plan import PlanLog
from coach_ext.core.spaces import EPISODE_START
from coach_ext.driving.roads.town import Town
from coach_ext.environments.loop import ActorSpec, play, predictions_of
from coach_ext.parameters.driving import Suite
from coach_ext.workers.local import LocalPool, open_local_pool
from coach_ext.workers.pool import Pool

_EPISODES_PER_RAY_TASK = 12
#: An episode takes roughly this share of its time limit.
_USUAL_SHARE_OF_LIMIT = 0.4


@dataclass(frozen=True)
class _Player:
    """Drives episodes, here or in a worker."""

    #: That of each episode whose scene names none.
    town: Town
    driver: ActorSpec
    backend: BackendChoice
    log_folder: Path
    slots: int

    def ready_for(self, episodes: Sequence[Episode]) -> "_Player":
        return dataclasses.replace(self, driver=self.driver.ready_for(self.town, episodes))

    def open(self) -> DrivingEnvironment:
        slots = min(self.slots, self.driver.most_slots)
        return self.backend.open(self.town, self.driver.pipelines, slots, self.log_folder)

    def play_in(
        self, environment: DrivingEnvironment, episodes: Iterable[Episode]
    ) -> Generator[EpisodeRecord, None, None]:
        actor = self.driver.make(environment, np.random.default_rng(0))
        plans = PlanLog()
        for step in play(environment, actor, episodes):
            plans.add(step.slots, step.observations[EPISODE_START], predictions_of(actor))
            for slot, record in step.finished.items():
                record.plans = plans.of_episode(slot)
            yield from finished_in(step, actor)

    def __call__(self, episodes: Iterable[Episode]) -> Generator[EpisodeRecord, None, None]:
        player = self
        if self.driver.prepare:
            episodes = list(episodes)
            player = self.ready_for(episodes)
        with player.open() as environment:
            yield from player.play_in(environment, episodes)


def _player_in(run: TownRun, benchmark: Benchmark, slots: int) -> _Player:
    return _Player(run.town, benchmark.driver, benchmark.backend, run.folder, slots)


def _begin(runs: Sequence[TownRun], player: _Player, environment: DrivingEnvironment) -> None:
    identity = environment.backend.identity  # Only now is it known which simulator answers.
    for run in runs:
        run.begin(player.driver, identity)
    warn_if_foreign(player.driver.data_origin, identity)


def _keep_all(runs: Sequence[TownRun], records: Iterable[EpisodeRecord]) -> Iterator[TownRun]:
    """Store each record in its town's folder. Yields each town as it is done."""
    by_town = {run.town.name: run for run in runs}
    place = runs[0].town.name if len(runs) == 1 else f"{len(runs)} towns"
    total_s = sum(episode.time_limit_s for run in runs for episode in run.waiting)
    finished_s = 0.0
    with console.progress(f"{runs[0].suite.name} in {place}", total_s) as update:
        for record in records:
            run = by_town[record.town]
            run.keep(record)
            finished_s += record.time_limit_s or 0.0
            update(finished_s)
            if run.is_done:
                yield run


def _drive_here(run: TownRun, benchmark: Benchmark) -> Iterator[TownRun]:
    waiting = run.waiting
    player = _player_in(run, benchmark, len(waiting)).ready_for(waiting)
    with player.open() as environment:
        _begin([run], player, environment)
        yield from _keep_all([run], player.play_in(environment, waiting))


def _drive_on_ray(run: TownRun, benchmark: Benchmark, pool: Pool) -> Iterator[TownRun]:
    player = _player_in(run, benchmark, _EPISODES_PER_RAY_TASK)
    with player.open() as environment:
        _begin([run], player, environment)
    with contextlib.closing(pool.spread(player, _EPISODES_PER_RAY_TASK)(run.waiting)) as records:
        yield from _keep_all([run], records)


def _in_town(episode: Episode, run: TownRun) -> Episode:
    return dataclasses.replace(episode, scene=dataclasses.replace(episode.scene, town=str(run.suite.town)))


def _as_planned(record: EpisodeRecord) -> EpisodeRecord:
    """Undo `_in_town`, so that a stored episode is the same wherever it was driven, and names no path."""
    assert record.setup
    scene = dataclasses.replace(record.setup.scene, town="")
    record.setup = dataclasses.replace(record.setup, scene=scene)
    return record


def _drive_side_by_side(runs: Sequence[TownRun], player: _Player, pool: LocalPool) -> Iterator[TownRun]:
    """No worker waits for a town's last route: it goes on with the next town's."""
    with player.open() as environment:
        _begin(runs, player, environment)
    longest_first = sorted(runs, key=lambda run: -run.waiting[0].time_limit_s)
    episodes = [_in_town(episode, run) for run in longest_first for episode in run.waiting]
    drive = pool.spread(dataclasses.replace(player, slots=pool.slots_for(len(episodes))), items_per_task=1)
    yield from _keep_all(runs, map(_as_planned, drive(episodes)))


def _drive_on_this_machine(runs: Sequence[TownRun], benchmark: Benchmark) -> Iterator[TownRun]:
    waiting = [episode for run in runs for episode in run.waiting]
    if not benchmark.backend.can.has_servers and benchmark.driver.acts_alike_anywhere():
        player = _player_in(runs[0], benchmark, slots=1)
        likely_steps = _USUAL_SHARE_OF_LIMIT * sum(episode.time_limit_s / episode.scene.step_s for episode in waiting)
        with open_local_pool((player, waiting), likely_steps, len(waiting)) as pool:
            if pool:
                yield from _drive_side_by_side(runs, player, pool)
                return
    for run in runs:
        yield from _drive_here(run, benchmark)


def _drive(runs: Sequence[TownRun], benchmark: Benchmark, pool: Pool | None) -> Generator[TownRun, None, None]:
    """Drive what the towns' folders lack. Yields each town as it is done, and last those that were done before."""
    resumed_count = sum(run.resumed_count for run in runs)
    if resumed_count:
        console.say(f"Resuming: {resumed_count} of {sum(len(run.planned) for run in runs)} episodes are already done.")
    finished = [run for run in runs if run.is_done]
    unfinished = [run for run in runs if not run.is_done]
    if pool:
        for run in unfinished:
            yield from _drive_on_ray(run, benchmark, pool)
    elif unfinished:
        yield from _drive_on_this_machine(unfinished, benchmark)
    yield from finished


def _results(runs: Sequence[TownRun]) -> list[BenchmarkResult]:
    return list(filter(None, (run.result() for run in runs)))


def _write_shared_files(folder: Path, runs: Sequence[TownRun]) -> None:
    """Write the official files of several towns together."""
    presentation = runs[0].planned[0].protocol.presentation
    presentation.write_official_files(folder, _results(runs), sum(len(run.planned) for run in runs))


def run_suites(
    folder: Path,
    suites: Sequence[Suite],
    driver: ActorSpec,
    backend: BackendChoice,
    seed: int,
    pool: Pool | None = None,
    *,
    resume: bool = False,
) -> list[BenchmarkResult]:
    """Run a suite's towns. If there are several, each has a folder of its own.

    `resume` is the user's word that a driver which cannot be checked has not changed since the folder was begun.
    """
    has_subfolders = len(suites) > 1
    towns = [suite_town(suite).name for suite in suites] if has_subfolders else []
    by_folder = dict(zip([folder / town for town in towns] or [folder], suites, strict=True))
    benchmark = Benchmark(driver, backend, seed, towns, learnt_routes_remark(driver.places.routes, suites))
    runs = [TownRun(path, suite, benchmark) for path, suite in by_folder.items()]
    with contextlib.ExitStack() as stack:
        if has_subfolders:
            stack.enter_context(removed_if_unused(folder))
            stack.enter_context(only_writer(folder))
            resuming.refuse_other_results(folder, towns)
        resuming.check_folders(by_folder, driver, backend, seed, resume)
        for run in runs:
            stack.enter_context(run.held())
        try:
            for run in stack.enter_context(contextlib.closing(_drive(runs, benchmark, pool))):
                run.write_results()
                if has_subfolders:
                    _write_shared_files(folder, runs)
        finally:
            if has_subfolders and any(run.has_news for run in runs):
                _write_shared_files(folder, runs)
    return _results(runs)
