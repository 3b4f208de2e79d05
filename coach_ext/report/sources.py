"""Finds and reads the runs and benchmarks in the paths that a user gives."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from coach_ext.agents.imitation.diagnosis import DIAGNOSIS_NAME, Diagnosis
from coach_ext.benchmarks.corl2017.official_files import METRICS_NAME, SUMMARY_NAME
from coach_ext.benchmarks.folder import INDEX_NAME, benchmarks_in, read_benchmark
from coach_ext.benchmarks.leaderboard.results_file import RESULTS_NAME
from coach_ext.benchmarks.leaderboard.results_reading import is_results_file
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core import console
from coach_ext.core.annotations import parse_as
from coach_ext.core.console import harmless
from coach_ext.core.errors import InputError
from coach_ext.core.signals import CONSTANT_ERROR, EVALUATION_REWARD, MEAN_LOSS, STEP, VALIDATION_ERROR
from coach_ext.core.stored import reading, require
from coach_ext.core.text_tables import read_numbers
from coach_ext.graph.run_folder import CURVE_NAME, RESULT_NAME, TEST_FOLDER, result_in
from coach_ext.report.reading import read_results

CURVE_COLUMNS = (MEAN_LOSS, VALIDATION_ERROR, CONSTANT_ERROR, EVALUATION_REWARD)
#: The ticks of an axis overflow near the largest float.
_LARGEST_SIGNAL = 1e300
#: A folder with one of these files is a benchmark of ours, or a log of the official runner.
_BENCHMARK_FILES = (INDEX_NAME, SUMMARY_NAME, METRICS_NAME)
#: A folder is searched so many levels down.
_SEARCH_DEPTH = 3


class ShownResult(TypedDict):
    """The keys of result.json that the page needs."""

    status: str
    training_steps: int
    seconds: float
    best_evaluation_reward: float | None
    backend_label: str


@dataclass(frozen=True)
class RunRecord:
    """What the page shows of one training run."""

    name: str
    result: ShownResult
    #: STEP and those of CURVE_COLUMNS that the run has, each as (rows,) with NaN for a blank.
    curve: dict[str, np.ndarray]
    diagnosis: Diagnosis | None
    folder: Path = Path()


@dataclass
class BenchmarkRecord:
    """One driver on one suite and backend, in one or more towns."""

    name: str
    results: list[BenchmarkResult]

    @property
    def title(self) -> str:
        """The driver as the user named it, and then where its results are. Of a whole path, only the end is shown."""
        first = self.results[0]
        if not first.index:
            return self.name
        driver = _end_of(Path(first.driver), 2) if Path(first.driver).is_absolute() else harmless(first.driver)
        return f"{driver} in {self.name}"

    @property
    def driver(self) -> Hashable:
        """What tells its driver and its backend from others. A log names no driver, so each counts as another's."""
        first = self.results[0]
        return first.index.get("policy_sha256", self.name), first.backend_label

    def accepts(self, result: BenchmarkResult) -> bool:
        """Say whether a result is a further town of this benchmark. Another runner's log never is."""
        if not result.index:
            return False
        return all(_identity(own) == _identity(result) and own.town != result.town for own in self.results)

    def add_town(self, name: str, result: BenchmarkResult) -> None:
        """Add a town, and name the whole after the folder that its towns share, or else after each of them."""
        self.results.append(result)
        folder = Path(name).parent
        if self.name in (name, str(folder)):
            return
        shares_folder = folder != Path() and folder == Path(self.name).parent
        self.name = str(folder) if shares_folder else f"{self.name} + {name}"


def _identity(result: BenchmarkResult) -> Hashable:
    """Return what the towns of one benchmark share: the suite, the driver, the backend and the seed."""
    index = result.index
    return result.suite, index.get("policy_sha256"), index.get("backend_label"), index.get("seed")


@dataclass
class Sources:
    """All that a page is made from."""

    runs: list[RunRecord] = field(default_factory=list)
    benchmarks: list[BenchmarkRecord] = field(default_factory=list)
    #: By path, why it could not be read.
    skipped: dict[Path, str] = field(default_factory=dict)

    def add_benchmark(self, name: str, result: BenchmarkResult) -> None:
        """Add a town that has episodes. Towns that differ in nothing else share one table, as in the paper."""
        if not result.episodes:
            return
        for record in self.benchmarks:
            if record.accepts(result):
                record.add_town(name, result)
                return
        self.benchmarks.append(BenchmarkRecord(name, [result]))


def find_sources(paths: Sequence[Path]) -> Sources:
    """Read the runs and benchmarks in these paths. One that cannot be read is left out with a warning.

    Raises:
        InputError: If nothing is left to report.
    """
    found = find_paths(paths)
    read = read_results([path for path in found if not is_run(path)], paths)
    sources = Sources(skipped={path: str(error) for path, error in read.failures.items()})
    readable = [path for path in found if path in read.results or is_run(path)]
    # A run of several results files is named after its folder.
    own_paths = {path: result.path for path, result in read.results.items()}
    shown = [own_paths.get(path) or path for path in readable]
    for path, name in zip(readable, short_names(shown), strict=True):
        if path in read.results:
            sources.add_benchmark(name, read.results[path])
            continue
        try:
            run = _read_run(path, name)
            for town in benchmarks_in(path / TEST_FOLDER):
                if town not in found:  # Otherwise it has a turn of its own in this loop.
                    sources.add_benchmark(name, read_benchmark(town))
            sources.runs.append(run)
        except (InputError, OSError) as error:
            sources.skipped[path] = str(error)
    reasons = list(sources.skipped.values())
    if not sources.runs and not sources.benchmarks:
        if reasons:
            raise InputError(reasons[0])
        raise InputError("No episode has finished yet, so there is nothing to report. Let the benchmark run.")
    for reason in reasons:
        console.warn(f"skipped {reason}")
    return sources


def _read_run(folder: Path, name: str) -> RunRecord:
    with reading(folder / RESULT_NAME):
        result = parse_as(ShownResult, result_in(folder))
    curve = _read_curve(folder / CURVE_NAME)
    diagnosis_path = folder / DIAGNOSIS_NAME
    diagnosis = Diagnosis.read(diagnosis_path) if diagnosis_path.exists() else None
    return RunRecord(name, result, curve, diagnosis, folder)


def _read_curve(path: Path) -> dict[str, np.ndarray]:
    with reading(path):
        require(path.is_file(), "there is no such file")
        curve = read_numbers(path, [STEP], CURVE_COLUMNS, blanks=True)
        is_too_large = any((np.abs(values) > _LARGEST_SIGNAL).any() for values in curve.values())
        require(not is_too_large, "a number is too large")
    return curve


def find_paths(paths: Sequence[Path]) -> list[Path]:
    """Return the resolved path of each run, benchmark and log that these paths are or hold, once and in order.

    A folder that holds none is returned as it is, so that reading it says so.
    """
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a run folder, a benchmark folder or a log.")
        sources = _sources_in(path, _SEARCH_DEPTH) or [path]
        found += [_whole_source(source) for source in sources]
    return list(dict.fromkeys(path.resolve() for path in found))


def _sources_in(path: Path, depth: int) -> list[Path]:
    """Return a path itself if it is a source, and otherwise the sources in it, down to `depth` levels of folders."""
    if _is_source(path):
        return [path]
    children = sorted(path.iterdir())
    # Beside the folders of our own towns, a results file only repeats them.
    repeated = path / RESULTS_NAME if benchmarks_in(path) else None
    sources = [child for child in children if child != repeated and is_results_file(child)]
    if depth > 0:
        for child in children:
            if child.is_dir() and not child.name.startswith("."):
                sources += _sources_in(child, depth - 1)
    return sources


def _is_source(path: Path) -> bool:
    """Say whether a path is read as it is, and not searched: any file, a run, a benchmark, or the folder of a log."""
    return path.is_file() or is_run(path) or any((path / name).is_file() for name in _BENCHMARK_FILES)


def _whole_source(path: Path) -> Path:
    """Return the run of a result.json, the benchmark of anything in a benchmark's folder, or else the path itself."""
    is_result_of_run = path.name == RESULT_NAME and is_run(path.parent)
    is_in_benchmark = (path.parent / INDEX_NAME).exists()
    return path.parent if is_result_of_run or is_in_benchmark else path


def is_run(folder: Path) -> bool:
    """Say whether a folder holds a run's result.json. The official evaluator's results file may have that name too."""
    result_path = folder / RESULT_NAME
    return result_path.is_file() and not is_results_file(result_path)


def short_names(paths: Sequence[Path], fewest_parts: int = 2) -> list[str]:
    """Return the ends of absolute paths, with as many parts as it takes to tell them apart.

    A page is shared with others, so the rest of each path stays private.
    """
    most_parts = max((len(path.parts) for path in paths), default=0)
    length = fewest_parts
    while True:
        names = [_end_of(path, length) for path in paths]
        if len(set(names)) == len(names) or length >= most_parts:
            return names
        length += 1


def _end_of(path: Path, length: int) -> str:
    """Return the last `length` parts of an absolute path, but never its root."""
    below_root = path.parts[1:]
    return harmless(Path(*below_root[-length:]).as_posix())
