"""An agent that learns nothing. Its saved policy draws the same sequence of actions each time it is loaded."""

from collections.abc import Mapping

import numpy as np

from coach_ext.agents.base import Agent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.signals import Row
from coach_ext.core.spaces import Batch, Space
from coach_ext.parameters.teachers import RandomAgentParameters
from coach_ext.policy.onnx_graph import Graph
from coach_ext.policy.runtime import OnnxNetwork
from coach_ext.policy.spec import PolicySpec

#: ONNX stores a seed as a float32, which holds whole numbers exactly only below this.
_SEED_LIMIT = 2**24


def _random_action_model(spec: PolicySpec, seed: int) -> bytes:
    """Return an ONNX model that draws an action for each row: evenly, or from a standard normal if it has no bounds."""
    space = spec.actions
    graph = Graph()
    # The model takes one observation, only to count the rows.
    name, pipeline = next(iter(spec.pipelines.items()))
    rows = graph("Shape", name, end=1)
    shape = graph("Concat", rows, np.array(space.shape, int), axis=0)
    distribution = "RandomUniformLike" if space.low or space.is_discrete else "RandomNormalLike"
    draws = graph(distribution, graph("ConstantOfShape", shape), seed=float(seed % _SEED_LIMIT))
    if space.is_discrete:
        draws = _to_choices(graph, draws, space)
    elif space.low:
        draws = graph("Mul", draws, np.subtract(space.high, space.low))
        draws = graph("Add", draws, np.array(space.low))
    graph.cast(draws, space.dtype, ACTION)
    return bytes(graph.model({name: pipeline.output}, {ACTION: space}).SerializeToString())


def _to_choices(graph: Graph, uniform: str, space: Space) -> str:
    """Add the nodes that turn draws from 0 to 1 into the space's whole numbers, and return the result's name."""
    largest_offset = np.subtract(space.high, space.low) if space.low else np.array(len(space.names) - 1.0)
    offsets = graph("Floor", graph("Mul", uniform, largest_offset + 1))
    offsets = graph("Min", offsets, largest_offset)
    if any(space.low):
        return graph("Add", offsets, np.array(space.low))
    return offsets


class _RandomModel:
    """The agent's `Model`, whose only state is the count of its steps."""

    def __init__(self, spec: PolicySpec, seed: int) -> None:
        self.steps = 0
        self._onnx = _random_action_model(spec, seed)
        self._network = OnnxNetwork(self._onnx)

    def outputs(self, batch: Batch) -> Batch:
        return self._network(batch)

    def export(self) -> bytes:
        return self._onnx

    def state(self) -> dict[str, np.ndarray]:
        return {"steps": np.array(self.steps)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if state.keys() != {"steps"}:
            raise InputError("it is not a random agent's. Use the preset that it was trained with")
        self.steps = int(state["steps"])


class RandomAgent(Agent, parameters=RandomAgentParameters):
    """Acts by chance, and only counts its training steps."""

    parameters: RandomAgentParameters
    model: _RandomModel

    def build(self) -> None:
        self.model = _RandomModel(self.spec, self.seed)

    def train(self, environment_steps: int) -> Row:
        self.model.steps += 1
        return {}
