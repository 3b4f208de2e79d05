"""Writes the Leaderboard's results file, in the layout of the protocol's version."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from coach_ext.benchmarks.events import AGENT_CRASH, AGENT_SETUP_FAILURE, DEVIATION, STALL, TIME_OUT, Event, EventKind
from coach_ext.benchmarks.leaderboard.criteria import NOT_STAGED, OUTSIDE_LANES, SPEED_CHECK, TICK_LIMIT, TOO_SLOW
from coach_ext.benchmarks.leaderboard.messages import (
    FIRST_VERSIONS_KINDS,
    OFFICIAL_KINDS,
    OfficialKind,
    sentence_of,
)
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult, episodes_of
from coach_ext.core.files import write_text

RESULTS_NAME = "results.json"
FIRST_VERSION = "Leaderboard 1.0"
BENCH2DRIVE_NAME = "Bench2Drive"
#: The official file does not say whether it is of 2.0 or 2.1.
UNKNOWN_SECOND_VERSION = "Leaderboard 2.x"
_SCORE_LABELS = {
    "score_composed": "Avg. driving score",
    "score_route": "Avg. route completion",
    "score_penalty": "Avg. infraction penalty",
}
#: By the event that ends a route. Our outcome has the event's name.
FAILED_STATUSES = {
    DEVIATION: "Failed - Agent deviated from the route",
    TIME_OUT: "Failed - Agent timed out",
    STALL: "Failed - Agent got blocked",
    AGENT_CRASH: "Failed - Agent crashed",
    AGENT_SETUP_FAILURE: "Failed - Agent couldn't be set up",
    TICK_LIMIT: "Failed - TickRuntime",
    NOT_STAGED: "Failed - Scenario couldn't be staged",
}


def _listed_kinds(record: EpisodeRecord) -> Sequence[OfficialKind]:
    return FIRST_VERSIONS_KINDS if record.protocol == FIRST_VERSION else OFFICIAL_KINDS


def _listed_events(record: EpisodeRecord, kind: EventKind) -> list[Event]:
    """Bench2Drive lists each check of the speed as slowness, and its tool for efficiency reads them there."""
    kinds = (kind, SPEED_CHECK) if kind == TOO_SLOW else (kind,)
    return [event for event in record.events if event.kind in kinds]


def _infraction_count(record: EpisodeRecord) -> int:
    return sum(len(_listed_events(record, official.kind)) for official in _listed_kinds(record))


def status_of(record: EpisodeRecord) -> str:
    if record.status:
        return record.status
    for kind, status in FAILED_STATUSES.items():
        if record.count(kind) and record.outcome != ARRIVED:
            return status
    return "Completed" if _infraction_count(record) or record.protocol == FIRST_VERSION else "Perfect"


def _scores(record: EpisodeRecord) -> dict[str, float]:
    score = record.score
    return {
        "score_route": score.route_completion or 0.0,
        "score_penalty": score.penalty or 0.0,
        "score_composed": score.driving_score or 0.0,
    }


def route_entry(record: EpisodeRecord, index: int) -> dict[str, object]:
    entry: dict[str, object] = {"index": index, "route_id": record.listing.route_id, "status": status_of(record)}
    if record.protocol != FIRST_VERSION:
        entry["num_infractions"] = _infraction_count(record)
    if record.protocol == BENCH2DRIVE_NAME and record.listing.scenario_type:
        entry["scenario_name"] = f"{record.listing.scenario_type}_1"
    entry["infractions"] = {
        official.key: [sentence_of(official, event) for event in _listed_events(record, official.kind)]
        for official in _listed_kinds(record)
    }
    entry["scores"] = _scores(record)
    entry["meta"] = {
        "route_length": round(record.route_m or 0.0, 3),
        "duration_game": record.seconds,
        "duration_system": record.wall_seconds,
        "town": record.town,
        "scenarios": record.scenarios,
    }
    return entry


def official_figure(records: Sequence[EpisodeRecord], kind: EventKind) -> float:
    """Return the figure that the official summary gives for a kind of event, which is mostly its count per km."""
    if records[0].protocol == FIRST_VERSION:  # It adds up the routes' rates.
        return sum(record.count(kind) / record.score.kilometres for record in records if record.score.kilometres)
    if kind == OUTSIDE_LANES:  # This one is the kilometres that were driven there.
        metres = sum(event.metres or 0.0 for record in records for event in record.events if event.kind == kind)
        return round(metres / 1000, 3)
    driven_km = sum(max(record.score.kilometres, 0.001) for record in records)
    return round(sum(record.count(kind) for record in records) / driven_km, 3)


def _global_record(records: Sequence[EpisodeRecord]) -> tuple[dict[str, object], dict[str, float]]:
    """Return the summary of a finished benchmark, and its figures by their official labels."""
    scores = {name: [_scores(record)[name] for record in records] for name in _SCORE_LABELS}
    means = {name: round(statistics.fmean(values), 6) for name, values in scores.items()}
    deviations = {name: round(statistics.stdev(values), 3) if len(values) > 1 else 0 for name, values in scores.items()}
    rates = {official: official_figure(records, official.kind) for official in _listed_kinds(records[0])}
    statuses = [status_of(record) for record in records]
    failed = [
        [records[index].listing.route_id, index, status] for index, status in enumerate(statuses) if "Failed" in status
    ]
    summary = {
        "index": -1,
        "route_id": -1,
        "status": "Failed" if failed else min(statuses),
        "infractions": {official.key: value for official, value in rates.items()},
        "scores" if records[0].protocol == FIRST_VERSION else "scores_mean": means,
        "scores_std_dev": deviations,
        "meta": {
            "total_length": round(sum(record.route_m or 0.0 for record in records), 3),
            "duration_game": round(sum(record.seconds or 0.0 for record in records), 3),
            "duration_system": round(sum(record.wall_seconds or 0.0 for record in records), 3),
            "exceptions": failed,
        },
    }
    figures = {_SCORE_LABELS[name]: value for name, value in means.items()}
    figures |= {official.label: value for official, value in rates.items()}
    return summary, figures


def _entry_status(results: Sequence[BenchmarkResult], is_finished: bool) -> str:
    """Return the official verdict on a run. Only one that is "Finished" is eligible."""
    index = results[0].index
    if not is_finished:
        return "Started"
    if index["objection"]:
        return "Rejected"
    # The official evaluator takes no file without sensors, and drives in no other traffic than its own.
    has_own_traffic = index["settings"]["suite"]["cars"] is not None
    lacks_route = any(record.count(NOT_STAGED) for record in episodes_of(results))
    return "Invalid" if not index["sensors"] or has_own_traffic or lacks_route else "Finished"


def write_results(folder: Path, results: Sequence[BenchmarkResult], total: int) -> None:
    """Write the routes that are finished, out of `total`. As in the official file, the means come when all are."""
    records = sorted(episodes_of(results), key=lambda record: record.listing.route or 0)
    is_finished = len(records) == total
    summary: dict[str, object] = {}
    figures: dict[str, float] = {}
    if is_finished:
        summary, figures = _global_record(records)
    status = _entry_status(results, is_finished)
    content = {
        "_checkpoint": {
            "global_record": summary,
            "progress": [len(records), total],
            "records": [route_entry(record, index) for index, record in enumerate(records)],
        },
        "entry_status": status,
        "eligible": status == "Finished",
        "sensors": results[0].index["sensors"],
        "values": [f"{value:.3f}" for value in figures.values()],
        "labels": list(figures),
        # These are ours. A score must not travel without its simulator.
        "backend_label": results[0].backend_label,
        "suite": results[0].suite,
        "rules": results[0].index["settings"]["rules"],
    }
    write_text(folder / RESULTS_NAME, json.dumps(content, indent=4))
