"""Durations, the phases of a run, and numbers that change over it. Each is a pure function of the step."""

import abc
import enum
import math

from coach_ext.core.annotations import Count, NonNegative, PositiveCount, Share
from coach_ext.core.declared import Declared


class Schedule(Declared, abc.ABC):
    """A number that changes over a run. The field that holds it says which steps it counts."""

    @abc.abstractmethod
    def value(self, step: int) -> float:
        """Return the number at a step.

        Args:
            step: The steps counted so far, from 0.
        """


class ConstantSchedule(Schedule):
    """A number that stays the same.

    Args:
        initial_value: The number at every step.
    """

    initial_value: NonNegative

    def value(self, step: int) -> float:
        return self.initial_value


class LinearSchedule(Schedule):
    """A number that moves evenly to a final value, and stays there.

    Args:
        initial_value: The number at step 0.
        final_value: The number from `decay_steps` on.
        decay_steps: How many steps the change takes. None is the run's length. The field that holds the schedule says
            which steps count.
    """

    initial_value: NonNegative
    final_value: NonNegative
    decay_steps: PositiveCount | None = None

    def value(self, step: int) -> float:
        return self.initial_value + (self.final_value - self.initial_value) * _share_done(self, step)


class ExponentialSchedule(Schedule):
    """A number that falls by the same factor at each step, down to a final value.

    Args:
        initial_value: The number at step 0.
        final_value: The lowest that it gets.
        decay_coefficient: The factor, from 0 to 1. The field that holds the schedule says which steps count.
    """

    initial_value: NonNegative
    final_value: NonNegative
    decay_coefficient: Share

    def value(self, step: int) -> float:
        return max(self.initial_value * self.decay_coefficient**step, self.final_value)


class CosineSchedule(Schedule):
    """A number that falls along half a cosine to a final value, and stays there.

    Args:
        initial_value: The number at step 0, if there is no warm-up.
        final_value: The number from `decay_steps` on.
        decay_steps: How many steps the fall takes. None is the run's length. The field that holds the schedule says
            which steps count.
        warm_up_steps: Over this many of the first steps, the number is scaled up evenly from 0.
    """

    initial_value: NonNegative
    final_value: NonNegative
    decay_steps: PositiveCount | None = None
    warm_up_steps: Count = 0

    def value(self, step: int) -> float:
        share_of_fall_left = (1 + math.cos(math.pi * _share_done(self, step))) / 2
        decayed = self.final_value + (self.initial_value - self.final_value) * share_of_fall_left
        warm_up_factor = min((step + 1) / (self.warm_up_steps + 1), 1)
        return warm_up_factor * decayed


def _share_done(schedule: LinearSchedule | CosineSchedule, step: int) -> float:
    """Return how much of the schedule's `decay_steps` has passed at a step, from 0 to 1."""
    if schedule.decay_steps is None:
        raise schedule.error("decay_steps", "outside a run, there is no length to follow. Give a number.")
    return min(step / schedule.decay_steps, 1)


def value_at(setting: float | Schedule, step: int) -> float:
    """Return the value at a step of a setting that is either a schedule or a plain number."""
    return setting.value(step) if isinstance(setting, Schedule) else setting


class RunPhase(enum.Enum):
    """The phase of a run in which an episode is played.

    Attributes:
        HEATUP: Play with random actions, before any training.
        TRAIN: Play between training steps.
        TEST: Evaluation.
    """

    HEATUP = "Heatup"
    TRAIN = "Training"
    TEST = "Testing"


class Rounds:
    """The unit of a schedule that counts DAgger's rounds."""


class TrainingSteps(Declared):
    """A duration in training steps.

    Args:
        num_steps: The number of gradient updates, or under evolution of generations.
    """

    num_steps: Count


class EnvironmentSteps(Declared):
    """A duration in environment steps.

    Args:
        num_steps: The number of actions taken, summed over all copies of the environment.
    """

    num_steps: Count


class EnvironmentEpisodes(Declared):
    """A duration in episodes.

    Args:
        num_steps: The number of finished episodes.
    """

    num_steps: Count
