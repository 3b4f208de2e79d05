"""Runs a suite into a folder, and resumes it there."""

import contextlib
import dataclasses
import functools
import itertools
import platform
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks import resuming
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import finished_in, warn_if_foreign
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.leaderboard.entry import official_sensors
from coach_ext.benchmarks.own_scenarios import files_of
from coach_ext.benchmarks.protocol import Protocol
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suite_routes import learnt_routes_remark
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core import console
from coach_ext.core.cars import other_car_note
from coach_ext.core.declared import is_users
from coach_ext.core.files import only_writer, output_folder, removed_if_unused
from coach_ext.core.predicted_plan import PlanLog
from coach_ext.core.score_labels import score_label
from coach_ext.core.spaces import EPISODE_START
from coach_ext.core.version import VERSION
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.rig import is_known_by_space
from coach_ext.driving.world import Identity
from coach_ext.environments.loop import ActorSpec, play, predictions_of
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import Suite
from coach_ext.workers.pool import Pool, Work

_EPISODES_PER_TASK = 12


def _library_part(pipeline: Pipeline) -> Pipeline:
    """Return a pipeline up to its first filter of the user's own, so that `coach watch` need not run their code."""
    ours = itertools.takewhile(lambda named: not is_users(named[1]), pipeline.filters.items())
    return Pipeline(pipeline.raw, dict(ours))


def _new_index(
    town: Town, driver: ActorSpec, identity: Identity, settings: dict[str, object], remark: str | None
) -> dict[str, Any]:
    """`remark` stands beside its scores."""
    versions = {"coach-ext": VERSION, identity.simulator: identity.version, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("numpy", "numba", "onnxruntime")}
    # The other sensors' spaces do not say all about them.
    stored = {name: pipeline for name, pipeline in driver.pipelines.items() if is_known_by_space(pipeline)}
    return {
        "policy": driver.name,
        "town": town.name,
        **{name: settings[name] for name in ("policy_sha256", "backend", "seed")},
        "backend_label": score_label(identity.label, is_privileged=driver.is_privileged, remark=remark),
        "trained_in": dataclasses.asdict(driver.places),
        "versions": versions,
        "settings": settings | {"simulator": [identity.simulator, identity.version]},
        "inputs": {name: _library_part(pipeline).to_json() for name, pipeline in stored.items()},
        "complete": False,
    }


def _judge_sensors(index: dict[str, Any], protocol: Protocol, driver: ActorSpec) -> None:
    index["sensors"] = official_sensors(driver.pipelines)
    index["objection"] = protocol.objection(driver.pipelines)
    if index["objection"]:
        index["notes"].append(f"The official evaluator would reject this driver, since {index['objection']}.")


def _index_line(record: EpisodeRecord) -> dict[str, object]:
    listing = record.listing
    line = {
        "task": listing.task,
        "weather": record.weather,
        "outcome": record.outcome,
        "route": listing.route,
        "reward": record.reward,
    }
    if record.anti_stall_steps is not None:
        line["anti_stall_steps"] = record.anti_stall_steps
    return dict(line)


def _write_results(folder: Path, protocol: Protocol, result: BenchmarkResult) -> None:
    result.index["complete"] = result.is_whole
    result.index["episodes"] = [_index_line(record) for record in result.episodes]
    protocol.presentation.write_official_files(folder, [result], result.total_episodes)
    files.INDEX_FORMAT.write(folder / files.INDEX_NAME, result.index)


@dataclass(frozen=True)
class _Player:
    """Drives episodes, here or in a worker."""

    town: Town
    driver: ActorSpec
    backend: BackendChoice
    folder: Path

    def ready_for(self, episodes: Sequence[Episode]) -> "_Player":
        return dataclasses.replace(self, driver=self.driver.ready_for(self.town, episodes))

    def open(self, episode_count: int) -> DrivingEnvironment:
        slots = min(episode_count, self.driver.most_slots)
        return self.backend.open(self.town, self.driver.pipelines, slots, self.folder)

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

    def __call__(self, episodes: list[Episode]) -> Generator[EpisodeRecord, None, None]:
        player = self.ready_for(episodes)
        with player.open(len(episodes)) as environment:
            yield from player.play_in(environment, episodes)


def _drive_and_save(
    folder: Path, drive: Work[EpisodeRecord], episodes: Sequence[Episode], label: str
) -> Iterator[EpisodeRecord]:
    """Yield each episode's record once it is on disk."""
    finished_s = 0.0
    with console.progress(label, sum(episode.time_limit_s for episode in episodes)) as update:
        for record in drive(list(episodes)):
            files.save_episode(folder, record)
            yield record
            finished_s += record.time_limit_s or 0.0
            update(finished_s)


def _finished_records(folder: Path, count: int) -> list[EpisodeRecord]:
    index = resuming.stored_index(folder)
    if not index:
        return []
    return [files.load_episode(folder, number, index) for number in files.episode_numbers(folder) if number < count]


def run_benchmark(
    folder: Path,
    suite: Suite,
    driver: ActorSpec,
    backend: BackendChoice,
    seed: int,
    pool: Pool | None = None,
    towns: Sequence[str] = (),
    remark: str | None = None,
) -> BenchmarkResult:
    """Drive what one town's folder lacks. `towns` are all those of the command, if it has several.

    `remark` is to stand beside its scores.
    """
    town = suite_town(suite)
    planned = [episode.suited_to(driver) for episode in suite_plan(suite).episodes(seed)]
    settings = resuming.benchmark_settings(suite, driver, backend, seed)
    player = _Player(town, driver, backend, folder)
    with removed_if_unused(folder), output_folder(folder, files.INDEX_NAME), contextlib.ExitStack() as stack:
        resuming.refuse_to_mix(folder, settings)
        records = _finished_records(folder, len(planned))
        finished = {record.number for record in records}
        waiting = [episode for episode in planned if episode.number not in finished]
        waiting.sort(key=lambda episode: -episode.time_limit_s)  # With the longest first, few slots idle at the end.
        if records:
            console.say(f"Resuming: {len(records)} of {len(planned)} episodes are already done.")
        if waiting:
            if not pool:
                player = player.ready_for(waiting)
            environment = stack.enter_context(player.open(len(waiting)))
            identity = environment.backend.identity
            resuming.refuse_to_mix(folder, settings, identity)  # Only now is it known which simulator answers.
            warn_if_foreign(driver.data_origin, identity)
            index = _new_index(town, player.driver, identity, settings, remark)
            other_car = other_car_note(driver.name, driver.car, planned[0].scene.rules.car)
            index["notes"] = [*filter(None, [other_car]), *suite_plan(suite).notes()]
            index["scenario_types"] = files_of(found for episode in planned for found in episode.own_types)
            _judge_sensors(index, planned[0].protocol, player.driver)
        else:
            index = files.INDEX_FORMAT.read(folder / files.INDEX_NAME)
        index |= {"total_episodes": len(planned), "resumed_episodes": len(records), "towns": list(towns)}
        files.INDEX_FORMAT.write(folder / files.INDEX_NAME, index)
        try:
            if waiting:
                # The environment that is open already spares a real server its second start.
                here = functools.partial(player.play_in, environment)
                drive = pool.spread(player, _EPISODES_PER_TASK) if pool else here
                for record in _drive_and_save(folder, drive, waiting, f"{suite.name} in {town.name}"):
                    records.append(record)  # One at a time, so that an interruption keeps what is finished.
        finally:
            result = files.result_of(index, sorted(records, key=lambda record: record.number))
            _write_results(folder, planned[0].protocol, result)
    return result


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
    remark = learnt_routes_remark(driver.places.routes, suites)
    if len(suites) == 1:
        resuming.check_folders({folder: suites[0]}, driver, backend, seed, resume)
        return [run_benchmark(folder, suites[0], driver, backend, seed, pool, remark=remark)]
    towns = [suite_town(suite).name for suite in suites]
    by_folder = {folder / town: suite for town, suite in zip(towns, suites, strict=True)}
    planned = [episode for suite in suites for episode in suite_plan(suite).episodes(seed)]
    write_official_files = planned[0].protocol.presentation.write_official_files
    results: list[BenchmarkResult] = []
    with removed_if_unused(folder), only_writer(folder):
        resuming.refuse_other_results(folder, towns)
        resuming.check_folders(by_folder, driver, backend, seed, resume)
        # The routes of later towns stay in the shared results file while an earlier town is driven.
        later = {path: files.read_benchmark(path) for path in by_folder if resuming.stored_index(path)}
        for path, suite in by_folder.items():
            results.append(run_benchmark(path, suite, driver, backend, seed, pool, towns, remark))
            later.pop(path, None)
            write_official_files(folder, [*results, *later.values()], len(planned))
    return results
