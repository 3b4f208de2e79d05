"""A benchmark folder: benchmark.json, and one file per finished episode, from which all else is derived."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.files import Format, replacing
from coach_ext.driving.benchmark.scored import ScoredEpisode

INDEX_NAME = "benchmark.json"
INDEX_FORMAT = Format("benchmark", 1)
_EPISODE_FOLDER = "episodes"


@dataclass
class BenchmarkResult:
    """The episodes of one driver on one suite, in one town."""

    driver: str
    suite: str
    town: str
    #: The simulator, in words. It stands beside every score.
    backend_label: str
    test_weathers: list[int]
    episodes: list[ScoredEpisode]
    #: The content of benchmark.json; empty for another runner's logs.
    index: dict[str, Any] = field(default_factory=dict)


def episode_path(folder: Path, number: int) -> Path:
    return folder / _EPISODE_FOLDER / f"{number:05}.npz"


def save_episode(path: Path, episode: ScoredEpisode) -> None:
    assert episode.trace is not None
    path.parent.mkdir(exist_ok=True)
    facts = {name: getattr(episode, name) for name in ("task", "outcome", "summary", "details")}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, facts=np.array(json.dumps(facts).encode()), trace=episode.trace)


def load_episode(path: Path) -> ScoredEpisode:
    try:
        with np.load(path) as content:
            return ScoredEpisode(**json.loads(content["facts"].item()), trace=content["trace"])
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and run the benchmark again to repeat it.") from None


def result_of(index: dict[str, Any], episodes: list[ScoredEpisode]) -> BenchmarkResult:
    suite = index["settings"]["suite"]
    return BenchmarkResult(
        index["policy"], suite["name"], index["town"], index["backend_label"], suite["test_weathers"], episodes, index
    )


def read_benchmark(folder: Path) -> BenchmarkResult:
    """The episodes that are finished so far."""
    index = INDEX_FORMAT.read(folder / INDEX_NAME)
    paths = [episode_path(folder, number) for number in range(index["total_episodes"])]
    return result_of(index, [load_episode(path) for path in paths if path.exists()])
