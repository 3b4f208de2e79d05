"""Numbers that change over a run. Each is a pure function of the step, so a resumed run needs no state for it."""

import abc
import math

from coach_ext.core.declared import Count, Declared, NonNegative, PositiveCount, Share


class Schedule(Declared, abc.ABC):
    @abc.abstractmethod
    def value(self, step: int) -> float: ...


class ConstantSchedule(Schedule):
    initial_value: NonNegative

    def value(self, step: int) -> float:
        return self.initial_value


class LinearSchedule(Schedule):
    """Moves evenly to `final_value` over `decay_steps`, and stays there."""

    initial_value: NonNegative
    final_value: NonNegative
    decay_steps: PositiveCount

    def value(self, step: int) -> float:
        return self.initial_value + (self.final_value - self.initial_value) * min(step / self.decay_steps, 1)


class ExponentialSchedule(Schedule):
    """Is multiplied by `decay_coefficient` each step, down to `final_value`."""

    initial_value: NonNegative
    final_value: NonNegative
    decay_coefficient: Share

    def value(self, step: int) -> float:
        return max(self.initial_value * self.decay_coefficient**step, self.final_value)


class CosineSchedule(Schedule):
    """Falls along half a cosine to `final_value` at `decay_steps`. Over `warm_up_steps` it is scaled up from 0."""

    initial_value: NonNegative
    final_value: NonNegative
    decay_steps: PositiveCount
    warm_up_steps: Count = 0

    def value(self, step: int) -> float:
        left = (1 + math.cos(math.pi * min(step / self.decay_steps, 1))) / 2
        warmth = min((step + 1) / (self.warm_up_steps + 1), 1)
        return warmth * (self.final_value + (self.initial_value - self.final_value) * left)


def value_at(setting: float | Schedule, step: int) -> float:
    return setting.value(step) if isinstance(setting, Schedule) else setting
