"""Play outside evaluation: the heat-up, and the exploration between training steps."""

import contextlib
from collections.abc import Generator

from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, RunPhase
from coach_ext.data.replay import Replay
from coach_ext.environments.copies import Copies
from coach_ext.environments.loop import Actor, play
from coach_ext.graph.run import Run


class Player:
    """Random episodes, which go on from one call to the next. Each step is added to `replay`, if there is one."""

    def __init__(self, run: Run, actor: Actor, phase: RunPhase, replay: Replay | None) -> None:
        self._run, self._actor, self._phase, self._replay = run, actor, phase, replay
        self._counts = self._steps()
        #: Several slots may overshoot a length. The next call then plays that much less.
        self._owed = 0

    def _steps(self) -> Generator[tuple[int, int], None, None]:
        """Yields the steps that were taken, and the episodes that ended."""
        run, plan, setting = self._run, self._run.plan, self._run.plan.place
        episodes = setting.random_episodes(
            run.progress.seed, f"{self._phase.value} from step {run.progress.environment_steps}"
        )
        with setting.open(plan.contract.pipelines, self._phase, setting.playing_slots, run.folder) as environment:
            for step in play(environment, self._actor, episodes):
                run.progress.environment_steps += len(step.slots)
                if self._replay:
                    assert isinstance(environment, Copies)
                    self._replay.add(environment.experience(step))
                for result in step.finished.values():
                    run.progress.episodes += 1
                    run.log({"Episode Length": result.steps, "Training Reward": result.reward}, self._phase)
                    run.filming.offer(setting, self._phase, [result])
                yield len(step.slots), len(step.finished)

    def play(self, length: EnvironmentSteps | EnvironmentEpisodes) -> None:
        self._owed += length.num_steps
        while self._owed > 0:
            steps, episodes = next(self._counts)
            self._owed -= steps if isinstance(length, EnvironmentSteps) else episodes

    def close(self) -> None:
        self._counts.close()


def heat_up(run: Run, actor: Actor, replay: Replay | None) -> None:
    """Play what is left of it."""
    progress, length = run.progress, run.plan.schedule.heatup_steps
    done = progress.heatup_steps if isinstance(length, EnvironmentSteps) else progress.heatup_episodes
    try:
        with contextlib.closing(Player(run, actor, RunPhase.HEATUP, replay)) as player:
            player.play(type(length)(max(length.num_steps - done, 0)))
    finally:
        progress.heatup_steps, progress.heatup_episodes = progress.environment_steps, progress.episodes
