"""Who demonstrates for a preset, and how that is recorded: for its default dataset, DAgger, and `coach collect`."""

import abc
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.data.manifest import Manifest
from coach_ext.graph.plan import Plan
from coach_ext.policy.saved import SavedPolicy
from coach_ext.workers.pool import Pool

#: Not the run's seed: every run shares the default dataset.
DEFAULT_SEED = 0


class Recorder(abc.ABC):
    #: How many frames are recorded when nobody says.
    frames: int

    @abc.abstractmethod
    def default_dataset(self, path: Path) -> Path:
        """Record the preset's default dataset, unless it is there already, and return its folder."""

    @abc.abstractmethod
    def record(self, folder: Path, frames: int, seed: int, pool: Pool | None = None) -> Manifest: ...

    @abc.abstractmethod
    def record_round(
        self, folder: Path, frames: int, seed: int, pupil: SavedPolicy, name: str, expert_share: float
    ) -> None:
        """The pupil's own mistakes take the place of noise."""

    def prepare(self) -> None:  # noqa: B027
        """Find the expert now, so that a missing one is reported before any training."""


def recorder_of(plan: Plan, expert: str | None = None) -> Recorder:
    """`expert` is a name or a path from the command line, in place of the preset's."""
    if plan.contract.task:
        from coach_ext.graph.task_recording import TaskRecorder

        return TaskRecorder(plan, expert)
    from coach_ext.graph.town_recording import TownRecorder

    return TownRecorder(plan, expert or "expert")


def warn_if_outdated(path: Path, manifest: Manifest, source: dict[str, Any], frames: int) -> None:
    changed = [name for name, value in source.items() if manifest.source.get(name) != value]
    if changed := changed + ["frames"] * (sum(manifest.shard_frames) != frames):
        console.warn(f"{path} was not recorded as this preset would ({', '.join(changed)}). Delete it to record anew.")
