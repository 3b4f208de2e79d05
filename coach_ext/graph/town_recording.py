"""Recording in the town."""

import dataclasses
from pathlib import Path

from coach_ext.core import console
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.drivers import find_driver, policy_driver
from coach_ext.driving.recorder import Pupil, record, recording_source
from coach_ext.driving.simulator.facts import IDENTITY
from coach_ext.graph.plan import Plan
from coach_ext.graph.recording import DEFAULT_SEED, Recorder, warn_if_outdated
from coach_ext.policy.saved import SavedPolicy
from coach_ext.workers.pool import Pool


class TownRecorder(Recorder):
    def __init__(self, plan: Plan, driver: str) -> None:
        self._pipelines, self._town, self._backend = plan.pipelines, plan.driving.town, plan.driving.backend
        self._driver, self._conditions = find_driver(driver, self._backend), plan.driving.environment.recording
        self.frames = self._conditions.frames

    def default_dataset(self, path: Path) -> Path:
        manifest, town, conditions = read_if_there(path), self._town, self._conditions
        if manifest and manifest.source.get("label") != IDENTITY.label:
            return path
        if manifest and manifest.complete:
            source = recording_source(town, conditions, self._driver, IDENTITY, DEFAULT_SEED)
            warn_if_outdated(path, manifest, source, self.frames)
            return path
        console.say(
            f"There is no {'finished ' * bool(manifest)}dataset at {path}, so the expert records "
            f"{self.frames:,} frames in the built-in simulator ({town.name}). To train on your own, give --dataset."
        )
        record(path, town, self._pipelines, conditions, self._driver, BackendChoice("builtin"), DEFAULT_SEED)
        return path

    def record(self, folder: Path, frames: int, seed: int, pool: Pool | None = None) -> Manifest:
        conditions = dataclasses.replace(self._conditions, frames=frames)
        return record(folder, self._town, self._pipelines, conditions, self._driver, self._backend, seed, pool=pool)

    def record_round(
        self, folder: Path, frames: int, seed: int, pupil: SavedPolicy, name: str, expert_share: float
    ) -> None:
        conditions = dataclasses.replace(self._conditions.without_noise(), frames=frames)
        at_the_wheel = Pupil(policy_driver(name, pupil), expert_share)
        record(folder, self._town, self._pipelines, conditions, self._driver, self._backend, seed, at_the_wheel)
