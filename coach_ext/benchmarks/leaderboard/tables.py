"""The tables of a benchmark on the Leaderboard's routes."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from coach_ext.benchmarks.folder import ScoredRoute
from coach_ext.benchmarks.leaderboard.scoring import LABELS
from coach_ext.core.console import Table

_SCORES = {
    "score_composed": ("driving score", 1),
    "score_route": ("route completion", 1),
    "score_penalty": ("penalty", 2),
}
_SCENARIO_COLUMNS = {"staged": "staged", "unplaced": "no place on the route", "lacking": "not simulated"}


def _scores(routes: Sequence[ScoredRoute]) -> list[str]:
    return [
        f"{statistics.fmean(item.record['scores'][name] for item in routes):.{digits}f}"
        for name, (_, digits) in _SCORES.items()
    ]


def route_tables(routes: Sequence[ScoredRoute], subject: str) -> list[Table]:
    """The scenarios, the infractions and the scores. The last matters most."""
    towns, scenarios = defaultdict(list), defaultdict[str, Counter[str]](Counter)
    for route in routes:
        towns[route.task].append(route)
        for column, counts in route.record["meta"].get("scenarios", {}).items():
            for name, count in counts.items():
                scenarios[name][column] += count
    groups = dict(sorted(towns.items())) | ({"all": list(routes)} if len(towns) > 1 else {})
    scores = [
        [town, f"{sum(item.succeeded for item in own)} of {len(own)}", *_scores(own)] for town, own in groups.items()
    ]
    driven_km = max(sum(route.kilometres for route in routes), 0.001)
    totals = {
        label: sum(len(item.record["infractions"].get(kind, ())) for item in routes) for kind, label in LABELS.items()
    }
    infractions = [[label, str(count), f"{count / driven_km:.3f}"] for label, count in totals.items() if count]
    staged = [
        [name, *(str(counts[column]) for column in _SCENARIO_COLUMNS)] for name, counts in sorted(scenarios.items())
    ]
    tables = [
        Table(f"{subject}: scenarios", ["type", *_SCENARIO_COLUMNS.values()], staged),
        Table(f"{subject}: infractions in {driven_km:.1f} km", ["kind", "count", "per km"], infractions),
        Table(subject, ["town", "routes completed", *(heading for heading, _ in _SCORES.values())], scores),
    ]
    return [table for table in tables if table.rows]


def each_route_table(routes: Sequence[ScoredRoute], subject: str) -> Table:
    rows = [[route.record["route_id"], route.task, route.record["status"], *_scores([route])] for route in routes]
    return Table(
        f"{subject}: each route", ["route", "town", "status", *(heading for heading, _ in _SCORES.values())], rows
    )
