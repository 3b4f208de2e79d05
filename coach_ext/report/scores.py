"""What one seed scored, in each row of a comparison."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.benchmarks.folder import ScoredEpisode
from coach_ext.benchmarks.tables import by_condition
from coach_ext.core.signals import EVALUATION_REWARD, FITNESS
from coach_ext.graph.run_folder import SUITE_METRICS
from coach_ext.report.experiments import Seed, grouped, versions_of

ALL_TASKS = "all tasks"
BEST_EVALUATION = "best evaluation in training"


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
    #: Of each episode. Tasks that differ in traffic alone share their routes.
    routes: tuple[Hashable, ...] = ()
    #: Of the simulator and the criteria. Scores compare only where these are the same too.
    versions: frozenset[str] = frozenset()


def _route(episode: ScoredEpisode) -> tuple[float, ...]:
    """Spots, or a pose's coordinates where it is no spot. Empty for a log that names no route."""
    spots = tuple(episode.summary[name] for name in ("start_point", "end_point") if name in episode.summary)
    if "scene" in episode.details and min(spots) < 0:
        return tuple(round(value, 1) for value in (*episode.details["scene"]["start"], *episode.details["goal"]))
    return spots


def _test(episode: ScoredEpisode) -> tuple[Hashable, ...]:
    scene = episode.details.get("scene", {})
    traffic = scene.get("cars", 0), scene.get("walkers", 0)
    return episode.task, _route(episode), episode.weather, *traffic, *episode.protocol


def _world(episode: ScoredEpisode) -> int | None:
    seed: int | None = episode.details.get("scene", {}).get("seed")
    return seed


def _driving_samples(seed: Seed) -> Iterator[tuple[Line, Sample]]:
    for results in grouped(seed.benchmarks, lambda result: result.suite):
        records = {
            episode: record
            for result in results
            for episode, record in zip(result.episodes, result.records(), strict=True)
        }
        versions = frozenset(map(versions_of, results))
        for condition, played in by_condition(results).items():
            # A copy of a benchmark repeats its episodes, and tells nothing new.
            unique = {(_test(item), item.details.get("route", id(item))): item for item in played}.values()
            in_order = sorted(unique, key=lambda episode: episode.summary["exp_id"])
            tasks = {group[0].task: group for group in grouped(in_order, lambda episode: episode.task)}
            rows = list(tasks.items())
            if len(tasks) > 1:
                rows.append((ALL_TASKS, in_order))
            for task, group in rows:
                episodes = sorted(group, key=_test)
                facts = [tuple(map(fact, episodes)) for fact in (_test, _world, _route)]
                for metric, scale in SUITE_METRICS.items():
                    values = [records[episode][metric] for episode in episodes]
                    if None not in values and (metric == "success" or all(item.knows_collisions for item in episodes)):
                        sample = Sample(scale * np.array(values, float), facts[0], facts[1], facts[2], versions)
                        yield Line(results[0].suite, metric, condition, task), sample


def final_samples(seed: Seed) -> dict[Line, Sample]:
    """Of the tests that had no say in which policy is best."""
    samples, result = dict(_driving_samples(seed)), seed.result
    if (reward := result.get("test_reward")) is not None:
        worlds = result.get("test_seed", result["seed"])  # The first release tested in the worlds of the run's seed.
        samples[Line("", "reward", "final test", "")] = Sample(np.array([reward], float), worlds=worlds)
    return samples


def training_samples(seed: Seed) -> dict[Line, Sample]:
    """What chose the best policy, for a run that has no test."""
    reward = seed.result.get("best_evaluation_reward")
    if reward is not None and seed.result.get("ranking") in (None, FITNESS, EVALUATION_REWARD):
        suite = (item for item in seed.settings.items() if item[0].startswith("env_params.experiment_suite"))
        return {Line("", "reward", BEST_EVALUATION, ""): Sample(np.array([reward], float), tuple(sorted(suite)))}
    if (error := seed.result.get("best_validation_error")) is not None:
        data = [seed.settings.get(path) for path in ("data", "agent_params.memory.validation_share")]
        data[0] = data[0] or seed.settings.get("agent_params.memory.load_memory_from_file_path")
        return {
            Line("", "validation_error", "held-out frames", ""): Sample(np.array([error], float), worlds=tuple(data))
        }
    return {}
