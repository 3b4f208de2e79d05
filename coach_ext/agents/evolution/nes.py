"""Natural evolution strategies (Wierstra et al., 2014), in the form of Salimans et al. (2017): Adam on the mean."""

import contextlib
import itertools
import math
from collections import defaultdict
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
from coach_ext.core.signals import Row
from coach_ext.domains.acting import AnyActingDomain
from coach_ext.environments.loop import BatchEnvironment, play, results
from coach_ext.networks.learner import Learner, OnnxTemplate
from coach_ext.parameters.evolution import EpisodeSummary, NESAgentParameters
from coach_ext.policy.saved import SavedPolicy
from coach_ext.policy.spec import PolicySpec
from coach_ext.workers.pool import Cluster, open_pool

_CANDIDATES_PER_TASK = 2
#: After so many generations in a row in which all candidates are equally fit, the user is warned.
_FLAT_GENERATIONS = 5


class Candidate(NamedTuple):
    """A noisy copy of the network. It is known by the seed of its noise, and by the sign with which that is added."""

    seed: tuple[int, ...]
    sign: int


class Score(NamedTuple):
    """How a candidate played: its mean fitness and reward in an episode, and the steps of all its episodes."""

    fitness: float
    reward: float
    steps: int


@dataclass(frozen=True)
class Generation:
    """What all candidates of one generation share."""

    seed: int
    number: int
    model: OnnxTemplate
    #: The evolving weights, without noise.
    weights: list[np.ndarray]
    #: The noise's standard deviation.
    sigma: float

    def candidates(self, size: int, mirrored: bool) -> list[Candidate]:
        """Return a population of this size. If it is mirrored, neighbours have one noise with opposite signs."""
        signs = (1, -1) if mirrored else (1,)
        noise_seeds = [(self.seed, self.number, index) for index in range(size // len(signs))]
        return [Candidate(seed, sign) for seed in noise_seeds for sign in signs]

    def _noise(self, seed: tuple[int, ...]) -> list[np.ndarray]:
        """Return standard normal noise in the shape of each of the weights."""
        random = np.random.default_rng(seed)
        return [random.standard_normal(weight.shape, np.float32) for weight in self.weights]

    def model_of(self, candidate: Candidate) -> bytes:
        """Return the candidate's network as an ONNX model."""
        scale = np.float32(candidate.sign * self.sigma)
        noises = self._noise(candidate.seed)
        return self.model.filled([weight + scale * noise for weight, noise in zip(self.weights, noises, strict=True)])

    def gradient(self, candidates: Sequence[Candidate], utilities: np.ndarray) -> list[np.ndarray]:
        """Return the estimated gradient of minus the utility, so that descending it raises the fitness."""
        # Mirrored candidates share their noise, which is then drawn only once.
        pull_by_seed: dict[tuple[int, ...], float] = defaultdict(int)
        for candidate, utility in zip(candidates, utilities, strict=True):
            pull_by_seed[candidate.seed] += candidate.sign * utility

        gradients = [np.zeros_like(weight) for weight in self.weights]
        for seed, pull in pull_by_seed.items():
            if not pull:
                continue
            scale = np.float32(pull / (len(candidates) * self.sigma))
            for gradient, noise in zip(gradients, self._noise(seed), strict=True):
                gradient -= scale * noise
        return gradients


def utilities_of(fitness: np.ndarray, shaping: str) -> np.ndarray:
    """Return each candidate's weight in the gradient, by its "standardised" or its "ranked" fitness.

    The utilities add up to 0. Equal scores get equal utilities, so in a generation of equals all get 0.
    """
    if fitness.min() == fitness.max():
        return np.zeros(len(fitness))
    if shaping == "standardised":
        scaled = fitness / np.abs(fitness).max()  # Or the squares of large scores would overflow.
        return np.asarray((scaled - scaled.mean()) / scaled.std())
    # Equal scores share the mean of their ranks.
    ordered = np.sort(fitness)
    first_ranks = np.searchsorted(ordered, fitness, "left")
    last_ranks = np.searchsorted(ordered, fitness, "right") - 1
    ranks = (first_ranks + last_ranks) / 2
    return np.asarray(ranks / (len(fitness) - 1) - 0.5)


def mean_fitness(parameters: NESAgentParameters, episodes: Sequence[EpisodeSummary]) -> float:
    """Return the mean of the preset's fitness function over these episodes, or without one their mean reward."""
    fitness_of = parameters.fitness or (lambda episode: episode.reward)
    try:
        total = math.fsum(map(fitness_of, episodes))
    except Exception as error:  # The user's own code may raise anything.
        keys = ", ".join(map(str, episodes[0].info)) or "nothing"
        raise parameters.error("fitness", f"it failed with {error!r}. Mend it; an episode's info has {keys}.") from None
    if not math.isfinite(total):
        raise RunError(f"The preset's fitness function gave {total}. Make it give a number for every episode.")
    return total / len(episodes)


class Scorer:
    """Lets candidates play, in this process or on a worker. It needs no TensorFlow.

    A score depends on the candidate and its generation alone, and so not on which worker finds it.
    """

    def __init__(
        self, parameters: NESAgentParameters, spec: PolicySpec, domain: AnyActingDomain, log_folder: Path
    ) -> None:
        self._parameters = parameters
        self._spec = spec
        self._domain = domain
        self._log_folder = log_folder
        self._held = contextlib.ExitStack()
        #: It is opened at the first call, where the scorer runs, and stays open until `close`.
        self._environment: BatchEnvironment[Any, Any] | None = None

    def __call__(self, candidates: Iterable[Candidate], generation: Generation) -> Generator[Score, None, None]:
        """Yield each candidate's score. All candidates of a generation play the same episodes."""
        domain = self._domain
        episode_count = self._parameters.episodes_per_candidate
        if not self._environment:
            opening = domain.open(self._spec.pipelines, RunPhase.TRAIN, episode_count, self._log_folder)
            self._environment = self._held.enter_context(opening)
        endless_episodes = domain.random_episodes(generation.seed, f"generation {generation.number}")
        episodes = [
            domain.shortened(episode, self._parameters.max_episode_steps)
            for episode in itertools.islice(endless_episodes, episode_count)
        ]
        for candidate in candidates:
            actor = SavedPolicy(self._spec, generation.model_of(candidate)).actor()
            played = [domain.summary(result) for result in results(play(self._environment, actor, episodes))]
            yield Score(
                fitness=mean_fitness(self._parameters, played),
                reward=float(np.mean([episode.reward for episode in played])),
                steps=sum(episode.length for episode in played),
            )

    def close(self) -> None:
        self._held.close()


class Evolution(Agent, parameters=NESAgentParameters):
    """Each training step is a generation, which moves the weights towards those of its fitter candidates."""

    parameters: NESAgentParameters
    model: Learner
    evaluates_first = True
    plays_itself = True

    @classmethod
    def check(cls, plan: Plan) -> None:
        domain = plan.acting_domain
        refuse_unsupported(
            "in evolution only the candidates play",
            UnsupportedOption(plan.schedule, "heatup_steps", plan.schedule.heatup_steps.num_steps),
            UnsupportedOption(
                domain.environment, "num_envs", domain.playing_slots > 1, "Use episodes_per_candidate, or -n"
            ),
        )

    @classmethod
    def check_workers(cls, plan: Plan, cluster: Cluster) -> None:
        plan.domain.check_workers()

    def build(self) -> None:
        self._pool = self._held.enter_context(open_pool(self._cluster))
        self.model = self.new_learner(None)
        acting_blocks = [self.model.network.blocks[name] for name in self.plan.layout.acting_blocks()]
        #: Only the variables that have a say in the action get noise.
        self._evolving = [variable for block in acting_blocks for variable in block.trainable_weights]
        self._zero_output_layers()
        self._flat_generations = 0

    def _zero_output_layers(self) -> None:
        """Set the last layer of each head to 0. A checkpoint or an initial policy is loaded after this.

        Random output weights would outweigh a small sigma, so that all candidates act alike and none is fitter.
        """
        for head_layout in self.plan.layout.heads.values():
            for block_name in head_layout.branches:
                last_kernel_and_bias = self.model.network.blocks[block_name].trainable_weights[-2:]
                for variable in last_kernel_and_bias:
                    variable.assign(np.zeros(variable.shape, np.float32))

    def begin(self, folder: Path, earlier_run: Path | None) -> None:
        scorer = Scorer(self.parameters, self.spec, self.plan.acting_domain, folder)
        self._held.callback(scorer.close)
        self._score = self._pool.spread(scorer, _CANDIDATES_PER_TASK) if self._pool else scorer
        # The other weights are frozen into the template, so it is made after any checkpoint has been loaded.
        self._template = self.model.template(self._evolving)

    def fitness(self, episodes: Sequence[EpisodeSummary]) -> float | None:
        return mean_fitness(self.parameters, episodes) if self.parameters.fitness else None

    def train(self, environment_steps: int) -> Row:
        parameters = self.parameters
        generation = Generation(
            seed=self.seed,
            number=self.model.steps,
            model=self._template,
            weights=[variable.numpy() for variable in self._evolving],
            sigma=value_at(parameters.sigma, self.model.steps),
        )
        candidates = generation.candidates(parameters.population_size, parameters.mirrored_sampling)
        with interrupts.deferred(False):  # Playing takes long and changes nothing, so it may be interrupted.
            scores = list(self._score(candidates, generation))
        fitness, rewards, steps = np.array(scores).T
        self._warn_if_flat(fitness)

        utilities = utilities_of(fitness, parameters.fitness_shaping)
        signals = self._descend(generation.gradient(candidates, utilities))
        return signals | {
            "Fitness": fitness.mean(),
            "Best Fitness": fitness.max(),
            "Candidate Reward": rewards.mean(),
            STEPS_PLAYED: steps.sum(),
            EPISODES_PLAYED: len(candidates) * parameters.episodes_per_candidate,
        }

    def _warn_if_flat(self, fitness: np.ndarray) -> None:
        """Count the generations in a row whose candidates were all equally fit, and warn when there are too many."""
        is_flat = fitness.min() == fitness.max()
        self._flat_generations = self._flat_generations + 1 if is_flat else 0
        if self._flat_generations == _FLAT_GENERATIONS:
            console.warn(
                f"In {_FLAT_GENERATIONS} generations in a row, all candidates were equally fit, so nothing is learnt. "
                f"Unless {fitness[0]:g} is the best possible, raise sigma, or use a fitness that tells them apart."
            )

    def _descend(self, evolving_gradients: list[np.ndarray]) -> Row:
        """Take one step of Adam, in which the variables that do not evolve have a gradient of 0."""
        gradient_by_id = dict(zip(map(id, self._evolving), evolving_gradients, strict=True))
        gradients = [
            gradient_by_id.get(id(variable), np.zeros(variable.shape, np.float32))
            for variable in self.model.network.trainable_variables
        ]
        return self.model.optimiser.descend(gradients)
