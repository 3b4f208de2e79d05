"""Assembles the page. Pictures and videos are embedded, and all text is escaped."""

import base64
import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from coach_ext.agents.imitation.diagnosis import DELETE_DIAGNOSIS, DIAGNOSIS_NAME, Diagnosis
from coach_ext.benchmarks import cells, tables
from coach_ext.benchmarks.result import missing_episodes
from coach_ext.core.console import Table
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, write_output
from coach_ext.core.paths import PathArgument, as_path, as_paths
from coach_ext.core.stored import reading
from coach_ext.core.version import VERSION
from coach_ext.report import figures
from coach_ext.report.comparison import compare_methods
from coach_ext.report.experiments import Method, find_methods, grouped
from coach_ext.report.formats import comparison_tables, remarks
from coach_ext.report.sources import BenchmarkRecord, RunRecord, find_sources, refuse_to_replace, short_names
from coach_ext.report.town import town_section

_SIGNATURE = '<meta name="generator" content="coach-ext'


def write_report(
    sources: PathArgument | Iterable[PathArgument], output: PathArgument = "report.html", *, videos: int = 4
) -> Path:
    """Make one self-contained HTML page, as `coach report` does. Returns its path.

    Args:
        sources: A path, or a list of them: runs, benchmarks, logs of the official runner, or folders that hold such.
        output: The page, ending in .html or .htm. Only an earlier report is replaced.
        videos: How many clips of what went wrong are shown for each town.
    """
    paths, page = as_paths(sources, "sources"), as_path(output, "output")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page} does not end in .html. Name an HTML file with -o; `coach compare` writes tables.")
    if isinstance(videos, bool) or not isinstance(videos, numbers.Integral) or videos < 0:
        raise InputError(f"`videos` is {videos!r:.60}. Give a whole number, 0 or more.")
    write_page(paths, page, int(videos))
    return page


def write_page(paths: Sequence[Path], output: Path, videos_per_town: int, ranking: Table | None = None) -> None:
    """A sweep's `ranking` takes the place of the comparison, and its trials are not grouped."""
    refuse_to_replace(output, _SIGNATURE, "report")
    sources = find_sources(paths)
    methods, notes = ([], []) if ranking else find_methods(paths, joins_runs=True, without=sources.skipped)
    # One folder of benchmarks may hold any drivers. Only several such folders stand for methods with their seeds.
    if sum(not method.seeds[0].result for method in methods) == 1:
        methods = [method for method in methods if method.seeds[0].result]
    # Side by side, the intervals of one method's seeds would seem to prove that it beats itself.
    pooled = {item.path for method in methods if method.seeds[1:] for seed in method.seeds for item in seed.benchmarks}
    comparison = compare_methods(methods, notes) if sum(len(method.seeds) for method in methods) > 1 else None
    groups = _run_groups(sources.runs, methods)
    make_parent(output)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    page = environment.get_template("page.html").render(
        version=VERSION,
        skipped=short_names(list(sources.skipped)) if sources.skipped else [],
        leading=[ranking] if ranking else [],
        compared=comparison_tables(comparison) if comparison else [],
        remarks=remarks(comparison) if comparison else [],
        groups=groups,
        colours=figures.RUN_COLOURS,
        curves=groups and figures.learning_curves([runs for _, runs in groups]),
        diagnoses=[_diagnosis_section(run, run.diagnosis) for run in sources.runs if run.diagnosis],
        comparisons=_side_by_side([record for record in sources.benchmarks if record.results[0].path not in pooled]),
        benchmarks=[
            {
                "name": record.name,
                "first": record.results[0],
                "lacking": missing_episodes(record.results),
                "other_rules": tables.other_rules_note(record.results),
                "tables": tables.benchmark_tables(record.results)[::-1],
                "towns": [town_section(result, videos_per_town) for result in record.results],
            }
            for record in sources.benchmarks
        ],
    )
    write_output(output, page)


def _run_groups(runs: Sequence[RunRecord], methods: Sequence[Method]) -> list[tuple[str, list[RunRecord]]]:
    """Each method's seeds under its name, and then by itself each run that counts for none."""
    left = {run.folder: run for run in runs}
    groups = [
        (method.name, [left.pop(seed.folder) for seed in method.seeds if seed.folder in left]) for method in methods
    ]
    return [group for group in groups if group[1]] + [("", [run]) for run in left.values()]


def _diagnosis_section(run: RunRecord, diagnosis: Diagnosis) -> dict[str, Any]:
    with reading(run.folder / DIAGNOSIS_NAME, DELETE_DIAGNOSIS):
        return {
            "name": run.name,
            "actions": ", ".join(diagnosis.action_names),
            "controls": figures.controls(diagnosis),
            "worst": figures.worst_frames(diagnosis),
            "saliency": figures.saliency(diagnosis),
        }


def _side_by_side(records: Sequence[BenchmarkRecord]) -> list[Table]:
    """Return one table for each suite that was run to its end more than once."""
    whole = [record for record in records if not missing_episodes(record.results)]
    by_suite = grouped(whole, lambda record: record.results[0].suite)
    return [_success_table(rivals) for rivals in by_suite if len(rivals) > 1]


def _success_table(rivals: Sequence[BenchmarkRecord]) -> Table:
    """Return a row for each condition and task that any of them has, and a column for each of them."""
    cells_by_line: dict[tuple[str, str], list[str]] = {}
    for column, rival in enumerate(rivals):
        for condition, records in tables.by_condition(rival.results).items():
            for of_task in grouped(records, lambda record: record.listing.task):
                line = cells_by_line.setdefault((condition, of_task[0].listing.task), [cells.UNKNOWN] * len(rivals))
                line[column] = cells.success(of_task)
    names = [f"{rival.name} ({rival.results[0].backend_label})" for rival in rivals]
    rows = [[*line, *successes] for line, successes in cells_by_line.items()]
    return Table(f"{rivals[0].results[0].suite}: success [95% interval]", ["condition", "task", *names], rows)
