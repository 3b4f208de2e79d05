"""One trial, in its worker: an ordinary run, which tells Tune of each evaluation."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core.files import link_or_copy
from coach_ext.core.signals import EVALUATION_REWARD, VALIDATION_ERROR
from coach_ext.core.steps import RunPhase
from coach_ext.graph.checkpoints import read_checkpoint, score_of
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.graph.run import Run, RunOptions
from coach_ext.graph.run_folder import REPLAY_FOLDER, Row
from coach_ext.graph.training import train
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.policy.saved import CHECKPOINT_FOLDER, LAST_NAME, find_checkpoint
from coach_ext.sweep.folder import result_in, set_aside
from coach_ext.workers.cluster import Cluster


@dataclass(frozen=True)
class Keeping:
    """What trials keep. The frequencies count evaluations, and 0 is never."""

    checkpoint_frequency: int = 0
    checkpoint_at_end: bool = True
    replay: bool = True
    video_frequency: int = 0


def _scores(curve: list[Row]) -> list[float]:
    return [score_of(row) for row in curve if EVALUATION_REWARD in row or VALIDATION_ERROR in row]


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

        def catch_up(curve: list[Row]) -> None:
            nonlocal reported
            for score in _scores(curve)[reported:]:
                report(reported := reported + 1, score)

        def watch(run: Run) -> None:
            self._keep(run, len(_scores(run.curve.rows)))
            catch_up(run.curve.rows)

        if ended:
            catch_up(read_checkpoint(find_checkpoint(self.folder, LAST_NAME)).curve)
            return
        helped = self.extra_cpus and isinstance(self.graph.agent_params, NESAgentParameters)
        options = RunOptions(
            self.preset, self.folder.parent, self.folder.name, self.seed, earlier,
            cluster=Cluster("auto", self.extra_cpus) if helped else None,
            folder=self.folder, saves_replay=self.keeping.replay, watcher=watch,
        )  # fmt: skip
        train(plan_of(self.graph), options)

    def _keep(self, run: Run, number: int) -> None:
        keeping, last = self.keeping, run.folder / CHECKPOINT_FOLDER / LAST_NAME
        if keeping.checkpoint_frequency and not number % keeping.checkpoint_frequency:
            with contextlib.suppress(shutil.SameFileError):
                link_or_copy(last, last.with_name(f"step_{run.progress.training_steps:07}.ckpt"))
        if keeping.video_frequency and not number % keeping.video_frequency and run.evaluation:
            best = max(run.evaluation.results, key=lambda result: result.reward)
            run.filming.film(run.plan.place, RunPhase.TEST, best)


def drop_last_checkpoint(run: Path) -> None:
    """The best one stays."""
    (run / CHECKPOINT_FOLDER / LAST_NAME).unlink(missing_ok=True)
    shutil.rmtree(run / CHECKPOINT_FOLDER / REPLAY_FOLDER, ignore_errors=True)
