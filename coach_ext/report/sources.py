"""Finds the runs and benchmarks in the paths that a user gives."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from coach_ext.agents.imitation.diagnosis import DIAGNOSIS_NAME, Diagnosis
from coach_ext.benchmarks.corl2017.logs import read_log
from coach_ext.benchmarks.corl2017.official_files import METRICS_NAME, SUMMARY_NAME
from coach_ext.benchmarks.folder import INDEX_NAME, benchmarks_in, read_benchmark
from coach_ext.benchmarks.leaderboard.results_file import RESULTS_NAME, is_results_file, read_results_file
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core import console
from coach_ext.core.annotations import parse_as
from coach_ext.core.console import harmless
from coach_ext.core.errors import InputError
from coach_ext.core.signals import CONSTANT_ERROR, EVALUATION_REWARD, MEAN_LOSS, STEP, VALIDATION_ERROR
from coach_ext.core.stored import reading, require
from coach_ext.core.text_tables import read_numbers
from coach_ext.graph.run_folder import CURVE_NAME, RESULT_NAME, TEST_FOLDER, result_in

CURVE_COLUMNS = (MEAN_LOSS, VALIDATION_ERROR, CONSTANT_ERROR, EVALUATION_REWARD)


class _ShownResult(TypedDict):
    status: str
    training_steps: int
    seconds: float
    best_evaluation_reward: float | None
    backend_label: str


#: The ticks of an axis overflow near the largest float.
_LARGEST_SIGNAL = 1e300
_MARKERS = (INDEX_NAME, SUMMARY_NAME, METRICS_NAME)


@dataclass(frozen=True)
class RunRecord:
    name: str
    result: dict[str, Any]
    curve: dict[str, np.ndarray]
    diagnosis: Diagnosis | None
    folder: Path = Path()


@dataclass
class BenchmarkRecord:
    """One driver on one suite and backend, in one or more towns."""

    name: str
    results: list[BenchmarkResult]


@dataclass
class Sources:
    runs: list[RunRecord] = field(default_factory=list)
    benchmarks: list[BenchmarkRecord] = field(default_factory=list)
    #: By path, why it could not be read.
    skipped: dict[Path, str] = field(default_factory=dict)

    def add_benchmark(self, name: str, result: BenchmarkResult) -> None:
        """Towns that differ in nothing else share one table, as in the paper."""
        if not result.episodes:
            return
        for record in self.benchmarks:
            if result.index and all(
                _identity(other) == _identity(result) and other.town != result.town for other in record.results
            ):
                record.results.append(result)
                if record.name in (name, str(Path(name).parent)):
                    return
                if Path(record.name).parent == Path(name).parent != Path():
                    record.name = str(Path(name).parent)
                else:
                    record.name += f" + {name}"
                return
        self.benchmarks.append(BenchmarkRecord(name, [result]))


def _identity(result: BenchmarkResult) -> tuple[Any, ...]:
    return result.suite, *(result.index.get(name) for name in ("policy_sha256", "backend_label", "seed"))


def is_run(folder: Path) -> bool:
    """The official evaluator's results file may have the name of ours."""
    return (folder / RESULT_NAME).is_file() and not is_results_file(folder / RESULT_NAME)


def _is_source(path: Path) -> bool:
    return path.is_file() or is_run(path) or any((path / marker).is_file() for marker in _MARKERS)


def _below(path: Path, depth: int) -> list[Path]:
    if _is_source(path):
        return [path]
    children = sorted(child for child in path.iterdir() if child.is_dir() and child.name[0] != ".") if depth else []
    # Beside the folders of our own towns, a results file only repeats them.
    repeats = {path / RESULTS_NAME} if benchmarks_in(path) else set()
    files = sorted(filter(is_results_file, set(path.iterdir()) - repeats))
    return files + [found for child in children for found in _below(child, depth - 1)]


def short_names(paths: Sequence[Path], fewest_parts: int = 2) -> list[str]:
    """The ends of the paths, as long as it takes to tell them apart. The page is shared, so the rest stays private."""
    for length in range(fewest_parts, max(len(path.parts) for path in paths) + 2):
        names = [harmless(Path(*path.parts[1:][-length:]).as_posix()) for path in paths]
        if len(set(names)) == len(names):
            break
    return names


def _read_run(folder: Path, name: str) -> RunRecord:
    with reading(folder / RESULT_NAME):
        result = parse_as(_ShownResult, result_in(folder))
    with reading(folder / CURVE_NAME):
        require((folder / CURVE_NAME).is_file(), "there is no such file")
        curve = read_numbers(folder / CURVE_NAME, [STEP], CURVE_COLUMNS, blanks=True)
        require(not any((np.abs(values) > _LARGEST_SIGNAL).any() for values in curve.values()), "a number is too large")
    diagnosis = Diagnosis.read(folder / DIAGNOSIS_NAME) if (folder / DIAGNOSIS_NAME).exists() else None
    return RunRecord(name, result, curve, diagnosis, folder)


def refuse_to_replace(output: Path, signature: str, kind: str) -> None:
    """Unless the file is one of ours, which has `signature` near its start."""
    if output.exists():
        with output.open("rb") if output.is_file() else io.BytesIO() as file:
            if signature.encode() not in file.read(500):
                raise InputError(f"{output} exists and is not an earlier {kind}. Choose another file with -o.")


def find_paths(paths: Sequence[Path]) -> list[Path]:
    """A path is a run, a benchmark, a log of the official runner, or a folder with such up to three levels down.

    A folder that holds none is given as it is, and reading it says so.
    """
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a run folder, a benchmark folder or a log.")
        inside = _below(path, 3) or [path]
        found += [
            item.parent
            if (item.name == RESULT_NAME and is_run(item.parent)) or (item.parent / INDEX_NAME).exists()
            else item
            for item in inside
        ]
    return list(dict.fromkeys(path.resolve() for path in found))


def read_results(path: Path, named: Sequence[Path]) -> BenchmarkResult:
    """`named` are the paths that the user gave. A town that is one of them stands by itself."""
    if is_results_file(path):
        return read_results_file(path)
    by_itself = path in [item.resolve() for item in named]
    return read_benchmark(path, by_itself=by_itself) if (path / INDEX_NAME).is_file() else read_log(path)


def find_sources(paths: Sequence[Path]) -> Sources:
    """One that cannot be read is left out with a warning, unless no other can be read either."""
    found, sources = find_paths(paths), Sources()
    for path, name in zip(found, short_names(found), strict=True):
        try:
            if is_run(path):
                run, test = _read_run(path, name), path / TEST_FOLDER
                for town in (town for town in benchmarks_in(test) if town not in found):
                    sources.add_benchmark(name, read_benchmark(town))
                sources.runs.append(run)
            else:
                sources.add_benchmark(name, read_results(path, paths))
        except (InputError, OSError) as error:
            sources.skipped[path] = str(error)
    if not sources.runs and not sources.benchmarks:
        nothing = "No episode has finished yet, so there is nothing to report. Let the benchmark run."
        raise InputError(next(iter(sources.skipped.values()), nothing))
    for reason in sources.skipped.values():
        console.warn(f"skipped {reason}")
    return sources
