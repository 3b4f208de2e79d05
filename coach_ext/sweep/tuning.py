"""Hands a sweep's trials to Ray Tune, which places them, stops the poor ones early, and restarts those that die.

The sweep draws its own trials, so that all are checked before the first, and resuming needs no file of Tune's.
"""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING
from unittest import mock

from coach_ext.agents.registry import agent_class
from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.files import link_or_copy
from coach_ext.core.schedules import RunPhase
from coach_ext.core.signals import EVALUATION_REWARD, VALIDATION_ERROR, Row
from coach_ext.graph.checkpoints import read_checkpoint, score_of
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import REPLAY_FOLDER, result_in
from coach_ext.graph.training import train
from coach_ext.policy.saved import CHECKPOINT_FOLDER, LAST_NAME, find_checkpoint
from coach_ext.sweep.folder import Sweep, Trial, set_aside
from coach_ext.workers.pool import Cluster, Parcel, connected

if TYPE_CHECKING:
    from ray.tune import Callback
    from ray.tune.experiment import Trial as TuneTrial
    from ray.tune.schedulers import ASHAScheduler

#: Tune keeps its own state in this folder of the sweep, until it has finished.
_STORAGE_FOLDER = ".tune"
#: ASHA lets one trial in this many pass each rung.
_REDUCTION_FACTOR = 3
#: ASHA needs a limit on a trial's evaluations. None reaches this one, so the preset's schedule ends it.
_MOST_EVALUATIONS = 2**31
_QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class Keeping:
    """What trials keep. The frequencies count evaluations, and 0 is never."""

    checkpoint_frequency: int = 0
    #: Whether the last checkpoint stays beside the best one.
    checkpoint_at_end: bool = True
    #: Whether the replay buffer is saved with the checkpoints.
    replay: bool = True
    video_frequency: int = 0


@dataclass(frozen=True)
class Scheduling:
    """What each trial gets of the cluster, and when it is stopped or given up."""

    #: The resources of one trial's own process, by Ray's names.
    resources: dict[str, float] = field(default_factory=lambda: {"CPU": 1})
    #: What is reserved for each trial beside those, for the workers that it starts.
    extra_cpus: int = 0
    extra_gpus: float = 0
    #: The evaluations before a trial may be stopped. None lets all run to their end.
    grace_period: int | None = None
    #: How often a trial that dies is restarted.
    max_failures: int = 3

    @property
    def bundles(self) -> list[dict[str, float]]:
        """The bundles of one trial's placement group. The first is for its own process."""
        bundles = [{name: amount for name, amount in self.resources.items() if amount}]
        bundles += [{"CPU": 1.0} for _ in range(self.extra_cpus)]
        if self.extra_gpus:
            bundles.append({"GPU": self.extra_gpus})
        return bundles


def _scores(curve: list[Row], ranking: str) -> list[float]:
    """Return the score of each evaluation in a curve, by the signal that `ranking` names."""
    return [score_of(row, ranking) for row in curve if EVALUATION_REWARD in row or VALIDATION_ERROR in row]


def _is_due(evaluation_number: int, frequency: int) -> bool:
    return frequency != 0 and evaluation_number % frequency == 0


@dataclass(frozen=True)
class TrialRun:
    """All that a worker needs to carry out one trial."""

    graph: BasicRLGraphManager
    preset: str
    folder: Path
    seed: int
    keeping: Keeping
    #: Ray's CPUs beside the trial's own, on which evolution plays its candidates.
    extra_cpus: int
    #: A trial that has ended only repeats its scores, so that the early stopping of a resumed sweep knows them.
    has_ended: bool

    def run(self, report: Callable[[int, float], None]) -> None:
        """Train the trial, from its last checkpoint if it has one, and report every evaluation from the first.

        `report` takes an evaluation's number, from 1, and its score. It does not return if the trial is to stop.
        """
        if self.has_ended or result_in(self.folder).get("status") == "finished":
            checkpoint = read_checkpoint(find_checkpoint(self.folder, LAST_NAME))
            for number, score in enumerate(_scores(checkpoint.curve, checkpoint.ranking), 1):
                report(number, score)
            return

        earlier_attempt = set_aside(self.folder)
        reported = 0

        def after_evaluation(run: Run) -> None:
            nonlocal reported
            scores = _scores(run.curve.rows, run.ranking)
            self._keep(run, evaluation_number=len(scores))
            for score in scores[reported:]:  # At first these include the earlier attempt's.
                reported += 1
                report(reported, score)

        uses_workers = self.extra_cpus and agent_class(self.graph.agent_params).plays_itself
        options = RunOptions(
            experiment_path=self.folder.parent,
            experiment_name=self.folder.name,
            seed=self.seed,
            restore=earlier_attempt,
            cluster=Cluster(address="auto", cpus=self.extra_cpus) if uses_workers else None,
            folder=self.folder,
            saves_replay=self.keeping.replay,
            watcher=after_evaluation,
            scores_afresh=True,
        )
        train(plan_of(self.graph, self.preset), options)

    def _keep(self, run: Run, evaluation_number: int) -> None:
        """Keep this evaluation's checkpoint, and a video of its best episode, where they are due."""
        step = run.progress.training_steps
        if _is_due(evaluation_number, self.keeping.checkpoint_frequency):
            last = run.folder / CHECKPOINT_FOLDER / LAST_NAME
            with contextlib.suppress(shutil.SameFileError):
                link_or_copy(last, last.with_name(f"step_{step:07}.ckpt"))
        if _is_due(evaluation_number, self.keeping.video_frequency) and run.evaluation:
            best = max(run.evaluation.results, key=lambda result: result.reward)
            run.videos.write(RunPhase.TEST, best, step)


def drop_last_checkpoint(run: Path) -> None:
    """Delete a run's last checkpoint and its replay buffer. The best checkpoint stays."""
    (run / CHECKPOINT_FOLDER / LAST_NAME).unlink(missing_ok=True)
    shutil.rmtree(run / CHECKPOINT_FOLDER / REPLAY_FOLDER, ignore_errors=True)


def _trainable(config: dict[str, int], parcels: list[Parcel[TrialRun]], cores: int) -> None:
    """Carry out, in a worker of Tune's, the trial whose index is `config["trial"]`."""
    from ray import tune

    def report(number: int, score: float) -> None:
        tune.report({"evaluations": number, "score": score})

    try:
        trial_run = parcels[config["trial"]].open(cores)
        trial_run.run(report)
    except (InputError, RunError, OSError) as error:  # If it were raised, Tune would try again, to the same end.
        tune.report({"failure": str(error)})


def _check_room(ray: ModuleType, scheduling: Scheduling) -> None:
    """Raise InputError if the cluster is too small for one trial. Tune would wait for ever."""
    names = {name for bundle in scheduling.bundles for name in bundle}
    for name in names:
        needed = sum(bundle.get(name, 0) for bundle in scheduling.bundles)
        present = ray.cluster_resources().get(name, 0)
        if needed > present:
            raise InputError(
                f"A trial needs {needed:g} {name}, and Ray has {present:g}. "
                "Ask for less, or give it more with --cpus, --gpus or --resources."
            )


def _follower(sweep: Sweep, on_end: Callable[[Trial], None], max_failures: int) -> "Callback":
    """Return the callback through which Tune tells the sweep what becomes of its trials."""
    from ray import tune

    def trial_of(tune_trial: "TuneTrial") -> Trial:
        return sweep.trials[tune_trial.config["trial"]]

    def end(trial: Trial, error: str | None) -> None:
        if trial.status != "waiting":  # It had ended before, and has only repeated its scores.
            return
        has_finished = sweep.result(trial).get("status") == "finished"
        if error:
            trial.status = "failed"
        elif has_finished:
            trial.status = "finished"
        else:
            trial.status = "stopped"
        trial.error = error
        on_end(trial)

    class Follower(tune.Callback):
        def on_trial_complete(self, trial: "TuneTrial", **_: object) -> None:
            end(trial_of(trial), trial.last_result.get("failure"))

        def on_trial_error(self, trial: "TuneTrial", **_: object) -> None:
            traceback = str(trial.get_error() or "").strip()
            last_line = traceback.rpartition("\n")[2]
            end(trial_of(trial), f"It died in each of {max_failures + 1} attempts. {last_line}".strip())

        def on_trial_recover(self, trial: "TuneTrial", **_: object) -> None:
            console.warn(f"{trial_of(trial).name} died, and goes on from its last checkpoint.")

        def __reduce__(self) -> tuple[type, tuple[()]]:
            # Tune pickles its callbacks, for a kind of resuming that is not used. It gets an empty one.
            return tune.Callback, ()

    return Follower()


def _early_stopping(grace_period: int) -> "ASHAScheduler":
    from ray import tune

    return tune.schedulers.ASHAScheduler(
        time_attr="evaluations",
        metric="score",
        mode="max",
        max_t=_MOST_EVALUATIONS,
        grace_period=grace_period,
        reduction_factor=_REDUCTION_FACTOR,
        stop_last_trials=False,
    )


def tune_trials(
    sweep: Sweep, runs: Sequence[TrialRun], cluster: Cluster, scheduling: Scheduling, on_end: Callable[[Trial], None]
) -> None:
    """Run the sweep's trials, for each of which `runs` has an item. As one ends, set its status and call `on_end`."""
    storage = sweep.folder.resolve() / _STORAGE_FOLDER
    ended = [index for index, run in enumerate(runs) if run.has_ended]
    waiting = [index for index, run in enumerate(runs) if not run.has_ended]
    # Early stopping must hear the scores of the ended trials before it judges the others.
    order = ended + waiting if scheduling.grace_period else waiting

    with contextlib.ExitStack() as held:
        held.enter_context(mock.patch.dict(os.environ, _QUIET_TUNE))
        held.callback(shutil.rmtree, storage, ignore_errors=True)
        ray = held.enter_context(connected(cluster))
        _check_room(ray, scheduling)
        from ray import tune

        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        cores = max(math.floor(scheduling.resources.get("CPU", 1)), 1)
        parcels = [Parcel.of(run) for run in runs]
        trainable = tune.with_parameters(_trainable, parcels=parcels, cores=cores)
        scheduler = _early_stopping(scheduling.grace_period) if scheduling.grace_period else None
        tuner = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(scheduling.bundles)),
            param_space={"trial": tune.grid_search(order)},
            tune_config=tune.TuneConfig(scheduler=scheduler),
            run_config=tune.RunConfig(
                storage_path=str(storage),
                verbose=0,
                failure_config=tune.FailureConfig(scheduling.max_failures),
                callbacks=[_follower(sweep, on_end, scheduling.max_failures)],
            ),
        )
        tuner.fit()
