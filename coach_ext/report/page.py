"""Assembles the page of `coach report`. Pictures and videos are embedded, and all text is escaped."""

import base64
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2

from coach_ext.agents.imitation.diagnosis import DELETE_DIAGNOSIS, DIAGNOSIS_NAME, Diagnosis
from coach_ext.benchmarks import cells
from coach_ext.benchmarks.result import BenchmarkResult, missing_episodes
from coach_ext.benchmarks.tables import benchmark_tables, by_condition, other_rules_note
from coach_ext.core.console import Table
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, write_output
from coach_ext.core.paths import PathArgument, as_path, as_paths
from coach_ext.core.stored import reading
from coach_ext.core.version import VERSION
from coach_ext.report import figures
from coach_ext.report.comparison import Comparison, compare_methods
from coach_ext.report.experiments import find_methods
from coach_ext.report.methods import Method, grouped
from coach_ext.report.overwriting import refuse_to_replace
from coach_ext.report.sources import BenchmarkRecord, RunRecord, Sources, find_sources, short_names
from coach_ext.report.tables import comparison_tables, remarks
from coach_ext.report.town import TownSection, town_section

#: page.html has this near its start, by which an earlier report is told from a user's own file.
_SIGNATURE = '<meta name="generator" content="coach-ext'


class _RunGroup(NamedTuple):
    """Runs that share a colour and a learning curve."""

    #: The name of their method. It is empty for a run that counts for none.
    name: str
    runs: list[RunRecord]


@dataclass(frozen=True)
class _DiagnosisSection:
    """What page.html shows of a run's best policy on held-out frames."""

    name: str
    #: The names of the actions, with commas between them.
    actions: str
    #: These three are PNGs. A network that sees no colour image has only the first.
    controls: bytes
    worst: bytes | None
    saliency: bytes | None


@dataclass(frozen=True)
class _BenchmarkSection:
    """What page.html shows of one driver on one suite."""

    name: str
    #: The first town's result, for what all towns share.
    first: BenchmarkResult
    #: Which episodes it lacks, in words, or None if it is finished.
    lacking: str | None
    #: Sentences on how it was read, and on other criteria than today's that have judged it.
    notes: list[str]
    #: The table that matters most comes first.
    tables: list[Table]
    towns: list[TownSection]


def write_report(
    sources: PathArgument | Iterable[PathArgument], output: PathArgument = "report.html", *, videos: int = 4
) -> Path:
    """Make one self-contained HTML page, as `coach report` does. Returns its path.

    Args:
        sources: A path, or a list of them: runs, benchmarks, logs of the official runner, or folders that hold such.
        output: The page, ending in .html or .htm. Only an earlier report is replaced.
        videos: How many clips of what went wrong each town gets. Unless it is 0, every kind of incident gets one.
    """
    paths = as_paths(sources, "sources")
    page = as_path(output, "output")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page} does not end in .html. Name an HTML file with -o; `coach compare` writes tables.")
    is_whole_number = isinstance(videos, numbers.Integral) and not isinstance(videos, bool)
    if not is_whole_number or videos < 0:
        raise InputError(f"`videos` is {videos!r:.60}. Give a whole number, 0 or more.")
    write_page(paths, page, int(videos))
    return page


def write_page(paths: Sequence[Path], output: Path, videos_per_town: int, ranking: Table | None = None) -> None:
    """Write the page about the runs and benchmarks in `paths` to `output`, which may only replace an earlier report.

    A sweep's `ranking` takes the place of the comparison, and its trials are not grouped into methods.
    """
    refuse_to_replace(output, _SIGNATURE, "report")
    sources = find_sources(paths)
    methods: list[Method] = []
    comparison = None
    if ranking is None:
        methods, notes = _methods_to_compare(paths, sources)
        comparison = None if _is_of_one_driver(sources) else _comparison_of_several_seeds(methods, notes)
    groups = _run_groups(sources.runs, methods)
    make_parent(output)  # A bad path then fails before the slow drawing and filming.
    page = _template().render(
        version=VERSION,
        skipped=short_names(list(sources.skipped)),
        leading=[ranking] if ranking else [],
        compared=comparison_tables(comparison) if comparison else [],
        remarks=remarks(comparison) if comparison else [],
        groups=groups,
        colours=figures.RUN_COLOURS,
        curves=figures.learning_curves([group.runs for group in groups]) if groups else None,
        diagnoses=[_diagnosis_section(run, run.diagnosis) for run in sources.runs if run.diagnosis],
        comparisons=_side_by_side(_not_among_seeds(sources.benchmarks, methods)),
        benchmarks=[_benchmark_section(record, videos_per_town) for record in sources.benchmarks],
    )
    write_output(output, page)


def _template() -> jinja2.Template:
    """Return page.html, which escapes every value, and has the filter `base64` to embed bytes."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("page.html")


def _methods_to_compare(paths: Sequence[Path], sources: Sources) -> tuple[list[Method], list[str]]:
    """Return the methods among the sources that could be read, and the notes on them."""
    methods, notes = find_methods(paths, joins_runs=True, without=sources.skipped)
    # One folder of benchmarks may hold any drivers. Only several such folders stand for methods with their seeds.
    of_benchmarks = [method for method in methods if not method.is_of_runs]
    if len(of_benchmarks) == 1:
        methods = [method for method in methods if method.is_of_runs]
    return methods, notes


def _is_of_one_driver(sources: Sources) -> bool:
    return len(sources.runs) <= 1 and len({record.driver for record in sources.benchmarks}) <= 1


def _comparison_of_several_seeds(methods: Sequence[Method], notes: Sequence[str]) -> Comparison | None:
    """Return the comparison of the methods, or None if they have fewer than two seeds between them."""
    seeds = sum(len(method.seeds) for method in methods)
    return compare_methods(methods, notes) if seeds > 1 else None


def _run_groups(runs: Sequence[RunRecord], methods: Sequence[Method]) -> list[_RunGroup]:
    """Return a group for each method that has runs, and then one for each run that counts for no method."""
    ungrouped = {run.folder: run for run in runs}
    groups = []
    for method in methods:
        own_runs = [ungrouped.pop(seed.folder) for seed in method.seeds if seed.folder in ungrouped]
        if own_runs:
            groups.append(_RunGroup(method.name, own_runs))
    return groups + [_RunGroup("", [run]) for run in ungrouped.values()]


def _diagnosis_section(run: RunRecord, diagnosis: Diagnosis) -> _DiagnosisSection:
    # Some damage to the file shows only when its arrays are drawn.
    with reading(run.folder / DIAGNOSIS_NAME, DELETE_DIAGNOSIS):
        return _DiagnosisSection(
            name=run.name,
            actions=", ".join(diagnosis.action_names),
            controls=figures.controls(diagnosis),
            worst=figures.worst_frames(diagnosis),
            saliency=figures.saliency(diagnosis),
        )


def _benchmark_section(record: BenchmarkRecord, videos_per_town: int) -> _BenchmarkSection:
    notes = [note for result in record.results for note in result.notes]
    other_rules = other_rules_note(record.results)
    if other_rules:
        notes.append(other_rules)
    return _BenchmarkSection(
        name=record.title,
        first=record.results[0],
        lacking=missing_episodes(record.results),
        notes=notes,
        tables=list(reversed(benchmark_tables(record.results))),
        towns=[town_section(result, videos_per_town) for result in record.results],
    )


def _not_among_seeds(records: Sequence[BenchmarkRecord], methods: Sequence[Method]) -> list[BenchmarkRecord]:
    """Return the benchmarks that are not one of several seeds of a method.

    Side by side, the intervals of one method's seeds would seem to prove that it beats itself.
    """
    seeds = [seed for method in methods if len(method.seeds) > 1 for seed in method.seeds]
    paths_of_seeds = {result.path for seed in seeds for result in seed.benchmarks}
    return [record for record in records if record.results[0].path not in paths_of_seeds]


def _side_by_side(records: Sequence[BenchmarkRecord]) -> list[Table]:
    """Return one table for each suite that several drivers, or one on several backends, have run to its end."""
    finished = [record for record in records if not missing_episodes(record.results)]
    by_suite = grouped(finished, lambda record: record.results[0].suite)
    return [_success_table(rivals) for rivals in by_suite if len({rival.driver for rival in rivals}) > 1]


def _success_table(rivals: Sequence[BenchmarkRecord]) -> Table:
    """Return the success rates of benchmarks of one suite: a column for each, and a row for each condition and task."""
    cells_by_line: dict[tuple[str, str], list[str]] = {}
    for column, rival in enumerate(rivals):
        for condition, episodes in by_condition(rival.results).items():
            for of_task in grouped(episodes, lambda episode: episode.listing.task):
                task = of_task[0].listing.task
                row = cells_by_line.setdefault((condition, task), [cells.UNKNOWN] * len(rivals))
                row[column] = cells.success(of_task)
    names = [f"{rival.title} ({rival.results[0].backend_label})" for rival in rivals]
    rows = [[condition, task, *successes] for (condition, task), successes in cells_by_line.items()]
    return Table(f"{rivals[0].results[0].suite}: success [95% interval]", ["condition", "task", *names], rows)
