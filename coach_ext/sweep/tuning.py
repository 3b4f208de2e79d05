"""Hands a sweep's trials to Ray Tune, which places them, stops the poor ones early, and restarts those that die."""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.sweep.folder import Sweep, Trial
from coach_ext.sweep.trial import TrialRun
from coach_ext.workers.cluster import Cluster, connected
from coach_ext.workers.pool import Parcel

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
        return [own, *[{"CPU": 1.0}] * self.extra_cpus, *[{"GPU": self.extra_gpus}] * bool(self.extra_gpus)]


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
