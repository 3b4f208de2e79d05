"""Hands a sweep's trials to Ray Tune, which places them, stops the poor ones early, and restarts those that die."""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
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

_STORAGE_FOLDER = ".tune"
#: ASHA lets one trial in this many pass each rung.
_REDUCTION_FACTOR = 3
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
    checkpoint_at_end: bool = True
    replay: bool = True
    video_frequency: int = 0


def _scores(curve: list[Row], ranking: str) -> list[float]:
    return [score_of(row, ranking) for row in curve if EVALUATION_REWARD in row or VALIDATION_ERROR in row]


@dataclass(frozen=True)
class TrialRun:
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
        """`report` takes an evaluation's number and score, and does not return if the trial is to stop."""
        ended = self.has_ended or result_in(self.folder).get("status") == "finished"
        earlier, reported = None if ended else set_aside(self.folder), 0

        def catch_up(scores: list[float]) -> None:
            nonlocal reported
            for score in scores[reported:]:
                report(reported := reported + 1, score)

        def watch(run: Run) -> None:
            scores = _scores(run.curve.rows, run.ranking)
            self._keep(run, len(scores))
            catch_up(scores)

        if ended:
            checkpoint = read_checkpoint(find_checkpoint(self.folder, LAST_NAME))
            catch_up(_scores(checkpoint.curve, checkpoint.ranking))
            return
        helped = self.extra_cpus and agent_class(self.graph.agent_params).plays_itself
        options = RunOptions(
            self.folder.parent, self.folder.name, self.seed, earlier,
            cluster=Cluster("auto", self.extra_cpus) if helped else None,
            folder=self.folder, saves_replay=self.keeping.replay, watcher=watch, scores_afresh=True,
        )  # fmt: skip
        train(plan_of(self.graph, self.preset), options)

    def _keep(self, run: Run, number: int) -> None:
        keeping, last = self.keeping, run.folder / CHECKPOINT_FOLDER / LAST_NAME
        if keeping.checkpoint_frequency and not number % keeping.checkpoint_frequency:
            with contextlib.suppress(shutil.SameFileError):
                link_or_copy(last, last.with_name(f"step_{run.progress.training_steps:07}.ckpt"))
        if keeping.video_frequency and not number % keeping.video_frequency and run.evaluation:
            best = max(run.evaluation.results, key=lambda result: result.reward)
            run.videos.write(RunPhase.TEST, best, run.progress.training_steps)


def drop_last_checkpoint(run: Path) -> None:
    """The best one stays."""
    (run / CHECKPOINT_FOLDER / LAST_NAME).unlink(missing_ok=True)
    shutil.rmtree(run / CHECKPOINT_FOLDER / REPLAY_FOLDER, ignore_errors=True)


@dataclass(frozen=True)
class Scheduling:
    #: Of one trial, by Ray's names.
    resources: dict[str, float] = field(default_factory=lambda: {"CPU": 1})
    extra_cpus: int = 0
    extra_gpus: float = 0
    #: The evaluations before a trial may be stopped. None lets all run to their end.
    grace_period: int | None = None
    max_failures: int = 3

    @property
    def bundles(self) -> list[dict[str, float]]:
        own = {name: amount for name, amount in self.resources.items() if amount}
        bundles = [own, *[{"CPU": 1.0}] * self.extra_cpus]
        if self.extra_gpus:
            bundles.append({"GPU": self.extra_gpus})
        return bundles


def _trainable(config: dict[str, int], parcels: list[Parcel], cores: int) -> None:
    from ray import tune

    def report(number: int, score: float) -> None:
        tune.report({"evaluations": number, "score": score})

    try:
        parcels[config["trial"]].open(cores).run(report)
    except (InputError, RunError, OSError) as error:  # Another attempt would end the same.
        tune.report({"failure": str(error)})


def _check_room(ray: Any, scheduling: Scheduling) -> None:
    """Tune would wait for ever."""
    for name in {name for bundle in scheduling.bundles for name in bundle}:
        needed, present = (
            sum(bundle.get(name, 0) for bundle in scheduling.bundles),
            ray.cluster_resources().get(name, 0),
        )
        if needed > present:
            raise InputError(
                f"A trial needs {needed:g} {name}, and Ray has {present:g}. "
                "Ask for less, or give it more with --cpus, --gpus or --resources."
            )


def _follower(tune: Any, sweep: Sweep, on_end: Callable[[Trial], None], max_failures: int) -> Any:
    def end(theirs: Any, error: str | None) -> None:
        if (trial := sweep.trials[theirs.config["trial"]]).status == "waiting":
            finished = sweep.result(trial).get("status") == "finished"
            trial.status, trial.error = "failed" if error else "finished" if finished else "stopped", error
            on_end(trial)

    class Follower(tune.Callback):
        def on_trial_complete(self, trial: Any, **_: Any) -> None:
            end(trial, trial.last_result.get("failure"))

        def on_trial_error(self, trial: Any, **_: Any) -> None:
            last_line = str(trial.get_error() or "").strip().rpartition("\n")[2]
            end(trial, f"It died in each of {max_failures + 1} attempts. {last_line}".strip())

        def on_trial_recover(self, trial: Any, **_: Any) -> None:
            console.warn(f"{sweep.trials[trial.config['trial']].name} died, and goes on from its last checkpoint.")

        def __reduce__(self) -> Any:  # Tune pickles its callbacks, for a kind of resuming that is not used.
            return tune.Callback, ()

    return Follower()


def tune_trials(
    sweep: Sweep, runs: Sequence[TrialRun], cluster: Cluster, scheduling: Scheduling, on_end: Callable[[Trial], None]
) -> None:
    """`runs` has one item per trial. Each trial's status is set, and `on_end` called, as it ends."""
    storage, grace_period = sweep.folder.resolve() / _STORAGE_FOLDER, scheduling.grace_period
    order = [index for index, run in enumerate(runs) if run.has_ended and grace_period]
    order += [index for index, run in enumerate(runs) if not run.has_ended]
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _QUIET_TUNE))
        stack.callback(shutil.rmtree, storage, ignore_errors=True)
        ray = stack.enter_context(connected(cluster))
        _check_room(ray, scheduling)
        from ray import tune

        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        cores = max(math.floor(scheduling.resources.get("CPU", 1)), 1)
        trainable = tune.with_parameters(_trainable, parcels=list(map(Parcel.of, runs)), cores=cores)
        scheduler = grace_period and tune.schedulers.ASHAScheduler(
            "evaluations", "score", "max", 2**31, grace_period, _REDUCTION_FACTOR, stop_last_trials=False
        )
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(scheduling.bundles)),
            param_space={"trial": tune.grid_search(order)},
            tune_config=tune.TuneConfig(scheduler=scheduler),
            run_config=tune.RunConfig(
                storage_path=str(storage),
                verbose=0,
                failure_config=tune.FailureConfig(scheduling.max_failures),
                callbacks=[_follower(tune, sweep, on_end, scheduling.max_failures)],
            ),
        ).fit()
