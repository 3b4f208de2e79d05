"""Actors that explore."""

import numpy as np

from coach_ext.core.schedules import ConstantSchedule, Schedule
from coach_ext.core.spaces import Batch, Space
from coach_ext.environments.loop import Actor
from coach_ext.parameters.agent import AdditiveNoiseParameters, AgentParameters
from coach_ext.parameters.teachers import EGreedyParameters
from coach_ext.policy.runtime import PolicyActor


class RandomActor:
    """Draws each action evenly within its bounds, or without bounds from the standard normal."""

    def __init__(self, space: Space, random: np.random.Generator) -> None:
        self._space, self._random = space, random

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        space, shape = self._space, (len(slots), *self._space.shape)
        if space.is_discrete:
            chosen = self._random.integers(space.choice_counts if space.low else len(space.names), size=shape)
            return (chosen + np.array(space.low, int)).astype(space.dtype) if space.low else chosen
        drawn = self._random.uniform(space.low, space.high, shape) if space.low else self._random.normal(size=shape)
        return drawn.astype(space.dtype)


class EpsilonGreedyActor:
    """Replaces another actor's action by a random one, with a chance that advances by one per action, from `steps`."""

    def __init__(
        self, actor: PolicyActor, space: Space, schedule: Schedule, random: np.random.Generator, *, steps: int = 0
    ) -> None:
        self._actor, self._schedule, self._random, self._steps = actor, schedule, random, steps
        self._chance = RandomActor(space, random)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        replaced = self._random.random(len(slots)) < self._schedule.value(self._steps)
        self._steps += len(slots)
        if replaced.all() and not self._actor.has_memory:
            return self._chance.act(observations, slots)
        actions = self._actor.act(observations, slots)
        if replaced.any():
            actions[replaced] = self._chance.act(observations, slots[replaced])
        return actions


class NoisyActor:
    """Adds Gaussian noise to another actor. The schedule advances by one per action, from `steps`."""

    def __init__(
        self,
        actor: Actor,
        space: Space,
        schedule: Schedule,
        random: np.random.Generator,
        *,
        relative: bool,
        steps: int = 0,
    ) -> None:
        self._actor, self._space, self._schedule, self._random, self._steps = actor, space, schedule, random, steps
        self._scale = np.subtract(space.high, space.low) if relative else 1.0

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        deviation = self._schedule.value(self._steps) * self._scale
        self._steps += len(slots)
        noisy = self._random.normal(self._actor.act(observations, slots), deviation)
        return noisy.clip(self._space.low, self._space.high).astype("f4")


def exploring(
    actor: PolicyActor, agent: AgentParameters, space: Space, random: np.random.Generator, steps: int | None
) -> Actor:
    """The actor with the agent's exploration, if it has any: after so many steps, or with None that of evaluation."""
    match getattr(agent, "exploration", None):
        case AdditiveNoiseParameters() as noise if steps is not None or noise.evaluation_noise:
            schedule = ConstantSchedule(noise.evaluation_noise) if steps is None else noise.noise_schedule
            relative = noise.noise_as_percentage_from_action_space
            return NoisyActor(actor, space, schedule, random, relative=relative, steps=steps or 0)
        case EGreedyParameters() as greedy:
            schedule = ConstantSchedule(greedy.evaluation_epsilon) if steps is None else greedy.epsilon_schedule
            return EpsilonGreedyActor(actor, space, schedule, random, steps=steps or 0)
    return actor
