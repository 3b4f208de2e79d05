"""The evaluations of a driver in training, and what keeps them apart from its test."""

from dataclasses import dataclass

import numpy as np

from coach_ext.benchmarks.suites import suite_town
from coach_ext.benchmarks.tables import anti_stall_share, rate
from coach_ext.core import console
from coach_ext.domains.acting import Evaluation
from coach_ext.driving.roads.town import Town
from coach_ext.parameters.driving import CarlaEnvironmentParameters, DrivingSuite


@dataclass(frozen=True)
class TownEvaluation(Evaluation):
    town: Town
    #: The task of each result.
    tasks: list[str]

    @property
    def success_rate(self) -> float:
        return float(np.mean([result.outcome == "arrived" for result in self.results]))

    @property
    def anti_stall(self) -> str | None:
        counts = [result.anti_stall_steps for result in self.results if result.anti_stall_steps is not None]
        return anti_stall_share(counts, sum(result.steps for result in self.results)) if counts else None

    def __str__(self) -> str:
        episodes = console.counted(len(self.results), "episode")
        return (
            f"reward {self.reward:.3f}, arrived in {self.success_rate:.0%} of {episodes} "
            f"in {self.town.name} ({self.label})"
        ) + (f"; the anti-stall rule fired in {self.anti_stall}" if self.anti_stall else "")

    def print_table(self) -> None:
        rows = []
        for task in sorted(set(self.tasks)):
            group = [result for result, name in zip(self.results, self.tasks, strict=True) if name == task]
            arrivals = sum(result.outcome == "arrived" for result in group)
            rows.append((task, rate(arrivals, len(group)), f"{np.mean([result.reward for result in group]):.3f}"))
        console.table(
            f"Evaluation in {self.town.name} ({self.label})", ["task", "success [95% interval]", "reward"], rows
        )
        if self.anti_stall:
            console.say(f"The anti-stall rule fired in {self.anti_stall}.")


def driven_weathers(suite: DrivingSuite) -> set[int]:
    return set(suite.only_weathers or [*suite.weathers, *suite.test_weathers])


def evaluation_weathers(suite: DrivingSuite) -> set[int]:
    return driven_weathers(suite) - set(suite.test_weathers)


def refuse_choosing_on_the_test(environment: CarlaEnvironmentParameters) -> None:
    """Raise InputError if the evaluations, which choose the checkpoint, are driven under the test's conditions."""
    suite, test = environment.experiment_suite, environment.test_suite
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
