"""Joins the rows of a driving log in which several cameras take turns, with a row for each picture."""

import itertools
import re
from dataclasses import replace

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import plain_name
from coach_ext.data.formats.common.questions import Questions
from coach_ext.data.formats.common.recording import Options
from coach_ext.data.formats.driving_logs.log_roles import column_name, view_in
from coach_ext.data.formats.driving_logs.log_table import Log


def _camera_names(log: Log) -> tuple[int, list[str]] | None:
    """Return the column that tells the cameras apart, which may be the pictures', and each row's camera."""
    if "camera" in log.roles:
        return log.roles["camera"], list(log.cells("camera").values())
    for index, cells in enumerate(zip(*log.rows.values(), strict=True)):
        is_headed_so = re.fullmatch(
            r"(cam|camera|sensor)(_?(id|name|index))?|view|topic", plain_name(log.header[index])
        )
        if is_headed_so and 1 < len(set(cells)) < min(len(cells), 9):
            return index, list(cells)
        # The words left and right do not alternate so where they stand for the steering.
        views = list(itertools.takewhile(bool, map(view_in, cells)))
        changes = sum(before != after for before, after in itertools.pairwise(views))
        if len(views) == len(cells) > 3 and "image" in views and changes >= 0.9 * (len(views) - 1):
            return index, ["centre" if view == "image" else str(view) for view in views]
    return None


def with_cameras_joined(log: Log, options: Options, questions: Questions) -> Log:
    """Return the log with a row for each forward picture, which also has the side pictures of the same turn."""
    named = (options.columns or {}).get("camera", "")
    found = None if named.lower() == "none" or "left_image" in log.roles else _camera_names(log)
    if not found:
        return log
    column, names = found
    cameras = list(dict.fromkeys(names))
    forward = [named.partition(":")[2]] if ":" in named else [name for name in cameras if view_in(name) == "image"]
    if forward and forward[0] not in cameras:
        raise InputError(f"{log.path}: {unknown_name('camera', forward[0], cameras)}")
    if len(forward) != 1:
        title = column_name(log, column)
        doubt = f"{log.path}: the column {title} names several cameras ({', '.join(cameras)[:200]})."
        forward = forward or cameras
        questions.ask(f"{doubt} Check which looks forward.", columns={"camera": f"{title}:{forward[0]}"})
    # A turn ends where the order of the cameras begins again, so a lost picture shifts no other.
    turns: list[dict[str, int]] = []
    for line, name in zip(log.rows, names, strict=True):
        if not turns or cameras.index(name) <= cameras.index(list(turns[-1])[-1]):
            turns.append({})
        turns[-1][name] = line
    sides = {view_in(name) or "": name for name in cameras if view_in(name) in ("left_image", "right_image")}
    pictures = log.cells("image")
    rows = {}
    for turn in (turn for turn in turns if forward[0] in turn):
        side_pictures = [pictures[turn[name]] if name in turn else "" for name in sides.values()]
        rows[turn[forward[0]]] = log.rows[turn[forward[0]]] + side_pictures
    roles = {"camera": column} | log.roles | {role: len(log.header) + index for index, role in enumerate(sides)}
    return replace(log, header=[*log.header, *sides], rows=rows, roles=roles)
