"""Assembles the page. Pictures and videos are embedded, and all text is escaped."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from coach_ext.core.console import Table
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, write_text
from coach_ext.core.version import VERSION
from coach_ext.driving.benchmark import tables
from coach_ext.driving.benchmark.folder import BenchmarkResult
from coach_ext.driving.opendrive import load_town
from coach_ext.driving.town import Town
from coach_ext.report import diagnosis_figures, figures
from coach_ext.report.failures import can_replay, failure_clips
from coach_ext.report.sources import BenchmarkRecord, find_sources

_SIGNATURE = '<meta name="generator" content="coach-ext'


def write_report(paths: Sequence[Path], output: Path, videos_per_town: int, leading: Sequence[Table] = ()) -> None:
    if output.is_dir() or (output.exists() and _SIGNATURE.encode() not in output.read_bytes()[:500]):
        raise InputError(f"{output} exists and is not an earlier report. Choose another file with -o.")
    sources = find_sources(paths)
    make_parent(output)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    page = environment.get_template("page.html").render(
        version=VERSION,
        leading=leading,
        runs=sources.runs,
        colours=figures.RUN_COLOURS,
        curves=sources.runs and figures.learning_curves(sources.runs),
        diagnoses=[
            {
                "name": run.name,
                "actions": ", ".join(run.diagnosis.action_names),
                "controls": diagnosis_figures.controls(run.diagnosis),
                "worst": diagnosis_figures.worst_frames(run.diagnosis),
                "saliency": diagnosis_figures.saliency(run.diagnosis),
            }
            for run in sources.runs
            if run.diagnosis
        ],
        comparisons=_side_by_side(sources.benchmarks),
        benchmarks=[
            {
                "name": record.name,
                "first": record.results[0],
                "tables": tables.benchmark_tables(record.results)[::-1],
                "towns": [_town_section(result, videos_per_town) for result in record.results],
            }
            for record in sources.benchmarks
        ],
    )
    write_text(output, page)


def _side_by_side(records: Sequence[BenchmarkRecord]) -> list[Table]:
    """One table for each suite that was run more than once."""
    comparisons = []
    for suite in dict.fromkeys(record.results[0].suite for record in records):
        rivals = [record for record in records if record.results[0].suite == suite]
        if len(rivals) > 1:
            groups = [tables.by_condition(record.results) for record in rivals]
            lines = {
                (condition, item.task): None for group in groups for condition, items in group.items() for item in items
            }
            rows = [
                [
                    condition,
                    task,
                    *(
                        tables.success([item for item in group.get(condition, ()) if item.task == task])
                        for group in groups
                    ),
                ]
                for condition, task in lines
            ]
            names = [f"{record.name} ({record.results[0].backend_label})" for record in rivals]
            comparisons.append(Table(f"{suite}: success [95% interval]", ["condition", "task", *names], rows))
    return comparisons


def _town_of(result: BenchmarkResult) -> Town | None:
    try:
        town = load_town(result.index["settings"]["suite"]["town"] if result.index else result.town)
    except InputError:
        return None  # A map of the user's own that is not on this machine, or a log that does not say.
    return town if not result.index or town.digest == result.index["settings"]["map_sha256"] else None


def _town_section(result: BenchmarkResult, videos: int) -> dict[str, Any]:
    town = _town_of(result)
    return {
        "result": result,
        "map": town and figures.town_map(town, result.episodes),
        "traced": any(episode.trace is not None for episode in result.episodes),
        "failures": sum(not episode.succeeded for episode in result.episodes),
        "clips": failure_clips(result, town, videos) if town and can_replay(result) else None,
    }
