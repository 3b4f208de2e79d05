"""Sorts the runs and benchmarks in a user's paths into experiments, and each experiment into methods."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.core.console import harmless
from coach_ext.report.benchmark_seeds import FoundBenchmark, by_experiment_folder, seeds_of_benchmarks
from coach_ext.report.methods import Method
from coach_ext.report.reading import Read, read_results
from coach_ext.report.run_seeds import RUN_FOLDER_NAME, seeds_of_runs
from coach_ext.report.sources import find_paths, is_run, short_names


@dataclass
class _Experiment:
    """The runs and the benchmarks that one folder stands for."""

    run_folders: list[Path] = field(default_factory=list)
    benchmarks: list[FoundBenchmark] = field(default_factory=list)


def find_methods(
    paths: Sequence[Path], *, joins_runs: bool = False, without: Collection[Path] = ()
) -> tuple[list[Method], list[str]]:
    """Return the methods in the order of the paths, and notes on what was left out, such as an unreadable log.

    Args:
        paths: Runs, benchmarks, logs of the official runner, or folders that hold such.
        joins_runs: Whether a run that is given by itself is a seed of the experiment that holds it. Otherwise it is a
            method of its own.
        without: The resolved paths of runs and benchmarks that are passed over.
    """
    notes: list[str] = []
    experiments = _find_experiments(paths, joins_runs, without, notes)
    methods = []
    for name, experiment in zip(_experiment_names(list(experiments)), experiments.values(), strict=True):
        methods += _methods_of(experiment, name, notes)
    return methods, [harmless(note) for note in notes]


def _find_experiments(
    paths: Sequence[Path], joins_runs: bool, without: Collection[Path], notes: list[str]
) -> dict[Path, _Experiment]:
    """Return the experiments by their folders, in the order of the paths. `find_methods` describes the arguments."""
    found_by_root = {path.resolve(): find_paths([path]) for path in paths}
    all_found = dict.fromkeys(path for found in found_by_root.values() for path in found if path not in without)
    read = read_results([path for path in all_found if not is_run(path)], paths)
    experiments: dict[Path, _Experiment] = defaultdict(_Experiment)
    for root, everything in found_by_root.items():
        found = [path for path in everything if path not in without]
        runs = [path for path in found if is_run(path)]
        for run in runs:
            is_given_by_itself = found == [run] and root.is_relative_to(run)
            folder = run if is_given_by_itself and not joins_runs else run.parent
            if run not in experiments[folder].run_folders:
                experiments[folder].run_folders.append(run)
        benchmarks = _benchmarks_among(found, read, notes)
        if len(benchmarks) == 1 and root.is_relative_to(benchmarks[0].path):
            root = benchmarks[0].path  # The first file of a run that was given file by file stands for its folder.
        for folder, of_experiment in by_experiment_folder(benchmarks, root).items():
            experiments[folder].benchmarks = of_experiment
    return experiments


def _benchmarks_among(found: Sequence[Path], read: Read, notes: list[str]) -> list[FoundBenchmark]:
    """Return the benchmarks in one of the user's paths. One that could not be read adds a note, unless it is alone."""
    benchmarks = []
    for path in found:
        if path in read.results:
            result = read.results[path]
            benchmarks.append(FoundBenchmark(result.path or path, result))
        elif path in read.failures:
            if len(found) == 1:
                raise read.failures[path]
            notes.append(f"Left out: {read.failures[path]}")
    return benchmarks


def _experiment_names(folders: Sequence[Path]) -> list[str]:
    """Return a short name for each folder. A run folder's is only a time, so it gets that of its parent too."""
    names = []
    for folder, name in zip(folders, short_names(folders, fewest_parts=1), strict=True):
        is_only_a_time = RUN_FOLDER_NAME.fullmatch(name)
        names.append(f"{harmless(folder.parent.name)}/{name}" if is_only_a_time else name)
    return names


def _methods_of(experiment: _Experiment, name: str, notes: list[str]) -> list[Method]:
    """Return a method for each variant of an experiment. Where there are several, their names are numbered."""
    variants = seeds_of_runs(experiment.run_folders, name, notes)
    variants += seeds_of_benchmarks(experiment.benchmarks, name, notes)
    if len(variants) <= 1:
        return [Method(name, seeds) for seeds in variants]
    notes.append(f"{name} holds results of {len(variants)} settings or backends, so each has a column.")
    return [Method(f"{name} #{number}", seeds) for number, seeds in enumerate(variants, 1)]
