"""A PettingZoo environment as one Gymnasium environment, whose observation and action are dicts by agent."""

from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from coach_ext.core.errors import InputError
from coach_ext.data.task import ACTING, STATE, Task


class Team(gymnasium.Env):
    """The observation has the agents that are still in play, and STATE. An episode ends when none is."""

    def __init__(self, environment: Any) -> None:
        if isinstance(environment, pettingzoo.AECEnv):
            environment = pettingzoo.utils.aec_to_parallel(environment)
        if not isinstance(environment, pettingzoo.ParallelEnv):
            raise InputError("it is not a PettingZoo environment. For a single agent, use GymEnvironmentParameters")
        self._environment, self.metadata = environment, environment.metadata
        self._spaces = {agent: environment.observation_space(agent) for agent in environment.possible_agents}
        if {STATE, ACTING} & self._spaces.keys():
            raise InputError(f"no agent may be called {STATE!r} or {ACTING!r}. Rename it")
        environment.reset(seed=0)
        try:
            self._has_state, shape = True, np.shape(environment.state())
        except NotImplementedError:
            self._has_state, shape = False, (sum(map(gymnasium.spaces.flatdim, self._spaces.values())),)
        state = getattr(environment, "state_space", None) if self._has_state else None
        self.team_task = Task.of_team(
            {str(agent): space for agent, space in self._spaces.items()}
            | {STATE: state or gymnasium.spaces.Box(-np.inf, np.inf, shape)},
            {str(agent): environment.action_space(agent) for agent in self._spaces},
        )

    def _observation(self, own: dict[Any, Any]) -> dict[Any, Any]:
        playing = {agent: own[agent] for agent in self._environment.agents}
        if self._has_state:
            return playing | {STATE: self._environment.state()}
        parts: list[Any] = [
            gymnasium.spaces.flatten(space, playing[agent])
            if agent in playing
            else np.zeros(gymnasium.spaces.flatdim(space))
            for agent, space in self._spaces.items()
        ]
        return playing | {STATE: np.concatenate(parts, dtype=np.float32)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._observation(self._environment.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own, rewards, _, truncations, _ = self._environment.step(action)
        over, cut = not self._environment.agents, any(truncations.values())
        return self._observation(own), sum(rewards.values()) / len(self._spaces), over and not cut, over and cut, {}

    def render(self) -> Any:
        return self._environment.render()

    def close(self) -> None:
        self._environment.close()
