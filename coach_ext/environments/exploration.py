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
        self._space = space
        self._random = random

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        space = self._space
        shape = (len(slots), *space.shape)
        has_bounds = bool(space.low)
        if space.is_discrete and has_bounds:  # It is several choices at once.
            offsets = self._random.integers(space.choice_counts, size=shape)
            return (offsets + np.array(space.low, int)).astype(space.dtype)
        if space.is_discrete:
            return self._random.integers(len(space.names), size=shape)
        if has_bounds:
            return self._random.uniform(space.low, space.high, shape).astype(space.dtype)
        return self._random.normal(size=shape).astype(space.dtype)


class EpsilonGreedyActor:
    """Replaces some of another actor's actions by random ones.

    The schedule gives the chance of that. It begins at `steps`, and advances by one per action.
    """

    def __init__(
        self, actor: PolicyActor, space: Space, schedule: Schedule, random: np.random.Generator, *, steps: int = 0
    ) -> None:
        self._actor = actor
        self._schedule = schedule
        self._random = random
        self._steps = steps
        self._random_actor = RandomActor(space, random)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        is_replaced = self._random.random(len(slots)) < self._schedule.value(self._steps)
        self._steps += len(slots)
        if is_replaced.all() and not self._actor.has_memory:  # Then the network need not run.
            return self._random_actor.act(observations, slots)
        actions = self._actor.act(observations, slots)
        if is_replaced.any():
            actions[is_replaced] = self._random_actor.act(observations, slots[is_replaced])
        return actions


class NoisyActor:
    """Adds Gaussian noise to another actor's actions, and clips them to their bounds.

    The schedule gives the standard deviation, which is a share of each action's range if `relative`. It begins at
    `steps`, and advances by one per action.
    """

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
        self._actor = actor
        self._space = space
        self._schedule = schedule
        self._random = random
        self._steps = steps
        self._scale = np.subtract(space.high, space.low) if relative else 1.0

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        deviation = self._schedule.value(self._steps) * self._scale
        self._steps += len(slots)
        actions = self._actor.act(observations, slots)
        noisy = self._random.normal(actions, deviation)
        return noisy.clip(self._space.low, self._space.high).astype(np.float32)


def exploring(
    actor: PolicyActor, agent: AgentParameters, space: Space, random: np.random.Generator, steps: int | None
) -> Actor:
    """Return the actor with the agent's exploration, if the agent has any.

    `steps` is how many actions training has taken so far. None asks for the exploration of an evaluation.
    """
    exploration = getattr(agent, "exploration", None)
    is_evaluation = steps is None
    if isinstance(exploration, AdditiveNoiseParameters):
        if is_evaluation and not exploration.evaluation_noise:
            return actor
        schedule = ConstantSchedule(exploration.evaluation_noise) if is_evaluation else exploration.noise_schedule
        relative = exploration.noise_as_percentage_from_action_space
        return NoisyActor(actor, space, schedule, random, relative=relative, steps=steps or 0)
    if isinstance(exploration, EGreedyParameters):
        schedule = ConstantSchedule(exploration.evaluation_epsilon) if is_evaluation else exploration.epsilon_schedule
        return EpsilonGreedyActor(actor, space, schedule, random, steps=steps or 0)
    return actor
