"""Decides whether a stored run may be continued by a preset."""

from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.agents.base import Agent
from coach_ext.core import console
from coach_ext.core.errors import MismatchError
from coach_ext.core.provenance import Provenance, in_words
from coach_ext.core.stored import reading
from coach_ext.graph.checkpoints import Checkpoint
from coach_ext.graph.provenance import changes, settings_provenance
from coach_ext.graph.run_folder import PARAMETERS_NAME, REPLAY_FOLDER, read_parameters

_REMEDY = "To go on all the same, add --allow-changes. To begin a new run from its weights, use --initial-policy."


def stored_provenance(checkpoint: Checkpoint, path: Path) -> Provenance:
    """Return the provenance of the checkpoint at `path`. Before version 3, only its run's parameters tell of that."""
    if checkpoint.provenance:
        return checkpoint.provenance
    run = path.resolve().parents[1]
    parameters = read_parameters(run)
    if not parameters:
        return Provenance({"seed": checkpoint.progress.seed})
    with reading(run / PARAMETERS_NAME):
        return settings_provenance(parameters, checkpoint.progress.seed)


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
        lacks = [agent._lacking_in(self.path.resolve().parents[1], progress.training_steps)]
        if keeps_replay and agent.replay and agent.replay.is_kept:
            lacks.append(agent.replay.lacking_in(self.path.with_name(REPLAY_FOLDER), progress.replay_rows))
        for lack in filter(None, lacks):
            self._object(f"its folder lacks {lack}")

    def _object(self, reason: str) -> None:
        if not self.allows_changes:
            raise MismatchError(f"{self.path} cannot be continued, as {reason}. {_REMEDY}")
        console.say(f"Continuing {self.path}, although {reason}.")
        self.accepted.append(reason)
