"""Scores any driver on a suite, and reads such scores back."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coach_ext.api.options import BackendOptions, SuiteOptions, whole
from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import find_driver
from coach_ext.benchmarks.suites import check_suite
from coach_ext.benchmarks.tables import print_results
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.paths import PathArgument, as_path
from coach_ext.graph.run_folder import SUITE_METRICS, TEST_FOLDER
from coach_ext.parameters.driving import CarlaEnvironmentParameters, Suite
from coach_ext.workers.pool import open_pool

_GROUP = ("suite", "town", "task", "is_test_weather", "driver", "backend_label")


@dataclass(frozen=True)
class BenchmarkResults:
    """What `benchmark` and `read_benchmark` return. `pandas.DataFrame` takes either list as it is.

    Args:
        episodes: A dict for each episode: its number under "episode", "suite", "town", "task", "route", "weather",
            "is_test_weather", "outcome", "success", "success_without_collision", "route_completion" and
            "driving_score" (both from 0 to 100), "reward", "seconds", "kilometres", a count for each kind of
            infraction, "driver", and the simulator under "backend_label".
        summary: A dict for each town, task and kind of weather, with the four scores' means, from 0 to 100, over its
            "episodes".
        folder: Where the results are stored.
        is_complete: Whether every episode has been driven. Only `read_benchmark(..., partial=True)` gives False.
    """

    episodes: list[dict[str, Any]] = field(repr=False)
    summary: list[dict[str, Any]]
    folder: Path
    is_complete: bool = True


def _results(results: Sequence[files.BenchmarkResult], folder: Path) -> BenchmarkResults:
    episodes, groups = [item for result in results for item in result.records()], dict[tuple, list[dict[str, Any]]]()
    for item in episodes:
        groups.setdefault(tuple(item[name] for name in _GROUP), []).append(item)
    summary = [
        dict(zip(_GROUP, key, strict=True), episodes=len(group))
        | {name: scale * statistics.fmean(item[name] for item in group) for name, scale in SUITE_METRICS.items()}
        for key, group in groups.items()
    ]
    return BenchmarkResults(episodes, summary, folder, is_complete=not files.missing_episodes(results))


def benchmark(
    driver: Any,
    suite: PathArgument | Suite,
    output: PathArgument,
    *,
    town: str | None = None,
    tasks: Sequence[str] | None = None,
    weathers: Sequence[int] | None = None,
    seed: int = 0,
    backend: str | None = None,
    host: str | None = None,
    port: int | Sequence[int] | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    address: str | None = None,
    routes: Sequence[int | str] | None = None,
    scenarios: PathArgument | None = None,
    rules: str | None = None,
    agent_config: PathArgument | None = None,
    resume: bool = False,
) -> BenchmarkResults:
    """Score a driver, as `coach benchmark` does, and print its table. The same call again resumes. For example::

        results = coach.benchmark(Driver, coach.CoRL2017("Town02", tasks=["straight"]), "out")

    Args:
        driver: A class with `act` or `act_batch`, an object of one, "file.py:Class", a Leaderboard agent's file, a run
            folder, a .ckpt or .onnx file, "pretrained", "expert", "cautious_expert", "blind_expert" or "forward".
        suite: A `DrivingSuite` or `LeaderboardSuite`, "CoRL2017", "NoCrash", "Longest6", "Town05Long", a Leaderboard
            route file, or a preset that declares a suite.
        output: The folder for the results.
        town: Where the suite is run. None is the suite's own town, or for "CoRL2017" and "NoCrash" both. Of the
            Leaderboard's routes, it picks that town's.
        tasks: The names of the tasks to run. None runs all.
        weathers: The ids of the weathers to run. None runs all.
        seed: It decides the traffic and the lights.
        backend: The simulator: "builtin", "carla08" or "carla09".
        host: The address of a running CARLA server.
        port: Its port, or a list with one for each server.
        timeout: How many seconds a server may be silent.
        workers: How many Ray workers to use, or on a real CARLA how many servers to start.
        address: The HOST:PORT of a running Ray cluster.
        routes: The ids of the Leaderboard's routes to run. None is all.
        scenarios: For a route file of Leaderboard 1.0, its JSON file of scenarios.
        rules: The Leaderboard's version, "1.0", "2.0" or "2.1". None is the suite's own.
        agent_config: What a Leaderboard agent's `setup` is given.
        resume: Continue the benchmark of a driver of your own, on your word that its code and weights have not changed.
    """
    from coach_ext.benchmarks.runner import run_suites  # It loads the simulator's kernels.

    whole("seed", seed, 0)
    options, folder = BackendOptions(backend, host, port, timeout, workers, address), as_path(output, "output")
    choice = BackendChoice.of(environment := options.apply(CarlaEnvironmentParameters()))
    for item in (suites := SuiteOptions(town, tasks, weathers, routes, scenarios, rules).suites(suite)):
        check_suite(item, choice)
    if len(suites) > 1 and choice.has_one_town:
        raise InputError("A running CARLA 0.8 server has one town. Say which with --town.")
    actor = find_driver(driver, choice, agent_config)
    if cluster := options.cluster(environment):
        choice.check_for_workers()
    with open_pool(cluster) as pool:
        results = run_suites(folder, suites, actor, choice, int(seed or 0), pool, resume=resume)
    print_results(results)
    console.say(f"Results: {folder}")
    return _results(results, folder)


def read_benchmark(folder: PathArgument, *, partial: bool = False) -> BenchmarkResults:
    """Return the episodes of a finished benchmark.

    Args:
        folder: What `benchmark` was given as its output, or a run folder whose preset has a test suite.
        partial: Whether an unfinished benchmark is read too. Failures take longer than arrivals, so its rates are
            usually too high.
    """
    folder = as_path(folder, "folder")
    found = files.benchmarks_in(folder) or files.benchmarks_in(folder / TEST_FOLDER)
    if not found:
        raise InputError(f"{folder} holds no benchmark. Give the folder that `coach benchmark` wrote with -o.")
    results = [files.read_benchmark(path, by_itself=path == folder) for path in found]
    lacking = files.missing_episodes(results)
    if lacking and not partial:
        raise InputError(f"{folder} is unfinished ({lacking}). Repeat its command to finish it, or give partial=True.")
    return _results(results, folder)
