"""Q-learning in a table (Watkins, 1989). It needs no TensorFlow."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.rl.base import RolloutAgent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.schedules import value_at
from coach_ext.core.signals import LEARNING_RATE, LOSS
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.replay_buffer import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.parameters.teachers import TabularQAgentParameters
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.spec import PolicySpec

_MOST_VALUES = 50_000_000


class Grid:
    """Numbers the states. Each number of the observations falls into one of its bins; a whole number has its own."""

    def __init__(self, parameters: TabularQAgentParameters, spec: PolicySpec) -> None:
        self.spaces = {name: pipeline.output for name, pipeline in spec.pipelines.items()}
        for name in parameters.bounds.keys() - self.spaces.keys():
            raise parameters.error("bounds", unknown_name("observation", name, self.spaces))
        axes = [axis for name, space in self.spaces.items() for axis in _axes(parameters, name, space)]
        self.lows, self.widths, self.counts = np.array(axes, np.float32).T.copy()
        self.states = math.prod(map(int, self.counts))
        if self.states * len(spec.actions.names) > _MOST_VALUES:
            raise parameters.error(
                "bins", f"the table would have over {_MOST_VALUES:,} values. Use fewer bins, or DQNAgentParameters."
            )
        self.strides = np.cumprod([1, *self.counts[:-1]]).astype(np.int64)

    def states_of(self, batch: Batch, prefix: str = "") -> np.ndarray:
        parts = [batch[prefix + name].reshape(len(batch[prefix + name]), -1) for name in self.spaces]
        bins = np.floor((np.concatenate(parts, axis=1, dtype=np.float32) - self.lows) / self.widths)
        return bins.clip(0, self.counts - 1).astype(np.int64) @ self.strides


def _axes(parameters: TabularQAgentParameters, name: str, space: Space) -> list[tuple[float, float, float]]:
    """For each of the space's numbers: where its bins begin, their width, and how many there are."""
    if space.kind == "image":
        raise parameters.error("", f"a table cannot hold the image {name!r}. Use DQNAgentParameters.")
    own = [(0.0, len(space.names) - 1.0)] if space.kind == "category" else list(zip(space.low, space.high, strict=True))
    bounds, size = parameters.bounds.get(name, own), math.prod(space.shape)
    if len(bounds) != size or not all(low < high + space.is_discrete for low, high in bounds):
        raise parameters.error(
            "bounds",
            f"{name!r} needs a finite range for each of its {size} numbers. Give {{{name!r}: [(low, high), ...]}}.",
        )
    if space.is_discrete:
        return [(low, 1, high - low + 1) for low, high in bounds]
    return [(low, (high - low) / parameters.bins, parameters.bins) for low, high in bounds]


class _Table:
    """The agent's model."""

    def __init__(self, grid: Grid, actions: Space, initial: float) -> None:
        self.grid, self._actions, self.steps = grid, actions, 0
        self.values = np.full((grid.states, len(actions.names)), initial, np.float32)

    def outputs(self, batch: Batch) -> Batch:
        return {ACTION: self.values[self.grid.states_of(batch)].argmax(axis=1)}

    def export(self) -> bytes:
        graph = Graph()
        inputs: Any = {
            name: Traced(graph, name, np.zeros((1, *item.shape), item.dtype)) for name, item in self.grid.spaces.items()
        }
        graph("Gather", self.values.argmax(axis=1), cast(Traced, self.grid.states_of(inputs)).name, output=ACTION)
        return bytes(graph.model(self.grid.spaces, {ACTION: self._actions}).SerializeToString())

    def state(self) -> dict[str, np.ndarray]:
        return {"table": self.values, "steps": np.array(self.steps)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if np.shape(state.get("table", ())) != self.values.shape:
            raise InputError(
                "its table is not this preset's. Use the preset and the -cp options that it was trained with"
            )
        self.values, self.steps = state["table"], int(state["steps"])


class TabularQ(RolloutAgent, parameters=TabularQAgentParameters):
    model: _Table

    @classmethod
    def check(cls, plan: Plan) -> None:
        super().check(plan)
        Grid(cast(TabularQAgentParameters, plan.agent), plan.spec)

    def build(self) -> None:
        super().build()
        self.model = _Table(Grid(self.parameters, self.spec), self.spec.actions, self.parameters.initial_q)

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Ties are broken by chance, or an empty table would always take the first action."""
        values = self.model.values[self.model.grid.states_of(batch)]
        best = values == values.max(axis=1, keepdims=True)
        return {ACTION: np.argmax(best + random.random(values.shape), axis=1)}

    def train(self, environment_steps: int) -> dict[str, float]:
        table, batch, errors = self.model, self.replay.transitions(self.replay.take()), []
        rate = value_at(self.parameters.learning_rate, table.steps)
        discounts = self.parameters.algorithm.discount * ~batch[TERMINATED]
        columns = (
            table.grid.states_of(batch),
            batch[ACTION],
            batch[REWARD],
            discounts,
            table.grid.states_of(batch, NEXT),
        )
        for state, action, reward, discount, after in zip(*(column.tolist() for column in columns), strict=True):
            errors.append(reward + discount * table.values[after].max() - table.values[state, action])
            table.values[state, action] += rate * errors[-1]
        table.steps += 1
        return {LOSS: float(np.mean(np.square(errors))), LEARNING_RATE: rate}
