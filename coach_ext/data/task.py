"""The spaces of a Gymnasium or PettingZoo task, and how its own observations and actions become named arrays.

A team of agents is one task: its observations are each agent's own and the global state, and its action is one vector.
"""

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

#: A team's observation of the global state.
STATE = "state"
#: A team's observation that says for each agent whether it is still in play.
ACTING = "acting"


def _is_supported_action(space: gymnasium.Space) -> bool:
    if isinstance(space, gymnasium.spaces.Discrete):
        return bool(space.start == 0)
    is_flat = len(space.shape or ()) == 1
    if isinstance(space, gymnasium.spaces.Box):
        return is_flat and np.dtype(space.dtype).kind == "f"
    return is_flat and isinstance(space, gymnasium.spaces.MultiDiscrete | gymnasium.spaces.MultiBinary)


def _action_space(space: gymnasium.Space) -> Space:
    if not _is_supported_action(space):
        raise InputError(
            f"The actions are {space}, and agents take a Discrete that starts at 0, or a flat MultiDiscrete, "
            "MultiBinary or Box of real numbers. Wrap the environment, for example in Gymnasium's TransformAction."
        )
    return leaf_space(ACTION, space)


def _joint_space(agents: Mapping[str, Space]) -> Space:
    """Return the space of one vector that holds the actions of all agents, given the action space of each."""
    spaces = list(agents.values())
    if any(space.is_discrete and space.shape for space in spaces):
        raise InputError("In a team, MultiDiscrete actions are not supported. Wrap each agent's into one Discrete.")
    if len({space.is_discrete for space in spaces}) > 1:
        raise InputError("Some agents' actions are discrete, and some continuous. Wrap them into one kind.")
    if spaces[0].is_discrete:
        last_choices = tuple(len(space.names) - 1.0 for space in spaces)
        return Space("vector", (len(agents),), "int64", tuple(agents), low=(0.0,) * len(agents), high=last_choices)

    names = tuple(f"{agent}[{index}]" for agent, space in agents.items() for index in range(space.shape[0]))
    if not all(space.low for space in spaces):  # A vector has bounds for all of its elements, or for none.
        return Space("vector", (len(names),), "float32", names)
    low = tuple(bound for space in spaces for bound in space.low)
    high = tuple(bound for space in spaces for bound in space.high)
    return Space("vector", (len(names),), "float32", names, low=low, high=high)


def _is_valid_action(row: np.ndarray, space: Space) -> bool:
    """Say whether all numbers are finite and, in a discrete space, whole and within its bounds."""
    if not np.isfinite(row).all():
        return False
    if not space.is_discrete:
        return True
    if space.kind == "category":
        nearest = np.rint(row).clip(0, len(space.names) - 1)
    else:
        nearest = np.rint(row).clip(space.low or 0, space.high or np.inf)
    return bool((row == nearest).all())


@dataclass(frozen=True)
class Task:
    """What a policy sees and does in an environment, as named arrays and one array of actions."""

    observations: dict[str, Space]
    actions: Space
    #: Of a team, each agent's actions, in the order of their place in `actions`.
    agents: dict[str, Space] = field(default_factory=dict)

    @classmethod
    def of(cls, observations: gymnasium.Space, actions: gymnasium.Space) -> Self:
        return cls(observation_spaces(observations), _action_space(actions))

    @classmethod
    def of_team(cls, observations: Mapping[str, gymnasium.Space], actions: Mapping[str, gymnasium.Space]) -> Self:
        """Return the task of a team, from its spaces by agent. `observations` also has STATE."""
        agents = {agent: _action_space(space) for agent, space in actions.items()}
        acting = Space("vector", (len(agents),), "bool", names=tuple(agents))
        return cls(observation_spaces(observations) | {ACTING: acting}, _joint_space(agents), agents)

    @property
    def columns(self) -> dict[str, slice]:
        """Each agent's part of the team's action."""
        columns = {}
        first = 0
        for agent, space in self.agents.items():
            end = first + math.prod(space.shape)
            columns[agent] = slice(first, end)
            first = end
        return columns

    def own_observations(self, agent: str, names: Iterable[str]) -> list[str]:
        """Return those of `names` that are this agent's observation, or a part of it."""
        return [name for name in names if name.partition(".")[0] == field_name(agent)]

    def leaves(self, observation: object) -> dict[str, Any]:
        """Return the arrays of an environment's observation, or of a dataset's frame, by name.

        An agent that has left the team sees zeros.
        """
        if isinstance(observation, Mapping) and observation.keys() >= self.observations.keys():
            return dict(observation)
        if not self.agents:
            return flattened(observation)
        if not isinstance(observation, Mapping):
            raise InputError(f"This policy takes a dict of observations, by agent: {', '.join(self.agents)}.")
        by_agent = {str(agent): value for agent, value in observation.items()}
        leaves = flattened(by_agent)
        leaves[ACTING] = [agent in by_agent for agent in self.agents]
        for agent in self.agents:
            if agent not in by_agent:
                for name in self.own_observations(agent, self.observations):
                    space = self.observations[name]
                    leaves[name] = np.zeros(space.shape, space.dtype)
        return leaves

    def native_action(self, action: np.ndarray, observation: Any) -> Any:
        """Return an action as the environment takes it. A team's has an entry for each agent in the observation."""
        if not self.agents:
            return int(action) if self.actions.kind == "category" else action
        columns = self.columns
        parts = {agent: action[columns[str(agent)]] for agent in observation if str(agent) in self.agents}
        if self.actions.is_discrete:
            return {agent: int(part[0]) for agent, part in parts.items()}
        return parts

    def action_row(self, action: Any) -> np.ndarray:
        """Return an environment's action as one array, clipped to its bounds. This is the inverse of `native_action`.

        Raises InputError for what is no action of this task.
        """
        space = self.actions
        row = np.zeros(space.shape)
        try:
            if self.agents:
                for agent, part in action.items():
                    row[self.columns[str(agent)]] = part
            else:
                row[...] = np.reshape(action, space.shape)
        except (AttributeError, KeyError, TypeError, ValueError):
            row[...] = np.nan  # It is refused below.
        if not _is_valid_action(row, space):
            raise InputError(f"{action!r} is not an action of this task, which takes [{space}]. Mend the expert.")
        if space.low:
            row = row.clip(space.low, space.high)
        return row.astype(space.dtype)

    def to_json(self) -> dict[str, object]:
        return {
            "actions": self.actions.to_json(),
            "observations": {name: space.to_json() for name, space in self.observations.items()},
            "agents": {agent: space.to_json() for agent, space in self.agents.items()},
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        observations = {name: Space.from_json(space) for name, space in content["observations"].items()}
        agents = {agent: Space.from_json(space) for agent, space in content["agents"].items()}
        return cls(observations, Space.from_json(content["actions"]), agents)
