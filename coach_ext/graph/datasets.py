"""Finds the dataset that a preset trains on, and records the default one if it is absent."""

import shlex
from pathlib import Path

from coach_ext.agents.demonstrations import Admixture
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.data.convert import open_any
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import MANIFEST_NAME, Manifest
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.drivers import find_driver
from coach_ext.driving.recorder import record, recording_source
from coach_ext.driving.simulator.backend import IDENTITY
from coach_ext.graph.plan import Plan

#: Not the run's seed: every run shares the default dataset.
_RECORDING_SEED = 0


def find_dataset(plan: Plan, preset: str) -> Store:
    memory = plan.agent.memory
    if memory.load_memory_from_file_path is None and memory.default_dataset_path is not None:
        return _default_dataset(Path(memory.default_dataset_path).expanduser(), plan)
    named = memory.load_memory_from_file_path
    path = Path(named or "DATASET").expanduser()
    if named and path.exists():
        return open_any(path)
    if not plan.setting:
        cause = f"{path} does not exist" if named else "This preset has no recording of its own"
        raise InputError(f"{cause}. Give --dataset a dataset, or the folder or archive of a recording.")
    target = shlex.quote(str(path))
    raise InputError(
        f"{f'{path} does not exist' if named else 'The preset names no dataset'}. "
        "Convert a recording, or record the expert:\n"
        f"  coach convert RECORDING -o {target}\n"
        f"  coach collect -p {shlex.quote(preset)} -o {target} --frames 50000"
        + ("" if named else "\nThen train with --dataset DATASET.")
    )


def mixed_datasets(plan: Plan) -> list[Admixture]:
    memory = plan.agent.memory
    try:
        return [Admixture(open_any(Path(path).expanduser()), weight) for path, weight in memory.mixed_datasets.items()]
    except InputError as error:
        raise memory.error("mixed_datasets", str(error)) from None


def _default_dataset(path: Path, plan: Plan) -> Store:
    conditions, expert, builtin = plan.driving.environment.recording, find_driver("expert"), BackendChoice("builtin")
    manifest = Manifest.read(path) if (path / MANIFEST_NAME).exists() else None
    if manifest and manifest.source.get("label") != IDENTITY.label:
        return Store(path)
    if not (manifest and manifest.complete):
        console.say(
            f"There is no {'finished ' * bool(manifest)}dataset at {path}, so the expert records "
            f"{conditions.frames:,} frames in the built-in simulator ({plan.driving.town.name}). "
            "To train on your own, give --dataset."
        )
        record(path, plan.driving.town, plan.pipelines, conditions, expert, builtin, _RECORDING_SEED)
        return Store(path)
    store = Store(path)
    wanted = recording_source(plan.driving.town, conditions, expert, IDENTITY, _RECORDING_SEED)
    changed = [name for name, value in wanted.items() if manifest.source.get(name) != value]
    if changed := changed + ["frames"] * (len(store) != conditions.frames):
        console.warn(f"{path} was not recorded as this preset would ({', '.join(changed)}). Delete it to record anew.")
    return store
