"""Videos, with the command, speed and controls drawn on them."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import imageio_ffmpeg
import numpy as np

from coach_ext.core.errors import InputError, RunError
from coach_ext.core.files import make_parent, replacing
from coach_ext.core.paths import PathArgument, as_path

WIDTH, HEIGHT = 480, 304
_PANEL_HEIGHT = 48
_WHITE, _GREY, _GREEN, _RED, _BLUE = (255, 255, 255), (96, 96, 96), (90, 210, 110), (240, 90, 80), (110, 170, 255)
#: Where a bar's zero lies, as a share of its length; how much of it a value of 1 fills; and its colour.
_BARS = {"steer": (0.5, 0.5, _BLUE), "throttle": (0, 1, _GREEN), "brake": (0, 1, _RED)}


class Shot(NamedTuple):
    """What a recording lacks is not drawn."""

    image: np.ndarray
    command: str
    speed_mps: float | None
    controls: Mapping[str, float]


def draw_text(image: np.ndarray, text: str, x: int, y: int, size: float) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, _WHITE, 1, cv2.LINE_AA)


def annotate(shot: Shot, caption: str) -> np.ndarray:
    """(HEIGHT, WIDTH, 3): the picture, as large as fits, over a panel of instruments."""
    frame, (rows, columns, _) = np.zeros((HEIGHT, WIDTH, 3), np.uint8), shot.image.shape
    # The panel may cover a bonnet, but not the bottom of a game.
    scale = min(WIDTH / columns, (HEIGHT if shot.controls else HEIGHT - _PANEL_HEIGHT) / rows)
    height, width = max(round(rows * scale), 1), max(round(columns * scale), 1)
    left, top = (WIDTH - width) // 2, HEIGHT - _PANEL_HEIGHT
    picture = cv2.resize(shot.image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    frame[:height, left : left + width] = np.atleast_3d(picture)
    frame[top:] //= 4
    draw_text(frame, shot.command.upper(), 8, top + 22, 0.6)
    if shot.speed_mps is not None:
        draw_text(frame, f"{shot.speed_mps * 3.6:.0f} km/h", 116, top + 22, 0.55)
    draw_text(frame, caption, 8, top + 41, 0.38)
    draw_controls(frame, shot.controls, top)
    return frame


def draw_controls(frame: np.ndarray, controls: Mapping[str, float], top: int) -> None:
    for index, (name, (zero, reach, colour)) in enumerate(_BARS.items()):
        if name in controls:
            left, length = 214 + 88 * index, 80
            draw_text(frame, name, left, top + 13, 0.38)
            cv2.rectangle(frame, (left, top + 18), (left + length, top + 25), _GREY, -1)
            shares = zero, min(max(zero + reach * float(controls[name]), 0), 1)
            ends = [round(left + length * share) for share in shares]
            cv2.rectangle(frame, (ends[0], top + 18), (ends[1], top + 25), colour, -1)


def new_video_path(output: PathArgument) -> Path:
    if (path := as_path(output, "output")).suffix not in (".mp4", ".gif") or path.exists():
        raise InputError(
            f"{path} {'exists' if path.exists() else 'is no video'}. Name a new .mp4 or .gif file with -o."
        )
    return path


def write_video(path: Path, shots: Iterable[Shot], caption: str, frames_per_second: float = 10) -> None:
    write_frames(path, (annotate(shot, caption) for shot in shots), (WIDTH, HEIGHT), frames_per_second)


def write_frames(
    path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], frames_per_second: float = 10
) -> None:
    """An H.264 .mp4 that browsers play, or a .gif. `size` is the width and the height."""
    if path.suffix == ".gif":
        options = {"codec": "gif", "pix_fmt_out": "pal8", "quality": None}
        output = ["-filter_complex", "split[a][b];[a]palettegen[p];[b][p]paletteuse", "-f", "gif"]
    else:
        options = {"codec": "libx264", "quality": None}
        output = ["-crf", "27", "-preset", "veryfast", "-movflags", "+faststart", "-f", "mp4"]
    make_parent(path)
    with replacing(path) as partial:
        encoder = imageio_ffmpeg.write_frames(
            str(partial.resolve()),
            size,
            fps=frames_per_second,
            output_params=output,
            ffmpeg_log_level="error",
            **options,
        )
        with contextlib.closing(encoder):
            encoder.send(None)
            for frame in frames:
                encoder.send(frame)
        if not partial.exists():
            raise RunError(f"ffmpeg could not write {path}. Check that the disk has room.")
