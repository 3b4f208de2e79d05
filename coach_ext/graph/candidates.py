"""Plays and scores the candidates of evolution, in this process or in a worker. It needs no TensorFlow."""

import contextlib
import itertools
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.agents.population import Candidate, Generation, Score, mean_fitness
from coach_ext.core.steps import RunPhase
from coach_ext.environments.loop import BatchEnvironment, play, results
from coach_ext.graph.setting import Setting
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.policy.contract import Contract
from coach_ext.policy.saved import SavedPolicy


class Scorer:
    """A score depends on the candidate and its generation alone, so not on who finds it, nor after what."""

    def __init__(self, parameters: NESAgentParameters, contract: Contract, setting: Setting, log_folder: Path) -> None:
        self._parameters, self._contract, self._setting, self._log_folder = parameters, contract, setting, log_folder
        self._open = contextlib.ExitStack()
        self._environment: BatchEnvironment[Any, Any] | None = None

    def __call__(self, candidates: Iterable[Candidate], generation: Generation) -> Generator[Score, None, None]:
        parameters, setting, count = self._parameters, self._setting, self._parameters.episodes_per_candidate
        self._environment = self._environment or self._open.enter_context(
            setting.open(self._contract.pipelines, RunPhase.TRAIN, count, self._log_folder)
        )
        drawn = itertools.islice(setting.random_episodes(generation.seed, f"generation {generation.number}"), count)
        episodes = [setting.shortened(episode, parameters.max_episode_steps) for episode in drawn]
        for candidate in candidates:
            actor = SavedPolicy(self._contract, generation.model_of(candidate)).actor()
            played = [setting.summary(result) for result in results(play(self._environment, actor, episodes))]
            reward = float(np.mean([episode.reward for episode in played]))
            yield Score(mean_fitness(parameters, played), reward, sum(episode.length for episode in played))

    def close(self) -> None:
        self._open.close()
