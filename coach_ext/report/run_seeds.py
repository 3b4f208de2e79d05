"""Sorts an experiment's runs into variants of equal settings, and chooses one run for each seed of a variant."""

import dataclasses
import json
import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from coach_ext.benchmarks.folder import benchmarks_in, read_benchmark
from coach_ext.benchmarks.result import missing_episodes
from coach_ext.core.annotations import parse_as
from coach_ext.core.provenance import flattened
from coach_ext.core.stored import reading
from coach_ext.graph.provenance import INCIDENTAL, WITHOUT_EFFECT, is_below
from coach_ext.graph.run_folder import RESULT_NAME, TEST_FOLDER, read_parameters, result_in
from coach_ext.report.methods import Policies, Seed, grouped

#: The name that a run folder gets: the time of its start, and a number if several began in that minute.
RUN_FOLDER_NAME = re.compile(
    r"(?P<day>\d\d)_(?P<month>\d\d)_(?P<year>\d{4})-(?P<hour>\d\d)_(?P<minute>\d\d)(?:_(?P<number>\d+))?"
)
#: These settings hold the paths of the policies that a run starts or learns from.
_POLICY_PATH = re.compile(r".*\.(initial_policy|expert)$")
#: The setting that describes the datasets that a run learnt from.
_DATA = "data"
#: So many digits of a digest tell it from others.
_SHOWN_DIGITS = 8


class _LearntDataset(TypedDict):
    frames: int
    sha256: str


class _ComparedResult(TypedDict):
    """The keys of result.json that are checked before a run is compared."""

    status: str
    backend_label: str
    seed: int
    training_steps: int
    test_seed: NotRequired[int]
    data: NotRequired[list[_LearntDataset]]
    policies: NotRequired[Policies]
    code_sha256: NotRequired[str | None]
    environment_sha256: NotRequired[str | None]
    changes: NotRequired[list[str]]
    test_reward: NotRequired[float | None]
    best_evaluation_reward: NotRequired[float | None]
    best_validation_error: NotRequired[float | None]


def seeds_of_runs(folders: Sequence[Path], experiment: str, notes: list[str]) -> list[list[Seed]]:
    """Return for each variant of an experiment the latest finished run of each seed, in the order of the seeds.

    What is left out, or limits the conclusions, is added to `notes` under the name `experiment`.
    """
    oldest_first = [_read_run(folder) for folder in sorted(folders, key=_chronological_key)]
    variants = []
    for runs in _variants(oldest_first):
        chosen = []
        for attempts in grouped(runs, _seed_number):
            run = _latest_trained(attempts, experiment, notes)
            if run:
                _note_unknown_data(run, experiment, notes)
                _add_test(run, experiment, notes)
                chosen.append(run)
        if chosen:
            variants.append(sorted(chosen, key=_seed_number))
    return variants


def _seed_number(run: Seed) -> int:
    return int(run.result["seed"])


def _chronological_key(folder: Path) -> tuple[list[int], int]:
    """Return a key that sorts run folders by the times in their names, since a copy loses the times of its files.

    Folders with other names come first, in the order in which their results were written.
    """
    name = RUN_FOLDER_NAME.fullmatch(folder.name)
    if not name:
        return [], (folder / RESULT_NAME).stat().st_mtime_ns
    started = [int(name[part] or 0) for part in ("year", "month", "day", "hour", "minute", "number")]
    return started, 0


def _read_run(folder: Path) -> Seed:
    """Return a run with its result and its settings, but without its test."""
    with reading(folder / RESULT_NAME):
        result = parse_as(_ComparedResult, result_in(folder))
    parameters = read_parameters(folder)
    without_effect = parameters.get(WITHOUT_EFFECT, [])
    settings = _preset_settings(parameters, without_effect) | _input_settings(result)
    return Seed(folder, result["backend_label"], result, settings, without_effect=without_effect)


def _preset_settings(parameters: dict[str, object], without_effect: list[str]) -> dict[str, Hashable]:
    """Return by path the preset's fields that took effect in a run. A list becomes JSON, so that it can be hashed."""
    settings: dict[str, Hashable] = {}
    for path, value in flattened(parameters):
        if INCIDENTAL.match(path) or is_below(path, [WITHOUT_EFFECT, *without_effect]):
            continue
        settings[path] = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
    return settings


def _input_settings(result: _ComparedResult) -> dict[str, str]:
    """Return as settings the digests of a run's policies, data and code, and what was changed while it trained."""
    settings = {name: _shortened(str(policy.get("sha256"))) for name, policy in result.get("policies", {}).items()}
    datasets = [f"{data['frames']:,} frames ({_shortened(data['sha256'])})" for data in result.get("data", [])]
    settings[_DATA] = " and ".join(datasets)
    settings["own code"] = _shortened(result.get("code_sha256") or "")
    settings["own environment"] = _shortened(result.get("environment_sha256") or "")
    settings["changed while training"] = "; ".join(result.get("changes", []))
    return {name: value for name, value in settings.items() if value}


def _shortened(digest: str) -> str:
    return digest[:_SHOWN_DIGITS]


def _variants(runs: Iterable[Seed]) -> list[list[Seed]]:
    """Return the runs in groups, each of which is one method.

    Runs from different policies are one method only if each seed goes on from an earlier run of that same seed.
    """
    variants = []
    for alike in grouped(runs, _variant_key_but_for_policies):
        if _each_seed_has_its_own_policies(alike):
            variants.append(alike)
        else:
            variants += grouped(alike, _variant_key)
    return variants


def _variant_key(run: Seed) -> Hashable:
    """Return what runs must share to be seeds of one method. A policy counts by its digest, wherever it lies."""
    settings = run.settings
    if run.policies:
        settings = {path: value for path, value in settings.items() if not _POLICY_PATH.match(path)}
    return run.backend_label, frozenset(settings.items())


def _variant_key_but_for_policies(run: Seed) -> Hashable:
    """Return `_variant_key`, with no regard to which policies the run had, or to the data that its expert recorded."""
    ignored = list(run.policies)
    if "expert" in run.policies:
        ignored.append(_DATA)
    settings = {path: "ignored" if path in ignored else value for path, value in run.settings.items()}
    return _variant_key(dataclasses.replace(run, settings=settings))


def _each_seed_has_its_own_policies(runs: Sequence[Seed]) -> bool:
    """Say whether every run's policies were trained with its own seed, and the runs of one seed share them."""
    seeds_agree = all(policy.get("seed") == _seed_number(run) for run in runs for policy in run.policies.values())
    seeds = {_seed_number(run) for run in runs}
    variants_of_seeds = {(_seed_number(run), _variant_key(run)) for run in runs}
    return seeds_agree and len(variants_of_seeds) == len(seeds)


def _latest_trained(attempts: Sequence[Seed], experiment: str, notes: list[str]) -> Seed | None:
    """Return the latest of one seed's runs that trained to its end, or None. `attempts` has the oldest first."""
    last = attempts[-1]
    seed = _seed_number(last)
    trained = [run for run in attempts if _is_finished(run) and _has_trained(run)]
    if not trained:
        reason = "it only evaluated a policy" if _is_finished(last) else f"its status is {last.result['status']}"
        notes.append(f"{experiment}: the run {last.folder.name} of seed {seed} is left out, as {reason}.")
        return None
    latest = trained[-1]
    if len(trained) > 1:
        notes.append(f"{experiment}: seed {seed} has {len(trained)} finished runs. {latest.folder.name} is the latest.")
    return latest


def _is_finished(run: Seed) -> bool:
    return bool(run.result["status"] == "finished")


def _has_trained(run: Seed) -> bool:
    """Say whether a run took a training step or chose a best policy. One that only evaluates does neither."""
    return bool(run.result["training_steps"]) or run.result.get("best_training_steps") is not None


def _note_unknown_data(run: Seed, experiment: str, notes: list[str]) -> None:
    """Add a note if a run learnt from whatever lay at its default dataset path, and does not say what that was."""
    names_dataset = any(path.endswith(".load_memory_from_file_path") for path in run.settings)
    has_default_dataset = any(path.endswith(".default_dataset_path") for path in run.settings)
    if "data" not in run.result and has_default_dataset and not names_dataset:
        notes.append(
            f"{experiment}: its runs do not say which data they learnt from, "
            "so a setting of the recording may have had no effect."
        )


def _add_test(run: Seed, experiment: str, notes: list[str]) -> None:
    """Add the towns of a run's test suite to its benchmarks, or add a note if the test is unfinished."""
    towns = [read_benchmark(folder) for folder in benchmarks_in(run.folder / TEST_FOLDER)]
    if missing_episodes(towns):
        notes.append(f"{experiment}: the test of seed {_seed_number(run)} is left out, as it lacks episodes.")
    else:
        run.benchmarks += towns
