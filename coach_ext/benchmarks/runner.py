"""Runs a suite into a folder, and resumes it there."""

import contextlib
import dataclasses
import functools
import itertools
import json
import platform
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.official_files import write_official_files
from coach_ext.benchmarks.drivers.finding import finished_in, warn_if_foreign
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import CRITERIA_VERSION
from coach_ext.benchmarks.folder import INDEX_FORMAT, INDEX_NAME, BenchmarkResult, ScoredEpisode, score
from coach_ext.benchmarks.leaderboard.results_file import RESULTS_NAME, write_results
from coach_ext.benchmarks.suites import SuiteEpisode, at_rate, suite_episodes, suite_settings, suite_town
from coach_ext.core import console
from coach_ext.core.declared import is_users
from coach_ext.core.errors import InputError, MismatchError
from coach_ext.core.files import only_writer, output_folder
from coach_ext.core.provenance import Provenance
from coach_ext.core.version import VERSION
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Identity
from coach_ext.environments.loop import ActorSpec, play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import Suite
from coach_ext.workers.pool import Pool, Work

_EPISODES_PER_TASK = 12


def _settings(suite: Suite, town: Town, driver: ActorSpec, backend: BackendChoice, seed: int) -> dict[str, Any]:
    """All that can change an outcome."""
    settings = {
        "policy_sha256": driver.digest,
        "backend": backend.name,
        "quality": backend.quality,
        "seed": seed,
        **suite_settings(suite),
        "map_sha256": town.digest,
        "criteria": CRITERIA_VERSION,
    }
    return dict(json.loads(json.dumps(settings)))


def _stored_index(folder: Path) -> dict[str, Any] | None:
    """Return the content of benchmark.json, or None if the folder holds no episode that could be mixed with others."""
    if not (folder / INDEX_NAME).exists() or not files.episode_numbers(folder):
        return None
    return INDEX_FORMAT.read(folder / INDEX_NAME)


def _refuse_to_mix(folder: Path, settings: dict[str, Any], identity: Identity | None = None) -> None:
    """Without an `identity`, everything is compared but the simulator's version."""
    index = _stored_index(folder)
    if not index:
        return
    stored = files.provenance_of(index)
    simulator = [identity.simulator, identity.version] if identity else stored.facts.get("simulator")
    wanted = Provenance(settings) | {"simulator": simulator, "release": VERSION}
    if [difference.path for difference in wanted.differences(stored)] == ["policy_sha256"]:
        raise MismatchError(
            f"{folder} holds episodes of another policy, or of this driver before its code, weights or state changed. "
            "They are kept, and cannot be mixed with new ones. Choose another folder with -o."
        )
    release = stored.facts["release"]
    command = "its own command" if release == VERSION else f"its command with coach-ext {release}"
    remedy = f"Its episodes are kept. Repeat {command} to resume it, or choose another folder with -o."
    wanted.require(stored, f"{folder} holds a benchmark", remedy)


def _write_results(folder: Path, index: dict[str, Any], episodes: list[ScoredEpisode]) -> None:
    index["complete"] = len(episodes) == index["total_episodes"]
    index["episodes"] = [
        {"task": episode.task, "weather": episode.weather, "outcome": episode.outcome}
        | {name: episode.details[name] for name in ("route", "reward", "anti_stall_steps") if name in episode.details}
        for episode in episodes
    ]
    if "rules" in index["settings"]:
        write_results(folder, [files.result_of(index, episodes)], index["total_episodes"])
    elif episodes:
        write_official_files(folder, episodes)
    INDEX_FORMAT.write(folder / INDEX_NAME, index)


def _library_part(pipeline: Pipeline) -> Pipeline:
    """Up to the first filter of the user's own, so that `coach watch` can show it without running their code."""
    return Pipeline(
        pipeline.raw, dict(itertools.takewhile(lambda item: not is_users(item[1]), pipeline.filters.items()))
    )


def _new_index(town: Town, driver: ActorSpec, identity: Identity, settings: dict[str, Any]) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("numpy", "numba", "onnxruntime")}
    return {
        "policy": driver.name,
        "town": town.name,
        **{name: settings[name] for name in ("policy_sha256", "backend", "seed")},
        "backend_label": identity.label,
        "trained_in": dataclasses.asdict(driver.places),
        "versions": {"coach-ext": VERSION, identity.simulator: identity.version, "python": platform.python_version()}
        | libraries,
        "settings": settings | {"simulator": [identity.simulator, identity.version]},
        "inputs": {name: _library_part(item).to_json() for name, item in driver.pipelines.items() if item.raw.view},
        "complete": False,
    }


@dataclass(frozen=True)
class _Player:
    town: Town
    driver: ActorSpec
    backend: BackendChoice
    folder: Path

    def play_in(
        self, environment: DrivingEnvironment, waiting: Iterable[SuiteEpisode]
    ) -> Generator[tuple[int, ScoredEpisode], None, None]:
        """Each episode with its number."""
        by_number, actor = (
            {entry.episode.number: entry for entry in waiting},
            self.driver.make(environment, np.random.default_rng(0)),
        )
        for step in play(environment, actor, [entry.episode for entry in by_number.values()]):
            for result in finished_in(step, actor):
                yield result.episode.number, score(by_number[result.episode.number], result)

    def __call__(self, waiting: list[SuiteEpisode]) -> Generator[tuple[int, ScoredEpisode], None, None]:
        with self.backend.open(
            self.town, self.driver.pipelines, min(len(waiting), self.driver.most_slots), self.folder
        ) as environment:
            yield from self.play_in(environment, waiting)


def _play(
    folder: Path, drive: Work[tuple[int, ScoredEpisode]], waiting: dict[int, SuiteEpisode], label: str
) -> Iterator[tuple[int, ScoredEpisode]]:
    """Each episode with its number, once it is on disk."""
    # The longest go first, so that few slots stand idle at the end.
    ordered, finished_s = sorted(waiting.values(), key=lambda entry: -entry.episode.time_limit_s), 0.0
    with console.progress(label, sum(entry.episode.time_limit_s for entry in ordered)) as update:
        for number, scored in drive(ordered):
            files.save_episode(files.episode_path(folder, number), scored)
            yield number, scored
            update(finished_s := finished_s + waiting[number].episode.time_limit_s)


def run_benchmark(
    folder: Path,
    suite: Suite,
    driver: ActorSpec,
    backend: BackendChoice,
    seed: int,
    pool: Pool | None = None,
    towns: Sequence[str] = (),
) -> BenchmarkResult:
    """Drive what one town's folder lacks. `towns` are all those of the command, if it has several."""
    town, planned = suite_town(suite), at_rate(suite_episodes(suite, seed), driver.step_s)
    settings = _settings(suite, town, driver, backend, seed)
    with output_folder(folder, INDEX_NAME), contextlib.ExitStack() as stack:
        _refuse_to_mix(folder, settings)
        paths = [files.episode_path(folder, number) for number in range(len(planned))]
        done = {number: files.load_episode(path) for number, path in enumerate(paths) if path.exists()}
        waiting = {number: entry for number, entry in enumerate(planned) if number not in done}
        if done:
            console.say(f"Resuming: {len(done)} of {len(planned)} episodes are already done.")
        if waiting:
            environment = stack.enter_context(
                backend.open(town, driver.pipelines, min(len(waiting), driver.most_slots), folder)
            )
            index = _new_index(town, driver, environment.backend.identity, settings)
            _refuse_to_mix(
                folder, settings, environment.backend.identity
            )  # Only now is it known which simulator answers.
            warn_if_foreign(driver.data_origin, environment.backend.identity)
        else:
            index = INDEX_FORMAT.read(folder / INDEX_NAME)
        index |= {"total_episodes": len(planned), "resumed_episodes": len(done), "towns": list(towns)}
        INDEX_FORMAT.write(folder / INDEX_NAME, index)
        try:
            if waiting:
                player = _Player(town, driver, backend, folder)
                # The environment that is open already spares a real server its second start.
                drive = (
                    pool.spread(player, _EPISODES_PER_TASK) if pool else functools.partial(player.play_in, environment)
                )
                done.update(_play(folder, drive, waiting, f"{suite.name} in {town.name}"))
        finally:
            episodes = [done[number] for number in sorted(done)]
            _write_results(folder, index, episodes)
    return files.result_of(index, episodes)


def _refuse_other_results(folder: Path, towns: Sequence[str]) -> None:
    """The folder above the towns' gets a results file too, so it may hold no other benchmark."""
    if (folder / INDEX_NAME).exists():
        raise InputError(f"{folder} holds the benchmark of a single town. Choose another folder with -o.")
    stored = files.benchmarks_in(folder)
    if (folder / RESULTS_NAME).exists() and not stored:
        raise InputError(f"{folder} has a {RESULTS_NAME} that would be replaced. Choose another folder with -o.")
    for other in stored:
        if other.name not in towns:
            raise MismatchError(
                f"{folder} holds the benchmark {other.name}, which is no part of this one. "
                "Choose another folder with -o."
            )


def _check_folders(
    suites: dict[Path, Suite], driver: ActorSpec, backend: BackendChoice, seed: int, resume: bool
) -> None:
    """Refuse before any town is written to, so that a refused command changes nothing."""
    begun = {folder: suite for folder, suite in suites.items() if _stored_index(folder)}
    settings = {folder: _settings(suite, suite_town(suite), driver, backend, seed) for folder, suite in begun.items()}
    for folder in begun:
        _refuse_to_mix(folder, settings[folder])
    if not begun:
        return
    first_folder, first_suite = next(iter(begun.items()))
    driver.require_word(first_folder, resume)
    # A single town's server is asked when it is opened for driving, which spares it a second start.
    if backend.name == "builtin" or (len(suites) > 1 and not _are_complete(suites)):
        identity = backend.identify(suite_town(first_suite), first_folder)
        for folder in begun:
            _refuse_to_mix(folder, settings[folder], identity)


def _are_complete(folders: Iterable[Path]) -> bool:
    indices = [_stored_index(folder) for folder in folders]
    return all(index and index.get("complete") for index in indices)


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
    if len(suites) == 1:
        _check_folders({folder: suites[0]}, driver, backend, seed, resume)
        return [run_benchmark(folder, suites[0], driver, backend, seed, pool)]
    towns = [suite_town(suite).name for suite in suites]
    by_folder = {folder / town: suite for town, suite in zip(towns, suites, strict=True)}
    total = sum(len(suite_episodes(suite, seed)) for suite in suites)
    results: list[BenchmarkResult] = []
    with only_writer(folder):
        _refuse_other_results(folder, towns)
        _check_folders(by_folder, driver, backend, seed, resume)
        # Those of later towns stay in the results file while an earlier town is driven.
        stored = {path: files.read_benchmark(path) for path in by_folder if _stored_index(path)}
        for path, suite in by_folder.items():
            results.append(run_benchmark(path, suite, driver, backend, seed, pool, towns))
            stored.pop(path, None)
            if "rules" in results[0].index["settings"]:
                write_results(folder, [*results, *stored.values()], total)
    return results
