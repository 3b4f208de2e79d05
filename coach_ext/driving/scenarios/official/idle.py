"""The types of Leaderboard 1.0 that have no effect in its evaluator."""

from collections.abc import Iterator

from coach_ext.driving.scenarios.scenario import Scenario
from coach_ext.driving.scenarios.stage import Stage


class IdleControlLoss(Scenario):
    """Leaderboard 1.0's scenario 1. Its evaluator never applies the noise, so nothing happens."""

    def play(self, stage: Stage) -> Iterator[None]:
        yield


class NoSignalJunctionCrossingRoute(IdleControlLoss):
    """Leaderboard 1.0's scenario 10. Nothing is added to the traffic."""
