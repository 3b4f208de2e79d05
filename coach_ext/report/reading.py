"""Reads benchmarks and other runners' logs. A run that lies in several results files is read as one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from coach_ext.benchmarks.corl2017.logs import read_log
from coach_ext.benchmarks.folder import INDEX_NAME, read_benchmark
from coach_ext.benchmarks.leaderboard.official_runs import results_of_runs
from coach_ext.benchmarks.leaderboard.results_reading import ResultsFile, is_results_file, read_results_file
from coach_ext.benchmarks.leaderboard.run_parts import runs_among
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.errors import InputError


class Read(NamedTuple):
    """Both are by the path at which a source was found. A run of several files stands under the first of them."""

    results: dict[Path, BenchmarkResult]
    failures: dict[Path, Exception]


def read_results(paths: Sequence[Path], given_paths: Sequence[Path]) -> Read:
    """Read the towns of our benchmarks, the Leaderboard's results files, and logs of CARLA 0.8's runner.

    `given_paths` are those that the user gave. A town that is one of them is whole without its benchmark's other towns.
    """
    given = {path.resolve() for path in given_paths}
    read = Read({}, {})
    files: list[ResultsFile] = []
    for path in paths:
        try:
            if is_results_file(path):
                files.append(read_results_file(path))
            elif (path / INDEX_NAME).is_file():
                read.results[path] = read_benchmark(path, by_itself=path in given)
            else:
                read.results[path] = read_log(path)
        except (InputError, OSError) as error:
            read.failures[path] = error
    runs = runs_among(files, given)
    for run, result in zip(runs, results_of_runs(runs), strict=True):
        first = run.files[0].path
        if result.episodes:
            read.results[first] = result
        else:
            remedy = "Let the evaluator run until one has finished."
            read.failures[first] = InputError(f"{run.path} lists no finished route. {remedy}")
    return read
