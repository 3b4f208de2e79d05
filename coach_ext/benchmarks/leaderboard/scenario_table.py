"""The table of a benchmark by type of scenario, with each infraction under the scenario in which it happened."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from coach_ext.benchmarks.cells import UNKNOWN, Records
from coach_ext.benchmarks.leaderboard.criteria import SCENARIO_BEGUN, TOO_SLOW
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core.console import Table

#: By the keys of `EpisodeRecord.scenarios`. Only earlier releases lacked types.
_COUNT_COLUMNS = {"staged": "staged", "unplaced": "not staged", "lacking": "not simulated"}
_NO_SCENARIO = "(outside any)"


@dataclass
class _Row:
    counts: Counter[str] = field(default_factory=Counter)
    reached: int = 0
    infractions: Counter[str] = field(default_factory=Counter)
    #: The routes that have no other scenario.
    routes: list[EpisodeRecord] = field(default_factory=list)

    def route_cells(self) -> list[str]:
        if not self.routes:
            return [UNKNOWN, UNKNOWN]
        successes = sum(record.score.success for record in self.routes)
        score = statistics.fmean(record.score.driving_score or 0.0 for record in self.routes)
        return [f"{successes} of {len(self.routes)}", f"{score:.1f}"]


def _rows(records: Records) -> dict[str, _Row]:
    rows: dict[str, _Row] = defaultdict(_Row)
    for record in records:
        for column, counts in (record.scenarios or {}).items():
            for name, count in counts.items():
                rows[name].counts[column] += count
        only_type = record.listing.scenario_type
        if only_type:
            rows[only_type].routes.append(record)
        knows_moments = SCENARIO_BEGUN in record.watched
        if not knows_moments and not only_type:
            continue
        for event in record.events:
            name = (event.scenario if knows_moments else only_type) or _NO_SCENARIO
            if event.kind == SCENARIO_BEGUN:
                rows[name].reached += 1
            elif event.kind.role != "note" and event.kind != TOO_SLOW:
                rows[name].infractions[event.kind.words] += 1
    return rows


def scenario_table(records: Records, subject: str) -> Table:
    """Slowness is judged over long stretches, and so is left out. Another runner's infractions go by their route."""
    rows = _rows(records)
    names = sorted(rows.keys() - {_NO_SCENARIO})
    if names and _NO_SCENARIO in rows:
        names.append(_NO_SCENARIO)
    counted = [key for key in _COUNT_COLUMNS if any(row.counts[key] for row in rows.values())]
    columns = {_COUNT_COLUMNS[key]: [str(rows[name].counts[key]) for name in names] for key in counted}
    if any(SCENARIO_BEGUN in record.watched for record in records):
        columns["reached"] = [str(rows[name].reached) for name in names]
    if all(record.listing.scenario_type or record.outcome == "missing" for record in records):
        columns["success"] = [rows[name].route_cells()[0] for name in names]
        columns["driving score"] = [rows[name].route_cells()[1] for name in names]
    if any(row.infractions for row in rows.values()):
        listed = [[f"{count} {words}" for words, count in rows[name].infractions.most_common()] for name in names]
        columns["infractions and failures"] = [", ".join(words) for words in listed]
    cells = [list(row) for row in zip(names, *columns.values(), strict=True)]
    return Table(f"{subject}: by scenario", ["type", *columns], cells)
