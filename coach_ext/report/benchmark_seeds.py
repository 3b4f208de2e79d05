"""Sorts benchmarks that belong to no run into experiments, and an experiment's benchmarks into seeds."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from coach_ext.benchmarks.result import BenchmarkResult, missing_episodes
from coach_ext.report.methods import Seed, grouped, versions_of


class FoundBenchmark(NamedTuple):
    """One town of a benchmark of ours, or another runner's log, with the path at which it was found."""

    path: Path
    result: BenchmarkResult

    @property
    def driver(self) -> Hashable:
        """The digest of the driver. A log names none, so each log counts as another driver's."""
        return self.result.index.get("policy_sha256", self.path)

    @property
    def world_seed(self) -> int | None:
        """The seed of the worlds in which it was driven, or None for a log."""
        return self.result.index.get("seed")

    @property
    def command_output(self) -> Path:
        """The path that its command wrote to. The towns of one command share it."""
        return self.path.parent if self.result.index.get("towns") else self.path


def by_experiment_folder(benchmarks: Sequence[FoundBenchmark], root: Path) -> dict[Path, list[FoundBenchmark]]:
    """Return the benchmarks that were found in `root` by their experiment's folder, which never lies above `root`.

    That is the folder that holds them. But if it holds only one driver's benchmarks in one set of worlds, it stands for
    a seed, and the experiment is the folder above it.
    """
    experiments: dict[Path, list[FoundBenchmark]] = {}
    for siblings in grouped(benchmarks, lambda benchmark: benchmark.path.parent):
        folder = siblings[0].path.parent
        is_one_seed = len({(benchmark.driver, benchmark.world_seed) for benchmark in siblings}) == 1
        if is_one_seed:
            folder = folder.parent
        if not folder.is_relative_to(root):
            folder = root
        experiments.setdefault(folder, []).extend(siblings)
    return experiments


def seeds_of_benchmarks(benchmarks: Sequence[FoundBenchmark], experiment: str, notes: list[str]) -> list[list[Seed]]:
    """Return an experiment's seeds, with a list for each backend and version. A driver's towns and suites make a seed.

    What is left out, or limits the conclusions, is added to `notes` under the name `experiment`.
    """
    seeds = []
    for path, result in benchmarks:
        name = experiment if len(benchmarks) == 1 else f"{experiment}, {path.name}"
        notes.extend(f"{name}: {note}" for note in result.notes)
    for of_seed in grouped(benchmarks, _seed_key):
        finished = _finished_results(of_seed, experiment, notes)
        if finished:
            first = of_seed[0]
            seeds.append(Seed(first.path, first.result.backend_label, benchmarks=finished))
    variants = grouped(seeds, _variant_key)
    notes.extend(_note_on_seeds(variant, experiment) for variant in variants if len(variant) > 1)
    return variants


def _seed_key(benchmark: FoundBenchmark) -> Hashable:
    """Return what benchmarks must share to be parts of one seed."""
    return benchmark.driver, benchmark.world_seed, benchmark.result.backend_label


def _variant_key(seed: Seed) -> Hashable:
    """Return what seeds must share to be of one method."""
    return seed.backend_label, frozenset(versions_of(result) for result in seed.benchmarks)


def _finished_results(benchmarks: Sequence[FoundBenchmark], experiment: str, notes: list[str]) -> list[BenchmarkResult]:
    """Return the results of the commands that finished all their towns, and add a note on each other command.

    Failures take longer than arrivals, so the rates of an unfinished benchmark would be too high.
    """
    finished = []
    for towns in grouped(benchmarks, lambda benchmark: benchmark.command_output):
        results = [town.result for town in towns]
        if missing_episodes(results):
            names = ", ".join(town.path.name for town in towns)
            notes.append(f"{experiment}: the benchmark {names} is left out, as it is unfinished.")
        else:
            finished += results
    return finished


def _note_on_seeds(seeds: Sequence[Seed], experiment: str) -> str:
    """Return a note that names the benchmarks that count as seeds, and warns if some are of the same driver."""
    names = ", ".join(seed.folder.name for seed in seeds)
    note = f"{experiment}: the benchmarks {names} count as its seeds."
    drivers = {FoundBenchmark(seed.folder, seed.benchmarks[0]).driver for seed in seeds}
    if len(drivers) < len(seeds):
        note += " Some are of one driver in other worlds, so they hide how much training varies."
    return note
