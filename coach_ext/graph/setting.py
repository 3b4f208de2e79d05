"""Where a preset drives: its environment, checked, with the town and the backend that follow from it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.episode import Episode
from coach_ext.driving.opendrive import load_town
from coach_ext.driving.simulator.backend import check_traffic
from coach_ext.driving.suites import check_suite, random_episodes, suite_town
from coach_ext.driving.town import Town
from coach_ext.parameters.driving import CarlaEnvironmentParameters, DrivingSuite


@dataclass(frozen=True)
class Setting:
    environment: CarlaEnvironmentParameters
    town: Town
    backend: BackendChoice
    test_suite: DrivingSuite | None

    @property
    def evaluation_town(self) -> Town:
        return suite_town(self.environment.experiment_suite) if self.environment.experiment_suite else self.town

    def random_episodes(self, seed: int, purpose: str) -> Iterator[Episode]:
        conditions, from_spots = self.environment.recording, self.backend.starts_at_spots_only
        return random_episodes(self.town, conditions, seed, purpose, from_spots=from_spots)


def make_setting(environment: CarlaEnvironmentParameters) -> Setting:
    backend, tests = BackendChoice.of(environment), environment.test_suite
    setting = Setting(environment, _checked_town(environment, backend), backend, tests)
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
