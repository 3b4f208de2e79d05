"""Finds the plan of a declared suite."""

from coach_ext.benchmarks.corl2017.suites import DrivingSuitePlan
from coach_ext.benchmarks.leaderboard.suites import LeaderboardPlan
from coach_ext.benchmarks.suite_plan import SuitePlan
from coach_ext.parameters.driving import LeaderboardSuite, Suite


def suite_plan(suite: Suite) -> SuitePlan:
    return LeaderboardPlan(suite) if isinstance(suite, LeaderboardSuite) else DrivingSuitePlan(suite)
