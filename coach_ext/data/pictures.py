"""A dataset's contact sheet, and the video of one of its episodes."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from coach_ext.core.driving_spaces import ACTION, COMMAND, MEASUREMENTS, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.files import new_output
from coach_ext.core.spaces import Space
from coach_ext.core.video import Shot, annotate, write_video
from coach_ext.data.dataset import Store
from coach_ext.data.frames import Frames

_SHEET_ROWS = 5
_SHEET_COLUMNS = 4
_GAP_PIXELS = 3
_WHITE = 255


def _first_camera(store: Store) -> str:
    for name, space in store.fields.items():
        if space.kind == "image" and space.dtype == "uint8":
            return name
    raise InputError(f"{store.folder} has no pictures. Leave --sheet and --video out.")


def _shown_picture(space: Space, picture: np.ndarray) -> np.ndarray:
    """Return a picture with its channels last. Where it has other than three, only the last is kept."""
    if space.has_channels_first:
        picture = np.moveaxis(picture, 0, 2).copy()
    return picture if picture.shape[2] == 3 else picture[..., -1:].copy()


def _named_numbers(fields: Mapping[str, Space], frame: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return the elements of a frame's measurements and action, by their names."""
    numbers: dict[str, float] = {}
    for name in fields.keys() & {MEASUREMENTS, ACTION}:
        if fields[name].kind == "vector":
            numbers.update(zip(fields[name].names, np.ravel(frame[name]).tolist(), strict=False))
    return numbers


def _shot(store: Store, index: int) -> Shot:
    """Return what is drawn of a frame: the first camera's picture, the command or the chosen action, and numbers."""
    camera = _first_camera(store)
    fields = store.fields
    frame = Frames(store)[index]
    words = ""
    if COMMAND in fields and fields[COMMAND].kind == "category":
        words = fields[COMMAND].names[frame[COMMAND]]
    elif ACTION in fields and fields[ACTION].kind == "category":
        words = f"action {fields[ACTION].names[frame[ACTION]]}"
    numbers = _named_numbers(fields, frame)
    return Shot(_shown_picture(fields[camera], frame[camera]), words, numbers.get(SPEED), numbers)


def write_contact_sheet(store: Store, path: Path) -> None:
    """Write one picture that shows frames at even intervals through the whole dataset."""
    positions = np.linspace(0, len(store) - 1, _SHEET_ROWS * _SHEET_COLUMNS)
    indices = np.unique(positions.round().astype(int))
    gap = (_GAP_PIXELS, _GAP_PIXELS)
    tiles = []
    for index in indices.tolist():
        tile = annotate(_shot(store, index), f"frame {index}")
        tiles.append(np.pad(tile, [gap, gap, (0, 0)], constant_values=_WHITE))
    while len(tiles) % _SHEET_COLUMNS:
        tiles.append(np.full_like(tiles[0], _WHITE))

    rows = [np.hstack(tiles[first : first + _SHEET_COLUMNS]) for first in range(0, len(tiles), _SHEET_COLUMNS)]
    sheet_bgr = np.vstack(rows)[..., ::-1]
    with new_output(path) as partial:
        _, encoded = cv2.imencode(path.suffix, sheet_bgr)
        partial.write_bytes(encoded.tobytes())


def write_episode_video(store: Store, episode: int, path: Path) -> None:
    episodes = Frames(store).episodes
    if episode >= len(episodes):
        raise InputError(f"{store.folder} has the episodes 0 to {len(episodes) - 1}. Give one of them to --episode.")
    frames = episodes[episode]
    _shot(store, frames.start)  # So that a dataset without pictures is refused before the encoder starts.
    shots = (_shot(store, index) for index in frames)
    write_video(path, shots, f"episode {episode}, from frame {frames.start}")
