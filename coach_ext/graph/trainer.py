"""The schedule of a training run: heat up, play and train, evaluate at intervals, and keep the best and the last.

An evaluation plays the saved policy. ONNX Runtime acts faster than TensorFlow, and what is scored is what is saved.
"""

import contextlib
import math
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coach_ext.agents.base import EPISODES_PLAYED, STEPS_PLAYED, Agent
from coach_ext.core import console, interrupts
from coach_ext.core.errors import RunError
from coach_ext.core.files import copy_whole
from coach_ext.core.plain import to_json
from coach_ext.core.provenance import Provenance
from coach_ext.core.schedules import EnvironmentEpisodes, EnvironmentSteps, RunPhase, TrainingSteps
from coach_ext.core.signals import CONSTANT_ERROR, EVALUATION_REWARD, FITNESS, INTERVENTIONS, VALIDATION_ERROR, Row
from coach_ext.environments.exploration import RandomActor, exploring
from coach_ext.graph.checkpoints import Checkpoint, ScheduleState, ranking_signal, write_checkpoint
from coach_ext.graph.playing import Player, heat_up
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import REPLAY_FOLDER, result_in, run_of
from coach_ext.parameters.schedule import Duration
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import BEST_NAME, CHECKPOINT_FOLDER, LAST_NAME, SavedPolicy

#: A row of the curve averages at most so many training steps, and fewer if the run would have too few rows.
_MOST_STEPS_PER_ROW = 50
_FEWEST_ROWS = 50
#: With the step and the save that follow, checkpoints are under two minutes apart.
_CHECKPOINT_SECONDS = 100
#: The units in which a schedule counts, in the order of `ScheduleState.evaluated_at`.
_UNITS = (TrainingSteps, EnvironmentSteps, EnvironmentEpisodes)


def _unit_index(length: Duration) -> int:
    """Return the place in `_UNITS` of the unit that a length is given in."""
    return next(index for index, unit in enumerate(_UNITS) if isinstance(length, unit))


class Trainer:
    """Trains an agent on the plan's schedule. Call `begin` and then `follow_schedule`, inside `saving_if_stopped`."""

    def __init__(self, run: Run, agent: Agent, options: RunOptions, provenance: Provenance) -> None:
        self._run = run
        self._agent = agent
        self._options = options
        self._provenance = provenance
        self._plan = run.plan
        self._progress = run.progress
        self._last_path = run.folder / CHECKPOINT_FOLDER / LAST_NAME
        self._best_path = run.folder / CHECKPOINT_FOLDER / BEST_NAME
        self._replay_folder = run.folder / CHECKPOINT_FOLDER / REPLAY_FOLDER
        #: The agent's replay buffer, if that is saved with the checkpoints.
        self._kept_replay = agent.replay if agent.replay and agent.replay.is_kept and options.saves_replay else None
        self._conditions = run.plan.domain.conditions(run.label)
        self._saved_at = time.monotonic()
        self._state = ScheduleState()
        #: Whether the run that is continued had been cut short, so that its last evaluation may have ended it.
        self._was_cut = False
        #: Until `begin` has run, the folder lacks what a checkpoint would rely on.
        self._may_save = False
        #: After a loss that is no number the weights are spoilt, and after a fault in a save the disk is full.
        self._is_unsafe_to_save = False

    def begin(self, restored: Checkpoint | None, path: Path | None, is_changed: bool = False) -> None:
        """Take over the checkpoint `restored` from the file `path`, if the run continues an earlier one.

        The new folder's own checkpoint is written last, since that makes it a run. If the run `is_changed`, its earlier
        scores do not hold, and the best policy is chosen anew.
        """
        earlier_best = self._carry_over(restored, path, is_changed) if restored and path else None
        self._progress.conditions = self._conditions
        self._agent.begin(self._run.folder, run_of(path) if path else None)
        with interrupts.deferred():
            self._progress.labelled_steps = self._agent.labelled_steps
            self._may_save = True
            if earlier_best:
                copy_whole(earlier_best, self._best_path)
            if restored:
                self._save()

    def _carry_over(self, restored: Checkpoint, path: Path, is_changed: bool) -> Path | None:
        """Continue an earlier run's schedule, curve and replay buffer.

        Returns the file of its best policy, if the whole run was given and that policy's score still holds.
        """
        run = self._run
        progress = self._progress
        earlier_result = result_in(run_of(path))
        if restored.schedule:
            self._state = restored.schedule
            self._was_cut = earlier_result.get("status") != "finished"
        elif progress.training_steps:
            self._state = ScheduleState(evaluated_at=self._counts())
        run.ranking = restored.ranking
        run.last_evaluation = self._state.last_evaluation
        for row in restored.curve:
            run.curve.add(row)

        if progress.conditions:
            has_moved = progress.conditions != self._conditions
        else:  # Where a checkpoint does not say, its run's result still tells which simulator gave the scores.
            has_moved = earlier_result.get("backend_label", run.label) != run.label
        if has_moved:
            console.warn("It was trained in another environment, so its best policy and any replay are left behind.")
        replay = self._agent.replay
        if self._kept_replay and not has_moved:
            self._kept_replay.restore(path.with_name(REPLAY_FOLDER), progress.replay_rows, self._replay_folder)
        elif replay and replay.is_kept:
            replay.begin_at(progress.replay_rows)

        # A run may have been killed after it ranked its last policy, and before it copied that.
        is_last_the_best = progress.best_training_steps == progress.training_steps
        best_path = path if is_last_the_best else path.with_name(BEST_NAME)
        is_whole_run = path != self._options.restore
        score_holds = progress.best_score is not None and not has_moved and not is_changed
        if is_whole_run and best_path.exists() and score_holds:
            return best_path
        progress.forget_best()
        self._was_cut = False
        run.last_evaluation = {}
        return None

    def follow_schedule(self) -> None:
        """Heat up, and then train and evaluate until the schedule ends or stops early."""
        progress = self._progress
        agent = self._agent
        actions = self._plan.spec.actions
        random = np.random.default_rng([progress.seed, progress.environment_steps])
        if not progress.training_steps:
            heat_up(self._run, RandomActor(actions, random), agent.replay)
            if agent.evaluates_first and not self._state.evaluated_at:
                self._assess()

        actor = PolicyActor(agent.spec, lambda batch: agent.playing_outputs(batch, random))
        steps_after_heatup = progress.environment_steps - progress.heatup_steps
        explorer = exploring(actor, self._plan.agent, actions, random, steps_after_heatup)
        with contextlib.closing(Player(self._run, explorer, RunPhase.TRAIN, agent.replay)) as player:
            self._improve(player)
        agent.finish(self._run.folder)

        # Interventions are counted in log replay, so either of these means that it was judged on recorded frames.
        is_ranked_offline = self._run.ranking in (VALIDATION_ERROR, INTERVENTIONS)
        if is_ranked_offline and progress.best_validation_error is not None:
            console.say(
                f"The best policy, from step {progress.best_training_steps:,}, has a validation error of "
                f"{progress.best_validation_error:.3f} (constant predictor {progress.constant_validation_error:.3f})."
            )

    @contextlib.contextmanager
    def saving_if_stopped(self) -> Iterator[None]:
        """Save if the block raises, so that an interruption, or a fault like a vanished dataset, costs no training."""
        try:
            yield
        except BaseException as error:
            is_stop = isinstance(error, KeyboardInterrupt) or interrupts.is_requested()
            interrupts.begin_stopping()
            if self._may_save and is_stop:
                self._save_for_resuming()
            elif self._may_save and isinstance(error, Exception) and not self._is_unsafe_to_save:
                with contextlib.suppress(Exception):  # The first fault is the one to report.
                    self._save_for_resuming()
            elif self._last_path.exists():
                self._say_how_to_resume("The last checkpoint is unharmed.")
            elif self._options.restore:
                self._say_how_to_resume("The earlier run is unharmed.")
            if is_stop and isinstance(error, Exception):
                raise KeyboardInterrupt from error
            raise

    def _save_for_resuming(self) -> None:
        self._progress.training_steps = self._agent.model.steps
        self._save()
        self._say_how_to_resume(f"Saved at step {self._progress.training_steps:,}.")

    def _say_how_to_resume(self, opening: str) -> None:
        command = self._options.command or f"coach -p {shlex.quote(self._plan.preset)}"
        console.say(f"{opening} To resume:\n  {command} -crd {shlex.quote(str(self._run.folder))}")

    def _counts(self) -> list[int]:
        """Return how far the run has come since its heat-up, in each of `_UNITS`."""
        progress = self._progress
        steps_played = progress.environment_steps - progress.heatup_steps
        episodes_played = progress.episodes - progress.heatup_episodes
        return [progress.training_steps, steps_played, episodes_played]

    def _count_in_unit_of(self, length: Duration) -> int:
        return self._counts()[_unit_index(length)]

    def _was_cut_after_evaluating(self) -> bool:
        """Say whether the continued run was cut short, and the present policy has had its evaluation."""
        evaluated_at = self._state.evaluated_at
        if not self._was_cut or not evaluated_at:
            return False
        return evaluated_at[0] == self._progress.training_steps and self._progress.best_score is not None

    def _is_evaluation_due(self) -> bool:
        """Say whether a period has ended since the last evaluation.

        That follows from what a checkpoint holds, so an evaluation that was cut short is repeated.
        """
        period = self._plan.schedule.steps_between_evaluation_periods
        if period is None:
            return False
        evaluated_at = self._state.evaluated_at
        count_at_evaluation = evaluated_at[_unit_index(period)] if evaluated_at else 0
        return self._count_in_unit_of(period) // period.num_steps > count_at_evaluation // period.num_steps

    def _improve(self, player: Player) -> None:
        """Play and train in turn, with evaluations and checkpoints at their intervals and at the end."""
        total = self._plan.schedule.improve_steps
        steps_per_row = min(max(total.num_steps // _FEWEST_ROWS, 1), _MOST_STEPS_PER_ROW)
        checkpoint_seconds = self._options.checkpoint_seconds or _CHECKPOINT_SECONDS
        has_just_evaluated = self._was_cut_after_evaluating()
        with console.progress("Training", total.num_steps, self._count_in_unit_of(total)) as show_progress:
            while self._count_in_unit_of(total) < total.num_steps:
                if self._is_evaluation_due():
                    self._assess()
                    has_just_evaluated = True
                if has_just_evaluated and self._progress.training_steps:
                    reason = self._reason_to_stop()
                    if reason:
                        console.say(f"Stopping early: {reason}.")
                        return
                has_just_evaluated = False
                self._play_and_train(player, steps_per_row)
                show_progress(self._count_in_unit_of(total))
                if time.monotonic() - self._saved_at > checkpoint_seconds:
                    self._save()
        if not self._was_cut_after_evaluating():
            self._assess()

    def _reason_to_stop(self) -> str | None:
        """Return why the run ends early after its latest evaluation, as a clause, or None if it goes on."""
        patience = self._plan.schedule.early_stopping_patience
        if patience and self._progress.evaluations_since_best >= patience:
            return f"{patience} evaluations in a row brought no improvement"
        enough_reward = self._plan.schedule.stop_at_reward
        reward = self._run.last_evaluation.get("last_evaluation_reward", -math.inf)
        if enough_reward is not None and reward >= enough_reward:
            return f"the reward has reached {enough_reward:g}"
        return None

    def _play_and_train(self, player: Player, steps_per_row: int) -> None:
        self._agent.between_steps(self._save)
        self._progress.labelled_steps = self._agent.labelled_steps
        player.play(self._plan.agent.algorithm.num_consecutive_playing_steps)
        with interrupts.deferred():
            self._train_once()
            if len(self._state.signals) >= steps_per_row:
                self._log({})

    def _train_once(self) -> None:
        """Let the agent train, and keep its signals for the next row. Raises RunError if one is not finite."""
        reported = self._agent.train(self._progress.environment_steps)
        signals = {name: float(value) for name, value in reported.items()}
        if not all(math.isfinite(value) for value in signals.values()):
            self._is_unsafe_to_save = True
            raise RunError(
                f"The loss stopped being a number at step {self._progress.training_steps + 1:,}. Lower the learning "
                f"rate. Earlier checkpoints in {self._run.folder} are unchanged."
            )
        self._progress.training_steps = self._agent.model.steps
        self._progress.environment_steps += int(signals.pop(STEPS_PLAYED, 0))
        self._progress.episodes += int(signals.pop(EPISODES_PLAYED, 0))
        self._state.signals.append(signals)

    def _log(self, row: Row) -> None:
        """Log a row, together with the mean of each training signal since the last row."""
        values_by_name: dict[str, list[float]] = {}
        for signals in self._state.signals:
            for name, value in signals.items():
                values_by_name.setdefault(name, []).append(value)
        self._state.signals = []
        means = {f"{name}/Mean": float(np.mean(values)) for name, values in values_by_name.items()}
        self._run.log(means | row)

    def _present_policy(self) -> SavedPolicy:
        with self._run.not_training():
            return SavedPolicy(self._agent.spec, self._agent.model.export())

    def _save(self, policy: SavedPolicy | None = None) -> SavedPolicy:
        """Write the last checkpoint, and return its policy. A caller that has the present `policy` spares an export."""
        policy = policy or self._present_policy()
        replay = self._kept_replay
        self._is_unsafe_to_save = True
        with self._run.not_training():
            if replay:  # First, so that no checkpoint counts rows that the disk lacks.
                replay.save(self._replay_folder)
                self._progress.replay_rows = replay.count
            write_checkpoint(self._last_path, policy, self._checkpoint())
            if replay:
                replay.prune(self._replay_folder)
        self._run.write_result("running")
        self._saved_at = time.monotonic()
        self._is_unsafe_to_save = False
        return policy

    def _checkpoint(self) -> Checkpoint:
        network = self._plan.agent.main_network
        layout = self._plan.network_layout
        return Checkpoint(
            progress=self._progress,
            curve=self._run.curve.rows,
            state=self._agent.state(),
            network=to_json(network.in_own_fields()) if network else None,
            spaces=layout.spaces if layout else {},
            command=layout.command if layout else None,
            ranking=self._run.ranking,
            schedule=self._state,
            provenance=self._provenance,
        )

    def _assess(self) -> None:
        """Validate and evaluate the present policy, save it, and print a line about it."""
        policy = self._present_policy()
        with self._run.not_training():
            row = {name: float(value) for name, value in self._agent.validate().items()}
        findings = _validation_in_words(row)

        if self._plan.schedule.evaluation_steps.num_steps:
            self._save(policy)  # A simulator that hangs and is killed must not cost the training.
            row |= self._run.evaluate(policy, self._plan.schedule.evaluation_steps)
            evaluation = self._run.evaluation
            assert evaluation
            fitness = self._agent.fitness([self._plan.acting_domain.summary(result) for result in evaluation.results])
            if fitness is not None:
                row[FITNESS] = float(fitness)
                findings.append(f"fitness {fitness:.4g}")
            findings.append(str(evaluation))

        with interrupts.deferred():
            self._rank_and_save(row, policy)
            self._say_findings(findings)
        if self._options.watcher:
            self._options.watcher(self._run)

    def _say_findings(self, findings: list[str]) -> None:
        heading = f"Step {self._progress.training_steps:,}"
        learns_from_play = self._agent.replay or self._agent.plays_itself
        if learns_from_play:
            heading += f" ({self._progress.environment_steps:,} played)"
        console.say(f"{heading}: {'; '.join(findings) or 'saved'}")

    def _ranking_of(self, row: Row) -> str:
        """Name the signal of this row by which the policy is ranked."""
        has_foreign_data = self._plan.domain.is_foreign(self._agent.spec.data_origin)
        # A reward says little of a policy that has learnt only from the pictures of another world.
        if has_foreign_data and not self._plan.agent.learns_by_acting and VALIDATION_ERROR in row:
            row = {name: value for name, value in row.items() if name not in (FITNESS, EVALUATION_REWARD)}
        return ranking_signal(row)

    def _rank_and_save(self, row: Row, policy: SavedPolicy) -> None:
        """Log a policy's scores, and save it as the last checkpoint, and also as the best if it is that."""
        run = self._run
        progress = self._progress
        self._log(row)
        ranking = self._ranking_of(row)
        if progress.best_score is not None and ranking != run.ranking:
            console.warn(f"Earlier scores ({run.ranking}) are not comparable, so the best is chosen anew.")
            progress.forget_best()
        run.ranking = ranking
        is_best = progress.rank(row, ranking, self._plan.target.min_reward_threshold)
        self._state.evaluated_at = self._counts()
        self._state.last_evaluation = run.last_evaluation
        self._save(policy)
        if is_best:
            copy_whole(self._last_path, self._best_path)
            run.best_evaluation = run.evaluation


def _validation_in_words(row: Row) -> list[str]:
    findings = []
    if CONSTANT_ERROR in row:
        findings.append(f"validation error {row[VALIDATION_ERROR]:.3f} (constant predictor {row[CONSTANT_ERROR]:.3f})")
    if INTERVENTIONS in row:
        findings.append(f"{row[INTERVENTIONS]:.1f} interventions per km in replay")
    return findings
