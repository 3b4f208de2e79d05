"""Drives a policy through the same episodes at each evaluation, so that evaluations can be compared."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.schedules import ConstantSchedule
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps
from coach_ext.driving.benchmark.tables import anti_stall_share, rate
from coach_ext.driving.drivers import finished_in
from coach_ext.driving.episode import Episode, EpisodeResult
from coach_ext.driving.referee import STALL_S
from coach_ext.driving.suites import trials
from coach_ext.driving.town import Town
from coach_ext.driving.world import Identity
from coach_ext.environments.exploration import NoisyActor
from coach_ext.environments.loop import Actor, play
from coach_ext.graph.plan import Plan
from coach_ext.policy.saved import SavedPolicy

_TYPICAL_EPISODE_STEPS = 500


@dataclass(frozen=True)
class Evaluation:
    town: Town
    identity: Identity
    results: list[EpisodeResult]
    #: The task of each result.
    tasks: list[str]

    @property
    def reward(self) -> float:
        return float(np.mean([result.reward for result in self.results]))

    @property
    def success_rate(self) -> float:
        return float(np.mean([result.outcome == "arrived" for result in self.results]))

    @property
    def anti_stall(self) -> str | None:
        """How often the rule fired, if the policy has it."""
        counts = [result.anti_stall_steps for result in self.results if result.anti_stall_steps is not None]
        return anti_stall_share(counts, sum(len(result.trace) for result in self.results)) if counts else None

    def __str__(self) -> str:
        return (
            f"reward {self.reward:.3f}, arrived in {self.success_rate:.0%} of {len(self.results)} episodes "
            f"in {self.town.name} ({self.identity.label})"
        ) + (f"; the anti-stall rule fired in {self.anti_stall}" if self.anti_stall else "")

    def print_table(self) -> None:
        rows = []
        for task in sorted(set(self.tasks)):
            group = [result for result, name in zip(self.results, self.tasks, strict=True) if name == task]
            arrivals = sum(result.outcome == "arrived" for result in group)
            rows.append((task, rate(arrivals, len(group)), f"{np.mean([result.reward for result in group]):.3f}"))
        title = f"Evaluation in {self.town.name} ({self.identity.label})"
        console.table(title, ["task", "success [95% interval]", "reward"], rows)
        if self.anti_stall:
            console.say(f"The anti-stall rule fired in {self.anti_stall}.")


def _episodes(plan: Plan, seed: int) -> Iterator[tuple[str, Episode]]:
    """Endless. A suite's tasks take turns, last first, as suites run from easy to hard."""
    suite = plan.driving.environment.experiment_suite
    if suite is None:
        yield from zip(
            itertools.repeat("random routes"),
            plan.driving.random_episodes(seed, "evaluation"),
        )
        return
    random = np.random.default_rng(seed)
    for repetition in itertools.count():
        planned = trials(suite, seed + repetition)
        planned = [trial for trial in planned if trial.episode.scene.weather not in suite.test_weathers] or planned
        shuffled = sorted(
            (planned[index] for index in random.permutation(len(planned))), key=lambda trial: -trial.task_index
        )
        by_task = [list(group) for _, group in itertools.groupby(shuffled, lambda trial: trial.task_index)]
        for turn in itertools.zip_longest(*by_task):
            yield from ((trial.task, trial.episode) for trial in turn if trial)


def evaluate(
    plan: Plan, policy: SavedPolicy, length: EnvironmentSteps | EnvironmentEpisodes, seed: int, log_folder: Path
) -> Evaluation:
    town, exploration = plan.driving.evaluation_town, plan.agent.exploration
    counts_steps = isinstance(length, EnvironmentSteps)
    driver = policy.actor()
    actor: Actor = driver
    if exploration.evaluation_noise:
        schedule, relative = (
            ConstantSchedule(exploration.evaluation_noise),
            exploration.noise_as_percentage_from_action_space,
        )
        actor = NoisyActor(actor, policy.contract.actions, schedule, np.random.default_rng(seed), relative=relative)
    tasks: list[str] = []
    results: list[EpisodeResult] = []
    steps = 0

    def episodes() -> Iterator[Episode]:
        for task, episode in _episodes(plan, seed):
            if (steps if counts_steps else len(tasks)) >= length.num_steps:
                return
            tasks.append(task)
            yield dataclasses.replace(episode, patience_s=STALL_S, number=len(tasks) - 1)

    slots = length.num_steps // (_TYPICAL_EPISODE_STEPS if counts_steps else 1)
    with plan.driving.backend.open(town, policy.contract.pipelines, slots, log_folder) as environment:
        environment.keeps_footage = plan.films
        for step in play(environment, actor, episodes()):
            steps += len(step.slots)
            results += finished_in(step, driver)
    return Evaluation(
        town, environment.backend.identity, sorted(results, key=lambda result: result.episode.number), tasks
    )
