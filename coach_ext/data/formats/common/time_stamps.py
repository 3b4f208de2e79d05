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

#: As programs put it in a file's name. Some write the milliseconds after a colon, without leading zeros.
_DATE_AND_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D{0,2}(\d\d)\D?(\d\d)\D?(\d\d)(?:([.,:_-]?)(\d{1,9}))?(?!\d)"
)
#: Since 1970, in seconds or in a thousandth, millionth or billionth of one.
_EPOCH = re.compile(r"(?<![\d.])(1\d{9})(?:[.,](\d+)|(\d{3}|\d{6}|\d{9}))?(?!\d)")
#: A jump is a step back, or one of so many usual steps. Where the unit is known, it is from 1 to 60 s.
_JUMP_STEPS, _JUMP_LIMITS_S = 10, (1.0, 60.0)
#: Faster stamps tell when a script rewrote the recording, as in Donkeycar's converted tubs.
_LEAST_FPS, _MOST_FPS = 0.1, 125


class Stamp(NamedTuple):
    value: float
    is_seconds: bool


def stamp_in(text: str) -> Stamp | None:
    """A date and time, or a count since 1970, anywhere in a text such as a picture's name."""
    if found := _EPOCH.search(text):
        return Stamp(float(f"{found[1]}.{found[2] or found[3] or 0}"), True)
    with contextlib.suppress(ValueError):
        if found := _DATE_AND_TIME.search(text):
            year, month, day, hour, minute, second = map(int, found.groups()[:6])
            whole_s = datetime.datetime(year, month, day, hour, minute, second, tzinfo=datetime.UTC).timestamp()
            return Stamp(whole_s + float(f"0.{(found[8] or '').zfill(1 if found[7] in ('.', ',') else 3)}"), True)
    return None


def parse_stamp(value: object) -> Stamp | None:
    """A cell or a JSON value that holds a time and nothing else."""
    if stamp := stamp_in(text := str(value)[:60].strip()):
        return stamp
    with contextlib.suppress(ValueError):
        return Stamp(parse_number(text, decimal_comma=True), False)
    with contextlib.suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        if re.search(r"\d:\d\d", text):
            moment = dateutil.parser.parse(text, default=datetime.datetime(2000, 1, 1), ignoretz=True)
            return Stamp(moment.replace(tzinfo=datetime.UTC).timestamp(), True)
    return None


def split_at_jumps(rows: Sequence[Row], stamps: Sequence[Stamp | None]) -> tuple[list[Row], float | None]:
    """The rows with a new episode after each jump, and their frames a second if the stamps tell."""
    known = {index: stamp for index, stamp in enumerate(stamps) if stamp}
    steps = np.diff([stamp.value for stamp in known.values()])
    if not steps.any():
        return list(rows), None
    is_seconds = all(stamp.is_seconds for stamp in known.values())
    longest = _JUMP_STEPS * statistics.median_low(np.abs(steps[steps != 0]).tolist())
    jumps = (steps < 0) | (steps > (np.clip(longest, *_JUMP_LIMITS_S) if is_seconds else longest))
    counts = np.cumsum(np.isin(np.arange(len(rows)), np.array(list(known))[1:][jumps]))
    renamed = [
        row._replace(episode=f"{row.episode}, stretch {count + 1}") if count and row.episode else row
        for row, count in zip(rows, counts.tolist(), strict=True)
    ]
    fps = round(float((~jumps).sum() / steps[~jumps].sum()), 1) if is_seconds and steps[~jumps].any() else 0
    return renamed, fps if _LEAST_FPS <= fps <= _MOST_FPS else None
