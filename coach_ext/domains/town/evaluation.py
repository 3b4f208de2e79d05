"""The evaluations of a driver in training, and what keeps them apart from its test."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from coach_ext.benchmarks import cells
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core import console
from coach_ext.domains.acting import Evaluation
from coach_ext.driving.roads.town import Town
from coach_ext.parameters.driving import CarlaEnvironmentParameters, DrivingSuite


@dataclass(frozen=True)
class TownEvaluation(Evaluation[EpisodeRecord]):
    town: Town

    @property
    def success_rate(self) -> float:
        return float(np.mean([record.score.success for record in self.results]))

    @property
    def anti_stall(self) -> str | None:
        return cells.anti_stall(self.results) if cells.has_anti_stall(self.results) else None

    def __str__(self) -> str:
        episodes = console.counted(len(self.results), "episode")
        place = f"{self.town.name} ({self.label})"
        text = f"reward {self.reward:.3f}, arrived in {self.success_rate:.0%} of {episodes} in {place}"
        if self.anti_stall:
            text += f"; the anti-stall rule fired in {self.anti_stall}"
        return text

    def print_table(self) -> None:
        rows = []
        for task in sorted({record.listing.task for record in self.results}):
            records = [record for record in self.results if record.listing.task == task]
            reward = np.mean([record.reward for record in records])
            rows.append((task or "random routes", cells.success(records), f"{reward:.3f}"))
        header = ["task", "success [95% interval]", "reward"]
        console.table(f"Evaluation in {self.town.name} ({self.label})", header, rows)
        if self.anti_stall:
            console.say(f"The anti-stall rule fired in {self.anti_stall}.")


def episodes_in_turn(environment: CarlaEnvironmentParameters, seed: int) -> Iterator[Episode]:
    """Yield endless episodes of the `experiment_suite` in its training weathers, shuffled.

    Its tasks take turns. The last goes first, as suites run from easy to hard.
    """
    suite = environment.experiment_suite
    assert suite
    random = np.random.default_rng(seed)
    for repetition in itertools.count():
        episodes = suite_plan(suite).episodes(seed + repetition)
        episodes = [episode for episode in episodes if episode.scene.weather not in suite.test_weathers]
        if not episodes:
            refuse_choosing_on_the_test(environment)
        by_task: dict[int, list[Episode]] = {}
        for index in random.permutation(len(episodes)):
            by_task.setdefault(episodes[index].listing.task_index, []).append(episodes[index])
        for turn in itertools.zip_longest(*(by_task[task] for task in sorted(by_task, reverse=True))):
            yield from filter(None, turn)


def driven_weathers(suite: DrivingSuite) -> set[int]:
    return set(suite.only_weathers or [*suite.weathers, *suite.test_weathers])


def evaluation_weathers(suite: DrivingSuite) -> set[int]:
    return driven_weathers(suite) - set(suite.test_weathers)


def refuse_choosing_on_the_test(environment: CarlaEnvironmentParameters) -> None:
    """Raise InputError if the evaluations, which choose the checkpoint, are driven under the test's conditions."""
    suite = environment.experiment_suite
    test = environment.test_suite
    if not suite:
        return
    if not evaluation_weathers(suite):
        raise environment.error(
            "experiment_suite",
            "it has only test weathers, and the best policy would be chosen on them. Give it training weathers, "
            "and make these the test_suite's.",
        )
    if isinstance(test, DrivingSuite) and suite_town(test).digest == suite_town(suite).digest:
        shared = sorted(evaluation_weathers(suite) & driven_weathers(test))
        if shared:
            raise environment.error(
                "experiment_suite",
                f"the best policy would be chosen in {suite_town(suite).name} and the weathers {shared}, where the "
                "test_suite scores it. Give one of the two another town, or other weathers.",
            )


def refuse_training_on_test_weathers(environment: CarlaEnvironmentParameters) -> None:
    """Raise InputError if a recording has a weather that the test suite keeps out of training."""
    test = environment.test_suite
    if isinstance(test, DrivingSuite):
        shared = sorted(set(environment.recording.weathers) & set(test.test_weathers) & driven_weathers(test))
        if shared:
            reason = f"{shared} are test weathers of the test_suite, which training must not see. Leave them out."
            raise environment.recording.error("weathers", reason)
