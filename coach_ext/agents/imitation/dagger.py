"""DAgger's rounds. Each is an ordinary dataset in the run folder, in which the policy acted and the expert labelled."""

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

_FOLDER = "rounds"


def _is_finished(folder: Path) -> bool:
    return bool((manifest := read_if_there(folder)) and manifest.complete)


def _folder(run_folder: Path, step: int) -> Path:
    return run_folder / _FOLDER / f"step_{step:07}"


class Rounds:
    """A round is named by the training step at which it was played."""

    def __init__(self, plan: Plan, parameters: RoundParameters, expert: ActorSpec, seed: int) -> None:
        self._plan = plan
        self._parameters = parameters
        self._expert = expert
        self._seed = seed
        console.say(f"The rounds are labelled by {expert.name}.")

    def lacking_in(self, run: Path, steps: int) -> str | None:
        """Say how many of the rounds before this step the folder of a run lacks, if any."""
        every = self._parameters.steps_between_rounds.num_steps
        played = [_is_finished(_folder(run, step)) for step in range(every, steps, every)]
        return None if all(played) else f"{played.count(False)} of its {console.counted(len(played), 'round')}"

    def begin(self, folder: Path, earlier_run: Path | None, steps: int) -> None:
        """Take over the rounds, finished or not, that came before the restored checkpoint."""
        self._run_folder, parameters, total = folder, self._parameters, self._plan.schedule.improve_steps
        every = parameters.steps_between_rounds.num_steps
        if isinstance(total, TrainingSteps) and (left := (total.num_steps - 1) // every - steps // every) > 0:
            size = left * likely_size_bytes(self._plan.acting_domain, self._job(0, 1.0, self._expert))
            console.say(require_disk(folder, size, "The recording of the rounds", "Lower frames_per_round"))
        found = (
            [path for path in sorted(earlier_run.glob(f"{_FOLDER}/step_*")) if (path / MANIFEST_NAME).exists()]
            if earlier_run
            else []
        )
        for path in [path for path in found if path.name <= _folder(folder, steps).name]:
            # An unfinished round will be appended to, so it may not share its files.
            copy = link_or_copy if _is_finished(path) else shutil.copyfile
            shutil.copytree(path, folder / _FOLDER / path.name, copy_function=copy, ignore=shutil.ignore_patterns(".*"))

    def _job(self, seed: int, expert_share: float, student: ActorSpec) -> RecordingJob:
        frames, compression = self._parameters.frames_per_round, self._plan.agent.dataset_compression
        return RecordingJob(self._plan.pipelines, frames, seed, expert_share, student, compression)

    def is_due(self, steps: int) -> bool:
        on_schedule = steps > 0 and not steps % self._parameters.steps_between_rounds.num_steps
        return on_schedule and not _is_finished(_folder(self._run_folder, steps))

    def play(self, policy: SavedPolicy, steps: int) -> None:
        parameters, folder = self._parameters, _folder(self._run_folder, steps)
        number, student = (
            steps // parameters.steps_between_rounds.num_steps,
            ActorSpec.of(f"the policy of step {steps}", policy),
        )
        seed, share = (
            zlib.crc32(f"{self._seed}, round {number}".encode()),
            min(parameters.expert_share.value(number - 1), 1.0),
        )
        job = self._job(seed, share, student)
        try:
            record(self._plan.acting_domain, job, self._expert, folder, resume=True)
        except MismatchError:  # The copy of a round that was begun with other settings.
            shutil.rmtree(folder)
            record(self._plan.acting_domain, job, self._expert, folder)
        console.say(
            f"Round {number}: the expert labelled {parameters.frames_per_round:,} frames; "
            f"the policy's mean error in them was {_errors(Store(folder)).mean():.3f}."
        )

    def datasets(self) -> list[WeightedDataset]:
        """The finished rounds. A frame of theirs counts as one of the main dataset, before its emphasis."""
        stores = map(Store, filter(_is_finished, sorted(self._run_folder.glob(f"{_FOLDER}/step_*"))))
        weight = self._parameters.error_weight
        return [
            WeightedDataset(store, None, 1 + weight * np.minimum(_errors(store).sum(axis=1), 1)) for store in stores
        ]


def _errors(store: Store) -> np.ndarray:
    return store.fields[ACTION].errors(store.column(STUDENT_ACTION), store.column(ACTION))
