"""A comparison as tables and remarks for people. The terminal, the page, Markdown and LaTeX all show these."""

from collections.abc import Sequence
from typing import NamedTuple

from coach_ext.core.console import Table, counted
from coach_ext.core.score_labels import simulator_in
from coach_ext.report.comparison import Comparison, ScoreRecord, SettingRecord
from coach_ext.report.methods import grouped

#: Any other metric is called by its name, with spaces for the underscores.
_METRIC_TITLES = {
    "success": "success (%)",
    "success_without_collision": "success without collision (%)",
    "route_completion": "route completion (%)",
    "validation_error": "validation error (lower is better)",
}
_LEGEND = "Scores are mean ± standard deviation over seeds."
_INTERVAL_LEGEND = (
    "Brackets hold the 95% interval of a difference, which counts the luck of seeds and of any routes. "
    "A star marks one that excludes 0; by chance, up to one in twenty does."
)
_EMPTY_CELL = "-"
#: From this size on, four significant digits would lose the decimal or need an exponent.
_LARGE_NUMBER = 1000
#: What lies beyond so many decimals is an error of rounding.
_MEANINGFUL_DECIMALS = 9


class _Column(NamedTuple):
    heading: str
    cells: list[str]


def comparison_tables(comparison: Comparison) -> list[Table]:
    """Return a table for each suite and metric, and then one of the settings that differ, if any do."""
    by_metric = grouped(comparison, lambda record: (record["suite"], record["metric"]))
    tables = [_score_table(records, comparison.experiments) for records in by_metric]
    if comparison.settings:
        tables.append(_settings_table(comparison.settings))
    return tables


def tables_by_method(comparison: Comparison) -> list[Table]:
    """Return the tables as papers have them, with a row for each method. Differences get tables of their own."""
    tables = []
    for records in grouped(comparison, lambda record: (record["suite"], record["metric"])):
        tables += _tables_of_metric(records, comparison.experiments)
    if comparison.settings:
        by_setting = _settings_table(comparison.settings)
        header, *rows = map(list, zip(by_setting.header, *by_setting.rows, strict=True))
        tables.append(Table(by_setting.title, ["method", *header[1:]], rows))
    return tables


def _tables_of_metric(records: Sequence[ScoreRecord], experiments: Sequence[str]) -> list[Table]:
    lines = grouped(records, lambda record: (record["condition"], record["task"]))
    has_one_condition = len({record["condition"] for record in records}) == 1
    title = _title(records)
    header = ["method"]
    for first, *_ in lines:
        parts = [first["task"]] if has_one_condition and first["task"] else [first["condition"], first["task"]]
        header.append(": ".join(filter(None, parts)))
    if has_one_condition and records[0]["task"]:
        title += f", {records[0]['condition']}"
    scores = []
    differences = []
    for experiment in experiments:
        own_records = [_record_of(experiment, line) for line in lines]
        columns = _experiment_columns(own_records, baseline=experiments[0], names_backend=_differ_in_label(records))
        scores += [[column.heading, *column.cells] for column in columns[:1]]
        differences += [[columns[0].heading, *column.cells] for column in columns[1:]]
    tables = [Table(title, header, scores)]
    if differences:
        tables.append(Table(f"{title}, as the difference from {experiments[0]}", header, differences))
    return tables


def remarks(comparison: Comparison) -> list[str]:
    """Return the paragraphs that go under the tables: how to read them, and then the comparison's notes."""
    has_intervals = any(record["significant"] is not None for record in comparison)
    legend = f"{_LEGEND} {_INTERVAL_LEGEND}" if has_intervals else _LEGEND
    return [legend, *comparison.notes]


def _score_table(records: Sequence[ScoreRecord], experiments: Sequence[str]) -> Table:
    """Return the table of one metric in one suite, with a row for each condition and task.

    The backend stands in the title or, where there are several, over each experiment's column.
    """
    first = records[0]
    lines = grouped(records, lambda record: (record["condition"], record["task"]))
    columns = [_Column("condition", [line[0]["condition"] for line in lines])]
    if first["suite"]:
        columns.append(_Column("task", [line[0]["task"] for line in lines]))
    for experiment in experiments:
        own_records = [_record_of(experiment, line) for line in lines]
        columns += _experiment_columns(own_records, baseline=experiments[0], names_backend=_differ_in_label(records))
    header = [column.heading for column in columns]
    rows = [[column.cells[row] for column in columns] for row in range(len(lines))]
    return Table(_title(records), header, rows)


def _differ_in_label(records: Sequence[ScoreRecord]) -> bool:
    return len({record["backend_label"] for record in records}) > 1


def _title(records: Sequence[ScoreRecord]) -> str:
    first = records[0]
    backend = first["backend_label"]
    if _differ_in_label(records):
        simulators = {simulator_in(record["backend_label"]) for record in records}
        backend = simulators.pop() if len(simulators) == 1 else "different backends"
    subject = f"{first['suite']} ({backend})" if first["suite"] else backend
    metric = _METRIC_TITLES.get(first["metric"], first["metric"].replace("_", " "))
    return f"{subject}: {metric}"


def _record_of(experiment: str, line: Sequence[ScoreRecord]) -> ScoreRecord | None:
    return next((record for record in line if record["experiment"] == experiment), None)


def _experiment_columns(records: Sequence[ScoreRecord | None], *, baseline: str, names_backend: bool) -> list[_Column]:
    """Return the columns of one experiment's scores and of its differences, as far as it has any.

    `records` has the experiment's record for each row of the table, or None where it has no score.
    """
    present = [record for record in records if record]
    if not present:
        return []
    most_seeds = max(record["seeds"] for record in present)
    details = counted(most_seeds, "seed")
    if names_backend:
        details += f"; {present[0]['backend_label']}"
    scores = [_score_cell(record, most_seeds) for record in records]
    columns = [_Column(f"{present[0]['experiment']} ({details})", scores)]
    if any(record["difference"] is not None for record in present):
        columns.append(_Column(f"difference from {baseline}", [_difference_cell(record) for record in records]))
    return columns


def _score_cell(record: ScoreRecord | None, seeds_in_heading: int) -> str:
    """Return a cell such as "93.3 ± 5.8". It gives its number of seeds if that is not the heading's."""
    if not record:
        return _EMPTY_CELL
    text = _number(record["mean"], record)
    if record["std"] is not None:
        text += f" ± {_number(record['std'], record)}"
    if record["seeds"] != seeds_in_heading:
        text += f" ({counted(record['seeds'], 'seed')})"
    return text


def _difference_cell(record: ScoreRecord | None) -> str:
    """Return a cell such as "+73.3 [+48.0, +98.7] *", in which the star marks a significant difference."""
    if not record or record["difference"] is None:
        return _EMPTY_CELL
    text = _number(record["difference"], record, sign="+")
    if record["difference_low"] is not None and record["difference_high"] is not None:
        low = _number(record["difference_low"], record, sign="+")
        high = _number(record["difference_high"], record, sign="+")
        text += f" [{low}, {high}]"
    if record["significant"]:
        text += " *"
    return text


def _number(value: float, record: ScoreRecord, sign: str = "") -> str:
    """Return a value of a record with one decimal if it is large or of a suite, and otherwise with four digits.

    With a `sign` of "+", a positive value shows its sign too.
    """
    # Adding 0.0 drops the sign of a negative zero.
    if record["suite"] or abs(value) >= _LARGE_NUMBER:
        return f"{round(value, 1) + 0.0:{sign}.1f}"
    return f"{round(value, _MEANINGFUL_DECIMALS) + 0.0:{sign}.4g}"


def _settings_table(settings: Sequence[SettingRecord]) -> Table:
    """Return a table with a row for each setting and a column for each experiment."""
    by_setting = grouped(settings, lambda record: record["setting"])
    experiments = [record["experiment"] for record in by_setting[0]]
    rows = []
    for records in by_setting:
        values = [_EMPTY_CELL if record["value"] is None else str(record["value"]) for record in records]
        rows.append([records[0]["setting"], *values])
    return Table("Settings that differ", ["setting", *experiments], rows)
