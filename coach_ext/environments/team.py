"""A PettingZoo environment as one Gymnasium environment, whose observation and action are dicts by agent."""

from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from coach_ext.core.errors import InputError
from coach_ext.data.task import ACTING, STATE, Task

#: An observation or an action of each agent, by the agent's id, which need not be a string.
_ByAgent = Mapping[Hashable, object]


class Team(gymnasium.Env):
    """All agents of a PettingZoo environment as one, whose reward is the mean of theirs.

    The observation has the agents that are still in play, and STATE. An episode ends when none is in play.
    """

    def __init__(self, environment: pettingzoo.AECEnv | pettingzoo.ParallelEnv) -> None:
        if isinstance(environment, pettingzoo.AECEnv):
            environment = pettingzoo.utils.aec_to_parallel(environment)
        if not isinstance(environment, pettingzoo.ParallelEnv):
            raise InputError("it is not a PettingZoo environment. For a single agent, use GymEnvironmentParameters")
        self._environment = environment
        self.metadata = environment.metadata
        self._spaces = {agent: environment.observation_space(agent) for agent in environment.possible_agents}
        if STATE in self._spaces or ACTING in self._spaces:
            raise InputError(f"no agent may be called {STATE!r} or {ACTING!r}. Rename it")

        environment.reset(seed=0)
        try:
            state_shape = np.shape(environment.state())
            self._has_state = True
        except NotImplementedError:
            state_shape = (sum(gymnasium.spaces.flatdim(space) for space in self._spaces.values()),)
            self._has_state = False
        declared_state_space = getattr(environment, "state_space", None) if self._has_state else None

        observation_spaces = {str(agent): space for agent, space in self._spaces.items()}
        observation_spaces[STATE] = declared_state_space or gymnasium.spaces.Box(-np.inf, np.inf, state_shape)
        action_spaces = {str(agent): environment.action_space(agent) for agent in self._spaces}
        self.team_task = Task.of_team(observation_spaces, action_spaces)

    def _team_observation(self, observations: _ByAgent) -> _ByAgent:
        """Return the observations of the agents that are still in play, and the global state."""
        playing = {agent: observations[agent] for agent in self._environment.agents}
        state = self._environment.state() if self._has_state else self._joined(playing)
        return playing | {STATE: state}

    def _joined(self, playing: _ByAgent) -> np.ndarray:
        """Return all agents' observations as one vector, to stand for a state. An agent that has left sees zeros."""
        parts = []
        for agent, space in self._spaces.items():
            if agent in playing:
                parts.append(np.asarray(gymnasium.spaces.flatten(space, playing[agent])))
            else:
                parts.append(np.zeros(gymnasium.spaces.flatdim(space)))
        return np.concatenate(parts, dtype=np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[_ByAgent, dict[str, object]]:
        observations = self._environment.reset(seed=seed, options=options)[0]
        return self._team_observation(observations), {}

    def step(self, action: _ByAgent) -> tuple[_ByAgent, float, bool, bool, dict[str, object]]:
        observations, rewards, _, truncations, _ = self._environment.step(action)
        is_over = not self._environment.agents
        is_cut_short = any(truncations.values())
        terminated = is_over and not is_cut_short
        truncated = is_over and is_cut_short
        mean_reward = sum(rewards.values()) / len(self._spaces)
        return self._team_observation(observations), mean_reward, terminated, truncated, {}

    def render(self) -> Any:
        return self._environment.render()

    def close(self) -> None:
        self._environment.close()
