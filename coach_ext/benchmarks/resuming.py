"""Decides whether the episodes that a folder holds may be mixed with those of a command."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.leaderboard.results_file import RESULTS_NAME
from coach_ext.benchmarks.protocol import CRITERIA_VERSION
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core.errors import InputError, MismatchError
from coach_ext.core.provenance import Provenance
from coach_ext.core.version import VERSION
from coach_ext.driving.world import Identity
from coach_ext.environments.loop import ActorSpec
from coach_ext.parameters.driving import Suite


def benchmark_settings(suite: Suite, driver: ActorSpec, backend: BackendChoice, seed: int) -> dict[str, object]:
    """Return all that can change an outcome in one town, but for the simulator's version, as JSON gives it back."""
    settings = {
        "policy_sha256": driver.digest,
        "command_timing": driver.command_timing.to_json() if driver.command_timing else None,
        "backend": backend.name,
        "quality": backend.servers.quality,
        "seed": seed,
        **suite_plan(suite).settings(),
        "map_sha256": suite_town(suite).digest,
        "criteria": CRITERIA_VERSION,
    }
    return dict(json.loads(json.dumps(settings)))


def stored_index(folder: Path) -> dict[str, Any] | None:
    """Return the content of benchmark.json, or None if the folder holds no episode that could be mixed with others."""
    if not (folder / files.INDEX_NAME).exists() or not files.episode_numbers(folder):
        return None
    return files.INDEX_FORMAT.read(folder / files.INDEX_NAME)


def refuse_to_mix(folder: Path, settings: Mapping[str, object], identity: Identity | None = None) -> None:
    """Raise MismatchError if a folder's episodes were made otherwise. Without an `identity`, any simulator fits."""
    index = stored_index(folder)
    if not index:
        return
    stored = files.provenance_of(index)
    simulator = [identity.simulator, identity.version] if identity else stored.facts["simulator"]
    wanted = Provenance(settings) | {"simulator": simulator, "release": VERSION}
    paths = [difference.path for difference in wanted.differences(stored)]
    if [path for path in paths if not path.startswith("command_timing")] == ["policy_sha256"]:
        raise MismatchError(
            f"{folder} holds episodes of another policy, or of this driver before its code, weights or state changed. "
            "They are kept, and cannot be mixed with new ones. Choose another folder with -o."
        )
    release = stored.facts["release"]
    command = "its own command" if release == VERSION else f"its command with coach-ext {release}"
    remedy = f"Its episodes are kept. Repeat {command} to resume it, or choose another folder with -o."
    wanted.require(stored, f"{folder} holds a benchmark", remedy)


def refuse_other_results(folder: Path, towns: Sequence[str]) -> None:
    """Raise InputError if the folder above these towns' holds another benchmark, as it gets a results file too."""
    if (folder / files.INDEX_NAME).exists():
        raise InputError(f"{folder} holds the benchmark of a single town. Choose another folder with -o.")
    stored = files.benchmarks_in(folder)
    if (folder / RESULTS_NAME).exists() and not stored:
        raise InputError(f"{folder} has a {RESULTS_NAME} that would be replaced. Choose another folder with -o.")
    for other in stored:
        if other.name not in towns:
            raise MismatchError(
                f"{folder} holds the benchmark {other.name}, which is no part of this one. "
                "Choose another folder with -o."
            )


def check_folders(
    suites: Mapping[Path, Suite], driver: ActorSpec, backend: BackendChoice, seed: int, resume: bool
) -> None:
    """Refuse what cannot be resumed before any town is written to, so that a refused command changes nothing."""
    begun = [folder for folder in suites if stored_index(folder)]
    if not begun:
        return
    settings = {folder: benchmark_settings(suites[folder], driver, backend, seed) for folder in begun}
    for folder in begun:
        refuse_to_mix(folder, settings[folder])
    driver.require_word(begun[0], resume)
    # A single town's server is asked when it is opened for driving, which spares it a second start.
    if backend.kind.identity or (len(suites) > 1 and not _are_complete(suites)):
        identity = backend.identify(suite_town(suites[begun[0]]), begun[0])
        for folder in begun:
            refuse_to_mix(folder, settings[folder], identity)


def _are_complete(folders: Iterable[Path]) -> bool:
    indices = [stored_index(folder) for folder in folders]
    return all(index and index.get("complete") for index in indices)
