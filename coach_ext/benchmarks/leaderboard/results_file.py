"""The Leaderboard's results file. It is written in the layout of the rules' version, and read in any."""

import json
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from coach_ext.benchmarks.folder import BenchmarkResult, RouteRecord, ScoredEpisode, ScoredRoute
from coach_ext.benchmarks.leaderboard import scoring
from coach_ext.core.annotations import parse_as
from coach_ext.core.errors import InputError
from coach_ext.core.files import write_text
from coach_ext.core.stored import parse_json, reading
from coach_ext.core.text_tables import first_lines, read_text

RESULTS_NAME = "results.json"
_SCORES = {
    "score_composed": "Avg. driving score",
    "score_route": "Avg. route completion",
    "score_penalty": "Avg. infraction penalty",
}
#: The official evaluator does not write down which CARLA answered.
_BACKEND_LABEL = "results file of the official evaluator, simulator not recorded"


class _Checkpoint(TypedDict):
    records: list[dict[str, object]]
    progress: NotRequired[list[int]]


class _ResultsFile(TypedDict):
    _checkpoint: _Checkpoint
    backend_label: NotRequired[str]
    suite: NotRequired[str]


def _global_record(routes: Sequence[ScoredRoute], version: str) -> dict[str, Any]:
    records = [route.record for route in routes]
    scores = {name: [record["scores"][name] for record in records] for name in _SCORES}
    counts = {kind: [len(record["infractions"][kind]) for record in records] for kind in scoring.RULES[version].kinds}
    driven_km = [max(route.kilometres, 0.001) for route in routes]
    if version == "1.0":  # It adds up the routes' rates.
        rates = {
            kind: sum(count / route.kilometres for count, route in zip(own, routes, strict=True) if route.kilometres)
            for kind, own in counts.items()
        }
    else:
        rates = {kind: round(sum(own) / sum(driven_km), 3) for kind, own in counts.items()}
        messages = [message for record in records for message in record["infractions"][scoring.OUTSIDE]]
        rates[scoring.OUTSIDE] = round(sum(float(message.split()[8]) for message in messages) / 1000, 3)
    failed = [
        [item["route_id"], index, item["status"]] for index, item in enumerate(records) if "Failed" in item["status"]
    ]
    totals = {
        name: round(sum(record["meta"][name] for record in records), 3)
        for name in ("route_length", "duration_game", "duration_system")
    }
    return {
        "index": -1,
        "route_id": -1,
        "status": "Failed" if failed else min(record["status"] for record in records),
        "infractions": rates,
        "scores" if version == "1.0" else "scores_mean": {
            name: round(statistics.fmean(own), 6) for name, own in scores.items()
        },
        "scores_std_dev": {name: round(statistics.stdev(own), 3) if own[1:] else 0 for name, own in scores.items()},
        "meta": {"total_length": totals.pop("route_length"), **totals, "exceptions": failed},
    }


def write_results(folder: Path, results: Sequence[BenchmarkResult], total: int) -> None:
    """Of the routes that are finished, out of `total`. As in the official file, the means come when all are."""
    routes = sorted(
        (cast(ScoredRoute, item) for result in results for item in result.episodes),
        key=lambda item: item.details["route"],
    )
    version, is_finished = results[0].index["settings"]["rules"], len(routes) == total
    whole = _global_record(routes, version) if is_finished else {}
    means = whole.get("scores") or whole.get("scores_mean") or {}
    values = {_SCORES[name]: value for name, value in means.items()}
    values |= {scoring.LABELS[kind]: value for kind, value in whole.get("infractions", {}).items()}
    content = {
        "_checkpoint": {
            "global_record": whole,
            "progress": [len(routes), total],
            "records": [{"index": index} | route.record for index, route in enumerate(routes)],
        },
        "entry_status": "Finished" if is_finished else "Started",
        "eligible": is_finished,
        "sensors": ["carla_camera"] * len(results[0].index.get("inputs", ())),
        "values": [f"{value:.3f}" for value in values.values()],
        "labels": list(values),
        # These are ours. A score must not travel without its simulator.
        "backend_label": results[0].backend_label,
        "suite": results[0].suite,
        "rules": version,
    }
    write_text(folder / RESULTS_NAME, json.dumps(content, indent=4))


def is_results_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file() and '"_checkpoint"' in first_lines(path)


def _route(record: dict[str, Any], position: int, rules: str) -> ScoredEpisode:
    parse_as(RouteRecord, record, "a record")
    number = int(found[0]) if (found := re.search(r"\d{1,9}", record["route_id"])) else position
    is_complete = record["status"] in ("Completed", "Perfect")
    ended = (outcome for kind, (outcome, _) in scoring.ENDINGS.items() if record["infractions"].get(kind))
    summary = {"exp_id": 0, "weather": 0, "start_point": number, "end_point": number, "result": is_complete}
    return ScoredRoute(
        str(record.get("town_name") or record["meta"].get("town") or "routes"),
        "arrived" if is_complete else next(ended, "failed"),
        {name: float(value) for name, value in summary.items()}
        | {"number_red_lights": len(record["infractions"].get("red_light", ()))},
        details={"route": position, "record": record, "rules": rules},
        number=position,
    )


def read_results_file(path: Path) -> BenchmarkResult:
    text = read_text(path)
    with reading(path, "Give a results file as the Leaderboard's evaluator writes it."):
        content = parse_json(text)
        parse_as(_ResultsFile, content)
        # A route that is under way is listed already.
        records = [record for record in content["_checkpoint"]["records"] if record.get("status") != "Started"]
        rules = str(content.get("rules", "2.x" if any("num_infractions" in record for record in records) else "1.0"))
        routes = [_route(record, position, rules) for position, record in enumerate(records)]
    if not routes:
        raise InputError(f"{path} lists no finished route. Let the evaluator run until one has finished.")
    suite = content.get("suite", f"Leaderboard {rules}")
    total = max((content["_checkpoint"].get("progress") or [0])[-1], len(routes))
    return BenchmarkResult(
        path.name, suite, "", content.get("backend_label", _BACKEND_LABEL), [], routes, path=path, listed=total
    )
