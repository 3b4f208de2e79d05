"""Runs a suite into a folder, and resumes it there."""

import contextlib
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

from coach_ext.core import console
from coach_ext.core.declared import is_users
from coach_ext.core.errors import InputError
from coach_ext.core.files import output_folder
from coach_ext.core.version import VERSION
from coach_ext.driving.backends.choice import BackendChoice
from coach_ext.driving.benchmark import folder as files
from coach_ext.driving.benchmark.folder import INDEX_FORMAT, INDEX_NAME, BenchmarkResult, ScoredEpisode, score
from coach_ext.driving.benchmark.official_files import write_official_files
from coach_ext.driving.benchmark.results_file import RESULTS_NAME, write_results
from coach_ext.driving.drivers.finding import finished_in, warn_if_foreign
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.roads.town import Town
from coach_ext.driving.suites import SuiteEpisode, at_rate, suite_episodes, suite_settings, suite_town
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
    }
    return dict(json.loads(json.dumps(settings)))


def _refuse_to_mix(folder: Path, settings: dict[str, Any]) -> None:
    if not (folder / INDEX_NAME).exists() or not files.episode_numbers(folder):  # With none, nothing could be mixed.
        return
    earlier = INDEX_FORMAT.read(folder / INDEX_NAME)["settings"]
    changed = [
        name.removesuffix("_sha256")
        if isinstance(value, dict) or name.endswith("_sha256")
        else f"{name} ({earlier.get(name)})"
        for name, value in settings.items()
        if earlier.get(name) != value
    ]
    if changed == ["policy"]:
        raise InputError(
            f"{folder} holds episodes of another policy, or of this driver before its code, weights or state changed. "
            "They are kept, and cannot be mixed with new ones. Choose another folder with -o."
        )
    if changed:
        raise InputError(
            f"{folder} holds a benchmark with another {', '.join(changed)}. "
            "Repeat its command to resume it, or choose another folder with -o."
        )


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
    folder: Path, suite: Suite, driver: ActorSpec, backend: BackendChoice, seed: int, pool: Pool | None = None
) -> BenchmarkResult:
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
            _refuse_to_mix(folder, index["settings"])  # Only now is it known which simulator answers.
            warn_if_foreign(driver.data_origin, environment.backend.identity)
        else:
            index = INDEX_FORMAT.read(folder / INDEX_NAME)
        index |= {"total_episodes": len(planned), "resumed_episodes": len(done)}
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


def _refuse_other_results(folder: Path) -> None:
    """The folder above the towns' gets a results file too."""
    if (folder / INDEX_NAME).exists():
        raise InputError(f"{folder} holds the benchmark of a single town. Choose another folder with -o.")
    if (folder / RESULTS_NAME).exists() and not files.benchmarks_in(folder):
        raise InputError(f"{folder} has a {RESULTS_NAME} that would be replaced. Choose another folder with -o.")


def run_suites(
    folder: Path,
    suites: Sequence[Suite],
    driver: ActorSpec,
    backend: BackendChoice,
    seed: int,
    pool: Pool | None = None,
) -> list[BenchmarkResult]:
    """A suite's towns. If there are several, each has a folder of its own."""
    if len(suites) == 1:
        return [run_benchmark(folder, suites[0], driver, backend, seed, pool)]
    _refuse_other_results(folder)
    results: list[BenchmarkResult] = []
    total = sum(len(suite_episodes(suite, seed)) for suite in suites)
    for suite in suites:
        results.append(run_benchmark(folder / suite_town(suite).name, suite, driver, backend, seed, pool))
        if "rules" in results[0].index["settings"]:
            write_results(folder, results, total)
    return results
