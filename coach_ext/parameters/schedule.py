"""The order of a run: heat up, then improve, with an evaluation at intervals and at the end."""

from dataclasses import KW_ONLY, field

from coach_ext.core.declared import Declared, PositiveCount
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps

Duration = TrainingSteps | EnvironmentSteps | EnvironmentEpisodes


class ScheduleParameters(Declared):
    _: KW_ONLY
    #: Play with random actions before any training.
    heatup_steps: EnvironmentSteps | EnvironmentEpisodes = field(default_factory=lambda: EnvironmentSteps(0))
    #: The length of the whole run, including what a restored checkpoint has done.
    improve_steps: Duration = field(default_factory=lambda: TrainingSteps(1000))
    steps_between_evaluation_periods: Duration = field(default_factory=lambda: TrainingSteps(500))
    #: Episodes are always finished, so a number of steps is a minimum. With 0, validation error picks the best policy.
    evaluation_steps: EnvironmentSteps | EnvironmentEpisodes = field(default_factory=lambda: EnvironmentEpisodes(5))
    #: Stop after this many evaluations in a row that are no better than the best.
    early_stopping_patience: PositiveCount | None = None
    #: Stop at the first evaluation whose reward is at least this.
    stop_at_reward: float | None = None

    def check(self) -> None:
        if self.steps_between_evaluation_periods.num_steps == 0:
            raise self.error("steps_between_evaluation_periods", "nothing would be trained. Use 1 or more.")
        if self.stop_at_reward is not None and not self.evaluation_steps.num_steps:
            raise self.error("stop_at_reward", "nothing is evaluated. Set evaluation_steps, or leave this out.")


class PresetValidationParameters(Declared):
    """What a preset must reach. When training ends, its best policy is tested on fresh episodes."""

    _: KW_ONLY
    min_reward_threshold: float | None = None
    test_episodes: PositiveCount = 20
    #: An evaluation must also have reached the threshold within this many episodes of play.
    max_episodes_to_achieve_reward: PositiveCount | None = None

    def check(self) -> None:
        for name in ("test_episodes", "max_episodes_to_achieve_reward"):
            if self.min_reward_threshold is None and getattr(self, name) != getattr(type(self), name):
                raise self.error(name, "there is no reward to reach. Set min_reward_threshold.")
