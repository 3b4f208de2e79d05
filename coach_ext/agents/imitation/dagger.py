"""DAgger's rounds. Each is an ordinary dataset in the run folder, in which the policy acted and the expert labelled.

A round does not overlap training, which fills the cores already, and would then learn from an older policy's mistakes.
"""

import shutil
import zlib
from pathlib import Path

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.imitation.demonstrations import WeightedDataset
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, STUDENT_ACTION
from coach_ext.core.errors import MismatchError
from coach_ext.core.files import link_or_copy
from coach_ext.core.machine import require_disk
from coach_ext.core.schedules import TrainingSteps
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import MANIFEST_NAME, read_if_there
from coach_ext.domains.acting import RecordingJob
from coach_ext.domains.recorder import likely_size_bytes, record
from coach_ext.environments.loop import ActorSpec
from coach_ext.parameters.agent import RoundParameters
from coach_ext.policy.saved import SavedPolicy

_ROUNDS_FOLDER = "rounds"


def _is_finished(round_folder: Path) -> bool:
    manifest = read_if_there(round_folder)
    return bool(manifest and manifest.complete)


def _round_folder(run_folder: Path, step: int) -> Path:
    """Return the folder of the round that is played at this training step. The names sort as the steps do."""
    return run_folder / _ROUNDS_FOLDER / f"step_{step:07}"


def _round_folders(run_folder: Path) -> list[Path]:
    """Return the folders of a run's rounds, finished or not, from the earliest on."""
    return sorted(run_folder.glob(f"{_ROUNDS_FOLDER}/step_*"))


def _student_errors(store: Store) -> np.ndarray:
    """Return how far the student's action was from the expert's label in a round, as (frames, actions)."""
    return store.fields[ACTION].errors(store.column(STUDENT_ACTION), store.column(ACTION))


class Rounds:
    """Plays and keeps the rounds of one run. A round is named by the training step at which it was played."""

    #: `begin` sets it.
    _run_folder: Path

    def __init__(self, plan: Plan, parameters: RoundParameters, expert: ActorSpec, seed: int) -> None:
        self._plan = plan
        self._parameters = parameters
        self._expert = expert
        self._seed = seed
        console.say(f"The rounds are labelled by {expert.name}.")

    @property
    def _interval(self) -> int:
        """The training steps from one round to the next."""
        return self._parameters.steps_between_rounds.num_steps

    def lacking_in(self, run: Path, steps: int) -> str | None:
        """Say how many of the rounds before this step the folder of a run lacks, if any."""
        round_steps = range(self._interval, steps, self._interval)
        lacking = [step for step in round_steps if not _is_finished(_round_folder(run, step))]
        if not lacking:
            return None
        return f"{len(lacking)} of its {console.counted(len(round_steps), 'round')}"

    def begin(self, folder: Path, earlier_run: Path | None, steps: int) -> None:
        """Prepare the run's `folder` for training that begins after so many steps, which `earlier_run` has taken."""
        self._run_folder = folder
        self._require_disk(steps)
        if earlier_run:
            self._take_over(earlier_run, steps)

    def _require_disk(self, steps: int) -> None:
        """Check that the disk has room for the rounds after this step, if their number is known."""
        run_length = self._plan.schedule.improve_steps
        if not isinstance(run_length, TrainingSteps):
            return
        all_rounds = (run_length.num_steps - 1) // self._interval
        rounds_left = all_rounds - steps // self._interval
        if rounds_left <= 0:
            return
        typical_job = self._job(seed=0, expert_share=1.0, student=self._expert)
        size_bytes = rounds_left * likely_size_bytes(self._plan.acting_domain, typical_job)
        console.say(require_disk(self._run_folder, size_bytes, "The recording of the rounds", "Lower frames_per_round"))

    def _take_over(self, earlier_run: Path, steps: int) -> None:
        """Copy the earlier run's rounds up to this step, finished or not."""
        latest_name = _round_folder(earlier_run, steps).name
        for source in _round_folders(earlier_run):
            if source.name > latest_name or not (source / MANIFEST_NAME).exists():
                continue
            # An unfinished round will be appended to, so it may not share its files.
            copy_file = link_or_copy if _is_finished(source) else shutil.copyfile
            destination = self._run_folder / _ROUNDS_FOLDER / source.name
            shutil.copytree(source, destination, copy_function=copy_file, ignore=shutil.ignore_patterns(".*"))

    def _job(self, seed: int, expert_share: float, student: ActorSpec) -> RecordingJob:
        frames = self._parameters.frames_per_round
        compression = self._plan.agent.dataset_compression
        return RecordingJob(self._plan.pipelines, frames, seed, expert_share, student, compression, is_round=True)

    def is_due(self, steps: int) -> bool:
        """Say whether a round belongs at this training step, and is not finished yet."""
        is_on_schedule = steps > 0 and steps % self._interval == 0
        return is_on_schedule and not _is_finished(_round_folder(self._run_folder, steps))

    def play(self, policy: SavedPolicy, steps: int) -> None:
        """Record the round of this training step, or the rest of it, with `policy` as the student."""
        folder = _round_folder(self._run_folder, steps)
        number = steps // self._interval
        student = ActorSpec.of(f"the policy of step {steps}", policy)
        seed = zlib.crc32(f"{self._seed}, round {number}".encode())
        # Rounds are numbered from 1, and their schedule counts from 0.
        expert_share = min(self._parameters.expert_share.value(number - 1), 1.0)
        job = self._job(seed, expert_share, student)
        try:
            record(self._plan.acting_domain, job, self._expert, folder, resume=True)
        except MismatchError:  # The folder holds the copy of a round that was begun with other settings.
            shutil.rmtree(folder)
            record(self._plan.acting_domain, job, self._expert, folder)
        console.say(
            f"Round {number}: the expert labelled {self._parameters.frames_per_round:,} frames; "
            f"the policy's mean error in them was {_student_errors(Store(folder)).mean():.3f}."
        )

    def datasets(self) -> list[WeightedDataset]:
        """Return the finished rounds. A frame of theirs counts as one of the main dataset, before its emphasis."""
        datasets = []
        for folder in filter(_is_finished, _round_folders(self._run_folder)):
            store = Store(folder)
            frame_errors = np.minimum(_student_errors(store).sum(axis=1), 1)
            emphasis = 1 + self._parameters.error_weight * frame_errors
            datasets.append(WeightedDataset(store, weight=None, emphasis=emphasis))
        return datasets
