"""Assembles the page. Pictures and videos are embedded, and all text is escaped."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from coach_ext.agents.imitation.diagnosis import DELETE_DIAGNOSIS, DIAGNOSIS_NAME, Diagnosis
from coach_ext.core.console import Table
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, write_text
from coach_ext.core.stored import reading
from coach_ext.core.version import VERSION
from coach_ext.driving.benchmark import tables
from coach_ext.report import figures
from coach_ext.report.sources import BenchmarkRecord, RunRecord, find_sources
from coach_ext.report.town import town_section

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
        diagnoses=[_diagnosis_section(run, run.diagnosis) for run in sources.runs if run.diagnosis],
        comparisons=_side_by_side(sources.benchmarks),
        benchmarks=[
            {
                "name": record.name,
                "first": record.results[0],
                "tables": tables.benchmark_tables(record.results)[::-1],
                "towns": [town_section(result, videos_per_town) for result in record.results],
            }
            for record in sources.benchmarks
        ],
    )
    write_text(output, page)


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
