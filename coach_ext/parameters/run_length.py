"""Makes the schedules of a preset last as long as its run."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from coach_ext.core import console
from coach_ext.core.declared import Declared, is_overridden
from coach_ext.core.experiment import own_parts
from coach_ext.core.schedules import CosineSchedule, EnvironmentSteps, LinearSchedule, Rounds, TrainingSteps
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.schedule import Duration, ScheduleParameters


class _Decay(NamedTuple):
    """A field of the preset that holds a schedule with a length."""

    holder: Declared
    field: str
    schedule: LinearSchedule | CosineSchedule

    @property
    def unit(self) -> type:
        """What the schedule counts."""
        return self.holder.schedule_units.get(self.field, TrainingSteps)

    def set_length(self, steps: int | None) -> None:
        setattr(self.holder, self.field, dataclasses.replace(self.schedule, decay_steps=steps))


def _decays(agent: AgentParameters) -> Iterator[_Decay]:
    """Yield each linear or cosine schedule in the agent's parameters and in their parts."""
    for _, holder in own_parts(agent):
        for field in holder.field_names():
            value = getattr(holder, field)
            if isinstance(value, LinearSchedule | CosineSchedule):
                yield _Decay(holder, field, value)


def run_length(agent: AgentParameters, length: Duration, unit: type) -> int | None:
    """Return a run's length in training steps, environment steps or rounds, or None if only playing can tell it."""
    if isinstance(length, unit):
        return length.num_steps
    if unit is Rounds:
        training_steps = run_length(agent, length, TrainingSteps)
        if training_steps is None or not agent.round_parameters:
            return None
        return max(training_steps - 1, 0) // agent.round_parameters.steps_between_rounds.num_steps
    played = agent.algorithm.num_consecutive_playing_steps
    if not isinstance(played, EnvironmentSteps) or not played.num_steps:
        return None
    # The agent alternates between `played` environment steps and `updates` training steps.
    updates: int = getattr(agent.algorithm, "num_consecutive_training_steps", 1)
    if isinstance(length, TrainingSteps):
        return math.ceil(length.num_steps / updates) * played.num_steps
    if isinstance(length, EnvironmentSteps):
        return math.ceil(length.num_steps / played.num_steps) * updates
    return None


def with_lengths(agent: AgentParameters, schedule: ScheduleParameters) -> AgentParameters:
    """Return the agent, or a copy in which each schedule without a length of its own has the run's."""
    if all(decay.schedule.decay_steps for decay in _decays(agent)):
        return agent
    agent = copy.deepcopy(agent)
    for decay in list(_decays(agent)):
        if decay.schedule.decay_steps is None:
            steps = run_length(agent, schedule.improve_steps, decay.unit)
            if steps is None:
                reason = "the run's length in the steps that it counts is known only by playing. Give a number."
                raise decay.schedule.error("decay_steps", reason)
            decay.set_length(max(steps, 1))
    return agent


class LengthKeeper:
    """Notes what lasts just as long as the run, so that it still does after overrides have changed the run's length."""

    def __init__(self, agent: AgentParameters, schedule: ScheduleParameters) -> None:
        #: The run's length before the overrides.
        self.length = copy.copy(schedule.improve_steps)
        self._evaluation_period = copy.copy(schedule.steps_between_evaluation_periods)
        self._decays = [(decay, decay.schedule.decay_steps) for decay in _decays(agent)]

    def follow(self, agent: AgentParameters, schedule: ScheduleParameters) -> None:
        """After the overrides, make whatever lasted as long as the run last as long as the changed run.

        A learning rate that would fall for longer than the shortened run lasts also takes the run's length. What an
        override has set itself is left alone.
        """
        was_evaluated_once = self._evaluation_period == self.length
        is_same_period = schedule.steps_between_evaluation_periods == self._evaluation_period
        if was_evaluated_once and is_same_period and not is_overridden(schedule, "steps_between_evaluation_periods"):
            schedule.steps_between_evaluation_periods = None
        for decay, steps in self._decays:
            is_replaced = getattr(decay.holder, decay.field) is not decay.schedule
            if not steps or is_replaced or is_overridden(decay.schedule, "decay_steps"):
                continue
            before = run_length(agent, self.length, decay.unit)
            after = run_length(agent, schedule.improve_steps, decay.unit)
            if before is None or after is None:
                continue
            # A schedule without a length of its own gets the run's in `with_lengths`.
            if steps == before:
                decay.set_length(None)
            elif after < steps < before and decay.field.endswith("learning_rate"):
                console.say(f"The run ends after {after:,} steps, so {decay.field} falls in those, not in {steps:,}.")
                decay.set_length(None)
