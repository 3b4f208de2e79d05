"""Natural evolution strategies (Wierstra et al., 2014), in the form of Salimans et al. (2017): Adam on the mean."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coach_ext.agents.base import EPISODES_PLAYED, STEPS_PLAYED, Agent, Plan
from coach_ext.core import console, interrupts
from coach_ext.core.declared import UnsupportedOption, refuse_unsupported
from coach_ext.core.errors import RunError
from coach_ext.core.schedules import RunPhase, value_at
from coach_ext.domains.acting import AnyActingDomain
from coach_ext.environments.loop import BatchEnvironment, play, results
from coach_ext.networks.learner import Learner, OnnxTemplate
from coach_ext.parameters.evolution import EpisodeSummary, NESAgentParameters
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.spec import PolicySpec
from coach_ext.workers.pool import Cluster, open_pool

_CANDIDATES_PER_TASK, _FLAT_GENERATIONS = 2, 5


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
    model: OnnxTemplate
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


class Scorer:
    """A score depends on the candidate and its generation alone, so not on who finds it. It needs no TensorFlow."""

    def __init__(
        self, parameters: NESAgentParameters, spec: PolicySpec, domain: AnyActingDomain, log_folder: Path
    ) -> None:
        self._parameters, self._spec, self._domain, self._log_folder = parameters, spec, domain, log_folder
        self._open = contextlib.ExitStack()
        self._environment: BatchEnvironment[Any, Any] | None = None

    def __call__(self, candidates: Iterable[Candidate], generation: Generation) -> Generator[Score, None, None]:
        parameters, domain, count = self._parameters, self._domain, self._parameters.episodes_per_candidate
        self._environment = self._environment or self._open.enter_context(
            domain.open(self._spec.pipelines, RunPhase.TRAIN, count, self._log_folder)
        )
        drawn = itertools.islice(domain.random_episodes(generation.seed, f"generation {generation.number}"), count)
        episodes = [domain.shortened(episode, parameters.max_episode_steps) for episode in drawn]
        for candidate in candidates:
            actor = SavedPolicy(self._spec, generation.model_of(candidate)).actor()
            played = [domain.summary(result) for result in results(play(self._environment, actor, episodes))]
            reward = float(np.mean([episode.reward for episode in played]))
            yield Score(mean_fitness(parameters, played), reward, sum(episode.length for episode in played))

    def close(self) -> None:
        self._open.close()


class Evolution(Agent, parameters=NESAgentParameters):
    model: Learner
    evaluates_first = plays_itself = True

    @classmethod
    def check(cls, plan: Plan) -> None:
        domain, schedule = plan.acting_domain, plan.schedule
        refuse_unsupported(
            "in evolution only the candidates play",
            UnsupportedOption(schedule, "heatup_steps", schedule.heatup_steps.num_steps),
            UnsupportedOption(
                domain.environment, "num_envs", domain.playing_slots > 1, "Use episodes_per_candidate, or -n"
            ),
        )

    @classmethod
    def check_workers(cls, plan: Plan, cluster: Cluster) -> None:
        plan.domain.check_workers()

    def build(self) -> None:
        self._pool, self.model = self._held.enter_context(open_pool(self._cluster)), self.new_learner(None)
        blocks = self.model.network.blocks
        self._evolving = [item for name in self.plan.layout.acting_blocks() for item in blocks[name].trainable_weights]
        # Random output weights would outweigh a small sigma, so that all candidates act alike and none is fitter.
        # A checkpoint or an initial policy is loaded after this.
        for item in self.plan.layout.heads.values():
            for variable in (part for name in item.branches for part in blocks[name].trainable_weights[-2:]):
                variable.assign(np.zeros(variable.shape, np.float32))
        self._flat_generations = 0

    def begin(self, folder: Path, earlier_run: Path | None) -> None:
        scorer = Scorer(self.parameters, self.spec, self.plan.acting_domain, folder)
        self._held.callback(scorer.close)
        self._score = self._pool.spread(scorer, _CANDIDATES_PER_TASK) if self._pool else scorer
        self._template = self.model.template(self._evolving)  # Only now, since the other weights are frozen into it.

    def fitness(self, episodes: Sequence[EpisodeSummary]) -> float | None:
        return mean_fitness(self.parameters, episodes) if self.parameters.fitness else None

    def train(self, environment_steps: int) -> dict[str, float]:
        parameters, number = self.parameters, self.model.steps
        weights, sigma = [variable.numpy() for variable in self._evolving], value_at(parameters.sigma, number)
        generation = Generation(self.seed, number, self._template, weights, sigma)
        candidates = generation.candidates(parameters.population_size, parameters.mirrored_sampling)
        with interrupts.deferred(False):  # Playing takes long, and changes nothing.
            fitness, rewards, steps = np.array(list(self._score(candidates, generation))).T
        self._flat_generations = self._flat_generations + 1 if fitness.min() == fitness.max() else 0
        if self._flat_generations == _FLAT_GENERATIONS:
            console.warn(
                f"In {_FLAT_GENERATIONS} generations in a row, all candidates were equally fit, so nothing is learnt. "
                f"Unless {fitness[0]:g} is the best possible, raise sigma, or use a fitness that tells them apart."
            )
        gradient = generation.gradient(candidates, utilities_of(fitness, parameters.fitness_shaping))
        parts = dict(zip(map(id, self._evolving), gradient, strict=True))
        signals = self.model.optimiser.descend(
            [parts.get(id(item), np.zeros(item.shape, np.float32)) for item in self.model.network.trainable_variables]
        )
        return signals | {
            **{"Fitness": fitness.mean(), "Best Fitness": fitness.max(), "Candidate Reward": rewards.mean()},
            STEPS_PLAYED: steps.sum(),
            EPISODES_PLAYED: len(candidates) * parameters.episodes_per_candidate,
        }
