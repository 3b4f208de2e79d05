"""The schedule of a training run: heat up, play and train, evaluate at intervals, and keep the best and the last."""

import contextlib
import math
import shlex
import time
from collections.abc import Generator
from pathlib import Path

import numpy as np

from coach_ext.agents.base import EPISODES_PLAYED, STEPS_PLAYED, Agent
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.files import copy_whole
from coach_ext.core.plain import to_json
from coach_ext.core.schedules import EnvironmentEpisodes, EnvironmentSteps, RunPhase, TrainingSteps
from coach_ext.core.signals import CONSTANT_ERROR, FITNESS, VALIDATION_ERROR, Row
from coach_ext.data.replay import Replay
from coach_ext.environments.exploration import RandomActor, exploring
from coach_ext.environments.loop import Actor, play
from coach_ext.graph.checkpoints import Checkpoint, ranking_signal, write_checkpoint
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import REPLAY_FOLDER, result_in
from coach_ext.parameters.schedule import Duration
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import BEST_NAME, CHECKPOINT_FOLDER, LAST_NAME, SavedPolicy

_MOST_STEPS_PER_ROW, _FEWEST_ROWS = 50, 50


class Player:
    """Random episodes, which go on from one call to the next. Each step is added to `replay`, if there is one."""

    def __init__(self, run: Run, actor: Actor, phase: RunPhase, replay: Replay | None) -> None:
        self._run, self._actor, self._phase, self._replay = run, actor, phase, replay
        self._counts = self._steps()
        #: Several slots may overshoot a length. The next call then plays that much less.
        self._owed = 0

    def _steps(self) -> Generator[tuple[int, int], None, None]:
        """Yields the steps that were taken, and the episodes that ended."""
        run, plan, domain = self._run, self._run.plan, self._run.plan.domain
        episodes = domain.random_episodes(
            run.progress.seed, f"{self._phase.value} from step {run.progress.environment_steps}"
        )
        with domain.open(plan.spec.pipelines, self._phase, domain.playing_slots, run.folder) as environment:
            for step in play(environment, self._actor, episodes):
                run.progress.environment_steps += len(step.slots)
                if self._replay:
                    self._replay.add(environment.experience(step))
                for result in step.finished.values():
                    run.progress.episodes += 1
                    run.log({"Episode Length": result.steps, "Training Reward": result.reward}, self._phase)
                    run.videos.offer(self._phase, [result], run.progress.training_steps)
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


class Trainer:
    def __init__(self, run: Run, agent: Agent, options: RunOptions) -> None:
        self._run, self._agent, self._options, self._plan, self._progress = run, agent, options, run.plan, run.progress
        self._last, self._best = (run.folder / CHECKPOINT_FOLDER / name for name in (LAST_NAME, BEST_NAME))
        self._kept_replay = agent.replay if agent.replay and agent.replay.is_kept and options.saves_replay else None
        self._conditions = run.plan.domain.conditions(run.label)
        self._ranking: dict[str, str] = {}
        self._saved_at = time.monotonic()
        self._signals: list[Row] = []

    def carry_over(self, restored: Checkpoint, path: Path) -> None:
        """Continue an earlier run's curve and replay and, if the whole run was given, keep its best policy."""
        progress, replay, self._ranking = self._progress, self._agent.replay, restored.ranking
        console.say(f"Restored {path}, at training step {progress.training_steps:,}.")
        for row in restored.curve:
            self._run.curve.add(row)
        # A run may have been killed after it ranked its last policy, and before it copied that.
        earlier_best = path if progress.best_training_steps == progress.training_steps else path.with_name(BEST_NAME)
        # Where a checkpoint does not say, its run's result still tells which simulator gave the scores.
        label = result_in(path.resolve().parents[1]).get("backend_label", self._run.label)
        if moved := progress.conditions != self._conditions if progress.conditions else label != self._run.label:
            console.warn("It was trained in another environment, so its best policy and any replay are left behind.")
        if path != self._options.restore and earlier_best.exists() and not moved:
            copy_whole(earlier_best, self._best)
        else:
            progress.forget_best()
        if self._kept_replay and not moved:
            self._kept_replay.restore(
                path.with_name(REPLAY_FOLDER), progress.replay_rows, self._last.with_name(REPLAY_FOLDER)
            )
        elif replay and replay.is_kept:
            replay.begin_at(progress.replay_rows)

    def follow_schedule(self) -> None:
        plan, progress, agent = self._plan, self._progress, self._agent
        progress.conditions = self._conditions
        random, actions = np.random.default_rng([progress.seed, progress.environment_steps]), plan.spec.actions
        try:
            if not progress.training_steps:
                heat_up(self._run, RandomActor(actions, random), agent.replay)
                if agent._evaluates_first:
                    self._assess()
            actor = PolicyActor(agent.spec, lambda batch: agent.playing_outputs(batch, random))
            explorer = exploring(actor, plan.agent, actions, random, progress.environment_steps - progress.heatup_steps)
            with contextlib.closing(Player(self._run, explorer, RunPhase.TRAIN, agent.replay)) as player:
                self._improve(player)
        except KeyboardInterrupt:
            progress.training_steps = agent.model.steps
            self._save()
            self._say_how_to_resume(f"Saved at step {progress.training_steps:,}.")
            raise
        except OSError:
            if self._last.exists():
                self._say_how_to_resume("The last checkpoint is unharmed.")
            raise
        agent.finish(self._run.folder)
        if not plan.schedule.evaluation_steps.num_steps and progress.best_validation_error is not None:
            console.say(
                f"The best policy, from step {progress.best_training_steps:,}, has a validation error of "
                f"{progress.best_validation_error:.3f} (constant predictor {progress.constant_validation_error:.3f})."
            )

    def _say_how_to_resume(self, opening: str) -> None:
        command = self._options.command or f"coach -p {shlex.quote(self._plan.preset)}"
        console.say(f"{opening} To resume:\n  {command} -crd {shlex.quote(str(self._run.folder))}")

    def _count(self, unit: Duration) -> int:
        progress = self._progress
        if isinstance(unit, TrainingSteps):
            return progress.training_steps
        if isinstance(unit, EnvironmentSteps):
            return progress.environment_steps - progress.heatup_steps
        return progress.episodes - progress.heatup_episodes

    def _improve(self, player: Player) -> None:
        total, period = self._plan.schedule.improve_steps, self._plan.schedule.steps_between_evaluation_periods
        steps_per_row = min(max(total.num_steps // _FEWEST_ROWS, 1), _MOST_STEPS_PER_ROW)
        with console.progress("Training", total.num_steps, self._count(total)) as update:
            while self._count(total) < total.num_steps:
                self._agent.between_steps(self._save)
                self._progress.labelled_steps = self._agent._labelled_steps
                periods = self._count(period) // period.num_steps
                player.play(self._plan.agent.algorithm.num_consecutive_playing_steps)
                self._train_once()
                update(self._count(total))
                if len(self._signals) >= steps_per_row:
                    self._run.log(self._mean_signals())
                if self._count(period) // period.num_steps > periods and self._count(total) < total.num_steps:
                    self._assess()
                    if reason := self._reason_to_stop():
                        console.say(f"Stopping early: {reason}.")
                        return
                elif time.monotonic() - self._saved_at > (self._options.checkpoint_seconds or math.inf):
                    self._save()
        self._assess()

    def _reason_to_stop(self) -> str | None:
        patience, enough = self._plan.schedule.early_stopping_patience, self._plan.schedule.stop_at_reward
        if patience and self._progress.evaluations_since_best >= patience:
            return f"{patience} evaluations in a row brought no improvement"
        if enough is not None and self._run.evaluation and self._run.evaluation.reward >= enough:
            return f"the reward has reached {enough:g}"
        return None

    def _train_once(self) -> None:
        signals = self._agent.train(self._progress.environment_steps)
        if not all(map(math.isfinite, signals.values())):
            raise RunError(
                f"The loss stopped being a number at step {self._progress.training_steps + 1:,}. Lower the learning "
                f"rate. Earlier checkpoints in {self._run.folder} are unchanged."
            )
        self._progress.training_steps = self._agent.model.steps
        self._progress.environment_steps += int(signals.pop(STEPS_PLAYED, 0))
        self._progress.episodes += int(signals.pop(EPISODES_PLAYED, 0))
        self._signals.append(signals)

    def _mean_signals(self) -> Row:
        signals, self._signals = self._signals, []
        names = {name: None for row in signals for name in row}
        return {f"{name}/Mean": float(np.mean([row[name] for row in signals if name in row])) for name in names}

    def _policy(self) -> SavedPolicy:
        with self._run.not_training():
            return SavedPolicy(self._agent.spec, self._agent.model.export())

    def _save(self, policy: SavedPolicy | None = None) -> SavedPolicy:
        plan, policy, replay = self._plan, policy or self._policy(), self._kept_replay
        with self._run.not_training():
            if replay:  # First, so that no checkpoint counts rows that the disk lacks.
                replay.save(self._last.with_name(REPLAY_FOLDER))
                self._progress.replay_rows = replay.count
            network, layout = plan.agent._network, plan.network_layout
            checkpoint = Checkpoint(
                self._progress, self._run.curve.rows, self._agent.state(), to_json(network and network.resolved()),
                layout.spaces if layout else {}, layout.command if layout else None, self._ranking,
            )  # fmt: skip
            write_checkpoint(self._last, policy, checkpoint)
            if replay:
                replay.prune(self._last.with_name(REPLAY_FOLDER))
        self._saved_at = time.monotonic()
        return policy

    def _assess(self) -> None:
        """Validate, evaluate, and save."""
        run, progress, policy, words = self._run, self._progress, self._policy(), []
        with run.not_training():
            row = self._mean_signals() | self._agent.validate()
        if CONSTANT_ERROR in row:
            words.append(f"validation error {row[VALIDATION_ERROR]:.3f} (constant predictor {row[CONSTANT_ERROR]:.3f})")
        if self._plan.schedule.evaluation_steps.num_steps:
            self._save(policy)  # A simulator that fails must not cost the training.
            row |= run.evaluate(policy, self._plan.schedule.evaluation_steps)
            assert run.evaluation
            if (
                fitness := self._agent.fitness(list(map(self._plan.domain.summary, run.evaluation.results)))
            ) is not None:
                row[FITNESS] = fitness
                words.append(f"fitness {fitness:.4g}")
            words.append(str(run.evaluation))
        run.log(row)
        ranking = {"signal": ranking_signal(row), "source": self._agent._score_source()}
        if progress.best_score is not None and ranking != ranking | self._ranking:
            console.warn(f"Earlier scores ({self._ranking['signal']}) are not comparable, so the best is chosen anew.")
            progress.forget_best()
        self._ranking, is_best = ranking, progress.rank(row, self._plan.target.min_reward_threshold)
        self._save(policy)
        if is_best:
            copy_whole(self._last, self._best)
            run.best_evaluation = run.evaluation
        run.write_result("running")
        played = f" ({progress.environment_steps:,} played)" if self._agent.replay or self._agent._plays_itself else ""
        console.say(f"Step {progress.training_steps:,}{played}: {'; '.join(words) or 'saved'}")
        if self._options.watcher:
            self._options.watcher(run)
