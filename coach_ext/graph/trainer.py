"""The schedule of a training run: heat up, play and train, evaluate at intervals, and keep the best and the last."""

import contextlib
import math
import shlex
import time
from collections.abc import Generator, Iterator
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
from coach_ext.data.replay_buffer import ReplayBuffer
from coach_ext.environments.exploration import RandomActor, exploring
from coach_ext.environments.loop import Actor, play
from coach_ext.graph.checkpoints import Checkpoint, ScheduleState, ranking_signal, write_checkpoint
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import REPLAY_FOLDER, result_in
from coach_ext.parameters.schedule import Duration
from coach_ext.policy.runtime import PolicyActor
from coach_ext.policy.saved import BEST_NAME, CHECKPOINT_FOLDER, LAST_NAME, SavedPolicy

_MOST_STEPS_PER_ROW, _FEWEST_ROWS = 50, 50
#: With the step and the save that follow, under two minutes.
_CHECKPOINT_SECONDS = 100
_UNITS = (TrainingSteps, EnvironmentSteps, EnvironmentEpisodes)


class Player:
    """Random episodes, which go on from one call to the next. Each step is added to `replay`, if there is one."""

    def __init__(self, run: Run, actor: Actor, phase: RunPhase, replay: ReplayBuffer | None) -> None:
        self._run, self._actor, self._phase, self._replay = run, actor, phase, replay
        self._counts = self._steps()
        #: Several slots may overshoot a length. The next call then plays that much less.
        self._owed = 0

    def _steps(self) -> Generator[tuple[int, int], None, None]:
        """Yields the steps that were taken, and the episodes that ended."""
        run, plan, domain = self._run, self._run.plan, self._run.plan.acting_domain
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


def heat_up(run: Run, actor: Actor, replay: ReplayBuffer | None) -> None:
    """Play what is left of it."""
    progress, length = run.progress, run.plan.schedule.heatup_steps
    done = progress.heatup_steps if isinstance(length, EnvironmentSteps) else progress.heatup_episodes
    try:
        with contextlib.closing(Player(run, actor, RunPhase.HEATUP, replay)) as player:
            player.play(type(length)(max(length.num_steps - done, 0)))
    finally:
        progress.heatup_steps, progress.heatup_episodes = progress.environment_steps, progress.episodes


class Trainer:
    def __init__(self, run: Run, agent: Agent, options: RunOptions, provenance: Provenance) -> None:
        self._provenance = provenance
        self._run, self._agent, self._options, self._plan, self._progress = run, agent, options, run.plan, run.progress
        self._last, self._best = (run.folder / CHECKPOINT_FOLDER / name for name in (LAST_NAME, BEST_NAME))
        self._kept_replay = agent.replay if agent.replay and agent.replay.is_kept and options.saves_replay else None
        self._conditions = run.plan.domain.conditions(run.label)
        self._saved_at = time.monotonic()
        self._state = ScheduleState()
        #: Whether the run that is continued had been cut short, so that its last evaluation may have ended it.
        self._was_cut = False
        #: Until `begin` has run, the folder lacks what a checkpoint would rely on.
        self._may_save = self._is_unsafe = False

    def begin(self, restored: Checkpoint | None, path: Path | None, is_changed: bool = False) -> None:
        """Take over an earlier run, if there is one. Its checkpoint comes last, since that makes the folder a run.

        If the run `is_changed` from now on, its earlier scores no longer hold, and the best policy is chosen anew.
        """
        best = self._carry_over(restored, path, is_changed) if restored and path else None
        self._progress.conditions = self._conditions
        self._agent.begin(self._run.folder, path and path.resolve().parents[1])
        with interrupts.deferred():
            self._progress.labelled_steps, self._may_save = self._agent.labelled_steps, True
            if best:
                copy_whole(best, self._best)
            if restored:
                self._save()

    def _carry_over(self, restored: Checkpoint, path: Path, is_changed: bool) -> Path | None:
        """Continue the curve and the replay. Returns the best policy, if the whole run was given and that holds."""
        progress, replay, earlier = self._progress, self._agent.replay, result_in(path.resolve().parents[1])
        self._run.ranking = restored.ranking
        self._was_cut = bool(restored.schedule) and earlier.get("status") != "finished"
        self._state = restored.schedule or ScheduleState(self._counts() if progress.training_steps else [])
        self._run.last_evaluation = self._state.last_evaluation
        for row in restored.curve:
            self._run.curve.add(row)
        # A run may have been killed after it ranked its last policy, and before it copied that.
        best = path if progress.best_training_steps == progress.training_steps else path.with_name(BEST_NAME)
        # Where a checkpoint does not say, its run's result still tells which simulator gave the scores.
        is_other_label = earlier.get("backend_label", self._run.label) != self._run.label
        moved = progress.conditions != self._conditions if progress.conditions else is_other_label
        if moved:
            console.warn("It was trained in another environment, so its best policy and any replay are left behind.")
        if self._kept_replay and not moved:
            folder = self._last.with_name(REPLAY_FOLDER)
            self._kept_replay.restore(path.with_name(REPLAY_FOLDER), progress.replay_rows, folder)
        elif replay and replay.is_kept:
            replay.begin_at(progress.replay_rows)
        is_whole_run = path != self._options.restore
        if is_whole_run and best.exists() and not (moved or is_changed) and progress.best_score is not None:
            return best
        progress.forget_best()
        self._was_cut, self._run.last_evaluation = False, {}
        return None

    def follow_schedule(self) -> None:
        plan, progress, agent = self._plan, self._progress, self._agent
        random, actions = np.random.default_rng([progress.seed, progress.environment_steps]), plan.spec.actions
        if not progress.training_steps:
            heat_up(self._run, RandomActor(actions, random), agent.replay)
            if agent.evaluates_first and not self._state.evaluated_at:
                self._assess()
        actor = PolicyActor(agent.spec, lambda batch: agent.playing_outputs(batch, random))
        explorer = exploring(actor, plan.agent, actions, random, progress.environment_steps - progress.heatup_steps)
        with contextlib.closing(Player(self._run, explorer, RunPhase.TRAIN, agent.replay)) as player:
            self._improve(player)
        agent.finish(self._run.folder)
        if self._run.ranking in (VALIDATION_ERROR, INTERVENTIONS) and progress.best_validation_error is not None:
            console.say(
                f"The best policy, from step {progress.best_training_steps:,}, has a validation error of "
                f"{progress.best_validation_error:.3f} (constant predictor {progress.constant_validation_error:.3f})."
            )

    @contextlib.contextmanager
    def saving_if_stopped(self) -> Iterator[None]:
        """An interruption, or a fault such as a vanished dataset, costs no training."""
        try:
            yield
        except BaseException as error:
            is_stop = isinstance(error, KeyboardInterrupt) or interrupts.is_requested()
            interrupts.begin_stopping()
            # After a loss that is no number the weights are spoilt, and after a fault in a save the disk is full.
            if self._may_save and (is_stop or (isinstance(error, Exception) and not self._is_unsafe)):
                with contextlib.suppress(*() if is_stop else (Exception,)):  # The first fault is the one to report.
                    self._progress.training_steps = self._agent.model.steps
                    self._save()
                    self._say_how_to_resume(f"Saved at step {self._progress.training_steps:,}.")
            elif self._last.exists():
                self._say_how_to_resume("The last checkpoint is unharmed.")
            elif self._options.restore:
                self._say_how_to_resume("The earlier run is unharmed.")
            if is_stop and isinstance(error, Exception):
                raise KeyboardInterrupt from error
            raise

    def _say_how_to_resume(self, opening: str) -> None:
        command = self._options.command or f"coach -p {shlex.quote(self._plan.preset)}"
        console.say(f"{opening} To resume:\n  {command} -crd {shlex.quote(str(self._run.folder))}")

    def _counts(self) -> list[int]:
        """In each of `_UNITS`."""
        done = self._progress
        return [done.training_steps, done.environment_steps - done.heatup_steps, done.episodes - done.heatup_episodes]

    def _count(self, length: Duration, counts: list[int] | None = None) -> int:
        return (counts or self._counts())[[isinstance(length, unit) for unit in _UNITS].index(True)]

    def _is_evaluated(self) -> bool:
        return self._state.evaluated_at[:1] == [self._progress.training_steps] and self._progress.best_score is not None

    def _is_due(self) -> bool:
        """It follows from what a checkpoint holds, so an evaluation that was cut short is repeated."""
        period = self._plan.schedule.steps_between_evaluation_periods
        if period is None:
            return False
        before = self._count(period, self._state.evaluated_at or [0, 0, 0])
        return self._count(period) // period.num_steps > before // period.num_steps

    def _improve(self, player: Player) -> None:
        total, may_stop = self._plan.schedule.improve_steps, self._was_cut and self._is_evaluated()
        steps_per_row = min(max(total.num_steps // _FEWEST_ROWS, 1), _MOST_STEPS_PER_ROW)
        with console.progress("Training", total.num_steps, self._count(total)) as update:
            while self._count(total) < total.num_steps:
                if self._is_due():
                    self._assess()
                    may_stop = True
                if may_stop and self._progress.training_steps and (reason := self._reason_to_stop()):
                    console.say(f"Stopping early: {reason}.")
                    return
                self._agent.between_steps(self._save)
                self._progress.labelled_steps, may_stop = self._agent.labelled_steps, False
                player.play(self._plan.agent.algorithm.num_consecutive_playing_steps)
                with interrupts.deferred():
                    self._train_once()
                    if len(self._state.signals) >= steps_per_row:
                        self._log({})
                update(self._count(total))
                if time.monotonic() - self._saved_at > (self._options.checkpoint_seconds or _CHECKPOINT_SECONDS):
                    self._save()
        if not (self._was_cut and self._is_evaluated()):
            self._assess()

    def _reason_to_stop(self) -> str | None:
        patience, enough = self._plan.schedule.early_stopping_patience, self._plan.schedule.stop_at_reward
        if patience and self._progress.evaluations_since_best >= patience:
            return f"{patience} evaluations in a row brought no improvement"
        if enough is not None and self._run.last_evaluation.get("last_evaluation_reward", -math.inf) >= enough:
            return f"the reward has reached {enough:g}"
        return None

    def _train_once(self) -> None:
        signals = {name: float(value) for name, value in self._agent.train(self._progress.environment_steps).items()}
        if not all(map(math.isfinite, signals.values())):
            self._is_unsafe = True
            raise RunError(
                f"The loss stopped being a number at step {self._progress.training_steps + 1:,}. Lower the learning "
                f"rate. Earlier checkpoints in {self._run.folder} are unchanged."
            )
        self._progress.training_steps = self._agent.model.steps
        self._progress.environment_steps += int(signals.pop(STEPS_PLAYED, 0))
        self._progress.episodes += int(signals.pop(EPISODES_PLAYED, 0))
        self._state.signals.append(signals)

    def _log(self, row: Row) -> None:
        """With the means of the signals since the last row."""
        signals, self._state.signals = self._state.signals, []
        names = {name: None for step in signals for name in step}
        means = {f"{name}/Mean": float(np.mean([step[name] for step in signals if name in step])) for name in names}
        self._run.log(means | row)

    def _policy(self) -> SavedPolicy:
        with self._run.not_training():
            return SavedPolicy(self._agent.spec, self._agent.model.export())

    def _save(self, policy: SavedPolicy | None = None) -> SavedPolicy:
        plan, policy, replay = self._plan, policy or self._policy(), self._kept_replay
        self._is_unsafe = True
        with self._run.not_training():
            if replay:  # First, so that no checkpoint counts rows that the disk lacks.
                replay.save(self._last.with_name(REPLAY_FOLDER))
                self._progress.replay_rows = replay.count
            network, layout = plan.agent.main_network, plan.network_layout
            checkpoint = Checkpoint(
                progress=self._progress,
                curve=self._run.curve.rows,
                state=self._agent.state(),
                network=to_json(network and network.in_own_fields()),
                spaces=layout.spaces if layout else {},
                command=layout.command if layout else None,
                ranking=self._run.ranking,
                schedule=self._state,
                provenance=self._provenance,
            )
            write_checkpoint(self._last, policy, checkpoint)
            if replay:
                replay.prune(self._last.with_name(REPLAY_FOLDER))
        self._run.write_result("running")
        self._saved_at, self._is_unsafe = time.monotonic(), False
        return policy

    def _assess(self) -> None:
        """Validate, evaluate, and save."""
        run, progress, policy, words = self._run, self._progress, self._policy(), []
        with run.not_training():
            row = {name: float(value) for name, value in self._agent.validate().items()}
        if CONSTANT_ERROR in row:
            words.append(f"validation error {row[VALIDATION_ERROR]:.3f} (constant predictor {row[CONSTANT_ERROR]:.3f})")
        if INTERVENTIONS in row:
            words.append(f"{row[INTERVENTIONS]:.1f} interventions per km in replay")
        if self._plan.schedule.evaluation_steps.num_steps:
            self._save(policy)  # A simulator that hangs and is killed must not cost the training.
            row |= run.evaluate(policy, self._plan.schedule.evaluation_steps)
            assert run.evaluation
            fitness = self._agent.fitness(list(map(self._plan.acting_domain.summary, run.evaluation.results)))
            if fitness is not None:
                row[FITNESS] = float(fitness)
                words.append(f"fitness {fitness:.4g}")
            words.append(str(run.evaluation))
        with interrupts.deferred():
            self._rank(row, policy)
            learns_from_play = self._agent.replay or self._agent.plays_itself
            played = f" ({progress.environment_steps:,} played)" if learns_from_play else ""
            console.say(f"Step {progress.training_steps:,}{played}: {'; '.join(words) or 'saved'}")
        if self._options.watcher:
            self._options.watcher(run)

    def _ranking_of(self, row: Row) -> str:
        """A reward says little of a policy that has learnt only from the pictures of another world."""
        is_stranger = (
            self._plan.domain.is_foreign(self._agent.spec.data_origin) and not self._plan.agent.learns_by_acting
        )
        if is_stranger and VALIDATION_ERROR in row:
            row = {name: value for name, value in row.items() if name not in (FITNESS, EVALUATION_REWARD)}
        return ranking_signal(row)

    def _rank(self, row: Row, policy: SavedPolicy) -> None:
        run, progress = self._run, self._progress
        self._log(row)
        ranking = self._ranking_of(row)
        if progress.best_score is not None and ranking != run.ranking:
            console.warn(f"Earlier scores ({run.ranking}) are not comparable, so the best is chosen anew.")
            progress.forget_best()
        run.ranking = ranking
        is_best = progress.rank(row, ranking, self._plan.target.min_reward_threshold)
        self._state.evaluated_at, self._state.last_evaluation = self._counts(), run.last_evaluation
        self._save(policy)
        if is_best:
            copy_whole(self._last, self._best)
            run.best_evaluation = run.evaluation
