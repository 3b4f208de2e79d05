"""Compares methods over their seeds, as plain records."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from coach_ext.graph.provenance import is_below
from coach_ext.graph.run_folder import SUITE_METRICS
from coach_ext.report.experiments import Method, grouped
from coach_ext.report.scores import BEST_EVALUATION, Line, Sample, final_samples, training_samples
from coach_ext.report.statistics import by_route, difference_interval

Record = dict[str, Any]


class Comparison(list[Record]):
    """A record for each experiment, metric, condition and task. `coach_ext.compare` describes the keys."""

    def __init__(self, records: list[Record], experiments: list[str], settings: list[Record], notes: list[str]) -> None:
        super().__init__(records)
        #: Their names, in order.
        self.experiments = experiments
        #: A record of `setting`, `experiment` and `value` for each preset field that differs.
        self.settings = settings
        #: What was left out, and what limits the conclusions.
        self.notes = notes


def _settings(methods: Sequence[Method]) -> Iterator[Record]:
    known = [method for method in methods if method.seeds[0].settings]
    for path in dict.fromkeys(path for method in known for path in method.seeds[0].settings):
        found = [list(dict.fromkeys(seed.settings.get(path) for seed in method.seeds)) for method in known]
        effective = [
            values
            for method, values in zip(known, found, strict=True)
            if not is_below(path, method.seeds[0].without_effect)
        ]
        if any(values != effective[0] for values in effective):
            for method, values in zip(known, found, strict=True):
                value = values[0] if len(values) == 1 else ", ".join(map(str, values))
                yield {"setting": path, "experiment": method.name, "value": value}


def _cells(methods: Sequence[Method], notes: list[str]) -> dict[Line, dict[int, list[Sample]]]:
    """By row, and by the method's place."""
    finals = [[final_samples(seed) for seed in method.seeds] for method in methods]
    lacks_test = not all(samples for seeds in finals for samples in seeds)
    cells: dict[Line, dict[int, list[Sample]]] = {}
    for place, (method, tested) in enumerate(zip(methods, finals, strict=True)):
        for seed, samples in zip(method.seeds, tested, strict=True):
            for line, sample in (samples | (training_samples(seed) if lacks_test else {})).items():
                cells.setdefault(line, {}).setdefault(place, []).append(sample)
    for line, row in cells.items():
        for place, found in row.items():
            alike = grouped(found, lambda sample: (sample.tests, sample.versions))
            row[place] = max(alike, key=lambda group: (len(group), len(group[0].tests)))
            if len(alike) > 1:
                others = f"other episodes of {line.suite}, or in another version of the simulator or the criteria,"
                notes.append(f"{methods[place].name}: seeds that drove {others} are left out.")
        if line.condition == BEST_EVALUATION:
            notes.append(
                "The best evaluation chose the policy, in each seed's own episodes, so it flatters. "
                "For a fair test, set test_suite or min_reward_threshold."
            )
        elif len({sample.worlds for found in row.values() for sample in found}) > len(
            {found[0].tests for found in row.values()}
        ):
            notes.append(
                "The validation errors are of different datasets or shares of them, so they may not be comparable."
                if line.metric == "validation_error"
                else f"{line.suite or 'The final test'} was not played in the same worlds by all seeds, "
                "which adds to the deviations."
            )
    return cells


def _matrix(samples: Sequence[Sample]) -> np.ndarray:
    values = np.array([sample.values for sample in samples])
    return by_route(values, samples[0].routes) if samples[0].routes else values[:, 0]


def _difference(line: Line, first: Sequence[Sample], other: Sequence[Sample]) -> Record:
    base, scores = _matrix(first), _matrix(other)
    found: Record = {"difference": float(scores.mean() - base.mean())}
    if interval := difference_interval(base, scores, 100 * line.metric.startswith("success")):
        most = 100.0 if line.suite else np.inf
        found |= {"difference_low": max(interval[0], -most), "difference_high": min(interval[1], most)}
        # Rounding must not turn an exact tie into a finding.
        found["significant"] = interval[0] > 1e-9 or interval[1] < -1e-9
    return found


def compare_methods(methods: Sequence[Method], notes: Sequence[str] = ()) -> Comparison:
    records, said = [], list(notes)
    cells, metrics = _cells(methods, said), [*SUITE_METRICS, "reward", "validation_error"]
    suites = list(dict.fromkeys(line.suite for line in cells))
    for line in sorted(cells, key=lambda line: (not line.suite, suites.index(line.suite), metrics.index(line.metric))):
        for place, samples in (row := cells[line]).items():
            method, means = methods[place], np.array([sample.values.mean() for sample in samples])
            record = {"experiment": method.name, "backend_label": method.backend_label, **line._asdict()} | {
                "seeds": len(samples),
                "routes": len(set(samples[0].routes)) or None,
                "mean": float(means.mean()),
                "std": float(means.std(ddof=1)) if len(means) > 1 else None,
                "min": float(means.min()),
                "max": float(means.max()),
                **dict.fromkeys(("difference", "difference_low", "difference_high", "significant")),
            }
            pair = f"{method.name} and {methods[0].name}"
            if place and method.backend_label != methods[0].backend_label:
                said.append(f"{pair} were scored on different backends or tasks, so no difference is given.")
            elif place and (0 not in row or row[0][0].tests != samples[0].tests):
                said.append(f"Where {pair} did not play the same episodes, no difference is given.")
            elif place and row[0][0].versions != samples[0].versions:
                said.append(
                    f"{pair} were scored by different versions or quality levels of the simulator or its criteria, "
                    "so no difference is given."
                )
            elif place:
                record |= _difference(line, row[0], samples)
                if record["significant"] is None:
                    said.append("One seed, or one route, cannot show a spread, so that difference has no interval.")
            records.append(record)
    return Comparison(records, [method.name for method in methods], list(_settings(methods)), list(dict.fromkeys(said)))
