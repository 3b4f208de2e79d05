"""Copies of a Gymnasium environment as the slots of one batch environment."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.data.replay_buffer import Experience
from coach_ext.data.task import Task
from coach_ext.data.transitions import REWARD, TERMINATED
from coach_ext.environments.loop import Step

#: A key of a step's `info`: the (reward, terminated) to learn from, where they differ from the score's.
LESSON = "coach_ext_lesson"
SCORES: dict[str, Callable[[list[float]], float]] = {"sum": math.fsum, "highest": max}


class TaskEpisode(NamedTuple):
    seed: int
    number: int
    #: Cuts it short before the environment would.
    most_steps: int | None = None


def task_episodes(seed: int, purpose: str) -> Iterator[TaskEpisode]:
    """Endless, and different for each seed and purpose."""
    for number in itertools.count():
        state = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), number]).generate_state(1)
        yield TaskEpisode(int(state[0]) >> 1, number)


@dataclass
class TaskResult:
    episode: TaskEpisode
    #: As the environment took them.
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    terminated: bool = False
    #: A key of SCORES.
    score: str = "sum"

    @property
    def reward(self) -> float:
        return SCORES[self.score](self.rewards) if self.rewards else 0.0

    @property
    def number(self) -> int:
        return self.episode.number

    @property
    def steps(self) -> int:
        return len(self.rewards)


class VectorEnv:
    """Implements `BatchEnvironment`. Observations are unfiltered."""

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        task: Task,
        slots: int,
        *,
        shown: gymnasium.Env | None = None,
        narrates: bool = False,
        score: str = "sum",
    ) -> None:
        """`shown` plays in the first slot, and stays its owner's to close. `narrates` prints every step."""
        self.task, self.slots, self._make, self._shown, self._narrates = task, slots, make, shown, narrates
        self._copies, self._score = {0: shown} if shown else {}, score
        self.playing: dict[int, TaskResult] = {}
        #: By slot, the observation as the environment gave it.
        self.native: dict[int, Any] = {}
        self._latest = {name: np.zeros((slots, *space.shape), space.dtype) for name, space in task.observations.items()}
        self._latest[EPISODE_START] = np.zeros(slots, bool)
        self._rewards, self._terminated = np.zeros(slots, np.float32), np.zeros(slots, bool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for copy in self._copies.values():
            if copy is not self._shown:
                copy.close()

    def _see(self, slot: int, observation: Any, at_start: bool) -> None:
        self.native[slot], self._latest[EPISODE_START][slot] = observation, at_start
        try:
            leaves = self.task.leaves(observation)
            for name, space in self.task.observations.items():
                self._latest[name][slot] = np.reshape(leaves[name], space.shape)
        except (KeyError, TypeError, ValueError) as error:
            raise RunError(
                f"The environment gave an observation that is not of its observation_space ({error}). "
                "Try it with gymnasium.utils.env_checker.check_env."
            ) from None

    def begin(self, slot: int, episode: TaskEpisode) -> None:
        if slot not in self._copies:
            self._copies[slot] = self._make()
        self.playing[slot] = TaskResult(episode, score=self._score)
        self._see(slot, self._copies[slot].reset(seed=episode.seed)[0], at_start=True)

    def episode(self, slot: int) -> TaskEpisode:
        return self.playing[slot].episode

    def observe(self, slots: np.ndarray) -> Batch:
        return {name: values[slots] for name, values in self._latest.items()}

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, TaskResult]:
        finished = {}
        for slot, row in zip(slots.tolist(), actions, strict=True):
            result, action = self.playing[slot], self.task.native_action(row, self.native[slot])
            observation, reward, result.terminated, truncated, info = self._copies[slot].step(action)
            if not math.isfinite(reward := float(reward)):
                raise RunError(f"The environment gave the reward {reward}, in step {result.steps + 1}. Mend it.")
            result.actions.append(action)
            result.rewards.append(reward)
            result.infos.append(dict(info))
            self._rewards[slot], self._terminated[slot] = info.get(LESSON, (reward, result.terminated))
            self._see(slot, observation, at_start=False)
            if self._narrates:
                console.say(f"Episode {result.episode.number}, step {result.steps}: action {action}, reward {reward:g}")
            if result.terminated or truncated or result.steps == result.episode.most_steps:
                finished[slot] = result
        return finished

    def experience(self, step: Step[TaskResult]) -> Experience:
        """Of the step just taken. An ended episode's slot still shows its last observation."""
        slots = step.slots
        return Experience(
            slots, step.observations, step.actions, self._rewards[slots], self._terminated[slots], self.observe(slots)
        )

    def outcomes(self, slots: np.ndarray) -> Batch:
        playing = [self.playing[slot] for slot in slots.tolist()]
        rewards, ends = [result.rewards[-1] for result in playing], [result.terminated for result in playing]
        return {REWARD: np.array(rewards), TERMINATED: np.array(ends, bool)}


@dataclass(frozen=True)
class ScriptedActor:
    """A function from the environment's own observation to its own action."""

    environment: VectorEnv
    function: Callable[[Any], Any]

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        native, task = self.environment.native, self.environment.task
        return np.stack([task.action_row(self.function(native[slot])) for slot in slots.tolist()])
