"""Play outside evaluation: the heat-up, and the exploration between training steps."""

import contextlib
from collections.abc import Generator

from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, RunPhase
from coach_ext.environments.loop import Actor, play
from coach_ext.graph.run import Run


class Player:
    """One car on random routes. An episode goes on from one call to the next."""

    def __init__(self, run: Run, actor: Actor, phase: RunPhase) -> None:
        self._run, self._actor, self._phase = run, actor, phase
        self._endings = self._steps()

    def _steps(self) -> Generator[bool, None, None]:
        run, plan = self._run, self._run.plan
        purpose = f"{self._phase.value} from step {run.progress.environment_steps}"
        episodes = plan.driving.random_episodes(run.progress.seed, purpose)
        with plan.driving.backend.open(plan.driving.town, plan.contract.pipelines, 1, run.folder) as environment:
            environment.keeps_footage = plan.films
            for step in play(environment, self._actor, episodes):
                run.progress.environment_steps += 1
                for result in step.finished.values():
                    run.progress.episodes += 1
                    run.log({"Episode Length": len(result.trace), "Training Reward": result.reward}, self._phase)
                    run.filming.offer(plan.driving.town, self._phase, [result])
                yield bool(step.finished)

    def play(self, length: EnvironmentSteps | EnvironmentEpisodes) -> None:
        left = length.num_steps
        while left:
            ended = next(self._endings)
            left -= ended or isinstance(length, EnvironmentSteps)

    def close(self) -> None:
        self._endings.close()


def heat_up(run: Run, actor: Actor) -> None:
    with contextlib.closing(Player(run, actor, RunPhase.HEATUP)) as player:
        player.play(run.plan.schedule.heatup_steps)
    run.progress.heatup_steps, run.progress.heatup_episodes = run.progress.environment_steps, run.progress.episodes
