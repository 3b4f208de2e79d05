"""The town as a preset's setting: its environment, checked, and the episodes in which drivers are evaluated."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.steps import RunPhase
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.benchmark.tables import anti_stall_share, rate
from coach_ext.driving.drivers import check_drivable, finished_in, warn_if_foreign
from coach_ext.driving.episode import STALL_S, Episode, EpisodeResult
from coach_ext.driving.infractions import count_infractions
from coach_ext.driving.opendrive import load_town
from coach_ext.driving.simulator.facts import check_traffic
from coach_ext.driving.suites import check_suite, random_episodes, suite_town, trials
from coach_ext.driving.town import Town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.loop import Actor, Step
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.setting import Evaluation, Film, Setting
from coach_ext.parameters.driving import CarlaEnvironmentParameters, DrivingSuite
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.policy.contract import Contract
from coach_ext.policy.saved import SavedPolicy

if TYPE_CHECKING:
    from coach_ext.driving.environment import DrivingEnvironment

_IDEAL_FILM_STEPS = 700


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
        return (
            f"reward {self.reward:.3f}, arrived in {self.success_rate:.0%} of {len(self.results)} episodes "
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


@dataclass(frozen=True)
class TownSetting(Setting):
    environment: CarlaEnvironmentParameters
    town: Town
    backend: BackendChoice
    test_suite: DrivingSuite | None
    films: bool

    @property
    def backend_name(self) -> str:
        return self.backend.name

    @property
    def evaluation_town(self) -> Town:
        return suite_town(self.environment.experiment_suite) if self.environment.experiment_suite else self.town

    def _town_of(self, phase: RunPhase) -> Town:
        return self.evaluation_town if phase is RunPhase.TEST else self.town

    def identify(self, log_folder: Path, data_origin: str) -> str:
        warn_if_foreign(data_origin, identity := self.backend.identify(self.evaluation_town, log_folder))
        return identity.label

    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase, wanted_slots: int, log_folder: Path
    ) -> "DrivingEnvironment":
        environment = self.backend.open(self._town_of(phase), pipelines, wanted_slots, log_folder)
        environment.keeps_footage = self.films
        return environment

    def random_episodes(self, seed: int, purpose: str) -> Iterator[Episode]:
        conditions, from_spots = self.environment.recording, self.backend.starts_at_spots_only
        return random_episodes(self.town, conditions, seed, purpose, from_spots=from_spots)

    def _trials(self, seed: int) -> Iterator[tuple[str, Episode]]:
        """Endless. A suite's tasks take turns, last first, as suites run from easy to hard."""
        if (suite := self.environment.experiment_suite) is None:
            yield from zip(itertools.repeat("random routes"), self.random_episodes(seed, "evaluation"))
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

    def evaluation_episodes(self, seed: int) -> Iterator[Episode]:
        for number, (_, episode) in enumerate(self._trials(seed)):
            yield dataclasses.replace(episode, patience_s=STALL_S, number=number)

    def shortened(self, episode: Episode, most_steps: int | None) -> Episode:
        limit_s = min(episode.time_limit_s, ((most_steps or np.inf) - 0.5) * STEP_SECONDS)
        return dataclasses.replace(episode, time_limit_s=limit_s, patience_s=STALL_S)

    def summary(self, result: EpisodeResult) -> EpisodeSummary:
        totals: dict[str, Any] = {"arrived": result.outcome == "arrived"} | count_infractions(result.trace)
        totals |= {name: getattr(result, name) for name in ("outcome", "completion", "progress_m", "red_lights")}
        return EpisodeSummary(result.reward, result.steps, [totals])

    def finished_in(self, step: Step[EpisodeResult], policy: Actor) -> list[EpisodeResult]:
        return finished_in(step, policy)

    def evaluation(self, label: str, results: list[EpisodeResult], seed: int) -> TownEvaluation:
        tasks = [task for task, _ in itertools.islice(self._trials(seed), len(results))]
        return TownEvaluation(label, results, self.evaluation_town, tasks)

    def admit(self, name: str, policy: SavedPolicy, contract: Contract) -> SavedPolicy:
        check_drivable(name, policy, self.backend)
        return policy.with_rules_of(contract)

    def film(self, phase: RunPhase, result: EpisodeResult, label: str) -> Film:
        from coach_ext.driving.simulator.camera.weather import WEATHERS
        from coach_ext.driving.video import shots_of

        town, weather = self._town_of(phase), WEATHERS[result.episode.scene.weather]
        return Film(shots_of(town, result), f"{town.name}, {weather.name} ({label})", 1 / STEP_SECONDS)

    def film_rank(self, result: EpisodeResult) -> tuple[float, ...]:
        return not result.episode.scene.cars, abs(result.steps - _IDEAL_FILM_STEPS)


def town_setting(environment: CarlaEnvironmentParameters, films: bool) -> TownSetting:
    backend, tests = BackendChoice.of(environment), environment.test_suite
    setting = TownSetting(environment, _checked_town(environment, backend), backend, tests, films)
    if not environment.allow_braking:
        console.warn("allow_braking is False, so the braking that the policy learns is discarded. Set it to True.")
    if tests and backend.has_one_town and suite_town(tests) is not setting.evaluation_town:
        console.say(f"Note: a running 0.8 server has one town, so {tests.town} is left to `coach benchmark`.")
        return dataclasses.replace(setting, test_suite=None)
    return setting


def _checked_town(environment: CarlaEnvironmentParameters, backend: BackendChoice) -> Town:
    for suite in filter(None, (environment.experiment_suite, environment.test_suite)):
        check_suite(suite, backend)
    default = environment.experiment_suite.town if environment.experiment_suite else "Town01"
    try:
        town = load_town(environment.level or default)
        backend.check(town, [])
    except InputError as error:
        raise environment.error("level", str(error)) from None
    try:
        check_traffic(town, environment.recording.max_cars, environment.recording.max_walkers)
    except InputError as error:
        raise environment.recording.error("max_cars", str(error)) from None
    return town
