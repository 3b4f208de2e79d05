"""DAgger's rounds. Each is an ordinary dataset in the run folder, in which the policy acted and the expert labelled."""

import shutil
import zlib
from pathlib import Path

import numpy as np

from coach_ext.agents.demonstrations import Admixture
from coach_ext.agents.imitation import Imitation
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, PUPIL_ACTION
from coach_ext.core.files import link_or_copy
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import MANIFEST_NAME, read_if_there
from coach_ext.graph.recording import Recorder
from coach_ext.graph.run import Run
from coach_ext.graph.run_folder import ROUND_FOLDER
from coach_ext.parameters.agent import RoundParameters
from coach_ext.policy.saved import SavedPolicy


def _is_finished(folder: Path) -> bool:
    return bool((manifest := read_if_there(folder)) and manifest.complete)


class Rounds:
    """A round is named by the training step at which it was played. Finished ones join the agent's data."""

    def __init__(self, run: Run, parameters: RoundParameters, agent: Imitation, recorder: Recorder) -> None:
        self._run, self._parameters, self._agent, self._recorder = run, parameters, agent, recorder
        self._without_rounds = agent.data

    def _folder(self, run_folder: Path, step: int) -> Path:
        return run_folder / ROUND_FOLDER / f"step_{step:07}"

    def carry_over(self, earlier_run: Path) -> None:
        """Take over the rounds, finished or not, that came before the restored checkpoint."""
        steps = self._run.progress.training_steps
        found = [path for path in sorted(earlier_run.glob(f"{ROUND_FOLDER}/step_*")) if (path / MANIFEST_NAME).exists()]
        found = [path for path in found if path.name <= self._folder(earlier_run, steps).name]
        for folder in found:
            # An unfinished round will be appended to, so it may not share its files.
            copy = link_or_copy if _is_finished(folder) else shutil.copyfile
            target = self._run.folder / ROUND_FOLDER / folder.name
            shutil.copytree(folder, target, copy_function=copy, ignore=shutil.ignore_patterns(".*"))
        if len(found) < (steps - 1) // self._parameters.steps_between_rounds.num_steps:
            console.warn(f"{earlier_run} holds only {len(found)} of the earlier rounds. Training goes on with those.")
        self._join()

    def is_due(self) -> bool:
        steps = self._run.progress.training_steps
        on_schedule = steps > 0 and not steps % self._parameters.steps_between_rounds.num_steps
        return on_schedule and not _is_finished(self._folder(self._run.folder, steps))

    def play(self, policy: SavedPolicy) -> None:
        progress, parameters = self._run.progress, self._parameters
        number = progress.training_steps // parameters.steps_between_rounds.num_steps
        self._recorder.record_round(
            folder := self._folder(self._run.folder, progress.training_steps),
            parameters.frames_per_round,
            zlib.crc32(f"{progress.seed}, round {number}".encode()),
            policy,
            f"the policy of step {progress.training_steps}",
            min(parameters.expert_share.value(number - 1), 1.0),
        )
        console.say(
            f"Round {number}: the expert labelled {parameters.frames_per_round:,} frames; "
            f"the policy's mean error in them was {_errors(Store(folder)).mean():.3f}."
        )
        self._join()

    def _join(self) -> None:
        """The rounds are weighted so that a frame of theirs counts as one of the main dataset."""
        folders, mixed = sorted(self._run.folder.glob(f"{ROUND_FOLDER}/step_*")), []
        for store in map(Store, filter(_is_finished, folders)):
            emphasis = 1 + self._parameters.error_weight * np.minimum(_errors(store).sum(axis=1), 1)
            mixed.append(Admixture(store, float(emphasis.sum()) / len(self._without_rounds.store), emphasis))
        self._run.progress.labelled_steps = sum(len(part.store) for part in mixed)
        self._agent.data = self._without_rounds.joined_by(mixed)


def _errors(store: Store) -> np.ndarray:
    return store.fields[ACTION].errors(store.column(PUPIL_ACTION), store.column(ACTION))
