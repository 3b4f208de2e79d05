"""Sorts runs and benchmarks into experiments, each with one result for each seed."""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypeVar

from typing_extensions import TypedDict

from coach_ext.benchmarks.folder import benchmarks_in, read_benchmark
from coach_ext.benchmarks.result import BenchmarkResult, missing_episodes
from coach_ext.core.annotations import parse_as
from coach_ext.core.console import harmless
from coach_ext.core.errors import InputError
from coach_ext.core.provenance import flattened
from coach_ext.core.stored import reading
from coach_ext.graph.provenance import INCIDENTAL, WITHOUT_EFFECT, is_below
from coach_ext.graph.run_folder import (
    RESULT_NAME,
    TEST_FOLDER,
    read_parameters,
    result_in,
)
from coach_ext.report.sources import find_paths, is_run, read_results, short_names

Item = TypeVar("Item")


class _LearntDataset(TypedDict):
    frames: int
    sha256: str


class _ComparedResult(TypedDict):
    status: str
    backend_label: str
    seed: int
    training_steps: int
    test_seed: NotRequired[int]
    data: NotRequired[list[_LearntDataset]]
    policies: NotRequired[dict[str, dict[str, str | int | None]]]
    code_sha256: NotRequired[str | None]
    environment_sha256: NotRequired[str | None]
    changes: NotRequired[list[str]]
    test_reward: NotRequired[float | None]
    best_evaluation_reward: NotRequired[float | None]
    best_validation_error: NotRequired[float | None]


#: The paths of the policies that a run starts or learns from. Their digests stand for them.
_POLICY_PATH = re.compile(r".*\.(initial_policy|expert)$")
_DATA = "data"
#: Enough of a digest to tell it from others.
_SHOWN_DIGITS = 8
_FOLDER_TIME = re.compile(r"(\d\d)_(\d\d)_(\d{4})-(\d\d)_(\d\d)(?:_(\d+))?")


@dataclass
class Seed:
    """A run, or the benchmarks of one driver in one set of worlds."""

    folder: Path
    backend_label: str
    #: The content of result.json, and the preset's fields by path. Both are empty for a benchmark on its own.
    result: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    benchmarks: list[BenchmarkResult] = field(default_factory=list)
    #: The paths of the preset's fields that had no say in the run, and so are not among its settings.
    without_effect: list[str] = field(default_factory=list)

    @property
    def policies(self) -> dict[str, dict[str, Any]]:
        """The digest and the seed of each saved policy that the run began with or learnt from, by its field."""
        return dict(self.result.get("policies", {}))


@dataclass
class Method:
    """One column: the seeds of an experiment that share their settings and their backend."""

    name: str
    seeds: list[Seed]

    @property
    def backend_label(self) -> str:
        return self.seeds[0].backend_label


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """In the order of each group's first item."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _settings(declared: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    """Return by path what took effect in a run: the preset's fields, and the data, policies and code that they name."""
    without_effect = declared.get(WITHOUT_EFFECT, [])
    settings = {
        path: json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
        for path, value in flattened(declared)
        if not INCIDENTAL.match(path) and not is_below(path, [WITHOUT_EFFECT, *without_effect])
    }
    data = [f"{item['frames']:,} frames ({item['sha256'][:_SHOWN_DIGITS]})" for item in result.get("data", [])]
    found = {name: str(policy.get("sha256"))[:_SHOWN_DIGITS] for name, policy in result.get("policies", {}).items()}
    found[_DATA] = " and ".join(data)
    found["own code"] = (result.get("code_sha256") or "")[:_SHOWN_DIGITS]
    found["own environment"] = (result.get("environment_sha256") or "")[:_SHOWN_DIGITS]
    found["changed while training"] = "; ".join(result.get("changes", []))
    return settings | {name: value for name, value in found.items() if value}


def _age(run: Path) -> tuple[list[int], int]:
    """By the time in the folder's name where it has one, since a copy loses the times of its files."""
    named = _FOLDER_TIME.fullmatch(run.name)
    started = [int(named[group] or 0) for group in (3, 2, 1, 4, 5, 6)] if named else []
    return started, (run / RESULT_NAME).stat().st_mtime_ns if not named else 0


def _read_run(folder: Path) -> Seed:
    with reading(folder / RESULT_NAME):
        result = parse_as(_ComparedResult, result_in(folder))
    declared = read_parameters(folder)
    settings = _settings(declared, result)
    return Seed(folder, result["backend_label"], result, settings, without_effect=declared.get(WITHOUT_EFFECT, []))


def _variant(seed: Seed) -> Hashable:
    """Return what runs must share to be seeds of one method. A policy counts by its digest, wherever it lies."""
    shared = {path: value for path, value in seed.settings.items() if not (seed.policies and _POLICY_PATH.match(path))}
    return seed.backend_label, frozenset(shared.items())


def _variant_but_for_policies(seed: Seed) -> Hashable:
    named = [*seed.policies, _DATA] if "expert" in seed.policies else list(seed.policies)
    settings = {path: path in named or value for path, value in seed.settings.items()}
    return _variant(dataclasses.replace(seed, settings=settings))


def _variants(runs: Iterable[Seed]) -> Iterator[list[Seed]]:
    """Runs from different policies are one method only if each seed goes on from an earlier run of that same seed."""
    for alike in grouped(runs, _variant_but_for_policies):
        is_per_seed = all(policy.get("seed") == run.result["seed"] for run in alike for policy in run.policies.values())
        choices = {(run.result["seed"], _variant(run)) for run in alike}
        has_one_each = len(choices) == len({run.result["seed"] for run in alike})
        yield from [alike] if is_per_seed and has_one_each else grouped(alike, _variant)


def versions_of(result: BenchmarkResult) -> str:
    """Return the versions of the simulator and the criteria. Scores compare only where these are the same."""
    settings = result.index.get("settings", {})
    return repr([settings.get(name) for name in ("simulator", "quality", "criteria")])


def _versions(seed: Seed) -> Hashable:
    return frozenset(map(versions_of, seed.benchmarks))


def _records_by_default(run: Seed) -> bool:
    return not any(path.endswith(".load_memory_from_file_path") for path in run.settings) and any(
        path.endswith(".default_dataset_path") for path in run.settings
    )


def _seeds_of_runs(folders: Sequence[Path], name: str, notes: list[str]) -> list[list[Seed]]:
    """For each variant, the latest finished run of each seed."""
    variants = []
    for runs in _variants(map(_read_run, sorted(folders, key=_age))):
        chosen = []
        for attempts in grouped(runs, lambda run: run.result["seed"]):
            last, seed = attempts[-1], attempts[-1].result["seed"]
            ended = [run for run in attempts if run.result["status"] == "finished"]
            trained = [
                run
                for run in ended
                if run.result["training_steps"] or run.result.get("best_training_steps") is not None
            ]
            if not trained:
                reason = "it only evaluated a policy" if last in ended else f"its status is {last.result['status']}"
                notes.append(f"{name}: the run {last.folder.name} of seed {seed} is left out, as {reason}.")
                continue
            chosen.append(run := trained[-1])
            if len(trained) > 1:
                notes.append(f"{name}: seed {seed} has {len(trained)} finished runs. {run.folder.name} is the latest.")
            if "data" not in run.result and _records_by_default(run):
                notes.append(
                    f"{name}: its runs do not say which data they learnt from, "
                    "so a setting of the recording may have had no effect."
                )
            tested = [read_benchmark(town) for town in benchmarks_in(run.folder / TEST_FOLDER)]
            if not missing_episodes(tested):
                run.benchmarks += tested
            else:
                notes.append(f"{name}: the test of seed {seed} is left out, as it lacks episodes.")
        variants += [sorted(chosen, key=lambda run: run.result["seed"])] if chosen else []
    return variants


def _driver(found: tuple[Path, BenchmarkResult]) -> Hashable:
    return found[1].index.get("policy_sha256", found[0])


def _seeds_of_benchmarks(found: list[tuple[Path, BenchmarkResult]], name: str, notes: list[str]) -> list[list[Seed]]:
    """A driver's towns and suites make one seed."""
    seeds = []
    for own in grouped(found, lambda item: (_driver(item), item[1].index.get("seed"), item[1].backend_label)):
        seed = Seed(own[0][0], own[0][1].backend_label)
        # The towns of one command stand or fall together.
        for towns in grouped(own, lambda item: item[0].parent if item[1].index.get("towns") else item[0]):
            results = [result for _, result in towns]
            if missing_episodes(results):  # Failures take longer than arrivals, so its rates would be too high.
                names = ", ".join(path.name for path, _ in towns)
                notes.append(f"{name}: the benchmark {names} is left out, as it is unfinished.")
            else:
                seed.benchmarks += results
        seeds += [seed] if seed.benchmarks else []
    variants = grouped(seeds, lambda seed: (seed.backend_label, _versions(seed)))
    for own_seeds in (variant for variant in variants if len(variant) > 1):
        drivers = {_driver((seed.folder, seed.benchmarks[0])) for seed in own_seeds}
        note = f"{name}: the benchmarks {', '.join(seed.folder.name for seed in own_seeds)} count as its seeds."
        if len(drivers) < len(own_seeds):
            note += " Some are of one driver in other worlds, so they hide how much training varies."
        notes.append(note)
    return variants


def _benchmark_groups(
    root: Path, read: Sequence[tuple[Path, BenchmarkResult]]
) -> dict[Path, list[tuple[Path, BenchmarkResult]]]:
    """By the folder that holds them. One that holds a single driver's towns is a seed of the folder above it."""
    groups: dict[Path, list[tuple[Path, BenchmarkResult]]] = {}
    for siblings in grouped(read, lambda item: item[0].parent):
        home = siblings[0][0].parent
        is_seed = len({(_driver(item), item[1].index.get("seed")) for item in siblings}) == 1
        home = home.parent if is_seed else home
        groups.setdefault(home if home.is_relative_to(root) else root, []).extend(siblings)
    return groups


def find_methods(
    paths: Sequence[Path], *, joins_runs: bool = False, without: Collection[Path] = ()
) -> tuple[list[Method], list[str]]:
    """In the order of the paths, with notes on what was left out, such as a log among others that cannot be read.

    A run that is given by itself is a method of its own, or with `joins_runs` a seed of the experiment that holds it.
    """
    runs: dict[Path, list[Path]] = {}
    benchmarks: dict[Path, list[tuple[Path, BenchmarkResult]]] = {}
    homes: list[Path] = []
    notes: list[str] = []
    for root, everything in {path.resolve(): find_paths([path]) for path in paths}.items():
        found, read = [path for path in everything if path not in without], []
        own = [path for path in found if is_run(path)]
        for run in own:
            stands_alone = found == [run] and root.is_relative_to(run) and not joins_runs
            home = run if stands_alone else run.parent
            homes.append(home)
            if run not in runs.setdefault(home, []):
                runs[home].append(run)
        for path in (path for path in found if path not in own):
            try:
                read.append((path, read_results(path, paths)))
            except InputError as error:
                if len(found) == 1:
                    raise
                notes.append(f"Left out: {error}")
        benchmarks |= (groups := _benchmark_groups(root, read))
        homes += groups
    homes = list(dict.fromkeys(homes))
    methods: list[Method] = []
    for home, name in zip(homes, short_names(homes, 1) if homes else [], strict=True):
        name = f"{harmless(home.parent.name)}/{name}" if _FOLDER_TIME.fullmatch(name) else name
        variants = _seeds_of_runs(runs.get(home, []), name, notes)
        variants += _seeds_of_benchmarks(benchmarks.get(home, []), name, notes)
        if len(variants) > 1:
            notes.append(f"{name} holds results of {len(variants)} settings or backends, so each has a column.")
        for number, seeds in enumerate(variants, 1):
            heading = f"{name} #{number}" if len(variants) > 1 else name
            methods.append(Method(heading, seeds))
    return methods, list(map(harmless, notes))
