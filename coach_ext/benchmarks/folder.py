"""A benchmark's folder: benchmark.json, and one file for the record of each finished episode."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from coach_ext.benchmarks.record import TRACE, EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.benchmarks.upgrades import upgrade_episode, upgrade_index, upgrade_trace
from coach_ext.core.annotations import Range, parse_as
from coach_ext.core.arrays import read_arrays
from coach_ext.core.files import Format, replacing
from coach_ext.core.predicted_plan import PREDICTED_PLAN
from coach_ext.core.provenance import Provenance
from coach_ext.core.stored import damaged, parse_json, reading, require
from coach_ext.policy.history import Places

INDEX_NAME = "benchmark.json"
MOST_EPISODES = 1_000_000
_EPISODE_FOLDER = "episodes"
_LARGEST_EPISODE_BYTES = 64 * 2**20
_REPEAT_EPISODE = "Delete it and run the benchmark again to repeat it."


class _Suite(TypedDict):
    name: str
    town: str
    test_weathers: list[int]


class _Settings(TypedDict):
    suite: _Suite
    map_sha256: str
    criteria: str | None
    simulator: list[str] | None
    quality: str | None


_Versions = TypedDict("_Versions", {"coach-ext": str})


class _Index(TypedDict):
    policy: str
    town: str
    policy_sha256: str
    backend: str
    backend_label: str
    seed: int
    versions: _Versions
    settings: _Settings
    inputs: dict[str, object]
    trained_in: Places
    towns: list[str]
    notes: list[str]
    #: By the name of each of the user's own types of scenario, the file that defines it.
    scenario_types: NotRequired[dict[str, str]]
    total_episodes: Annotated[int, Range(f"from 0 to the limit of {MOST_EPISODES:,}", 0, MOST_EPISODES)]


INDEX_FORMAT = Format("benchmark", 4, _Index, upgrade_index)


def provenance_of(index: dict[str, Any]) -> Provenance:
    """Return all that can change an outcome of the benchmark that has this content of benchmark.json."""
    return Provenance(index["settings"]) | {"release": index["versions"]["coach-ext"]}


def episode_path(folder: Path, number: int) -> Path:
    return folder / _EPISODE_FOLDER / f"{number:05}.npz"


def episode_numbers(folder: Path) -> list[int]:
    """Return the numbers of the episodes that a folder holds, in order."""
    names = (path.stem for path in (folder / _EPISODE_FOLDER).glob("*.npz"))
    return sorted({int(name) for name in names if re.fullmatch("[0-9]+", name)})


def save_episode(folder: Path, record: EpisodeRecord) -> None:
    assert record.trace is not None
    path = episode_path(folder, record.number)
    path.parent.mkdir(exist_ok=True)
    facts = dataclasses.asdict(dataclasses.replace(record, trace=None, plans=None, footage=()))
    del facts["trace"], facts["plans"], facts["footage"]
    arrays: dict[str, Any] = {"record": np.array(json.dumps(facts).encode()), "trace": record.trace}
    if record.plans is not None:
        arrays["plans"] = record.plans
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_episode(folder: Path, number: int, index: dict[str, Any]) -> EpisodeRecord:
    """Read one episode of the benchmark that has this content of benchmark.json."""
    path = episode_path(folder, number)
    with reading(path, _REPEAT_EPISODE):
        content = read_arrays(path, _LARGEST_EPISODE_BYTES)
        trace = upgrade_trace(content["trace"])
        require(trace.dtype == TRACE and trace.ndim == 1 and len(trace), "its trace is not a row for each step")
        require(np.isfinite([trace["pos_x"], trace["pos_y"]]).all(), "a position is not a number")
        if "facts" in content:
            record = upgrade_episode(parse_json(content["facts"].item()), trace, index)
        else:
            record = parse_as(EpisodeRecord, parse_json(content["record"].item()))
        require(record.setup and record.score.driving_score is not None, "it lacks its scene or its score")
        require(record.score.route_completion is not None, "it lacks its route completion")
        require(all((event.step or 0) < len(trace) for event in record.events), "an event comes after its end")
        plans = content.get("plans")
        fits = plans is None or (plans.dtype == PREDICTED_PLAN and plans.shape == trace.shape)
        require(fits, "its predictions are not a row for each step")
    return dataclasses.replace(record, trace=trace, plans=plans, number=number)


def result_of(index: dict[str, Any], records: list[EpisodeRecord], folder: Path | None = None) -> BenchmarkResult:
    suite = index["settings"]["suite"]
    return BenchmarkResult(
        driver=index["policy"],
        suite=suite["name"],
        town=index["town"],
        backend_label=index["backend_label"],
        test_weathers=suite["test_weathers"],
        episodes=records,
        index=index,
        notes=index["notes"],
        path=folder,
    )


def read_benchmark(folder: Path, *, by_itself: bool = False) -> BenchmarkResult:
    """Read the episodes that are finished so far. A town that is read `by_itself` is whole without the others."""
    index = INDEX_FORMAT.read(folder / INDEX_NAME)
    if by_itself:
        index["towns"] = []
    numbers = [number for number in episode_numbers(folder) if number < index["total_episodes"]]
    records = [load_episode(folder, number, index) for number in numbers]
    if len({record.anti_stall_steps is None for record in records}) > 1:
        raise damaged(folder / _EPISODE_FOLDER, "its episodes are of different drivers")
    return result_of(index, records, folder)


def benchmarks_in(folder: Path) -> list[Path]:
    """Return the folder itself if it holds a benchmark, and otherwise those of its subfolders that do."""
    if (folder / INDEX_NAME).is_file():
        return [folder]
    return [path.parent for path in sorted(folder.glob(f"*/{INDEX_NAME}"))]
