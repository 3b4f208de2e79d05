"""Reads the folders of NVIDIA's JetRacer and JetBot, where a picture's name holds the point to steer towards."""

import functools
import re
import uuid
from pathlib import Path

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

_NAME = r"(xy_)?(-?\d{1,5})_(-?\d{1,5})_([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.(?:jpe?g|png)"
#: The point, from -1 at the picture's left and top to 1. JetRacer steers by the first.
_ACTIONS = Space("vector", (2,), "float32", names=("steer", "apex_y"), low=(-1.0, -1.0), high=(1.0, 1.0))
#: JetBot's first notebooks write the point from 0 to this, and the later ones in pixels.
_OLD_SCALE = 100


def _find(tree: Tree) -> list[Path]:
    return tree.named(_NAME)


def _frame(path: Path, point: tuple[int, int], is_old: bool) -> LogRow:
    with reading_library(), Image.open(path, formats=("JPEG", "PNG")) as picture:
        size = (_OLD_SCALE, _OLD_SCALE) if is_old else picture.size
    return LogRow({CAMERA: path}, [2 * value / side - 1 for value, side in zip(point, size, strict=True)])


def _read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    names = {path: found for path in paths if (found := re.fullmatch(_NAME, path.name, re.IGNORECASE))}
    # JetRacer has a folder for each category of point, and only the apex is for steering.
    categories = {path.parent.name: path.parent for path, found in names.items() if not found[1]}
    chosen = (
        "apex"
        if "apex" in categories or not categories
        else only_one(tree, list(categories.values()), "categories").name
    )
    points = {
        path: (int(found[2]), int(found[3])) for path, found in names.items() if found[1] or path.parent.name == chosen
    }
    is_old = not categories and max(map(max, points.values())) <= _OLD_SCALE
    scale_note = f", from 0 to {_OLD_SCALE}" if is_old else ""
    notes = [f"steer and apex_y are the point in each picture's name{scale_note}"]
    notes += left_out_note((name for name in categories if name != chosen), "categories")
    # The pictures are snapshots, so each is an episode. Its name's UUID tells when it was taken.
    rows = [
        Row(path, "", functools.partial(_frame, path, points[path], is_old), tree.name_of(path))
        for path in sorted(points, key=lambda path: uuid.UUID(names[path][4]).time)
    ]
    return camera_recording(tree, rows, LogFields(_ACTIONS, False, notes, simulator="a JetRacer"))


IMPORTER = Importer("JetRacer folder", _find, _read)
