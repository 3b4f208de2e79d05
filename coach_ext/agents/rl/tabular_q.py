"""Q-learning in a table (Watkins, 1989). It needs no TensorFlow."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.rl.base import RolloutAgent
from coach_ext.agents.rl.flat import flat_states
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.schedules import value_at
from coach_ext.core.signals import LEARNING_RATE, LOSS, Row
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.replay_buffer import NEXT
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.parameters.teachers import TabularQAgentParameters
from coach_ext.policy.onnx_graph import Graph, Traced
from coach_ext.policy.spec import PolicySpec

_MOST_VALUES = 50_000_000


class _Axis(NamedTuple):
    """The bins of one number of an observation."""

    low: float
    bin_width: float
    bin_count: float


class Grid:
    """Numbers the states. Each number of the observations falls into one of its bins; a whole number has its own."""

    def __init__(self, parameters: TabularQAgentParameters, spec: PolicySpec) -> None:
        """Raises InputError if the observations do not fit in a table."""
        self.spaces = {name: pipeline.output for name, pipeline in spec.pipelines.items()}
        unknown = parameters.bounds.keys() - self.spaces.keys()
        if unknown:
            raise parameters.error("bounds", unknown_name("observation", next(iter(unknown)), self.spaces))

        axes = []
        for name, space in self.spaces.items():
            axes += _axes(parameters, name, space)
        self.lows, self.widths, self.counts = np.array(axes, np.float32).T.copy()
        #: How many states there are.
        self.states = math.prod(map(int, self.counts))
        if self.states * len(spec.actions.names) > _MOST_VALUES:
            raise parameters.error(
                "bins", f"the table would have over {_MOST_VALUES:,} values. Use fewer bins, or DQNAgentParameters."
            )
        #: By how much a state's number grows from one bin to the next, along each axis.
        self.strides = np.cumprod([1, *self.counts[:-1]]).astype(np.int64)

    def states_of(self, batch: Batch, prefix: str = "") -> np.ndarray:
        """Return the number of each row's state. The batch has the observations under `prefix` and their names."""
        numbers = flat_states(batch, self.spaces, prefix)
        bins = np.floor((numbers - self.lows) / self.widths).clip(0, self.counts - 1)
        return bins.astype(np.int64) @ self.strides


def _axes(parameters: TabularQAgentParameters, name: str, space: Space) -> list[_Axis]:
    """Return the bins of each of an observation's numbers."""
    if space.kind == "image":
        raise parameters.error("", f"a table cannot hold the image {name!r}. Use DQNAgentParameters.")
    bounds = parameters.bounds.get(name, _declared_bounds(space))
    size = math.prod(space.shape)
    if len(bounds) != size or not all(_is_range(low, high, space.is_discrete) for low, high in bounds):
        raise parameters.error(
            "bounds",
            f"{name!r} needs a finite range for each of its {size} numbers. Give {{{name!r}: [(low, high), ...]}}.",
        )
    if space.is_discrete:
        return [_Axis(low, bin_width=1, bin_count=high - low + 1) for low, high in bounds]
    return [_Axis(low, bin_width=(high - low) / parameters.bins, bin_count=parameters.bins) for low, high in bounds]


def _declared_bounds(space: Space) -> Sequence[tuple[float, float]]:
    """Return (low, high) for each of the space's numbers, or nothing if it has no bounds."""
    if space.kind == "category":
        return [(0.0, len(space.names) - 1.0)]
    return list(zip(space.low, space.high, strict=True))


def _is_range(low: float, high: float, is_discrete: bool) -> bool:
    """Say whether the bounds leave room for a bin. For whole numbers, they may be equal."""
    end = high + 1 if is_discrete else high
    return -math.inf < low < end < math.inf


class _Table:
    """The agent's `Model`: a value for each state and action."""

    def __init__(self, grid: Grid, actions: Space, initial_value: float) -> None:
        self.grid = grid
        self._actions = actions
        self.steps = 0
        self.values = np.full((grid.states, len(actions.names)), initial_value, np.float32)

    def outputs(self, batch: Batch) -> Batch:
        return {ACTION: self.values[self.grid.states_of(batch)].argmax(axis=1)}

    def export(self) -> bytes:
        """Return an ONNX model that finds the state as the grid does, and looks up its best action."""
        graph = Graph()
        inputs = {}
        for name, space in self.grid.spaces.items():
            example = np.zeros((1, *space.shape), space.dtype)
            inputs[name] = Traced(graph, name, example)
        best_actions = self.values.argmax(axis=1)
        # Traced values pass for arrays, and add each operation on them to the graph.
        states = cast(Traced, self.grid.states_of(cast(Batch, inputs)))
        graph("Gather", best_actions, states.name, output=ACTION)
        return bytes(graph.model(self.grid.spaces, {ACTION: self._actions}).SerializeToString())

    def state(self) -> dict[str, np.ndarray]:
        return {"table": self.values, "steps": np.array(self.steps)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if np.shape(state.get("table", ())) != self.values.shape:
            raise InputError(
                "its table is not this preset's. Use the preset and the -cp options that it was trained with"
            )
        self.values = state["table"]
        self.steps = int(state["steps"])


class TabularQ(RolloutAgent, parameters=TabularQAgentParameters):
    """Moves the table's values towards their one-step targets, in the order in which the steps were played."""

    parameters: TabularQAgentParameters
    model: _Table

    @classmethod
    def check(cls, plan: Plan) -> None:
        super().check(plan)
        Grid(cast(TabularQAgentParameters, plan.agent), plan.spec)  # It refuses what does not fit in a table.

    def build(self) -> None:
        super().build()
        self.model = _Table(Grid(self.parameters, self.spec), self.spec.actions, self.parameters.initial_q)

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Return the best actions. Ties are broken by chance, or an empty table would always take the first action."""
        values = self.model.values[self.model.grid.states_of(batch)]
        is_best = values == values.max(axis=1, keepdims=True)
        # The noise is below 1, so it decides only among the best.
        return {ACTION: np.argmax(is_best + random.random(values.shape), axis=1)}

    def train(self, environment_steps: int) -> Row:
        table = self.model
        batch = self.replay.transitions(self.replay.take())
        rate = value_at(self.parameters.learning_rate, table.steps)
        discounts = self.parameters.algorithm.discount * ~batch[TERMINATED]
        transitions = zip(
            table.grid.states_of(batch).tolist(),
            batch[ACTION].tolist(),
            batch[REWARD].tolist(),
            discounts.tolist(),
            table.grid.states_of(batch, NEXT).tolist(),
            strict=True,
        )
        errors = []
        for state, action, reward, discount, next_state in transitions:
            target = reward + discount * table.values[next_state].max()
            error = target - table.values[state, action]
            table.values[state, action] += rate * error
            errors.append(error)
        table.steps += 1
        return {LOSS: float(np.mean(np.square(errors))), LEARNING_RATE: rate}
