"""Reads the folders of NVIDIA's JetRacer and JetBot, where a picture's name holds the point to steer towards."""

import functools
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.spaces import Space
from coach_ext.data.formats.common.camera_logs import LogFields, LogRow, Row, camera_recording
from coach_ext.data.formats.common.recording import (
    Importer,
    Options,
    Recording,
    left_out_note,
    only_one,
    reading_library,
)
from coach_ext.data.formats.common.tree import Tree

_NAME = (
    r"(?P<jetbot>xy_)?(?P<x>-?\d{1,5})_(?P<y>-?\d{1,5})_"
    r"(?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.(?:jpe?g|png)"
)
#: The point, from -1 at the picture's left and top to 1. JetRacer steers by the first.
_ACTIONS = Space("vector", (2,), "float32", names=("steer", "apex_y"), low=(-1.0, -1.0), high=(1.0, 1.0))
#: JetBot's first notebooks write the point from 0 to this, and the later ones in pixels.
_OLD_SCALE = 100


class _Snapshot(NamedTuple):
    """A picture, and what its name says."""

    path: Path
    is_jetbot: bool
    x: int
    y: int
    #: The UUID that ends its name, which tells when it was taken.
    identifier: str


def _find(tree: Tree) -> list[Path]:
    return tree.named(_NAME)


def _snapshot(path: Path) -> _Snapshot:
    """Read the name of a picture that `_find` gave."""
    name = re.fullmatch(_NAME, path.name, re.IGNORECASE)
    assert name
    return _Snapshot(path, bool(name["jetbot"]), int(name["x"]), int(name["y"]), name["uuid"])


def _steering_category(tree: Tree, categories: Mapping[str, Path]) -> str:
    """Return the category whose points are for steering: the apex, or else the only one there is."""
    if "apex" in categories or not categories:
        return "apex"
    return only_one(tree, list(categories.values()), "categories").name


def _frame(snapshot: _Snapshot, has_old_scale: bool) -> LogRow:
    with reading_library(), Image.open(snapshot.path, formats=("JPEG", "PNG")) as picture:
        width, height = (_OLD_SCALE, _OLD_SCALE) if has_old_scale else picture.size
    # A click on the widget's border gives a point just outside the picture, and means its edge.
    action = np.clip([2 * snapshot.x / width - 1, 2 * snapshot.y / height - 1], -1, 1).tolist()
    return LogRow({CAMERA: snapshot.path}, action)


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    snapshots = [_snapshot(path) for path in paths]
    # JetRacer has a folder for each category of point, and only the apex is for steering.
    categories = {snapshot.path.parent.name: snapshot.path.parent for snapshot in snapshots if not snapshot.is_jetbot}
    chosen = _steering_category(tree, categories)
    kept = [snapshot for snapshot in snapshots if snapshot.is_jetbot or snapshot.path.parent.name == chosen]
    has_old_scale = not categories and all(max(snapshot.x, snapshot.y) <= _OLD_SCALE for snapshot in kept)

    scale_note = f", from 0 to {_OLD_SCALE}" if has_old_scale else ""
    notes = [f"steer and apex_y are the point in each picture's name{scale_note}"]
    notes += left_out_note((name for name in categories if name != chosen), "categories")
    rows = []
    for snapshot in sorted(kept, key=lambda snapshot: uuid.UUID(snapshot.identifier).time):
        frame = functools.partial(_frame, snapshot, has_old_scale)
        # Snapshots do not follow one another as a video's frames do, so each is an episode.
        rows.append(Row(snapshot.path, "", frame, episode=tree.name_of(snapshot.path)))
    return camera_recording(tree, rows, LogFields(_ACTIONS, has_speed=False, notes=notes, simulator="a JetRacer"))


IMPORTER = Importer("JetRacer folder", _find, _read, revision=2)
