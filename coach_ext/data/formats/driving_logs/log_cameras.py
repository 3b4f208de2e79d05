"""Finds a driving log's time stamps, and joins the rows of a log in which several cameras take turns."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import plain_name
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.common.recording import FlagNeededError
from coach_ext.data.formats.common.time_stamps import Stamp, parse_stamp, stamp_in
from coach_ext.data.formats.driving_logs.log_columns import (
    NO_COLUMN,
    PICTURE_ROLES,
    column_name,
    index_of,
    path_end,
    view_in,
)
from coach_ext.data.formats.driving_logs.log_table import Log

_TIME_HEADER = re.compile(
    r"((sim|game|ros|unix|epoch|frame|image|capture|elapsed)_?)?(t|ts|(date_?)?time(_?stamp)?|stamp|date|elapsed|(milli)?seconds)"
    r"(_?(s|sec|secs|seconds|ms|us|ns|utc))?"
)
_TIME_UNIT = re.compile(r"_(s|secs?|ms|us|ns)$|(milli|)seconds$")
_SECONDS_PER_UNIT = {"ms": 1e-3, "milli": 1e-3, "us": 1e-6, "ns": 1e-9}
_CAMERA_HEADER = re.compile(r"(cam|camera|sensor)(_?(id|name|index|idx|position|pos|type))?|frame_id|view|topic")
_MOST_CAMERAS, _SAMPLED_ROWS = 8, 200


def _sound_rows(log: Log) -> dict[int, list[str]]:
    return {
        line: cells for line, cells in log.rows if line not in log.flaws and is_picture_path(cells[log.places["image"]])
    }


def _free_columns(log: Log, rows: Mapping[int, list[str]]) -> dict[int, str]:
    """By index, the plain header of each that has no role."""
    indices = (index for index in range(min(map(len, rows.values()), default=0)) if index not in log.places.values())
    return {index: plain_name("".join(log.header[index : index + 1])) for index in indices}


def stamps_of(log: Log) -> dict[int, Stamp | None]:
    """By line: from the column that tells most rows apart, or from the pictures' names."""
    rows = _sound_rows(log)
    free = _free_columns(log, rows)

    def read(index: int, lines: list[int]) -> list[Stamp | None]:
        if index == log.places["image"]:
            return [stamp_in(path_end(rows[line][index]).rpartition("/")[2]) for line in lines]
        parse = parse_stamp if index not in free or _TIME_HEADER.fullmatch(free[index]) else stamp_in
        found = [parse(rows[line][index]) for line in lines]
        if unit := _TIME_UNIT.search(plain_name("".join(log.header[index : index + 1]))):
            scale = _SECONDS_PER_UNIT.get(unit[1] or unit[2], 1.0)
            return [Stamp(item.value * scale, True) if item and not item.is_seconds else item for item in found]
        return found

    def merit(index: int) -> tuple[int, bool]:
        found = list(filter(None, read(index, sample)))
        return (len(set(found)), found[0].is_seconds) if 2 * len(found) > len(sample) else (0, False)

    sample = list(itertools.islice(rows, _SAMPLED_ROWS))
    best = log.places["time"] if "time" in log.places else max([*free, log.places["image"]], key=merit)
    return dict(zip(rows, read(best, list(rows)), strict=True)) if merit(best)[0] else {}


def _takes_turns(views: list[str | None]) -> bool:
    """As cameras do, and as the words left and right do not where they stand for the steering."""
    counts, changes = Counter(views), sum(before != after for before, after in itertools.pairwise(views))
    is_even = min(counts.values(), default=0) >= max(0.7 * max(counts.values(), default=0), 2)
    return "image" in counts and None not in counts and is_even and changes >= 0.9 * (len(views) - 1) > 0


def _cameras(log: Log, rows: Mapping[int, list[str]], named: str) -> tuple[int, list[str]] | None:
    """The column that tells the cameras apart, and each row's camera."""
    if named:
        index = index_of(log.path, log.header, named)
        return index, ["".join(cells[index : index + 1]) for cells in rows.values()]
    for index, title in _free_columns(log, rows).items():
        values = [cells[index] for cells in rows.values()]
        counts, is_number = Counter(values), all(value.isdecimal() for value in values)
        if 1 < len(counts) <= _MOST_CAMERAS and not any(map(is_picture_path, counts)):
            is_named = _CAMERA_HEADER.fullmatch(title) and not (title == "frame_id" and is_number)
            if (is_named and (max(counts.values()) > 1 or any(map(view_in, counts)))) or _takes_turns(
                list(map(view_in, values))
            ):
                return index, values
    views = [view_in(path_end(cells[log.places["image"]])) for cells in rows.values()]
    return (
        (log.places["image"], [str(view).replace("image", "centre", view == "image") for view in views])
        if _takes_turns(views)
        else None
    )


def _partners(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of the forward camera's moments, the index of the other camera's that belongs to it, or -1."""
    if len(own) == len(others):
        return np.arange(len(own))
    others = others - (others[0] - own[0])
    nearest = np.rint(np.interp(own, others, np.arange(len(others)))).astype(int)
    return np.where(np.abs(others[nearest] - own) <= np.median(np.diff(own) if len(own) > 1 else 1) / 2, nearest, -1)


def with_cameras_joined(log: Log, columns: Mapping[str, str]) -> Log:
    """With one row for each picture of the forward camera, which has the nearest pictures of the side cameras."""
    column, _, forward = columns.get("camera", "").partition(":")
    rows = _sound_rows(log)
    if log.is_udacity or column.lower() == NO_COLUMN or not (found := _cameras(log, rows, column)):
        return log
    (index, cameras), image = found, log.places["image"]
    lines = {
        name: [line for line, own in zip(rows, cameras, strict=True) if own == name] for name in dict.fromkeys(cameras)
    }
    if forward and forward not in lines:
        raise InputError(f"{log.path}: {unknown_name('camera', forward, lines)}")
    roles = {role: [name for name in lines if view_in(name) == role and name != forward] for role in PICTURE_ROLES}
    if len(ahead := [forward] if forward else roles["image"]) != 1:
        choice = f"{column_name(log.header, index)}:{(ahead or cameras)[0]}"
        raise FlagNeededError(
            f"{log.path}: the column {column_name(log.header, index)} names several cameras "
            f"({', '.join(lines)[:200]}), and it is not clear which looks forward.",
            columns={**columns, "camera": choice},
        )
    stamps, width, places = stamps_of(log), max(map(len, rows.values())), dict(log.places)
    moments = {
        name: np.array([stamp.value if (stamp := stamps.get(line)) else np.nan for line in own])
        for name, own in lines.items()
    }
    if not all((np.diff(own, prepend=-np.inf) > 0).all() for own in moments.values()):
        moments = {name: np.array(own) for name, own in lines.items()}
    joined = {line: rows[line] + [""] * (width - len(rows[line])) for line in lines[ahead[0]]}
    sides = {role: names[0] for role, names in roles.items() if len(names) == 1 and role not in places}
    for offset, (role, name) in enumerate(sides.items()):
        places[role] = width + offset
        for cells, partner in zip(joined.values(), _partners(moments[ahead[0]], moments[name]), strict=True):
            cells.append(rows[lines[name][partner]][image] if partner >= 0 else "")
    unused = [name for name in lines if name not in (*ahead, *sides.values())]
    note = f"the cameras in column {index + 1} take turns, and each row of {ahead[0]} is a frame"
    kept = [
        (line, joined.get(line, cells))
        for line, cells in log.rows
        if line in joined or (line not in rows and line in log.flaws)
    ]
    if unused:
        note += f" (without {', '.join(unused)})"
    return dataclasses.replace(log, rows=kept, places=places, notes=[note])
