"""The schedule of a training run: heat up, train, evaluate at intervals, and keep the best and the last."""

import contextlib
import dataclasses
import math
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.agents.demonstrations import Admixture, Demonstrations, ValidationError
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.files import replacing
from coach_ext.core.steps import EnvironmentSteps, RunPhase, TrainingSteps
from coach_ext.driving.drivers import warn_if_foreign
from coach_ext.environments.exploration import NoisyActor, RandomActor
from coach_ext.graph.checkpoints import Checkpoint, write_checkpoint
from coach_ext.graph.dagger import Rounds
from coach_ext.graph.play import Player, heat_up
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import Row
from coach_ext.parameters.agent import DAggerAgentParameters
from coach_ext.parameters.schedule import Duration
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import BEST_NAME, CHECKPOINT_FOLDER, LAST_NAME, SavedPolicy

if TYPE_CHECKING:
    from coach_ext.agents.cil import CILLearner

_MOST_STEPS_PER_ROW, _FEWEST_ROWS = 50, 50


class Trainer:
    def __init__(
        self,
        run: Run,
        learner: "CILLearner",
        data: Demonstrations,
        with_rounds: Callable[[Sequence[Admixture]], Demonstrations],
        options: RunOptions,
    ) -> None:
        self._run, self._learner, self._options = run, learner, options
        self._data, self._with_rounds = data, with_rounds
        self._plan, self._progress = run.plan, run.progress
        self._rounds = Rounds(run, run.plan.agent) if isinstance(run.plan.agent, DAggerAgentParameters) else None
        source = data.store.manifest.source
        self._contract = dataclasses.replace(
            run.plan.contract,
            data_spaces=data.store.fields,
            data_origin=source.get("simulator", ""),
        )
        self._last, self._best = (run.folder / CHECKPOINT_FOLDER / name for name in (LAST_NAME, BEST_NAME))
        if run.plan.setting:
            warn_if_foreign(self._contract.data_origin, run.identity)
        self._saved_at = time.monotonic()
        self._signals: list[Row] = []

    def carry_over(self, restored: Checkpoint, path: Path) -> None:
        """Continue an earlier run's curve and rounds and, if the whole run was given, keep its best policy."""
        progress = self._progress
        console.say(f"Restored {path}, at training step {progress.training_steps:,}.")
        for row in restored.curve:
            self._run.curve.add(row)
        earlier_best = path.with_name(BEST_NAME)
        if path != self._options.restore and earlier_best.exists():
            _copy(earlier_best, self._best)
        else:
            progress.best_score = progress.best_evaluation_reward = progress.best_training_steps = None
            progress.evaluations_since_best = 0
        if self._rounds:
            self._rounds.carry_over(path.resolve().parents[1])
            self._data = self._with_rounds(self._rounds.admixtures(len(self._data.store)))

    def follow_schedule(self) -> None:
        plan, progress = self._plan, self._progress
        random, exploration = np.random.default_rng([progress.seed, progress.environment_steps]), plan.agent.exploration
        try:
            if not progress.training_steps and not progress.environment_steps:
                heat_up(self._run, RandomActor(plan.contract.actions, random))
            explorer = NoisyActor(
                PolicyActor(self._contract, self._learner.outputs),
                plan.contract.actions,
                exploration.noise_schedule,
                random,
                relative=exploration.noise_as_percentage_from_action_space,
                steps=progress.environment_steps - progress.heatup_steps,
            )
            with contextlib.closing(Player(self._run, explorer, RunPhase.TRAIN)) as player:
                errors = self._improve(player)
        except KeyboardInterrupt:
            progress.training_steps = self._learner.steps
            self._save(self._policy())
            command = self._options.command or f"coach -p {shlex.quote(self._options.preset)}"
            console.say(
                f"Saved at step {progress.training_steps:,}. To resume:\n"
                f"  {command} -crd {shlex.quote(str(self._run.folder))}"
            )
            raise
        if errors:
            names = plan.contract.actions.names
            rows = [
                [
                    name,
                    error.frames,
                    *(
                        f"{own:.3f} / {constant:.3f}"
                        for own, constant in zip(error.policy, error.constant, strict=True)
                    ),
                ]
                for name, error in errors.items()
            ]
            console.table(
                "Mean absolute error on held-out frames: last policy / constant predictor",
                ["command", "frames", *names],
                rows,
            )
        if not plan.schedule.evaluation_steps.num_steps and progress.best_validation_error is not None:
            console.say(
                f"The best policy, from step {progress.best_training_steps:,}, has a validation error of "
                f"{progress.best_validation_error:.3f} (constant predictor {progress.constant_validation_error:.3f})."
            )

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
                    self._drive_round(self._rounds)
                periods = self._count(period) // period.num_steps
                player.play(self._plan.agent.algorithm.num_consecutive_playing_steps)
                self._train_once()
                update(self._count(total))
                if len(self._signals) >= steps_per_row:
                    self._run.log(self._mean_signals())
                if self._count(period) // period.num_steps > periods and self._count(total) < total.num_steps:
                    errors, patience = self._assess(), self._plan.schedule.early_stopping_patience
                    if patience and self._progress.evaluations_since_best >= patience:
                        console.say(f"Stopping early: {patience} evaluations in a row brought no improvement.")
                        return errors
                elif time.monotonic() - self._saved_at > (self._options.checkpoint_seconds or math.inf):
                    self._save(self._policy())
        return self._assess()

    def _drive_round(self, rounds: Rounds) -> None:
        self._save(policy := self._policy())  # So that an interrupted round resumes with the policy that began it.
        rounds.drive(policy)
        self._data = self._with_rounds(rounds.admixtures(len(self._data.store)))

    def _train_once(self) -> None:
        signals = self._learner.train(self._data.batch(self._progress.training_steps))
        if not all(map(math.isfinite, signals.values())):
            raise RunError(
                f"The loss stopped being a number at step {self._progress.training_steps + 1:,}. Lower the learning "
                f"rate. Earlier checkpoints in {self._run.folder} are unchanged."
            )
        self._progress.training_steps += 1
        self._signals.append(signals)

    def _mean_signals(self) -> Row:
        signals, self._signals = self._signals, []
        names = {name: None for row in signals for name in row}
        return {f"{name}/Mean": float(np.mean([row[name] for row in signals if name in row])) for name in names}

    def _policy(self) -> SavedPolicy:
        return SavedPolicy(self._contract, self._learner.export())

    def _save(self, policy: SavedPolicy) -> None:
        network, spaces = self._plan.agent.network_wrappers["main"], self._plan.batch_spaces
        checkpoint = Checkpoint(self._progress, self._run.curve.rows, self._learner.state(), network, spaces)
        write_checkpoint(self._last, policy, checkpoint)
        self._saved_at = time.monotonic()

    def _assess(self) -> dict[str, ValidationError]:
        """Validate, evaluate, and save."""
        run, progress, policy = self._run, self._progress, self._policy()
        errors, row, words = self._data.validate(self._learner.predict), self._mean_signals(), []
        if errors:
            for kind, field in (("Validation", "policy"), ("Constant", "constant")):
                means = {f"{kind} Error/{name}": float(getattr(error, field).mean()) for name, error in errors.items()}
                row |= means | {f"{kind} Error": float(np.mean(list(means.values())))}
            words.append(
                f"validation error {row['Validation Error']:.3f} (constant predictor {row['Constant Error']:.3f})"
            )
        if self._plan.schedule.evaluation_steps.num_steps:
            self._save(policy)  # A simulator that fails must not cost the training.
            row |= run.evaluate(policy, self._plan.schedule.evaluation_steps)
            words.append(str(run.evaluation))
        run.log(row)
        score = row.get("Evaluation Reward", -row.get("Validation Error", 0.0))
        best = progress.best_score is None or score >= progress.best_score
        progress.evaluations_since_best += 1
        if progress.best_score is None or score > progress.best_score:
            progress.evaluations_since_best = 0
        if best:
            progress.best_score, progress.best_training_steps = score, progress.training_steps
            progress.best_evaluation_reward = row.get("Evaluation Reward")
            progress.best_validation_error = row.get("Validation Error")
            progress.constant_validation_error = row.get("Constant Error")
        self._save(policy)
        if best:
            _copy(self._last, self._best)
        run.write_result("running")
        console.say(f"Step {progress.training_steps:,}: {'; '.join(words) or 'saved'}")
        return errors


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
