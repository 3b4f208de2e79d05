"""Natural evolution strategies (Wierstra et al., 2014), in the form of Salimans et al. (2017): Adam on the mean."""

import functools

import numpy as np

from coach_ext.agents.agent import EPISODES_PLAYED, STEPS_PLAYED, Agent
from coach_ext.agents.population import Generation, Score, utilities_of
from coach_ext.core.driving_spaces import COMMAND
from coach_ext.core.schedules import value_at
from coach_ext.networks.layout import Layout
from coach_ext.networks.learner import Learner
from coach_ext.networks.open_model import OpenModel
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.policy.contract import Contract
from coach_ext.workers.pool import Work


class Evolution(Agent):
    model: Learner
    signals = ("Fitness", "Best Fitness", "Candidate Reward")

    def __init__(
        self, parameters: NESAgentParameters, contract: Contract, layout: Layout, seed: int, score: Work[Score]
    ) -> None:
        """`score` takes candidates and their generation."""
        self._parameters, self.contract, self._seed, self._score = parameters, contract, seed, score
        command = None if contract.task else (COMMAND, contract.pipelines[COMMAND].output)
        self.model = Learner(parameters.network_wrappers["main"], layout, seed, None, command=command)
        blocks = self.model.network.blocks
        self._evolving = [variable for name in layout.acting_blocks() for variable in blocks[name].trainable_weights]

    @functools.cached_property
    def _open_model(self) -> OpenModel:
        """Made late, since the weights that do not evolve are frozen into it."""
        return self.model.open_model(self._evolving)

    def train(self, environment_steps: int) -> dict[str, float]:
        parameters, number = self._parameters, self.model.steps
        weights, sigma = [variable.numpy() for variable in self._evolving], value_at(parameters.sigma, number)
        generation = Generation(self._seed, number, self._open_model, weights, sigma)
        candidates = generation.candidates(parameters.population_size, parameters.mirrored_sampling)
        fitness, rewards, steps = np.array(list(self._score(candidates, generation))).T
        gradient = generation.gradient(candidates, utilities_of(fitness, parameters.fitness_shaping))
        parts = dict(zip(map(id, self._evolving), gradient, strict=True))
        signals = self.model.optimiser.descend(
            [parts.get(id(item), np.zeros(item.shape, np.float32)) for item in self.model.network.trainable_variables]
        )
        return signals | {
            **dict(zip(self.signals, map(float, (fitness.mean(), fitness.max(), rewards.mean())), strict=True)),
            STEPS_PLAYED: steps.sum(),
            EPISODES_PLAYED: len(candidates) * parameters.episodes_per_candidate,
        }
