"""The episodes that a run plays in its heat-up, and between its training steps."""

import contextlib
from collections.abc import Generator
from typing import NamedTuple

from coach_ext.core.schedules import EnvironmentEpisodes, EnvironmentSteps, RunPhase
from coach_ext.core.signals import EPISODE_LENGTH, TRAINING_REWARD
from coach_ext.data.replay_buffer import ReplayBuffer
from coach_ext.environments.loop import Actor, play
from coach_ext.graph.run import Run


class _Played(NamedTuple):
    """What one step of all the slots adds up to."""

    steps: int
    finished_episodes: int


class Player:
    """Plays random episodes, which go on from one call to the next. Each step is added to `replay`, if there is one.

    The environment is opened at the first step, so a run that never plays needs none.
    """

    def __init__(self, run: Run, actor: Actor, phase: RunPhase, replay: ReplayBuffer | None) -> None:
        self._run = run
        self._actor = actor
        self._phase = phase
        self._replay = replay
        self._steps = self._play_endlessly()
        #: What is left to play. Several slots may overshoot a length, and the next call then plays that much less.
        self._owed = 0

    def play(self, length: EnvironmentSteps | EnvironmentEpisodes) -> None:
        self._owed += length.num_steps
        while self._owed > 0:
            played = next(self._steps)
            self._owed -= played.steps if isinstance(length, EnvironmentSteps) else played.finished_episodes

    def close(self) -> None:
        self._steps.close()

    def _play_endlessly(self) -> Generator[_Played, None, None]:
        """Take one step in every slot for each item that is asked for, and count and log it in the run."""
        run = self._run
        progress = run.progress
        domain = run.plan.acting_domain
        purpose = f"{self._phase.value} from step {progress.environment_steps}"
        episodes = domain.random_episodes(progress.seed, purpose)
        with domain.open(run.plan.spec.pipelines, self._phase, domain.playing_slots, run.folder) as environment:
            for step in play(environment, self._actor, episodes):
                progress.environment_steps += len(step.slots)
                if self._replay:
                    self._replay.add(environment.experience(step))
                for result in step.finished.values():
                    progress.episodes += 1
                    run.log({EPISODE_LENGTH: result.steps, TRAINING_REWARD: result.reward}, self._phase)
                    run.videos.offer(self._phase, [result], progress.training_steps)
                yield _Played(steps=len(step.slots), finished_episodes=len(step.finished))


def heat_up(run: Run, actor: Actor, replay: ReplayBuffer | None) -> None:
    """Play what is left of the schedule's heat-up. What was played counts even if the run is interrupted."""
    progress = run.progress
    length = run.plan.schedule.heatup_steps
    remaining: EnvironmentSteps | EnvironmentEpisodes
    if isinstance(length, EnvironmentSteps):
        remaining = EnvironmentSteps(max(length.num_steps - progress.heatup_steps, 0))
    else:
        remaining = EnvironmentEpisodes(max(length.num_steps - progress.heatup_episodes, 0))
    try:
        with contextlib.closing(Player(run, actor, RunPhase.HEATUP, replay)) as player:
            player.play(remaining)
    finally:
        progress.heatup_steps = progress.environment_steps
        progress.heatup_episodes = progress.episodes
