"""The tables of CoRL2017 and NoCrash, in the four conditions of the CoRL2017 paper."""

from collections.abc import Callable, Iterator, Sequence

from coach_ext.benchmarks import cells
from coach_ext.benchmarks.cells import UNKNOWN, Records
from coach_ext.benchmarks.corl2017.infractions import OFF_ROAD, OTHER_LANE
from coach_ext.benchmarks.events import (
    COLLISIONS,
    OBJECT_COLLISION,
    PEDESTRIAN_COLLISION,
    RED_LIGHT,
    VEHICLE_COLLISION,
    EventKind,
)
from coach_ext.benchmarks.protocol import Condition
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult, episodes_of
from coach_ext.core.console import Table

#: By whether the town and the weather are new to the driver.
_CONDITIONS = {
    (False, False): Condition(0, "training"),
    (True, False): Condition(1, "new town"),
    (False, True): Condition(2, "new weather"),
    (True, True): Condition(3, "new town and weather"),
}
#: The columns of the paper's table of infractions.
_PAPERS_KINDS = (OTHER_LANE, OFF_ROAD, OBJECT_COLLISION, VEHICLE_COLLISION, PEDESTRIAN_COLLISION)
_SUCCESS = "success [95% interval]"


def condition(result: BenchmarkResult, record: EpisodeRecord) -> Condition:
    seen = result.seen_in_training
    is_new_weather = record.weather not in seen.weathers
    rank, heading = _CONDITIONS[result.town not in seen.towns, is_new_weather]
    if not result.town:
        return Condition(rank, "new weather" if is_new_weather else "training weather")
    return Condition(rank, f"{heading} ({result.town})")


def _clean_success(records: Records) -> str:
    if not all(record.knows_collisions for record in records):
        return UNKNOWN
    return cells.rate(sum(record.score.success and not record.collided for record in records), len(records))


def _mean(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{sum(known) / len(values):.1f}" if len(known) == len(values) else UNKNOWN


def _kilometres(records: Records) -> float:
    return sum(record.score.kilometres for record in records)


def _between(records: Records, *kinds: EventKind) -> str:
    """Return the kilometres driven for each event of these kinds, and their count."""
    kilometres = _kilometres(records)
    count = sum(record.count(*kinds) for record in records)
    if not kilometres:
        return UNKNOWN
    return f"{kilometres / count:.2f} ({count})" if count else f"> {kilometres:.2f} (0)"


def _red_lights(records: Records) -> str:
    red, passed = cells.lights_passed(records)
    return f"{red} of {passed}" if passed else UNKNOWN


def _tasks(records: Records) -> list[str]:
    in_order = sorted(records, key=lambda record: record.listing.task_index)
    return list(dict.fromkeys(record.listing.task for record in in_order))


def _of_task(records: Records, task: str) -> Records:
    return [record for record in records if record.listing.task == task]


def _rows(results: Sequence[BenchmarkResult]) -> Iterator[tuple[list[str], Records]]:
    """Yield the episodes of each condition and task, with the first two cells of their row."""
    for heading, records in cells.group_by_condition(results, condition).items():
        for place, task in enumerate(_tasks(records)):
            yield [heading if place == 0 else "", task], _of_task(records, task)


def _summary_table(results: Sequence[BenchmarkResult], success_means: str) -> Table:
    columns: dict[str, Callable[[Records], str]] = {
        _SUCCESS: cells.success,
        "without collision": _clean_success,
        "route completion": lambda records: _mean([record.score.route_completion for record in records]),
        "driving score": lambda records: _mean([record.score.driving_score for record in records]),
        "km per collision": lambda records: _between(records, *COLLISIONS),
        "red lights": _red_lights,
    }
    rows = [[*start, *(cell(records) for cell in columns.values())] for start, records in _rows(results)]
    return Table(f"{cells.subject(results)}: success is {success_means}", ["condition", "task", *columns], rows)


def _infraction_table(results: Sequence[BenchmarkResult]) -> Table:
    """It goes by task, since the kilometres of a task without traffic would flatter a driver that hits cars."""
    watched = (kind for record in episodes_of(results) for kind in record.watched if kind.role == "infraction")
    kinds = [kind for kind in dict.fromkeys([*_PAPERS_KINDS, *watched]) if kind != RED_LIGHT]
    rows = []
    for start, records in _rows(results):
        driven = f"{_kilometres(records):.2f}" if _kilometres(records) else UNKNOWN
        rows.append([*start, driven, *(_between(records, kind) for kind in kinds), _red_lights(records)])
    header = ["condition", "task", "kilometres driven", *(kind.words for kind in kinds), "lights run at red"]
    return Table(f"{cells.subject(results)}: kilometres between infractions (count)", header, rows)


def _task_table(results: Sequence[BenchmarkResult], title: str, cell: Callable[[Records], str]) -> Table:
    """Return a table of one figure, with a row for each task and a column for each condition."""
    columns = cells.group_by_condition(results, condition)
    rows = [
        [task, *(cell(_of_task(records, task)) for records in columns.values())]
        for task in _tasks(episodes_of(results))
    ]
    return Table(f"{cells.subject(results)}: {title}", ["task", *columns], rows)


def terminal_tables(results: Sequence[BenchmarkResult], success_means: str) -> list[Table]:
    return [_summary_table(results, success_means)]


def report_tables(results: Sequence[BenchmarkResult], success_means: str) -> list[Table]:
    tables = []
    if cells.has_anti_stall(episodes_of(results)):
        tables.append(_task_table(results, "the anti-stall rule fired in", cells.anti_stall))
    return [
        *tables,
        _infraction_table(results),
        _task_table(results, "failures", cells.failures),
        _task_table(results, _SUCCESS, cells.success),
        _summary_table(results, success_means),
    ]
