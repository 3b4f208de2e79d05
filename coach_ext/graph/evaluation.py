"""Plays a saved policy through the same episodes at each evaluation, so that evaluations can be compared.

It has environments and random numbers of its own, so training goes on as if it had not happened.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, RunPhase
from coach_ext.environments.exploration import exploring
from coach_ext.environments.loop import play
from coach_ext.graph.plan import Plan
from coach_ext.graph.setting import Evaluation
from coach_ext.policy.saved import SavedPolicy

_TYPICAL_EPISODE_STEPS = 500


def evaluate(
    plan: Plan, policy: SavedPolicy, length: EnvironmentSteps | EnvironmentEpisodes, seed: int, log_folder: Path,
    label: str = "", *, explores: bool = True,
) -> Evaluation:  # fmt: skip
    """`explores` adds the preset's evaluation noise or epsilon."""
    setting, counts_steps, own = plan.place, isinstance(length, EnvironmentSteps), policy.actor()
    actor = exploring(own, plan.agent, policy.contract.actions, np.random.default_rng(seed), None) if explores else own
    results, steps = [], 0

    def episodes() -> Iterator[Any]:
        for begun, episode in enumerate(setting.evaluation_episodes(seed)):
            if (steps if counts_steps else begun) >= length.num_steps:
                return
            yield episode

    slots = length.num_steps // (_TYPICAL_EPISODE_STEPS if counts_steps else 1)
    with setting.open(policy.contract.pipelines, RunPhase.TEST, slots, log_folder) as environment:
        for step in play(environment, actor, episodes()):
            steps += len(step.slots)
            results += setting.finished_in(step, own)
    return setting.evaluation(label, sorted(results, key=lambda result: result.episode.number), seed)
