"""An agent that learns nothing. Its saved policy draws the same sequence of actions each time it is loaded."""

from collections.abc import Mapping

import numpy as np

from coach_ext.agents.base import Agent
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.parameters.teachers import RandomAgentParameters
from coach_ext.policy.onnx_graph import Graph
from coach_ext.policy.runtime import OnnxNetwork
from coach_ext.policy.spec import PolicySpec


class _Dice:
    """The agent's model."""

    def __init__(self, spec: PolicySpec, seed: int) -> None:
        space, graph, self.steps = spec.actions, Graph(), 0
        name, pipeline = next(iter(spec.pipelines.items()))
        shape = graph("Concat", graph("Shape", name, end=1), np.array(space.shape, int), axis=0)
        draw = "RandomUniformLike" if space.low or space.is_discrete else "RandomNormalLike"
        value = graph(draw, graph("ConstantOfShape", shape), seed=float(seed % 2**24))
        if space.is_discrete:
            most = np.subtract(space.high, space.low) if space.low else np.array(len(space.names) - 1.0)
            value = graph("Min", graph("Floor", graph("Mul", value, most + 1)), most)
            value = graph("Add", value, np.array(space.low)) if any(space.low) else value
        elif space.low:
            value = graph("Add", graph("Mul", value, np.subtract(space.high, space.low)), np.array(space.low))
        graph.cast(value, space.dtype, ACTION)
        self._model = bytes(graph.model({name: pipeline.output}, {ACTION: space}).SerializeToString())
        self._network = OnnxNetwork(self._model)

    def outputs(self, batch: Batch) -> Batch:
        return self._network(batch)

    def export(self) -> bytes:
        return self._model

    def state(self) -> dict[str, np.ndarray]:
        return {"steps": np.array(self.steps)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if state.keys() != {"steps"}:
            raise InputError("it is not a random agent's. Use the preset that it was trained with")
        self.steps = int(state["steps"])


class RandomAgent(Agent, parameters=RandomAgentParameters):
    def build(self) -> None:
        self.model = _Dice(self.spec, self.seed)

    def train(self, environment_steps: int) -> dict[str, float]:
        self.model.steps += 1
        return {}
