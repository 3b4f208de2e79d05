"""Reads a driving log's steering and pedals, and asks the user for the flags that they need."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from coach_ext.core import text_tables as tables
from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.formats.common.camera_logs import is_within
from coach_ext.data.formats.common.recording import FlagNeededError, Options, UnusableError
from coach_ext.data.formats.driving_logs.log_columns import column_name
from coach_ext.data.formats.driving_logs.log_table import Log

_NO_VALUE = ("", "nan", "na", "n/a", "null", "none", "-", "#n/a", "-nan", "inf", "-inf", "infinity", "-infinity")
#: By control, the option that gives its scale.
_SCALE_OPTIONS = {"steer": "full_lock", "throttle": "full_pedal", "brake": "full_pedal"}
#: Pedals are often recorded in per cent, or in a byte.
_USUAL_FULL_PEDALS = (100, 255)
_MOST_SHOWN_CELLS = 20


def cell_number(log: Log, line: int, role: str, cell: str) -> float:
    """Return the number in a cell, where 50% is 0.5.

    Raise UnusableError if the cell says that its value is missing, and InputError if it holds anything else.
    """
    if cell.lower() in _NO_VALUE:
        raise UnusableError(f"it has no {role}")
    try:
        value = tables.parse_number(cell.removesuffix("%"), log.decimal_comma)
    except ValueError:
        raise InputError(
            f"{log.path}, line {line}: {role} is {cell[:40]!r}, not a number. Mend or remove it."
        ) from None
    return value / 100 if cell.endswith("%") else value


def _lows(log: Log) -> tuple[float, ...]:
    """Return the least steering, throttle and brake. Without a brake, a negative throttle brakes or reverses."""
    return ACTION_SPACE.low if "brake" in log.role_columns else (-1.0, -1.0, 0.0)


def action_space(log: Log) -> Space:
    """Return the space of those controls that the log has."""
    present = [index for index, name in enumerate(ACTION_SPACE.names) if name in log.role_columns]
    return dataclasses.replace(ACTION_SPACE, low=_lows(log)).select(present)


def read_action(log: Log, line: int, cells: Mapping[str, str], options: Options) -> list[float]:
    """Return a row's controls in the order of `action_space`, divided by their scales. `cells` are by role."""
    action = []
    for role in ACTION_SPACE.names:
        if role in cells:
            scale = getattr(options, _SCALE_OPTIONS[role]) or 1
            action.append(cell_number(log, line, role, cells[role]) / scale)
    return action


def _survey(logs: list[Log], role: str, scale: float) -> tuple[float, str]:
    """Return a control's largest magnitude, and words that say where it first passes `scale`, if it does.

    Raise InputError for a pedal that is negative and must not be, since no scale can mend that.
    """
    largest = 0.0
    first_excess = ""
    for log in logs:
        if role not in log.role_columns:
            continue
        may_be_negative = _lows(log)[ACTION_SPACE.names.index(role)] < 0
        for line, cells in log.rows_with_picture().items():
            cell = cells[log.role_columns[role]]
            if cell.lower() in _NO_VALUE:
                continue
            value = cell_number(log, line, role, cell)
            if not may_be_negative and not is_within(value, 0, math.inf):
                raise InputError(f"{log.path}, line {line}: {role} is {cell}, outside 0 to 1. Rescale it.")
            if not first_excess and not is_within(value / scale, -1, 1):
                first_excess = f"{log.path}, line {line}: {role} is {cell}"
            largest = max(largest, abs(value))
    return largest, first_excess


def _suggested_scale(role: str, largest: float) -> int:
    """Return a scale that covers a control's largest magnitude. For a pedal, the usual scales come first."""
    if role != "steer":
        for scale in _USUAL_FULL_PEDALS:
            if scale >= largest:
                return scale
    return math.ceil(largest)


def _scale_request(role: str, excess: str) -> str:
    """Return the sentences that ask for a control's scale. `excess` says where the control passes its bounds."""
    if role == "steer":
        return f"{excess}, outside -1 to 1. Give the value of a full right turn with --full-lock."
    return f"{excess}, outside 0 to 1. Give the value of a pedal that is pressed all the way with --full-pedal."


def _columns_request(log: Log) -> str:
    """Return the sentences that ask the user to confirm a log's guessed columns."""
    _, first_row = log.rows[0]
    shown_cells = [
        f"{column_name(log.header, index)}={cell[-30:]}"
        for index, cell in enumerate(first_row[:_MOST_SHOWN_CELLS])
        if cell
    ]
    return (
        f"{log.path}: it is not clear which columns hold {' and '.join(log.guessed)}. "
        f"Its first row has {', '.join(shown_cells)}. "
        "Check the guess in --columns below, and add any of throttle, brake and speed."
    )


def ask_for_flags(logs: list[Log], options: Options, asked: FlagNeededError | None = None) -> None:
    """Raise FlagNeededError if a column is a guess or a control needs a scale.

    The one refusal asks for everything, with values that would work. It includes what was already `asked` for.
    """
    requests = []
    flags: dict[str, Any] = {}
    if asked:
        requests.append(str(asked))
        flags.update(asked.options)
    unclear_log = next((log for log in logs if log.guessed), None)
    if unclear_log:
        columns = dict(flags.get("columns", options.columns or {}))
        for role in unclear_log.guessed:
            columns[role] = column_name(unclear_log.header, unclear_log.role_columns[role])
        flags["columns"] = columns
        requests.append(_columns_request(unclear_log))
    for role, option in _SCALE_OPTIONS.items():
        # The pedals share a scale, so the brake is held to the one that is suggested for the throttle.
        scale = flags.get(option) or getattr(options, option) or 1
        largest, first_excess = _survey(logs, role, scale)
        if first_excess:
            flags[option] = _suggested_scale(role, largest)
            requests.append(_scale_request(role, first_excess))
    if flags:
        raise FlagNeededError(" ".join(requests), **flags)
