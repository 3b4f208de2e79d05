"""Durations that say what they count, and the phases of a run."""

import enum

from coach_ext.core.declared import Count, Declared


class RunPhase(enum.Enum):
    HEATUP = "Heatup"
    TRAIN = "Training"
    TEST = "Testing"


class TrainingSteps(Declared):
    """Gradient updates."""

    num_steps: Count


class EnvironmentSteps(Declared):
    """Actions taken, summed over all copies of the environment."""

    num_steps: Count


class EnvironmentEpisodes(Declared):
    """Finished episodes."""

    num_steps: Count
