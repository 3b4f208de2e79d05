"""Finds a driving log's time stamps, in one of its columns or in its pictures' names."""

import itertools
import re

from coach_ext.core.text_tables import plain_name
from coach_ext.data.formats.common.time_stamps import Stamp, parse_stamp, stamp_in
from coach_ext.data.formats.driving_logs.log_columns import cell_at, path_end
from coach_ext.data.formats.driving_logs.log_table import Log

_TIME_HEADER = re.compile(
    r"((sim|game|ros|unix|epoch|frame|image|capture|elapsed)_?)?"
    r"(t|ts|(date_?)?time(_?stamp)?|stamp|date|elapsed|(milli)?seconds)"
    r"(_?(s|sec|secs|seconds|ms|us|ns|utc))?"
)
_TIME_UNIT = re.compile(r"_(s|secs?|ms|us|ns)$|(milli|)seconds$")
#: The units that are not seconds.
_SECONDS_PER_UNIT = {"ms": 1e-3, "milli": 1e-3, "us": 1e-6, "ns": 1e-9}
_SAMPLED_ROWS = 200


def _in_seconds(stamp: Stamp | None, seconds_per_unit: float) -> Stamp | None:
    if stamp is None or stamp.is_seconds:
        return stamp
    return Stamp(stamp.value * seconds_per_unit, is_seconds=True)


def _column_stamps(log: Log, index: int, rows: list[list[str]]) -> list[Stamp | None]:
    """Return the time that each row has in one column, or None where it has none."""
    cells = [row[index] for row in rows]
    if index == log.role_columns["image"]:
        picture_names = [path_end(cell).rpartition("/")[2] for cell in cells]
        return [stamp_in(name) for name in picture_names]
    title = plain_name(cell_at(log.header, index))
    # A plain number is a time only in a column that the user or the header says holds times.
    holds_times = index == log.role_columns.get("time") or _TIME_HEADER.fullmatch(title)
    parse = parse_stamp if holds_times else stamp_in
    stamps = [parse(cell) for cell in cells]
    unit = _TIME_UNIT.search(title)
    if not unit:
        return stamps
    seconds_per_unit = _SECONDS_PER_UNIT.get(unit[1] or unit[2], 1.0)
    return [_in_seconds(stamp, seconds_per_unit) for stamp in stamps]


def stamps_of(log: Log) -> dict[int, Stamp | None]:
    """Return by line the time of each row with a picture, or nothing if the log has no times.

    Unless --columns names their column, they come from the one that tells most rows apart, which may be the pictures'.
    """
    rows = log.rows_with_picture()
    sample = list(itertools.islice(rows.values(), _SAMPLED_ROWS))

    def merit(index: int) -> tuple[int, bool]:
        """Return how many different times a column has, and whether their unit is known. Most rows must have one."""
        stamps = [stamp for stamp in _column_stamps(log, index, sample) if stamp]
        if 2 * len(stamps) <= len(sample):
            return 0, False
        return len(set(stamps)), stamps[0].is_seconds

    if "time" in log.role_columns:
        best = log.role_columns["time"]
    else:
        best = max([*log.free_columns(rows), log.role_columns["image"]], key=merit)
    time_count, _ = merit(best)
    if time_count == 0:
        return {}
    return dict(zip(rows, _column_stamps(log, best, list(rows.values())), strict=True))
