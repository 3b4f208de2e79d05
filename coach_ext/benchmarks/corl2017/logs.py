"""Reads what the official runner left behind. Its files name no town, suite or task, so the routes must tell."""

import contextlib
import math
import re
from collections import defaultdict, deque
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.corl2017.official_files import (
    MEASUREMENT_COLUMNS,
    MEASUREMENTS_NAME,
    METRICS_NAME,
    SUMMARY_NAME,
)
from coach_ext.benchmarks.episode import STALL_S, TRACE
from coach_ext.benchmarks.folder import (
    END_COLLISION_COLUMNS,
    KEY_COLUMNS,
    SUMMARY_COLUMNS,
    BenchmarkResult,
    ScoredEpisode,
)
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.stored import parse_json, reading
from coach_ext.core.text_tables import read_numbers, read_text
from coach_ext.driving.roads.town import CLASSIC_TOWNS, baked_town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.parameters.driving import CoRL2017, DrivingSuite, NoCrash

#: The runner talks to whatever answers on its port, and does not write down what that was.
_BACKEND_LABEL = "log of the official runner, simulator not recorded"
_OLDEST_COLUMNS = SUMMARY_COLUMNS[: SUMMARY_COLUMNS.index("time_out") + 1]
#: No car moves this far in a step, so a new episode has begun.
_JUMP_M = 15.0
_Key = tuple[float, ...]


def read_log(path: Path) -> BenchmarkResult:
    """From a log folder, a summary file or a metrics file."""
    if path.is_dir():
        found = [path / name for name in (SUMMARY_NAME, METRICS_NAME) if (path / name).is_file()]
        if not found:
            raise InputError(f"{path} holds no run, benchmark or log of the official runner. Give the folder of one.")
        try:
            return _read_file(found[0], path.resolve().name)
        except InputError as error:
            with contextlib.suppress(InputError, IndexError):
                result = _read_file(found[1], path.resolve().name)
                console.warn(f"{error} Its {METRICS_NAME} is read instead.")
                return result
            raise
    return _read_file(path, path.name)


def _read_file(path: Path, name: str) -> BenchmarkResult:
    if not read_text(path).strip():
        raise InputError(f"{path} is empty, or is no text. Let the benchmark write it, or copy it again.")
    episodes = _from_metrics(path) if path.suffix.lower() == ".json" else _from_summary(path)
    if not episodes:
        raise InputError(f"{path} lists no episode. Run the benchmark until one has finished.")
    with reading(path):
        town = _town_of(episodes, path)
        suite = _suite_of(episodes, town)
    if suite:
        for episode in episodes:
            episode.task = suite.tasks[int(episode.summary["exp_id"])].name
    test_weathers = list(suite.test_weathers) if suite else [4, 10, 14]
    return BenchmarkResult(
        name, suite.name if suite else "Other suite", town, _BACKEND_LABEL, test_weathers, episodes, path=path
    )


def _from_summary(path: Path) -> list[ScoredEpisode]:
    columns = read_numbers(path, _OLDEST_COLUMNS, SUMMARY_COLUMNS)
    measurements = path.with_name(
        path.name.replace("summary", "measurements") if "summary" in path.name else MEASUREMENTS_NAME
    )
    try:
        traces = read_traces(measurements) if measurements.is_file() else {}
    except InputError as error:
        console.warn(f"{error} Until then, no infraction of {path.name} is counted.")
        traces = {}
    episodes = []
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        summary = dict(zip(columns, values, strict=True))
        own = traces.get(tuple(summary[name] for name in KEY_COLUMNS))
        trace = own.popleft() if own else None
        episodes.append(ScoredEpisode(f"task {summary['exp_id']:g}", _outcome(summary, trace), summary, trace))
    if traces and (lacking := sum(episode.trace is None for episode in episodes)):
        console.warn(f"{measurements} lacks {lacking} episodes of {path.name}. Their infractions are not counted.")
    return episodes


def read_traces(path: Path) -> dict[_Key, deque[np.ndarray]]:
    """The episodes of a measurements file, in order, by their values in KEY_COLUMNS."""
    columns = read_numbers(path, (*KEY_COLUMNS, *MEASUREMENT_COLUMNS))
    keys, rows = np.column_stack([columns[name] for name in KEY_COLUMNS]), np.zeros(len(columns["pos_x"]), TRACE)
    for name in MEASUREMENT_COLUMNS:
        rows[name] = columns[name]
    jumps = np.hypot(np.diff(rows["pos_x"]), np.diff(rows["pos_y"])) > _JUMP_M
    starts = np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1) | jumps) + 1
    traces: dict[_Key, deque[np.ndarray]] = defaultdict(deque)
    for key, trace in zip(np.split(keys, starts), np.split(rows, starts), strict=True):
        if len(trace):
            traces[tuple(key[0].tolist())].append(trace)
    return traces


def _outcome(summary: dict[str, float], trace: np.ndarray | None) -> str:
    if summary["result"] > 0:
        return "arrived"
    for column, outcome in END_COLLISION_COLUMNS.items():
        if summary.get(column):
            return outcome
    steps = round(STALL_S / STEP_SECONDS)
    if trace is not None and len(trace) > steps and math.dist(*trace[["pos_x", "pos_y"]][[-steps, -1]].tolist()) < 1:
        return "stalled"
    return "timed_out"


def _from_metrics(path: Path) -> list[ScoredEpisode]:
    """Successes only: the official infraction counts have defects that cannot be mended without the measurements."""
    try:
        return [
            ScoredEpisode(
                f"task {task}",
                "arrived" if result else "failed",
                {"exp_id": task, "weather": float(int(float(weather))), "result": float(result)},
            )
            for weather, tasks in parse_json(read_text(path))["episodes_fully_completed"].items()
            for task, results in enumerate(tasks)
            for result in results or ()  # The runner writes 0 for a task that was not reached.
        ]
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a metrics.json of the official runner ({error}). Give its folder.") from None


def _pair(episode: ScoredEpisode) -> tuple[int, int]:
    return int(episode.summary["start_point"]), int(episode.summary["end_point"])


def _town_of(episodes: list[ScoredEpisode], path: Path) -> str:
    """The town whose spots lie as far apart as the log says; or else the one in the path; or else ""."""
    if "start_point" in episodes[0].summary:
        for name in CLASSIC_TOWNS:
            spots = baked_town(name).spots
            fits = [
                min(_pair(episode)) >= 0
                and max(_pair(episode)) < len(spots)
                and abs(
                    math.dist(*(spots[index][:2] for index in _pair(episode))) - episode.summary["initial_distance"]
                )
                < 2
                for episode in episodes
            ]
            if np.mean(fits) > 0.9:
                return name
    named = re.findall(r"town_?0?([12])(?!\d)", str(path.resolve()), re.IGNORECASE)
    return f"Town0{named[-1]}" if named else ""


def _suite_of(episodes: list[ScoredEpisode], town: str) -> DrivingSuite | None:
    tasks = {int(episode.summary["exp_id"]) for episode in episodes}
    if "start_point" not in episodes[0].summary:
        weathers = {episode.weather for episode in episodes}
        return CoRL2017() if tasks == {0, 1, 2, 3} else NoCrash() if tasks == {0, 1, 2} and 10 in weathers else None
    for suite in (CoRL2017(town), NoCrash(town)) if town else ():
        route_sets = [baked_town(town).route_sets[str(task.routes)] for task in suite.tasks]
        pairs = {(index, route.start, route.goal) for index, routes in enumerate(route_sets) for route in routes}
        if all((episode.summary["exp_id"], *_pair(episode)) in pairs for episode in episodes):
            return suite
    return None
