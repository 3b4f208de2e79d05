"""The tables of a benchmark on the Leaderboard's routes."""

import statistics
from collections import Counter
from collections.abc import Sequence

from coach_ext.benchmarks import cells
from coach_ext.benchmarks.cells import Records
from coach_ext.benchmarks.events import EventKind
from coach_ext.benchmarks.leaderboard import bench2drive
from coach_ext.benchmarks.leaderboard.criteria import OUTSIDE_LANES
from coach_ext.benchmarks.leaderboard.messages import OFFICIAL_KINDS
from coach_ext.benchmarks.leaderboard.results_file import FIRST_VERSION, official_figure, status_of
from coach_ext.benchmarks.leaderboard.scenario_table import scenario_table
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult, episodes_of
from coach_ext.core.console import Table, counted

_SCORE_COLUMNS = ("driving score", "route completion", "penalty")


def _mean_scores(records: Records) -> list[str]:
    """Return the cells of _SCORE_COLUMNS."""
    driving_score = statistics.fmean(record.score.driving_score or 0.0 for record in records)
    completion = statistics.fmean(record.score.route_completion or 0.0 for record in records)
    penalty = statistics.fmean(record.score.penalty or 0.0 for record in records)
    return [f"{driving_score:.1f}", f"{completion:.1f}", f"{penalty:.2f}"]


def _unit(protocol: str, kind: EventKind) -> str:
    """Return the unit in which a version's own summary gives a kind of event."""
    if protocol == FIRST_VERSION:
        return "per km, summed over the routes"
    return "km" if kind == OUTSIDE_LANES else "per km"


def _infraction_table(records: Records, subject: str) -> Table:
    counts = Counter(event.kind for record in records for event in record.events if event.kind.role != "note")
    labels = {official.kind: official.label for official in OFFICIAL_KINDS}
    labels |= {kind: kind.words for kind in counts if kind not in labels}
    rows = [
        [label, str(counts[kind]), f"{official_figure(records, kind):.3f} {_unit(records[0].protocol, kind)}"]
        for kind, label in labels.items()
        if counts[kind]
    ]
    driven_km = sum(record.score.kilometres for record in records)
    return Table(f"{subject}: infractions in {driven_km:.1f} km", ["kind", "count", "as the evaluator gives it"], rows)


def _successes(records: Records) -> str:
    count = sum(record.score.success for record in records)
    return f"{count} of {len(records)} ({count / len(records):.1%})"


def _score_table(records: Records, subject: str, success_means: str) -> Table:
    groups: dict[str, list[EpisodeRecord]] = {}
    for record in sorted(records, key=lambda record: record.listing.task):
        groups.setdefault(record.listing.task, []).append(record)
    if len(groups) > 1:
        groups["all"] = list(records)
    rows = [[town, _successes(group), *_mean_scores(group)] for town, group in groups.items()]
    return Table(f"{subject}: success is {success_means}", ["town", "success", *_SCORE_COLUMNS], rows)


def terminal_tables(results: Sequence[BenchmarkResult], success_means: str) -> list[Table]:
    records = episodes_of(results)
    subject = cells.subject(results)
    tables = [
        scenario_table(records, subject),
        _infraction_table(records, subject),
        _score_table(records, subject, success_means),
    ]
    return [table for table in tables if table.rows]


def report_tables(results: Sequence[BenchmarkResult], success_means: str) -> list[Table]:
    rows = [
        [record.listing.route_name, record.listing.task, status_of(record), *_mean_scores([record])]
        for record in episodes_of(results)
        if record.listing.route_id
    ]
    each_route = Table(f"{cells.subject(results)}: each route", ["route", "town", "status", *_SCORE_COLUMNS], rows)
    return [each_route, *terminal_tables(results, success_means)]


def _percent(share: float | None, is_lower_bound: bool = False) -> str:
    if share is None:
        return cells.UNKNOWN
    return f"at least {100 * share:.1f}" if is_lower_bound else f"{100 * share:.1f}"


def _bench2drive_table(results: Sequence[BenchmarkResult]) -> Table:
    """Return the figures that its papers print."""
    records = episodes_of(results)
    figures = {
        "driving score": _mean_scores(records)[0],
        "success rate": _percent(statistics.fmean(record.score.success for record in records)),
        "efficiency": _percent(bench2drive.efficiency(records)),
        "comfort": _percent(bench2drive.comfort(records)),
    }
    abilities = bench2drive.abilities(records)
    figures |= {name: _percent(*ability) if ability else cells.UNKNOWN for name, ability in abilities.items()}
    known = list(filter(None, abilities.values()))
    if len(known) == len(abilities):
        mean = statistics.fmean(ability.share for ability in known)
        figures["mean ability"] = _percent(mean, any(ability.is_lower_bound for ability in known))
    title = f"{cells.subject(results)}: Bench2Drive's figures over {counted(len(records), 'route')}"
    return Table(title, ["figure", "percent"], [list(row) for row in figures.items()])


def bench2drive_tables(results: Sequence[BenchmarkResult], success_means: str) -> list[Table]:
    return [*terminal_tables(results, success_means), _bench2drive_table(results)]


def bench2drive_report(results: Sequence[BenchmarkResult], success_means: str) -> list[Table]:
    return [*report_tables(results, success_means), _bench2drive_table(results)]
