"""Reads time stamps in their usual forms, and ends an episode wherever they jump."""

import contextlib
import datetime
import re
import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import dateutil.parser
import numpy as np

from coach_ext.core.text_tables import parse_number
from coach_ext.data.formats.common.camera_logs import Row

#: A date and time as programs put it in a file's name, such as 2016_12_01_13_30_48_287.
_DATE_AND_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)"  # The year, month and day.
    r"\D{0,2}(\d\d)\D?(\d\d)\D?(\d\d)"  # The hour, minute and second.
    r"(?:(?P<separator>[.,:_-]?)(?P<fraction>\d{1,9}))?(?!\d)"
)
#: A count since 1970, in seconds or in a thousandth, millionth or billionth of one.
_EPOCH = re.compile(r"(?<![\d.])(?P<seconds>1\d{9})(?:[.,](?P<decimals>\d+)|(?P<subunits>\d{3}|\d{6}|\d{9}))?(?!\d)")
#: A jump is a step back, or one of more than so many usual steps.
_JUMP_STEPS = 10
#: Where the unit is known, the longest step that is no jump lies between these.
_JUMP_LIMITS_S = (1.0, 60.0)
_LEAST_FPS = 0.1
#: Faster stamps tell when a script rewrote the recording, as in Donkeycar's converted tubs.
_MOST_FPS = 125


class Stamp(NamedTuple):
    """The time of a frame."""

    value: float
    #: False if the value's unit is unknown.
    is_seconds: bool


def stamp_in(text: str) -> Stamp | None:
    """Return the date and time, or the count since 1970, that stands anywhere in a text such as a picture's name."""
    epoch = _EPOCH.search(text)
    if epoch:
        fraction = epoch["decimals"] or epoch["subunits"] or "0"
        return Stamp(float(f"{epoch['seconds']}.{fraction}"), is_seconds=True)
    date = _DATE_AND_TIME.search(text)
    if not date:
        return None
    year, month, day, hour, minute, second = map(int, date.groups()[:6])
    try:
        moment = datetime.datetime(year, month, day, hour, minute, second, tzinfo=datetime.UTC)
    except ValueError:
        return None
    fraction = date["fraction"] or "0"
    if date["separator"] not in (".", ","):
        fraction = fraction.zfill(3)  # Some programs write the milliseconds after a colon, without leading zeros.
    return Stamp(moment.timestamp() + float(f"0.{fraction}"), is_seconds=True)


def parse_stamp(value: object) -> Stamp | None:
    """Return the time in a cell or a JSON value that holds nothing else. Unlike in `stamp_in`, any number is one."""
    text = str(value)[:60].strip()
    stamp = stamp_in(text)
    if stamp:
        return stamp
    with contextlib.suppress(ValueError):
        return Stamp(parse_number(text, decimal_comma=True), is_seconds=False)
    has_time_of_day = re.search(r"\d:\d\d", text)
    if has_time_of_day:
        with contextlib.suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            moment = dateutil.parser.parse(text, default=datetime.datetime(2000, 1, 1), ignoretz=True)
            return Stamp(moment.replace(tzinfo=datetime.UTC).timestamp(), is_seconds=True)
    return None


def _are_jumps(steps: np.ndarray, is_seconds: bool) -> np.ndarray:
    """Return for each step from one stamp to the next whether it is a jump. Some step must not be zero."""
    usual_step = statistics.median_low(np.abs(steps[steps != 0]).tolist())
    longest_step = _JUMP_STEPS * usual_step
    if is_seconds:
        longest_step = np.clip(longest_step, *_JUMP_LIMITS_S)
    return np.asarray((steps < 0) | (steps > longest_step))


def _frame_rate(steps_s: np.ndarray) -> float | None:
    """Return the frames a second that these steps between frames give, or None if that is not plausible."""
    if not steps_s.any():
        return None
    fps = round(float(len(steps_s) / steps_s.sum()), 1)
    return fps if _LEAST_FPS <= fps <= _MOST_FPS else None


def split_at_jumps(rows: Sequence[Row], stamps: Sequence[Stamp | None]) -> tuple[list[Row], float | None]:
    """Return the rows with a new episode after each jump in time, and their frames a second if the stamps tell.

    `stamps` has one element for each row, which is None if the row's time is unknown.
    """
    known = {index: stamp for index, stamp in enumerate(stamps) if stamp}
    steps = np.diff([stamp.value for stamp in known.values()])
    if not steps.any():
        return list(rows), None
    is_seconds = all(stamp.is_seconds for stamp in known.values())
    is_jump = _are_jumps(steps, is_seconds)
    step_ends = np.array(list(known))[1:]
    rows_after_jumps = set(step_ends[is_jump].tolist())

    split_rows = []
    stretch = 1
    for index, row in enumerate(rows):
        if index in rows_after_jumps:
            stretch += 1
        if stretch > 1 and row.episode:
            row = row._replace(episode=f"{row.episode}, stretch {stretch}")
        split_rows.append(row)
    fps = _frame_rate(steps[~is_jump]) if is_seconds else None
    return split_rows, fps
