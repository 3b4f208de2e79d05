"""What the runner needs to know of a declared suite, of whichever kind."""

import abc
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.episode import Episode
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.parameters.driving import Suite


def suite_town(suite: Suite) -> Town:
    """Return the town of a suite that has only one."""
    try:
        return load_town(str(suite.town))
    except InputError as error:
        raise suite.error("town", str(error)) from None


def seed_from(entropy: Sequence[int]) -> int:
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


class SuitePlan(abc.ABC):
    """A suite that is valid in itself. All but `by_town` need it to have only one town."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite

    @property
    def town_key(self) -> str:
        """The name of its town, or the whole path of a user's own map."""
        path = Path(str(self.suite.town))
        return str(path.expanduser().resolve()) if path.suffix else path.name

    def notes(self) -> list[str]:
        """Return sentences on what was made of the suite's files, where that is not what they say."""
        return []

    @abc.abstractmethod
    def by_town(self) -> Sequence[Suite]:
        """Return the suite as one for each of its towns."""

    @abc.abstractmethod
    def settings(self) -> dict[str, object]:
        """Return, as plain data, all about it that can change an outcome."""

    @abc.abstractmethod
    def check(self, backend: BackendChoice) -> None:
        """Raise InputError unless every episode can begin on this backend."""

    @abc.abstractmethod
    def episodes(self, seed: int) -> list[Episode]:
        """Return the episodes, numbered from 0. The world of one does not depend on which others are run."""
