"""The schedule of a training run: heat up, play and train, evaluate at intervals, and keep the best and the last."""

import contextlib
import math
import shlex
import time
from pathlib import Path

import numpy as np

from coach_ext.agents.agent import EPISODES_PLAYED, STEPS_PLAYED, Agent, ValidationError
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.files import copy_whole
from coach_ext.core.signals import CONSTANT_ERROR, FITNESS, VALIDATION_ERROR
from coach_ext.core.steps import EnvironmentSteps, RunPhase, TrainingSteps
from coach_ext.data.replay import Rollout
from coach_ext.environments.exploration import RandomActor, exploring
from coach_ext.graph.checkpoints import Checkpoint, write_checkpoint
from coach_ext.graph.dagger import Rounds
from coach_ext.graph.play import Player, heat_up
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import REPLAY_FOLDER, Row
from coach_ext.graph.validation import error_signals, print_errors
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.parameters.schedule import Duration
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import BEST_NAME, CHECKPOINT_FOLDER, LAST_NAME, SavedPolicy

_MOST_STEPS_PER_ROW, _FEWEST_ROWS = 50, 50


class Trainer:
    def __init__(self, run: Run, agent: Agent, rounds: Rounds | None, options: RunOptions) -> None:
        self._run, self._agent, self._rounds, self._options = run, agent, rounds, options
        self._plan, self._progress = run.plan, run.progress
        self._last, self._best = (run.folder / CHECKPOINT_FOLDER / name for name in (LAST_NAME, BEST_NAME))
        # A rollout is used up by each training step, so there is nothing of it to keep.
        self._kept_replay = None if isinstance(agent.replay, Rollout) or not options.saves_replay else agent.replay
        self._conditions = run.plan.setting.conditions if run.plan.setting else {}
        self._evolves = isinstance(run.plan.agent, NESAgentParameters)
        self._saved_at = time.monotonic()
        self._signals: list[Row] = []

    def carry_over(self, restored: Checkpoint, path: Path) -> None:
        """Continue an earlier run's curve, replay and rounds and, if the whole run was given, keep its best policy."""
        progress = self._progress
        console.say(f"Restored {path}, at training step {progress.training_steps:,}.")
        for row in restored.curve:
            self._run.curve.add(row)
        # A run may have been killed after it ranked its last policy, and before it copied that.
        earlier_best = path if progress.best_training_steps == progress.training_steps else path.with_name(BEST_NAME)
        if moved := progress.conditions != self._conditions:
            console.warn("It was trained in another environment, so its best policy and any replay are left behind.")
        if path != self._options.restore and earlier_best.exists() and not moved:
            copy_whole(earlier_best, self._best)
        else:
            progress.best_score = progress.best_evaluation_reward = progress.best_training_steps = None
            progress.evaluations_since_best = 0
        if self._kept_replay and not moved:
            self._kept_replay.restore(
                path.with_name(REPLAY_FOLDER), progress.replay_rows, self._last.with_name(REPLAY_FOLDER)
            )
        elif self._agent.replay and not isinstance(self._agent.replay, Rollout):
            self._agent.replay.begin_at(progress.replay_rows)
        if self._rounds:
            self._rounds.carry_over(path.resolve().parents[1])

    def follow_schedule(self) -> None:
        plan, progress, agent = self._plan, self._progress, self._agent
        progress.conditions = self._conditions
        random, actions = np.random.default_rng([progress.seed, progress.environment_steps]), plan.contract.actions
        try:
            if not progress.training_steps:
                heat_up(self._run, RandomActor(actions, random), agent.replay)
                if self._evolves:  # So that the best policy is never worse than the one that is refined.
                    self._assess()
            actor = PolicyActor(agent.contract, lambda batch: agent.playing_outputs(batch, random))
            explorer = exploring(actor, plan.agent, actions, random, progress.environment_steps - progress.heatup_steps)
            with contextlib.closing(Player(self._run, explorer, RunPhase.TRAIN, agent.replay)) as player:
                errors = self._improve(player)
        except KeyboardInterrupt:
            progress.training_steps = agent.model.steps
            self._save()
            self._say_how_to_resume(f"Saved at step {progress.training_steps:,}.")
            raise
        except OSError:
            if self._last.exists():
                self._say_how_to_resume("The last checkpoint is unharmed.")
            raise
        if errors:
            print_errors(errors, actions)
        if not plan.schedule.evaluation_steps.num_steps and progress.best_validation_error is not None:
            console.say(
                f"The best policy, from step {progress.best_training_steps:,}, has a validation error of "
                f"{progress.best_validation_error:.3f} (constant predictor {progress.constant_validation_error:.3f})."
            )

    def _say_how_to_resume(self, opening: str) -> None:
        command = self._options.command or f"coach -p {shlex.quote(self._options.preset)}"
        console.say(f"{opening} To resume:\n  {command} -crd {shlex.quote(str(self._run.folder))}")

    def _count(self, unit: Duration) -> int:
        progress = self._progress
        if isinstance(unit, TrainingSteps):
            return progress.training_steps
        if isinstance(unit, EnvironmentSteps):
            return progress.environment_steps - progress.heatup_steps
        return progress.episodes - progress.heatup_episodes

    def _improve(self, player: Player) -> dict[str, ValidationError]:
        """Returns the errors of the last assessment."""
        total, period = self._plan.schedule.improve_steps, self._plan.schedule.steps_between_evaluation_periods
        steps_per_row = min(max(total.num_steps // _FEWEST_ROWS, 1), _MOST_STEPS_PER_ROW)
        with console.progress("Training", total.num_steps, self._count(total)) as update:
            while self._count(total) < total.num_steps:
                if self._rounds and self._rounds.is_due():
                    # Saved first, so that an interrupted round resumes with the policy that began it.
                    self._rounds.play(self._save())
                periods = self._count(period) // period.num_steps
                player.play(self._plan.agent.algorithm.num_consecutive_playing_steps)
                self._train_once()
                update(self._count(total))
                if len(self._signals) >= steps_per_row:
                    self._run.log(self._mean_signals())
                if self._count(period) // period.num_steps > periods and self._count(total) < total.num_steps:
                    errors = self._assess()
                    if reason := self._reason_to_stop():
                        console.say(f"Stopping early: {reason}.")
                        return errors
                elif time.monotonic() - self._saved_at > (self._options.checkpoint_seconds or math.inf):
                    self._save()
        return self._assess()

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
            return SavedPolicy(self._agent.contract, self._agent.model.export())

    def _save(self, policy: SavedPolicy | None = None) -> SavedPolicy:
        plan, policy, replay = self._plan, policy or self._policy(), self._kept_replay
        with self._run.not_training():
            if replay:  # First, so that no checkpoint counts rows that the disk lacks.
                replay.save(self._last.with_name(REPLAY_FOLDER))
                self._progress.replay_rows = replay.count
            checkpoint = Checkpoint(
                self._progress, self._run.curve.rows, self._agent.state(), plan.network, plan.batch_spaces
            )
            write_checkpoint(self._last, policy, checkpoint)
            if replay:
                replay.prune(self._last.with_name(REPLAY_FOLDER))
        self._saved_at = time.monotonic()
        return policy

    def _assess(self) -> dict[str, ValidationError]:
        """Validate, evaluate, and save."""
        run, progress, policy = self._run, self._progress, self._policy()
        with run.not_training():
            errors, row, words = self._agent.validate(), self._mean_signals(), []
        if errors:
            row |= error_signals(errors)
            words.append(f"validation error {row[VALIDATION_ERROR]:.3f} (constant predictor {row[CONSTANT_ERROR]:.3f})")
        if self._plan.schedule.evaluation_steps.num_steps:
            self._save(policy)  # A simulator that fails must not cost the training.
            row |= run.evaluate(policy, self._plan.schedule.evaluation_steps)
            words += [*([f"fitness {row[FITNESS]:.4g}"] if FITNESS in row else []), str(run.evaluation)]
        run.log(row)
        is_best = progress.rank(row, self._plan.target.min_reward_threshold)
        self._save(policy)
        if is_best:
            copy_whole(self._last, self._best)
        run.write_result("running")
        played = f" ({progress.environment_steps:,} played)" if self._agent.replay or self._evolves else ""
        console.say(f"Step {progress.training_steps:,}{played}: {'; '.join(words) or 'saved'}")
        if self._options.watcher:
            self._options.watcher(run)
        return errors
