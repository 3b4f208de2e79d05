"""Scores any driver on a suite, and reads such scores back."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from coach_ext.api.choosing import choose_backend, chosen_suites, cluster_of
from coach_ext.api.options import BenchmarkOptions
from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import find_driver
from coach_ext.benchmarks.evaluator import folder as evaluator_files
from coach_ext.benchmarks.result import BenchmarkResult, missing_episodes
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.benchmarks.tables import other_rules_note, print_results
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.options import takes_options
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.graph.run_folder import SUITE_METRICS, TEST_FOLDER
from coach_ext.parameters.driving import CarlaEnvironmentParameters, Suite
from coach_ext.workers.pool import open_pool

#: The episodes that agree in these share a row of the summary.
_SUMMARY_KEYS = ("suite", "town", "task", "is_test_weather", "driver", "backend_label", "privileged")


@dataclass(frozen=True)
class BenchmarkResults:
    """What `benchmark` and `read_benchmark` return. `pandas.DataFrame` takes either list as it is.

    Args:
        episodes: A dict for each episode: its number under "episode", "suite", "town", "task", "route", "weather",
            "is_test_weather", "outcome", "success", "success_without_collision", "route_completion" and
            "driving_score" (both from 0 to 100), "reward", "seconds", "kilometres", a count for each kind of
            infraction, "driver", "privileged", and "backend_label", which names the simulator and any advantage.
        summary: A dict for each town, task and kind of weather, with the four scores' means, from 0 to 100, over its
            "episodes".
        folder: Where the results are stored.
        is_complete: Whether every episode has been driven. Only `read_benchmark(..., partial=True)` gives False.
    """

    episodes: list[dict[str, Any]] = field(repr=False)
    summary: list[dict[str, Any]]
    folder: Path
    is_complete: bool = True


def _summary(episodes: Sequence[dict[str, Any]]) -> list[dict[str, object]]:
    groups: dict[tuple[object, ...], list[dict[str, Any]]] = {}
    for episode in episodes:
        groups.setdefault(tuple(episode[name] for name in _SUMMARY_KEYS), []).append(episode)
    summary = []
    for key, group in groups.items():
        row = dict(zip(_SUMMARY_KEYS, key, strict=True), episodes=len(group))
        for metric, scale in SUITE_METRICS.items():
            row[metric] = scale * statistics.fmean(episode[metric] for episode in group)
        summary.append(row)
    return summary


def _results(results: Sequence[BenchmarkResult], folder: Path) -> BenchmarkResults:
    episodes = [row for result in results for row in result.rows()]
    return BenchmarkResults(episodes, _summary(episodes), folder, is_complete=not missing_episodes(results))


@takes_options(BenchmarkOptions)
def benchmark(
    driver: object, suite: PathArgument | Suite, output: PathArgument, **options: Unpack[BenchmarkOptions]
) -> BenchmarkResults:
    """Score a driver, as `coach benchmark` does, and print its table. The same call again resumes. For example::

        results = coach.benchmark(Driver, coach.CoRL2017("Town02", tasks=["straight"]), "out")

    Args:
        driver: A class with `act` or `act_batch`, an object of one, "file.py:Class", a Leaderboard agent's file, a run
            folder, a .ckpt or .onnx file, "pretrained", "pretrained_leaderboard", "expert", "cautious_expert",
            "blind_expert" or "forward".
        suite: A `DrivingSuite` or `LeaderboardSuite`, "CoRL2017", "NoCrash", "Longest6", "Town05Long", a Leaderboard
            route file, or a preset that declares a suite.
        output: The folder for the results.
    """
    folder = as_path(output, "output")
    if options["evaluator"]:
        from coach_ext.api.evaluating import run_evaluator

        results = [run_evaluator(driver, suite, folder, options)]
    elif options["evaluator_python"]:
        raise InputError("--evaluator-python has no use without --evaluator. Add that, or leave it out.")
    else:
        results = _run_ourselves(driver, suite, folder, options)
    print_results(results)
    console.say(f"Results: {folder}")
    return _results(results, folder)


def _run_ourselves(
    driver: object, suite: PathArgument | Suite, folder: Path, options: BenchmarkOptions
) -> list[BenchmarkResult]:
    from coach_ext.benchmarks.runner import run_suites  # It loads the simulator's kernels.

    environment = CarlaEnvironmentParameters()
    choose_backend(environment, options)
    backend = BackendChoice.of(environment)
    suites = chosen_suites(suite, options)
    for town_suite in suites:
        suite_plan(town_suite).check(backend)
    if len(suites) > 1 and backend.has_one_town:
        raise InputError(f"A running {backend.kind.title} server has one town. Say which with --town.")
    actor = find_driver(driver, backend, options["agent_config"])
    cluster = cluster_of(options, environment)
    if cluster:
        backend.check_for_workers()
    with open_pool(cluster) as pool:
        return run_suites(folder, suites, actor, backend, int(options["seed"] or 0), pool, resume=options["resume"])


def read_benchmark(folder: PathArgument, *, partial: bool = False) -> BenchmarkResults:
    """Return the episodes of a finished benchmark.

    Args:
        folder: What `benchmark` was given as its output, or a run folder whose preset has a test suite.
        partial: Whether an unfinished benchmark is read too. Failures take longer than arrivals, so its rates are
            usually too high.
    """
    folder = as_path(folder, "folder")
    found = files.benchmarks_in(folder) or files.benchmarks_in(folder / TEST_FOLDER)
    results = [files.read_benchmark(path, by_itself=path == folder) for path in found]
    if (folder / evaluator_files.INDEX_NAME).is_file():
        results = [evaluator_files.read_evaluation(folder)]
    if not results:
        raise InputError(f"{folder} holds no benchmark. Give the folder that `coach benchmark` wrote with -o.")
    lacking = missing_episodes(results)
    if lacking and not partial:
        raise InputError(f"{folder} is unfinished ({lacking}). Repeat its command to finish it, or give partial=True.")
    note = other_rules_note(results)
    if note:
        console.note(f"{folder}: {note}")
    return _results(results, folder)
