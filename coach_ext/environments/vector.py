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
#: The ways to make an episode's score from the rewards of its steps.
SCORES: dict[str, Callable[[list[float]], float]] = {"sum": math.fsum, "highest": max}


class TaskEpisode(NamedTuple):
    """What decides one episode of a task."""

    seed: int
    number: int
    #: A limit that cuts the episode short before the environment would.
    most_steps: int | None = None


def task_episodes(seed: int, purpose: str) -> Iterator[TaskEpisode]:
    """Yield episodes without end. They are different for each seed and purpose."""
    purpose_code = zlib.crc32(purpose.encode())
    for number in itertools.count():
        random_word = np.random.SeedSequence([seed, purpose_code, number]).generate_state(1)[0]
        episode_seed = int(random_word) >> 1  # It then fits a signed 32-bit integer.
        yield TaskEpisode(episode_seed, number)


@dataclass
class TaskResult:
    """What has happened in an episode so far. The lists have an item for each step."""

    episode: TaskEpisode
    #: The actions, as the environment took them.
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    terminated: bool = False
    #: A key of SCORES.
    score: str = "sum"

    @property
    def reward(self) -> float:
        """The episode's score."""
        return SCORES[self.score](self.rewards) if self.rewards else 0.0

    @property
    def number(self) -> int:
        return self.episode.number

    @property
    def steps(self) -> int:
        return len(self.rewards)


class VectorEnv:
    """Implements `BatchEnvironment` with a copy of a Gymnasium environment in each slot. Observations are unfiltered.

    Args:
        make: Makes a copy, when a slot is first used.
        task: The environment's spaces.
        slots: How many episodes may be played at once.
        shown: A copy that plays in the first slot. It stays its owner's to close.
        narrates: Whether every step is printed.
        score: A key of SCORES.
    """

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
        self.task = task
        self.slots = slots
        self._make = make
        self._shown = shown
        self._narrates = narrates
        self._score = score
        self._copies = {0: shown} if shown else {}
        #: By slot, the episode that was begun there last.
        self.playing: dict[int, TaskResult] = {}
        #: By slot, the observation as the environment gave it.
        self.native: dict[int, Any] = {}
        #: The same observations as named arrays, with a row for each slot.
        self._latest = {name: np.zeros((slots, *space.shape), space.dtype) for name, space in task.observations.items()}
        self._latest[EPISODE_START] = np.zeros(slots, bool)
        #: What there is to learn from each slot's last step. See LESSON.
        self._rewards = np.zeros(slots, np.float32)
        self._terminated = np.zeros(slots, bool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for copy in self._copies.values():
            if copy is not self._shown:
                copy.close()

    def _keep_observation(self, slot: int, observation: object, at_start: bool) -> None:
        self.native[slot] = observation
        self._latest[EPISODE_START][slot] = at_start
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
        observation = self._copies[slot].reset(seed=episode.seed)[0]
        self._keep_observation(slot, observation, at_start=True)

    def episode(self, slot: int) -> TaskEpisode:
        return self.playing[slot].episode

    def observe(self, slots: np.ndarray) -> Batch:
        return {name: values[slots] for name, values in self._latest.items()}

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, TaskResult]:
        finished = {}
        for slot, action_row in zip(slots.tolist(), actions, strict=True):
            has_ended = self._step_slot(slot, action_row)
            if has_ended:
                finished[slot] = self.playing[slot]
        return finished

    def _step_slot(self, slot: int, action_row: np.ndarray) -> bool:
        """Take one step in a slot, and return whether that has ended its episode."""
        result = self.playing[slot]
        action = self.task.native_action(action_row, self.native[slot])
        observation, reward, terminated, truncated, info = self._copies[slot].step(action)
        result.terminated = terminated
        reward = float(reward)
        if not math.isfinite(reward):
            raise RunError(f"The environment gave the reward {reward}, in step {result.steps + 1}. Mend it.")
        result.actions.append(action)
        result.rewards.append(reward)
        result.infos.append(dict(info))
        self._rewards[slot], self._terminated[slot] = info.get(LESSON, (reward, terminated))
        self._keep_observation(slot, observation, at_start=False)
        if self._narrates:
            console.say(f"Episode {result.episode.number}, step {result.steps}: action {action}, reward {reward:g}")
        return terminated or truncated or result.steps == result.episode.most_steps

    def experience(self, step: Step[TaskResult]) -> Experience:
        """Return the step just taken, for a replay buffer. An ended episode's slot still shows its last observation."""
        slots = step.slots
        next_observations = self.observe(slots)
        return Experience(
            slots, step.observations, step.actions, self._rewards[slots], self._terminated[slots], next_observations
        )

    def outcomes(self, slots: np.ndarray) -> Batch:
        playing = [self.playing[slot] for slot in slots.tolist()]
        return {
            REWARD: np.array([result.rewards[-1] for result in playing]),
            TERMINATED: np.array([result.terminated for result in playing], bool),
        }


@dataclass(frozen=True)
class ScriptedActor:
    """Implements `Actor` with a function from the environment's own observation to its own action."""

    environment: VectorEnv
    function: Callable[[Any], object]

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        rows = []
        for slot in slots.tolist():
            action = self.function(self.environment.native[slot])
            rows.append(self.environment.task.action_row(action))
        return np.stack(rows)
