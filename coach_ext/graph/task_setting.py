"""A Gymnasium or PettingZoo task as a preset's setting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.plain import to_json
from coach_ext.core.spaces import Space
from coach_ext.core.steps import RunPhase
from coach_ext.core.video import Shot
from coach_ext.data.task import Task
from coach_ext.environments.copies import Copies, TaskEpisode, TaskResult, task_episodes
from coach_ext.environments.levels import make_level
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.setting import Film, Setting
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.parameters.tasks import GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.contract import Contract
from coach_ext.policy.saved import SavedPolicy

_MOST_EVALUATION_SLOTS = 16


@dataclass(frozen=True)
class TaskSetting(Setting):
    environment: GymEnvironmentParameters
    #: The level's full name.
    level: str
    task: Task
    visualization: VisualizationParameters
    _open: dict[tuple[str, str], gymnasium.Env] = field(default_factory=dict)

    @property
    def backend_name(self) -> str:
        return "pettingzoo" if self.task.agents else "gymnasium"

    @property
    def playing_slots(self) -> int:
        return self.environment.num_envs

    def identify(self, log_folder: Path, data_origin: str) -> str:
        return self.level

    @property
    def conditions(self) -> dict[str, Any]:
        left_out = ("class", "level", "levels", "num_envs")
        return {"simulator": self.level} | {
            name: value for name, value in to_json(self.environment).items() if name not in left_out
        }

    def _drawing(self, mode: str, purpose: str) -> gymnasium.Env:
        """It stays open until the run ends, since closing one pygame environment takes the display from the others."""
        if (mode, purpose) not in self._open:
            self._open[mode, purpose] = make_level(self.environment, mode)
        return self._open[mode, purpose]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def copies(self, slots: int, purpose: str = "recording") -> Copies:
        shown = self._drawing("human", purpose) if self.visualization.render else None
        narrates = self.visualization.verbosity == "high"
        return Copies(lambda: make_level(self.environment), self.task, slots, shown=shown, narrates=narrates)

    def open(self, pipelines: Mapping[str, Pipeline], phase: RunPhase, wanted_slots: int, log_folder: Path) -> Copies:
        if phase is not RunPhase.TEST:
            return self.copies(wanted_slots, "play")
        watched = self.visualization.render or self.visualization.verbosity == "high"
        return self.copies(1 if watched else min(max(wanted_slots, 1), _MOST_EVALUATION_SLOTS), "evaluation")

    def random_episodes(self, seed: int, purpose: str) -> Iterator[TaskEpisode]:
        return task_episodes(seed, purpose)

    def shortened(self, episode: TaskEpisode, most_steps: int | None) -> TaskEpisode:
        return episode._replace(most_steps=most_steps)

    def summary(self, result: TaskResult) -> EpisodeSummary:
        return EpisodeSummary(result.reward, result.steps, result.infos)

    def admit(self, name: str, policy: SavedPolicy, contract: Contract) -> SavedPolicy:
        own = policy.contract
        if not own.task:
            raise InputError(
                f"{name} is a driver, and cannot act in {self.level}. Give a policy that was trained there."
            )
        theirs = {key: pipeline.raw for key, pipeline in own.pipelines.items()} | {"action": own.actions}
        ours = self.task.observations | {"action": self.task.actions}
        for key, space in theirs.items():
            if key not in ours or _outline(space) != _outline(ours[key]):
                raise InputError(
                    f"{name} cannot act in {self.level}: its {key} is [{space}], and the environment's is "
                    f"[{ours.get(key, 'absent')}]. Choose its own level with -lvl."
                )
        return policy

    def film(self, phase: RunPhase, result: TaskResult, label: str) -> Film:
        environment = self._drawing("rgb_array", "film")
        return Film(_replayed(environment, result), label, float(environment.metadata.get("render_fps") or 30))


def _replayed(environment: gymnasium.Env, result: TaskResult) -> Iterator[Shot]:
    """The same seed and actions give the same episode, so nothing is rendered before it proves worth it."""
    environment.reset(seed=result.episode.seed)
    total = 0.0
    yield Shot(np.asarray(environment.render()), "reward 0", None, {})
    for action in result.actions:
        _, reward, terminated, truncated, _ = environment.step(action)
        total += float(reward)
        yield Shot(np.asarray(environment.render()), f"reward {total:.4g}", None, {})
        if terminated or truncated:
            break


def _outline(space: Space) -> tuple[Any, ...]:
    """A policy cloned from a dataset alone may know other bounds, or another precision."""
    return space.kind, space.shape, space.is_discrete, space.names
