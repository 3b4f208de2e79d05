"""The spaces of a Gymnasium or PettingZoo task, and how its own observations and actions become named arrays.

A team of agents is one task: its observations are each agent's own and the global state, and its action is one vector.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium
import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.transitions import field_name, flattened, leaf_space, observation_spaces

#: A team's observations beside each agent's own: the global state, and for each agent whether it is still in play.
STATE, ACTING = "state", "acting"


def _action_space(space: gymnasium.Space) -> Space:
    kinds = gymnasium.spaces
    is_flat = len(space.shape or ()) == 1 and (
        isinstance(space, kinds.MultiDiscrete | kinds.MultiBinary)
        or (isinstance(space, kinds.Box) and np.dtype(space.dtype).kind == "f")
    )
    if not is_flat and not (isinstance(space, kinds.Discrete) and space.start == 0):
        raise InputError(
            f"The actions are {space}, and agents take a Discrete that starts at 0, or a flat MultiDiscrete, "
            "MultiBinary or Box of real numbers. Wrap the environment, for example in Gymnasium's TransformAction."
        )
    return leaf_space(ACTION, space)


def _joint_space(agents: Mapping[str, Space]) -> Space:
    if any(space.is_discrete and space.shape for space in agents.values()):
        raise InputError("In a team, MultiDiscrete actions are not supported. Wrap each agent's into one Discrete.")
    if len({space.is_discrete for space in agents.values()}) > 1:
        raise InputError("Some agents' actions are discrete, and some continuous. Wrap them into one kind.")
    if next(iter(agents.values())).is_discrete:
        high = tuple(len(space.names) - 1.0 for space in agents.values())
        return Space("vector", (len(agents),), "int64", tuple(agents), low=(0.0,) * len(agents), high=high)
    names = tuple(f"{agent}[{index}]" for agent, space in agents.items() for index in range(space.shape[0]))
    bounded = [space for space in agents.values() if all(other.low for other in agents.values())]
    low, high = (tuple(bound for space in bounded for bound in getattr(space, side)) for side in ("low", "high"))
    return Space("vector", (len(names),), "float32", names, low=low, high=high)


@dataclass(frozen=True)
class Task:
    observations: dict[str, Space]
    actions: Space
    #: Of a team, each agent's actions, in the order of their place in `actions`.
    agents: dict[str, Space] = field(default_factory=dict)

    @classmethod
    def of(cls, observations: gymnasium.Space, actions: gymnasium.Space) -> Self:
        return cls(observation_spaces(observations), _action_space(actions))

    @classmethod
    def of_team(cls, observations: Mapping[str, gymnasium.Space], actions: Mapping[str, gymnasium.Space]) -> Self:
        """Both are by agent. `observations` also has STATE."""
        agents = {agent: _action_space(space) for agent, space in actions.items()}
        acting = Space("vector", (len(agents),), "bool", names=tuple(agents))
        return cls(observation_spaces(observations) | {ACTING: acting}, _joint_space(agents), agents)

    @property
    def columns(self) -> dict[str, slice]:
        """Each agent's part of the team's action."""
        ends = list(itertools.accumulate(math.prod(space.shape) for space in self.agents.values()))
        return dict(zip(self.agents, map(slice, [0, *ends], ends), strict=False))

    def own_observations(self, agent: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.partition(".")[0] == field_name(agent)]

    def leaves(self, observation: Any) -> dict[str, Any]:
        """An environment's observation, or a dataset's frame, by name. An agent that has left sees zeros."""
        if isinstance(observation, Mapping) and observation.keys() >= self.observations.keys():
            return dict(observation)
        if not self.agents:
            return flattened(observation)
        if not isinstance(observation, Mapping):
            raise InputError(f"This policy takes a dict of observations, by agent: {', '.join(self.agents)}.")
        found = flattened({str(key): value for key, value in observation.items()})
        found[ACTING] = [agent in map(str, observation) for agent in self.agents]
        for agent in itertools.compress(self.agents, np.logical_not(found[ACTING])):
            for name in self.own_observations(agent, self.observations):
                found[name] = np.zeros(self.observations[name].shape, self.observations[name].dtype)
        return found

    def native_action(self, action: np.ndarray, observation: Any) -> Any:
        """As the environment takes it. A team's has an entry for each agent that is in the observation."""
        if not self.agents:
            return int(action) if self.actions.kind == "category" else action
        parts = {key: action[self.columns[str(key)]] for key in observation if str(key) in self.agents}
        return {key: int(part[0]) if self.actions.is_discrete else part for key, part in parts.items()}

    def action_row(self, action: Any) -> np.ndarray:
        """The inverse of `native_action`. Raises InputError for what is no action of this task."""
        space = self.actions
        row = np.zeros(space.shape)
        try:
            if self.agents:
                for agent, part in action.items():
                    row[self.columns[str(agent)]] = part
            else:
                row[...] = np.reshape(action, space.shape)
        except (AttributeError, KeyError, TypeError, ValueError):
            row[...] = np.nan
        high = len(space.names) - 1 if space.kind == "category" else space.high or np.inf
        if not np.isfinite(row).all() or (space.is_discrete and (row != np.rint(row).clip(space.low or 0, high)).any()):
            raise InputError(f"{action!r} is not an action of this task, which takes [{space}]. Mend the expert.")
        return (row.clip(space.low, high) if space.low else row).astype(space.dtype)

    def to_json(self) -> dict[str, Any]:
        groups = {"observations": self.observations, "agents": self.agents}
        return {"actions": self.actions.to_json()} | {
            key: {name: space.to_json() for name, space in group.items()} for key, group in groups.items()
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        observations, agents = (
            {name: Space.from_json(space) for name, space in content[key].items()} for key in ("observations", "agents")
        )
        return cls(observations, Space.from_json(content["actions"]), agents)
