"""Decides whether a stored run may be continued by a preset."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coach_ext.agents.base import Agent
from coach_ext.core import console
from coach_ext.core.errors import MismatchError
from coach_ext.core.provenance import Provenance, in_words
from coach_ext.core.stored import reading
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import is_dataset
from coach_ext.graph.checkpoints import Checkpoint
from coach_ext.graph.provenance import changes, dataset_settings, settings_provenance
from coach_ext.graph.run_folder import PARAMETERS_NAME, REPLAY_FOLDER, read_parameters

_REMEDY = (
    "To go on all the same, add --allow-changes. To begin a new run from its weights, use --initial-policy in place "
    "of -crd."
)


def _named_data(parameters: dict[str, Any]) -> dict[str, list[str]]:
    """Return the digests of the datasets that a run's parameters name, as facts, if all of them are still there."""
    settings = dataset_settings(parameters)
    main = settings.get("load_memory_from_file_path") or settings.get("default_dataset_path")
    if not main:
        return {}
    folders = [Path(name).expanduser() for name in (main, *settings.get("mixed_datasets", {}))]
    return {"data_sha256": [Store(folder).digest for folder in folders]} if all(map(is_dataset, folders)) else {}


def stored_provenance(checkpoint: Checkpoint, path: Path) -> Provenance:
    """Return the provenance of the checkpoint at `path`. Before version 3, only its run's parameters tell of that."""
    if checkpoint.provenance:
        return checkpoint.provenance
    run = path.resolve().parents[1]
    parameters = read_parameters(run)
    if not parameters:
        return Provenance({"seed": checkpoint.progress.seed})
    with reading(run / PARAMETERS_NAME):
        return settings_provenance(parameters, checkpoint.progress.seed) | _named_data(parameters)


@dataclass
class Continuation:
    """A checkpoint that is about to be continued. Its checks write nothing, so a refusal changes nothing."""

    path: Path
    checkpoint: Checkpoint
    stored: Provenance
    #: The paths of the present preset's settings that have no say in the run.
    without_effect: list[str]
    allows_changes: bool
    #: Each way in which the run differs from now on, in words. There are none unless changes are allowed.
    accepted: list[str] = field(default_factory=list)

    def require_same(self, wanted: Provenance) -> None:
        differences = changes(self.stored, wanted, self.without_effect)
        if differences:
            self._object(f"it was trained differently ({in_words(differences)})")

    def require_whole(self, agent: Agent, keeps_replay: bool) -> None:
        """Raise MismatchError if the run's folder has lost something that the checkpoint had learnt from."""
        progress = self.checkpoint.progress
        lacks = [agent.lacking_in(self.path.resolve().parents[1], progress.training_steps)]
        if keeps_replay and agent.replay and agent.replay.is_kept:
            lacks.append(agent.replay.lacking_in(self.path.with_name(REPLAY_FOLDER), progress.replay_rows))
        for lack in filter(None, lacks):
            self._object(f"its folder lacks {lack}")

    def _object(self, reason: str) -> None:
        if not self.allows_changes:
            raise MismatchError(f"{self.path} cannot be continued, as {reason}. {_REMEDY}")
        console.say(f"Continuing {self.path}, although {reason}.")
        self.accepted.append(reason)
