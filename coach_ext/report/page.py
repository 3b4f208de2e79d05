"""Assembles the page. Pictures and videos are embedded, and all text is escaped."""

import base64
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from coach_ext.agents.imitation.diagnosis import DELETE_DIAGNOSIS, DIAGNOSIS_NAME, Diagnosis
from coach_ext.core.console import Table
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, write_text
from coach_ext.core.stored import reading, require
from coach_ext.core.version import VERSION
from coach_ext.core.video import write_video
from coach_ext.driving.backends.builtin.camera.weather import WEATHERS
from coach_ext.driving.backends.builtin.facts import IDENTITY
from coach_ext.driving.benchmark import tables
from coach_ext.driving.benchmark.folder import BenchmarkResult, ScoredEpisode
from coach_ext.driving.episode import controls_of
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.video import replay
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.report import figures
from coach_ext.report.sources import BenchmarkRecord, RunRecord, find_sources

_STEPS_BEFORE, _STEPS_AFTER = 120, 20
_SIGNATURE = '<meta name="generator" content="coach-ext'


@dataclass(frozen=True)
class Clip:
    caption: str
    mp4: bytes


def can_replay(result: BenchmarkResult) -> bool:
    return bool(result.index.get("settings", {}).get("simulator") == [IDENTITY.simulator, IDENTITY.version])


def _varied(episodes: Sequence[ScoredEpisode]) -> Iterator[ScoredEpisode]:
    """The failures, taking each kind in turn."""
    failures = sorted((episode for episode in episodes if not episode.succeeded), key=lambda episode: episode.outcome)
    kinds = [list(group) for _, group in itertools.groupby(failures, lambda episode: episode.outcome)]
    return (episode for turn in itertools.zip_longest(*kinds) for episode in turn if episode)


def failure_clips(result: BenchmarkResult, town: Town, count: int) -> list[Clip]:
    """Each shows the seconds up to the car's last movement."""
    clips = []
    for episode in itertools.islice(_varied(result.episodes), count):
        trace = episode.trace
        assert trace is not None
        # The simulator's kernels do not check their indices.
        require(episode.details["scene"]["weather"] in range(len(WEATHERS)), "an episode has an unknown weather")
        require(np.isfinite(controls_of(trace)).all(), "a control is not a number")
        far = np.flatnonzero(np.hypot(trace["pos_x"] - trace["pos_x"][-1], trace["pos_y"] - trace["pos_y"][-1]) > 0.3)
        last_move = int(far[-1]) if len(far) else 0
        first = max(last_move - _STEPS_BEFORE, 0)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "clip.mp4")
            shots = replay(town, episode.episode(), controls_of(trace)[: last_move + _STEPS_AFTER], first)
            write_video(path, shots, f"{town.name} ({result.backend_label})")
            caption = (
                f"{episode.outcome.replace('_', ' ').capitalize()}: {episode.task}, route {episode.details['route']}, "
                f"{WEATHERS[episode.weather].name}, from {first * STEP_SECONDS:.0f} s"
            )
            clips.append(Clip(caption, path.read_bytes()))
    return clips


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
                "towns": [_town_section(result, videos_per_town) for result in record.results],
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


def _town_of(result: BenchmarkResult) -> Town | None:
    try:
        town = load_town(result.index["settings"]["suite"]["town"] if result.index else result.town)
    except InputError:
        return None  # A map of the user's own that is not on this machine, or a log that does not say.
    return town if not result.index or town.digest == result.index["settings"]["map_sha256"] else None


def _town_section(result: BenchmarkResult, videos: int) -> dict[str, Any]:
    with reading(result.path):
        town = _town_of(result)
        return {
            "result": result,
            "map": town and figures.town_map(town, result.episodes),
            "traced": any(episode.trace is not None for episode in result.episodes),
            "failures": sum(not episode.succeeded for episode in result.episodes),
            "clips": failure_clips(result, town, videos) if town and can_replay(result) else None,
        }
