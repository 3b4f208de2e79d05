"""Compares methods over their seeds, as plain records."""

from collections.abc import Hashable, Sequence
from typing import TypedDict

import numpy as np

from coach_ext.core.score_labels import simulator_in
from coach_ext.graph.provenance import is_below
from coach_ext.graph.run_folder import SUITE_METRICS
from coach_ext.report.methods import Method
from coach_ext.report.scores import BEST_EVALUATION, Line, Sample, final_samples, training_samples
from coach_ext.report.statistics import by_route, difference_interval

#: The index of the method against which the others are measured.
_BASELINE = 0
_METRIC_ORDER = [*SUITE_METRICS, "reward", "validation_error"]
#: A suite's metrics run from 0 to this.
_FULL_SCORE = 100.0
#: An interval must miss 0 by more than this, so that rounding does not turn an exact tie into a finding.
_ROUNDING_ERROR = 1e-9

#: The samples of one line, by the index of their method. A method has one for each seed that has that line.
_Row = dict[int, list[Sample]]


class ScoreRecord(TypedDict):
    """What one method scored in one line. `coach_ext.compare` describes the keys, which are also a CSV's columns."""

    experiment: str
    backend_label: str
    suite: str
    metric: str
    condition: str
    task: str
    seeds: int
    routes: int | None
    mean: float
    std: float | None
    min: float
    max: float
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    significant: bool | None


class SettingRecord(TypedDict):
    """One method's value of a setting in which the methods differ."""

    #: The setting's path in the preset.
    setting: str
    experiment: str
    #: It is None if the method lacks the setting, and a text that lists the values if its seeds differ in it.
    value: Hashable


class Comparison(list[ScoreRecord]):
    """A record for each experiment, metric, condition and task. `coach_ext.compare` describes the keys."""

    def __init__(
        self, records: list[ScoreRecord], experiments: list[str], settings: list[SettingRecord], notes: list[str]
    ) -> None:
        super().__init__(records)
        #: The names of the experiments. The others are measured against the first.
        self.experiments = experiments
        #: A record for each experiment and each preset field that differs.
        self.settings = settings
        #: What was left out, and what limits the conclusions.
        self.notes = notes


def compare_methods(methods: Sequence[Method], notes: Sequence[str] = ()) -> Comparison:
    """Return the scores of the methods and their differences from the first. Its notes begin with `notes`."""
    all_notes = list(notes)
    rows = _rows(methods)
    for line, row in rows.items():
        _drop_unlike_seeds(line, row, methods, all_notes)
        caveat = _caveat(line, row)
        if caveat:
            all_notes.append(caveat)
    records = []
    for line in _in_shown_order(list(rows)):
        records += _records_of_line(line, rows[line], methods, all_notes)
    names = [method.name for method in methods]
    return Comparison(records, names, _differing_settings(methods), list(dict.fromkeys(all_notes)))


def _rows(methods: Sequence[Method]) -> dict[Line, _Row]:
    """Return the samples of all seeds by line. If any seed lacks a test, every seed's score in training is added."""
    seeds = [(index, seed) for index, method in enumerate(methods) for seed in method.seeds]
    tests = [final_samples(seed) for _, seed in seeds]
    all_are_tested = all(tests)
    rows: dict[Line, _Row] = {}
    for (index, seed), tested in zip(seeds, tests, strict=True):
        samples = tested if all_are_tested else tested | training_samples(seed)
        for line, sample in samples.items():
            row = rows.setdefault(line, {})
            row.setdefault(index, []).append(sample)
    return rows


def _drop_unlike_seeds(line: Line, row: _Row, methods: Sequence[Method], notes: list[str]) -> None:
    """Keep in `row` only the largest group of each method's seeds that drove the same episodes in the same versions.

    Among groups of one size, that with the most episodes is kept.
    """
    for index, samples in row.items():
        groups = [
            [other for other in samples if other.has_same_tests(sample) and other.versions == sample.versions]
            for sample in samples
        ]
        row[index] = max(groups, key=lambda group: (len(group), len(group[0].tests)))
        if len(row[index]) < len(samples):
            notes.append(
                f"{methods[index].name}: seeds that drove other episodes of {line.suite}, "
                "or in another version of the simulator or the criteria, are left out."
            )


def _caveat(line: Line, row: _Row) -> str | None:
    """Return a note on why the scores of a line say less than they seem to, or None."""
    if line.condition == BEST_EVALUATION:
        return (
            "The best evaluation chose the policy, in each seed's own episodes, so it flatters. "
            "For a fair test, set test_suite or min_reward_threshold."
        )
    # Different tests have different worlds anyway, so only more worlds than tests are worth a note.
    worlds = {sample.worlds for samples in row.values() for sample in samples}
    tests = {samples[0].tests for samples in row.values()}
    if len(worlds) <= len(tests):
        return None
    if line.metric == "validation_error":
        return "The validation errors are of different datasets or shares of them, so they may not be comparable."
    subject = line.suite or "The final test"
    return f"{subject} was not played in the same worlds by all seeds, which adds to the deviations."


def _in_shown_order(lines: Sequence[Line]) -> list[Line]:
    """Return the lines suite by suite, and metric by metric within a suite. Those of no suite come last."""
    suites = list(dict.fromkeys(line.suite for line in lines))
    return sorted(lines, key=lambda line: (not line.suite, suites.index(line.suite), _METRIC_ORDER.index(line.metric)))


def _records_of_line(line: Line, row: _Row, methods: Sequence[Method], notes: list[str]) -> list[ScoreRecord]:
    """Return a record for each method in a row. Where a difference or its interval is lacking, a note says why."""
    records = []
    for index, samples in row.items():
        record = _score_record(line, methods[index], samples)
        records.append(record)
        if index == _BASELINE:
            continue
        obstacle = _why_no_difference(row, methods, index)
        if obstacle:
            notes.append(obstacle)
            continue
        _fill_in_difference(record, row[_BASELINE], samples)
        if record["significant"] is None:
            notes.append("One seed, or one route, cannot show a spread, so that difference has no interval.")
    return records


def _score_record(line: Line, method: Method, samples: Sequence[Sample]) -> ScoreRecord:
    """Return the statistics of a method's seeds in one line, as yet without a difference from the baseline."""
    seed_means = np.array([sample.values.mean() for sample in samples])
    return ScoreRecord(
        experiment=method.name,
        backend_label=method.backend_label,
        suite=line.suite,
        metric=line.metric,
        condition=line.condition,
        task=line.task,
        seeds=len(samples),
        routes=len(set(samples[0].routes)) or None,
        mean=float(seed_means.mean()),
        std=float(seed_means.std(ddof=1)) if len(seed_means) > 1 else None,
        min=float(seed_means.min()),
        max=float(seed_means.max()),
        difference=None,
        difference_low=None,
        difference_high=None,
        significant=None,
    )


def _why_no_difference(row: _Row, methods: Sequence[Method], index: int) -> str | None:
    """Return why the method at `index` cannot be measured against the baseline in this row, or None if it can."""
    method = methods[index]
    baseline = methods[_BASELINE]
    pair = f"{method.name} and {baseline.name}"
    if simulator_in(method.backend_label) != simulator_in(baseline.backend_label):
        return f"{pair} were scored on different backends or tasks, so no difference is given."
    # Within a method, all samples of a row have the same tests and versions, so the first stands for all.
    sample = row[index][0]
    if _BASELINE not in row or not row[_BASELINE][0].has_same_tests(sample):
        return f"Where {pair} did not play the same episodes, no difference is given."
    if row[_BASELINE][0].versions != sample.versions:
        return (
            f"{pair} were scored by different versions or quality levels of the simulator or its criteria, "
            "so no difference is given."
        )
    return None


def _fill_in_difference(record: ScoreRecord, baseline: Sequence[Sample], samples: Sequence[Sample]) -> None:
    """Set a record's difference from the baseline and, if the samples can show a spread, its interval."""
    baseline_scores = _scores(baseline)
    scores = _scores(samples)
    record["difference"] = float(scores.mean() - baseline_scores.mean())
    is_all_or_nothing = record["metric"].startswith("success")
    interval = difference_interval(baseline_scores, scores, resolution=_FULL_SCORE if is_all_or_nothing else 0.0)
    if interval is None:
        return
    largest_possible = _FULL_SCORE if record["suite"] else np.inf
    record["difference_low"] = max(interval.low, -largest_possible)
    record["difference_high"] = min(interval.high, largest_possible)
    record["significant"] = interval.low > _ROUNDING_ERROR or interval.high < -_ROUNDING_ERROR


def _scores(samples: Sequence[Sample]) -> np.ndarray:
    """Return a method's scores as (seeds, routes) in a suite, and otherwise as (seeds,)."""
    values = np.array([sample.values for sample in samples])
    routes = samples[0].routes
    return by_route(values, routes) if routes else values[:, 0]


def _differing_settings(methods: Sequence[Method]) -> list[SettingRecord]:
    """Return each method's value of each setting that differs. Methods without settings are left out."""
    with_settings = [method for method in methods if method.seeds[0].settings]
    paths = dict.fromkeys(path for method in with_settings for path in method.seeds[0].settings)
    records = []
    for path in paths:
        if _differs(path, with_settings):
            records += [_setting_record(path, method) for method in with_settings]
    return records


def _differs(path: str, methods: Sequence[Method]) -> bool:
    """Say whether a setting differs among those methods in which it had an effect."""
    affected = [method for method in methods if not is_below(path, method.seeds[0].without_effect)]
    values = [_distinct_values(path, method) for method in affected]
    return any(of_method != values[0] for of_method in values)


def _distinct_values(path: str, method: Method) -> list[Hashable]:
    """Return the values that a setting has among a method's seeds. None stands for a seed that lacks it."""
    return list(dict.fromkeys(seed.settings.get(path) for seed in method.seeds))


def _setting_record(path: str, method: Method) -> SettingRecord:
    values = _distinct_values(path, method)
    shown = values[0] if len(values) == 1 else ", ".join(str(value) for value in values)
    return SettingRecord(setting=path, experiment=method.name, value=shown)
