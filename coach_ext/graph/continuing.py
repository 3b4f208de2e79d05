"""Decides whether a stored run may be continued by a preset."""

from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.agents.base import Agent
from coach_ext.core import console
from coach_ext.core.errors import MismatchError
from coach_ext.core.provenance import Provenance, in_words
from coach_ext.core.stored import reading
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import is_dataset
from coach_ext.graph.checkpoints import Checkpoint
from coach_ext.graph.provenance import DatasetSettings, changes, dataset_settings, settings_provenance
from coach_ext.graph.run_folder import PARAMETERS_NAME, REPLAY_FOLDER, read_parameters, run_of

_REMEDY = (
    "To go on all the same, add --allow-changes. To begin a new run from its weights, use --initial-policy in place "
    "of -crd."
)


def _data_digests(datasets: DatasetSettings) -> dict[str, list[str]]:
    """Return the digests of a run's datasets as facts of its provenance, or no facts unless all are still there."""
    main_path = datasets.given_path or datasets.default_path
    if not main_path:
        return {}
    folders = [Path(name).expanduser() for name in (main_path, *datasets.mixed_weights)]
    if not all(is_dataset(folder) for folder in folders):
        return {}
    return {"data_sha256": [Store(folder).digest for folder in folders]}


def stored_provenance(checkpoint: Checkpoint, path: Path) -> Provenance:
    """Return the provenance of the checkpoint at `path`. If it holds none, its run's parameters tell what they can."""
    if checkpoint.provenance:
        return checkpoint.provenance
    run = run_of(path)
    seed = checkpoint.progress.seed
    parameters = read_parameters(run)
    if not parameters:
        return Provenance({"seed": seed})
    with reading(run / PARAMETERS_NAME):
        return settings_provenance(parameters, seed) | _data_digests(dataset_settings(parameters))


@dataclass
class Continuation:
    """A checkpoint that is about to be continued. Its checks write nothing, so a refusal changes nothing."""

    path: Path
    checkpoint: Checkpoint
    stored: Provenance
    #: The paths of the present preset's settings that have no say in the run.
    without_effect: list[str]
    allows_changes: bool
    #: Each way in which the continued run will differ, in words. There are none unless changes are allowed.
    accepted: list[str] = field(default_factory=list)

    def require_same(self, wanted: Provenance) -> None:
        """Raise MismatchError if the run was begun with other facts than `wanted`, unless changes are allowed."""
        differences = changes(self.stored, wanted, self.without_effect)
        if differences:
            self._refuse_or_accept(f"it was trained differently ({in_words(differences)})")

    def require_whole(self, agent: Agent, keeps_replay: bool) -> None:
        """Raise MismatchError if the run's folder has lost something that the checkpoint had learnt from."""
        progress = self.checkpoint.progress
        lacks = [agent.lacking_in(run_of(self.path), progress.training_steps)]
        if keeps_replay and agent.replay and agent.replay.is_kept:
            lacks.append(agent.replay.lacking_in(self.path.with_name(REPLAY_FOLDER), progress.replay_rows))
        for lack in lacks:
            if lack:
                self._refuse_or_accept(f"its folder lacks {lack}")

    def _refuse_or_accept(self, reason: str) -> None:
        if not self.allows_changes:
            raise MismatchError(f"{self.path} cannot be continued, as {reason}. {_REMEDY}")
        console.say(f"Continuing {self.path}, although {reason}.")
        self.accepted.append(reason)
