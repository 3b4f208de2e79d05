"""DAgger's rounds. Each is an ordinary dataset in the run folder, in which the policy drove and the expert labelled."""

import dataclasses
import os
import shutil
import zlib
from pathlib import Path

import numpy as np

from coach_ext.agents.demonstrations import Admixture
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import MANIFEST_NAME, Manifest
from coach_ext.driving.drivers import find_driver, policy_driver
from coach_ext.driving.recorder import PUPIL_ACTION, Pupil, record
from coach_ext.graph.run import Run
from coach_ext.graph.run_folder import ROUND_FOLDER
from coach_ext.parameters.agent import DAggerAgentParameters
from coach_ext.policy.saved import SavedPolicy


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _is_finished(folder: Path) -> bool:
    return (folder / MANIFEST_NAME).exists() and Manifest.read(folder).complete


class Rounds:
    """A round is named by the training step at which it was driven."""

    def __init__(self, run: Run, agent: DAggerAgentParameters) -> None:
        self._run, self._agent = run, agent

    def _folder(self, run_folder: Path, step: int) -> Path:
        return run_folder / ROUND_FOLDER / f"step_{step:07}"

    def carry_over(self, earlier_run: Path) -> None:
        """Take over the rounds, finished or not, that came before the restored checkpoint."""
        steps = self._run.progress.training_steps
        found = [path for path in sorted(earlier_run.glob(f"{ROUND_FOLDER}/step_*")) if (path / MANIFEST_NAME).exists()]
        found = [path for path in found if path.name <= self._folder(earlier_run, steps).name]
        for folder in found:
            # An unfinished round will be appended to, so it may not share its files.
            copy = _link_or_copy if _is_finished(folder) else shutil.copyfile
            target = self._run.folder / ROUND_FOLDER / folder.name
            shutil.copytree(folder, target, copy_function=copy, ignore=shutil.ignore_patterns(".*"))
        if len(found) < (steps - 1) // self._agent.steps_between_rounds.num_steps:
            console.warn(f"{earlier_run} holds only {len(found)} of the earlier rounds. Training goes on with those.")

    def is_due(self) -> bool:
        steps = self._run.progress.training_steps
        on_schedule = steps > 0 and not steps % self._agent.steps_between_rounds.num_steps
        return on_schedule and not _is_finished(self._folder(self._run.folder, steps))

    def drive(self, policy: SavedPolicy) -> None:
        plan, progress, agent = self._run.plan, self._run.progress, self._agent
        number = progress.training_steps // agent.steps_between_rounds.num_steps
        # The policy's own mistakes take the place of noise.
        conditions = dataclasses.replace(
            plan.driving.environment.recording.without_noise(), frames=agent.frames_per_round
        )
        pupil = Pupil(
            policy_driver(f"the policy of step {progress.training_steps}", policy),
            min(agent.expert_share.value(number - 1), 1.0),
        )
        folder, seed = self._folder(self._run.folder, progress.training_steps), f"{progress.seed}, round {number}"
        expert = find_driver("expert")
        record(
            folder,
            plan.driving.town,
            plan.pipelines,
            conditions,
            expert,
            plan.driving.backend,
            zlib.crc32(seed.encode()),
            pupil,
        )
        console.say(
            f"Round {number}: the expert labelled {conditions.frames:,} frames; "
            f"the policy's mean error in them was {_errors(Store(folder)).mean():.3f}."
        )

    def admixtures(self, main_frames: int) -> list[Admixture]:
        """The finished rounds, weighted so that a frame of theirs counts as one of the main dataset."""
        folders = sorted(self._run.folder.glob(f"{ROUND_FOLDER}/step_*"))
        mixed = []
        for store in map(Store, filter(_is_finished, folders)):
            emphasis = 1 + self._agent.error_weight * np.minimum(_errors(store).sum(axis=1), 1)
            mixed.append(Admixture(store, float(emphasis.sum()) / main_frames, emphasis))
        self._run.progress.labelled_steps = sum(len(part.store) for part in mixed)
        return mixed


def _errors(store: Store) -> np.ndarray:
    return np.abs(store.column(PUPIL_ACTION) - store.column(ACTION))
