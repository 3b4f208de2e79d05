"""Finds the dataset that a preset trains on, and records the default one if it is absent."""

import shlex
from pathlib import Path

from coach_ext.agents.demonstrations import Admixture
from coach_ext.core.errors import InputError
from coach_ext.data.dataset import Store
from coach_ext.data.opening import open_any
from coach_ext.graph.plan import Plan
from coach_ext.graph.recording import recorder_of
from coach_ext.parameters.agent import DatasetParameters


def find_dataset(plan: Plan, memory: DatasetParameters, preset: str) -> Store:
    if memory.load_memory_from_file_path is None and memory.default_dataset_path is not None:
        return Store(recorder_of(plan).default_dataset(Path(memory.default_dataset_path).expanduser()))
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


def mixed_datasets(memory: DatasetParameters) -> list[Admixture]:
    try:
        return [Admixture(open_any(Path(path).expanduser()), weight) for path, weight in memory.mixed_datasets.items()]
    except InputError as error:
        raise memory.error("mixed_datasets", str(error)) from None
