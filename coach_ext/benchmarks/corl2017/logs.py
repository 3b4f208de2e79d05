"""Reads what the official runner left behind. Its files name no town, suite or task, so the routes must tell."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.corl2017 import official_files as files
from coach_ext.benchmarks.corl2017.criteria import STALL_S
from coach_ext.benchmarks.corl2017.infractions import RISES, events_in
from coach_ext.benchmarks.corl2017.protocols import CORL2017, NOCRASH
from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT, STALL, TIME_OUT, Event
from coach_ext.benchmarks.record import ARRIVED, TRACE, EpisodeRecord, Listing, place_at, step_lengths_m
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.stored import parse_json, reading, require
from coach_ext.core.text_tables import read_numbers, read_text
from coach_ext.driving.roads.town import CARLA08_TOWNS, baked_town
from coach_ext.driving.world import STEP_SECONDS, Pose
from coach_ext.parameters.driving import CoRL2017, DrivingSuite, NoCrash

#: The runner talks to whatever answers on its port, and does not write down what that was.
_BACKEND_LABEL = "log of the official runner, simulator not recorded"
#: No car moves this far in a step, so a new episode has begun.
_JUMP_M = 15.0
#: No route passes more lights, so a larger count is damage.
_MOST_LIGHTS = 10_000
#: Those of either benchmark, for a log of an unknown suite.
_ALL_TEST_WEATHERS = (4, 10, 14)
_Key = tuple[float, ...]


def read_log(path: Path) -> BenchmarkResult:
    """Read a log folder, a summary file or a metrics file."""
    if not path.is_dir():
        return _read_file(path, path.name)
    name = path.resolve().name
    summary = path / files.SUMMARY_NAME
    metrics = path / files.METRICS_NAME
    if not summary.is_file() and not metrics.is_file():
        raise InputError(f"{path} holds no run, benchmark or log of the official runner. Give the folder of one.")
    if not summary.is_file():
        return _read_file(metrics, name)
    try:
        return _read_file(summary, name)
    except InputError as error:
        result = _read_if_sound(metrics, name)
        if not result:
            raise
        console.warn(f"{error} Its {files.METRICS_NAME} is read instead.")
        return result


def _read_if_sound(path: Path, name: str) -> BenchmarkResult | None:
    try:
        return _read_file(path, name) if path.is_file() else None
    except InputError:
        return None


def _read_file(path: Path, name: str) -> BenchmarkResult:
    if not read_text(path).strip():
        raise InputError(f"{path} is empty, or is no text. Let the benchmark write it, or copy it again.")
    records = _from_metrics(path) if path.suffix.lower() == ".json" else _from_summary(path)
    if not records:
        raise InputError(f"{path} lists no episode. Run the benchmark until one has finished.")
    with reading(path):
        town = _town_of(records, path)
        suite = _suite_of(records, town)
    ends_on_collision = any(record.protocol == NOCRASH.name for record in records)
    protocol = NOCRASH if ends_on_collision or (suite and suite.collision_ends_episode) else CORL2017
    for number, record in enumerate(records):
        record.number = number
        record.town = town
        record.protocol = protocol.name
        record.score = protocol.score(record)
        if suite:
            record.listing = replace(record.listing, task=suite.tasks[record.listing.task_index].name)
    suite_name = suite.name if suite else "Other suite"
    test_weathers = list(suite.test_weathers if suite else _ALL_TEST_WEATHERS)
    return BenchmarkResult(name, suite_name, town, _BACKEND_LABEL, test_weathers, records, path=path)


def _from_summary(path: Path) -> list[EpisodeRecord]:
    columns = read_numbers(path, files.OLDEST_SUMMARY_COLUMNS, files.SUMMARY_COLUMNS)
    is_named_as_usual = "summary" in path.name
    measurements = path.with_name(
        path.name.replace("summary", "measurements") if is_named_as_usual else files.MEASUREMENTS_NAME
    )
    try:
        traces = read_traces(measurements) if measurements.is_file() else {}
    except InputError as error:
        console.warn(f"{error} Until then, no infraction of {path.name} is counted.")
        traces = {}
    records = []
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        summary = dict(zip(columns, values, strict=True))
        repetitions = traces.get(tuple(summary[name] for name in files.KEY_COLUMNS))
        with reading(path):
            records.append(record_of_row(summary, repetitions.popleft() if repetitions else None))
    lacking = sum(record.trace is None for record in records)
    if traces and lacking:
        console.warn(f"{measurements} lacks {lacking} episodes of {path.name}. Their infractions are not counted.")
    return records


def record_of_row(summary: Mapping[str, float], trace: np.ndarray | None) -> EpisodeRecord:
    """Return the record, not yet scored, of a row of summary.csv and its rows of measurements.csv."""
    outcome = _outcome(summary, trace)
    events = []
    watched = [RED_LIGHT]
    if trace is not None:
        events = events_in(trace) + failure_events(outcome, trace)
        watched = [*RISES, RED_LIGHT]
    if "number_green_lights" in summary:
        watched.append(GREEN_LIGHT)
    for kind, column in ((RED_LIGHT, "number_red_lights"), (GREEN_LIGHT, "number_green_lights")):
        count = int(summary.get(column, 0))
        require(0 <= count <= _MOST_LIGHTS, f"its {column} is {count}")
        events += [Event(kind)] * count
    is_ended_by_collision = any(summary.get(column) for column in files.END_COLLISION_COLUMNS)
    task_index = int(summary["exp_id"])
    return EpisodeRecord(
        protocol=NOCRASH.name if is_ended_by_collision else CORL2017.name,
        outcome=outcome,
        events=events,
        watched=watched,
        listing=Listing(
            f"task {task_index}",
            task_index,
            start_spot=int(summary["start_point"]),
            goal_spot=int(summary["end_point"]),
        ),
        weather=int(summary["weather"]),
        seconds=summary["final_time"],
        time_limit_s=summary["time_out"],
        start_to_goal_m=summary["initial_distance"],
        end_to_goal_m=summary["final_distance"],
        trace=trace,
    )


def failure_events(outcome: str, trace: np.ndarray) -> list[Event]:
    """Return the event that ends a trace with this outcome, if that has one."""
    kind = {"stalled": STALL, "timed_out": TIME_OUT}.get(outcome)
    last_step = len(trace) - 1
    return [Event(kind, last_step, place_at(trace, last_step))] if kind else []


def read_traces(path: Path) -> dict[_Key, deque[np.ndarray]]:
    """Return the episodes of a measurements file by their values in KEY_COLUMNS. Those of one key are in order."""
    columns = read_numbers(path, (*files.KEY_COLUMNS, *files.MEASUREMENT_COLUMNS))
    keys = np.column_stack([columns[name] for name in files.KEY_COLUMNS])
    rows = np.zeros(len(keys), TRACE)
    for name in files.MEASUREMENT_COLUMNS:
        rows[name] = columns[name]
    has_new_key = (keys[1:] != keys[:-1]).any(axis=1)
    starts = np.flatnonzero(has_new_key | (step_lengths_m(rows) > _JUMP_M)) + 1
    traces: dict[_Key, deque[np.ndarray]] = defaultdict(deque)
    for episode_keys, trace in zip(np.split(keys, starts), np.split(rows, starts), strict=True):
        if len(trace):
            traces[tuple(episode_keys[0].tolist())].append(trace)
    return traces


def _outcome(summary: Mapping[str, float], trace: np.ndarray | None) -> str:
    if summary["result"] > 0:
        return ARRIVED
    for column, outcome in files.END_COLLISION_COLUMNS.items():
        if summary.get(column):
            return outcome
    stall_steps = round(STALL_S / STEP_SECONDS)
    if trace is None or len(trace) <= stall_steps:
        return "timed_out"
    return "stalled" if math.dist(place_at(trace, -stall_steps), place_at(trace, -1)) < 1 else "timed_out"


def _from_metrics(path: Path) -> list[EpisodeRecord]:
    """Read only the successes. The official counts of infractions have defects that only the measurements can mend."""
    records = []
    try:
        for weather, tasks in parse_json(read_text(path))["episodes_fully_completed"].items():
            for task, results in enumerate(tasks):
                listing = Listing(f"task {task}", task)
                for result in results or ():  # The runner writes 0 for a task that was not reached.
                    outcome = ARRIVED if float(result) > 0 else "failed"
                    records.append(
                        EpisodeRecord(CORL2017.name, outcome, [], [], listing=listing, weather=int(float(weather)))
                    )
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a metrics.json of the official runner ({error}). Give its folder.") from None
    return records


def _fits_spots(record: EpisodeRecord, spots: list[Pose]) -> bool:
    """Say whether a record's two spots are among these, and lie as far apart as it says."""
    start = record.listing.start_spot
    goal = record.listing.goal_spot
    if start is None or goal is None or min(start, goal) < 0 or max(start, goal) >= len(spots):
        return False
    return abs(math.dist(spots[start][:2], spots[goal][:2]) - (record.start_to_goal_m or 0.0)) < 2


def _town_of(records: list[EpisodeRecord], path: Path) -> str:
    """Return the town whose spots fit the log, or else the one that its path names, or else ""."""
    for name in CARLA08_TOWNS:
        spots = list(baked_town(name).spots)
        if np.mean([_fits_spots(record, spots) for record in records]) > 0.9:
            return name
    named = re.findall(r"town_?0?([12])(?!\d)", str(path.resolve()), re.IGNORECASE)
    return f"Town0{named[-1]}" if named else ""


def _suite_of(records: list[EpisodeRecord], town: str) -> DrivingSuite | None:
    """Return the official suite that has all of the log's routes. A log without routes is known by its tasks."""
    listings = [record.listing for record in records]
    if listings[0].start_spot is None:
        tasks = {listing.task_index for listing in listings}
        if tasks == {0, 1, 2, 3}:
            return CoRL2017()
        has_nocrashs_weather = any(record.weather == 10 for record in records)
        return NoCrash() if tasks == {0, 1, 2} and has_nocrashs_weather else None
    if not town:
        return None
    logged = {(listing.task_index, listing.start_spot, listing.goal_spot) for listing in listings}
    for suite in (CoRL2017(town), NoCrash(town)):
        route_sets = [baked_town(town).route_sets[str(task.routes)] for task in suite.tasks]
        official = {(index, route.start, route.goal) for index, routes in enumerate(route_sets) for route in routes}
        if logged <= official:
            return suite
    return None
