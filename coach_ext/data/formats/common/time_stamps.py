"""Reads time stamps in their usual forms, and ends an episode wherever they jump."""

import contextlib
import datetime
import re
from collections.abc import Sequence
from typing import NamedTuple

import dateutil.parser
import numpy as np

from coach_ext.core.text_tables import parse_number
from coach_ext.data.formats.common.camera_logs import Row

#: A date and time as programs put it in a file's name, such as 2016_12_01_13_30_48_287.
_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D{0,2}(\d\d)\D?(\d\d)\D?(\d\d)(?:([.,:_-]?)(\d{1,9}))?(?!\d)"
)
#: A count since 1970, in seconds or in a thousandth, millionth or billionth of one.
_EPOCH = re.compile(r"(?<![\d.])(1\d{9})(?:[.,](\d+)|(\d{3}|\d{6}|\d{9}))?(?!\d)")
#: A jump is a step back, or one of more than so many usual steps. Where the unit is known, that lies within limits.
_JUMP_STEPS = 10
_JUMP_LIMITS_S = (1.0, 60.0)


class Stamp(NamedTuple):
    value: float
    #: False if the value's unit is unknown.
    is_seconds: bool


def stamp_in(text: str) -> Stamp | None:
    """Return the date and time, or the count since 1970, that stands anywhere in a text such as a picture's name."""
    epoch = _EPOCH.search(text)
    if epoch:
        return Stamp(float(f"{epoch[1]}.{epoch[2] or epoch[3] or 0}"), is_seconds=True)
    spellings = [text[:60]] if re.search(r"\d:\d\d", text) else []
    date = _DATE.search(text)
    if date:
        # Some programs write the milliseconds after a colon, without leading zeros.
        fraction = date[8] if date[7] in (".", ",") else (date[8] or "").zfill(3)
        spellings.insert(0, "{}-{}-{}T{}:{}:{}.".format(*date.groups()) + fraction)
    for spelling in spellings:
        with contextlib.suppress(ValueError, OverflowError):
            moment = dateutil.parser.parse(spelling, default=datetime.datetime(2000, 1, 1), ignoretz=True)
            return Stamp(moment.replace(tzinfo=datetime.UTC).timestamp(), is_seconds=True)
    return None


def parse_stamp(text: str, title: str) -> Stamp | None:
    """Return the time in a cell that holds nothing else. A plain number has the unit that its `title` ends in."""
    unit = re.search(r"_(s|ms|us|ns)$|(milli|)seconds$", title)
    with contextlib.suppress(ValueError):
        seconds = {"ms": 1e-3, "milli": 1e-3, "us": 1e-6, "ns": 1e-9}.get(unit[1] or unit[2], 1.0) if unit else 1.0
        return stamp_in(text) or Stamp(seconds * parse_number(text, decimal_comma=True), is_seconds=bool(unit))
    return None


def split_at_jumps(rows: Sequence[Row], stamps: Sequence[Stamp | None]) -> tuple[list[Row], float | None]:
    """Return the rows with a new episode after each jump of their stamps, and the frames a second if those tell."""
    known = {index: stamp for index, stamp in enumerate(stamps) if stamp}
    steps = np.diff([stamp.value for stamp in known.values()])
    if not steps.any():
        return list(rows), None
    is_seconds = all(stamp.is_seconds for stamp in known.values())
    longest = _JUMP_STEPS * np.quantile(np.abs(steps[steps != 0]), 0.5, method="lower")
    if is_seconds:
        longest = np.clip(longest, *_JUMP_LIMITS_S)
    is_jump = (steps < 0) | (steps > longest)
    rows_after_jumps = np.array(list(known))[1:][is_jump]
    stretches = 1 + np.isin(np.arange(len(rows)), rows_after_jumps).cumsum()
    split = [
        row._replace(episode=f"{row.episode}, stretch {stretch}") if stretch > 1 else row
        for row, stretch in zip(rows, stretches, strict=True)
    ]
    fps = round(float((~is_jump).sum() / (steps[~is_jump].sum() or np.inf)), 1)
    # Faster stamps tell when a script rewrote the recording, as in Donkeycar's converted tubs.
    return split, fps if is_seconds and 0.1 <= fps <= 125 else None
