"""A generation of evolution strategies. A candidate is a seed and a sign, from which any process makes its weights."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.core.errors import RunError
from coach_ext.networks.open_model import OpenModel
from coach_ext.parameters.evolution import EpisodeSummary, NESAgentParameters


class Candidate(NamedTuple):
    seed: tuple[int, ...]
    sign: int


class Score(NamedTuple):
    #: Means over the candidate's episodes.
    fitness: float
    reward: float
    #: Their sum.
    steps: int


@dataclass(frozen=True)
class Generation:
    """What all its candidates share."""

    seed: int
    number: int
    model: OpenModel
    weights: list[np.ndarray]
    sigma: float

    def candidates(self, size: int, mirrored: bool) -> list[Candidate]:
        signs = (1, -1) if mirrored else (1,)
        return [
            Candidate((self.seed, self.number, index), sign) for index in range(size // len(signs)) for sign in signs
        ]

    def _noise(self, seed: tuple[int, ...]) -> list[np.ndarray]:
        random = np.random.default_rng(seed)
        return [random.standard_normal(part.shape, np.float32) for part in self.weights]

    def model_of(self, candidate: Candidate) -> bytes:
        scale, noise = np.float32(candidate.sign * self.sigma), self._noise(candidate.seed)
        return self.model.filled([part + scale * change for part, change in zip(self.weights, noise, strict=True)])

    def gradient(self, candidates: Sequence[Candidate], utilities: np.ndarray) -> list[np.ndarray]:
        """Of minus the utility, so that descending it raises the fitness."""
        total = [np.zeros_like(part) for part in self.weights]
        for seed, group in itertools.groupby(zip(candidates, utilities, strict=True), lambda pair: pair[0].seed):
            if pull := sum(candidate.sign * utility for candidate, utility in group):
                for part, noise in zip(total, self._noise(seed), strict=True):
                    part -= np.float32(pull / (len(candidates) * self.sigma)) * noise
        return total


def utilities_of(fitness: np.ndarray, shaping: str) -> np.ndarray:
    """They add up to 0. Equal scores get equal utilities, so a generation of equals gets none."""
    if fitness.min() == fitness.max():
        return np.zeros(len(fitness))
    if shaping == "standardised":
        scaled = fitness / np.abs(fitness).max()  # Or the squares of large scores would overflow.
        return np.asarray((scaled - scaled.mean()) / scaled.std())
    ordered = np.sort(fitness)
    ranks = (np.searchsorted(ordered, fitness, "left") + np.searchsorted(ordered, fitness, "right") - 1) / 2
    return np.asarray(ranks / (len(fitness) - 1) - 0.5)


def mean_fitness(parameters: NESAgentParameters, episodes: Sequence[EpisodeSummary]) -> float:
    function = parameters.fitness or (lambda episode: episode.reward)
    try:
        total = math.fsum(map(function, episodes))
    except Exception as error:  # The user's own code.
        keys = ", ".join(map(str, episodes[0].info)) or "nothing"
        raise parameters.error("fitness", f"it failed with {error!r}. Mend it; an episode's info has {keys}.") from None
    if not math.isfinite(total):
        raise RunError(f"The preset's fitness function gave {total}. Make it give a number for every episode.")
    return total / len(episodes)
