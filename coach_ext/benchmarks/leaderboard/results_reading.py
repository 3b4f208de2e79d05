"""Reads one results file of any version of the Leaderboard, or of Bench2Drive. Its routes keep the file's scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from coach_ext.benchmarks.events import TIME_OUT, Event, EventKind
from coach_ext.benchmarks.leaderboard.criteria import TICK_LIMIT
from coach_ext.benchmarks.leaderboard.messages import OFFICIAL_KINDS, event_of
from coach_ext.benchmarks.leaderboard.protocols import BENCH2DRIVE, LEADERBOARD
from coach_ext.benchmarks.leaderboard.results_file import FAILED_STATUSES, FIRST_VERSION, UNKNOWN_SECOND_VERSION
from coach_ext.benchmarks.leaderboard.scoring import has_arrived, is_clean, kilometres_completed
from coach_ext.benchmarks.record import ARRIVED, EpisodeRecord, Listing, Percent, Score
from coach_ext.core.annotations import Count, NonNegative, parse_as
from coach_ext.core.stored import parse_json, reading
from coach_ext.core.text_tables import first_lines, read_text

#: The task of a route whose town its file does not name.
UNKNOWN_TOWN = "routes"
#: The status of a route that is under way, or was when its evaluator died.
STARTED = "Started"
#: The official evaluator does not write down which CARLA answered.
_BACKEND_LABEL = "results file of the official evaluator, simulator not recorded"
#: Only Bench2Drive's evaluator gives a route these keys.
_BENCH2DRIVE_KEYS = {"scenario_name", "save_name", "weather_id"}
#: Some failures leave no sentence among the infractions. As in our runner, the last tick counts as a time limit.
_OUTCOMES_BY_STATUS = {status: kind.name for kind, status in FAILED_STATUSES.items()}
_OUTCOMES_BY_STATUS[FAILED_STATUSES[TICK_LIMIT]] = TIME_OUT.name
#: No benchmark has nearly so many routes.
_MOST_ROUTES = 100_000


class _Scores(TypedDict):
    score_route: Percent
    score_penalty: Percent
    score_composed: Percent


class _Meta(TypedDict, total=False):
    route_length: NonNegative
    duration_game: float
    duration_system: float
    town: str
    scenarios: dict[str, dict[str, Count]]


class _Route(TypedDict):
    route_id: str
    status: str
    infractions: dict[str, list[str]]
    scores: _Scores
    meta: NotRequired[_Meta]
    town_name: NotRequired[object]
    #: Bench2Drive's evaluator gives the name of the route's scenario, which is its type and a number.
    scenario_name: NotRequired[object]
    #: `coach benchmark --evaluator` adds the names of those that the evaluator could not set up.
    skipped_scenarios: NotRequired[list[str]]


class _Checkpoint(TypedDict):
    records: list[dict[str, object]]
    progress: NotRequired[list[Count]]


#: Bench2Drive's merge_route_json.py adds these.
_Merged = TypedDict("_Merged", {"driving score": NonNegative, "success rate": NonNegative}, total=False)


class _Content(_Merged):
    _checkpoint: _Checkpoint
    backend_label: NotRequired[str]
    suite: NotRequired[str]
    rules: NotRequired[object]


@dataclass(frozen=True)
class ResultsFile:
    """A whole run of the official evaluator, or a part of one."""

    path: Path
    protocol: str
    suite: str
    backend_label: str
    #: Among them are those whose status is STARTED.
    routes: list[EpisodeRecord]
    #: How many routes its evaluator was given.
    planned: int
    #: For a file that Bench2Drive has merged, the number of routes by which its own means are divided.
    merged_over: int | None
    #: The names of the scenarios without which its routes were driven, as far as it says.
    skipped_scenarios: Sequence[str] = ()


def is_results_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file() and '"_checkpoint"' in first_lines(path)


def _events(infractions: dict[str, list[str]]) -> list[Event]:
    """Return an event for each sentence. A key that only a fork of the evaluator has becomes a kind of its own."""
    kinds = {official.key: official.kind for official in OFFICIAL_KINDS}
    kinds |= {key: EventKind(key, key.replace("_", " ")) for key in infractions if key not in kinds}
    return [event_of(kind, sentence) for key, kind in kinds.items() for sentence in infractions.get(key, ())]


def _outcome(status: str, events: list[Event]) -> str:
    if status in ("Completed", "Perfect"):
        return ARRIVED
    failures = [event.kind.name for event in events if event.kind in FAILED_STATUSES]
    return failures[0] if failures else _OUTCOMES_BY_STATUS.get(status, "failed")


def record_of_entry(entry: object, position: int, protocol: str) -> EpisodeRecord:
    """Return the record of the route at this position of a results file."""
    route: _Route = parse_as(_Route, entry, "a record")
    meta = route.get("meta", {})
    events = _events(route["infractions"])
    digits = re.search(r"\d{1,9}", route["route_id"])
    number = int(digits[0]) if digits else position
    town = str(route.get("town_name") or meta.get("town") or UNKNOWN_TOWN).removesuffix("_Opt")
    percent = float(route["scores"]["score_route"])
    scenario_type = re.sub(r"_\d+$", "", str(route.get("scenario_name") or "")) or None
    record = EpisodeRecord(
        protocol=protocol,
        outcome=_outcome(route["status"], events),
        events=events,
        watched=[official.kind for official in OFFICIAL_KINDS],
        listing=Listing(town, 0, number, route["route_id"], number, number, scenario_type),
        number=position,
        town=town,
        completion=percent / 100,
        route_m=meta.get("route_length"),
        seconds=meta.get("duration_game"),
        scenarios=meta.get("scenarios"),
        wall_seconds=meta.get("duration_system"),
        status=route["status"],
    )
    record.score = Score(
        success=is_clean(record) if protocol == BENCH2DRIVE.name else has_arrived(record),
        route_completion=percent,
        penalty=float(route["scores"]["score_penalty"]),
        driving_score=float(route["scores"]["score_composed"]),
        kilometres=kilometres_completed(record.route_m or 0.0, percent),
    )
    return record


def _protocol(content: _Content) -> str:
    """Return the name of the protocol, which only our own files state."""
    entries = content["_checkpoint"]["records"]
    if "rules" in content:
        rules = str(content["rules"])
        return LEADERBOARD[rules].name if rules in LEADERBOARD else f"Leaderboard {rules}"
    if "success rate" in content or any(_BENCH2DRIVE_KEYS & entry.keys() for entry in entries):
        return BENCH2DRIVE.name
    return UNKNOWN_SECOND_VERSION if any("num_infractions" in entry for entry in entries) else FIRST_VERSION


def _merged_over(content: _Content, routes: list[EpisodeRecord]) -> int | None:
    """Return the whole number that a merged file's driving score implies, if it is that of the file's own routes."""
    mean = content.get("driving score")
    if not mean:
        return None
    count = sum(route.score.driving_score or 0.0 for route in routes) / mean
    is_whole = count < _MOST_ROUTES and abs(count - round(count)) < 1e-6
    return round(count) if is_whole and count > 0.5 else None


def read_results_file(path: Path) -> ResultsFile:
    text = read_text(path)
    with reading(path, "Give a results file as the Leaderboard's evaluator writes it."):
        content: _Content = parse_as(_Content, parse_json(text))
        checkpoint = content["_checkpoint"]
        protocol = _protocol(content)
        routes = [record_of_entry(entry, position, protocol) for position, entry in enumerate(checkpoint["records"])]
        entries: list[_Route] = parse_as(list[_Route], checkpoint["records"])
    skipped = [name for entry in entries for name in entry.get("skipped_scenarios", ())]
    planned = max(checkpoint.get("progress", []), default=0)  # It is the routes that are done, and then all.
    return ResultsFile(
        path,
        protocol,
        suite=content.get("suite", protocol),
        backend_label=content.get("backend_label", _BACKEND_LABEL),
        routes=routes,
        planned=min(max(planned, len(routes)), _MOST_ROUTES),
        merged_over=_merged_over(content, routes),
        skipped_scenarios=skipped,
    )
