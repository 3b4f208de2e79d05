"""The order of a run: heat up, then improve, with an evaluation at intervals and at the end."""

from dataclasses import KW_ONLY, field

from coach_ext.core.annotations import PositiveCount
from coach_ext.core.declared import Declared
from coach_ext.core.schedules import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps

Duration = TrainingSteps | EnvironmentSteps | EnvironmentEpisodes


class ScheduleParameters(Declared):
    """How long a run heats up and trains, and how often it is evaluated.

    A duration is `TrainingSteps(n)`, `EnvironmentSteps(n)` or `EnvironmentEpisodes(n)`. The heat-up and an evaluation
    take only the last two.

    Args:
        heatup_steps: How long the agent plays with random actions before any training.
        improve_steps: The length of the whole run, including what a restored checkpoint has done.
        steps_between_evaluation_periods: How long it trains between evaluations. There is also one at the end, and with
            None no other.
        evaluation_steps: The length of an evaluation. Episodes are always finished, so a number of steps is a minimum.
            With 0, validation error picks the best policy.
        early_stopping_patience: Stop after this many evaluations in a row that are no better than the best.
        stop_at_reward: Stop at the first evaluation whose reward is at least this.
    """

    _: KW_ONLY
    heatup_steps: EnvironmentSteps | EnvironmentEpisodes = field(default_factory=lambda: EnvironmentSteps(0))
    improve_steps: Duration = field(default_factory=lambda: TrainingSteps(1000))
    steps_between_evaluation_periods: Duration | None = field(default_factory=lambda: TrainingSteps(500))
    evaluation_steps: EnvironmentSteps | EnvironmentEpisodes = field(default_factory=lambda: EnvironmentEpisodes(5))
    early_stopping_patience: PositiveCount | None = None
    stop_at_reward: float | None = None

    @property
    def chooses_by_evaluation(self) -> bool:
        """Whether there may be several evaluations, among whose policies the best is chosen."""
        period = self.steps_between_evaluation_periods
        if period is None or not self.evaluation_steps.num_steps:
            return False
        if type(period) is not type(self.improve_steps):  # In different units, only playing tells which is longer.
            return True
        return period.num_steps < self.improve_steps.num_steps

    def check(self) -> None:
        if self.steps_between_evaluation_periods and not self.steps_between_evaluation_periods.num_steps:
            raise self.error("steps_between_evaluation_periods", "nothing would be trained. Use 1 or more.")
        if self.stop_at_reward is not None and not self.evaluation_steps.num_steps:
            raise self.error("stop_at_reward", "nothing is evaluated. Set evaluation_steps, or leave this out.")


class PresetValidationParameters(Declared):
    """What a preset must reach. When training ends, its best policy is tested on fresh episodes.

    A miss gives a warning, and `"passed": false` in result.json.

    Args:
        min_reward_threshold: The mean reward that those episodes must reach. With None, there is no test.
        test_episodes: How many episodes the test plays.
        max_episodes_to_achieve_reward: An evaluation must also have reached the threshold within this many episodes of
            play. None sets no limit.
    """

    _: KW_ONLY
    min_reward_threshold: float | None = None
    test_episodes: PositiveCount = 20
    max_episodes_to_achieve_reward: PositiveCount | None = None

    def unused_fields(self) -> dict[str, str]:
        if self.min_reward_threshold is not None:
            return {}
        reason = "there is no reward to reach. Set min_reward_threshold."
        return {"test_episodes": reason, "max_episodes_to_achieve_reward": reason}
