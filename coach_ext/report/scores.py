"""What one seed scored, in each row of a comparison."""

import json
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.tables import by_condition
from coach_ext.core.signals import EVALUATION_REWARD, FITNESS
from coach_ext.graph.run_folder import SUITE_METRICS
from coach_ext.report.methods import Seed, grouped, versions_of

ALL_TASKS = "all tasks"
BEST_EVALUATION = "best evaluation in training"
_LENGTH_TOLERANCE = 0.1


class Line(NamedTuple):
    """A row of the comparison. `suite` is empty outside a benchmark."""

    suite: str
    metric: str
    condition: str
    task: str


@dataclass(frozen=True)
class Sample:
    #: One for each episode, or a single mean.
    values: np.ndarray
    #: What was asked of the policy. Scores compare only where this is the same.
    tests: tuple[Hashable, ...] = ()
    #: What chance made of those tests: the seeds of the traffic, or of the task's episodes.
    worlds: Hashable = None
    #: The route of each episode. Tasks that differ in traffic alone share their routes.
    routes: tuple[Hashable, ...] = ()
    #: The versions of the simulator and the criteria. Scores compare only where these are the same too.
    versions: frozenset[str] = frozenset()
    #: For routes that must be kept to, the length of each, or 0 if it is unknown.
    lengths_m: tuple[float, ...] = ()

    def has_same_tests(self, other: "Sample") -> bool:
        """Say whether both drove the same episodes.

        Route files share their ids, and only lengths tell them apart. Those differ a little between evaluators, so
        they need only be near on most routes.
        """
        if self.tests != other.tests:
            return False
        pairs = zip(self.lengths_m, other.lengths_m, strict=True)
        are_near = [math.isclose(own, theirs, rel_tol=_LENGTH_TOLERANCE) for own, theirs in pairs if own and theirs]
        return sum(are_near) >= len(are_near) / 2


class _Test(NamedTuple):
    """All that one episode asks of a driver."""

    task: str
    route: tuple[float, ...]
    weather: int
    cars: int
    walkers: int
    time_limit_s: int
    #: Only a route that must be kept to has these.
    protocol: str = ""
    scenarios: str = ""


def _route(record: EpisodeRecord) -> tuple[float, ...]:
    """Return the spots at a route's ends, or else their coordinates. A log that names no route gives ()."""
    listing = record.listing
    if listing.start_spot is not None and listing.goal_spot is not None:
        return listing.start_spot, listing.goal_spot
    if record.setup:
        return tuple(round(value, 1) for value in (*record.setup.scene.start, *record.setup.goal))
    return ()


def _test(record: EpisodeRecord) -> _Test:
    test = _Test(
        record.listing.task,
        _route(record),
        record.weather,
        cars=record.setup.scene.cars if record.setup else 0,
        walkers=record.setup.scene.walkers if record.setup else 0,
        time_limit_s=round(record.time_limit_s or 0),
    )
    if record.listing.route_id is None:
        return test
    scenarios = json.dumps(record.scenarios, sort_keys=True)
    return test._replace(protocol=record.protocol, scenarios=scenarios)


def _by_task(records: Sequence[EpisodeRecord]) -> list[tuple[str, list[EpisodeRecord]]]:
    """Return each task's episodes, and then all of them if there are several tasks."""
    # A copy of a benchmark repeats its episodes, and tells nothing new. Another runner's episodes all count.
    unique = {(_test(record), record.listing.route if record.setup else id(record)): record for record in records}
    in_order = sorted(unique.values(), key=lambda record: record.listing.task_index)
    tasks = [(group[0].listing.task, group) for group in grouped(in_order, lambda record: record.listing.task)]
    if len(tasks) > 1:
        tasks.append((ALL_TASKS, in_order))
    return tasks


def _suite_samples(results: Sequence[BenchmarkResult]) -> Iterator[tuple[Line, Sample]]:
    """Yield the samples of one suite's towns. A metric that any episode lacks has none."""
    rows = {record: row for result in results for record, row in zip(result.episodes, result.rows(), strict=True)}
    versions = frozenset(versions_of(result) for result in results)
    for condition, played in by_condition(results).items():
        for task, group in _by_task(played):
            records = sorted(group, key=_test)
            tests = tuple(_test(record) for record in records)
            worlds = tuple(record.setup.scene.seed if record.setup else None for record in records)
            routes = tuple(test.route for test in tests)
            lengths_m = tuple(record.route_m or 0.0 for record in records if record.listing.route_id is not None)
            knows_collisions = all(record.knows_collisions for record in records)
            for metric, scale in SUITE_METRICS.items():
                values = [rows[record][metric] for record in records]
                if None not in values and (metric == "success" or knows_collisions):
                    sample = Sample(scale * np.array(values, float), tests, worlds, routes, versions, lengths_m)
                    yield Line(results[0].suite, metric, condition, task), sample


def final_samples(seed: Seed) -> dict[Line, Sample]:
    """Return the scores of the tests that had no say in which policy is best."""
    samples: dict[Line, Sample] = {}
    for results in grouped(seed.benchmarks, lambda result: result.suite):
        samples.update(_suite_samples(results))
    reward = seed.result.get("test_reward")
    if reward is not None:
        worlds = seed.result.get("test_seed", seed.result["seed"])  # The first release tested with the run's own seed.
        samples[Line("", "reward", "final test", "")] = Sample(np.array([reward], float), worlds=worlds)
    return samples


def training_samples(seed: Seed) -> dict[Line, Sample]:
    """Return the score that chose the best policy, for a run that has no test."""
    settings = seed.settings
    reward = seed.result.get("best_evaluation_reward")
    if reward is not None and seed.result.get("ranking") in (None, FITNESS, EVALUATION_REWARD):
        suite = sorted(
            (path, value) for path, value in settings.items() if path.startswith("env_params.experiment_suite")
        )
        return {Line("", "reward", BEST_EVALUATION, ""): Sample(np.array([reward], float), tuple(suite))}
    error = seed.result.get("best_validation_error")
    if error is None:
        return {}
    data = settings.get("data") or settings.get("agent_params.memory.load_memory_from_file_path")
    held_out = (data, settings.get("agent_params.memory.validation_share"))
    return {Line("", "validation_error", "held-out frames", ""): Sample(np.array([error], float), worlds=held_out)}
