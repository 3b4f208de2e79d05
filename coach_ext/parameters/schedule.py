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

    def check(self) -> None:
        if self.steps_between_evaluation_periods.num_steps == 0:
            raise self.error("steps_between_evaluation_periods", "nothing would be trained. Use 1 or more.")
