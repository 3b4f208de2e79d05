"""A dataset's contact sheet, and the video of one of its episodes."""

from pathlib import Path

import cv2
import numpy as np

from coach_ext.core.driving_spaces import ACTION, COMMAND, MEASUREMENTS, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.files import new_output
from coach_ext.core.video import Shot, annotate, write_video
from coach_ext.data.dataset import Frames, Store

_SHEET_ROWS, _SHEET_COLUMNS = 5, 4
_GAP_PIXELS = 3


def _shot(store: Store, index: int) -> Shot:
    """Of the first camera. Where that has other than three channels, the last is shown."""
    cameras = [name for name, space in store.fields.items() if space.kind == "image" and space.dtype == "uint8"]
    if not cameras:
        raise InputError(f"{store.folder} has no pictures. Leave --sheet and --video out.")
    frame, fields = Frames(store)[index], store.fields
    values = {
        part: value
        for name in fields.keys() & {MEASUREMENTS, ACTION}
        if fields[name].kind == "vector"
        for part, value in zip(fields[name].names, np.ravel(frame[name]).tolist(), strict=False)
    }
    words = ""
    if COMMAND in fields and fields[COMMAND].kind == "category":
        words = fields[COMMAND].names[frame[COMMAND]]
    elif ACTION in fields and fields[ACTION].kind == "category":
        words = f"action {fields[ACTION].names[frame[ACTION]]}"
    image = np.moveaxis(frame[cameras[0]], 0, 2).copy() if fields[cameras[0]].has_channels_first else frame[cameras[0]]
    return Shot(image if image.shape[2] == 3 else image[..., -1:].copy(), words, values.get(SPEED), values)


def write_contact_sheet(store: Store, path: Path) -> None:
    """Frames at even intervals through the whole dataset."""
    indices = np.unique(np.linspace(0, len(store) - 1, _SHEET_ROWS * _SHEET_COLUMNS).round().astype(int))
    tiles = [annotate(_shot(store, index), f"frame {index}") for index in indices.tolist()]
    tiles = [np.pad(tile, [(_GAP_PIXELS,) * 2, (_GAP_PIXELS,) * 2, (0, 0)], constant_values=255) for tile in tiles]
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % _SHEET_COLUMNS)
    sheet = np.vstack(
        [np.hstack(tiles[first : first + _SHEET_COLUMNS]) for first in range(0, len(tiles), _SHEET_COLUMNS)]
    )
    with new_output(path) as partial:
        partial.write_bytes(cv2.imencode(path.suffix, sheet[..., ::-1])[1].tobytes())


def write_episode_video(store: Store, episode: int, path: Path) -> None:
    lengths = [entry.frames for entry in store.manifest.episodes]
    if episode >= len(lengths):
        raise InputError(f"{store.folder} has the episodes 0 to {len(lengths) - 1}. Give one of them to --episode.")
    first = sum(lengths[:episode])
    _shot(store, first)  # So that a dataset without pictures is refused before the encoder starts.
    shots = (_shot(store, index) for index in range(first, first + lengths[episode]))
    write_video(path, shots, f"episode {episode}, from frame {first}")
